"""A polygenic trait on given genotypes, with covariates and annotations."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, check_ranges
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes, VariantStats
from bayesgen_cli.data.result import Methods, Result
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.genotypes.rows import unpack_centred

TABLES = ("pheno", "covar", "annot", "true_effects", "true_values")
DEFAULT_CAUSAL = 100

_CLASSES = pl.Series("class", ["coding", "regulatory", "other"])
_CLASS_SHARES = (0.05, 0.15, 0.8)
"""The fraction of variants in each annotation class."""
_ENRICHMENT_POWERS = np.array([1, 0.5, 0])
"""A class's relative probability of being causal is the enrichment to this power."""
_BATCHES = pl.Series("batch", ["A", "B", "C"])
_BLOCK_CALLS = 1 << 22


@dataclass(frozen=True)
class Architecture:
    """A trait's genetic architecture. Genetic and residual variance sum to 1, on the liability scale if binary."""

    h2: float = 0.5
    causal: int | None = None
    """By default `DEFAULT_CAUSAL`, or every variant that varies if there are fewer."""
    s: float = 0.0
    """An effect's variance goes as (2f(1-f))^s."""
    enrichment: float = 20.0
    """A coding variant is this many times as likely to be causal as one with no annotation."""
    covariate_variance: float = 0.05
    """Age and batch add this much variance to the trait."""
    prevalence: float | None = None
    """If this is given, the trait is binary."""
    unphenotyped: float = 0.0
    """This share of the samples has a missing trait."""

    def __post_init__(self) -> None:
        check_ranges(self, h2=(0, 1), causal=(1, 1e9), s=(-5, 5), enrichment=(1, 1e6), covariate_variance=(0, 100))
        check_ranges(self, prevalence=(1e-9, 1 - 1e-9), unphenotyped=(0, 1 - 1e-9))


def _choose_causal(genotypes: Genotypes, order: Ints, wanted: int | None, threads: int) -> Ints:
    """Take the first polymorphic variants in `order`, sorted. Only about that many are read."""
    count = wanted or DEFAULT_CAUSAL
    chosen, start = order[:0], 0
    while chosen.size < count and start < order.size:
        batch = order[start : 2 * start + count]
        varies = genotypes.take_variants(np.sort(batch)).variant_stats(threads).variance > 0
        chosen = np.append(chosen, batch[np.isin(batch, np.sort(batch)[varies])])
        start += batch.size
    if chosen.size == 0:
        raise InputError(f"{genotypes.name}: no variant varies, so none can be causal. Use more samples or variants.")
    if wanted and chosen.size < wanted:
        raise SettingError(f"--causal is {wanted:,}, but only {chosen.size:,} variants vary. Lower it.")
    return np.sort(chosen[:count])


