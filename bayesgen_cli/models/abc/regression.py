"""Regression adjustment: each draw is moved to where it would be had its summaries matched exactly.

The mean is linear in the summaries (Beaumont and others 2002), or quadratic, and the spread may depend on them too
(Blum and François 2010). For each parameter, BIC decides the first and AIC the second.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Floats

DRAWS_PER_TERM = 10
_MOST_QUADRATIC_TERMS = 200
_MOST_RESCALING = np.log(10)
_ROUNDED = 0.1
"""Observed summaries that were rounded may miss an exact relation among the simulated ones by this share of a gap."""


@dataclass(frozen=True)
class Basis:
    """Predictors with weighted mean 0 and covariance I."""

    rows: Floats
    observed: Floats
    inside: bool

    def fit(self, y: Floats, weights: Floats) -> tuple[float, Floats]:
        """The prediction at the observed summaries, and the residuals."""
        mean = weights @ y
        slopes = (weights * (y - mean)) @ self.rows
        return float(mean + self.observed @ slopes), y - mean - self.rows @ slopes

    def held_out(self, residuals: Floats, weights: Floats) -> Floats:
        """Turn a fit's residuals into leave-one-out residuals, by dividing each by 1 less its leverage."""
        return residuals / np.maximum(1 - weights * (1 + np.square(self.rows).sum(axis=1)), 1e-6)


def whitened(gaps: Floats, weights: Floats) -> Basis:
    """The observed summaries are at 0. Predictors that are constant, or that repeat others, drop out."""
    size = np.abs(gaps).max(axis=0)
    gaps = gaps / np.where(size > 0, size, 1)
    mean = weights @ gaps
    variances, directions = np.linalg.eigh((gaps - mean).T * weights @ (gaps - mean))
    kept = variances > 1e-12
    whiten = directions[:, kept] / np.sqrt(variances[kept])
    rows, observed = (gaps - mean) @ whiten, -mean @ whiten
    in_span = np.abs(mean @ directions[:, ~kept]).max(initial=0) < _ROUNDED
    return Basis(rows, observed, bool(in_span and observed @ observed <= 1.001 * (rows**2).sum(axis=1).max()))


def _cost(residuals: Floats, weights: Floats, penalty: float, draws: float) -> float:
    return float(draws * np.log(weights @ residuals**2 + 1e-300) + penalty)


@dataclass(frozen=True)
class Regressed:
    """One quantity's regression on the summaries."""

    adjusted: Floats
    """The draws, moved to the observed summaries."""
    centres: Floats
    """For each simulation, the mean that the others predict at its summaries."""
    scales: Floats
    """Likewise the spread, as a multiple of that at the observed summaries."""


def with_quadratic(linear: Basis, weights: Floats, draws: float) -> list[Basis]:
    """Add a quadratic basis, if there are draws enough for it and the observed summaries lie within it."""
    terms = linear.observed.size
    if (terms + 1) * (terms + 2) / 2 >= min(draws / DRAWS_PER_TERM, _MOST_QUADRATIC_TERMS):
        return [linear]
    gaps, (first, second) = linear.rows - linear.observed, np.triu_indices(terms)
    quadratic = whitened(np.hstack([gaps, gaps[:, first] * gaps[:, second]]), weights)
    return [linear, quadratic] if quadratic.inside else [linear]


def regress(y: Floats, bases: list[Basis], weights: Floats, draws: float) -> Regressed:
    """`bases` starts with the linear one. `weights` add up to 1, and the sample is worth so many `draws`."""
    fits = [(*basis.fit(y, weights), basis) for basis in bases]
    centre, residuals, basis = min(
        fits, key=lambda fit: _cost(fit[1], weights, fit[2].observed.size * np.log(draws), draws)
    )
    centres, scales = y - basis.held_out(residuals, weights), np.ones(y.size)
    residuals = residuals * np.sqrt(draws / (draws - basis.observed.size))
    spread = np.log(residuals**2 + 0.01 * (weights @ residuals**2) + 1e-300) / 2
    here, left = bases[0].fit(spread, weights)
    if _cost(left, weights, 2 * bases[0].observed.size, draws) < _cost(spread - weights @ spread, weights, 0, draws):
        residuals = residuals * np.exp(np.clip(here - (spread - left), -_MOST_RESCALING, _MOST_RESCALING))
        scales = np.exp(np.clip(spread - bases[0].held_out(left, weights) - here, -_MOST_RESCALING, _MOST_RESCALING))
    return Regressed(centre + residuals - weights @ residuals, centres, scales)
