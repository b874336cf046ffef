"""`sumstats`: GWAS results, read, checked and written in a standard format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions
from bayesgen.inputs.ld import OutlierOptions, ReferenceOptions, load_reference
from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions
from bayesgen.options import File, Files, Options, Plain, Text, choice, file, text
from bayesgen.run import Run
from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.base.errors import InputError, SettingError, source_name
from bayesgen_cli.base.progress import log

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.models.sumstats import Cleaned

_EXAMPLES = """
    bayesgen sumstats height.regenie.gz > height.tsv
    bayesgen sumstats meta.tbl --n 52000 --ld eur.h5 --out clean
    bayesgen sumstats scz.daner.gz --format ldsc --merge-alleles w_hm3.snplist --out scz
"""
_ENDINGS = {"table": (), "ldsc": (".sumstats.gz",), "gwas-ssf": (".tsv.gz", ".tsv.gz-meta.yaml")}
_ROLES = {
    "snp": "variant",
    "a1": "effect_allele",
    "a2": "other_allele",
    "p": "p",
    "frq": "freq",
    "info": "info",
    "n_col": "n",
    "n_cas_col": "n_cases",
    "n_con_col": "n_controls",
}
"""The role of the column that each option of ldsc's `munge_sumstats.py` names."""


def _column(name: str, spelling: str | None = None) -> Any:
    """Declare one of ldsc's options that name a column."""
    return text(f"ldsc's name for --column {_ROLES[name]}=NAME.", spelling=spelling)


def _only_for_ldsc(option: Any) -> Any:
    """Copy a filter's option, with help which says that its default is only for ldsc's format."""
    return option.but(shown_default=option.shown_default.replace("munged files", "formats other than ldsc's"))


class _MungeOptions(Options):
    SHOWN_LAST = True
    snp: Text = _column("snp")
    a1: Text = _column("a1")
    a2: Text = _column("a2")
    p: Text = _column("p")
    frq: Text = _column("frq")
    info: Text = _column("info")
    n_col: Text = _column("n_col", "--N-col")
    n_cas_col: Text = _column("n_cas_col", "--N-cas-col")
    n_con_col: Text = _column("n_con_col", "--N-con-col")
    signed_sumstats: Text = text("ldsc's way to name the effect: Z,0 BETA,0 or OR,1.", "NAME,NULL")


class ConversionOptions(SumstatsOptions, ReferenceOptions, OutlierOptions, _MungeOptions, OutputOptions):
    sumstats: Files = SumstatsOptions.sumstats.but(argument="file")
    info_min: Plain[float | None] = _only_for_ldsc(SumstatsOptions.info_min)
    maf_min: Plain[float | None] = _only_for_ldsc(SumstatsOptions.maf_min)
    n_min: Plain[float | None] = _only_for_ldsc(SumstatsOptions.n_min)
    merge_alleles: File = file("Keep only these variants, on these alleles (SNP A1 A2).")
    format: Plain[str] = choice(
        "bayesgen's table, ldsc's PREFIX.sumstats.gz, or GWAS-SSF's PREFIX.tsv.gz with its metadata.", _ENDINGS, "table"
    )
    build: Text = text(
        "The genome build of the positions that are written.", "GRCh37|GRCh38", shown_default="the file's"
    )


def _munge_columns(options: _MungeOptions) -> list[str]:
    """Translate ldsc's options for naming columns into values of `--column`."""
    columns = [f"{role}={name}" for option, role in _ROLES.items() if (name := getattr(options, option))]
    if (signed := options.signed_sumstats) is None:
        return columns
    name, _, null = signed.rpartition(",")
    if not name or null not in ("0", "1"):
        raise SettingError(f"--signed-sumstats {signed}: give a column and its null value, 0 or 1, as in BETA,0.")
    if null == "1":
        return [*columns, f"odds_ratio={name}"]
    role = "z" if name.lower().startswith(("z", "t_stat", "stat")) else "beta"
    return [*columns, f"{role}={name}"]


