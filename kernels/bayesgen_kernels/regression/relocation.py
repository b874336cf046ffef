"""Moving one effect to another marker, for genotypes or LD alike. It keeps its size and its mixture component.

The model is y = X b + e, with residual variance s2e. In `Mixture`, marker j takes component k with weight w[k, j] =
exp(log_weights[k, classes[j]]), and its effect then has variance variances[k] marker_scale[j] local[j]. Component 0 is
a spike at zero. The effect's `local` factor moves with it.
"""

import numpy as np
from numpy import float32

from bayesgen_kernels import variates
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.jit import jit_inline
from bayesgen_kernels.regression.mixture import Components, Mixture

Place = tuple[int, float32, float]
"""This is a marker, the signed effect there, and its log probability plus Gumbel noise."""
_MAX_GUMBEL = 23
"""No draw of `variates.gumbel` reaches this."""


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
    removed: tuple[int, float32, int],
    candidates: tuple[int, int, Singles, Singles, Components],
    best: Place,
) -> Place:
    """Draw an effect's new marker and sign from their full conditional, by the Gumbel-max trick.

    `removed` is the effect's old marker, value and component. `candidates` has the first candidate marker and the end
    of their range, their x'e without the effect, and the x'x and components of all markers. `best` is the winner among
    earlier candidates. `key` and `move` choose the random numbers.

    An effect b of component k can go to any marker j that has none. With v = variances[k] local[old] and s =
    marker_scale[j], its log probability there is, up to a constant,
        log(w[k, j] / w[0, j]) - log(s) / 2 - b² / (2 v s) + (b x_j'e - b² x_j'x_j / 2) / s2e.
    """
    variances, log_weights, classes, marker_scale, local = mixture
    old, effect, component = removed
    first, end, scores, squares, components = candidates
    new, new_effect, best_score = best
    prior_penalty = effect * effect / (2 * variances[component] * local[old])
    stream = (move + 1) * variates.STREAM
    for j in range(first, end):
        if components[j] != 0:
            continue
        annotation_class = classes[j] if log_weights.shape[1] > 1 else 0
        unsigned_score = log_weights[component, annotation_class] - log_weights[0, annotation_class]
        unsigned_score -= 0.5 * np.log(marker_scale[j]) + prior_penalty / marker_scale[j]
        unsigned_score -= 0.5 * effect * effect * squares[j] / residual_variance
        for side in range(2):
            signed = -effect if side else effect
            score = unsigned_score + signed * scores[j - first] / residual_variance
            # Most candidates cannot win whatever their noise, so it is not drawn for them.
            if score + _MAX_GUMBEL > best_score:
                score += variates.gumbel(key, stream + 2 * j + side)
            if score > best_score:
                new, new_effect, best_score = j, signed, score
    return new, new_effect, best_score
