"""Calibration of `gwas`, mostly on sib pairs from populations that have drifted apart.

The last chromosome has no polygenic effects, so its variants are null unless one is made causal.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import ndtr, stdtrit

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.haplotypes import windows
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.simulate import Structure, structured_genotypes
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_cli.models.verify.case import Case, Claim, Observation, estimate, interval, null_p, seed_from, trusted
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bools, Floats

_SAMPLES = 300
_VARIANTS = 1600
_CHROMOSOMES = 4
_TESTED = 100
"""This many variants, at the end of the last chromosome, are tested."""
_H2 = 0.4
_EFFECT = 0.4
"""The per-allele effect of a causal variant."""
_PERMUTATIONS = 99
_PREVALENCE = 0.05
_SIBS = Structure()
_LINES = Structure(inbred=True)
_UNRELATED = Structure(populations=1, family_size=1)


@cache
def _panel(structure: Structure, missing_rate: float = 0.0) -> tuple[Genotypes, Floats, str]:
    """Simulate genotypes. Return them, their centred counts, and the region of the last `_TESTED` variants."""
    simulated = structured_genotypes(simulate_genotypes(_SAMPLES, _VARIANTS, _CHROMOSOMES), structure, missing_rate)
    genotypes = replace(simulated, read_rows=simulated.read_rows(np.arange(_VARIANTS)).__getitem__)
    counts, pos = genotypes.to_array(), genotypes.variants["pos"]
    return genotypes, np.nan_to_num(counts - np.nanmean(counts, axis=0)), f"{_CHROMOSOMES}:{pos[-_TESTED]}-{pos[-1]}"


def _polygenes(counts: Floats, rng: Generator) -> Floats:
    """Draw genetic values from normal effects at every variant, with an expected variance of 1."""
    return counts @ rng.normal(size=counts.shape[1]) / np.sqrt(counts.var(axis=0).sum())


def _liability(structure: Structure, rng: Generator) -> Floats:
    """Simulate a trait from polygenes on the untested chromosomes, an effect of each population, and noise."""
    family, population = structure.origins(_SAMPLES)
    genetic = _polygenes(_panel(structure)[1][:, : -_VARIANTS // _CHROMOSOMES], rng)
    environment = rng.normal(0, structure.stratification**0.5, structure.populations)[population][family]
    return _H2**0.5 * genetic + environment + rng.normal(0, (1 - _H2) ** 0.5, _SAMPLES)


def _trait(values: Floats | Bools, age: Floats, name: str = "null") -> Trait:
    """Make a trait that has age as its covariate, and that is binary if `values` is Boolean."""
    return Trait(
        name, values.astype(np.float64), values.dtype == bool, np.column_stack([age**0, age]), ("intercept", "age")
    )


def _causal(counts: Floats, rng: Generator) -> int:
    """Pick a common variant among those that are tested, and return its index."""
    return int(_VARIANTS - _TESTED + rng.choice(np.flatnonzero(counts[:, -_TESTED:].var(axis=0) > 0.2)))


def _null_tests(table: pl.DataFrame, claim: Claim = Claim.APPROXIMATE, name: str = "p") -> Iterator[Observation]:
    """Observe every p-value of `table` as a test of a true null hypothesis."""
    return (null_p(name, p, claim) for p in table["p"].drop_nulls())


def _beta(result: Result, variant: str, truth: float, claim: Claim) -> Observation:
    """Observe whether the last trait's interval at a variant holds the true effect.

    An exact interval uses Student's t, with the 3 fixed effects (intercept, age and genotype) taken from n.
    """
    row = result.tables["assoc"].filter(variant=variant).row(-1, named=True)
    margin = row["se"] * (stdtrit(row["n"] - 3, 0.975) if claim is Claim.EXACT else Z_95)
    return interval("beta", truth, row["beta"] - margin, row["beta"] + margin, claim)


def _quantitative(settings: Settings, rng: Generator) -> Iterator[Observation]:
    """Simulate a quantitative trait with and without a causal variant, and observe the null tests and the effect."""
    mixed = settings.method == "lmm"
    genotypes, counts, region = _panel(_SIBS) if mixed else _panel(_UNRELATED, 0.02)
    age, causal = rng.normal(size=_SAMPLES), _causal(counts, rng)
    y = age + (_liability(_SIBS, rng) if mixed else rng.normal(size=_SAMPLES))
    traits = [_trait(y, age), _trait(y + _EFFECT * counts[:, causal], age, "causal")]
    result = trusted(gwas(genotypes, traits, replace(settings, seed=seed_from(rng)), regions=[region]))
    claim = Claim.APPROXIMATE if mixed else Claim.EXACT
    yield from _null_tests(result.tables["assoc"].filter(trait="null"), claim)
    yield _beta(result, genotypes.variants["variant"][causal], _EFFECT, claim)


@cache
def _wide_panel() -> tuple[Genotypes, Floats]:
    """Simulate sib pairs at enough variants for the variational solver. Give them and their centred counts."""
    simulated = structured_genotypes(simulate_genotypes(2 * _SAMPLES, 2 * _VARIANTS, _CHROMOSOMES), _SIBS)
    genotypes = replace(simulated, read_rows=simulated.read_rows(np.arange(2 * _VARIANTS)).__getitem__)
    counts = genotypes.to_array()
    return genotypes, counts - counts.mean(axis=0)


def _variational(rng: Generator) -> Iterator[Observation]:
    """Observe the null tests and an effect, under a sparse trait in sibs who share an environment."""
    genotypes, counts = _wide_panel()
    n, m = len(counts), genotypes.n_variants
    family, population = _SIBS.origins(n)
    genetic = _polygenes(counts[:, rng.choice(m // 2, _TESTED // 2, replace=False)], rng)
    environment = rng.normal(size=_SIBS.populations)[population] + rng.normal(size=population.size)
    causal, age = (
        m // 2 + int(rng.choice(np.flatnonzero(counts[:, m // 2 : -m // 4].var(axis=0) > 0.2))),
        rng.normal(size=n),
    )
    y = age + genetic + environment[family] / 2 + rng.normal(size=n) + _EFFECT * counts[:, causal]
    result = trusted(gwas(genotypes, _trait(y, age), Settings(solver="variational", seed=seed_from(rng))))
    yield from _null_tests(result.tables["assoc"].tail(_TESTED))
    yield _beta(result, genotypes.variants["variant"][causal], _EFFECT, Claim.APPROXIMATE)


def _skewed(rng: Generator) -> Iterator[Observation]:
    """Scan a log-normal null trait, and check that the saddlepoint-corrected tests hold their level.

    Only p-values below 0.05 are corrected, so the p-values are not also checked for uniformity.
    """
    (genotypes, _, region), age = _panel(_SIBS), rng.normal(size=_SAMPLES)
    result = trusted(gwas(genotypes, _trait(np.exp(_liability(_SIBS, rng)), age), regions=[region]))
    yield from (replace(test, rank=None) for test in _null_tests(result.tables["assoc"], Claim.AT_LEAST))


def _oversampled(rng: Generator) -> Iterator[Observation]:
    """Check h² on the liability scale where half of the sample are cases, but one in 20 of the population."""
    effects = rng.normal(size=_TESTED)
    shape = (int(0.8 * _SAMPLES / _PREVALENCE), _TESTED)
    calls = rng.binomial(2, 0.5, shape)
    genetic = (calls - 1) @ effects / np.sqrt(effects @ effects / 2)
    cases = ndtr(_H2**0.5 * genetic + rng.normal(0, (1 - _H2) ** 0.5, len(calls))) > 1 - _PREVALENCE
    chosen = np.concatenate([np.flatnonzero(cases == status)[: _SAMPLES // 2] for status in (True, False)])
    # Put the ascertained samples' genotypes, as dosage bytes, under the labels of an existing panel.
    rows = (calls[chosen].T * DOSAGE_UNIT).astype(np.uint8, order="C")
    genotypes = replace(
        _panel(_UNRELATED)[0].take_variants(np.arange(_TESTED)), dosages=True, read_rows=rows.__getitem__
    )
    settings = Settings(pop_prev=_PREVALENCE, seed=seed_from(rng))
    yield estimate(gwas(genotypes, _trait(cases[chosen], rng.normal(size=_SAMPLES)), settings), "h2_liability", _H2)


def _weighted(settings: Settings, rng: Generator) -> Iterator[Observation]:
    """Check the null tests, the effect and h² when each record is a weighted mean of 1 to 8 measurements.

    The mixed model is given the polygenes' kinship with its rows shuffled, so it must match them to the samples.
    """
    mixed = settings.method == "lmm"
    weights = rng.integers(1, 9, _SAMPLES) / 4
    order = rng.permutation(_SAMPLES)
    genotypes, counts, region = _panel(_SIBS) if mixed else _panel(_UNRELATED, 0.02)
    age = rng.normal(size=_SAMPLES)
    causal = _causal(counts, rng)
    untested_counts = counts[:, : -_VARIANTS // _CHROMOSOMES]
    y = age + mixed * _H2**0.5 * _polygenes(untested_counts, rng) + rng.normal(0, np.sqrt((1 - _H2) / weights))
    traits = [
        replace(trait, weights=weights)
        for trait in (_trait(y, age), _trait(y + _EFFECT * counts[:, causal], age, "causal"))
    ]
    kinship = Kinship(untested_counts[order] @ untested_counts[order].T, np.argsort(order)) if mixed else None
    result = trusted(gwas(genotypes, traits, settings, kinship=kinship, regions=[region]))
    claim = Claim.APPROXIMATE if mixed else Claim.EXACT
    yield from _null_tests(result.tables["assoc"].filter(trait="null"), claim)
    yield _beta(result, genotypes.variants["variant"][causal], _EFFECT, claim)
    if mixed:
        yield estimate(replace(result, tables={"summary": result.tables["summary"].filter(trait="null")}), "h2", _H2)


def _genomic_control(rng: Generator) -> Iterator[Observation]:
    """Check the tests and the effect after genomic control of a linear scan that relatedness inflates.

    The inflation factor is estimated from the whole genome.
    """
    (genotypes, counts, _), age = _panel(_SIBS), rng.normal(size=_SAMPLES)
    y, causal = age + _liability(_SIBS, rng), _causal(counts, rng)
    traits = [_trait(y, age), _trait(y + _EFFECT * counts[:, causal], age, "causal")]
    result = trusted(gwas(genotypes, traits, Settings("linear", genomic_control=True)))
    yield from _null_tests(result.tables["assoc"].filter(trait="null").tail(_TESTED))
    yield _beta(result, genotypes.variants["variant"][causal], _EFFECT, Claim.APPROXIMATE)


def _heritability(solver: str, binary: bool, rng: Generator) -> Iterator[Observation]:
    """Check the estimate of h² against its true value, for a trait to which every variant contributes."""
    genotypes, counts, region = _panel(_SIBS)
    age = rng.normal(size=_SAMPLES)
    h2 = rng.uniform(0.2, 0.8)
    y = age + h2**0.5 * _polygenes(counts, rng) + rng.normal(0, (1 - h2) ** 0.5, _SAMPLES)
    settings = Settings(loco=False, solver=solver, seed=seed_from(rng))
    result = gwas(genotypes, _trait(y > 0.7 if binary else y, age), settings, regions=[region])
    yield estimate(result, "h2", h2)
    yield from _null_tests(result.tables["assoc"]) if solver == "exact" else ()


def _binary_mixed(structure: Structure, case_fraction: float, rng: Generator) -> Iterator[Observation]:
    """Scan a binary trait with this fraction of cases in a structured sample, and observe the null tests."""
    genotypes, _, region = _panel(structure)
    age = rng.normal(size=_SAMPLES)
    liability = 0.3 * age + _liability(structure, rng)
    trait = _trait(liability > np.quantile(liability, 1 - case_fraction), age)
    tests = _null_tests(trusted(gwas(genotypes, trait, regions=[region])).tables["assoc"])
    # With few cases the score takes few values, so its p cannot be uniform, and errs on the safe side.
    yield from tests if case_fraction > 0.1 else (replace(test, rank=None, claim=Claim.AT_LEAST) for test in tests)


def _binary_effect(structure: Structure, rng: Generator) -> Iterator[Observation]:
    """Check that the interval of a variant's effect on a binary trait covers the truth.

    The effect is a log odds ratio given the polygenes. Inbred lines get the linear model, so theirs is a risk
    difference: each allele makes a case of 10% of the 70% who would otherwise be controls.
    """
    genotypes, counts, region = _panel(structure)
    age = rng.normal(size=_SAMPLES)
    causal = _causal(counts, rng)
    liability = 0.3 * age + _liability(structure, rng)
    if structure.inbred:
        cases_without_allele = liability > np.quantile(liability, 0.7)
        cases = cases_without_allele | (rng.random(_SAMPLES) < 0.1 * (counts[:, causal] - counts[:, causal].min()))
        truth = 0.1 * 0.7
    else:
        cases = rng.logistic(liability - liability.mean() - 1 + _EFFECT * counts[:, causal]) > 0
        truth = _EFFECT
    result = trusted(gwas(genotypes, _trait(cases, age), regions=[region]))
    yield _beta(result, genotypes.variants["variant"][causal], truth, Claim.APPROXIMATE)


def _logistic(firth: str, rng: Generator) -> Iterator[Observation]:
    """Scan binary traits with and without a causal variant by logistic regression, and observe tests and effect."""
    genotypes, counts, region = _panel(_UNRELATED, 0.02)
    age = rng.normal(size=_SAMPLES)
    causal = _causal(counts, rng)
    liability = 0.5 * age - 0.5 + rng.logistic(size=_SAMPLES)
    traits = [_trait(liability > 0, age), _trait(liability + _EFFECT * counts[:, causal] > 0, age, "causal")]
    result = trusted(gwas(genotypes, traits, Settings("logistic", firth=firth), regions=[region]))
    yield from _null_tests(result.tables["assoc"].filter(trait="null"))
    yield _beta(result, genotypes.variants["variant"][causal], _EFFECT, Claim.APPROXIMATE)


def _ranked(settings: Settings, rng: Generator) -> Iterator[Observation]:
    """Check the rank test or the rank-normal transformation on a log-normal trait.

    The true `beta` is the slope of the expected ranks, or of the normal variable behind the trait.
    """
    genotypes, counts, region = _panel(_UNRELATED, 0.02)
    age = rng.normal(size=_SAMPLES)
    noise, causal = rng.normal(size=_SAMPLES), _causal(counts, rng)
    mean = 0.3 * age + _EFFECT * counts[:, causal]
    traits = [_trait(np.exp(0.3 * age + noise), age), _trait(np.exp(mean + noise), age, "causal")]
    result = trusted(gwas(genotypes, traits, settings, regions=[region]))
    yield from _null_tests(result.tables["assoc"].filter(trait="null"))
    # Sample i exceeds sample j with the probability Φ((mean_i - mean_j) / sqrt(2)), whose mean over j is its expected
    # rank.
    ranks = ndtr(np.subtract.outer(mean, mean) / 2**0.5).mean(axis=1)
    expected = mean / np.sqrt(1 + mean.var()) if settings.rank_normal else ranks
    truth = np.linalg.lstsq(np.column_stack([counts[:, causal], traits[0].design]), expected)[0][0]
    yield _beta(result, genotypes.variants["variant"][causal], truth, Claim.APPROXIMATE)


def _permuted(binary: bool, rng: Generator) -> Iterator[Observation]:
    """Scan a null trait in sibs with permutations, and observe the smallest genome-wide p-value."""
    (genotypes, _, region), age = _panel(_SIBS), rng.normal(size=_SAMPLES)
    y = 0.3 * age + _liability(_SIBS, rng)
    settings = Settings(permutations=_PERMUTATIONS, seed=seed_from(rng))
    trait = _trait(y > np.quantile(y, 0.7) if binary else y, age)
    min_p = trusted(gwas(genotypes, trait, settings, regions=[region])).tables["assoc"]["p_genome"].to_numpy().min()
    # A permutation p-value is discrete, and is uniform only once it is spread over its step.
    uniform_p = min_p - rng.random() / (_PERMUTATIONS + 1)
    yield Observation("p_genome", rank=uniform_p, covered=bool(min_p > 0.05), claim=Claim.APPROXIMATE)


def _haplotypes(rng: Generator) -> Iterator[Observation]:
    """Scan a null trait in inbred lines by haplotype, and observe the tests of haplotypes and of fragments."""
    (genotypes, _, region), age = _panel(_LINES), rng.normal(size=_SAMPLES)
    trait = _trait(age + _liability(_LINES, rng), age)
    fragments = windows(genotypes.variants, 4)
    result = trusted(gwas(genotypes, trait, regions=[region], fragments=fragments))
    yield from _null_tests(result.tables["assoc"])
    yield from _null_tests(result.tables["fragments"], name="fragment p")


CASES = {
    "lmm": Case(partial(_quantitative, Settings()), 150),
    "lmm-iterative": Case(partial(_quantitative, Settings(solver="iterative")), 100),
    "lmm-variational": Case(_variational, 100),
    "lmm-skewed": Case(_skewed, 100),
    "lmm-h2-oversampled": Case(_oversampled, 100),
    "lmm-h2": Case(partial(_heritability, "exact", False)),
    "lmm-h2-binary": Case(partial(_heritability, "exact", True)),
    "lmm-h2-iterative": Case(partial(_heritability, "iterative", False), 100),
    "lmm-binary": Case(partial(_binary_mixed, _SIBS, 0.3), 100),
    "lmm-few-cases": Case(partial(_binary_mixed, _SIBS, 0.05), 100),
    "lmm-binary-inbred": Case(partial(_binary_mixed, _LINES, 0.3), 100),
    "lmm-binary-beta": Case(partial(_binary_effect, _SIBS), 100),
    "lmm-binary-inbred-beta": Case(partial(_binary_effect, _LINES), 100),
    "lmm-weights-kinship": Case(partial(_weighted, Settings()), 100),
    "linear-weights": Case(partial(_weighted, Settings("linear")), 100),
    "genomic-control": Case(_genomic_control, 100),
    "linear": Case(partial(_quantitative, Settings("linear"))),
    "logistic": Case(partial(_logistic, "auto")),
    "firth": Case(partial(_logistic, "always")),
    "rank": Case(partial(_ranked, Settings("rank")), 100),
    "rank-normal": Case(partial(_ranked, Settings("linear", rank_normal=True)), 100),
    "permutations": Case(partial(_permuted, False), 100),
    "permutations-binary": Case(partial(_permuted, True), 100),
    "haplotypes": Case(_haplotypes, 100),
}
