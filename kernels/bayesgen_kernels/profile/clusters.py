"""Clusters and their counts of each covariate's levels, from which their probabilities are integrated out.

Each cluster occupies a *slot*, which is its row in arrays of fixed size.

The clusters are those of a Dirichlet process with the concentration alpha. For each categorical covariate, a cluster
has level probabilities of its own with the probability `relevance`, and otherwise keeps the overall frequencies.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from bayesgen_kernels.arrays import Bools, Bytes, Floats, Ints, Singles
from bayesgen_kernels.jit import jit, jit_borrowing

SLOTS = 256
"""A label is one byte. One slot is always kept empty, for a new cluster."""
MAX_CLUSTERS = SLOTS - 1


class Covariates(NamedTuple):
    """Every subject's categorical covariates."""

    levels: np.ndarray
    """Subjects by covariates, as uint16. Levels are numbered through all covariates."""
    starts: Ints
    """Each covariate's first level, and then their total. A covariate's last level stands for missing."""
    log_overall: Floats
    """The log frequency of each level among all subjects, or 0 for missing."""
    logs: Singles
    """A table of log n, from n = 0, for which it holds 0."""
    log_factorials: Floats
    """A table of log n!, from n = 0."""


class Clusters(NamedTuple):
    """A partition, in arrays by slot. Between calls of kernels, the clusters fill the first slots."""

    labels: Bytes
    """Each subject's slot."""
    sizes: Ints
    counts: np.ndarray
    """By slot and level, as int32."""
    own: Bools
    """By slot and covariate: whether the cluster has its own probabilities, or the overall ones."""
    theta: Floats
    """Each cluster's effect on the outcome."""


@jit
def count_levels(covariates: Covariates, labels: Bytes, n_slots: int) -> np.ndarray:
    """Count each cluster's members at each level, as slots by levels."""
    counts = np.zeros((n_slots, covariates.starts[-1]), np.int32)
    for subject in range(labels.size):
        for level in covariates.levels[subject]:
            counts[labels[subject], level] += 1
    return counts


@jit_borrowing
def _log_bayes_factor(covariates: Covariates, counts: np.ndarray, covariate: int) -> float:
    """Give the log Bayes factor for a cluster's own probabilities, under a flat Dirichlet, over the overall ones.

    For K levels with the counts n_l, which sum to n, and the overall frequencies f_l, the Bayes factor is (K - 1)! Π
    n_l! / ((n + K - 1)! Π f_l^n_l). Missing values are left out.
    """
    first = covariates.starts[covariate]
    missing = covariates.starts[covariate + 1] - 1
    total, n_free = 0.0, missing - first - 1
    observed = 0
    for level in range(first, missing):
        total += covariates.log_factorials[uint64(counts[level])] - counts[level] * covariates.log_overall[level]
        observed += counts[level]
    return total + covariates.log_factorials[n_free] - covariates.log_factorials[observed + n_free]


@jit
def log_bayes_factors(covariates: Covariates, counts: np.ndarray) -> Floats:
    """Give `_log_bayes_factor` for every cluster and covariate, as clusters by covariates."""
    factors = np.empty((counts.shape[0], covariates.starts.size - 1))
    for cluster in range(factors.shape[0]):
        for covariate in range(factors.shape[1]):
            factors[cluster, covariate] = _log_bayes_factor(covariates, counts[cluster], covariate)
    return factors


@jit_borrowing
def log_weight(covariates: Covariates, counts: np.ndarray, size: int, relevance: Floats) -> float:
    """Give one cluster's log factor in the posterior of the partition, leaving out alpha and the outcome.

    The factor is (size - 1)!, from the Dirichlet process, times the product over covariates of r B + 1 - r, for the
    relevance r and the Bayes factor B.
    """
    total = covariates.log_factorials[size - 1]
    for covariate, probability in enumerate(relevance):
        if probability == 1:
            total += _log_bayes_factor(covariates, counts, covariate)
        elif probability > 0:
            log_factor = _log_bayes_factor(covariates, counts, covariate)
            largest = max(log_factor, 0.0)
            total += largest + math.log(
                probability * math.exp(log_factor - largest) + (1 - probability) * math.exp(-largest)
            )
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
    # The range is empty if no cluster moved.
    for subject in range(labels.size * moved):
        labels[subject] = moved_to[labels[subject]]
    return count


@jit
def cross_tabulate(first: Bytes, second: Bytes, n_first: int, n_second: int) -> Floats:
    """Give the contingency table of two partitions."""
    table = np.zeros((n_first, n_second))
    for subject in range(first.size):
        table[first[subject], second[subject]] += 1
    return table
