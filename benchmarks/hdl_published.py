"""The published estimators of HDL and HDL-L, from their formulas, to show what our departures change."""

import numpy as np

from bayesgen_cli.data.ld import LDPanel
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.hdl import newton

_SHARE = 0.99
_OWN, _CROSS = np.isin(np.arange(9), [0, 2, 3, 5]), np.isin(np.arange(9), [1, 4])


def project(panel: LDPanel, block: int, scores: Floats) -> tuple[Floats, Floats]:
    """The leading eigenvalues, and the projections of `scores` (the panel's variants by traits), with 0 for NaN."""
    index = np.arange(*panel.block_bounds[block : block + 2])
    values, vectors = panel.eigen(block, index, _SHARE)
    return values, vectors.T @ np.nan_to_num(scores[index])


def fit_pair(values: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Each trait alone, and then the covariance with those held. Gives the cells and the parameters."""
    ones = np.ones(values.size)
    cells = np.column_stack([ones, values**2, values, ones, first**2, first * second, second**2])
    theta = np.array([1.0, 0, 1, 1, 0, 1, 0, 0, 0])
    for free in (_OWN, _CROSS):
        newton.maximise(cells, theta, free, np.nan, 0.0, 1e-6)
    return cells, theta


def local_rg(cells: Floats, theta: Floats) -> tuple[float, float, float]:
    """The estimate and its interval, from a scan of the covariance with everything else fixed."""
    if min(theta[0], theta[2]) <= 0:
        return np.nan, np.nan, np.nan
    grid, trial, heights = np.linspace(-1, 1, 401), theta.copy(), []
    for rg in grid:
        trial[1] = rg * np.sqrt(theta[0] * theta[2])
        heights.append(newton.log_likelihood(cells, trial))
    inside = grid[np.array(heights) > max(heights) - 3.841 / 2]
    return grid[np.argmax(heights)], inside[0], inside[-1]
