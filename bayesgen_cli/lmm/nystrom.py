"""A score's variance x'Px without a samples-by-samples matrix.

It is exact along a low-rank Nyström approximation to the GRM, which holds the population structure. All other
directions share one calibrated factor, as they do in GRAMMAR-Gamma (Svishcheva et al. 2012) and BOLT-LMM (Loh et al.
2015).

Here x is a variant's genotypes, and P is (I + ratio K)⁻¹ with the covariates projected out, for the GRM K. Along an
eigenvector of K with eigenvalue d, P has the eigenvalue `shrinkage` = 1 / (1 + ratio d). So x'Px is taken to be the sum
over the approximation's eigenvectors v of shrinkage (x'v)², plus the factor times the rest of x'x.

`fit` is the trait's regression on the covariates alone, with the square roots of the record weights (`root_weights`)
and an orthonormal `basis` of the weighted covariates. A LOCO group is a set of variants, usually a chromosome, that K
leaves out when they are tested.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_cli.lmm.glm import NullModel, residualise
from bayesgen_cli.lmm.grm import ImplicitGrm
from bayesgen_cli.lmm.iterative import ProjectedGrms
from bayesgen_cli.lmm.score_test import LowRankWhitener, ScoreModel
from bayesgen_kernels.arrays import Floats, Singles

_CALIBRATION_VARIANTS = 32
"""The number of variants whose x'Px is solved for. They take two of the kernel's 16-column passes."""
_MIN_ALLELE_COUNT = 20
"""The x'Px of a rarer variant depends too much on who carries it to calibrate the others."""
_CALIBRATION_TOLERANCE = 1e-2
"""The relative residual of those solutions. The error in x'Px is of the order of its square."""


@dataclass(frozen=True)
class NystromSketch:
    """A GRM's leading eigenvectors and its product with them, both samples by vectors."""

    vectors: Floats
    product: Floats

    @classmethod
    def of(cls, grm: ImplicitGrm, randomness: SampleRandomness) -> "NystromSketch":
        """Sketch the whole GRM. All traits of its samples can share the result."""
        vectors = grm.leading(randomness)[1]
        return cls(vectors, grm.times(vectors))

    def root(self, grm: ImplicitGrm, group: int) -> Singles:
        """Give the R for which R R' approximates the GRM without a LOCO group, and does not depend on that group's LD.

        With Q the vectors, Nyström's approximation is K Q (Q'K Q)⁻¹ Q'K.
        """
        product = grm.downdate_product(self.vectors, self.product, group)
        inner, rotation = np.linalg.eigh(self.vectors.T @ product)
        kept = inner > 1e-9 * inner[-1]
        return (product @ (rotation[:, kept] / inner[kept] ** 0.5)).astype(np.float32)


def nystrom_axes(root: Singles, fit: NullModel) -> tuple[Floats, Floats]:
    """Give the eigenvectors and eigenvalues of the approximate GRM, weighted and without the covariates of `fit`."""
    # With R weighted and without the covariates, the small R'R has the eigenvalues of R R'.
    weighted = fit.root_weights[:, None] * root
    projected = residualise(fit.basis, weighted)
    eigenvalues, rotation = np.linalg.eigh(projected.T @ projected)
    kept = eigenvalues > 1e-9 * np.vecdot(weighted.T, weighted.T).max()
    return projected @ (rotation[:, kept] / eigenvalues[kept] ** 0.5), eigenvalues[kept]


def nystrom_whitener(axes: tuple[Floats, Floats], ratio: float, factor: float) -> LowRankWhitener:
    """Approximate P, given the result of `nystrom_axes` and the `factor` from `calibrate`."""
    eigenvectors, eigenvalues = axes
    return LowRankWhitener(eigenvectors, 1 / (1 + ratio * eigenvalues), factor)


def calibrate(grm: ImplicitGrm, roots: Mapping[int, Singles], fit: NullModel, ratio: float) -> tuple[float, float]:
    """Fit the factor to a few variants' exact x'Px. Give it and the relative SD of the error that it leaves."""
    markers = grm.markers
    assert markers.groups is not None
    minor_allele_counts = np.minimum(markers.mean, 2 - markers.mean) * markers.genotypes.n_samples
    common = np.flatnonzero(minor_allele_counts >= min(_MIN_ALLELE_COUNT, np.median(minor_allele_counts)))
    chosen = common[evenly_spaced(markers.genotypes.variants[common], _CALIBRATION_VARIANTS)]
    # These are the chosen variants' x, weighted and without the covariates, and their x'x.
    rows, squares = ScoreModel(fit, fit.residuals).adjust(GenotypeBlock(markers.genotypes, chosen).centred())
    usable = np.isfinite(squares)
    if not usable.any():
        return 1.0, 0.0
    rows, groups = rows[usable], markers.groups[chosen[usable]]
    solved = ProjectedGrms(grm, [fit] * len(rows), groups).solve(ratio, rows.T, _CALIBRATION_TOLERANCE)
    exact = np.vecdot(rows, solved.T)
    # The approximation to x'Px is leading + factor * remaining_squares.
    leading, remaining_squares = np.zeros(len(rows)), squares[usable]
    for group in np.unique(groups).tolist():
        whitener = nystrom_whitener(nystrom_axes(roots[group], fit), ratio, 1.0)
        projected_squares = (rows[groups == group] @ whitener.eigenvectors) ** 2
        leading[groups == group] = projected_squares @ whitener.shrinkage
        remaining_squares[groups == group] -= projected_squares.sum(axis=1)
    # This factor makes the approximation over the exact value average 1.
    factor = float(np.clip(np.sum(1 - leading / exact) / max(np.sum(remaining_squares / exact), 1e-9), 1e-6, 1))
    return factor, float(np.std((leading + factor * remaining_squares) / exact))
