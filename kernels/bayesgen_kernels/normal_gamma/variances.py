"""Moves of the variances, with every effect integrated out of exp(precision (b'products - b'gram b / 2)).

The *members* are the k variants whose variance is above the floor. The moves keep the normal posterior (`mean`,
`covariance`) of their effects current by rank-one updates. With the members' effects integrated out, the log-likelihood
of one more effect b is slope * b - curvature * b² / 2. Each move is reversible, so that it can serve as the proposal
for a likelihood that is only nearly normal. `prior.py` describes `hyper`, `categories`, `group_priors` and `floor`.

Each effect b_j is N(0, variances[j]), and a variance under `floor` is stored as 0. In a linear regression, `gram` is
X'X, `products` is X'y and `precision` is 1 / residual variance. `log_odds` gives the log prior odds of a log variance
against being under the floor, and `hyper[-1]` is the scale of the variances' gamma prior.
"""

import math

import numpy as np
from numpy import float32
from numpy.random import Generator

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit, jit_borrowing
from bayesgen_kernels.normal_gamma.prior import above_floor, log_odds, tabulate

_MIN_FLOORS_TO_RELOCATE = 200.0
"""A variance of this many floors can carry a signal, so `relocate` moves it."""
_EXTRA_CAPACITY = 8
"""The members' covariance starts with room for this many more members."""


