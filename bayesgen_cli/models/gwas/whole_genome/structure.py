"""A large sample's ancestry and relatives, which the whole-genome regression needs to be told of.

A mixed model allows for all relatedness through its GRM. A mixture prior may fit few variants, and so allows for
little. Ancestry therefore becomes covariates, and close relatives correct the variance of each score.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_cli.lmm.ancestry import leading_pcs, replicated_pcs
from bayesgen_cli.lmm.glm import weighted_basis
from bayesgen_cli.lmm.grm import MIN_STANDARDISED_MAF, ImplicitGrm
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.relatives import Relatives, find_relatives
from bayesgen_cli.lmm.tiled_grm import TiledGrm
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData
from bayesgen_kernels.arrays import Floats, Ints

_MAX_UNPAIRED_SQUARES = 0.1
"""The most that a sample's sum of squared relatedness may be, on average, outside its close relatives.

That much could change a score's variance by a tenth of the heritability that the fit misses.
"""
MIN_VARIANTS_PER_HALF = 1000
"""With fewer common variants, ancestry and relatives are measured too poorly."""
_VARIANTS_PER_HALF, _SAMPLES_PER_VARIANT = 8192, 4
"""Each half has so many variants, or more in a large sample, whose weaker axes of ancestry need more to be seen."""
_LD_SAMPLES, _LD_VARIANTS = 2048, 256
"""LD scores come from so many samples, within runs of so many variants."""
MAX_BYTES_HELD = 256 << 20
"""Larger genotypes are streamed from a temporary file. Most passes serve many vectors, so reading costs little."""


@dataclass(frozen=True)
class Structure:
    """The PCs to add to the covariates, if there are any, and the relatedness that they leave."""

    pcs: Floats | None
    relatives: Relatives

    @property
    def highly_related(self) -> bool:
        """Whether much relatedness lies outside the pairs of close relatives, as in a herd or a breeding panel."""
        return self.relatives.total_squares - self.relatives.paired_squares > _MAX_UNPAIRED_SQUARES


def split_genome(markers: GenotypeOperator) -> list[Ints] | None:
    """Choose common variants from two sets of LOCO groups of about equal size, or give None if there are too few."""
    groups = markers.groups
    assert groups is not None
    common = np.flatnonzero(np.minimum(markers.mean, 2 - markers.mean) >= 2 * MIN_STANDARDISED_MAF)
    if not common.size or (groups == NO_GROUP).any():
        return None
    numbers, sizes = np.unique(groups[common], return_counts=True)
    early = groups[common] <= numbers[np.abs(2 * np.cumsum(sizes) - common.size).argmin()]
    halves = common[early], common[~early]
    if min(half.size for half in halves) < MIN_VARIANTS_PER_HALF:
        return None
    size = max(_VARIANTS_PER_HALF, markers.genotypes.n_samples // _SAMPLES_PER_VARIANT)
    thinned = (half[evenly_spaced(markers.genotypes.variants[half], size)] for half in halves)
    return [half[genome_order(markers.genotypes.variants[half])] for half in thinned]


def _ld_scores(genotypes: Genotypes, randomness: SampleRandomness) -> Floats:
    """Give each variant's rough sum of r² with its neighbours and itself. The variants are in the genome's order."""
    few = genotypes.take_samples(np.sort(randomness.by_id[:: -(-genotypes.n_samples // _LD_SAMPLES)]))
    scores = []
    for index in few.block_indices(_LD_VARIANTS):
        counts = GenotypeBlock(few, index).centred(np.float32)
        counts /= np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1e-9)
        scores.append((np.square(counts @ counts.T) - 1 / few.n_samples).sum(axis=1, dtype=float))
    return np.maximum(np.concatenate(scores), 1)


def find_structure(
    data: GwasData, cohort: Cohort, markers: GenotypeOperator, halves: list[Ints], randomness: SampleRandomness
) -> Structure:
    """Find any PCs that were asked for, the ancestry PCs that those still lack, and then the relatives."""

    def weighted_grm(half: Ints) -> TiledGrm:
        # Without the weights for LD, regions of strong LD would fill the leading eigenvectors.
        genotypes, mean = markers.genotypes.take_variants(half), markers.mean[half]
        weights = 1 / (mean * (2 - mean) * _ld_scores(genotypes, randomness))
        return TiledGrm(TiledGenotypes(genotypes, mean, data.threads, MAX_BYTES_HELD), weights)

    columns = [cohort.design.matrix]
    if count := data.settings.pcs:
        grm = ImplicitGrm(markers.take_variants(np.sort(np.concatenate(halves))), data.threads)
        columns.append(leading_pcs(grm, count, columns[0], data.duplicates.distinct(cohort.samples), randomness))
    products = (weighted_grm(half).times for half in halves)
    if (ancestry := replicated_pcs(products, np.hstack(columns), randomness)) is not None:
        columns.append(ancestry)
    basis = weighted_basis(np.hstack(columns), np.ones(cohort.samples.size))
    genotypes = [markers.genotypes.take_variants(half) for half in halves]
    relatives = find_relatives(genotypes, basis, randomness, data.threads)
    return Structure(np.hstack(columns[1:]) if columns[1:] else None, relatives)
