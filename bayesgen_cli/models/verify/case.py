"""What a calibration check is made of: a way to simulate and fit once, and comparisons of the fit with the truth.

To *observe* a parameter is to make one such comparison, an `Observation`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result


class Claim(Enum):
    """What a method promises about its 95% intervals and its p-values."""

    EXACT = "exact"
    """A posterior under its own prior, or a test whose distribution is known."""
    APPROXIMATE = "approximate"
    """It rests on large samples, or on an approximate likelihood."""
    AT_LEAST = "at least"
    """A credible set, which cannot be cut at exactly 95%."""


@dataclass(frozen=True)
class Observation:
    """One comparison of a fit with the truth."""

    parameter: str
    rank: float | None
    """The truth's quantile in the posterior, or a null p-value. It is uniform if the method is right."""
    covered: bool | None
    """Whether the 95% interval holds the truth."""
    claim: Claim


@dataclass(frozen=True)
class Case:
    """One method in one setting, whose calibration can be checked."""

    replicate: Callable[[Generator], Iterable[Observation]]
    """Simulates, fits and observes once. It may observe a parameter many times, as with the variants of a scan."""
    replicates: int = 200
    """A full run starts with this many, and adds more until every check has a verdict. The smoke test does a tenth."""


class RefusedFitError(Exception):
    """The fit said that it cannot be trusted, so a user would not have used it."""


def trusted(result: Result) -> Result:
    """Give the result, or raise `RefusedFitError` if it reports a failure."""
    if result.failures:
        raise RefusedFitError(result.failures[0])
    return result


def seed_from(rng: Generator) -> int:
    """Draw a seed for a fit."""
    return int(rng.integers(1 << 31))


def _summary_row(result: Result, parameter: str) -> dict[str, float]:
    """Give one parameter's row of a result's summary."""
    return result.tables["summary"].row(by_predicate=pl.col("parameter") == parameter, named=True)


def rank_among_draws(truth: float, draws: np.ndarray, rng: Generator) -> float:
    """Give the truth's rank among draws, from 0 to 1. Ties are broken at random, so integers rank uniformly too."""
    return float(np.sum(draws < truth) + rng.random() * (np.sum(draws == truth) + 1)) / (draws.size + 1)


def posterior(result: Result, parameter: str, truth: float, rng: Generator, claim: Claim = Claim.EXACT) -> Observation:
    """Observe a continuous truth, drawn from the prior, against the fit's draws and the interval in its summary."""
    row = _summary_row(result, parameter)
    rank = rank_among_draws(truth, result.draws[parameter], rng)
    return Observation(parameter, rank, row["lower"] <= truth <= row["upper"], claim)


def interval(parameter: str, truth: float, lower: float, upper: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    """Observe whether an interval holds the truth."""
    return Observation(parameter, None, bool(lower <= truth <= upper), claim)


def normal_interval(
    parameter: str, truth: float, point_estimate: float, se: float, claim: Claim = Claim.APPROXIMATE
) -> Observation:
    """Observe whether an estimate is within 1.96 standard errors of the truth."""
    return interval(parameter, truth, point_estimate - Z_95 * se, point_estimate + Z_95 * se, claim)


def estimate(result: Result, parameter: str, truth: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    """Observe whether the interval in the fit's summary holds the truth."""
    row = _summary_row(result, parameter)
    return interval(parameter, truth, row["lower"], row["upper"], claim)


def null_p(parameter: str, p: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    """Observe the p-value of a true hypothesis."""
    return Observation(parameter, float(p), bool(p > 0.05), claim)


def probability(parameter: str, truth: bool, stated: float, rng: Generator, claim: Claim = Claim.EXACT) -> Observation:
    """Observe a stated probability, such as an edge's, by the randomised rank of the true 0 or 1.

    With the stated probability p, the rank is uniform from 1 - p to 1 if the truth is 1, and from 0 to 1 - p if it is
    0. So it is uniform overall if the truth is 1 a fraction p of the time.
    """
    rank = 1 - stated * rng.random() if truth else (1 - stated) * rng.random()
    return Observation(parameter, float(rank), None, claim)