def _check_options(options: ConversionOptions) -> None:
    """Require one study and at most one reference, and refuse options that lack what they depend on."""
    if len(options.sumstats) != 1:
        raise SettingError("give one FILE of summary statistics.")
    if bool(options.ld) + bool(options.geno) + bool(options.merge_alleles) > 1:
        raise SettingError("--ld, --geno and --merge-alleles each name the reference. Give one.")
    if options.max_outliers is not None and not (options.ld or options.geno):
        raise SettingError("--max-outliers limits the check against LD, which needs --ld or --geno.")
    if options.format == "gwas-ssf" and options.out is None:
        raise SettingError("GWAS-SSF is two files, so give --out.")


def _export(run: Run, cleaned: Cleaned, form: str, listed: pl.DataFrame | None) -> Work:
    """Convert the study to ldsc's or GWAS-SSF's columns. With `--out`, that format's own files replace the table."""
    from bayesgen_cli.data.dropped import count_dropped
    from bayesgen_cli.io.sumstats import munged, ssf
    from bayesgen_cli.io.sumstats.write import write_gzipped
    from bayesgen_cli.models.sumstats import sumstats_table

    stats = (munged.usable_by_ldsc if form == "ldsc" else ssf.usable_in_ssf)(cleaned.stats)
    if stats.table.is_empty():
        reason = count_dropped(stats.dropped).sort("count")["reason"][-1]
        raise InputError(f"{stats.source}: no variant is left ({reason}). Take IDs and alleles from a panel with --ld.")
    table = munged.munged_table(stats, listed) if form == "ldsc" else ssf.ssf_table(sumstats_table(stats))
    if form == "ldsc" and stats.case_share is not None:
        log.info(f"The share of cases that goes with N, for --samp-prev, is {stats.case_share:.4g}.")
    if run.out is None:
        return replace(cleaned, stats=stats).result({"sumstats": table})
    target, *metadata = (Path(run.out + ending) for ending in _ENDINGS[form])

    def write(stage: Stage) -> None:
        data = stage(target)
        write_gzipped(table, data, "" if form == "ldsc" else ssf.MISSING)
        for path in metadata:
            stage(path).write_text(ssf.ssf_metadata(stats, target.name, data))

    run.also_stage(write)
    run.after_writing(lambda: log.info(f"Wrote {stats.table.height:,} variants to {target}."))
    return replace(cleaned, stats=stats).result({})


@analysis("sumstats", ConversionOptions, _EXAMPLES, quick=True)
def sumstats(options: ConversionOptions, run: Run) -> Work:
    """Read GWAS results in any common format, check them, and write one clean table.

    With --ld or --geno, they are put on that panel's alleles, and variants whose z contradicts its LD are dropped.
    """
    from bayesgen_cli.data.sumstats import require_signal
    from bayesgen_cli.io.sumstats.metadata import build_named_in
    from bayesgen_cli.io.sumstats.munged import read_allele_list
    from bayesgen_cli.models import sumstats as model

    _check_options(options)
    form, build = options.format, options.build
    if build is not None:
        build = build_named_in(build)
        if build is None:
            raise SettingError("--build must be GRCh38, GRCh37 or NCBI36, or UCSC's name for one of them.")
    run.add_inputs([*options.sumstats, options.merge_alleles])
    run.check_out(["sumstats", "outliers"] if form == "table" else ["outliers"], others=_ENDINGS[form])
    panel = load_reference(options, run)
    stats = StudyFiles(options, run, more_columns=_munge_columns(options)).one(
        filtered=form == "ldsc", need_n=form != "table", keep_p=form != "ldsc", keep_low_confidence=form == "table"
    )
    require_signal(stats)
    log.info(f"Read {stats.table.height:,} variants ({stats.file_format}): {stats.reading}.")
    if stats.table["n"].count() == 0:
        log.warning(f"{stats.source} has no sample size, so `n` is NA. Every analysis needs it: give --n.")

    cleaned, listed = model.Cleaned(stats), None
    if panel is not None:
        cleaned = model.match_to_panel(stats, panel, options.max_outliers, run.threads)
    elif options.merge_alleles is not None:
        listed = read_allele_list(options.merge_alleles)
        cleaned = model.match_to_list(stats, listed, source_name(options.merge_alleles))
    if build or form == "gwas-ssf":
        cleaned = model.on_build(cleaned, stats.build, build)
    if form == "table":
        return cleaned.result({"sumstats": model.sumstats_table(cleaned.stats)})
    return _export(run, cleaned, form, listed)
