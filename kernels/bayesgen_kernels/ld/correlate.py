"""Correlations of 2-bit calls, from exact integer products.

Calls are first recoded as copies, with 3 for missing, and transposed so that a vector holds one 32-bit *word* (16
samples) of each of several variants. A *panel* is two vectors' worth of variants. Missing calls count as 0 in the
products, and what their mean would have added is worked out from a list of them.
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
_PANEL = 2 * _LANES
_GROUP = 6
"""Rows that share a pass over a panel. Their twelve sums fit the registers of every CPU."""
_CHUNK = 32
"""Words unpacked at once: few enough for the first-level cache, and for sums to fit 16 bits."""
_LOW_BITS, _PLANE = 0x55555555, 0x03030303


@jit_borrowing
def _transpose(rows: Words, last_mask: int, words: Words) -> None:
    """Recode PLINK's rows as copies, with 3 for missing, into `words`, which is panels by words by variants.

    `last_mask` clears the padding of each row's last word.
    """
    n_words = rows.shape[1]
    for j in range(rows.shape[0]):
        panel, place = words[j // _PANEL], j % _PANEL
        for w in range(n_words):
            word = ~rows[j, w]
            panel[w, place] = word ^ ((word >> 1) & _LOW_BITS)
        panel[n_words - 1, place] &= last_mask


@jit_inline
def _without_missing(word: Vector) -> Vector:
    """Set the missing calls of a word to 0 copies."""
    return word - (word & (word >> 1) & _LOW_BITS) * 3


@jit_inline
def _add_row(sums: Pair, first: Vector, second: Vector, rows: Words, at: int) -> Pair:
    """Add one row's products with the two vectors of a panel to its sums."""
    row = simd.load_repeated(rows, at, 4)
    return dot_counts(sums[0], first, row), dot_counts(sums[1], second, row)


@jit_inline
def _flush(sums: Pair, products: Words, at: int) -> None:
    """Add the 16-bit halves of the sums to `products`, from index `at`."""
    simd.store(products, at, load(products, at) + (sums[0] & 0xFFFF) + (sums[0] >> 16))
    simd.store(products, at + _LANES, load(products, at + _LANES) + (sums[1] & 0xFFFF) + (sums[1] >> 16))


