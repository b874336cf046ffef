import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.p_values import neg_log10_p_of_t, q_values
from bayesgen_cli.models.ewas.api import refree_ewas
from bayesgen_cli.models.ewas.bootstrap import batch_draws, draw
from bayesgen_cli.models.ewas.reference import project
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_cli.models.simulate.methylation import Mixtures, as_inputs, simulate_methylation
from tests.ewas_support import bootstrap_by_svd, by_svd, labelled, simulated


@pytest.fixture(scope="module")
def small():
    return simulated(samples=40, probes=400, effect=0.5)


def with_gaps(values, rng, rate=0.01):
    return np.where(rng.random(values.shape) < rate, np.nan, values)


def ordinary(design, row):
    seen = ~np.isnan(row)
    design, row = design[seen], row[seen]
    inverse, df = np.linalg.pinv(design), len(row) - np.linalg.matrix_rank(design)
    beta = inverse @ row
    se = np.sqrt(((row - design @ beta) ** 2).sum() / df * inverse[1] @ inverse[1])
    return beta[1], se, 2 * stats.t.sf(abs(beta[1] / se), df)


def test_each_fit_is_least_squares_on_a_probes_own_samples(small, rng):
    values, x, panel, _ = small
    values, age = with_gaps(values, rng, 0.05), rng.normal(50, 10, 40)
    tables = refree_ewas(*labelled(values, x, [age]), EwasSettings(dim=3), panel).tables
    shares = tables["proportions"].drop("iid", "cell1").to_numpy()
    for suffix, more in (
        ("", tables["factors"].drop("iid").to_numpy()),
        ("_reference", shares),
        ("_unadjusted", shares[:, :0]),
    ):
        expected = [ordinary(np.column_stack([np.ones(40), x, age, more]), row) for row in values]
        found = tables["assoc"].select(f"{name}{suffix}" for name in ("beta", "se", "p"))
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-10)
    assert tables["assoc"]["n"].to_list() == (~np.isnan(values)).sum(axis=1).tolist()


def test_the_published_coefficients_are_those_of_the_svd(small, rng):
    values, x, *_ = small
    values, age = with_gaps(values, rng), rng.normal(50, 10, 40)
    assoc = refree_ewas(*labelled(values, x, [age]), EwasSettings("published", 4, 0)).tables["assoc"]
    expected = by_svd(values, np.column_stack([np.ones(40), x, age]), 4)[0][:, 1]
    np.testing.assert_allclose(assoc["beta"], expected, atol=1e-10)
    assert assoc["p"].is_null().all()


@pytest.mark.parametrize(
    ("scale", "clusters"), [("beta", None), ("m", None), ("beta", np.arange(40) % 20), ("beta", np.arange(40) % 15)]
)
def test_the_bootstrap_equals_an_svd_of_each_replicate(small, rng, scale, clusters):
    values, x, *_ = small
    age = rng.normal(0, 1, 40)
    # Fitted means that run into 0, where the scaled residuals are huge.
    values = np.vstack([values, (0.02 * age + rng.normal(0, 0.01, (3, 40))).clip(0)])
    values = values if scale == "beta" else 8 * values - 4
    data, trait = labelled(values, x, [age], clusters, scale)
    assoc = refree_ewas(data, trait, EwasSettings("published", 4, 30, seed=5)).tables["assoc"]
    draws = batch_draws(5, 0, 30, 40, clusters) + batch_draws(5, 1, 30, 40, clusters)
    expected = bootstrap_by_svd(values, np.column_stack([np.ones(40), x, age]), 4, draws, scale)
    np.testing.assert_allclose(assoc.select("se", "se_unadjusted").to_numpy().T, expected, rtol=0.02)


def test_clusters_are_drawn_whole_wherever_their_samples_lie(rng):
    clusters = rng.permutation(np.arange(30) % 10)
    drawn = draw(rng, 30, clusters).columns
    assert all(len(set(clusters[drawn[clusters == k]])) == 1 and len(set(drawn[clusters == k])) == 3 for k in range(10))
    assert len(set(drawn)) < 30
    uneven = rng.permutation(np.arange(30) % 12)
    signs = draw(rng, 30, uneven).signs
    assert set(signs) == {-1, 1} and all(len(set(signs[uneven == k])) == 1 for k in range(12))


def test_a_bootstrap_of_the_default_agrees_with_its_formula(small, rng):
    values, x, *_ = small
    data, trait = labelled(with_gaps(values, rng, 0.1), x)
    formula, resampled = (
        refree_ewas(data, trait, EwasSettings(dim=3, bootstraps=b)).tables["assoc"] for b in (None, 1000)
    )
    assert formula["beta"].equals(resampled["beta"]) and not formula["se"].equals(resampled["se"])
    np.testing.assert_allclose(resampled["se"], formula["se"], rtol=0.12)
    assert (resampled["se"] / formula["se"]).mean() == pytest.approx(1, abs=0.02)


