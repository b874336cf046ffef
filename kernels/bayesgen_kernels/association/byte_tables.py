"""Products of 2-bit calls with many vectors at once, in double precision.

A byte holds four samples, so a table of its 256 values turns four multiplications into one addition. Making a table
costs as much as a few hundred variants do, so give thousands at a time. A *panel* is the vectors that are multiplied
together: as many as fill one SIMD register, or two.

`rows` holds the genotypes X with a row of bytes for each variant. `load` and `store` move one register of `_LANES`
doubles at a flat index of an array, `splat` fills a register with one value, and `prefetch` only warms the cache.
"""

import numpy as np
from numpy import float64

from bayesgen_kernels.arrays import Bytes, Floats, aligned_zeros, read_only
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.simd import VECTOR_BYTES, load, prefetch, splat, store

COPIES = np.array([2.0, 0, 1, 0])
"""The allele count of each 2-bit code. A missing call counts as 0."""

_LANES = VECTOR_BYTES // 8
_TABLES_AT_ONCE = 32
"""The tables of this many consecutive bytes of a row are held together. They fit the second-level cache."""
_ENTRIES = 257
"""A table has one unused entry, so that the common bytes of different tables do not compete for lines of the cache."""
_ROWS_AHEAD = 12


@jit_inline
def _gather(rows: Bytes, values: Floats, panel: Floats, tables: Floats, out: Floats, width: int) -> None:
    """Add the product of the calls and `panel` to `out`, which is variants by `width` vectors.

    `panel` is samples by vectors, and `values` gives the number that each of the four 2-bit codes stands for.
    """
    n_rows, n_bytes = rows.shape
    last = width - _LANES  # The start of the panel's last register, which in a narrow panel is also its first.
    for first in range(0, n_bytes, _TABLES_AT_ONCE):
        n_tables = min(_TABLES_AT_ONCE, n_bytes - first)
        for k in range(n_tables):
            for register in range(0, width, _LANES):
                at = 4 * (first + k) * width + register
                # The vectors' values for the byte's four samples.
                a, b = load(panel, at), load(panel, at + width)
                c, d = load(panel, at + 2 * width), load(panel, at + 3 * width)
                # Tabulate their sum for each byte, whose low nibble has two samples and whose high one the others.
                for high in range(16):
                    upper = c * values[high & 3] + d * values[high >> 2]
                    for low in range(16):
                        entry = upper + (a * values[low & 3] + b * values[low >> 2])
                        store(tables, (_ENTRIES * k + 16 * high + low) * width + register, entry)
        for j in range(n_rows):
            prefetch(rows, (j + _ROWS_AHEAD) * n_bytes + first + _TABLES_AT_ONCE - 1)
            left, right = load(out, j * width), load(out, j * width + last)
            for k in range(n_tables):
                at = (_ENTRIES * k + rows[j, np.uint64(first + k)]) * width
                left, right = left + load(tables, at), right + load(tables, at + last)
            store(out, j * width, left)
            store(out, j * width + last, right)


@jit_inline
def _scatter(rows: Bytes, values: Floats, panel: Floats, tables: Floats, out: Floats, width: int) -> None:
    """Write the transposed product of the calls and `panel` into `out`, which is samples by `width` vectors.

    `panel` is variants by vectors. Each variant's row of it is added to the table entry of the variant's byte, and the
    entries are then shared among the byte's four samples. `tables` starts and ends as zeros.
    """
    n_rows, n_bytes = rows.shape
    last, zero = width - _LANES, splat(0, float64)
    for first in range(0, n_bytes, _TABLES_AT_ONCE):
        n_tables = min(_TABLES_AT_ONCE, n_bytes - first)
        for j in range(n_rows):
            prefetch(rows, (j + _ROWS_AHEAD) * n_bytes + first + _TABLES_AT_ONCE - 1)
            left, right = load(panel, j * width), load(panel, j * width + last)
            for k in range(n_tables):
                at = (_ENTRIES * k + rows[j, np.uint64(first + k)]) * width
                store(tables, at, load(tables, at) + left)
                if last:
                    store(tables, at + last, load(tables, at + last) + right)
        for k in range(n_tables):
            for register in range(0, width, _LANES):
                a = b = c = d = zero
                for high in range(16):
                    upper = zero
                    for low in range(16):
                        at = (_ENTRIES * k + 16 * high + low) * width + register
                        entry = load(tables, at)
                        store(tables, at, zero)
                        a, b, upper = a + entry * values[low & 3], b + entry * values[low >> 2], upper + entry
                    c, d = c + upper * values[high & 3], d + upper * values[high >> 2]
                at = 4 * (first + k) * width + register
                for sums in (a, b, c, d):
                    store(out, at, sums)
                    at += width


@jit_borrowing
def _multiply_panel(
    rows: Bytes, values: Floats, panel: Floats, tables: Floats, out: Floats, over_samples: bool
) -> None:
    """Call `_gather` or `_scatter` with the panel's width as a constant, so that each width gets a loop of its own."""
    narrow = panel.shape[1] == _LANES
    if over_samples and narrow:
        _gather(rows, values, panel, tables, out, _LANES)
    elif over_samples:
        _gather(rows, values, panel, tables, out, 2 * _LANES)
    elif narrow:
        _scatter(rows, values, panel, tables, out, _LANES)
    else:
        _scatter(rows, values, panel, tables, out, 2 * _LANES)


def _by_panels(rows: Bytes, values: Floats, vectors: Floats, over_samples: bool) -> Floats:
    """Multiply the calls by `vectors`, one panel at a time, summing over samples or else over variants."""
    n_variants, n_samples = len(rows), 4 * rows.shape[1]
    n_in, n_out = (n_samples, n_variants) if over_samples else (n_variants, n_samples)
    product = np.empty((n_out, vectors.shape[1]))
    for first in range(0, vectors.shape[1], 2 * _LANES):
        columns = vectors[:, first : first + 2 * _LANES]
        n_vectors = columns.shape[1]
        width = _LANES if n_vectors <= _LANES else 2 * _LANES
        panel, out = aligned_zeros((n_in, width), float64), aligned_zeros((n_out, width), float64)
        panel[: len(columns), :n_vectors] = columns
        tables = aligned_zeros((_TABLES_AT_ONCE, _ENTRIES, width), float64)
        _multiply_panel(read_only(rows), values, panel, tables, out, over_samples)
        product[:, first : first + n_vectors] = out[:, :n_vectors]
    return product


def sum_over_samples(rows: Bytes, vectors: Floats, values: Floats = COPIES) -> Floats:
    """Compute X'V, for V with a row for each sample. `values` gives the number that each 2-bit code stands for."""
    return _by_panels(rows, values, vectors, True)


def sum_over_variants(rows: Bytes, vectors: Floats, n_samples: int) -> Floats:
    """Compute XV, for V with a row for each variant."""
    return _by_panels(rows, COPIES, vectors, False)[:n_samples]
