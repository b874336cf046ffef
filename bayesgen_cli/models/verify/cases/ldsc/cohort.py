"""A simulated cohort whose GWAS are run on its genotypes, with in-sample LD and external panels."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.sumstats import SUMSTATS_SCHEMA, SumStats
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.window import Window
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_kernels.arrays import Floats, Ints

# The number of samples in each external LD panel, and the number of such panels.
SMALL_PANEL = 500
N_PANELS = 10
RESIDUAL_CORRELATION = 0.3
# With uneven N, the second of these fractions of the variants is tested in only the first fraction of the samples.
_PARTIAL_SAMPLES = 0.7
_PARTIAL_VARIANTS = 1 / 3
_EXCESS = 1 / _PARTIAL_SAMPLES - 1
UNEVEN_N_NOISE = 1 + _EXCESS * _PARTIAL_VARIANTS**2, _EXCESS * _PARTIAL_VARIANTS * (1 - _PARTIAL_VARIANTS)
"""These are the intercept and the nugget that uneven N gives z, once z is scaled to the full N.

The nugget is the variance of noise in z that is independent between variants. Only the variants with a partial sample
share their excess variance.
"""


@dataclass(frozen=True)
class Scans:
    """The true effects and the z scores of some traits, as variants by traits."""

    effects: Floats
    z: Floats
    partial_z: Floats
    """These are from only part of the sample."""


class GwasCohort:
    """The standardised genotypes `x` of `n` samples, as variants by samples, with more samples for panels."""

    def __init__(self, n: int, n_variants: int, maf: float = 0.05) -> None:
        everyone = simulate_genotypes(n + SMALL_PANEL * N_PANELS, n_variants, 4, seed=3)
        self.everyone, self.n = filter_genotypes(everyone, Filters(maf=maf)), n
        study = self.everyone.take_samples(np.arange(n))
        self.m, self.partial_n = study.n_variants, round(_PARTIAL_SAMPLES * n)
        self.x = np.empty((self.m, n), np.float32)
        for index in study.block_indices(256):
            counts = study.take_variants(index).to_array()
            self.x[index] = ((counts - counts.mean(axis=0)) / counts.std(axis=0)).T
        self.in_sample_panel = ld_from_genotypes(study, Window(), "auto")

    def external_panel(self, number: int) -> LDPanel:
        """Make one of the external panels, with the same blocks as the in-sample LD."""
        people = self.everyone.take_samples(self.n + SMALL_PANEL * number + np.arange(SMALL_PANEL))
        return replace(ld_from_genotypes(people), block_bounds=self.in_sample_panel.block_bounds)

    def scan(self, effects: Floats, residuals: Floats) -> Scans:
        """Run a GWAS of each trait that these effects and residuals make.

        `effects` is variants by traits, and `residuals` samples by traits. With standardised genotypes x and a trait y
        of variance about 1, z = x'y / sqrt(n).
        """
        y = self.x.T @ effects.astype(np.float32) + residuals.astype(np.float32)
        cut = self.partial_n
        partial_sums = (self.x[:, :cut] @ y[:cut]).astype(float)
        other_sums = self.x[:, cut:] @ y[cut:]
        return Scans(effects, (partial_sums + other_sums) / np.sqrt(self.n), partial_sums / np.sqrt(cut))

    def pairs(self, count: int, h2: float, rg: float, causal: float, rng: np.random.Generator) -> Scans:
        """Simulate `count` pairs of traits in the same samples, with correlated residuals.

        Traits 2k and 2k + 1 are a pair.

        Each trait has the heritability `h2`, and a pair has the genetic correlation `rg` and shares its causal
        variants, which are the fraction `causal` of all.
        """

        def correlated(size: int, correlation: float) -> np.ndarray:
            """Draw `size` rows of standard normals, in which each pair of traits has this correlation."""
            draws = rng.standard_normal((size, count, 2), np.float32)
            draws[..., 1] = correlation * draws[..., 0] + (1 - correlation**2) ** 0.5 * draws[..., 1]
            return draws.reshape(size, -1)

        effects = correlated(self.m, rg) * np.repeat(rng.random((self.m, count)) < causal, 2, axis=1)
        return self.scan(
            effects * np.sqrt(h2 / causal / self.m), correlated(self.n, RESIDUAL_CORRELATION) * (1 - h2) ** 0.5
        )

    def shares(self, alpha: float) -> Floats:
        """Return each variant's expected share of h2 under the LDAK model, up to a constant."""
        freq = self.in_sample_panel.variants["freq"].to_numpy()
        return (freq * (1 - freq)) ** (1 + alpha)

    def by_frequency(
        self, count: int, h2: float, alpha: float, rng: np.random.Generator, scales: Floats | float = 1.0
    ) -> Scans:
        """Simulate traits under the LDAK model. `scales` multiply the variants' shares."""
        shares = scales * self.shares(alpha)
        effects = rng.standard_normal((self.m, count)) * np.sqrt(h2 * shares / shares.sum())[:, None]
        return self.scan(effects, rng.standard_normal((self.n, count), np.float32) * (1 - h2) ** 0.5)

    def with_uneven_n(self, scans: Scans, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        """Drop a fifth of the variants, and give a third a partial sample.

        Return those that are left, their z and N.
        """
        index = np.flatnonzero(rng.random(self.m) < 0.8)
        partial = rng.random(self.m) < _PARTIAL_VARIANTS
        z = np.where(partial[:, None], scans.partial_z, scans.z)
        return index, z[index], np.where(partial, self.partial_n, self.n)[index].astype(float)


def as_sumstats(
    panel: LDPanel, z: Floats, n: Floats | float, index: Ints | None = None, name: str = "trait"
) -> SumStats:
    """Wrap z scores of the panel's variants, or of those in `index`, as a study."""
    variants = panel.variants if index is None else panel.variants[index]
    table = variants.with_columns(z=pl.Series(z), n=pl.Series(n + np.zeros(z.size)), beta=None, se=None, info=None)
    return SumStats(table.select(SUMSTATS_SCHEMA.names()).cast(SUMSTATS_SCHEMA), name, name)
