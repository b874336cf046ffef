"""Working out from a table's header which column holds what. A *role* is what a column means, such as `beta`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.io.sumstats.derived import Derived
from bayesgen_cli.io.sumstats.formats import COLOC, FAILURE_FLAGS, FORMATS, MUNGED, FailureFlag, SumStatsFormat
from bayesgen_cli.io.sumstats.settings import SumStatsSettings
from bayesgen_cli.io.table import Table
from bayesgen_cli.io.table_layout import plain_name

# For each role, the usual column names, the best first. They are plain names: in lower case, without word breaks.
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
    "sd_y": "sdy",
    "low_confidence": "lowconfidence lowconfidencevariant",
    "trait": "trait moleculartraitid phenotypeid",
}
ROLES = tuple(_NAMES)
HEADER_NAMES = frozenset(" ".join([*_NAMES.values(), "allele1 allele2 ref alt"]).split())
SIZE_ROLES = ("n_eff", "n_eff_half", "n", "n_cases", "n_controls")

_ALTERNATIVE_ROLES = (("beta", "odds_ratio"), ("neg_log10_p", "p"), ("freq", "other_freq", "maf"), SIZE_ROLES[:2])
"""The roles of each group say the same thing. The user's choice is used, or else the first that the file has."""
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
"""By an allele's column, these are the plain names under which its frequency may stand."""
# These may name the trait of each row, or only annotate a variant, as with its nearest gene.
_POSSIBLE_TRAIT_NAMES = "phenotype pheno phenocode geneid gene genename genesymbol probeid probe protein"
_POPULATION = re.compile(r"(?i)beta_(AFR|AMR|CSA|EAS|EUR|MID|meta|meta_hq)")


@dataclass(frozen=True)
class SumStatsHeader:
    """The format of a file, and the column of each role."""

    file_format: str
    columns: Mapping[str, str]
    """This maps a role to a column's name, or to the description of derived values.

    PLINK 2's `ref` and `alt`, and the `test` of a row, are roles too.
    """
    counts: tuple[float, float] | None = None
    """These are the cases and controls, where the names of columns hold them."""
    derived: Mapping[str, tuple[Derived, list[str]]] = field(default_factory=dict)
    """This maps a role to its derivation and the columns that it needs."""
    failure_flags: Mapping[str, FailureFlag] = field(default_factory=dict)
    """This maps a column to the kind of failure that it flags."""
    build: str | None = None
    population: str | None = None
    """This population was taken from a file with columns for each."""
    trait_is_certain: bool = True
    """This is false if the column in the role `trait` may only be an annotation."""

    @property
    def plain_columns(self) -> dict[str, str]:
        """Return, by role, the columns that are read as they are."""
        return {role: column for role, column in self.columns.items() if role not in self.derived}

    @property
    def text_inputs(self) -> list[str]:
        """List the columns that flags and derived values need as text."""
        return [*self._inputs(numeric=False), *self.failure_flags]

    @property
    def numeric_inputs(self) -> list[str]:
        """List the columns that derived values need as numbers."""
        return self._inputs(numeric=True)

    def _inputs(self, numeric: bool) -> list[str]:
        derivations = self.derived.values()
        return [column for derivation, inputs in derivations if derivation.numeric == numeric for column in inputs]

    def with_derived(self, block: Table) -> Table:
        """Add the derived columns to a block."""
        values = {
            derivation.description: derivation.compute(block, *inputs) for derivation, inputs in self.derived.values()
        }
        return replace(block, cells=block.cells.with_columns(**values)) if values else block


def _user_column(table: Table, role: str, name: str) -> str:
    """Find the column that the user gave for a role, by name or by number."""
    if role not in ROLES:
        raise SettingError(f"--column {role}={name}: there is no role {role!r}. Give one of {', '.join(ROLES)}.")
    if name.isdecimal() and name not in table.columns and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    return table.require(name, f"--column {role}=")


