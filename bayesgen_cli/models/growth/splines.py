"""Penalised cubic B-splines in a power of age (Eilers and Marx 1996)."""

from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Floats

_INTERVALS = 20
"""The knots are many, so that the penalty and not their number sets the smoothness."""
N_SPLINES = _INTERVALS + 3
PENALTY = np.diff(np.eye(N_SPLINES), 2, axis=0).T @ np.diff(np.eye(N_SPLINES), 2, axis=0)
"""The sum of squared second differences of the coefficients, as a matrix."""
# The four B-splines that are not 0 in an interval, as polynomials in the position within it.
_PIECES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_SLOPES = _PIECES[1:] * np.arange(1, 4)[:, None]
_RELATIVE_SMOOTHING = np.logspace(-6, 7, 521)
"""The grid of smoothing parameters, 40 to a decade, relative to the scale of the data."""


@dataclass(frozen=True)
class SplineBasis:
    """A B-spline basis with knots that are evenly spaced in age to a `power`."""

    youngest: float
    oldest: float
    power: float = 1 / 3

    @property
    def _step(self) -> float:
        return (self.oldest**self.power - self.youngest**self.power) / _INTERVALS

    def _evaluate(self, ages: Floats, pieces: Floats) -> Floats:
        """Evaluate the basis as ages by functions, from the polynomial `pieces` of an interval's four B-splines."""
        positions = (ages**self.power - self.youngest**self.power) / self._step
        first = np.clip(positions, 0, _INTERVALS - 1).astype(np.int64)
        matrix = np.zeros((ages.size, N_SPLINES))
        values = np.vander(positions - first, len(pieces), increasing=True) @ pieces
        np.put_along_axis(matrix, first[:, None] + np.arange(4), values, axis=1)
        return matrix

    def at(self, ages: Floats) -> Floats:
        """Give the basis as ages by splines. Past either end, the last cubic continues."""
        return self._evaluate(ages, _PIECES)

    def by_log_age(self, ages: Floats) -> Floats:
        """Give the derivative of `at` with respect to log age."""
        return self._evaluate(ages, _SLOPES) * (self.power * ages**self.power / self._step)[:, None]


def choose_smoothing(gram: Floats, moments: Floats, penalty: Floats = PENALTY, edf: float | None = None) -> float:
    """Give the penalty's weight that has the best marginal likelihood, or that gives `edf` degrees of freedom.

    `gram` and `moments` are X'WX and X'Wy, with W the errors' precision. One basis makes both matrices diagonal, so
    each weight that is tried costs a sum.

    In that basis the penalty, times `scale`, has the eigenvalues r (`roughness`), and X'WX has 1 - r. At the relative
    weight w, the coefficients have the precisions p = 1 - r + w r. The degrees of freedom are Σ (1 - r) / p. Twice the
    log marginal likelihood is Σ (m² / p - log(p / w)) plus a constant, where m is X'Wy in the same basis.
    """
    penalised = np.diag(penalty) > 0
    scale = np.diag(gram)[penalised].sum() / np.trace(penalty)
    whiten = np.linalg.inv(np.linalg.cholesky(gram + scale * penalty))
    roughness, eigenvectors = np.linalg.eigh(scale * whiten @ penalty @ whiten.T)
    roughness = np.where(roughness < 1e-11, 0, np.minimum(roughness, 1))
    precisions = 1 - roughness + _RELATIVE_SMOOTHING[:, None] * roughness
    if edf is not None:
        edfs = ((1 - roughness) / precisions).sum(axis=1)
        return scale * float(np.exp(np.interp(-edf, -edfs, np.log(_RELATIVE_SMOOTHING))))
    squares = (eigenvectors.T @ whiten @ moments) ** 2
    # Only penalised directions: the rest add a constant, which may be large enough to swamp them in rounding.
    terms = (squares / precisions - np.log(precisions / _RELATIVE_SMOOTHING[:, None]))[:, roughness > 0]
    return scale * float(_RELATIVE_SMOOTHING[terms.sum(axis=1).argmax()])
