"""Dahl's sequentially allocated split and merge, with each new theta drawn from near its posterior.

A `key` seeds a kernel's random numbers, each of which is computed from that key and an index.

Subjects are clustered by a Dirichlet process with the concentration alpha, and a cluster has an effect theta on the
outcome. Each covariate's levels are numbered from `covariates.starts`, and its last stands for a missing value.
`counts` is clusters by levels, `covariates.logs` is a table of log n, and `relevance` is each covariate's probability
of having level probabilities of its own in a cluster.

A split is accepted with the ratio alpha x w(left) w(right) / w(union) / P(the allocation), and a merge with its
inverse. Here w is a cluster's factor from its size and covariates (`log_weight`), times the prior and likelihood of its
theta over that theta's proposal density (`log_importance_weight`).
"""

import math

import numpy as np
from numpy import float32, uint64

from bayesgen_kernels.arrays import Bools, Floats, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.profile.clusters import MAX_CLUSTERS, Clusters, Covariates, compact, log_weight
from bayesgen_kernels.profile.outcome import (
    PRIOR_SCALE,
    OutcomeTerms,
    draw_t,
    log_importance_weight,
    of_members,
    subject_log_likelihood,
    t_approximation,
)
from bayesgen_kernels.variates import STREAM, bits, exponential, uniform

_MAX_MERGE_COST = 60.0
"""A merge whose covariates cost more log-likelihood than this is rejected at once; the outcome cannot repay it."""
_ORDER, _SIDES, _THETA = STREAM, 2 * STREAM, 3 * STREAM
"""These offsets of the index give each kind of random number a stream of its own."""


@jit
def _uniform_integer(key: int, index: int, limit: int) -> int:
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
        # Every subject is written, but only a member advances the count, which avoids a branch.
        count += inside & (subject != one) & (subject != other)
    # This is a Fisher-Yates shuffle of all but the first two.
    for index in range(3, count):
        swap = 2 + _uniform_integer(key, _ORDER + index, index - 1)
        members[index], members[swap] = members[swap], members[index]
    return members[:count]


@jit
def _allocate(
    key: int,
    covariates: Covariates,
    outcome: OutcomeTerms,
    relevance: Floats,
    members: Ints,
    sides: Bools,
    drawing: bool,
    counts: np.ndarray,
) -> float:
    """Allocate the members in turn to two sides, at random if `drawing`, and else as `sides` says.

    This gives the log probability of that allocation, and fills in each side's counts.

    The first two members start one side each. Any other joins a side with a weight of the side's size, times its
    outcome's likelihood, times (count of its level + 1) / (count of all levels + number of levels) for each covariate.
    Each side's theta is a running estimate, which takes one Newton step for each new member.
    """
    starts, logs, log_probability = covariates.starts, covariates.logs, 0.0
    counts[:], sizes = 0, np.zeros(2, np.int64)
    theta = np.zeros(2, np.float32)
    precision = np.full(2, PRIOR_SCALE**-2, np.float32)
    for index, subject in enumerate(members):
        first = outcome.first[subject]
        second = outcome.second[subject]
        offset = outcome.offset[subject]
        left = subject_log_likelihood(outcome.is_normal, first, second, offset + theta[0])
        right = subject_log_likelihood(outcome.is_normal, first, second, offset + theta[1])
        if index >= 2:
            log_odds = right[0] - left[0] + logs[sizes[1]] - logs[sizes[0]]
            for j in range(relevance.size):
                level, missing = covariates.levels[subject, j], uint64(starts[j + 1] - 1)
                if level != missing and relevance[j] > 0:
                    n_levels = starts[j + 1] - 1 - starts[j]
                    log_odds += (logs[uint64(counts[1, level] + 1)] - logs[uint64(counts[0, level] + 1)]) + (
                        logs[uint64(sizes[0] - counts[0, missing] + n_levels)]
                        - logs[uint64(sizes[1] - counts[1, missing] + n_levels)]
                    )
            probability = 1 / (1 + math.exp(-max(-15.0, min(log_odds, 15.0))))
            if drawing:
                sides[index] = uniform(key, _SIDES + index) < probability
            log_probability += math.log(probability if sides[index] else 1 - probability)
        side = uint64(sides[index])
        _, slope, curvature = right if side else left
        sizes[side] += 1
        precision[side] += curvature
        theta[side] += max(float32(-2), min(slope / precision[side], float32(2)))
        for j in range(relevance.size):
            counts[side, covariates.levels[subject, j]] += 1
    return log_probability


