"""The pieces of the sweep over LD, each alone: in a whole chain, the other moves would hide a fault in one."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from scipy.linalg import block_diag

from bayesgen_cli.models.ld.mismatch import BlockLikelihood
from bayesgen_cli.models.ld.tags import Tagging
from bayesgen_cli.models.polygenic.summary.likelihood import LinkedRegression
from bayesgen_cli.models.polygenic.summary.packing import block_equations, join_equations
from bayesgen_cli.models.polygenic.summary.splitting import Fold
from bayesgen_kernels.regression.mixture import Mixture, make_conditionals
from tests.ld_support import linked_counts, plain_r, tag_loadings

SIZES, N, KEPT = (5, 1, 19, 4), 40.0, 0.8
M = sum(SIZES)


@pytest.fixture(params=["whole", "tagged"])
def case(rng, request):
    """The data, its X'X and its X'y. `KEPT` of each variant's variance is seen, as with an outside panel."""
    parts, grams, products = [], [], []
    for size in SIZES:
        r, marginal = np.atleast_2d(plain_r(linked_counts(rng, 200, size, stickiness=0.7))), rng.normal(size=size) / 6
        tagging = Tagging.of(r, 200, None, np.ones(size), 0.4) if request.param == "tagged" else None
        tags, loadings = (tagging.tags, tag_loadings(tagging)) if tagging else (np.arange(size), np.eye(size))
        likelihood = BlockLikelihood(KEPT * r[np.ix_(tags, tags)], marginal[tags], N, 0.0)
        parts.append(block_equations(likelihood, np.ones(size), tagging=tagging))
        grams.append(loadings @ likelihood.gram @ loadings.T)
        products.append(loadings @ likelihood.products)
    equations = join_equations(parts)
    assert request.param == "whole" or equations.blocks.tags.bounds[-1] < 0.8 * M
    return LinkedRegression(equations, 0.5, rng), N * block_diag(*grams), N * np.concatenate(products)


def mixture_of(variances, shares):
    log_shares = np.log(shares, dtype=np.float32)[:, None]
    return Mixture(np.array(variances), log_shares, np.zeros(M, np.int32), *np.ones((2, M), np.float32))


@pytest.mark.parametrize("backwards", [False, True])
def test_a_sweep_gives_each_marker_its_field_in_turn(case, rng, backwards):
    (data, gram, products), conditionals = case, make_conditionals(2, M)
    for _ in range(3):
        before = data.effects.copy()
        data.sweep(mixture_of([0, 0.05], [0.5, 0.5]), conditionals, rng, backwards)
    earlier, later = (data.effects, before)[:: -1 if backwards else 1]
    fields = products - np.tril(gram, -1) @ earlier - np.triu(gram, 1) @ later
    np.testing.assert_allclose(conditionals[-1][:M], fields, atol=1e-3)
    np.testing.assert_allclose(data.scores[:M], products - gram @ data.effects, atol=1e-3)


def test_a_lone_marker_is_in_each_component_as_often_as_its_evidence_says(case, rng):
    (data, gram, _), conditionals, lone, seen = case, make_conditionals(3, M), SIZES[0], np.zeros(3)
    data.residual_variance, data.scores[lone] = 3.0, 20
    variances, shares = np.array([0, 0.03, 1]), np.array([0.5, 0.3, 0.2])
    for _ in range(4000):
        data.sweep(mixture_of(variances, shares), conditionals, rng)
        seen[data.components[lone]] += 1
    evidence = shares * stats.norm.pdf(20, scale=np.sqrt(3 * gram[lone, lone] + variances * gram[lone, lone] ** 2))
    assert seen / 4000 == pytest.approx(evidence / evidence.sum(), abs=0.03)


def test_a_refused_leap_leaves_the_scores_as_they_were(case, rng):
    (data, gram, products), mixture = case, mixture_of([0, 0.05], [0.5, 0.5])
    prior = SimpleNamespace(shift=lambda _direction, _distance: -np.inf, mixture=lambda: mixture)
    shift, conditionals = data.propose_shift(prior, 0, 1.0), make_conditionals(2, M)
    data.sweep(prior.mixture(), conditionals, rng)
    assert data.judge_shift(shift, prior, conditionals, rng) == 0
    np.testing.assert_allclose(data.scores[:M], products - gram @ data.effects, atol=1e-3)


def test_an_effect_moves_within_its_block_as_often_as_it_should(case, rng):
    (data, gram, products), mixture, block, size = case, mixture_of([0, 0.05], [0.9, 0.1]), slice(6, 25), 0.2
    data.effects[6], data.components[6], data.residual_variance, mixture.local[6] = size, 1, 2.0, 2
    data.rebuild()
    seen = np.zeros((2, M))
    for _ in range(5000):
        data.relocate(data.effects, mixture, rng)
        (place,) = np.flatnonzero(data.effects)
        seen[int(data.effects[place] < 0), place] += 1
        assert mixture.local[place] == 2
    np.testing.assert_allclose(data.scores[:M], products - gram @ data.effects, atol=0.01)
    expected = 5000 * special.softmax(np.outer([size, -size], products[block]) / 2)
    assert seen[:, block].sum() == 5000 and stats.chisquare(seen[:, block].ravel(), expected.ravel()).pvalue > 1e-4


def test_a_stretch_draws_the_size_of_the_effects_from_their_likelihood(case, rng):
    (data, gram, products), sizes = case, []
    data.effects[:] = direction = products / 200
    data.rebuild()
    for _ in range(2000):
        factor, _ = data.rescale(data.effects.copy(), lambda log_factor: log_factor, rng)
        sizes.append(factor * (sizes[-1] if sizes else 1))
    precision = direction @ gram @ direction
    centre, sd = direction @ products / precision, precision**-0.5
    expected = stats.truncnorm(-centre / sd, np.inf, centre, sd)
    assert (np.mean(sizes), np.std(sizes)) == pytest.approx((expected.mean(), expected.std()), rel=0.08)


def test_h2_and_accuracy_do_not_depend_on_how_far_the_panel_is_trusted(rng):
    r = plain_r(linked_counts(rng, 200, M, stickiness=0.7))
    effects = rng.normal(size=M) / 10
    for trust in (1.0, 0.25):
        likelihood = BlockLikelihood(trust * r, trust * r @ effects, N, 0.0)
        equations = block_equations(likelihood, np.ones(M), marginal=r @ effects)
        for study in (equations, equations.for_share(0.5)):
            data = LinkedRegression(study, 0.5, rng)
            data.effects[:] = effects
            data.rebuild()
            assert data._heritability() == pytest.approx(effects @ r @ effects, rel=1e-4)
        noiseless = Fold(equations, equations.products, equations)
        assert noiseless.accuracy(effects / 3) == pytest.approx((effects @ r @ effects) ** 0.5, rel=1e-4)
