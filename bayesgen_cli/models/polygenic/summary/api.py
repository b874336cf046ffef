"""Fitting polygenic models to GWAS summary statistics and an LD panel, and comparing them by cross-validation.

A *plan* (`Stages`) is work that is run later. Its *units*, which are MCMC chains or folds, may be divided among threads
or cluster jobs. `Equations` are the normal equations X'X and X'y that the statistics and the LD imply.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.execution.stages import Stages, run_whole, single_unit
from bayesgen_cli.inference.chains import Posterior, plan_chains
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.inference.state import State
from bayesgen_cli.models.polygenic.catalogue import (
    ALIASES,
    DEFAULT_SUMMARY_MODEL,
    GENERAL_INFERENCE,
    check_settings,
    check_weighting,
    find_model,
)
from bayesgen_cli.models.polygenic.fitter import RunOptions, estimate_folds
from bayesgen_cli.models.polygenic.gibbs.effect_chain import average_effects, describe
from bayesgen_cli.models.polygenic.priors.annotated import with_packed_annotations
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.summary.chain import SummaryChain, chain_maker
from bayesgen_cli.models.polygenic.summary.likelihood import Equations
from bayesgen_cli.models.polygenic.summary.settings import LdSettings
from bayesgen_cli.models.polygenic.summary.splitting import MAX_FOLDS, Fold, split
from bayesgen_cli.models.polygenic.summary.study import SummaryProblem, make_problem, usable_study
from bayesgen_cli.models.polygenic.summary.variational import fit_means
from bayesgen_cli.models.polygenic.variational.chain_start import Start, started_near
from bayesgen_cli.models.polygenic.variational.fit import describe as describe_variational
from bayesgen_kernels.arrays import Floats

_MIN_VARIANTS_FOR_START = 10_000
"""With fewer variants, a whole burn-in takes no longer than a variational fit that would shorten it."""
_MAX_JOINT_TO_MARGINAL = 2.0
"""LD normally makes marginal effects larger than joint ones. A block with the reverse by this factor has diverged."""
_MIN_CHI2_TO_DIVERGE = 100.0
"""A block with less signal than this chi-square can pass that factor by chance, and is not judged."""
_NEGATIVE_H2_TOLERANCE = 1e-3
"""A posterior mean of h2 may fall below zero by less than this without failing the fit."""
_MODEL_CITATIONS = {"bayess": ("zeng2021",), "bayesrs": ("zeng2021",), "bayesrc": ("zheng2024",)}
"""These are the keys of the papers that the methods text cites for particular models."""


@dataclass(frozen=True)
class _Fit:
    """Each effect's posterior mean, SD and inclusion probability, and a `result` with all else that the fit gives."""

    mean: Floats
    sd: Floats
    pip: Floats
    result: Result


def divergence(problem: SummaryProblem, effects: Floats, h2: float, in_sample: bool) -> tuple[str, ...]:
    """Say why a fit cannot be trusted: an impossible h2, or effects that diverged in some block of LD.

    One diverged block can hide in a plausible total h2, so each block is judged. Diverged effects cancel one another,
    so the sum of squares of the standardised joint effects far exceeds that of the marginal effects.
    """
    advice = (
        "Leave --in-sample out." if in_sample else "Check N and the panel's ancestry and blocks, or raise --ld-noise."
    )
    if not (np.isfinite(effects).all() and -_NEGATIVE_H2_TOLERANCE < h2 < 1):
        symptom = f"h2 is {h2:.3g}" if np.isfinite(h2) else "the effects diverged"
        return (f"{symptom}, so the LD or N does not fit the study. {advice}",)
    starts = problem.equations.blocks.bounds[:-1]
    joint = np.add.reduceat(effects**2 * problem.markers.variance, starts)
    marginal = np.add.reduceat(problem.marginal**2, starts)
    diverged = starts[
        (joint > _MAX_JOINT_TO_MARGINAL * marginal) & (joint * problem.equations.block_n > _MIN_CHI2_TO_DIVERGE)
    ]
    if not diverged.size:
        return ()
    _, chrom, pos, *_ = problem.variants.row(int(diverged[0]))
    return (f"the effects diverged in {diverged.size} block(s) of LD, the first from {chrom}:{pos}. {advice}",)


