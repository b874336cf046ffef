"""The collapsed Gibbs sweep, which draws each subject's cluster in turn given all the others'.

One empty slot stands for a new cluster, with a theta from the prior. A cluster that empties takes its place and keeps
its theta, as in Favaro and Teh's ReUse algorithm. A `key` seeds the random numbers, each of which is computed from that
key and an index.

A cluster's *slot* is its row in the arrays of `Clusters`: its `sizes`, its `counts` of each level, its effect `theta`
on the outcome, and `own`, which marks the covariates for which it has level probabilities of its own. Each covariate's
levels are numbered from `covariates.starts`, and its last stands for a missing value. `covariates.logs` is a table of
log n.

A subject joins a cluster with a weight of its size (or alpha, if it is new), times the predictive probability of the
subject's levels, times the likelihood of the subject's outcome. A level's predictive probability is (its count + 1) /
(count of all levels + number of levels) where `own` is set, and otherwise its overall frequency.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Floats, Singles, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.profile.clusters import MAX_CLUSTERS, SLOTS, Clusters, Covariates
from bayesgen_kernels.profile.outcome import PRIOR_SCALE, OutcomeTerms, draw_t, subject_log_likelihood
from bayesgen_kernels.variates import STREAM, gumbel, uniform

# Odd numbers of cache lines, so that rows do not fall into one set of the cache.
_WIDTH = SLOTS + 16
_CHUNK = 112
_LANES = simd.VECTOR_BYTES // 4
_LOG_ZERO = float32(-1e30)
_ABOVE_ALL = float32(64)
"""This exceeds any slot's log weight, so that the difference is a positive cost."""
_OWN, _THETA = 1 * STREAM, 2 * STREAM
"""These offsets of the index give each kind of random number a stream of its own."""


def workspace(n_levels: int) -> tuple[Singles, ...]:
    """Allocate the sweep's arrays: log probabilities by level and slot, two by slot, and one by slot and subject."""
    return tuple(aligned_zeros(shape) for shape in ((n_levels, _WIDTH), (_WIDTH,), (_WIDTH,), (SLOTS, _CHUNK)))


@jit_inline
def _refresh_slot(covariates: Covariates, clusters: Clusters, slot: int, table: Singles) -> None:
    """Recompute a cluster's column of `table`, the log predictive probability of each level."""
    starts = covariates.starts
    logs = covariates.logs
    counts = clusters.counts[slot]
    column = uint64(slot)
    for covariate in range(starts.size - 1):
        first, missing = uint64(starts[covariate]), uint64(starts[covariate + 1] - 1)
        if clusters.own[slot, covariate]:
            log_denominator = logs[uint64(clusters.sizes[slot] - counts[missing]) + missing - first]
            for level in range(first, missing):
                table[level, column] = logs[uint64(counts[level] + 1)] - log_denominator
        else:
            for level in range(first, missing):
                table[level, column] = covariates.log_overall[level]


@jit_inline
def _leave_one_out(covariates: Covariates, clusters: Clusters, subject: int) -> float32:
    """Give the log predictive probability of a subject's covariates, given the rest of its cluster."""
    slot = clusters.labels[subject]
    starts = covariates.starts
    logs = covariates.logs
    total = float32(0)
    counts, others = clusters.counts[slot], clusters.sizes[slot] - 1
    for covariate, level in enumerate(covariates.levels[subject]):
        missing = starts[covariate + 1] - 1
        if level != missing and clusters.own[slot, covariate]:
            denominator = others - counts[uint64(missing)] + missing - starts[covariate]
            total += logs[uint64(counts[level])] - logs[uint64(denominator)]
        else:
            total += float32(covariates.log_overall[level])
    return total


@jit_borrowing
def _outcome_scores(key: int, outcome: OutcomeTerms, start: int, slot: int, theta: float, row: Singles) -> None:
    """Give a chunk of subjects' outcome log-likelihoods in a slot, plus Gumbel noise, so that the maximum is a draw."""
    part = slice(start, start + _CHUNK)
    index = slot * outcome.first.size + start
    first = outcome.first[part]
    second = outcome.second[part]
    offset = outcome.offset[part]
    for i in range(first.size):
        row[i] = subject_log_likelihood(outcome.is_normal, first[i], second[i], offset[i] + float32(theta))[0] + gumbel(
            key, index + i
        )


