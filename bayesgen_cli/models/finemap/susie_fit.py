"""Fitting SuSiE by iterative Bayesian stepwise selection (Wang et al. 2020), which is coordinate ascent on the ELBO.

Effects are on the scale of z, with the likelihood exp((u'products - u'gram u / 2) / residual variance).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesgen_kernels.arrays import Floats

MAX_ITERATIONS = 200
_TOLERANCE = 1e-3
"""The fit has converged when the ELBO rises by less than this, as in susieR."""
_MAX_VARIANCE_STEPS = 50
_NEGLIGIBLE = 1e-9
"""A smaller change in an effect, on the scale of z, is left for a later update."""


@dataclass(frozen=True)
class SingleEffect:
    """The posterior of one effect, which lies at exactly one variant.

    `alpha` is each variant's probability of being that one. `mean`, `variance` and `log_bf` are conditional on that.
    `evidence` is the log Bayes factor of the whole effect.
    """

    alpha: Floats
    mean: Floats
    variance: Floats | float
    log_bf: Floats
    evidence: float


@dataclass(frozen=True)
class SumOfEffects:
    """A fitted SuSiE model."""

    effects: list[SingleEffect]
    """Only the effects whose prior variance is above 0 are listed."""
    elbo: float
    """This is the ELBO, a lower bound on the log of the evidence."""
    explained: float
    """This is u'gram u at the posterior mean."""
    iterations: int
    converged: bool


def _estimate_prior_variance(squares: Floats, diagonal: Floats | float, log_prior: Floats) -> float:
    """Return the largest prior variance at which a single effect's Bayes factor has a maximum, or 0 if it has none.

    `squares` are the variants' (x'r)² over the residual variance, and `diagonal` their x'x. Fisher scoring starts at
    the largest single-variant estimate, and descends.
    """
    variance = float(((squares / diagonal - 1) / diagonal).max())
    previous = previous_step = 0.0
    for _ in range(_MAX_VARIANCE_STEPS):
        if variance <= 0:
            return 0.0
        shrink = 1 / (1 + variance * diagonal)
        weights = squares * (shrink * variance / 2) + log_prior
        if isinstance(diagonal, float):
            np.exp(weights - weights.max(), out=weights)
            step = (weights @ squares / weights.sum() / diagonal - 1) / diagonal - variance
        else:
            weights = np.exp(weights - weights.max()) * np.sqrt(shrink) * shrink**2
            step = weights @ (squares - diagonal / shrink) / (weights @ diagonal**2)
        # The steps shrink geometrically, and a secant jumps to where they would end.
        slope = (step - previous_step) / (variance - previous) if previous else -1.0
        previous, previous_step = variance, step
        variance += step / -slope if slope < 0 else step
        if abs(variance - previous) < 1e-5 * (1 + previous):
            break
    return max(variance, 0.0)


def _single_effect(
    products: Floats,
    diagonal: Floats | float,
    residual_variance: float,
    log_prior: Floats,
    fixed_prior_variance: Floats | None,
) -> SingleEffect | None:
    """Fit the single-effect regression to the residual `products`. Return None if the effect is better left out."""
    squares = products * products / residual_variance
    prior_variance = (
        _estimate_prior_variance(squares, diagonal, log_prior)
        if fixed_prior_variance is None
        else fixed_prior_variance / residual_variance
    )
    if fixed_prior_variance is None and not prior_variance:
        return None
    posterior_variance = prior_variance / (1 + prior_variance * diagonal)
    log_bf = (squares * posterior_variance - np.log1p(prior_variance * diagonal)) / 2
    alpha = log_bf + log_prior
    log_max = alpha.max()
    total = np.exp(alpha - log_max, out=alpha).sum()
    evidence = float(log_max + math.log(total))
    if fixed_prior_variance is None and evidence <= 0:
        return None
    return SingleEffect(
        alpha / total, posterior_variance * products, posterior_variance * residual_variance, log_bf, evidence
    )


