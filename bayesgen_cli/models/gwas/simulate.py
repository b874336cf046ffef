"""A sample of drifted populations and sib families, with traits that differ between the populations."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError, check_ranges
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.simulate.trait import Architecture, simulate_trait
from bayesgen_kernels.arrays import Bytes, Ints, row_bytes

TABLES = ("pheno", "covar", "populations", "true_effects")
GENOTYPE_METHODS = Methods(
    "Allele frequencies drifted apart by Balding and Nichols's model, with no linkage in founders."
)

_SEGMENT = 32
"""A child inherits this many consecutive variants together."""
_MIN_ANCESTRAL_FREQUENCY = 0.005
_CODES = np.array([3, 2, 0, 1], np.uint8)
"""PLINK's 2-bit codes of 0, 1 and 2 copies, and of a missing call."""


@dataclass(frozen=True)
class Structure:
    """The populations, families and traits of a simulated cohort."""

    populations: int = 4
    fst: float = 0.1
    family_size: int = 2
    inbred: bool = False
    traits: int = 1
    h2: float = 0.3
    causal: int = 20
    stratification: float = 0.3
    """Variance of the populations' environments, where the genetic and residual variances sum to 1."""
    prevalence: float | None = None

    def __post_init__(self) -> None:
        Architecture(self.h2, self.causal, prevalence=self.prevalence)
        counts = dict.fromkeys(("populations", "family_size", "traits"), (1, 1000))
        check_ranges(self, fst=(0.0001, 0.9), stratification=(0, 100), **counts)

    def origins(self, n_samples: int) -> tuple[Ints, Ints]:
        """Give each sample's family, and each family's population."""
        family = np.arange(n_samples) // self.family_size
        if family[-1] + 1 < self.populations:
            raise SettingError(f"{n_samples:,} samples make too few families. Lower --populations or --family-size.")
        return family, np.arange(family[-1] + 1) * self.populations // (family[-1] + 1)


def structured_genotypes(
    labels: Genotypes, structure: Structure, missing_rate: float = 0.0, seed: int = 1
) -> Genotypes:
    """Simulate calls with populations and families for the samples and variants of `labels`, as they are read."""
    n, (family, population) = labels.n_samples, structure.origins(labels.n_samples)

    def segment(number: int) -> Bytes:
        """Simulate one run of `_SEGMENT` variants from a seed of its own, as rows of PLINK's 2-bit calls."""
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2, number)))
        ancestral = _MIN_ANCESTRAL_FREQUENCY * (0.5 / _MIN_ANCESTRAL_FREQUENCY) ** np.sqrt(rng.random((_SEGMENT, 1)))
        # Each population's allele frequency is a beta variate around the ancestral one (Balding and Nichols).
        concentration = 1 / structure.fst - 1
        drifted = rng.beta(
            ancestral * concentration, (1 - ancestral) * concentration, (_SEGMENT, structure.populations)
        )
        # A family has four parental haplotypes, and each child takes one from each parent.
        frequency = drifted.astype(np.float32)[:, population.repeat(4)]
        founders = (rng.random(frequency.shape, np.float32) < frequency).view(np.uint8)
        first, second = (founders.take(4 * family + 2 * parent + rng.integers(2, size=n), axis=1) for parent in (0, 1))
        codes = np.zeros((_SEGMENT, 4 * row_bytes(n, False)), np.uint8)
        copies = first + (first if structure.inbred else second)
        if missing_rate:
            copies[rng.random(copies.shape, np.float32) < missing_rate] = 3
        codes[:, :n] = _CODES[copies]
        return np.asarray(codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6, np.uint8)

    def read_rows(variants: Ints) -> Bytes:
        numbers, place = np.unique(variants // _SEGMENT, return_inverse=True)
        return np.concatenate([segment(number) for number in numbers.tolist()])[place * _SEGMENT + variants % _SEGMENT]

    return replace(labels, read_rows=read_rows)


def structured_traits(genotypes: Genotypes, structure: Structure, seed: int = 1, threads: int = 1) -> Result:
    """Simulate polygenic traits with a shift in each population.

    The result has `TABLES`. Of several chromosomes, the last has no causal variant, so its tests are all null.
    """
    family, population = structure.origins(genotypes.n_samples)
    chrom = genotypes.variants["chrom"]
    eligible = genotypes.take_variants(np.flatnonzero((chrom != chrom[-1]).to_numpy() | (chrom.n_unique() == 1)))
    # Every causal variant is expected to explain as much (s = -1), with no enrichment and no covariate effects.
    architecture = Architecture(structure.h2, structure.causal, -1.0, 1.0, 0.0)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(3,)))
    age = rng.integers(20, 71, family.size)
    traits, effects = {}, []
    for name in ["trait"] if structure.traits == 1 else [f"trait{k + 1}" for k in range(structure.traits)]:
        simulated = simulate_trait(eligible, architecture, int(rng.integers(2**62)), threads).tables
        shift = rng.normal(size=structure.populations)[population][family]
        shift = (shift - shift.mean()) * np.sqrt(structure.stratification) / (shift.std() if np.ptp(shift) else np.inf)
        traits[name] = values = simulated["pheno"]["trait"].to_numpy() + shift + 0.01 * (age - 45)
        if structure.prevalence:
            traits[name] = (values > np.quantile(values, 1 - structure.prevalence)).astype(np.int64)
        effects.append(simulated["true_effects"].with_columns(trait=pl.lit(name)))
    ids = genotypes.samples.select(FID="fid", IID="iid")
    tables = (
        ids.with_columns(**traits),
        ids.with_columns(age=age),
        ids.with_columns(population=population[family] + 1, family=family + 1),
        pl.concat(effects),
    )
    text = (
        f"Each trait had {structure.causal:,} causal variants and heritability {structure.h2:g}, plus an environmental "
        f"variance of {structure.stratification:g} between {structure.populations:,} populations."
    )
    record = {"n_samples": genotypes.n_samples, "n_variants": genotypes.n_variants, "n_causal": structure.causal}
    return Result(dict(zip(TABLES, tables, strict=True)), methods=Methods(text), record=record)
