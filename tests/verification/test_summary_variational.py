"""The variational fit to summary statistics: against closed forms, the Gibbs sampler and the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from bayesgen_cli.data.annotations import Annotations, AnnotationValues
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.models.ld.mismatch import BlockLikelihood
from bayesgen_cli.models.polygenic.catalogue import MODELS, find_model
from bayesgen_cli.models.polygenic.gibbs.effect_chain import average_effects
from bayesgen_cli.models.polygenic.priors import tails
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.summary import variational
from bayesgen_cli.models.polygenic.summary.chain import chain_maker
from bayesgen_cli.models.polygenic.summary.packing import block_equations, join_equations
from bayesgen_cli.models.polygenic.summary.variational import LinkedMeans, fit_means
from bayesgen_cli.models.polygenic.variational import cavity, fit
from bayesgen_kernels.regression.mixture import Mixture
from bayesgen_kernels.regression.variational import Factors
from tests.ld_support import linked_counts, plain_r
from tests.support import quick_only

N = 20_000.0


def study(r, effects, rng):
    """The equations of standardised markers. `effects` has a row for each block, and all blocks have the LD `r`."""
    noise = rng.normal(size=effects.shape) @ np.linalg.cholesky(r + 1e-9 * np.eye(len(r))).T
    marginal = effects @ r + noise / np.sqrt(N)
    return join_equations(block_equations(BlockLikelihood(r, row, N, 0.0), np.ones(len(r))) for row in marginal)


def markers_of(size, annotations=None, freq=None):
    freq = np.linspace(0.05, 0.5, size) if freq is None else freq
    return Markers(np.ones(size), freq, np.ones(size, np.float32), 0.5, annotations)


def fitted(equations, model, markers=None, threads=1, **settings):
    markers = markers or markers_of(equations.marginal.size)
    return fit_means(equations, markers, find_model(model), Settings(**settings), threads, model)


def sparse_effects(rng, shape, share, chi2):
    return rng.normal(size=shape) * (rng.random(shape) < share) * np.sqrt(chi2 / N)


def tight_ld(rng, size=100):
    return plain_r(linked_counts(rng, 400, size, stickiness=0.97))


def accuracy(means, effects, r):
    found = means.reshape(effects.shape)
    return np.sum(found @ r * effects) / np.sqrt(np.sum(found @ r * found) * np.sum(effects @ r * effects))


def plain_posterior(rhs, squares, weights, variances):
    """Each normal observation's log evidence, and its effect's posterior mean."""
    shrinks = variances / (1 + squares[:, None] * variances)
    terms = np.log(weights) + (rhs[:, None] ** 2 * shrinks - np.log1p(squares[:, None] * variances)) / 2
    return logsumexp(terms, axis=1), rhs * (softmax(terms, axis=1) * shrinks).sum(axis=1)


def test_a_normal_prior_gives_ridge_regression_at_its_likeliest_variance(rng):
    r = plain_r(linked_counts(rng, 400, 100))
    equations = study(r, sparse_effects(rng, (20, 100), 1, 0.5), rng)
    data, approximation = fitted(equations, "blup")
    products, variance = equations.products[:2000].reshape(20, 100), approximation.prior.scale
    ridge = np.linalg.solve(N * r + np.eye(100) / variance, products.T).T
    assert np.linalg.norm(data.means - ridge.ravel()) < 0.02 * np.linalg.norm(ridge)
    grid = np.geomspace(0.1, 2, 200) / N
    likelihoods = [stats.multivariate_normal(cov=N * r + N * N * v * r @ r).logpdf(products).sum() for v in grid]
    assert variance == pytest.approx(grid[np.argmax(likelihoods)], rel=0.15)


def test_independent_markers_get_their_exact_posterior_at_the_parameters_mode(rng):
    freq = rng.uniform(0.02, 0.5, 8000)
    log_h = np.log(freq * (1 - freq)) - np.log(freq * (1 - freq)).mean()
    effects = sparse_effects(rng, 8000, 0.1, 8) * np.exp(-0.35 * log_h)
    equations = study(np.eye(50), effects.reshape(-1, 50), rng)
    data, approximation = fitted(equations, "bayess", markers_of(8000, freq=freq))
    prior, rhs = approximation.prior, equations.products[:8000].astype(float)

    def posterior(log_pi, log_variance, s):
        variances = np.exp(log_variance + s * log_h)[:, None] * [0, 1]
        return plain_posterior(rhs, np.full(8000, N), np.array([1 - np.exp(log_pi), np.exp(log_pi)]), variances)

    def minus_log_density(x):
        log_prior = x[0] + np.log1p(-np.exp(x[0])) + prior.log_variance_prior(np.exp(x[0] + x[1])) - x[2] ** 2 / 2
        return -posterior(*x)[0].sum() - log_prior

    found = np.log(prior.weights.overall[1]), np.log(prior.scale), prior.s
    mode = minimize(minus_log_density, [-2, -8, 0], method="L-BFGS-B", bounds=[(-5, -0.5), (-12, -5), (-2, 2)]).x
    np.testing.assert_allclose(found, mode, atol=0.02)
    _, means = posterior(*found)
    assert np.linalg.norm(data.means - means) < 0.01 * np.linalg.norm(means)


@pytest.mark.parametrize("share", [1, 0.3])
def test_each_sweep_raises_the_objective_until_every_factor_is_optimal(rng, share):
    """With all of x'x in the cavity, the objective is the evidence lower bound."""
    equations = study(tight_ld(rng), sparse_effects(rng, (3, 100), 0.04, 300), rng)
    data, ones = LinkedMeans(equations, 1), np.ones(300, np.float32)
    weights, variances = np.array([0.9, 0.08, 0.02]), np.array([0, 3, 300]) / N
    mixture = Mixture(variances.astype("f"), np.log(weights[:, None], dtype="f"), np.zeros(1, np.int32), ones, ones)
    factors = Factors(mixture, data.squares * np.float32(share), 0 * ones, np.float32(1), np.float32(0))
    objectives = []
    for _ in range(1500):
        data.sweep(factors)
        rhs, d = factors.cavity_rhs.astype(float), factors.cavity_squares.astype(float)
        log_evidence, means = plain_posterior(rhs, d, weights, variances)
        fit_term = means @ equations.products[:300] - means @ data.multiply(means.astype("f")) / 2
        objectives.append(fit_term + np.sum(log_evidence - rhs * means + d * means**2 / 2))
    assert np.diff(objectives).min() > -0.01 and objectives[-1] > objectives[0] + 10
    np.testing.assert_allclose(data.means, means, atol=1e-3 / np.sqrt(N))
    np.testing.assert_allclose(rhs, data.scores() + d * means, atol=0.02 * np.sqrt(N))


