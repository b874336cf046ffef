"""Keeping users' text as text in the tables that we write, where a spreadsheet would run `=1+10` as a formula.

Such a cell is written after an apostrophe, and our readers take that apostrophe off again.
"""

import polars as pl

_FORMULA = r"^['\s]*[=@+-]"
_HARMLESS = r"^(?:[-+?0]*|[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)$"
"""Numbers, the allele `-`, and a meta-analysis's directions of effect, such as `+-?`. None can call a function."""


def _needs_apostrophe(cells: pl.Series) -> pl.Series:
    """Mark the cells that a spreadsheet would take for formulas."""
    return (cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)).fill_null(False)


def _may_start_a_formula(cells: pl.Series) -> bool:
    """Tell whether any cell starts as a spreadsheet formula does.

    Most columns are settled by their least and greatest cells, since letters sort after every character that starts a
    formula, and digits sort between them.
    """
    lowest, highest = str(cells.min()), str(cells.max())
    return not (lowest >= "A" or (lowest >= "0" and highest < ":")) and cells.str.contains(_FORMULA).any()


def _escaped(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would take for a formula."""
    cells = cells.cast(pl.String)
    if not _may_start_a_formula(cells):
        return cells
    return ("'" + cells).zip_with(_needs_apostrophe(cells), cells).alias(cells.name)


def unescaped(cells: pl.Series) -> pl.Series:
    """Take off the apostrophe that `escape_formulas` adds."""
    return cells.str.replace(rf"^'({_FORMULA[1:]})", "${1}")


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each cell and column name that a spreadsheet would take for a formula."""
    table = table.with_columns(_escaped(column) for column in table if column.dtype in (pl.String, pl.Enum))
    return table.rename(dict(zip(table.columns, _escaped(pl.Series(table.columns, dtype=pl.String)), strict=True)))


def unescape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Undo `escape_formulas` in the cells of a table."""
    return table.with_columns(unescaped(column) for column in table if column.dtype == pl.String)
