"""The growth models against dense algebra, statsmodels, published fits and simulated truth."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.interpolate import BSpline

from bayesgen_cli.data.growth import Visits
from bayesgen_cli.io.growth.reference import read_reference
from bayesgen_cli.io.growth.visits import VisitColumns, read_visits
from bayesgen_cli.lmm.reml.random_slopes import RandomSlopes, fit_random_slopes
from bayesgen_cli.models.growth.by_age import by_age
from bayesgen_cli.models.growth.lms import lms, reference_scores
from bayesgen_cli.models.growth.lms_fit import LmsGroup, value_at, z_scores
from bayesgen_cli.models.growth.mixed import mixed, turning_point
from bayesgen_cli.models.growth.settings import BandSettings, LmsSettings, MixedSettings
from bayesgen_cli.models.growth.shift import shift
from bayesgen_cli.models.growth.simulate import GrowthCohorts, as_visits, simulate_growth, typical_log_bmi
from bayesgen_cli.models.growth.splines import PENALTY, SplineBasis


def simulated(seed, **plan):
    data, truth = simulate_growth(GrowthCohorts(**plan), seed).tables.values()
    return as_visits(data), dict(truth.rows())


def found(result, column="estimate"):
    return dict(result.tables["summary"].select("parameter", column).rows())


def visited_again(visits):
    """Four visits for each, moments apart, that tell nothing new."""
    rows = visits.rows.with_row_index().join(pl.DataFrame({"later": np.arange(4) * 1e-7}), how="cross")
    return replace(visits, rows=rows.sort("index", "later").with_columns(pl.col("age") + pl.col("later")))


def test_the_basis_and_its_slope_are_scipy_s():
    ages, basis = np.linspace(0.2, 9, 50), SplineBasis(1, 8)
    spline = BSpline(1 + np.arange(-3, 24) / 20, np.eye(23), 3)
    inside = (ages >= 1) & (ages <= 8)
    assert basis.at(ages)[inside] == pytest.approx(spline(ages[inside] ** (1 / 3)), abs=1e-12)
    assert basis.by_log_age(ages) == pytest.approx((basis.at(ages * np.exp(1e-7)) - basis.at(ages)) / 1e-7, 1e-4, 1e-3)


@pytest.mark.parametrize("spread", [(1, 0.3), (1, 0), (0, 0)])
def test_reml_is_the_minimum_of_the_dense_likelihood(rng, spread):
    child = np.repeat(np.arange(30), rng.integers(1, 7, 30))
    age = rng.uniform(0, 8, child.size)
    design = np.column_stack([np.vander(age, 3), child % 2])
    y = age + (rng.normal(0, spread, (30, 2))[child] * np.vander(age, 2, True)).sum(1) + rng.normal(size=age.size)
    children = RandomSlopes(np.flatnonzero(np.diff(child, prepend=-1)), age)
    z, df = np.vander(children.time, 2, True), age.size - 4

    def dense(relative):
        inverse = np.linalg.inv(np.eye(age.size) + (child[:, None] == child) * (z @ relative @ z.T))
        information = design.T @ inverse @ design
        residual = y - design @ (beta := np.linalg.solve(information, design.T @ inverse @ y))
        variance = residual @ inverse @ residual / df
        logs = np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1]
        return logs + df * (1 + np.log(2 * np.pi * variance)), beta, variance * np.linalg.inv(information)

    fit, converged = fit_random_slopes(children, design, y)
    deviance, beta, covariance = dense(fit.relative_covariance)
    assert converged and -2 * fit.log_likelihood == pytest.approx(deviance)
    assert fit.coefficients == pytest.approx(beta) and fit.covariance == pytest.approx(covariance)
    best = optimize.minimize(lambda t: dense(np.outer(t[:2], t[:2]) + np.diag([0, t[2] ** 2]))[0], [1, 0, 1])
    assert -2 * fit.log_likelihood < best.fun + 1e-6


def test_turning_points():
    cubics = np.array([[0, -3, 0, 1], [0, 3, 0, -1], [1, -2, 1, 0], [0, 1, 0, 1], [0, 1, 0, 0], [0, -27, 0, 1]], float)
    place, height = turning_point(cubics, 1, -2, 2)
    np.testing.assert_allclose([place, height], [[1, -1, 1, *[np.nan] * 3], [-2, -2, 0, *[np.nan] * 3]])
    np.testing.assert_allclose(turning_point(cubics, -1, -2, 2)[0], [-1, 1, *[np.nan] * 4])
    # 3x^4 - 4x^3 - 12x^2 has minima of -5 at -1 and of -32 at 2.
    np.testing.assert_allclose(turning_point(np.array([[0, 0, -12, -4, 3.0]]), 1, -3, 3), [[2], [-32]])


@pytest.mark.filterwarnings("ignore:The MLE may be")
def test_each_child_s_rebound_is_the_minimum_of_statsmodels_curve():
    visits, _ = simulated(1, children=120, cohorts=2)
    landmarks = mixed(visits, MixedSettings(degree=3)).tables["landmarks"]
    own = visits.take(visits.age >= 1.5)
    male, second = (own.rows["sex"] == "male").to_numpy(), (own.rows["cohort"] == "cohort2").to_numpy()

    means = [own.genotype[own.starts][second[own.starts] == cohort].mean() for cohort in (False, True)]
    copies = own.genotype - np.take(means, second)

    def design(age, row):
        powers, line = np.vander(np.sqrt(age) - 2.5, 4, True), np.vander((age - 7) / 3, 2, True)
        parts = [
            powers,
            powers * copies[row, None],
            line * second[row, None],
            powers[:, :1] * male[row, None],
        ]
        return np.hstack(parts), line

    matrix, line = design(own.age, slice(None))
    fit = sm.MixedLM(own.response, matrix, own.child, line).fit()
    ages = np.linspace(own.age.min(), own.age.max(), 5001)
    for child, row in enumerate(own.starts[:25]):
        grid, line = design(ages, [row])
        curve = grid @ fit.fe_params + line @ np.asarray(fit.random_effects[child])
        ours = landmarks.filter(id=own.rows["id"][int(row)]).row(0, named=True)
        if 0 < curve.argmin() < 5000:
            assert ours["rebound_age"] == pytest.approx(ages[curve.argmin()], abs=0.01)
            assert ours["rebound_bmi"] == pytest.approx(np.exp(curve.min()), 1e-4)


def test_a_band_is_least_squares_on_children_s_means_and_is_pooled_by_precision():
    visits, _ = simulated(2, children=300, cohorts=3)
    result, fits = by_age(visits, BandSettings((2, 6))), []
    for _, rows in visits.rows.filter(pl.col("age").is_between(2, 6)).group_by("cohort", maintain_order=True):
        terms = pl.col("value").log(), "genotype", pl.col("sex") == "male", "age", pl.col("age").pow(2).alias("square")
        means = rows.select("id", *terms).group_by("id").mean().drop("id").to_numpy()
        fit = sm.OLS(means[:, 0], sm.add_constant(means[:, 1:])).fit()
        fits.append((fit.params[1], fit.bse[1]))
    assert result.tables["cohorts"]["beta", "se"].to_numpy() == pytest.approx(np.array(fits))
    beta, se = np.array(fits).T
    expected = np.average(beta, weights=se**-2), np.sum(se**-2) ** -0.5
    assert result.tables["bands"]["beta", "se"].row(0) == pytest.approx(expected)


@pytest.fixture(scope="module")
def replicates():
    """Each estimate's error in units of its SE, and the effects in infancy and childhood."""
    errors, effects = [], []
    for seed in range(60):
        visits, truth = simulated(seed, children=500, cohorts=2, visits=10)
        summary = pl.concat(fit(visits).tables["summary"] for fit in (shift, mixed)).filter(
            pl.col("parameter").is_in(truth)
        )
        errors.append({name: (estimate - truth[name]) / sd for name, estimate, sd, *_ in summary.rows()})
        effects.append(by_age(visits, BandSettings((0, 2.5, 5.5, 13))).tables["bands"]["beta"].to_numpy())
    return pl.DataFrame(errors), np.array(effects)


