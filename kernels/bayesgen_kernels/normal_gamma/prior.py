"""The gamma prior of the effects' variances, with a shape for each group of variants and one common scale.

A variance under `floor` is too small for the data to see. It is stored as 0, and only its probability is used.
`categories` gives each variant's row of `group_priors`, which holds its prior probability of being in each group.
`hyper` holds the shapes, then the scale.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit

SCALE_SHAPE, SCALE_RATE = 2.0, 1.0
"""These are the shape and rate of the gamma prior of 1 / scale, under which the scale's mean is 1."""
_METROPOLIS_STEPS = 3
"""Each parameter gets this many Metropolis steps in a round."""


@jit
def gamma_cdf(shape: float, x: float) -> float:
    """Return the probability that a gamma variate of scale 1 is below `x`, by its power series."""
    if x > 30 + 10 * shape:
        return 1.0
    term = total = 1.0
    count = shape
    while term > 1e-16 * total:
        count += 1
        term *= x / count
        total += term
    return total * math.exp(shape * math.log(x) - x - math.lgamma(shape + 1))


@jit
def tabulate(hyper: Floats, group_priors: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return each category's probability of a variance under the floor, and the coefficients that `log_odds` takes.

    A coefficient is the category's prior probability of the group, over scale^shape Gamma(shape) and over that
    probability of being under the floor. The coefficients are categories by groups.
    """
    n_categories, n_groups = group_priors.shape
    p_under_floor, coefficients = np.zeros(n_categories), np.empty((n_categories, n_groups))
    for g in range(n_groups):
        group_cdf = gamma_cdf(hyper[g], floor / hyper[-1])
        constant = math.exp(-hyper[g] * math.log(hyper[-1]) - math.lgamma(hyper[g]))
        for category in range(n_categories):
            p_under_floor[category] += group_priors[category, g] * group_cdf
            coefficients[category, g] = group_priors[category, g] * constant
    for category in range(n_categories):
        for g in range(n_groups):
            coefficients[category, g] /= p_under_floor[category]
    return p_under_floor, coefficients


@jit
def log_odds(variance: float, category: int, hyper: Floats, coefficients: Floats) -> float:
    """Return the log of the prior density of log(variance), over the probability that it is under the floor.

    That is log(sum over groups of coefficient variance^shape) - variance / scale.
    """
    total = 0.0
    for g in range(hyper.size - 1):
        if coefficients[category, g] > 0:
            total += coefficients[category, g] * variance ** hyper[g]
    return math.log(total) - variance / hyper[-1]


@jit
def above_floor(variances: Floats) -> Ints:
    """List the variants whose variance is above the floor, in order."""
    members, count = np.empty(variances.size, np.int64), 0
    for j in range(variances.size):
        if variances[j] > 0:
            members[count] = j
            count += 1
    return members[:count]


@jit
def update_hyper(
    rng: Generator,
    hyper: Floats,
    variances: Floats,
    categories: Ints,
    group_priors: Floats,
    floor: float,
    sizes: Ints,
    mean_shapes: Floats,
) -> None:
    """Update the shapes and the scale in `hyper` by Metropolis steps on their logarithms.

    `sizes` counts the variants of each category. The shapes have exponential priors with means `mean_shapes`.
    """
    members, current_log_density = above_floor(variances), -math.inf
    # The first pass moves nothing, and finds the density at the start.
    for step in range(1 + _METROPOLIS_STEPS * hyper.size):
        index = step % hyper.size
        previous = hyper[index]
        if step:  # Each parameter gets a narrow proposal first, and then wide ones.
            hyper[index] *= math.exp(rng.standard_normal() * (0.6 if step <= hyper.size else 1.3))
        p_under_floor, coefficients = tabulate(hyper, group_priors, floor)
        log_density = -SCALE_SHAPE * math.log(hyper[-1]) - SCALE_RATE / hyper[-1]
        for g in range(mean_shapes.size):
            log_density += math.log(hyper[g]) - hyper[g] / mean_shapes[g]
        # Count every variant as under the floor. Each member's log odds then put its own density in place of that.
        for category in range(sizes.size):
            log_density += sizes[category] * math.log(p_under_floor[category])
        for j in members:
            log_density += log_odds(variances[j], categories[j], hyper, coefficients)
        if current_log_density - rng.standard_exponential() < log_density < math.inf:
            current_log_density = log_density
        else:
            hyper[index] = previous


@jit
def add_memberships(hyper: Floats, variances: Floats, group_priors: Floats, floor: float, totals: Floats) -> None:
    """Add each variant's posterior probability of each group to `totals`, which is groups by variants.

    `group_priors` are the groups' prior probabilities for a variant with no score.
    """
    n_groups = group_priors.size
    below, above = np.empty(n_groups), np.empty(n_groups)
    for g in range(n_groups):
        below[g] = group_priors[g] * gamma_cdf(hyper[g], floor / hyper[-1])
    total_below = below.sum()
    for j in range(variances.size):
        weights, total = below, total_below
        if variances[j] > 0:
            for g in range(n_groups):
                above[g] = group_priors[g] * (variances[j] / hyper[-1]) ** hyper[g] / math.gamma(hyper[g])
            weights, total = above, above.sum()
        for g in range(n_groups):
            totals[g, j] += weights[g] / total
