"""Haploid dosages that run from 0 to 1, in a file that does not say who is haploid.

Imputation gives males such dosages on X. Left as they are, every variant's mean would differ by sex, and so be
associated with any trait that does. They are doubled, as they are where `GT` shows the ploidy.

A haploid never has more than one copy. A diploid has two at some variant, unless the variants are few or all in LD.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bools, Bytes, Ints
from bayesgen_kernels.genotypes.encode import dosages_to_calls
from bayesgen_kernels.genotypes.vcf_cells import DOSAGE_SLACK

# 23 is X only in some species. Where it is an autosome, no sample will look haploid.
_HAPLOID_IN_ONE_SEX = ("X", "23", "Z")
_NEVER_DIPLOID = ("Y", "W", "MT")
MAY_BE_HAPLOID = (*_HAPLOID_IN_ONE_SEX, *_NEVER_DIPLOID)
_ONE_COPY = round(DOSAGE_UNIT * (1 + DOSAGE_SLACK))
_PAR_FRACTION = 0.15
"""The pseudo-autosomal regions, where males are diploid, are taken to lie within this fraction of either end."""
# The tests use an evenly thinned sample of at most this many variants and samples, which bounds their time.
_MAX_VARIANTS = 1000
_MAX_SAMPLES = 1000
_MIN_SAMPLES_FOR_LD = 20
"""With fewer samples than this, LD and allele frequencies cannot be estimated from the data."""
_LINKED_R2 = 0.1
"""Variants with at least this r² count as linked, in pruning."""
_UNLINKED_BASES = 1_000_000
"""With few samples, variants count as unlinked only if they are so far apart."""
_WEIGHT_STEPS = 10
"""The weights of the second-moment bound are improved this many times. The bound is valid after any number."""
_MIN_BOUND = 0.1
"""The second-moment bound is estimated from the same samples, and is not trusted below this."""
_SIGNIFICANT = 1e-4
"""The p-value below which there are too many samples without a homozygous ALT for all to be diploid."""
# The expected number of diploids that may be mistaken for haploids.
_TOLERATED_MISTAKES = 0.1
# Where single samples cannot be classified, a smaller share than this is put down to population structure.
_MIN_SHARE_OF_A_SEX = 0.2


def _over_one_copy(rows: Bytes) -> Bools:
    """Mark the dosage bytes that stand for more than one copy of the allele."""
    return (rows > _ONE_COPY) & (rows != MISSING_DOSAGE)


def _thinned(index: Ints, max_size: int) -> Ints:
    """Thin an index evenly to at most so many entries."""
    return index[:: 1 + index.size // max_size]


def _never_over_one_copy(genotypes: Genotypes) -> Bools:
    """Mark the samples that are mostly called, and have at most one copy of every variant."""
    at_most_one = np.ones(genotypes.n_samples, bool)
    called = np.zeros(genotypes.n_samples, np.int64)
    for index in genotypes.block_indices():
        rows = genotypes.read_dosages(index)
        at_most_one &= ~_over_one_copy(rows).any(axis=0)
        if not at_most_one.any():
            break
        called += (rows != MISSING_DOSAGE).sum(axis=0)
    return at_most_one & (2 * called > genotypes.n_variants)


def _outside_pseudo_autosomal(chromosome: Genotypes, core: slice, haploid: Bools) -> slice:
    """Extend `core` to each side, up to the first variant at which the haploids have two copies."""
    haploids = chromosome.take_samples(np.flatnonzero(haploid))
    counts = [_over_one_copy(haploids.read_dosages(index)).sum(axis=1) for index in haploids.block_indices()]
    # Among many, one sample alone may be a diploid that lacked two copies in the core by chance.
    diploid = np.flatnonzero(np.concatenate(counts) > (haploids.n_samples >= _MIN_SAMPLES_FOR_LD))
    before, after = diploid[diploid < core.start], diploid[diploid >= core.stop]
    return slice(before.max(initial=-1) + 1, after.min(initial=chromosome.n_variants))


class _Region:
    """A sample of a region's dosages, and the probability that they give of a diploid having no homozygous ALT."""

    def __init__(self, region: Genotypes, haploid: Bools) -> None:
        region = region.take_variants(_thinned(np.arange(region.n_variants), _MAX_VARIANTS))
        samples = _thinned(np.arange(region.n_samples), _MAX_SAMPLES)
        counts = region.take_samples(samples).to_array()
        self.means = np.nansum(counts, axis=0) / np.maximum(np.isfinite(counts).sum(axis=0), 1)
        self.n_samples = len(counts)
        centred = np.nan_to_num(counts - self.means)
        self.excess_of_homozygotes = np.count_nonzero(counts > 1.5) > len(counts) * np.sum((self.means / 2) ** 2)
        self.covariance = centred.T @ centred / len(counts)
        self.position = region.variants["pos"].to_numpy()
        self.haplotypes = (counts[haploid[samples]] > 0.5).astype(float)
        self.haploid_share = haploid.mean()

    @cached_property
    def unlinked(self) -> list[int]:
        """The variants that LD pruning leaves, with the commonest taken first."""
        variances = self.covariance.diagonal()
        linked = self.covariance**2 >= _LINKED_R2 * np.outer(variances, variances)
        if self.n_samples < _MIN_SAMPLES_FOR_LD:
            # A few samples cannot show that variants are unlinked, so distance must.
            linked = np.abs(self.position - self.position[:, None]) < _UNLINKED_BASES
        kept, available = [], np.ones(self.means.size, bool)
        for j in np.argsort(-self.means, kind="stable"):
            if available[j]:
                kept.append(j)
                available &= ~linked[j]
        return kept

    def _p_if_independent(self, mean_ploidy: float) -> float:
        """Give the probability of no homozygous ALT at the pruned variants, if they are independent."""
        return float(np.prod(1 - np.minimum(self.means[self.unlinked] / mean_ploidy, 1) ** 2))

    def p_if_all_diploid(self) -> float:
        """Give the probability that a diploid looks haploid, as the lower of two cautious values under Hardy-Weinberg.

        The first is the root of that for independent variants, to allow for the LD that pruning leaves. The second
        holds for any LD: a weighted count T of homozygous variants has P(T = 0) <= 1 - E[T]² / E[T²]. Population
        structure breaks that bound, and shows as an excess of homozygotes, where haploids would make a deficit.
        """
        freq = self.means / 2
        homozygous_at_both = np.maximum(self.covariance / 2 + np.outer(freq, freq), 0) ** 2
        if len(self.haplotypes) < _MIN_SAMPLES_FOR_LD or self.excess_of_homozygotes or not freq.any():
            return self._p_if_independent(2) ** 0.5
        # Each step lowers the bound, by taking weight from variants that others tag.
        weights = np.ones(freq.size)
        for _ in range(_WEIGHT_STEPS):
            weights *= freq**2 / np.maximum(homozygous_at_both @ weights, 1e-300)
        bound = 1 - (weights @ freq**2) ** 2 / (weights @ homozygous_at_both @ weights)
        return float(min(self._p_if_independent(2) ** 0.5, max(bound, _MIN_BOUND)))

    def p_given_haploids(self) -> float:
        """Estimate that probability as the fraction of pairs of haploids that have no ALT in common.

        With few haploids, the value for independent variants is the lower.
        """
        disjoint = (self.haplotypes @ self.haplotypes.T == 0)[np.triu_indices(len(self.haplotypes), 1)]
        return min(float((disjoint.sum() + 1) / (disjoint.size + 1)), self._p_if_independent(2 - self.haploid_share))