def test_probes_estimate_the_sums_over_neighbours(rng):
    r, values = plain_r(linked_counts(rng, 400, 100)), rng.random(100)
    data = LinkedMeans(study(r, np.zeros((200, 100)), rng), 1)
    sums = cavity.Cavity(data, True, 1).sum_over_neighbours(np.tile(values, 200).astype("f"))
    np.testing.assert_allclose(sums.reshape(200, 100).mean(axis=0), r**2 @ values - values, rtol=0.1)


@pytest.mark.parametrize(
    ("heavy", "effect"),
    [
        (tails.StudentTails(1, 5), stats.t(5, scale=0.6**0.5)),
        (tails.StudentTails(1, 2.5), stats.t(2.5, scale=0.2**0.5)),
        (tails.StudentTails(1, 200), stats.t(200, scale=0.99**0.5)),
        (tails.LaplaceTails(1), stats.laplace(scale=0.5**0.5)),
    ],
)
def test_the_quadrature_of_heavy_tails_has_their_density(heavy, effect):
    (nodes, weights), x = heavy.quadrature(), np.array([0.2, 0.5, 1, 2, 3])
    np.testing.assert_allclose(stats.norm.pdf(x[:, None], scale=np.sqrt(nodes)) @ weights, effect.pdf(x), rtol=0.05)


