"""Linear tests hold their level on traits that are not normal, and effects stay on the trait's scale."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from bayesgen_cli.lmm.nonnormal.diagnosis import kurtosis_z, skewness_z
from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.study import study_of_genotypes
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from tests.gwas_support import make_trait, on_chromosomes
from tests.support import make_genotypes


def independent_counts(rng, n, m):
    return rng.binomial(2, np.exp(rng.uniform(np.log(0.005), np.log(0.5), m)), (n, m)).astype(float)


def assert_nominal(p, *levels):
    for level in levels:
        low, high = stats.binom.interval(0.999, p.size, level)
        assert 0.85 * low <= np.sum(p < level) <= high


@pytest.mark.parametrize("settings", [Settings(), Settings(solver="iterative"), Settings("linear")])
def test_ten_log_normal_traits_with_no_genetic_effect(rng, settings):
    genotypes = on_chromosomes(independent_counts(rng, 1000, 10_000), 2)
    traits = [make_trait(rng.lognormal(size=1000), name=f"y{k}") for k in range(10)]
    assoc = gwas(genotypes, traits, settings).tables["assoc"]
    assert assoc["p"].min() > 5e-8
    assert_nominal(assoc["p"].to_numpy(), 1e-2, 1e-3, 1e-4)
    assert np.allclose(assoc["beta"] / assoc["se"], assoc["z"], rtol=1e-5)
    if settings.method == "linear":
        uncorrected = gwas(genotypes, traits, Settings("linear", saddlepoint="never")).tables["assoc"]
        assert uncorrected["beta"].equals(assoc["beta"])
        assert (uncorrected["p"] < 1e-4).sum() > 50


@pytest.mark.parametrize("carriers", [(0, 10, 57, 59), (3, 40, 58, 59), (50, 55, 58, 59), (52, 53, 55, 57)])
def test_the_p_of_a_rare_allele_is_that_of_enumerating_its_carriers(rng, carriers):
    y, counts = np.exp(stats.norm.ppf((np.arange(60) + 0.5) / 60)), rng.binomial(2, 0.4, (60, 5)).astype(float)
    counts[:, 0] = np.isin(np.arange(60), carriers)
    scores = (y - y.mean())[list(combinations(range(60), 4))].sum(axis=1)
    exact = np.mean(np.abs(scores) >= (y - y.mean()) @ counts[:, 0] - 1e-9)
    p = gwas(make_genotypes(counts), make_trait(y), Settings("linear")).tables["assoc"]["p"][0]
    assert p == pytest.approx(exact, rel=0.25)


@pytest.mark.parametrize("dosages", [False, True])
def test_a_trait_that_varies_more_in_one_population(rng, dosages):
    """Alleles that are common only there have more than the average variance, however many carry them."""
    second = np.arange(600) >= 450
    counts = rng.binomial(2, np.where(second[:, None], 0.3, 0.01), (600, 4000)).astype(float)
    counts = np.clip(counts + dosages * rng.normal(0, 0.05, counts.shape), 0, 2)
    traits = [make_trait(rng.lognormal(0.7 * second, 0.5), second, name=f"y{k}") for k in range(5)]
    p = gwas(make_genotypes(counts, dosages), traits, Settings("linear")).tables["assoc"]["p"].to_numpy()
    assert_nominal(p, 1e-2, 1e-3)


def test_a_normal_trait_is_left_alone_and_scipy_agrees_on_its_shape(rng):
    y = rng.normal(size=300)
    standardised = stats.zscore(y)
    assert skewness_z(standardised) == pytest.approx(stats.skewtest(y).statistic)
    assert kurtosis_z(standardised) == pytest.approx(stats.kurtosistest(y).statistic)
    assert gwas(make_genotypes(independent_counts(rng, 300, 50)), make_trait(y)).record["saddlepoint"] == []


@pytest.fixture
def linked(rng):
    latent = rng.multivariate_normal(np.zeros(100), 0.98 ** np.abs(np.subtract.outer(*[np.arange(100)] * 2)), (2, 1000))
    return (latent > stats.norm.isf(np.geomspace(0.005, 0.5, 100)[rng.permutation(100)])).sum(axis=0).astype(float)


def test_finemap_tests_genotypes_as_gwas_does(rng, linked):
    genotypes, trait = make_genotypes(linked), make_trait(rng.lognormal(size=1000) + 3 * linked[:, 50])
    assoc, study = gwas(genotypes, trait, Settings("linear")).tables["assoc"], study_of_genotypes(genotypes, trait)
    assert np.allclose(study.table["z"], assoc["z"], atol=1e-4)
    uncorrected = gwas(genotypes, trait, Settings("linear", saddlepoint="never")).tables["assoc"]
    assert not np.allclose(uncorrected["z"], assoc["z"])


def test_the_proxies_of_a_strong_signal_make_no_false_credible_set(rng, linked):
    n_sets = []
    for causal in linked.T[::10]:
        y = stats.zscore(rng.lognormal(size=1000)) + 0.8 * stats.zscore(causal)
        result = finemap(study_of_genotypes(make_genotypes(linked), make_trait(y)), Susie(), ["1"])
        n_sets.append(result.tables["sets"].height)
    assert min(n_sets) == 1 and sum(n_sets) <= 11
