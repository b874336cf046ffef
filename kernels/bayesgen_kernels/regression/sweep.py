"""The Gibbs sweep over genotypes.

Markers go in blocks. One product gives a block's x'e; the draws then run in order, kept current by the block's
stored Gram matrix; one more product updates e. The chain is the same as if e were updated at every marker.

The fixed effects are integrated out. With W the record weights and Q' the `basis`, the likelihood is
exp(-(e'We - |Q'We|^2) / (2 s2e)), so covariates that correlate with markers do not slow the chain.

The sweep's e is y - X b, for centred genotypes X and effects b, and s2e is its variance. Each chain's e is a vector of
a `Batch`, so several chains share one pass over the genotypes. Each effect has a mixture of normals as its prior, and
`components` says which one it is in. `Conditionals` holds the parts of each full conditional that are known in advance:
component 0 is drawn if the squared right-hand side is below `cut`, and it is a spike at zero if its `shrink` is 0.

Under a sparse prior, most markers stay at zero by a wide margin. The first digit of a *screened* e is enough to tell
that, and the second is multiplied only by the other markers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from bayesgen_kernels import simd
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes, Floats, Ints, Singles
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression.batch import (
    NO_BLOCK,
    Batch,
    blocks_of,
    exchange,
    gather,
    refinement,
    screening_step,
    set_amounts,
)
from bayesgen_kernels.regression.mixture import Components, Conditionals, Mixture, draw_effect
from bayesgen_kernels.regression.records import record
from bayesgen_kernels.regression.relocation import best_place, span_of_move
from bayesgen_kernels.regression.team import Member, current_task, next_task
from bayesgen_kernels.regression.tiles import Tiles

_WIDTH = simd.VECTOR_BYTES // 4
_ONLY: Any = np.int64(0)
"""This is the one vector in the batch of a relocation."""
_MARGIN = 5.0
"""A screened marker must be this many times the largest possible SD of its rounding error from leaving the spike."""


class SweepData(NamedTuple):
    """What chains share beside the genotypes. Vectors over samples are by slot, padded with weight 0."""

    weights: Singles
    basis: Singles
    """This is Q', with a row for each fixed effect."""
    loadings: Singles
    """This is Q'WX, as blocks by fixed effects by the markers of a block."""
    gram: Singles
    """This is X'WX less the loadings' product, as markers by the markers of their block."""
    squares: Singles
    """This is the diagonal of `gram`."""


class ChainState(NamedTuple):
    """What a sweep reads and changes of one chain, beside its residual."""

    conditionals: Conditionals
    residual_variance: float
    effects: Singles
    components: Components
    projection: Floats
    """This is Q'We."""


@jit_inline
def subtract_multiple(target: Singles, source: Singles, at: int, factor: float32) -> None:
    """Subtract from `target` a multiple of the stretch of `source` that starts at `at`."""
    for i in range(0, target.size, _WIDTH):
        simd.store(target, i, simd.load(target, i) - simd.load(source, at + i) * factor)


@jit_borrowing
def score_block(
    design: SweepData, batch: Batch, vector: int, first: int, projection: Floats
) -> tuple[Singles, Singles]:
    """Give one block's x'e with the fixed effects projected out, and zeros to hold its changes of effect."""
    scores, changes = batch.work[vector, 0], batch.work[vector, 1]
    gather(batch.rounded, vector, scores)
    for c in range(projection.size):
        subtract_multiple(scores, design.loadings, first * projection.size + c * scores.size, projection[c])
    changes.fill(0)
    return scores, changes


