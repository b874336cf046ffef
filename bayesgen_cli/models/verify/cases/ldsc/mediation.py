"""Calibration of `ldsc mediated`, on genes that mediate a known share of h2.

A variant's effect on the trait is its eQTL effect on a gene, times that gene's effect on the trait, plus a direct
effect. The *mediated* h2 is the variance of the first part. `TiledGenome` is copies of one chromosome in independent LD
blocks, and values per variant are copies by variants. Its `marginal` multiplies effects by the LD matrix R.

Each check simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. `trusted` sets aside a fit that reports a failure.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl

from bayesgen_cli.data.expression import Eqtls, Expression
from bayesgen_cli.models.ldsc.expression_scores import GeneScores, from_eqtls, from_individuals
from bayesgen_cli.models.ldsc.mediated import mediated
from bayesgen_cli.models.verify.case import Observation, estimate, interval, trusted
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.regression import PREVALENCE, TO_LIABILITY
from bayesgen_kernels.arrays import Floats

_H2 = 0.4
_H2_MEDIATED = 0.1
_EQTLS_PER_GENE = 2
_MEAN_CIS_H2 = 0.15
_DONORS = 500


class SimulatedGenes:
    """A gene in the middle of each block, with its eQTLs close by."""

    def __init__(self, genome: TiledGenome, rng: np.random.Generator) -> None:
        self.genome = genome
        copies, size = genome.shape
        n_blocks = len(genome.blocks)
        block_of_variant = np.repeat(range(n_blocks), [block.stop - block.start for block in genome.blocks])
        self.gene_of_variant = n_blocks * np.arange(copies)[:, None] + block_of_variant
        self.names = pl.Series([f"gene{k}" for k in range(copies * n_blocks)])
        self.middles = (size * np.arange(copies)[:, None] + [(b.start + b.stop) // 2 for b in genome.blocks]).ravel()
        self.effects = np.zeros(genome.shape)
        for _ in range(_EQTLS_PER_GENE):
            self.effects.flat[self.middles + rng.integers(-20, 20, self.middles.size)] += rng.normal(
                size=self.middles.size
            )
        self.cis_h2 = rng.beta(2, 2 / _MEAN_CIS_H2 - 2, self.middles.size)
        # Scale each gene's eQTL effects b so that b'Rb is its cis heritability.
        variances = np.bincount(self.gene_of_variant.ravel(), (self.effects * genome.marginal(self.effects)).ravel())
        self.effects *= np.sqrt(self.cis_h2 / variances)[self.gene_of_variant]

    def eqtls(self, n: int, rng: np.random.Generator) -> Eqtls:
        """Simulate the eQTL statistics of `n` samples."""
        r = self.genome.marginal(self.effects)
        # Add the sampling error of a correlation, which is itself correlated between variants as their LD is.
        r += (1 - r**2) * self.genome.noise(r.shape, rng) / np.sqrt(n)
        columns = {
            "gene": self.names.gather(self.gene_of_variant.ravel()).cast(pl.Categorical),
            "index": np.arange(r.size),
        }
        return Eqtls(pl.DataFrame(columns | {"z": (r * np.sqrt((n - 2) / (1 - r**2))).ravel(), "n": float(n)}))

    def scores(self, source: str, n: int, rng: np.random.Generator) -> GeneScores:
        """Compute the expression scores of `n` samples, from their expression or from their eQTL statistics."""
        scored = self.genome.scored(np.zeros(self.genome.shape))
        if source != "Expression":
            return from_eqtls(scored, self.eqtls(n, rng))
        donors, causal = self.genome.donors(n, rng), np.flatnonzero(self.effects)
        counts = donors.take_variants(causal).to_array()
        values = rng.normal(size=(self.cis_h2.size, n)) * np.sqrt(1 - self.cis_h2[:, None])
        np.add.at(
            values, self.gene_of_variant.flat[causal], (counts / counts.std(axis=0) * self.effects.flat[causal]).T
        )
        genes = donors.variants[self.middles].select("chrom", "pos", gene=self.names)
        return from_individuals(scored, donors, Expression(genes, np.arange(n), values, np.ones((n, 1))))

    def trait(self, h2_mediated: float, rng: np.random.Generator) -> Floats:
        """Simulate the z scores of a trait for which expression mediates an h2 of `h2_mediated`."""
        gene_effects = rng.normal(size=self.cis_h2.size) * np.sqrt(h2_mediated / self.cis_h2.sum())
        direct = rng.normal(size=self.effects.shape) * np.sqrt((_H2 - h2_mediated) / self.effects.size)
        return self.genome.z(gene_effects[self.gene_of_variant] * self.effects + direct, rng)


@cache
def _genome() -> TiledGenome:
    return TiledGenome(5000, 16, n=8000)


@cache
def _expression_study(number: int) -> tuple[SimulatedGenes, GeneScores]:
    """Simulate the expression study of this number, and return its true genes and its estimated expression scores."""
    rng = np.random.default_rng(number)
    genes = SimulatedGenes(_genome(), rng)
    return genes, genes.scores("Expression", _DONORS, rng)


def from_statistics(rng: np.random.Generator) -> Iterator[Observation]:
    """Check the estimates from eQTL statistics."""
    genes = SimulatedGenes(_genome(), rng)
    return _observe(genes, genes.scores("eQTL statistics", _DONORS, rng), rng)


def from_expression(rng: np.random.Generator) -> Iterator[Observation]:
    """Check the estimates from expression. Traits share a few expression studies, which are slow to fit."""
    return _observe(*_expression_study(int(rng.integers(4))), rng)


def _observe(genes: SimulatedGenes, scores: GeneScores, rng: np.random.Generator) -> Iterator[Observation]:
    """Simulate a trait that is partly mediated by expression, fit it, and pair each estimate with its true value."""
    result = trusted(mediated(genes.genome.scored(genes.trait(_H2_MEDIATED, rng)), scores, prevalence=PREVALENCE))
    truths = {"h2_mediated": _H2_MEDIATED, "h2_not_mediated": _H2 - _H2_MEDIATED, "h2": _H2}
    truths |= {f"{name}_liability": truth * TO_LIABILITY for name, truth in truths.items()}
    truths |= {"share_mediated": _H2_MEDIATED / _H2, "intercept": 1}
    yield from (estimate(result, name, truth) for name, truth in truths.items())
    squared_effect = _H2_MEDIATED / genes.cis_h2.sum()
    for row in result.tables["gene_bins"].rename(lambda name: name.replace("h2_mediated", "bin_h2")).rows(named=True):
        inside = genes.names.is_in(result.tables["genes"].filter(bin=row["bin"])["gene"].implode()).to_numpy()
        truths = {"squared_effect": squared_effect, "bin_h2": squared_effect * genes.cis_h2[inside].sum()}
        yield from (interval(name, truth, row[f"{name}_lower"], row[f"{name}_upper"]) for name, truth in truths.items())
