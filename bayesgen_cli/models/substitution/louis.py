"""The E step, with Louis's (1982) observed information: the complete-data information less the variance of the score.

Distant sites are independent, so that variance is added up over short segments and their next neighbours. One sweep
then tells as much about it as hundreds would from the whole sequence's score.

The missing data are the substitution histories, which the sampler redraws at every site in one *sweep*. With s_i the
complete-data score of segment i, the missing information is the sum of Cov(s_i, s_j) over |i - j| <= 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgen_cli.models.substitution.sampler import Sampler, add_up
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.substitution.tally import SufficientStatistics

BATCHES = 4
"""The sweeps of an E step are divided into so many batches, whose means give the Monte Carlo error."""
_MIN_OBSERVED_FRACTION = 0.002
"""A floor on the observed fraction of the information, which Monte Carlo error could make negative."""


def _second_moment(scores: Floats) -> Floats:
    """Give a matrix whose symmetric part sums the products of each segment's score with its own and its neighbours'.

    `scores` is segments by parameters. The result is the sum over i of s_i (s_i + 2 s_(i+1))'.
    """
    with_neighbours = scores.copy()
    with_neighbours[:-1] += 2 * scores[1:]
    return scores.T @ with_neighbours


@dataclass(frozen=True)
class Expectation:
    """The outcome of an E step: the expected sufficient statistics, and the terms of Louis's formula."""

    sums: SufficientStatistics
    complete: Floats
    """The complete-data information, which a fully observed history would give."""
    missing: Floats
    """The missing information, which is the variance of the complete-data score over histories."""
    score_covariance: Floats
    """The Monte Carlo covariance of the mean score."""
    relative_error: float
    """The relative error of `missing`."""

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """Give the eigenvectors of missing against complete information, and each one's observed fraction.

        The eigenvectors V satisfy V' complete V = I and V' missing V = diag(1 - f), for observed fractions f. The
        observed information, complete - missing, then has the inverse V diag(1 / f) V'.
        """
        whiten = np.linalg.inv(np.linalg.cholesky(self.complete))
        missing_fraction, vectors = np.linalg.eigh(whiten @ self.missing @ whiten.T)
        return whiten.T @ vectors, (1 - missing_fraction).clip(
            max(_MIN_OBSERVED_FRACTION, min(1, 2 * self.relative_error)), 1
        )

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the observed information."""
        eigenvectors, observed = self._spectrum
        return (eigenvectors / observed) @ eigenvectors.T

    @cached_property
    def error(self) -> Floats:
        """The Monte Carlo covariance of the estimate."""
        return self.covariance @ self.score_covariance @ self.covariance

    def accelerate(self, em_step: Floats, max_extra: float) -> Floats:
        """Extrapolate an EM step to where EM would converge, given the fraction of missing information.

        Along each eigenvector, no parameter moves by more than `max_extra` beyond the plain step.

        EM covers the fraction f of the remaining distance along an eigenvector, so its step there is divided by f.
        """
        eigenvectors, observed = self._spectrum
        extra = eigenvectors * (eigenvectors.T @ self.complete @ em_step * (1 / observed - 1))
        return em_step + extra @ (max_extra / np.abs(extra).max(axis=0).clip(max_extra))


def expect(sampler: Sampler, theta: Floats, sweeps: int) -> Expectation:
    """Run an E step of `sweeps`, a multiple of `BATCHES`, with a sampler that is in equilibrium at `theta`."""
    model, by_segment = sampler.model, sampler.new_segment_statistics()
    to_scores = model.score_map(theta)
    second_moment = np.zeros((model.size, model.size))
    batches = np.zeros((BATCHES, sampler.segments, model.size))
    sums = list[SufficientStatistics]()
    for number in range(sweeps):
        sampler.sweep()
        by_segment.rows.fill(0)
        sums = [add_up([*sums, sampler.tally(by_segment)])]
        # Each segment's score is linear in its counts and times, which `tally` has just written to `rows`.
        scores = by_segment.rows @ to_scores
        second_moment += _second_moment(scores)
        batches[number * BATCHES // sweeps] += scores
    batches *= BATCHES / sweeps
    # Products of different batches estimate the squared mean without the bias of autocorrelation.
    squared_mean = (_second_moment(batches.sum(axis=0)) - sum(map(_second_moment, batches))) / (BATCHES * (BATCHES - 1))
    missing = second_moment / sweeps - squared_mean
    mean = add_up(sums, 1 / sweeps)
    deviations = (batches - batches.mean(axis=0)).reshape(-1, model.size)
    score_covariance = deviations.T @ deviations / (BATCHES * (BATCHES - 1))
    # A variance from n normal draws has a relative variance of 2 / n, and each segment has three terms in the sum.
    relative_error = math.sqrt(6 / (sweeps * sampler.segments))
    return Expectation(
        mean, model.information(theta, mean), (missing + missing.T) / 2, score_covariance, relative_error
    )
