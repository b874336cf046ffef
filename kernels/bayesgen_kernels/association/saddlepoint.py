"""Tail probabilities of a score: a weighted sum of centred Bernoulli outcomes, plus a normal part.

The score is sum(x (y - p)) + N(0, `normal`), where x are the `weights`, and each outcome y is 1 with its `probability`
p. Its cumulant generating function is

    K(t) = sum(log(1 - p + p exp(t x)) - t x p) + normal t² / 2.

The *saddlepoint* is the *tilt* t at which K'(t) equals the observed score. Where `counts` is given, each term of the
sum stands for that many samples.
"""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit_borrowing, jit_borrowing_inline

NORMAL_WITHIN = 1.6
"""Below this |z| the normal approximation serves, and the saddlepoint's formula loses its digits."""

_SERIES_WITHIN = 0.15
"""Where a sample's weight times the tilt is below this, five Bernoulli cumulants stand for its exact function."""
_MAX_STEPS = 100
_MIN_NORMAL_SHARE = 1e-4
"""Keeps the saddlepoint finite when a variant separates cases from controls."""


@jit_borrowing_inline
def _cumulants(
    weights: Floats, probability: Floats, counts: Floats | None, normal: float, t: float
) -> tuple[float, float, float, float]:
    """Give the score's cumulant generating function at t, and its first three derivatives."""
    k0, k1, k2, k3 = normal * t * t / 2, normal * t, normal, 0.0
    n_beyond_series = 0
    # Most samples are near enough 0 for the series, whose loop vectorises.
    for i in range(weights.size):
        in_series = abs(t * weights[i]) < _SERIES_WITHIN
        x = weights[i] if in_series else 0.0
        # c2 to c5 are the cumulants of a Bernoulli outcome.
        u, c2 = t * x, probability[i] * (1 - probability[i])
        c3, c4 = c2 * (1 - 2 * probability[i]), c2 * (1 - 6 * c2)
        c5 = c3 * (1 - 12 * c2)
        if counts is not None:
            c2, c3, c4, c5 = c2 * counts[i], c3 * counts[i], c4 * counts[i], c5 * counts[i]
        k0 += u * u * (c2 / 2 + u * (c3 / 6 + u * (c4 / 24 + u * c5 / 120)))
        k1 += x * u * (c2 + u * (c3 / 2 + u * (c4 / 6 + u * c5 / 24)))
        k2 += x * x * (c2 + u * (c3 + u * (c4 / 2 + u * c5 / 6)))
        k3 += x * x * x * (c3 + u * (c4 + u * c5 / 2))
        n_beyond_series += not in_series
    if n_beyond_series == 0:
        return k0, k1, k2, k3
    for i in range(weights.size):
        x, p, u = weights[i], probability[i], t * weights[i]
        count = 1.0 if counts is None else counts[i]
        if abs(u) >= _SERIES_WITHIN and count > 0:
            # These are p exp(u) and 1 - p, both divided by exp(max(u, 0)) so that neither overflows.
            exp_minus = math.exp(-abs(u))
            case, control = (p, (1 - p) * exp_minus) if u > 0 else (p * exp_minus, 1 - p)
            tilted = case / (case + control)
            variance = count * tilted * control / (case + control)
            k0 += count * (max(u, 0.0) + math.log(case + control) - u * p)
            k1 += count * x * (tilted - p)
            k2, k3 = k2 + x * x * variance, k3 + x * x * x * variance * (1 - 2 * tilted)
    return k0, k1, k2, k3


@jit_borrowing_inline
def _solve(
    weights: Floats, probability: Floats, counts: Floats | None, normal: float, score: float, t: float, penalty: float
) -> tuple[float, float, float]:
    """Solve K'(t) - penalty K'''(t) / K''(t) = `score`, starting from `t`. Give t, K(t) and K''(t).

    A `penalty` of 0 gives the saddlepoint, and 1/2 gives Firth's estimate of the log odds ratio. Newton's steps are
    limited in size, and give way to bisection if they leave the bracket around the root.
    """
    low, high, k0, k2 = -np.inf, np.inf, 0.0, 0.0
    for _ in range(_MAX_STEPS):
        k0, k1, k2, k3 = _cumulants(weights, probability, counts, normal, t)
        shortfall = score - k1 + penalty * k3 / k2
        if shortfall * shortfall < 1e-10 * k2:
            break
        low, high = (t, high) if shortfall > 0 else (low, t)
        tried = t + min(max(shortfall / k2, -1 - abs(t)), 1 + abs(t))
        t = tried if low < tried < high else (low + high) / 2
    return t, k0, k2