def _recognise(table: Table, population: str) -> SumStatsFormat:
    """Return the first format that fits the header, or else that of a plain table."""
    names = [plain_name(name) for name in table.columns if name not in table.unnamed]
    kept_maf = {"frq"} if ".sumstats" in table.source else set()
    if set(names) - {"a1", "a2"} - kept_maf == {"snp", "z", "n"}:
        return SumStatsFormat(MUNGED, "")
    for layout in FORMATS:
        first = layout.starts_with.split()
        signature = layout.signature.replace("{}", population or "?").split()
        if names[: len(first)] == first and set(names).issuperset(signature):
            return layout
    return SumStatsFormat("table", "")


def _choose_population(table: Table, chosen: Mapping[str, str], study: str | None) -> str | None:
    """Choose among Pan-UKB's sets of columns, one for each ancestry and their meta-analysis. Other files give None."""
    populations = {match[0]: match[1] for match in map(_POPULATION.fullmatch, table.columns) if match}
    if not populations or "{}" not in _recognise(table, plain_name(next(iter(populations.values())))).signature:
        return None
    if study is None and "beta" in chosen:
        return populations.get(chosen["beta"])
    fitting = [name for name in populations.values() if study is None or plain_name(name) == plain_name(study)]
    if len(fitting) != 1:
        problem = "it holds several populations" if study is None else f"there is no population {study!r}"
        raise InputError(f"{table.source}: {problem}. Give --study one of {examples(populations.values(), 10)}.")
    return fitting[0]


def _ignored_roles(given: Mapping[str, str], chosen: Mapping[str, str]) -> set[str]:
    """Return the roles that the user turned off, and those that would be preferred to the ones that the user named."""
    ignored = set(given) - set(chosen)
    for alternatives in _ALTERNATIVE_ROLES:
        if set(alternatives) & set(chosen):
            ignored |= set(alternatives) - set(chosen)
    if {"n", "n_cases", "n_controls"} & set(chosen):
        ignored |= set(SIZE_ROLES[:3]) - set(chosen)
    if "p" in ignored and "neg_log10_p" not in chosen:
        ignored.add("neg_log10_p")
    if "z" in chosen:
        ignored |= {"se", "p", "neg_log10_p"} - set(chosen)
    return ignored


def _complete_alleles(table: Table, columns: dict[str, str], ignored: set[str]) -> None:
    """Add to `columns` the effect allele's partner as the other allele, and a frequency that is named after either."""
    effect = plain_name(columns["effect_allele"])
    partners = [second if first == effect else first for first, second in _ALLELE_PAIRS if effect in (first, second)]
    if "other_allele" not in {*columns, *ignored}:
        if other := table.find(*partners):
            columns["other_allele"] = other
        elif (ref := table.find("ref")) and (alt := table.find("alt", "alt1")):
            columns |= {"ref": ref, "alt": alt}
    if not {*columns, *ignored} & {"freq", "other_freq"}:
        for role, allele in (("other_freq", plain_name(columns.get("other_allele", ""))), ("freq", effect)):
            if column := table.find(*_FREQUENCY_OF.get(allele, "").split()):
                columns[role] = column


def _is_coloc_without_alleles(table: Table, file_format: str) -> bool:
    """Tell whether this is a data set of the coloc package, which needs no alleles, and it has none."""
    return file_format == COLOC and not table.find(*chain.from_iterable(_ALLELE_PAIRS))


def _require_essential_roles(table: Table, columns: Mapping[str, str], file_format: str, a1_inc: bool) -> None:
    """Stop unless the columns give the variant, the effect allele, and a way to a signed z."""

    def missing_error(problem: str, cure: str) -> InputError:
        return InputError(f"{table.source}: {problem}. Give {cure}; the columns are {examples(table.columns, 40)}.")

    if "variant" not in columns and not {"chrom", "pos"} <= set(columns):
        raise missing_error("no column names the variants", "--column variant=NAME, or chrom=NAME and pos=NAME")
    if "effect_allele" not in columns and file_format != MUNGED and not _is_coloc_without_alleles(table, file_format):
        raise missing_error(
            "the header does not say which allele the effects belong to, and programs differ",
            "--column effect_allele=NAME, as the study's own notes say",
        )
    has_effect = bool({"beta", "odds_ratio"} & set(columns))
    has_p = bool({"p", "neg_log10_p"} & set(columns))
    if "z" not in columns and not has_effect and not (a1_inc and has_p):
        raise missing_error("no column has a signed effect", "--column beta=NAME, odds_ratio=NAME or z=NAME")
    if "z" not in columns and "se" not in columns and not has_p:
        raise missing_error("the effects have no standard error, z or p", "--column se=NAME, z=NAME or p=NAME")


