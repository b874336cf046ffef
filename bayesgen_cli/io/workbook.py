"""A sheet of an Excel or OpenDocument workbook, turned into the tab-separated text that every reader takes."""

import csv
import io
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from bayesgen_cli.base.errors import InputError, examples

MAX_WORKBOOK_MB = 200


def _cell_text(cell: object) -> object:
    """Tidy a cell, since a workbook stores the ID 7 as the float 7.0, and may break a heading over lines."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return int(cell)
    return cell.replace("\n", " ") if isinstance(cell, str) else cell


def _only_sheet(workbook: CalamineWorkbook, source: str) -> str:
    """Find the one visible sheet that holds a table. A sheet of notes has one column, and a list may be alone."""
    visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    widths = {name: workbook.get_sheet_by_name(name, load_merged_cells=False).width for name in visible}
    names = [name for name in visible if widths[name] > 1] or [name for name in visible if widths[name]] or visible[:1]
    if len(names) != 1:
        raise InputError(
            f"{source}: the sheets {examples(names, 10)} each hold a table. Name one after a colon, as in "
            f"'{source}:{(names or workbook.sheet_names)[0]}'."
        )
    return names[0]


def _merged_ranges(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """List a sheet's merged ranges by their corner cells, where its format records them."""
    try:
        return sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument.
        return []


def _cells(workbook: CalamineWorkbook, name: str) -> list[list[Any]]:
    """Return a sheet's rows from its first. Cells that are merged down a column all have the value that they show."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    width = len(rows[0]) if rows else 0
    for (top, left), (bottom, right) in _merged_ranges(sheet):
        if left == right < width:
            for cells in rows[top + 1 : bottom + 1]:
                cells[left] = rows[top][left]
    first_row, first_column = sheet.start or (0, 0)
    return [[]] * first_row + [cells[first_column:] for cells in rows[first_row:]]


def sheet_as_text(stream: IO[bytes], source: str, sheet: str | None) -> bytes:
    """Read the named sheet, or else the only one with a table. Line numbers in the text are the sheet's row numbers."""
    content = stream.read((MAX_WORKBOOK_MB << 20) + 1)
    if len(content) > MAX_WORKBOOK_MB << 20:
        raise InputError(f"{source}: the limit for a workbook is {MAX_WORKBOOK_MB} MB. Save it as CSV or TSV.")
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(
                f"{source}: there is no sheet {sheet!r}. Name one of {examples(workbook.sheet_names, 10)}."
            )
        rows = _cells(workbook, sheet or _only_sheet(workbook, source))
    except CalamineError as error:
        raise InputError(
            f"{source}: this is a zip archive, or a workbook that is damaged or has a password. "
            "Unzip it, or save the table again as .xlsx, CSV or TSV."
        ) from error
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return text.getvalue().encode()
