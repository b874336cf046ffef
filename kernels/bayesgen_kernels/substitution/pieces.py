"""One site's process over a piece of time in which its neighbours do not change, by uniformisation.

Vectors over the four bases are tuples, which stay in registers.
"""

import math

from numpy import uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.substitution.layout import Process
from bayesgen_kernels.variates import bits

Four = tuple[float, float, float, float]

MOST_TERMS = 1024
"""The terms of the exponential series that `MOST_EVENTS` needs."""
MOST_EVENTS = 300.0
"""The largest row sum of a generator, times a branch's length, that the series can take."""
_PRECISION = 1e-8


@jit_inline
def fraction(seed: uint64) -> float:
    """Turn 64 random bits into a uniform variate in (0, 1)."""
    return (int(seed >> uint64(12)) + 0.5) * 2.0**-52


@jit_inline
def row(table: Floats, i: int) -> Four:
    """Read a row of four values."""
    return table[i, 0], table[i, 1], table[i, 2], table[i, 3]


@jit_inline
def put(table: Floats, i: int, v: Four) -> None:
    """Write a row of four values."""
    table[i, 0], table[i, 1], table[i, 2], table[i, 3] = v


@jit_inline
def product(u: Four, v: Four) -> Four:
    """Multiply two vectors element by element."""
    return u[0] * v[0], u[1] * v[1], u[2] * v[2], u[3] * v[3]


@jit_inline
def scaled(v: Four, x: float) -> Four:
    """Multiply a vector by a number."""
    return v[0] * x, v[1] * x, v[2] * x, v[3] * x


@jit_inline
def total(v: Four) -> float:
    """Sum a vector."""
    return (v[0] + v[1]) + (v[2] + v[3])


@jit_inline
def rescaled(v: Four) -> Four:
    """Rescale a vector of partial likelihoods if it is near underflow or overflow."""
    size = total(v)
    return v if 1e-30 < size < 1e30 else scaled(v, 1 / size)


@jit_inline
def from_mask(mask: int) -> Four:
    """Give 1 for each base whose bit is set, and else 0."""
    return float(mask & 1), float(mask >> 1 & 1), float(mask >> 2 & 1), float(mask >> 3 & 1)


@jit_inline
def matrix_times(matrix: Floats, v: Four) -> Four:
    """Multiply a 4 x 4 matrix by a vector."""
    return (
        total(product(row(matrix, 0), v)),
        total(product(row(matrix, 1), v)),
        total(product(row(matrix, 2), v)),
        total(product(row(matrix, 3), v)),
    )


@jit_inline
def pick(weights: Four, u: float) -> int:
    """Choose a base in proportion to `weights`, by the uniform variate u."""
    u *= total(weights)
    first, second = weights[0], weights[0] + weights[1]
    return int(u >= first) + int(u >= second) + int(u >= second + weights[2] and weights[3] > 0)


@jit_inline
def exp_times(generator: Floats, time: float, v: Four) -> Four:
    """Compute exp(time x generator) v by its series. Every term is positive, so small entries keep their precision."""
    term = v
    for n in range(1, MOST_TERMS):
        term = scaled(matrix_times(generator, term), time / n)
        v = v[0] + term[0], v[1] + term[1], v[2] + term[2], v[3] + term[3]
        if total(term) <= _PRECISION * min(v):
            break
    return v


@jit_borrowing
def draw_jumps(
    generator: Floats, time: float, v: Four, start: int, moving: float, seed: uint64, terms: Floats, path: Ints
) -> int:
    """Draw the uniformised events of a piece, given that one changes the state. Fill `path` and give their number.

    `v` weighs the states at the end, and `moving` is the weight of all such paths from `start`.
    """
    # The fifth column of `terms` is the part of a term in which every event leaves `start` as it is.
    term, idle, rest, events = v, v[start], fraction(seed) * moving, 0
    put(terms, 0, v)
    terms[0, 4] = idle
    for n in range(1, MOST_TERMS):
        term = scaled(matrix_times(generator, term), time / n)
        idle *= generator[start, start] * (time / n)
        put(terms, n, term)
        terms[n, 4] = idle
        weight = terms[n, start] - idle
        if weight > 1e-14 * idle:
            events, rest = n, rest - weight
        if rest <= 0 or total(term) <= 1e-12 * moving:
            break
    state, moved = start, False
    for n in range(events - 1, -1, -1):
        if not moved:
            terms[n, start] = max(terms[n, start] - terms[n, 4], 0.0)
        state = pick(product(row(generator, state), row(terms, n)), fraction(bits(seed, n + 1)))
        moved |= state != start
        path[events - 1 - n] = state
    return events


@jit_borrowing
def tabulate(process: Process) -> None:
    """Fill `process.whole` with the matrix exponential of every generator over every whole branch."""
    for k in range(process.lengths.size):
        for c in range(len(process.generators)):
            generator, whole = process.generators[c], process.whole[k, c]
            for b in range(4):
                whole[0, b], whole[1, b], whole[2, b], whole[3, b] = exp_times(
                    generator, process.lengths[k], from_mask(1 << b)
                )
                whole[4, b] = math.exp(generator[b, b] * process.lengths[k])
