from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.alleles import unordered_alleles
from bayesgen_cli.data.ld_scores import AnnotationOverlap, Categories
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.inference.jackknife import Jackknifed, block_bounds
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.score_regression import (
    LDScoreDesign,
    LDScoreFit,
    RegressionResponse,
    plain_design,
    regress,
)
from bayesgen_cli.models.ldsc.enrichment import enrichment_table
from bayesgen_cli.models.ldsc.scored import match_study, with_panel
from bayesgen_cli.models.ldsc.tables import correlate, pairs_table
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_cli.models.verify.cases.ldsc.cohort import as_sumstats

pytestmark = pytest.mark.filterwarnings("error")


def design_of(values, counts=None):
    counts = np.full(len(values), 1e4) if counts is None else counts
    return LDScoreDesign(
        values, values.sum(axis=0), 1 + values[0] / 3, Categories(tuple("abcd"[: len(values)]), counts)
    )


@pytest.mark.parametrize("columns, intercept, two_step", [(1, None, True), (1, 1.2, False), (3, None, False)])
def test_chi_squares_without_noise_give_the_parameters(rng, columns, intercept, two_step):
    values, n, tau = rng.gamma(2, 10, (columns, 20_000)), rng.uniform(5e3, 1e4, 20_000), np.array([2e-5, 1e-5, 0])
    y = 1.2 + n * (tau[:columns] @ values)
    fit = regress(design_of(values), RegressionResponse(y, n), intercept, 2, first_step=y < 6 if two_step else None)
    np.testing.assert_allclose(fit.tau.values, np.tile(tau[:columns], (3, 1)), atol=1e-13)
    np.testing.assert_allclose(fit.intercept.values, 1.2)
    np.testing.assert_allclose(fit.total.values, 1e4 * tau[:columns].sum())


def test_the_jackknife_is_refitting_with_the_same_weights(rng):
    values, n = rng.gamma(2, 10, (2, 503)), rng.uniform(500, 900, 503)
    y, total = rng.chisquare(1, 503) * 2, values.sum(axis=0)
    fit = regress(design_of(values), RegressionResponse(y, n), n_blocks=7, updates=0)
    h2 = np.clip(2e4 * (y.mean() - 1) / np.mean(n * total), 0, 1)
    root = 1 / (1 + h2 * n * np.maximum(total, 1) / 2e4) / np.sqrt(1 + values[0] / 3)
    x = np.column_stack([*(values * n), np.ones(503)]) * root[:, None]
    kept = [np.r_[0:start, stop:503] for start, stop in pairwise(block_bounds(503, 7))]
    refits = np.array([np.linalg.lstsq(x[rows], (y * root)[rows])[0] for rows in kept])
    np.testing.assert_allclose(fit.tau.deleted, refits[:, :2], rtol=1e-7)
    pseudovalues = 7 * fit.tau.estimate - 6 * refits[:, :2]
    np.testing.assert_allclose(fit.tau.covariance, np.cov(pseudovalues.T) / 7, rtol=1e-6)
    np.testing.assert_allclose(fit.tau.se**2, fit.tau.covariance.diagonal())


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda v: np.round(v[0] + v[1], 3), "collinear, in 'a', 'b', 'd'. Remove"),
        (lambda v: np.full(v.shape[1], 3.0), "collinear, in 'd', 'the intercept'. Fix"),
        (lambda v: 0 * v[0], "'d' are 0"),
        (lambda v: v[0] * (np.arange(v.shape[1]) < 50), "'d' lie in one jackknife block"),
    ],
)
def test_scores_that_cannot_be_told_apart_are_named(rng, spoil, message):
    values = rng.gamma(2, 10, (3, 2000))
    with pytest.raises(InputError, match=message):
        regress(
            design_of(np.vstack([values, spoil(values)])),
            RegressionResponse(rng.chisquare(1, 2000), np.full(2000, 1e3)),
            None,
            20,
        )


def test_two_steps_that_cut_nothing_have_the_errors_of_one(rng):
    values, n = rng.gamma(2, 10, (1, 20_000)), np.full(20_000, 1e3)
    response = RegressionResponse(rng.chisquare(1, 20_000) * (1 + 0.03 * values[0]), n)
    one, two = (regress(design_of(values), response, None, 50, first_step=step) for step in (None, n > 0))
    np.testing.assert_allclose(two.total.deleted, one.total.deleted, atol=0.05 * one.total.se)


def test_a_small_scale_is_not_collinearity(rng):
    values = rng.gamma(2, 10, (2, 2000))
    response = RegressionResponse(1 + 0.1 * values[1], np.full(2000, 1e3))
    assert regress(design_of(values * [[1], [1e-6]]), response, None, 20).tau.estimate[1] == pytest.approx(100)


