"""Simulated studies of one trait, each with its own variants and effect alleles."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import check_ranges
from bayesgen_cli.data.p_values import p_columns
from bayesgen_cli.data.result import Result
from bayesgen_cli.models.meta.settings import MAX_STUDIES

_CAUSAL_SHARE = 0.01
"""This share of the variants has an effect."""
_EFFECT_SD = 0.05
"""This is the SD of those effects, in trait SDs per allele."""
_PRESENT = 0.95
"""Each study has this share of the variants."""
_ALLELE_PAIRS = np.array([["A", "C"], ["A", "G"], ["T", "C"], ["T", "G"], ["A", "T"], ["C", "G"]])


@dataclass(frozen=True)
class SimulatedStudies:
    """What to simulate.

    `n` is a typical study's size. A causal effect varies between studies with SD `tau`, and rises by `slope` for each
    year of a study's mean age.
    """

    studies: int = 4
    variants: int = 10_000
    n: int = 10_000
    tau: float = 0.0
    slope: float = 0.0

    def __post_init__(self) -> None:
        check_ranges(self, studies=(2, MAX_STUDIES), variants=(1, 10**8), n=(10, 10**8), tau=(0, 10), slope=(-10, 10))

    @property
    def tables(self) -> list[str]:
        """Name the tables that the simulation makes."""
        return [*(f"study{number + 1}" for number in range(self.studies)), "truth", "moderators"]


def simulate_studies(cohorts: SimulatedStudies, prefix: str = "sim", seed: int = 1) -> Result:
    """Simulate a table for each study, the true effects as `truth`, and the studies' ages as `moderators`.

    No genotypes are drawn. An estimate is the study's true effect plus normal noise with the standard error 1 / sqrt(2
    n f (1 - f)), as for a trait of SD 1 and independent variants. Each study swaps half of the alleles at random.
    """
    rng, m = np.random.default_rng(seed), cohorts.variants
    pair_index = rng.integers(6, size=m)
    first, second = (pl.Series(column).gather(pair_index) for column in _ALLELE_PAIRS.T)
    row = pl.int_range(m, eager=True)
    causal = rng.random(m) < _CAUSAL_SHARE
    freq = rng.uniform(0.02, 0.98, m)
    labels = pl.DataFrame(
        {"variant": "rs" + (row + 1).cast(pl.String), "chrom": row * 22 // m + 1, "pos": 300 * row + 1}
    )
    beta = causal * rng.normal(0, _EFFECT_SD, m)
    ages = np.linspace(30, 70, cohorts.studies)
    tables = {}
    for name, age in zip(cohorts.tables, ages, strict=False):
        n = round(cohorts.n * rng.uniform(0.5, 1.5))
        swapped = pl.Series(rng.random(m) < 0.5)
        se = 1 / np.sqrt(2 * n * freq * (1 - freq))
        estimates = beta + causal * (cohorts.slope * (age - 50) + rng.normal(0, cohorts.tau, m)) + rng.normal(0, se)
        table = labels.with_columns(
            effect_allele=second.zip_with(swapped, first),
            other_allele=first.zip_with(swapped, second),
            freq=np.where(swapped, 1 - freq, freq).round(4),
            beta=pl.Series(np.where(swapped, -estimates, estimates)).round_sig_figs(6),
            se=pl.Series(se).round_sig_figs(6),
            p=p_columns(pl.Series(estimates / se))[0].round_sig_figs(6),
            n=n,
        )
        tables[name] = table.filter((rng.random(m) < _PRESENT) | (row == 0).to_numpy())
    moderators = pl.DataFrame({"study": [f"{prefix}.{name}" for name in tables], "age": ages})
    truth = labels.with_columns(effect_allele=first, other_allele=second, beta=beta)
    return Result({**tables, "truth": truth, "moderators": moderators})
