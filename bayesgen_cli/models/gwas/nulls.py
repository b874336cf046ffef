"""A trait's fit without the tested variant, in the one form that scores, permutations and haplotype tests need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgen_cli.models.association import NullModel, chance_of
from bayesgen_cli.models.polygenic.mixed.tiles import Matrix
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association.saddlepoint import NORMAL_WITHIN, correct_scores

COLLINEAR = 1e-4
"""Of a variant's variance: the least that the covariates must leave."""


def project(basis: Floats, columns: Floats) -> Floats:
    return columns - basis @ (basis.T @ columns)


def _unchanged(rows: Matrix) -> Matrix:
    return rows


def wald(xx: Floats, xy: Floats, yy: Floats, df: Floats | int) -> tuple[Floats, Floats]:
    """Beta and its standard error, from sums that the covariates have been removed from."""
    beta = xy / xx
    return beta, np.sqrt(np.maximum(yy - beta * xy, 1e-14 * yy) / (df * xx))


@dataclass(frozen=True)
class LowRank:
    """A `Null.shrink` that treats all directions alike but a few."""

    axes: Floats
    keep: Floats
    """The share of a square that is kept along each axis."""
    rest: float

    def __call__(self, rows: Matrix) -> Matrix:
        return np.sqrt(self.rest) * rows + (rows @ self.axes * (np.sqrt(self.keep) - np.sqrt(self.rest))) @ self.axes.T


@dataclass(frozen=True)
class Null:
    """With P the inverse covariance less the covariates, and x a variant's centred counts."""

    fixed: NullModel
    """Weights, covariates and weighted residuals. For a binary trait, given the predicted random effects."""
    solved: Floats
    """The inverse of the weighted covariance, times those residuals."""
    shrink: Callable[[Matrix], Matrix] = _unchanged
    """From rows of `adjust` to rows whose products with each other are x'Px."""
    axes: Floats | None = None
    """The columns along which `shrink` gives its rows, if they are not the samples."""

    def adjust(self, counts: Matrix) -> tuple[Floats, Floats]:
        """Weighted rows less the covariates, and their squared lengths: NaN where too little is left."""
        rows, basis = counts * self.fixed.root_weights, self.fixed.basis
        before = np.vecdot(rows, rows)
        rows -= (rows @ basis) @ basis.T
        after = np.vecdot(rows, rows)
        return rows, np.where(after > COLLINEAR * before, after, np.nan)

    @property
    def whitened(self) -> Floats:
        """The residuals with the relatives' correlations removed, and still one for each sample."""
        shrunk = self.shrink(self.fixed.residuals[None])[0]
        return shrunk if self.axes is None else self.axes @ shrunk

    @cached_property
    def _sides(self) -> Floats:
        leading = [self.shrink.axes] if isinstance(self.shrink, LowRank) else []
        return np.column_stack([self.solved, self.fixed.basis, *leading]) * self.fixed.root_weights[:, None]

    def _sums(self, counts: Matrix) -> tuple[Floats, Floats, Floats]:
        """The scores, and their variances given the random effects and not. Large samples need just one product."""
        c, root = self.fixed.basis.shape[1], self.fixed.root_weights
        along, before = counts @ self._sides, np.einsum("ji,ji,i->j", counts, counts, root**2)
        fitted, leading = along[:, 1 : 1 + c], along[:, 1 + c :]
        full = before - np.vecdot(fitted, fitted)
        full[full <= COLLINEAR * before] = np.nan
        if isinstance(self.shrink, LowRank):
            return along[:, 0], full, self.shrink.rest * full + leading**2 @ (self.shrink.keep - self.shrink.rest)
        if self.shrink is _unchanged:
            return along[:, 0], full, full
        shrunk = self.shrink(counts * root - fitted @ self.fixed.basis.T)
        return along[:, 0], full, np.where(np.isnan(full), np.nan, np.vecdot(shrunk, shrunk))

    def test(self, counts: Matrix) -> Floats:
        """Rows of beta, se and z, by the score. A binary trait's tails get the saddlepoint approximation."""
        scores, full, mixed = self._sums(counts)
        if self.fixed.log_odds is None:
            beta, se = wald(mixed, scores, self.fixed.residuals @ self.solved, self.fixed.degrees_of_freedom - 1)
            return np.array([beta, se, beta / se])
        beta, se, z = scores / mixed, mixed**-0.5, scores * mixed**-0.5
        if (far := np.abs(z) > NORMAL_WITHIN).any():
            out, adjusted = np.empty((np.count_nonzero(far), 2)), self.adjust(counts[far])[0] / self.fixed.root_weights
            correct_scores(adjusted, chance_of(self.fixed.log_odds), scores[far], full[far], mixed[far], out)
            z[far] = np.copysign(np.maximum(np.abs(out[:, 0]), 1e-3), scores[far])
            # Firth's penalty can carry a weak effect past 0.
            beta[far] = np.where(out[:, 1] * z[far] > 0, out[:, 1], z[far] * se[far])
            se[far] = beta[far] / z[far]
        return np.array([beta, se, z])
