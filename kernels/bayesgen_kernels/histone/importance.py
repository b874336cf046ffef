"""Ratios of normalising constants by importance sampling, from states that were drawn at an anchor value of theta.

A *state* has a bit for each mark. A *term* is a bit mask with a coefficient in theta, and *holds* in a state that has
all of its bits.
"""

import math

import numpy as np
from numpy import float32

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit_reordered

ImportanceSample = tuple[Ints, Singles, Floats, Floats]
"""The distinct states, their frequencies, the anchor, and a 1 for each term that they hold often enough to use."""
_CHUNK = 1024


@jit_reordered
def _add_term(states: Ints, mask: int, value: float, out: Singles) -> None:
    """Add `value` to `out` at the states in which a term holds."""
    value32 = float32(value)
    for state in range(states.size):
        out[state] += value32 if (states[state] & mask) == mask else float32(0)


@jit_reordered
def tilted_moments(
    sample: ImportanceSample, masks: Ints, theta: Floats, directions: Floats
) -> tuple[float, Floats, Floats]:
    """Estimate log(Z(theta) / Z(anchor)), and the mean and covariance at theta of linear sums of the terms.

    Each row of `directions` gives the coefficients of one such sum.

    A state with term indicators t has the weight frequency x exp((theta - anchor)'t). The weights sum to the ratio of
    constants, and the moments are weighted averages. The exponent is capped at 70 to stay within single precision.
    """
    all_states, all_frequencies, anchor, usable = sample
    n_sums = directions.shape[0]
    total = 0.0
    mean = np.zeros(n_sums)
    covariance = np.zeros((n_sums, n_sums))
    weights, sums = np.empty(_CHUNK, np.float32), np.empty((n_sums, _CHUNK), np.float32)
    for start in range(0, all_states.size, _CHUNK):
        states = all_states[start : start + _CHUNK]
        frequencies = all_frequencies[start : start + _CHUNK]
        weights[:], sums[:] = 0, 0
        for term in range(masks.size):
            if usable[term] and theta[term] != anchor[term]:
                _add_term(states, masks[term], theta[term] - anchor[term], weights)
            for i in range(n_sums):
                if usable[term] and directions[i, term]:
                    _add_term(states, masks[term], directions[i, term], sums[i])
        for state in range(states.size):
            weights[state] = frequencies[state] * elementary.exp(min(weights[state], float32(70)))
            total += weights[state]
        for i in range(n_sums):
            first, chunk_sum = sums[i], float32(0)
            for state in range(states.size):
                chunk_sum += weights[state] * first[state]
            mean[i] += chunk_sum
            for j in range(i + 1):
                second, chunk_sum = sums[j], float32(0)
                for state in range(states.size):
                    chunk_sum += weights[state] * first[state] * second[state]
                covariance[i, j] += chunk_sum
    for i in range(n_sums):
        mean[i] /= total
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = covariance[i, j] / total - mean[i] * mean[j]
    return math.log(total), mean, covariance