@jit_borrowing
def _given_members(
    j: int, gram: Floats, products: Floats, precision: float, members: Ints, k: int, mean: Floats, covariance: Floats,
    loadings: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Return the curvature and slope of the log-likelihood in variant j's effect, with the members' integrated out.

    With g the members' entries of column j of `gram`, it sets `loadings` to precision covariance g, which is j's
    regression on the members. The curvature is precision (gram[j, j] - g'loadings), and the slope is precision
    (products[j] - g'mean).
    """
    curvature, slope = gram[j, j], products[j]
    for a in range(k):
        loadings[a] = 0
    for a in range(k):
        cross_product = gram[members[a], j]
        slope -= cross_product * mean[a]
        for c in range(k):
            loadings[c] += precision * cross_product * covariance[a, c]
    for a in range(k):
        curvature -= gram[members[a], j] * loadings[a]
    return precision * max(curvature, 0.0), precision * slope


@jit_borrowing
def _insert(
    j: int,
    variance_j: float,
    slope: float,
    members: Ints,
    k: int,
    mean: Floats,
    covariance: Floats,
    loadings: Floats,
) -> None:
    """Make j member k and update the members' posterior, given j's posterior variance `variance_j`.

    `slope` and `loadings` are from `_given_members`. The members' effects move by -loadings for each unit of j's.
    """
    members[k], mean[k], covariance[k, k] = j, variance_j * slope, variance_j
    for a in range(k):
        step = variance_j * loadings[a]
        mean[a] -= step * slope
        covariance[a, k] = covariance[k, a] = -step
        for c in range(k):
            covariance[a, c] += step * loadings[c]


@jit_borrowing
def _remove(j: int, members: Ints, k: int, mean: Floats, covariance: Floats) -> None:
    """Condition the members' posterior on j's effect being 0. The last of the k members takes j's place."""
    slot, last = 0, k - 1
    while members[slot] != j:
        slot += 1
    for a in range(k):
        if a != slot:
            step = covariance[slot, a] / covariance[slot, slot]
            mean[a] -= step * mean[slot]
            for c in range(k):
                covariance[a, c] -= step * covariance[slot, c]
    members[slot], mean[slot] = members[last], mean[last]
    for a in range(k):
        covariance[slot, a] = covariance[last, a]
    for a in range(k):
        covariance[a, slot] = covariance[a, last]


@jit
def _widened(covariance: Floats) -> Floats:
    """Copy `covariance` into an array with room for twice as many members."""
    size = len(covariance)
    wider = np.empty((2 * size, 2 * size))
    for a in range(size):
        for c in range(size):
            wider[a, c] = covariance[a, c]
    return wider


@jit
def _log_bayes_factor(variance: float, curvature: float, slope: float) -> float:
    """Return the log Bayes factor of an effect with this prior variance, given its curvature and slope."""
    return 0.5 * (variance * slope * slope / (1 + variance * curvature) - math.log1p(variance * curvature))


@jit
def sweep(
    rng: Generator, variances: Floats, gram: Floats, products: Floats, precision: float, hyper: Floats,
    categories: Ints, group_priors: Floats, floor: float,
) -> None:  # fmt: skip
    """Update each variant's variance in place by three Metropolis-Hastings steps.

    The first and last are random walks on its log. The second is a birth (from 0 to above the floor) or a death.
    """
    m, initial_members = variances.size, above_floor(variances)
    members, mean, loadings = np.empty(m, np.int64), np.empty(m), np.empty(m)
    covariance = np.empty((initial_members.size + _EXTRA_CAPACITY, initial_members.size + _EXTRA_CAPACITY))
    k = 0
    for j in initial_members:
        curvature, slope = _given_members(j, gram, products, precision, members, k, mean, covariance, loadings)
        _insert(j, 1 / (1 / variances[j] + curvature), slope, members, k, mean, covariance, loadings)
        k += 1
    p_under_floor, coefficients = tabulate(hyper, group_priors, floor)
    # A birth proposes a log variance that is uniform from the floor's to `span` above it.
    span = max(math.log(2 * hyper[-1] / floor), 1.0)
    forwards = rng.random() < 0.5
    for position in range(m):
        j = position if forwards else m - 1 - position
        variance, category = variances[j], categories[j]
        # A birth is proposed a little more often than the prior odds of being above the floor.
        birth = min(1.3 * (1 / p_under_floor[category] - 1), 0.9)
        if variance > 0:
            _remove(j, members, k, mean, covariance)
            k -= 1
        elif rng.random() >= birth:
            continue
        curvature, slope = _given_members(j, gram, products, precision, members, k, mean, covariance, loadings)
        # On the scale of the Metropolis ratio, this stands for all variances under the floor.
        log_density_at_zero = math.log(birth / span)
        log_density = log_density_at_zero
        if variance > 0:
            log_density = log_odds(variance, category, hyper, coefficients)
            log_density += _log_bayes_factor(variance, curvature, slope)
        for stage in range(3):
            if stage != 1:
                proposed = variance * math.exp(2 * rng.standard_normal())
                if proposed < floor:
                    continue
            elif variance == 0:
                proposed = floor * math.exp(span * rng.random())
            elif variance < floor * math.exp(span):
                proposed = 0.0
            else:
                continue
            proposed_log_density = log_density_at_zero
            if proposed > 0:
                proposed_log_density = log_odds(proposed, category, hyper, coefficients)
                proposed_log_density += _log_bayes_factor(proposed, curvature, slope)
            if proposed_log_density > log_density - rng.standard_exponential():
                variance, log_density = proposed, proposed_log_density
        variances[j] = variance
        if variance > 0:
            if k == len(covariance):
                covariance = _widened(covariance)
            _insert(j, 1 / (1 / variance + curvature), slope, members, k, mean, covariance, loadings)
            k += 1


@jit_borrowing
def _update_conditionals(
    j: int, variance_j: float, slope: float, gram: Floats, precision: float, members: Ints, k: int, loadings: Floats,
    curvatures: Floats, slopes: Floats, residual_gram: Floats,
) -> None:  # fmt: skip
    """Update every variant's curvature and slope as j joins the members or, with `variance_j` negated, leaves.

    `residual_gram` is scratch space, which gets row j of `gram` less the members' rows times `loadings`. With c its
    entry times `precision`, a variant's curvature falls by variance_j c², and its slope by variance_j c times j's.
    """
    gram_row = gram[j]
    for i in range(residual_gram.size):
        residual_gram[i] = gram_row[i]
    # Subtract four rows in each pass, since writing to memory takes most of the time.
    for a in range(0, k - 3, 4):
        r0, r1, r2, r3 = gram[members[a]], gram[members[a + 1]], gram[members[a + 2]], gram[members[a + 3]]
        l0, l1, l2, l3 = loadings[a], loadings[a + 1], loadings[a + 2], loadings[a + 3]
        for i in range(residual_gram.size):
            residual_gram[i] -= l0 * r0[i] + l1 * r1[i] + l2 * r2[i] + l3 * r3[i]
    for a in range(k - k % 4, k):
        row, loading = gram[members[a]], loadings[a]
        for i in range(residual_gram.size):
            residual_gram[i] -= loading * row[i]
    for i in range(residual_gram.size):
        cross_product = precision * residual_gram[i]
        curvatures[i] -= variance_j * cross_product * cross_product
        slopes[i] -= variance_j * slope * cross_product


@jit_borrowing
def _draw_variant(
    uniform: float, variance: float, variances: Floats, curvatures: Floats, slopes: Floats, categories: Ints,
    odds: Floats, weights: Floats,
) -> int:  # fmt: skip
    """Draw a variant that is not a member, in proportion to its Bayes factor times its prior odds for `variance`.

    `odds` has each category's log prior odds, `uniform` is a draw from U(0, 1), and `weights` is scratch space.
    """
    for i in range(weights.size):
        variance_ratio = 1 + variance * max(curvatures[i], 0.0)
        log_bf = 0.5 * (variance * slopes[i] * slopes[i] / variance_ratio - elementary.log(float32(variance_ratio)))
        weights[i] = log_bf if variances[i] == 0 else -1e300
    best, max_weight = 0, -math.inf
    for i in range(weights.size):
        weights[i] += odds[categories[i]]
        if weights[i] > max_weight:
            best, max_weight = i, weights[i]
    total = 0.0
    for i in range(weights.size):
        weights[i] = elementary.exp(float32(max(weights[i] - max_weight, -100.0)))
        total += weights[i]
    remaining = uniform * total
    for i in range(weights.size):
        remaining -= weights[i]
        if remaining < 0:
            return i
    return best


@jit
def relocate(
    rng: Generator, variances: Floats, gram: Floats, products: Floats, precision: float, hyper: Floats,
    categories: Ints, group_priors: Floats, floor: float,
) -> None:  # fmt: skip
    """Draw the variant of each large variance afresh from the whole locus, by Gibbs steps in a random order.

    This moves a signal between variants in tight LD.
    """
    m, unvisited = variances.size, above_floor(variances)
    k = unvisited.size
    members = np.empty(k, np.int64)
    mean = np.empty(k)
    loadings = np.empty(k)
    covariance = np.empty((k, k))
    curvatures = np.empty(m)
    slopes = np.empty(m)
    scratch = np.empty(m)
    odds = np.empty(len(group_priors))
    coefficients = tabulate(hyper, group_priors, floor)[1]
    for i in range(m):
        curvatures[i], slopes[i] = precision * gram[i, i], precision * products[i]
    # The first k turns gather the members. In each of the rest, one leaves and joins again.
    for turn in range(2 * k):
        n_others = min(turn, k - 1)
        if turn < k:
            j = unvisited[turn]
        else:
            pick = int(rng.random() * (2 * k - turn))
            j, unvisited[pick] = unvisited[pick], unvisited[2 * k - turn - 1]
            variance = variances[j]
            if variance < _MIN_FLOORS_TO_RELOCATE * floor:
                continue
            _remove(j, members, k, mean, covariance)
            curvature, slope = _given_members(
                j, gram, products, precision, members, n_others, mean, covariance, loadings
            )
            variance_j = 1 / (1 / variance + curvature)
            _update_conditionals(
                j, -variance_j, slope, gram, precision, members, n_others, loadings, curvatures, slopes, scratch
            )
            for category in range(odds.size):
                odds[category] = log_odds(variance, category, hyper, coefficients)
            variances[j] = 0
            j = _draw_variant(rng.random(), variance, variances, curvatures, slopes, categories, odds, scratch)
            variances[j] = variance
        curvature, slope = _given_members(j, gram, products, precision, members, n_others, mean, covariance, loadings)
        variance_j = 1 / (1 / variances[j] + curvature)
        _update_conditionals(
            j, variance_j, slope, gram, precision, members, n_others, loadings, curvatures, slopes, scratch
        )
        _insert(j, variance_j, slope, members, n_others, mean, covariance, loadings)
