"""The pilot run, which finds the centre of the posterior.

The chains start there, and the normalising constant is expanded to second order about that point, the *anchor*. Each
round of the pilot runs a few iterations under the present expansion, and moves the anchor towards their mean.

The model gives a site's m binary marks the probability exp(theta't) / Z(theta), where t has a 1 for each *term* (a
mark, pair or triple) whose marks are all present. A site's *state* has a bit for each mark, and `counts` is t summed
over the n sites. The expansion is n log Z ≈ slope'theta + theta' curvature theta / 2, and its `precision` adds the
prior's to the curvature. With read counts the states are latent, and each mark has negative binomial *emission*
parameters.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayesgen_cli.base.progress import progress
from bayesgen_cli.models.histone.collapsed import CollapsedPosterior
from bayesgen_cli.models.histone.constant import ExactConstant, Expansion, MonteCarloConstant, NormalisingConstant
from bayesgen_cli.models.histone.field import Field, NormalApproximation
from bayesgen_cli.models.histone.graph_priors import BetaBernoulli
from bayesgen_cli.models.histone.latent import CountStates, LatentStates, MissingCalls, fit_single_mark
from bayesgen_cli.models.histone.observed import Observed
from bayesgen_cli.models.histone.settings import NetworkSettings
from bayesgen_cli.models.histone.terms import INTERCEPT_SD, Terms
from bayesgen_kernels.arrays import Floats, Ints

_MAX_ROUNDS = 40
"""The pilot gives up after this many rounds."""
_MAX_NEAR_ROUNDS = 10
"""The pilot ends after so many rounds in a row near the centre, whose anchors are then averaged."""
_NEAR_CENTRE = 8.0
"""An anchor is near the centre below this squared distance, in posterior SDs for each term."""
_AT_CENTRE = 0.3
"""Below this squared distance, two rounds near the centre are enough."""
_ITERATIONS = 12
"""The iterations in one round, of which the second half are used."""
_REGRESSION_SITES = 200_000
"""The pseudo-likelihood fit is only a start, and uses at most so many sites."""
_MAX_STEP = 1.0
"""Far from the centre, a round moves no coefficient of the anchor by more than this."""
_MAX_HALVINGS = 10
_TRUST_RADIUS = 0.03
"""The expansion is trusted up to this value of twice the Kullback-Leibler divergence from the anchor, per site."""


@dataclass(frozen=True)
class PilotFit:
    """What all chains start from. `converged` says whether the pilot converged."""

    observed: Observed
    constant: NormalisingConstant
    expansion: Expansion
    fixed_counts: Floats
    """For each term, the number of fully observed sites at which all of its marks are present."""
    latent: LatentStates
    collapsed: CollapsedPosterior | None
    """The move with all states summed out, or None if it is not needed."""
    converged: bool


def _pseudo_likelihood_fit(states: Ints, terms: Terms) -> Floats:
    """Regress each mark on the others, and give each edge with |z| ≥ 2.5 the mean of its two coefficients.

    The regressions are logistic, over the distinct states with their counts as weights. In mark i's, its own column is
    replaced by 1s for the intercept. The intercepts are refitted once the weak edges are set to 0.
    """
    m = terms.n_marks
    patterns, weights = np.unique(states, return_counts=True)
    present = (patterns[:, None] >> np.arange(m) & 1).astype(float)

    def regress(y: Floats, x: Floats, offset: Floats | float, sd: Floats) -> tuple[Floats, Floats]:
        """Fit a logistic regression with normal priors of SD `sd`, and give its coefficients and z-scores."""
        beta = np.zeros(x.shape[1])
        for _ in range(30):
            probability = expit(offset + x @ beta)
            scaled = x * np.sqrt(weights * probability * (1 - probability))[:, None]
            covariance = np.linalg.inv(scaled.T @ scaled + np.diag(sd**-2.0))
            step = covariance @ (x.T @ (weights * (y - probability)) - beta / sd**2)
            beta += step / max(1, np.abs(step).max() / 2)
            if np.abs(step).max() < 0.05:
                break
        return beta, beta / np.sqrt(covariance.diagonal())

    diagonal, sd = np.eye(m, dtype=bool), terms.sd[-1]
    fits = [
        regress(present[:, i], np.where(diagonal[i], 1, present), 0, np.where(diagonal[i], INTERCEPT_SD, sd))
        for i in range(m)
    ]
    beta, z = ((part + part.T) / 2 for part in map(np.array, zip(*fits, strict=True)))
    intercepts = beta.diagonal()
    beta = np.where(diagonal | (np.abs(z) < 2.5), 0, beta)
    theta = np.zeros(terms.size)
    theta[terms.pairs] = beta[np.triu_indices(m, 1)]
    for i in range(m):
        offset = intercepts[i] + present @ beta[i]
        theta[i] = intercepts[i] + regress(present[:, i], np.ones((len(present), 1)), offset, terms.sd[:1])[0][0]
    return theta


def _towards(
    constant: NormalisingConstant, anchor: Floats, target: Floats, counts: Floats, rng: np.random.Generator
) -> Floats:
    """Step from `anchor` towards `target`, halving the step while the gradient shows that it overshoots.

    That happens when the step tips most sites into having every mark. The test uses gradients, since the Monte Carlo
    constant gives no likelihood.
    """
    step, prior = target - anchor, constant.terms.prior_precision

    def slope(theta: Floats) -> float:
        """Give the log posterior's slope along the step. The gradient is counts - n E[t] - prior @ theta."""
        return float(step @ (counts - constant.n_sites * constant.rough_mean(theta, rng) - prior @ theta))

    floor = -abs(slope(anchor)) / 2 - 2 * np.count_nonzero(step)  # Noise, and dropping terms, may cost a little.
    candidates = (anchor + step / 2**halvings for halvings in range(_MAX_HALVINGS))
    return next((theta for theta in candidates if slope(theta) > floor), anchor)


