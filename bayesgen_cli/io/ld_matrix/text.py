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
_CELLS_AT_ONCE = 1 << 18
_PAIR_COLUMNS = {"snpa", "snpb", "ida", "idb"}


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


def _tidied(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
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
        places = pl.Series(np.repeat(numbers, width))
        # No correlation has thousands, so a comma marks decimals.
        table = Table(source, flat.str.strip_chars().to_frame("r"), places, frozenset(), ";")
        values = table.numbers("r", cure="Write NA for an unknown correlation.", finite=False)
    return values.to_numpy().astype(np.float32).reshape(len(lines), width)


def _restore_square(values: np.ndarray, n_listed: int | None) -> np.ndarray:
    """Make the matrix square again, where its writer added empty columns or lost empty rows.

    Spreadsheets pad rows with empty cells, and pandas writes a row of NaN as nothing but separators.
    """
    size = max(len(values), min(n_listed or 0, values.shape[1]))
    empty = np.isnan(values).all(axis=0)
    if not empty[size:].all():
        return values
    if len(values) == size or len(values) + empty[:size].sum() != size:
        return values[:, : len(values)] if empty[len(values) :].all() else values
    square = np.full((size, size), np.nan, np.float32)
    square[~empty[:size]] = values[:, :size]
    return square


def read_text_matrix(path: str | Path, n_listed: int | None) -> LabelledMatrix:
    """Read a square matrix from text, whose separator `find_layout` detects. It should have `n_listed` variants."""
    source = source_name(path)
    with open_text(path) as stream:
        head = list(islice(stream, _LAYOUT_LINES))
        if (layout := find_layout(head, _PAIR_COLUMNS, ())) is None:
            raise InputError(f"{source}: the file is empty. Check the step that made it.")
        separator = layout.separator
        lines = _tidied(islice(enumerate(chain(head, stream), 1), layout.start, None), separator)
        top = list(islice(lines, 3))
        rows = [[cell.strip() for cell in line.split(separator)] for _, line in top]
        if rows and _PAIR_COLUMNS & set(map(plain_name, rows[0])):
            raise InputError(
                f"{source}: this is a list of pairs, which leaves out weak and distant ones. Give the whole matrix of "
                "signed r (plink --r square --keep-allele-order)."
            )
        header = None
        if rows and (
            not _is_value(rows[0][-1])
            or not all(map(_is_value, rows[0][1:3]))
            or _is_default_index([cell for cell in rows[0] if cell])
        ):
            header = [cell for cell in rows[0] if cell]
            rows = rows[1:]
            top = top[1:]
        if not rows:
            raise InputError(f"{source}: this holds no correlations. Give a square matrix of signed r.")
        first_cells = [row[0] for row in rows]
        rows_are_numbered = (
            header is not None and first_cells in (["0", "1"], ["1", "2"]) and len(rows[0]) > len(header)
        )
        rows_are_named = not any(map(_is_value, first_cells))
        has_index = rows_are_numbered and (bool(rows[0][-1]) or _is_default_index(header or []))
        n_name_columns = int(rows_are_named or has_index)
        width = len(rows[0]) - n_name_columns
        refuse_large(width, source)
        lines = chain(top, lines)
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
