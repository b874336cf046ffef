"""Finding a million IDs among a million others, by sorting their hashes."""

import numpy as np
import polars as pl

from bayesgen_kernels.arrays import Ints


def _sorted_hashes(values: pl.Series, row_bits: int) -> tuple[Ints, Ints]:
    """Return the values' hashes in ascending order, and their rows.

    Each hash's low `row_bits` bits are replaced by its row. Sorting those is several times faster than a hash join.
    """
    packed = values.hash().to_numpy().view(np.int64) >> row_bits << row_bits
    packed |= np.arange(packed.size)
    packed.sort()
    return packed >> row_bits, packed & ((1 << row_bits) - 1)


def _look_up(queries: pl.Series, targets: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Pair each of `queries` with the first of `targets` that has its hash, if the two are equal.

    It also returns the `targets` that repeat an earlier one's hash, by rising `index`, which still need a join.

    The pairs have the columns `row`, in `queries`, and `index`, in `targets`.
    """
    if queries.count() == 0 or targets.count() == 0:
        return pl.DataFrame(schema={"row": pl.UInt32, "index": pl.UInt32}), pl.DataFrame()
    row_bits = max(queries.len(), targets.len()).bit_length()
    query_hashes, rows = _sorted_hashes(queries, row_bits)
    target_hashes, index = _sorted_hashes(targets, row_bits)
    first = np.empty(queries.len(), np.uint32)
    first[rows] = index[np.minimum(np.searchsorted(target_hashes, query_hashes), target_hashes.size - 1)]
    pairs = pl.DataFrame({"index": first}).with_row_index("row").filter(targets.gather(first) == queries)
    repeats = np.sort(index[1:][target_hashes[1:] == target_hashes[:-1]]).astype(np.uint32)
    return pairs, pl.DataFrame({"value": targets[repeats], "index": repeats})


def _joined(queries: pl.Series, repeats: pl.DataFrame) -> pl.DataFrame:
    """Join `queries` to the `value` column of `repeats`, and give each match its `row` in `queries`."""
    return queries.to_frame("value").with_row_index("row").join(repeats, "value").drop("value")


def equal_pairs(queries: pl.Series, targets: pl.Series) -> pl.DataFrame:
    """Return every `row` of `queries` and `index` of `targets` that hold the same value. A null equals nothing."""
    pairs, repeats = _look_up(queries, targets)
    return pl.concat([pairs, _joined(queries, repeats)]) if repeats.height else pairs


def rows_of(wanted: pl.Series, ids: pl.Series) -> Ints:
    """Return the first row of `ids` that holds each wanted ID, or -1. In two equal lists, each keeps its own row."""
    if wanted.equals(ids):
        return np.arange(ids.len())
    return first_rows(wanted, ids)


def first_rows(wanted: pl.Series, ids: pl.Series) -> Ints:
    """Return the first row of `ids` that holds each wanted ID, or -1, even if the two lists are equal."""
    pairs, repeats = _look_up(wanted, ids)
    rows = np.full(wanted.len(), -1)
    if repeats.height:
        later = _joined(wanted, repeats.unique("value", keep="first"))
        rows[later["row"].to_numpy()] = later["index"].to_numpy()
    rows[pairs["row"].to_numpy()] = pairs["index"].to_numpy()
    return rows
