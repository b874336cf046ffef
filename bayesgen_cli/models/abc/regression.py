"""Regression adjustment: each draw is moved to where it would be had its summaries matched exactly.

The mean is linear in the summaries (Beaumont and others 2002), or quadratic, and the spread may depend on them too
(Blum and François 2010). For each parameter, BIC decides the first and AIC the second.

A draw y with the summaries s becomes m(s_obs) + (y - m(s)) x sd(s_obs) / sd(s), where m and log sd are fitted by
weighted least squares. Weights add up to 1, and `ess` is their effective sample size.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Floats

DRAWS_PER_TERM = 10
"""A regression needs this many effective draws for each coefficient, by the usual rule of thumb."""
_MAX_QUADRATIC_TERMS = 200
"""A quadratic regression is tried only if it has fewer coefficients than this."""
_MAX_LOG_RESCALING = np.log(10)
"""The heteroscedastic correction scales a residual by at most a factor of 10, lest it extrapolate."""
_ROUNDED = 0.1
"""Rounded observed summaries may miss an exact relation among simulated ones by this fraction of their range."""


@dataclass(frozen=True)
class SummaryBasis:
    """Predictors that are whitened to weighted mean 0 and covariance I, for the simulations (`rows`) and the data."""

    rows: Floats
    observed: Floats
    inside: bool
    """Whether the observed summaries lie among the simulated ones, so that predicting is not extrapolating."""

    def fit(self, y: Floats, weights: Floats) -> tuple[float, Floats]:
        """Regress y by weighted least squares. Give the prediction at the observed summaries, and the residuals.

        Since the predictors are orthonormal under the weights, each slope is a weighted covariance with y.
        """
        mean = weights @ y
        slopes = (weights * (y - mean)) @ self.rows
        return float(mean + self.observed @ slopes), y - mean - self.rows @ slopes

    def held_out(self, residuals: Floats, weights: Floats) -> Floats:
        """Turn a fit's residuals into leave-one-out residuals, by dividing each by 1 less its leverage."""
        return residuals / np.maximum(1 - weights * (1 + np.square(self.rows).sum(axis=1)), 1e-6)


def whitened(deviations: Floats, weights: Floats) -> SummaryBasis:
    """Whiten the summaries' deviations from the observed values. Constant and collinear predictors drop out.

    The observed summaries have deviations of 0. They are `inside` if they obey the simulations' exact linear relations,
    and their Mahalanobis distance from the mean is no more than the farthest simulation's.
    """
    largest = np.abs(deviations).max(axis=0)
    deviations = deviations / np.where(largest > 0, largest, 1)
    mean = weights @ deviations
    eigenvalues, eigenvectors = np.linalg.eigh((deviations - mean).T * weights @ (deviations - mean))
    kept = eigenvalues > 1e-12
    whiten = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
    rows, observed = (deviations - mean) @ whiten, -mean @ whiten
    in_span = np.abs(mean @ eigenvectors[:, ~kept]).max(initial=0) < _ROUNDED
    return SummaryBasis(rows, observed, bool(in_span and observed @ observed <= 1.001 * (rows**2).sum(axis=1).max()))


def _information_criterion(residuals: Floats, weights: Floats, penalty: float, ess: float) -> float:
    """Give an information criterion: n log(residual variance) + `penalty`, where n is `ess`."""
    return float(ess * np.log(weights @ residuals**2 + 1e-300) + penalty)


@dataclass(frozen=True)
class Regressed:
    """One quantity's regression on the summaries."""

    adjusted: Floats
    """The draws, moved to the observed summaries."""
    centres: Floats
    """For each simulation, the leave-one-out prediction of the mean at its summaries."""
    scales: Floats
    """For each simulation, the leave-one-out prediction of the SD, as a multiple of the SD at the observed
    summaries."""


def with_quadratic(linear: SummaryBasis, weights: Floats, ess: float) -> list[SummaryBasis]:
    """Add a quadratic basis, if there are draws enough for it and the observed summaries lie within it."""
    terms = linear.observed.size
    if (terms + 1) * (terms + 2) / 2 >= min(ess / DRAWS_PER_TERM, _MAX_QUADRATIC_TERMS):
        return [linear]
    deviations = linear.rows - linear.observed
    first, second = np.triu_indices(terms)
    quadratic = whitened(np.hstack([deviations, deviations[:, first] * deviations[:, second]]), weights)
    return [linear, quadratic] if quadratic.inside else [linear]


def regress(y: Floats, bases: list[SummaryBasis], weights: Floats, ess: float) -> Regressed:
    """Regression-adjust the draws y of one parameter.

    `bases` starts with the linear one. Of them, the one with the lowest BIC is used.
    """
    fits = [(*basis.fit(y, weights), basis) for basis in bases]
    centre, residuals, basis = min(
        fits, key=lambda fit: _information_criterion(fit[1], weights, fit[2].observed.size * np.log(ess), ess)
    )
    centres, scales = y - basis.held_out(residuals, weights), np.ones(y.size)
    residuals = residuals * np.sqrt(ess / (ess - basis.observed.size))
    # A hundredth of the residual variance keeps the logarithm of a tiny residual from being an outlier.
    log_sd = np.log(residuals**2 + 0.01 * (weights @ residuals**2) + 1e-300) / 2
    # Regress the residuals' log size on the summaries. The fitted log SD of a draw is log_sd - log_sd_residuals.
    log_sd_at_data, log_sd_residuals = bases[0].fit(log_sd, weights)
    aic_varying_sd = _information_criterion(log_sd_residuals, weights, 2 * bases[0].observed.size, ess)
    aic_constant_sd = _information_criterion(log_sd - weights @ log_sd, weights, 0, ess)
    if aic_varying_sd < aic_constant_sd:
        residuals = residuals * np.exp(
            np.clip(log_sd_at_data - (log_sd - log_sd_residuals), -_MAX_LOG_RESCALING, _MAX_LOG_RESCALING)
        )
        scales = np.exp(
            np.clip(
                log_sd - bases[0].held_out(log_sd_residuals, weights) - log_sd_at_data,
                -_MAX_LOG_RESCALING,
                _MAX_LOG_RESCALING,
            )
        )
    return Regressed(centre + residuals - weights @ residuals, centres, scales)
