"""Null variants under structure keep their error rate, and known genes are found."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.simulate import Structure, structured_genotypes, structured_traits
from bayesgen_cli.models.simulate import simulate_genotypes
from tests.gwas_support import estimates, make_trait, on_chromosomes, structured_counts
from tests.support import read_tsv


def null_p(settings, prevalence):
    structure = Structure(traits=6, causal=50, prevalence=prevalence)
    genotypes = structured_genotypes(simulate_genotypes(400, 6000, 2), structure)
    pheno = structured_traits(genotypes, structure).tables["pheno"].drop("FID", "IID")
    traits = [make_trait(column.to_numpy(), name=column.name) for column in pheno]
    return [gwas(genotypes, traits, one, regions=["2"]).tables["assoc"]["p"].to_numpy() for one in settings]


@pytest.mark.parametrize(
    ("prevalence", "naive"), [(None, Settings("linear")), (0.04, Settings(binary_model="linear", pcs=0))]
)
def test_the_default_keeps_its_error_rate_where_a_simpler_test_does_not(prevalence, naive):
    *ours, theirs = null_p([Settings(), Settings(solver="iterative"), naive], prevalence)
    for p in ours:
        for level in (0.05, 0.01, 0.001):
            low, high = stats.binom.interval(0.99, p.size, level)
            # With 16 cases the test is discrete, and so it may fall short of its level.
            assert (low if prevalence is None else low / 2) <= np.sum(p < level) <= high
    assert np.mean(theirs < 1e-3) > 4e-3


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_with_few_cases_a_rare_allele_gets_about_fishers_exact_p(rng, solver):
    counts, y = rng.binomial(2, 0.3, (500, 600)).astype(float), 1.0 * (np.arange(500) < 15)
    counts[:, 0] = np.abs(np.arange(500) - 15) < 5
    assoc = gwas(on_chromosomes(counts, 2), make_trait(y), Settings(solver=solver)).tables["assoc"]
    # Uncorrected, the score's p is about 1e-13.
    assert assoc["p"][0] == pytest.approx(stats.hypergeom.sf(3, 500, 15, 9), rel=0.25)


def test_a_rare_allele_in_cases_is_not_overstated_in_inbred_lines(rng):
    counts, y = 2.0 * rng.integers(2, size=(200, 400)), 1.0 * (np.arange(200) < 40)
    counts[:, 0] = 2 * (np.arange(200) < 6)
    inputs = on_chromosomes(counts, 2), make_trait(y)
    default, linear = (gwas(*inputs, Settings(binary_model=one)).tables["assoc"] for one in ("auto", "linear"))
    exact = np.prod((40 - np.arange(6)) / (200 - np.arange(6)))
    assert linear["p"][0] < exact / 30
    assert default["p"][0] == pytest.approx(exact, rel=0.2)
    assert default["beta"].equals(linear["beta"])


@pytest.mark.parametrize(("method", "binary"), [("lmm", False), ("rank", False), ("lmm", True)])
def test_permutation_counts_independent_tests_and_not_copies(rng, method, binary):
    counts = structured_counts(rng, 300, 100).repeat(4, axis=1)
    y = 1.0 * (rng.random(300) < 0.1) if binary else rng.normal(size=300)
    result = gwas(on_chromosomes(counts, 2), make_trait(y), Settings(method, permutations=2000))
    threshold, assoc = estimates(result)["p_permutation"], result.tables["assoc"]
    assert threshold == pytest.approx(1 - 0.95 ** (1 / 100), rel=0.2)  # Two Monte Carlo SDs.
    assert assoc.sort("p")["p_genome"].is_sorted()


@pytest.mark.parametrize("filters", [(), ("--maf", 0.05, "--max-variant-missing", 0.2)])
def test_arabidopsis_resistance_genes_and_flowering(bayesgen, shared, tmp_path, filters):
    folder = shared / "arabidopsis-96"
    inputs = "--geno", folder / "arabidopsis", "--pheno", folder / "pheno.tsv"
    bayesgen("gwas", *inputs, "--trait", "flowering_ld,avrRpm1,avrPphB,avrRpt2", *filters, "--out", tmp_path / "a")
    assoc = read_tsv(tmp_path / "a.assoc.tsv").sort("p")
    for trait, chrom, pos, top in (
        ("avrRpm1", "3", 2_228_000, 1),
        ("avrPphB", "1", 4_146_000, 1),
        ("avrRpt2", "4", 13_225_000, 5),
    ):
        assert assoc.filter(trait=trait).head(top).filter((pl.col("pos") - pos).abs() < 10_000, chrom=chrom).height
    summary = dict(read_tsv(tmp_path / "a.summary.tsv").filter(trait="flowering_ld")["parameter", "estimate"].rows())
    assert summary["lambda_gc_unadjusted"] == pytest.approx(3.7, abs=0.1)
    assert summary["lambda_gc"] == pytest.approx(1, abs=0.1)
