"""Sums of many functions of |r| at once, from a table of their values.

A *strip* is some consecutive rows of the LD matrix, whose first column is the first row's variant.
"""

import numpy as np
from numpy import float32

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Ints, Singles
from bayesgen_kernels.jit import jit_borrowing

N_FUNCTIONS = 32
"""The table and the sums have this many columns, which is a whole number of vectors on every CPU."""
_LANES = simd.VECTOR_BYTES // 4


@jit_borrowing
def add_tabulated(strip: Singles, ends: Ints, table: Singles, sums: Singles) -> None:
    """Add the functions of each pair's |r| to the `sums` of both its variants, with the diagonal counted once.

    `table` has a row for each of evenly spaced |r| from 0 to 1, and the nearest row is taken. Row j of `strip` is used
    up to column `ends[j]`, and `sums` has a row for each column of the strip.
    """
    steps = float32(len(table) - 1)
    for j in range(ends.size):
        row = strip[j, j : ends[j]]
        for part in range(0, N_FUNCTIONS, 2 * _LANES):
            # Two vectors of functions are taken at once. These are their sums for the row's variant.
            row_low = row_high = simd.splat(0, float32)
            for k in range(row.size):
                entry = N_FUNCTIONS * np.int64(min(steps, abs(row[k]) * steps + float32(0.5))) + part
                low, high = simd.load(table, entry), simd.load(table, entry + _LANES)
                at = N_FUNCTIONS * (j + k) + part
                simd.store(sums, at, simd.load(sums, at) + low)
                simd.store(sums, at + _LANES, simd.load(sums, at + _LANES) + high)
                if k:
                    row_low, row_high = row_low + low, row_high + high
            at = N_FUNCTIONS * j + part
            simd.store(sums, at, simd.load(sums, at) + row_low)
            simd.store(sums, at + _LANES, simd.load(sums, at + _LANES) + row_high)
