"""SuSiE's fit: a sum of effects, each at one unknown variant, by coordinate ascent on the evidence's lower bound.

Effects are on the scale of z, with the likelihood exp((u'products - u'gram u / 2) / residual variance).
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Floats

MOST_ITERATIONS = 200
_TOLERANCE = 1e-3
_MOST_VARIANCE_STEPS = 50
_NEGLIGIBLE = 1e-9
"""A change in an effect that can be left for later, on the scale of z."""


@dataclass(frozen=True)
class Effect:
    """Per variant: the chance that the effect is there, and if it is, its posterior and its log Bayes factor."""

    alpha: Floats
    mean: Floats
    variance: Floats | float
    log_bf: Floats
    evidence: float


@dataclass(frozen=True)
class SumOfEffects:
    effects: list[Effect]
    """Those whose prior variance is not 0."""
    bound: float
    """On the log of the evidence."""
    explained: float
    """u'gram u."""
    iterations: int
    converged: bool


def _best_variance(squares: Floats, diagonal: Floats | float, log_prior: Floats) -> float:
    """The largest prior variance at which the evidence has a peak, or 0. Fisher scoring falls to it from above."""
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
    products: Floats, diagonal: Floats | float, noise: float, log_prior: Floats, fixed: Floats | None
) -> Effect | None:
    """None if the effect is better left out."""
    squares = products * products / noise
    prior = _best_variance(squares, diagonal, log_prior) if fixed is None else fixed / noise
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
    return Effect(alpha / total, kept * products, kept * noise, log_bf, evidence)


class _Products:
    """gram times each effect's mean. An effect that has found its variants changes only their rows."""

    def __init__(self, gram: Floats, count: int) -> None:
        self.gram = gram
        self.means, self.of_each = np.zeros((2, count, len(gram)))

    def move(self, number: int, mean: Floats) -> None:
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
    """`fixed` are prior variances, which are otherwise estimated. Given `n`, so is the residual variance."""
    diagonal: Floats | float = np.maximum(gram.diagonal(), 1e-12)
    if np.ptp(diagonal) < 1e-9:
        diagonal = float(gram[0, 0])
    effects: list[Effect | None] = [None] * count
    fitted, left = _Products(gram, count), products.copy()
    noise, bound, iterations, converged = 1.0, -math.inf, 0, False
    while not converged and iterations < MOST_ITERATIONS:
        iterations += 1
        spread = divergence = 0.0
        nothing_left = False
        for number, before in enumerate(effects):
            if before is None and nothing_left:
                continue
            left += fitted.of_each[number]
            effects[number] = effect = _single_effect(left, diagonal, noise, log_prior, fixed)
            nothing_left = effect is None
            if effect is not None:
                mean = effect.alpha * effect.mean
                second = float(effect.alpha @ (diagonal * (effect.variance + effect.mean**2)))
                divergence += (float(mean @ left) - second / 2) / noise - effect.evidence
                fitted.move(number, mean)
                spread += second - float(mean @ fitted.of_each[number])
            else:
                fitted.means[number] = fitted.of_each[number] = 0
            left -= fitted.of_each[number]
        total = fitted.means.sum(axis=0)
        explained = float(total @ (products - left))
        squares = explained - 2 * float(total @ products) + spread + (0 if n is None else n - 1)
        previous, bound = bound, -squares / (2 * noise) - divergence - (n or 0) * math.log(noise) / 2
        converged = bound - previous < _TOLERANCE
        if n is not None and not converged:
            noise = max(squares / n, 1e-6)
    return SumOfEffects([effect for effect in effects if effect], bound, explained, iterations, converged)
