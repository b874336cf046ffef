"""One marker's effect under a mixture of normals, whatever the data behind it.

The model is y = X b + e, and a Gibbs *sweep* draws each marker's mixture component and effect in turn. A marker has
genotypes x and current effect b, and the residual e has variance s2e. With c = x'x, the right-hand side r = x'e + c b
(`rhs`) and a component of variance v, let h = v / (c v + s2e). Then the effect is N(r h, s2e h), and the component's
log odds are
    log(weight) - log(1 + c v / s2e) / 2 + r^2 h / (2 s2e).

Random numbers are a function of a `key` and an index. Indices that are `variates.STREAM` apart give separate streams.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from bayesgen_kernels import elementary, variates
from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.jit import jit_borrowing, jit_inline

Components = NDArray[np.int8]

_CHUNK = 2048
"""Markers that go through all the passes of a kernel together, and so stay in the cache."""


class Mixture(NamedTuple):
    """Marker j takes component k with weight exp(log_weights[k, classes[j]]).

    Its variance is then variances[k] * marker_scale[j] * local[j]. Component 0 is the smallest, and may be 0.
    """

    variances: Floats
    log_weights: Singles
    classes: NDArray[np.int32]
    """This is each marker's annotation class. It is not read if there is only one class."""
    marker_scale: Singles
    """This factor is fixed for a marker, as by its allele frequency."""
    local: Singles
    """This factor is drawn for each effect, to give heavy tails, and moves with the effect if that is relocated."""


class Conditionals(NamedTuple):
    """The parts of each effect's full conditional that can be computed before a sweep.

    The first three arrays are components by markers, and the others have an entry for each marker.
    """

    shrink: Singles
    """This is h in the module's formulas."""
    log_odds: Singles
    """Each component's log odds at r = 0."""
    gumbel_odds: Singles
    """`log_odds` plus Gumbel noise, so that the largest total is a draw of the component."""
    cut: Singles
    """Component 0 wins while r² is below this."""
    noise: Singles
    """This is a draw from N(0, s2e)."""
    rhs: Singles
    """The sweep records each marker's r here."""


def make_conditionals(n_components: int, n_markers: int) -> Conditionals:
    """Allocate the working arrays of one sweep."""
    shrink, log_odds, gumbel_odds = np.zeros((3, n_components, n_markers), float32)
    return Conditionals(shrink, log_odds, gumbel_odds, *np.zeros((3, n_markers), float32))