def test_shares_count_every_annotation_of_a_variant(rng):
    columns = np.array([np.ones(40_000), *(rng.random((2, 40_000)) < [[0.1], [0.5]])])
    counted = rng.random(40_000) < 0.8
    overlap, tau = AnnotationOverlap.of(columns, counted), np.array([1.0, 5, -0.5]) + 0.01 * rng.normal(size=(11, 3))
    fit = LDScoreFit(Jackknifed(tau), Jackknifed(tau @ overlap.sums), Jackknifed(np.ones(11)), False)
    table = enrichment_table(fit, Categories(("base", "a", "b"), overlap.sums, overlap))
    each = tau[0] @ columns
    expected = [each[counted & (column > 0)].mean() / each[counted].mean() for column in columns]
    np.testing.assert_allclose(table["enrichment"], expected)
    assert table["p"][0] is None and table["p"][1] < 1e-10


def test_the_liability_factor():
    # At a prevalence of a half, the factor is 0.25 / phi(0)^2.
    assert Prevalence(0.5, 0.5).factor(SumStats(None)) == pytest.approx(np.pi / 2)
    assert Prevalence(0.01).factor(SumStats(None, case_share=0.5)) == pytest.approx(0.5519, abs=1e-4)
    assert Prevalence().factor(SumStats(None, case_share=0.5)) is None
    for prevalence, share in [(Prevalence(0.01), None), (Prevalence(0.01, 0.1), 0.5), (Prevalence(5, 0.3), None)]:
        with pytest.raises(SettingError, match="--samp-prev"):
            prevalence.factor(SumStats(None, case_share=share))


def test_a_correlation_beyond_1_is_not_clipped():
    h2, covariance = Jackknifed(np.array([0.1, 0.11, 0.09])), Jackknifed(np.array([-0.15, -0.14, -0.16]))
    assert correlate(("a", "b"), (h2, h2), covariance, 100).rg.estimate == pytest.approx(-1.5)


def test_an_undefined_correlation_says_why():
    good, weak, null = (Jackknifed(np.array(v)) for v in ([0.4, 0.3, 0.5], [0.1, -0.1, 0.2], [-0.1, -0.1, 0.1]))
    table = pairs_table([correlate(("a", "b"), (good, other), weak, 9) for other in (good, weak, null)])
    assert table["rg"].to_list() == [pytest.approx(0.25), pytest.approx(0.5), None]
    assert table["se"].is_null().to_list() == [False, True, True]
    assert table["note"][0] is None and "h2 of b is not positive" in table["note"][2]


@pytest.mark.parametrize("product", [False, True])
def test_compiled_sums_are_the_plain_ones(rng, product):
    design, (n1, n2), (z1, z2) = (
        design_of(rng.gamma(1, 3, (1, 999))),
        rng.uniform(500, 900, (2, 999)),
        rng.normal(0, 1.2, (2, 999)),
    )
    fits = [regress(design, RegressionResponse(z**2, n), None, 9) for z, n in ((z1, n1), (z2, n2))]
    response = (
        RegressionResponse(z1 * z2, np.sqrt(n1 * n2), ((n1, fits[0]), (n2, fits[1])))
        if product
        else RegressionResponse(z1**2, n1)
    )
    plain, quick = (regress(design, response, None, 9, first_step=z1**2 < 5, compiled=flag) for flag in (False, True))
    np.testing.assert_allclose(quick.tau.values, plain.tau.values, rtol=1e-9)
    np.testing.assert_allclose(quick.intercept.values, plain.intercept.values, rtol=1e-9)


def test_alleles_without_a_reference():
    pairs = ["A G", "g a", "T C", "C T", "A C", "A AT", "AT A", "1 2", "2 1", "A T", "C G", "A 0", "A A"]
    table = pl.DataFrame([*map(str.split, pairs), ["A", None]], ["effect_allele", "other_allele"], orient="row")
    keys, signs = unordered_alleles(table)
    assert [list(keys).index(key) for key in keys[:9]] == [0, 0, 0, 0, 4, 5, 5, 7, 7]
    assert keys[:9].all() and not keys[9:].any()
    assert list(signs[[1, 2, 3, 6, 8]] * signs[[0, 0, 0, 5, 7]]) == [-1, 1, -1, -1, -1]


def test_the_intercept_alone_is_that_of_the_whole_regression(rng):
    panel = ld_from_genotypes(simulate_genotypes(200, 1500))
    index = np.flatnonzero(rng.random(panel.n_variants) < 0.8)
    study = match_study(as_sumstats(panel, rng.normal(0, 1.3, index.size), 5000, index), panel.variants, "the panel")
    [scored] = with_panel([study], panel, common_only=False)
    response = RegressionResponse(scored.column("z") ** 2, scored.column("n"))
    whole = regress(scored.design, response, n_blocks=10)
    plain = regress(plain_design(study, panel), response, n_blocks=10)
    np.testing.assert_allclose(plain.intercept.values, whole.intercept.values, rtol=1e-5)