def _next_anchor(
    constant: NormalisingConstant, field: Field, latent: LatentStates, fixed_counts: Floats
) -> tuple[Floats, float]:
    """Run a few iterations, and give the next anchor and the present one's squared distance from the centre.

    The centre is the mode of the expanded posterior at the mean counts, on the terms that were in the graph in at least
    half of the iterations used. The distance is a squared Mahalanobis distance, divided by the number of those terms.
    """
    terms, expansion, rng = field.terms, field.expansion, field.rng
    prior = BetaBernoulli(np.zeros(terms.pairs.stop - terms.n_marks, bool))
    term_counts = []
    included = []

    def distance(theta: Floats) -> float:
        return float((theta - expansion.anchor) @ expansion.precision @ (theta - expansion.anchor))

    for _ in range(_ITERATIONS):
        term_counts.append(fixed_counts + latent.count(terms.members))
        field.update(term_counts[-1], prior.update(field.active[terms.pairs], rng))
        # Far out, the expansion means nothing, and states drawn from it would mislead the next round.
        if distance(field.theta) < _TRUST_RADIUS * constant.n_sites + 2 * _NEAR_CENTRE * field.active.sum():
            latent.update(field, term_counts[-1].copy(), climbing=True)
        included.append(field.active.copy())
    counts = np.mean(term_counts[_ITERATIONS // 2 :], axis=0)
    normal = NormalApproximation(expansion, np.mean(included[_ITERATIONS // 2 :], axis=0) >= 0.5)
    target = np.zeros(terms.size)
    target[normal.terms] = normal.covariance @ (counts - expansion.slope)[normal.terms]
    squared_distance = distance(target) / normal.terms.size
    if squared_distance < _NEAR_CENTRE:
        return target, squared_distance
    change = target - expansion.anchor
    target = expansion.anchor + change / max(1, np.abs(change).max() / _MAX_STEP)
    return _towards(constant, expansion.anchor, target, counts, rng), squared_distance


def find_start(
    observed: Observed, settings: NetworkSettings, triples: list[tuple[int, ...]], rng: np.random.Generator
) -> PilotFit:
    """Start from the pseudo-likelihood fit, and repeat short runs, each about the last one's mean, to convergence.

    With read counts and few enough marks, the mode is found directly instead, with the latent states summed out.
    """
    m = len(observed.values)
    emission, log_odds = map(np.array, zip(*(fit_single_mark(observed, mark) for mark in range(m)), strict=True))
    terms = Terms(expit(log_odds) * (settings.form == "centred"), settings.prior_sd, triples)
    n_latent = observed.codes.shape[1]
    latent = (
        MissingCalls(observed, rng)
        if observed.binary
        else CountStates(observed, np.zeros(n_latent, np.int64), emission, rng)
    )
    for mark in range(m):
        # Draw the first latent states as if the marks were independent.
        latent.draw(mark, np.zeros(1, np.int64), log_odds[mark : mark + 1])
    states = np.concatenate([observed.fixed, latent.sites()])
    n = observed.n_sites
    constant = (
        ExactConstant(terms, n) if settings.is_exact(m) else MonteCarloConstant(terms, n, states, n_latent > 0, rng)
    )
    fixed_counts = terms.count(observed.fixed)
    independent_theta = np.append(log_odds, np.zeros(terms.size - m))
    theta = _pseudo_likelihood_fit(states[:: -(-n // _REGRESSION_SITES)], terms)
    theta = _towards(constant, independent_theta, theta, terms.count(states), rng)

    collapsed = CollapsedPosterior(observed, terms) if constant.n_states and not observed.binary else None
    if collapsed and collapsed.affordable:
        emission, theta = collapsed.find_mode(emission, theta)
        states = collapsed.draw(emission, theta, rng)
        expansion = constant.expand(theta, rng)
        needed = collapsed if collapsed.is_needed(expansion.precision) else None
        return PilotFit(
            observed, constant, expansion, fixed_counts, CountStates(observed, states, emission, rng), needed, True
        )

    near_anchors: list[Floats] = []
    with progress("Finding the posterior's centre, rounds") as update:
        for done in range(_MAX_ROUNDS):
            field = Field(constant, constant.expand(theta, rng), rng)
            theta, squared_distance = _next_anchor(constant, field, latent, fixed_counts)
            near_anchors = [*near_anchors, theta] if squared_distance < _NEAR_CENTRE else []
            update(done + 1, _MAX_ROUNDS)
            if len(near_anchors) == _MAX_NEAR_ROUNDS or (len(near_anchors) >= 2 and squared_distance < _AT_CENTRE):
                break
    if near_anchors and n_latent:  # The anchors wander with the states.
        theta = np.mean(near_anchors[len(near_anchors) // 3 :], axis=0)
    expansion = constant.expand(theta, rng, final=True)
    return PilotFit(observed, constant, expansion, fixed_counts, latent, None, len(near_anchors) >= 2)
