"""The linear mixed model in the GRM's eigenbasis, where its covariance is diagonal for every variance ratio.

The model is y = covariates + x beta + u + e, for a tested variant x. The covariance of u + e is proportional to
V = I + ratio K, where K is the GRM. P is V⁻¹ with the covariates projected out. If K without the covariates has
eigenvalues d, then P has the eigenvalues `shrinkage` = 1 / (1 + ratio d). So x'Px, x'Py and y'Py are weighted sums over
the rotated data, and beta = x'Py / x'Px. `RATIOS` is the grid on which the ratio is searched.

A `NullModel` is the trait's fit on the covariates alone. It has the square roots of the record weights
(`root_weights`), an orthonormal `basis` of the weighted covariates, the weighted `residuals`, and in a logistic model
the `log_odds`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.glm import NullModel, projected_grm
from bayesgen_cli.lmm.reml.per_variant import RATIOS, wald_tests
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_cli.lmm.score_test import COLLINEAR, ScoreModel
from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.association.eigen import single_eigh


def decompose(grm: Matrix, fit: NullModel, single_precision: bool = False) -> tuple[Floats, Floats]:
    """Give the rising eigenvalues of the weighted GRM without the covariates, and its eigenvectors as columns.

    There are as many as `fit` has degrees of freedom. Single precision is twice as quick, and gives z to four decimals.
    """
    # The covariates get an eigenvalue below all others, so that they can be cut off.
    matrix = projected_grm(grm, fit, -1 - float(grm.diagonal() @ fit.root_weights**2) / len(grm))
    eigenvalues, vectors = single_eigh(matrix.astype(np.float32)) if single_precision else np.linalg.eigh(matrix)
    del matrix
    n_fixed = fit.basis.shape[1]
    return np.maximum(eigenvalues[n_fixed:], 0, dtype=float), np.ascontiguousarray(vectors[:, n_fixed:], np.float64)


class Eigenbasis:
    """Traits that share their samples, weights and covariates, rotated by the output of `decompose`.

    Genotypes are rotated in `precision`.
    """

    def __init__(
        self,
        eigenvalues: Floats,
        eigenvectors: Floats,
        fits: Sequence[NullModel],
        precision: type[np.floating] = np.float64,
    ) -> None:
        self.eigenvalues = eigenvalues
        self.eigenvectors = eigenvectors
        self.fits = fits
        self.precision = precision
        self.norms = np.array([np.linalg.norm(fit.residuals) for fit in fits])
        self.responses = np.array([fit.residuals @ eigenvectors for fit in fits]) / self.norms[:, None]
        """Each trait's rotated residuals, scaled to length 1 so that single precision holds them in any unit."""

    def to_trait_units(self, tests: Floats) -> Floats:
        """Rescale in place the beta and se of tests of `responses`, which are traits by (beta, se, t) by variants."""
        tests[:, :2] *= self.norms[:, None, None]
        return tests

    def spectrum(self, trait: int) -> Spectrum:
        """Give the restricted likelihood of a trait's model without any variant."""
        squares = (self.norms[trait] * self.responses[trait]) ** 2
        logistic = self.fits[trait].log_odds is not None
        return Spectrum(self.eigenvalues, np.ones(self.eigenvalues.size), self.eigenvalues, squares, logistic)

    def score_model(self, trait: int, ratio: float | None = None) -> ScoreModel:
        """Give a trait's null model at a variance ratio, which by default is its REML estimate.

        It holds Py, and a function that whitens rows of genotypes, so that their squared length is x'Px.
        """
        shrinkage = 1 / (1 + (self.spectrum(trait).best_ratio if ratio is None else ratio) * self.eigenvalues)
        vectors = self.eigenvectors
        solved = vectors @ (shrinkage * self.norms[trait] * self.responses[trait])
        return ScoreModel(self.fits[trait], solved, lambda rows: rows @ vectors * np.sqrt(shrinkage), vectors)

    @cached_property
    def _rotation(self) -> tuple[Matrix, Matrix]:
        """Give the eigenvectors times the records' root weights, and the weights, in the working precision."""
        root = self.fits[0].root_weights
        return (self.eigenvectors * root[:, None]).astype(self.precision), (root**2).astype(self.precision)

    def rotate(self, counts: Matrix) -> tuple[Matrix, Bools]:
        """Rotate centred allele counts (variants by samples), and mark those that the covariates do not explain."""
        rotation, weights = self._rotation
        rotated = counts @ rotation
        return rotated, np.vecdot(rotated, rotated) > COLLINEAR * np.vecdot(counts, counts * weights)

    @cached_property
    def _on_grid(self) -> tuple[Floats, Floats, Floats]:
        """The eigenvalues of V⁻¹, log|V| and each trait's y'Py, all with `RATIOS` as the last axis."""
        shrinkage = 1 / (1 + np.outer(self.eigenvalues, RATIOS))
        return shrinkage, -np.log(shrinkage).sum(axis=0), self.responses**2 @ shrinkage

    def test(self, counts: Matrix) -> Floats:
        """Give Wald tests as traits by (beta, se, t) by variants, with the ratio estimated afresh for each variant."""
        shrinkage, log_det, totals = self._on_grid
        rotated, usable = self.rotate(counts)
        rows = rotated if usable.all() else rotated[usable]
        tests = np.full((len(self.fits), 3, len(counts)), np.nan)
        xx = ((rows * rows) @ shrinkage.astype(rows.dtype)).astype(np.float64)
        for of_trait, response, yy in zip(tests, self.responses, totals, strict=True):
            xy = (rows @ (shrinkage * response[:, None]).astype(rows.dtype)).astype(np.float64)
            of_trait[:, usable] = wald_tests(log_det, xx, xy, yy, self.eigenvalues.size - 1)
        return self.to_trait_units(tests)
