"""X'v and Xb for a block of centred markers, by integer dot products.

Genotypes become dosage bytes through a per-marker table, which is also how a missing call takes the mean. The other
factor is rounded to 14 bits of its largest value and split into two 7-bit *digits*. One instruction then does up to
64 multiplications, and the rounding error is about 1e-4 of a typical value.

`tiles.py` defines the layout: a *tile* is 256 samples of one marker, in four *planes* of 64, and a *quad* is four
markers whose tiles alternate in memory. A *step* is the value of 1 in the rounded vector, and the *peak* is the largest
absolute value of the weighted vector, which sets the step.

A *dosage byte* is an allele count times `DOSAGE_UNIT`. In `Tiles`, `data` holds the genotypes as such bytes or as 2-bit
calls, `values` each marker's dosage byte for each 2-bit code, and `centre` its mean dosage byte.

A `Vector` is one SIMD register, whose elements are its *lanes*. `dot_bytes(sums, x, d)` adds to each 32-bit lane of
`sums` the dot product of its four bytes of x and of d. `look_up(table, i)` replaces each byte of i by that entry of a
16-byte table. `interleave` alternates the elements of the lower or upper halves of two vectors, `narrow` packs two
vectors into one of half-width integers, and `view` reads the same bits as another type. `look_up`, `interleave` and
`narrow` work within each 16-byte block of a register.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int8, int16, int32, uint8, uint64
from numpy.typing import NDArray

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes, Ints, Singles, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression.tiles import TILE, Tiles
from bayesgen_kernels.simd import VECTOR_BYTES, Vector, dot_bytes, interleave, load, look_up, view

MAX_BLOCK = 128
_MAX_STEPS = 64 * 128 - 65
"""The largest value whose two digits both lie within ±64."""
_ROUNDER = 1.5 * 2**23
"""Adding this to a float32 leaves its nearest integer in the low bits."""
_ROUNDER_BITS = int(float32(_ROUNDER).view(int32))
_MAX_WEIGHT_RATIO = 8
"""If a record's weight is over this many times the median, a second row of digits is used."""
_REFINEMENT = 16_000
"""One step of the first row of digits is this many steps of the second."""
_TILES_PER_FLUSH = 1024
"""32-bit sums cannot overflow within this many tiles."""

Digits = NDArray[int8]
Four = tuple[Vector, Vector, Vector, Vector]


class Scratch(NamedTuple):
    """One thread's working memory."""

    digits: Digits
    """This is a rounded vector over samples, as 64 high digits and 64 low per plane. A second row refines the first."""
    starts: Ints
    """This is where each of the markers being subtracted begins in the data."""
    values: Bytes
    """These are those markers' dosage bytes for each 2-bit code."""
    factors: Digits
    """These are their multipliers, as four high digits and four low ones for each four markers."""
    ones: Singles


def digit_rows(weights: Singles) -> int:
    """Choose one row of digits, or two if a few heavy records would leave the others too few bits."""
    return 2 if weights.max() > _MAX_WEIGHT_RATIO * np.median(weights[weights > 0]) else 1


def make_scratch(n_slots: int, rows: int) -> Scratch:
    """Allocate one thread's working memory for vectors of `n_slots`."""
    return Scratch(
        aligned_zeros((rows, 2 * n_slots), int8),
        np.zeros(MAX_BLOCK + 4, np.int64),
        np.zeros((MAX_BLOCK + 4, 4), uint8),
        np.zeros(2 * MAX_BLOCK + 8, int8),
        np.ones(MAX_BLOCK, float32),
    )


@jit_inline
def _peak(maximum: Vector, values: Vector) -> Vector:
    """Update a running maximum of absolute values, which is held as the bits of a float32 in each lane."""
    # Without their signs, floats order as integers do, and NaN comes out on top.
    return simd.maximum(maximum, view(values, int32) & 0x7FFFFFFF)


