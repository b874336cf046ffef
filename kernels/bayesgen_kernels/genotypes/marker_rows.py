"""The usual cells of a marker table as dosage bytes. The reader takes any row that has others."""

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes
from bayesgen_kernels.genotypes.vcf_cells import DOT, ZERO
from bayesgen_kernels.genotypes.words import load8
from bayesgen_kernels.jit import jit_borrowing

UNUSUAL = -1
_MOST_DECIMALS = 17
_SCALES = tuple(10.0**power for power in range(_MOST_DECIMALS + 1))


@jit_borrowing
def _decimal(text: Bytes, start: int, end: int) -> int:
    """Give the dosage byte of a digit, a point and decimals, from 0 to 2, or else `UNUSUAL`."""
    digits, valid = 0, load8(text, start + 1) == DOT and end - start - 2 <= _MOST_DECIMALS
    for at in range(start, end):
        if at != start + 1:
            digit = load8(text, at) - ZERO
            digits, valid = 10 * digits + digit, valid & (0 <= digit <= 9)
    if not valid:
        return UNUSUAL
    count = digits / _SCALES[end - start - 2]
    return int(count * DOSAGE_UNIT + 0.5) if count <= 2 else UNUSUAL


@jit_borrowing
def read_cells(text: Bytes, separator: int, short: NDArray[np.int16], decimals: bool, row: Bytes) -> bool:
    """Fill `row` from a line's genotype cells, and give False if any is unusual or their number is wrong.

    `text` ends with a separator. `short` has the dosage byte of each cell of up to two characters, indexed by its bytes
    with the first lowest.
    """
    start = 0
    for i in range(row.size):
        if start >= text.size:
            return False
        end, key = start, 0
        while load8(text, end) != separator:
            end, key = end + 1, key | load8(text, end) << 8 * ((end - start) & 1)
        row[i] = value = short[key] if end - start <= 2 else _decimal(text, start, end) if decimals else UNUSUAL
        if value == UNUSUAL:
            return False
        start = end + 1
    return start == text.size
