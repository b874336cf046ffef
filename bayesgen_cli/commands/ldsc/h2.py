"""`bayesgen ldsc h2`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.ld_options import load_ld
from bayesgen_cli.commands.ldsc.fit_options import fit_options
from bayesgen_cli.commands.ldsc.hdl_options import hdl_options
from bayesgen_cli.commands.ldsc.ldak_options import LdakInput, ldak_options
from bayesgen_cli.commands.ldsc.output import finish
from bayesgen_cli.commands.ldsc.score_options import ScoreInput, score_options
from bayesgen_cli.commands.ldsc.shared_options import Numbers, per_trait, prevalences
from bayesgen_cli.commands.options import refuse, typed
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.ld_scores import LDScores
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.sumstats import SumStats
    from bayesgen_cli.io.ldsc.scores import CellType
    from bayesgen_cli.models.ldsc.heritability import Settings
    from bayesgen_cli.models.ldsc.liability import Prevalence

_EXAMPLES = """\b
Examples:
  bayesgen ldsc h2 --sumstats height.tsv.gz --ref-ld-chr eur_w_ld_chr/ --w-ld-chr eur_w_ld_chr/
  bayesgen ldsc h2 --sumstats t2d.tsv.gz --ld panel.h5 --annot islets.bed --pop-prev 0.08 --out t2d
  bayesgen ldsc h2 --sumstats height.tsv.gz --ld panel.h5 --method hdl
