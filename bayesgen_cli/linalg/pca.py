"""Principal components: a symmetric matrix's leading eigenvectors, from its products with vectors alone."""

from collections.abc import Callable

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.linalg.reproducible import PCA_STREAM, SampleRandomness
from bayesgen_kernels.arrays import Floats

Product = Callable[[Floats], Floats]
"""A function that multiplies a symmetric matrix by some columns."""

_KRYLOV_BLOCKS = 7
"""Each block costs a pass over the genotypes. Eigenvectors that stand clear of the bulk are nearly exact by then."""


def leading_eigenvectors(times: Product, count: int, randomness: SampleRandomness) -> tuple[Floats, Floats]:
    """Give the `count` largest eigenvalues in descending order, and their eigenvectors as samples by `count`.

    This is randomised block Krylov iteration (Musco and Musco 2015). A matrix of low rank gives fewer.
    """
    # A few spare columns speed convergence, and the genotype kernels work on 8 or 16 columns at a time.
    width = -(-(count + 4) // 16) * 16
    block, size = randomness.signs(PCA_STREAM, width), 0
    krylov = np.empty((len(block), _KRYLOV_BLOCKS * width), order="F")
    projected = np.zeros((_KRYLOV_BLOCKS * width,) * 2)  # This gets the upper triangle of the matrix on that basis.
    with progress("Principal components, passes") as update:
        for done in range(1, _KRYLOV_BLOCKS + 1):
            length, basis = np.linalg.norm(block, axis=0).max(), krylov[:, :size]
            for _ in range(2):  # One pass of Gram-Schmidt leaves too much rounding error.
                block = block - basis @ (basis.T @ block)
            new, singular_values, _ = np.linalg.svd(block, full_matrices=False)
            if not (new := new[:, singular_values > 1e-7 * length]).size:
                break
            added, size = slice(size, size + new.shape[1]), size + new.shape[1]
            krylov[:, added], block = new, times(new)
            projected[:size, added] = krylov[:, :size].T @ block
            update(done, _KRYLOV_BLOCKS)
    eigenvalues, rotation = np.linalg.eigh(projected[:size, :size], "U")
    return eigenvalues[::-1][:count], krylov[:, :size] @ rotation[:, ::-1][:, :count]
