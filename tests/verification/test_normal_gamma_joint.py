"""Geweke's test: a chain that alternates the sampler with fresh data must keep the prior."""

from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bayesgen_cli.inference.diagnostics import effective_size
from bayesgen_cli.models.finemap.normal_gamma.chain import NormalGammaChain, NormalGammaModel
from bayesgen_cli.models.finemap.normal_gamma.groups import group_by_score, one_group
from bayesgen_cli.models.finemap.normal_gamma.likelihoods import LinearLikelihood, NormalLikelihood
from bayesgen_cli.models.finemap.normal_gamma.logistic import expand
from bayesgen_kernels.normal_gamma.prior import add_memberships
from bayesgen_kernels.normal_gamma.variances import relocate

N, M, SIGNALS, STEPS = 12, 6, 1.5, 30_000
GROUPS = {"ng": one_group(M), "ngfs": group_by_score(np.array([0.9, 0.1, np.nan, 0.1, 0.1, np.nan]), (0.5,))}


class Summary:
    def __init__(self, rng):
        self.rng, self.design = rng, np.column_stack([np.ones(N), rng.normal(size=N)])
        self.x = rng.normal(size=(N, M)) * rng.uniform(0.4, 0.9, M)
        self.x[:, 1], self.x[:, 2] = self.x[:, 0], 0.2 * self.x[:, 2] - self.x[:, 3]

    def prior(self, size):
        """Of the likelihood's own parameter."""
        return self.rng.normal(size=size)

    def own(self, chain):
        return self.rng.normal()

    def observe(self, effects, chain=None):
        return NormalLikelihood(self.x.T @ self.x, self.x.T @ (self.x @ effects + self.rng.normal(size=N)))


class Quantitative(Summary):
    def prior(self, size):
        return np.log(self.rng.gamma(3, 1 / 2, size))

    def own(self, chain):
        return np.log(chain.precision)

    def observe(self, effects, chain=None):
        y = self.x @ effects + self.rng.normal(size=N) / np.sqrt(chain.precision if chain else 1)
        return LinearLikelihood(self.x.T @ self.x, self.x.T @ y, y @ y, N, 3.0, 2.0)


class CaseControl(Summary):
    """Expanded about arbitrary log odds, so that the correction has much to do. Separation is common."""

    def __init__(self, rng):
        super().__init__(rng)
        self.x, self.about, self.fixed = 2.5 * self.x, rng.normal(size=N), np.zeros(2)
        self.solver = np.linalg.pinv(self.design)

    def _fixed(self, likelihood, effects, nuisance):
        shift = np.concatenate([effects, nuisance]) @ likelihood.columns + likelihood.expansion[3]
        return self.solver @ (self.about + shift - self.x @ effects)

    def own(self, chain):
        self.fixed = self._fixed(self.likelihood, chain.effects, chain.nuisance)
        return self.fixed[1]

    def observe(self, effects, chain=None):
        y = self.rng.random(N) < expit(self.design @ self.fixed + self.x @ effects)
        columns = np.vstack([self.x.T, self.design.T]).astype(np.float32, order="C")
        self.likelihood = expand(columns, y, self.design, self.about, 1.0)
        if chain:
            gap = self.fixed - self._fixed(self.likelihood, effects, np.zeros(2))
            chain.nuisance[:] = np.linalg.solve(self.solver @ columns[M:].T, gap)
        return self.likelihood


def statistics(hyper, variances, effects, own, memberships, floor):
    seen, squares = variances > 0, effects**2 / np.maximum(variances, floor)
    sizes = np.column_stack([np.log(hyper), np.log(variances + floor), np.log(effects**2 + floor), own])
    pairs = [seen[:, 0] & seen[:, 1], np.tanh(effects[:, 0] * effects[:, 1]), np.tanh(effects[:, 2] * effects[:, 3])]
    pairs += [seen.sum(axis=1) * np.log(hyper[:, 0]), (variances / hyper[:, -1:]).sum(axis=1), squares.sum(axis=1)]
    return np.column_stack([sizes, sizes**2, seen, np.tanh(effects), *pairs, memberships, memberships * seen[:, 2]])


