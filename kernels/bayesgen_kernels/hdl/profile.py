"""Likelihood-ratio tests and intervals for the first component, with all else profiled out.

The last `BARRIERS` cells are barriers, the first component's own last of all. Their counts are set here.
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
def _bounded(cells: Floats, theta: Floats, free: Bools, correlation: float) -> float:
    """Move `theta` to the maximum within the barriers, and return its log-likelihood without them, or NaN."""
    for strength in _STRENGTHS:
        for row in range(len(cells) - BARRIERS, len(cells)):
            cells[row, COUNT] = -strength
        if theta[0] == 0 or not np.isnan(correlation):
            cells[-1, COUNT] = 0
        if np.isnan(maximise(cells, theta, free, correlation, strength, 0.02 * strength)):
            return np.nan
    return log_likelihood(cells[:-BARRIERS], theta)


@jit
def _root_deviance(cells: Floats, start: Floats, free: Bools, entry: int, value: float, top: float) -> float:
    """Return the root of the deviance from the maximum `top`, with a variance (entry 0) or correlation (entry 1) held
    at `value`.
    """
    theta, others = start.copy(), free.copy()
    others[entry] = False
    if entry == 0:
        theta[0] = value
    deviance = 2 * (top - _bounded(cells, theta, others, value if entry == 1 else np.nan))
    return 0.0 if deviance < 0 else np.sqrt(deviance / (BARTLETT if entry == 1 else 1))


@jit
def _limit(
    cells: Floats, start: Floats, free: Bools, entry: int, top: float, near: float, far: float, distance: float
) -> float:
    """Find the end of the 95% interval by the Illinois form of false position.

    It lies between the estimate `near` and `far`, whose root deviance is `distance`.
    """
    inside, outside, last, middle = -_Z_95, distance - _Z_95, 0.0, far
    for _ in range(50):
        middle = (near * outside - far * inside) / (outside - inside)
        excess = _root_deviance(cells, start, free, entry, middle, top) - _Z_95
        if np.isnan(excess):  # Between two modes. Widening the interval is the safe side.
            excess = inside
        if abs(excess) < 2e-3:
            break
        if excess > 0:
            far, outside, inside = middle, excess, inside * (0.5 if last > 0 else 1)
        else:
            near, inside, outside = middle, excess, outside * (0.5 if last < 0 else 1)
        last = excess
    return middle


@jit
def _furthest(cells: Floats, start: Floats, free: Bools, top: float, near: float, end: float) -> tuple[float, float]:
    """Return a correlation that is at `end` or outside the interval, with its root deviance.

    An absurd correlation may have no maximum, so it is then moved inwards.
    """
    far = unsolved = end
    for _ in range(12):
        distance = _root_deviance(cells, start, free, 1, far, top)
        if np.isnan(distance):
            unsolved = far
        elif distance > _Z_95 or abs(far - end) < 1e-2:
            return (far if distance > _Z_95 else end), distance
        else:
            near = far
        far = (near + unsolved) / 2
    return far, np.nan


@jit
def profile(cells: Floats, start: Floats, free: Bools, entry: int, out: Floats) -> None:
    """Profile the likelihood in the first component's variance (entry 0) or correlation (entry 1).

    `out` is filled with the estimate, its 95% limits, the root of the deviance at 0, and entries 0 to 2 of theta. What
    could not be found is NaN.
    """
    theta = start.copy()
    top = _bounded(cells, theta, free, np.nan)
    out[:] = np.nan
    if np.isnan(top):
        return
    at_zero = _root_deviance(cells, start, free, entry, 0.0, top)
    estimate = (
        theta[1] / np.sqrt(theta[0] * theta[2])
        if entry == 1
        else 0.0
        if at_zero < _NEGLIGIBLE_ROOT_DEVIANCE
        else theta[0]
    )
    for side in (-1.0, 1.0):
        if entry == 1:
            far, distance = _furthest(cells, start, free, top, estimate, side)
            if distance < _NEGLIGIBLE_ROOT_DEVIANCE and side * estimate > 0.9:
                estimate = side
        elif side < 0:
            far, distance = 0.0, at_zero
        else:
            far, distance = 0.5 * max(estimate, start[0]), 0.0
            while distance <= _Z_95 and far < 1e12:
                far *= 4
                distance = _root_deviance(cells, start, free, entry, far, top)
        if distance > _Z_95:
            far = _limit(cells, start, free, entry, top, estimate, far, distance)
        out[1 + (side > 0)] = np.nan if np.isnan(distance) else far
    out[0], out[3], out[4], out[5], out[6] = estimate, at_zero * (estimate != 0), theta[0], theta[1], theta[2]