def _lack_homozygotes_elsewhere(autosomes: Genotypes, suspects: Bools) -> bool:
    """Say whether the suspected haploids lack homozygous ALTs on the autosomes too.

    That is so of the offspring of a cross with the reference strain, and of tables that code presence as 0 or 1.
    """
    counts = autosomes.take_variants(_thinned(np.arange(autosomes.n_variants), _MAX_VARIANTS))
    rows = counts.take_samples(_thinned(np.flatnonzero(suspects), _MAX_SAMPLES)).to_array()
    expected = np.sum((np.nan_to_num(rows).mean(axis=0) / 2) ** 2) * len(rows)
    # They lack them if the count is under a quarter of the Hardy-Weinberg expectation, by a Poisson SD to spare.
    return bool(np.count_nonzero(rows > 1 + DOSAGE_SLACK) < expected / 4 - np.sqrt(expected))


def _haploids_of_one_sex(chromosome: Genotypes, autosomes: Genotypes) -> tuple[slice, Bools | None] | None:
    """Find the region of a sex chromosome in which some samples are haploid, or return None if there is none.

    It returns the region's variants and a mask of the haploid samples. The mask is None if there are haploids, but they
    cannot be told from the diploids.
    """
    n_in_par = int(_PAR_FRACTION * chromosome.n_variants)
    core = slice(n_in_par, chromosome.n_variants - n_in_par)
    all_variants = np.arange(chromosome.n_variants)
    haploid = _never_over_one_copy(chromosome.take_variants(all_variants[core]))
    if not haploid.any():
        return None
    span = _outside_pseudo_autosomal(chromosome, core, haploid)
    region = chromosome.take_variants(all_variants[span])
    haploid = _never_over_one_copy(region)
    n_haploid, n_samples = int(haploid.sum()), chromosome.n_samples
    dosage_sample = _Region(region, haploid)

    from scipy.special import bdtrc

    # This is the binomial probability that at least so many would look haploid if all were diploid.
    if not n_haploid or bdtrc(n_haploid - 1, n_samples, dosage_sample.p_if_all_diploid()) > _SIGNIFICANT:
        return None
    if autosomes.n_variants and _lack_homozygotes_elsewhere(autosomes, haploid):
        return None
    if (n_samples - n_haploid) * dosage_sample.p_given_haploids() <= _TOLERATED_MISTAKES:
        return span, haploid
    return (span, None) if n_haploid >= _MIN_SHARE_OF_A_SEX * n_samples else None


