from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.linalg import genotype_operator
from bayesgen_cli.lmm.reml import one_component
from bayesgen_cli.models.polygenic.mixed import blup, model
from bayesgen_cli.models.polygenic.mixed.blup import fit_blup
from tests.mixed_support import (
    awkward_problem,
    centred,
    make_problem,
    numbers_of,
    restricted_log_likelihood,
    solve_mixed_equations,
    summary_of,
)
from tests.support import make_genotypes, random_counts, read_tsv

either_side = pytest.mark.parametrize(("n", "m"), [(150, 200), (203, 40)])


def variances_of(problem, fit):
    summary = summary_of(fit)
    return summary["kinship_variance"]["estimate"] / problem.mean.size, summary["residual_variance"]["estimate"]


@pytest.mark.parametrize(
    ("n", "m", "dosages"), [(150, 200, True), (203, 40, True), (701, 1100, False), (1301, 600, False)]
)
@pytest.mark.parametrize(("double_work", "tolerance"), [(np.inf, 1e-6), (0, 2e-5)])
def test_matches_hendersons_equations(rng, monkeypatch, n, m, dosages, double_work, tolerance):
    monkeypatch.setattr(genotype_operator, "MAX_DOUBLE_WORK", double_work)
    problem = awkward_problem(rng, n, m, dosages)
    fit = fit_blup(problem, "reml", 1)
    mean, covariance = solve_mixed_equations(problem, *variances_of(problem, fit))
    x, sd, fixed = centred(problem), np.sqrt(covariance.diagonal()), fit.summary.tail(3)
    for found, expected in [
        (fit.beta, mean[3:]),
        (fit.beta_sd, sd[3:]),
        (fit.genetic_value, x @ mean[3:]),
        (fit.genetic_sd, np.sqrt(((x @ covariance[3:, 3:]) * x).sum(1))),
        (fit.predicted, np.hstack([problem.design, x]) @ mean),
        (fixed["estimate"].to_numpy() / sd[:3], mean[:3] / sd[:3]),
        (fixed["sd"].to_numpy() / sd[:3], np.ones(3)),
    ]:
        assert found == pytest.approx(expected, abs=tolerance * np.abs(expected).max())
    assert not fit.failures and not fit.warnings


@either_side
def test_estimates_errors_and_intervals_follow_the_dense_likelihood(rng, n, m):
    problem = awkward_problem(rng, n, m)
    fit = fit_blup(problem, "reml", 1)
    summary, best = summary_of(fit), np.array(variances_of(problem, fit))

    def height(variances):
        return restricted_log_likelihood(problem, *variances)

    assert summary["log_likelihood"]["estimate"] == pytest.approx(height(best), abs=1e-7)
    steps = np.diag(best * 1e-3)
    assert [height(best + step) - height(best - step) for step in steps] == pytest.approx([0, 0], abs=1e-6)
    bends = [
        [height(best + a + b) - height(best + a - b) - height(best - a + b) + height(best - a - b) for b in steps]
        for a in steps
    ]
    relative = np.linalg.inv(-np.array(bends) / 4e-6)
    h2 = summary["h2"]["estimate"]
    assert h2 == pytest.approx(best[0] * m / (best[0] * m + best[1]))
    assert summary["h2"]["sd"] == pytest.approx(h2 * (1 - h2) * np.sqrt([1, -1] @ relative @ [1, -1]), rel=1e-3)
    assert summary["genetic_variance"]["sd"] == pytest.approx(m * best[0] * np.sqrt(relative[0, 0]), rel=1e-3)
    assert summary["residual_variance"]["sd"] == pytest.approx(best[1] * np.sqrt(relative[1, 1]), rel=1e-3)

    for name, variances in {
        "h2": lambda bound, free: (free * bound / m, free * (1 - bound)),
        "genetic_variance": lambda bound, free: (bound / m, free),
        "residual_variance": lambda bound, free: (free / m, bound),
    }.items():
        for bound in (summary[name]["lower"], summary[name]["upper"]):
            profile = minimize_scalar(lambda free: -height(variances(bound, free)), bounds=(1e-3, 20))  # noqa: B023
            assert 2 * (height(best) + profile.fun) == pytest.approx(3.8415, abs=0.01)


@either_side
def test_em_reaches_the_same_maximum_even_for_traits_of_noise(rng, n, m):
    problem = awkward_problem(rng, n, m)
    for y in [problem.y, *rng.normal(size=(12, problem.y.size))]:
        by_em, direct = (fit_blup(replace(problem, y=y), method, 1) for method in ("em", "reml"))
        assert numbers_of(by_em) == pytest.approx(numbers_of(direct), rel=1e-4, abs=1e-6)
        assert not by_em.failures and by_em.record["em_steps"] < 200


def test_em_that_runs_out_of_steps_fails(rng, monkeypatch):
    for module in (one_component, blup):
        monkeypatch.setattr(module, "MAX_EM_STEPS", 2)
    assert "--inference reml" in fit_blup(awkward_problem(rng, 150, 200), "em", 1).failures[0]


