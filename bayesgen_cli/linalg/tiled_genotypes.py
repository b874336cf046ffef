"""Centred genotypes in the layout of the integer products, and those products with several vectors at once.

*Tiles* are genotypes rearranged for the products, which also reorder and pad the samples. A sample's position in that
order is its *slot*. Vectors over samples are by slot, with zeros in the padding, and several vectors are the rows of an
array. Each product rounds the vector to 14 bits of its largest value, an error of about 1e-4 of a typical one.
"""

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros, row_bytes
from bayesgen_kernels.regression import residuals
from bayesgen_kernels.regression.products import dot_block, make_scratch, peak_of, quantise
from bayesgen_kernels.regression.tiles import MAX_SAMPLES, empty_tiles, fill_tiles, slot_count, slots_of

_CHUNK_BYTES = 2 << 20


def block_size(n_samples: int, n_variants: int) -> int:
    """Choose how many markers a block of the products has.

    Longer blocks pass over the residual less often, but their Gram matrices must stay small beside the genotypes.
    """
    return 64 if n_samples >= 6000 or n_variants <= 200_000 else 32


class TiledGenotypes:
    """The matrix X of allele counts less `mean`, as samples by variants. A missing call is at the mean."""

    def __init__(self, genotypes: Genotypes, mean: Floats, threads: int, max_bytes: int | None = None) -> None:
        if genotypes.n_samples > MAX_SAMPLES:
            raise InputError(f"{genotypes.name}: a fit takes up to {MAX_SAMPLES:,} samples. Use --keep.")
        self.slots, self.n_slots = slots_of(genotypes.n_samples), slot_count(genotypes.n_samples)
        self.n_variants, self.threads = genotypes.n_variants, threads
        self.block = block_size(genotypes.n_samples, self.n_variants)
        self.tiles = empty_tiles(genotypes.n_samples, mean, genotypes.dosages, self.block)
        per_block = self.block * row_bytes(genotypes.n_samples, genotypes.dosages)
        self.chunks = list(genotypes.block_indices(self.block * max(1, _CHUNK_BYTES // per_block)))

        def fill(index: Ints) -> None:
            fill_tiles(self.tiles, index[0], genotypes.read_rows(index))

        list(map_in_order(fill, self.chunks, threads))

    def in_slots(self, values: Floats | Singles) -> Singles:
        """Move values whose last axis is the samples into slots."""
        placed = aligned_zeros((*values.shape[:-1], self.n_slots))
        placed[..., self.slots] = values
        return placed

    def times(self, effects: Singles) -> Singles:
        """Give X b for each row b of `effects`, in time that follows the non-zero effects."""
        products, scratch = aligned_zeros((len(effects), self.n_slots)), make_scratch(self.n_slots, 1)
        for row, out in zip(np.ascontiguousarray(effects, np.float32), products, strict=True):
            residuals.multiply(self.tiles, row, 1, out, aligned_zeros((self.block,)), scratch)
        products *= self.in_slots(np.ones(self.slots.size))
        return products

    def transposed_times(self, vectors: Singles) -> Singles:
        """Give X'v for each row v of `vectors`."""
        products, digits = aligned_zeros((len(vectors), self.tiles.centre.size)), make_scratch(self.n_slots, 1).digits
        is_sample = self.in_slots(np.ones(self.slots.size))
        for row, out in zip(np.ascontiguousarray(vectors, np.float32), products, strict=True):
            step, total = quantise(row, is_sample, peak_of(row, is_sample), digits)
            dot_block(self.tiles, 0, digits, step, total, out)
        return np.ascontiguousarray(products[:, : self.n_variants])

    def gram_times(self, vectors: Singles, scale: Floats | Singles) -> Singles:
        """Give X diag(scale) X'v for each row v of `vectors`."""
        return self.times(self.transposed_times(vectors) * scale.astype(np.float32))
