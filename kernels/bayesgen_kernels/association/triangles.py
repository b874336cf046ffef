"""Small symmetric systems that may be singular, as when every sample of a level has a missing call."""

import numpy as np

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def factorise(matrix: Floats, size: int, floors: Floats, lower: Floats) -> int:
    """Write into `lower` the Cholesky factor L of the leading `size` rows and columns of `matrix`, and give the rank.

    Each diagonal element of L is stored as its inverse. If its square is at or under its entry of `floors`, that column
    is collinear with the earlier ones, and 0 is stored. The solves below then give it a coefficient of 0.
    """
    rank = 0
    for a in range(size):
        for b in range(a + 1):
            rest = matrix[a, b]
            for k in range(b):
                rest -= lower[a, k] * lower[b, k]
            if b < a:
                lower[a, b] = rest * lower[b, b]
            else:
                lower[a, a] = 1 / np.sqrt(rest) if rest > floors[a] else 0.0
                rank += rest > floors[a]
    return rank


@jit_borrowing
def forward(lower: Floats, size: int, vector: Floats) -> None:
    """Solve L x = `vector` in place, for the leading `size` rows of a factor from `factorise`."""
    for a in range(size):
        rest = vector[a]
        for k in range(a):
            rest -= lower[a, k] * vector[k]
        vector[a] = rest * lower[a, a]


@jit_borrowing
def backward(lower: Floats, size: int, vector: Floats) -> None:
    """Solve L' x = `vector` in place, for the leading `size` rows of a factor from `factorise`."""
    for a in range(size - 1, -1, -1):
        vector[a] *= lower[a, a]
        for k in range(a):
            vector[k] -= lower[a, k] * vector[a]
