"""The outcome's likelihood, and each cluster's effect on it, theta.

A `key` seeds a kernel's random numbers, each of which is computed from that key and an index.

Subjects are in clusters: `clusters.labels` gives each one's cluster, and `sizes` and `theta` are by cluster. A
subject's linear predictor is eta = offset + its cluster's theta, and theta has a t prior.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Bytes, Floats, Ints, Singles
from bayesgen_kernels.jit import jit, jit_borrowing, jit_inline, jit_reordered
from bayesgen_kernels.profile.clusters import Clusters
from bayesgen_kernels.variates import STREAM, exponential, normal

PRIOR_DF = 7
"""The degrees of freedom of the t prior on every effect."""
PRIOR_SCALE = 2.5
"""The scale of that prior, which is weakly informative on the log-odds scale."""
_LOG_T_PEAK = math.lgamma((PRIOR_DF + 1) / 2) - math.lgamma(PRIOR_DF / 2) - math.log(PRIOR_DF * math.pi) / 2
_MAX_ITERATIONS = 30
_MAX_STEP = 2.0
"""A Newton step changes a log odds or log rate by at most this."""
_TOLERANCE = 0.1
"""Newton's method stops within this many posterior SDs of the mode, which is enough for a proposal."""


class OutcomeTerms(NamedTuple):
    """With eta = offset + theta, a subject's log likelihood is -second (first - eta)^2 / 2 if `is_normal`.

    Otherwise it is first log p + second log(1 - p), where eta is the logit of p. That is binomial or negative binomial.
    Zeros in both stand for a missing outcome.
    """

    is_normal: bool
    first: Singles
    second: Singles
    offset: Singles


@jit_inline
def subject_log_likelihood(
    is_normal: bool, first: float32, second: float32, eta: float32
) -> tuple[float32, float32, float32]:
    """Give one subject's log-likelihood, its derivative in eta, and minus its second derivative."""
    if is_normal:
        return float32(-0.5) * second * (first - eta) * (first - eta), second * (first - eta), second
    # Working with the odds of the rarer outcome, which are at most 1, avoids overflow.
    odds, trials = elementary.exp(-abs(eta)), first + second
    denominator = float32(1) + odds
    p_likelier = float32(1) / denominator
    # The second part restores what adding 1 rounded away.
    log_denominator = elementary.log(denominator) + (odds - (denominator - float32(1))) * p_likelier
    signed_n_rarer = second if eta > 0 else -first
    expected_rarer = trials * odds * p_likelier
    return (
        -trials * log_denominator - signed_n_rarer * eta,
        (expected_rarer if eta > 0 else -expected_rarer) - signed_n_rarer,
        expected_rarer * p_likelier,
    )


@jit_inline
def draw_t(key: int, index: int) -> float:
    """Draw a standard t variate with `PRIOR_DF` degrees of freedom."""
    squares = 0.0
    for k in range(PRIOR_DF):
        squares += np.square(float(normal(key, index + (k + 1) * STREAM)))
    return float(normal(key, index)) / math.sqrt(squares / PRIOR_DF)


@jit_inline
def log_t(x: float, centre: float, scale: float) -> float:
    """Give the log density of that t distribution, shifted and scaled."""
    return _LOG_T_PEAK - math.log(scale) - (PRIOR_DF + 1) / 2 * math.log1p(np.square((x - centre) / scale) / PRIOR_DF)


@jit
def of_members(outcome: OutcomeTerms, members: Ints) -> OutcomeTerms:
    """Select the outcomes of some subjects."""
    picked = np.empty((3, members.size), np.float32)
    for index, subject in enumerate(members):
        picked[0, index], picked[1, index] = outcome.first[subject], outcome.second[subject]
        picked[2, index] = outcome.offset[subject]
    return OutcomeTerms(outcome.is_normal, picked[0], picked[1], picked[2])


@jit_borrowing
def sum_log_likelihood(outcome: OutcomeTerms, theta: float) -> tuple[float, float, float]:
    """Sum `subject_log_likelihood` over all subjects, with the effect `theta`."""
    is_normal, first, second, offset = outcome
    value = slope = curvature = 0.0
    for i in range(first.size):
        parts = subject_log_likelihood(is_normal, first[i], second[i], offset[i] + float32(theta))
        value, slope, curvature = value + float(parts[0]), slope + float(parts[1]), curvature + float(parts[2])
    return value, slope, curvature


