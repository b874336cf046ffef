"""The inner loops of X'v and Xb, which are integer dot products over one segment of the samples.

Genotypes become dosage bytes through a per-marker table, which is also how a missing call takes the mean. The other
factor is rounded to *digits* of 7 bits, which lie within ±64. One instruction then does up to 64 multiplications. With
two digits the rounding error is about 1e-4 of a typical value, and with one it is about 2%.

`tiles.py` defines the layout: a *tile* is 256 samples of one marker, in four *planes* of 64, and a *quad* is four
markers whose tiles alternate in memory. A *segment* is a run of tiles that is short enough to stay in the cache. A
*dosage byte* is an allele count times `DOSAGE_UNIT`. `data` holds the genotypes as such bytes (if `dosages`) or as
2-bit calls, and `values` has each marker's dosage byte for each 2-bit code. Arguments such as `at` are flat indices.

A `Vector` is one SIMD register, whose elements are its *lanes*. `dot_bytes(sums, x, d)` adds to each 32-bit lane of
`sums` the dot product of its four bytes of x and of d. `look_up(table, i)` replaces each byte of i by that entry of a
16-byte table. `interleave` alternates the elements of the lower or upper halves of two vectors, `narrow` packs two
vectors into one of half-width integers, and `view` reads the same bits as another type. `look_up`, `interleave` and
`narrow` work within each 16-byte block of a register.

Callers give constants for the boolean arguments of the inlined functions, so that each case gets a loop of its own.
"""

from numpy import float32, int8, int16, int32, uint8, uint64
from numpy.typing import NDArray

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Bytes, Ints, Singles
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression.tiles import TILE
from bayesgen_kernels.simd import VECTOR_BYTES, Vector, dot_bytes, interleave, load, look_up, store, view

