"""Finding a million IDs among a million others."""

import numpy as np
import polars as pl

from bayesgen_kernels.arrays import Ints


def _by_hash(values: pl.Series, row_bits: int) -> tuple[Ints, Ints]:
    """Return the values' hashes in ascending order, and their rows.

    Sorting the two as one number is several times faster than a hash join.
    """
    packed = values.hash().to_numpy().view(np.int64) >> row_bits << row_bits
    packed |= np.arange(packed.size)
    packed.sort()
    return packed >> row_bits, packed & ((1 << row_bits) - 1)


def _look_up(ours: pl.Series, theirs: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Pair each of `ours` with the first of `theirs` that has its hash, if the two are equal.

    It also returns the rest of `theirs`, by rising `index`, which still need a join.
    """
    if ours.count() == 0 or theirs.count() == 0:
        return pl.DataFrame(schema={"row": pl.UInt32, "index": pl.UInt32}), pl.DataFrame()
    row_bits = max(ours.len(), theirs.len()).bit_length()
    (wanted, rows), (hashes, index) = _by_hash(ours, row_bits), _by_hash(theirs, row_bits)
    first = np.empty(ours.len(), np.uint32)
    first[rows] = index[np.minimum(np.searchsorted(hashes, wanted), hashes.size - 1)]
    pairs = pl.DataFrame({"index": first}).with_row_index("row").filter(theirs.gather(first) == ours)
    later = np.sort(index[1:][hashes[1:] == hashes[:-1]]).astype(np.uint32)
    return pairs, pl.DataFrame({"value": theirs[later], "index": later})


def _joined(ours: pl.Series, rest: pl.DataFrame) -> pl.DataFrame:
    """Join `ours` to the `value` column of `rest`, and give each match its `row` in `ours`."""
    return ours.to_frame("value").with_row_index("row").join(rest, "value").drop("value")


def equal_pairs(ours: pl.Series, theirs: pl.Series) -> pl.DataFrame:
    """Return every `row` of `ours` and `index` of `theirs` that hold the same value. A null equals nothing."""
    pairs, rest = _look_up(ours, theirs)
    return pl.concat([pairs, _joined(ours, rest)]) if rest.height else pairs


def rows_of(wanted: pl.Series, ids: pl.Series) -> Ints:
    """Return the first row of `ids` that holds each wanted ID, or -1. In two equal lists, each keeps its own row."""
    if wanted.equals(ids):
        return np.arange(ids.len())
    return first_rows(wanted, ids)


def first_rows(wanted: pl.Series, ids: pl.Series) -> Ints:
    """Return the first row of `ids` that holds each wanted ID, or -1, even if the two lists are equal."""
    pairs, rest = _look_up(wanted, ids)
    rows = np.full(wanted.len(), -1)
    for found in [_joined(wanted, rest.unique("value", keep="first")), pairs] if rest.height else [pairs]:
        rows[found["row"].to_numpy()] = found["index"].to_numpy()
    return rows
