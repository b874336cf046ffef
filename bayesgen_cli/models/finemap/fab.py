"""FAB: a prior that is a histogram of effect sizes, given or estimated from the whole study."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy.special import log_ndtr, ndtri_exp

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.method import FinemapJob, LocusFit
from bayesgen_cli.models.finemap.sets import softmax
from bayesgen_cli.models.finemap.single import TAILS, OneVariant, in_chunks
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_kernels.arrays import Floats

MAX_CELLS = 50_000_000
"""This limits a locus's variants times the bins, which bounds the memory."""
_LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
_POINT_MASS_WIDTH = 1e-6
"""A bin narrower than this many standard errors is taken as its midpoint."""
_MIN_REPORTED_PROBABILITY = 1e-6
"""A bin with less posterior probability is left out of the table `posterior_bins`."""
_BIN_RATIO = math.sqrt(2)
"""Each edge of the estimated bins is this many times the one before."""
_MAX_BINS = 40
"""The estimated prior has at most this many bins on each side of 0."""
_LARGE_Z = 3.5
"""Variants above this |z| are thinned apart from the rest, so that the few large effects are all kept."""
_MAX_FITTED = 10_000
"""At most this many variants on each side of `_LARGE_Z` enter the EM."""
_EM_STEPS = 500
"""The EM runs for this many steps."""
_MAX_SES_BEYOND_BINS = 4
"""An effect that lies more standard errors than this outside all the bins draws a warning."""


@dataclass(frozen=True)
class _BinLikelihoods:
    """Each variant's likelihood within each bin. All arrays are variants by bins.

    In units of se about z, the likelihood is a standard normal between `low` and `high`. Bins above z are mirrored,
    with a `sign` of -1, so that no area is the difference of two numbers near 1. `log_density` is the log of the mean
    likelihood over the bin, and `point` marks the bins that are taken as their midpoints.
    """

    low: Floats
    high: Floats
    sign: Floats
    point: np.ndarray
    log_area: Floats
    """This is log(Phi(high) - Phi(low))."""
    log_density: Floats


def _bin_likelihoods(z: Floats, se: Floats, lower: Floats, upper: Floats) -> _BinLikelihoods:
    """Integrate each variant's normal likelihood over the bins from `lower` to `upper`, which are per allele."""
    low, high = lower / se[:, None] - z[:, None], upper / se[:, None] - z[:, None]
    sign = np.where(low + high > 0, -1.0, 1.0)
    point = high - low < _POINT_MASS_WIDTH
    middle = (low + high) / 2
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    log_cdf_high = log_ndtr(high)
    log_area = log_cdf_high + np.log(-np.expm1(np.where(point, -1, np.minimum(log_ndtr(low) - log_cdf_high, -1e-300))))
    log_mean_likelihood = log_area - np.log(np.where(point, 1, high - low))
    log_density = np.where(point, -(middle**2) / 2 - _LOG_ROOT_2_PI, log_mean_likelihood)
    return _BinLikelihoods(low, high, sign, point, log_area, log_density)


def _summarise(z: Floats, in_bins: _BinLikelihoods, weights: Floats) -> Floats:
    """Return the mean, SD and 95% limits of each variant's mixture of truncated normals, in units of se."""
    low, high = in_bins.low, in_bins.high
    density_low, density_high = (np.exp(-(end**2) / 2 - _LOG_ROOT_2_PI - in_bins.log_area) for end in (low, high))
    means = np.clip(density_low - density_high, low, high)
    variances = np.clip(1 + (low - means) * density_low - (high - means) * density_high, 0, (high - low) ** 2 / 12)
    means = z[:, None] + in_bins.sign * means
    mean = (weights * means).sum(axis=1)
    sd = np.sqrt((weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1))
    limits, cumulative = [], np.cumsum(weights, axis=1)
    for level in TAILS:
        # Find the bin that holds each variant's quantile, and invert its truncated normal.
        quantile_bin = np.arange(z.size), (cumulative < level).sum(axis=1)
        fraction_above = (cumulative[quantile_bin] - level) / weights[quantile_bin]
        fraction = np.clip(np.where(in_bins.sign[quantile_bin] > 0, 1 - fraction_above, fraction_above), 1e-300, 1)
        log_cdf = np.logaddexp(log_ndtr(low[quantile_bin]), np.log(fraction) + in_bins.log_area[quantile_bin])
        quantile = ndtri_exp(np.minimum(log_cdf, 0))
        limits.append(z + in_bins.sign[quantile_bin] * np.clip(quantile, low[quantile_bin], high[quantile_bin]))
    return np.array([mean, sd, *limits])


def mirrored(bins: pl.DataFrame) -> pl.DataFrame:
    """Turn bins of absolute effect sizes into bins of signed effects, with either sign as likely."""
    sizes = bins.filter(pl.col("upper") > 0).with_columns(pl.col("probability") / 2)
    negative = sizes.with_columns(lower=0 - pl.col("upper"), upper=0 - pl.col("lower"))
    return pl.concat([negative, bins.filter(pl.col("upper") == 0), sizes]).sort("lower", "upper")


