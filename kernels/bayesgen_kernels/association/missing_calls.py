"""Least squares on each variant's called samples, by taking the others out of sums over everyone."""

import numpy as np
from numpy import float64

from bayesgen_kernels.arrays import MISSING_DOSAGE, Bytes, Floats, Ints, aligned_zeros, read_only
from bayesgen_kernels.association.triangles import factorise, forward
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.simd import VECTOR_BYTES, load, splat, store

_LANES = VECTOR_BYTES // 8
_LOW_BITS = 0x5555555555555555
_NOTHING_LEFT = 1e-9


@jit_borrowing
def _list_calls(words: Ints, starts: Ints, spare: Ints, samples: Ints) -> None:
    """List each row's samples whose 2-bit code marks a missing call, looking only at words that have one."""
    for j in range(len(words)):
        found = 0
        for w in range(words.shape[1]):
            spare[np.uint64(found)] = w
            found += (words[j, w] & ~(words[j, w] >> 1) & _LOW_BITS) != 0
        at = starts[j]
        for w in spare[:found]:
            flags = words[j, w] & ~(words[j, w] >> 1) & _LOW_BITS
            # The count stops the list before the padding.
            while flags and at < starts[j + 1]:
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
def _cross(sides: Floats, missing_samples: Ints, cross: Floats) -> None:
    """Set `cross` to minus the missing samples' products of each covariate with every column.

    A last row gets minus their squares.
    """
    c, width = len(cross) - 1, sides.shape[1]
    for first in range(0, width, _LANES):
        squares = zero = splat(0, float64)
        for i in missing_samples:
            squares = squares - load(sides, i * width + first) * load(sides, i * width + first)
        for a in range(0, c, 4):
            b, d, e = min(a + 1, c - 1), min(a + 2, c - 1), min(a + 3, c - 1)
            s0 = s1 = s2 = s3 = zero
            for i in missing_samples:
                row, part = sides[np.uint64(i)], load(sides, i * width + first)
                s0, s1 = s0 - part * row[a], s1 - part * row[np.uint64(b)]
                s2, s3 = s2 - part * row[np.uint64(d)], s3 - part * row[np.uint64(e)]
            for at, sums in ((a, s0), (b, s1), (d, s2), (e, s3)):
                store(cross, at * width + first, sums)
        store(cross, c * width + first, squares)


@jit_borrowing
def _adjust(
    sides: Floats,
    starts: Ints,
    samples: Ints,
    products: Floats,
    room: tuple[Floats, Floats, Floats],
    sums: tuple[Floats, Floats, Floats, Ints],
) -> None:
    """Downdate each variant's sums for its missing samples, and project out the covariates over the rest."""
    (cross, lower, floors), (xx, xy, yy, rank) = room, sums
    c, n_traits = len(lower), xy.shape[1]
    for j in range(len(products)):
        along = products[j]
        if starts[j + 1] > starts[j]:
            _cross(sides, samples[starts[j] : starts[j + 1]], cross)
            for a in range(c):
                cross[a, a] += 1
            rank[j] = factorise(cross, c, floors, lower)
            forward(lower, c, along)
            for t in range(n_traits):
                yy[j, t] += cross[c, c + t]
            for a in range(c):
                own = cross[a, c:]
                for k in range(a):
                    earlier, factor = cross[k, c:], lower[a, k]
                    for t in range(n_traits):
                        own[t] -= factor * earlier[t]
                for t in range(n_traits):
                    own[t] *= lower[a, a]
                    xy[j, t] -= along[a] * own[t]
                    yy[j, t] -= own[t] * own[t]
        for a in range(c):
            xx[j] -= along[a] * along[a]


def pad_sides(basis: Floats, residuals: Floats) -> Floats:
    """Put the orthonormal covariates and the traits' residuals side by side, padded to whole registers."""
    width = basis.shape[1] + residuals.shape[1]
    sides = aligned_zeros((len(basis), width + -width % _LANES), float64)
    sides[:, :width] = np.hstack([basis, residuals])
    return sides


def adjusted_sums(
    sides: Floats, totals: Floats, missing_samples: tuple[Ints, Ints], products: Floats, squares: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    """Give each variant's x'x, x'y and y'y over its called samples with the covariates removed, and their rank.

    `products` is X' sides, which is overwritten, and `squares` is x'x, with missing calls as 0. `totals` is y'y.
    """
    m, c = len(products), products.shape[1] - totals.size
    sums = squares.copy(), products[:, c:].copy(), np.tile(totals, (m, 1)), np.full(m, c)
    room = aligned_zeros((c + 1, sides.shape[1]), float64), np.zeros((c, c)), np.full(c, _NOTHING_LEFT)
    _adjust(read_only(sides), *missing_samples, products, room, sums)
    return sums
