"""The variational sweep over genotypes, which goes through blocks of markers as the Gibbs sweep of `sweep.py` does."""

import numpy as np

from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.regression.products import Scratch, peak_of, quantise
from bayesgen_kernels.regression.sweep import SweepData, apply_block, score_block, subtract_multiple
from bayesgen_kernels.regression.variational import Factors, update_mean


@jit_borrowing
def sweep_means(
    design: SweepData,
    factors: Factors,
    means: Singles,
    residual: Singles,
    projection: Floats,
    work: Singles,
    scratch: Scratch,
) -> None:
    """Update every factor in turn. `projection` is Q'We, and `work` is two scratch rows of a block's length."""
    _, weights, _, _, gram, squares = design
    scores, changes = work[0], work[1]
    block, peak = scores.size, peak_of(residual, weights)
    step = total = 0.0
    for first in range(0, means.size, block):
        if peak >= 0:
            step, total = quantise(residual, weights, peak, scratch.digits)
        score_block(design, first, scratch, step, total, projection, scores)
        changes.fill(0)
        for k in range(min(block, means.size - first)):
            j = np.uint64(first + k)
            old = means[j]
            means[j] = update_mean(factors, j, squares[j], scores[k] + squares[j] * old, old)
            if means[j] != old:
                changes[k] = means[j] - old
                subtract_multiple(scores, gram, np.int64(j) * block, changes[k])
        peak = apply_block(design, first, changes, residual, projection, scratch)
