"""The field's exact normalising constant, and the reversible-jump moves that add and remove its terms."""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.importance import ImportanceSample, tilted_moments
from bayesgen_kernels.jit import jit, jit_reordered

Correction = tuple[Ints, float, Floats, Floats, Floats, ImportanceSample]
"""What `excess` needs: the terms' masks, the number of sites, the slope and curvature of n log Z, and then either an
array for all states' weights or an importance sample.
"""
_MAX_SCREEN = 4.0
"""The expansion screens moves, but its log acceptance ratio is clipped to this, as it may be wrong far out."""


@jit_reordered
def state_weights(masks: Ints, theta: Floats, weights: Floats) -> float:
    """Fill `weights` with exp(Σ theta over the terms that hold) for all 2^m states, and give log Z."""
    weights[:] = 1
    for term in range(masks.size):
        weights[masks[term]] = math.exp(theta[term])
    for start in range(0, weights.size, 4):
        weights[start + 1] *= weights[start]
        weights[start + 3] *= weights[start + 2] * weights[start + 1]
        weights[start + 2] *= weights[start]
    step = 4
    while step < weights.size:
        for start in range(0, weights.size, 2 * step):
            without, having = weights[start : start + step], weights[start + step : start + 2 * step]
            for state in range(step):
                having[state] *= without[state]
        step *= 2
    total = 0.0
    for state in range(weights.size):
        total += weights[state]
    return math.log(total)


@jit_reordered
def sum_supersets(values: Floats) -> None:
    """Replace each state's value by the sum over all states that contain it (the fast zeta transform)."""
    for start in range(0, values.size, 4):
        values[start + 2] += values[start + 3]
        values[start] += values[start + 1] + values[start + 2]
        values[start + 1] += values[start + 3]
    step = 4
    while step < values.size:
        for start in range(0, values.size, 2 * step):
            without, having = values[start : start + step], values[start + step : start + 2 * step]
            for state in range(step):
                without[state] += having[state]
        step *= 2


@jit
def summed_moments(masks: Ints, theta: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
    """Give log Z, and the exact mean and covariance of one site's terms. `weights` is scratch space."""
    log_constant = state_weights(masks, theta, weights)
    sum_supersets(weights)
    mean, covariance = np.empty(masks.size), np.empty((masks.size, masks.size))
    for i in range(masks.size):
        mean[i] = weights[masks[i]] / weights[0]
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = weights[masks[i] | masks[j]] / weights[0] - mean[i] * mean[j]
    return log_constant, mean, covariance


@jit_reordered
def _dot(first: Floats, second: Floats, size: int) -> float:
    """Return the dot product of the first `size` elements of two vectors."""
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@jit
def excess(theta: Floats, correction: Correction) -> float:
    """Give the log-likelihood less its second-order expansion, up to a constant, or 0 with no way to correct it."""
    masks, n, slope, curvature, weights, sample = correction
    if weights.size:
        total = -n * state_weights(masks, theta, weights)
    elif sample[0].size:
        total = -n * tilted_moments(sample, masks, theta, np.empty((0, theta.size)))[0]
    else:
        return 0.0
    for term in range(theta.size):
        if theta[term] != 0:
            total += theta[term] * (slope[term] + 0.5 * _dot(curvature[term], theta, theta.size))
    return total


@jit
def _hierarchy(term: int, active: np.ndarray, parents: Ints, children: Ints, log_no_triple: float) -> float:
    """Give what triangles add to a term's prior log odds, or NaN if it is fixed, since a triple needs its edges."""
    if parents[term, 0] >= 0:
        return 0.0 if active[parents[term, 0]] and active[parents[term, 1]] and active[parents[term, 2]] else np.nan
    total = 0.0
    for triple in children[term]:
        if triple < 0:
            break
        if active[triple]:
            return np.nan
        closed = True
        for edge in parents[triple]:
            closed &= edge == term or active[edge]
        total += log_no_triple * closed
    return total


@jit
def toggle_terms(
    theta: Floats,
    active: np.ndarray,
    covariance: Floats,
    linear: Floats,
    precision: Floats,
    log_odds: Floats,
    family: tuple[int, Ints, Ints, float],
    correction: Correction,
    normals: Floats,
    exponentials: Floats,
) -> None:
    """Propose to add or remove each term after the intercepts, while the other coefficients shift to compensate.

    The expanded log posterior is linear'theta - theta'precision theta / 2, and `covariance` inverts the active part
    of `precision`. `log_odds` includes the slab's normalising factor. A move that the expansion accepts is then
    corrected by `excess` (delayed acceptance).
    """
    n_marks, parents, children, log_no_triple = family
    corrected = correction[4].size + correction[5][0].size > 0
    count, size = theta.size, 0
    order, inverse = np.empty(count, np.int64), np.empty((count, count))
    active_linear, column, shift, proposed = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for term in range(count):
        if active[term]:
            order[size], active_linear[size] = term, linear[term]
            size += 1
    for i in range(size):
        for j in range(size):
            inverse[i, j] = covariance[i, j]
    current = excess(theta, correction)
    for term in range(n_marks, count):
        prior = log_odds[term] + _hierarchy(term, active, parents, children, log_no_triple)
        if math.isnan(prior):
            continue
        place, adding = 0, not active[term]
        if adding:
            for i in range(size):
                column[i] = precision[term, order[i]]
            for i in range(size):
                shift[i] = -_dot(inverse[i], column, size)
            variance = 1 / (precision[term, term] + _dot(shift, column, size))
            mean = variance * (linear[term] + _dot(shift, active_linear, size))
            change = mean + math.sqrt(variance) * normals[term]
        else:
            while order[place] != term:
                place += 1
            variance, mean, change = inverse[place, place], _dot(inverse[place], active_linear, size), -theta[term]
            for i in range(size):
                shift[i] = inverse[place, i] / variance
        ratio = (prior + 0.5 * (mean * mean / variance + math.log(variance))) * (1 if adding else -1)
        screen = min(max(ratio, -_MAX_SCREEN), _MAX_SCREEN) if corrected else ratio
        if not screen > -exponentials[0, term]:
            continue
        for i in range(count):
            proposed[i] = theta[i]
        for i in range(size):
            proposed[order[i]] += change * shift[i]
        proposed[term] = change if adding else 0.0
        after = excess(proposed, correction)
        if not ratio - screen + after - current > -exponentials[1, term]:
            continue
        current, active[term] = after, adding
        for i in range(count):
            theta[i] = proposed[i]
        for i in range(size):
            factor = shift[i] * (variance if adding else -variance)
            for j in range(size):
                inverse[i, j] += factor * shift[j]
        if adding:
            for i in range(size):
                inverse[i, size] = inverse[size, i] = variance * shift[i]
            inverse[size, size], order[size], active_linear[size] = variance, term, linear[term]
            size += 1
        else:
            size -= 1
            order[place], active_linear[place] = order[size], active_linear[size]
            for i in range(size + 1):
                inverse[place, i] = inverse[size, i]
            for i in range(size):
                inverse[i, place] = inverse[i, size]
