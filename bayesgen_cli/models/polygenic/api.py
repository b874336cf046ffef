"""`polygenic` and `cross_validate`: labelled data in, a `Result` out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import log
from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import (
    DEFAULT_MODEL,
    check_settings,
    check_weighting,
    choose_inference,
    find_model,
)
from bayesgen_cli.models.polygenic.crossval import Comparison, plan_comparison, random_folds
from bayesgen_cli.models.polygenic.fitter import Fitter, RunOptions
from bayesgen_cli.models.polygenic.liability_scale import with_population_scale
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import PolygenicData


def _begin_run(study: PolygenicData, models: Sequence[str], folds: pl.Series | None, options: RunOptions) -> None:
    """Refuse settings that no model would use, and tie the checkpoint to these data and settings."""
    check_settings(models, options.settings, study.annotations is not None, study.trait.binary)
    check_weighting(models, study.marker_weights is not None)
    choices = [list(models), chosen_fields(options.settings), chosen_fields(options.sampling)]
    choices.append([] if folds is None else folds.to_list())
    options.checkpoint.begin(lambda: {"data": study.fingerprint(), "settings": fingerprint(choices)})


def _describe_data(study: PolygenicData, problem: RegressionProblem, settings: Settings) -> Methods:
    """Write the methods sentence on the samples, markers and covariates."""
    covariates = ", ".join(dict.fromkeys(name.partition("=")[0] for name in problem.design_names[1:]))
    return Methods(
        f"The trait {study.trait.name} of {problem.training.size:,} samples was regressed on "
        f"{problem.genotypes.n_variants:,} {'standardised' if settings.standardise else 'centred'} markers, "
        f"with missing genotypes set to the mean{f' and with fixed effects of {covariates}' if covariates else ''}."
        + (" Estimates are on the scale of liability in the sample as it was drawn." * problem.binary)
        + (" Records were weighted." if problem.weights is not None else "")
    )


def _describe_prior(study: PolygenicData) -> Methods:
    """Write the methods sentence on the LDAK weighting of the prior, if there is any."""
    factors = [f"the variance of its genotypes to the power {study.alpha}"] * (study.alpha is not None)
    factors += ["its weight"] * (study.marker_weights is not None)
    text = f"As in the LDAK model, each effect's prior variance was proportional to {' times '.join(factors)}."
    return Methods(text, ("speed2020",)) if factors else Methods()


def _plan_full_fit(study: PolygenicData, model: str, options: RunOptions) -> Stages[Result]:
    """Plan the fit of one model to every sample with a phenotype."""
    trait, settings = study.trait, options.settings
    with threadpool_limits(1):
        problem = study.make_problem(trait.analysed, settings.standardise, options.threads)
    inference = choose_inference(find_model(model), settings, trait.binary)
    n_variants = problem.genotypes.n_variants
    log.info(f"Fitting {model} by {inference} to {problem.training.size:,} samples and {n_variants:,} variants.")
    if incomplete := np.isnan(trait.design).any(axis=1).sum():
        log.info(f"{incomplete:,} samples lack a covariate: they are not trained on, and are predicted at its average.")
    return Fitter(problem, options).plan(model, model).then(partial(_tabulate, study, problem, model, options))


def _tabulate(study: PolygenicData, problem: RegressionProblem, model: str, options: RunOptions, fit: Fit) -> Result:
    """Label a fit's estimates with their variants and samples, and describe the methods."""
    trait, settings, genotypes = study.trait, options.settings, problem.genotypes
    effects = {"freq": problem.mean / 2, "beta": fit.beta, "sd": fit.beta_sd, "pip": fit.pip}
    predictions = {
        "observed": trait.values,
        "predicted": fit.predicted,
        "genetic_value": fit.genetic_value,
        "sd": fit.genetic_sd,
    }
    tables = {
        "effects": genotypes.variants.select(VARIANT_COLUMNS).hstack(pl.DataFrame(effects, nan_to_null=True)),
        "summary": fit.summary,
        "predictions": genotypes.samples.select("fid", "iid").hstack(pl.DataFrame(predictions, nan_to_null=True)),
    }
    failures = fit.failures
    if not failures and not (np.isfinite(fit.beta).all() and np.isfinite(fit.predicted).all()):
        failures = ("some estimates are not finite. Check the trait and covariates for extreme values.",)
    record = {
        "trait": trait.name,
        "binary": trait.binary,
        **({"case_share": float(problem.y.mean())} if trait.binary else {}),
        "model": model,
        "inference": choose_inference(find_model(model), settings, trait.binary),
        "n_samples": genotypes.n_samples,
        "n_training": problem.training.size,
        "n_variants": genotypes.n_variants,
        **fit.record,
    }
    methods = _describe_data(study, problem, settings) + _describe_prior(study) + fit.methods
    result = Result(tables, fit.draws, study.dropped(problem), methods, failures, fit.warnings, record)
    if settings.pop_prev is None:
        return result
    with threadpool_limits(1):
        return with_population_scale(result, problem, settings.pop_prev, options.sampling.seed, options.threads)