@pytest.mark.parametrize("model", quick_only(sorted(set(MODELS) - {"bayesrc"}), "bayescpi", "bayesrs", "lasso"))
def test_each_prior_predicts_nearly_as_well_as_its_gibbs_sampler(rng, model):
    r, effects = tight_ld(rng), sparse_effects(rng, (20, 100), 0.03, 10)
    equations = study(r, effects, rng)
    chain = chain_maker(find_model(model), equations, markers_of(2000), Settings())(rng)
    for iteration in range(500):
        chain.step(keep=iteration >= 150)
    data, approximation = fitted(equations, model)
    assert approximation.converged
    assert accuracy(data.means, effects, r) > accuracy(average_effects([chain])[0], effects, r) - 0.02


def test_the_correction_for_ld_beats_mean_field_inference(rng, monkeypatch):
    r, effects = tight_ld(rng), sparse_effects(rng, (80, 100), 0.1, 3)
    equations = study(r, effects, rng)
    corrected, approximation = fitted(equations, "bayescpi")
    monkeypatch.setattr(cavity, "_MIN_SHARE", 1)
    plain, plain_approximation = fitted(equations, "bayescpi")
    assert accuracy(corrected.means, effects, r) > accuracy(plain.means, effects, r) + 0.01
    assert plain_approximation.prior.weights.overall[1] < 0.05 < approximation.prior.weights.overall[1] < 0.2


@pytest.mark.parametrize("as_classes", [True, False])
def test_an_enriched_annotation_is_found_and_used(rng, as_classes):
    r, enriched = plain_r(linked_counts(rng, 400, 100)), rng.random(8000) < 0.1
    effects = sparse_effects(rng, (80, 100), np.where(enriched, 0.3, 0.005).reshape(80, 100), 6)
    equations = study(r, effects, rng)
    values = AnnotationValues.of([rng.normal(size=8000), enriched])
    notes = Annotations(
        None, ("other", "enriched"), *((enriched * 1, None) if as_classes else (None, values)), nothing_dropped()
    )
    data, approximation = fitted(equations, "bayesrc", markers_of(8000, notes))
    assert approximation.converged
    assert accuracy(data.means, effects, r) > accuracy(fitted(equations, "bayesr")[0].means, effects, r) + 0.02
    found = approximation.record["prior_parameters"]
    if as_classes:
        assert found["pi:enriched"] > 2 * found["pi:other"]
    else:
        assert abs(found["annotation:other"]) < 0.3 and found["annotation:enriched"] > 1


def test_the_residual_variance_is_estimated_from_whole_in_sample_ld(rng):
    counts = linked_counts(rng, 1000, 200)
    genetic = counts @ sparse_effects(rng, 200, 0.1, N)
    noise = rng.normal(size=1000) * genetic.std() / 2
    r = np.corrcoef(genetic + noise, counts.T)
    equations = replace(block_equations(BlockLikelihood(r[1:, 1:], r[0, 1:], 1000.0, 0.0), np.ones(200)), exact=True)
    data, _ = fitted(equations, "bayescpi")
    assert data.residual_variance == pytest.approx(noise.var() / (genetic + noise).var(), rel=0.03)


def test_threads_change_nothing(rng, monkeypatch):
    monkeypatch.setattr(variational, "_MARKERS_PER_TASK", 100)
    monkeypatch.setattr("bayesgen_cli.models.polygenic.variational.posterior._SPAN", 300)
    equations = study(tight_ld(rng, 37), sparse_effects(rng, (50, 37), 0.03, 10), rng)
    assert np.array_equal(*(fitted(equations, "bayesrs", threads=threads)[0].means for threads in (1, 3)))


def test_a_fit_that_is_cut_short_fails(rng, monkeypatch):
    monkeypatch.setattr(fit, "MAX_SWEEPS", 5)
    _, approximation = fitted(study(tight_ld(rng), sparse_effects(rng, (2, 100), 0.03, 10), rng), "bayesr")
    assert "had not converged" in approximation.failures[0]
