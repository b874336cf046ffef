"""Maximum likelihood from posterior draws: the likelihood is their density over the prior's.

*Latent* values are the parameters, transformed to be independent standard normals under the prior.

The draws are the weighted ones that approximate Bayesian computation accepted. `prior.transform` maps latent values
back to the parameters, whose ratio of densities is the same on either scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.models.abc.priors import LatentPrior
from bayesgen_cli.models.abc.sample import Sample, covariance_cholesky, moments, resample
from bayesgen_kernels.arrays import Floats

MAX_PARAMETERS = 5
"""Density estimation from a few thousand draws is too rough in more dimensions."""
_INTERVAL_DROP = Z_95**2 / 2
"""The fall in log-likelihood at the ends of a 95% profile interval."""
_CANDIDATES = 2000
"""The search for the maximum starts from this many resampled draws."""
_MAX_DRAWS = 20_000
"""The density is estimated from at most this many draws, since each evaluation passes over them all."""
_ROWS_AT_ONCE = 100
_BINS = 40
"""The table of a profile likelihood has at most this many points for each parameter."""
_SPARSE_FRACTION = 0.01
"""The sparsest fraction of the draws is ignored, since no density can be estimated there."""

LogDensity = Callable[[Floats], Floats]


def local_density(draws: Floats, weights: Floats, ess: float) -> LogDensity:
    """Estimate the log density of weighted draws, up to a constant. `ess` is their effective sample size.

    This is a local log-quadratic fit under a normal kernel, which is exact for a normal distribution at any bandwidth.

    The draws are whitened so that the kernel is standard normal. At a point x, let w be their total kernel weight, and
    m and C their kernel-weighted mean and covariance. The estimate is w times the density at x of a normal with that
    mean and covariance: log w - (log|C| + (m - x)' C⁻¹ (m - x)) / 2.
    """
    n_parameters = draws.shape[1]
    centre = moments(draws, weights)[0]
    bandwidth = 1.5 * ess ** (-1 / (n_parameters + 8))
    whiten = np.linalg.inv(covariance_cholesky(draws, weights)).T / bandwidth
    draws = (draws - centre) @ whiten
    # Kernel-weighted sums of 1, x and xx' give the local mass, mean and covariance in one product.
    powers = np.hstack([np.ones((len(draws), 1)), draws, (draws[:, :, None] * draws[:, None]).reshape(len(draws), -1)])
    powers = powers * weights[:, None]
    half_norms = (draws**2).sum(axis=1) / 2

    def log_density_of_block(points: Floats) -> Floats:
        """Estimate the log density at some points, which are already whitened."""
        kernel = np.exp(np.maximum(points @ draws.T - half_norms - (points**2).sum(axis=1)[:, None] / 2, -200))
        sums = kernel @ powers
        mean = sums[:, 1 : n_parameters + 1] / sums[:, :1]
        second_moment = (sums[:, n_parameters + 1 :] / sums[:, :1]).reshape(-1, n_parameters, n_parameters)
        covariance = second_moment - mean[:, :, None] * mean[:, None]
        # The few draws near an outlier have almost no spread, which would make a spike. The kernel's stands in.
        local_ess = sums[:, 0] ** 2 / (np.square(kernel, out=kernel) @ weights**2)
        shrinkage = ((n_parameters + 1) / (n_parameters + 1 + local_ess))[:, None, None]
        covariance += shrinkage * (np.eye(n_parameters) - covariance)
        shift = mean - points
        squared = (shift * np.linalg.solve(covariance, shift[:, :, None])[:, :, 0]).sum(axis=1)
        return np.log(sums[:, 0]) - (np.linalg.slogdet(covariance)[1] + squared) / 2

    def log_density(points: Floats) -> Floats:
        points = (points - centre) @ whiten
        return np.concatenate(
            [log_density_of_block(points[k : k + _ROWS_AT_ONCE]) for k in range(0, len(points), _ROWS_AT_ONCE)]
        )

    return log_density


def standard_normal(points: Floats) -> Floats:
    """Give the log density, up to a constant, of the latent values' standard normal prior at each row."""
    return -(points**2).sum(axis=1) / 2


@dataclass(frozen=True)
class LikelihoodEstimates:
    """Maximum-likelihood estimates, and the profile log-likelihood of each parameter."""

    estimates: dict[str, tuple[float, float, float, float]]
    """By parameter: the estimate, its standard error, and the ends of its profile interval."""
    profile: pl.DataFrame
    warnings: tuple[str, ...]


def maximise_likelihood(
    sample: Sample, prior: LatentPrior, log_prior: LogDensity, ess: float, rng: np.random.Generator
) -> LikelihoodEstimates:
    """Maximise the estimated likelihood by random search, and find 95% profile-likelihood intervals.

    The search starts from the draws, and is refined around the maximum and the ends of the intervals.

    An interval spans the points within 1.96² / 2 of the highest log-likelihood, and the standard error is its width
    over 2 x 1.96. `ess` is the draws' effective sample size.
    """
    sample = sample[:: -(-len(sample) // _MAX_DRAWS)]
    draws = sample.latent
    log_posterior = local_density(draws, sample.weights, min(ess, len(sample)))
    points = draws[resample(sample.weights, _CANDIDATES, rng)]
    density = log_posterior(points)
    floor, near_floor = np.quantile(density, [_SPARSE_FRACTION, 2 * _SPARSE_FRACTION])
    points, density = points[density >= floor], density[density >= floor]
    log_likelihoods = density - log_prior(points)
    cholesky = covariance_cholesky(draws, sample.weights)
    for step in (0.5, 0.25, 0.1, 0.03):
        # Search around the top, and around the points that set each interval's ends.
        inside = points[log_likelihoods >= log_likelihoods.max() - _INTERVAL_DROP]
        values = prior.transform(inside)
        centres = np.vstack(
            [points[log_likelihoods.argmax()], inside[values.argmin(axis=0)], inside[values.argmax(axis=0)]]
        )
        new_points = np.repeat(centres, 30, axis=0)
        new_points += step * rng.standard_normal(new_points.shape) @ cholesky.T
        new_density = log_posterior(new_points)
        new_points = new_points[new_density >= floor]
        new_density = new_density[new_density >= floor]
        points = np.vstack([points, new_points])
        density = np.concatenate([density, new_density])
        log_likelihoods = np.concatenate(
            [log_likelihoods, new_density - log_prior(new_points) if len(new_points) else new_density]
        )
    log_likelihoods -= log_likelihoods.max()
    best = log_likelihoods.argmax()
    inside = log_likelihoods >= -_INTERVAL_DROP
    values = prior.transform(points)
    estimates, rows, open_ended = {}, [], []
    for name in prior.varying:
        column = values[:, prior.names.index(name)]
        ends = np.flatnonzero(inside)[[column[inside].argmin(), column[inside].argmax()]]
        lower, upper = column[ends]
        estimates[name] = (column[best], (upper - lower) / (2 * Z_95), lower, upper)
        open_ended += [name] if density[[*ends, best]].min() < near_floor else []
        # The profile is the highest log-likelihood in each bin of the parameter.
        bins = np.searchsorted(np.linspace(column.min(), column.max(), _BINS)[1:], column)
        maxima = [np.flatnonzero(bins == k)[log_likelihoods[bins == k].argmax()] for k in np.unique(bins)]
        rows += [(name, column[row], log_likelihoods[row]) for row in maxima]
    warning = (
        f"The likelihood of {', '.join(open_ended)} is still high where the draws run out, so the interval is cut "
        "short there, and the estimate may be. Widen the --prior, unless that end is a natural bound."
    )
    profile = pl.DataFrame(rows, ["parameter", "value", "log_likelihood"], orient="row")
    return LikelihoodEstimates(estimates, profile, (warning,) if open_ended else ())
