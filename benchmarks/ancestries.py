"""Two human-like populations from the coalescent, with studies of one trait in each."""

import msprime
import numpy as np
import polars as pl

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_kernels.arrays import Floats

LENGTH, _STUDIED, _PANEL, _MIN_MAF = 10_000_000, 12_000, 500, 0.02
NAMES = ("eur", "afr")
"""The first population went through a bottleneck, and has longer LD."""


def _chromosome(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Give allele counts as populations by variants by samples, at about HapMap's density, and the positions."""
    history = msprime.Demography()
    history.add_population(name="eur", initial_size=200_000, growth_rate=0.018)
    history.add_population(name="afr", initial_size=14_000, initially_active=True)
    history.add_population_parameters_change(200, population="eur", initial_size=5500, growth_rate=0.0018)
    history.add_population_parameters_change(920, population="eur", initial_size=1900, growth_rate=0)
    history.add_population_split(2000, derived=["eur"], ancestral="afr")
    rng = np.random.default_rng(seed)
    rates = np.where(rng.random(2000) < 0.08, rng.exponential(1.2e-7, 2000), 2.5e-9)
    hotspots = msprime.RateMap(position=np.linspace(0, LENGTH, rates.size + 1), rate=rates)
    samples = dict.fromkeys(NAMES, _STUDIED + _PANEL)
    trees = msprime.sim_ancestry(samples, demography=history, recombination_rate=hotspots, random_seed=seed)
    counts, positions = [], []
    for site in msprime.sim_mutations(trees, 2.2e-9, random_seed=seed, model="binary").variants(copy=False):
        by_population = site.genotypes.reshape(2, -1, 2).sum(axis=2, dtype=np.int8)
        if np.abs(by_population.mean(axis=1) / 2 - 0.5).min() < 0.45:
            counts.append(by_population)
            positions.append(int(site.position) + 1)
    return np.stack(counts, axis=1), np.array(positions)


class Ancestries:
    """One chromosome in both populations. A variant that is rare in one is absent from its study and its panel."""

    def __init__(self, seed: int) -> None:
        self.counts, self.positions = _chromosome(seed)
        self.ids = np.array([f"rs{number}" for number in range(self.positions.size)])
        self.freq = self.counts[..., _PANEL:].mean(axis=2) / 2
        self.common = np.abs(self.counts[..., :_PANEL].mean(axis=2) / 2 - 0.5) < 0.5 - _MIN_MAF
        self.centred = self.counts[..., _PANEL:] - 2 * self.freq[..., None].astype(np.float32)

    def variants(self, population: int) -> pl.DataFrame:
        table = pl.DataFrame({"variant": self.ids, "pos": self.positions}).filter(self.common[population])
        return table.with_columns(chrom=pl.lit("1"), effect_allele=pl.lit("A"), other_allele=pl.lit("G"))

    def panel(self, population: int) -> Genotypes:
        """Give the genotypes of people who are in no study."""
        counts = self.counts[population, self.common[population], :_PANEL]
        labels = self.variants(population).to_dict()
        return Genotypes.from_array(counts.T, variants=labels.pop("variant"), **labels)

    def effects(self, causal_share: float, rg: float, h2: float, rng: np.random.Generator) -> Floats:
        """Draw bivariate normal effects per allele with the correlation `rg`, and give each population `h2`."""
        effects = rng.multivariate_normal([0, 0], [[1, rg], [rg, 1]], self.ids.size).T
        effects *= rng.random(self.ids.size) < causal_share
        return effects * np.sqrt(h2) / [[self.values(population, effects[population]).std()] for population in (0, 1)]

    def values(self, population: int, effects: Floats) -> Floats:
        return effects.astype(np.float32) @ self.centred[population]

    def study(self, population: int, effects: Floats, n: int, rng: np.random.Generator) -> pl.DataFrame:
        """Give the summary statistics of `n` people, whose LD is that of the simulated ones."""
        genotypes = self.centred[population][self.common[population]]
        trait = self.values(population, effects) + rng.normal(0, np.sqrt(_STUDIED / n), _STUDIED).astype(np.float32)
        variance = genotypes.var(axis=1).astype(float)
        beta, freq = genotypes @ trait / _STUDIED / variance, self.freq[population][self.common[population]]
        return self.variants(population).with_columns(freq=freq, beta=beta, se=(n * variance) ** -0.5, n=n)

    def r2(self, population: int, ids: pl.Series, weights: pl.Series, effects: Floats) -> float:
        """Give the share of a population's genetic variance that a score captures."""
        dense = np.zeros(self.ids.size)
        dense[ids.str.slice(2).cast(int).to_numpy()] = weights.to_numpy()
        return float(np.corrcoef(self.values(population, dense), self.values(population, effects))[0, 1] ** 2)