def _genetic_values(causal: Genotypes, stats: VariantStats, beta: Floats, threads: int) -> Floats:
    """Give each sample's sum of centred allele counts times effects."""

    def contribution(index: Ints) -> Floats:
        centred = np.empty((index.size, causal.n_samples))
        unpack_centred(causal.read_rows(index), causal.dosages, stats.mean[index], 0.0, centred)
        # This avoids BLAS, whose rounding depends on its number of threads.
        return np.einsum("j,ji->i", beta[index], centred)

    blocks = causal.block_indices(max(1, _BLOCK_CALLS // causal.n_samples))
    return sum(map_in_order(contribution, blocks, threads), np.zeros(causal.n_samples))


def _covariates(n_samples: int, variance: float, rng: np.random.Generator) -> tuple[pl.DataFrame, Floats]:
    """Simulate age and batch, and their joint effect. Each explains half of `variance`."""
    age, batch = rng.integers(20, 71, n_samples), rng.integers(3, size=n_samples)
    # Each is divided by the SD of its uniform distribution, on 51 ages and on 3 batches.
    standardised = (age - 45) / np.sqrt((51**2 - 1) / 12) + (batch - 1) / np.sqrt(2 / 3)
    return pl.DataFrame({"age": age, "batch": _BATCHES.gather(batch)}), standardised * np.sqrt(variance / 2)


def _describe(architecture: Architecture, n_causal: int) -> Methods:
    """Write the methods paragraph."""
    scale = "liability" if architecture.prevalence else "trait"
    text = (
        f"A {scale} with heritability {architecture.h2:g} was simulated from {n_causal:,} causal variants, whose "
        f"effects were normal with variance proportional to heterozygosity to the power {architecture.s:g}."
    )
    if architecture.prevalence:
        text += f" Samples above the threshold for a prevalence of {architecture.prevalence:g} were cases."
    return Methods(text)


def simulate_trait(genotypes: Genotypes, architecture: Architecture, seed: int = 1, threads: int = 1) -> Result:
    """Simulate a trait on these genotypes, with the tables in `TABLES`. A missing call counts as the mean."""
    n, m = genotypes.n_samples, genotypes.n_variants
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
    classes = rng.choice(_CLASSES.len(), m, p=_CLASS_SHARES)
    # Sorting exponential waiting times draws without replacement, in proportion to the rates.
    order = np.argsort(rng.exponential(size=m) / architecture.enrichment ** _ENRICHMENT_POWERS[classes])
    causal = genotypes.take_variants(_choose_causal(genotypes, order, architecture.causal, threads))
    stats = causal.variant_stats(threads)
    beta = rng.normal(size=causal.n_variants) * (stats.mean * (1 - stats.mean / 2)) ** (architecture.s / 2)
    genetic = _genetic_values(causal, stats, beta, threads)
    rescale = np.sqrt(architecture.h2 / genetic.var())
    beta, genetic = beta * rescale + 0.0, genetic * rescale + 0.0  # Adding 0 turns -0 into 0.

    residual = rng.normal(0, np.sqrt(1 - architecture.h2), n)
    covariates, fixed = _covariates(n, architecture.covariate_variance, rng)
    trait = pl.Series("trait", fixed + genetic + residual)
    if architecture.prevalence:
        threshold = -NormalDist(0, np.sqrt(1 + architecture.covariate_variance)).inv_cdf(architecture.prevalence)
        trait = (trait > threshold).cast(pl.Int64)
    trait.scatter(np.sort(rng.choice(n, round(architecture.unphenotyped * n), replace=False)), None)
    if trait.count() < 2:
        raise SettingError(f"--unphenotyped leaves {trait.count()} of {n:,} samples with a trait. Lower it.")
    if architecture.prevalence and trait.min() == trait.max():
        raise SettingError(
            f"none of the {trait.count():,} phenotyped samples is a {'control' if trait.max() else 'case'}. "
            "Move --prevalence towards 0.5, or use more samples."
        )

    ids = genotypes.samples.select(FID="fid", IID="iid")
    tables = (
        ids.with_columns(trait),
        ids.hstack(covariates),
        genotypes.variants.select("variant", _CLASSES.gather(classes)),
        causal.variants.select(*VARIANT_COLUMNS, beta=beta),
        genotypes.samples.select("fid", "iid", genetic_value=genetic),
    )
    record = {
        "n_samples": n,
        "n_variants": m,
        "n_causal": causal.n_variants,
        "binary": architecture.prevalence is not None,
        "n_cases": trait.sum() if architecture.prevalence else None,
        "realised_h2": float(genetic.var() / (genetic.var() + residual.var())),
    }
    methods = _describe(architecture, causal.n_variants)
    return Result(dict(zip(TABLES, tables, strict=True)), dropped=genotypes.dropped, methods=methods, record=record)


def with_phenotype(genotypes: Genotypes, simulated: Result) -> Genotypes:
    """Put the trait where a `.fam` holds it. There, 1 is a control and 2 a case."""
    trait = simulated.tables["pheno"]["trait"]
    coded = trait + 1 if simulated.record["binary"] else trait.round_sig_figs(10)
    return replace(genotypes, samples=genotypes.samples.with_columns(phenotype=coded.cast(pl.String)))