@jit_borrowing_inline
def _normal_score(
    weights: Floats, probability: Floats, counts: Floats | None, normal: float, score: float, start: float
) -> tuple[float, float]:
    """Give Barndorff-Nielsen's r*, which is the score's z by the saddlepoint approximation, and the saddlepoint.

    r* = w + log(u / w) / w, where w = sqrt(2 (t score - K(t))) and u = |t| sqrt(K''(t)) at the saddlepoint t. It is
    kept from 0 to w + 1, and takes the score's sign. The search for t begins at `start`.
    """
    t, k0, k2 = _solve(weights, probability, counts, normal, score, start, 0.0)
    root = math.sqrt(max(2 * (t * score - k0), 1e-12))
    return math.copysign(min(max(root + math.log(abs(t) * math.sqrt(k2) / root) / root, 0.0), root + 1), score), t


@jit_borrowing_inline
def _correct(
    weights: Floats, probability: Floats, counts: Floats | None, score: float, full: float, mixed: float
) -> tuple[float, float]:
    """Give one variant's z and log odds ratio, as `correct_scores` describes."""
    share = min(mixed / full, 1 - _MIN_NORMAL_SHARE)
    normal, score = mixed / np.square(share) - full, score / share
    z, t = _normal_score(weights, probability, counts, normal, score, min(max(score / (full + normal), -1), 1))
    return z, _solve(weights, probability, counts, normal, score, min(max(t, -3), 3), 0.5)[0] / share


@jit_borrowing
def correct_scores(
    adjusted: Floats, probability: Floats, scores: Floats, full: Floats, mixed: Floats, out: Floats
) -> None:
    """Correct each variant's score by the saddlepoint approximation. Its row of `out` gets z and the log odds ratio.

    `adjusted` has rows of allele counts less the covariates' fit, `full` their variances given the random effects, and
    `mixed` the scores' variances. The outcomes reach the score shrunk by mixed / full, and the rest of its variance is
    from the random effects, which are normal.
    """
    for j in range(len(adjusted)):
        out[j, 0], out[j, 1] = _correct(adjusted[j], probability, None, scores[j], full[j], mixed[j])


@jit_borrowing
def correct_class_scores(
    adjusted: Floats, probability: Floats, counts: Floats, scores: Floats, full: Floats, mixed: Floats, out: Floats
) -> None:
    """Do as `correct_scores`, where each column of `adjusted` is a class of samples, whose sizes are in `counts`."""
    for j in range(len(adjusted)):
        out[j, 0], out[j, 1] = _correct(adjusted[j], probability, counts[j], scores[j], full[j], mixed[j])


@jit_borrowing
def raise_maxima(adjusted: Floats, probability: Floats, full: Floats, z: Floats, maxima: Floats) -> None:
    """Raise each draw's largest corrected |z|. `z` is draws by variants, and is overwritten.

    Variants are corrected from the largest down, until those that are left are too small to matter.

    The draws are of all variants' uncorrected z under the null hypothesis, and `maxima` holds the largest so far.
    `adjusted` and `full` are as in `correct_scores`.
    """
    for draw in range(len(z)):
        while True:
            best = 0
            for j in range(z.shape[1]):
                best = j if abs(z[draw, j]) > abs(z[draw, best]) else best
            size = abs(z[draw, best])
            if size <= maxima[draw]:
                break
            if size > NORMAL_WITHIN:
                score, normal = z[draw, best] * math.sqrt(full[best]), _MIN_NORMAL_SHARE * full[best]
                size = abs(
                    _normal_score(
                        adjusted[best], probability, None, normal, score, min(max(score / full[best], -1), 1)
                    )[0]
                )
            maxima[draw], z[draw, best] = max(maxima[draw], size), 0
