"""Ratios of normalising constants by importance sampling, from states that were drawn at an anchor value of theta."""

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
    single = float32(value)
    for state in range(states.size):
        out[state] += single if (states[state] & mask) == mask else float32(0)


@jit_reordered
def tilted_moments(
    sample: ImportanceSample, masks: Ints, theta: Floats, directions: Floats
) -> tuple[float, Floats, Floats]:
    """Estimate log(Z(theta) / Z(anchor)), and the mean and covariance at theta of linear sums of the terms.

    Each row of `directions` gives the coefficients of one such sum.
    """
    all_states, shares, anchor, usable = sample
    count = directions.shape[0]
    total, mean, covariance = 0.0, np.zeros(count), np.zeros((count, count))
    weights, sums = np.empty(_CHUNK, np.float32), np.empty((count, _CHUNK), np.float32)
    for start in range(0, all_states.size, _CHUNK):
        states, share = all_states[start : start + _CHUNK], shares[start : start + _CHUNK]
        weights[:], sums[:] = 0, 0
        for term in range(masks.size):
            if usable[term] and theta[term] != anchor[term]:
                _add_term(states, masks[term], theta[term] - anchor[term], weights)
            for i in range(count):
                if usable[term] and directions[i, term]:
                    _add_term(states, masks[term], directions[i, term], sums[i])
        for state in range(states.size):
            weights[state] = share[state] * elementary.exp(min(weights[state], float32(70)))
            total += weights[state]
        for i in range(count):
            first, single = sums[i], float32(0)
            for state in range(states.size):
                single += weights[state] * first[state]
            mean[i] += single
            for j in range(i + 1):
                second, single = sums[j], float32(0)
                for state in range(states.size):
                    single += weights[state] * first[state] * second[state]
                covariance[i, j] += single
    for i in range(count):
        mean[i] /= total
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = covariance[i, j] / total - mean[i] * mean[j]
    return math.log(total), mean, covariance
