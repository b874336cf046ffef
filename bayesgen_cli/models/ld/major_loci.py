"""Major loci, such as APOE for Alzheimer's disease, and a regression whose intercept they do not set.

A major locus moves a free intercept up or down according to its own LD score, and h2 with it, by more than a jackknife
can see. A cut on each variant's chi-square prevents that, but bends the line wherever the polygenic signal reaches the
cut. Leaving out whole jackknife blocks, and only those far beyond that signal, does not.
"""

import numpy as np

from bayesgen_cli.inference.jackknife import block_bounds, leave_one_out
from bayesgen_kernels.arrays import Bools, Floats, Ints

MIN_OUTLIER = 80
"""This is the lowest limit that ldsc sets on a chi-square."""
_TIMES_MEDIAN_PEAK = 10
"""A major locus has a chi-square over this many times the largest one of the median block."""
NO_BLOCKS: Ints = np.zeros(0, np.int64)


def major_blocks(chi2: Floats, n_blocks: int) -> Ints:
    """Find the jackknife blocks whose largest chi-square is far above that of a typical block."""
    peaks = np.maximum.reduceat(chi2, block_bounds(chi2.size, n_blocks)[:-1])
    return np.flatnonzero(peaks > max(MIN_OUTLIER, _TIMES_MEDIAN_PEAK * np.median(peaks)))


def in_blocks(blocks: Ints, count: int, n_blocks: int) -> Bools:
    """Mark those of `count` variants that lie in these jackknife blocks."""
    return np.repeat(np.isin(np.arange(n_blocks), blocks), np.diff(block_bounds(count, n_blocks)))


def solve_with_major_loci(xtx: Floats, xty: Floats, major: Ints) -> Floats:
    """Fit the intercept without the `major` blocks, and then the slopes to all blocks with that intercept fixed.

    `xtx` and `xty` are each jackknife block's X'X and X'y, with the intercept last. Row 0 of the result has the
    coefficients from all the data, and row 1 + b has those without block b. The pseudo-inverse allows for an annotation
    that lies wholly within the major blocks.
    """
    kept = ~np.isin(np.arange(len(xtx)), major)
    total_xtx, total_xty = leave_one_out(xtx * kept[:, None, None]), leave_one_out(xty * kept[:, None])
    scale = np.sqrt(xtx.sum(axis=0).diagonal())
    inverse = np.linalg.pinv(total_xtx / scale / scale[:, None], rtol=1e-12, hermitian=True)
    intercept = np.sum(inverse[:, -1] * total_xty / scale, axis=1, keepdims=True) / scale[-1]
    total_xtx, total_xty = leave_one_out(xtx), leave_one_out(xty)
    slopes = np.linalg.solve(total_xtx[:, :-1, :-1], (total_xty[:, :-1] - intercept * total_xtx[:, :-1, -1])[..., None])
    return np.hstack([slopes[..., 0], intercept])
