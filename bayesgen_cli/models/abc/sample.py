"""Weighted draws."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesgen_cli.models.abc.priors import normal_cdf
from bayesgen_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    latent: Floats
    """Where models are compared, the last column picks the model, and each uses as many others as it needs."""
    outputs: Floats
    distances: Floats
    weights: Floats
    seeds: Ints

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Sample":
        return Sample(*(getattr(self, field.name)[rows] for field in fields(self)))

    def nearest(self, count: int) -> "Sample":
        """Of those tied for last place, the earliest."""
        return self[np.sort(np.argsort(self.distances, kind="stable")[:count])]

    @property
    def effective(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights**2).sum()) if len(self) else 0.0


def join(samples: Sequence[Sample]) -> Sample:
    return Sample(*(np.concatenate([getattr(part, field.name) for part in samples]) for field in fields(Sample)))


def model_of(latent: Floats, models: int) -> Ints:
    if models == 1:
        return np.zeros(len(latent), np.int64)
    return np.minimum((normal_cdf(latent[:, -1]) * models).astype(np.int64), models - 1)


def quantiles(values: Floats, weights: Floats, shares: Sequence[float]) -> Floats:
    order = np.argsort(values, kind="stable")
    places = np.searchsorted(np.cumsum(weights[order]), np.array(shares) * weights.sum())
    return values[order[np.minimum(places, len(order) - 1)]]


def cumulative(values: Floats, weights: Floats, points: Floats) -> Floats:
    """The weight of the values below each point, with half of that at the point."""
    order = np.argsort(values, kind="stable")
    totals, values = np.append(0, np.cumsum(weights[order])), values[order]
    return (totals[np.searchsorted(values, points)] + totals[np.searchsorted(values, points, "right")]) / 2


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The columns' means and covariance."""
    mean = weights @ values / weights.sum()
    return mean, (values - mean).T * weights @ (values - mean) / weights.sum()


def worth_for_mean(values: Floats, weights: Floats) -> float:
    """The effective number of draws. Heavy particles cost more where they lie in a parameter's tail."""
    shares, (mean, variance) = weights / weights.sum(), moments(values[:, None], weights)
    noise, plain = ((shares * (values - mean[0])) ** 2).sum(), weights.sum() ** 2 / (weights**2).sum()
    return float(min(plain, variance[0, 0] / noise) if noise > 0 else plain)


def covariance_root(values: Floats, weights: Floats) -> Floats:
    covariance = moments(values, weights)[1]
    return np.asarray(np.linalg.cholesky(covariance + np.diag(1e-10 * np.diag(covariance) + 1e-24)), float)


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling."""
    places = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count * weights.sum())
    return np.minimum(places, len(weights) - 1)