def _plan_fit(
    problem: SummaryProblem,
    equations: Equations,
    model: str,
    options: RunOptions,
    ld: LdSettings,
    label: str,
    stream: tuple[int, ...] = (),
) -> Stages[_Fit]:
    """Plan the fit of one model on `equations`, which are the whole study's or a fold's training set's.

    `label` names it in progress lines and checkpoints, and `stream` gives each fold's chains their own random numbers.
    """
    if options.settings.inference == "variational":
        return single_unit("chains", partial(_fit_variational, problem, equations, model, options, ld, label))
    make_chain = chain_maker(find_model(model), equations, problem.markers, options.settings)
    if problem.variants.height >= _MIN_VARIANTS_FOR_START:
        fit = partial(_fit_start, problem, equations, model, options, ld, label)
        make_chain = started_near(make_chain, fit, options.threads)
    chains = plan_chains(make_chain, options.sampling, options.threads, options.checkpoint, label, stream)
    return chains.then(partial(_average_chains, problem, model, ld))


def _fit_start(
    problem: SummaryProblem, equations: Equations, model: str, options: RunOptions, ld: LdSettings, label: str
) -> Start | None:
    """Make the variational fit around which the chains start, or give None if it diverges."""
    data, fitted = fit_means(equations, problem.markers, find_model(model), options.settings, options.threads, label)
    diverged = divergence(problem, data.means.astype(float), data.score_variance(), ld.in_sample)
    return None if diverged else Start(fitted, data.means, data.residual_variance)


def _plan_full_fit(problem: SummaryProblem, model: str, options: RunOptions, ld: LdSettings) -> Stages[Result]:
    """Plan the fit of one model to the whole study."""
    return _plan_fit(problem, problem.equations, model, options, ld, model).then(partial(_tabulate, problem))


def _tabulate(problem: SummaryProblem, fit: _Fit) -> Result:
    """Add the table of effects to a fit's result, on the trait's scale if the study gives it."""
    trait_sd = problem.trait_sd or 1.0
    effects = problem.variants.with_columns(beta=fit.mean * trait_sd, sd=fit.sd * trait_sd, pip=fit.pip)
    return replace(fit.result, tables={"effects": effects.fill_nan(None), **fit.result.tables})


def _fit_variational(
    problem: SummaryProblem, equations: Equations, model: str, options: RunOptions, ld: LdSettings, label: str
) -> _Fit:
    """Fit a model by variational inference. Only the means are given, as its h2, SDs and PIPs are not calibrated."""
    entry = find_model(model)
    data, fitted = fit_means(equations, problem.markers, entry, options.settings, options.threads, label)
    mean, missing = data.means.astype(float), np.full(data.means.size, np.nan)
    failures = divergence(problem, mean, data.score_variance(), ld.in_sample) or fitted.failures
    if data.has_diverged():
        mean = missing
    methods, record = describe_variational(entry, fitted.sweeps), {"model": model, **fitted.record}
    return _Fit(mean, missing, missing, Result({}, methods=methods, failures=failures, record=record))


def _average_chains(problem: SummaryProblem, model: str, ld: LdSettings, posterior: Posterior[SummaryChain]) -> _Fit:
    """Average the chains' effects. If they diverged, that they did not converge goes without saying."""
    mean, sd, pip = average_effects(posterior.chains)
    failures = divergence(problem, mean, float(posterior.draws["h2"].mean()), ld.in_sample) or posterior.failures
    if np.isnan(posterior.draws["h2"]).any():  # The run was cut short, and has no averages.
        mean = sd = pip = np.full(mean.size, np.nan)
    tables = {"summary": posterior.summary}
    methods = describe(find_model(model), False, posterior.record)
    record = {"model": model, "inference": "gibbs", **posterior.record}
    result = Result(
        tables, posterior.draws, methods=methods, failures=failures, warnings=posterior.warnings, record=record
    )
    return _Fit(mean, sd, pip, result)