@jit_borrowing
def fill_log_odds(mixture: Mixture, squares: Singles, residual_variance: float, out: Conditionals) -> None:
    """Fill `shrink` and `log_odds`. `squares` holds each marker's c."""
    variances, log_weights, all_classes, marker_scale, local = mixture
    for start in range(0, squares.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        chunk_squares = squares[chunk]
        scales = marker_scale[chunk]
        tails = local[chunk]
        classes = all_classes[chunk]
        for k in range(variances.size):
            ratio = float32(variances[k] / residual_variance)
            shrink, log_odds = out.shrink[k][chunk], out.log_odds[k][chunk]
            common_log_weight = log_weights[k, 0] if log_weights.shape[1] == 1 else float32(0)
            if ratio == 0:
                shrink.fill(0)
                log_odds.fill(common_log_weight)
            else:
                for j in range(shrink.size):
                    relative_variance = ratio * scales[j] * tails[j]
                    variance_inflation = float32(1) + chunk_squares[j] * relative_variance
                    shrink[j] = relative_variance / variance_inflation
                    log_odds[j] = common_log_weight - float32(0.5) * elementary.log(variance_inflation)
            if log_weights.shape[1] > 1:
                for j in range(shrink.size):
                    log_odds[j] += log_weights[k, classes[j]]


@jit_borrowing
def fill_noise(key: int, residual_variance: float, out: Conditionals) -> None:
    """Draw all of a sweep's random numbers in advance, into `gumbel_odds`, `cut` and `noise`.

    The component with the largest gumbel_odds + r² h / (2 s2e) will be the one drawn. With only one, none is needed.
    """
    shrinks, all_odds, all_gumbel_odds, cuts, noise, _ = out
    for start in range(0, noise.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        cut, first_odds, first_shrink = cuts[chunk], all_gumbel_odds[0][chunk], shrinks[0][chunk]
        cut.fill(np.inf)
        for k in range(len(all_gumbel_odds) if len(all_gumbel_odds) > 1 else 0):
            gumbel_odds, log_odds, shrink = all_gumbel_odds[k][chunk], all_odds[k][chunk], shrinks[k][chunk]
            for j in range(cut.size):
                gumbel_odds[j] = log_odds[j] + variates.gumbel(key, start + j + (k + 1) * variates.STREAM)
            # Component k overtakes component 0 once r² is large enough, and `cut` is the first such point.
            for j in range(cut.size if k else 0):
                odds_gap = first_odds[j] - gumbel_odds[j]
                shrink_gap = max(shrink[j] - first_shrink[j], float32(1e-30))
                cut[j] = min(cut[j], float32(2 * residual_variance) * odds_gap / shrink_gap)
    sd = float32(np.sqrt(residual_variance))
    for j in range(noise.size):
        noise[j] = sd * variates.normal(key, j)


@jit_inline
def draw_effect(conditionals: Conditionals, j: np.uint64, rhs: float32, half_precision: float32) -> tuple[int, float32]:
    """Draw marker j's component and effect, given its right-hand side r.

    `half_precision` is 1 / (2 s2e). The Gumbel-max trick needs no exponential, which matters since the next marker
    waits on this one.
    """
    shrink, _, gumbel_odds, cut, noise, _ = conditionals
    last = len(shrink) - 1
    if last == 0:
        return 0, rhs * shrink[0, j] + np.sqrt(shrink[0, j]) * noise[j]
    best, h, evidence = last, shrink[last, j], rhs * rhs * half_precision
    best_total = gumbel_odds[last, j] + evidence * h
    for k in range(1, last):
        total = gumbel_odds[k, j] + evidence * shrink[k, j]
        best, h = (k, shrink[k, j]) if total > best_total else (best, h)
        best_total = max(best_total, total)
    effect_in_first = rhs * shrink[0, j] + np.sqrt(shrink[0, j]) * noise[j]
    effect_in_best = rhs * h + np.sqrt(h) * noise[j]
    return (0, effect_in_first) if rhs * rhs < cut[j] else (best, effect_in_best)


@jit_borrowing
def _evidence_of_chunk(conditionals: Conditionals, residual_variance: float, start: int) -> float:
    """Give `log_evidence` for one chunk of markers.

    It leaves each component's probability in `gumbel_odds`, and overwrites the start of `noise`.
    """
    shrinks, all_odds, probabilities, _, noise, all_rhs = conditionals
    chunk = slice(start, start + _CHUNK)
    half_precision = float32(0.5 / residual_variance)
    total = 0.0
    rhs = all_rhs[chunk]
    # This is a log-sum-exp over components. `work` holds each marker's largest term, and then its sum.
    work = noise[: rhs.size]
    work.fill(-np.inf)
    for k in range(len(probabilities)):
        odds, log_odds, shrink = probabilities[k][chunk], all_odds[k][chunk], shrinks[k][chunk]
        for j in range(rhs.size):
            odds[j] = log_odds[j] + rhs[j] * rhs[j] * half_precision * shrink[j]
            work[j] = odds[j] if odds[j] > work[j] else work[j]
    for k in range(len(probabilities)):
        odds = probabilities[k][chunk]
        for j in range(rhs.size):
            odds[j] = elementary.exp(odds[j] - work[j])
    for j in range(rhs.size):
        total += work[j]
        work[j] = 0
    for k in range(len(probabilities)):
        odds = probabilities[k][chunk]
        for j in range(rhs.size):
            work[j] += odds[j]
    for j in range(rhs.size):
        total += float(elementary.log(work[j]))
    for k in range(len(probabilities)):
        odds = probabilities[k][chunk]
        for j in range(rhs.size):
            odds[j] /= work[j]
    return total


@jit_borrowing
def log_evidence(conditionals: Conditionals, residual_variance: float) -> float:
    """Sum over markers the log marginal likelihood of each one's right-hand side, relative to no effect.

    It overwrites `gumbel_odds` and `noise`.
    """
    total = 0.0
    for start in range(0, conditionals.rhs.size, _CHUNK):
        total += _evidence_of_chunk(conditionals, residual_variance, start)
    return total


@jit_borrowing
def add_expectations(conditionals: Conditionals, residual_variance: float, sums: Floats) -> None:
    """Add each effect's conditional mean, mean square and probability of leaving component 0 to the rows of `sums`.

    These are less noisy than the draws. With only one component, that probability is taken as 1.
    """
    shrinks, _, probabilities, _, _, all_rhs = conditionals
    for start in range(0, all_rhs.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        if len(probabilities) > 1:
            _evidence_of_chunk(conditionals, residual_variance, start)
        else:
            probabilities[0][chunk].fill(1)
        rhs, means, mean_squares, included = all_rhs[chunk], sums[0][chunk], sums[1][chunk], sums[2][chunk]
        for k in range(len(probabilities)):
            counts_as_included = float32(k > 0 or len(probabilities) == 1)
            probability, shrink = probabilities[k][chunk], shrinks[k][chunk]
            for j in range(rhs.size):
                mean = rhs[j] * shrink[j]
                means[j] += probability[j] * mean
                mean_squares[j] += probability[j] * (mean * mean + float32(residual_variance) * shrink[j])
                included[j] += probability[j] * counts_as_included


@jit_borrowing
def tally_components(effects: Singles, components: Components, mixture: Mixture, out: Floats) -> None:
    """Per component, fill `out` with the count (row 0) and the sum of effect^2 / (marker_scale * local) (row 1)."""
    _, _, _, marker_scale, local = mixture
    for k in range(out.shape[1]):
        count, total = 0, 0.0
        for j in range(effects.size):
            count += components[j] == k
            total += effects[j] * effects[j] / (marker_scale[j] * local[j]) * float32(components[j] == k)
        out[0, k], out[1, k] = count, total
