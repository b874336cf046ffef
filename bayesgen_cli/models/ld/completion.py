"""Filling in the LD of a locus that is wider than a store's window and blocks."""

import numpy as np

from bayesgen_cli.data.ld import LDPanel
from bayesgen_kernels.arrays import Floats, Ints, Singles

_RIDGE = 0.01
"""This is first added to the diagonal of the variants through which an unknown r is inferred."""
_RIDGE_MARGIN = 3
"""The ridge is doubled until it is this many times the size of the most negative eigenvalue."""
_STEPS_PER_WINDOW = 8
"""The columns of one window are filled in about this many batches, which is far faster than one at a time."""


def is_definite(r: Floats | Singles, ridge: float) -> bool:
    """Tell whether `r` is positive definite once `ridge` is added to its diagonal."""
    from scipy.linalg import lapack

    shifted = r.astype(np.float32)
    shifted[np.diag_indices_from(shifted)] += ridge
    return not (r.size and lapack.spotrf(shifted.T, lower=True, overwrite_a=True, clean=False)[1])


def completed_matrix(panel: LDPanel, index: Ints) -> tuple[Floats, float]:
    """Return the LD matrix of `index`, which is ascending, and the share of its pairs that the panel holds.

    A pair that the panel lacks gets the r that the variants between them imply, which is the completion of greatest
    determinant. Zeros would make the matrix indefinite, and would pass a strong signal's distant proxies off as signals
    of their own.
    """
    r, m = panel.matrix(index), index.size
    first = np.searchsorted(np.searchsorted(index, panel.reach[index]), np.arange(m), "right")
    if not first[-1]:
        return r, 1.0
    start, ridge = int(np.searchsorted(first, 1)), _RIDGE
    while start < m:
        # Columns go several at a time, through the variants whose r is known with them all.
        stop = int(np.searchsorted(first, first[start] + (start - first[start]) // _STEPS_PER_WINDOW, "right"))
        far, between, new = slice(first[stop - 1]), slice(first[stop - 1], start), slice(start, stop)
        among, eye = r[between, between], np.eye(start - first[stop - 1])
        # Rounding or thresholds in the store leave eigenvalues below 0, which the ridge must cover with room to spare.
        while not is_definite(among, ridge / _RIDGE_MARGIN):
            ridge *= 2
        r[far, new] = np.clip(r[far, between] @ np.linalg.solve(among + ridge * eye, r[between, new]), -1, 1)
        r[new, far], start = r[far, new].T, stop
    return r, 1 - 2 * float(first.sum()) / (m * (m - 1))
