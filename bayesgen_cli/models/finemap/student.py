"""The t prior, as a mixture of normals on a fine grid of variances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.finemap.method import FinemapJob
from bayesgen_cli.models.finemap.sets import softmax
from bayesgen_cli.models.finemap.settings import DEFAULT_DF, require_between
from bayesgen_cli.models.finemap.single import TAILS, OneVariant, normal_log_bf, prior_summary
from bayesgen_kernels.arrays import Floats

_NEGLIGIBLE = 30.0
"""The grid of variances ends where a term is this many natural logs below the largest."""
_MAX_STEPS = 60


def _quantile(weights: Floats, means: Floats, sds: Floats, level: float, start: Floats) -> Floats:
    """Return a quantile of each row's mixture of normals.

    It takes Newton's steps, and bisects where they leave the bracket.
    """
    from scipy.special import ndtr

    low, high = (means - 3 * sds).min(axis=1), (means + 3 * sds).max(axis=1)
    quantiles, active = np.clip(start, low, high), np.arange(start.size)
    for _ in range(_MAX_STEPS):
        current = quantiles[active]
        scores = (current[:, None] - means[active]) / sds[active]
        excess = (weights[active] * ndtr(scores)).sum(axis=1) - level
        density = (weights[active] * np.exp(-(scores**2) / 2) / sds[active]).sum(axis=1) / math.sqrt(2 * math.pi)
        low[active] = np.where(excess < 0, current, low[active])
        high[active] = np.where(excess > 0, current, high[active])
        newton = current - excess / np.maximum(density, 1e-300)
        in_bracket = (newton >= low[active]) & (newton <= high[active])
        quantiles[active] = np.where(in_bracket, newton, (low[active] + high[active]) / 2)
        active = active[np.abs(excess) > 1e-9]
        if not active.size:
            break
    return quantiles


@dataclass(frozen=True)
class Student(OneVariant):
    """Single-variant fine-mapping under a t prior on the causal effect, with `df` degrees of freedom."""

    df: float = DEFAULT_DF
    name = "t"
    chunk_size = 512

    def __post_init__(self) -> None:
        require_between("df", self.df, 0.5, 1000)

    def scale(self, prior_sd: float) -> float:
        """Return the t's scale for this SD.

        With 2 degrees of freedom or fewer it has no SD, and `prior_sd` is the scale.
        """
        return prior_sd * math.sqrt(1 - 2 / self.df) if self.df > 2 else prior_sd

    def _terms(self, z: Floats, se: Floats, prior_sd: float) -> tuple[Floats, Floats]:
        """Return the grid of prior variances, in units of se², and the log of each one's term of the Bayes factor.

        Both are variants by grid points. The t is a normal whose variance is inverse gamma, and the grid is the
        trapezium rule in the log of that variance.
        """
        shape, scale = self.df / 2, self.scale(prior_sd)
        step = min(0.25, 0.7 / math.sqrt(shape + 0.5))
        # The grid is of log(variance / scale²), whose density falls double-exponentially on the left.
        lowest = -math.log(2 + 2 * _NEGLIGIBLE / shape)
        highest = 2 * math.log1p(((1 + np.abs(z)) * se).max() / scale) + 2 + _NEGLIGIBLE / (shape + 0.5)
        log_variance = step * np.arange(math.floor(lowest / step), math.ceil(highest / step))
        log_weights = (
            shape * (math.log(shape) - log_variance - np.exp(-log_variance)) - math.lgamma(shape) + math.log(step)
        )
        variances = np.square(scale / se)[:, None] * np.exp(log_variance)
        return variances, normal_log_bf(z[:, None], variances) + log_weights

    def log_bf(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        return softmax(self._terms(z, se, prior_sd)[1])[1]

    def posterior(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        """Return each effect's posterior mean, SD and 95% limits, in standard errors, as an array of 4 by variants.

        The t prior is a scale mixture of normals, so the posterior is a mixture of normals too.
        """
        variances, terms = self._terms(z, se, prior_sd)
        weights, shrinkage = softmax(terms)[0], variances / (1 + variances)
        means = shrinkage * z[:, None]
        mean = (weights * means).sum(axis=1)
        sd = np.sqrt((weights * (shrinkage + (means - mean[:, None]) ** 2)).sum(axis=1))
        starts = (mean - Z_95 * sd, mean + Z_95 * sd)
        limits = [_quantile(weights, means, np.sqrt(shrinkage), *each) for each in zip(TAILS, starts, strict=True)]
        return np.array([mean, sd, *limits])

    def describe(self, job: FinemapJob) -> Methods:
        return Methods(
            f"Bayes factors had a t prior on the effect, with {self.df:g} degrees of freedom and scale "
            f"{self.scale(job.prior_sd):.3g}, and one causal variant was assumed in each locus."
        )

    def tables(self, job: FinemapJob) -> Mapping[str, pl.DataFrame]:
        return prior_summary(job)