@jit_borrowing
def _reset_slot(slot: int, log_prior_predictive: Singles, table: Singles) -> None:
    """Set a slot's column of `table` to the probabilities of a new cluster."""
    for level in range(log_prior_predictive.size):
        table[level, slot] = log_prior_predictive[level]


@jit_borrowing
def sweep(
    key: int,
    covariates: Covariates,
    clusters: Clusters,
    n_clusters: int,
    outcome: OutcomeTerms,
    alpha: float,
    relevance: Floats,
    log_prior_predictive: Singles,
    work: tuple[Singles, ...],
) -> None:
    """Redraw every subject's cluster, in place. Emptied slots are left where they are, so call `compact` next.

    `relevance` is each covariate's probability of being cluster-specific, and `log_prior_predictive` each level's log
    probability in a new cluster.
    """
    labels, sizes, counts, own, theta = clusters
    table, log_sizes, covariate_scores, outcome_scores = work
    levels = covariates.levels
    starts = covariates.starts
    logs = covariates.logs
    log_alpha = float32(math.log(alpha))
    for slot in range(n_clusters):
        _refresh_slot(covariates, clusters, slot, table)
        log_sizes[slot] = logs[sizes[slot]]
    empty, n_slots = n_clusters, n_clusters + 1
    _reset_slot(empty, log_prior_predictive, table)
    for start in range(0, labels.size, _CHUNK):
        theta[empty] = PRIOR_SCALE * draw_t(key, _THETA + 2 * start)
        for slot in range(n_slots):
            _outcome_scores(key, outcome, start, slot, theta[slot], outcome_scores[slot])
        for subject in range(start, min(start + _CHUNK, labels.size)):
            # Sum the rows of `table` at the subject's levels, for a vector of slots at a time.
            for block in range(0, n_slots, _LANES):
                total = simd.splat(0, np.float32)
                for level in levels[subject]:
                    total = total + simd.load(table, level * _WIDTH + block)
                simd.store(covariate_scores, block, total)
            old: Any = np.int64(labels[subject])
            # Take the subject out of its cluster. If it was alone, that cluster serves as the new one.
            if sizes[old] == 1:
                covariate_scores[old], log_sizes[old], log_sizes[empty] = covariate_scores[empty], log_alpha, _LOG_ZERO
            else:
                covariate_scores[old], log_sizes[old] = (
                    _leave_one_out(covariates, clusters, subject),
                    logs[uint64(sizes[old] - 1)],
                )
                log_sizes[empty] = log_alpha if n_clusters < MAX_CLUSTERS else _LOG_ZERO
            # Positive floats sort as their bits do, so one integer minimum gives the best slot, with no branch.
            best = 1 << 62
            for slot in range(n_slots):
                cost = _ABOVE_ALL - (
                    covariate_scores[slot] + log_sizes[slot] + outcome_scores[slot, uint64(subject - start)]
                )
                best = min(best, int(float32(cost).view(np.int32)) << 8 | slot)
            new = best & 255
            if new == old:
                log_sizes[old] = logs[uint64(sizes[old])]
                continue

            labels[subject], sizes[old], sizes[new] = new, sizes[old] - 1, sizes[new] + 1
            for level in levels[subject]:
                counts[uint64(old), level] -= 1
                counts[uint64(new), level] += 1
            if new == empty:
                # Draw the new cluster's `own` given its one member, by Bayes's rule: relevance / levels, over the
                # predictive.
                for j, level in enumerate(levels[subject]):
                    probability = relevance[j]
                    if 0 < probability < 1 and level != starts[j + 1] - 1:
                        probability /= (starts[j + 1] - starts[j] - 1) * math.exp(log_prior_predictive[level])
                    own[new, j] = uniform(key, _OWN + subject * relevance.size + j) <= probability
                empty = 0
                while sizes[empty]:
                    empty += 1
                n_slots, n_clusters = max(n_slots, empty + 1), n_clusters + 1
                theta[empty] = PRIOR_SCALE * draw_t(key, _THETA + 2 * subject + 1)
                _reset_slot(empty, log_prior_predictive, table)
                _outcome_scores(key, outcome, start, empty, theta[empty], outcome_scores[empty])
            _refresh_slot(covariates, clusters, new, table)
            log_sizes[new] = logs[uint64(sizes[new])]
            if sizes[old]:
                _refresh_slot(covariates, clusters, old, table)
            else:
                empty, n_clusters = old, n_clusters - 1
                _reset_slot(empty, log_prior_predictive, table)
