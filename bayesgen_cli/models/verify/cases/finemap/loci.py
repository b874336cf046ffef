"""Loci of simulated genotypes, and their studies as summary statistics."""

from functools import cache

import numpy as np
import polars as pl

from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.data.sumstats import SUMSTATS_SCHEMA, SumStats
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.finemap.study import FinemapStudy, study_of_genotypes
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_kernels.arrays import Floats

# The numbers of samples in the study and in the external LD panel.
STUDY_SIZE = 1000
PANEL = 500
COVARIATE_EFFECTS = np.array([-0.5, 0.5])


def labels(m: int) -> pl.DataFrame:
    """Make the variant columns of `m` variants on one chromosome."""
    return pl.DataFrame(
        {"variant": [f"v{j}" for j in range(m)], "chrom": "1", "pos": 100 * np.arange(1, m + 1)}
    ).with_columns(effect_allele=pl.lit("A"), other_allele=pl.lit("G"))


def sumstats(z: np.ndarray, se: np.ndarray, n: float) -> SumStats:
    """Wrap z and standard errors as a study of `n` samples."""
    table = labels(z.size).with_columns(freq=None, beta=z * se, se=se, z=z, n=float(n), info=None)
    return SumStats(table.cast(SUMSTATS_SCHEMA))


def regress(counts: np.ndarray, y: np.ndarray) -> SumStats:
    """Test each column of `counts` by simple linear regression."""
    x, y, n = counts - counts.mean(axis=0), y - y.mean(), y.size
    xx = np.square(x).sum(axis=0)
    beta = y @ x / xx
    se = np.sqrt((y @ y / xx - beta**2) / (n - 2))
    return sumstats(beta / se, se, n)


def matrix(counts: np.ndarray) -> LDMatrix:
    """Return the LD matrix of `counts`, which is samples by variants."""
    return LDMatrix(labels(counts.shape[1]), np.corrcoef(counts.T), len(counts))


@cache
def _chromosome() -> tuple[Genotypes, Floats]:
    """Simulate the common variants of one chromosome, for the study and the LD panel together."""
    genotypes = filter_genotypes(simulate_genotypes(STUDY_SIZE + PANEL, 3000), Filters(maf=0.03))
    return genotypes, genotypes.to_array()


class SimulatedLocus:
    """Neighbouring variants from a random place, with their counts in a study and in an external panel."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        genotypes, counts = _chromosome()
        index = rng.integers(genotypes.n_variants - size) + np.arange(size)
        self.counts, self.panel = np.split(counts[:, index], [STUDY_SIZE])
        self.centred = self.counts - self.counts.mean(axis=0)
        self.genotypes = genotypes.take_variants(index).take_samples(np.arange(STUDY_SIZE))

    def standard_errors(self, n: float) -> Floats:
        """Return each effect's standard error in `n` samples, for a trait of variance 1."""
        return 1 / self.counts.std(axis=0) / np.sqrt(n)

    def large_study(self, effects: Floats, n: float, rng: np.random.Generator) -> SumStats:
        """Simulate the results of `n` samples with exactly this LD, for a trait of variance 1.

        With X the centred genotypes, scaled to unit length, the LD is R = X'X, and z = R (effects / se) + X'e for
        standard normal e has the covariance R. Each z and se is then corrected for the variance that its own variant
        explains.
        """
        se = self.standard_errors(n)
        normalised = self.centred / np.linalg.norm(self.centred, axis=0)
        z = (normalised @ (effects / se) + rng.standard_normal(STUDY_SIZE)) @ normalised
        residual_sd = np.sqrt(1 - z**2 / n)
        return sumstats(z / residual_sd, se * residual_sd, n)

    def cohort(self, effects: Floats, binary: bool, rng: np.random.Generator) -> tuple[FinemapStudy, Floats]:
        """Simulate a trait with a covariate that is correlated with the locus. Return the study and the trait."""
        design = np.column_stack([np.ones(STUDY_SIZE), rng.standard_normal(STUDY_SIZE) + self.centred[:, 0] / 2])
        mean = self.centred @ effects + design @ COVARIATE_EFFECTS
        y = 1.0 * (rng.logistic(mean) > 0) if binary else rng.normal(mean)
        trait = Trait("trait", y, binary, design, ("intercept", "covariate"))
        return study_of_genotypes(self.genotypes, trait), y
