"""HDL's likelihood-ratio tests and intervals for the genetic variance or correlation, with all else profiled out.

`cells` and `theta` are as in `newton.py`, and the first component of theta is the genetic one. The last `BARRIERS`
cells are log barriers that keep covariances positive definite, the genetic one last of all. Their counts are set here.

`theta` has the entries 11, 12 and 22 of three covariance matrices between two traits, so entries 0 and 2 are the
genetic variances and entry 1 is their covariance. `cells` are the data, `start` is a valid theta, and `free` marks the
entries that are fitted. The *deviance* of a value is twice the fall in the maximised log-likelihood when the parameter
is fixed there. Its root is compared with a normal quantile.
"""

import numpy as np

from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.hdl.newton import COUNT, log_likelihood, maximise
from bayesgen_kernels.jit import jit

BARRIERS = 3
BARTLETT = 1.1
"""This Bartlett correction divides the deviance of a correlation, whose null mean reaches it in simulations where a few
dozen scores hold the signal.
"""
_Z_95 = 1.959963984540054
_STRENGTHS = (0.3, 1e-2, 3e-4)
"""The barriers are weakened through these strengths, as in an interior-point method."""
_NEGLIGIBLE_ROOT_DEVIANCE = 0.02
"""The last barrier alone could give a root deviance of this size, so a smaller one puts the estimate at its bound."""


@jit
def _maximise_within_barriers(cells: Floats, theta: Floats, free: Bools, correlation: float) -> float:
    """Move `theta` to the maximum within the barriers, and return its log-likelihood without them, or NaN."""
    for strength in _STRENGTHS:
        for row in range(len(cells) - BARRIERS, len(cells)):
            cells[row, COUNT] = -strength
        # Drop the genetic barrier where it could be infinite: at a variance of 0, or at a fixed correlation.
        if theta[0] == 0 or not np.isnan(correlation):
            cells[-1, COUNT] = 0
        if np.isnan(maximise(cells, theta, free, correlation, strength, 0.02 * strength)):
            return np.nan
    return log_likelihood(cells[:-BARRIERS], theta)


@jit
def _root_deviance(
    cells: Floats, start: Floats, free: Bools, entry: int, value: float, max_log_likelihood: float
) -> float:
    """Return the root of the deviance with the genetic variance (`entry` 0) or correlation (`entry` 1) at `value`."""
    theta, still_free = start.copy(), free.copy()
    still_free[entry] = False
    if entry == 0:
        theta[0] = value
    correlation = value if entry == 1 else np.nan
    deviance = 2 * (max_log_likelihood - _maximise_within_barriers(cells, theta, still_free, correlation))
    return 0.0 if deviance < 0 else np.sqrt(deviance / (BARTLETT if entry == 1 else 1))


@jit
def _limit(
    cells: Floats,
    start: Floats,
    free: Bools,
    entry: int,
    max_log_likelihood: float,
    inner: float,
    outer: float,
    root_deviance: float,
) -> float:
    """Find the end of the 95% interval by the Illinois form of false position.

    It lies between the estimate `inner` and `outer`, whose root deviance is `root_deviance`.
    """
    # An excess is a root deviance less its critical value.
    inner_excess, outer_excess = -_Z_95, root_deviance - _Z_95
    last_excess, middle = 0.0, outer
    for _ in range(50):
        middle = (inner * outer_excess - outer * inner_excess) / (outer_excess - inner_excess)
        excess = _root_deviance(cells, start, free, entry, middle, max_log_likelihood) - _Z_95
        if np.isnan(excess):  # There is no maximum between two modes, so err towards a wider interval.
            excess = inner_excess
        if abs(excess) < 2e-3:
            break
        if excess > 0:
            outer, outer_excess = middle, excess
            # If the same end moves twice running, halving the other end's excess speeds up the search.
            inner_excess *= 0.5 if last_excess > 0 else 1
        else:
            inner, inner_excess = middle, excess
            outer_excess *= 0.5 if last_excess < 0 else 1
        last_excess = excess
    return middle


@jit
def _bracket_correlation(
    cells: Floats, start: Floats, free: Bools, max_log_likelihood: float, inner: float, end: float
) -> tuple[float, float]:
    """Return a correlation that is at `end` or outside the interval, with its root deviance.

    An absurd correlation may have no maximum, so it is then moved inwards.
    """
    outer = unsolved = end
    for _ in range(12):
        root_deviance = _root_deviance(cells, start, free, 1, outer, max_log_likelihood)
        if np.isnan(root_deviance):
            unsolved = outer
        elif root_deviance > _Z_95 or abs(outer - end) < 1e-2:
            return (outer if root_deviance > _Z_95 else end), root_deviance
        else:
            inner = outer
        outer = (inner + unsolved) / 2
    return outer, np.nan


@jit
def profile(cells: Floats, start: Floats, free: Bools, entry: int, out: Floats) -> None:
    """Profile the likelihood in the first component's variance (entry 0) or correlation (entry 1).

    `out` is filled with the estimate, its 95% limits, the root of the deviance at 0, and entries 0 to 2 of theta. What
    could not be found is NaN.
    """
    theta = start.copy()
    max_log_likelihood = _maximise_within_barriers(cells, theta, free, np.nan)
    out[:] = np.nan
    if np.isnan(max_log_likelihood):
        return
    at_zero = _root_deviance(cells, start, free, entry, 0.0, max_log_likelihood)
    if entry == 1:
        estimate = theta[1] / np.sqrt(theta[0] * theta[2])
    else:
        estimate = 0.0 if at_zero < _NEGLIGIBLE_ROOT_DEVIANCE else theta[0]
    # On each side, find an `outer` value beyond the interval or at the end of the range, and then the limit within it.
    for side in (-1.0, 1.0):
        if entry == 1:
            outer, root_deviance = _bracket_correlation(cells, start, free, max_log_likelihood, estimate, side)
            if root_deviance < _NEGLIGIBLE_ROOT_DEVIANCE and side * estimate > 0.9:
                estimate = side
        elif side < 0:
            outer, root_deviance = 0.0, at_zero
        else:
            outer, root_deviance = 0.5 * max(estimate, start[0]), 0.0
            while root_deviance <= _Z_95 and outer < 1e12:
                outer *= 4
                root_deviance = _root_deviance(cells, start, free, entry, outer, max_log_likelihood)
        if root_deviance > _Z_95:
            outer = _limit(cells, start, free, entry, max_log_likelihood, estimate, outer, root_deviance)
        out[1 + (side > 0)] = np.nan if np.isnan(root_deviance) else outer
    out[0] = estimate
    out[3] = at_zero * (estimate != 0)
    out[4], out[5], out[6] = theta[0], theta[1], theta[2]
