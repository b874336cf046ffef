"""Parsing the usual cells of a marker table to dosage bytes, which are `DOSAGE_UNIT` times the allele count.

A usual cell has at most two characters, or is a decimal such as 1.25. The Python reader parses any row that has others.

`load8(text, at)` reads the byte at an offset, and `DOT` and `ZERO` are the bytes of "." and "0".
"""

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes
from bayesgen_kernels.genotypes.vcf_cells import DOT, ZERO
from bayesgen_kernels.genotypes.words import load8
from bayesgen_kernels.jit import jit_borrowing

UNUSUAL = -1
_MAX_DECIMALS = 17
_SCALES = tuple(10.0**power for power in range(_MAX_DECIMALS + 1))


@jit_borrowing
def _decimal(text: Bytes, start: int, end: int) -> int:
    """Give the dosage byte of a digit, a point and decimals, from 0 to 2, or else `UNUSUAL`."""
    digits = 0
    valid = load8(text, start + 1) == DOT and end - start - 2 <= _MAX_DECIMALS
    for at in range(start, end):
        if at != start + 1:
            digit = load8(text, at) - ZERO
            digits = 10 * digits + digit
            valid &= 0 <= digit <= 9
    if not valid:
        return UNUSUAL
    count = digits / _SCALES[end - start - 2]
    return int(count * DOSAGE_UNIT + 0.5) if count <= 2 else UNUSUAL


@jit_borrowing
def read_cells(
    text: Bytes, separator: int, short_cell_bytes: NDArray[np.int16], parse_decimals: bool, row: Bytes
) -> bool:
    """Fill `row` from a line's genotype cells, and give False if any is unusual or their number is wrong.

    `text` ends with a separator. `short_cell_bytes` has the dosage byte of each cell of up to two characters, indexed
    by its bytes with the first lowest. Longer cells are unusual unless `parse_decimals` is set.
    """
    start = 0
    for i in range(row.size):
        if start >= text.size:
            return False
        end, cell_bytes = start, 0
        while load8(text, end) != separator:
            cell_bytes |= load8(text, end) << 8 * ((end - start) & 1)
            end += 1
        if end - start <= 2:
            value = short_cell_bytes[cell_bytes]
        else:
            value = _decimal(text, start, end) if parse_decimals else UNUSUAL
        row[i] = value
        if value == UNUSUAL:
            return False
        start = end + 1
    return start == text.size