@pytest.mark.parametrize(
    "name", ["shift_percent", "genotype_by_age", "genotype_at_birth", "rebound_age_percent", "peak_bmi_percent"]
)
def test_estimates_are_unbiased_with_honest_errors(replicates, name):
    assert abs(replicates[0][name].mean()) < 0.55 and 0.62 < replicates[0][name].std() < 1.4


def test_the_default_curves_do_not_shrink_the_effect_on_a_landmark_s_age():
    ages = np.linspace(0.2, 13**0.5, 40) ** 2
    child, age = np.repeat(np.arange(60), ages.size), np.tile(ages, 60)
    noise = np.random.default_rng(1).normal(0, 1e-5, age.size)

    def curve(age, copies):
        return typical_log_bmi(age * 1.0237**copies) + copies * (0.0018 * age - 0.008)

    columns = {"age": age, "value": np.exp(curve(age, child % 3 - 1) + noise), "genotype": child % 3 * 1.0}
    rows = pl.DataFrame({"id": [f"{own:02}" for own in child], "cohort": "a", "sex": "male", **columns})
    estimates = found(mixed(Visits("exact", "bmi", rows, allele="A")))
    for name, sign, ends, margin in (("peak", 1, (0.1, 1.5), 0.25), ("rebound", -1, (1.5, 13), 0.04)):
        grid = np.geomspace(*ends, 50_001)
        fewer, more = (grid[np.argmax(sign * curve(grid, copies))] for copies in (-0.5, 0.5))
        assert estimates[f"{name}_age_percent"] == pytest.approx(100 * (more / fewer - 1), rel=margin)


