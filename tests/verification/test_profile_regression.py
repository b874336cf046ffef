"""The profile sampler against all 4,140 partitions of 8 subjects, and its regression against quadrature."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, gammaln

from bayesgen_cli.data.profiles import Profiles, Response
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.profile import chain as chains
from bayesgen_cli.models.profile import selection
from bayesgen_cli.models.profile.api import profile_regression
from bayesgen_cli.models.profile.problem import ProfileProblem
from bayesgen_cli.models.profile.settings import ProfileSettings
from bayesgen_cli.models.profile.simulate import Planted, simulate_profiles

ANSWERS = {"a": "xxxxyyy-", "b": "xxy-zzzx", "c": "xxxyyyyy"}
OUTCOMES = {
    "binary": [1, 1, 1, np.nan, 0, 0, 0, 1],
    "quantitative": [2.1, 1.7, 2.5, np.nan, -1.0, 0.2, -0.6, 4.0],
    "count": [9, 14, 6, np.nan, 0, 1, 0, 3],
}
PAIRS = np.array(list(combinations(range(8), 2)))
THETA = np.linspace(-40, 40, 1601)
T_PRIOR = stats.t(7, scale=2.5)


def profiles_of(answers, **more):
    columns = [
        pl.Series(name, [None if cell == "-" else cell for cell in text], pl.Enum(sorted(set(text) - {"-"})))
        for name, text in answers.items()
    ]
    return Profiles("test", pl.Series([f"s{i}" for i in range(len(columns[0]))]), pl.DataFrame(columns), **more)


def likelihood(kind, y, effects, spread):
    """Subjects along the last axis. Effects are about the overall level, in SDs of a quantitative outcome."""
    mean = np.nanmean(y)
    if kind == "binary":
        found = stats.bernoulli.pmf(y, expit(effects + np.log(mean / (1 - mean)) + 0 * spread))
    elif kind == "count":
        found = stats.nbinom.pmf(y, spread, spread / (spread + mean * np.exp(effects)))
    else:
        found = stats.norm.pdf((y - mean) / np.nanstd(y), effects, np.sqrt(spread))
    return np.where(np.isnan(y), 1, found)


def spread_prior(kind):
    logs = np.linspace(-5, 8, 53) if kind != "binary" else np.zeros(1)
    density = stats.norm.pdf(logs, 1, 2) if kind == "count" else stats.invgamma.pdf(np.exp(logs), 2.5, scale=2.5)
    return np.exp(logs), density * (1 if kind == "count" else np.exp(logs))


def all_partitions():
    found = [[0]]
    for _ in range(7):
        found = [[*labels, label] for labels in found for label in range(max(labels) + 2)]
    return np.array(found)


def enumerated(kind, alpha, selecting):
    """The chance that each pair shares a cluster, the mean number of clusters, and each covariate's PIP."""
    labels, inside = all_partitions(), (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    subsets = (labels[:, None, :] == np.arange(8)[:, None]) @ (1 << np.arange(8))
    spreads, spread_weights = spread_prior(kind)
    each = likelihood(kind, np.array(OUTCOMES[kind]), THETA[:, None], spreads[:, None, None])
    outcome = np.exp(np.log(np.maximum(each, 1e-300)) @ inside.T).transpose(0, 2, 1) @ T_PRIOR.pdf(THETA) * 0.05
    outcome[:, 0] = 1
    weights = spread_weights @ outcome[:, subsets].prod(axis=2)
    grid, prior, unused = (selection.GRID, selection.PRIOR, []) if selecting else (np.ones(1), np.ones(1), [])
    for text in ANSWERS.values():
        counts = inside @ np.array([[cell == level for level in set(text) - {"-"}] for cell in text], int)
        size = counts.shape[1]
        own = np.exp(gammaln(counts + 1).sum(axis=1) + gammaln(size) - gammaln(counts.sum(axis=1) + size))
        overall = ((counts[-1] / counts[-1].sum()) ** counts).prod(axis=1)
        by_relevance = prior[:, None] * (np.outer(grid, own) + np.outer(1 - grid, overall))[:, subsets].prod(axis=2)
        weights *= by_relevance.sum(axis=0)
        unused.append(by_relevance[0] / by_relevance.sum(axis=0))
    count, alphas = labels.max(axis=1) + 1, np.linspace(0.005, 30, 3000) if alpha is None else np.array([alpha])
    of_alpha = stats.gamma.pdf(alphas, 2) * np.exp(gammaln(alphas) - gammaln(alphas + 8))
    weights *= (alphas ** np.arange(9)[:, None] @ of_alpha)[count]
    weights *= np.exp(gammaln(np.maximum(inside.sum(axis=1), 1)))[subsets].prod(axis=1)
    weights /= weights.sum()
    return weights @ (labels[:, PAIRS[:, 0]] == labels[:, PAIRS[:, 1]]), weights @ count, 1 - np.array(unused) @ weights


@pytest.mark.parametrize(
    ("kind", "alpha", "selecting", "moves"),
    [
        ("binary", 1.0, False, "both"),
        ("binary", None, True, "single"),
        ("quantitative", 0.5, False, "single"),
        ("quantitative", None, True, "split-merge"),
        ("count", 2.0, False, "split-merge"),
    ],
)
def test_co_clustering_is_that_of_all_partitions(monkeypatch, rng, kind, alpha, selecting, moves):
    if moves == "single":
        monkeypatch.setattr(chains, "_SPLITS_AND_MERGES", 0)
    elif moves == "split-merge":
        monkeypatch.setattr(chains, "_SPLITS_AND_MERGES", 12)
        monkeypatch.setattr(chains, "sweep", lambda *_: None)
    problem = ProfileProblem(profiles_of(ANSWERS), Response("y", kind, np.array(OUTCOMES[kind], float)))
    chain, seen, relevant = chains.ProfileChain(problem, ProfileSettings(selecting, alpha), rng), [], []
    for _ in range(14_000):
        chain.update()
        seen.append(chain.labels.copy())
        relevant.append(chain.relevance > 0)
    labels, (together, count, pips) = np.array(seen), enumerated(kind, alpha, selecting)
    np.testing.assert_allclose((labels[:, PAIRS[:, 0]] == labels[:, PAIRS[:, 1]]).mean(axis=0), together, atol=0.03)
    assert labels.max(axis=1).mean() + 1 == pytest.approx(count, abs=0.08)
    if selecting:
        np.testing.assert_allclose(np.mean(relevant, axis=0), pips, atol=0.03)


def test_the_reported_similarity_is_that_of_all_partitions():
    response = Response("y", "binary", np.array(OUTCOMES["binary"], float))
    settings, sampling = ProfileSettings(alpha=1.0, similarity=True), Sampling(chains=8, iterations=1100, burn_in=80)
    pairs = profile_regression(profiles_of(ANSWERS), response, settings, sampling).tables["pair_similarity"]
    np.testing.assert_allclose(pairs["similarity"], enumerated("binary", 1.0, False)[0], atol=0.05)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_effects_given_a_partition_are_those_of_quadrature(rng, kind):
    y, w = np.array(OUTCOMES[kind], float), np.array([6.0, 4, 8, 9, 0, -1, 2, 1])
    problem = ProfileProblem(profiles_of(ANSWERS, confounders={"w": w}), Response("y", kind, y))
    chain, draws = chains.ProfileChain(problem, ProfileSettings(), rng), []
    chain.labels[:] = labels = np.array([0, 0, 0, 0, 1, 1, 1, 1])
    chain.recount()
    for _ in range(8000):
        chain._update_effects()
        draws.append([*chain.theta[:2], chain.regression.beta[0], np.log(chain.regression.spread)])

    w = (w - w[~np.isnan(y)].mean()) / w[~np.isnan(y)].std()
    grid, (spreads, spread_weights) = np.linspace(-15, 15, 201), spread_prior(kind)
    each = likelihood(kind, y, grid[:, None, None] + grid[:, None] * w, spreads[:, None, None, None])
    first, second = (each[..., labels == k].prod(axis=3) * T_PRIOR.pdf(grid)[:, None] for k in (0, 1))
    margins = {axis: "s,b,sib,sjb->" + axis for axis in "ijbs"}
    for found, axis, values in zip(np.transpose(draws), margins, (grid, grid, grid, np.log(spreads)), strict=True):
        weights = np.einsum(margins[axis], spread_weights, T_PRIOR.pdf(grid), first, second, optimize=True)
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        assert found.mean() == pytest.approx(mean, abs=0.1 * sd) and found.std() == pytest.approx(sd, rel=0.1)


def test_a_simulated_outcome_has_its_stated_effects():
    data, truth = simulate_profiles(Planted(20_000, covariates=1, trait_type="quantitative")).tables.values()
    design = np.column_stack([np.ones(20_000), truth["theta"], data["age"] - 50])
    assert np.linalg.lstsq(design, data["outcome"])[0] / [1, 1, 0.03] == pytest.approx([0, 1, 1], abs=0.06)
