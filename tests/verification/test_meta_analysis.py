"""Pooled effects against dense formulas and METAL's published output."""

import gzip

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from bayesgen_cli.data.design import Design
from bayesgen_cli.inference.meta_analysis import Effects, meta_regression, pooled
from bayesgen_kernels.meta.effects import FIXED, pool
from tests.support import read_tsv


def dense(y, v, x, method):
    def parts(tau2):
        w = np.diag(1 / (v + tau2))
        covariance = np.linalg.inv(x.T @ w @ x)
        return covariance @ x.T @ w @ y, covariance, w - w @ x @ covariance @ x.T @ w

    def deviance(tau2):
        _, covariance, p = parts(tau2)
        return np.log(v + tau2).sum() - np.linalg.slogdet(covariance)[1] + y @ p @ y

    q, df = y @ parts(0)[2] @ y, len(y) - x.shape[1]
    tau2 = max(0, (q - df) / parts(0)[2].trace())
    if method == "random":
        grid = np.append(0, np.geomspace(1e-5, 1e3, 60))
        best = np.argmin([deviance(point) for point in grid])
        bounds = grid[max(best - 1, 0)], grid[best + 1]
        tau2 = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-12}).x
    beta, covariance, _ = parts(0 if method == "fixed" else tau2)
    return beta, covariance, tau2, stats.chi2.sf(q, df)


@pytest.mark.parametrize("method", ["fixed", "dl", "random"])
def test_pooling_and_regression_are_generalised_least_squares(rng, method):
    x = np.column_stack([np.ones(9), rng.uniform(30, 70, 9), np.arange(9) % 2])
    v = rng.lognormal(-2, 1.2, (9, 40))
    y = rng.normal(0.01 * x[:, 1:2], np.sqrt(v + rng.choice([0, 0.05, 2], 40)))
    y[rng.integers(9, size=(3, 40)), np.arange(40)] = np.nan
    effects, moderators = Effects(y, v), Design(x, ("i", "age", "sex"), ())
    table = pooled(effects, method, wald=True).hstack(meta_regression(effects, moderators, method, wald=True))
    for row, own, variance in zip(table.rows(named=True), y.T, v.T, strict=True):
        has = ~np.isnan(own)
        beta, covariance, tau2, p = dense(own[has], variance[has], x[has, :1], method)
        found = [row[name] for name in ("beta", "se", "tau2", "p_het")]
        assert found == pytest.approx([beta[0], covariance[0, 0] ** 0.5, tau2, p], rel=1e-5, abs=1e-6)
        beta, covariance, tau2, p = dense(own[has], variance[has], x[has], method)
        joint = stats.chi2.sf(beta[1:] @ np.linalg.solve(covariance[1:, 1:], beta[1:]), 2)
        found = [row[name] for name in ("beta:age", "se:age", "se:i", "tau2_residual", "p_residual", "p_moderators")]
        expected = [beta[1], covariance[1, 1] ** 0.5, covariance[0, 0] ** 0.5, tau2, p, joint]
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("method", ["fixed", "dl", "random"])
def test_one_study_and_a_study_twice(method):
    effects = Effects(np.array([[0.3, 0.3], [np.nan, 0.3]]), np.full((2, 2), 0.04))
    table = pooled(effects, method, wald=True)["beta", "se", "q"].to_numpy()
    np.testing.assert_allclose(table, [[0.3, 0.2, np.nan], [0.3, 0.2 / 2**0.5, 0]], atol=1e-12)
    assert meta_regression(effects, Design(np.ones((2, 2)), ("i", "x"), ()), method)["beta:x"].count() == 0


