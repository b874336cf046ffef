"""Least squares on each variant's called samples, by taking the others out of sums over everyone.

`columns` is samples by [Q, Y], where Q has c orthonormal covariates and Y has the traits' residuals from them. Over all
samples, Q'Q = I and Q'Y = 0. Over a variant's called samples, with m marking the rows of the missing ones, Q'Q = I -
Qm'Qm = L L' and Q'Y = -Qm'Ym. Removing the covariates from two vectors u and v then turns u'v into u'v -
(L⁻¹Q'u)'(L⁻¹Q'v). So the work grows only with the number of missing calls.
"""

import numpy as np
from numpy import float64

from bayesgen_kernels.arrays import MISSING_DOSAGE, Bytes, Floats, Ints, aligned_zeros, read_only
from bayesgen_kernels.association.triangles import factorise, forward
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.simd import VECTOR_BYTES, load, splat, store

_LANES = VECTOR_BYTES // 8
_LOW_BITS = 0x5555555555555555
_MIN_PIVOT = 1e-9
"""A covariate with less than this share of its sum of squares among the called samples is dropped for that variant."""


@jit_borrowing
def _list_calls(words: Ints, starts: Ints, word_list: Ints, samples: Ints) -> None:
    """List each row's samples whose 2-bit code marks a missing call, looking only at words that have one.

    Each of `words` holds 32 calls. The missing code is 01, so `word & ~(word >> 1) & _LOW_BITS` has a bit set for each
    missing call. `word_list` is scratch space, and the result goes in `samples`.
    """
    for j in range(len(words)):
        n_words = 0
        for w in range(words.shape[1]):
            word_list[np.uint64(n_words)] = w
            n_words += (words[j, w] & ~(words[j, w] >> 1) & _LOW_BITS) != 0
        at = starts[j]
        for w in word_list[:n_words]:
            flags = words[j, w] & ~(words[j, w] >> 1) & _LOW_BITS
            # The count stops the list before the padding.
            while flags and at < starts[j + 1]:
                # The exponent of the lowest set bit, as a double, is that bit's position.
                samples[at] = 32 * w + (((float64(flags & -flags).view(np.int64) >> 52) - 1023) >> 1)
                at, flags = at + 1, flags & (flags - 1)


def list_missing(rows: Bytes, dosages: bool, missing: Ints) -> tuple[Ints, Ints]:
    """List each variant's samples with a missing call. `missing` counts them.

    Those of row j are `samples[starts[j]:starts[j + 1]]`.
    """
    starts = np.append(0, np.cumsum(missing))
    samples = np.empty(starts[-1], np.int64)
    if samples.size and dosages:
        samples[:] = np.flatnonzero(rows == MISSING_DOSAGE) % rows.shape[1]
    elif samples.size:
        words = np.empty((len(rows), -(-rows.shape[1] // 8)), np.int64)
        words.view(np.uint8)[:, : rows.shape[1]] = rows
        _list_calls(words, starts, np.empty(words.shape[1] + 1, np.int64), samples)
    return starts, samples


@jit_borrowing
def _cross(columns: Floats, missing_samples: Ints, cross: Floats) -> None:
    """Set `cross` to minus the missing samples' products of each covariate with every column.

    A last row gets minus their squares.
    """
    c, width = len(cross) - 1, columns.shape[1]
    for first in range(0, width, _LANES):
        squares = zero = splat(0, float64)
        for i in missing_samples:
            squares = squares - load(columns, i * width + first) * load(columns, i * width + first)
        # Take four covariates in each pass, repeating the last one if they run out.
        for a in range(0, c, 4):
            b, d, e = min(a + 1, c - 1), min(a + 2, c - 1), min(a + 3, c - 1)
            s0 = s1 = s2 = s3 = zero
            for i in missing_samples:
                row, part = columns[np.uint64(i)], load(columns, i * width + first)
                s0, s1 = s0 - part * row[a], s1 - part * row[np.uint64(b)]
                s2, s3 = s2 - part * row[np.uint64(d)], s3 - part * row[np.uint64(e)]
            for at, sums in ((a, s0), (b, s1), (d, s2), (e, s3)):
                store(cross, at * width + first, sums)
        store(cross, c * width + first, squares)


@jit_borrowing
def _adjust(
    columns: Floats,
    starts: Ints,
    samples: Ints,
    products: Floats,
    scratch: tuple[Floats, Floats, Floats],
    sums: tuple[Floats, Floats, Floats, Ints],
) -> None:
    """Downdate each variant's sums for its missing samples, and project out the covariates over the rest."""
    (cross, lower, floors), (xx, xy, yy, rank) = scratch, sums
    c, n_traits = len(lower), xy.shape[1]
    for j in range(len(products)):
        x_covariates = products[j]
        if starts[j + 1] > starts[j]:
            _cross(columns, samples[starts[j] : starts[j + 1]], cross)
            for a in range(c):
                cross[a, a] += 1
            rank[j] = factorise(cross, c, floors, lower)
            # Turn Q'x into L⁻¹Q'x.
            forward(lower, c, x_covariates)
            for t in range(n_traits):
                yy[j, t] += cross[c, c + t]
            for a in range(c):
                # Turn row a of Q'Y into that of L⁻¹Q'Y by forward substitution. L's pivots are stored as inverses.
                cross_traits = cross[a, c:]
                for k in range(a):
                    earlier, factor = cross[k, c:], lower[a, k]
                    for t in range(n_traits):
                        cross_traits[t] -= factor * earlier[t]
                for t in range(n_traits):
                    cross_traits[t] *= lower[a, a]
                    xy[j, t] -= x_covariates[a] * cross_traits[t]
                    yy[j, t] -= cross_traits[t] * cross_traits[t]
        for a in range(c):
            xx[j] -= x_covariates[a] * x_covariates[a]


def padded_columns(basis: Floats, residuals: Floats) -> Floats:
    """Put the orthonormal covariates and the traits' residuals side by side, padded to whole registers."""
    width = basis.shape[1] + residuals.shape[1]
    columns = aligned_zeros((len(basis), width + -width % _LANES), float64)
    columns[:, :width] = np.hstack([basis, residuals])
    return columns


def adjusted_sums(
    columns: Floats, totals: Floats, missing_samples: tuple[Ints, Ints], products: Floats, squares: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    """Give each variant's x'x, x'y and y'y over its called samples with the covariates removed, and their rank.

    `products` is X' columns, which is overwritten, and `squares` is x'x, with missing calls as 0. `totals` is y'y.
    """
    m, c = len(products), products.shape[1] - totals.size
    sums = squares.copy(), products[:, c:].copy(), np.tile(totals, (m, 1)), np.full(m, c)
    scratch = aligned_zeros((c + 1, columns.shape[1]), float64), np.zeros((c, c)), np.full(c, _MIN_PIVOT)
    _adjust(read_only(columns), *missing_samples, products, scratch, sums)
    return sums
