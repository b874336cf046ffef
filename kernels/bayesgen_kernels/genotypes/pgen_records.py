"""Dosage bytes from the records of biallelic variants in a `.pgen`, as PLINK 2's specification describes them.

A record has hard calls, then perhaps their phase, and then perhaps dosages that replace some of the calls. Its *type*
says how each is stored. A *difflist* is a list of samples, which may each have a call. Calls may be stored as a
difflist from those of a *base*, which is the latest variant that is not stored in that way.

Each function takes a record and an offset in it, and gives the offset after what it read, or -1 if the record is
unsound.
"""

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Ints
from bayesgen_kernels.genotypes.words import load8, load16, load32, load64, lowest_bit, popcount
from bayesgen_kernels.jit import jit, jit_inline

COMPRESSION_BITS, DOSAGE_BITS, MULTIALLELIC_BIT = 0x07, 0x60, 0x08
FROM_BASE, FROM_INVERTED_BASE = 2, 3
"""These kinds of compression are difflists from the base."""
SPARE_BYTES = 8
"""A buffer must go on for this many bytes after its last record, since whole words are read."""

_PLAIN, _TWO_VALUES, _RESERVED = 0, 1, 5
_PHASE_BIT, _PHASED_DOSAGE_BIT = 0x10, 0x80
_LISTED_DOSAGES, _ALL_DOSAGES = 0x20, 0x40
_GROUP = 64
_TWO_COPIES, _MISSING = 1 << 15, 0xFFFF
_OF_CODE = np.array([0, DOSAGE_UNIT, 2 * DOSAGE_UNIT, MISSING_DOSAGE], np.uint8)
_OF_BYTE = np.ascontiguousarray(_OF_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]).view(np.uint32).ravel()


@jit_inline
def _varint(record: Bytes, at: int) -> tuple[int, int]:
    """Read a number of seven bits to a byte, and give it and the next offset, which is past the end if it is cut."""
    value = 0
    for shift in range(0, 35, 7):
        if at >= record.size:
            break
        byte, at = int(np.int64(record[at])), at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    return 0, record.size + 1


