"""Cross-validation: several models on the same folds."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.data.design import check_enough_samples, sorted_levels
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.state import State
from bayesgen_cli.models.polygenic.fitter import Fitter, RunOptions, estimate_folds
from bayesgen_cli.models.polygenic.problem import Fit
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_kernels.arrays import Bools

MAX_FOLDS = 1000
_MIN_SAMPLES_FOR_CORRELATION = 3


@dataclass(frozen=True)
class Comparison:
    """The tables of a cross-validation, and the name of its most accurate model."""

    tables: dict[str, pl.DataFrame]
    best: str
    failures: tuple[str, ...]
    warnings: tuple[str, ...]


def random_folds(trait: Trait, count: int, seed: int) -> pl.Series:
    """Label each sample with one of `count` folds of equal size, with cases spread evenly.

    A sample that is not analysed gets null.
    """
    analysed = trait.analysed
    if not 2 <= count <= min(analysed.size, MAX_FOLDS):
        raise SettingError(f"--cv is {count}. Give 2 to {min(analysed.size, MAX_FOLDS):,} folds.")
    order = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0, 0))).permutation(analysed)
    if trait.binary:
        order = order[np.argsort(trait.values[order], kind="stable")]
    numbers = np.zeros(trait.values.size, np.int64)
    numbers[order] = 1 + np.arange(order.size) % count
    return pl.Series("fold", numbers).replace(0, None).cast(pl.String)


def check_folds(study: PolygenicData, folds: pl.Series) -> list[str]:
    """Check that each fold leaves enough records to train on, and give the folds' labels."""
    values = study.trait.values[study.trait.analysed]
    folds = folds.gather(study.trait.analysed)
    labels = sorted_levels(folds)
    if not 1 <= len(labels) <= MAX_FOLDS:
        raise InputError(
            f"the samples with a phenotype are in {len(labels):,} folds. Give 1 to {MAX_FOLDS:,} in --folds."
        )
    for label in labels:
        training_values = values[folds.ne_missing(label).to_numpy()]
        check_enough_samples(training_values.size, len(study.trait.design_names), f"without fold {label!r}")
        if np.ptp(training_values) == 0:
            raise InputError(f"without fold {label!r} the trait is constant. Use other folds, or more of them.")
    return labels


def _predict(study: PolygenicData, held_out: Bools, fit: Fit) -> State:
    """Give a fit's predictions of the `held_out` samples, with their trait adjusted for the fixed effects.

    A binary trait's fixed effects act on the liability, so its 0/1 values are adjusted by least squares instead.
    """
    trait = study.trait
    if trait.binary:
        fixed = trait.design @ np.linalg.lstsq(trait.design[~held_out], trait.values[~held_out])[0]
    else:
        fixed = fit.predicted - fit.genetic_value
    columns = {"predicted": fit.predicted, "genetic_value": fit.genetic_value, "adjusted": trait.values - fixed}
    messages = {"failures": json.dumps(fit.failures), "warnings": json.dumps(fit.warnings)}
    return {name: values[held_out] for name, values in columns.items()} | messages


def _accuracy(binary: bool) -> list[pl.Expr]:
    """Give the expressions for a fold's correlations, size, root mean squared error and, for a binary trait, AUC."""

    def correlation(first: str, second: str) -> pl.Expr:
        return pl.when(pl.len() >= _MIN_SAMPLES_FOR_CORRELATION).then(pl.corr(first, second)).fill_nan(None)

    cases = pl.col("observed").sum()
    # The AUC is the Mann-Whitney statistic of the cases' ranks, over the number of case-control pairs.
    rank_sum = (pl.col("predicted").rank() * pl.col("observed")).sum()
    auc = ((rank_sum - cases * (cases + 1) / 2) / (cases * (pl.len() - cases))).fill_nan(None)
    return [
        correlation("genetic_value", "adjusted").alias("r"),
        pl.len().cast(pl.Int64).alias("n"),
        (pl.col("observed") - pl.col("predicted")).pow(2).mean().sqrt().alias("rmse"),
        correlation("predicted", "observed").alias("r_with_covariates"),
        *([auc.alias("auc")] if binary else []),
    ]


