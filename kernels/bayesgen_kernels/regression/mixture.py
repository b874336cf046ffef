"""One marker's effect under a mixture of normals, whatever the data behind it.

With c = x'x, the right-hand side r = x'e + c b (`rhs`) and a component of variance v, let h = v / (c v + s2e).
Then the effect is N(r h, s2e h), and the component's log odds are

    log(weight) - log(1 + c v / s2e) / 2 + r^2 h / (2 s2e).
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
    """Not read if there is only one."""
    marker_scale: Singles
    """Belongs to the marker: its frequency, say."""
    local: Singles
    """Belongs to the effect: drawn alike for every marker, to give heavy tails."""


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
    rhs: Singles


def make_conditionals(n_components: int, n_markers: int) -> Conditionals:
    """Allocate the working arrays of one sweep."""
    shrink, log_odds, gumbel_odds = np.zeros((3, n_components, n_markers), float32)
    return Conditionals(shrink, log_odds, gumbel_odds, *np.zeros((3, n_markers), float32))


@jit_borrowing
def fill_log_odds(mixture: Mixture, squares: Singles, residual_variance: float, out: Conditionals) -> None:
    """Fill `shrink` and `log_odds`. `squares` holds each marker's c."""
    variances, log_weights, all_classes, marker_scale, local = mixture
    for start in range(0, squares.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        own_squares, scales, tails, classes = squares[part], marker_scale[part], local[part], all_classes[part]
        for k in range(variances.size):
            ratio = float32(variances[k] / residual_variance)
            shrink, log_odds = out.shrink[k][part], out.log_odds[k][part]
            shared = log_weights[k, 0] if log_weights.shape[1] == 1 else float32(0)
            if ratio == 0:
                shrink.fill(0)
                log_odds.fill(shared)
            else:
                for j in range(shrink.size):
                    relative = ratio * scales[j] * tails[j]
                    growth = float32(1) + own_squares[j] * relative
                    shrink[j], log_odds[j] = relative / growth, shared - float32(0.5) * elementary.log(growth)
            if log_weights.shape[1] > 1:
                for j in range(shrink.size):
                    log_odds[j] += log_weights[k, classes[j]]


@jit_borrowing
def fill_noise(key: int, residual_variance: float, out: Conditionals) -> None:
    """Fill `gumbel_odds`, `cut` and `noise`."""
    shrinks, all_odds, all_gumbel_odds, cuts, noise, _ = out
    for start in range(0, noise.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        cut, first_odds, first_shrink = cuts[part], all_gumbel_odds[0][part], shrinks[0][part]
        cut.fill(np.inf)
        for k in range(len(all_gumbel_odds) if len(all_gumbel_odds) > 1 else 0):
            gumbel_odds, log_odds, shrink = all_gumbel_odds[k][part], all_odds[k][part], shrinks[k][part]
            for j in range(cut.size):
                gumbel_odds[j] = log_odds[j] + variates.gumbel(key, start + j + (k + 1) * variates.STREAM)
            for j in range(cut.size if k else 0):
                lead, gain = first_odds[j] - gumbel_odds[j], max(shrink[j] - first_shrink[j], float32(1e-30))
                cut[j] = min(cut[j], float32(2 * residual_variance) * lead / gain)
    sd = float32(np.sqrt(residual_variance))
    for j in range(noise.size):
        noise[j] = sd * variates.normal(key, j)


@jit_inline
def draw_effect(conditionals: Conditionals, j: np.uint64, rhs: float32, half_precision: float32) -> tuple[int, float32]:
    """Draw marker j's component and effect, given its right-hand side r.

    The Gumbel-max trick needs no exponential, which matters since the next marker waits on this one.
    """
    shrink, _, gumbel_odds, cut, noise, _ = conditionals
    last = len(shrink) - 1
    if last == 0:
        return 0, rhs * shrink[0, j] + np.sqrt(shrink[0, j]) * noise[j]
    best, h, evidence = last, shrink[last, j], rhs * rhs * half_precision
    top = gumbel_odds[last, j] + evidence * h
    for k in range(1, last):
        total = gumbel_odds[k, j] + evidence * shrink[k, j]
        best, h = (k, shrink[k, j]) if total > top else (best, h)
        top = max(top, total)
    smallest = rhs * shrink[0, j] + np.sqrt(shrink[0, j]) * noise[j]
    larger = rhs * h + np.sqrt(h) * noise[j]
    return (0, smallest) if rhs * rhs < cut[j] else (best, larger)


@jit_borrowing
def _evidence_of_chunk(conditionals: Conditionals, residual_variance: float, start: int) -> float:
    """Give `log_evidence` for one chunk of markers.

    It leaves each component's probability in `gumbel_odds`, and overwrites the start of `noise`.
    """
    shrinks, all_odds, probabilities, _, noise, all_rhs = conditionals
    part, half_precision, total = slice(start, start + _CHUNK), float32(0.5 / residual_variance), 0.0
    rhs = all_rhs[part]
    spare = noise[: rhs.size]
    spare.fill(-np.inf)
    for k in range(len(probabilities)):
        odds, log_odds, shrink = probabilities[k][part], all_odds[k][part], shrinks[k][part]
        for j in range(rhs.size):
            odds[j] = log_odds[j] + rhs[j] * rhs[j] * half_precision * shrink[j]
            spare[j] = odds[j] if odds[j] > spare[j] else spare[j]
    for k in range(len(probabilities)):
        odds = probabilities[k][part]
        for j in range(rhs.size):
            odds[j] = elementary.exp(odds[j] - spare[j])
    for j in range(rhs.size):
        total += spare[j]
        spare[j] = 0
    for k in range(len(probabilities)):
        odds = probabilities[k][part]
        for j in range(rhs.size):
            spare[j] += odds[j]
    for j in range(rhs.size):
        total += float(elementary.log(spare[j]))
    for k in range(len(probabilities)):
        odds = probabilities[k][part]
        for j in range(rhs.size):
            odds[j] /= spare[j]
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

    These are less noisy than the draws. A single component counts as left.
    """
    shrinks, _, probabilities, _, _, all_rhs = conditionals
    for start in range(0, all_rhs.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        if len(probabilities) > 1:
            _evidence_of_chunk(conditionals, residual_variance, start)
        else:
            probabilities[0][part].fill(1)
        rhs, means, mean_squares, included = all_rhs[part], sums[0][part], sums[1][part], sums[2][part]
        for k in range(len(probabilities)):
            counted, probability, shrink = (
                float32(k > 0 or len(probabilities) == 1),
                probabilities[k][part],
                shrinks[k][part],
            )
            for j in range(rhs.size):
                mean = rhs[j] * shrink[j]
                means[j] += probability[j] * mean
                mean_squares[j] += probability[j] * (mean * mean + float32(residual_variance) * shrink[j])
                included[j] += probability[j] * counted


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
