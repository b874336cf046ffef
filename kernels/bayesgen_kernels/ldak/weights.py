"""LDAK's thinning and classic weights.

The matrix of r² is sparse: variant j's later neighbours are `neighbours[starts[j] : starts[j + 1]]`, and the same slice
of `r2` has its r² with them.
"""

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit


@jit
def thin(starts: Ints, neighbours: Ints, r2: Singles, max_r2: float) -> Floats:
    """Give weight 1 to each variant whose r² with every earlier one that was kept is within `max_r2`, and else 0."""
    weights = np.ones(starts.size - 1)
    for j in range(weights.size):
        if weights[j]:
            for k in range(starts[j], starts[j + 1]):
                if r2[k] > max_r2:
                    weights[neighbours[k]] = 0
    return weights


@jit
def classic_weights(
    starts: Ints, neighbours: Ints, r2: Singles, allowed: Floats, tolerance: float, max_sweeps: int
) -> Floats:
    """Find LD weights that give every variant about the same sum of r² w.

    That sum is 1 at each variant with weight, and at least 1 at the other `allowed` ones. This is coordinate descent on
    w'Cw / 2 - sum(w) over w >= 0, for the matrix C of r². It stops when no weight moves by `tolerance`.
    """
    weights, from_earlier = np.zeros(allowed.size), np.empty(allowed.size)
    for _ in range(max_sweeps):
        from_earlier[:], max_change = 0, 0.0
        for j in range(weights.size):
            if allowed[j]:
                tagged = from_earlier[j]
                for k in range(starts[j], starts[j + 1]):
                    tagged += r2[k] * weights[neighbours[k]]
                weight = max(0.0, 1 - tagged)
                max_change = max(max_change, abs(weight - weights[j]))
                weights[j] = weight
                if weight > 0:
                    for k in range(starts[j], starts[j + 1]):
                        from_earlier[neighbours[k]] += r2[k] * weight
        if max_change < tolerance:
            break
    return weights
