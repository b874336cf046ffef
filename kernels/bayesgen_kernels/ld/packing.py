"""Conversion between a dense strip of r and a store's rows, which run from the diagonal and lie end to end."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Ints, Singles
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def pack(strip: Singles, ends: Ints, unit: float, out: NDArray) -> None:
    """Write row j of `strip`, from the diagonal up to column `ends[j]`, to `out`.

    `unit` is the stored value of r = 1, and values are rounded to whole numbers unless it is 1.
    """
    at, factor = 0, float32(unit)
    for j in range(ends.size):
        source, target = strip[j, j : ends[j]], out[at:]
        for k in range(source.size):
            value = min(max(source[k], float32(-1)), float32(1)) * factor
            target[k] = value if unit == 1 else np.rint(value)
        at += source.size


@jit_borrowing
def unpack(stored: NDArray, starts: Ints, ends: Ints, unit: float, strip: Singles) -> None:
    """Fill row j of `strip`, from the diagonal up to column `ends[j]`, from the row at `starts[j]` of `stored`."""
    step = float32(1 / unit)
    for j in range(ends.size):
        source, target = stored[starts[j] :], strip[j, j : ends[j]]
        for k in range(target.size):
            target[k] = float32(source[k]) * step
