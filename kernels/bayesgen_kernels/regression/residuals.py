"""Operations on vectors over samples, between Gibbs sweeps. The vectors are padded with entries of weight 0.

The model is y = covariates + X b + e. X are the centred genotypes, and `weights` the record weights W, which
enter every inner product. The rows of `basis` span the covariates and are orthonormal under W.
"""

import numpy as np
from numpy import float32

from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def project(basis: Singles, weights: Singles, vector: Singles, out: Floats) -> None:
    """Set `out` to the vector's coefficients on `basis`, whose rows span the covariates and are orthonormal."""
    for c in range(out.size):
        total = 0.0
        for i in range(vector.size):
            total += basis[c, i] * weights[i] * vector[i]
        out[c] = total


@jit_borrowing
def moments(
    basis: Singles, weights: Singles, residual: Singles, part: Singles, projection: Floats, part_projection: Floats
) -> tuple[float, float, float]:
    """Give e'e, e'g and g'g for the residual e and genetic values g, with the fixed effects integrated out.

    `part` is g. The coefficients of e and g on the covariates' basis go in `projection` and `part_projection`.
    """
    ee = eg = gg = 0.0
    for i in range(residual.size):
        ee += weights[i] * residual[i] * residual[i]
        eg += weights[i] * residual[i] * part[i]
        gg += weights[i] * part[i] * part[i]
    project(basis, weights, residual, projection)
    project(basis, weights, part, part_projection)
    for c in range(projection.size):
        ee -= np.square(projection[c])
        eg -= projection[c] * part_projection[c]
        gg -= np.square(part_projection[c])
    return max(ee, 0.0), eg, max(gg, 0.0)


@jit_borrowing
def variance(values: Singles, weights: Singles) -> float:
    """Give the unweighted variance over the samples, leaving out the padding."""
    count = total = squares = 0.0
    for i in range(values.size):
        is_sample = 1.0 if weights[i] > 0 else 0.0
        count += is_sample
        total += is_sample * values[i]
        squares += is_sample * values[i] * values[i]
    return max(squares / count - np.square(total / count), 0.0)


@jit_borrowing
def rescale(factor: float, effects: Singles, part: Singles, residual: Singles) -> None:
    """Multiply some effects and their genetic values `part` by `factor`; the residual makes up the difference."""
    for j in range(effects.size):
        effects[j] *= float32(factor)
    for i in range(part.size):
        residual[i] += float32(1 - factor) * part[i]
        part[i] *= float32(factor)


@jit_borrowing
def add_powers(values: Singles, sums: Floats) -> None:
    """Add the values to row 0, and their squares to row 1."""
    for i in range(values.size):
        sums[0, i] += values[i]
        sums[1, i] += np.square(float(values[i]))
