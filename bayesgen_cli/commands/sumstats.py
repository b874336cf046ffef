"""`bayesgen sumstats`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.base.errors import InputError, SettingError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.ld_options import ld_option, load_ld
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sumstats_options import SumStatsInput, max_outliers, sumstats_options

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.models.sumstats import Cleaned

_EXAMPLES = """\b
Examples:
  bayesgen sumstats height.regenie.gz > height.tsv
  bayesgen sumstats meta.tbl --n 52000 --ld eur.h5 --out clean
  bayesgen sumstats scz.daner.gz --format ldsc --merge-alleles w_hm3.snplist --out scz
"""
_ENDINGS = {"table": (), "ldsc": (".sumstats.gz",), "gwas-ssf": (".tsv.gz", ".tsv.gz-meta.yaml")}
_MUNGE_FLAGS = {
    "--snp": "variant",
    "--a1": "effect_allele",
    "--a2": "other_allele",
    "--p": "p",
    "--frq": "freq",
    "--info": "info",
    "--N-col": "n",
    "--N-cas-col": "n_cases",
    "--N-con-col": "n_controls",
}
_munge_options = options.together(
    *(
        click.option(flag, f"{role}_column", metavar="NAME", help=f"ldsc's name for --column {role}=NAME.")
        for flag, role in _MUNGE_FLAGS.items()
    ),
    click.option("--signed-sumstats", metavar="NAME,NULL", help="ldsc's way to name the effect: Z,0 BETA,0 or OR,1."),
)


def _munge_columns(given: dict[str, Any]) -> list[str]:
    columns = [f"{role}={name}" for role in _MUNGE_FLAGS.values() if (name := given[f"{role}_column"])]
    if (signed := given["signed_sumstats"]) is None:
        return columns
    name, _, null = signed.rpartition(",")
    if not name or null not in ("0", "1"):
        raise SettingError(f"--signed-sumstats {signed}: give a column and its null value, 0 or 1, as in BETA,0.")
    role = "odds_ratio" if null == "1" else "z" if name.lower().startswith(("z", "t_stat", "stat")) else "beta"
    return [*columns, f"{role}={name}"]


def load_panel(run: Run, ld: tuple[str, ...], genotype_input: GenotypeInput, threads: int) -> "LDPanel | None":
    if genotype_input.geno:
        from bayesgen_cli.models.ld.build import ld_from_genotypes

        return ld_from_genotypes(genotype_input.load(run, threads), blocks="auto", threads=threads)
    if genotype_input != GenotypeInput(()):
        raise SettingError("the filters of genotypes need --geno. For the study's own, see --maf-min and --info-min.")
    return load_ld(run, ld) if ld else None


def _export(run: Run, cleaned: "Cleaned", form: str, listed: "pl.DataFrame | None", targets: list[Path]) -> None:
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

    def write(stage: Stage) -> None:
        write_gzipped(table, data := stage(targets[0]), "" if form == "ldsc" else ssf.MISSING)
        for metadata in targets[1:]:
            stage(metadata).write_text(ssf.ssf_metadata(stats, targets[0].name, data))

    result = replace(cleaned, stats=stats).result({} if targets else {"sumstats": table})
    run.write(result, write)
    if targets:
        log.info(f"Wrote {stats.table.height:,} variants to {targets[0]}.")


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("file", required=False)
@sumstats_options(required=False, unfiltered="formats other than ldsc's")
@ld_option(required=False)
@geno_option(required=False)
@max_outliers
@click.option("--merge-alleles", metavar="FILE", help="Keep only these variants, on these alleles (SNP A1 A2).")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_ENDINGS), case_sensitive=False),
    default="table",
    help="Our table, ldsc's PREFIX.sumstats.gz, or GWAS-SSF's PREFIX.tsv.gz with its metadata.",
)
@click.option("--build", metavar="GRCh37|GRCh38", show_default="the file's", help="The build of the positions written.")
@_munge_options
@filter_options
@options.out
@options.common
def command(
    file: str | None,
    sumstats_input: SumStatsInput,
    ld: tuple[str, ...],
    genotype_input: GenotypeInput,
    max_outliers: float | None,
    merge_alleles: str | None,
    form: str,
    build: str | None,
    out: str | None,
    threads: int,
    **munge: Any,
) -> None:
    """Read GWAS results in any common format, check them, and write one clean table.

    With --ld or --geno, they are put on that panel's alleles, and variants whose z contradicts its LD are dropped.
    """
    from bayesgen_cli.data.sumstats import require_signal
    from bayesgen_cli.io.sumstats.metadata import build_named_in
    from bayesgen_cli.io.sumstats.munged import read_allele_list
    from bayesgen_cli.models import sumstats as model

    files = (*([file] if file else []), *sumstats_input.sumstats)
    if len(files) != 1:
        raise SettingError("give one FILE of summary statistics.")
    if bool(ld) + bool(genotype_input.geno) + bool(merge_alleles) > 1:
        raise SettingError("--ld, --geno and --merge-alleles each name the reference. Give one.")
    if max_outliers is not None and not (ld or genotype_input.geno):
        raise SettingError("--max-outliers limits the check against LD, which needs --ld or --geno.")
    if form == "gwas-ssf" and out is None:
        raise SettingError("GWAS-SSF is two files, so give --out.")
    if build is not None and (build := build_named_in(build)) is None:
        raise SettingError("--build must be GRCh38, GRCh37 or NCBI36, or UCSC's name for one of them.")
    run = Run(out)
    run.add_inputs([*files, merge_alleles])
    run.check_out(["sumstats", "outliers"] if form == "table" else ["outliers"], others=_ENDINGS[form])
    targets = [Path(out + ending) for ending in _ENDINGS[form]] if out else []

    panel = load_panel(run, ld, genotype_input, threads)
    sumstats_input = replace(sumstats_input, sumstats=files, columns=(*sumstats_input.columns, *_munge_columns(munge)))
    stats = sumstats_input.load_one(
        run,
        threads,
        filtered=form == "ldsc",
        need_n=form != "table",
        keep_p=form != "ldsc",
        keep_low_confidence=form == "table",
    )
    require_signal(stats)
    log.info(f"Read {stats.table.height:,} variants ({stats.file_format}): {stats.reading}.")
    if stats.table["n"].count() == 0:
        log.warning(f"{stats.source} has no sample size, so `n` is NA. Every analysis needs it: give --n.")
    cleaned, listed = model.Cleaned(stats), None
    if panel is not None:
        cleaned = model.match_to_panel(stats, panel, max_outliers, threads)
    elif merge_alleles is not None:
        cleaned = model.match_to_list(stats, listed := read_allele_list(merge_alleles), source_name(merge_alleles))
    if build or form == "gwas-ssf":
        cleaned = model.on_build(cleaned, stats.build, build)
    if form == "table":
        run.finish(cleaned.result({"sumstats": model.sumstats_table(cleaned.stats)}))
    else:
        _export(run, cleaned, form, listed, targets)
