"""The data lines of a VCF as rows of dosage bytes, one row for each ALT.

A dosage byte is `DOSAGE_UNIT` times the ALT's count, or `MISSING_DOSAGE`. The usual cells, which are diploid calls
and short dosages, are read here without branches, and `vcf_cells` reads every other. Throughout, `at` is an offset into
`text`, `allele` numbers the ALTs from 1, and `gt`, `ds` and `gp` are those fields' places in FORMAT, or -1.

A *cell* is one sample's fields: GT is the call, DS the dosage and GP the genotype probabilities. `field_mask` has a bit
for each of those that may be used. `matches(text, at, byte)` gives a word whose bit k is set if the byte at `at` + k is
that one, `lowest_bit` finds the first such bit, and `hits &= hits - 1` clears it. `load32` and `load64` read four and
eight bytes, the first lowest. XOR with `ZERO` turns a digit's character into its value.
"""

from typing import Any

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bools, Bytes, Ints
from bayesgen_kernels.genotypes.vcf_cells import (
    BAR,
    COLON,
    COMMA,
    DOT,
    HASH,
    NEWLINE,
    ONE,
    SLASH,
    SPACE,
    TAB,
    ZERO,
    Text,
    dosage_byte,
    ends_field,
    field_start,
    read_call,
    read_dosage,
    read_probabilities,
    short_number,
)
from bayesgen_kernels.genotypes.words import SEARCH_BYTES, load32, load64, lowest_bit, matches, pointer, popcount
from bayesgen_kernels.jit import jit_borrowing, jit_inline

Pointer = Any

DONE, FULL = 0, 1
BAD_COLUMNS, BAD_POSITION, SECOND_HEADER, TOO_MANY_ALTS = -5, -6, -7, -8
MAX_ALTS = 255
SCRATCH_PADDING = 20
"""The scratch rows have this many entries beyond the samples, for the fixed columns and `_index_cells`' overrun."""
FIELDS = ("GT", "DS", "GP")
"""The FORMAT fields that can be read. A set of them is an integer with a bit for each."""
_GT, _DS, _GP = (int.from_bytes(name.encode(), "little") for name in FIELDS)
_GT_BIT, _DS_BIT, _GP_BIT = 1, 2, 4
_FIXED_COLUMNS = 9
_END = int.from_bytes(b"END=", "little")
_SEMICOLON, _LESS_THAN = b";<"


@jit_inline
def _find(text: Text, at: int, end: int, byte: int) -> int:
    """Give the offset of the first `byte` from `at`, or `end`."""
    while at < end:
        hits = matches(text, at, byte)
        if hits:
            return min(at + lowest_bit(hits), end)
        at += SEARCH_BYTES
    return end


@jit_inline
def _count(text: Text, start: int, end: int, lowest: int, highest: int) -> int:
    """Count the bytes of `text[start:end]` whose values lie from `lowest` to `highest`."""
    count = 0
    for at in range(start, end):
        count += lowest <= text[at] <= highest
    return count


@jit_borrowing
def _index_cells(text: Text, start: int, end: int, tabs: Pointer, n: int) -> bool:
    """Find the tabs, so that cell i is between `tabs[i]` and `tabs[i + 1]`. Give False unless there are n cells."""
    tabs[0], count = start - 1, 1
    for at in range(start, end, SEARCH_BYTES):
        hits = matches(text, at, TAB)
        if end - at < SEARCH_BYTES:
            hits &= (1 << (end - at)) - 1
        place, count = count, count + popcount(hits)
        if count > n:
            return False
        # Eight at a time, wanted or not: a loop that ends at the last tab is mispredicted.
        while place < count:
            for k in range(8):
                tabs[place + k] = at + lowest_bit(hits)
                hits &= hits - 1
            place += 8
    tabs[count] = end
    return count == n