@jit_borrowing
def _multiply(words: Words, ends: Ints, rows: Words, columns: Words, products: Words) -> None:
    """Add each pair's sum of products of copies to `products`, which is panels by rows by a panel's variants.

    `rows` and `columns` are scratch space for one chunk of samples, unpacked to bytes.
    """
    n_panels, n_words, _ = words.shape
    for chunk in range(0, n_words, _CHUNK):
        size = min(_CHUNK, n_words - chunk)
        for j in range(ends.size):
            for w in range(size):
                word = _without_missing(words[j // _PANEL, chunk + w, j % _PANEL])
                for plane in range(4):
                    rows[j // _GROUP, 4 * w + plane, j % _GROUP] = (word >> 2 * plane) & _PLANE
        for panel in range(n_panels):
            for w in range(size):
                for side in range(0, _PANEL, _LANES):
                    vector = _without_missing(load(words, (panel * n_words + chunk + w) * _PANEL + side))
                    for plane in range(4):
                        simd.store(columns, (4 * w + plane) * _PANEL + side, (vector >> 2 * plane) & _PLANE)
            for top in range(0, min(ends.size, (panel + 1) * _PANEL), _GROUP):
                if ends[min(top + _GROUP, ends.size) - 1] <= panel * _PANEL:
                    continue
                a = b = c = d = e = f = (simd.splat(0, int32), simd.splat(0, int32))
                for k in range(4 * size):
                    x, y, at = load(columns, k * _PANEL), load(columns, k * _PANEL + _LANES), 4 * _CHUNK * top + 6 * k
                    a, b = _add_row(a, x, y, rows, at), _add_row(b, x, y, rows, at + 1)
                    c, d = _add_row(c, x, y, rows, at + 2), _add_row(d, x, y, rows, at + 3)
                    e, f = _add_row(e, x, y, rows, at + 4), _add_row(f, x, y, rows, at + 5)
                at = (panel * products.shape[1] + top) * _PANEL
                for sums in (a, b, c, d, e, f):
                    _flush(sums, products, at)
                    at += _PANEL


@jit_borrowing
def _list_missing(rows: Words, last_mask: int, starts: Ints, samples: Words, scratch: Words) -> None:
    """List variant j's missing samples in `samples[starts[j]:starts[j + 1]]`. `scratch` holds one row's words."""
    for j in range(starts.size - 1):
        # The words that have any are listed first, with no branch for the processor to guess wrongly.
        found = 0
        for w in range(rows.shape[1] if starts[j + 1] > starts[j] else 0):
            scratch[np.uint64(found)] = w
            found += (rows[j, w] & ~(rows[j, w] >> 1) & _LOW_BITS) != 0
        at = starts[j]
        for w in scratch[:found]:
            word = np.int64(rows[j, np.uint64(w)])
            flags = word & ~(word >> 1) & _LOW_BITS & (last_mask if w == rows.shape[1] - 1 else -1)
            while flags:
                # The lowest flag is a power of two, so a float's exponent gives its place.
                samples[np.uint64(at)] = 16 * w + (((float32(flags & -flags).view(int32) >> 23) - 127) >> 1)
                at, flags = at + 1, flags & (flags - 1)


@jit_borrowing
def _sum_at_missing(words: Words, starts: Ints, samples: Words, mean: Singles, width: int, out: Singles) -> None:
    """Set `out[j, k]` to j's mean times the sum of k's copies over j's missing samples.

    Where both are missing, half of k's mean counts here, and the other half in `out[k, j]`.
    """
    # From the right, so that what a last vector spills into the next row is overwritten. `out` ends in spare room.
    for first in range((width - 1) // _LANES * _LANES, -1, -_LANES):
        origin = first // _PANEL * words.shape[1] * _PANEL + first % _PANEL
        missing_adjustment = load(mean, first) * 0.5 - 3
        for j in range(len(out)):
            codes = missing = simd.splat(0, int32)
            for at in range(starts[j], starts[j + 1]):
                sample = samples[np.uint64(at)]
                code = (load(words, origin + (sample >> 4) * _PANEL) >> 2 * (sample & 15)) & 3
                codes, missing = codes + code, missing + (code & (code >> 1))
            total = simd.to_float(codes) + simd.to_float(missing) * missing_adjustment
            simd.store(out, j * out.shape[1] + first, total * mean[j])


@jit_borrowing
def _add_transposed(down: Singles, across: Singles) -> None:
    """Add the transpose of `down` to `across`, a few columns at a time so that their rows stay in the cache."""
    for first in range(0, len(down), 16):
        for j in range(len(across)):
            for place in range(min(16, len(down) - first)):
                k = np.uint64(first + place)
                across[j, k] += down[k, j]


@jit_borrowing
def _standardise(products: Words, ends: Ints, n_samples: int, mean: Floats, scale: Floats, strip: Singles) -> None:
    """Turn the products into r = (x'y - n mean_x mean_y) scale_x scale_y.

    `strip` comes with what missing calls add to each product, and is overwritten with r.
    """
    for j in range(ends.size):
        row, total, row_scale = strip[j], mean[j] * n_samples, scale[j]
        for first in range(j - j % _PANEL, ends[j], _PANEL):
            sums = products[first // _PANEL, j]
            for place in range(min(_PANEL, row.size - first)):
                k = np.uint64(first + place)
                row[k] = (np.float64(sums[place]) + row[k] - total * mean[k]) * row_scale * scale[k]
        row[:j], row[ends[j] :] = 0, 0


def correlate_calls(rows: Bytes, n_samples: int, mean: Floats, scale: Floats, missing: Ints, ends: Ints) -> Singles:
    """Return a strip of r between the first `ends.size` packed `rows` and all of them, with missing calls at the mean.

    Row j is filled from the diagonal up to column `ends[j]`, and is 0 elsewhere. For each variant, `mean` is its mean
    allele count, `scale` is 1 over the length of its centred row, and `missing` counts its missing calls.
    """
    n_rows, n_columns, n_words = ends.size, len(rows), -(-n_samples // 16)
    n_panels, n_groups = -(-n_columns // _PANEL), -(-n_rows // _GROUP)
    padded = np.empty((n_columns, 4 * n_words), np.uint8)
    padded[:, : rows.shape[1]] = rows
    words = aligned_zeros((n_panels, n_words, _PANEL), int32)
    last_mask = (1 << 2 * (n_samples - 16 * (n_words - 1))) - 1
    _transpose(padded.view(int32), last_mask, words)

    products = aligned_zeros((n_panels, n_groups * _GROUP, _PANEL), int32)
    room = np.zeros((n_groups, 4 * _CHUNK, _GROUP), int32), aligned_zeros((4 * _CHUNK * _PANEL,), int32)
    _multiply(words, ends, *room, products)

    strip = np.zeros(n_rows * n_columns + _LANES, float32)[:-_LANES].reshape(n_rows, n_columns)
    if missing.any():
        starts = np.append(0, np.cumsum(missing))
        samples, means = np.empty(starts[-1], int32), np.pad(mean, (0, -n_columns % _PANEL)).astype(float32)
        _list_missing(padded.view(int32), last_mask, starts, samples, np.empty(n_words, int32))
        # An odd number of vectors to a row, so that rows do not compete for the same lines of the cache.
        down = np.empty((n_columns, _LANES * (-(-n_rows // _LANES) | 1)), float32)
        _sum_at_missing(words, starts, samples, means, n_columns, strip)
        _sum_at_missing(words, starts, samples, means, n_rows, down)
        _add_transposed(down, strip)
    _standardise(products, ends, n_samples, mean, scale, strip)
    return strip
