"""Ancestry principal components (PCs) as covariates: a given number, or as many as separate populations.

A PC is an eigenvector of the GRM, Z Z' / m for the centred genotypes Z at m variants. `grm.times` multiplies vectors by
the GRM, and `grm.markers` is Z, or None if the user supplied the matrix. `design` is samples by covariates, with the
intercept first. `distinct` marks one sample of each set of duplicates. `randomness` supplies the random vectors from
which an iterative eigensolver starts.
"""

from collections.abc import Iterable

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.pca import Product, leading_eigenvectors
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.glm import residualise, weighted_basis
from bayesgen_cli.lmm.grm import N_LEADING, DenseGrm, Grm
from bayesgen_cli.lmm.loco import loco_groups
from bayesgen_kernels.arrays import Bools, Floats, Ints

_CLEAR_EIGENGAP = 2
"""Ancestry PCs end at the last eigenvalue that is this many times the next. The rule is ours: eigenvalues that come
from families or from chance fall off smoothly."""
_MAX_ANCESTRY_PCS = 20
_SAMPLES_PER_PC = 20
"""A small sample gets fewer PCs, so that they take at most 5% of its degrees of freedom."""
_MIN_GENOME_WIDE_SHARE = 0.5
"""Without any one chromosome, a PC must keep this share of the variance that an evenly spread one would keep."""
_BEYOND_CHANCE = 2
"""Two halves of the genome agree on an axis if they correlate this many times as well as random axes would."""


def ancestry_axes(eigenvalues: Floats, eigenvectors: Floats, covariates: Floats) -> Floats:
    """From a GRM's leading eigenvectors, give the axes of ancestry that the orthonormal `covariates` lack.

    The result is orthonormal and samples by axes. It has no columns if there is no clear eigengap.
    """
    max_pcs = min(_MAX_ANCESTRY_PCS, (len(eigenvectors) - covariates.shape[1]) // _SAMPLES_PER_PC)
    # With F this factor, F F' approximates the GRM. So the SVD of F without the covariates decomposes the GRM without
    # them.
    factor = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    axes, singular_values, _ = np.linalg.svd(residualise(covariates, factor), full_matrices=False)
    # An axis that the covariates took leaves a false eigengap at the end, where the GRM's next eigenvalue would be.
    variances = np.maximum(singular_values[: max_pcs + 1] ** 2, max(eigenvalues[-1], 1e-6 * eigenvalues[0]))
    eigengaps = np.flatnonzero(variances[:-1] > _CLEAR_EIGENGAP * variances[1:])
    return axes[:, : eigengaps[-1] + 1 if eigengaps.size else 0]


def _as_covariates(vectors: Floats) -> Floats:
    """Scale unit vectors to variance 1, and sign each so that its largest element is positive."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.ascontiguousarray(vectors * np.sign(largest) * np.sqrt(len(vectors)))


def _without_duplicates(grm: Grm, count: int, distinct: Bools, randomness: SampleRandomness) -> tuple[Floats, Floats]:
    """Give the eigenvalues and eigenvectors of the `distinct` samples' GRM, with the others projected onto them.

    A pair of duplicates has an eigenvalue of twice the GRM's diagonal, and would otherwise take a PC.
    """
    count = min(count, int(distinct.sum()))

    def centred(columns: Floats) -> Floats:
        """Centre the columns over the distinct samples, and set the other samples' rows to 0."""
        return (columns - columns[distinct].mean(axis=0)) * distinct[:, None]

    if isinstance(grm, DenseGrm):
        among_distinct = DenseGrm(centred(centred(np.asarray(grm.matrix, np.float64)).T))
        eigenvalues, vectors = among_distinct.eigenvectors(count, randomness)
    else:
        eigenvalues, vectors = leading_eigenvectors(lambda v: centred(grm.times(centred(v))), count, randomness)
    # A product with the GRM projects every sample, duplicates included, onto the eigenvectors.
    vectors = grm.times(centred(vectors))
    vectors -= vectors.mean(axis=0)
    return eigenvalues, vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)


