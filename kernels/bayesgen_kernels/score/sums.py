"""Per-sample sums over stored rows, in float64 throughout.

`weights[j]` is what row j adds for each of PLINK's 2-bit codes: 2 copies, missing, 1 copy and none.
"""

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, read_only
from bayesgen_kernels.jit import jit

# The codes of four variants make one byte, which picks their sum from a table.
_TABLES = 4
_ROWS_PER_PASS = 4 * _TABLES
_TILE_BYTES = 1024


def sum_rows(rows: Bytes, n_samples: int, dosages: bool, weights: Floats) -> Floats:
    """Return each sample's sum of `weights` over the packed `rows`. For dosages, it is linear from none to 2 copies."""
    rows = read_only(rows)
    weights = np.concatenate([weights, np.zeros((-len(weights) % _ROWS_PER_PASS, 4))])
    if dosages:
        totals = np.zeros(n_samples)
        _add_dosages(rows, weights, totals)
        return totals
    planes = np.zeros((4, rows.shape[1]))
    _add_calls(rows, weights, np.empty((_TABLES, 256)), np.empty(4 * _TABLES * _TILE_BYTES, np.uint8), planes)
    return planes.T.ravel()[:n_samples]


@jit
def _fill_table(weights: Floats, first: int, table: Floats) -> None:
    """Tabulate the sum of four variants' weights, from row `first` on, for each of the 256 bytes of their codes."""
    for low in range(16):
        table[low] = weights[first, low & 3] + weights[first + 1, low >> 2]
    for high in range(15, -1, -1):
        high_sum = weights[first + 2, high & 3] + weights[first + 3, high >> 2]
        for low in range(16):
            table[16 * high + low] = table[low] + high_sum


@jit
def _transpose(a: Bytes, b: Bytes, c: Bytes, d: Bytes, out: Bytes) -> None:
    """Turn bytes of four samples of a variant into bytes of four variants of a sample.

    `out` has one tile for each of the four positions that a sample can have in a byte.
    """
    for k in range(a.size):
        even_ab, odd_ab = (a[k] & 0x33) | (b[k] & 0x33) << 2, (a[k] & 0xCC) >> 2 | (b[k] & 0xCC)
        even_cd, odd_cd = (c[k] & 0x33) | (d[k] & 0x33) << 2, (c[k] & 0xCC) >> 2 | (d[k] & 0xCC)
        out[k] = (even_ab & 0x0F) | (even_cd & 0x0F) << 4
        out[k + _TILE_BYTES] = (odd_ab & 0x0F) | (odd_cd & 0x0F) << 4
        out[k + 2 * _TILE_BYTES] = even_ab >> 4 | (even_cd & 0xF0)
        out[k + 3 * _TILE_BYTES] = odd_ab >> 4 | (odd_cd & 0xF0)


@jit
def _add_looked_up(tables: Floats, codes: Bytes, totals: Floats) -> None:
    """Add sixteen variants to `totals`, by looking up each sample's four bytes in the four tables."""
    step = 4 * _TILE_BYTES
    for k in range(totals.size):
        totals[k] += (tables[0, codes[k]] + tables[1, codes[k + step]]) + (
            tables[2, codes[k + 2 * step]] + tables[3, codes[k + 3 * step]]
        )


@jit
def _add_calls(rows: Bytes, weights: Floats, tables: Floats, codes: Bytes, planes: Floats) -> None:
    """Add hard calls, so that sample i's total is `planes[i % 4, i // 4]`.

    `tables` and `codes` are scratch space. Past the last row, `weights` is 0, so any row will do.
    """
    last = rows.shape[0] - 1
    for first in range(0, rows.shape[0], _ROWS_PER_PASS):
        for t in range(_TABLES):
            _fill_table(weights, first + 4 * t, tables[t])
        for start in range(0, rows.shape[1], _TILE_BYTES):
            stop = start + _TILE_BYTES
            for t in range(_TABLES):
                j = first + 4 * t
                _transpose(
                    rows[min(j, last)][start:stop],
                    rows[min(j + 1, last)][start:stop],
                    rows[min(j + 2, last)][start:stop],
                    rows[min(j + 3, last)][start:stop],
                    codes[4 * t * _TILE_BYTES :],
                )
            for position in range(4):
                _add_looked_up(tables, codes[position * _TILE_BYTES :], planes[position][start:stop])


@jit
def _add_dosages(rows: Bytes, weights: Floats, totals: Floats) -> None:
    """Add each row's dosages, interpolating between the weights of none and 2 copies, to `totals`."""
    for j in range(rows.shape[0]):
        row, missing, none = rows[j], weights[j, 1], weights[j, 3]
        slope = (weights[j, 0] - none) / (2 * DOSAGE_UNIT)
        for i in range(totals.size):
            totals[i] += missing if row[i] == MISSING_DOSAGE else none + slope * row[i]
