"""A simulated biobank: admixed populations with LD and rare alleles, in which some samples have sibs."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_cli.models.simulate.trait import Architecture, simulate_trait
from bayesgen_kernels.simulation.mosaics import FOUNDERS, fill_founders

_SEGMENT = 64
"""So many consecutive variants are inherited together."""
_POPULATIONS = 3


@dataclass(frozen=True)
class Biobank:
    genotypes: Genotypes
    family: NDArray[np.int64]
    ancestry: NDArray[np.float64]
    """Each sample's shares of the populations."""


def simulate_biobank(
    n: int, m: int, chromosomes: int = 22, related: float = 0.0, sibship: int = 2, fst: float = 0.0, seed: int = 1
) -> Biobank:
    """Simulate `n` samples, a multiple of 4, of which the share `related` are in sibships.

    In each segment, a population has its own frequencies of the founder haplotypes. A parent's two haplotypes come from
    the populations in its family's shares, and a child inherits one from each parent.
    """
    rng = np.random.default_rng(seed)
    in_families = int(related * n) // sibship * sibship
    family = np.r_[np.arange(in_families) // sibship, in_families // sibship + np.arange(n - in_families)]
    ancestry = rng.dirichlet(np.full(_POPULATIONS, 0.3), family[-1] + 1)
    thresholds = ancestry.cumsum(axis=1).repeat(4, axis=0)[:, :-1].T
    carriers = np.zeros((m, FOUNDERS // 8), np.uint8)
    swaps = np.where(np.arange(m) % _SEGMENT, rng.poisson(6, m), 20 * FOUNDERS)
    fill_founders(np.uint64(seed), swaps, carriers)
    rows = np.empty((m, n // 4), np.uint8)
    for first in range(0, m, _SEGMENT):
        # Uneven frequencies of the founders make some alleles rare.
        ancestral = rng.dirichlet(np.full(FOUNDERS, 0.5))
        frequencies = [rng.dirichlet(ancestral * (1 / fst - 1)) if fst else ancestral for _ in range(_POPULATIONS)]
        cumulative = np.concatenate([k + np.cumsum(of_population) for k, of_population in enumerate(frequencies)])
        population = (rng.random(thresholds.shape[1]) > thresholds).sum(axis=0)
        parents = np.searchsorted(cumulative, population + rng.random(population.size)) % FOUNDERS
        alleles = np.unpackbits(carriers[first : first + _SEGMENT], axis=1).T.copy()
        copies = sum(alleles[parents[4 * family + 2 * parent + rng.integers(2, size=n)]] for parent in range(2))
        codes = (~(copies | copies >> 1) & 3).reshape(n // 4, 4, -1)
        rows[first : first + _SEGMENT] = (codes[:, 0] | codes[:, 1] << 2 | codes[:, 2] << 4 | codes[:, 3] << 6).T
    labels = simulate_genotypes(n, m, chromosomes)
    # Chromosomes end where segments do, so that no LD crosses from one to the next.
    chrom = labels.variants["chrom"].gather(np.arange(m) // _SEGMENT * _SEGMENT)
    pos = 5000 * pl.int_range(1, pl.len() + 1).over("chrom")
    variants = labels.variants.with_columns(chrom).with_columns(pos=pos, cm=pos / 1e6)
    samples = labels.samples.with_columns(phenotype=pl.lit("-9"))  # BOLT-LMM needs a number here.
    return Biobank(
        replace(labels, samples=samples, variants=variants, read_rows=rows.__getitem__), family, ancestry[family]
    )


@dataclass(frozen=True)
class TraitDesign:
    """A trait of h2 0.5 before its environments are added. Their variances are beside a total of 1."""

    causal: int
    family_variance: float = 0.0
    ancestry_variance: float = 0.0
    prevalence: float | None = None
    log_normal: bool = False

    def simulate(
        self, biobank: Biobank, eligible: NDArray[np.int64], seed: int
    ) -> tuple[NDArray[np.float64], pl.Series]:
        """Give the trait, and the IDs of its causal variants, which are among those at `eligible`."""
        architecture = Architecture(0.5, self.causal, -0.5, 1, 0)
        tables = simulate_trait(biobank.genotypes.take_variants(eligible), architecture, seed).tables
        rng = np.random.default_rng(seed)
        by_ancestry, by_family = biobank.ancestry @ rng.normal(size=_POPULATIONS), rng.normal(size=biobank.family.size)
        y = tables["pheno"]["trait"].to_numpy() + self.family_variance**0.5 * by_family[biobank.family]
        y += self.ancestry_variance**0.5 * by_ancestry / by_ancestry.std()
        if self.prevalence:
            y = (y > np.quantile(y, 1 - self.prevalence)).astype(float)
        return np.exp(y / y.std()) if self.log_normal else y, tables["true_effects"]["variant"]
