"""Variances that are gamma, with a shape for each group and one scale.

A variance under `floor` is too small for the data to see. It is held as 0, and only its probability is used.
A variant's *kind* is a row of `shares`, which gives its prior probability of being in each group.
`hyper` holds the shapes, then the scale.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit

SCALE_SHAPE, SCALE_RATE = 2.0, 1.0
"""These are the shape and rate of the gamma prior of 1 / scale, under which the scale's mean is 1."""
_TRIES = 3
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
def tabulate(hyper: Floats, shares: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return each kind's probability of a variance under the floor, and the coefficients that `log_odds` takes."""
    kinds, groups = shares.shape
    negligible, coefficients = np.zeros(kinds), np.empty((kinds, groups))
    for g in range(groups):
        below = gamma_cdf(hyper[g], floor / hyper[-1])
        constant = math.exp(-hyper[g] * math.log(hyper[-1]) - math.lgamma(hyper[g]))
        for kind in range(kinds):
            negligible[kind] += shares[kind, g] * below
            coefficients[kind, g] = shares[kind, g] * constant
    for kind in range(kinds):
        for g in range(groups):
            coefficients[kind, g] /= negligible[kind]
    return negligible, coefficients


@jit
def log_odds(variance: float, kind: int, hyper: Floats, coefficients: Floats) -> float:
    """Return the log of the prior density of log(variance), over the probability that it is under the floor."""
    total = 0.0
    for g in range(hyper.size - 1):
        if coefficients[kind, g] > 0:
            total += coefficients[kind, g] * variance ** hyper[g]
    return math.log(total) - variance / hyper[-1]


@jit
def above_floor(variances: Floats) -> Ints:
    """List the variants whose variance is above the floor, in order."""
    found, count = np.empty(variances.size, np.int64), 0
    for j in range(variances.size):
        if variances[j] > 0:
            found[count] = j
            count += 1
    return found[:count]


@jit
def update_hyper(
    rng: Generator,
    hyper: Floats,
    variances: Floats,
    kinds: Ints,
    shares: Floats,
    floor: float,
    sizes: Ints,
    mean_shapes: Floats,
) -> None:
    """Update the shapes and the scale in `hyper` by Metropolis steps on their logarithms.

    `sizes` counts the variants of each kind. The shapes have exponential priors with means `mean_shapes`.
    """
    members, current = above_floor(variances), -math.inf
    # The first pass moves nothing, and finds the density at the start.
    for step in range(1 + _TRIES * hyper.size):
        which = step % hyper.size
        before = hyper[which]
        if step:
            hyper[which] *= math.exp(rng.standard_normal() * (0.6 if step <= hyper.size else 1.3))
        negligible, coefficients = tabulate(hyper, shares, floor)
        density = -SCALE_SHAPE * math.log(hyper[-1]) - SCALE_RATE / hyper[-1]
        for g in range(mean_shapes.size):
            density += math.log(hyper[g]) - hyper[g] / mean_shapes[g]
        for kind in range(sizes.size):
            density += sizes[kind] * math.log(negligible[kind])
        for j in members:
            density += log_odds(variances[j], kinds[j], hyper, coefficients)
        if current - rng.standard_exponential() < density < math.inf:
            current = density
        else:
            hyper[which] = before


@jit
def add_memberships(hyper: Floats, variances: Floats, group_priors: Floats, floor: float, totals: Floats) -> None:
    """Add each variant's posterior probability of each group to `totals`, which is groups by variants.

    `group_priors` are the groups' prior probabilities for a variant with no score.
    """
    groups = group_priors.size
    below, above = np.empty(groups), np.empty(groups)
    for g in range(groups):
        below[g] = group_priors[g] * gamma_cdf(hyper[g], floor / hyper[-1])
    whole_below = below.sum()
    for j in range(variances.size):
        weights, whole = below, whole_below
        if variances[j] > 0:
            for g in range(groups):
                above[g] = group_priors[g] * (variances[j] / hyper[-1]) ** hyper[g] / math.gamma(hyper[g])
            weights, whole = above, above.sum()
        for g in range(groups):
            totals[g, j] += weights[g] / whole
