"""Finding a text table's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
MISSING_WORDS = frozenset({"", ".", "na", "nan", "-nan", "n/a", "#na", "#n/a", "<na>", "null"})
"""The cells that mean a missing value, in lower case."""

_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NUM!|NULL!|SPILL!|CALC!|NAME\?)")
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
_COMMENTS_SEARCHED = 50
_MIN_FRACTIONS = 20
"""With fewer values than this, a first row could be the only one of whole numbers by chance."""
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")

_Rows = list[tuple[int, list[str]]]
"""Each line's index and its cells."""


@dataclass(frozen=True)
class TableLayout:
    """A table's separator, header and width."""

    separator: str
    start: int
    """The index of the header line, or of the first row if there is no header."""
    header: list[str] | None
    width: int
    """The cells in a row, which is one more than the header has if the rows start with R's row names."""


@lru_cache(maxsize=4096)  # Finding a table's columns asks for the same few names thousands of times.
def plain_name(name: str) -> str:
    """Normalise a column's name, by dropping its letter case, a leading `#`, and its word breaks."""
    return re.sub(r"[\s_.-]", "", name.lstrip("#")).casefold()


def is_comment(first_cell: str, known_ids: Container[str]) -> bool:
    """Say whether a line is a comment, as opposed to a row that starts with `#N/A` or with an ID that has a `#`."""
    if not first_cell.startswith("#") or _SPREADSHEET_ERROR.fullmatch(first_cell):
        return False
    return first_cell.lower() not in MISSING_WORDS and first_cell not in known_ids


def split_line(line: str, separator: str) -> list[str]:
    """Split a line into its cells, which may be quoted. Spaces around an unquoted cell may remain."""
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    if '"' in line:
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = line.rstrip("\n").split(separator)
    return list(filter(None, cells)) if separator == SPACES else cells


def sole_separator(text: str) -> str | None:
    """Give the tab or the space if it alone separates the fields of `text`, or None if both occur or any is quoted."""
    has_tabs = "\t" in text
    if '"' in text or (has_tabs and " " in text):
        return None
    return "\t" if has_tabs else " "


def _without_empty_end(cells: list[str]) -> list[str]:
    """Remove the empty cells at the end of a row."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _fits(cells: list[str], width: int) -> bool:
    """Tell whether a row has `width` cells, apart from empty ones at its end."""
    return len(cells) >= width and not any(cells[width:])


def _has_number(cells: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in cells)


def _layout_from_header(separator: str, start: int, cells: list[str], body: list[list[str]]) -> TableLayout:
    """Give the layout that these header cells imply for the rows below."""
    # `# FID IID` has the same columns as `#FID IID`.
    header = _without_empty_end(cells[1:] if separator == SPACES and not cells[0].strip("#") else cells)
    width = len(header)
    # With commas, one cell too many is more likely a decimal comma.
    one_more = separator in ("\t", SPACES) and all(len(row) == width + 1 for row in body)
    row_names = one_more and any(row[-1] for row in body) and len({row[0] for row in body}) == len(body)
    return TableLayout(separator, start, header, width + row_names)


def _share_fitting(layout: TableLayout, body: list[list[str]]) -> float:
    """Give the fraction of the rows of `body` that have the layout's number of columns."""
    return sum(_fits(row, layout.width) for row in body) / len(body) if body else 0.0


def _layout_by_names(splits: dict[str, _Rows], names: Collection[str], known_ids: Container[str]) -> TableLayout | None:
    """Find the best header among the lines with an expected name, since titles and comments may have one too."""
    ranked = []
    for separator, rows in splits.items():
        for position, (start, cells) in enumerate(rows):
            if _is_data_row(cells, known_ids):
                break
            if n_names := len({plain_name(cell) for cell in cells}.intersection(names)):
                body = [row for _, row in rows[position + 1 :] if not is_comment(row[0], known_ids)]
                layout = _layout_from_header(separator, start, cells, body)
                share = _share_fitting(layout, body)
                tie_breakers = separator != SPACES, any(map(_has_number, body[:1]))
                ranked.append(((share > 0.5, n_names, layout.width > 1, share, *tie_breakers), layout))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _is_data_row(cells: list[str], known_ids: Container[str]) -> bool:
    """Say whether a line is surely data, which ends the search for a header. A title may hold a date or a count."""
    if is_comment(cells[0], known_ids):
        return False
    return cells[0] in known_ids or (len(cells) > 1 and cells[1] in known_ids and _has_number(cells[2:]))


