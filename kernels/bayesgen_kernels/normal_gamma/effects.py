"""The effects given their variances, under a normal likelihood.

With L the Cholesky factor of their posterior precision, the *noise* L'(b - mean) is standard normal.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit, jit_reordered
from bayesgen_kernels.normal_gamma.prior import above_floor


@jit_reordered
def factorise(
    members: Ints, variances: Floats, gram: Floats, products: Floats, precision: float
) -> tuple[Floats, Floats]:
    """Return L, where LL' = precision * gram + diag(1 / variances) over the members, and L' times the mean."""
    k = members.size
    factor, centre = np.empty((k, k)), np.empty(k)
    for a in range(k):
        j = members[a]
        for c in range(a + 1):
            left = precision * gram[j, members[c]]
            for i in range(c):
                left -= factor[a, i] * factor[c, i]
            factor[a, c] = left / factor[c, c] if c < a else math.sqrt(max(left, 0.0) + 1 / variances[j])
        left = precision * products[j]
        for i in range(a):
            left -= factor[a, i] * centre[i]
        centre[a] = left / factor[a, a]
    return factor, centre


@jit
def solve(factor: Floats, target: Floats, members: Ints, effects: Floats) -> None:
    """Set the members' effects so that L'b is `target`, and the rest to zero."""
    for j in range(effects.size):
        effects[j] = 0
    for a in range(members.size - 1, -1, -1):
        left = target[a]
        for c in range(a + 1, members.size):
            left -= factor[c, a] * effects[members[c]]
        effects[members[a]] = left / factor[a, a]


@jit
def draw_effects(
    rng: Generator, effects: Floats, variances: Floats, gram: Floats, products: Floats, precision: float
) -> None:
    """Draw the members' `effects` jointly from their normal posterior, in place, and set the rest to zero."""
    members = above_floor(variances)
    factor, target = factorise(members, variances, gram, products, precision)
    for a in range(members.size):
        target[a] += rng.standard_normal()
    solve(factor, target, members, effects)


@jit
def linear_and_quadratic(effects: Floats, variances: Floats, gram: Floats, products: Floats) -> tuple[float, float]:
    """Return b'products and b'gram b for the effects b."""
    members, linear, square = above_floor(variances), 0.0, 0.0
    for j in members:
        linear += effects[j] * products[j]
        for i in members:
            square += effects[j] * gram[j, i] * effects[i]
    return linear, square


@jit
def record(effects: Floats, number: int, entries: Floats, used: int) -> int:
    """Add a row of draw `number`, variant and effect to `entries` for each effect that is not zero.

    Return the rows now used.
    """
    for j in range(effects.size):
        if effects[j] != 0:
            entries[used, 0], entries[used, 1], entries[used, 2] = number, j, effects[j]
            used += 1
    return used
