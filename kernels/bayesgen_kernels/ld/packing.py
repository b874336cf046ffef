"""Between a dense strip of correlations and stored rows, which run from the diagonal and lie end to end."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Ints, Singles
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def pack(strip: Singles, ends: Ints, unit: float, out: NDArray) -> None:
    """`unit` is the stored value of r = 1. Values are rounded unless it is 1."""
    at, factor = 0, float32(unit)
    for j in range(ends.size):
        source, target = strip[j, j : ends[j]], out[at:]
        for k in range(source.size):
            value = min(max(source[k], float32(-1)), float32(1)) * factor
            target[k] = value if unit == 1 else np.rint(value)
        at += source.size


@jit_borrowing
def unpack(stored: NDArray, starts: Ints, ends: Ints, unit: float, strip: Singles) -> None:
    """Row j begins at `starts[j]`, and is wanted up to column `ends[j]`."""
    step = float32(1 / unit)
    for j in range(ends.size):
        source, target = stored[starts[j] :], strip[j, j : ends[j]]
        for k in range(target.size):
            target[k] = float32(source[k]) * step
