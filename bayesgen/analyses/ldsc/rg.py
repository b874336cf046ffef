"""`ldsc rg`: genetic correlations, by LD score regression or HDL."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

from bayesgen.analyses.ldsc.many_studies import load_usable_studies, with_study_failures
from bayesgen.analyses.ldsc.options import (
    HdlOptions,
    PerTrait,
    PerTraitOption,
    RegressionOptions,
    number_list,
    per_trait,
    write_ldsc_files,
)
from bayesgen.analyses.ldsc.reference import ScoreSource, ScoreSourceOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.ld import load_ld
from bayesgen.inputs.sumstats import SeveralSumstatsOptions, StudyFiles
from bayesgen.options import Files, Plain, choice
from bayesgen.run import Run
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.execution.stages import Stages, without_units

if TYPE_CHECKING:
    from bayesgen_cli.data.harmonise import Harmonised
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.sumstats import SumStats
    from bayesgen_cli.models.ldsc.scored import Scored

Errors = dict[str, InputError]
"""This maps the name of each study that is left out to the error that made it unusable."""
_EXAMPLES = """
    bayesgen ldsc rg --sumstats bmi.gz --sumstats t2d.gz --ref-ld-chr eur_w_ld_chr/ --w-ld-chr eur_w_ld_chr/
    bayesgen ldsc rg --sumstats bmi.gz,t2d.gz,cad.gz --ld panel.h5 --method hdl --out metabolic
"""
_LDSC_FILES = ("print_cov", "print_delete_vals")
_LDSC_ONLY = ("intercept_h2", "intercept_gencov", "no_intercept", "two_step", "chisq_max", "pairs", *_LDSC_FILES)


class CorrelationOptions(SeveralSumstatsOptions, ScoreSourceOptions, RegressionOptions, HdlOptions, OutputOptions):
    sumstats: Files = SeveralSumstatsOptions.sumstats.but(aliases=("--rg",), required=True)
    chisq_max: Plain[float | None] = RegressionOptions.chisq_max.but(help="Drop variants with a larger product of z.")
    pairs: Plain[str] = choice(
        "Correlate all pairs of traits, or only the first trait with each of the others.", ["all", "first"], "all"
    )
    method: Plain[str] = choice(
        "LD score regression, or the full likelihood, which needs --ld.", ["ldsc", "hdl"], "ldsc"
    )
    intercept_gencov: PerTraitOption = number_list(
        "Fix the cross-trait intercept of all pairs. A list gives that of the first trait with each, as in ldsc, and "
        "its first value is ignored.",
        "A[,A...]",
        shown_default="estimated",
    )
    shard: ShardOption = shard_option("blocks or windows")

    @property
    def first_only(self) -> bool:
        """Whether only the pairs that include the first trait are wanted."""
        return self.pairs == "first"


def _refuse_unused(options: CorrelationOptions) -> None:
    """Stop at options that contradict one another, or that the chosen method would ignore."""
    options.refuse(options.no_intercept, "contradicts --no-intercept", "intercept_h2", "intercept_gencov")
    options.refuse(not options.out, "writes files, so it needs --out", *_LDSC_FILES)
    options.refuse(options.method != "hdl", "is for --method hdl", "ld_sample", "min_eigenvalue")
    options.refuse(options.method == "hdl", "is for --method ldsc", *_LDSC_ONLY)
    if options.method == "hdl" and not options.ld:
        raise SettingError("--method hdl needs the LD itself, not its scores. Give --ld LD.h5.")


def _gencov_intercepts(options: CorrelationOptions, count: int) -> PerTrait:
    """Give each trait's fixed intercept of genetic covariance, or None where it is estimated."""
    given = (0.0,) if options.no_intercept else options.intercept_gencov
    if len(given) == 1:
        return given * count
    if given and count > 2 and not options.first_only:
        raise SettingError("a list for --intercept-gencov is of the first trait with each. Add --pairs first.")
    return per_trait(given, count, "--intercept-gencov")


def _plan_scored(
    options: CorrelationOptions, run: Run, source: ScoreSource, study_files: StudyFiles
) -> tuple[Stages[dict[int, Scored]], Errors]:
    """Plan the matching of each usable study's variants to LD scores, from an LD panel or from LD score files.

    The plan's result maps a study's position in `--sumstats`, from 0, to the matched study.
    """
    from bayesgen_cli.data.proxy_signs import require_consistent_signs
    from bayesgen_cli.models.ldsc.scored import match_study, plan_with_panel, with_scores
    from bayesgen_cli.models.ldsc.signs import SharedDrops, with_common_signs

    studies = study_files.each()
    names = study_files.names
    shared_drops = SharedDrops()

    def align_signs(study: Harmonised) -> Harmonised:
        """Sign z for the same allele in every study. With over two studies, list each dropped variant only once."""
        return with_common_signs(shared_drops(study) if len(names) > 2 else study)

    def match_to_panel(stats: SumStats) -> Harmonised:
        study = match_study(stats, panel.variants, panel.name)
        require_consistent_signs(study, panel)
        return align_signs(study)

    def match_to_scores(stats: SumStats) -> Scored:
        scored = with_scores(stats, scores)
        return replace(scored, study=align_signs(scored.study))

    if options.ld:
        panel = load_ld(options, run)
        matched, errors = load_usable_studies(studies, names, match_to_panel, options.first_only)
        stages = plan_with_panel(matched.values(), panel, common_only=not options.not_m_5_50, threads=run.threads)
        return stages.then(lambda scored: dict(zip(matched, scored, strict=True))), errors
    scores = source.read_files()
    with_ld_scores, errors = load_usable_studies(studies, names, match_to_scores, options.first_only)
    return without_units(lambda: with_ld_scores), errors