def _plan_comparison(
    problem: SummaryProblem, models: Sequence[str], n_folds: int, options: RunOptions, ld: LdSettings
) -> Stages[Result]:
    """Plan the cross-validation of `models`, with one unit of work for each of `n_folds`.

    The folds are simulated from the summary statistics by `split`, so they need no individual-level data.
    """

    def score(fold: Fold, model: str, label: str, number: int) -> State:
        """Fit a model to the fold's training set, and return its held-out correlation and its failures as JSON."""
        fit = _plan_fit(problem, fold.training, model, options, ld, label, (1, number)).run()
        return {"outcome": json.dumps([fold.accuracy(fit.mean), fit.result.failures])}

    def run_folds(numbers: Sequence[int]) -> Iterator[list[State]]:
        """Yield the models' outcomes in each of the numbered folds. Those that a checkpoint holds are not refitted."""
        with threadpool_limits(1):
            for number, fold in enumerate(split(problem.equations, n_folds, options.sampling.seed, options.threads)):
                if number in numbers:
                    labels = [f"{model}, fold {number + 1}" for model in models]
                    yield [
                        options.checkpoint.finished(f"{label}, done", partial(score, fold, model, label, number))
                        for model, label in zip(models, labels, strict=True)
                    ]

    def plan_one_fold() -> list[Stages[_Fit]]:
        # This plan only estimates the cost of a fold, whose equations are as large as the whole study's.
        return [_plan_fit(problem, problem.equations, model, options, ld, model) for model in models]

    estimator = partial(estimate_folds, plan_one_fold, n_folds, options.threads)
    return Stages("folds", n_folds, run_folds, partial(_compare, models, n_folds), estimator)


def _compare(models: Sequence[str], n_folds: int, folds: Iterator[list[State]]) -> Result:
    """Tabulate each model's accuracy in each fold, and its mean over the folds."""
    rows, failures = [], []
    with progress("Cross-validation, fits") as update:
        for number, outcomes in enumerate(folds, 1):
            for model, saved in zip(models, outcomes, strict=True):
                r, failed = json.loads(saved["outcome"])
                rows.append((model, str(number), r))
                failures += [f"{model}, fold {number}: {failure}" for failure in failed]
                update(len(rows), n_folds * len(models))
    schema = {"model": pl.String, "fold": pl.String, "r": pl.Float64}
    cv = pl.concat(pl.DataFrame(rows, schema, orient="row").partition_by("model"))
    accuracy = cv.group_by("model", maintain_order=True).agg(pl.mean("r"), se=pl.std("r") / n_folds**0.5)
    for model, r, se in accuracy.drop_nulls().iter_rows():
        log.info(f"{model}: r = {r:.3f} ± {se:.3f} over folds.")
    methods = Methods(
        f"The accuracy of {', '.join(models)} was estimated by splitting the statistics into {n_folds} folds.",
        ("zhao2021",),
    )
    return Result({"cv": cv, "accuracy": accuracy}, methods=methods, failures=tuple(failures))


def describe_data(
    stats: SumStats, problem: SummaryProblem, panel: LDPanel, ld: LdSettings, models: Sequence[str]
) -> Methods:
    """Write the methods sentences on the study and its LD."""
    papers = [paper for model in models for paper in _MODEL_CITATIONS.get(ALIASES.get(model, model), ())]
    source = "the study's own samples" if ld.in_sample else f"a panel of {panel.n_samples:,} samples"
    text = (
        f"Joint effects of {problem.variants.height:,} variants on {stats.name} were estimated from summary "
        f"statistics, with LD in {problem.equations.block_n.size:,} blocks from {source}."
    )
    if ld.ld_cut:
        text += f" Each block kept the eigenvalues that make up {ld.ld_cut:.1%} of it."
        papers.append("zheng2024")
    if "n_tags" in problem.record:
        text += (
            f" The likelihood was that of {problem.record['n_tags']:,} tag variants, which explained at least "
            f"{problem.record['tag_r2']:.0%} of every variant."
        )
    if not ld.in_sample:
        text += (
            " Variants whose z-score contradicted the LD were removed. The LD was denoised by sparse regressions of "
            "each variant on its neighbours, and the likelihood allowed for its remaining error."
        )
    return Methods(text, tuple(dict.fromkeys(["lloydjones2019", *papers])))