@either_side
def test_unit_and_origin_change_nothing_else(rng, n, m):
    problem = awkward_problem(rng, n, m)
    fit, moved = fit_blup(problem, "reml", 1), fit_blup(replace(problem, y=1e-9 * (problem.y + 1e6)), "reml", 1)
    for name in ("beta", "beta_sd", "genetic_value", "genetic_sd"):
        assert getattr(moved, name) * 1e9 == pytest.approx(getattr(fit, name), abs=1e-7)
    assert summary_of(moved)["h2"] == pytest.approx(summary_of(fit)["h2"])


@pytest.mark.parametrize(("n", "m"), [(1300, 2100), (2100, 1100)])
def test_threads_change_no_bit(rng, monkeypatch, n, m):
    monkeypatch.setattr(genotype_operator, "MAX_DOUBLE_WORK", 0)
    problem = awkward_problem(rng, n, m)
    assert np.array_equal(numbers_of(fit_blup(problem, "reml", 1)), numbers_of(fit_blup(problem, "reml", 3)))


def test_many_unphenotyped_samples_are_predicted_in_groups(rng, monkeypatch):
    y = np.append(rng.normal(size=50), np.full(2500, np.nan))
    counts = random_counts(rng, y.size, 60)
    problem = make_problem(make_genotypes(counts), y + counts[:, :20].sum(1))
    monkeypatch.setattr(blup, "_CROSS_KINSHIP_SIZE", 1)
    fit = fit_blup(problem, "reml", 1)
    assert fit.genetic_value.std() > 0.1
    assert fit.genetic_value == pytest.approx(centred(problem) @ fit.beta)


@pytest.mark.parametrize("method", ["reml", "em"])
def test_zero_heritability_is_a_true_null(rng, method):
    counts = random_counts(rng, 100, 30)
    y = np.linalg.qr(np.column_stack([np.ones(100), counts]), mode="complete")[0][:, -1]
    fit = fit_blup(make_problem(make_genotypes(counts), y), method, 1)
    h2 = summary_of(fit)["h2"]
    assert h2["estimate"] == h2["lower"] == 0 < h2["upper"] < 0.3 and h2["sd"] > 0
    assert not fit.failures and not fit.beta.any()


@pytest.mark.parametrize("m", [30, 400])
def test_trait_without_noise_in_duplicated_samples_and_single_precision(rng, monkeypatch, m):
    monkeypatch.setattr(genotype_operator, "MAX_DOUBLE_WORK", 0)
    counts = np.tile(random_counts(rng, 150, m), (2, 1))
    y = counts @ rng.normal(size=m)
    problem = make_problem(make_genotypes(counts), y)
    fit = fit_blup(problem, "reml", 1)
    assert 0.999 < summary_of(fit)["h2"]["estimate"] <= summary_of(fit)["h2"]["upper"] < 1
    assert fit.predicted == pytest.approx(y, abs=0.01) and "upper bound" in fit.warnings[0]
    x, covariance = centred(problem), solve_mixed_equations(problem, *variances_of(problem, fit))[1]
    assert fit.genetic_sd == pytest.approx(np.sqrt(((x @ covariance[1:, 1:]) * x).sum(1)), rel=0.02)


def test_degenerate_problems_are_named(rng):
    counts, y = random_counts(rng, 40, 1), rng.normal(size=40)
    genotypes = make_genotypes(counts)
    with pytest.raises(InputError, match="explain the trait exactly"):
        fit_blup(make_problem(genotypes, y, np.column_stack([np.ones(40), 3 * y])))
    with pytest.raises(InputError, match="explain every variant"):
        fit_blup(make_problem(genotypes, y, np.column_stack([np.ones(40), counts])))
    assert "cannot tell" in fit_blup(make_problem(make_genotypes(random_counts(rng, 2, 9)), y[:2])).failures[0]


def test_too_large_a_problem_is_refused_with_the_cure(rng, monkeypatch):
    problem = awkward_problem(rng, 60, 70)
    monkeypatch.setattr(blup, "estimate_cost", lambda *_: (1, 1e15))
    with pytest.raises(InputError, match=r"needs 1000000\.0 GB.*--inference gibbs"):
        fit_blup(problem)
    monkeypatch.setattr(model, "MAX_SIDE", 50)
    with pytest.raises(InputError, match=r"at most 50.*--inference gibbs"):
        fit_blup(problem)


def test_mice_agree_with_gemma(shared):
    pheno = read_tsv(shared / "mice/pheno.tsv")
    design = np.column_stack([np.ones(pheno.height), pheno["sex"] == "M"])
    problem = make_problem(read_genotypes(shared / "mice/mice"), pheno["bmi"].to_numpy(), design)
    summary = summary_of(fit_blup(problem, "reml", 1))
    found = [summary[name]["estimate"] for name in ("h2", "kinship_variance", "residual_variance")]
    assert found == pytest.approx([0.174504, 0.00124976, 0.00226131], rel=2e-5)
    assert summary["h2"]["sd"] == pytest.approx(0.0307, abs=1e-4)


def test_wheat_heritabilities(shared):
    genotypes, pheno = read_genotypes(shared / "wheat/wheat"), read_tsv(shared / "wheat/pheno.tsv")
    fits = [fit_blup(make_problem(genotypes, pheno[f"yield{k}"].to_numpy()), "em", 1) for k in range(1, 5)]
    assert [summary_of(fit)["h2"]["estimate"] for fit in fits] == pytest.approx([0.527, 0.486, 0.398, 0.452], abs=5e-4)
