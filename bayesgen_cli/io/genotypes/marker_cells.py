"""The rows of a marker table, as labels and dosage bytes, which are `DOSAGE_UNIT` times the allele count."""

import math
import string
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes.marker_layout import MarkerLayout, cell_number
from bayesgen_cli.io.table_layout import MISSING_WORDS, SPACES, split_line
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE
from bayesgen_kernels.genotypes.marker_rows import UNUSUAL, read_cells
from bayesgen_kernels.genotypes.vcf_cells import DOSAGE_SLACK

_MAX_CACHED_CELLS = 1 << 18
_SHORT_CELLS = (
    "",
    *string.digits,
    *".-?",
    *(first + second for first in "-0123456789" for second in string.digits),
    "NA",
)


class Codes(dict[str, int]):
    """The dosage byte of each cell's text, computed when it is first seen. A cell that has none raises KeyError."""

    def __init__(self, coding: str | None, missing: Collection[str]) -> None:
        self.lowest = -1 if coding == "-101" else 0
        self.words = MISSING_WORDS | {"-", "?"} | {code.strip().lower() for code in missing}
        self.numbers = {-9.0, *map(cell_number, missing)}

    def __missing__(self, cell: str) -> int:
        value = cell_number(cell)
        if cell.strip().lower() in self.words or (value in self.numbers and not math.isnan(value)):
            byte = MISSING_DOSAGE
        elif -DOSAGE_SLACK <= value - self.lowest <= 2 + DOSAGE_SLACK:
            byte = int(min(max(value - self.lowest, 0), 2) * DOSAGE_UNIT + 0.5)
        else:
            raise KeyError(cell)
        if len(self) < _MAX_CACHED_CELLS:
            self[cell] = byte
        return byte

    def short_cells(self) -> NDArray[np.int16]:
        """Tabulate the cells of up to two characters, for the kernel."""
        table = np.full(1 << 16, UNUSUAL, np.int16)
        for cell in _SHORT_CELLS:
            with suppress(KeyError):
                table[int.from_bytes(cell.encode(), "little")] = self[cell]
        return table

    def cure(self, cell: str) -> str:
        """Say why a cell is no genotype, and what to do about it."""
        value = cell_number(cell)
        if math.isnan(value):
            return (
                "is not a number. A marker table holds counts of one allele: recode letters, remove columns "
                "that are not genotypes, or name a missing code with --marker-missing."
            )
        if self.lowest == 0 and -1 - DOSAGE_SLACK <= value < 0:
            return "is negative. Give --marker-coding -101 if the codes are -1, 0, 1, or else --marker-missing -1."
        return (
            f"is not from {self.lowest} to {self.lowest + 2}. If it marks a missing call, give --marker-missing "
            f"{cell.strip()[:20]}; scale a polyploid's counts to that range; remove columns that are not genotypes."
        )


def read_rows(
    lines: Iterable[str], layout: MarkerLayout, codes: Codes, source: str
) -> Iterator[tuple[int, list[str], bytes]]:
    """Yield each row's line number, labels and dosage bytes. `lines` start under the header."""
    separator = layout.separator
    n_labels = layout.n_labels
    n_values = len(layout.names)
    width = n_labels + n_values
    row_buffer = np.empty(n_values, np.uint8)
    short_cell_bytes = codes.short_cells()
    if separator == SPACES:
        short_cell_bytes[0] = UNUSUAL  # Two spaces in a row are not an empty cell.
    parse_decimals = codes.lowest == 0 and not any(0 <= number <= 2 for number in codes.numbers)

    def read_by_kernel(line: str) -> tuple[list[str], bytes] | None:
        """Parse a line of common cells quickly, or give None if it needs the general parser."""
        *labels, rest = line.rstrip("\n").split(separator, n_labels)
        text = np.frombuffer((rest + separator).encode(), np.uint8)
        if not (
            labels
            and labels[0].strip()
            and read_cells(text, ord(separator), short_cell_bytes, parse_decimals, row_buffer)
        ):
            return None
        labels = split_line(separator.join(labels), separator)
        return (labels, row_buffer.tobytes()) if len(labels) == n_labels and not line.startswith("#") else None

    def read_by_python(line: str, number: int) -> tuple[list[str], bytes] | None:
        """Parse any line, or give None for a blank line, a comment or a repeat of the header."""
        cells = split_line(line, separator)
        if not any(map(str.strip, cells)) or (line.startswith("#") and len(cells) < width):
            return None
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{source}, line {number}: {len(cells):,} cells in a table of {width:,} columns. Write NA for a "
                "missing call, quote cells that hold the separator, and check that the file is whole."
            )
        values = cells[n_labels:width]
        if values[0].strip() == layout.names[0] and [value.strip() for value in values] == layout.names:
            return None
        try:
            return cells[:n_labels], bytes(map(codes.__getitem__, values))
        except KeyError as error:
            cell = error.args[0]
            place = f"{source}, line {number}, column {layout.names[values.index(cell)]!r}"
            raise InputError(f"{place}: {cell[:40]!r} {codes.cure(cell)}") from None

    for number, line in enumerate(lines, layout.header_line + 2):
        if parsed := read_by_kernel(line) or read_by_python(line, number):
            labels, dosages = parsed
            yield number, [label.strip() for label in labels], dosages