@jit_borrowing
def peak_of(vector: Singles, weights: Singles) -> float:
    """Give the largest absolute value of the weighted vector."""
    peak = simd.splat(0, int32)
    for i in range(0, vector.size, VECTOR_BYTES // 4):
        peak = _peak(peak, load(vector, i) * load(weights, i))
    return float(int32(simd.largest(peak)).view(float32))


@jit_inline
def _rounded(vector: Singles, weights: Singles, i: int, scale: float32, row: int) -> Vector:
    """Round weighted values to whole steps. The low bits hold the steps plus 64, which centres the low digit."""
    steps = load(vector, i) * load(weights, i) * scale
    if row:
        # The second row rounds what the first row's rounding left over.
        steps = (steps - simd.to_float(view(steps + (_ROUNDER + 64), int32) - (_ROUNDER_BITS + 64))) * _REFINEMENT
    return view(steps + (_ROUNDER + 64), int32)


@jit_borrowing
def quantise(vector: Singles, weights: Singles, peak: float, digits: Digits) -> tuple[float, float]:
    """Write the digits of the weighted vector. Give the size of one step, and the rounded values' sum in steps.

    Each value becomes a whole number of steps, 128 high + low, with both digits within ±64. A second row of `digits`,
    if there is one, holds the first row's rounding error in steps that are `_REFINEMENT` times smaller.
    """
    peak = max(peak, 1e-30)
    scale, sum_of_steps = float32(_MAX_STEPS / peak), 0.0
    for row in range(len(digits) - 1, -1, -1):
        total = simd.splat(0, int32)
        for plane in range(0, vector.size, 64):
            for byte in range(0, 64, VECTOR_BYTES):
                i, at = plane + byte // 4, 2 * (row * vector.size + plane) + byte
                a = _rounded(vector, weights, i, scale, row)
                b = _rounded(vector, weights, i + 16, scale, row)
                c = _rounded(vector, weights, i + 32, scale, row)
                d = _rounded(vector, weights, i + 48, scale, row)
                total = total + (a + b + c + d - 4 * (_ROUNDER_BITS + 64))
                # With n the steps plus 64, the high digit is n >> 7, and the low one is (n & 127) - 64.
                first, second = simd.narrow(a, b), simd.narrow(c, d)
                simd.store(digits, at, simd.narrow(first >> 7, second >> 7))
                simd.store(digits, at + 64, (simd.narrow(first, second) & 127) - 64)
        sum_of_steps = sum_of_steps / _REFINEMENT + simd.total(total)
    return peak / _MAX_STEPS, sum_of_steps


@jit_inline
def _planes(data: Bytes, at: int, dosages: bool, tables: tuple[Vector, Vector]) -> Four:
    """Load one tile as four registers of dosage bytes, decoding 2-bit calls through the marker's tables."""
    if dosages:
        return load(data, at), load(data, at + 64), load(data, at + 128), load(data, at + 192)
    # Split each byte into its two nibbles, each of which holds two calls.
    codes = view(load(data, at), int16)
    low, high = codes & 0x0F0F, (codes >> 4) & 0x0F0F
    return look_up(tables[0], low), look_up(tables[1], low), look_up(tables[0], high), look_up(tables[1], high)


@jit_inline
def _nibble_tables(values: Bytes, marker: int) -> tuple[Vector, Vector]:
    """Give the tables from a nibble to the dosage of its first call, and of its second."""
    first = simd.load_repeated(values, 4 * marker, 4)
    doubled = interleave(first, first, False)
    return first, interleave(doubled, doubled, False)


@jit_inline
def _dot_tile(sums: tuple[Vector, Vector], x: Four, digits: Digits, at: int) -> tuple[Vector, Vector]:
    """Add one tile's dot products with the high and the low digits to `sums`."""
    high = dot_bytes(dot_bytes(sums[0], x[0], load(digits, at)), x[1], load(digits, at + 128))
    low = dot_bytes(dot_bytes(sums[1], x[0], load(digits, at + 64)), x[1], load(digits, at + 192))
    high = dot_bytes(dot_bytes(high, x[2], load(digits, at + 256)), x[3], load(digits, at + 384))
    low = dot_bytes(dot_bytes(low, x[2], load(digits, at + 320)), x[3], load(digits, at + 448))
    return high, low


@jit_inline
def _joined(sums: tuple[Vector, Vector]) -> Vector:
    """Combine the sums over the high and the low 7-bit digits into floating-point numbers."""
    return simd.to_float(sums[0]) * 128 + simd.to_float(sums[1])


@jit_inline
def _fold(first: Vector, second: Vector) -> Vector:
    """Interleave two vectors and add the halves, which is one step in summing the lanes of each block."""
    return interleave(first, second, False) + interleave(first, second, True)


@jit_inline
def _dot_quad(data: Bytes, values: Bytes, marker: int, digits: Digits, row: int, dosages: bool) -> Vector:
    """Give four markers' dot products with one row of digits. Each 16-byte block holds a part of the four sums."""
    n_tiles, size = data.shape[1], TILE if dosages else TILE // 4
    tables0 = _nibble_tables(values, marker)
    tables1 = _nibble_tables(values, marker + 1)
    tables2 = _nibble_tables(values, marker + 2)
    tables3 = _nibble_tables(values, marker + 3)
    folded, zero = simd.splat(0, float32), simd.splat(0, int32)
    for first_tile in range(0, n_tiles, _TILES_PER_FLUSH):
        a = b = c = d = zero, zero
        for tile in range(first_tile, min(first_tile + _TILES_PER_FLUSH, n_tiles)):
            start = (marker * n_tiles + 4 * tile) * size
            for line in range(0, 4 * size, 64):
                simd.prefetch(data, start + line + 4096)
            for byte in range(0, 64, VECTOR_BYTES):
                at, digit = start + byte, 2 * TILE * (row * n_tiles + tile) + byte
                a = _dot_tile(a, _planes(data, at, dosages, tables0), digits, digit)
                b = _dot_tile(b, _planes(data, at + size, dosages, tables1), digits, digit)
                c = _dot_tile(c, _planes(data, at + 2 * size, dosages, tables2), digits, digit)
                d = _dot_tile(d, _planes(data, at + 3 * size, dosages, tables3), digits, digit)
        folded = folded + _fold(_fold(_joined(a), _joined(c)), _fold(_joined(b), _joined(d)))
    return folded


@jit_borrowing
def dot_block(tiles: Tiles, first: int, digits: Digits, step: float, total: float, out: Singles) -> None:
    """Set out[k] to the product of centred marker `first` + k with the quantised vector.

    That is (x'v - mean(x) sum(v)) `step`, for the vector v in steps. `digits`, `step` and `total`, which is sum(v),
    come from `quantise`. `first` and the size of `out` are multiples of 4.
    """
    data, values, centre = tiles
    for k in range(0, out.size, 4):
        sums = simd.splat(0, float32)
        for row in range(len(digits) - 1, -1, -1):
            # Two calls, so that each encoding gets a loop of its own.
            if data.shape[3] == TILE:
                sums = sums * (1 / _REFINEMENT) + _dot_quad(data, values, first + k, digits, row, True)
            else:
                sums = sums * (1 / _REFINEMENT) + _dot_quad(data, values, first + k, digits, row, False)
        simd.store_block_sum(out, k, sums)
    means = centre[first : first + out.size]
    for k in range(out.size):
        out[k] = (out[k] - means[k] * float32(total)) * float32(step / DOSAGE_UNIT)


@jit_inline
def _transposed(data: Bytes, starts: Ints, k: int, at: int, quarter: int) -> Vector:
    """Gather a quarter of each 16-byte block, as words that hold the same byte of four markers."""
    # An unsigned index avoids numba's test for a negative index.
    a, b, c, d = starts[uint64(k)], starts[uint64(k + 1)], starts[uint64(k + 2)], starts[uint64(k + 3)]
    ab = interleave(load(data, a + at), load(data, b + at), quarter >= 2)
    cd = interleave(load(data, c + at), load(data, d + at), quarter >= 2)
    return view(interleave(view(ab, int16), view(cd, int16), quarter % 2 == 1), uint8)


@jit_inline
def _transposed_planes(data: Bytes, starts: Ints, values: Bytes, k: int, at: int, quarter: int, dosages: bool) -> Four:
    """Load four vectors of dosage bytes for markers `k` to `k` + 3. Each 32-bit word is one sample's four markers."""
    words = _transposed(data, starts, k, at, quarter)
    if dosages:
        second = _transposed(data, starts, k, at + 64, quarter)
        third = _transposed(data, starts, k, at + 128, quarter)
        return words, second, third, _transposed(data, starts, k, at + 192, quarter)
    # One table serves the four markers: each byte's code is offset to its own marker's entries.
    table = simd.load_repeated(values, 4 * k, 16)
    codes = view(words, int32)
    offsets = 0x0C080400
    return (
        look_up(table, codes & 0x03030303 | offsets),
        look_up(table, codes >> 2 & 0x03030303 | offsets),
        look_up(table, codes >> 4 & 0x03030303 | offsets),
        look_up(table, codes >> 6 & 0x03030303 | offsets),
    )


@jit_inline
def _dot_planes(sums: Four, x: Four, factor: Vector) -> Four:
    """Add the byte dot products of each of four vectors with `factor` to that vector's sums."""
    first, second = dot_bytes(sums[0], x[0], factor), dot_bytes(sums[1], x[1], factor)
    return first, second, dot_bytes(sums[2], x[2], factor), dot_bytes(sums[3], x[3], factor)


@jit_inline
def _subtract_quarter(
    data: Bytes,
    scratch: Scratch,
    count: int,
    offset: int,
    step: float32,
    vector: Singles,
    weights: Singles,
    tile: int,
    quarter: int,
    peak: Vector,
    dosages: bool,
) -> Vector:
    """Subtract the listed markers' contributions from a quarter of one tile, and update the peak.

    `scratch` lists `count` markers and the digits of their amounts. Each sample loses `step` times the sum of `offset`
    and its dosage bytes times those amounts. `offset` is minus the same sum for the markers' means, and so centres
    them.
    """
    _, starts, values, factors, _ = scratch
    zero, centred = simd.splat(0, int32), simd.splat(offset, int32)
    for byte in range(0, 64, VECTOR_BYTES):
        at = tile * (4 * TILE if dosages else TILE) + byte
        high, low = (zero, zero, zero, zero), (centred, centred, centred, centred)
        for k in range(0, count, 4):
            x = _transposed_planes(data, starts, values, k, at, quarter, dosages)
            high = _dot_planes(high, x, simd.load_repeated(factors, 2 * k, 4))
            low = _dot_planes(low, x, simd.load_repeated(factors, 2 * k + 4, 4))
        i = TILE * tile + 16 * quarter + byte // 4
        for plane in range(4):
            updated = load(vector, i + 64 * plane) - simd.to_float((high[plane] << 7) + low[plane]) * step
            simd.store(vector, i + 64 * plane, updated)
            peak = _peak(peak, updated * load(weights, i + 64 * plane))
    return peak


@jit_borrowing
def subtract_block(
    tiles: Tiles, first: int, amounts: Singles, vector: Singles, weights: Singles, scratch: Scratch
) -> float:
    """Subtract from `vector` the sum of amounts[k] x_(first + k), in time that follows the non-zero amounts.

    Give the new `peak_of(vector, weights)`, or -1 if there was nothing to subtract. Each amount is left holding its
    rounding error, which a second call can subtract.
    """
    data, marker_values, centre = tiles
    _, starts, values, factors, _ = scratch
    largest = peak_of(amounts, scratch.ones)
    if largest < 1e-30:
        return -1.0
    scale, step = float32(_MAX_STEPS / largest), float32(largest / _MAX_STEPS)
    n_tiles, size = data.shape[1], data.shape[3]
    count, offset = 0, 0.0
    for k in range(amounts.size):
        marker, steps = first + k, int32(np.rint(amounts[k] * scale))
        amounts[k] -= float32(steps) * step
        offset -= steps * centre[marker]
        # List the marker. It is overwritten by the next one if its amount rounds to 0.
        starts[count] = ((marker & -4) * n_tiles + (marker & 3)) * size
        for code in range(4):
            values[count, code] = marker_values[marker, code]
        position = 2 * (count & -4) + (count & 3)
        factors[position], factors[position + 4] = (steps + 64) >> 7, ((steps + 64) & 127) - 64
        count += steps != 0
    # Pad the list to a multiple of four with amounts of 0.
    for padding in range(count, (count + 3) & -4):
        starts[padding], position = starts[0], 2 * (padding & -4) + (padding & 3)
        factors[position] = factors[position + 4] = 0

    common = data, scratch, count, int(np.rint(offset)), step / float32(DOSAGE_UNIT), vector, weights
    peak = simd.splat(0, int32)
    for tile in range(n_tiles):
        if size == TILE:
            for quarter in range(4):
                peak = _subtract_quarter(*common, tile, quarter, peak, True)
        else:
            # Spelt out, so that each quarter's shuffles are constants.
            peak = _subtract_quarter(*common, tile, 0, peak, False)
            peak = _subtract_quarter(*common, tile, 1, peak, False)
            peak = _subtract_quarter(*common, tile, 2, peak, False)
            peak = _subtract_quarter(*common, tile, 3, peak, False)
    return float(int32(simd.largest(peak)).view(float32))
