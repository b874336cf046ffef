"""The weighted sums of a regression on one LD score."""

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit_reordered


def block_sums(
    regressor: Floats,
    y: Floats,
    n: Floats,
    scores: Floats,
    weight_scores: Floats,
    bounds: Ints,
    lines: Floats,
    *sizes: Floats,
) -> Floats:
    """Return each jackknife block's weighted cross-products of (n * regressor, 1, y), as blocks by 3 by 3.

    Only the first two rows are filled. The weight is 1 / ((A1 A2 + C²) max(weight_scores, 1)), where C is the
    expectation of y, and A1 and A2 are those of the two traits' z². Each row of `lines` is an intercept and a slope on
    N max(scores, 1): first for C, with `n`, and then for A1 and A2, if their `sizes` are given.
    """
    arrays = [
        np.ascontiguousarray(values).view() for values in (regressor, y, n, scores, weight_scores, *(sizes or (n, n)))
    ]
    for values in arrays:
        values.flags.writeable = False
    sums = np.zeros((bounds.size - 1, 3, 3))
    _add(tuple(arrays), bounds, np.vstack([lines, np.zeros((3 - len(lines), 2))]), sums)
    return sums


@jit_reordered
def _add(arrays: tuple[Floats, ...], bounds: Ints, lines: Floats, sums: Floats) -> None:
    """Fill `sums` for `block_sums`, in one pass over the variants."""
    regressor, y, n, scores, weight_scores, n1, n2 = arrays
    a, b, a1, b1, a2, b2 = lines[0, 0], lines[0, 1], lines[1, 0], lines[1, 1], lines[2, 0], lines[2, 1]
    for block in range(bounds.size - 1):
        xx = x1 = xy = ones = y1 = 0.0
        for j in range(np.uint64(bounds[block]), np.uint64(bounds[block + 1])):
            score = scores[j] if scores[j] > 1 else 1.0
            mean = a + b * n[j] * score
            variance_product = abs((a1 + b1 * n1[j] * score) * (a2 + b2 * n2[j] * score))
            weight = 1 / ((variance_product + mean * mean) * (weight_scores[j] if weight_scores[j] > 1 else 1.0))
            x = regressor[j] * n[j]
            xx += weight * x * x
            x1 += weight * x
            xy += weight * x * y[j]
            ones += weight
            y1 += weight * y[j]
        sums[block, 0, 0], sums[block, 0, 1], sums[block, 0, 2] = xx, x1, xy
        sums[block, 1, 0], sums[block, 1, 1], sums[block, 1, 2] = x1, ones, y1
