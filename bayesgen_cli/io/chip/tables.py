"""Tables with a row per site and a column per mark: read counts, presence calls, and ChromHMM's binarised files.

A mark is a histone modification or another ChIP-seq target, and a site is a bin or a peak of the genome.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.io.table import Table, read_table
from bayesgen_kernels.arrays import Floats

_POSITION_NAMES = ("chrom", "chr", "chromosome", "seqnames", "start", "chromstart", "end", "stop", "chromend")
_SITE_COLUMN_NAMES = {
    *_POSITION_NAMES,
    "pos",
    "position",
    "strand",
    "length",
    "width",
    "site",
    "bin",
    "id",
    "name",
    "region",
    "peak",
    "gene",
    "geneid",
    "gene_id",
    "index",
    "window",
}
_CHROMHMM_MISSING = 2
_MAX_COUNT = 2**31 - 1
_MIN_ROWS_FOR_PATTERN = 20
"""In fewer rows, counts could rise like an index, or add up to the last row, by chance."""


def _with_mark_names(table: Table) -> Table:
    """Give the table with its columns named after the marks, and stop if names are absent or repeated.

    deepTools puts names in quotes. A ChromHMM file starts with a line of cell type and chromosome, which with two marks
    is mistaken for the header, so that the marks' names are in the first row.
    """
    names = [name.strip("'") for name in table.columns]
    first_row = replace(table, cells=table.cells.head(1))
    holds_word = (first_row.text(name).count() and not first_row.is_number(name).any() for name in table.columns)
    if len(names) == 2 and all(holds_word):
        names = list(table.cells.row(0))
        table = replace(table.filter(table.lines > table.lines[0]), unnamed=frozenset())
    if not table.has_header:
        raise InputError(f"{table.source}: there is no header. Add a line that names the marks.")
    if len(set(names)) < len(names):
        raise InputError(f"{table.source}: two columns have the same name. Rename one.")
    return replace(table, cells=table.cells.rename(dict(zip(table.columns, names, strict=True))))


def _describes_site(table: Table, column: str) -> bool:
    """Say whether a column describes the site, as opposed to holding a mark.

    It does if it has a name such as `start`, or is unnamed and holds no data. The first column also does if
    it holds text, or integers that rise like an index.
    """
    if column.lower() in _SITE_COLUMN_NAMES or column in table.placeholder_columns:
        return True
    if column != table.columns[0]:
        return False
    numbers = table.cells[column].cast(pl.Int64, strict=False)
    if numbers.null_count() == 0:
        return numbers.len() >= _MIN_ROWS_FOR_PATTERN and bool((numbers.diff().drop_nulls() > 0).all())
    words = table.text(column).str.to_lowercase()
    return words.count() > 0 and not (table.is_number(column).any() or words.is_in(["true", "false"]).any())


def _values(table: Table, column: str, binary: bool) -> np.ndarray:
    """Read one mark's counts or presence calls, with `MISSING` for a missing value."""
    if column in table.unnamed:
        raise InputError(f"{table.source}: {column} has values and no name. Name its mark in the header.")
    if binary:
        words = table.cells[column].cast(pl.String)
        if words.str.len_bytes().max() != 1:
            words = words.str.to_lowercase().replace({"true": "1", "false": "0"})
        table = replace(table, cells=words.to_frame())
    values = table.numbers(column, cure="Correct it, write NA, or remove the column.")
    if binary:
        cure = "is not 0, 1 or 2 (missing). Give read counts as --counts."
        table.refuse(column, ~values.is_in([0.0, 1.0, float(_CHROMHMM_MISSING)]), cure)
        return values.replace(_CHROMHMM_MISSING, None).fill_null(MISSING).cast(pl.Int8).to_numpy()
    table.refuse(column, values < 0, "is a negative count. Give raw read counts, and any input as --control.")
    table.refuse(column, values != values.round(), "is not a whole number. Give raw read counts, not normalised ones.")
    table.refuse(column, values > _MAX_COUNT, "is too large for a read count. Correct it.")
    return values.fill_null(MISSING).cast(pl.Int32).to_numpy()