def _doubled(genotypes: Genotypes, variants: Ints, samples: Bools | None, label: str) -> Genotypes:
    """Double these samples' dosages at these variants.

    With no `samples`, it is an error to read those variants. That waits until they are read, as filters may drop them.
    """
    affected = np.zeros(genotypes.n_variants, bool)
    affected[variants] = True
    doubled_byte = np.minimum(2 * np.arange(256), 2 * DOSAGE_UNIT).astype(np.uint8)
    doubled_byte[MISSING_DOSAGE] = MISSING_DOSAGE

    def read_rows(index: Ints) -> Bytes:
        if not (is_affected := affected[index]).any():
            return genotypes.read_rows(index)
        if samples is None:
            raise InputError(
                f"{genotypes.name}: on chromosome {label}, many samples have dosages from 0 to 1, as haploid males "
                "do, and there are too few unlinked variants to tell which. Give the file with GT beside DS, or "
                f"with more of that chromosome, or leave it out with --exclude-chr {label}."
            )
        rows = genotypes.read_dosages(index)
        rows = np.where(is_affected[:, None] & samples, doubled_byte[rows], rows)
        calls = None if genotypes.dosages else dosages_to_calls(rows)
        return rows if calls is None else calls

    if samples is not None:
        log.info(
            f"{genotypes.name}: {samples.sum():,} samples have dosages from 0 to 1 at {variants.size:,} variants of "
            f"chromosome {label}, so they are haploid there, and their dosages were doubled."
        )
    return replace(genotypes, read_rows=read_rows)


def with_haploids_doubled(genotypes: Genotypes, from_dosages: pl.Series) -> Genotypes:
    """Find and double haploid dosages. `from_dosages` marks the variants not read from calls."""
    if not from_dosages.any():
        return genotypes
    keys = chromosome_keys(genotypes.variants["chrom"])
    not_autosomal = keys.is_in(MAY_BE_HAPLOID)
    for key in keys.filter(not_autosomal & from_dosages).unique(maintain_order=True):
        index = np.flatnonzero(((keys == key) & from_dosages).to_numpy())
        index = index[np.argsort(genotypes.variants["pos"].to_numpy()[index], kind="stable")]
        chromosome = genotypes.take_variants(index)
        label = genotypes.variants["chrom"][int(index[0])]
        if key in _NEVER_DIPLOID:
            blocks = map(chromosome.read_dosages, chromosome.block_indices())
            max_dosage = max(int(np.where(rows == MISSING_DOSAGE, 0, rows).max()) for rows in blocks)
            if abs(max_dosage - DOSAGE_UNIT) <= _ONE_COPY - DOSAGE_UNIT:
                genotypes = _doubled(genotypes, index, np.ones(genotypes.n_samples, bool), label)
        else:
            autosomes = genotypes.take_variants(np.flatnonzero(~not_autosomal.to_numpy()))
            if detected := _haploids_of_one_sex(chromosome, autosomes):
                span, haploid = detected
                genotypes = _doubled(genotypes, index[span], haploid, label)
    return genotypes