def from_prior(rng, groups, data, floor, size=200_000):
    """The untruncated model, with each variant's group drawn."""
    if groups.cuts:
        # Weights of 1/9 and 1, for three quarters and one quarter of the variants.
        means, high = SIGNALS * np.array([1 / 9, 1]) / (M / 3), rng.random((size, M)) < [1, 0, 0.25, 0, 0, 0.25]
    else:
        means, high = [SIGNALS / M], np.zeros((size, M), bool)
    shapes, scale = rng.exponential(means, (size, len(means))), 1 / rng.gamma(2, size=(size, 1))
    variances = rng.gamma(np.take_along_axis(shapes, high.astype(int), 1), scale)
    variances[variances < floor] = 0
    effects = rng.normal(size=(size, M)) * np.sqrt(variances)
    return statistics(np.hstack([shapes, scale]), variances, effects, data.prior(size), 1.0 * high[:, 2], floor)


@pytest.mark.parametrize("prior", GROUPS)
@pytest.mark.parametrize("kind", [Summary, Quantitative, CaseControl])
def test_the_sampler_keeps_the_joint_distribution(rng, prior, kind):
    data, groups = kind(rng), GROUPS[prior]
    first = data.observe(np.zeros(M))
    # A high floor, so that it matters how the variances under it are counted.
    model = NormalGammaModel(replace(first, gram=np.eye(M)), groups, SIGNALS, 1.0, list("abcdef"))
    chain, rows = NormalGammaChain(model, rng), []
    for _ in range(STEPS):
        data.observe(chain.effects, chain).advance(chain)
        totals = np.zeros((groups.numbers.size, M))
        add_memberships(chain.hyper, chain.variances, groups.group_priors[-1], model.floor, totals)
        rows.append(
            (chain.hyper.copy(), chain.variances.copy(), chain.effects.copy(), data.own(chain), totals[1:, 2].sum())
        )
    sampled = statistics(*map(np.array, zip(*rows[200:], strict=True)), model.floor)
    forward = from_prior(rng, groups, data, model.floor)
    sampled, forward = (values[:, forward.std(axis=0) > 0] for values in (sampled, forward))
    sizes = np.array([effective_size(column[None]) for column in sampled.T])
    batches = sampled[: len(sampled) // 50 * 50].reshape(50, -1, sampled.shape[1]).mean(axis=1)
    z = (sampled.mean(axis=0) - forward.mean(axis=0)) / np.sqrt(
        batches.var(axis=0) / 49 + forward.var(axis=0) / 200_000
    )
    assert sizes.min() > 200
    assert np.abs(z).max() < 4.2, z.round(1)


def test_relocation_alone_visits_each_placing_as_often_as_it_should(rng):
    """The other moves would hide a fault in it. The last two variances are too small to move."""
    x = rng.normal(size=(9, 7)) + rng.normal(size=(9, 1))
    y, sizes, hyper, floor = x[:, 0] + rng.normal(size=9), [0.3, 0.6, 2.0], np.array([0.1, 0.4, 1.0]), 1e-3
    kinds, shares = np.array([0, 1, 2, 0, 1, 0, 0]), np.array([[1, 0], [0, 1], [0.5, 0.5]])

    def placed(places):
        variances = np.array([0, 0, 0, 0, 0, 0.05, 0.1])
        variances[list(places)] = sizes
        return variances

    def density(variances):
        each = np.where(
            variances > 0, stats.gamma.pdf(variances, hyper[:2, None]), stats.gamma.cdf(floor, hyper[:2, None])
        )
        evidence = stats.multivariate_normal.pdf(y, cov=x * variances @ x.T + np.eye(9) / 0.7)
        return evidence * (shares[kinds].T * each).sum(axis=0).prod()

    states = [placed(places) for places in permutations(range(5), 3)]
    expected, variances, seen = np.array(list(map(density, states))), states[0].copy(), Counter()
    for _ in range(40_000):
        relocate(rng, variances, x.T @ x, x.T @ y, 0.7, hyper, kinds, shares, floor)
        seen[variances.tobytes()] += 1
    found = np.array([seen[state.tobytes()] for state in states]) / 40_000
    assert np.abs(found - expected / expected.sum()).sum() < 0.04
