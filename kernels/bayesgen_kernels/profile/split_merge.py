"""Dahl's sequentially allocated split and merge, with each new theta drawn from near its posterior."""

import math

import numpy as np
from numpy import float32, uint64

from bayesgen_kernels.arrays import Bools, Floats, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.profile.clusters import MOST_CLUSTERS, Clusters, Covariates, compact, log_weight
from bayesgen_kernels.profile.outcome import (
    SCALE,
    OutcomeTerms,
    draw_t,
    log_importance_weight,
    of_members,
    t_approximation,
    terms,
)
from bayesgen_kernels.variates import STREAM, bits, exponential, uniform

_MAX_MERGE_COST = 60.0
"""A merge whose covariates cost more log-likelihood than this is rejected at once; the outcome cannot repay it."""
_ORDER, _SIDES, _THETA = STREAM, 2 * STREAM, 3 * STREAM


@jit
def _below(key: int, index: int, limit: int) -> int:
    """Draw a uniform integer from 0 to `limit` - 1."""
    return np.int64(((bits(key, index) >> uint64(32)) * uint64(limit)) >> uint64(32))  # type: ignore[return-value]


@jit
def _shuffled_members(key: int, labels: np.ndarray, one: int, other: int) -> Ints:
    """List the members of two subjects' clusters in random order, with those two first."""
    members, count = np.empty(labels.size + 1, np.int64), 2
    members[0], members[1] = one, other
    for subject in range(labels.size):
        members[count] = subject
        inside = (labels[subject] == labels[one]) | (labels[subject] == labels[other])
        count += inside & (subject != one) & (subject != other)
    for place in range(3, count):
        swap = 2 + _below(key, _ORDER + place, place - 1)
        members[place], members[swap] = members[swap], members[place]
    return members[:count]


@jit
def _allocate(
    key: int,
    answers: Covariates,
    outcome: OutcomeTerms,
    relevance: Floats,
    members: Ints,
    sides: Bools,
    drawing: bool,
    counts: np.ndarray,
) -> float:
    """Allocate the members in turn to two sides, at random if `drawing`, and else as `sides` says.

    This gives the log probability of that allocation, and fills in each side's counts.
    """
    starts, logs, log_probability = answers.starts, answers.logs, 0.0
    counts[:], sizes = 0, np.zeros(2, np.int64)
    theta, precision = np.zeros(2, np.float32), np.full(2, SCALE**-2, np.float32)
    for place, subject in enumerate(members):
        first, second, offset = outcome.first[subject], outcome.second[subject], outcome.offset[subject]
        left = terms(outcome.is_normal, first, second, offset + theta[0])
        right = terms(outcome.is_normal, first, second, offset + theta[1])
        if place >= 2:
            odds = right[0] - left[0] + logs[sizes[1]] - logs[sizes[0]]
            for j in range(relevance.size):
                level, missing = answers.levels[subject, j], uint64(starts[j + 1] - 1)
                if level != missing and relevance[j] > 0:
                    n_levels = starts[j + 1] - 1 - starts[j]
                    odds += (logs[uint64(counts[1, level] + 1)] - logs[uint64(counts[0, level] + 1)]) + (
                        logs[uint64(sizes[0] - counts[0, missing] + n_levels)]
                        - logs[uint64(sizes[1] - counts[1, missing] + n_levels)]
                    )
            probability = 1 / (1 + math.exp(-max(-15.0, min(odds, 15.0))))
            if drawing:
                sides[place] = uniform(key, _SIDES + place) < probability
            log_probability += math.log(probability if sides[place] else 1 - probability)
        side = uint64(sides[place])
        _, slope, curvature = right if side else left
        sizes[side] += 1
        precision[side] += curvature
        theta[side] += max(float32(-2), min(slope / precision[side], float32(2)))
        for j in range(relevance.size):
            counts[side, answers.levels[subject, j]] += 1
    return log_probability


@jit
def _gain(answers: Covariates, counts: np.ndarray, left: int, right: int, relevance: Floats) -> float:
    """Give the log posterior ratio of two clusters to their union. `counts` has a row for each; this fills a third."""
    for level in range(counts.shape[1]):
        counts[2, level] = counts[0, level] + counts[1, level]
    apart = log_weight(answers, counts[0], left, relevance) + log_weight(answers, counts[1], right, relevance)
    return apart - log_weight(answers, counts[2], left + right, relevance)


@jit
def split_or_merge(
    key: int,
    answers: Covariates,
    clusters: Clusters,
    n_clusters: int,
    outcome: OutcomeTerms,
    alpha: float,
    relevance: Floats,
) -> int:
    """Propose to split two random subjects' cluster, or to merge their clusters. Give the number of clusters.

    `own` is summed out, so it must be drawn afresh before it is used.
    """
    labels, sizes, counts, _, theta = clusters
    one = _below(key, 0, labels.size)
    other = (one + 1 + _below(key, 1, labels.size - 1)) % labels.size
    splitting, threshold = labels[one] == labels[other], -exponential(key, 2)
    left, right = np.int64(labels[one]), n_clusters if splitting else np.int64(labels[other])
    parts = np.empty((3, counts.shape[1]), np.int32)
    for level in range(counts.shape[1]):
        parts[0, level], parts[1, level] = counts[left, level], counts[right, level]
    if splitting and n_clusters == MOST_CLUSTERS:
        return n_clusters
    if (
        not splitting
        and _gain(answers, parts, sizes[left], sizes[right], relevance) + math.log(alpha) > _MAX_MERGE_COST
    ):
        return n_clusters

    members = _shuffled_members(key, labels, one, other)
    sides = np.empty(members.size, np.bool_)
    for place, subject in enumerate(members):
        sides[place] = labels[subject] == right or place == 1
    log_probability = _allocate(key, answers, outcome, relevance, members, sides, splitting, parts)
    n_left, n_right, allocated = 0, 0, np.empty(members.size, np.int64)
    for place, subject in enumerate(members):
        allocated[members.size - 1 - n_right if sides[place] else n_left] = subject
        n_left, n_right = n_left + 1 - sides[place], n_right + sides[place]
    ratio = _gain(answers, parts, n_left, n_right, relevance) + math.log(alpha) - log_probability
    thetas = np.array([theta[left], theta[right], theta[left]])
    for part, group in enumerate((allocated[:n_left], allocated[n_left:], allocated)):
        own = of_members(outcome, group)
        centre, scale = t_approximation(own)
        if (part < 2) == splitting:
            thetas[part] = centre + scale * draw_t(key, _THETA + part)
        ratio += log_importance_weight(own, thetas[part], centre, scale) * (1 if part < 2 else -1)
    if not (ratio if splitting else -ratio) > threshold:
        return n_clusters

    for subject in allocated[n_left:]:
        labels[subject] = right if splitting else left
    for level in range(counts.shape[1]):
        counts[left, level], counts[right, level] = parts[0 if splitting else 2, level], parts[1, level] * splitting
    sizes[left], sizes[right] = (n_left, n_right) if splitting else (members.size, 0)
    theta[left], theta[right] = thetas[0 if splitting else 2], thetas[1]
    return compact(clusters)
