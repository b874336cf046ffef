"""Conversion between a strip of r, which is some consecutive rows of the LD matrix, and its form in an LD store.

A store keeps each row from the diagonal to the end of its window, and lays those rows end to end.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Ints, Singles
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def pack(strip: Singles, ends: Ints, scale: float, out: NDArray) -> None:
    """Write row j of `strip`, from the diagonal up to column `ends[j]`, to `out`.

    `scale` is the stored value of r = 1, and values are rounded to whole numbers unless it is 1.
    """
    at, factor = 0, float32(scale)
    for j in range(ends.size):
        source, target = strip[j, j : ends[j]], out[at:]
        for k in range(source.size):
            value = min(max(source[k], float32(-1)), float32(1)) * factor
            target[k] = value if scale == 1 else np.rint(value)
        at += source.size


@jit_borrowing
def unpack(stored: NDArray, starts: Ints, ends: Ints, scale: float, strip: Singles) -> None:
    """Fill row j of `strip`, from the diagonal up to column `ends[j]`, from the row at `starts[j]` of `stored`.

    `scale` is the stored value of r = 1.
    """
    step = float32(1 / scale)
    for j in range(ends.size):
        source, target = stored[starts[j] :], strip[j, j : ends[j]]
        for k in range(target.size):
            target[k] = float32(source[k]) * step
