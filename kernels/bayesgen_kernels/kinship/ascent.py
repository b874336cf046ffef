"""Coordinate ascent on the evidence lower bound of a point-normal regression with unequal residual variances."""

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit_reordered


@jit_reordered
def sweep(
    x: Singles,
    order: Ints,
    weights: Floats,
    residual_variance: float,
    slab_ratio: float,
    inclusion: float,
    factors: Floats,
    residual: Floats,
    fitted_variances: Floats,
) -> float:
    """Optimise each marker's variational factor in turn, and return the sum of -KL(alpha, inclusion).

    Observation i has variance residual_variance / weights[i]. An effect is N(0, slab_ratio * residual_variance) with
    probability `inclusion`, else 0. The rows of `factors` are alpha, the posterior probability of that, and the
    effect's mean and variance if so. `x` is markers by observations. `residual` is kept at y - E[x'beta], and
    `fitted_variances` is set to Var[x'beta].
    """
    prior_log_odds = np.log(inclusion / (1 - inclusion))
    divergence = 0.0
    for i in range(fitted_variances.size):
        fitted_variances[i] = 0.0
    for j in order:
        square = product = 0.0
        for i in range(residual.size):
            weighted = weights[i] * x[j, i]
            square += weighted * x[j, i]
            product += weighted * residual[i]
        old_mean = factors[0, j] * factors[1, j]
        precision = square + 1 / slab_ratio
        mean = (product + square * old_mean) / precision
        variance = residual_variance / precision
        log_bayes_factor = (mean * mean / variance - np.log1p(slab_ratio * square)) / 2
        log_odds = prior_log_odds + log_bayes_factor
        alpha = 1 / (1 + np.exp(-log_odds))
        log_normaliser = max(log_odds, 0.0) + np.log1p(np.exp(-abs(log_odds)))
        divergence += alpha * log_bayes_factor - log_normaliser
        factors[0, j], factors[1, j], factors[2, j] = alpha, mean, variance

        change = old_mean - alpha * mean
        effect_variance = alpha * (variance + (1 - alpha) * mean * mean)
        for i in range(residual.size):
            value = np.float64(x[j, i])
            residual[i] += change * value
            fitted_variances[i] += effect_variance * value * value
    return order.size * np.log1p(-inclusion) - divergence