@jit
def _difflist(record: Bytes, at: int, n: int, with_calls: bool, samples: Ints, out: Bytes) -> tuple[int, int]:
    """List a difflist's samples, and write any calls that it has into `out`. Give its length and the next offset."""
    length, at = _varint(record, at)
    width, n_groups = 1 + (n >= 1 << 8) + (n >= 1 << 16) + (n >= 1 << 24), -(-length // _GROUP)
    # Each group has its first sample and, but for the last, its size. The calls follow, and then the steps.
    firsts, calls = at, at + max(0, n_groups * (width + 1) - 1)
    at = calls + with_calls * ((length + 3) // 4)
    if length > n or at > record.size:
        return 0, -1
    sample = 0
    for k in range(length):
        if k % _GROUP:
            step, at = _varint(record, at)
            sample += step
        else:
            sample = int(np.int64(load32(record, firsts + k // _GROUP * width))) & ((1 << 8 * width) - 1)
        if sample >= n or at > record.size:
            return 0, -1
        samples[k] = sample
        if with_calls:
            out[sample] = _OF_CODE[(record[calls + k // 4] >> 2 * (k % 4)) & 3]
    return length, at


@jit
def _calls(record: Bytes, compression: int, base: Bytes, samples: Ints, out: Bytes) -> int:
    """Write a record's hard calls into `out`, which has room for whole bytes of the record."""
    n, at = samples.size, 0
    if compression == _PLAIN:
        at = (n + 3) // 4
        if at > record.size:
            return -1
        words = out.view(np.uint32)
        for k in range(at):
            words[k] = _OF_BYTE[load8(record, k)]
        return at
    if compression == _TWO_VALUES:
        at = 1 + (n + 7) // 8
        if at > record.size or (record[0] >> 2) + (record[0] & 3) > 3:
            return -1
        low = np.uint64(_OF_CODE[record[0] >> 2])
        rise, longs = np.uint64(_OF_CODE[(record[0] >> 2) + (record[0] & 3)]) - low, out.view(np.uint64)
        for k in range(at - 1):
            # Each of the byte's bits is moved to the bottom of a byte of its own.
            bits = np.uint64(load8(record, 1 + k)) * np.uint64(0x0101010101010101) & np.uint64(0x8040201008040201)
            ones = (bits + np.uint64(0x7F7F7F7F7F7F7F7F)) >> np.uint64(7) & np.uint64(0x0101010101010101)
            longs[k] = ones * rise + low * np.uint64(0x0101010101010101)
    elif compression in (FROM_BASE, FROM_INVERTED_BASE):
        for i in range(n):
            out[i] = base[i]
    elif compression == _RESERVED:
        return -1
    else:
        out[:] = _OF_CODE[compression & 3]
    at = _difflist(record, at, n, True, samples, out)[1]
    if compression == FROM_INVERTED_BASE:
        for i in range(n):
            out[i] = out[i] if out[i] == MISSING_DOSAGE else np.uint8(2 * DOSAGE_UNIT - out[i])
    return at


@jit
def _skip_phase(record: Bytes, at: int, calls: Bytes) -> int:
    """Step over a bit for each heterozygote. If the first bit is set, those mark the ones that have a further bit."""
    n_bits = 1
    for i in range(calls.size):
        n_bits += calls[i] == DOSAGE_UNIT
    end = at + (n_bits + 7) // 8
    if end > record.size:
        return -1
    n_phased = -1
    for k in range(at, end):
        n_phased += popcount(np.uint64(record[k]))
    return end + (n_phased + 7) // 8 if record[at] & 1 else end


@jit_inline
def _dosage(record: Bytes, at: int) -> np.uint32:
    """Round a stored dosage to a dosage byte."""
    stored = np.uint32(load16(record, at))
    rounded = np.uint32(min(stored, np.uint32(_TWO_COPIES)) * DOSAGE_UNIT + _TWO_COPIES // 4) >> 14
    return np.uint32(MISSING_DOSAGE if stored == _MISSING else rounded)


@jit
def _dosages(record: Bytes, at: int, kind: int, samples: Ints, out: Bytes) -> int:
    """Overwrite the calls in `out` with the record's dosages."""
    n = out.size
    if kind == _ALL_DOSAGES:
        if at + 2 * n > record.size:
            return -1
        for i in range(n):
            out[i] = _dosage(record, at + 2 * i)
        return at + 2 * n
    if kind == _LISTED_DOSAGES:
        length, at = _difflist(record, at, n, False, samples, out)
        if at < 0 or at + 2 * length > record.size:
            return -1
        for k in range(length):
            out[samples[k]] = _dosage(record, at + 2 * k)
        return at + 2 * length
    marks, at = at, at + (n + 7) // 8
    for first in range(0, n, 64):
        if at > record.size:
            return -1
        word = load64(record, marks + first // 8) & (~np.uint64(0) >> np.uint64(max(0, first + 64 - n)))
        if at + 2 * popcount(word) > record.size:
            return -1
        while word:
            out[np.uint64(first + lowest_bit(word))] = _dosage(record, at)
            word, at = word & (word - np.uint64(1)), at + 2
    return at


@jit
def decode_records(data: Bytes, starts: Ints, types: Bytes, wanted: Ints, bases: Ints, out: Bytes) -> bool:
    """Fill a row of `out` for each `wanted` record, and tell whether all were sound.

    Record k is `data[starts[k] : starts[k + 1]]`. `bases` has each wanted record's base, which may be itself.
    """
    n = out.shape[1]
    base, calls = np.zeros((n + 7) // 8 * 8, np.uint8), np.zeros((n + 7) // 8 * 8, np.uint8)
    samples, held, base_end = np.empty(n, np.int64), -1, 0
    for row in range(wanted.size):
        k = wanted[row]
        if held != bases[row]:
            held = bases[row]
            base_end = _calls(
                data[starts[held] : starts[held + 1]], types[held] & COMPRESSION_BITS, base, samples, base
            )
        record, at, source = data[starts[k] : starts[k + 1]], base_end, base
        if at >= 0 and k != held:
            at, source = _calls(record, types[k] & COMPRESSION_BITS, base, samples, calls), calls
        dosages = out[row]
        for i in range(n):
            dosages[i] = source[i]
        if at >= 0 and types[k] & DOSAGE_BITS:
            at = _skip_phase(record, at, dosages) if types[k] & _PHASE_BIT else at
            at = _dosages(record, at, types[k] & DOSAGE_BITS, samples, dosages) if at >= 0 else at
        # Phase is all that may be left unread.
        if at < 0 or (at != record.size and not types[k] & (_PHASE_BIT | _PHASED_DOSAGE_BIT)):
            return False
    return True
