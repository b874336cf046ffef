"""What a check is made of: a way to simulate and fit once, and what it observes of the fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result


class Claim(Enum):
    """What a method promises of its 95%."""

    EXACT = "exact"
    """A posterior under its own prior, or a test whose distribution is known."""
    APPROXIMATE = "approximate"
    """It rests on large samples, or on an approximate likelihood."""
    AT_LEAST = "at least"
    """A credible set, which cannot be cut at exactly 95%."""


@dataclass(frozen=True)
class Observation:
    parameter: str
    rank: float | None
    """Uniform from 0 to 1 if the method is right."""
    covered: bool | None
    """True 95% of the time if the method is right."""
    claim: Claim


@dataclass(frozen=True)
class Case:
    replicate: Callable[[Generator], Iterable[Observation]]
    """Simulates, fits and observes once. It may observe a parameter many times, as with the variants of a scan."""
    replicates: int = 200
    """A full run starts with this many, and adds more until every check has a verdict. The smoke test does a tenth."""


class RefusedFitError(Exception):
    """The fit said that it cannot be trusted, so a user would not have used it."""


def trusted(result: Result) -> Result:
    if result.failures:
        raise RefusedFitError(result.failures[0])
    return result


def seed_from(rng: Generator) -> int:
    return int(rng.integers(1 << 31))


def _summary_row(result: Result, parameter: str) -> dict[str, float]:
    return result.tables["summary"].row(by_predicate=pl.col("parameter") == parameter, named=True)


def among_draws(truth: float, draws: np.ndarray, rng: Generator) -> float:
    """The share of draws below the truth. Ties are broken at random, so that whole numbers have uniform ranks too."""
    return float(np.sum(draws < truth) + rng.random() * (np.sum(draws == truth) + 1)) / (draws.size + 1)


def posterior(result: Result, parameter: str, truth: float, rng: Generator, claim: Claim = Claim.EXACT) -> Observation:
    """A continuous truth drawn from the prior, against the fit's draws and the interval in its summary."""
    row = _summary_row(result, parameter)
    rank = among_draws(truth, result.draws[parameter], rng)
    return Observation(parameter, rank, row["lower"] <= truth <= row["upper"], claim)


def interval(parameter: str, truth: float, lower: float, upper: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    return Observation(parameter, None, bool(lower <= truth <= upper), claim)


def normal_interval(
    parameter: str, truth: float, found: float, se: float, claim: Claim = Claim.APPROXIMATE
) -> Observation:
    """For an estimate that is printed with only its standard error."""
    return interval(parameter, truth, found - Z_95 * se, found + Z_95 * se, claim)


def estimate(result: Result, parameter: str, truth: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    """A truth against the interval in the fit's summary."""
    row = _summary_row(result, parameter)
    return interval(parameter, truth, row["lower"], row["upper"], claim)


def null_p(parameter: str, p: float, claim: Claim = Claim.APPROXIMATE) -> Observation:
    """The p-value of a hypothesis that is true."""
    return Observation(parameter, float(p), bool(p > 0.05), claim)


def probability(parameter: str, truth: bool, chance: float, rng: Generator, claim: Claim = Claim.EXACT) -> Observation:
    """A stated probability, such as an edge's, against whether the thing is so: the rank of a 0 or a 1."""
    rank = 1 - chance * rng.random() if truth else (1 - chance) * rng.random()
    return Observation(parameter, float(rank), None, claim)
