"""Subsetting, counting and unpacking stored genotypes, which have a row for each variant.

Calls take 2 bits each, low bits first, as in a PLINK `.bed`: codes 0, 1, 2 and 3 are 2 copies, missing, 1 copy and
none. Dosages take a byte each: `DOSAGE_UNIT` per copy, or `MISSING_DOSAGE`. A word is 64 bits, or 32 calls.

Each public function picks a kernel, so that a run compiles only those that its data need.

`load8`, `load32` and `load64` read so many bits at an offset in bytes from the start of an array, whatever its shape.
"""

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints, Singles, read_only, row_bytes
from bayesgen_kernels.genotypes.words import CALLS_PER_LOOK_UP, load8, load32, load64, look_up, popcount
from bayesgen_kernels.jit import jit
from bayesgen_kernels.simd import VECTOR_BYTES

Words = NDArray[np.uint64]

_LOW_BITS = np.uint64(0x5555555555555555)
_ONE = np.uint64(1)
_CALLS_PER_WORD = 32
# A byte shuffle works within blocks of this many bytes.
_BLOCK = 16
# Within a word, a call moves by at most 31 places, which has five binary digits.
_SHIFT_STEPS = 5
# Squares of this many dosage bytes fit in 32 bits, which doubles the vector lanes.
_DOSAGES_PER_SUM = 1 << 15


