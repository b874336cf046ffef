"""The variational fit to genotypes: against Henderson's equations, exact REML, the Gibbs sampler and the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_ndtr, ndtr

from bayesgen_cli.models.polygenic.catalogue import MODELS, find_model
from bayesgen_cli.models.polygenic.gibbs.chain import chain_maker
from bayesgen_cli.models.polygenic.gibbs.effect_chain import average_effects
from bayesgen_cli.models.polygenic.gibbs.training import prepare_training
from bayesgen_cli.models.polygenic.mixed.blup import fit_blup
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.variational import fit
from bayesgen_cli.models.polygenic.variational.estimates import fit_on_genotypes, fit_problem
from bayesgen_cli.models.polygenic.variational.genotypes import THOROUGH, fit_traits, sweep_states
from tests.ld_support import linked_counts
from tests.mixed_support import awkward_problem, centred, make_problem, solve_mixed_equations, summary_of
from tests.support import make_genotypes, quick_only, random_counts


def arguments(problem, model, threads=1):
    return find_model(model), problem, prepare_training(problem, threads), Settings(), threads, model


def variances_of(problem, state, approximation):
    """An effect's prior variance and the residual variance of a record of weight 1, in the trait's units."""
    mean_weight = 1 if problem.weights is None else problem.weights.mean()
    return approximation.prior.scale * state.scale**2, state.residual_variance * state.scale**2 * mean_weight


def genetic_values(rng, counts, causal, variance):
    values = counts[:, rng.permutation(counts.shape[1])[:causal]] @ rng.normal(size=causal)
    return (values - values.mean()) / values.std() * np.sqrt(variance)


def families(rng, n, m, size=10):
    """Full sibs whose parents come from two populations. Markers are unlinked."""
    freq = np.clip(rng.uniform(0.2, 0.8, m) + rng.normal(0, 0.1, (2, m)), 0.05, 0.95)
    parents = rng.binomial(2, freq[np.arange(n // size) % 2], (2, n // size, m))
    return rng.binomial(1, np.repeat(parents, size, axis=1) / 2).sum(axis=0).astype(float)


def held_out_problem(counts, y, n, binary=False, design=None):
    problem = make_problem(make_genotypes(counts), np.where(np.arange(y.size) < n, y, np.nan), design)
    return replace(problem, binary=binary)


def sampled(problem, model, rng, iterations=500):
    """The Gibbs sampler's posterior means of the effects, and of h2."""
    training = prepare_training(problem, 1)
    chain = chain_maker(find_model(model), problem, training, Settings())(rng)
    h2 = [chain.step(keep=iteration >= 150)[0] for iteration in range(iterations)]
    return average_effects([chain])[0] * training.trait_scale, np.mean(h2[150:])


def accuracy(problem, effects, truth):
    new = slice(problem.training.size, None)
    return np.corrcoef(centred(problem)[new] @ effects, truth[new])[0, 1]


@pytest.mark.parametrize(("n", "m", "dosages"), [(350, 500, True), (700, 150, False)])
def test_a_normal_prior_solves_hendersons_equations_at_remls_variances(rng, n, m, dosages):
    problem = awkward_problem(rng, n, m, dosages)
    found = fit_on_genotypes(*arguments(problem, "blup"))
    effect_variance, residual_variance = variances_of(problem, *fit_problem(*arguments(problem, "blup")))
    mean, covariance = solve_mixed_equations(problem, effect_variance, residual_variance)
    assert np.linalg.norm(found.beta - mean[3:]) < 0.02 * np.linalg.norm(mean[3:])
    assert found.predicted == pytest.approx(np.hstack([problem.design, centred(problem)]) @ mean, abs=0.03)
    assert (np.abs(found.summary["estimate"][3:].to_numpy() - mean[:3]) < 0.05 * covariance.diagonal()[:3] ** 0.5).all()
    reml = summary_of(fit_blup(problem))
    assert effect_variance * m == pytest.approx(
        reml["kinship_variance"]["estimate"], abs=reml["kinship_variance"]["sd"] / 2
    )
    assert residual_variance == pytest.approx(
        reml["residual_variance"]["estimate"], abs=reml["residual_variance"]["sd"] / 2
    )
    assert np.isnan(found.beta_sd).all() and np.isnan(found.pip).all() and found.summary["estimate"][0] is None


