"""The variational sweep over genotypes, which goes through blocks of markers as the Gibbs sweep of `sweep.py` does."""

from typing import NamedTuple

import numpy as np

from bayesgen_kernels.arrays import Bytes, Floats, Singles
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.regression.batch import NO_BLOCK, Batch, blocks_of, exchange
from bayesgen_kernels.regression.records import record
from bayesgen_kernels.regression.sweep import SweepData, apply_block, score_block, subtract_multiple
from bayesgen_kernels.regression.team import Member, current_task, next_task
from bayesgen_kernels.regression.tiles import Tiles
from bayesgen_kernels.regression.variational import Factors, update_mean


class FitState(NamedTuple):
    """What a sweep reads and changes of one fit, beside its residual e."""

    factors: Factors
    means: Singles
    projection: Floats
    """This is Q'We."""


@jit_borrowing
def _update_block(tiles: Tiles, design: SweepData, batch: Batch, vector: int, first: int, fit: FitState) -> None:
    """Update one fit's factors in one block."""
    (factors, means, projection), squares = fit, design.squares
    scores, changes = score_block(design, batch, vector, first, projection)
    count = min(scores.size, means.size - first)
    for k in range(count):
        j = np.uint64(first + k)
        old = means[j]
        changes[k] = update_mean(factors, j, squares[j], scores[k] + squares[j] * old, old) - old
        if changes[k] != 0:
            subtract_multiple(scores, design.gram, (first + k) * scores.size, changes[k])
    apply_block(tiles, design, batch, vector, first, projection)
    # The means take the changes as they were rounded for e, and the next sweep makes up the difference.
    block_means = means[first:]
    for k in range(count):
        block_means[k] += changes[k]


@jit_borrowing
def sweep_means(tiles: Tiles, batch: Batch, member: Member, design: SweepData, fits: Bytes, like: FitState) -> None:
    """Update every factor of each fit in turn. `fits` holds records of the type of `like`."""
    block, last = design.gram.shape[1], NO_BLOCK
    for first in blocks_of(tiles, block, False):
        exchange(tiles, batch, member, last, first, first + block)
        while next_task(member, len(fits)):
            vector = current_task(member)
            _update_block(tiles, design, batch, vector, first, record(fits, vector, like))
        last = first
    exchange(tiles, batch, member, last, NO_BLOCK, last)
