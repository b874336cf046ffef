"""One-component REML from the eigenvalues of the GRM with the covariates projected out (Kang et al. 2008).

With eigenvalues d, and r the response's coordinates along the eigenvectors,

    log|V| = sum(log(1 + ratio d)),   y'Py = sum(r² / (1 + ratio d)).

The response y has a covariance proportional to V = I + ratio K, for the GRM K, and P is V⁻¹ with the covariates
projected out. The parent class, `OneComponentReml`, maximises the likelihood from those two sums and their derivatives.
`RATIOS` is a logarithmic grid of ratios, whose outer `NODES_PER_SIDE` serve only for interpolation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesgen_cli.lmm.reml.one_component import Interval, OneComponentReml, heritability
from bayesgen_cli.lmm.reml.per_variant import NODES_PER_SIDE, RATIOS
from bayesgen_kernels.arrays import Floats

_NEAR_BOUND = 1e-3
"""An h2 this close to an end of its range gets no standard error, since its distribution is far from normal."""


@dataclass
class Spectrum(OneComponentReml):
    """The eigenvalues themselves, or the nodes and weights of a quadrature that stands in for them."""

    eigenvalues: Floats
    counts: Floats
    """How many eigenvalues each of `eigenvalues` stands for. The counts sum to the degrees of freedom."""
    response_eigenvalues: Floats
    response_squares: Floats
    """The response's sum of squares along each of `response_eigenvalues`."""
    known_scale: bool = False
    """Whether the residual variance is fixed at 1, as it is for the working response of a logistic model."""
    max_ratio: float = 1e5
    """The highest ratio that is considered."""

    def __post_init__(self) -> None:
        self.df = float(self.counts.sum())
        self.grid = RATIOS[NODES_PER_SIDE:-NODES_PER_SIDE][RATIOS[NODES_PER_SIDE:-NODES_PER_SIDE] <= self.max_ratio]

    @classmethod
    def of_markers(cls, x: Floats, y: Floats, df: int) -> "Spectrum":
        """Decompose the GRM x'x, or x x' if that is smaller, and scale it to a mean eigenvalue of 1.

        `x` is variants by samples. Its rows and `y` must be free of the covariates, which leave `df` degrees of
        freedom. On this scale a ratio is h2 / (1 - h2).
        """
        if len(x) < y.size:
            eigenvalues, vectors = np.linalg.eigh(x @ x.T)
            squares = (x @ y @ vectors) ** 2 / np.maximum(eigenvalues, 1e-12)
        else:
            eigenvalues, vectors = np.linalg.eigh(x.T @ x)
            squares = (y @ vectors) ** 2
        positive = eigenvalues > 1e-9 * eigenvalues[-1]
        # One last eigenvalue of 0 stands for all the directions that no variant reaches.
        scaled = np.append(eigenvalues[positive] * df / eigenvalues.sum(), 0)
        counts = np.append(np.ones(scaled.size - 1), df - positive.sum())
        return cls(scaled, counts, scaled, np.append(squares[positive], max(y @ y - squares[positive].sum(), 0)))

    def scaled(self, factor: float) -> "Spectrum":
        """Give the likelihood for `factor` times the GRM, on a grid that runs from 0 to the highest ratio."""
        spectrum = replace(
            self,
            eigenvalues=self.eigenvalues * factor,
            response_eigenvalues=self.response_eigenvalues * factor,
            max_ratio=self.max_ratio / factor,
        )
        spectrum.grid = np.union1d(self.grid, self.limits) / factor
        return spectrum

    def terms(self, ratio: Any) -> tuple[Any, ...]:
        """Give log|V| and its first two derivatives in `ratio`, and then y'Py and its first two."""
        genetic = np.multiply.outer(ratio, self.eigenvalues)
        slopes = self.eigenvalues / (1 + genetic)
        shrinkage = 1 / (1 + np.multiply.outer(ratio, self.response_eigenvalues))
        first = self.response_eigenvalues * shrinkage * shrinkage
        return (
            *(np.log1p(genetic) @ self.counts, slopes @ self.counts, -((slopes * slopes) @ self.counts)),
            shrinkage @ self.response_squares,
            -(first @ self.response_squares),
            2 * ((first * shrinkage * self.response_eigenvalues) @ self.response_squares),
        )

    @cached_property
    def limits(self) -> tuple[float, float]:
        """An interval may reach down to 0, although the search stops just short of it."""
        return 0.0, self.max_ratio

    def heritability(self, mean_diagonal: float) -> Interval:
        """Estimate h2 for a GRM with this mean diagonal. Every figure is NaN if the likelihood is flat."""
        if self.is_flat:
            return Interval(*[np.nan] * 4)
        h2 = heritability(self.ratio_interval(self.best_ratio), mean_diagonal)
        max_h2 = 1 - 1 / (1 + self.max_ratio * mean_diagonal)
        return h2 if _NEAR_BOUND < h2.estimate < max_h2 - _NEAR_BOUND else h2._replace(sd=np.nan)
