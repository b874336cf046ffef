"""Tail probabilities of the score sum(x * r) when genotypes x are permuted among residuals r, within strata.

Let each sample take a genotype class independently. Given the number in each class, that is the permutation
distribution, and Skovgaard's (1987) double saddlepoint approximates its tail. In a stratum whose residuals r_k occur
m_k times and whose genotypes x_c occur n_c times, the saddlepoint minimises

    F(t, a) = sum_k m_k log sum_c exp(a_c + t x_c r_k) - sum_c n_c a_c - t score,

where a_0 is 0. Strata add their terms, and share only the tilt t.
"""

import math

import numpy as np

from bayesgen_kernels.arrays import Bytes, Floats, Ints
from bayesgen_kernels.jit import jit

_MAX_EVALUATIONS = 400
_CONVERGED = 1e-6
"""Newton's decrement, which is twice the error in the log probability."""
_RIDGE = 1e-10
"""Keeps Newton's step finite for an empty class, and at the edge of the support."""
_GOSPER = 1 / 6
"""Added to a count's variance, as in Gosper's form of Stirling's formula. It keeps the probability of a count from
passing 1 when the tilt leaves that count nearly certain."""
_CENTRAL_Z = 0.5
"""Below it the normal approximation serves, and the saddlepoint's formula is singular."""
_SEPARATE_MODE_SDS = 3.0
"""An outlier that moves the score by this many SDs makes a mode of its own, which no saddlepoint can follow."""

Strata = tuple[Floats, Floats, Floats, Floats]
"""With a row per stratum: centred residuals, their counts, three genotypes (commonest first), and their counts."""


@jit
def _evaluate(strata: Strata, tilt: float, offsets: Floats, steps: Floats) -> tuple[float, float, float, float, float]:
    """Evaluate F, without its last term, at a tilt and at each stratum's two `offsets` a.

    Returns F; the score's tilted mean and variance given the counts; the log determinant of the counts' covariance;
    and the offsets' share of Newton's decrement. A row of `steps` gets Newton's step for the offsets at this tilt,
    and then its change for each unit of tilt.

    Under the tilt, a sample with residual r takes genotype class c with probability p_c, in proportion to exp(a_c + t
    x_c r). The derivatives of F are then moments. `excess1` and `excess2`, the expected less the observed counts of
    classes 1 and 2, are its gradient in a. `var1`, `var2` and `cov12` are those counts' covariance, and `cov1` and
    `cov2` are their covariances with the score.
    """
    residuals, residual_counts, genotypes, genotype_counts = strata
    value = mean = variance = log_det = decrement = 0.0
    for h in range(len(residuals)):
        x1, x2 = genotypes[h, 1], genotypes[h, 2]
        n1, n2 = genotype_counts[h, 1], genotype_counts[h, 2]
        if n1 + n2 == 0:
            continue
        excess1, excess2, var1, var2, cov12, cov1, cov2 = -n1, -n2, _RIDGE, _RIDGE, 0.0, 0.0, 0.0
        for k in range(residuals.shape[1]):
            r, m = residuals[h, k], residual_counts[h, k]
            if m == 0:
                continue
            logit1 = offsets[h, 0] + tilt * x1 * r if n1 > 0 else -np.inf
            logit2 = offsets[h, 1] + tilt * x2 * r if n2 > 0 else -np.inf
            top = max(logit1, logit2, 0.0)
            p0, p1, p2 = math.exp(-top) if top > 0 else 1.0, math.exp(logit1 - top), math.exp(logit2 - top)
            total = p0 + p1 + p2
            p0, p1, p2 = p0 / total, p1 / total, p2 / total
            expected = p1 * x1 + p2 * x2
            value += m * (top + math.log(total))
            mean += m * r * expected
            variance += m * r * r * (p0 * p1 * x1 * x1 + p0 * p2 * x2 * x2 + p1 * p2 * (x1 - x2) * (x1 - x2))
            excess1, excess2 = excess1 + m * p1, excess2 + m * p2
            var1, var2, cov12 = var1 + m * p1 * (p0 + p2), var2 + m * p2 * (p0 + p1), cov12 - m * p1 * p2
            cov1, cov2 = cov1 + m * r * p1 * (x1 - expected), cov2 + m * r * p2 * (x2 - expected)
        value -= n1 * offsets[h, 0] + n2 * offsets[h, 1]
        det = var1 * var2 - cov12 * cov12
        steps[h, 0], steps[h, 1] = (cov12 * excess2 - var2 * excess1) / det, (cov12 * excess1 - var1 * excess2) / det
        steps[h, 2], steps[h, 3] = (cov12 * cov2 - var2 * cov1) / det, (cov12 * cov1 - var1 * cov2) / det
        # Condition the score's mean and variance on the counts, by regression.
        mean += cov1 * steps[h, 0] + cov2 * steps[h, 1]
        variance += cov1 * steps[h, 2] + cov2 * steps[h, 3]
        decrement -= excess1 * steps[h, 0] + excess2 * steps[h, 1]
        log_det += math.log((var1 + _GOSPER) * (var2 + _GOSPER) - cov12 * cov12)
    return value, mean, max(variance, 0.0) + _RIDGE, log_det, decrement


