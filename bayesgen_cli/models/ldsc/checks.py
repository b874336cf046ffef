"""Warnings and failures that the heritability methods share. Each function gives one message, or none."""

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import chromosomes_in
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.inference.jackknife import MIN_BLOCKS
from bayesgen_cli.models.ld.major_loci import MIN_OUTLIER, in_blocks, major_blocks
from bayesgen_cli.models.ldsc.tables import Estimate, scaled, value_and_se
from bayesgen_kernels.arrays import Floats

_AUTOSOMES = 22


def outlier_limit(n: Floats) -> float:
    """Return ldsc's limit on chi-squares: that of a variant which explains 0.1% of the variance, and at least 80."""
    return max(MIN_OUTLIER, 0.001 * n.max())


def lacking_chromosomes(stats: SumStats, reference: pl.DataFrame, source: str) -> tuple[str, ...]:
    """Warn of autosomes that the study, as it was read, has and the reference lacks.

    References seldom have sex chromosomes, so those do not count.
    """
    in_study, in_reference = (chromosomes_in(table["chrom"]) for table in (stats.table, reference))
    missing = sorted(int(key) for key in in_study - in_reference if key.isdecimal() and 0 < int(key) <= _AUTOSOMES)
    if not (missing and in_study & in_reference):
        return ()
    return (f"{source} lacks chromosome(s) {', '.join(map(str, missing))} of {stats.name}, so h2 leaves them out.",)


def too_many_blocks(n_blocks: int, independent: int) -> tuple[str, ...]:
    """Warn if there are over twice as many jackknife blocks as `independent`, the most that LD leaves independent."""
    message = (
        f"{n_blocks:,} jackknife blocks are short for the range of LD, so standard errors may be too small. "
        f"Give --n-blocks {independent}."
    )
    return (message,) if n_blocks > 2 * independent else ()


def dominated_by_major_loci(stats: SumStats) -> tuple[str, ...]:
    """Warn if major loci hold most of the signal, for the estimators that assume many small effects.

    `stats` has the variants that were fitted.

    A variant is at a major locus if its chi-square reaches `outlier_limit`, and it lies in a stretch of the genome
    whose peak is far above a typical stretch's. The signal is the sum of all chi-squares less its null expectation.
    """
    chi2 = np.square(stats.table["z"].to_numpy())
    limit = outlier_limit(stats.table["n"].to_numpy())
    n_blocks = min(MIN_BLOCKS, chi2.size)
    large = chi2[(chi2 >= limit) & in_blocks(major_blocks(chi2, n_blocks), chi2.size, n_blocks)]
    if not large.size or large.sum() < (chi2.sum() - chi2.size) / 2:
        return ()
    return (
        f"{stats.name}: most of the signal is in {large.size:,} variant(s) with a chi-square of {limit:g} or more, led "
        f"by {stats.table['variant'][int(chi2.argmax())]}, and this estimator assumes many small effects. "
        "Leave those loci out, or use LD score regression with its defaults.",
    )


def h2_above_one(name: str, h2: Estimate, to_liability: float | None = None) -> tuple[str, ...]:
    """Give a failure if h2 is more than two standard errors above 1.

    Where cases are oversampled, h2 on the observed scale may pass 1, and only that of the liability may not.
    `to_liability` is the factor between them.
    """
    value, se = value_and_se(scaled(h2, min(to_liability or 1, 1)))
    failure = (
        f"{name}: h2 is {value:.2f}, well above 1. Check N (--n), that the LD is of the study's population, and that "
        "the GWAS allowed for relatives." + " For a rare disease, give --pop-prev to h2 or rg." * (not to_liability)
    )
    return (failure,) if value - 2 * se > 1 else ()
