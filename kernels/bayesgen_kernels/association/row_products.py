"""Exact products of stored genotypes with many vectors, by integer dot products.

Each vector is rounded to a whole number, which is written in *digits* of base 128, from -64 to 64. Each digit of each
vector is one *column*. A row of genotypes becomes a byte for each sample, and one instruction then multiplies four
samples by a *panel* of as many columns as a SIMD register has 32-bit lanes. The sums are integers, so they are the same
on every CPU and for any division into blocks.

`rows` has a row of bytes for each variant, of 2-bit calls or of dosages. Rows are cut into *tiles* of equal width,
which keeps the digits in use within the cache. A tile of calls is expanded into four planes, each with one of the four
samples of every byte, and `digits` holds the samples in that order. Its shape is tiles by panels by groups of four
samples by columns by 4.
"""

import numpy as np
from numpy import int8, int16, int32, uint8
from numpy.typing import NDArray

from bayesgen_kernels.arrays import MISSING_DOSAGE, Bytes, Floats, Ints, aligned_zeros, read_only, row_bytes
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.simd import VECTOR_BYTES, dot_bytes, load, load_repeated, look_up, splat, store, view

Digits = NDArray[int8]

VALUE, MISSING, SQUARE_LOW, SQUARE_HIGH = range(4)
"""What a genotype stands for: its stored value, whether it is missing, or a byte of its value's square.

A call's value is its allele count, and a dosage's is its byte. A missing genotype has the value 0.
"""
BASE = 128
MAX_LEADING_DIGIT = 63

_LANES = VECTOR_BYTES // 4
_ROWS_AT_ONCE = 8
_MAX_TILE_SAMPLES = 4096
_BY_CODE = np.tile(np.array([[2, 0, 1, 0], [0, 1, 0, 0], [4, 0, 1, 0]], uint8), 4)
"""For each meaning but the last, the byte that each 2-bit code becomes, as a table over a nibble's lower call."""


