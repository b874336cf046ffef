"""The Gibbs sweep over genotypes.

Markers go in blocks. One product gives a block's x'e; the draws then run in order, kept current by the block's
stored Gram matrix; one more product updates e. The chain is the same as if e were updated at every marker.

The fixed effects are integrated out. With W the record weights and Q' the `basis`, the likelihood is
exp(-(e'We - |Q'We|^2) / (2 s2e)), so covariates that correlate with markers do not slow the chain.

Here e is the residual and s2e its variance. For the integer products, `quantise` rounds We to multiples of `step`,
whose sum is `total`. `peak` is the largest absolute value of We, or -1 if e is unchanged since it was last rounded.

The sweep's e is y - X b, for centred genotypes X and effects b. Each effect has a mixture of normals as its prior, and
`components` says which one it is in. `Conditionals` holds the parts of each full conditional that are known in advance:
component 0 is drawn if the squared right-hand side is below `cut`, and it is a spike at zero if its `shrink` is 0.
`dot_block` gives a block's X'We from the rounded We. `subtract_block` takes X times a block's changes of effect from e,
and gives the new `peak`.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression.mixture import Components, Conditionals, Mixture, draw_effect
from bayesgen_kernels.regression.products import Scratch, dot_block, peak_of, quantise, subtract_block
from bayesgen_kernels.regression.relocation import best_place, span_of_move
from bayesgen_kernels.regression.tiles import Tiles

_WIDTH = simd.VECTOR_BYTES // 4


class SweepData(NamedTuple):
    """The training data, which chains share. Vectors over samples are in the order of `tiles`, padded with weight 0."""

    tiles: Tiles
    weights: Singles
    basis: Singles
    """This is Q', with a row for each fixed effect."""
    loadings: Singles
    """This is Q'WX, as blocks by fixed effects by the markers of a block."""
    gram: Singles
    """This is X'WX less the loadings' product, as markers by the markers of their block."""
    squares: Singles
    """This is the diagonal of `gram`."""


@jit_inline
def subtract_multiple(target: Singles, source: Singles, at: int, factor: float32) -> None:
    """Subtract from `target` a multiple of the stretch of `source` that starts at `at`."""
    for i in range(0, target.size, _WIDTH):
        simd.store(target, i, simd.load(target, i) - simd.load(source, at + i) * factor)


