"""The genomic relationship matrix, K = Z Z' / m for m variants: as a matrix, or only through products with it.

A *LOCO group* is a set of variants, usually a chromosome, that is left out of the GRM when its variants are tested.

Z is samples by variants. It holds allele counts less their `mean`, times the square root of their `scale`. A
`GenotypeOperator` stands for Z: `gram` gives Z Z', and `gram_times` gives Z Z' V without forming that, with each LOCO
group weighted by a function of its number. `NO_GROUP` means that nothing is left out.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator, precision_for
from bayesgen_cli.linalg.pca import leading_eigenvectors
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_kernels.arrays import Floats, Ints

N_LEADING = 28
"""The number of leading eigenvectors in which ancestry is sought. With 4 extra, they fill a Krylov block of 32."""
MIN_STANDARDISED_MAF = 0.01
"""Standardising a rarer variant would give its few carriers huge relationships."""


@dataclass(frozen=True)
class GrmVariants:
    """The variants that make a GRM, with the mean and variance of each one's allele counts, and its weight."""

    index: Ints
    mean: Floats
    variance: Floats
    scale: Floats

    @property
    def mean_diagonal(self) -> float:
        """The mean of the GRM's diagonal."""
        return float(np.mean(self.variance * self.scale))

    def operator(self, genotypes: Genotypes) -> GenotypeOperator:
        """Give Z, from the `genotypes` among which these variants were chosen."""
        precision = precision_for(genotypes.n_samples**2 * self.index.size)
        return GenotypeOperator(genotypes.take_variants(self.index), self.mean, self.scale, precision)


def choose_grm_variants(
    genotypes: Genotypes, standardised: bool, max_variants: int | None, threads: int
) -> GrmVariants:
    """Choose the polymorphic variants among `max_variants` evenly spaced ones, or among all if that is None.

    If `standardised`, each is weighted to variance 1.
    """
    index = np.arange(genotypes.n_variants) if max_variants is None else evenly_spaced(genotypes.variants, max_variants)
    stats = (genotypes if max_variants is None else genotypes.take_variants(index)).variant_stats(threads)
    usable = stats.variance > 0
    if standardised:
        usable &= np.minimum(stats.mean, 2 - stats.mean) >= 2 * MIN_STANDARDISED_MAF - 1e-12
    if not usable.any():
        raise InputError(
            f"{genotypes.name}: no variant varies enough in the {genotypes.n_samples:,} analysed samples to give a "
            "GRM. Check the filters, or give --method linear."
        )
    variance = stats.variance[usable]
    scale = 1 / variance if standardised else np.ones(variance.size)
    return GrmVariants(index[usable], stats.mean[usable], variance, scale)


@dataclass(frozen=True)
class DenseGrm:
    """A GRM that is held as a samples-by-samples matrix."""

    matrix: Matrix
    markers: GenotypeOperator | None = None
    """Z, whose `groups` are the LOCO groups. It is None for a matrix that the user supplied."""

    def group_markers(self, group: int) -> GenotypeOperator | None:
        """Give the columns of Z in a LOCO group, or None if nothing is to be left out."""
        if group == NO_GROUP or self.markers is None:
            return None
        return self.markers.take_variants(np.flatnonzero(self.markers.groups == group))

    def without(self, group: int) -> "DenseGrm":
        """Give the GRM of all the variants outside a LOCO group."""
        left_out = self.group_markers(group)
        if left_out is None or self.markers is None:
            return self
        m = self.markers.n_variants
        return DenseGrm((self.matrix * m - left_out.gram(1)) / (m - left_out.n_variants))

    def times(self, vectors: Floats, left_out: Ints | None = None) -> Floats:
        """Compute K V. A dense GRM leaves a group out through `without`, so `left_out` may name none."""
        assert left_out is None or (left_out == NO_GROUP).all()
        return self.matrix @ vectors

    def diagonal(self) -> Floats:
        """Give the diagonal of K."""
        return self.matrix.diagonal().astype(np.float64)

    def eigenvectors(self, count: int, randomness: SampleRandomness) -> tuple[Floats, Floats]:
        """Give the `count` largest eigenvalues and their eigenvectors, exactly."""
        from scipy.linalg import eigh

        n = len(self.matrix)
        eigenvalues, vectors = eigh(self.matrix, subset_by_index=(n - count, n - 1), check_finite=False)
        return eigenvalues[::-1], vectors[:, ::-1]

    def leading(self, randomness: SampleRandomness) -> tuple[Floats, Floats]:
        """Approximate the first `N_LEADING` eigenvalues and eigenvectors."""
        return leading_eigenvectors(self.times, N_LEADING, randomness)


class ImplicitGrm:
    """A GRM that is never formed. Each product is a pass over `markers`, whose `groups` are the LOCO groups."""

    def __init__(self, markers: GenotypeOperator, threads: int) -> None:
        self.markers, self.threads = markers, threads
        self._leading: tuple[Floats, Floats] | None = None

    def _count_without(self, group: int) -> int:
        """Count the GRM's variants outside the LOCO group `group`, as a divisor of at least 1."""
        left_out = 0 if group == NO_GROUP else int(np.count_nonzero(self.markers.groups == group))
        return max(1, self.markers.n_variants - left_out)

    def times(self, vectors: Floats, left_out: Ints | None = None) -> Floats:
        """Compute K V in one pass. For each column of V, `left_out` may name a LOCO group that its K leaves out."""
        groups = np.full(vectors.shape[1], NO_GROUP) if left_out is None else left_out
        counts = np.array([self._count_without(group) for group in groups])
        return self.markers.gram_times(
            vectors, self.threads, lambda group: ((groups != group) | (groups == NO_GROUP)) / counts
        )

    def downdate_product(self, vectors: Floats, product: Floats, group: int) -> Floats:
        """Compute K V without a LOCO group, from the whole GRM's `product` and a pass over that group alone."""
        group_product = self.markers.gram_times(
            vectors, self.threads, lambda other: np.full(1, float(other == group != NO_GROUP))
        )
        return (product * self.markers.n_variants - group_product) / self._count_without(group)

    def diagonal(self) -> Floats:
        """Compute the diagonal of K."""
        return self.markers.gram_diagonal(self.threads) / self.markers.n_variants

    def eigenvectors(self, count: int, randomness: SampleRandomness) -> tuple[Floats, Floats]:
        """Approximate the `count` largest eigenvalues and their eigenvectors."""
        return leading_eigenvectors(self.times, count, randomness)

    def leading(self, randomness: SampleRandomness) -> tuple[Floats, Floats]:
        """Approximate the first `N_LEADING` eigenvalues and eigenvectors, once for all callers."""
        self._leading = self._leading or self.eigenvectors(N_LEADING, randomness)
        return self._leading


Grm = DenseGrm | ImplicitGrm


class GrmProducts(Protocol):
    """All that the iterative solvers need of a GRM."""

    def times(self, vectors: Floats, left_out: Ints | None = None) -> Floats:
        """Compute K V. For each column of V, `left_out` may name a LOCO group that its K leaves out."""
