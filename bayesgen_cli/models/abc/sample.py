"""Weighted samples of simulations, and their quantiles, moments and effective sample sizes.

Each simulation has parameters and the summary statistics of data simulated from them. Its *distance* is that of those
summaries from the observed ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesgen_cli.models.abc.priors import normal_cdf
from bayesgen_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    """Simulations, one a row: their latent parameters, outputs, distances from the data, weights and seeds."""

    latent: Floats
    """The parameters, transformed to be standard normal under the prior. A further last column picks the model, if
    several are compared.
    """
    outputs: Floats
    """The summaries, and then any derived quantities."""
    distances: Floats
    weights: Floats
    seeds: Ints

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Sample":
        return Sample(*(getattr(self, field.name)[rows] for field in fields(self)))

    def nearest(self, count: int) -> "Sample":
        """Keep the `count` closest simulations, in their order. Ties for last place go to the earliest."""
        return self[np.sort(np.argsort(self.distances, kind="stable")[:count])]

    @property
    def ess(self) -> float:
        """Kish's effective sample size, (Σw)² / Σw²."""
        return float(self.weights.sum() ** 2 / (self.weights**2).sum()) if len(self) else 0.0


def join(samples: Sequence[Sample]) -> Sample:
    """Concatenate samples."""
    return Sample(*(np.concatenate([getattr(part, field.name) for part in samples]) for field in fields(Sample)))


def chosen_models(latent: Floats, n_models: int) -> Ints:
    """Give the number of the model that each simulation used.

    The last column of `latent` is standard normal, and is cut into `n_models` intervals of equal prior probability.
    """
    if n_models == 1:
        return np.zeros(len(latent), np.int64)
    return np.minimum((normal_cdf(latent[:, -1]) * n_models).astype(np.int64), n_models - 1)


def quantiles(values: Floats, weights: Floats, probabilities: Sequence[float]) -> Floats:
    """Give weighted quantiles, without interpolation."""
    order = np.argsort(values, kind="stable")
    ranks = np.searchsorted(np.cumsum(weights[order]), np.array(probabilities) * weights.sum())
    return values[order[np.minimum(ranks, len(order) - 1)]]


def cumulative(values: Floats, weights: Floats, points: Floats) -> Floats:
    """Give the weighted distribution function at each point, counting half of any weight at the point itself."""
    order = np.argsort(values, kind="stable")
    totals, values = np.append(0, np.cumsum(weights[order])), values[order]
    return (totals[np.searchsorted(values, points)] + totals[np.searchsorted(values, points, "right")]) / 2


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Give the weighted means and covariance matrix of the columns."""
    mean = weights @ values / weights.sum()
    return mean, (values - mean).T * weights @ (values - mean) / weights.sum()


def ess_of_mean(values: Floats, weights: Floats) -> float:
    """Give the effective sample size for a weighted mean, which falls when heavy particles are in a tail.

    It is the values' variance over that of their weighted mean, Σ w² (x - mean)² for weights that add up to 1, but at
    most Kish's effective size.
    """
    normalised = weights / weights.sum()
    mean, variance = moments(values[:, None], weights)
    variance_of_mean = ((normalised * (values - mean[0])) ** 2).sum()
    kish_ess = weights.sum() ** 2 / (weights**2).sum()
    return float(min(kish_ess, variance[0, 0] / variance_of_mean) if variance_of_mean > 0 else kish_ess)


def covariance_cholesky(values: Floats, weights: Floats) -> Floats:
    """Give the Cholesky factor of the weighted covariance, with a jitter that keeps it positive definite."""
    covariance = moments(values, weights)[1]
    return np.asarray(np.linalg.cholesky(covariance + np.diag(1e-10 * np.diag(covariance) + 1e-24)), float)


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` row numbers in proportion to the weights, by systematic resampling."""
    rows = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count * weights.sum())
    return np.minimum(rows, len(weights) - 1)
