"""Parsing one sample's cell in a line of a VCF, to a dosage byte or a negative error code.

A dosage byte is `DOSAGE_UNIT` times the count of an ALT allele, or `MISSING_DOSAGE`. `text` is a pointer into whole
lines, with `SEARCH_BYTES` readable bytes after the last, and `at` is an offset into it. Parsed numbers are integers, in
millionths. `allele` numbers the ALTs from 1.

A *cell* is one sample's fields, separated by colons: GT is the call, DS the dosage and GP the genotype probabilities.
`matches(text, at, byte)` gives a word whose bit k is set if the byte at `at` + k is that one. `lowest_bit` gives the
first set bit, or 64, and `word &= word - 1` clears it. `load64` reads eight bytes, the first lowest.
"""

from typing import Any

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE
from bayesgen_kernels.genotypes.words import load64, lowest_bit, matches
from bayesgen_kernels.jit import jit, jit_inline

Text = Any

BAD_CALL, POLYPLOID, BAD_DOSAGE, BAD_PROBABILITIES = -1, -2, -3, -4
TAB, NEWLINE, RETURN, SPACE, HASH, PLUS, COMMA, MINUS, DOT, SLASH, ZERO, COLON, BAR, LETTER_E = b"\t\n\r #+,-./0:|e"

ONE = 1_000_000
DOSAGE_SLACK = 0.02
"""Imputation programs round, so a dosage may pass its bounds by this much."""
PROBABILITY_SLACK = 0.1
"""Rounded genotype probabilities may miss a sum of 1 by this much, and are then rescaled."""
_SLACK = round(DOSAGE_SLACK * ONE)
_NOT_A_NUMBER, _NO_VALUE = -2 * ONE, -3 * ONE


@jit_inline
def ends_field(byte: int) -> bool:
    """Say whether a byte ends a FORMAT field: a colon, or whitespace."""
    return (byte == COLON) | (byte <= SPACE)