@jit_inline
def _short_call(word: int, allele: int, n_alts: int) -> tuple[int, bool]:
    """Give the dosage byte of three bytes such as `0|1`, and whether they have that form."""
    first, middle, second = np.uint8(word ^ ZERO), np.uint8(word >> 8), np.uint8((word >> 16) ^ ZERO)
    max_allele, counted = np.uint8(min(n_alts, 9)), np.uint8(min(allele, 10))
    first_missing, second_missing = first == DOT ^ ZERO, second == DOT ^ ZERO
    valid = (first_missing | (first <= max_allele)) & (second_missing | (second <= max_allele))
    copies = (DOSAGE_UNIT if first == counted else 0) + (DOSAGE_UNIT if second == counted else 0)
    return MISSING_DOSAGE if first_missing | second_missing else copies, valid & ((middle == SLASH) | (middle == BAR))


@jit_borrowing
def _read_fixed_width_calls(text: Text, start: int, allele: int, n_alts: int, row: Bytes) -> bool:
    """Read a line whose cells all take four bytes, as in `0|1<tab>`. Give False if any cell is not of that form."""
    valid = True
    for i in range(row.size - 1):
        word = load32(text, start + 4 * i)
        row[i], is_short = _short_call(word, allele, n_alts)
        valid &= is_short & (np.uint8(word >> 24) == TAB)
    row[row.size - 1], is_short = _short_call(load32(text, start + 4 * (row.size - 1)), allele, n_alts)
    return valid & is_short


@jit_inline
def _find_call(text: Text, start: int, end: int, gt: int, allele: int, n_alts: int) -> tuple[int, int]:
    """Give a cell's dosage byte and ploidy from GT, which is field number `gt`."""
    at = field_start(text, start, end, gt)
    if gt < 0 or (gt > 0 and at >= end):
        return MISSING_DOSAGE, 2
    return read_call(text, at, allele, n_alts)


@jit_inline
def _find_dosage(
    text: Text, start: int, end: int, ds: int, gp: int, allele: int, n_alts: int, haploid: bool, has_call: bool
) -> int:
    """Give a cell's dosage byte from DS, or else from GP."""
    value, at = MISSING_DOSAGE, field_start(text, start, end, ds)
    if ds == 0 or (ds > 0 and at < end):
        value = read_dosage(text, at, allele, n_alts, haploid, has_call)
    if value == MISSING_DOSAGE and gp >= 0:
        at = field_start(text, start, end, gp)
        if gp == 0 or at < end:
            value = read_probabilities(text, at, allele, n_alts)
    return value


@jit_borrowing
def _lowest_ploidy(text: Text, tabs: Pointer, n: int, gt: int, n_alts: int) -> int:
    """Give 1 if any call of the line is haploid, and else 2."""
    for i in range(n):
        if _find_call(text, tabs[i] + 1, tabs[i + 1], gt, n_alts, n_alts)[1] == 1:
            return 1
    return 2


@jit_borrowing
def _read_usual_cells(
    text: Text,
    tabs: Pointer,
    gt: int,
    ds: int,
    gp: int,
    allele: int,
    n_alts: int,
    row: Bytes,
    words: Ints,
    is_read: Bools,
) -> bool:
    """Read the diploid cells of a line of calls or of short dosages, mark them in `is_read`, and say if all were read.

    The bytes that matter are first copied side by side into `words`, so that the arithmetic runs on vectors.
    """
    n, has_calls = row.size, gt == 0
    # A usual line has DS for one ALT, with any GT first; or else it has GT first, and no GP.
    is_usual = (gt <= 0 and n_alts == 1) if ds >= 0 else (has_calls and gp < 0)
    if not is_usual:
        for i in range(n):
            is_read[i] = False
        return False
    for i in range(n):
        words[i] = load32(text, tabs[i] + 1)
    n_read = 0
    for i in range(n):
        row[i], is_short = _short_call(words[i], allele, n_alts)
        is_read[i] = (is_short & ends_field(np.uint8(words[i] >> 24))) | (not has_calls)  # type: ignore[arg-type]
    if ds >= 0:
        for i in range(n):
            start, end = tabs[i] + 1, tabs[i + 1]
            words[i] = load64(text, min(field_start(text, start, end, ds), end))
        for i in range(n):
            copies, length, following = short_number(words[i])
            row[i] = dosage_byte(copies)
            is_read[i] &= (length > 0) & ends_field(following) & (copies <= 2 * ONE)
    for i in range(n):
        n_read += is_read[i]
    return n_read == n


