"""Adjustment by reweighting: the draws stay where they are, so none can be moved to where the data are impossible.

Given summaries s, the density of the parameters is taken to be that of all the accepted draws times exp(s'B f), where
s includes a constant and f holds Legendre polynomials of each parameter's rank. This is an exponential tilt, and B is
fitted as a conditional logistic regression. It can shift mass between the modes or along the ridges of a posterior,
which a regression adjustment cannot.

The draws are those that approximate Bayesian computation accepted, each with the summary statistics it simulated.
"""

import numpy as np

from bayesgen_cli.models.abc.sample import cumulative
from bayesgen_kernels.arrays import Floats, Singles

_DEGREE = 4
"""Polynomials up to this degree can change a posterior's location, spread, skew and number of modes."""
_PRIOR_VARIANCE = 0.25
"""The variance of the normal prior on each coefficient in B, which keeps the weights moderate."""
_MAX_ITERATIONS = 20
"""The limit on the iterations of L-BFGS in the fit of B."""


def rank_features(values: Floats, weights: Floats) -> Floats:
    """Compute the features f from draws by parameters. Each has variance 1 and is bounded, as weights must be."""
    ranks = np.column_stack([cumulative(column, weights, column) for column in values.T])
    polynomials = np.polynomial.legendre.legvander(2 * ranks - 1, _DEGREE) * np.sqrt(2 * np.arange(_DEGREE + 1) + 1)
    return polynomials[..., 1:].reshape(len(values), -1).astype(float)


def tilt_factors(coefficients: Floats, summaries: Floats, features: Floats) -> tuple[Singles, Floats]:
    """Give the tilting factors exp(s'B f), with a row for each s in `summaries` and a column for each draw.

    Each row is divided by its largest value, whose logarithm is also returned.
    """
    exponents = (summaries @ coefficients).astype(np.float32) @ features.T.astype(np.float32)
    largest = exponents.max(axis=1)
    exponents -= largest[:, None]
    return np.exp(np.maximum(exponents, -40, out=exponents), out=exponents), largest.astype(float)


def fit_tilt(features: Floats, summaries: Floats, weights: Floats, ess: float) -> Floats:
    """Find the posterior mode of B, as summaries by features. `ess` is the simulations' effective sample size.

    With the weights w, it minimises Σ_i w_i (log Σ_j w_j exp(s_i'B f_j) - s_i'B f_i) + |B|² / (2 x prior variance x
    ess). That is minus the mean log probability of each draw, among all draws, given its own summaries.
    """
    from scipy.optimize import minimize

    weights = weights / weights.sum()
    precision = 1 / (_PRIOR_VARIANCE * ess)
    weighted = summaries.T * weights
    observed = weighted @ features
    terms = (np.column_stack([np.ones(weights.size), features]) * weights[:, None]).astype(np.float32)

    def loss(flat: Floats) -> tuple[float, Floats]:
        """Give that objective and its gradient: the expected less the observed mean of s f', plus the prior's."""
        factors, log_scales = tilt_factors(flat.reshape(observed.shape), summaries, features)
        sums = (factors @ terms).astype(float)
        value = weights @ (np.log(sums[:, 0]) + log_scales) - flat @ observed.ravel() + precision * (flat @ flat) / 2
        return float(value), (weighted @ (sums[:, 1:] / sums[:, :1]) - observed).ravel() + precision * flat

    options = {"gtol": 0.2 / np.sqrt(ess), "maxiter": _MAX_ITERATIONS}
    optimum = minimize(loss, np.zeros(observed.size), jac=True, method="L-BFGS-B", options=options)
    return optimum.x.reshape(observed.shape)
