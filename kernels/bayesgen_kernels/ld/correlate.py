"""Correlations of 2-bit calls, from exact integer products.

Calls are first recoded as allele counts, with 3 for missing, and transposed so that a SIMD vector holds one 32-bit
*word* (16 samples) of each of several variants. A *tile* is two vectors' worth of variants, and a *strip* is some
consecutive rows of the LD matrix. Missing calls count as 0 in the products, and what their mean would have added is
worked out from a list of them.
"""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Bytes, Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.simd import Vector, dot_counts, load

Words = NDArray[int32]
Pair = tuple[Vector, Vector]

_LANES = simd.VECTOR_BYTES // 4
_TILE = 2 * _LANES
_GROUP_ROWS = 6
"""So many rows of the strip share a pass over a tile. Their twelve sums fit the registers of every CPU."""
_CHUNK_WORDS = 32
"""So many words are unpacked at once, which is few enough for the first-level cache, and for sums to fit 16 bits."""
_LOW_BITS = 0x55555555
"""This mask keeps the low bit of each call in a word."""
_FIRST_CALL_OF_BYTES = 0x03030303
"""This mask keeps the first of the four calls in each byte of a word."""


@jit_borrowing
def _transpose(rows: Words, last_mask: int, words: Words) -> None:
    """Recode PLINK's rows as allele counts, with 3 for missing, into `words`, which is tiles by words by variants.

    `last_mask` clears the padding of each row's last word.
    """
    n_words = rows.shape[1]
    for j in range(rows.shape[0]):
        tile, place = words[j // _TILE], j % _TILE
        for w in range(n_words):
            word = ~rows[j, w]
            tile[w, place] = word ^ ((word >> 1) & _LOW_BITS)
        tile[n_words - 1, place] &= last_mask


@jit_inline
def _without_missing(word: Vector) -> Vector:
    """Set the missing calls of a word to 0 copies."""
    return word - (word & (word >> 1) & _LOW_BITS) * 3


@jit_inline
def _add_row(sums: Pair, first: Vector, second: Vector, rows: Words, at: int) -> Pair:
    """Add one row's products with the two vectors of a tile to its sums."""
    row = simd.load_repeated(rows, at, 4)
    return dot_counts(sums[0], first, row), dot_counts(sums[1], second, row)


@jit_inline
def _add_to_products(sums: Pair, products: Words, at: int) -> None:
    """Add the 16-bit halves of the sums to `products`, from index `at`."""
    simd.store(products, at, load(products, at) + (sums[0] & 0xFFFF) + (sums[0] >> 16))
    simd.store(products, at + _LANES, load(products, at + _LANES) + (sums[1] & 0xFFFF) + (sums[1] >> 16))


@jit_borrowing
def _multiply(words: Words, ends: Ints, rows: Words, columns: Words, products: Words) -> None:
    """Add each pair's dot product of allele counts to `products`, which is tiles by rows by a tile's variants.

    Row j needs its products up to column `ends[j]`. `rows` and `columns` are scratch space for one chunk of samples,
    unpacked to a byte for each call.
    """
    n_tiles, n_words, _ = words.shape
    for chunk in range(0, n_words, _CHUNK_WORDS):
        size = min(_CHUNK_WORDS, n_words - chunk)
        for j in range(ends.size):
            for w in range(size):
                word = _without_missing(words[j // _TILE, chunk + w, j % _TILE])
                for call in range(4):
                    rows[j // _GROUP_ROWS, 4 * w + call, j % _GROUP_ROWS] = (word >> 2 * call) & _FIRST_CALL_OF_BYTES
        for tile in range(n_tiles):
            for w in range(size):
                for offset in range(0, _TILE, _LANES):
                    vector = _without_missing(load(words, (tile * n_words + chunk + w) * _TILE + offset))
                    for call in range(4):
                        simd.store(
                            columns, (4 * w + call) * _TILE + offset, (vector >> 2 * call) & _FIRST_CALL_OF_BYTES
                        )
            for first_row in range(0, min(ends.size, (tile + 1) * _TILE), _GROUP_ROWS):
                if ends[min(first_row + _GROUP_ROWS, ends.size) - 1] <= tile * _TILE:
                    continue
                # The six rows' sums are separate variables, so that they stay in registers.
                a = b = c = d = e = f = (simd.splat(0, int32), simd.splat(0, int32))
                for k in range(4 * size):
                    x, y = load(columns, k * _TILE), load(columns, k * _TILE + _LANES)
                    at = 4 * _CHUNK_WORDS * first_row + _GROUP_ROWS * k
                    a, b = _add_row(a, x, y, rows, at), _add_row(b, x, y, rows, at + 1)
                    c, d = _add_row(c, x, y, rows, at + 2), _add_row(d, x, y, rows, at + 3)
                    e, f = _add_row(e, x, y, rows, at + 4), _add_row(f, x, y, rows, at + 5)
                at = (tile * products.shape[1] + first_row) * _TILE
                for sums in (a, b, c, d, e, f):
                    _add_to_products(sums, products, at)
                    at += _TILE


@jit_borrowing
def _list_missing(rows: Words, last_mask: int, starts: Ints, samples: Words, scratch: Words) -> None:
    """List variant j's missing samples in `samples[starts[j]:starts[j + 1]]`. `scratch` holds one row's words."""
    for j in range(starts.size - 1):
        # PLINK's missing call is the bits 01. The words that have one are listed first, in a loop with no branch.
        n_with_missing = 0
        for w in range(rows.shape[1] if starts[j + 1] > starts[j] else 0):
            scratch[np.uint64(n_with_missing)] = w
            n_with_missing += (rows[j, w] & ~(rows[j, w] >> 1) & _LOW_BITS) != 0
        at = starts[j]
        for w in scratch[:n_with_missing]:
            word = np.int64(rows[j, np.uint64(w)])
            flags = word & ~(word >> 1) & _LOW_BITS & (last_mask if w == rows.shape[1] - 1 else -1)
            while flags:
                # The lowest flag is a power of two, so a float's exponent gives its place.
                samples[np.uint64(at)] = 16 * w + (((float32(flags & -flags).view(int32) >> 23) - 127) >> 1)
                at += 1
                flags &= flags - 1  # This clears the lowest flag.


@jit_borrowing
def _sum_at_missing(words: Words, starts: Ints, samples: Words, mean: Singles, width: int, out: Singles) -> None:
    """Set `out[j, k]` to j's mean times the sum of k's allele counts over j's missing samples, for k below `width`.

    Where both are missing, half of k's mean counts here, and the other half in `out[k, j]`.
    """
    # A row's last vector can spill into the next row. Going from the right overwrites that, and `out` ends in padding.
    for first in range((width - 1) // _LANES * _LANES, -1, -_LANES):
        origin = first // _TILE * words.shape[1] * _TILE + first % _TILE
        # A missing call of k enters the sum as its code, 3, which this replaces by half of k's mean.
        missing_adjustment = load(mean, first) * 0.5 - 3
        for j in range(len(out)):
            codes = missing = simd.splat(0, int32)
            for at in range(starts[j], starts[j + 1]):
                sample = samples[np.uint64(at)]
                code = (load(words, origin + (sample >> 4) * _TILE) >> 2 * (sample & 15)) & 3
                codes, missing = codes + code, missing + (code & (code >> 1))
            total = simd.to_float(codes) + simd.to_float(missing) * missing_adjustment
            simd.store(out, j * out.shape[1] + first, total * mean[j])


@jit_borrowing
def _add_transposed(source: Singles, target: Singles) -> None:
    """Add the transpose of `source` to `target`, a few columns at a time so that their rows stay in the cache."""
    for first in range(0, len(source), 16):
        for j in range(len(target)):
            for place in range(min(16, len(source) - first)):
                k = np.uint64(first + place)
                target[j, k] += source[k, j]


@jit_borrowing
def _standardise(products: Words, ends: Ints, n_samples: int, mean: Floats, scale: Floats, strip: Singles) -> None:
    """Turn the products into r = (x'y - n mean_x mean_y) scale_x scale_y.

    `strip` comes with what missing calls add to each product, and is overwritten with r.
    """
    for j in range(ends.size):
        row, total, row_scale = strip[j], mean[j] * n_samples, scale[j]
        for first in range(j - j % _TILE, ends[j], _TILE):
            sums = products[first // _TILE, j]
            for place in range(min(_TILE, row.size - first)):
                k = np.uint64(first + place)
                row[k] = (np.float64(sums[place]) + row[k] - total * mean[k]) * row_scale * scale[k]
        row[:j], row[ends[j] :] = 0, 0


def correlate_calls(rows: Bytes, n_samples: int, mean: Floats, scale: Floats, missing: Ints, ends: Ints) -> Singles:
    """Return a strip of r between the first `ends.size` packed `rows` and all of them, with missing calls at the mean.

    Row j is filled from the diagonal up to column `ends[j]`, and is 0 elsewhere. For each variant, `mean` is its mean
    allele count, `scale` is 1 over the length of its centred row, and `missing` counts its missing calls.
    """
    n_rows, n_columns = ends.size, len(rows)
    n_words = -(-n_samples // 16)  # -(-a // b) is a / b, rounded up.
    n_tiles, n_groups = -(-n_columns // _TILE), -(-n_rows // _GROUP_ROWS)
    padded = np.empty((n_columns, 4 * n_words), np.uint8)
    padded[:, : rows.shape[1]] = rows
    words = aligned_zeros((n_tiles, n_words, _TILE), int32)
    last_mask = (1 << 2 * (n_samples - 16 * (n_words - 1))) - 1
    _transpose(padded.view(int32), last_mask, words)

    products = aligned_zeros((n_tiles, n_groups * _GROUP_ROWS, _TILE), int32)
    scratch = (
        np.zeros((n_groups, 4 * _CHUNK_WORDS, _GROUP_ROWS), int32),
        aligned_zeros((4 * _CHUNK_WORDS * _TILE,), int32),
    )
    _multiply(words, ends, *scratch, products)

    strip = np.zeros(n_rows * n_columns + _LANES, float32)[:-_LANES].reshape(n_rows, n_columns)
    if missing.any():
        starts = np.append(0, np.cumsum(missing))
        samples = np.empty(starts[-1], int32)
        means = np.pad(mean, (0, -n_columns % _TILE)).astype(float32)
        _list_missing(padded.view(int32), last_mask, starts, samples, np.empty(n_words, int32))
        # A row has an odd number of vectors, so that rows do not compete for the same lines of the cache.
        of_columns = np.empty((n_columns, _LANES * (-(-n_rows // _LANES) | 1)), float32)
        _sum_at_missing(words, starts, samples, means, n_columns, strip)
        _sum_at_missing(words, starts, samples, means, n_rows, of_columns)
        _add_transposed(of_columns, strip)
    _standardise(products, ends, n_samples, mean, scale, strip)
    return strip
