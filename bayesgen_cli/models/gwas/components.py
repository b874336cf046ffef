"""The kinship's principal components as covariates: as many as were asked for, or those that part populations."""

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.models.association import weighted_basis
from bayesgen_cli.models.draws import Draws
from bayesgen_cli.models.eigenvectors import LEADING_AXES, krylov_components, population_axes
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.kinship import Dense, Implicit, number_parts, whole_product
from bayesgen_cli.models.gwas.rows import Rows, packed_block_size
from bayesgen_cli.models.polygenic.mixed.kinship import Markers
from bayesgen_cli.models.polygenic.mixed.tiles import spans
from bayesgen_kernels.arrays import Bools, Floats, Ints

_LEAST_LEFT = 0.5
"""Of an axis's variance, when any one chromosome is left out."""


def _as_covariates(vectors: Floats) -> Floats:
    """With unit variance, and signed so that each one's largest value is positive."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return vectors * np.sign(largest) * np.sqrt(len(vectors))


def _without_duplicates(kinship: Dense | Implicit, count: int, distinct: Bools, draws: Draws) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of the `distinct` samples' GRM, with the others projected onto them.

    A pair of duplicates has an eigenvalue of twice the GRM's diagonal, and would otherwise take a component.
    """
    times, count = whole_product(kinship.times), min(count, int(distinct.sum()))

    def centred(columns: Floats) -> Floats:
        return (columns - columns[distinct].mean(axis=0)) * distinct[:, None]

    if isinstance(kinship, Dense):
        values, vectors = Dense(centred(centred(np.asarray(kinship.matrix, np.float64)).T)).components(count, draws)
    else:
        values, vectors = krylov_components(lambda columns: centred(times(centred(columns))), count, draws)
    vectors = times(centred(vectors))
    vectors -= vectors.mean(axis=0)
    return values, vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)


def leading_components(kinship: Dense | Implicit, count: int, cohort: Cohort, distinct: Bools, draws: Draws) -> Floats:
    n, spare = cohort.samples.size, cohort.samples.size - len(cohort.design.names) - 3
    most = max(1, min(count, spare))
    values, vectors = (
        kinship.components(most, draws) if distinct.all() else _without_duplicates(kinship, most, distinct, draws)
    )
    if (real := min(spare, int(np.sum(values > 1e-6 * values[0])))) < count:
        raise InputError(f"--pcs is {count}, and these {n:,} samples and their kinship allow {real}. Lower it.")
    return _as_covariates(vectors)


def _loadings(markers: Markers, vectors: Floats, threads: int) -> Floats:
    def of_block(span: slice) -> Floats:
        return Rows(markers.genotypes, np.arange(span.start, span.stop)).along(vectors)

    blocks = spans(markers.mean.size, packed_block_size(markers.genotypes))
    return np.concatenate(list(map_in_order(of_block, blocks, threads))) * np.sqrt(markers.scale)[:, None]


def _genome_wide(vectors: Floats, loadings: Floats, parts: Ints) -> Floats:
    """Less the directions that one chromosome makes, by an inversion or in a cross. They would absorb its effects."""
    loadings, triangle = np.linalg.qr(loadings)
    vectors = vectors @ np.linalg.inv(triangle)
    for part in np.unique(parts):
        own = loadings[parts == part]
        shares, turns = np.linalg.eigh(own.T @ own)
        turns = turns[:, 1 - shares > _LEAST_LEFT * np.mean(parts != part)]
        vectors, loadings = vectors @ turns, loadings @ turns
    return np.linalg.svd(vectors, full_matrices=False)[0][:, ::-1]


def population_components(
    kinship: Dense | Implicit, cohort: Cohort, distinct: Bools, draws: Draws, threads: int
) -> Floats | None:
    """Those that the covariates lack, down to the last clear gap between eigenvalues.

    One variance for all axes cannot allow for populations whose environments differ. With the tested variants in the
    kinship, REML makes their mean chi-square 1 all the same; with their chromosome left out, nothing does.
    """
    n, markers = cohort.samples.size, kinship.markers
    if markers is None:
        return None
    parts = number_parts(markers.genotypes.variants, markers.genotypes.variants.clear())[0]
    if not np.ptp(parts):
        return None
    if not distinct.all():
        leading = _without_duplicates(kinship, LEADING_AXES, distinct, draws)
    elif isinstance(kinship, Implicit):
        leading = kinship.leading(draws)
    else:
        leading = krylov_components(whole_product(kinship.times), LEADING_AXES, draws)
    if not (vectors := population_axes(*leading, weighted_basis(cohort.design.matrix, np.ones(n)))).size:
        return None
    vectors = _genome_wide(vectors, _loadings(markers, vectors, threads), parts)
    return _as_covariates(vectors) if vectors.size else None