def _widths(table: Table) -> Floats | None:
    """Read the sites' widths, from a length or from a start and an end, if the table has those."""
    start, end = table.find("start", "chromStart"), table.find("end", "stop", "chromEnd")
    if column := table.find("length", "width"):
        widths = table.numbers(column)
    elif start and end:
        column, starts = end, table.numbers(start)
        table.refuse(start, starts.is_null(), "is missing. Fill it in, or remove the row.")
        widths = table.numbers(column) - starts
    else:
        return None
    table.refuse(column, ~(widths > 0).fill_null(False), "leaves the site no width. Correct it, or remove the row.")
    return widths.to_numpy()


def _read_one(path: str | Path, binary: bool) -> Marks:
    """Read one table of sites by marks, whose cells are presence calls if `binary` and otherwise read counts."""
    table = _with_mark_names(read_table(path, _POSITION_NAMES))
    names = tuple(column for column in table.columns if not _describes_site(table, column))
    if not names:
        raise InputError(f"{table.source}: no column holds a mark. Give a row per site and a column per mark.")
    values = np.array([_values(table, name, binary) for name in names])
    if (
        values.shape[1] > _MIN_ROWS_FOR_PATTERN
        and values.any()
        and (values[:, :-1].clip(0).sum(1) == values[:, -1]).all()
    ):
        raise InputError(f"{table.source}, line {table.lines[-1]}: this row holds totals, not a site. Remove it.")
    return Marks(table.source, names, values, binary, None if binary else _widths(table))


def read_marks(paths: Sequence[str | Path], binary: bool) -> Marks:
    """Read tables of read counts, or of presence calls if `binary`, and join their sites. All need the same marks."""
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError(f"{examples(paths)}: a file is given twice, so its sites would count twice. Give it once.")
    first, *others = parts = [_read_one(path, binary) for path in paths]
    for part in others:
        if unshared := sorted(set(first.names) ^ set(part.names)):
            raise InputError(
                f"{part.source}: only one of it and {first.source} has {examples(unshared)}. Name marks alike."
            )
        if (part.widths is None) != (first.widths is None):
            raise InputError(f"{part.source}: only one of it and {first.source} has positions. Give both or neither.")
    values = np.hstack([part.values[[part.names.index(name) for name in first.names]] for part in parts])
    widths = None if first.widths is None else np.hstack([part.widths for part in parts if part.widths is not None])
    blank = (values == MISSING).all(axis=0)
    dropped = dropped_rows("site", [f"row {row + 1}" for row in np.flatnonzero(blank)], "every mark is missing")
    source = f"{first.source} and {len(others)} more" if others else first.source
    marks = Marks(source, first.names, values, binary, widths, dropped=dropped)
    return marks.sites(~blank) if blank.any() else marks


def read_edges(path: str | Path, marks: Sequence[str]) -> list[tuple[str, str]]:
    """Read pairs of marks from the first two columns, or the selected rows of a fit's `edges` table.

    `marks` serves only to tell a first row of data from a header. The pairs are returned as they are written, so the
    caller must match them to the marks.
    """
    table = read_table(path, ("mark1", "mark2", "from", "source"), {*marks, *map(str.lower, marks)})
    named = [column for name in ("mark1", "mark2") if (column := table.find(name))]
    columns = named if len(named) == 2 else table.columns[:2]
    if len(columns) < 2:
        raise InputError(f"{table.source}: there is one column. Give two marks on each row.")
    if column := table.find("selected", "edge"):
        table = table.filter(~table.cells[column].str.to_lowercase().is_in(["false", "0", "no"]).fill_null(False))
    for column in columns:
        table.refuse(column, table.cells[column].is_null(), "is missing. Give two marks on each row.")
    if table.cells.height == 0:
        raise InputError(f"{table.source}: no edge is selected. Leave out --known-edges.")
    return table.cells.select(columns).rows()
