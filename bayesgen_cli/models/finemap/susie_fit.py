"""Fitting SuSiE by iterative Bayesian stepwise selection (Wang et al. 2020), which is coordinate ascent on the ELBO.

Effects are on the scale of z, with the likelihood exp((u'products - u'gram u / 2) / residual variance).
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Floats

MOST_ITERATIONS = 200
_TOLERANCE = 1e-3
"""The fit has converged when the ELBO rises by less than this, as in susieR."""
_MOST_VARIANCE_STEPS = 50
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
    bound: float
    """This is the ELBO, a lower bound on the log of the evidence."""
    explained: float
    """This is u'gram u at the posterior mean."""
    iterations: int
    converged: bool


def _best_variance(squares: Floats, diagonal: Floats | float, log_prior: Floats) -> float:
    """Return the largest prior variance at which a single effect's evidence has a peak, or 0.

    Fisher scoring falls to it from above.
    """
    variance = float(((squares / diagonal - 1) / diagonal).max())
    before = step_before = 0.0
    for _ in range(_MOST_VARIANCE_STEPS):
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
        slope = (step - step_before) / (variance - before) if before else -1.0
        before, step_before = variance, step
        variance += step / -slope if slope < 0 else step
        if abs(variance - before) < 1e-5 * (1 + before):
            break
    return max(variance, 0.0)


def _single_effect(
    products: Floats, diagonal: Floats | float, residual_variance: float, log_prior: Floats, fixed: Floats | None
) -> SingleEffect | None:
    """Fit the single-effect regression to the residual `products`. Return None if the effect is better left out."""
    squares = products * products / residual_variance
    prior = _best_variance(squares, diagonal, log_prior) if fixed is None else fixed / residual_variance
    if fixed is None and not prior:
        return None
    kept = prior / (1 + prior * diagonal)
    log_bf = (squares * kept - np.log1p(prior * diagonal)) / 2
    alpha = log_bf + log_prior
    top = alpha.max()
    total = np.exp(alpha - top, out=alpha).sum()
    evidence = float(top + math.log(total))
    if fixed is None and evidence <= 0:
        return None
    return SingleEffect(alpha / total, kept * products, kept * residual_variance, log_bf, evidence)


class _FittedValues:
    """Keeps gram times each effect's posterior mean. An effect that has found its variants changes only their rows."""

    def __init__(self, gram: Floats, count: int) -> None:
        self.gram = gram
        self.means, self.of_each = np.zeros((2, count, len(gram)))

    def move(self, number: int, mean: Floats) -> None:
        """Set the posterior mean of effect `number`, and update its product with gram."""
        change = mean - self.means[number]
        rows = np.flatnonzero(np.abs(change) > _NEGLIGIBLE)
        if 4 * rows.size > mean.size:
            self.means[number], self.of_each[number] = mean, self.gram @ mean if mean.any() else 0
        else:
            self.means[number, rows] = mean[rows]
            self.of_each[number] += change[rows] @ self.gram[rows]


def fit_single_effects(
    gram: Floats, products: Floats, log_prior: Floats, count: int, fixed: Floats | None = None, n: float | None = None
) -> SumOfEffects:
    """Fit up to `count` single effects, given `gram`, which is variants by variants, and `products`.

    `log_prior` has each variant's log prior probability. `fixed` has its prior variance, which is otherwise estimated
    for each effect. Given the sample size `n`, the residual variance is estimated too, and otherwise it is 1.
    """
    diagonal: Floats | float = np.maximum(gram.diagonal(), 1e-12)
    if np.ptp(diagonal) < 1e-9:
        diagonal = float(gram[0, 0])
    effects: list[SingleEffect | None] = [None] * count
    fitted, left = _FittedValues(gram, count), products.copy()
    residual_variance, bound, iterations, converged = 1.0, -math.inf, 0, False
    while not converged and iterations < MOST_ITERATIONS:
        iterations += 1
        spread = divergence = 0.0
        nothing_left = False
        for number, before in enumerate(effects):
            if before is None and nothing_left:
                continue
            left += fitted.of_each[number]
            effects[number] = effect = _single_effect(left, diagonal, residual_variance, log_prior, fixed)
            nothing_left = effect is None
            if effect is not None:
                mean = effect.alpha * effect.mean
                second = float(effect.alpha @ (diagonal * (effect.variance + effect.mean**2)))
                divergence += (float(mean @ left) - second / 2) / residual_variance - effect.evidence
                fitted.move(number, mean)
                spread += second - float(mean @ fitted.of_each[number])
            else:
                fitted.means[number] = fitted.of_each[number] = 0
            left -= fitted.of_each[number]
        total = fitted.means.sum(axis=0)
        explained = float(total @ (products - left))
        squares = explained - 2 * float(total @ products) + spread + (0 if n is None else n - 1)
        previous, bound = (
            bound,
            -squares / (2 * residual_variance) - divergence - (n or 0) * math.log(residual_variance) / 2,
        )
        converged = bound - previous < _TOLERANCE
        if n is not None and not converged:
            residual_variance = max(squares / n, 1e-6)
    return SumOfEffects([effect for effect in effects if effect], bound, explained, iterations, converged)