def estimate_bins(table: pl.DataFrame) -> pl.DataFrame:
    """Estimate the prior by EM from `z` and `se`, as a spike at 0 and symmetric bins that widen away from it.

    Small and large z are each thinned to a sample, and weighted back. One pseudo-observation is spread over the bins,
    so that none is impossible.
    """
    table = table.select(pl.col("z").abs(), "se").drop_nulls().sort("z", "se")
    parts, sampling_weights = [], []
    for part in table.with_columns(large=pl.col("z") > _LARGE_Z).partition_by("large", include_key=False):
        n_sampled = min(part.height, _MAX_FITTED)
        parts.append(part[((np.arange(n_sampled) + 0.5) * part.height / n_sampled).astype(np.int64)])
        sampling_weights.append(np.full(n_sampled, part.height / n_sampled))
    z, se = pl.concat(parts).to_numpy().T
    weight = np.concatenate(sampling_weights)
    # The bins run from the tenth percentile of se to twice the largest of the variants' |beta| - 2 se.
    smallest = float(np.quantile(se, 0.1))
    largest = 2 * max(float(((table["z"] - 2) * table["se"]).to_numpy().max()), 4 * smallest)
    n_bins = min(math.ceil(math.log(largest / smallest, _BIN_RATIO)), _MAX_BINS)
    edges = np.append([0, 0], np.geomspace(smallest, largest, n_bins + 1))
    lower, upper = edges[:-1], edges[1:]
    likelihood = softmax(np.logaddexp(*(_bin_likelihoods(side, se, lower, upper).log_density for side in (z, -z))))[0]
    probabilities = np.append(0.5, softmax(-np.log(upper[1:]))[0] / 2)
    for _ in range(_EM_STEPS):
        expected = probabilities * ((weight / (likelihood @ probabilities)) @ likelihood) + 1 / probabilities.size
        probabilities = expected / expected.sum()
    return mirrored(pl.DataFrame({"lower": lower, "upper": upper, "probability": probabilities}))


@dataclass(frozen=True)
class Fab(OneVariant):
    """Single-variant fine-mapping under a prior that is uniform within each of some bins of effect size."""

    bins: pl.DataFrame | None = field(default=None, repr=False)
    """The columns are `lower upper probability`.

    Bins do not overlap, and may be points. If none is below 0 they are absolute sizes, and either sign is as likely.
    None asks for them to be estimated.
    """
    estimated: bool = False
    name = "fab"
    chunk_size = 256

    def prepare(self, study: FinemapStudy, job: FinemapJob) -> "Fab":
        """Estimate the bins from the whole study, or normalise and mirror the ones that were given."""
        if self.bins is None:
            return Fab(estimate_bins(study.unfiltered), estimated=True)
        bins = self.bins.select("lower", "upper", pl.col("probability") / pl.col("probability").sum())
        bins = bins.filter(pl.col("probability") > 0).sort("lower", "upper")
        return replace(self, bins=mirrored(bins) if bins["lower"][0] >= 0 else bins)

    def _log_joint(self, z: Floats, se: Floats) -> tuple[_BinLikelihoods, Floats, np.ndarray]:
        """Return the bins' likelihoods, the log of prior times likelihood, and a mask of the bins not exactly at 0."""
        assert self.bins is not None
        lower, upper, probabilities = self.bins.to_numpy().T
        in_bins = _bin_likelihoods(z, se, lower, upper)
        return in_bins, in_bins.log_density + np.log(probabilities), (lower != 0) | (upper != 0)

    def log_bf(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        """Return the log Bayes factors, under the prior without any bin at exactly 0."""
        assert self.bins is not None
        _, terms, nonzero = self._log_joint(z, se)
        log_prior_nonzero = math.log(self.bins["probability"].filter(nonzero).sum())
        return softmax(terms[:, nonzero])[1] - log_prior_nonzero + z**2 / 2 + _LOG_ROOT_2_PI

    def posterior(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        """Summarise each effect's posterior. Unlike the other priors, this one may allow an effect of exactly 0."""
        in_bins, terms, _ = self._log_joint(z, se)
        return _summarise(z, in_bins, softmax(terms)[0])

    def fit(self, locus: Locus, job: FinemapJob) -> LocusFit:
        """Fit the locus, and add each variant's posterior probability of every bin and of no effect."""
        assert self.bins is not None
        if locus.z.size * self.bins.height > MAX_CELLS:
            raise InputError(
                f"{locus.z.size:,} variants times {self.bins.height:,} bins is over the limit of {MAX_CELLS:,}. "
                "Give a narrower --region, or fewer --effect-bins."
            )
        fit = super().fit(locus, job)
        lower, upper, _ = self.bins.to_numpy().T
        probabilities = in_chunks(
            lambda z, se: softmax(self._log_joint(z, se)[1])[0].T, locus.z, locus.se, self.chunk_size
        ).T
        rows, bins = np.nonzero(probabilities >= _MIN_REPORTED_PROBABILITY)
        table = locus.variants.select("variant", "effect_allele")[rows]
        table = table.with_columns(lower=lower[bins], upper=upper[bins], probability=probabilities[rows, bins])
        columns = {**fit.columns, "p_null": probabilities[:, (lower == 0) & (upper == 0)].sum(axis=1)}
        beyond = np.maximum(locus.beta - upper[-1], lower[0] - locus.beta) / locus.se
        if beyond.max() > _MAX_SES_BEYOND_BINS:
            name = locus.variants["variant"][int(beyond.argmax())]
            note = f"the effect of {name} lies beyond the prior's last bin, so it is understated. Widen --effect-bins."
            fit = replace(fit, warnings=(*fit.warnings, note))
        return replace(fit, columns=columns, tables={"posterior_bins": table})

    def tables(self, job: FinemapJob) -> Mapping[str, pl.DataFrame]:
        assert self.bins is not None
        return {"prior_bins": self.bins}

    def describe(self, job: FinemapJob) -> Methods:
        assert self.bins is not None
        origin = "estimated from the study's marginal effects by EM" if self.estimated else "that was given"
        return Methods(
            f"Bayes factors and posteriors had a prior of {self.bins.height} bins of effect size, {origin}. "
            "One causal variant was assumed in each locus.",
        )
