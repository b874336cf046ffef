"""The field's exact normalising constant Z, and the reversible-jump moves that add and remove its terms.

The m marks at a site are the bits of one integer, its *state*. A *term* is a set of marks, given as a bit mask, with a
coefficient in theta. It *holds* in a state that has all of its marks.

A state has the probability exp(sum of theta over the terms that hold) / Z. The first m terms are the marks' intercepts,
and the others are pairs (*edges*) and triples, whose theta is 0 unless they are `active`. The sampler approximates n
log Z, for n sites, by its *expansion* slope'theta + theta' curvature theta / 2.
"""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.importance import ImportanceSample, tilted_moments
from bayesgen_kernels.jit import jit, jit_reordered

Correction = tuple[Ints, float, Floats, Floats, Floats, ImportanceSample]
"""What `excess` needs: the terms' masks, the number of sites, the slope and curvature of n log Z, and then either an
array for all states' weights or an importance sample.
"""
_MAX_FIRST_STAGE = 4.0
"""The first stage of delayed acceptance clips its log ratio to this, since the expansion may be wrong far out."""


@jit_reordered
def state_weights(masks: Ints, theta: Floats, weights: Floats) -> float:
    """Fill `weights` with exp(Σ theta over the terms that hold) for all 2^m states, and give log Z."""
    # Each term's factor is put at its own state, and then multiplied into all supersets, one mark at a time.
    weights[:] = 1
    for term in range(masks.size):
        weights[masks[term]] = math.exp(theta[term])
    # The two lowest marks are done together, since their own loops would be too short to be fast.
    for start in range(0, weights.size, 4):
        weights[start + 1] *= weights[start]
        weights[start + 3] *= weights[start + 2] * weights[start + 1]
        weights[start + 2] *= weights[start]
    step = 4
    while step < weights.size:
        for start in range(0, weights.size, 2 * step):
            without_mark, with_mark = weights[start : start + step], weights[start + step : start + 2 * step]
            for state in range(step):
                with_mark[state] *= without_mark[state]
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
            without_mark, with_mark = values[start : start + step], values[start + step : start + 2 * step]
            for state in range(step):
                without_mark[state] += with_mark[state]
        step *= 2


@jit
def summed_moments(masks: Ints, theta: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
    """Give log Z, and the exact mean and covariance of one site's terms. `weights` is scratch space.

    After the sum over supersets, weights[mask] / weights[0] is the probability that a term holds. Two terms both hold
    exactly when the union of their masks does.
    """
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
    """Give the log-likelihood less its second-order expansion, up to a constant, or 0 with no way to correct it.

    It is slope'theta + theta' curvature theta / 2 - n log Z(theta).
    """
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
def _hierarchy_log_odds(term: int, active: np.ndarray, parents: Ints, children: Ints, log_no_triple: float) -> float:
    """Give what triangles add to a term's prior log odds, or NaN if it is fixed, since a triple needs its edges.

    `parents` lists a triple's three edges and `children` an edge's triples, with -1 for none. Each triangle that an
    edge would close adds `log_no_triple`, the log prior probability that the triangle has no three-way term.
    """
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
    hierarchy: tuple[int, Ints, Ints, float],
    correction: Correction,
    normals: Floats,
    exponentials: Floats,
) -> None:
    """Propose to add or remove each term after the intercepts, while the other coefficients shift to compensate.

    The expanded log posterior is linear'theta - theta'precision theta / 2, and `covariance` inverts the active part
    of `precision`. `log_odds` includes the slab's normalising factor. A move that the expansion accepts is then
    corrected by `excess` (delayed acceptance).

    With the other active terms integrated out, a term is normal with some `mean` and `variance`. Its log posterior odds
    of inclusion are then log_odds + (mean² / variance + log variance) / 2, and a new coefficient is drawn from that
    normal. The others move by `shift`, their regression on it.

    `theta` and `active` change in place. `normals` has a standard normal variate for each term, and `exponentials` a
    standard exponential one for each stage and term, which stands for minus the log of a uniform.
    """
    n_marks, parents, children, log_no_triple = hierarchy
    corrected = correction[4].size + correction[5][0].size > 0
    n_terms, n_active = theta.size, 0
    # `order` lists the active terms, and `inverse` is kept as the inverse of their precision by rank-one updates.
    order, inverse = np.empty(n_terms, np.int64), np.empty((n_terms, n_terms))
    active_linear, column, shift, proposed = np.empty(n_terms), np.empty(n_terms), np.empty(n_terms), np.empty(n_terms)
    for term in range(n_terms):
        if active[term]:
            order[n_active], active_linear[n_active] = term, linear[term]
            n_active += 1
    for i in range(n_active):
        for j in range(n_active):
            inverse[i, j] = covariance[i, j]
    current_excess = excess(theta, correction)
    for term in range(n_marks, n_terms):
        prior = log_odds[term] + _hierarchy_log_odds(term, active, parents, children, log_no_triple)
        if math.isnan(prior):
            continue
        position, adding = 0, not active[term]
        if adding:
            for i in range(n_active):
                column[i] = precision[term, order[i]]
            for i in range(n_active):
                shift[i] = -_dot(inverse[i], column, n_active)
            variance = 1 / (precision[term, term] + _dot(shift, column, n_active))
            mean = variance * (linear[term] + _dot(shift, active_linear, n_active))
            change = mean + math.sqrt(variance) * normals[term]
        else:
            while order[position] != term:
                position += 1
            variance = inverse[position, position]
            mean = _dot(inverse[position], active_linear, n_active)
            change = -theta[term]
            for i in range(n_active):
                shift[i] = inverse[position, i] / variance
        log_ratio = (prior + 0.5 * (mean * mean / variance + math.log(variance))) * (1 if adding else -1)
        first_stage = min(max(log_ratio, -_MAX_FIRST_STAGE), _MAX_FIRST_STAGE) if corrected else log_ratio
        if not first_stage > -exponentials[0, term]:
            continue
        for i in range(n_terms):
            proposed[i] = theta[i]
        for i in range(n_active):
            proposed[order[i]] += change * shift[i]
        proposed[term] = change if adding else 0.0
        proposed_excess = excess(proposed, correction)
        if not log_ratio - first_stage + proposed_excess - current_excess > -exponentials[1, term]:
            continue
        current_excess, active[term] = proposed_excess, adding
        for i in range(n_terms):
            theta[i] = proposed[i]
        for i in range(n_active):
            factor = shift[i] * (variance if adding else -variance)
            for j in range(n_active):
                inverse[i, j] += factor * shift[j]
        if adding:
            for i in range(n_active):
                inverse[i, n_active] = inverse[n_active, i] = variance * shift[i]
            inverse[n_active, n_active], order[n_active], active_linear[n_active] = variance, term, linear[term]
            n_active += 1
        else:
            # Close the gap by moving the last active term into the removed one's place.
            n_active -= 1
            order[position], active_linear[position] = order[n_active], active_linear[n_active]
            for i in range(n_active + 1):
                inverse[position, i] = inverse[n_active, i]
            for i in range(n_active):
                inverse[i, position] = inverse[i, n_active]
