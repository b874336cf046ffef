"""Calibration of `profile`.

Its prior is centred and scaled by the data, so only simulations whose outcome has one fixed mean and SD are kept.

The model clusters subjects by a Dirichlet process with the concentration alpha. A cluster has its own probabilities for
the levels of categorical covariates (the *answers*), and its own effect theta on the outcome, beside that of age. The
numbers here repeat the fit's priors. A *risk* is an expected outcome.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `Sampling` takes a seed and the numbers of chains, iterations and burn-in iterations. A case's number is
the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import expit

from bayesgen_cli.data.profiles import Profiles, Response
from bayesgen_cli.data.result import Result
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.profile.api import profile_regression
from bayesgen_cli.models.profile.selection import GRID, PRIOR
from bayesgen_cli.models.profile.settings import ProfileSettings
from bayesgen_cli.models.verify.case import (
    Case,
    Claim,
    Observation,
    interval,
    posterior,
    probability,
    rank_among_draws,
    seed_from,
)
from bayesgen_kernels.arrays import Floats, Ints

_SUBJECTS = 30
_CANDIDATES = 1000
"""This many data sets are drawn at once, of which few are kept."""
_MEAN_COUNT = 3
_AGE = (np.arange(_SUBJECTS) - (_SUBJECTS - 1) / 2) / np.arange(_SUBJECTS).std()
_EXPECTED = {"binary": expit, "quantitative": np.asarray, "count": lambda eta: _MEAN_COUNT * np.exp(eta.clip(max=20))}
"""For each kind of outcome, the function that turns a linear predictor into an expected value."""


@dataclass(frozen=True)
class _Truth:
    """One draw from the prior: each subject's cluster, the clusters' effects, the outcome and the other parameters."""

    labels: Ints
    theta: Floats
    outcome: Floats
    parameters: dict[str, float]


def _truths(kind: str, rng: Generator) -> Iterator[_Truth]:
    """Yield truths from the prior without end, keeping those whose outcome has the level and spread that it assumes."""
    size, rows = (_CANDIDATES, _SUBJECTS), np.arange(_CANDIDATES)
    while True:
        alpha = rng.standard_gamma(2, _CANDIDATES)
        labels = np.zeros(size, np.int64)
        for i in range(1, _SUBJECTS):
            # This is the Chinese restaurant process, with each cluster labelled by its first subject.
            joins = rng.random(_CANDIDATES) * (i + alpha) < i
            labels[:, i] = np.where(joins, labels[rows, rng.integers(i, size=_CANDIDATES)], i)
        theta, beta = 2.5 * rng.standard_t(7, size), 2.5 * rng.standard_t(7, _CANDIDATES)
        subject_effects = np.take_along_axis(theta, labels, axis=1)
        named = {"alpha": alpha, "beta:age": beta, "mean_effect": subject_effects.mean(axis=1)}
        mean = _EXPECTED[kind](subject_effects + beta[:, None] * _AGE)
        if kind == "binary":
            y = (rng.random(size) < mean) * 1.0
            kept = y.mean(axis=1) == 0.5
        elif kind == "count":
            named["count_size"] = shape = rng.lognormal(1, 2, _CANDIDATES)
            y = rng.poisson(mean * rng.gamma(shape[:, None], 1 / shape[:, None], size)) * 1.0
            kept = y.mean(axis=1) == _MEAN_COUNT
        else:
            named["residual_sd"] = sd = np.sqrt(2.5 / rng.standard_gamma(2.5, _CANDIDATES))
            y = rng.normal(mean, sd[:, None])
            kept = (np.abs(y.mean(axis=1)) < 0.2) & (np.abs(y.std(axis=1) - 1) < 0.03)
            # The prior is about the outcome's mean, and moving it this little changes its density by under 1%.
            named["mean_effect"] -= y.mean(axis=1)
        for k in np.flatnonzero(kept):
            yield _Truth(labels[k], theta[k], y[k], {name: values[k] for name, values in named.items()})


def _profiles(answers: Ints, levels: int, age: Floats) -> Profiles:
    """Label coded covariates, which are covariates by subjects with -1 for missing."""
    labels = pl.Series([str(level) for level in range(levels)], dtype=pl.Enum(map(str, range(levels))))
    columns = {f"q{j}": labels.gather(pl.Series(row).replace(-1, None)) for j, row in enumerate(answers)}
    return Profiles("simulated", pl.Series([f"s{i:02}" for i in range(age.size)]), pl.DataFrame(columns), {"age": age})


def _answers(probabilities: Floats, labels: Ints, rng: Generator) -> Ints:
    """Draw each subject's levels. `probabilities` is covariates by clusters by levels."""
    cumulative = probabilities[:, labels].cumsum(axis=2)[:, :, :-1]
    return (cumulative < rng.random((*cumulative.shape[:2], 1))).sum(axis=2)