@jit_inline
def dosage_byte(copies: int) -> int:
    """Round millionths of a copy to a dosage byte."""
    return np.uint32(copies * DOSAGE_UNIT + ONE // 2) // np.uint32(ONE)  # type: ignore[return-value]


@jit_inline
def field_start(text: Text, start: int, end: int, field: int) -> int:
    """Give the offset at which a cell's field begins, or `end` or beyond if the cell leaves it out."""
    colons, base = matches(text, start, COLON), start
    for _ in range(field):
        while colons == 0 and base < end - 64:
            base += 64
            colons = matches(text, base, COLON)
        start = base + lowest_bit(colons) + 1
        colons &= colons - 1
    return start


@jit_inline
def short_number(word: Any) -> tuple[int, int, int]:
    """Parse a digit with up to five decimals from eight bytes, without a branch.

    This gives its value, its length, and the byte after it. Without a first digit, the length is 0.
    """
    # XOR with "0" (0x30) turns a digit's character into its value.
    units = (word & 0xFF) ^ ZERO
    has_point = (word >> 8) & 0xFF == DOT
    digits = ((word >> 16) & 0xFFFFFFFFFFFF) ^ 0x303030303030
    # Adding 0x76 sets the top bit of any byte over 9. The first such byte ends the decimals.
    not_digits = ((digits + 0x767676767676) | digits) & 0x808080808080
    n_decimals = (lowest_bit(not_digits | 1 << 40) >> 3) * has_point
    digits &= (1 << 8 * n_decimals) - 1
    # Each two neighbouring digits become one number from 0 to 99, in 16 bits of its own.
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF
    value = units * ONE + (pairs & 0xFF) * 10_000 + ((pairs >> 16) & 0xFF) * 100 + (pairs >> 32)
    length = (1 + has_point + n_decimals) * (units <= 9)
    return value, length, (word >> 8 * length) & 0xFF


@jit
def _long_number(text: Text, at: int) -> tuple[int, int]:
    """Parse any decimal number, `.` or NaN, and give its value and the offset after it."""
    start, negative = at, text[at] == MINUS
    at += negative | (text[at] == PLUS)
    # Setting bit 32 makes a letter lower case.
    if text[at] | 32 == ord("n") and text[at + 1] | 32 == ord("a"):
        return _NO_VALUE, at + 2 + (text[at + 2] | 32 == ord("n"))
    value, scale, digits, has_point = 0.0, 1.0, 0, False
    while ZERO <= text[at] <= ZERO + 9 or (text[at] == DOT and not has_point):
        if text[at] == DOT:
            has_point = True
        else:
            value, digits = 10 * value + (text[at] - ZERO), digits + 1
            scale *= 0.1 if has_point else 1.0
        at += 1
    if digits == 0:
        return (_NO_VALUE if has_point and at == start + 1 else _NOT_A_NUMBER), at
    if text[at] | 32 == LETTER_E:
        step = 0.1 if text[at + 1] == MINUS else 10.0
        at += 1 + ((text[at + 1] == MINUS) | (text[at + 1] == PLUS))
        if not ZERO <= text[at] <= ZERO + 9:
            return _NOT_A_NUMBER, at
        exponent = 0
        while ZERO <= text[at] <= ZERO + 9:
            exponent, at = min(10 * exponent + (text[at] - ZERO), 400), at + 1
        for _ in range(exponent):
            scale *= step
    value *= scale * ONE
    if not value <= (_SLACK if negative else 3 * ONE):
        return _NOT_A_NUMBER, at
    return (0 if negative else int(value + 0.5)), at


@jit_inline
def _number(text: Text, at: int) -> tuple[int, int]:
    """Parse one entry of a comma-separated field, and give its value and the offset after it."""
    value, length, following = short_number(np.int64(load64(text, at)))
    if length and (ends_field(following) or following == COMMA):
        return value, at + length
    value, end = _long_number(text, at)
    return (value if ends_field(text[end]) or text[end] == COMMA else _NOT_A_NUMBER), end


@jit
def read_call(text: Text, at: int, allele: int, n_alts: int) -> tuple[int, int]:
    """Give a GT field's dosage byte for one allele, and its ploidy, which is 0 for a lone `.`."""
    ploidy = copies = 0
    missing = False
    # VCF 4.4 may give the first allele's phase too.
    at += (text[at] == SLASH) | (text[at] == BAR)
    while True:
        start, index = at, 0
        while ZERO <= text[at] <= ZERO + 9 and index <= n_alts:
            index, at = 10 * index + (text[at] - ZERO), at + 1
        if at == start and text[at] == DOT:
            missing, at = True, at + 1
        if at == start or index > n_alts:
            return BAD_CALL, 0
        ploidy, copies = ploidy + 1, copies + (index == allele)
        if text[at] != SLASH and text[at] != BAR:
            break
        at += 1
    if not ends_field(text[at]):
        return BAD_CALL, 0
    if ploidy > 2:
        return POLYPLOID, 0
    if missing:
        return MISSING_DOSAGE, 2 * (ploidy - 1)
    return copies * (3 - ploidy) * DOSAGE_UNIT, ploidy  # A haploid's count is doubled.


@jit
def read_dosage(text: Text, at: int, allele: int, n_alts: int, haploid: bool, has_call: bool) -> int:
    """Give a DS field's dosage byte for one ALT. A haploid's value runs from 0 to 1, and is doubled.

    A single value for several ALTs does not say which it counts, so it is passed over if the cell `has_call`.
    """
    copies, count = _NO_VALUE, 0
    while True:
        value, at = _number(text, at)
        if value == _NOT_A_NUMBER:
            return BAD_DOSAGE
        count += 1
        if count == allele:
            copies = value
        if text[at] != COMMA:
            break
        at += 1
    if count != n_alts:
        return MISSING_DOSAGE if count == 1 and (has_call or value == _NO_VALUE) else BAD_DOSAGE
    if copies == _NO_VALUE:
        return MISSING_DOSAGE
    copies *= 1 + haploid
    return int(dosage_byte(min(copies, 2 * ONE))) if copies <= 2 * ONE + _SLACK else BAD_DOSAGE


@jit
def read_probabilities(text: Text, at: int, allele: int, n_alts: int) -> int:
    """Give a GP field's expected dosage byte. It lists genotypes 00, 01, 11, 02 ..., or a haploid's alleles."""
    total = as_diploid = as_haploid = count = first = second = 0
    missing = False
    while True:
        value, at = _number(text, at)
        if value == _NOT_A_NUMBER:
            return BAD_PROBABILITIES
        missing |= value == _NO_VALUE
        total += value
        as_diploid += value * ((first == allele) + (second == allele))
        as_haploid += 2 * value * (count == allele)
        count += 1
        # Move to the two alleles of the next genotype.
        first, second = (0, second + 1) if first == second else (first + 1, second)
        if text[at] != COMMA:
            break
        at += 1
    if missing or total == 0:
        return MISSING_DOSAGE
    haploid = count == n_alts + 1
    if abs(total - ONE) > PROBABILITY_SLACK * ONE or not (haploid or count == (n_alts + 1) * (n_alts + 2) // 2):
        return BAD_PROBABILITIES
    return int((as_haploid if haploid else as_diploid) * DOSAGE_UNIT / total + 0.5)