@pytest.mark.parametrize("fit", [shift, mixed])
def test_the_tests_of_a_rare_allele_are_student_s(fit):
    visits, _ = simulated(3, children=400, cohorts=1)
    visits = replace(visits, rows=visits.rows.with_columns(genotype=(visits.child < 12) * 1.0))
    name = "genotype_by_age" if fit is shift else "rebound_bmi_percent"
    row = fit(visits).tables["summary"].filter(parameter=name).row(0, named=True)
    assert (row["upper"] - row["lower"]) / 2 / row["sd"] == pytest.approx(stats.t.isf(0.025, 11.75), rel=0.01)
    assert row["p"] == pytest.approx(2 * stats.t.sf(abs(row["estimate"] / row["sd"]), 11.75), rel=0.05)


def test_the_effect_changes_sign_between_infancy_and_childhood(replicates):
    infancy, _, childhood = replicates[1].mean(axis=0)
    assert infancy < -0.004 and childhood > 0.005


@pytest.mark.parametrize("percent", [-10, 2.37, 25])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_the_shift_is_found_closely_in_quiet_data_even_at_fixed_ages(rng, percent, jitter):
    planned = np.array([0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 13])
    child = np.repeat(np.arange(400), planned.size)
    age, copies = np.tile(planned, 400) * np.exp(rng.normal(0, jitter, child.size)), child % 3
    logs = typical_log_bmi(age * (1 + percent / 100) ** (copies - 1.0)) + (copies - 1) * (0.002 * age - 0.01)
    rows = {"id": child, "cohort": "a", "sex": "all", "genotype": copies * 1.0, "age": age}
    rows["value"] = np.exp(logs + rng.normal(0, 0.003, age.size))
    result = shift(Visits("quiet", "bmi", pl.DataFrame(rows), allele="A"))
    assert not result.failures
    assert found(result)["shift_percent"] == pytest.approx(percent, 0.08)
    assert found(result)["genotype_by_age"] == pytest.approx(0.002, abs=3e-4)
    at_two = result.tables["age_effects"].filter(age=2)["beta"].item()
    ends = typical_log_bmi(2 * (1 + percent / 100) ** np.array([-0.5, 0.5]))
    assert at_two == pytest.approx(ends[1] - ends[0] - 0.006, abs=0.001)


def test_cohorts_that_differ_in_frequency_and_in_curve_give_no_effect(rng):
    visits, _ = simulated(3, children=3000, cohorts=2, shift=0, interaction=0, at_birth=0)
    second = (visits.rows["cohort"] == "cohort2").to_numpy()
    copies = rng.binomial(2, np.where(second[visits.starts], 0.8, 0.2))[visits.child] * 1.0
    visits = replace(visits, rows=visits.rows.with_columns(pl.col("age") * (1 + 0.2 * second), genotype=copies))
    for fit in (shift, by_age, mixed):
        assert fit(visits).tables["summary"]["p"].min() > 2e-5


def test_visits_that_tell_nothing_new_do_not_shrink_the_errors():
    once, _ = simulated(4, children=600, cohorts=2)
    for errors in (
        lambda visits: found(shift(visits), "sd")["shift_percent"],
        lambda visits: found(mixed(visits), "sd")["rebound_age_percent"],
        lambda visits: found(by_age(visits), "sd")["genotype_by_age"],
        lambda visits: lms(visits).tables["curves"]["M_se"].mean(),
    ):
        assert errors(visited_again(once)) > 0.85 * errors(once)


def test_the_trend_over_bands_allows_for_the_children_that_they_share():
    scores = []
    for seed in range(80):
        result = by_age(
            simulated(seed, children=150, cohorts=1, shift=0, interaction=0)[0], BandSettings((5, 7, 9, 11))
        )
        scores.append(found(result)["genotype_by_age"] / found(result, "sd")["genotype_by_age"])
    assert 0.7 < np.std(scores) < 1.35


