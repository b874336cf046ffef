"""Clusters and their counts of each covariate's levels, from which their probabilities are integrated out."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from bayesgen_kernels.arrays import Bools, Bytes, Floats, Ints, Singles
from bayesgen_kernels.jit import jit, jit_borrowing

SLOTS = 256
"""A label is one byte. One slot is always kept empty, for a new cluster."""
MOST_CLUSTERS = SLOTS - 1


class Covariates(NamedTuple):
    """Every subject's categorical covariates."""

    levels: np.ndarray
    """Subjects by covariates, as uint16. Levels are numbered through all covariates."""
    starts: Ints
    """Each covariate's first level, and then their total. A covariate's last level stands for missing."""
    log_overall: Floats
    """The log frequency of each level among all subjects, or 0 for missing."""
    logs: Singles
    log_factorials: Floats
    """This and `logs` are tables of log n! and log n, from n = 0."""


class Clusters(NamedTuple):
    """A partition, in arrays by slot. Between calls of kernels, the clusters fill the first slots."""

    labels: Bytes
    sizes: Ints
    counts: np.ndarray
    """By slot and level, as int32."""
    own: Bools
    """By slot and covariate: whether the cluster has its own probabilities, or the overall ones."""
    theta: Floats


@jit
def tally(answers: Covariates, labels: Bytes, n_slots: int) -> np.ndarray:
    """Count each cluster's members at each level, as slots by levels."""
    counts = np.zeros((n_slots, answers.starts[-1]), np.int32)
    for subject in range(labels.size):
        for level in answers.levels[subject]:
            counts[labels[subject], level] += 1
    return counts


@jit_borrowing
def _evidence(answers: Covariates, counts: np.ndarray, covariate: int) -> float:
    """Give the log Bayes factor for a cluster's own probabilities, under a flat Dirichlet, over the overall ones."""
    first, missing = answers.starts[covariate], answers.starts[covariate + 1] - 1
    total, free = 0.0, missing - first - 1
    observed = 0
    for level in range(first, missing):
        total += answers.log_factorials[uint64(counts[level])] - counts[level] * answers.log_overall[level]
        observed += counts[level]
    return total + answers.log_factorials[free] - answers.log_factorials[observed + free]


@jit
def evidence(answers: Covariates, counts: np.ndarray) -> Floats:
    """Give that log Bayes factor for every cluster and covariate."""
    found = np.empty((counts.shape[0], answers.starts.size - 1))
    for cluster in range(found.shape[0]):
        for covariate in range(found.shape[1]):
            found[cluster, covariate] = _evidence(answers, counts[cluster], covariate)
    return found


@jit_borrowing
def log_weight(answers: Covariates, counts: np.ndarray, size: int, relevance: Floats) -> float:
    """Give one cluster's log factor in the posterior of the partition, leaving out alpha and the outcome."""
    total = answers.log_factorials[size - 1]
    for covariate, probability in enumerate(relevance):
        if probability == 1:
            total += _evidence(answers, counts, covariate)
        elif probability > 0:
            factor = _evidence(answers, counts, covariate)
            top = max(factor, 0.0)
            total += top + math.log(probability * math.exp(factor - top) + (1 - probability) * math.exp(-top))
    return total


@jit
def compact(clusters: Clusters) -> int:
    """Move the clusters into the first slots, and give their number."""
    labels, sizes, counts, own, theta = clusters
    moved_to, count, moved = np.zeros(SLOTS, np.uint8), 0, False
    for slot in range(SLOTS):
        if sizes[slot]:
            if slot != count:
                for level in range(counts.shape[1]):
                    counts[count, level], counts[slot, level] = counts[slot, level], 0
                for covariate in range(own.shape[1]):
                    own[count, covariate] = own[slot, covariate]
                sizes[count], sizes[slot], theta[count], moved = sizes[slot], 0, theta[slot], True
            moved_to[slot] = count
            count += 1
    for subject in range(labels.size * moved):
        labels[subject] = moved_to[labels[subject]]
    return count


@jit
def overlaps(first: Bytes, second: Bytes, n_first: int, n_second: int) -> Floats:
    """Give the contingency table of two partitions."""
    table = np.zeros((n_first, n_second))
    for subject in range(first.size):
        table[first[subject], second[subject]] += 1
    return table
