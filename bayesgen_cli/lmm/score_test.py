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
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association.saddlepoint import NORMAL_WITHIN, correct_scores

COLLINEAR = 1e-4
"""A variant is not tested if the covariates leave less than this share of its variance, which rounding would swamp."""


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

    @cached_property
    def _columns(self) -> Floats:
        """Everything that allele counts are multiplied by, side by side, so that one product serves."""
        leading = [self.whiten.eigenvectors] if isinstance(self.whiten, LowRankWhitener) else []
        return np.column_stack([self.solved, self.fixed.basis, *leading]) * self.fixed.root_weights[:, None]

    def _scores(self, counts: Matrix) -> tuple[Floats, Floats, Floats]:
        """Give the scores, their variances conditional on the random effects, and their marginal variances x'Px.

        The conditional variance is x'x, with x weighted and the covariates removed. Both are NaN for a variant that the
        covariates explain.
        """
        root, whiten = self.fixed.root_weights, self.whiten
        n_fixed = self.fixed.basis.shape[1]
        products = counts @ self._columns
        raw_squares = np.einsum("ji,ji,i->j", counts, counts, root**2)
        scores, fitted, leading = products[:, 0], products[:, 1 : 1 + n_fixed], products[:, 1 + n_fixed :]
        conditional = raw_squares - np.vecdot(fitted, fitted)
        conditional[conditional <= COLLINEAR * raw_squares] = np.nan
        if isinstance(whiten, LowRankWhitener):
            other = whiten.other_shrinkage
            return scores, conditional, other * conditional + leading**2 @ (whiten.shrinkage - other)
        if whiten is _unchanged:
            return scores, conditional, conditional
        whitened = whiten(counts * root - fitted @ self.fixed.basis.T)
        return scores, conditional, np.where(np.isnan(conditional), np.nan, np.vecdot(whitened, whitened))

    def test(self, counts: Matrix) -> Floats:
        """Test centred allele counts (variants by samples), and give rows of beta, se and their ratio.

        In a logistic model, beta is a log odds ratio, and a large score gets the saddlepoint approximation (Dey et al.
        2017; Zhou et al. 2018) with Firth's estimate of beta.
        """
        scores, conditional, marginal = self._scores(counts)
        if self.fixed.log_odds is None:
            df = self.fixed.degrees_of_freedom
            squares = self.fixed.residuals @ self.solved if self.dispersion is None else self.dispersion * df
            beta, se = least_squares(marginal, scores, squares, df - 1)
            return np.array([beta, se, beta / se])
        beta, se, z = scores / marginal, marginal**-0.5, scores * marginal**-0.5
        large = np.abs(z) > NORMAL_WITHIN
        if large.any():
            adjusted = self.adjust(counts[large])[0] / self.fixed.root_weights
            out = np.empty((np.count_nonzero(large), 2))  # The columns are the saddlepoint z and Firth's beta.
            correct_scores(
                adjusted, expit(self.fixed.log_odds), scores[large], conditional[large], marginal[large], out
            )
            z[large] = np.copysign(np.maximum(np.abs(out[:, 0]), 1e-3), scores[large])
            # Firth's penalty can carry a weak effect past 0.
            beta[large] = np.where(out[:, 1] * z[large] > 0, out[:, 1], z[large] * se[large])
            se[large] = beta[large] / z[large]
        return np.array([beta, se, z])
