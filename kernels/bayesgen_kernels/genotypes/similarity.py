"""Comparing samples with one another, to find relatives.

A sample's *sketch* has one bit for each of `SKETCH_VARIANTS` variants. Relatives' sketches differ in fewer bits than
those of other pairs. `sketches` is tiles by 64-bit words by the `SKETCH_TILE` samples of a tile.
"""

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Ints, Singles
from bayesgen_kernels.genotypes.words import popcount
from bayesgen_kernels.jit import jit_borrowing

SKETCH_VARIANTS = 2048
SKETCH_TILE = 64
_WORDS = SKETCH_VARIANTS // 64


@jit_borrowing
def find_nearest(
    sketches: NDArray[np.uint64], first: int, n_samples: int, nearest: Ints, distances: Ints, counts: Ints
) -> None:
    """For each sample from `first` on, list in its row of `nearest` the later samples whose sketches are most alike.

    `distances` gets their numbers of differing bits, in rising order, and must start above any that is possible.
    `counts` is scratch space, of a tile's length.
    """
    last = nearest.shape[1] - 1
    for tile in range(first // SKETCH_TILE, len(sketches)):
        others = sketches[tile]
        for row in range(len(nearest)):
            sample = first + row
            own, place = sketches[sample // SKETCH_TILE], np.uint64(sample % SKETCH_TILE)
            smallest = SKETCH_VARIANTS
            for k in range(counts.size):
                count = 0
                for word in range(_WORDS):
                    count += popcount(own[word, place] ^ others[word, k])
                counts[k], smallest = count, min(smallest, count)
            if smallest >= distances[row, last]:
                continue
            for other in range(max(tile * SKETCH_TILE, sample + 1), min((tile + 1) * SKETCH_TILE, n_samples)):
                count, rank = counts[other % SKETCH_TILE], last
                if count >= distances[row, last]:
                    continue
                while rank and count < distances[row, rank - 1]:
                    distances[row, rank], nearest[row, rank] = distances[row, rank - 1], nearest[row, rank - 1]
                    rank -= 1
                distances[row, rank], nearest[row, rank] = count, other


@jit_borrowing
def multiply_pairs(genotypes: Singles, pairs: Ints, products: Singles) -> None:
    """Set `products` to the dot product of each pair of rows of `genotypes`, which is samples by variants."""
    for pair in range(products.size):
        first, second, total = genotypes[pairs[pair, 0]], genotypes[pairs[pair, 1]], np.float32(0)
        for j in range(first.size):
            total += first[j] * second[j]
        products[pair] = total