@pytest.mark.parametrize("name", ["stderr", "stderr-12-digits", "stderr-gc", "samplesize", "samplesize-gc"])
def test_metals_output(bayesgen, shared, name):
    folder = shared / "metal-glucose"
    files = [folder / own for own in ("DGI_three_regions.txt", "MAGIC_FUSION_Results.txt.gz", "magic_SARDINIA.tbl")]
    options = ["--column", "3:effect_allele=AL1", "--n", "NA,NA,4106", *["--genomic-control"] * name.endswith("gc")]
    ours = read_tsv(bayesgen("meta", *files, *options, *["--method", "sample-size"] * ("size" in name)).stdout)
    theirs = read_tsv(gzip.decompress((folder / "expected" / f"{name}.tbl.gz").read_bytes()).decode())
    both = ours.join(theirs, left_on="variant", right_on="MarkerName")
    assert both.height == ours.height == theirs.height == 2495
    if "size" in name:  # METAL gives a sign to an effect that is printed as 0.
        both = both.filter(~pl.col("direction").str.contains("0"))
        assert both.height > 2400
    sign = both.select(2 * (pl.col("effect_allele") == pl.col("Allele1").str.to_uppercase()) - 1).to_series()
    last_digit = 1e-10 if "12" in name else 5.1e-5
    pairs = {"Effect": (both["beta"], last_digit), "StdErr": (both["se"], last_digit), "Zscore": (both["z"], 5.1e-4)}
    pairs |= {"HetISq": (both["i2"].fill_null(0), 0.051), "HetChiSq": (both["q"].fill_null(0), 5.1e-4)}
    for column in pairs.keys() & theirs.columns:
        values, rounding = pairs[column]
        np.testing.assert_allclose(
            values * (sign if column in ("Effect", "Zscore") else 1), both[column], atol=rounding
        )
    np.testing.assert_allclose(both["p"], both["P-value"], rtol=5.1e-4)


@pytest.mark.parametrize(
    ("variances", "tau"), [([0.7, 1, 1.5], 1), ([0.7, 1, 1.5], 5), ([0.05, 1, 1], 5), ([0.1, 1], 5)]
)
def test_random_effects_hold_their_level_with_few_heterogeneous_studies(rng, variances, tau):
    """Where chance outweighs heterogeneity the test is conservative, since it is never stronger than Wald's."""
    v = np.outer(variances, np.ones(200_000))
    effects = Effects(rng.normal(0, np.sqrt(v + tau**2)), v)
    table, ages = pooled(effects, "random"), Design(np.vander(np.arange(len(v), dtype=float), 2, True), ("i", "x"), ())
    slopes = meta_regression(effects, ages, "random")["p:x", "p_moderators"] if len(v) > 2 else []
    for level in (0.05, 1e-3, 1e-4):
        low, high = stats.binom.interval(0.999, table.height, level)
        for p in (table["p"], *slopes):
            assert 0.8 * low * (tau > 1) <= (p < level).sum() <= high
    assert 0.948 < ((table["lower"] < 0) & (table["upper"] > 0)).mean() < (0.96 if tau > 1 else 0.98)
    assert (pooled(effects, "random", wald=True)["p"] < 1e-4).mean() > 2e-3


def test_with_equal_errors_random_effects_are_a_t_test(rng):
    y = rng.normal(2, 5, (4, 30))
    table, test = pooled(Effects(y, np.full(y.shape, 0.01)), "random"), stats.ttest_1samp(y, 0)
    np.testing.assert_allclose(table["p", "lower", "upper"].to_numpy().T, [test.pvalue, *test.confidence_interval()])


def test_random_effects_are_not_swayed_by_a_tie_and_do_not_test_one_study():
    table = pooled(Effects(np.array([[0.1, 0.9], [0.1, np.nan]]), np.full((2, 2), 0.02)), "random")
    assert table["p"].to_list() == [pytest.approx(2 * stats.norm.sf(1)), None]
    assert table["p_fixed"][1] == pytest.approx(2 * stats.norm.sf(0.9 / 0.02**0.5))


def test_fixed_effects_are_the_kernels(rng):
    estimates, variances = rng.normal(size=(4, 300)), 10 ** rng.uniform(-4, 2, (4, 300))
    estimates[rng.random(estimates.shape) < 0.5] = np.nan
    effects = Effects(estimates, variances + 0 * estimates)
    (beta,), (se,), (q, tau2, i2, _) = pool(*effects, np.ones((1, 4)), FIXED)
    assert {0, 1, 4} <= set(effects.n_studies)
    np.testing.assert_allclose(pooled(effects)["beta", "se", "q", "tau2", "i2"].to_numpy().T, [beta, se, q, tau2, i2])
