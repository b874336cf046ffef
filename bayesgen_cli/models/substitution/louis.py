"""The E step, with Louis's (1982) observed information: the complete-data information less the variance of the score.

Distant sites are independent, so that variance is added up over short segments and their next neighbours. One sweep
then tells as much about it as hundreds would from the whole sequence's score.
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
_LEAST_OBSERVED = 0.002
"""A floor on the observed fraction of the information, which Monte Carlo error could make negative."""


def _moment(scores: Floats) -> Floats:
    """Give a matrix whose symmetric part sums the products of each segment's score with its own and its neighbours'."""
    beside = scores.copy()
    beside[:-1] += 2 * scores[1:]
    return scores.T @ beside


@dataclass(frozen=True)
class Expectation:
    """The outcome of an E step: the expected sufficient statistics, and the terms of Louis's formula."""

    sums: SufficientStatistics
    complete: Floats
    """The complete-data information, which a fully observed history would give."""
    missing: Floats
    """The missing information, which is the variance of the complete-data score over histories."""
    noise: Floats
    """The Monte Carlo covariance of the mean score."""
    precision: float
    """The relative error of `missing`."""

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """Give the eigenvectors of missing against complete information, and each one's observed fraction."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.complete))
        missing_fraction, vectors = np.linalg.eigh(whiten @ self.missing @ whiten.T)
        return whiten.T @ vectors, (1 - missing_fraction).clip(max(_LEAST_OBSERVED, min(1, 2 * self.precision)), 1)

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the observed information."""
        eigenvectors, observed = self._spectrum
        return (eigenvectors / observed) @ eigenvectors.T

    @cached_property
    def error(self) -> Floats:
        """The Monte Carlo covariance of the estimate."""
        return self.covariance @ self.noise @ self.covariance

    def accelerate(self, em_step: Floats, longest: float) -> Floats:
        """Extrapolate an EM step to where EM would converge, given the fraction of missing information.

        Along each eigenvector, no parameter moves by more than `longest` beyond the plain step.
        """
        eigenvectors, observed = self._spectrum
        further = eigenvectors * (eigenvectors.T @ self.complete @ em_step * (1 / observed - 1))
        return em_step + further @ (longest / np.abs(further).max(axis=0).clip(longest))


def expect(sampler: Sampler, theta: Floats, sweeps: int) -> Expectation:
    """Run an E step of `sweeps`, a multiple of `BATCHES`, with a sampler that is in equilibrium at `theta`."""
    model, parts = sampler.model, sampler.new_parts()
    to_scores, square = model.score_map(theta), np.zeros((model.size, model.size))
    batches, sums = np.zeros((BATCHES, sampler.segments, model.size)), list[SufficientStatistics]()
    for number in range(sweeps):
        sampler.sweep()
        parts.rows.fill(0)
        sums = [add_up([*sums, sampler.tally(parts)])]
        scores = parts.rows @ to_scores
        square += _moment(scores)
        batches[number * BATCHES // sweeps] += scores
    batches *= BATCHES / sweeps
    # Products of different batches estimate the squared mean without the bias of autocorrelation.
    squared_mean = (_moment(batches.sum(axis=0)) - sum(map(_moment, batches))) / (BATCHES * (BATCHES - 1))
    missing, mean = square / sweeps - squared_mean, add_up(sums, 1 / sweeps)
    spread = (batches - batches.mean(axis=0)).reshape(-1, model.size)
    noise = spread.T @ spread / (BATCHES * (BATCHES - 1))
    precision = math.sqrt(6 / (sweeps * sampler.segments))
    return Expectation(mean, model.information(theta, mean), (missing + missing.T) / 2, noise, precision)
