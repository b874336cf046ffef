"""Which column of a table holds what, from its header."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.io.table import Table
from bayesgen_cli.io.table_layout import plain_name

# Plain names, the best first.
_NAMES = {
    "variant": "rsid rsids rs snp rsnumber snpid markername markerid marker variant id variantid snpname predictor",
    "chrom": "chrom chr chromosome hg19chr hg19chrc",
    "pos": "pos bp position basepairlocation ps basepair bppos",
    "effect_allele": "effectallele ea testedallele codedallele effallele alleleeffect incallele a1",
    "other_allele": "otherallele noneffectallele nea oa noncodedallele noneffallele decallele omitted ax",
    "beta": "beta b effect effects effectsize logor logodds lnor loghr stdbeta estimate",
    "odds_ratio": "or oddsratio hazardratio hr",
    "se": "se standarderror stderr sebeta betase log(or)se logorse selogor stderrlogor",
    "z": "z zscore zstat zstatistic zvalue",
    "neg_log10_p": "neglog10p neglog10pvalue log10p mlogp mlog10p lp neglog10pval",
    "p": "p pvalue pval pboltlmminf pboltlmm pwald plrt pscore gcpvalue",
    "freq": "effectallelefrequency effectallelefreq eaf freq frq af codedallelefrequency freqeffect",
    "other_freq": "",
    "maf": "maf minorallelefrequency minoraf",
    "info": "info imputationinfo impinfo infoscore machr2 rsq",
    "n_eff": "neff neffective effectiven",
    "n_eff_half": "neffdiv2 neffhalf",
    "n": "n obsct nmiss samplesize totalsamplesize ntotal totaln ntot nsamples ncompletesamples nanalyzed",
    "n_cases": "ncase ncases ncas nca casesn numcases casect",
    "n_controls": "ncontrol ncontrols nctrl ncon nco controlsn numcontrols ctrlct",
    "case_share": "caseshare",
}
ROLES = tuple(_NAMES)
HEADER_NAMES = frozenset(" ".join([*_NAMES.values(), "allele1 allele2 ref alt"]).split())
SIZE_ROLES = ("n_eff", "n_eff_half", "n", "n_cases", "n_controls")
MUNGED, SSF, BAYESGEN = "ldsc", "GWAS-SSF", "bayesgen"

_RIVALS = (("beta", "odds_ratio"), ("neg_log10_p", "p"), ("freq", "other_freq", "maf"), SIZE_ROLES[:2])
"""Roles that say the same thing. The user's choice is used, or else the first that the file has."""
_ALLELE_PAIRS = (
    ("a1", "a2"),
    ("a1", "a0"),
    ("allele1", "allele0"),
    ("allele1", "allele2"),
    ("alt", "ref"),
    ("al1", "al2"),
)
_FREQUENCY_OF = {
    "a1": "a1freq af1 freq1 freqa1 frqa1 a1frq fcon fu",
    "al1": "freq1",
    "a2": "a2freq af2 freq2 freqa2",
    "allele1": "a1freq freq1 afallele1 freqallele1hapmapceu",
    "allele2": "afallele2",
    "alt": "afalt altfreq altaf altfreqs",
}
_HARMONISED = "variant=hmrsid chrom=hmchrom pos=hmpos effect_allele=hmeffectallele other_allele=hmotherallele"
# A format's name, the columns that mark it, and the roles in which it departs from the names above.
_FORMATS = (
    (
        "GWAS Catalog, harmonised",
        "hmeffectallele hmotherallele",
        f"{_HARMONISED} beta=hmbeta odds_ratio=hmoddsratio freq=hmeffectallelefrequency z=none",
    ),
    (BAYESGEN, "variant effectallele otherallele neglog10p neffective ntotal", "n=ntotal"),
    (BAYESGEN, "variant effectallele otherallele neglog10p neffective", ""),
    (SSF, "chromosome basepairlocation effectallele otherallele", ""),
    ("SAIGE", "allele1 allele2 afallele2", "effect_allele=allele2"),
    ("METAL", "markername allele1 allele2 effect stderr", "effect_allele=allele1"),
    ("METAL", "markername allele1 allele2 zscore weight", "effect_allele=allele1 n=weight"),
    ("METAL", "markername allele1 allele2 zscore direction", "effect_allele=allele1"),
    ("REGENIE", "genpos allele0 allele1 log10p", "effect_allele=allele1 pos=genpos"),
    ("BOLT-LMM", "allele1 allele0 a1freq", "effect_allele=allele1"),
    ("GEMMA", "rs ps allele1 allele0", "effect_allele=allele1 n=nobs"),
    ("fastGWA", "chr snp pos a1 a2 n af1", ""),
    ("COJO", "snp a1 a2 freq b se p n", ""),
    ("FinnGen", "ref alt sebeta afalt", "effect_allele=alt"),
    ("PLINK 2", "id a1 tstat", "z=tstat"),
    ("PLINK 2", "id a1 obsct", ""),
    ("PLINK 1", "snp a1 test nmiss stat", "z=stat"),
    ("PLINK 1", "snp a1 fa fu", ""),
)


@dataclass(frozen=True)
class Header:
    file_format: str
    columns: Mapping[str, str]
    """By role. PLINK 2's `ref` and `alt`, and the `test` of a row, are roles too."""
    counts: tuple[float, float] | None = None
    """Cases and controls, where the names of columns hold them."""


