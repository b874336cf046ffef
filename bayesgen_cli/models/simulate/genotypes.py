"""Genotypes with linkage disequilibrium, made a block at a time as they are read."""

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.genotypes import SAMPLE_SCHEMA, VARIANT_SCHEMA, Genotypes
from bayesgen_cli.data.result import Methods
from bayesgen_kernels.arrays import Bytes, Ints, row_bytes
from bayesgen_kernels.simulation.mosaics import FOUNDERS, fill_founders, fill_rows

MAX_SAMPLES = 10_000_000
MAX_VARIANTS = 20_000_000
METHODS = Methods(
    f"Genotypes were simulated as mosaics of {FOUNDERS} founder haplotypes, whose alleles are mutations on a "
    "coalescent tree that changes along each chromosome."
)

_MEAN_SPACING_BP = 5_000
"""The mean distance between variants, which is about that of a human genotyping array."""
_MAX_CHROMOSOME_BP = 2_000_000_000  # PLINK's positions are 32-bit.
_BP_PER_SWAP = 1_500
"""The founders' genealogy changes once in this many bases on average, which sets how fast LD decays."""
_SWAPS_TO_FORGET = 20 * FOUNDERS
"""This many changes make a new chromosome's genealogy independent of the last one's."""
# No A/T or C/G pairs, so that a strand is never in doubt.
_ALLELE_PAIRS = pl.Series(["AG", "GA", "CT", "TC", "AC", "CA", "GT", "TG"])


def simulate_genotypes(
    n_samples: int, n_variants: int, n_chromosomes: int = 1, missing_rate: float = 0.0, seed: int = 1
) -> Genotypes:
    """Simulate diploid calls that count the derived allele. Only the founders' haplotypes are in memory."""
    if not 2 <= n_samples <= MAX_SAMPLES:
        raise SettingError(f"--samples must be from 2 to {MAX_SAMPLES:,}, not {n_samples:,}.")
    if not 1 <= n_variants <= MAX_VARIANTS:
        raise SettingError(f"--variants must be from 1 to {MAX_VARIANTS:,}, not {n_variants:,}.")
    if not 1 <= n_chromosomes <= n_variants:
        raise SettingError(f"--chromosomes must be from 1 to --variants ({n_variants:,}), not {n_chromosomes:,}.")
    if not 0 <= missing_rate < 1:
        raise SettingError(f"--missing-rate must be at least 0 and below 1, not {missing_rate}.")
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))
    founder_key, mosaic_key = rng.integers(2**64, size=2, dtype=np.uint64)

    chromosomes = np.arange(n_variants) * n_chromosomes // n_variants
    spacing = min(_MEAN_SPACING_BP, _MAX_CHROMOSOME_BP * n_chromosomes / n_variants)
    distances = rng.geometric(1 / spacing, n_variants)
    swaps = rng.poisson(distances / _BP_PER_SWAP)
    swaps[np.diff(chromosomes, prepend=-1) > 0] = _SWAPS_TO_FORGET
    carriers = np.zeros((n_variants, FOUNDERS // 8), np.uint8)
    fill_founders(founder_key, swaps, carriers)

    def read_rows(variants: Ints) -> Bytes:
        rows = np.empty((variants.size, row_bytes(n_samples, dosages=False)), np.uint8)
        fill_rows(mosaic_key, carriers, chromosomes, np.array(variants), n_samples, float(missing_rate), rows)
        return rows

    alleles = _ALLELE_PAIRS.gather(rng.integers(_ALLELE_PAIRS.len(), size=n_variants))
    position = pl.col("distance").cum_sum().over("chrom")
    variants = pl.DataFrame({"chrom": chromosomes + 1, "distance": distances}).select(
        variant=pl.format("snp{}", pl.int_range(1, n_variants + 1)),
        chrom="chrom",
        pos=position,
        effect_allele=alleles.str.head(1),
        other_allele=alleles.str.tail(1),
        cm=position / 1e6,
    )
    names = pl.format("ind{}", pl.int_range(1, n_samples + 1))
    samples = pl.select(fid=names, iid=names, sex=None, phenotype=None)
    return Genotypes(samples.cast(SAMPLE_SCHEMA), variants.cast(VARIANT_SCHEMA), False, read_rows)