MAX_BLOCK = 128
MAX_SEGMENT_TILES = 16
DECODED_SHAPE = 1, max(MAX_BLOCK // 4, MAX_SEGMENT_TILES), 4, TILE
"""This is room for one tile of a block's markers, or for one segment of a quad."""
MAX_DIGIT, DIGIT_BASE = 64, 128
_ROUNDER = 1.5 * 2**23
"""Adding this to a float32 leaves its nearest integer in the low bits."""

Digits = NDArray[int8]
Four = tuple[Vector, Vector, Vector, Vector]


@jit_inline
def _peak(maximum: Vector, values: Vector) -> Vector:
    """Update a running maximum of absolute values, which is held as the bits of a float32 in each lane."""
    # Without their signs, floats order as integers do, and NaN comes out on top.
    return simd.maximum(maximum, view(values, int32) & 0x7FFFFFFF)


@jit_inline
def _largest(peak: Vector) -> float32:
    return int32(simd.largest(peak)).view(float32)


@jit_inline
def peak_of(values: Singles) -> float32:
    """Give the largest absolute value in an array whose size is a multiple of 16."""
    peak = simd.splat(0, int32)
    for i in range(0, values.size, VECTOR_BYTES // 4):
        peak = _peak(peak, load(values, i))
    return _largest(peak)


@jit_inline
def _low_bytes(values: Four, scale: float32) -> Vector:
    """Round `scale` times the values, and pack the lowest byte of each."""
    a, b = view(values[0] * scale + _ROUNDER, int32), view(values[1] * scale + _ROUNDER, int32)
    c, d = view(values[2] * scale + _ROUNDER, int32), view(values[3] * scale + _ROUNDER, int32)
    return simd.narrow(simd.narrow(a, b), simd.narrow(c, d))


@jit_inline
def round_to_digits(
    vector: Singles, weights: Singles, scale: float32, digits: Digits, at: tuple[int, int, int], n_digits: int
) -> tuple[float32, tuple[int, int, int]]:
    """Round `scale` times the weighted vector to 1, 2 or 3 digits, whose rows start at the indices `at`.

    The first digit is the whole part, and each further one is worth 1/128 of the last. The result is the largest
    absolute weighted value, and the sum of each row. The digits are valid if `scale` brings that value within ±64.
    """
    peak = first_total = second_total = third_total = simd.splat(0, int32)
    ones = simd.splat(1, uint8)
    for plane in range(0, vector.size, 64):
        for byte in range(0, 64, VECTOR_BYTES):
            i = plane + byte // 4
            a, b = load(vector, i) * load(weights, i), load(vector, i + 16) * load(weights, i + 16)
            c, d = load(vector, i + 32) * load(weights, i + 32), load(vector, i + 48) * load(weights, i + 48)
            peak = simd.maximum(peak, _peak(_peak(_peak(view(a, int32) & 0x7FFFFFFF, b), c), d))
            first = _low_bytes((a, b, c, d), scale)
            store(digits, at[0] + plane + byte, first)
            first_total = dot_bytes(first_total, ones, first)
            if n_digits > 1:
                # A digit is the value rounded at its place, less 128 times that at the last place. Bytes suffice.
                finer = _low_bytes((a, b, c, d), scale * float32(DIGIT_BASE))
                second = finer - (first << 7)
                store(digits, at[1] + plane + byte, second)
                second_total = dot_bytes(second_total, ones, second)
                if n_digits > 2:
                    third = _low_bytes((a, b, c, d), scale * float32(DIGIT_BASE * DIGIT_BASE)) - (finer << 7)
                    store(digits, at[2] + plane + byte, third)
                    third_total = dot_bytes(third_total, ones, third)
    return _largest(peak), (simd.total(first_total), simd.total(second_total), simd.total(third_total))


@jit_inline
def _load_planes(data: Bytes, at: int) -> Four:
    return load(data, at), load(data, at + 64), load(data, at + 128), load(data, at + 192)


@jit_inline
def _store_planes(data: Bytes, at: int, x: Four) -> None:
    for plane in range(4):
        store(data, at + 64 * plane, x[plane])


@jit_inline
def _planes(data: Bytes, at: int, dosages: bool, tables: tuple[Vector, Vector]) -> Four:
    """Load one tile as four registers of dosage bytes, decoding 2-bit calls through the marker's tables."""
    if dosages:
        return _load_planes(data, at)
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
def decode_quad(data: Bytes, at: int, n_tiles: int, values: Bytes, marker: int, decoded: Bytes) -> None:
    """Turn a segment of a quad's calls into dosage bytes. `marker` is the quad's first."""
    for k in range(4):
        tables = _nibble_tables(values, marker + k)
        for tile in range(n_tiles):
            for byte in range(0, 64, VECTOR_BYTES):
                x = _planes(data, at + TILE * tile + 64 * k + byte, False, tables)
                _store_planes(decoded, TILE * (4 * tile + k) + byte, x)


@jit_inline
def _dot_tile(sums: Vector, x: Four, digits: Digits, at: int) -> Vector:
    """Add one tile's dot product with a row of digits to `sums`."""
    sums = dot_bytes(dot_bytes(sums, x[0], load(digits, at)), x[1], load(digits, at + 64))
    return dot_bytes(dot_bytes(sums, x[2], load(digits, at + 128)), x[3], load(digits, at + 192))


@jit_inline
def _dot_rows(sums: tuple[Vector, Vector], x: Four, digits: Digits, at: int, paired: bool) -> tuple[Vector, Vector]:
    """Add one tile's dot products with a row of digits, and if `paired` with the next row too."""
    return _dot_tile(sums[0], x, digits, at), _dot_tile(sums[1], x, digits, at + digits.shape[1]) if paired else sums[1]


@jit_inline
def _fold(first: Vector, second: Vector) -> Vector:
    """Interleave two vectors and add the halves, which is one step in summing the lanes of each block."""
    return interleave(first, second, False) + interleave(first, second, True)


@jit_inline
def dot_quad(
    quad: tuple[Bytes, int, int],
    values: Bytes,
    marker: int,
    digits: tuple[Digits, int],
    upcoming: tuple[Bytes, int, int],
    out: tuple[Singles, int],
    dosages: bool,
    paired: bool,
) -> None:
    """Multiply a segment of four markers by one row of digits, or by two neighbouring rows if `paired`.

    Each tuple starts with an array and a flat index into it. `quad` ends with the number of tiles. `upcoming` is where
    to prefetch, and ends with the bytes to prefetch for each tile. Each row's four sums go in its row of `out`.
    """
    (data, start, n_tiles), (rows, first_digit), (later, ahead, fetched) = quad, digits, upcoming
    size = TILE if dosages else TILE // 4
    tables0, tables1 = _nibble_tables(values, marker), _nibble_tables(values, marker + 1)
    tables2, tables3 = _nibble_tables(values, marker + 2), _nibble_tables(values, marker + 3)
    zero = simd.splat(0, int32)
    a = b = c = d = zero, zero
    for tile in range(n_tiles):
        for line in range(0, fetched, 128):
            simd.prefetch(later, ahead + fetched * tile + line)
            simd.prefetch(later, ahead + fetched * tile + line + 64)
        for byte in range(0, 64, VECTOR_BYTES):
            at, digit = start + 4 * size * tile + byte, first_digit + TILE * tile + byte
            a = _dot_rows(a, _planes(data, at, dosages, tables0), rows, digit, paired)
            b = _dot_rows(b, _planes(data, at + size, dosages, tables1), rows, digit, paired)
            c = _dot_rows(c, _planes(data, at + 2 * size, dosages, tables2), rows, digit, paired)
            d = _dot_rows(d, _planes(data, at + 3 * size, dosages, tables3), rows, digit, paired)
    simd.store_block_sum(out[0], out[1], simd.to_float(_fold(_fold(a[0], c[0]), _fold(b[0], d[0]))))
    if paired:
        second = out[1] + out[0].shape[1]
        simd.store_block_sum(out[0], second, simd.to_float(_fold(_fold(a[1], c[1]), _fold(b[1], d[1]))))


@jit_borrowing
def dot_marker(data: Bytes, start: int, n_tiles: int, values: Bytes, marker: int, digits: Digits, at: int) -> int:
    """Give the dot product of a segment of one marker, which begins at `start`, with one row of digits."""
    size, tables = data.shape[3], _nibble_tables(values, marker)
    a = b = c = d = simd.splat(0, int32)
    for tile in range(n_tiles):
        for byte in range(0, 64, VECTOR_BYTES):
            x, digit = _planes(data, start + 4 * size * tile + byte, size == TILE, tables), at + TILE * tile + byte
            a, b = dot_bytes(a, x[0], load(digits, digit)), dot_bytes(b, x[1], load(digits, digit + 64))
            c, d = dot_bytes(c, x[2], load(digits, digit + 128)), dot_bytes(d, x[3], load(digits, digit + 192))
    return int(simd.total(a + b + c + d))


@jit_inline
def _transposed(data: Bytes, starts: tuple[int, int, int, int], at: int, quarter: int) -> Vector:
    """Gather a quarter of each 16-byte block, as words that hold the same byte of four markers."""
    a, b, c, d = starts
    ab = interleave(load(data, a + at), load(data, b + at), quarter >= 2)
    cd = interleave(load(data, c + at), load(data, d + at), quarter >= 2)
    return view(interleave(view(ab, int16), view(cd, int16), quarter % 2 == 1), uint8)


@jit_inline
def _transposed_planes(
    data: Bytes, starts: tuple[int, int, int, int], table: Vector, at: int, quarter: int, dosages: bool
) -> Four:
    """Load four vectors of dosage bytes, in which each 32-bit word is one sample's four markers."""
    words = _transposed(data, starts, at, quarter)
    if dosages:
        second = _transposed(data, starts, at + 64, quarter)
        third = _transposed(data, starts, at + 128, quarter)
        return words, second, third, _transposed(data, starts, at + 192, quarter)
    # One table serves the four markers: each byte's code is offset to its own marker's entries.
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
def _subtract_sums(vector: Singles, i: int, high: Four, low: Four, step: float32, two_digits: bool) -> None:
    """Subtract `step` times the sums for each plane from its samples."""
    for plane in range(4):
        sums = (high[plane] << 7) + low[plane] if two_digits else low[plane]
        store(vector, i + 64 * plane, load(vector, i + 64 * plane) - simd.to_float(sums) * step)


Multipliers = tuple[Digits, int, int, float32]
"""These are the digits of some markers' amounts, as a high row and a low one; the number of markers; the sum of the
amounts times the markers' means, negated, which centres them; and the value of 1 in the product."""


@jit_inline
def _subtract_quarter(
    listed: tuple[Bytes, Ints, Bytes],
    multipliers: Multipliers,
    vector: Singles,
    tile: int,
    quarter: int,
    dosages: bool,
    two_digits: bool,
) -> None:
    """Do `subtract_listed` for a quarter of one tile."""
    (data, starts, values), (factors, count, offset, step) = listed, multipliers
    zero, centred = simd.splat(0, int32), simd.splat(offset, int32)
    for byte in range(0, 64, VECTOR_BYTES):
        at = tile * (4 * TILE if dosages else TILE) + byte
        high, low = (zero, zero, zero, zero), (centred, centred, centred, centred)
        for k in range(0, count, 4):
            # An unsigned index avoids numba's test for a negative index.
            four = starts[uint64(k)], starts[uint64(k + 1)], starts[uint64(k + 2)], starts[uint64(k + 3)]
            x = _transposed_planes(data, four, simd.load_repeated(values, 4 * k, 16), at, quarter, dosages)
            low = _dot_planes(low, x, simd.load_repeated(factors, factors.shape[1] + k, 4))
            if two_digits:
                high = _dot_planes(high, x, simd.load_repeated(factors, k, 4))
        _subtract_sums(vector, TILE * tile + 16 * quarter + byte // 4, high, low, step, two_digits)


@jit_inline
def subtract_listed(
    listed: tuple[Bytes, Ints, Bytes], multipliers: Multipliers, vector: Singles, tile: int, two_digits: bool
) -> None:
    """Subtract multiples of some markers from one tile of `vector`.

    `listed` is the data, the index in it at which each of the markers starts, and their `values`.
    """
    if listed[0].shape[3] == TILE:
        for quarter in range(4):
            _subtract_quarter(listed, multipliers, vector, tile, quarter, True, two_digits)
    else:
        # Spelt out, so that each quarter's shuffles are constants.
        _subtract_quarter(listed, multipliers, vector, tile, 0, False, two_digits)
        _subtract_quarter(listed, multipliers, vector, tile, 1, False, two_digits)
        _subtract_quarter(listed, multipliers, vector, tile, 2, False, two_digits)
        _subtract_quarter(listed, multipliers, vector, tile, 3, False, two_digits)


@jit_inline
def decode_tile(data: Bytes, at: int, values: Bytes, marker: int, block: int, decoded: Bytes, dosages: bool) -> None:
    """Decode one tile of a block for `subtract_decoded`. `at` and `marker` are those of the block's first marker."""
    size = TILE if dosages else TILE // 4
    for k in range(0, block, 4):
        start, table = at + k * data.shape[1] * size, simd.load_repeated(values, 4 * (marker + k), 16)
        four = start, start + size, start + 2 * size, start + 3 * size
        for byte in range(0, 64, VECTOR_BYTES):
            to = 64 * k + byte
            _store_planes(decoded, to, _transposed_planes(data, four, table, byte, 0, dosages))
            _store_planes(decoded, to + 64 * block, _transposed_planes(data, four, table, byte, 1, dosages))
            _store_planes(decoded, to + 128 * block, _transposed_planes(data, four, table, byte, 2, dosages))
            _store_planes(decoded, to + 192 * block, _transposed_planes(data, four, table, byte, 3, dosages))


@jit_inline
def subtract_decoded(
    decoded: Bytes, first: tuple[Multipliers, Singles], second: tuple[Multipliers, Singles], tile: int, two_digits: bool
) -> None:
    """Subtract multiples of all the markers of a decoded tile from that tile of two vectors, which share its loads.

    With `two_digits`, it is instead the high and the low digits of the first vector's multipliers that share them.
    """
    ((factors, block, offset, step), vector), ((others, _, other_offset, other_step), other_vector) = first, second
    low_row = factors.shape[1]
    own, other = simd.splat(offset, int32), simd.splat(0 if two_digits else other_offset, int32)
    for quarter in range(4):
        for line in range(64 * quarter, 64 * quarter + 64, 16):
            simd.prefetch(vector, TILE * (tile + 1) + line)
            simd.prefetch(other_vector, TILE * (tile + 1) + line)
        for byte in range(0, 64, VECTOR_BYTES):
            sums, other_sums = (own, own, own, own), (other, other, other, other)
            for k in range(0, block, 4):
                x = _load_planes(decoded, 64 * (block * quarter + k) + byte)
                sums = _dot_planes(sums, x, simd.load_repeated(factors, low_row + k, 4))
                other_sums = _dot_planes(other_sums, x, simd.load_repeated(others, k if two_digits else low_row + k, 4))
            i = TILE * tile + 16 * quarter + byte // 4
            _subtract_sums(vector, i, other_sums, sums, step, two_digits)
            if not two_digits:
                _subtract_sums(other_vector, i, other_sums, other_sums, other_step, False)
