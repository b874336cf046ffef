"""Gaussian elimination of I + ratio T, for symmetric tridiagonal T, with derivatives in `ratio`."""

import numpy as np

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit


@jit
def eliminate(diagonal: Floats, b2: Floats, ratio: float) -> tuple[float, float, float, float, float, float]:
    """For I + ratio T, with T tridiagonal, give the log determinant and the first element of the inverse.

    Each is followed by its first two derivatives in `ratio`. `b2` has T's squared off-diagonal elements, and a final 0.
    From the last row up, the pivots are p_i = 1 + ratio diagonal_i - ratio² b2_i / p_(i+1). The log determinant is NaN
    if one is negative.
    """
    # A suffix of 1 or 2 marks a first or second derivative.
    log_det = log_det1 = log_det2 = 0.0
    inverse, inverse1, inverse2 = 1.0, 0.0, 0.0
    for i in range(diagonal.size - 1, -1, -1):
        pivot = 1 + ratio * (diagonal[i] - b2[i] * ratio * inverse)
        pivot1 = diagonal[i] - b2[i] * ratio * (2 * inverse + ratio * inverse1)
        pivot2 = -b2[i] * (2 * inverse + ratio * (4 * inverse1 + ratio * inverse2))
        inverse = 1 / pivot
        relative1, relative2 = pivot1 * inverse, pivot2 * inverse
        inverse1 = -relative1 * inverse
        inverse2 = (2 * relative1 * relative1 - relative2) * inverse
        log_det += np.log(pivot)
        log_det1 += relative1
        log_det2 += relative2 - relative1 * relative1
    return log_det, log_det1, log_det2, inverse, inverse1, inverse2
