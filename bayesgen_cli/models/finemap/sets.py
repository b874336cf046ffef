"""Prior probabilities and credible sets, for all the methods that give inclusion probabilities."""

import numpy as np

from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_kernels.arrays import Floats, Ints

_MIN_WEIGHT = 0.01
"""A functional score counts as at least this share of the locus's largest, so that 0 rules no variant out."""
_TIED = 1e-6
"""Probabilities that differ by less than this share are equal but for rounding, as those of perfect proxies are."""
_ROWS_AT_ONCE = 256


def log_prior(locus: Locus) -> Floats:
    """Return the log of each variant's prior probability of being causal, in proportion to its functional score.

    A missing score is the locus's mean.
    """
    scores = locus.scores
    if scores is None or not (scores > 0).any():
        return np.full(locus.z.size, -np.log(locus.z.size))
    weights = np.maximum(scores / np.nanmax(scores), _MIN_WEIGHT)
    weights[np.isnan(weights)] = np.nanmean(weights)
    return np.log(weights / weights.sum())


def softmax(log_weights: Floats) -> tuple[Floats, Floats]:
    """Normalise exp(`log_weights`) along the last axis. Return that, and the log of the sum."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - top)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (top + np.log(total))[..., 0]


def smallest_set(probabilities: Floats, coverage: float) -> Ints:
    """Return the likeliest variants, in order, until they reach `coverage`. Tied variants stay together."""
    candidates = np.flatnonzero(probabilities >= (1 - coverage) / probabilities.size * (1 - _TIED))
    # Ties go by position, however they were rounded.
    order = candidates[np.argsort(-probabilities[candidates].astype(np.float32), kind="stable")]
    last = min(int(np.searchsorted(np.cumsum(probabilities[order]), coverage)), order.size - 1)
    return order[probabilities[order] >= probabilities[order[last]] * (1 - _TIED)]


def purity(r: Floats, members: Ints, stop_below: float = 0.0) -> float:
    """Return the smallest |r| between a set's members. The search ends early at a value under `stop_below`."""
    min_abs_r = float(np.abs(r[members[0], members]).min())
    for start in range(0, members.size, _ROWS_AT_ONCE):
        if min_abs_r < stop_below:
            break
        min_abs_r = min(min_abs_r, float(np.abs(r[np.ix_(members[start : start + _ROWS_AT_ONCE], members)]).min()))
    return min_abs_r
