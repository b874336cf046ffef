"""A decomposition in single precision. numpy's works in double, and scipy's holds the GIL."""

import numpy as np

from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.jit import jit


@jit
def single_eigh(matrix: Singles) -> tuple[Singles, Singles]:
    """Give a symmetric matrix's eigenvalues in ascending order, and its eigenvectors in columns."""
    return np.linalg.eigh(matrix)
