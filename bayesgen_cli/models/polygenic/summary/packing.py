"""Storing X'X compactly for the Gibbs sampler, as one square matrix for each block of LD.

Entry j, k of X'X is `scale[j] * scale[k]` times the stored one, which is a 16-bit integer or a single-precision float.
The matrices lie end to end in `data`, with padded rows. Block b starts at `offsets[b]`, and has the variants from
`bounds[b]` up to `bounds[b + 1]`. `squares` is the diagonal of X'X, and `products` is X'y.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesgen_cli.models.ld.mismatch import BlockLikelihood
from bayesgen_cli.models.polygenic.summary.likelihood import Equations
from bayesgen_kernels.arrays import Floats, aligned_zeros
from bayesgen_kernels.regression.linked import PADDING, Blocks, padded

_INT16_MAX = 32767
"""A block is scaled so that its diagonal is stored as this, the largest 16-bit integer."""


def empty_equations(sizes: Sequence[int], rounded: bool, exact: bool) -> Equations:
    """Allocate equations for blocks of these sizes, as 16-bit integers if `rounded` and otherwise as singles."""
    counts = np.array(sizes)
    offsets, bounds = np.append(0, np.cumsum(counts * padded(counts))), np.append(0, np.cumsum(counts))
    data = aligned_zeros((offsets[-1],), np.int16 if rounded else np.float32)
    scale, products = (aligned_zeros((bounds[-1] + PADDING,)) for _ in range(2))
    blocks = Blocks(data, offsets, bounds, scale, aligned_zeros((bounds[-1],)))
    return Equations(blocks, products, np.zeros(counts.size), aligned_zeros((bounds[-1],)), exact)


def _stored(equations: Equations, block: int) -> tuple[slice, np.ndarray]:
    """Give a block's variants, and a view of its stored matrix without the padding."""
    data, offsets, bounds, _, _ = equations.blocks
    size = bounds[block + 1] - bounds[block]
    return slice(*bounds[block : block + 2]), data[offsets[block] : offsets[block + 1]].reshape(size, -1)[:, :size]


def put_block(
    equations: Equations, block: int, likelihood: BlockLikelihood, sd: Floats, marginal: Floats | None = None
) -> None:
    """Store one block's X'X and X'y for effects per allele, where allele counts have this `sd`.

    `marginal` is each variant's correlation with the trait, which with in-sample LD is the likelihood's `products`. A
    small ridge absorbs the rounding, so that the matrix stays positive definite.
    """
    rows, stored = _stored(equations, block)
    gram, n = likelihood.gram, likelihood.n
    diagonal = np.maximum(gram.diagonal(), 1e-30)
    rounded = stored.dtype == np.int16
    stored_diagonal = _INT16_MAX if rounded else 1
    # Independent rounding errors move an eigenvalue by sqrt(size / 3). Those of duplicate variants add up.
    ridge = np.ceil(2 * np.sqrt(len(gram))) if rounded else 0
    factors = np.sqrt((stored_diagonal - float(ridge)) / diagonal)
    scaled = gram * factors
    scaled *= factors[:, None]
    stored[:] = np.rint(scaled, out=scaled) if rounded else scaled
    np.fill_diagonal(stored, stored_diagonal)
    equations.blocks.scale[rows] = scale = np.sqrt(n) * sd / factors
    equations.blocks.squares[rows] = stored_diagonal * scale**2
    equations.products[rows] = n * sd * likelihood.products
    equations.block_n[block] = n
    equations.marginal[rows] = sd * (likelihood.products if marginal is None else marginal)


def block_matrix(equations: Equations, block: int) -> Floats:
    """Give one block of X'X in double precision."""
    rows, stored = _stored(equations, block)
    scale = equations.blocks.scale[rows].astype(float)
    return stored * scale * scale[:, None]


def stack_equations(parts: Sequence[Equations], signs: Sequence[Floats]) -> tuple[Equations, list[Equations]]:
    """Lay several studies' equations end to end, with each variant's allele counts multiplied by its sign.

    The parts are also given back, as views of the stacked matrices, so that those are held only once.
    """
    sizes = np.concatenate([np.diff(part.blocks.bounds) for part in parts]).tolist()
    stacked = empty_equations(sizes, all(part.blocks.data.dtype == np.int16 for part in parts), exact=False)
    stacked.block_n[:] = np.concatenate([part.block_n for part in parts])
    views, first_entry, first_row = [], 0, 0
    for part, sign in zip(parts, signs, strict=True):
        entries = stacked.blocks.data[first_entry : first_entry + part.blocks.data.size]
        entries[:] = part.blocks.data
        views.append(replace(part, blocks=part.blocks._replace(data=entries)))
        rows = slice(first_row, first_row + sign.size)
        stacked.blocks.squares[rows] = part.blocks.squares
        stacked.blocks.scale[rows] = sign * part.blocks.scale[: sign.size]
        stacked.products[rows] = sign * part.products[: sign.size]
        stacked.marginal[rows] = sign * part.marginal
        first_entry, first_row = first_entry + entries.size, rows.stop
    return stacked, views
