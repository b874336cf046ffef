"""`bayesgen ldsc rg`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.ld_options import load_ld
from bayesgen_cli.commands.ldsc.fit_options import fit_options
from bayesgen_cli.commands.ldsc.hdl_options import hdl_options
from bayesgen_cli.commands.ldsc.many import those_that_load, with_left_out
from bayesgen_cli.commands.ldsc.output import finish
from bayesgen_cli.commands.ldsc.score_options import ScoreInput, score_options
from bayesgen_cli.commands.ldsc.shared_options import Numbers, number_list, per_trait, prevalences
from bayesgen_cli.commands.options import refuse, typed
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.harmonise import Harmonised
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.sumstats import SumStats
    from bayesgen_cli.models.ldsc.scored import Scored
    from bayesgen_kernels.arrays import Floats

_EXAMPLES = """\b
Examples:
  bayesgen ldsc rg --sumstats bmi.gz --sumstats t2d.gz --ref-ld-chr eur_w_ld_chr/ --w-ld-chr eur_w_ld_chr/
  bayesgen ldsc rg --sumstats bmi.gz,t2d.gz,cad.gz --ld panel.h5 --method hdl --out metabolic
"""
_LDSC_ONLY = ("--intercept-h2", "--intercept-gencov", "--no-intercept", "--two-step", "--chisq-max")


def _scored(
    run: Run, studies: Iterator["SumStats"], names: list[str], source: ScoreInput, first_needed: bool, threads: int
) -> tuple[dict[int, "Scored"], dict[str, InputError]]:
    from bayesgen_cli.data.proxy_signs import require_consistent_signs
    from bayesgen_cli.models.ldsc.scored import match_study, with_panel, with_scores
    from bayesgen_cli.models.ldsc.signs import SharedDrops, with_common_signs

    shared_drops = SharedDrops()

    def lighten(study: "Harmonised") -> "Harmonised":
        return with_common_signs(shared_drops(study) if len(names) > 2 else study)

    if source.ld:
        panel = load_ld(run, source.ld)

        def match(stats: "SumStats") -> "Harmonised":
            require_consistent_signs(study := match_study(stats, panel.variants, panel.name), panel)
            return lighten(study)

        matched, errors = those_that_load(studies, names, match, first_needed)
        scored = with_panel(matched.values(), panel, common_only=not source.not_m_5_50, threads=threads)
        return dict(zip(matched, scored, strict=True)), errors
    scores = source.read_files(run, threads)

    def prepare(stats: "SumStats") -> "Scored":
        scored = with_scores(stats, scores)
        return replace(scored, study=lighten(scored.study))

    return those_that_load(studies, names, prepare, first_needed)


def _with_failed(result: "Result", names: list[str], errors: dict[str, InputError], first_only: bool) -> "Result":
    """Every pair that was asked for has a row."""
    import polars as pl

    wanted = [(names[0], name) for name in names[1:]] if first_only else list(combinations(names, 2))
    notes = [next((f"{name} could not be used" for name in pair if name in errors), None) for pair in wanted]
    keys = pl.DataFrame(wanted, ["trait1", "trait2"], orient="row")
    pairs = keys.join(result.tables["pairs"], on=keys.columns, how="left", maintain_order="left")
    pairs = pairs.with_columns(note=pl.coalesce("note", pl.Series(notes, dtype=pl.String)))
    return with_left_out(replace(result, tables={**result.tables, "pairs": pairs}), errors)


def _cross_intercepts(given: Numbers, count: int, first_only: bool) -> Numbers:
    if len(given) == 1:
        return given * count
    if given and count > 2 and not first_only:
        raise SettingError("a list for --intercept-gencov is of the first trait with each. Add --pairs first.")
    return per_trait(given, count, "--intercept-gencov")


@click.command(cls=Command, epilog=_EXAMPLES)
@sumstats_options("--rg", several=True)
@click.option("--pairs", type=click.Choice(["all", "first"]), default="all", help="Or the first trait with each other.")
@click.option(
    "--method",
    type=click.Choice(["ldsc", "hdl"], case_sensitive=False),
    default="ldsc",
    help="LD score regression, or the full likelihood, which needs --ld.",
)
@score_options(partitioned=False)
@click.option(
    "--intercept-gencov",
    metavar="A[,A...]",
    callback=number_list,
    show_default="estimated",
    help="Fix the intercept of all pairs; or, as in ldsc, of the first trait with each, where the first is ignored.",
)
@fit_options("Drop variants with a larger product of z.")
@hdl_options
@options.out
@shard_option("blocks")
@options.common
def command(
    sumstats_input: SumStatsInput,
    pairs: str,
    method: str,
    score_input: ScoreInput,
    intercept_gencov: Numbers,
    intercept_h2: Numbers,
    no_intercept: bool,
    two_step: float | bool | None,
    chisq_max: float | None,
    n_blocks: int | None,
    pop_prev: Numbers,
    samp_prev: Numbers,
    print_cov: bool,
    print_delete_vals: bool,
    hdl: HdlSettings,
    out: str | None,
    threads: int,
) -> None:
    """Genetic correlation of a pair of traits, or of all pairs of many.

    The studies may share samples. If one of many cannot be used, the other pairs are written and the status is 3.
    """
    from bayesgen_cli.base.memory import keep_freed_memory
    from bayesgen_cli.io.ldsc.write import matrix_files
    from bayesgen_cli.models.ldsc.correlation import Trait, correlations_with_fits
    from bayesgen_cli.models.ldsc.heritability import Settings

    if (count := len(sumstats_input.paths)) < 2:
        raise SettingError("a genetic correlation needs at least two traits. Repeat --sumstats.")
    refuse(typed("--intercept-h2", "--intercept-gencov") * no_intercept, "contradicts --no-intercept")
    refuse([] if out else typed("--print-cov", "--print-delete-vals"), "writes files, so it needs --out")
    refuse(typed("--ld-sample", "--min-eigenvalue") * (method != "hdl"), "is for --method hdl")
    refuse(
        typed(*_LDSC_ONLY, "--pairs", "--print-cov", "--print-delete-vals") * (method == "hdl"), "is for --method ldsc"
    )
    if method == "hdl" and not score_input.ld:
        raise SettingError("--method hdl needs the LD itself, not its scores. Give --ld LD.h5.")
    names, first_only, diseases = sumstats_input.names, pairs == "first", prevalences(pop_prev, samp_prev, count)
    own = (1.0,) * count if no_intercept else per_trait(intercept_h2, count, "--intercept-h2")
    cross = _cross_intercepts((0.0,) if no_intercept else intercept_gencov, count, first_only)
    settings, *_ = (Settings(intercept, two_step, chisq_max, n_blocks) for intercept in (None, *own))

    keep_freed_memory()
    run = Run(out)
    run.check_out(["pairs", "summary"])
    studies = sumstats_input.each(run, threads)
    matrices: dict[str, Floats] = {}
    if method == "hdl":
        from bayesgen_cli.models.ldsc.hdl import hdl_rg
        from bayesgen_cli.models.ldsc.hdl_study import one_trait

        panel = load_ld(run, score_input.ld)
        disease, hdl = dict(zip(names, diseases, strict=True)), replace(hdl, common_only=not score_input.not_m_5_50)
        read, errors = those_that_load(studies, names, lambda one: one_trait(one, panel, disease[one.name]), False)
        result = hdl_rg(read.values(), panel, settings=hdl, n_blocks=n_blocks, threads=threads)
    else:
        scored, errors = _scored(run, studies, names, score_input, first_only, threads)
        traits = [Trait(one, own[number], diseases[number], cross[number]) for number, one in scored.items()]
        result, fits = correlations_with_fits(traits, settings, first_only=first_only, threads=threads)
        for (first, second), by_part in fits.items():
            for part, fit in by_part.items():
                stem = f".{first}_{second}.{part}".replace("/", "_")
                matrices |= {f"{stem}.cov": fit.tau.covariance} if print_cov else {}
                matrices |= {f"{stem}.delete": fit.total.deleted} if print_delete_vals else {}
    finish(run, _with_failed(result, names, errors, first_only) if errors else result, matrix_files(matrices))