@jit_borrowing
def fill_gram(design: SweepData, start: int, stop: int, vector: Singles, scores: Singles, scratch: Scratch) -> None:
    """Work out `loadings`, `gram` and `squares` for whole blocks of markers. `vector` and `scores` are scratch."""
    tiles, weights, basis, loadings, gram, squares = design
    block, digits = gram.shape[1], scratch.digits
    for c in range(basis.shape[0]):
        step, total = quantise(basis[c], weights, peak_of(basis[c], weights), digits)
        for first in range(start, stop, block):
            dot_block(tiles, first, digits, step, total, loadings[first // block, c])
    for j in range(start, min(stop, squares.size)):
        k = j % block
        # Decode marker j into `vector`, by subtracting -1 times it from zeros. `j & -16` rounds j down to 16.
        vector.fill(0)
        scores.fill(0)
        scores[j % 16] = -1
        peak = subtract_block(tiles, j & -16, scores[:16], vector, weights, scratch)
        step, total = quantise(vector, weights, peak, digits)
        # Multiply it by the block's markers from its own group of four on. The earlier entries follow by symmetry.
        dot_block(tiles, j & -4, digits, step, total, gram[j, k & -4 :])
        for c in range(basis.shape[0]):
            subtract_multiple(gram[j], loadings[j // block, c], 0, loadings[j // block, c, k])
        for earlier in range(k):
            gram[j, earlier] = gram[j - k + earlier, k]
        squares[j] = max(gram[j, k], float32(0))


@jit_borrowing
def score_block(
    design: SweepData, first: int, scratch: Scratch, step: float, total: float, projection: Floats, scores: Singles
) -> None:
    """Set `scores` to one block's x'e, with the fixed effects projected out."""
    dot_block(design.tiles, first, scratch.digits, step, total, scores)
    for c in range(projection.size):
        subtract_multiple(scores, design.loadings, first * projection.size + c * scores.size, projection[c])


@jit_borrowing
def apply_block(
    design: SweepData, first: int, changes: Singles, residual: Singles, projection: Floats, scratch: Scratch
) -> float:
    """Update e and Q'We for one block's changes of effect, and give what `subtract_block` gives."""
    loadings = design.loadings[first // changes.size]
    for c in range(projection.size):
        shift = float32(0)
        for k in range(changes.size):
            shift += loadings[c, k] * changes[k]
        projection[c] -= shift
    return subtract_block(design.tiles, first, changes, residual, design.weights, scratch)


@jit_borrowing
def sweep(
    design: SweepData,
    conditionals: Conditionals,
    residual_variance: float,
    backwards: bool,
    effects: Singles,
    components: Components,
    residual: Singles,
    projection: Floats,
    work: Singles,
    scratch: Scratch,
) -> None:
    """Draw every effect in turn. `projection` is Q'We, and `work` is two scratch rows of a block's length."""
    _, weights, _, _, gram, squares = design
    shrink, _, _, cut, _, all_rhs = conditionals
    scores, changes = work[0], work[1]
    block, half_precision = scores.size, float32(0.5 / residual_variance)
    peak = peak_of(residual, weights)
    step = total = 0.0
    n_blocks = len(gram) // block
    for turn in range(n_blocks):
        first = block * (n_blocks - 1 - turn if backwards else turn)
        count = min(block, effects.size - first)
        if peak >= 0:
            step, total = quantise(residual, weights, peak, scratch.digits)
        score_block(design, first, scratch, step, total, projection, scores)
        changes.fill(0)
        for position in range(count):
            # An unsigned index avoids numba's test for a negative index.
            k = np.uint64(count - 1 - position if backwards else position)
            j = np.uint64(first) + k
            old = effects[j]
            # The right-hand side is x'e with this marker's own effect added back to e.
            all_rhs[j] = rhs = scores[k] + squares[j] * old
            # The usual case under a sparse prior: no effect before, and none now.
            if (old == 0) & (rhs * rhs < cut[j]) & (shrink[0, j] == 0):
                continue
            components[j], effects[j] = draw_effect(conditionals, j, rhs, half_precision)
            changes[k] = effects[j] - old
            # Bring the block's x'e up to date, without touching e.
            subtract_multiple(scores, gram, np.int64(j) * block, changes[k])
        peak = apply_block(design, first, changes, residual, projection, scratch)


@jit_borrowing
def relocate(
    key: int,
    design: SweepData,
    mixture: Mixture,
    residual_variance: float,
    places: Ints,
    picks: Ints,
    effects: Singles,
    components: Components,
    residual: Singles,
    projection: Floats,
    work: Singles,
    scratch: Scratch,
) -> None:
    """Move effects among linked markers, which a sweep does slowly. Component 0 must be a spike at zero.

    `places` lists the markers that have an effect. For each of `picks`, that effect's marker and sign are drawn
    afresh among the free markers of two blocks. Its size, component and local variance go with it.
    """
    local, scores, changes = mixture.local, work[0], work[1]
    block = scores.size
    for move in range(picks.size):
        old = places[picks[move]]
        effect, component = effects[old], components[old]
        changes.fill(0)
        # Take the effect out of the fit. `block` is a power of two, so `old & -block` is the start of its block.
        changes[old % block] = -effect
        peak = apply_block(design, old & -block, changes, residual, projection, scratch)
        if peak < 0:
            continue
        step, total = quantise(residual, design.weights, peak, scratch.digits)
        effects[old], components[old] = 0, 0

        start = span_of_move(key, move, old, block)
        best = (old, effect, -np.inf)
        for first in range(max(start, 0), min(start + 2 * block, effects.size), block):
            score_block(design, first, scratch, step, total, projection, scores)
            candidates = first, min(first + block, effects.size), scores, design.squares, components
            best = best_place(key, move, mixture, residual_variance, (old, effect, component), candidates, best)
        # Put the effect back in, at the marker that was drawn.
        new, new_effect, _ = best

        changes.fill(0)
        changes[new % block] = effects[new] = new_effect
        components[new], places[picks[move]] = component, new
        local[new], local[old] = local[old], local[new]
        apply_block(design, new & -block, changes, residual, projection, scratch)