"""
_LDSC_ONLY = ("--two-step", "--print-cov", "--print-delete-vals", "--print-coefficients", "--ref-ld-chr-cts")


def _scan(
    run: Run, stats: "SumStats", source: ScoreInput, path: str, settings: "Settings", all_columns: bool, threads: int
) -> None:
    from functools import partial

    from bayesgen_cli.io.ldsc.scores import read_cell_types, read_scores
    from bayesgen_cli.io.ldsc.write import cell_type_file
    from bayesgen_cli.models.ldsc.cell_types import scan_cell_types

    cell_types, numbers, read = read_cell_types(path), source.numbers, {path: [path]}

    def load(cell_type: "CellType") -> "LDScores":
        scores = read_scores(cell_type.sets, numbers, source.counts_ending)
        read[cell_type.name] = list(map(str, scores.sources))
        return scores

    baseline = source.load(run, stats, threads, overlap=False)
    loaders = {cell_type.name: partial(load, cell_type) for cell_type in cell_types}
    result = scan_cell_types(baseline, loaders, settings, all_columns=all_columns, threads=threads)
    run.add_inputs(source for name in (path, *loaders) for source in read.get(name, ()))
    finish(run, result, cell_type_file(result.tables["cell_types"]))


def _ldak(
    run: Run,
    stats: "SumStats",
    source: ScoreInput,
    ldak: LdakInput,
    settings: "Settings",
    prevalence: "Prevalence",
    threads: int,
) -> "Result":
    from bayesgen_cli.data.annotations import Annotations
    from bayesgen_cli.models.ldsc.ldak import ldak_h2

    panel, annotations = load_ld(run, source.ld), None
    table, dropped = source.read_annotations(run, panel)
    if table is not None:
        annotations = Annotations(
            table["variant"], tuple(table.columns[1:]), None, table[:, 1:].to_numpy().astype(float), dropped
        )
    return ldak_h2(
        stats,
        panel,
        ldak.load(run, panel),
        annotations=annotations,
        intercept=settings.intercept,
        chisq_max=settings.chisq_max,
        prevalence=prevalence,
        n_blocks=settings.n_blocks,
        threads=threads,
    )


@click.command(cls=Command, epilog=_EXAMPLES)
@sumstats_options("--h2", "--h2-cts")
@click.option(
    "--method",
    type=click.Choice(["ldsc", "hdl", "ldak"], case_sensitive=False),
    default="ldsc",
    help="LD score regression; the full likelihood; or the LDAK model. The last two need --ld.",
)
@score_options()
@fit_options("Drop variants with larger chi-squares.")
@click.option("--print-coefficients", is_flag=True, help="Add the coefficients to PREFIX.results, as ldsc does.")
@click.option("--ref-ld-chr-cts", metavar="FILE.ldcts", help="Scan cell types: each line has a name and its prefixes.")
@click.option("--print-all-cts", is_flag=True, help="In a scan, give the control annotations' coefficients too.")
@hdl_options
@ldak_options
@options.out
@shard_option("blocks", "windows")
@options.common
def command(
    sumstats_input: SumStatsInput,
    method: str,
    score_input: ScoreInput,
    intercept_h2: Numbers,
    no_intercept: bool,
    two_step: float | bool | None,
    chisq_max: float | None,
    n_blocks: int | None,
    pop_prev: Numbers,
    samp_prev: Numbers,
    print_cov: bool,
    print_delete_vals: bool,
    print_coefficients: bool,
    ref_ld_chr_cts: str | None,
    print_all_cts: bool,
    hdl: HdlSettings,
    ldak_input: LdakInput,
    out: str | None,
    threads: int,
) -> None:
    """Heritability: in all, by annotation, or a scan of cell types.

    Raw GWAS results need no munging. With several annotations, --out also writes their enrichment.
    """
    from bayesgen_cli.io.ldsc.write import matrix_files, results_file
    from bayesgen_cli.models.ldsc.heritability import Settings, heritability_with_fit

    refuse(typed("--intercept-h2") * no_intercept, "contradicts --no-intercept")
    refuse([] if out else typed("--print-cov", "--print-delete-vals"), "writes files, so it needs --out")
    refuse([] if ref_ld_chr_cts else typed("--print-all-cts"), "needs --ref-ld-chr-cts")
    refuse(typed("--ld-sample", "--min-eigenvalue") * (method != "hdl"), "is for --method hdl")
    refuse(ldak_input.given() * (method != "ldak"), "is for --method ldak")
    refuse(typed(*_LDSC_ONLY) * (method != "ldsc"), "is for --method ldsc")
    refuse(typed("--not-M-5-50") * (method == "ldak"), "is not for --method ldak, which counts all variants")
    if method != "ldsc" and not score_input.ld:
        raise SettingError(f"--method {method} needs the LD itself, not its scores. Give --ld LD.h5.")
    if method == "hdl":
        refuse(typed("--intercept-h2", "--no-intercept", "--chisq-max", "--annot"), "is not for --method hdl")
    if ref_ld_chr_cts:
        refuse(typed("--pop-prev", "--samp-prev", "--print-cov", "--print-delete-vals"), "is not for a scan")
        if not score_input.ref_ld_chr:
            raise SettingError("--ref-ld-chr-cts adds to the baseline of --ref-ld-chr. Give that.")
    elif "--h2-cts" in (argument.partition("=")[0] for argument in click.get_current_context().meta["arguments"]):
        raise SettingError("--h2-cts needs the list of cell types. Give --ref-ld-chr-cts.")
    intercept = 1.0 if no_intercept else per_trait(intercept_h2, 1, "--intercept-h2")[0]
    settings, (prevalence,) = Settings(intercept, two_step, chisq_max, n_blocks), prevalences(pop_prev, samp_prev, 1)

    run = Run(out)
    run.check_out(["summary", "enrichment", "bins", "cell_types", "models"])
    stats = sumstats_input.load_one(run, threads)
    prevalence.factor(stats)  # Before the LD is read.
    if method == "hdl":
        from bayesgen_cli.models.ldsc.hdl import hdl_h2

        panel, hdl = load_ld(run, score_input.ld), replace(hdl, common_only=not score_input.not_m_5_50)
        run.finish(hdl_h2(stats, panel, prevalence=prevalence, settings=hdl, n_blocks=n_blocks, threads=threads))
    elif method == "ldak":
        run.finish(_ldak(run, stats, score_input, ldak_input, settings, prevalence, threads))
    elif ref_ld_chr_cts:
        _scan(run, stats, score_input, ref_ld_chr_cts, settings, print_all_cts, threads)
    else:
        scored = score_input.load(run, stats, threads)
        result, fit = heritability_with_fit(scored, settings, prevalence)
        matrices = {".cov": fit.tau.covariance} if print_cov else {}
        matrices |= {".delete": fit.total.deleted, ".part_delete": fit.tau.deleted} if print_delete_vals else {}
        writers = dict(matrix_files(matrices))
        if "enrichment" in result.tables:
            writers |= results_file(result.tables["enrichment"], scored.design.categories, print_coefficients)
        finish(run, result, writers)