def select_samples(rows: Bytes, dosages: bool, samples: Ints) -> Bytes:
    """Give rows of dosages or calls with only `samples`, in that order."""
    if not dosages:
        return select_calls(rows, samples)
    if not (samples.size and (samples[1:] > samples[:-1]).all()):
        return rows.take(samples, axis=1)
    n_blocks = -(-rows.shape[1] // VECTOR_BYTES) * VECTOR_BYTES // _BLOCK
    picks, starts = np.zeros(n_blocks * _BLOCK, np.uint8), np.zeros(n_blocks + 1, np.int64)
    _plan_shuffles(np.array(samples, np.int64), picks, starts)
    selected = np.empty(len(rows) * samples.size + VECTOR_BYTES, np.uint8)
    _compact_dosages(read_only(rows), picks, starts, np.zeros(picks.size + VECTOR_BYTES, np.uint8), selected)
    return selected[: len(rows) * samples.size].reshape(len(rows), samples.size)


@jit
def _plan_shuffles(samples: Ints, picks: Bytes, starts: Ints) -> None:
    """For each block of dosages, list the places of those that are kept, and count the kept ones before it."""
    for sample in samples:
        block = sample // _BLOCK
        picks[block * _BLOCK + starts[block + 1]] = sample % _BLOCK
        starts[block + 1] += 1
    for block in range(starts.size - 1):
        starts[block + 1] += starts[block]


@jit
def _compact_dosages(rows: Bytes, picks: Bytes, starts: Ints, shuffled: Bytes, selected: Bytes) -> None:
    """Keep an ascending subset of dosages: move each block's to its start, and then lay the blocks end to end."""
    width = rows.shape[1]
    whole = width - width % VECTOR_BYTES
    for j in range(rows.shape[0]):
        for k in range(0, whole, VECTOR_BYTES):
            simd.store(shuffled, k, simd.look_up(simd.load(rows, j * width + k), simd.load(picks, k)))
        for k in range(whole, width):
            shuffled[k] = rows[j, k - k % _BLOCK + picks[k]]
        # Each store writes past the block's kept dosages, where the next one overwrites it.
        for block in range(starts.size - 1):
            simd.store(selected, j * starts[-1] + starts[block], simd.load_repeated(shuffled, block * _BLOCK, _BLOCK))


def select_calls(rows: Bytes, samples: Ints) -> Bytes:
    """Give rows of calls with only `samples`, in that order."""
    samples = np.array(samples, np.int64)
    selected = np.empty((len(rows), row_bytes(samples.size, False)), np.uint8)
    if samples.size and (samples[1:] > samples[:-1]).all():
        words = int(samples[-1]) // _CALLS_PER_WORD + 1
        masks, counts = np.zeros((_SHIFT_STEPS + 1, words), np.uint64), np.zeros(words, np.uint64)
        _plan_compaction(samples, masks, counts)
        source, target = np.zeros((2, words + 1), np.uint64)
        _compact_calls(read_only(rows), masks, counts, source, source.view(np.uint8), target, selected)
    else:
        padded = np.pad(samples, (0, -samples.size % 4))
        _gather(read_only(rows), padded >> 2, (padded & 3) * 2, selected)
    return selected


@jit
def _plan_compaction(samples: Ints, masks: Words, counts: Words) -> None:
    """Plan the compression of each word: a kept call moves down by one binary digit of its distance at each step.

    `masks[step]` marks the calls that move in a step, and `masks[-1]` those kept; `counts` are the bits kept.
    """
    word, rank = -1, 0
    for sample in samples:
        rank = rank + 1 if sample >> 5 == word else 0
        # A kept call moves from its place in its word to its rank among that word's kept calls.
        word, place = sample >> 5, sample & 31
        distance = place - rank
        masks[_SHIFT_STEPS, word] |= np.uint64(3 << (2 * place))
        counts[word] = 2 * rank + 2
        for step in range(_SHIFT_STEPS):
            masks[step, word] |= np.uint64((3 * ((distance >> step) & 1)) << (2 * place))
            place -= distance & (1 << step)


@jit
def _compact_calls(
    rows: Bytes, masks: Words, counts: Words, source: Words, source_bytes: Bytes, target: Words, selected: Bytes
) -> None:
    """Keep an ascending subset of calls. The masks do the work of x86's `pext`, which ARM lacks."""
    for j in range(rows.shape[0]):
        for k in range(min(rows.shape[1], source_bytes.size)):
            source_bytes[k] = rows[j, k]
        for w in range(counts.size):
            word = source[w] & masks[_SHIFT_STEPS, w]
            for step in range(_SHIFT_STEPS):
                moving = word & masks[step, w]
                word = (word ^ moving) | (moving >> np.uint64(2 << step))
            source[w] = word
        # Each word's kept calls now lie at its low end. Concatenate those runs of bits into `target`.
        pending = filled = np.uint64(0)
        for w in range(counts.size):
            word, used = source[w], filled & np.uint64(63)
            pending |= word << used
            target[filled >> np.uint64(6)] = pending
            filled += counts[w]
            overflow = (word >> _ONE) >> (np.uint64(63) - used)
            pending = overflow if used + counts[w] >= np.uint64(64) else pending
        target[filled >> np.uint64(6)] = pending
        for k in range(selected.shape[1]):
            selected[j, k] = load8(target, k)


@jit
def _gather(rows: Bytes, places: Ints, shifts: Ints, selected: Bytes) -> None:
    """Copy calls one by one, for samples in any order.

    For each sample, `places` is the byte of a row that holds its call, and `shifts` is the call's first bit there.
    """
    for j in range(rows.shape[0]):
        start = j * rows.shape[1]
        for k in range(selected.shape[1]):
            byte = 0
            for i in range(4):
                byte |= ((load8(rows, start + places[4 * k + i]) >> shifts[4 * k + i]) & 3) << (2 * i)
            selected[j, k] = byte


def tally(rows: Bytes, n_samples: int, dosages: bool) -> Ints:
    """Give three columns for each row: the samples called, and the sum and sum of squares of their dosage bytes."""
    totals = np.zeros((len(rows), 3), np.int64)
    (_tally_dosages if dosages else _tally_calls)(read_only(rows), int(n_samples), totals)
    return totals


@jit
def _tally_calls(rows: Bytes, n_samples: int, totals: Ints) -> None:
    """Fill `totals` as `tally` describes, for 2-bit calls, by counting the set bits of 32 calls at a time."""
    words = n_samples // _CALLS_PER_WORD
    for j in range(rows.shape[0]):
        start = j * rows.shape[1]
        partial_word = np.uint64(0)
        for k in range(8 * words, (n_samples + 3) // 4):
            partial_word |= np.uint64(load8(rows, start + k)) << np.uint64(8 * (k & 7))
        partial_word &= (_ONE << np.uint64(2 * (n_samples % _CALLS_PER_WORD))) - _ONE
        # Count all set bits, the calls with the low bit set (codes 1 and 3), and those with both set (code 3).
        bits = popcount(partial_word)
        low = popcount(partial_word & _LOW_BITS)
        both = popcount(partial_word & (partial_word >> _ONE) & _LOW_BITS)
        for w in range(words):
            word = load64(rows, start + 8 * w)
            bits += popcount(word)
            low += popcount(word & _LOW_BITS)
            both += popcount(word & (word >> _ONE) & _LOW_BITS)
        called = n_samples - (low - both)
        n_heterozygous = bits - low - both
        n_homozygous = called - n_heterozygous - both
        totals[j, 0] = called
        totals[j, 1] = (n_heterozygous + 2 * n_homozygous) * DOSAGE_UNIT
        totals[j, 2] = (n_heterozygous + 4 * n_homozygous) * DOSAGE_UNIT**2


@jit
def _tally_dosages(rows: Bytes, n_samples: int, totals: Ints) -> None:
    """Add to `totals` the sums that `tally` describes, for rows of dosage bytes."""
    for j in range(rows.shape[0]):
        for first in range(0, n_samples, _DOSAGES_PER_SUM):
            size, start = min(_DOSAGES_PER_SUM, n_samples - first), j * rows.shape[1] + first
            missing = total = squares = np.uint32(0)
            for i in range(size):
                value = load8(rows, start + i)
                missing = np.uint32(missing + np.uint32(value == MISSING_DOSAGE))
                total = np.uint32(total + value)
                squares = np.uint32(squares + value * value)
            totals[j, 0] += size - np.int64(missing)
            totals[j, 1] += np.int64(total) - np.int64(missing) * MISSING_DOSAGE
            totals[j, 2] += np.int64(squares) - np.int64(missing) * MISSING_DOSAGE**2


def count_missing(rows: Bytes, n_samples: int, dosages: bool) -> Ints:
    """Count, for each sample, the rows in which it is missing."""
    if dosages:
        return (rows == MISSING_DOSAGE).sum(axis=0, dtype=np.int32).astype(np.int64)
    counts = np.zeros((4, rows.shape[1]), np.int32)
    _count_missing_calls(read_only(rows), counts)
    return counts.T.ravel()[:n_samples].astype(np.int64)


@jit
def _count_missing_calls(rows: Bytes, counts: NDArray[np.int32]) -> None:
    """Add each sample's missing calls to `counts`, in which sample 4 k + i has the cell [i, k]."""
    for j in range(rows.shape[0]):
        for place in range(4):
            mask, missing = np.uint8(3 << 2 * place), np.uint8(1 << 2 * place)
            for k in range(rows.shape[1]):
                counts[place, k] += np.uint8(rows[j, k] & mask) == missing


def unpack_centred(rows: Bytes, dosages: bool, centre: Floats, missing: float, out: Singles | Floats) -> None:
    """Fill `out` (variants by samples) with allele counts less `centre`, or with `missing`."""
    centre = np.asarray(centre, np.float64)
    if dosages:
        _unpack_dosages(read_only(rows), centre, float(missing), out)
    elif not out.flags.c_contiguous:
        contiguous = np.empty(out.shape, out.dtype)
        unpack_centred(rows, dosages, centre, missing, contiguous)  # type: ignore[arg-type]
        out[:] = contiguous
    else:
        values = (np.array([2.0, 0, 1, 0]) - centre[:, None]).astype(out.dtype)
        values[:, 1] = missing
        _unpack_calls(read_only(rows), values, out)


@jit
def _unpack_calls(rows: Bytes, values: Singles | Floats, out: Singles | Floats) -> None:
    """Fill `out` with `values[j, code]` for each call of row j."""
    for j in range(rows.shape[0]):
        start, row = j * rows.shape[1], out[j]
        table = (values[j, 0], values[j, 1], values[j, 2], values[j, 3])
        n_groups = row.size // CALLS_PER_LOOK_UP
        for k in range(n_groups):
            look_up(row, CALLS_PER_LOOK_UP * k, load32(rows, start + 4 * k), table)
        for i in range(CALLS_PER_LOOK_UP * n_groups, row.size):
            row[i] = values[j, (load8(rows, start + (i >> 2)) >> (2 * (i & 3))) & 3]


@jit
def _unpack_dosages(rows: Bytes, centre: Floats, missing: float, out: Singles | Floats) -> None:
    """Write each dosage less its variant's `centre` into `out`, and `missing` where there is no dosage."""
    for j in range(rows.shape[0]):
        mean = centre[j]
        for i in range(out.shape[1]):
            value = rows[j, i]
            out[j, i] = missing if value == MISSING_DOSAGE else value * (1 / DOSAGE_UNIT) - mean
