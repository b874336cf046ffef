"""One-component REML for many variants at once, each in turn among the fixed effects, and their Wald tests.

The sums that the likelihood needs are matrix products on a fixed grid of variance ratios. Each variant's maximum, and
its effect there, are then read from a polynomial through the nodes around its best one.

The model is y = covariates + x beta + u + e, for a variant x. The covariance of u + e is proportional to V = I + ratio
K, where K is the GRM, and P is V⁻¹ with the covariates projected out. At a given ratio, beta = x'Py / x'Px.
"""

import numpy as np

from bayesgen_cli.lmm.reml.likelihood import reml_log_likelihood
from bayesgen_kernels.arrays import Floats, Ints

NODES_PER_SIDE = 4
"""The number of nodes on each side of the best one through which the polynomial passes."""
RATIOS = np.exp(np.log(10) / 8 * np.arange(-40 - NODES_PER_SIDE, 41 + NODES_PER_SIDE))
"""The search runs from 1e-5 to 1e5. The likelihood is so smooth in the log ratio that these nodes give 7 digits."""

_OFFSETS = np.arange(-NODES_PER_SIDE, NODES_PER_SIDE + 1)
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_OFFSETS, increasing=True))
_BISECTIONS = 24


def variant_log_likelihoods(log_det: Floats, xx: Floats, xy: Floats, yy: Floats, df: int) -> tuple[Floats, Floats]:
    """Give each variant's restricted log-likelihood, and the log of `df` times the variance of its effect.

    With P as in the model without the variant x, the arguments are log|V|, x'Px, x'Py and y'Py. Adding x to the fixed
    effects adds log x'Px to the determinants, and takes (x'Py)² / x'Px from y'Py. All arrays broadcast to variants
    by `RATIOS`, and `df` allows for the variant.
    """
    log_xx, log_squares = np.log(xx), np.log(np.maximum(yy - xy * xy / xx, 1e-14 * yy))
    return reml_log_likelihood(log_det + log_xx, log_squares, df), log_squares - log_xx


def _best_nodes(log_likelihoods: Floats) -> Ints:
    """Find each variant's best variance ratio on the grid, among those with room to interpolate on both sides."""
    return log_likelihoods[:, NODES_PER_SIDE:-NODES_PER_SIDE].argmax(axis=1) + NODES_PER_SIDE


def nodes_around_maxima(log_likelihoods: Floats) -> Ints:
    """List the indices of `RATIOS` that are the best for some variant, or next to one that is."""
    return np.unique(np.unique(_best_nodes(log_likelihoods))[:, None] + np.arange(-1, 2))


def wald_tests(log_det: Floats, xx: Floats, xy: Floats, yy: Floats, df: int) -> Floats:
    """Give rows of beta, its standard error and their ratio, at each variant's own REML estimate of the ratio.

    The arguments are those of `variant_log_likelihoods`. This is the exact test of Zhou and Stephens (2012).
    """
    log_likelihoods, log_variance = variant_log_likelihoods(log_det, xx, xy, yy, df)
    best = _best_nodes(log_likelihoods)

    def near_best(curves: Floats) -> Floats:
        return np.take_along_axis(curves, best[:, None] + _OFFSETS, axis=1)

    # Bisect for the root of each polynomial's derivative, within one node of the best.
    slope = (near_best(log_likelihoods) @ _TO_COEFFICIENTS.T * np.arange(_OFFSETS.size))[:, 1:].T
    low = np.where(best > NODES_PER_SIDE, -1.0, 0)
    high = np.where(best < RATIOS.size - NODES_PER_SIDE - 1, 1.0, 0)
    for _ in range(_BISECTIONS):
        offset = (low + high) / 2
        rising = np.polyval(slope[::-1], offset) > 0
        low, high = np.where(rising, offset, low), np.where(rising, high, offset)
    # These weights interpolate any curve at each variant's maximum, from its values at the nodes around it.
    at_maximum = np.vander(offset, _OFFSETS.size, increasing=True) @ _TO_COEFFICIENTS
    beta = np.vecdot(near_best(xy / xx), at_maximum)
    se = np.exp(np.vecdot(near_best(log_variance), at_maximum) / 2) / np.sqrt(df)
    return np.array([beta, se, beta / se])