def leading_pcs(grm: Grm, count: int, design: Floats, distinct: Bools, randomness: SampleRandomness) -> Floats:
    """Give the GRM's first `count` PCs as samples by PCs, if there is room for them beside the `design`.

    `distinct` marks one sample of each set of duplicates.
    """
    n = len(design)
    available_df = n - design.shape[1] - 3
    n_computed = max(1, min(count, available_df))
    eigenvalues, vectors = (
        grm.eigenvectors(n_computed, randomness)
        if distinct.all()
        else _without_duplicates(grm, n_computed, distinct, randomness)
    )
    n_possible = min(available_df, int(np.sum(eigenvalues > 1e-6 * eigenvalues[0])))
    if n_possible < count:
        raise InputError(f"--pcs is {count}, and these {n:,} samples and their GRM allow {n_possible}. Lower it.")
    return _as_covariates(vectors)


def _genome_wide(axes: Floats, loadings: Floats, chromosomes: Ints) -> Floats:
    """Drop the axes whose variant `loadings` lie mostly on one chromosome, as from an inversion or a cross.

    As covariates, they would absorb that chromosome's effects. `axes` are samples by axes, and `loadings` are Z' times
    them. The result is an orthonormal basis of the combinations of axes that are left.
    """
    loadings, r_factor = np.linalg.qr(loadings)
    axes = axes @ np.linalg.inv(r_factor)
    for chromosome in np.unique(chromosomes):
        chromosome_loadings = loadings[chromosomes == chromosome]
        # The loadings are orthonormal, so each eigenvalue is the share of one combination's squared loadings that lies
        # on this chromosome.
        shares, rotation = np.linalg.eigh(chromosome_loadings.T @ chromosome_loadings)
        rotation = rotation[:, 1 - shares > _MIN_GENOME_WIDE_SHARE * np.mean(chromosomes != chromosome)]
        axes, loadings = axes @ rotation, loadings @ rotation
    return np.linalg.svd(axes, full_matrices=False)[0][:, ::-1]


def ancestry_pcs(
    grm: Grm, design: Floats, distinct: Bools, randomness: SampleRandomness, threads: int
) -> Floats | None:
    """Give the PCs that separate populations and that the `design` lacks, or None if there are none.

    One variance for all eigenvectors cannot allow for populations whose environments differ. With the tested variants
    in the GRM, REML makes their mean chi-square 1 all the same; under LOCO, nothing does.
    """
    if (markers := grm.markers) is None:
        return None
    chromosomes = loco_groups(markers.genotypes.variants, markers.genotypes.variants.clear())[0]
    if not np.ptp(chromosomes):
        return None
    leading = grm.leading(randomness) if distinct.all() else _without_duplicates(grm, N_LEADING, distinct, randomness)
    axes = ancestry_axes(*leading, weighted_basis(design, np.ones(len(design))))
    if not axes.size:
        return None
    axes = _genome_wide(axes, markers.transposed_times(axes, threads), chromosomes)
    return _as_covariates(axes) if axes.size else None


def replicated_pcs(halves: Iterable[Product], design: Floats, randomness: SampleRandomness) -> Floats | None:
    """Give the PCs that the `design` lacks and that two halves of the genome agree on, or None if there are none.

    `halves` multiply by the GRMs of two sets of chromosomes. Ancestry shows in both, however weak or gradual it is, but
    chance and a region's LD show in only one. The axes that they share are their leading eigenvectors' canonical
    variates.
    """
    basis = weighted_basis(design, np.ones(len(design)))
    count = min(N_LEADING, len(design) // (2 * _SAMPLES_PER_PC))

    def decompose(times: Product) -> tuple[Floats, Floats]:
        return leading_eigenvectors(lambda v: residualise(basis, times(residualise(basis, v))), count, randomness)

    (first_values, first), (second_values, second) = map(decompose, halves)
    left, correlations, right = np.linalg.svd(first.T @ second, full_matrices=False)
    # The largest canonical correlation of two random subspaces is about 2 sqrt(count / n) (Wachter 1980).
    shared = correlations > _BEYOND_CHANCE * 2 * np.sqrt(count / len(design))
    if not shared.any():
        return None
    axes = np.linalg.qr(residualise(basis, first @ left[:, shared] + second @ right[shared].T))[0]
    # Within the shared space, order the axes by the variance of the genotypes along them.
    loadings = np.hstack([axes.T @ first * np.abs(first_values) ** 0.5, axes.T @ second * np.abs(second_values) ** 0.5])
    return _as_covariates(axes @ np.linalg.svd(loadings, full_matrices=False)[0])