@pytest.mark.parametrize("related", [False, True])
def test_the_cavity_is_what_ridge_regression_leaves_of_each_marker(rng, related):
    counts = families(rng, 400, 900) if related else linked_counts(rng, 400, 900, stickiness=0.7)
    y = genetic_values(rng, counts, 900, 0.6) + rng.normal(0, 0.4**0.5, 400)
    problem = held_out_problem(counts, y, 400)
    state, approximation = fit_problem(*arguments(problem, "blup"))
    x, ridge = centred(problem), state.residual_variance / approximation.prior.scale
    exact = 1 / np.linalg.inv(x.T @ x + ridge * np.eye(900)).diagonal() - ridge
    shares = approximation.factors.cavity_squares / exact
    assert exact.sum() < 0.6 * np.sum(x**2)
    assert shares.mean() == pytest.approx(1, abs=0.04) and (related or shares.std() < 0.06)


@pytest.mark.parametrize("model", quick_only(sorted(set(MODELS) - {"bayesrc"}), "bayescpi", "bayesrs", "lasso"))
def test_each_prior_predicts_nearly_as_well_as_its_gibbs_sampler(rng, model):
    counts = linked_counts(rng, 1100, 1000, stickiness=0.9)
    truth = genetic_values(rng, counts, 25, 0.5)
    problem = held_out_problem(counts, truth + rng.normal(0, 0.5**0.5, 1100), 700)
    found = fit_on_genotypes(*arguments(problem, model))
    assert not found.failures
    assert accuracy(problem, found.beta, truth) > accuracy(problem, sampled(problem, model, rng)[0], truth) - 0.015


def test_a_liabilitys_variance_and_effects_are_the_samplers(rng):
    counts = random_counts(rng, 2500, 600)
    cases = genetic_values(rng, counts, 600, 1.0) + rng.normal(size=2500) > 1.5
    problem = held_out_problem(counts, cases.astype(float), 2500, True)
    state, approximation = fit_problem(*arguments(problem, "blup"))
    effects, h2 = sampled(problem, "blup", rng, 800)
    variance = approximation.prior.scale * problem.variance.sum()
    assert variance / (1 + variance) == pytest.approx(h2, abs=0.04)
    assert np.linalg.norm(state.means - effects) < 0.15 * np.linalg.norm(effects)


@pytest.mark.parametrize("model", ["blup", "bayescpi"])
def test_a_rare_disease_with_strong_covariates_and_unequal_populations_gets_calibrated_risks(rng, model):
    n, population = 12_000, (np.arange(24_000) % 5 == 0).astype(int)
    freq = np.clip(rng.uniform(0.01, 0.5, 200) + rng.normal(0, 0.08, (2, 200)), 0.005, 0.9)
    counts, age = rng.binomial(2, freq[population]).astype(float), rng.normal(size=2 * n)
    mean = genetic_values(rng, counts, 20, 0.6) + age + population - 4.1
    cases = mean + rng.normal(size=2 * n) > 0
    problem = held_out_problem(counts, cases.astype(float), n, True, np.column_stack([np.ones(2 * n), age]))
    found = fit_on_genotypes(*arguments(problem, model))
    assert not found.failures and 0.005 < cases.mean() < 0.02
    risks, true_risks = found.predicted[n:], ndtr(mean[n:])
    for group in (risks > 0.1, risks < 0.1, population[n:] == 1):
        assert risks[group].mean() == pytest.approx(true_risks[group].mean(), rel=0.3)
    assert found.predicted[:n].sum() == pytest.approx(cases[:n].sum(), rel=0.05)
    assert summary_of(found)["fixed:c1"]["estimate"] == pytest.approx(1, abs=0.25)