@pytest.mark.parametrize("power", [-1.5, 0, 1])
def test_lms_recovers_known_curves_at_a_maximum_of_the_likelihood(rng, power):
    age = rng.uniform(0.1, 13, 10_000)
    truth = np.array([np.full(age.size, power), np.exp(typical_log_bmi(age)), 0.07 + 0.003 * age])
    z = rng.normal(size=age.size)
    values = truth[1] * ((1 + power * truth[2] * z) ** (1 / power) if power else np.exp(truth[2] * z))
    assert z_scores(values, truth) == pytest.approx(z, abs=1e-6)
    curves = LmsGroup(age, values, 1 / 3).fit()
    assert curves.converged
    for score in (-1.88, 0, 1.88):
        assert np.abs(value_at(score, curves.at(age)) / value_at(score, truth) - 1).mean() < 0.007

    def penalised(coefficients):
        skew, median, spread = replace(curves, coefficients=coefficients).at(age)
        scores = ((values / median) ** skew - 1) / (skew * spread)
        density = stats.norm.logpdf(scores) + np.log((values / median) ** skew / (values * spread))
        return -2 * density.sum(), np.sum(coefficients @ PENALTY * coefficients, axis=1) @ curves.smoothing

    assert penalised(curves.coefficients)[0] == pytest.approx(curves.deviance)
    for direction in np.eye(curves.coefficients.size).reshape(-1, 3, 23)[::3]:
        less, best, more = (sum(penalised(curves.coefficients + size * direction)) for size in (-1e-3, 0, 1e-3))
        left_to_gain = (more - less) ** 2 / (8 * (more + less - 2 * best))
        assert 0 <= left_to_gain < 1e-3


def test_the_degrees_of_freedom_can_be_set_and_the_bootstrap_agrees_with_the_sandwich():
    visits = replace(simulated(5, children=300, cohorts=1)[0], allele=None)
    visits = replace(visits, rows=visits.rows.with_columns(genotype=pl.lit(None, pl.Float64), sex=pl.lit("all")))
    settings = LmsSettings(edf=(3, 9, 4), ages=(1, 5, 10))
    plain, resampled = lms(visits, settings), lms(visits, replace(settings, bootstraps=100))
    assert [found(plain)[f"all:all:edf_{name}"] for name in "LMS"] == pytest.approx([3, 9, 4], abs=0.05)
    assert resampled.tables["curves"]["M_se"].to_numpy() == pytest.approx(plain.tables["curves"]["M_se"], 0.3)
    assert (resampled.tables["curves"]["p97_se"] > resampled.tables["curves"]["p50_se"]).all()


def test_centiles_of_dutch_boys_are_gamlss_s(shared):
    expected = pl.read_csv(shared / "growth-dutch-boys/expected_gamlss_centiles.tsv", separator="\t")
    result = lms(read_visits(shared / "growth-dutch-boys/bmi.tsv"), LmsSettings(ages=tuple(expected["age"])))
    ours, theirs = (table.select(pl.col(r"^p\d+$")).to_numpy() for table in (result.tables["curves"], expected))
    assert ours == pytest.approx(theirs, 0.01) and np.abs(ours / theirs - 1).mean() < 0.001


@pytest.mark.parametrize(
    ("name", "measure", "settings", "expected"),
    [
        (
            *("berkeley", "bmi", MixedSettings(window=(2, 12), centre=6)),
            [
                2.763821,
                0.00715558,
                0.00493622,
                -0.000284673,
                0.0166158,
                0.086191,
                0.015428,
                0.48616,
                0.032181,
                3545.8766,
            ],
        ),
        (
            *("terneuzen", "bmi_z", MixedSettings(window=(0, 30), centre=0, degree=1)),
            [-0.173528, 0.0130586, 0.005639, 0.73705, 0.066510, -0.34759, 0.70833, -3747.1373],
        ),
    ],
)
def test_mixed_models_of_real_cohorts_are_lme4_s(shared, name, measure, settings, expected):
    visits = read_visits(shared / f"growth-{name}/growth.tsv", VisitColumns({"measure": measure}))
    estimates = mixed(visits, settings).tables["summary"]["estimate"].to_list()
    assert estimates[-len(expected) - 1 : -1] == pytest.approx(expected, 1e-4)


def test_z_scores_from_the_who_reference(shared):
    rows = {"id": ["a", "b"], "cohort": "all", "sex": ["male", "female"], "genotype": None, "age": 10.0, "value": 20.0}
    reference = read_reference(shared / "growth-lms-tables/who_bmi.tsv")
    scores = reference_scores(Visits("two", "bmi", pl.DataFrame(rows)), reference).tables["zscores"]
    assert scores["z"].to_list() == pytest.approx([1.570429, 1.317503], 1e-6)
