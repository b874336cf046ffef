"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and others 2021).

Draws are chains by iterations. A constant, or fewer than four draws a chain, gives NaN.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import ndtri

from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_kernels.arrays import Floats


def _undefined(draws: Floats) -> bool:
    """Tell whether the draws are too few, not finite or constant, so that R-hat and ESS have no value."""
    return draws.shape[1] < 4 or not np.isfinite(draws).all() or draws.min() == draws.max()


def _split_chains(draws: Floats) -> Floats:
    """Split each chain into its two halves, as split R-hat requires."""
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _rank_normalised(draws: Floats) -> Floats:
    """Rank-normalise the pooled draws with Blom's offsets, as in Vehtari et al. (2021)."""
    _, inverse, counts = np.unique(draws, return_inverse=True, return_counts=True)
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((mean_ranks - 3 / 8) / (draws.size + 1 / 4))[inverse].reshape(draws.shape)


def rhat_from_moments(within: float, between: float, length: int) -> float:
    """Compute R-hat from the chains' mean variance, the variance of their means, and their length."""
    return float(np.sqrt((length - 1) / length + between / within)) if within > 0 else np.inf


def pooled_rhat(sums: Sequence[Floats], length: int, name: str = "genetic_value") -> Mapping[str, float]:
    """Compute one R-hat for a whole vector of values, from each chain's sums of them and of their squares.

    Each of `sums` has the sums in row 0 and the sums of squares in row 1, over `length` draws. The within-chain and
    between-chain variances are averaged over the vector's entries. One chain alone gives no R-hat.
    """
    if len(sums) == 1:
        return {}
    means = np.stack([chain[0] for chain in sums]) / length
    within = (np.mean([chain[1].mean() for chain in sums]) / length - np.mean(means**2)) * length / (length - 1)
    return {name: rhat_from_moments(within, means.var(axis=0, ddof=1).mean(), length)}


def rhat(draws: Floats) -> float:
    """Compute the rank-normalised split R-hat of Vehtari et al. (2021), for draws that are chains by iterations.

    This is the worse of the R-hats for location and for spread.
    """
    if _undefined(draws):
        return np.nan
    halves = _split_chains(draws)
    scores = [_rank_normalised(values) for values in (halves, abs(halves - np.median(halves))) if np.ptp(values) > 0]
    values = [rhat_from_moments(z.var(axis=1, ddof=1).mean(), z.mean(axis=1).var(ddof=1), z.shape[1]) for z in scores]
    return max(values, default=np.nan)


def effective_size(draws: Floats) -> float:
    """Give the bulk effective sample size of draws that are chains by iterations (Vehtari et al. 2021).

    It is the number of draws over 1 + 2 sum(autocorrelations). The autocorrelation at a lag is
    1 - (within-chain variance - autocovariance) / pooled variance, where the pooled variance includes that between
    chains.
    """
    if _undefined(draws):
        return np.nan
    z = _rank_normalised(_split_chains(draws))
    length = z.shape[1]
    # The autocovariances are the inverse Fourier transform of the power spectrum. Padding stops them wrapping round.
    padded = 1 << (2 * length - 1).bit_length()
    power = abs(np.fft.rfft(z - z.mean(axis=1, keepdims=True), padded)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0), padded)[:length] / length
    pooled = covariance[0] + z.mean(axis=1).var(ddof=1)
    if pooled == 0:
        return np.nan
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / pooled
    correlation[0] = 1
    # Geyer's rule: sum pairs of lags while they are positive, and never let them rise.
    pairs = correlation[: max(2, (length - 1) // 2 * 2)].reshape(-1, 2).sum(axis=1)
    end = int(np.argmax(pairs <= 0)) if (pairs <= 0).any() else pairs.size - 1
    autocorrelation_time = -1 + 2 * np.minimum.accumulate(pairs[:end]).sum() + max(correlation[2 * end], 0)
    return float(z.size / max(autocorrelation_time, 1 / np.log10(z.size)))


def summarise(draws: Mapping[str, Floats]) -> pl.DataFrame:
    """Make the `summary` table, with posterior means and SDs, central 95% intervals and diagnostics."""
    rows = [
        (name, x.mean(), x.std(), *np.quantile(x, [0.025, 0.975]), rhat(x), effective_size(x))
        for name, x in draws.items()
    ]
    return pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row").fill_nan(None)
