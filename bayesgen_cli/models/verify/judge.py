"""The verdict on one parameter of one method: are its ranks uniform, and do its intervals cover as claimed?

Each way of being wrong (covering too seldom, a bias upward, and so on) raises the mean of some bounded statistic. For
each there is a largest mean that the method's claim allows, and a larger one that is unacceptable. Two sequential tests
are made. The check fails on strong evidence that a mean is above what is allowed, and passes on good evidence that
every mean is below what is unacceptable.

The evidence that the mean of x is above m is the product over replicates of 1 + s (x - m), averaged over a few positive
slopes s. For one interval per replicate, each such product is Wald's likelihood ratio. If the mean is at most m, the
product is a non-negative supermartingale, so the probability that it ever reaches 1 / alpha is at most alpha (Ville's
inequality). That holds however often it is looked at, and however the observations of one replicate are correlated,
since they enter only through their sum.

A *rank* is the truth's quantile in the posterior, or a null p-value. `hits` and `counts` are each replicate's numbers
of intervals that covered the truth, and of intervals. A method's `Claim` is that its coverage is exact, approximate, or
at least 95%.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np
import polars as pl
from scipy.special import betaincinv, ndtr, ndtri

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.models.verify.case import Claim
from bayesgen_kernels.arrays import Floats

NOMINAL = 0.95
ALLOWED_COVERAGE = {Claim.EXACT: (NOMINAL, NOMINAL), Claim.APPROXIMATE: (0.93, 0.97), Claim.AT_LEAST: (NOMINAL, 1.0)}
"""The range of true coverage that each claim allows."""
UNACCEPTABLE_COVERAGE = (0.90, 0.99)
"""A check passes only on evidence that the coverage is within these."""
UNACCEPTABLE_BIAS = 0.3
"""A check passes only on evidence that the bias is below this many posterior SDs or standard errors."""
FALSE_PASS = 0.1
"""The largest probability that a check with an unacceptable error passes."""

_FAILING_SLOPES = 0.75 * 0.5 ** np.arange(9)
"""Fractions of the steepest slope that keeps the product positive. Gentle ones find small errors in time."""
_PASSING_SLOPES = np.array([0.6, 1.0, 1.6])
"""Multiples of Wald's slope for a method that is exactly right. They suit coverages of 93%, 95% and 98%."""
_LEGENDRE_NORMS = np.sqrt([3.0, 5.0, 7.0])
"""These give the first three Legendre polynomials of a uniform rank a variance of 1."""


class Verdict(Enum):
    """The outcome of one check."""

    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "too few replicates"


@dataclass(frozen=True)
class Judgement:
    """A verdict, with the observed coverage, its 95% limits, and the mean rank."""

    verdict: Verdict
    p: float
    """The p-value of the method's claim. It is valid whenever the run stops, so larger than a fixed-sample one."""
    coverage: float | None = None
    lower: float | None = None
    upper: float | None = None
    mean_rank: float | None = None


@dataclass(frozen=True)
class _Statistic:
    """A bounded statistic of each observation, whose mean one kind of error raises."""

    sums: Floats
    """The statistic's sum in each replicate."""
    counts: Floats
    """The number of observations in each replicate."""
    bounds: tuple[float, float]
    """The lowest and highest values that the statistic can take."""
    allowed: float
    """The largest mean that the method's claim allows."""
    unacceptable: float
    """The mean that a check must show the statistic to be below, in order to pass."""
    wald_slope: float
    """The slope of the likelihood ratio of a right method against an unacceptable one."""

    def _excess(self, mean: float) -> Floats:
        """Give each replicate's sum less what it would be if every observation had this mean."""
        # One divisor for all replicates gives every observation the same weight, and keeps the excess within bounds.
        return (self.sums - mean * self.counts) / self.counts.max()

    def log_evidence_of_error(self) -> float:
        """Give the log e-value against the hypothesis that the mean is at most `allowed`."""
        return _log_evidence(self._excess(self.allowed), _FAILING_SLOPES / (self.allowed - self.bounds[0]))

    def log_evidence_of_soundness(self) -> float:
        """Give the log e-value against the hypothesis that the mean is `unacceptable`."""
        slopes = self.wald_slope * _PASSING_SLOPES
        return _log_evidence(
            -self._excess(self.unacceptable), slopes[slopes * (self.bounds[1] - self.unacceptable) < 1]
        )


def _log_evidence(excess: Floats, slopes: Floats) -> float:
    """Give the log of the product of 1 + slope x excess over replicates, averaged over the slopes."""
    return float(np.logaddexp.reduce(np.log1p(np.outer(slopes, excess)).sum(axis=1))) - math.log(slopes.size)


def _by_replicate(values: Floats, replicates: pl.Series) -> tuple[Floats, Floats]:
    """Give the sum of each replicate's values, and their number."""
    index = np.unique(replicates.to_numpy(), return_inverse=True)[1]
    return np.bincount(index, values).astype(float), np.bincount(index).astype(float)