def _is_header_of_numbers(cells: list[str], body: list[list[str]], known_ids: Container[str]) -> bool:
    """Say whether a line names its columns by numbers, such as years or environments, as R does for a matrix.

    Those are distinct whole numbers. The cell above the IDs is then absent or empty, or else is a word above columns
    that all hold fractions.
    """
    lacks_id_heading = bool(body) and all(len(row) == len(cells) + 1 for row in body)
    names = cells if lacks_id_heading else cells[1:]
    if not (body and names and len(set(names)) == len(names) and any(name.isdecimal() for name in names)):
        return False
    if any((_NUMBER.fullmatch(name) and not name.isdecimal()) or name.lower() in MISSING_WORDS for name in names):
        return False
    if lacks_id_heading and not (len(names) > 1 and all(map(str.isdecimal, names))):
        return False  # This may be a title, such as "Trial 2024".
    if lacks_id_heading or not cells[0]:
        return all(row[0] for row in body) and len({row[0] for row in body}) == len(body)
    if cells[0] in known_ids or _has_number(cells[:1]) or not all(row[0] in known_ids for row in body[:1]):
        return False
    values = [row[k] for row in body for k in range(1, min(len(row), len(cells))) if cells[k].isdecimal()]
    return len(values) > _MIN_FRACTIONS and not any(value.lstrip("-").isdecimal() for value in values)


def _layout_by_shape(separator: str, rows: _Rows, known_ids: Container[str]) -> tuple[float, TableLayout]:
    """Find the layout when no line has an expected column name, and give the fraction of rows that fit it.

    The table starts at the first line that has the commonest number of cells. That line is the header if it holds no
    value. Otherwise the line above is, if it fits, and otherwise the table has no header.
    """
    uncommented = [(start, cells) for start, cells in rows if not is_comment(cells[0], known_ids)] or rows
    width = Counter(len(cells) for _, cells in reversed(uncommented)).most_common(1)[0][0]

    for position, (start, cells) in enumerate(uncommented):
        body = [row for _, row in uncommented[position + 1 :]]
        if len(cells) >= width - 1 and width > 1 and _is_header_of_numbers(cells, body, known_ids):
            layout = _layout_from_header(separator, start, cells, body)
            return _share_fitting(layout, body), layout
        if len(cells) == width and sum(map(bool, cells)) > 1:
            break

    def begins_table(cells: list[str]) -> bool:
        wide = len(cells) == width and sum(map(bool, cells)) >= min(width, 2)
        return wide or _is_data_row(cells, known_ids)

    position = next((i for i, (_, cells) in enumerate(uncommented) if begins_table(cells)), 0)
    start, first = uncommented[position]
    body = [cells for _, cells in uncommented[position + 1 :]]
    share = sum(len(cells) == width for cells in [first, *body]) / (1 + len(body))
    has_value = _has_number(first) or any(cell in known_ids or cell == "NA" for cell in first)
    if width > 1 and body and not has_value:
        return share, _layout_from_header(separator, start, first, body)
    above = next(((i, cells) for i, cells in reversed(rows) if i < start), None)
    if width > 1 and above and not _has_number(above[1]):
        layout = _layout_from_header(separator, *above, [first, *body])
        # A comment as wide as the rows, or a header over R's row names, whose cells R quotes.
        if layout.width == width and len(above[1]) > 1 and not above[1][0].endswith("#"):
            return share, layout
    filled = max(len(_without_empty_end(cells)) for cells in [first, *body])
    return share, TableLayout(separator, start, None, min(width, filled))


def find_layout(lines: list[str], names: Collection[str], known_ids: Container[str]) -> TableLayout | None:
    """Find the layout from a table's first lines, or give None if they hold nothing.

    Any of `names`, normalised by `plain_name`, marks the header, and any of `known_ids` marks a row of data.
    """
    nonblank = [(start, line) for start, line in enumerate(lines) if line.strip().strip(',;|" \t')]
    # A commented header is at one end of a long run of comments.
    comments = [start for start, line in nonblank if line.startswith("#")]
    ignored = set(comments[_COMMENTS_SEARCHED:-_COMMENTS_SEARCHED])
    nonblank = [(start, line) for start, line in nonblank if start not in ignored]
    splits: dict[str, _Rows] = {}
    for separator in _SEPARATORS:
        if separator == SPACES or any(separator in line for _, line in nonblank):
            split = ((start, [cell.strip() for cell in split_line(line, separator)]) for start, line in nonblank)
            if rows := [(start, cells) for start, cells in split if any(cells)]:
                splits[separator] = rows
    if not splits:
        return None
    if layout := _layout_by_names(splits, names, known_ids):
        return layout

    def rank(candidate: tuple[float, TableLayout]) -> tuple[bool, bool, float]:
        share, layout = candidate
        has_id = any(cell in known_ids for _, cells in splits[layout.separator] for cell in cells[:2])
        return has_id, layout.width > 1 and share > 0.5, share

    return max((_layout_by_shape(separator, rows, known_ids) for separator, rows in splits.items()), key=rank)[1]