@jit
def _normal_tail(z: float) -> float:
    """Return the probability that a standard normal variable exceeds `z`."""
    return math.erfc(z / math.sqrt(2)) / 2


@jit
def _tail(strata: Strata, score: float, side: float, span: float) -> float:
    """Approximate the probability beyond `score`: above it if `side` is 1, and below it if -1.

    `span` is the step between the score's possible values, or 0 if it is continuous.

    The tail is that of a standard normal beyond w + log(u / w) / w. Here w (`root`) is the square root of twice the
    fall in F from no tilt to the saddlepoint. u (`wald`) is the tilt times the score's conditional SD there, times the
    square root of the ratio of the counts' covariance determinants there and at no tilt.
    """
    counts = strata[3]
    offsets, tried = np.zeros((len(counts), 2)), np.zeros((len(counts), 2))
    steps, tried_steps = np.zeros((len(counts), 4)), np.zeros((len(counts), 4))
    for h in range(len(counts)):
        for c in range(2):
            offsets[h, c] = math.log(counts[h, c + 1] / counts[h, 0]) if counts[h, c + 1] > 0 else 0.0
    null_value, mean, variance, null_log_det, decrement = _evaluate(strata, 0.0, offsets, steps)
    z = side * (score - mean) / math.sqrt(variance)
    if z < _CENTRAL_Z:
        return _normal_tail(z)

    value, log_det, tilt, length = null_value, null_log_det, 0.0, 1.0
    # Minimise F over the tilt and the offsets by Newton's method, halving a step's `length` until F falls.
    for _ in range(_MAX_EVALUATIONS):
        step = (score - mean) / variance
        if length * (decrement + step * step * variance) < _CONVERGED:
            break
        for h in range(len(counts)):
            for c in range(2):
                tried[h, c] = offsets[h, c] + length * (steps[h, c] + step * steps[h, c + 2])
        evaluated = _evaluate(strata, tilt + length * step, tried, tried_steps)
        new_value = evaluated[0] - (tilt + length * step) * score
        if not new_value < value:
            length /= 2
            continue
        if new_value < -_CONVERGED:  # The least F is an entropy, so it is negative only outside the support.
            return 0.0
        value, tilt, length = new_value, tilt + length * step, 1.0
        _, mean, variance, log_det, decrement = evaluated
        offsets, tried, steps, tried_steps = tried, offsets, tried_steps, steps

    root, half_log_ratio = math.sqrt(2 * (null_value - value)), (log_det - null_log_det) / 2
    # This is the continuity correction for a score that takes evenly spaced values.
    lattice_tilt = 2 * math.sinh(abs(tilt) * span / 2) / span if span > 1e-9 else abs(tilt)
    wald = lattice_tilt * math.sqrt(variance) * math.exp(half_log_ratio)
    # Chernoff's bound takes over at the edge of the support, where it is exact and the formula breaks down.
    bound = math.exp(value - null_value - half_log_ratio)
    return min(_normal_tail(root + math.log(wald / root) / root), bound) if root > 0 else 0.5


