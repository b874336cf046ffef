import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.p_values import normal_scores
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from tests.gwas_support import estimates, heritable, make_trait, structured_counts
from tests.support import make_genotypes, random_counts


def scan(counts, trait, method, dosages=False, **settings):
    return gwas(make_genotypes(counts, dosages), trait, Settings(method, **settings))


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_linear_is_least_squares_on_the_called_samples(rng, dosages, weighted):
    counts, covariates = random_counts(rng, 250, 12, missing=0.05), rng.normal(size=(250, 6))
    # A level whose samples all lack one call.
    covariates[:, 0], counts[5:8, 3] = np.isin(np.arange(250), [5, 6, 7]), np.nan
    weights = rng.uniform(0.3, 3, 250) if weighted else np.ones(250)
    y = 100 + covariates[:, 1] + np.nan_to_num(counts[:, 0]) + rng.normal(size=250)
    y[20:30] = np.nan
    assoc = scan(counts, make_trait(y, covariates, weights if weighted else None), "linear", dosages).tables["assoc"]
    for x, row in zip(counts.T, assoc.iter_rows(named=True), strict=True):
        used = ~np.isnan(x + y)
        design = np.column_stack([x, np.ones(250), covariates])[used]
        fit = sm.WLS(y[used], design[:, design.any(axis=0)], weights[used]).fit()
        expected = fit.params[0], fit.bse[0], fit.pvalues[0], used.sum(), x[used].mean() / 2
        assert [row[name] for name in ("beta", "se", "p", "n", "freq")] == pytest.approx(expected, rel=1e-6, abs=0)


def test_normal_scores_have_the_p_of_t():
    t, df = (grid.ravel() for grid in np.meshgrid([0.01, 1, 3, 5.9, 12, -25], [3.0, 199, 200, 1e4]))
    np.testing.assert_allclose(stats.norm.sf(normal_scores(t, df)), stats.t.sf(np.abs(t), df), rtol=1e-7)


@pytest.mark.parametrize("dosages", [False, True])
def test_logistic_is_maximum_likelihood(rng, dosages):
    counts, covariates = random_counts(rng, 700, 10, missing=0.03), rng.normal(size=(700, 3)) + 50
    y = 1.0 * (rng.logistic(size=700) < covariates[:, 0] - 52 + 1.5 * np.nan_to_num(counts[:, 0]))
    assoc = scan(counts, make_trait(y, covariates), "logistic", dosages).tables["assoc"]
    assert not assoc["firth"].sum()
    for x, row in zip(counts.T, assoc.iter_rows(named=True), strict=True):
        fit = sm.Logit(y, np.column_stack([x, np.ones(700), covariates]), missing="drop").fit(disp=0)
        assert row["beta"] == pytest.approx(fit.params[0], abs=1e-5)
        assert row["se"] == pytest.approx(fit.bse[0], rel=5e-5)


def penalised_fit(y, design, free):
    def loss(beta):
        odds = design[:, :free] @ beta
        information = design.T / (2 + 2 * np.cosh(odds)) @ design
        return np.logaddexp(0, (1 - 2 * y) * odds).sum() - np.linalg.slogdet(information)[1] / 2

    return optimize.minimize(loss, np.zeros(free), options={"gtol": 1e-7})


def test_separation_gets_firths_penalised_likelihood_ratio(rng):
    y, age = 1.0 * (np.arange(200) < 40), rng.normal(size=200)
    counts = np.column_stack([np.arange(200) < 6, 2 - (np.arange(200) > 185), 2 * y, rng.integers(3, size=200)]) * 1.0
    trait = make_trait(y, age)
    assert scan(counts, trait, "logistic").tables["assoc"]["firth"].to_list() == [1, 1, 1, 0]
    assert (
        scan(counts, trait, "logistic", firth="never").dropped["reason"].to_list()
        == ["no finite logistic estimate"] * 3
    )
    for x, row in zip(
        counts.T, scan(counts, trait, "logistic", firth="always").tables["assoc"].to_dicts(), strict=True
    ):
        design = np.column_stack([np.ones(200), age, x])
        full, without = penalised_fit(y, design, 3), penalised_fit(y, design, 2)
        expected = full.x[2], 2 * (without.fun - full.fun)
        assert (row["beta"], row["z"] ** 2) == pytest.approx(expected, rel=1e-3, abs=2e-4)