def _tabulate(parts: dict[str, list[pl.DataFrame]], binary: bool) -> dict[str, pl.DataFrame]:
    """Make the tables `cv`, `accuracy` and `held_out` from each model's predictions of each fold."""
    # Summarise one small frame at a time, so that no sum depends on how polars would split the work.
    measures = _accuracy(binary)
    by_fold, overall = [], []
    for model, frames in parts.items():
        folds = pl.concat([frame.select(pl.first("model", "fold"), *measures) for frame in frames], rechunk=True)
        pooled = pl.concat(frames, rechunk=True).select(measures[0]).item()
        r = pl.col("r")
        overall.append(
            folds.select(
                model=pl.lit(model), r=r.mean(), se=r.std() / r.count().sqrt(), pooled_r=pl.lit(pooled, pl.Float64)
            )
        )
        by_fold.append(folds)
    held_out = pl.concat([frame for frames in parts.values() for frame in frames]).drop("adjusted")
    return {"cv": pl.concat(by_fold), "accuracy": pl.concat(overall), "held_out": held_out}


def plan_comparison(
    study: PolygenicData, models: Sequence[str], folds: pl.Series, options: RunOptions
) -> Stages[Comparison]:
    """Plan the cross-validation of `models`, in which each fold is a unit of work that can run alone.

    `folds` has a label for each genotyped sample. A sample with a phenotype and no fold is always trained on.
    """
    labels = check_folds(study, folds)
    folds, study = folds.gather(study.trait.analysed), study.only_analysed()

    def held_out(number: int) -> Bools:
        return folds.eq_missing(labels[number]).to_numpy()

    def fitter_without(number: int) -> Fitter:
        problem = study.make_problem(np.flatnonzero(~held_out(number)), options.settings.standardise, options.threads)
        return Fitter(problem, options, stream=(1, number))

    def predict(fitter: Callable[[], Fitter], number: int, model: str, label: str) -> State:
        with threadpool_limits(1):
            return _predict(study, held_out(number), fitter().plan(model, label).run())

    def run_fold(number: int) -> list[State]:
        # The fold is not prepared at all if the checkpoint has every model's outcome.
        fitter = cache(partial(fitter_without, number))
        return [
            options.checkpoint.finished(f"{label}, done", partial(predict, fitter, number, model, label))
            for model, label in ((model, f"{model}, fold {number + 1}") for model in models)
        ]

    def plan_first_fold() -> list[Stages[Fit]]:
        fitter = fitter_without(0)
        return [fitter.plan(model, model) for model in models]

    return Stages(
        "folds",
        len(labels),
        lambda numbers: map(run_fold, numbers),
        partial(_compare, study, models, folds, labels),
        partial(estimate_folds, plan_first_fold, len(labels), options.threads),
    )


def _compare(
    study: PolygenicData,
    models: Sequence[str],
    folds: pl.Series,
    labels: Sequence[str],
    outcomes: Iterator[list[State]],
) -> Comparison:
    """Score every model's predictions of every fold, and rank the models by their mean correlation."""
    samples = study.genotypes.samples.select("fid", "iid", fold=folds, observed=pl.Series(study.trait.values))
    parts: dict[str, list[pl.DataFrame]] = {model: [] for model in models}
    failures, fold_warnings = [], []
    with progress("Cross-validation, fits") as update:
        for label, fold_outcomes in zip(labels, outcomes, strict=True):
            held_out = folds.eq_missing(label).to_numpy()
            for model, outcome in zip(models, fold_outcomes, strict=True):
                failures += [f"{model}, fold {label}: {failure}" for failure in json.loads(outcome["failures"])]
                fold_warnings += [
                    f"{model}, fold {label}: {warning}" for warning in json.loads(outcome["warnings"])[:1]
                ]
                columns = [pl.Series(name, outcome[name]) for name in ("predicted", "genetic_value", "adjusted")]
                parts[model].append(samples.filter(held_out).select(pl.lit(model).alias("model"), pl.all(), *columns))
                update(sum(map(len, parts.values())), len(labels) * len(models))

    tables = _tabulate(parts, study.trait.binary)
    for model, r, se, pooled in tables["accuracy"].iter_rows():
        by_fold = "" if r is None or se is None else f"r = {r:.3f} ± {se:.3f} over folds, "
        log.info(f"{model}: {by_fold}{'no r' if pooled is None else f'{pooled:.3f}'} pooled.")
    ranked = tables["accuracy"].sort("r", "pooled_r", descending=True, nulls_last=True, maintain_order=True)
    warnings = [f"{len(fold_warnings)} of the folds' fits warned. The first was {first}" for first in fold_warnings[:1]]
    return Comparison(tables, ranked["model"][0], tuple(failures), tuple(warnings))