def _find_roles(
    table: Table, layout: SumStatsFormat, suffix: str, chosen: Mapping[str, str], ignored: set[str]
) -> tuple[dict[str, str], dict[str, tuple[Derived, list[str]]]]:
    """Find the column or derivation of each role that the user has neither `chosen` nor turned off.

    `suffix` is the population that fills `{}` in the format's names. It returns `SumStatsHeader`'s `columns` and
    `derived`.
    """
    names = _NAMES | {"test": ""}
    for role, _, format_names in (item.partition("=") for item in layout.roles.replace("{}", suffix).split()):
        names[role] = format_names.replace(",", " ")
    columns, derived = dict(chosen), {}
    for role in (role for role in names if role not in {*chosen, *ignored}):
        if derivation := layout.computed.get(role):
            inputs = [table.find(*name.split(",")) for name in derivation.inputs.replace("{}", suffix).split()]
            if all(inputs):
                columns[role], derived[role] = derivation.description, (derivation, list(map(str, inputs)))
                continue
        matches = [col for name in names[role].split() if (col := table.find(name)) and col not in chosen.values()]
        if role == "beta" and len(matches) > 1:
            raise InputError(f"{table.source}: {examples(matches)} could each be the effect. Give --column beta=NAME.")
        if matches:
            columns[role] = matches[0]
    return columns, derived


def read_header(table: Table, settings: SumStatsSettings) -> SumStatsHeader:
    """Recognise a table's format, and find the column of each role. The user's choices come first."""
    given = settings.columns
    chosen = {
        role: _user_column(table, role, name)
        for role, name in given.items()
        if name.lower() != "none" or role not in ROLES
    }
    if len(set(chosen.values())) < len(chosen):
        raise SettingError(f"{table.source}: --column gives one column two roles. Give each its own.")
    ignored = _ignored_roles(given, chosen)
    population = _choose_population(table, chosen, settings.study)
    suffix = plain_name(population or "")
    layout = _recognise(table, suffix)
    if "effect_allele" in layout.computed and plain_name(chosen.get("effect_allele", "")) == "minorallele":
        raise SettingError(
            f"{table.source}: in this format the effect is that of the ID's last allele, which is not always the minor "
            "one. Leave --column effect_allele out."
        )

    columns, derived = _find_roles(table, layout, suffix, chosen, ignored)
    if "effect_allele" in columns:
        _complete_alleles(table, columns, ignored)

    file_format, counts = layout.name, None
    # The PGC's daner format has FRQ_A_<cases> and FRQ_U_<controls>, the frequencies in the affected and unaffected.
    daner = {
        match[1].upper(): match for name in table.columns if (match := re.fullmatch(r"(?i)FRQ_([AU])_(\d+)", name))
    }
    if len(daner) == 2:
        file_format = "daner"
        counts = (float(daner["A"][2]), float(daner["U"][2]))
        if "freq" not in {*columns, *ignored}:
            columns["freq" if plain_name(columns.get("effect_allele", "")) == "a1" else "other_freq"] = daner["U"][0]
    # A file may have both columns and fill only one.
    for alternatives in _ALTERNATIVE_ROLES[2:]:
        for surplus in [role for role in alternatives if role in columns][1:]:
            del columns[surplus]
    trait_is_certain = "trait" in columns
    if "trait" not in {*columns, *ignored}:
        candidates = (table.find(name) for name in _POSSIBLE_TRAIT_NAMES.split())
        if trait := next((column for column in candidates if column and column not in columns.values()), None):
            columns["trait"] = trait
    _require_essential_roles(table, columns, file_format, settings.a1_inc)
    flags = {column: flag for flag in FAILURE_FLAGS if (column := table.find(flag.column))}
    # Positions that the user points to may have been lifted to another build.
    build = None if "pos" in chosen else layout.build
    return SumStatsHeader(file_format, columns, counts, derived, flags, build, population, trait_is_certain)