def plan_polygenic(
    genotypes: Genotypes,
    trait: Trait,
    model: str = DEFAULT_MODEL,
    *,
    settings: Settings = Settings(),
    sampling: Sampling = Sampling(),
    annotations: Annotations | None = None,
    marker_weights: VariantValues | None = None,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Regress a trait on all markers at once, and predict every genotyped sample.

    `model` names the prior on marker effects, and is one of `catalogue.MODELS`. `settings` adjusts that prior, and
    `sampling` sets the number and length of the chains. Only BayesRC takes `annotations`. `marker_weights` multiply the
    effects' prior variances, as in the LDAK model. A `checkpoint` lets an interrupted run resume.

    The result's tables are `effects` (per copy of the effect allele, in the trait's units), `summary` and
    `predictions`.

    Each chain is a unit of work that a shard can run alone.
    """
    study = PolygenicData(genotypes, trait, annotations, settings.alpha, marker_weights).checked(settings)
    options = RunOptions(settings, sampling, threads, checkpoint or Checkpoint())
    _begin_run(study, [model], None, options)
    return _plan_full_fit(study, model, options)


polygenic = run_whole(plan_polygenic)


def plan_cross_validate(
    genotypes: Genotypes,
    trait: Trait,
    models: Sequence[str],
    folds: int | pl.Series,
    *,
    refit: bool = True,
    settings: Settings = Settings(),
    sampling: Sampling = Sampling(),
    annotations: Annotations | None = None,
    marker_weights: VariantValues | None = None,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Compare the predictive accuracy of models by cross-validation.

    `folds` is a number of random folds, or a fold label for each genotyped sample. The other arguments are those of
    `polygenic`. The tables are `cv`, `accuracy` and `held_out`. With `refit`, the most accurate model is then fitted to
    all the data, and its tables follow.

    Each fold is a unit of work that a shard can run alone, and the last stage fits the best model to all the data.
    """
    study = PolygenicData(genotypes, trait, annotations, settings.alpha, marker_weights).checked(settings)
    options = RunOptions(settings, sampling, threads, checkpoint or Checkpoint())
    labels = random_folds(study.trait, folds, sampling.seed) if isinstance(folds, int) else folds.cast(pl.String)
    _begin_run(study, models, labels, options)

    def finish(comparison: Comparison) -> Result:
        if refit:
            result = _plan_full_fit(study, comparison.best, options).run()
        else:
            result = Result({}, dropped=study.dropped(study.make_problem(study.trait.analysed, False, threads)))
        n_folds = comparison.tables["cv"]["fold"].n_unique()
        chose_best = refit and len(models) > 1
        methods = Methods(
            f"The predictions of {', '.join(models)} were compared by {n_folds}-fold "
            f"cross-validation on {'random' if isinstance(folds, int) else 'given'} folds"
            + (f", and the most accurate, {comparison.best}, was then fitted to all the data." if chose_best else ".")
        )
        return replace(
            result,
            tables=comparison.tables | dict(result.tables),
            methods=result.methods + methods,
            failures=comparison.failures + result.failures,
            warnings=comparison.warnings + result.warnings,
        )

    return plan_comparison(study, models, labels, options).then(finish)


cross_validate = run_whole(plan_cross_validate)