def _fit(kind: str, truth: _Truth, profiles: Profiles, rng: Generator, new: Profiles | None = None) -> Result:
    """Fit a profile regression with one short chain, with variable selection unless there are profiles to predict."""
    settings = ProfileSettings(select_variables=new is None, similarity=True)
    response = Response("y", kind, truth.outcome)
    sampling = Sampling(seed_from(rng), 1, 430, 30)
    return profile_regression(profiles, response, settings, sampling, predict=new)


def _in_first_row(result: Result, table: str, truth: float) -> Observation:
    """Observe whether the interval in the first row of `table` covers the truth."""
    lower, upper = result.tables[table]["lower", "upper"].row(0)
    return interval(table, truth, lower, upper, Claim.EXACT)


def _observe(result: Result, kind: str, truth: _Truth, probabilities: Floats, rng: Generator) -> Iterator[Observation]:
    """Observe the parameters, the partition, and the largest cluster's risk and profile."""
    yield from (posterior(result, name, value, rng) for name, value in truth.parameters.items())
    count = np.unique(truth.labels).size
    yield Observation("n_clusters", rank_among_draws(count, result.draws["n_clusters"], rng), None, Claim.EXACT)
    yield probability("similarity", truth.labels[1] == 0, result.tables["pair_similarity"]["similarity"][0], rng)
    largest = truth.labels[result.tables["members"]["cluster"].to_numpy() == 1]
    risk = _EXPECTED[kind](truth.theta[largest]).mean()
    level_probability = probabilities[0, largest, 0].mean()
    yield _in_first_row(result, "clusters", risk)
    if "selection" not in result.tables:
        yield _in_first_row(result, "profiles", level_probability)


def _outcome(kind: str, rng: Generator) -> Iterator[Observation]:
    """Check a fit and a prediction, for one kind of outcome."""
    truth = next(_truths(kind, rng))
    probabilities = rng.dirichlet(np.ones(3), (10, _SUBJECTS))
    answers = _answers(probabilities, truth.labels, rng)
    answers[rng.random(answers.shape) < 0.05] = -1
    new = _profiles(np.zeros((len(probabilities), 1), np.int64), 3, np.ones(1))
    result = _fit(kind, truth, _profiles(answers, 3, _AGE), rng, new)
    yield from _observe(result, kind, truth, probabilities, rng)
    risks = _EXPECTED[kind](truth.theta[truth.labels] + truth.parameters["beta:age"])
    # The new subject has level 0 of every covariate and an age of 1. It joins each subject's cluster in proportion to
    # the probability of that profile there.
    predicted = np.average(risks, weights=probabilities[:, truth.labels, 0].prod(axis=0))
    yield _in_first_row(result, "predictions", predicted)


def _selection(rng: Generator) -> Iterator[Observation]:
    """Check variable selection. The overall probabilities are those observed, so both levels must be as common.

    A covariate's *relevance* is the probability that a cluster has its own probabilities for it, and not a half each.
    """
    for truth in _truths("binary", rng):
        relevance = rng.choice(GRID, 3, p=PRIOR)
        first = np.where(rng.random((3, _SUBJECTS)) < relevance[:, None], rng.random((3, _SUBJECTS)), 0.5)
        probabilities = np.dstack([first, 1 - first])
        answers = _answers(probabilities, truth.labels, rng)
        if (answers.mean(axis=1) == 0.5).all():
            break
    result = _fit("binary", truth, _profiles(answers, 2, _AGE), rng)
    yield from _observe(result, "binary", truth, probabilities, rng)
    for true_relevance, row in zip(relevance, result.tables["selection"].iter_rows(named=True), strict=True):
        yield probability("pip", true_relevance > 0, row["pip"], rng)
        yield interval("relevance", true_relevance, row["lower"], row["upper"], Claim.AT_LEAST)


CASES = {kind: Case(partial(_outcome, kind), 100) for kind in _EXPECTED} | {"selection": Case(_selection, 60)}
