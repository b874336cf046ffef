"""BSLMM's evidence lower bound at one share of large effects, and its maximum.

The small effects are integrated out exactly; each large effect has a point-normal factor of its own (Carbonetto and
Stephens 2012). The bound includes the log prior of the log variance ratios, which are optimised with the factors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayesgen_cli.models.polygenic.mixed.rotated import Rotated
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.kinship.ascent import sweep

MAX_SWEEPS = 2000
MAX_ODDS = 1e4
"""Of either genetic variance to the residual one."""

_TOLERANCE = 1e-5


@dataclass
class Approximation:
    """The state of coordinate ascent at one prior `inclusion` probability. `noise` is the residual variance."""

    inclusion: float
    ratio: float
    """The small effects' variance, in residual variances."""
    slab: float
    """The same for a large effect."""
    noise: float
    factors: Floats
    """Rows: each marker's probability of a large effect, and that effect's mean and variance."""
    residual: Floats
    bounds: list[float]
    """After each sweep."""

    @property
    def converged(self) -> bool:
        return len(self.bounds) > 1 and self.bounds[-1] - self.bounds[-2] < _TOLERANCE

    @property
    def large_variances(self) -> Floats:
        """The posterior variance of each marker's large effect, which may be absent."""
        alpha, mean, variance = self.factors
        return alpha * (variance + (1 - alpha) * mean**2)


def log_prior(small: Floats | float, large: Floats | float) -> Floats:
    """Give the log prior of the two genetic variances' log ratios to the residual one.

    It is that of uniform h and rho in Zhou et al. (2013).
    """
    return np.log(small * large / (small + large)) - 2 * np.log1p(np.add(small, large))


def _update_variances(data: Rotated, state: Approximation, spread: Floats) -> float:
    """Maximise over the three variances, and over a common factor on all the large effects, which speeds up the ascent.

    Returns the bound, short of the inclusion indicators' divergence.
    """
    alpha, mean, variance = state.factors
    count, squares = alpha.sum(), alpha @ (mean**2 + variance)
    fitted, total = data.y - state.residual, data.df + count
    ratio_scale, slab_scale = data.genetic_scale, data.genetic_scale * state.inclusion

    def evaluate(point: Floats) -> tuple[float, Floats, float]:
        small, large, expansion = np.exp(point)
        weights = data.weights(small / ratio_scale)
        residual = data.y - expansion * fitted
        misfit = weights * (residual**2 + expansion**2 * spread)
        penalty = expansion**2 * squares * slab_scale / large
        noise = (misfit.sum() + data.leftover + penalty) / total
        value = np.log(weights).sum() - total * (np.log(noise) + 1) - count * np.log(large / slab_scale / expansion**2)
        shared = 1 / (small + large) + 2 / (1 + small + large)
        gradient = [
            (1 - weights) @ (misfit / noise - 1) / 2 + 1 - small * shared,
            (penalty / noise - count) / 2 + 1 - large * shared,
            (expansion * weights @ (residual * fitted - expansion * spread) - penalty) / noise + count,
        ]
        return -float(value / 2 + log_prior(small, large)), -np.array(gradient), noise

    start = np.log([state.ratio * ratio_scale, state.slab * slab_scale, 1])
    limits = [(-20, np.log(MAX_ODDS))] * 2 + [(-1, 1)]
    options = {"ftol": 1e-14, "gtol": 1e-5}
    best = minimize(lambda x: evaluate(x)[:2], start, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
    loss, _, state.noise = evaluate(best)
    small, large, expansion = np.exp(best)
    state.ratio, state.slab = small / ratio_scale, large / slab_scale
    entropy = alpha @ (1 + np.log(variance)) / 2
    state.factors[1:] *= [[expansion], [expansion**2]]
    state.residual = data.y - expansion * fitted
    return float(entropy - loss - data.df * np.log(2 * np.pi) / 2)


def maximise_bound(data: Rotated, inclusion: float, order: Ints) -> Approximation:
    """Maximise the lower bound by coordinate ascent, from h = rho = 1/2 and no large effects.

    The markers are updated in this `order`. No step can lower the bound.
    """
    ratio = 0.5 / data.genetic_scale
    noise = float(data.weights(ratio) @ data.y**2 + data.leftover) / data.df
    state = Approximation(inclusion, ratio, ratio / inclusion, noise, np.zeros((3, order.size)), data.y.copy(), [])
    spread = np.empty(data.y.size)
    while len(state.bounds) < MAX_SWEEPS and not state.converged:
        weights = data.weights(state.ratio)
        bound = sweep(data.x, order, weights, state.noise, state.slab, inclusion, state.factors, state.residual, spread)
        state.bounds.append(bound + _update_variances(data, state, spread))
    return state
