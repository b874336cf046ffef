"""A GRM's leading eigenvectors, from its products with vectors alone."""

from collections.abc import Callable

import numpy as np

from bayesgen_cli.models.draws import COMPONENTS, Draws
from bayesgen_kernels.arrays import Floats

Product = Callable[[Floats], Floats]
"""Multiplies a symmetric matrix by some columns."""

LEADING_AXES = 28
_KRYLOV_BLOCKS = 7
_MOST_POPULATION_AXES, _SAMPLES_PER_AXIS = 20, 20
_CLEAR_GAP = 2
"""Between one eigenvalue and the next."""


def krylov_components(times: Product, count: int, draws: Draws) -> tuple[Floats, Floats]:
    """Return eigenvalues and eigenvectors from a block Krylov space. Those clear of the noise are nearly exact."""
    width = -(-(count + 4) // 16) * 16
    block = draws.signs(COMPONENTS, width)
    basis = products = block[:, :0]
    for _ in range(_KRYLOV_BLOCKS):
        length = np.linalg.norm(block, axis=0).max()
        for _ in range(2):
            block = block - basis @ (basis.T @ block)
        axes, sizes, _ = np.linalg.svd(block, full_matrices=False)
        if not (axes := axes[:, sizes > 1e-7 * length]).size:
            break
        block = times(axes)
        basis, products = np.hstack([basis, axes]), np.hstack([products, block])
    values, turns = np.linalg.eigh(basis.T @ products)
    return values[::-1][:count], basis @ turns[:, ::-1][:, :count]


def population_axes(values: Floats, vectors: Floats, covariates: Floats) -> Floats:
    """Return the axes of ancestry that the orthonormal `covariates` lack, down to the last clear gap in eigenvalues."""
    most = min(_MOST_POPULATION_AXES, (len(vectors) - covariates.shape[1]) // _SAMPLES_PER_AXIS)
    factor = vectors * np.sqrt(np.maximum(values, 0))
    vectors, sizes, _ = np.linalg.svd(factor - covariates @ (covariates.T @ factor), full_matrices=False)
    # An axis that the covariates took leaves a gap at the end, where the next of the GRM's own would be.
    left = np.maximum(sizes[: most + 1] ** 2, max(values[-1], 1e-6 * values[0]))
    gaps = np.flatnonzero(left[:-1] > _CLEAR_GAP * left[1:])
    return vectors[:, : gaps[-1] + 1 if gaps.size else 0]
