"""One site's process over a piece of time in which its neighbours do not change, by uniformisation.

Vectors over the four bases are tuples, which stay in registers.

The piece's *generator* G is a 4 x 4 matrix with substitution rates off the diagonal, and a diagonal shifted so that no
entry is negative. For partial likelihoods v at the end of a piece of length t, those at its start are

    exp(t G) v = sum over n of (t G)^n v / n!.

Term n is the weight of the paths with n *events*, where an event either changes the base or leaves it as it is.
`bits(seed, i)` gives the i-th 64 random bits of a seed's stream.
"""

import math

from numpy import uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.substitution.layout import Process
from bayesgen_kernels.variates import bits

Vector4 = tuple[float, float, float, float]

MAX_TERMS = 1024
"""The terms of the exponential series that `MAX_EVENTS` needs."""
MAX_EVENTS = 300.0
"""The largest row sum of a generator, times a branch's length, that the series can take."""
_PRECISION = 1e-8
"""The exponential series ends when a term is below this fraction of the smallest entry of the sum."""


@jit_inline
def to_uniform(seed: uint64) -> float:
    """Turn 64 random bits into a uniform variate in (0, 1)."""
    return (int(seed >> uint64(12)) + 0.5) * 2.0**-52


@jit_inline
def row(table: Floats, i: int) -> Vector4:
    """Read a row of four values."""
    return table[i, 0], table[i, 1], table[i, 2], table[i, 3]


@jit_inline
def set_row(table: Floats, i: int, v: Vector4) -> None:
    """Write a row of four values."""
    table[i, 0], table[i, 1], table[i, 2], table[i, 3] = v


@jit_inline
def product(u: Vector4, v: Vector4) -> Vector4:
    """Multiply two vectors element by element."""
    return u[0] * v[0], u[1] * v[1], u[2] * v[2], u[3] * v[3]


@jit_inline
def scaled(v: Vector4, x: float) -> Vector4:
    """Multiply a vector by a number."""
    return v[0] * x, v[1] * x, v[2] * x, v[3] * x


@jit_inline
def total(v: Vector4) -> float:
    """Sum a vector."""
    return (v[0] + v[1]) + (v[2] + v[3])


@jit_inline
def rescaled(v: Vector4) -> Vector4:
    """Rescale a vector of partial likelihoods if it is near underflow or overflow."""
    size = total(v)
    return v if 1e-30 < size < 1e30 else scaled(v, 1 / size)


@jit_inline
def from_mask(mask: int) -> Vector4:
    """Give 1 for each base whose bit is set, and else 0."""
    return float(mask & 1), float(mask >> 1 & 1), float(mask >> 2 & 1), float(mask >> 3 & 1)


@jit_inline
def matrix_times(matrix: Floats, v: Vector4) -> Vector4:
    """Multiply a 4 x 4 matrix by a vector."""
    return (
        total(product(row(matrix, 0), v)),
        total(product(row(matrix, 1), v)),
        total(product(row(matrix, 2), v)),
        total(product(row(matrix, 3), v)),
    )


@jit_inline
def draw_base(weights: Vector4, u: float) -> int:
    """Choose a base in proportion to `weights`, by the uniform variate u."""
    u *= total(weights)
    first, second = weights[0], weights[0] + weights[1]
    return int(u >= first) + int(u >= second) + int(u >= second + weights[2] and weights[3] > 0)


@jit_inline
def exp_times(generator: Floats, time: float, v: Vector4) -> Vector4:
    """Compute exp(time x generator) v by its series. Every term is positive, so small entries keep their precision."""
    term = v
    for n in range(1, MAX_TERMS):
        term = scaled(matrix_times(generator, term), time / n)
        v = v[0] + term[0], v[1] + term[1], v[2] + term[2], v[3] + term[3]
        if total(term) <= _PRECISION * min(v):
            break
    return v


@jit_borrowing
def draw_jumps(
    generator: Floats,
    time: float,
    v: Vector4,
    start: int,
    weight_of_change: float,
    seed: uint64,
    terms: Floats,
    path: Ints,
) -> int:
    """Draw the uniformised events of a piece, given that one changes the state. Fill `path` and give their number.

    `v` weighs the states at the end, and `weight_of_change` is the weight of all such paths from `start`.
    """
    # The fifth column of `terms` is the part of a term in which every event leaves `start` as it is.
    term = v
    unchanged = v[start]
    remaining = to_uniform(seed) * weight_of_change
    events = 0
    set_row(terms, 0, v)
    terms[0, 4] = unchanged
    for n in range(1, MAX_TERMS):
        term = scaled(matrix_times(generator, term), time / n)
        unchanged *= generator[start, start] * (time / n)
        set_row(terms, n, term)
        terms[n, 4] = unchanged
        weight = terms[n, start] - unchanged
        if weight > 1e-14 * unchanged:
            events, remaining = n, remaining - weight
        if remaining <= 0 or total(term) <= 1e-12 * weight_of_change:
            break
    state, has_changed = start, False
    # The number of events is now drawn. Draw the state after each, weighted by the term for the n events still to come.
    # Until the state has changed, the path that would never change it is left out.
    for n in range(events - 1, -1, -1):
        if not has_changed:
            terms[n, start] = max(terms[n, start] - terms[n, 4], 0.0)
        state = draw_base(product(row(generator, state), row(terms, n)), to_uniform(bits(seed, n + 1)))
        has_changed |= state != start
        path[events - 1 - n] = state
    return events


@jit_borrowing
def tabulate(process: Process) -> None:
    """Fill `process.branch_transitions` with exp(length x generator), for every branch and every generator.

    A fifth row holds exp(length x generator[b, b]), the weight of staying in base b along the whole branch.
    """
    for k in range(process.lengths.size):
        for c in range(len(process.generators)):
            generator = process.generators[c]
            branch_transitions = process.branch_transitions[k, c]
            for b in range(4):
                (
                    branch_transitions[0, b],
                    branch_transitions[1, b],
                    branch_transitions[2, b],
                    branch_transitions[3, b],
                ) = exp_times(generator, process.lengths[k], from_mask(1 << b))
                branch_transitions[4, b] = math.exp(generator[b, b] * process.lengths[k])