@jit
def _log_split_ratio(covariates: Covariates, counts: np.ndarray, n_left: int, n_right: int, relevance: Floats) -> float:
    """Give the log posterior ratio of two clusters to their union. `counts` has a row for each; this fills a third."""
    for level in range(counts.shape[1]):
        counts[2, level] = counts[0, level] + counts[1, level]
    split = log_weight(covariates, counts[0], n_left, relevance) + log_weight(covariates, counts[1], n_right, relevance)
    return split - log_weight(covariates, counts[2], n_left + n_right, relevance)


@jit
def split_or_merge(
    key: int,
    covariates: Covariates,
    clusters: Clusters,
    n_clusters: int,
    outcome: OutcomeTerms,
    alpha: float,
    relevance: Floats,
) -> int:
    """Propose to split two random subjects' cluster, or to merge their clusters. Give the number of clusters.

    `clusters.own` is summed out, so it must be drawn afresh before it is used.
    """
    labels, sizes, counts, _, theta = clusters
    one = _uniform_integer(key, 0, labels.size)
    other = (one + 1 + _uniform_integer(key, 1, labels.size - 1)) % labels.size
    splitting, threshold = labels[one] == labels[other], -exponential(key, 2)
    left = np.int64(labels[one])
    right = n_clusters if splitting else np.int64(labels[other])
    part_counts = np.empty((3, counts.shape[1]), np.int32)
    for level in range(counts.shape[1]):
        part_counts[0, level], part_counts[1, level] = counts[left, level], counts[right, level]
    if splitting and n_clusters == MAX_CLUSTERS:
        return n_clusters
    if (
        not splitting
        and _log_split_ratio(covariates, part_counts, sizes[left], sizes[right], relevance) + math.log(alpha)
        > _MAX_MERGE_COST
    ):
        return n_clusters

    members = _shuffled_members(key, labels, one, other)
    sides = np.empty(members.size, np.bool_)
    for index, subject in enumerate(members):
        sides[index] = labels[subject] == right or index == 1
    log_probability = _allocate(key, covariates, outcome, relevance, members, sides, splitting, part_counts)
    # `allocated` is filled with the left side from its front, and the right side from its back.
    n_left, n_right, allocated = 0, 0, np.empty(members.size, np.int64)
    for index, subject in enumerate(members):
        allocated[members.size - 1 - n_right if sides[index] else n_left] = subject
        n_left, n_right = n_left + 1 - sides[index], n_right + sides[index]
    log_ratio = (
        _log_split_ratio(covariates, part_counts, n_left, n_right, relevance) + math.log(alpha) - log_probability
    )
    # The parts are the left, the right and their union. Those that the move would create get a new theta.
    thetas = np.array([theta[left], theta[right], theta[left]])
    for part, group in enumerate((allocated[:n_left], allocated[n_left:], allocated)):
        part_outcome = of_members(outcome, group)
        centre, scale = t_approximation(part_outcome)
        if (part < 2) == splitting:
            thetas[part] = centre + scale * draw_t(key, _THETA + part)
        log_ratio += log_importance_weight(part_outcome, thetas[part], centre, scale) * (1 if part < 2 else -1)
    if not (log_ratio if splitting else -log_ratio) > threshold:
        return n_clusters

    for subject in allocated[n_left:]:
        labels[subject] = right if splitting else left
    for level in range(counts.shape[1]):
        counts[left, level], counts[right, level] = (
            part_counts[0 if splitting else 2, level],
            part_counts[1, level] * splitting,
        )
    sizes[left], sizes[right] = (n_left, n_right) if splitting else (members.size, 0)
    theta[left], theta[right] = thetas[0 if splitting else 2], thetas[1]
    return compact(clusters)
