"""Checks of a kinship matrix that the user gave, among the analysed samples."""

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.kinship import Kinship
from bayesgen_kernels.arrays import Floats, Ints

_ASYMMETRY = 1e-3
"""A GRM saved with a few digits may be asymmetric by this share of its largest entry."""
_ROUNDING = 1e-6
"""Entries and eigenvalues smaller than this share of the largest are single-precision rounding."""
_MAX_NEGATIVE_SHARE = 0.05
"""Negative eigenvalues may add up to this share of the positive ones, as pairwise missing calls can cause."""
_USUAL_DIAGONAL = (0.02, 20)
"""A matrix whose mean diagonal is outside this range is rescaled to a mean diagonal of 1."""
_ADVICE = "or leave out --kinship to have it computed."


def _refuse_bad_cells(matrix: Floats, iids: pl.Series, name: str) -> None:
    """Refuse a kinship matrix that has a missing value or is not symmetric, and name the first such pair of samples."""
    bad = ~np.isfinite(matrix)
    problem = "is missing or infinite. Drop one of them with --remove,"
    if not bad.any():
        bad = np.abs(matrix - matrix.T) > _ASYMMETRY * np.abs(matrix).max()
        problem = "differs above and below the diagonal. Give a symmetric matrix,"
    if bad.any():
        first, second = divmod(int(bad.argmax()), len(matrix))
        raise InputError(f"{name}: the kinship of {iids[first]!r} and {iids[second]!r} {problem} {_ADVICE}")


def usable_matrix(kinship: Kinship, samples: Ints, iids: pl.Series) -> Floats:
    """Return the kinship of `samples`, centred and with no negative eigenvalue.

    Pairwise treatment of missing calls leaves small negative ones, which are repaired. Large ones are an error.
    """
    rows, name = kinship.rows[samples], kinship.name
    matrix = kinship.matrix[np.ix_(rows, rows)].astype(np.float64)
    _refuse_bad_cells(matrix, iids, name)
    largest = np.abs(matrix).max()
    matrix = (matrix + matrix.T) / 2
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1)[:, None]
    if np.abs(matrix).max() <= _ROUNDING * largest:
        raise InputError(
            f"{name}: the kinship is singular: it is the same for every pair of analysed samples, so it cannot tell "
            f"them apart. Check the step that made it, {_ADVICE}"
        )
    diagonal = abs(matrix.diagonal().mean())
    try:
        np.linalg.cholesky(matrix + _ROUNDING * diagonal * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        if -eigenvalues[eigenvalues < 0].sum() > _MAX_NEGATIVE_SHARE * eigenvalues[eigenvalues > 0].sum():
            raise InputError(
                f"{name}: this is not a kinship matrix, as it is far from positive semi-definite (eigenvalues from "
                f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}). Give covariances, not distances, {_ADVICE}"
            ) from None
        log.info(f"{name}: negative eigenvalues, down to {eigenvalues[0]:.2g}, were set to 0.")
        matrix = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
    # The variance ratio is searched over a fixed range, which suits the usual scales.
    return matrix if _USUAL_DIAGONAL[0] < diagonal < _USUAL_DIAGONAL[1] else matrix / diagonal
