from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from bayesgen_cli.models.polygenic.mixed import lower_bound, variational
from bayesgen_cli.models.polygenic.mixed.blup import fit_blup
from bayesgen_cli.models.polygenic.mixed.linked_inclusion import inclusion_probabilities
from bayesgen_cli.models.polygenic.mixed.lower_bound import log_prior, maximise_bound
from bayesgen_cli.models.polygenic.mixed.model import MixedModel
from bayesgen_cli.models.polygenic.mixed.rotated import rotate
from bayesgen_cli.models.polygenic.mixed.variational import fit_variational
from bayesgen_cli.models.simulate import Architecture, simulate_genotypes, simulate_trait
from tests.mixed_support import (
    awkward_problem,
    centred,
    make_problem,
    numbers_of,
    restricted_log_likelihood,
    solve_mixed_equations,
    summary_of,
)
from tests.support import make_genotypes, random_counts

either_side = pytest.mark.parametrize(("n", "m"), [(150, 200), (203, 40)])


def enumerate_subsets(problem, model, fit):
    """The exact log evidence and inclusion probabilities at the fit's variances, in the model's inner units."""
    subsets = np.array(list(product([0, 1], repeat=problem.mean.size)))
    inner = replace(problem, y=problem.y / model.trait_scale)
    heights = np.array(
        [
            restricted_log_likelihood(
                inner, fit.residual_variance * (fit.ratio + fit.slab_ratio * chosen), fit.residual_variance
            )
            for chosen in subsets
        ]
    )
    heights += subsets.sum(1) * np.log(fit.inclusion) + (1 - subsets).sum(1) * np.log1p(-fit.inclusion)
    prior = log_prior(fit.ratio * model.genetic_scale, fit.slab_ratio * fit.inclusion * model.genetic_scale)
    return logsumexp(heights) + prior, np.exp(heights - logsumexp(heights)) @ subsets


@pytest.mark.parametrize("orthogonal", [True, False])
def test_bound_is_exact_for_orthogonal_markers_and_below_the_evidence_otherwise(rng, orthogonal):
    counts = 2.0 * np.array(list(product([0, 1], repeat=6))) if orthogonal else random_counts(rng, 64, 6)
    problem = make_problem(make_genotypes(counts), counts @ [1.2, 0.4, 0, 0, 0.1, 0] + rng.normal(size=64))
    model = MixedModel(problem, 1)
    fit = maximise_bound(rotate(model), 0.2, np.arange(6))
    evidence, pip = enumerate_subsets(problem, model, fit)
    assert fit.factors[0] == pytest.approx(pip, abs=2e-3 if orthogonal else 0.05)
    assert -1e-5 < evidence - fit.elbos[-1] < (1e-4 if orthogonal else 0.3)


@pytest.mark.parametrize(("n", "m"), [(200, 600), (600, 200)])
@pytest.mark.parametrize("inclusion", [0.005, 0.05, 0.5])
def test_bound_never_falls_in_strong_ld(monkeypatch, rng, n, m, inclusion):
    monkeypatch.setattr(lower_bound, "_TOLERANCE", -np.inf)
    monkeypatch.setattr(lower_bound, "MAX_SWEEPS", 60)
    genotypes = simulate_genotypes(n, m)
    genotypes = genotypes.take_variants(np.flatnonzero(genotypes.variant_stats().variance))
    y = simulate_trait(genotypes, Architecture(causal=8)).tables["pheno"]["trait"].to_numpy()
    data = rotate(MixedModel(make_problem(genotypes, y), 1))
    fit = maximise_bound(data, inclusion, rng.permutation(genotypes.n_variants))
    assert np.diff(fit.elbos).min() > -1e-9 and fit.elbos[-1] > fit.elbos[0]
    assert fit.residual == pytest.approx(data.y - (fit.factors[0] * fit.factors[1]) @ data.x, abs=1e-9)


@either_side
def test_moments_are_those_of_the_approximation(rng, monkeypatch, n, m):
    """Given the large effects, the rest solves Henderson's equations, and is linear in them."""
    monkeypatch.setattr(variational, "_EXPECTED_COUNTS", np.array([5.0]))
    problem = awkward_problem(rng, n, m, causal=5)
    model = MixedModel(problem, 1)
    (state,) = variational._fit_grid(rotate(model), 1)
    noise, per_allele = (
        state.residual_variance * model.trait_scale**2,
        model.trait_scale * np.sqrt(problem.marker_scale),
    )
    large, variances = per_allele * state.factors[0] * state.factors[1], per_allele**2 * state.large_variances
    x = centred(problem)
    rest = replace(problem, y=np.column_stack([problem.y, x[problem.training]]))
    solved, covariance = solve_mixed_equations(rest, state.ratio * noise, noise * model.mean_weight)
    slopes = np.eye(m + 3)[:, 3:] - solved[:, 1:]
    mean, covariance = solved[:, 0] + slopes @ large, covariance + (slopes * variances) @ slopes.T

    fit = fit_variational(problem, 1)
    assert fit.beta == pytest.approx(mean[3:], abs=1e-5)
    assert fit.beta_sd == pytest.approx(np.sqrt(covariance.diagonal()[3:]), rel=1e-4)
    assert fit.genetic_value == pytest.approx(x @ mean[3:], abs=1e-5)
    assert fit.genetic_sd == pytest.approx(np.sqrt(((x @ covariance[3:, 3:]) * x).sum(1)), rel=1e-4)
    assert fit.predicted == pytest.approx(np.hstack([problem.design, x]) @ mean, abs=1e-4)
    assert fit.summary["sd"].tail(3).to_numpy() == pytest.approx(np.sqrt(covariance.diagonal()[:3]), rel=1e-4)