@jit
def t_approximation(outcome: OutcomeTerms) -> tuple[float, float]:
    """Give the mode and scale of a t approximation to theta's posterior, independently of the present theta.

    The mode is found by Newton's method from 0, and the scale is 1 / sqrt(curvature). The t prior acts as a normal one
    with the precision (df + 1) / (df scale² + theta²). A step that turns back is limited to half of the last.
    """
    theta = 0.0
    max_step = math.inf if outcome.is_normal else _MAX_STEP
    last_step = 0.0
    scale = PRIOR_SCALE
    for _ in range(_MAX_ITERATIONS):
        _, slope, curvature = sum_log_likelihood(outcome, theta)
        prior_precision = (PRIOR_DF + 1) / (PRIOR_DF * PRIOR_SCALE**2 + theta**2)
        step = (slope - prior_precision * theta) / (curvature + prior_precision)
        scale = 1 / math.sqrt(curvature + prior_precision)
        max_step = min(max_step, abs(last_step) / 2) if step * last_step < 0 else max_step
        last_step = max(-max_step, min(step, max_step))
        theta += last_step
        if abs(step) < _TOLERANCE * min(scale, 1.0):
            break
    return theta, scale


@jit
def log_importance_weight(outcome: OutcomeTerms, theta: float, centre: float, scale: float) -> float:
    """Give theta's log importance weight: its log prior and likelihood, less its log density under the proposal."""
    return sum_log_likelihood(outcome, theta)[0] + log_t(theta, 0.0, PRIOR_SCALE) - log_t(theta, centre, scale)


@jit
def update_theta(key: int, clusters: Clusters, n_clusters: int, outcome: OutcomeTerms) -> None:
    """Update each cluster's effect by an independence Metropolis-Hastings step from `t_approximation`."""
    # A counting sort lists the subjects by cluster. Each entry of `ends` runs from its cluster's start to its end.
    members = np.empty(clusters.labels.size, np.int64)
    ends = np.zeros(n_clusters, np.int64)
    for cluster in range(1, n_clusters):
        ends[cluster] = ends[cluster - 1] + clusters.sizes[cluster - 1]
    for subject, label in enumerate(clusters.labels):
        members[ends[label]] = subject
        ends[label] += 1
    for cluster in range(n_clusters):
        cluster_outcome = of_members(outcome, members[ends[cluster] - clusters.sizes[cluster] : ends[cluster]])
        centre, scale = t_approximation(cluster_outcome)
        theta = centre + scale * draw_t(key, 2 * cluster)
        log_ratio = log_importance_weight(cluster_outcome, theta, centre, scale) - log_importance_weight(
            cluster_outcome, clusters.theta[cluster], centre, scale
        )
        if log_ratio > -exponential(key, 2 * cluster + 1):
            clusters.theta[cluster] = theta


@jit
def centre_within_clusters(
    columns: Singles, weights: Singles, labels: Bytes, n_clusters: int
) -> tuple[Floats, Singles]:
    """Give the weighted means, as clusters by columns, and the columns centred on their cluster's mean."""
    means = np.zeros((n_clusters, len(columns)))
    sizes = np.zeros(n_clusters)
    centred = np.empty_like(columns)
    for subject, label in enumerate(labels):
        sizes[label] += weights[subject]
        for j in range(len(columns)):
            means[label, j] += weights[subject] * columns[j, subject]
    for j in range(len(columns)):
        for cluster in range(n_clusters):
            means[cluster, j] /= max(sizes[cluster], 1)
        for subject, label in enumerate(labels):
            centred[j, subject] = columns[j, subject] - means[label, j]
    return means, centred


@jit_reordered
def derivatives(outcome: OutcomeTerms, columns: Singles, change: Floats) -> tuple[float, Floats, Floats]:
    """Give the log-likelihood, gradient and information when `change` times `columns` is added to the offset.

    `columns` is predictors by subjects, and the derivatives are in `change`.
    """
    is_normal, first, second, offset = outcome
    size, n = columns.shape
    value = 0.0
    eta = offset.copy()
    slopes = np.empty(n, np.float32)
    curvatures = np.empty(n, np.float32)
    for j in range(size):
        step = float32(change[j])
        for i in range(n):
            eta[i] += step * columns[j, i]
    for i in range(n):
        subject_value, slopes[i], curvatures[i] = subject_log_likelihood(is_normal, first[i], second[i], eta[i])
        value += float(subject_value)
    gradient, information = np.zeros(size), np.zeros((size, size))
    for j in range(size):
        total = float32(0)
        for i in range(n):
            total += columns[j, i] * slopes[i]
        gradient[j] = total
        for k in range(j + 1):
            total = float32(0)
            for i in range(n):
                total += columns[j, i] * columns[k, i] * curvatures[i]
            information[j, k] = information[k, j] = total
    return value, gradient, information