def test_pairs_give_the_paired_t_test_even_when_one_is_missing_whole(rng):
    person, x = np.arange(24) // 2, np.arange(24) % 2
    values = rng.normal(size=(30, 12))[:, person] + rng.normal(size=(30, 24))
    values[0, :2] = np.nan
    sex = (person < 5) * 1.0
    assoc = refree_ewas(*labelled(values, x, [sex], person, "m"), EwasSettings(dim=0)).tables["assoc"]
    expected = stats.ttest_rel(values[:, 1::2], values[:, ::2], axis=1, nan_policy="omit")
    np.testing.assert_allclose(assoc["beta"] / assoc["se"], expected.statistic, rtol=1e-6)
    np.testing.assert_allclose(assoc["p"][1:], expected.pvalue[1:], rtol=1e-6)
    assert assoc["p"][0] == pytest.approx(expected.pvalue[0], rel=1e-6)


def test_single_precision_moves_no_effect_by_a_thousandth_of_its_error(small, monkeypatch):
    double = refree_ewas(*labelled(*small[:2])).tables["assoc"]
    monkeypatch.setattr("bayesgen_cli.models.ewas.robust._SINGLE_PRECISION_ABOVE", 0)
    single = refree_ewas(*labelled(*small[:2])).tables["assoc"]
    assert 0 < ((single["beta"] - double["beta"]).abs() / double["se"]).max() < 1e-3


def test_the_default_does_not_depend_on_the_traits_units(small):
    values, x, *_ = small
    first, second = (refree_ewas(*labelled(values, coded)).tables["assoc"] for coded in (x, 1000 - 50 * x))
    np.testing.assert_allclose(first["beta"], -50 * second["beta"], atol=1e-7)
    np.testing.assert_allclose(first["p"], second["p"], rtol=1e-4)


@pytest.mark.parametrize("method", ["robust", "published"])
def test_probes_that_cannot_be_tested_have_no_p_and_harm_no_other(small, method):
    values, x, *_ = small
    odd = np.vstack([np.zeros(40), np.full(40, 0.3), np.where(x, np.nan, values[0])])
    settings = EwasSettings(method, 3, 20 * (method == "published"), max_probe_missing=0.6)
    assoc = refree_ewas(*labelled(np.vstack([values, odd]), x), settings).tables["assoc"]
    assert assoc["p"].is_null().to_list() == [False] * 400 + [True] * 3 and assoc["beta"][402] is None
    np.testing.assert_allclose(
        assoc["beta"][:400], refree_ewas(*labelled(values, x), settings).tables["assoc"]["beta"], atol=1e-3
    )


def test_the_published_method_needs_complete_probes(small, rng):
    data, trait = labelled(with_gaps(small[0], rng, 0.12), small[1])
    with pytest.raises(InputError, match="Use --method robust"):
        refree_ewas(data, trait, EwasSettings("published"))


def test_the_published_method_refuses_to_adjust_the_trait_away(small):
    with pytest.raises(InputError, match="Rescale the trait"):
        refree_ewas(*labelled(small[0], small[1] * 1e-4), EwasSettings("published"))


def test_projection_returns_exact_mixtures_and_heeds_its_bounds(rng):
    means = rng.random((60, 5))
    for shares in ([0.2, 0.3, 0, 0.5, 0], [0.1, 0.1, 0.2, 0.1, 0.1]):
        np.testing.assert_allclose(project(means, means @ shares), shares, atol=1e-9)
    values = means @ [0.8, 0.5, -0.2, 0.1, 0] + rng.normal(0, 0.02, 60)
    limits = {"bounds": [(0, 1)] * 5, "constraints": {"type": "ineq", "fun": lambda w: 1 - w.sum()}}
    best = optimize.minimize(lambda w: ((means @ w - values) ** 2).sum(), np.full(5, 0.1), tol=1e-12, **limits)
    np.testing.assert_allclose(project(means, values), best.x, atol=1e-5)


def test_q_and_very_small_p(rng):
    p = rng.random(50) ** 3
    q = q_values(pl.Series([None, *p]))
    assert q[0] is None and np.allclose(q[1:], stats.false_discovery_control(p))
    # With 2 degrees of freedom, p is 1 / t^2 far out. The second is from the density, by Laplace's method.
    far = neg_log10_p_of_t(np.array([1e152, 90.0]), np.array([2.0, 700.0]))
    log_p = np.log(2) + stats.t.logpdf(90, 700) + np.log((700 + 90**2) / (700 * 90))
    np.testing.assert_allclose(far, [304, -log_p / np.log(10)], rtol=1e-5)


def test_candidate_probes_alone_cannot_be_adjusted_without_a_reference():
    data, trait, panel = as_inputs(simulate_methylation(Mixtures(samples=60, probes=150), 1).tables)
    assert "too few to learn cell mixture" in refree_ewas(data, trait).failures[0]
    assert not refree_ewas(data, trait, EwasSettings("reference"), panel).failures