def _named(table: Table, role: str, name: str) -> str:
    if role not in ROLES:
        raise SettingError(f"--column {role}={name}: there is no role {role!r}. Give one of {', '.join(ROLES)}.")
    if name.isdecimal() and name not in table.columns and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    return table.require(name, f"--column {role}=")


def _recognise(table: Table, names: set[str]) -> tuple[str, dict[str, str]]:
    kept_maf = {"frq"} if ".sumstats" in table.source else set()
    if names - {"a1", "a2"} - kept_maf == {"snp", "z", "n"}:
        return MUNGED, {}
    for file_format, marks, roles in _FORMATS:
        if names.issuperset(marks.split()):
            return file_format, dict(item.split("=") for item in roles.split())
    return "table", {}


def _complete_alleles(table: Table, columns: dict[str, str], ignored: set[str]) -> None:
    """The other allele is the effect allele's partner, and a frequency may be named after either."""
    effect = plain_name(columns["effect_allele"])
    partners = [pair[pair[0] == effect] for pair in _ALLELE_PAIRS if effect in pair]
    if "other_allele" not in {*columns, *ignored}:
        if other := table.find(*partners):
            columns["other_allele"] = other
        elif (ref := table.find("ref")) and (alt := table.find("alt", "alt1")):
            columns |= {"ref": ref, "alt": alt}
    if not {*columns, *ignored} & {"freq", "other_freq"}:
        for role, allele in (("other_freq", plain_name(columns.get("other_allele", ""))), ("freq", effect)):
            if found := table.find(*_FREQUENCY_OF.get(allele, "").split()):
                columns[role] = found


def _require(table: Table, columns: Mapping[str, str], file_format: str, a1_inc: bool) -> None:
    def missing(problem: str, cure: str) -> InputError:
        return InputError(f"{table.source}: {problem}. Give {cure}; the columns are {examples(table.columns, 40)}.")

    if "variant" not in columns and not {"chrom", "pos"} <= set(columns):
        raise missing("no column names the variants", "--column variant=NAME, or chrom=NAME and pos=NAME")
    if "effect_allele" not in columns and file_format != MUNGED:
        raise missing(
            "the header does not say which allele the effects belong to, and programs differ",
            "--column effect_allele=NAME, as the study's own notes say",
        )
    has_effect, has_p = bool({"beta", "odds_ratio"} & set(columns)), bool({"p", "neg_log10_p"} & set(columns))
    if "z" not in columns and not has_effect and not (a1_inc and has_p):
        raise missing("no column has a signed effect", "--column beta=NAME, odds_ratio=NAME or z=NAME")
    if "z" not in columns and "se" not in columns and not has_p:
        raise missing("the effects have no standard error, z or p", "--column se=NAME, z=NAME or p=NAME")


def read_header(table: Table, given: Mapping[str, str], a1_inc: bool) -> Header:
    ignored = {role for role, name in given.items() if name.lower() == "none" and role in ROLES}
    chosen = {role: _named(table, role, name) for role, name in given.items() if role not in ignored}
    if len(set(chosen.values())) < len(chosen):
        raise SettingError(f"{table.source}: --column gives one column two roles. Give each its own.")
    for rivals in _RIVALS:
        ignored |= set(rivals) - set(chosen) if set(rivals) & set(chosen) else set()
    # A size that the user names is used in place of those that would otherwise be preferred to it.
    if {"n", "n_cases", "n_controls"} & set(chosen):
        ignored |= set(SIZE_ROLES[:3]) - set(chosen)
    ignored |= {"neg_log10_p"} if "p" in ignored and "neg_log10_p" not in chosen else set()
    ignored |= {"se", "p", "neg_log10_p"} - set(chosen) if "z" in chosen else set()
    file_format, special = _recognise(table, {plain_name(name) for name in table.columns if name not in table.unnamed})

    columns = dict(chosen)
    for role in (role for role in ROLES if role not in {*chosen, *ignored}):
        names = special.get(role, _NAMES[role]).split()
        found = [column for name in names if (column := table.find(name)) and column not in chosen.values()]
        if role == "beta" and len(found) > 1:
            raise InputError(f"{table.source}: {examples(found)} could each be the effect. Give --column beta=NAME.")
        columns |= {role: found[0]} if found else {}
    daner = {hit[1].upper(): hit for name in table.columns if (hit := re.fullmatch(r"(?i)FRQ_([AU])_(\d+)", name))}
    if "effect_allele" in columns:
        _complete_alleles(table, columns, ignored)
    counts = None
    if len(daner) == 2:
        file_format, counts = "daner", (float(daner["A"][2]), float(daner["U"][2]))
        if "freq" not in {*columns, *ignored}:
            columns["freq" if plain_name(columns.get("effect_allele", "")) == "a1" else "other_freq"] = daner["U"][0]
    # A file may have both columns and fill only one.
    for rivals in _RIVALS[2:]:
        for surplus in [role for role in rivals if role in columns][1:]:
            del columns[surplus]
    if file_format.startswith(("PLINK", "REGENIE")) and (test := table.find("test")):
        columns["test"] = test
    _require(table, columns, file_format, a1_inc)
    return Header(file_format, columns, counts)
