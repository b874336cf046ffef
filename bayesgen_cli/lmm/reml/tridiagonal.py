"""One-component REML from a tridiagonal form of the GRM, which costs a third as much as its eigenvectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bayesgen_cli.lmm.reml.one_component import OneComponentReml
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.kinship.pivots import eliminate

_VARIANCE_RATIOS = np.append(0, np.logspace(-4, 4, 65))
"""The grid of genetic over residual variance. Past its end, a GRM in single precision would not be accurate enough."""


class TridiagonalReml(OneComponentReml):
    """The restricted likelihood of y = A u + e, where A are genotypes, and effects u and residuals e are normal.

    With `ratio` the variance of u over that of e, y has a covariance proportional to V = I + ratio A A'. One orthogonal
    transformation makes A A' a tridiagonal matrix T and turns y onto the first axis. Then log|V| = log|I + ratio T|,
    and y'V⁻¹y is y'y times the first element of (I + ratio T)⁻¹. Each takes O(n) time.
    """

    def __init__(self, write_matrix: Callable[[Floats], object], response: Floats, df: int, by_samples: bool) -> None:
        """Reduce the matrix to tridiagonal form, and find the grid of ratios at which the likelihood is finite.

        The covariates must be projected out of A and y, leaving `df` degrees of freedom, and y'y must equal `df`.
        If `by_samples`, the matrix is A A' and `response` is y. Otherwise they are A'A and A'y, which is cheaper with
        fewer markers than samples. `write_matrix(out)` writes the matrix, so that only one copy of it is ever held.
        """
        size = response.size + 1
        # The response goes in as an extra first row and column. LAPACK's tridiagonalisation, dsytrd, then turns it onto
        # the first axis with its first Householder reflection.
        bordered = np.empty((size, size))
        write_matrix(bordered[1:, 1:])
        bordered[0] = bordered[:, 0] = np.append(0, response)
        trace = float(bordered.trace())
        _, diagonal, off_diagonal, _, _ = lapack.dsytrd(bordered.T, lower=1, lwork=32 * size, overwrite_a=1)
        self._diagonal = diagonal[1:]
        self._off_diagonal_squares = np.append(off_diagonal[1:] ** 2, 0)
        self._response_square = float(response @ response)
        self._by_samples = by_samples
        self.df = df
        grid = _VARIANCE_RATIOS * df / trace
        self.grid = grid[np.logical_and.accumulate(np.isfinite(self.at(grid).log_likelihood))]

    def terms(self, ratio: Any) -> tuple[Any, ...]:
        """Give log|V| and its first two derivatives in `ratio`, and then y'V⁻¹y and its first two.

        By markers, Woodbury's identity gives y'V⁻¹y = y'y - ratio y'A (I + ratio A'A)⁻¹ A'y.
        """
        rows = [eliminate(self._diagonal, self._off_diagonal_squares, float(value)) for value in np.ravel(ratio)]
        # `corner` is the first element of (I + ratio T)⁻¹, and a suffix marks its first or second derivative.
        *log_dets, corner, corner1, corner2 = np.transpose(rows).reshape(6, *np.shape(ratio))
        if self._by_samples:
            return *log_dets, self.df * corner, self.df * corner1, self.df * corner2
        response_square = self._response_square
        squares = self.df - response_square * ratio * corner
        return (
            *log_dets,
            squares,
            -response_square * (corner + ratio * corner1),
            -response_square * (2 * corner1 + ratio * corner2),
        )
