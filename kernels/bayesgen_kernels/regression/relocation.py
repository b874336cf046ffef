"""Drawing a new place and sign for one effect, whatever the data behind it. Its size and component go with it."""

import numpy as np
from numpy import float32

from bayesgen_kernels import variates
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.jit import jit_inline
from bayesgen_kernels.regression.mixture import Components, Mixture

Place = tuple[int, float32, float]
"""A marker, the signed effect there, and its log probability plus Gumbel noise."""


@jit_inline
def span_of_move(key: int, move: int, old: int, half: int) -> int:
    """Give the first of the 2 `half` markers among which an effect may move, where `half` is a power of two.

    Markers are grouped in one of two ways, at random, so that no boundary is permanent.
    """
    shift = half if variates.uniform(key, move) < 0.5 else 0
    return ((old + shift) & (-2 * half)) - shift


@jit_inline
def best_place(
    key: int,
    move: int,
    mixture: Mixture,
    residual_variance: float,
    taken: tuple[int, float32, int],
    among: tuple[int, int, Singles, Singles, Components],
    best: Place,
) -> Place:
    """Draw an effect's new marker and sign from their full conditional, by the Gumbel-max trick.

    `taken` is the effect's old marker, value and component. `among` is the first candidate and the end; their x'e
    without the effect, from the first; and all markers' x'x and components. `best` is the winner among earlier
    candidates.
    """
    variances, log_weights, classes, marker_scale, local = mixture
    (old, effect, component), (first, end, scores, squares, components), (new, moved, top) = taken, among, best
    spread, stream = effect * effect / (2 * variances[component] * local[old]), (move + 1) * variates.STREAM
    for j in range(first, end):
        if components[j] != 0:
            continue
        group = classes[j] if log_weights.shape[1] > 1 else 0
        base = log_weights[component, group] - log_weights[0, group]
        base -= 0.5 * np.log(marker_scale[j]) + spread / marker_scale[j]
        base -= 0.5 * effect * effect * squares[j] / residual_variance
        for side in range(2):
            signed = -effect if side else effect
            score = base + signed * scores[j - first] / residual_variance
            # Gumbel noise is below 23, so most places cannot win.
            if score + 23 > top:
                score += variates.gumbel(key, stream + 2 * j + side)
            if score > top:
                new, moved, top = j, signed, score
    return new, moved, top
