"""Tables and lists that are keyed by sample or by variant."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.samples import SampleMatch, match_samples
from bayesgen_cli.io.id_columns import (
    COLUMNS_SEARCHED,
    FID_NAMES,
    IID_NAMES,
    count_shared,
    find_id_columns,
    holds_row_numbers,
)
from bayesgen_cli.io.patterns import Names, as_names, matching_files
from bayesgen_cli.io.table import Table, open_table, read_table

VARIANT_NAMES = ("variant", "rsid", "snp", "id", "snp_id", "variant_id", "marker", "marker_name", "marker_id", "rs")


@dataclass(frozen=True)
class SampleTable:
    """A table with a row for each sample, and its match to the samples of the data."""

    table: Table
    columns: list[str]
    """The columns that hold values, as opposed to IDs."""
    match: SampleMatch


def _plink_ids(columns: Sequence[str], iid: str) -> list[str]:
    """List PLINK's further ID columns: PAT, MAT and SID. MAT without PAT is a measurement, such as maturity."""
    names = {column.lower(): column for column in columns}
    parents = [names[name] for name in ("pat", "mat") if {"pat", "mat"} <= names.keys()]
    return parents + [column for column in columns[columns.index(iid) + 1 :][:1] if column.lower() == "sid"]


def _read_ids(
    path: str | Path, samples: pl.DataFrame, wanted: Sequence[str] | None, is_list: bool, id_column: str | None
) -> tuple[Table, pl.DataFrame, list[str]]:
    """Read a table, and return it with its IDs, as columns `fid iid line`, and the names of its columns of values."""
    id_names = (*FID_NAMES, *IID_NAMES, *filter(None, [id_column]))
    with open_table(path, id_names, set(samples["iid"])) as file:
        columns = file.header.columns
        named = [column for name in (*id_names, *(wanted or ())) if (column := file.header.find(name))]
        table = file.read(None if wanted is None else [*columns[:COLUMNS_SEARCHED], *named])
    fid, iid = find_id_columns(table, samples["iid"], is_list, id_column)
    table.refuse(iid, table.cells[iid].is_null(), "is an empty sample ID. Fill it in, or remove the row.")
    ids = table.cells.select(
        fid=pl.col(fid).fill_null("0") if fid else pl.lit(None, pl.String), iid=pl.col(iid), line=table.lines
    )
    # The row numbers of an earlier export stand to the left of the IDs.
    row_numbers = [column for column in table.columns[: table.columns.index(iid)] if holds_row_numbers(table, column)]
    not_values = {fid, iid, *table.placeholder_columns, *row_numbers, *_plink_ids(columns, iid)}
    return table, ids, [column for column in columns if column not in not_values]


def read_sample_table(
    path: str | Path,
    samples: pl.DataFrame,
    wanted: Sequence[str] | None = None,
    measured: str = "genotypes",
    id_column: str | None = None,
) -> SampleTable:
    """Read a table with a row for each sample. `match.take` puts any of its columns in the order of `samples`.

    Given the names that are `wanted`, a biobank's other thousands of columns are not kept in memory.
    """
    table, ids, columns = _read_ids(path, samples, wanted, False, id_column)
    match = match_samples(samples, ids, table.source, measured=measured)
    if not columns:
        raise InputError(f"{table.source}: the table has sample IDs and nothing else. Add a column of values.")
    return SampleTable(table, columns, match)


def read_sample_list(
    paths: Names, samples: pl.DataFrame, measured: str = "genotypes", id_column: str | None = None
) -> SampleMatch:
    """Read lists of `IID` or `FID IID`, with or without a header or further columns. `.found` marks those in any."""
    matches = []
    for path in (file for name in as_names(paths) for file in matching_files(name)):
        table, ids, _ = _read_ids(path, samples, (), True, id_column)
        matches.append(match_samples(samples, ids, table.source, is_list=True, measured=measured))
    if len(matches) == 1:
        return matches[0]
    unmatched = pl.concat(match.unmatched for match in matches).unique().sort()
    return SampleMatch(np.max([match.rows for match in matches], axis=0), unmatched)


class KnownIds:
    """A sorted set of IDs for repeated look-ups, which takes far less memory than a Python set of millions."""

    def __init__(self, ids: pl.Series) -> None:
        self._ids = ids.sort()

    def __contains__(self, cell: object) -> bool:
        return self.holds(pl.Series([cell], dtype=pl.String))[0]

    def holds(self, cells: pl.Series) -> pl.Series:
        """Say which cells are among the IDs."""
        return self._ids.gather(self._ids.search_sorted(cells).clip(0, self._ids.len() - 1)) == cells


def other_columns(table: Table, key: str) -> list[str]:
    """List the columns that hold data, apart from `key`."""
    return [column for column in table.columns if column != key and column not in table.placeholder_columns]


def contradicts_earlier(rows: pl.DataFrame, key: str) -> pl.Series:
    """Mark the rows that repeat an earlier row's key with other values."""
    return rows.select(pl.struct(pl.all()).is_first_distinct() & ~pl.col(key).is_first_distinct()).to_series()


def variant_column(table: Table, variants: pl.Series) -> str:
    """Find the column of variant IDs: of those so named, or else the first three, the one that matches most."""
    named = [column for name in VARIANT_NAMES if (column := table.find(name))]
    candidates = list(dict.fromkeys(named or table.columns[:3]))
    if len(candidates) == 1:
        return candidates[0]

    # Where markers are numbered, row numbers would match them too.
    def rank(column: str) -> tuple[bool, int]:
        n_shared = count_shared(table.cells[column], variants)
        return n_shared > 0 and not holds_row_numbers(table, column), n_shared

    return max(candidates, key=rank)


def _variants_listed(path: str, variants: pl.Series, known: KnownIds) -> pl.Series:
    """Read one file of variant IDs, which may be a column of a table or a single row."""
    table = read_table(path, VARIANT_NAMES, known)
    if table.cells.height == 1 and not table.has_header:
        row = pl.Series(table.cells.row(0), dtype=pl.String)
        if count_shared(row, variants) > 1:
            return row
    return table.cells[variant_column(table, variants)]


def read_variant_list(paths: Names, variants: pl.Series) -> pl.Series:
    """Read the distinct IDs of `--extract` lists: one to a line, all on one line, or a column of a table."""
    known = KnownIds(variants)
    lists = (_variants_listed(file, variants, known) for name in as_names(paths) for file in matching_files(name))
    return pl.concat(lists).drop_nulls().unique(maintain_order=True)
