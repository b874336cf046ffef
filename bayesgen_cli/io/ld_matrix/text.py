"""A square matrix as text, with or without the names of its rows and columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.data.ld import MAX_MATRIX_VARIANTS
from bayesgen_cli.io.table import Table
from bayesgen_cli.io.table_layout import MISSING_WORDS, SPACES, find_layout, is_comment, plain_name
from bayesgen_cli.io.text import open_text

_LAYOUT_LINES = 12
"""The separator is detected from this many lines."""
_CELLS_AT_ONCE = 1 << 18
_PAIR_COLUMNS = {"snpa", "snpb", "ida", "idb"}
"""These column names mark PLINK's list of pairs of variants, which is not a matrix."""


@dataclass(frozen=True)
class LabelledMatrix:
    """A matrix, with the names of its rows and columns if the file has them."""

    values: np.ndarray
    rows: list[str] | None = None
    columns: list[str] | None = None


def refuse_large(size: int, source: str) -> None:
    """Stop if a matrix of this many variants is over the limit."""
    if size > MAX_MATRIX_VARIANTS:
        raise InputError(
            f"{source}: {size:,} variants, and the limit for a matrix is {MAX_MATRIX_VARIANTS:,}. Give fewer."
        )


def _clean_lines(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that hold cells, with no quotes, and with one separator between cells."""
    for number, line in lines:
        line = line.replace('"', "").strip(" \n")
        if separator == SPACES:
            line = " ".join(line.split()) if "  " in line or "\t" in line else line
        if line.strip(f"{separator} \t") and not is_comment(line.partition(separator)[0], ()):
            yield number, line


def _is_value(cell: str) -> bool:
    """Tell whether a cell is a number or a missing value, and so not a name."""
    try:
        float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return cell.lower() in MISSING_WORDS
    return True


def _is_default_index(cells: list[str]) -> bool:
    """Tell whether the cells count up from 0 or 1, as the default labels of pandas and R do."""
    return len(cells) > 2 and any(cells == [str(k) for k in range(first, first + len(cells))] for first in (0, 1))


def _parse(batch: list[tuple[int, str]], separator: str, n_name_columns: int, width: int, source: str) -> np.ndarray:
    """Parse numbered lines into rows of `width` numbers, after `n_name_columns` cells of row names."""
    numbers, lines = zip(*batch, strict=True)
    cells = pl.Series(lines).str.split(separator)
    n_cells = n_name_columns + width
    ragged = (cells.list.len() < n_cells) | (cells.list.slice(n_cells).list.join("") != "")
    if ragged.any():
        row = ragged.arg_true()[0]
        raise InputError(
            f"{source}, line {numbers[row]}: {cells.list.len()[row] - n_name_columns:,} values, and the first row has "
            f"{width:,}. Give the whole square matrix (plink --r square)."
        )
    flat = cells.list.slice(n_name_columns, width).explode()
    if (values := flat.cast(pl.Float64, strict=False)).has_nulls():
        line_numbers = pl.Series(np.repeat(numbers, width))
        # `Table` reads missing values and points to bad cells. With the separator ";", it takes a comma for the
        # decimal point, which is safe since no correlation has thousands.
        table = Table(source, flat.str.strip_chars().to_frame("r"), line_numbers, unnamed=frozenset(), separator=";")
        values = table.numbers("r", cure="Write NA for an unknown correlation.", finite=False)
    return values.to_numpy().astype(np.float32).reshape(len(lines), width)


def _restore_square(values: np.ndarray, n_listed: int | None) -> np.ndarray:
    """Make the matrix square again, where its writer added empty columns or lost empty rows.

    Spreadsheets pad rows with empty cells, and pandas writes a row of NaN as nothing but separators, which is skipped
    as blank. `n_listed` is the length of the matrix's list of variants, if known. Any other shape is left as it is.
    """
    n_rows, n_columns = values.shape
    size = max(n_rows, min(n_listed or 0, n_columns))
    is_empty_column = np.isnan(values).all(axis=0)
    if not is_empty_column[size:].all():
        return values
    # The matrix is symmetric, so each lost row has an empty column, which shows where the row belongs.
    if 0 < size - n_rows == is_empty_column[:size].sum():
        square = np.full((size, size), np.nan, np.float32)
        square[~is_empty_column[:size]] = values[:, :size]
        return square
    return values[:, :n_rows] if is_empty_column[n_rows:].all() else values


def _is_header(cells: list[str]) -> bool:
    """Tell whether the first row names the columns. Its first cell is no guide, since that may name the row."""
    has_names = not all(map(_is_value, [*cells[1:3], cells[-1]]))
    return has_names or _is_default_index([cell for cell in cells if cell])


def _has_row_names(rows: list[list[str]], header: list[str] | None) -> bool:
    """Tell from the first rows of values whether the first column holds names, or row numbers from pandas or R."""
    first_cells = [row[0] for row in rows]
    if not any(map(_is_value, first_cells)):
        return True
    if header is None or first_cells not in (["0", "1"], ["1", "2"]) or len(rows[0]) <= len(header):
        return False
    # A row is also longer than the header if it merely ends in a separator.
    return bool(rows[0][-1]) or _is_default_index(header)


def read_text_matrix(path: str | Path, n_listed: int | None) -> LabelledMatrix:
    """Read a square matrix from text, and detect its separator and any names of rows and columns.

    `n_listed` is the length of the matrix's list of variants, if known.
    """
    source = source_name(path)
    with open_text(path) as stream:
        head = list(islice(stream, _LAYOUT_LINES))
        if (layout := find_layout(head, _PAIR_COLUMNS, ())) is None:
            raise InputError(f"{source}: the file is empty. Check the step that made it.")
        separator = layout.separator
        lines = _clean_lines(islice(enumerate(chain(head, stream), 1), layout.start, None), separator)
        first_lines = list(islice(lines, 3))
        first_rows = [[cell.strip() for cell in line.split(separator)] for _, line in first_lines]
        if first_rows and _PAIR_COLUMNS & set(map(plain_name, first_rows[0])):
            raise InputError(
                f"{source}: this is a list of pairs, which leaves out weak and distant ones. Give the whole matrix of "
                "signed r (plink --r square --keep-allele-order)."
            )
        header = None
        if first_rows and _is_header(first_rows[0]):
            header = [cell for cell in first_rows[0] if cell]
            first_rows = first_rows[1:]
            first_lines = first_lines[1:]
        if not first_rows:
            raise InputError(f"{source}: this holds no correlations. Give a square matrix of signed r.")
        n_name_columns = int(_has_row_names(first_rows, header))
        width = len(first_rows[0]) - n_name_columns
        refuse_large(width, source)
        lines = chain(first_lines, lines)
        parts, names = [], []
        n_rows = 0
        while n_rows <= width and (batch := list(islice(lines, 1 + _CELLS_AT_ONCE // max(width, 1)))):
            parts.append(_parse(batch, separator, n_name_columns, width, source))
            names += [line.partition(separator)[0].strip() for _, line in batch]
            n_rows += len(batch)
    if n_rows > width:
        raise InputError(f"{source}: there are more rows than its {width:,} columns. Give a square matrix of signed r.")
    values = _restore_square(np.concatenate(parts), n_listed)
    return LabelledMatrix(values, names if n_name_columns else None, header[-values.shape[1] :] if header else None)
