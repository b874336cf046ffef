"""BSLMM's evidence lower bound at one share of large effects, and its maximum.

The model is y = x'(beta + u) + e, with residuals e ~ N(0, s2) and small effects u ~ N(0, ratio s2). A marker's large
effect beta is N(0, slab_ratio s2) with probability `inclusion`, and otherwise 0. `data` holds the genotypes x (markers
by observations) and the trait y, rotated onto the GRM's eigenvectors. With u integrated out, the observations are then
independent, and have variances s2 / w for w = `data.weights(ratio)` = 1 / (1 + ratio eigenvalue). There are `data.df`
observations in all. Those of eigenvalue 0 are left out of y, and enter by their sum of squares, `data.null_space_ss`.

Each large effect has a variational factor of its own (Carbonetto and Stephens 2012): it is N(mean, variance) with
probability alpha, and otherwise 0. With expectations E under those factors, the bound is

    sum(log w) / 2 - data.df log(2 pi s2) / 2 - (sum(w E[(y - x'beta)²]) + null_space_ss) / (2 s2)
    + sum(alpha (1 + log(variance / (slab_ratio s2)) - (mean² + variance) / (slab_ratio s2))) / 2
    - sum(KL(alpha, inclusion)) + log_prior(small, large).

`small` = ratio g and `large` = slab_ratio inclusion g are the two genetic variances over s2, where
g = `data.genetic_scale` is the genetic variance that an effect variance of 1 gives.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayesgen_cli.models.polygenic.mixed.rotated import Rotated
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.kinship.ascent import sweep

MAX_SWEEPS = 2000
MAX_ODDS = 1e4
"""This limits the ratio of either genetic variance, from small or from large effects, to the residual one."""

_TOLERANCE = 1e-5
"""The ascent has converged when a sweep raises the bound by less than this."""


@dataclass
class Approximation:
    """The state of coordinate ascent at one prior `inclusion` probability."""

    inclusion: float
    ratio: float
    """This is the variance of a small effect over the residual variance."""
    slab_ratio: float
    """This is the variance of a large effect over the residual variance."""
    residual_variance: float
    factors: Floats
    """The rows are each marker's probability of a large effect, and that effect's mean and variance."""
    residual: Floats
    """This is y - E[x'beta], for each observation."""
    elbos: list[float]
    """This lists the lower bound after each sweep."""

    @property
    def converged(self) -> bool:
        return len(self.elbos) > 1 and self.elbos[-1] - self.elbos[-2] < _TOLERANCE

    @property
    def large_variances(self) -> Floats:
        """The posterior variance of each marker's large effect, which may be absent."""
        alpha, mean, variance = self.factors
        return alpha * (variance + (1 - alpha) * mean**2)


def log_prior(small: Floats | float, large: Floats | float) -> Floats:
    """Give the log prior of the two genetic variances' log ratios to the residual one.

    It is that of uniform h and rho in Zhou et al. (2013), where h = (small + large) / (1 + small + large) is the
    heritability, and rho = large / (small + large) is the large effects' share of it.
    """
    return np.log(small * large / (small + large)) - 2 * np.log1p(np.add(small, large))


def _update_variances(data: Rotated, state: Approximation, fitted_variances: Floats) -> float:
    """Maximise over the three variances, and over a common factor on all the large effects, which speeds up the ascent.

    `fitted_variances` is Var[x'beta] for each observation. Return the bound without the Kullback-Leibler divergence of
    the inclusion indicators, which the sweep supplies.
    """
    alpha, mean, variance = state.factors
    n_large, large_squares = alpha.sum(), alpha @ (mean**2 + variance)
    fitted, df = data.y - state.residual, data.df + n_large
    ratio_scale, slab_scale = data.genetic_scale, data.genetic_scale * state.inclusion

    def evaluate(point: Floats) -> tuple[float, Floats, float]:
        """Give minus the bound, its gradient and the best residual variance.

        `point` holds the logs of `small`, `large` and `expansion`, the common factor on the large effects. The residual
        variance is at its closed-form maximum, and terms that do not depend on `point` are left out.
        """
        small, large, expansion = np.exp(point)
        weights = data.weights(small / ratio_scale)
        residual = data.y - expansion * fitted
        weighted_squares = weights * (residual**2 + expansion**2 * fitted_variances)
        penalty = expansion**2 * large_squares * slab_scale / large
        residual_variance = (weighted_squares.sum() + data.null_space_ss + penalty) / df
        value = (
            np.log(weights).sum()
            - df * (np.log(residual_variance) + 1)
            - n_large * np.log(large / slab_scale / expansion**2)
        )
        prior_slope = 1 / (small + large) + 2 / (1 + small + large)
        gradient = [
            (1 - weights) @ (weighted_squares / residual_variance - 1) / 2 + 1 - small * prior_slope,
            (penalty / residual_variance - n_large) / 2 + 1 - large * prior_slope,
            (expansion * weights @ (residual * fitted - expansion * fitted_variances) - penalty) / residual_variance
            + n_large,
        ]
        return -float(value / 2 + log_prior(small, large)), -np.array(gradient), residual_variance

    start = np.log([state.ratio * ratio_scale, state.slab_ratio * slab_scale, 1])
    limits = [(-20, np.log(MAX_ODDS))] * 2 + [(-1, 1)]
    options = {"ftol": 1e-14, "gtol": 1e-5}
    best = minimize(lambda x: evaluate(x)[:2], start, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
    negative_bound, _, state.residual_variance = evaluate(best)
    small, large, expansion = np.exp(best)
    state.ratio, state.slab_ratio = small / ratio_scale, large / slab_scale
    # This term was left out of `evaluate`. It takes the variances before expansion, which `evaluate` allowed for.
    entropy = alpha @ (1 + np.log(variance)) / 2
    state.factors[1:] *= [[expansion], [expansion**2]]
    state.residual = data.y - expansion * fitted
    return float(entropy - negative_bound - data.df * np.log(2 * np.pi) / 2)


def maximise_bound(data: Rotated, inclusion: float, order: Ints) -> Approximation:
    """Maximise the lower bound by coordinate ascent, from h = rho = 1/2 and no large effects.

    The markers are updated in this `order`. No step can lower the bound.
    """
    ratio = 0.5 / data.genetic_scale
    residual_variance = float(data.weights(ratio) @ data.y**2 + data.null_space_ss) / data.df
    state = Approximation(
        inclusion, ratio, ratio / inclusion, residual_variance, np.zeros((3, order.size)), data.y.copy(), []
    )
    fitted_variances = np.empty(data.y.size)
    while len(state.elbos) < MAX_SWEEPS and not state.converged:
        weights = data.weights(state.ratio)
        # Update each marker's factor in turn, and with them the residual and `fitted_variances`. The result is
        # -sum(KL(alpha, inclusion)).
        bound = sweep(
            data.x,
            order,
            weights,
            state.residual_variance,
            state.slab_ratio,
            inclusion,
            state.factors,
            state.residual,
            fitted_variances,
        )
        state.elbos.append(bound + _update_variances(data, state, fitted_variances))
    return state
