"""Confidence limits for the cumulative share of a mixture whose coefficients cannot be negative.

Most fitted coefficients are at their bound of 0, where a jackknife sees neither the bias nor the other mixtures that
fit as well. So these limits invert a test: they span every mixture whose chi-square is within the 95% point of the
minimum.

An argument `parts` gives the fraction of each component that counts towards a share, such as the part below some size.

The coefficients w are fitted to the normal equations xtx w = xty. Their residual, whitened by its jackknife covariance,
is `_target` - `_design` w, and a mixture's chi-square is the squared length of that.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls
from scipy.special import stdtrit

from bayesgen_cli.inference.jackknife import Jackknifed
from bayesgen_kernels.arrays import Floats

_CONSTRAINT_WEIGHT = 1e4
"""A row with this weight acts as an equality constraint in non-negative least squares."""
_BISECTIONS = 10
"""A limit is found to about a thousandth of its range."""


class MixtureProfile:
    """Tests mixtures by the chi-square of the normal equations, whose covariance is the jackknife's."""

    def __init__(self, xtx: Floats, xty: Floats, coefficients: Floats) -> None:
        """Whiten the normal equations. `xtx` and `xty` have a jackknife's rows, and `coefficients` is the estimate."""
        covariance = Jackknifed(xty - xtx @ coefficients).covariance
        df = max(len(xty) - 2, 2)
        scale = np.sqrt(covariance.diagonal())
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / scale / scale[:, None])
        # A few blocks can give the covariance of only a few directions.
        n_directions = min(df // 2, int(np.count_nonzero(eigenvalues > 1e-12)))
        whiten = (eigenvectors[:, -n_directions:] / np.sqrt(eigenvalues[-n_directions:])).T / scale
        self._design, self._target = whiten @ xtx[0], whiten @ xty[0]
        self._best, min_residual_norm = nnls(self._design, self._target, maxiter=2000)
        # The covariance is itself estimated, so a squared t, scaled up for the directions used, stands in for 3.84.
        self._max_chi_square = min_residual_norm**2 + stdtrit(df - n_directions, 0.975) ** 2 * df / (df - n_directions)

    def allows(self, parts: Floats, share: float) -> bool:
        """Tell whether a mixture fits in which these `parts` of each component add up to `share` of the whole."""
        # The extra row requires that (parts - share) @ w be 0.
        design = np.vstack([self._design, _CONSTRAINT_WEIGHT * (parts - share)])
        return bool(nnls(design, np.append(self._target, 0), maxiter=2000)[1] ** 2 <= self._max_chi_square)

    def share(self, parts: Floats) -> Floats:
        """Return the share that the best mixture gives, for each row of `parts`."""
        return parts @ self._best / max(self._best.sum(), 1e-300)

    def share_limits(self, parts: Floats) -> list[float]:
        """Return the least and the greatest share that `parts` can have."""
        best = float(self.share(parts))
        return [_bisect_boundary(lambda share: self.allows(parts, share), best, end) for end in (0.0, 1.0)]

    def quantile_limits(self, grid: Floats, below: Floats, share: float) -> list[float]:
        """Return limits for the point of `grid` that has `share` below it. `below` is points by components."""
        best = float(np.searchsorted(self.share(below), share).clip(0, grid.size - 1))
        ends = [
            _bisect_boundary(lambda at: self.allows(below[round(at)], share), best, end) for end in (0, grid.size - 1)
        ]
        return [grid[round(end)] for end in ends]


def _bisect_boundary(allowed: Callable[[float], bool], inside: float, outside: float) -> float:
    """Bisect for the edge of the allowed values, between one that is `inside` and one that is `outside`."""
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if allowed(middle) else (inside, middle)
    return outside