@jit
def _tails_given_outliers(strata: Strata, outliers: Ints, score: float, span: float) -> float:
    """Give the probability of both tails, summed exactly over the genotypes that the `outliers` can have.

    Each outlier is given by its stratum and its column of the residuals.
    """
    residuals, residual_counts, genotypes, genotype_counts = strata
    others, counts, total = residual_counts.copy(), genotype_counts.copy(), 0.0
    for k in range(len(outliers)):
        others[outliers[k, 0], outliers[k, 1]] = 0
    # The base-3 digits of `assignment` are the outliers' genotype classes, which are drawn without replacement.
    for assignment in range(3 ** len(outliers)):
        for h in range(len(counts)):
            for c in range(3):
                counts[h, c] = genotype_counts[h, c]
        probability, shift, digits = 1.0, 0.0, assignment
        for k in range(len(outliers)):
            h, c, digits = outliers[k, 0], digits % 3, digits // 3
            probability *= counts[h, c] / (counts[h, 0] + counts[h, 1] + counts[h, 2])
            shift += genotypes[h, c] * residuals[h, outliers[k, 1]]
            # Counts of dosages are fractional, and the commonest class makes up what another lacks.
            taken = min(counts[h, c], 1.0)
            counts[h, c] -= taken
            counts[h, 0] -= 1 - taken
        if probability > 1e-3 * total:
            for side in (1.0, -1.0):
                total += probability * _tail((residuals, others, genotypes, counts), side * score - shift, side, span)
    return total


@jit
def two_sided_tails(strata: Strata, outliers: Ints, scores: Floats, spans: Floats, out: Floats) -> None:
    """Put in `out` each variant's probability that the score is beyond its positive `scores`, on either side.

    The genotypes and their counts have a first axis of variants, and each stratum's first genotype is 0. A row of
    `outliers` is the stratum and column of a residual that occurs once, from the most extreme down.
    """
    residuals, residual_counts, genotypes, genotype_counts = strata
    # These become each stratum's sum of squared residuals, without the outliers.
    variances = np.zeros(len(residuals))
    for h in range(len(residuals)):
        variances[h] = np.sum(residual_counts[h] * residuals[h] * residuals[h])
    for k in range(len(outliers)):
        variances[outliers[k, 0]] -= np.square(residuals[outliers[k, 0], outliers[k, 1]])
    for j in range(len(scores)):
        # Find the score's variance without the outliers. The first `separate` of them are then summed over exactly: all
        # down to the last one that could move the score by `_SEPARATE_MODE_SDS`.
        x, n, variance, separate = genotypes[j], genotype_counts[j], 0.0, 0
        for h in range(len(residuals)):
            size = n[h, 0] + n[h, 1] + n[h, 2]
            mean = (n[h, 1] * x[h, 1] + n[h, 2] * x[h, 2]) / size
            squares = (n[h, 1] * x[h, 1] * x[h, 1] + n[h, 2] * x[h, 2] * x[h, 2]) / size
            variance += variances[h] * (squares - mean * mean)
        for k in range(len(outliers)):
            h = outliers[k, 0]
            farthest = max(abs(x[h, 1]) * (n[h, 1] > 0), abs(x[h, 2]) * (n[h, 2] > 0))
            if np.square(farthest * residuals[h, outliers[k, 1]] / _SEPARATE_MODE_SDS) > variance:
                separate = k + 1
        out[j] = _tails_given_outliers((residuals, residual_counts, x, n), outliers[:separate], scores[j], spans[j])


@jit
def count_dosages(rows: Bytes, strata: Ints, counts: Floats) -> None:
    """Count each variant's samples by stratum and dosage byte, adding to `counts`, which is variants by strata by 256.

    `rows` is variants by samples, and `strata` has each sample's stratum.
    """
    for j in range(len(rows)):
        for i in range(strata.size):
            counts[j, strata[i], rows[j, i]] += 1