def test_a_few_cases_with_rare_alleles_do_not_make_the_fit_oscillate(rng):
    counts = rng.binomial(2, np.geomspace(0.005, 0.3, 600), (3000, 600)).astype(float)
    counts[0] = 1
    for _ in range(4):
        liabilities = genetic_values(rng, counts, 15, 2.0) + rng.normal(size=3000)
        problem = held_out_problem(counts, (liabilities > np.quantile(liabilities, 0.985)) * 1.0, 3000, True)
        state, approximation = fit_problem(*arguments(problem, "bayescpi"))
        assert approximation.converged and state.genetic.var() < 5


def shared_fits(rng, threads=1, chosen=slice(None)):
    counts = linked_counts(rng, 500, 300)
    design = np.column_stack([np.ones(500), rng.normal(size=500)])
    y = 40 + 9 * (genetic_values(rng, counts, 300, 1.0) + design[:, 1] + rng.normal(size=500))
    problem = make_problem(make_genotypes(counts), rng.normal(size=500), design)
    markers = Markers(problem.variance, problem.mean / 2, np.ones(300, np.float32), 0.5)
    traits = [y, (y > 45) * 1.0][chosen], [False, True][chosen], find_model("blup"), markers, Settings(), threads, ""
    return replace(problem, y=y), fit_traits(prepare_training(problem, threads), *traits, schedule=THOROUGH)


def test_a_fit_depends_neither_on_the_other_traits_nor_on_threads():
    _, together = shared_fits(np.random.default_rng(1), threads=2)
    for k in range(2):
        _, [(alone, _)] = shared_fits(np.random.default_rng(1), chosen=slice(k, k + 1))
        assert np.array_equal(alone.means, together[k][0].means)


def test_a_refit_without_some_markers_is_the_posterior_mode_of_the_rest(rng):
    problem, fits = shared_fits(rng)
    kept, x = np.arange(300) >= 100, centred(problem)
    genotypes, before = fits[0][0].training.genotypes, [state.means.copy() for state, _ in fits]
    states = [state.with_means(state.means * kept, genotypes.times(state.means[None] * kept)[0]) for state, _ in fits]
    factors = [
        fitted.factors._replace(
            prior=fitted.factors.prior._replace(marker_scale=kept.astype("f")), negligible=np.float32(0)
        )
        for _, fitted in fits
    ]
    for _ in range(150):
        sweep_states(states, factors, 1)
    assert all(np.array_equal(state.means, means) for (state, _), means in zip(fits, before, strict=True))
    mean, _ = solve_mixed_equations(replace(problem, marker_scale=kept + 1e-12), *variances_of(problem, *fits[0]))
    assert states[0].fitted_values() == pytest.approx(np.hstack([problem.design, x]) @ mean, abs=0.02)

    # At the cavity means, the probit scores balance the prior's pull on each effect.
    state, signs = states[1], np.where(problem.y > 45, 1, -1)
    scores, sd = state.scores[genotypes.slots], np.sqrt(1 + state.cavity_variance)
    z = signs * (state.fitted_values() - state.cavity_variance * scores) / sd
    assert scores == pytest.approx(signs * np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi) / sd, abs=1e-3)
    assert state.means == pytest.approx(kept * fits[1][1].prior.scale * (x.T @ scores), abs=1e-3)


@pytest.mark.parametrize(("n", "m"), [(6, 1), (8, 70), (300, 2)])
@pytest.mark.parametrize("binary", [False, True])
def test_tiny_data_with_a_marker_among_the_covariates_converge(rng, n, m, binary):
    counts = random_counts(rng, n, m + 1)
    y = (np.arange(n) % 2) * 1.0 if binary else rng.normal(size=n)
    problem = held_out_problem(counts, y, n, binary, np.column_stack([np.ones(n), counts[:, 0]]))
    for model in ("blup", "bayesr"):
        found = fit_on_genotypes(*arguments(problem, model))
        assert not found.failures and np.isfinite(found.predicted).all() and (binary or found.beta[0] == 0)


def test_a_fit_that_is_cut_short_fails(rng, monkeypatch):
    monkeypatch.setattr(fit, "MAX_SWEEPS", 5)
    assert "had not converged" in fit_on_genotypes(*arguments(awkward_problem(rng, 60, 70), "bayesr")).failures[0]
