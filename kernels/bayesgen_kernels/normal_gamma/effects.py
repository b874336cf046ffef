"""The posterior of the variants' effects b, given their prior variances, under a normal likelihood.

The log-likelihood is precision * (b'products - b'gram b / 2). In a linear regression, `gram` is X'X (variants by
variants), `products` is X'y and `precision` is 1 / residual variance. `effects` and `variances` have an entry for each
variant. `members` are the indices of the variants with a positive variance; all other effects are zero.

With L the Cholesky factor of the members' posterior precision, the *noise* L'(b - mean) is standard normal.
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
    """Return the Cholesky factor L of the members' posterior precision, and L' times their posterior mean.

    LL' = precision * gram + diag(1 / variances) over the k members. L is k by k, and only its lower triangle is set.
    """
    k = members.size
    factor, centre = np.empty((k, k)), np.empty(k)
    for a in range(k):
        j = members[a]
        for c in range(a + 1):
            remainder = precision * gram[j, members[c]]
            for i in range(c):
                remainder -= factor[a, i] * factor[c, i]
            factor[a, c] = remainder / factor[c, c] if c < a else math.sqrt(max(remainder, 0.0) + 1 / variances[j])
        remainder = precision * products[j]
        for i in range(a):
            remainder -= factor[a, i] * centre[i]
        centre[a] = remainder / factor[a, a]
    return factor, centre


@jit
def solve(factor: Floats, target: Floats, members: Ints, effects: Floats) -> None:
    """Solve L'b = `target` by back substitution, where L is `factor` and `target` has an entry for each member.

    The solution goes into the members' entries of `effects`, and the other entries are set to zero.
    """
    for j in range(effects.size):
        effects[j] = 0
    for a in range(members.size - 1, -1, -1):
        remainder = target[a]
        for c in range(a + 1, members.size):
            remainder -= factor[c, a] * effects[members[c]]
        effects[members[a]] = remainder / factor[a, a]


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
    """Return b'products and b'gram b, the linear and quadratic forms of the effects b in the log-likelihood."""
    members, linear, square = above_floor(variances), 0.0, 0.0
    for j in members:
        linear += effects[j] * products[j]
        for i in members:
            square += effects[j] * gram[j, i] * effects[i]
    return linear, square


@jit
def record(effects: Floats, number: int, entries: Floats, used: int) -> int:
    """Store a draw sparsely, as a row (draw `number`, variant index, effect) of `entries` for each nonzero effect.

    The first `used` rows are already filled. Return the number of rows that are filled afterwards.
    """
    for j in range(effects.size):
        if effects[j] != 0:
            entries[used, 0], entries[used, 1], entries[used, 2] = number, j, effects[j]
            used += 1
    return used
