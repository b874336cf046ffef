"""A null model in the one form that score tests, permutations and haplotype tests need.

With V the covariance of the weighted records, P is V⁻¹ with the covariates projected out. A variant with centred
allele counts x has the score x'Py, whose variance is x'Px times the residual variance.

In a mixed model V is I + ratio K for the GRM K, and otherwise it is I. A `NullModel` is the trait's fit on the
covariates. It has the square roots of the record weights (`root_weights`), an orthonormal `basis` of the weighted
covariates, the weighted `residuals` y, and in a logistic model the `log_odds`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.association.saddlepoint import NORMAL_WITHIN, correct_scores

COLLINEAR = 1e-4
"""A variant is not tested if the covariates leave less than this share of its variance, which rounding would swamp."""

Saddlepoint = Callable[[Ints, Floats, Floats, Floats], Floats]
"""From some variants' numbers, scores, x'x and x'Px, to their saddlepoint z and Firth's beta as two columns."""


def _unchanged(rows: Matrix) -> Matrix:
    return rows


def least_squares(xx: Floats, xy: Floats, yy: Floats | float, df: Floats | int) -> tuple[Floats, Floats]:
    """Give a slope and its standard error, from sums of squares and products that are free of the covariates."""
    beta = xy / xx
    return beta, np.sqrt(np.maximum(yy - beta * xy, 1e-14 * yy) / (df * xx))


@dataclass(frozen=True)
class LowRankWhitener:
    """Multiplies rows by the square root of a matrix that treats all but a few directions alike."""

    eigenvectors: Floats
    """Those few directions, as samples by directions."""
    shrinkage: Floats
    """The matrix's eigenvalue along each of them."""
    other_shrinkage: float
    """Its eigenvalue in every other direction."""

    def __call__(self, rows: Matrix) -> Matrix:
        projections = rows @ self.eigenvectors * (np.sqrt(self.shrinkage) - np.sqrt(self.other_shrinkage))
        return np.sqrt(self.other_shrinkage) * rows + projections @ self.eigenvectors.T

    def restricted(self, rows: Floats, scale: float = 1.0) -> "LowRankWhitener":
        """Give `scale` times the matrix within a subspace, given the eigenvectors' projections onto it as `rows`."""
        basis, triangle = np.linalg.qr(rows)
        excess, rotation = np.linalg.eigh(triangle * (self.shrinkage - self.other_shrinkage) @ triangle.T)
        return LowRankWhitener(basis @ rotation, scale * (self.other_shrinkage + excess), scale * self.other_shrinkage)


@dataclass(frozen=True)
class ScoreModel:
    """A trait's fit without the tested variant, with or without random effects."""

    fixed: NullModel
    """The weights, covariates and weighted residuals. In a logistic model they are given the random effects' BLUP."""
    solved: Floats
    """Py, which is V⁻¹ times those residuals."""
    whiten: Callable[[Matrix], Matrix] = _unchanged
    """Turns rows from `adjust` into rows whose products with each other are x'Px."""
    eigenvectors: Floats | None = None
    """The basis in which `whiten` gives its rows, if they do not have an element for each sample."""
    dispersion: float | None = None
    """A linear model's variance of a score over its x'Px, if that is not y'Py per degree of freedom."""

    def adjust(self, counts: Matrix) -> tuple[Floats, Floats]:
        """Weight centred allele counts (variants by samples) and remove the covariates from them.

        The second result is each row's squared length, which is NaN where the covariates explain the variant.
        """
        rows, basis = counts * self.fixed.root_weights, self.fixed.basis
        raw_squares = np.vecdot(rows, rows)
        rows -= (rows @ basis) @ basis.T
        adjusted_squares = np.vecdot(rows, rows)
        return rows, np.where(adjusted_squares > COLLINEAR * raw_squares, adjusted_squares, np.nan)

    @property
    def whitened_residuals(self) -> Floats:
        """The residuals with the correlations between relatives removed, and still one for each sample."""
        whitened = self.whiten(self.fixed.residuals[None])[0]
        return whitened if self.eigenvectors is None else self.eigenvectors @ whitened

    def low_rank_information(self, conditional: Floats, leading: Floats) -> Floats:
        """Give x'Px from x'x and x's products with the eigenvectors, unless `whiten` needs the whole of x."""
        if not isinstance(self.whiten, LowRankWhitener):
            return conditional
        other = self.whiten.other_shrinkage
        return other * conditional + leading**2 @ (self.whiten.shrinkage - other)

    def statistics(
        self, scores: Floats, conditional: Floats, marginal: Floats, saddlepoint: Saddlepoint | None
    ) -> Floats:
        """Give rows of beta, se and their ratio, from the scores, their x'x (`conditional`) and their x'Px.

        In a logistic model, beta is a log odds ratio, and a large score gets the saddlepoint approximation (Dey et al.
        2017; Zhou et al. 2018) with Firth's estimate of beta.
        """
        if self.fixed.log_odds is None:
            df = self.fixed.degrees_of_freedom
            beta, se = least_squares(marginal, scores, self.residual_variance * df, df - 1)
            return np.array([beta, se, beta / se])
        beta, se, z = scores / marginal, marginal**-0.5, scores * marginal**-0.5
        if saddlepoint and (large := np.flatnonzero(np.abs(z) > NORMAL_WITHIN)).size:
            corrected, firth = saddlepoint(large, scores[large], conditional[large], marginal[large]).T
            z[large] = np.copysign(np.maximum(np.abs(corrected), 1e-3), scores[large])
            # Firth's penalty can carry a weak effect past 0.
            beta[large] = np.where(firth * z[large] > 0, firth, z[large] * se[large])
            se[large] = beta[large] / z[large]
        return np.array([beta, se, z])

    @cached_property
    def residual_variance(self) -> float:
        """A linear model's variance of a score over its x'Px."""
        if self.dispersion is not None:
            return self.dispersion
        return float(self.fixed.residuals @ self.solved) / self.fixed.degrees_of_freedom

    def saddlepoint(self, counts: Matrix, scores: Floats, conditional: Floats, marginal: Floats) -> Floats:
        """Give the saddlepoint z and Firth's beta, as two columns, from each sample's centred allele count."""
        assert self.fixed.log_odds is not None
        adjusted, out = self.adjust(counts)[0] / self.fixed.root_weights, np.empty((len(counts), 2))
        correct_scores(adjusted, expit(self.fixed.log_odds), scores, conditional, marginal, out)
        return out

    def test(self, counts: Matrix) -> Floats:
        """Test centred allele counts (variants by samples), and give the rows of `statistics`."""
        rows, conditional = self.adjust(counts)
        whitened = self.whiten(rows)
        marginal = np.where(np.isnan(conditional), np.nan, np.vecdot(whitened, whitened))
        scores = counts @ (self.solved * self.fixed.root_weights)
        return self.statistics(
            scores, conditional, marginal, lambda large, *moments: self.saddlepoint(counts[large], *moments)
        )
