"""Products of 2-bit calls with many vectors at once, in double precision.

A byte holds four samples, so a table of its 256 values turns four multiplications into one addition. Making a table
costs as much as a few hundred variants do, so give thousands at a time. A *panel* is two registers' worth of vectors.
"""

import numpy as np
from numpy import float64

from bayesgen_kernels.arrays import Bytes, Floats, aligned_zeros, read_only
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.simd import VECTOR_BYTES, load, prefetch, splat, store

COPIES = np.array([2.0, 0, 1, 0])
"""By code. A missing call counts as 0."""

_LANES = VECTOR_BYTES // 8
_PANEL = 2 * _LANES
_RUN = 32
"""Bytes of a row whose tables are held together. They fit the second-level cache."""
_ENTRIES = 257
"""One to spare, so that the common bytes of different tables do not compete for the same lines of the cache."""
_ROWS_AHEAD = 12


@jit_borrowing
def _gather(rows: Bytes, values: Floats, panel: Floats, tables: Floats, out: Floats) -> None:
    """Add the product of the calls and `panel` to `out`, which is variants by vectors.

    `panel` is samples by vectors, and `values` gives the number that each of the four 2-bit codes stands for.
    """
    n_rows, width = rows.shape
    for first in range(0, width, _RUN):
        size = min(_RUN, width - first)
        for k in range(size):
            for side in range(0, _PANEL, _LANES):
                at = 4 * (first + k) * _PANEL + side
                a, b = load(panel, at), load(panel, at + _PANEL)
                c, d = load(panel, at + 2 * _PANEL), load(panel, at + 3 * _PANEL)
                for high in range(16):
                    upper = c * values[high & 3] + d * values[high >> 2]
                    for low in range(16):
                        entry = upper + (a * values[low & 3] + b * values[low >> 2])
                        store(tables, (_ENTRIES * k + 16 * high + low) * _PANEL + side, entry)
        for j in range(n_rows):
            prefetch(rows, (j + _ROWS_AHEAD) * width + first + _RUN - 1)
            left, right = load(out, j * _PANEL), load(out, j * _PANEL + _LANES)
            for k in range(size):
                at = (_ENTRIES * k + rows[j, np.uint64(first + k)]) * _PANEL
                left, right = left + load(tables, at), right + load(tables, at + _LANES)
            store(out, j * _PANEL, left)
            store(out, j * _PANEL + _LANES, right)


@jit_borrowing
def _scatter(rows: Bytes, values: Floats, panel: Floats, tables: Floats, out: Floats) -> None:
    """Add the transposed product of the calls and `panel` into `out`, which is samples by vectors.

    `panel` is variants by vectors. `tables` starts and ends as zeros.
    """
    (n_rows, width), zero = rows.shape, splat(0, float64)
    for first in range(0, width, _RUN):
        size = min(_RUN, width - first)
        for j in range(n_rows):
            prefetch(rows, (j + _ROWS_AHEAD) * width + first + _RUN - 1)
            left, right = load(panel, j * _PANEL), load(panel, j * _PANEL + _LANES)
            for k in range(size):
                at = (_ENTRIES * k + rows[j, np.uint64(first + k)]) * _PANEL
                store(tables, at, load(tables, at) + left)
                store(tables, at + _LANES, load(tables, at + _LANES) + right)
        for k in range(size):
            for side in range(0, _PANEL, _LANES):
                a = b = c = d = zero
                for high in range(16):
                    upper = zero
                    for low in range(16):
                        at = (_ENTRIES * k + 16 * high + low) * _PANEL + side
                        entry = load(tables, at)
                        store(tables, at, zero)
                        a, b, upper = a + entry * values[low & 3], b + entry * values[low >> 2], upper + entry
                    c, d = c + upper * values[high & 3], d + upper * values[high >> 2]
                at = 4 * (first + k) * _PANEL + side
                for sums in (a, b, c, d):
                    store(out, at, sums)
                    at += _PANEL


def _by_panels(rows: Bytes, values: Floats, vectors: Floats, over_samples: bool) -> Floats:
    """Multiply the calls by `vectors`, one panel at a time, summing over samples or else over variants."""
    kernel, sizes = _gather if over_samples else _scatter, (len(rows), 4 * rows.shape[1])
    n_out, n_in = sizes if over_samples else sizes[::-1]
    tables, product = aligned_zeros((_RUN, _ENTRIES, _PANEL), float64), np.empty((n_out, vectors.shape[1]))
    for first in range(0, vectors.shape[1], _PANEL):
        part = vectors[:, first : first + _PANEL]
        panel, out = aligned_zeros((n_in, _PANEL), float64), aligned_zeros((n_out, _PANEL), float64)
        panel[: len(part), : part.shape[1]] = part
        kernel(read_only(rows), values, panel, tables, out)
        product[:, first : first + _PANEL] = out[:, : part.shape[1]]
    return product


def sum_over_samples(rows: Bytes, vectors: Floats, values: Floats = COPIES) -> Floats:
    """Compute X'V, for V with a row for each sample. `values` gives the number that each 2-bit code stands for."""
    return _by_panels(rows, values, vectors, True)


def sum_over_variants(rows: Bytes, vectors: Floats, n_samples: int) -> Floats:
    """Compute XV, for V with a row for each variant."""
    return _by_panels(rows, COPIES, vectors, False)[:n_samples]