def check_request(models: Sequence[str], settings: Settings, annotated: bool, weighted: bool, cv: int | None) -> None:
    """Stop at settings that a fit to summary statistics cannot take, before anything is read."""
    if settings.inference not in (None, *GENERAL_INFERENCE):
        raise SettingError(f"--inference {settings.inference} needs genotypes. Leave it out.")
    if settings.inference == "variational" and settings.pop_prev is not None:
        raise SettingError("--pop-prev converts h2, which --inference variational does not estimate. Leave one out.")
    check_settings(models, settings, annotated, summary=True)
    check_weighting(models, weighted)
    if not (len(models) == 1 if cv is None else 2 <= cv <= MAX_FOLDS):
        raise SettingError(f"give one --model, or compare them with --cv of 2 to {MAX_FOLDS} folds.")


def plan_polygenic_from_sumstats(
    stats: SumStats,
    panel: LDPanel,
    models: str | Sequence[str] = DEFAULT_SUMMARY_MODEL,
    *,
    cv: int | None = None,
    refit: bool = True,
    settings: Settings = Settings(),
    ld: LdSettings = LdSettings(),
    sampling: Sampling = Sampling(),
    annotations: Annotations | None = None,
    marker_weights: VariantValues | None = None,
    target: pl.DataFrame | None = None,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Estimate the joint effects of all variants from a GWAS's summary statistics and an LD panel.

    `ld` says how far the panel is trusted, and `target` has the only variants that may be fitted. The arguments that
    `polygenic` also has mean the same as there.

    The tables are `effects` and, from Gibbs sampling, `summary`. With `cv` folds, several `models` may be compared: the
    tables are then `cv` and `accuracy`, and with `refit` those of the most accurate model follow.

    The units of work are cross-validation folds if `cv` is given, and otherwise MCMC chains or one variational fit.
    """
    models = [models] if isinstance(models, str) else list(models)
    check_request(models, settings, annotations is not None, marker_weights is not None, cv)
    options = RunOptions(settings, sampling, threads, checkpoint or Checkpoint())
    options.checkpoint.refuse_to_overwrite()
    with threadpool_limits(1):
        study = usable_study(stats, panel, ld, marker_weights, threads, target)
        problem = make_problem(study, panel, settings, ld, annotations, marker_weights, threads)
    annotated = problem.markers.annotations
    problem = replace(problem, markers=with_packed_annotations(problem.markers))
    # The equations are left out of the fingerprint, since their last bits depend on the CPU.
    numbers: list[object] = [problem.marginal, problem.markers.variance]
    numbers += [panel.variants["freq"].to_numpy(), panel.block_bounds, marker_weights and marker_weights.values]
    numbers += [] if annotated is None else annotated.arrays()
    choices = [models, cv, *map(chosen_fields, (settings, ld, sampling))]
    identity = {"data": fingerprint(numbers), "settings": fingerprint(choices)}
    options.checkpoint.begin(lambda: identity)
    # The plan keeps these and not the study as it was read, whose memory is then free for the chains.
    trait, data_methods = stats.name, describe_data(stats, problem, panel, ld, models)

    def assemble(compared: Result, fitted: Result) -> Result:
        """Join the results of the cross-validation and of the full fit, either of which may be empty."""
        if problem.trait_sd is None:
            log.info("The study has no standard errors, so effects are in SDs of the trait.")
        return replace(
            fitted,
            tables={**compared.tables, **fitted.tables},
            dropped=problem.dropped,
            methods=data_methods + fitted.methods + compared.methods,
            failures=problem.failures + compared.failures + fitted.failures,
            warnings=problem.warnings + fitted.warnings,
            record={
                "trait": trait,
                "binary": False,
                "trait_sd": problem.trait_sd,
                **problem.record,
                **fitted.record,
            },
        )

    def refit_best(compared: Result) -> Result:
        ranked = compared.tables["accuracy"].sort("r", descending=True, nulls_last=True, maintain_order=True)
        fitted = _plan_full_fit(problem, ranked["model"][0], options, ld).run() if refit else Result({})
        return assemble(compared, fitted)

    if cv is None:
        return _plan_full_fit(problem, models[0], options, ld).then(partial(assemble, Result({})))
    return _plan_comparison(problem, models, cv, options, ld).then(refit_best)


polygenic_from_sumstats = run_whole(plan_polygenic_from_sumstats)