@jit_borrowing
def _read_other_cells(
    text: Text,
    tabs: Pointer,
    gt: int,
    ds: int,
    gp: int,
    field_mask: int,
    allele: int,
    n_alts: int,
    row: Bytes,
    is_read: Bools,
) -> tuple[int, int]:
    """Read the cells not yet marked in `is_read`, each from the first that it has of DS, GP and GT.

    `gt`, `ds` and `gp` are places in FORMAT, or -1. This returns a fault and its sample, or `DONE`.
    """
    usual_ploidy = 0
    for i in range(row.size):
        if is_read[i]:
            continue
        start, end = tabs[i] + 1, tabs[i + 1]
        word = load32(text, start)
        value, is_short = _short_call(word, allele, n_alts)
        is_short &= ends_field(word >> 24)
        value, ploidy = (value, 2) if is_short and gt == 0 else _find_call(text, start, end, gt, allele, n_alts)
        # A lone `.` is how haploids are left uncalled, and also how some programs write any missing call.
        if ploidy == 0 and ds >= 0:
            if usual_ploidy == 0:
                usual_ploidy = _lowest_ploidy(text, tabs, row.size, gt, n_alts)
            ploidy = usual_ploidy
        if value >= 0:
            use_calls = field_mask & _GT_BIT > 0
            dosage = _find_dosage(text, start, end, ds, gp, allele, n_alts, ploidy == 1, gt >= 0 and use_calls)
            value = value if dosage == MISSING_DOSAGE and use_calls else dosage
        if value < 0:
            return value, i
        row[i] = value
    return DONE, 0


@jit_borrowing
def _read_format(text: Text, at: int, end: int, field_mask: int) -> tuple[int, int, int]:
    """Give the places of GT, DS and GP in FORMAT, or -1. GT is found even if unwanted, as it gives the ploidy."""
    gt = ds = gp = -1
    field = 0
    while at < end:
        stop = _find(text, at, end, COLON)
        name = load32(text, at) & 0xFFFF if stop == at + 2 else 0
        gt = field if name == _GT else gt
        ds = field if name == _DS and field_mask & _DS_BIT else ds
        gp = field if name == _GP and field_mask & _GP_BIT else gp
        at, field = stop + 1, field + 1
    return gt, ds, gp


@jit_borrowing
def _find_end(text: Text, at: int, end: int) -> tuple[int, int]:
    """Give where the value of END starts and stops in an INFO column. The two are equal if there is none."""
    while at < end:
        stop = _find(text, at, end, _SEMICOLON)
        if load32(text, at) == _END:
            return at + 4, stop
        at = stop + 1
    return 0, 0


@jit_borrowing
def _copy(text: Text, start: int, end: int, labels: Pointer, at: int) -> int:
    """Copy `text[start:end]` and a tab into `labels` at position `at`, and return the position after them."""
    for k in range(end - start):
        labels[at + k] = text[start + k]
    labels[at + end - start] = TAB
    return at + end - start + 1


