"""LDAK's thinning and classic weights.

The matrix of r² is sparse: variant j's later neighbours are `others[starts[j] : starts[j + 1]]`, and the same slice of
`squares` has its r² with them.
"""

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit


@jit
def thin(starts: Ints, others: Ints, squares: Singles, limit: float) -> Floats:
    """Give weight 1 to each variant whose r² with every earlier one that was kept is within `limit`, and else 0."""
    weights = np.ones(starts.size - 1)
    for j in range(weights.size):
        if weights[j]:
            for k in range(starts[j], starts[j + 1]):
                if squares[k] > limit:
                    weights[others[k]] = 0
    return weights


@jit
def classic_weights(
    starts: Ints, others: Ints, squares: Singles, allowed: Floats, tolerance: float, most_sweeps: int
) -> Floats:
    """Find LD weights that give every variant about the same sum of r² w.

    That sum is 1 at each variant with weight, and at least 1 at the other `allowed` ones. This is coordinate descent on
    w'Cw / 2 - sum(w) over w >= 0, for the matrix C of r². It stops when no weight moves by `tolerance`.
    """
    weights, earlier = np.zeros(allowed.size), np.empty(allowed.size)
    for _ in range(most_sweeps):
        earlier[:], moved = 0, 0.0
        for j in range(weights.size):
            if allowed[j]:
                tagged = earlier[j]
                for k in range(starts[j], starts[j + 1]):
                    tagged += squares[k] * weights[others[k]]
                weight = max(0.0, 1 - tagged)
                moved, weights[j] = max(moved, abs(weight - weights[j])), weight
                if weight > 0:
                    for k in range(starts[j], starts[j + 1]):
                        earlier[others[k]] += squares[k] * weight
        if moved < tolerance:
            break
    return weights