@either_side
@pytest.mark.parametrize("weighted", [False, True])
def test_genetic_variance_is_that_of_the_genetic_values(rng, n, m, weighted):
    """Even where covariates take up much of it, and weights are related to it."""
    problem = awkward_problem(rng, n, m, causal=5)
    x = centred(problem)
    design = np.column_stack([problem.design, x[:, -2:] + 0.1 * rng.normal(size=(n, 2)), x[:, 1:15]])
    weights = np.where(abs(x[problem.training, -3]) > 0.6, 0.3, 3.0) if weighted else None
    names = tuple(map(str, range(design.shape[1])))
    fit = fit_variational(replace(problem, design=design, design_names=names, weights=weights), 1)
    expected = (fit.genetic_value**2 + fit.genetic_sd**2)[problem.training].mean()
    assert summary_of(fit)["genetic_variance"]["estimate"] == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(("causal", "gain", "pge"), [(8, 0.1, (0.75, 1)), (1500, -0.02, (0, 0.4))])
def test_beats_blup_on_a_sparse_trait_and_matches_it_on_a_dense_one(causal, gain, pge):
    genotypes = simulate_genotypes(1000, 2000, 5)
    truth = simulate_trait(genotypes, Architecture(causal=causal, s=-1, unphenotyped=0.25, covariate_variance=0))
    y, genetic = truth.tables["pheno"]["trait"].to_numpy(), truth.tables["true_values"]["genetic_value"].to_numpy()
    varying = genotypes.take_samples(np.flatnonzero(~np.isnan(y))).variant_stats().variance > 0
    problem = make_problem(genotypes.take_variants(np.flatnonzero(varying)), y, standardise=True)
    fit = fit_variational(problem, 1)
    ours, blups = (np.corrcoef(one.genetic_value, genetic)[0, 1] for one in (fit, fit_blup(problem)))
    assert ours > blups + gain and not fit.failures
    summary = summary_of(fit)
    assert summary["pve"]["estimate"] == pytest.approx(0.5, abs=3 * summary["pve"]["sd"])
    assert pge[0] < summary["pge"]["estimate"] < pge[1]
    assert all(0 <= summary[name]["lower"] < summary[name]["upper"] <= 1 for name in ("h2", "pve", "pge", "pi"))


@pytest.mark.parametrize("differing", [0, 2])
def test_linked_markers_share_a_signal_as_in_enumeration(rng, differing):
    counts = random_counts(rng, 150, 11)
    counts[:, 1:3] = counts[:, :1]
    counts[:differing, 1], counts[-differing - 1 :, 2] = 1, 1
    problem = make_problem(make_genotypes(counts), 1.5 * counts[:, 0] + rng.normal(size=150))
    data = rotate(model := MixedModel(problem, 1))
    fit = maximise_bound(data, 0.05, np.arange(11))
    exact = enumerate_subsets(problem, model, fit)[1]
    shared, mean_field = (np.abs(pip - exact).max() for pip in (inclusion_probabilities(data, fit), fit.factors[0]))
    assert shared < min(0.1, 0.8 * mean_field)


@either_side
def test_unit_and_origin_change_nothing_else(rng, n, m):
    problem = awkward_problem(rng, n, m, causal=5)
    fit, moved = fit_variational(problem, 1), fit_variational(replace(problem, y=1e6 * problem.y - 1e9), 1)
    for name in ("beta", "beta_sd", "genetic_value", "genetic_sd"):
        assert getattr(moved, name) / 1e6 == pytest.approx(getattr(fit, name), abs=1e-5)
    assert moved.pip == pytest.approx(fit.pip, abs=1e-5)
    assert summary_of(moved)["h2"] == pytest.approx(summary_of(fit)["h2"], abs=1e-4)


def test_threads_change_no_bit(rng):
    problem = awkward_problem(rng, 700, 1100, causal=5)
    assert np.array_equal(numbers_of(fit_variational(problem, 1)), numbers_of(fit_variational(problem, 3)))


@pytest.mark.parametrize("m", [1, 2, 50, 400])
@pytest.mark.parametrize(("signal", "h2"), [(0, (0, 0.3)), (1e9, (0.99, 1))])
def test_no_signal_and_no_noise(rng, m, signal, h2):
    counts = random_counts(rng, 200, m)
    fit = fit_variational(make_problem(make_genotypes(counts), signal * counts[:, 0] + rng.normal(size=200)), 1)
    assert np.isfinite(numbers_of(fit)).all() and not fit.failures
    assert h2[0] < summary_of(fit)["h2"]["estimate"] <= h2[1]


def test_running_out_of_sweeps_is_a_failure(rng, monkeypatch):
    monkeypatch.setattr(lower_bound, "MAX_SWEEPS", 2)
    assert "--inference gibbs" in fit_variational(awkward_problem(rng, 100, 50), 1).failures[0]
