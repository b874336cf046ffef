"""Numbering the distinct columns of an alignment, or of any rows of small integers."""

from collections.abc import Iterable

import numpy as np

from bayesgen_kernels.arrays import Bytes, Floats, Ints

_MAX_LOOKUP_TABLE = 1 << 22
"""Keys below this bound can be ranked through a table, which is quicker than sorting them."""


def _renumber(keys: Ints, bound: int) -> tuple[Ints, int]:
    """Replace keys below `bound` by their ranks among the distinct keys, and give the number of those."""
    if bound > min(_MAX_LOOKUP_TABLE, 8 * keys.size):
        distinct, keys = np.unique(keys, return_inverse=True)
        return keys, distinct.size
    used = np.zeros(bound, bool)
    used[keys] = True
    return (np.cumsum(used) - 1)[keys], int(used.sum())


def number_patterns(rows: Iterable[Bytes | Ints], size: int, values: int) -> tuple[Ints, int]:
    """Give each column of `rows` the number of its pattern, and count the patterns. Entries are below `values`.

    Each of the `size` columns is read as the digits of a number in base `values`, which is its key. Keys are replaced
    by their ranks before they would overflow, or outgrow the lookup table.
    """
    keys, bound = np.zeros(size, np.int64), 1
    for row in rows:
        if bound * values >= 1 << 62 or bound <= _MAX_LOOKUP_TABLE < bound * values:
            keys, bound = _renumber(keys, bound)
        keys *= values
        keys += row
        bound *= values
    return _renumber(keys, bound)


def distinct_columns(codes: Bytes) -> tuple[Bytes, Floats]:
    """Give an alignment's site patterns, as sequences by patterns, and how often each occurs."""
    numbers, count = number_patterns(codes, codes.shape[1], 16)
    example = np.empty(count, np.int64)
    example[numbers] = np.arange(numbers.size)
    return codes[:, example], np.bincount(numbers).astype(float)
