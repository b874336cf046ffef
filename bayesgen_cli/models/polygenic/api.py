"""`polygenic` and `cross_validate`: labelled data in, a `Result` out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base import shards
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import (
    DEFAULT_MODEL,
    check_settings,
    check_weighting,
    choose_inference,
    find_model,
)
from bayesgen_cli.models.polygenic.crossval import compare_models, random_folds
from bayesgen_cli.models.polygenic.fitter import Fitter
from bayesgen_cli.models.polygenic.liability_scale import with_population_scale
from bayesgen_cli.models.polygenic.problem import Problem
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import Study


def _start(study: Study, models: Sequence[str], folds: pl.Series | None, fitter: Fitter) -> None:
    check_settings(models, fitter.settings, study.annotations is not None, study.trait.binary)
    check_weighting(models, study.marker_weights is not None)
    choices = [list(models), chosen_fields(fitter.settings), chosen_fields(fitter.sampling)]
    choices.append([] if folds is None else folds.to_list())
    fitter.checkpoint.begin(lambda: {"data": study.fingerprint(), "settings": fingerprint(choices)})


def _describe_data(study: Study, problem: Problem, settings: Settings) -> Methods:
    covariates = ", ".join(dict.fromkeys(name.partition("=")[0] for name in problem.design_names[1:]))
    return Methods(
        f"The trait {study.trait.name} of {problem.training.size:,} samples was regressed on "
        f"{problem.genotypes.n_variants:,} {'standardised' if settings.standardise else 'centred'} markers, "
        f"with missing genotypes set to the mean{f' and with fixed effects of {covariates}' if covariates else ''}."
        + (" Effects and h2 are on the scale of liability in the sample as it was drawn." * problem.binary)
        + (" Records were weighted." if problem.weights is not None else "")
    )


def _describe_prior(study: Study) -> Methods:
    factors = [f"the variance of its genotypes to the power {study.alpha}"] * (study.alpha is not None)
    factors += ["its weight"] * (study.marker_weights is not None)
    text = f"As in the LDAK model, each effect's prior variance was proportional to {' times '.join(factors)}."
    return Methods(text, ("speed2020",)) if factors else Methods()


def _fit_all(study: Study, model: str, fitter: Fitter) -> Result:
    trait, settings = study.trait, fitter.settings
    problem = study.pose(trait.analysed, settings.standardise, fitter.threads)
    genotypes, inference = problem.genotypes, choose_inference(find_model(model), settings, trait.binary)
    log.info(
        f"Fitting {model} by {inference} to {problem.training.size:,} samples and {genotypes.n_variants:,} variants."
    )
    if gaps := np.isnan(trait.design).any(axis=1).sum():
        log.info(f"{gaps:,} samples lack a covariate: they are not trained on, and are predicted at its average.")
    fit_model = fitter.for_problem(problem)
    fit = fit_model(model, model) if inference == "gibbs" else shards.whole("chains", lambda: fit_model(model, model))

    effects = {"freq": problem.mean / 2, "beta": fit.beta, "sd": fit.beta_sd, "pip": fit.pip}
    predictions = {
        "observed": trait.values,
        "predicted": fit.predicted,
        "genetic_value": fit.genetic_value,
        "sd": fit.genetic_sd,
    }
    tables = {
        "effects": genotypes.variants.select(VARIANT_COLUMNS).hstack(pl.DataFrame(effects)),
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
        "inference": inference,
        "n_samples": genotypes.n_samples,
        "n_training": problem.training.size,
        "n_variants": genotypes.n_variants,
        **fit.record,
    }
    methods = _describe_data(study, problem, settings) + _describe_prior(study) + fit.methods
    result = Result(tables, fit.draws, study.dropped(problem), methods, failures, fit.warnings, record)
    if settings.pop_prev is not None:
        return with_population_scale(result, problem, settings.pop_prev, fitter.sampling.seed, fitter.threads)
    return result


def polygenic(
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
) -> Result:
    """Fit one model. The tables are `effects`, `summary` and `predictions`.

    `marker_weights` multiply the effects' prior variances: see `models.ldsc.ldak_weights.marker_weights`.
    """
    study = Study(genotypes, trait, annotations, settings.alpha, marker_weights).checked(settings)
    fitter = Fitter(settings, sampling, threads, checkpoint or Checkpoint())
    _start(study, [model], None, fitter)
    with threadpool_limits(1):
        return _fit_all(study, model, fitter)


def cross_validate(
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
) -> Result:
    """Compare models on a number of random folds, or on a fold label per genotyped sample.

    The tables are `cv`, `accuracy` and `held_out`. With `refit`, the best model's tables on all the data follow.
    """
    study = Study(genotypes, trait, annotations, settings.alpha, marker_weights).checked(settings)
    fitter = Fitter(settings, sampling, threads, checkpoint or Checkpoint())
    labels = random_folds(study.trait, folds, sampling.seed) if isinstance(folds, int) else folds.cast(pl.String)
    _start(study, models, labels, fitter)
    with threadpool_limits(1):
        comparison = compare_models(study, models, labels, fitter)
        if refit:
            result = _fit_all(study, comparison.best, fitter)
        else:
            result = Result({}, dropped=study.dropped(study.pose(study.trait.analysed, False, threads)))
    refitted = refit and len(models) > 1
    methods = Methods(
        f"The predictions of {', '.join(models)} were compared by {comparison.tables['cv']['fold'].n_unique()}-fold "
        f"cross-validation on {'random' if isinstance(folds, int) else 'given'} folds"
        + (f", and the most accurate, {comparison.best}, was then fitted to all the data." if refitted else ".")
    )
    return replace(
        result,
        tables=comparison.tables | dict(result.tables),
        methods=result.methods + methods,
        failures=comparison.failures + result.failures,
        warnings=comparison.warnings + result.warnings,
    )