@jit_borrowing
def _write_digits(vectors: Floats, scales: Floats, n_digits: int, dosages: bool, digits: Digits, totals: Ints) -> None:
    """Round each vector times its scale, write its digits with the lowest first, and add up the rounded values."""
    tile_samples = 4 * digits.shape[2]
    for i in range(len(vectors)):
        tile, place = i // tile_samples, i % tile_samples
        if not dosages:
            place = (place & 3) * digits.shape[2] + (place >> 2)
        column = 0
        for k in range(vectors.shape[1]):
            rest = np.int64(np.rint(vectors[i, k] * scales[k]))
            totals[k] += rest
            for _ in range(n_digits):
                digit = ((rest + BASE // 2) & (BASE - 1)) - BASE // 2
                digits[tile, column // _LANES, place >> 2, column % _LANES, place & 3] = digit
                rest, column = (rest - digit) >> 7, column + 1


def to_digits(vectors: Floats, scales: Floats, n_digits: int, dosages: bool) -> tuple[Digits, Ints]:
    """Give the digits of `vectors` (samples by vectors) times their `scales`, and each rounded vector's sum."""
    n_samples, n_vectors = vectors.shape
    n_tiles = -(-n_samples // _MAX_TILE_SAMPLES)
    width = -(-row_bytes(n_samples, dosages) // (64 * n_tiles)) * 64
    n_panels = -(-n_vectors * n_digits // _LANES)
    digits = aligned_zeros((n_tiles, n_panels, width // 4 if dosages else width, _LANES, 4), int8)
    totals = np.zeros(n_vectors, np.int64)
    _write_digits(read_only(vectors), scales, n_digits, dosages, digits, totals)
    return digits, totals


@jit_inline
def _expand_calls(row: Bytes, table: Bytes, width: int, out: Bytes) -> None:
    """Write the byte that `table` gives each call of a tile, in four planes of `width`."""
    entries, whole = load_repeated(table, 0, 16), row.size - row.size % VECTOR_BYTES
    for k in range(0, whole, VECTOR_BYTES):
        codes = view(load(row, k), int16)
        for plane in range(4):
            store(out, plane * width + k, look_up(entries, (codes >> 2 * plane) & 0x0303))
    for k in range(whole, row.size):
        for plane in range(4):
            out[plane * width + k] = table[(row[k] >> 2 * plane) & 3]


@jit_inline
def _expand_dosages(row: Bytes, meaning: int, out: Bytes) -> None:
    """Write the byte that each dosage of a tile stands for."""
    if meaning == MISSING:
        for i in range(row.size):
            out[i] = row[i] == MISSING_DOSAGE
    elif meaning == VALUE:
        for i in range(row.size):
            out[i] = uint8(0) if row[i] == MISSING_DOSAGE else row[i]
    else:
        shift = np.uint16(8 * (meaning == SQUARE_HIGH))
        for i in range(row.size):
            value = np.uint16(0 if row[i] == MISSING_DOSAGE else row[i])
            out[i] = np.uint16(value * value) >> shift


@jit_inline
def _multiply_panel(expanded: Bytes, panel: Digits, sums: NDArray[int32]) -> None:
    """Set `sums` to the products of eight expanded rows with a panel. Those of one tile cannot overflow."""
    step = expanded.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0, int32)
    for k in range(len(panel)):
        digits, at = load(panel, k * VECTOR_BYTES), 4 * k
        s0 = dot_bytes(s0, load_repeated(expanded, at, 4), digits)
        s1 = dot_bytes(s1, load_repeated(expanded, at + step, 4), digits)
        s2 = dot_bytes(s2, load_repeated(expanded, at + 2 * step, 4), digits)
        s3 = dot_bytes(s3, load_repeated(expanded, at + 3 * step, 4), digits)
        s4 = dot_bytes(s4, load_repeated(expanded, at + 4 * step, 4), digits)
        s5 = dot_bytes(s5, load_repeated(expanded, at + 5 * step, 4), digits)
        s6 = dot_bytes(s6, load_repeated(expanded, at + 6 * step, 4), digits)
        s7 = dot_bytes(s7, load_repeated(expanded, at + 7 * step, 4), digits)
    for row, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(sums, row * _LANES, total)


@jit_borrowing
def _multiply(
    rows: Bytes, dosages: bool, meaning: int, digits: Digits, scratch: tuple[Bytes, Bytes, NDArray[int32]], out: Ints
) -> None:
    """Add each row's products with every column to `out`. Past a row's end the digits are 0, so any byte will do."""
    table, expanded, sums = scratch
    width = digits.shape[2] * (4 if dosages else 1)
    for tile in range(len(digits)):
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            n_rows = min(_ROWS_AT_ONCE, len(rows) - first)
            for j in range(n_rows):
                part = rows[first + j, tile * width : (tile + 1) * width]
                if dosages:
                    _expand_dosages(part, meaning, expanded[j])
                else:
                    _expand_calls(part, table, width, expanded[j])
            for panel in range(digits.shape[1]):
                _multiply_panel(expanded, digits[tile, panel], sums)
                for j in range(n_rows):
                    for lane in range(_LANES):
                        out[first + j, panel * _LANES + lane] += sums[j, lane]


def digit_products(rows: Bytes, dosages: bool, meaning: int, digits: Digits) -> Ints:
    """Give the product of each row, whose genotypes have this `meaning`, with each column of `digits`."""
    out = np.zeros((len(rows), digits.shape[1] * _LANES), np.int64)
    # The spare line keeps the eight rows from competing for the same sets of the cache.
    expanded = aligned_zeros((_ROWS_AT_ONCE, 4 * digits.shape[2] + 64), uint8)
    scratch = _BY_CODE[0 if dosages else meaning], expanded, aligned_zeros((_ROWS_AT_ONCE, _LANES), int32)
    _multiply(read_only(rows), dosages, meaning, digits, scratch, out)
    return out
