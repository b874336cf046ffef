"""The collapsed Gibbs sweep, which draws each subject's cluster in turn given all the others'.

One empty slot stands for a new cluster, with a theta from the prior. A cluster that empties takes its place and keeps
its theta, as in Favaro and Teh's ReUse algorithm.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Floats, Singles, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.profile.clusters import MOST_CLUSTERS, SLOTS, Clusters, Covariates
from bayesgen_kernels.profile.outcome import SCALE, OutcomeTerms, draw_t, terms
from bayesgen_kernels.variates import STREAM, gumbel, uniform

# Odd numbers of cache lines, so that rows do not fall into one set of the cache.
_WIDTH, _CHUNK = SLOTS + 16, 112
_LANES = simd.VECTOR_BYTES // 4
_NEVER, _ABOVE_ALL = float32(-1e30), float32(64)
_OWN, _THETA = 1 * STREAM, 2 * STREAM


def workspace(n_levels: int) -> tuple[Singles, ...]:
    """Allocate the sweep's arrays: log probabilities by level and slot, two by slot, and one by slot and subject."""
    return tuple(aligned_zeros(shape) for shape in ((n_levels, _WIDTH), (_WIDTH,), (_WIDTH,), (SLOTS, _CHUNK)))


@jit_inline
def _refresh(answers: Covariates, clusters: Clusters, slot: int, table: Singles) -> None:
    """Recompute a cluster's column of `table`, the log predictive probability of each level."""
    starts, logs, counts, column = answers.starts, answers.logs, clusters.counts[slot], uint64(slot)
    for covariate in range(starts.size - 1):
        first, missing = uint64(starts[covariate]), uint64(starts[covariate + 1] - 1)
        if clusters.own[slot, covariate]:
            below = logs[uint64(clusters.sizes[slot] - counts[missing]) + missing - first]
            for level in range(first, missing):
                table[level, column] = logs[uint64(counts[level] + 1)] - below
        else:
            for level in range(first, missing):
                table[level, column] = answers.log_overall[level]


@jit_inline
def _without(answers: Covariates, clusters: Clusters, subject: int) -> float32:
    """Give the log predictive probability of a subject's covariates, given the rest of its cluster."""
    slot, starts, logs, total = clusters.labels[subject], answers.starts, answers.logs, float32(0)
    counts, others = clusters.counts[slot], clusters.sizes[slot] - 1
    for covariate, level in enumerate(answers.levels[subject]):
        missing = starts[covariate + 1] - 1
        if level != missing and clusters.own[slot, covariate]:
            below = others - counts[uint64(missing)] + missing - starts[covariate]
            total += logs[uint64(counts[level])] - logs[uint64(below)]
        else:
            total += float32(answers.log_overall[level])
    return total


@jit_borrowing
def _fill(key: int, outcome: OutcomeTerms, start: int, slot: int, theta: float, row: Singles) -> None:
    """Give a chunk of subjects' outcome log-likelihoods in a slot, plus Gumbel noise, so that the maximum is a draw."""
    part, index = slice(start, start + _CHUNK), slot * outcome.first.size + start
    first, second, offset = outcome.first[part], outcome.second[part], outcome.offset[part]
    for i in range(first.size):
        row[i] = terms(outcome.is_normal, first[i], second[i], offset[i] + float32(theta))[0] + gumbel(key, index + i)


@jit_borrowing
def _vacate(slot: int, log_prior_predictive: Singles, table: Singles) -> None:
    """Set a slot's column of `table` to the probabilities of a new cluster."""
    for level in range(log_prior_predictive.size):
        table[level, slot] = log_prior_predictive[level]


@jit_borrowing
def sweep(
    key: int,
    answers: Covariates,
    clusters: Clusters,
    n_clusters: int,
    outcome: OutcomeTerms,
    alpha: float,
    relevance: Floats,
    log_prior_predictive: Singles,
    work: tuple[Singles, ...],
) -> None:
    """Redraw every subject's cluster, in place. Emptied slots are left where they are, so call `close_up` next.

    `relevance` is each covariate's probability of being cluster-specific, and `log_prior_predictive` each level's log
    probability in a new cluster.
    """
    (labels, sizes, counts, own, theta), (table, weights, sums, rest) = clusters, work
    levels, starts, logs, log_alpha = answers.levels, answers.starts, answers.logs, float32(math.log(alpha))
    for slot in range(n_clusters):
        _refresh(answers, clusters, slot, table)
        weights[slot] = logs[sizes[slot]]
    empty, top = n_clusters, n_clusters + 1
    _vacate(empty, log_prior_predictive, table)
    for start in range(0, labels.size, _CHUNK):
        theta[empty] = SCALE * draw_t(key, _THETA + 2 * start)
        for slot in range(top):
            _fill(key, outcome, start, slot, theta[slot], rest[slot])
        for subject in range(start, min(start + _CHUNK, labels.size)):
            for block in range(0, top, _LANES):
                total = simd.splat(0, np.float32)
                for level in levels[subject]:
                    total = total + simd.load(table, level * _WIDTH + block)
                simd.store(sums, block, total)
            old: Any = np.int64(labels[subject])
            if sizes[old] == 1:
                sums[old], weights[old], weights[empty] = sums[empty], log_alpha, _NEVER
            else:
                sums[old], weights[old] = _without(answers, clusters, subject), logs[uint64(sizes[old] - 1)]
                weights[empty] = log_alpha if n_clusters < MOST_CLUSTERS else _NEVER
            # Positive floats sort as their bits do, so one integer minimum gives the best slot, with no branch.
            best = 1 << 62
            for slot in range(top):
                cost = _ABOVE_ALL - (sums[slot] + weights[slot] + rest[slot, uint64(subject - start)])
                best = min(best, int(float32(cost).view(np.int32)) << 8 | slot)
            new = best & 255
            if new == old:
                weights[old] = logs[uint64(sizes[old])]
                continue

            labels[subject], sizes[old], sizes[new] = new, sizes[old] - 1, sizes[new] + 1
            for level in levels[subject]:
                counts[uint64(old), level] -= 1
                counts[uint64(new), level] += 1
            if new == empty:
                for j, level in enumerate(levels[subject]):
                    probability = relevance[j]
                    if 0 < probability < 1 and level != starts[j + 1] - 1:
                        probability /= (starts[j + 1] - starts[j] - 1) * math.exp(log_prior_predictive[level])
                    own[new, j] = uniform(key, _OWN + subject * relevance.size + j) <= probability
                empty = 0
                while sizes[empty]:
                    empty += 1
                top, n_clusters = max(top, empty + 1), n_clusters + 1
                theta[empty] = SCALE * draw_t(key, _THETA + 2 * subject + 1)
                _vacate(empty, log_prior_predictive, table)
                _fill(key, outcome, start, empty, theta[empty], rest[empty])
            _refresh(answers, clusters, new, table)
            weights[new] = logs[uint64(sizes[new])]
            if sizes[old]:
                _refresh(answers, clusters, old, table)
            else:
                empty, n_clusters = old, n_clusters - 1
                _vacate(empty, log_prior_predictive, table)