def _plan_regression(
    options: CorrelationOptions, run: Run, source: ScoreSource, study_files: StudyFiles
) -> tuple[Stages[Result], Errors]:
    """Plan cross-trait LD score regression of the pairs, with any files of covariances or jackknife delete values."""
    from bayesgen_cli.io.ldsc.write import matrix_files
    from bayesgen_cli.models.ldsc.correlation import CorrelatedStudy, correlations_with_fits
    from bayesgen_cli.models.ldsc.heritability import LdscSettings

    count, settings = len(study_files.paths), options.settings(LdscSettings)
    prevalences = options.prevalences(count)
    gencov_intercepts = _gencov_intercepts(options, count)
    h2_intercepts = (1.0,) * count if options.no_intercept else per_trait(options.intercept_h2, count, "--intercept-h2")
    for intercept in h2_intercepts:
        replace(settings, intercept=intercept)  # This checks the intercept's range.

    def correlate(scored: dict[int, Scored]) -> Result:
        traits = [
            CorrelatedStudy(study, h2_intercepts[number], prevalences[number], gencov_intercepts[number])
            for number, study in scored.items()
        ]
        result, fits = correlations_with_fits(traits, settings, first_only=options.first_only, threads=run.threads)
        for (first, second), by_part in fits.items():
            for part, fit in by_part.items():
                stem = f".{first}_{second}.{part}".replace("/", "_")
                if options.print_cov:
                    write_ldsc_files(run, matrix_files({f"{stem}.cov": fit.tau.covariance}))
                if options.print_delete_vals:
                    write_ldsc_files(run, matrix_files({f"{stem}.delete": fit.total.deleted}))
        return result

    stages, errors = _plan_scored(options, run, source, study_files)
    return stages.then(correlate), errors


def _plan_hdl(options: CorrelationOptions, run: Run, study_files: StudyFiles) -> tuple[Stages[Result], Errors]:
    """Plan the fit of every pair of usable studies by high-definition likelihood (HDL)."""
    from bayesgen_cli.models.ldsc.hdl import plan_hdl_rg
    from bayesgen_cli.models.ldsc.hdl_study import one_trait

    settings, names = options.hdl, study_files.names
    prevalence = dict(zip(names, options.prevalences(len(names)), strict=True))
    studies, panel = study_files.each(), load_ld(options, run)
    usable, errors = load_usable_studies(
        studies, names, lambda study: one_trait(study, panel, prevalence[study.name]), False
    )
    return plan_hdl_rg(
        usable.values(), panel, settings=settings, n_blocks=options.n_blocks, threads=run.threads
    ), errors


def _with_failed_pairs(result: Result, names: list[str], errors: Errors, first_only: bool) -> Result:
    """Add a row of missing values, with a note, for each requested pair that has an unusable study."""
    import polars as pl

    wanted = [(names[0], name) for name in names[1:]] if first_only else list(combinations(names, 2))
    notes = [next((f"{name} could not be used" for name in pair if name in errors), None) for pair in wanted]
    keys = pl.DataFrame(wanted, ["trait1", "trait2"], orient="row")
    pairs = keys.join(result.tables["pairs"], on=keys.columns, how="left", maintain_order="left")
    pairs = pairs.with_columns(note=pl.coalesce("note", pl.Series(notes, dtype=pl.String)))
    return with_study_failures(replace(result, tables={**result.tables, "pairs": pairs}), errors)


@analysis("ldsc rg", CorrelationOptions, _EXAMPLES)
def ldsc_rg(options: CorrelationOptions, run: Run) -> Work:
    """Genetic correlation of a pair of traits, or of all pairs of many.

    The studies may share samples. If one of many cannot be used, the other pairs are written and the status is 3.
    """

    source, study_files = ScoreSource(options, run), StudyFiles(options, run)
    if len(study_files.paths) < 2:
        raise SettingError("a genetic correlation needs at least two traits. Repeat --sumstats.")
    _refuse_unused(options)
    run.check_out(["pairs", "summary"])
    if options.method == "hdl":
        stages, errors = _plan_hdl(options, run, study_files)
    else:
        stages, errors = _plan_regression(options, run, source, study_files)
    if not errors:
        return stages
    return stages.then(lambda result: _with_failed_pairs(result, study_files.names, errors, options.first_only))