@pytest.mark.parametrize(
    "settings",
    [Settings("logistic"), Settings("logistic", firth="always"), Settings("rank"), Settings(genomic_control=True)],
)
def test_beta_over_se_is_the_test_that_was_made(rng, settings):
    y, counts = 1.0 * (np.arange(300) < 15), 1.0 * rng.binomial(2, 0.03, (300, 200))
    counts[:, 0] = np.arange(300) < 6
    assoc = gwas(make_genotypes(counts), make_trait(y), settings).tables["assoc"]
    np.testing.assert_allclose(2 * stats.norm.sf(abs(assoc["beta"] / assoc["se"])), assoc["p"], rtol=1e-4)


def test_a_level_without_cases_is_as_if_left_out(rng):
    counts, y, level = random_counts(rng, 300, 8), 1.0 * (rng.random(300) < 0.4), np.arange(300) > 270
    y[level] = 0
    whole = scan(counts, make_trait(y, 1.0 * level), "logistic").tables["assoc"]
    rest = scan(counts, make_trait(np.where(level, np.nan, y)), "logistic").tables["assoc"]
    np.testing.assert_allclose(whole["z"], rest["z"], atol=1e-4)


def test_ranks_give_kruskal_and_wallis_between_inbred_lines(rng):
    counts, y = 2.0 * rng.integers(2, size=(60, 10)), rng.exponential(size=60).round(1)
    counts[rng.random(counts.shape) < np.linspace(0, 0.2, 10)] = np.nan
    assoc = scan(counts, make_trait(y), "rank").tables["assoc"]
    np.testing.assert_allclose(assoc["p"], [stats.kruskal(y[x == 0], y[x == 2]).pvalue for x in counts.T], rtol=1e-7)
    np.testing.assert_allclose(assoc["beta"] / assoc["se"], assoc["z"], rtol=1e-6)


def test_rank_normal_is_the_scan_of_normal_quantiles(rng):
    counts, y = random_counts(rng, 80, 5), rng.exponential(size=80)
    expected = scan(counts, make_trait(stats.norm.ppf((stats.rankdata(y) - 0.5) / 80)), "linear").tables["assoc"]
    np.testing.assert_allclose(
        scan(counts, make_trait(y), "linear", rank_normal=True).tables["assoc"]["p"], expected["p"]
    )


@pytest.mark.parametrize("method", ["linear", "logistic", "lmm"])
def test_untestable_variants_are_listed_and_none_at_all_is_an_error(rng, method):
    counts, y = random_counts(rng, 100, 60), 1.0 * rng.integers(2, size=100)
    counts[:, 1], counts[:, 2] = 1, np.nan
    result = scan(counts, make_trait(y, counts[:, 0]), method)
    assert {name: reason.split()[0] for _, name, reason in result.dropped.rows()} == {
        "v0": "explained",
        "v1": "constant",
        "v2": "constant",
    }
    with pytest.raises(InputError, match=r"no variant"):
        scan(counts[:, 1:3], make_trait(y), method)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_components_are_eigenvectors_and_remove_inflation(rng, solver):
    counts = structured_counts(rng, 200, 1200)
    y = rng.normal(size=200) + 2 * (np.arange(200) < 100)
    result = scan(counts, make_trait(y), "linear", pcs=1, solver=solver)
    axis = np.linalg.svd(counts - counts.mean(axis=0), full_matrices=False)[0][:, 0]
    assert abs(np.corrcoef(axis, result.tables["components"]["pc1"])[0, 1]) > 1 - 1e-8
    assert estimates(result)["lambda_gc_unadjusted"] > 3
    assert estimates(result)["lambda_gc"] == pytest.approx(1, abs=0.3)


def test_genomic_control_divides_the_chi_squares(rng):
    counts = structured_counts(rng, 200, 301)
    trait = make_trait(heritable(rng, counts) + (np.arange(200) < 100))
    before, after = (scan(counts, trait, "linear", genomic_control=on) for on in (False, True))
    chi2 = stats.chi2.isf(before.tables["assoc"]["p"], 1)
    inflation = np.median(chi2) / stats.chi2.median(1)
    assert estimates(before)["lambda_gc"] == pytest.approx(inflation)
    np.testing.assert_allclose(after.tables["assoc"]["p"], stats.chi2.sf(chi2 / inflation, 1), rtol=1e-6)
    np.testing.assert_allclose(after.tables["assoc"]["se"], before.tables["assoc"]["se"] * inflation**0.5, rtol=1e-6)
