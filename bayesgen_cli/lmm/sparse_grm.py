"""Correcting a linear mixed model's tests for resemblance within small families that its GRM leaves unexplained.

Among mostly unrelated samples, most entries of a GRM are noise. That noise holds the genetic variance down, so sibs who
share an environment, or causal variants that the GRM misses, are left with correlated residuals. With the tested
chromosome left out, that inflates every test.

A null variant's genotypes have a covariance that is proportional to the true relatedness S, which is estimated by the
GRM with its small entries set to 0. For P the inverse covariance with the covariates projected out, its score x'Py then
has the variance y'P S Py, where the model expects the residual variance times tr(P S).
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.linalg.tiles import Matrix, spans
from bayesgen_cli.lmm.eigenbasis import Eigenbasis
from bayesgen_cli.lmm.glm import NullModel, projected_grm
from bayesgen_cli.lmm.settings import MIN_RELATEDNESS
from bayesgen_kernels.arrays import Floats, Ints

_PAIRS_PER_SAMPLE = (0.01, 4)
"""With fewer pairs of relatives the correction is negligible. With more than sibships of nine have, the relatives
decide the genetic variance, and distant ones matter too."""
_MAX_NEGATIVE_SHARE = 0.2
"""Relatives give only positive entries. With more large negative ones than this share of those, the pairs are noise."""


@dataclass(frozen=True)
class SparseGrm:
    """A GRM's diagonal, and its entries for the pairs of close relatives."""

    diagonal: Floats
    first: Ints
    second: Ints
    entries: Floats

    @classmethod
    def of(cls, grm: Matrix, fit: NullModel) -> "SparseGrm | None":
        """Weight a GRM and project out the covariates of `fit`. Give None unless the relatives form small families."""
        matrix = projected_grm(grm, fit)
        diagonal = matrix.diagonal().copy()
        roots = np.sqrt(np.maximum(diagonal, 0))
        large = np.triu(np.abs(matrix) > np.outer(MIN_RELATEDNESS * roots, roots), 1)
        first, second = np.nonzero(large & (matrix > 0))
        # A GRM of few variants has large entries by chance, and about as many of those are negative.
        by_chance = np.count_nonzero(large) - first.size > _MAX_NEGATIVE_SHARE * first.size
        if by_chance or not _PAIRS_PER_SAMPLE[0] <= first.size / len(matrix) <= _PAIRS_PER_SAMPLE[1]:
            return None
        return cls(diagonal, first, second, matrix[first, second])

    def _quadratic_forms(self, vectors: Matrix) -> Floats:
        """Give v'S v for each column v."""
        forms = np.einsum("i,ik,ik->k", self.diagonal, vectors, vectors)
        for pairs in spans(self.entries.size):
            forms += 2 * self.entries[pairs] @ (vectors[self.first[pairs]] * vectors[self.second[pairs]])
        return forms

    def variance_ratios(self, basis: Eigenbasis) -> Floats:
        """Give, for each trait, a null score's variance over that which its mixed model expects."""
        ratios = np.array([basis.spectrum(trait).best_ratio for trait in range(len(basis.fits))])
        shrinkage = 1 / (1 + np.outer(ratios, basis.eigenvalues))
        residual_variances = np.mean(shrinkage * basis.responses**2, axis=1)
        observed = self._quadratic_forms(basis.eigenvectors @ (shrinkage * basis.responses).T)
        return observed / (residual_variances * (shrinkage @ self._quadratic_forms(basis.eigenvectors)))
