"""Quality filters for the rows of a study, and the detection of repeated variants.

A study's table has a row for each variant, with its ID (`variant`), position, alleles, `freq`, `z`, `se`, `n` and
imputation quality (`info`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import xor

import numpy as np
import polars as pl

from bayesgen_cli.data.alleles import CONFLICT, EXACT_COPY

_DEFAULT_INFO_MIN = 0.9
_DEFAULT_MAF_MIN = 0.01
_LOW_N_QUANTILE = 0.9
_LOW_N_SHARE = 2 / 3
"""As in ldsc's munge_sumstats.py, the default minimum N is this share of the quantile `_LOW_N_QUANTILE` of N."""
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class QualityFilters:
    """Lower limits on imputation quality, MAF and sample size.

    A limit that is None takes ldsc's default if `by_default` is set, and is otherwise off. A limit of 0 is off too.
    """

    info_min: float | None = None
    maf_min: float | None = None
    n_min: float | None = None
    by_default: bool = False

    def failures(self, table: pl.DataFrame) -> dict[str, pl.Series]:
        """Return a mask of the rows that fail each filter, under its reason. A missing value passes."""
        info_min = _DEFAULT_INFO_MIN if self.info_min is None and self.by_default else self.info_min
        maf_min = _DEFAULT_MAF_MIN if self.maf_min is None and self.by_default else self.maf_min
        failed, passed = {}, pl.repeat(True, table.height, eager=True)
        if info_min:
            failed[f"INFO under {info_min:g}"] = (table["info"] < info_min).fill_null(False)
        if maf_min:
            # Rounding keeps a frequency of 0.99 level with one of 0.01.
            freq = table.get_column("maf", default=table["freq"])
            rare = (freq <= maf_min) | (freq >= round(1 - maf_min, 12))
            failed[f"MAF of {maf_min:g} or less"] = rare.fill_null(False)
        for rows in failed.values():
            passed &= ~rows
        n_min = self.n_min
        if n_min is None and self.by_default:
            n_min = _LOW_N_SHARE * (table["n"].filter(passed).quantile(_LOW_N_QUANTILE, "linear") or 0)
        if n_min:
            failed[f"N under {n_min:,.0f}"] = (table["n"] < n_min).fill_null(False)
        return failed


def _possible_repeats(table: pl.DataFrame, within: Sequence[str]) -> pl.Series | None:
    """Mark the rows that share a position or else an ID, and the columns `within`, with another. None means no row."""
    keys = table.select(*(["variant"] if table["pos"].has_nulls() else ["chrom", "pos"]), *within)

    def hashes() -> Iterator[pl.Series]:
        """Yield a hash of each row's key columns, a slice of rows at a time."""
        return (
            reduce(xor, (column.hash(seed) for seed, column in enumerate(rows)))
            for rows in keys.iter_slices(_ROWS_AT_ONCE)
        )

    sorted_hashes = np.empty(table.height, np.uint64)
    for number, part in enumerate(hashes()):
        sorted_hashes[number * _ROWS_AT_ONCE :][: part.len()] = part.to_numpy()
    sorted_hashes.sort()
    repeated_hashes = pl.Series(sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]])
    return pl.concat(part.is_in(repeated_hashes.implode()) for part in hashes()) if repeated_hashes.len() else None


def repeated_rows(table: pl.DataFrame, within: Sequence[str] = ()) -> dict[str, pl.Series]:
    """Return, by reason, the surplus copies of a variant and the rows that disagree about one.

    Rows that differ in a column of `within` are never repeats. A result that is listed under several IDs, as the eQTL
    Catalogue does for merged rsIDs, stays under the lowest.
    """
    if (candidates := _possible_repeats(table, within)) is None:
        return {}
    effect, other = pl.col("effect_allele"), pl.col("other_allele")
    in_order = (effect <= other).fill_null(True)
    rows = table.with_row_index("row").filter(candidates)
    # `site` is the position and the unordered alleles, and `values` has z for the allele that sorts first, so that a
    # swapped copy compares equal. A row with no position is known by its `name` too.
    rows = rows.select(
        "row",
        "variant",
        site=pl.struct("chrom", "pos", *within, a=pl.min_horizontal(effect, other), b=pl.max_horizontal(effect, other)),
        values=pl.struct(pl.when(in_order).then("z").otherwise(-pl.col("z")), "se", "n"),
        name=pl.when(pl.col("pos").fill_null(0) <= 0).then("variant"),
    ).with_columns(conflict=pl.col("values").n_unique().over("variant", "site") > 1)
    agreed = rows.filter(~pl.col("conflict")).sort(pl.col("variant").str.len_bytes(), "variant", "row", nulls_last=True)
    rows_by_reason = {
        CONFLICT: rows.filter("conflict")["row"],
        EXACT_COPY: agreed.filter(~pl.struct("site", "values", "name").is_first_distinct())["row"],
    }
    return {
        reason: pl.repeat(False, table.height, eager=True).scatter(numbers.sort(), True)
        for reason, numbers in rows_by_reason.items()
    }