class _FittedValues:
    """Keeps gram times each effect's posterior mean. An effect that has found its variants changes only their rows."""

    def __init__(self, grams: Sequence[Floats], n_effects: int) -> None:
        ends = np.cumsum([len(gram) for gram in grams])
        self.blocks = [(slice(end - len(gram), end), gram) for gram, end in zip(grams, ends, strict=True)]
        self.means, self.gram_times_means = np.zeros((2, n_effects, ends[-1]))

    def move(self, number: int, mean: Floats) -> None:
        """Set the posterior mean of effect `number`, and update its product with gram."""
        for block, gram in self.blocks:
            new, stored, product = mean[block], self.means[number, block], self.gram_times_means[number, block]
            change = new - stored
            rows = np.flatnonzero(np.abs(change) > _NEGLIGIBLE)
            if 4 * rows.size > new.size:
                stored[:] = new
                product[:] = gram @ new if new.any() else 0
            else:
                stored[rows] = new[rows]
                product += change[rows] @ gram[rows]


def fit_single_effects(
    gram: Floats,
    products: Floats,
    log_prior: Floats,
    n_effects: int,
    prior_variance: Floats | None = None,
    n: float | None = None,
) -> SumOfEffects:
    """Fit up to `n_effects` single effects, given `gram`, which is variants by variants, and `products`.

    `log_prior` has each variant's log prior probability. `prior_variance` has one for each variant, or is None to
    estimate one for each effect. Given the sample size `n`, the residual variance is estimated, and otherwise it is 1.
    """
    regression = partial(_single_effect, log_prior=log_prior, fixed_prior_variance=prior_variance)
    return stepwise_selection([gram], products, regression, n_effects, n)


def stepwise_selection(
    grams: Sequence[Floats],
    products: Floats,
    regression: Callable[[Floats, Floats | float, float], SingleEffect | None],
    n_effects: int,
    n: float | None = None,
) -> SumOfEffects:
    """Refit each effect in turn to the residuals of the others, until the ELBO converges.

    `grams` are the blocks of a block-diagonal gram, one for each cohort. `regression` fits one effect, given the
    residual products, the diagonal of gram and the residual variance.
    """
    diagonal: Floats | float = np.maximum(np.concatenate([gram.diagonal() for gram in grams]), 1e-12)
    if np.ptp(diagonal) < 1e-9:
        diagonal = float(grams[0][0, 0])
    effects: list[SingleEffect | None] = [None] * n_effects
    fitted, residual_products = _FittedValues(grams, n_effects), products.copy()
    residual_variance, elbo = 1.0, -math.inf
    iterations, converged = 0, False
    while not converged and iterations < MAX_ITERATIONS:
        iterations += 1
        posterior_variance_term = kl_divergence = 0.0
        no_signal_left = False
        for number, previous_effect in enumerate(effects):
            if previous_effect is None and no_signal_left:
                continue
            residual_products += fitted.gram_times_means[number]
            effects[number] = effect = regression(residual_products, diagonal, residual_variance)
            no_signal_left = effect is None
            if effect is not None:
                mean = effect.alpha * effect.mean
                second_moment = float(effect.alpha @ (diagonal * (effect.variance + effect.mean**2)))
                expected_log_likelihood = (float(mean @ residual_products) - second_moment / 2) / residual_variance
                kl_divergence += expected_log_likelihood - effect.evidence
                fitted.move(number, mean)
                posterior_variance_term += second_moment - float(mean @ fitted.gram_times_means[number])
            else:
                fitted.means[number] = fitted.gram_times_means[number] = 0
            residual_products -= fitted.gram_times_means[number]
        total_mean = fitted.means.sum(axis=0)
        explained = float(total_mean @ (products - residual_products))
        expected_rss = (
            explained - 2 * float(total_mean @ products) + posterior_variance_term + (0 if n is None else n - 1)
        )
        previous_elbo = elbo
        elbo = -expected_rss / (2 * residual_variance) - kl_divergence - (n or 0) * math.log(residual_variance) / 2
        converged = elbo - previous_elbo < _TOLERANCE
        if n is not None and not converged:
            residual_variance = max(expected_rss / n, 1e-6)
    return SumOfEffects([effect for effect in effects if effect], elbo, explained, iterations, converged)
