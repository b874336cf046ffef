"""Summary statistics with known truth, drawn from a panel's LD with no genotypes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import check_ranges
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_scores import is_common
from bayesgen_cli.data.result import Methods, Result
from bayesgen_kernels.arrays import Floats

MAX_TRAITS = 100


@dataclass(frozen=True)
class Studies:
    """A GWAS of `n` samples for each trait. The traits have variance 1, and share their causal variants."""

    n: int = 50_000
    h2: float = 0.3
    polygenicity: float = 0.1
    """The share of variants that are causal."""
    s: float = -1.0
    """An effect's variance per allele goes as (2f(1-f))^s."""
    traits: int = 1
    rg: float = 0.5
    overlap: float = 0.0
    """The correlation between two studies' errors: the share of samples in both, times the traits' correlation."""

    def __post_init__(self) -> None:
        min_correlation = -1 / max(self.traits - 1, 1)
        check_ranges(self, n=(10, 1e15), h2=(0, 1), polygenicity=(1e-9, 1), s=(-5, 5), traits=(1, MAX_TRAITS))
        check_ranges(self, rg=(min_correlation, 1), overlap=(min_correlation, 1))

    @property
    def tables(self) -> list[str]:
        return [*(f"trait{k + 1}" for k in range(self.traits)), "true_effects"]


def _correlated(rng: np.random.Generator, size: int, traits: int, correlation: float) -> Floats:
    """Draw `size` rows of standard normals, with one correlation between every two traits."""
    draws = rng.standard_normal((size, traits))
    common = draws.mean(axis=1, keepdims=True)
    return np.sqrt(1 - correlation) * (draws - common) + np.sqrt(max(1 + (traits - 1) * correlation, 0)) * common


def _marginal(panel: LDPanel, effects: Floats, threads: int) -> Floats:
    """Give the marginal effects R b, over every pair of variants whose r is known, even across a block's edge."""

    def both_sides(span: tuple[int, int]) -> Floats:
        """Give the terms from one strip of rows of R's upper triangle, and from its mirror image."""
        start, stop = span
        strip = panel.read_strip(start, stop, panel.reach[start:stop]).astype(float)
        np.fill_diagonal(strip, 0)
        sums = strip.T @ effects[start:stop]
        sums[: stop - start] += strip @ effects[start : start + len(sums)]
        return sums

    marginal = effects.copy()
    for (start, _), sums in zip(panel.strips(), map_in_order(both_sides, panel.strips(), threads), strict=True):
        marginal[start : start + len(sums)] += sums
    return marginal


def simulate_sumstats(panel: LDPanel, studies: Studies, seed: int = 1, threads: int = 1) -> Result:
    """Draw z = sqrt(n) R b + noise, where the noise has each block's R as its covariance.

    The squares of the standardised effects b add up to h2. The result has a table for each trait, and the true effects.
    """
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
    m = panel.n_variants
    freq = panel.variants["freq"].to_numpy()
    sd = np.sqrt(2 * freq * (1 - freq))
    causal = np.sort(rng.choice(m, max(1, round(studies.polygenicity * m)), replace=False))
    effects = np.zeros((m, studies.traits))
    effects[causal] = _correlated(rng, causal.size, studies.traits, studies.rg) * sd[causal, None] ** (studies.s + 1)
    effects *= np.sqrt(studies.h2 / (effects**2).sum(axis=0))
    noise = _correlated(rng, m, studies.traits, studies.overlap)

    def noise_of(block: int) -> Floats:
        index = np.arange(*panel.block_bounds[block : block + 2])
        values, vectors = panel.eigen(block, index, 1.0)
        return vectors @ (np.sqrt(values)[:, None] * (vectors.T @ noise[index]))

    z = np.concatenate(list(map_in_order(noise_of, range(panel.n_blocks), threads)))
    z += np.sqrt(studies.n) * _marginal(panel, effects, threads)
    se = 1 / (sd * np.sqrt(studies.n))
    labels = panel.variants.select(*VARIANT_COLUMNS, "freq")
    tables = [labels.with_columns(beta=column * se, se=se, z=column, n=studies.n) for column in z.T]
    true_effects = pl.DataFrame(effects[causal] / sd[causal, None] + 0.0, studies.tables[:-1], orient="row")
    tables.append(labels[causal].drop("freq").hstack(true_effects))
    methods = Methods(
        f"Summary statistics of {studies.n:,} samples were drawn from their normal distribution given a panel's LD, "
        f"for a heritability of {studies.h2:g} from {causal.size:,} causal variants."
    )
    h2_common = np.square(effects[is_common(freq)]).sum(axis=0).tolist()
    log.info(
        f"Variants with MAF above 5% explain {', '.join(f'{h2:.3g}' for h2 in h2_common)}, which `ldsc` estimates."
    )
    record = {"n_variants": m, "n_causal": causal.size, "h2_common": h2_common}
    return Result(dict(zip(studies.tables, tables, strict=True)), methods=methods, record=record)
