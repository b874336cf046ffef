"""Probit likelihoods and probabilities, where Phi is the standard normal distribution function.

They serve a binary trait, whose samples are cases with probability Phi(mean liability), and mixture weights that depend
on annotations.
"""

from numpy import float32

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.jit import jit_borrowing


@jit_borrowing
def log_likelihood(signs: Singles, means: Singles, first: Singles, a: float, second: Singles, b: float) -> float:
    """Sum log Phi(sign (means + a first + b second)) over the samples.

    A sign is 1 for a case, -1 for a control and 0 for a padding entry.
    """
    total = 0.0
    for i in range(signs.size):
        mean = means[i] + float32(a) * first[i] + float32(b) * second[i]
        total += float(abs(signs[i]) * elementary.log_normal_cdf(signs[i] * mean))
    return total


@jit_borrowing
def add_risks(means: Floats, sums: Floats) -> None:
    """Add each sample's probability of being a case, Phi(mean), to `sums`."""
    for i in range(means.size):
        sums[i] += elementary.exp(elementary.log_normal_cdf(float32(means[i])))


@jit_borrowing
def fill_stick_weights(linear: Singles, intercepts: Floats, log_weights: Singles, overall: Floats) -> None:
    """Compute each marker's log mixture weights under a probit stick-breaking prior.

    A marker that has reached component k goes on with probability Phi(intercepts[k] + linear[k]).

    It fills `log_weights`, which is components by markers, and sets `overall` to each component's mean weight.
    """
    # The last component's weight is the probability of reaching it, so its row can hold that running product.
    log_p_reached = log_weights[-1]
    log_p_reached.fill(0)
    for k in range(len(linear)):
        row, log_p_stops, intercept = linear[k], log_weights[k], float32(intercepts[k])
        for j in range(log_p_reached.size):
            log_p_stops[j] = log_p_reached[j] + elementary.log_normal_cdf(-intercept - row[j])
        for j in range(log_p_reached.size):
            log_p_reached[j] += elementary.log_normal_cdf(intercept + row[j])
    for k in range(len(log_weights)):
        row, total = log_weights[k], 0.0
        for j in range(row.size):
            total += float(elementary.exp(row[j]))
        overall[k] = max(total / row.size, 1e-30)