def _coverage_statistics(hits: Floats, counts: Floats, claim: Claim) -> Iterator[_Statistic]:
    """Yield the statistics of intervals that miss too often and, unless that is allowed, too seldom."""

    def proportion(sums: Floats, nominal: float, allowed: float, unacceptable: float) -> _Statistic:
        wald_slope = (unacceptable - nominal) / (unacceptable * (1 - unacceptable))
        return _Statistic(sums, counts, (0, 1), allowed, unacceptable, wald_slope)

    lowest, highest = ALLOWED_COVERAGE[claim]
    too_low, too_high = UNACCEPTABLE_COVERAGE
    yield proportion(counts - hits, 1 - NOMINAL, 1 - lowest, 1 - too_low)
    if claim is not Claim.AT_LEAST:
        yield proportion(hits, NOMINAL, highest, too_high)


def _width_score(coverage: float) -> float:
    """Give the mean of the second rank score, for a normal posterior whose 95% interval has this coverage.

    The score is sqrt(5) (6 (rank - 1/2)² - 1/2). If the errors have v times the posterior's variance, the rank is Φ(z)
    for z of variance v, and so has the variance asin(v / (1 + v)) / (2 pi).
    """
    variance_ratio = (Z_95 / ndtri((1 + coverage) / 2)) ** 2
    return math.sqrt(5) * (3 / math.pi * math.asin(variance_ratio / (1 + variance_ratio)) - 0.5)


def _shift_score(bias: float) -> float:
    """Give the mean of the first rank score, for a normal posterior with this bias.

    The score is sqrt(3) (2 rank - 1), and a bias of b SDs gives the rank a mean of Φ(b / sqrt(2)).
    """
    return math.sqrt(3) * (2 * float(ndtr(bias / math.sqrt(2))) - 1)


def _rank_statistics(ranks: Floats, replicates: pl.Series, claim: Claim) -> Iterator[_Statistic]:
    """Yield the statistics of Neyman's smooth test of uniform ranks.

    The first three Legendre polynomials find a shift, a wrong width and a wrong skew. For uniform ranks each score has
    mean 0 and variance 1. A method that is not exact is allowed, in each of them, the mean that the lowest approximate
    coverage implies for the width.
    """
    scores = np.polynomial.legendre.legvander(2 * ranks - 1, 3).T[1:] * _LEGENDRE_NORMS[:, None]
    allowed = 0.0 if claim is Claim.EXACT else _width_score(ALLOWED_COVERAGE[Claim.APPROXIMATE][0])
    shift = _shift_score(UNACCEPTABLE_BIAS)
    narrow, wide = map(_width_score, UNACCEPTABLE_COVERAGE)
    limits = [(shift, shift), (narrow, -wide), (shift, shift)]
    for score, norm, (too_high, too_low) in zip(scores, _LEGENDRE_NORMS, limits, strict=True):
        sums, counts = _by_replicate(score, replicates)
        yield _Statistic(sums, counts, (-norm, norm), allowed, too_high, too_high)
        yield _Statistic(-sums, counts, (-norm, norm), allowed, too_low, too_low)


def _coverage_limits(hits: Floats, counts: Floats) -> dict[str, float]:
    """Give the coverage and its Clopper-Pearson limits at the effective sample size. No verdict uses them.

    The effective size is that of independent intervals whose coverage would vary as much as the replicates' does.
    """
    coverage = hits.sum() / counts.sum()
    between_replicates = np.square(hits - coverage * counts).sum() / counts.sum() ** 2
    effective = coverage * (1 - coverage) / between_replicates if between_replicates else counts.size
    effective = min(effective, counts.sum())
    covered, missed = coverage * effective, (1 - coverage) * effective
    return {
        "coverage": coverage,
        "lower": betaincinv(covered, missed + 1, 0.025) if covered else 0.0,
        "upper": betaincinv(covered + 1, missed, 0.975) if missed else 1.0,
    }


def judge(observations: pl.DataFrame, false_alarm: float) -> Judgement:
    """Judge one parameter's observations, which are the columns `replicate rank covered claim`.

    A method that keeps its claim fails with a probability of at most `false_alarm`, however often it is judged.
    """
    claim = Claim(observations["claim"][0])
    statistics = list[_Statistic]()
    summaries = dict[str, float]()
    intervals = observations.drop_nulls("covered")
    if intervals.height:
        hits, counts = _by_replicate(intervals["covered"].cast(pl.Float64).to_numpy(), intervals["replicate"])
        statistics += _coverage_statistics(hits, counts, claim)
        summaries |= _coverage_limits(hits, counts)
    ranked = observations.drop_nulls("rank")
    if ranked.height:
        ranks = ranked["rank"].to_numpy()
        if not np.allclose(ranks, ranks.clip(0, 1)):
            return Judgement(Verdict.FAILED, 0.0, **summaries)
        statistics += _rank_statistics(ranks, ranked["replicate"], claim)
        summaries["mean_rank"] = float(ranks.mean())

    # An average of such evidence obeys the same bound, so it needs no further correction for the number of statistics.
    log_e_value = np.logaddexp.reduce([statistic.log_evidence_of_error() for statistic in statistics]) - math.log(
        len(statistics)
    )
    p = math.exp(-max(float(log_e_value), 0.0))
    if p <= false_alarm:
        return Judgement(Verdict.FAILED, p, **summaries)
    sound = min(statistic.log_evidence_of_soundness() for statistic in statistics) >= -math.log(FALSE_PASS)
    return Judgement(Verdict.PASSED if sound else Verdict.UNDECIDED, p, **summaries)