@jit_borrowing
def apply_block(tiles: Tiles, design: SweepData, batch: Batch, vector: int, first: int, projection: Floats) -> None:
    """Round a block's changes of effect in place, and update Q'We. The next `exchange` updates e."""
    changes = batch.work[vector, 1]
    set_amounts(tiles, batch.amounts, vector, first, changes)
    loadings = design.loadings[first // changes.size]
    for c in range(projection.size if batch.amounts.counts[vector, 0] else 0):
        shift = float32(0)
        for k in range(changes.size):
            shift += loadings[c, k] * changes[k]
        projection[c] -= shift


@jit_inline
def _fill_limits(tiles: Tiles, first: int, chain: ChainState, spread: float32, limits: Singles) -> None:
    """Set the |x'e| below which each of a block's markers certainly has no effect before or after its draw.

    That is the usual case under a sparse prior. Allele counts of mean m have a variance of at most m (2 - m), and
    `spread` times its root allows for the rounding of x'e.
    """
    effects, centre = chain.effects[first:], tiles.centre[first:]
    cut, shrink = chain.conditionals.cut[first:], chain.conditionals.shrink[0][first:]
    for k in range(limits.size):
        margin = spread * np.sqrt(abs(centre[k] * (float32(2 * DOSAGE_UNIT) - centre[k])))
        limit = np.sqrt(max(cut[k], float32(0))) - margin
        limits[k] = limit if (effects[k] == 0) & (shrink[k] == 0) else float32(0)


@jit_inline
def _prefetch_block(chain: ChainState, first: int, block: int) -> None:
    """Start to read what a block's draws need. The genotypes push it out of the cache between sweeps."""
    shrink, _, gumbel_odds, cut, noise, all_rhs = chain.conditionals
    simd.prefetch(chain.components, first)
    for j in range(first, first + block, 16):
        for values in (chain.effects, cut, noise, all_rhs):
            simd.prefetch(values, j)
        for component in range(len(shrink)):
            simd.prefetch(shrink, component * cut.size + j)
            simd.prefetch(gumbel_odds, component * cut.size + j)


@jit_borrowing
def _draw_block(
    tiles: Tiles, design: SweepData, batch: Batch, vector: int, first: int, chain: ChainState, backwards: bool
) -> None:
    """Draw one chain's effects in one block."""
    conditionals, residual_variance, effects, components, projection = chain
    scores, changes = score_block(design, batch, vector, first, projection)
    block, half_precision, squares = scores.size, float32(0.5 / residual_variance), design.squares
    count, all_rhs, limits = min(block, effects.size - first), conditionals.rhs, batch.work[vector, 2]
    # Each sample's rounding error has a variance of step² / 12.
    step = screening_step(batch.rounded, vector)
    spread = step * float32(_MARGIN / DOSAGE_UNIT * np.sqrt(design.weights.size / 12))
    _fill_limits(tiles, first, chain, spread, limits[:count])
    for k in range(count):
        if not abs(scores[k]) < limits[k]:
            for line in range(0, block, 16):
                simd.prefetch(design.gram, (first + k) * block + line)
    _prefetch_block(chain, first - block if backwards else first + block, block)
    for position in range(count):
        # An unsigned index avoids numba's test for a negative index.
        at = np.uint64(count - 1 - position if backwards else position)
        j = np.uint64(first) + at
        all_rhs[j] = scores[at]
        if abs(scores[at]) < limits[at]:
            continue
        # The right-hand side is x'e with this marker's own effect added back to e.
        old = effects[j]
        rhs = scores[at] + squares[j] * old
        if step > 0:
            rhs += refinement(tiles, batch.bounds, batch.rounded, vector, int(np.int64(j)))
        all_rhs[j] = rhs
        components[j], effects[j] = draw_effect(conditionals, j, rhs, half_precision)
        changes[at] = effects[j] - old
        # Bring the block's x'e up to date, without touching e.
        subtract_multiple(scores, design.gram, int(np.int64(j)) * block, changes[at])
    apply_block(tiles, design, batch, vector, first, projection)


@jit_borrowing
def sweep(
    tiles: Tiles, batch: Batch, member: Member, design: SweepData, chains: Bytes, like: ChainState, backwards: bool
) -> None:
    """Draw every effect of each chain in turn. `chains` holds records of the type of `like`."""
    block, last = design.gram.shape[1], NO_BLOCK
    for first in blocks_of(tiles, block, backwards):
        exchange(tiles, batch, member, last, first, first - block if backwards else first + block)
        while next_task(member, len(chains)):
            vector = current_task(member)
            _draw_block(tiles, design, batch, vector, first, record(chains, vector, like), backwards)
        last = first
    exchange(tiles, batch, member, last, NO_BLOCK, last)


@jit_borrowing
def _add_effect(
    tiles: Tiles, batch: Batch, member: Member, design: SweepData, marker: int, effect: float32, projection: Floats
) -> None:
    """Update the only residual of a batch for one change of effect."""
    changes = batch.work[_ONLY, 1]
    changes.fill(0)
    # A block's length is a power of two, so `marker & -changes.size` is the start of the marker's block.
    changes[marker % changes.size], first = effect, marker & -changes.size
    apply_block(tiles, design, batch, _ONLY, first, projection)
    exchange(tiles, batch, member, first, NO_BLOCK, first)


@jit_borrowing
def relocate(
    tiles: Tiles,
    batch: Batch,
    member: Member,
    design: SweepData,
    key: int,
    mixture: Mixture,
    residual_variance: float,
    moves: tuple[Ints, Ints, int, int],
    effects: Singles,
    components: Components,
    projection: Floats,
) -> None:
    """Move effects among linked markers, which a sweep does slowly. Component 0 must be a spike at zero.

    `moves` has the `places` of the markers that have an effect, `picks` among those, and the range of the picks to do
    now. Each picked effect's marker and sign are drawn afresh among the free markers of two blocks, which `tiles` must
    hold. Its size, component and local variance go with it. The batch has one residual, and the team one member.
    """
    (places, picks, first_move, end), local, block = moves, mixture.local, design.gram.shape[1]
    for move in range(first_move, end):
        old = places[picks[move]]
        effect, component = effects[old], components[old]
        if abs(effect) < 1e-30:
            continue
        _add_effect(tiles, batch, member, design, old, -effect, projection)
        effects[old], components[old] = 0, 0

        start = span_of_move(key, move, old, block)
        best = (old, effect, -np.inf)
        for first in range(max(start, 0), min(start + 2 * block, effects.size), block):
            exchange(tiles, batch, member, NO_BLOCK, first, first + block)
            scores, _ = score_block(design, batch, _ONLY, first, projection)
            candidates = first, min(first + block, effects.size), scores, design.squares, components
            best = best_place(key, move, mixture, residual_variance, (old, effect, component), candidates, best)
        # Put the effect back in, at the marker that was drawn.
        new, effects[best[0]], _ = best
        components[new], places[picks[move]] = component, new
        local[new], local[old] = local[old], local[new]
        _add_effect(tiles, batch, member, design, new, effects[new], projection)