@jit_borrowing
def read_lines(
    lines: Bytes, start: int, size: int, field_mask: int, rows: Bytes, labels: Bytes, scratch: Ints, is_read: Bools
) -> tuple[int, int, int, int, int, int]:
    """Fill `rows` from `lines[start:size]`, and `labels` with a line `CHROM POS ID REF ALT END FIELD` for each.

    END is empty unless ALT is symbolic or absent. FIELD counts from 1 in `FIELDS`, and is 0 for a line with none of
    those in `field_mask`. `scratch` has two rows; they and `is_read` have `SCRATCH_PADDING` more entries than there are
    samples.

    It returns the outcome, where the first unread line starts, the lines read, the rows and label bytes written, and
    the sample at fault. The outcome is `DONE`, `FULL` if the output arrays have no more room, or a negative error code.
    """
    text, out, n = pointer(lines), pointer(labels), rows.shape[1]
    columns, tabs = pointer(scratch), pointer(scratch[0, _FIXED_COLUMNS:])
    outcome = DONE
    n_lines = n_rows = n_bytes = sample = 0
    while start < size and outcome == DONE:
        newline = end = _find(text, start, size, NEWLINE)
        while end > start and text[end - 1] <= SPACE:
            end -= 1
        if end > start:
            # `columns[k]` is the tab that ends column k: 0 CHROM, 1 POS, 2 ID, 3 REF, 4 ALT, 7 INFO and 8 FORMAT.
            at = start
            for k in range(_FIXED_COLUMNS):
                columns[k] = _find(text, at, end, TAB)
                at = columns[k] + 1
            n_alts = 1 + _count(text, columns[3], columns[4], COMMA, COMMA)
            digits = _count(text, columns[0] + 1, columns[1], ZERO, ZERO + 9)
            end_from = end_to = 0
            if at <= end and text[columns[3] + 1] in (_LESS_THAN, DOT):
                end_from, end_to = _find_end(text, columns[6] + 1, columns[7])
            label_bytes = columns[4] - start + end_to - end_from + 4
            if text[start] == HASH:
                outcome = SECOND_HEADER
            elif at > end:
                outcome = BAD_COLUMNS
            elif not 0 < digits == columns[1] - columns[0] - 1 <= 18:
                outcome = BAD_POSITION
            elif n_alts > MAX_ALTS:
                outcome = TOO_MANY_ALTS
            elif n_rows + n_alts > len(rows) or n_bytes + n_alts * label_bytes > labels.size:
                outcome = FULL
            if outcome != DONE:
                break

            gt, ds, gp = _read_format(text, columns[7] + 1, columns[8], field_mask)
            if ds >= 0:
                field = 2
            elif gp >= 0:
                field = 3
            else:
                field = 1 if gt >= 0 and field_mask & _GT_BIT else 0
            gt = gt if field else -1
            fixed_width = field == 1 and gt == 0 and end - at == 4 * n - 1
            alt, indexed = columns[3] + 1, False
            for allele in range(1, n_alts + 1):
                row = rows[n_rows]
                if not (fixed_width and _read_fixed_width_calls(text, at, allele, n_alts, row)):
                    indexed = indexed or _index_cells(text, at, end, tabs, n)
                    if not indexed:
                        outcome = BAD_COLUMNS
                        break
                    if not _read_usual_cells(text, tabs, gt, ds, gp, allele, n_alts, row, scratch[1], is_read):
                        outcome, sample = _read_other_cells(
                            text, tabs, gt, ds, gp, field_mask, allele, n_alts, row, is_read
                        )
                    if outcome != DONE:
                        break
                alt_end = _find(text, alt, columns[4], COMMA)
                # The label is the line up to REF, this ALT, the value of END, and the number of the field that was
                # read.
                n_bytes = _copy(text, alt, alt_end, out, _copy(text, start, columns[3], out, n_bytes))
                n_bytes = _copy(text, end_from, end_to, out, n_bytes)
                out[n_bytes], out[n_bytes + 1] = ZERO + field, NEWLINE
                alt, n_rows, n_bytes = alt_end + 1, n_rows + 1, n_bytes + 2
        if outcome == DONE:
            start, n_lines = newline + 1, n_lines + 1
    return outcome, start, n_lines, n_rows, n_bytes, sample
