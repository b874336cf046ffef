"""Genotypes rearranged for the integer products in `products`.

A *tile* is 256 samples of one marker, in four *planes* of 64: plane p holds samples p, p + 4, p + 8 ... Calls keep
a tile in 64 bytes, a plane to each pair of bits; dosages keep the planes one after another. The tiles of four
markers, a *quad*, alternate in memory, so that one stream feeds four dot products.

Vectors over samples are kept in *slots*, the order in which the products hand them back. No layout here depends on
the CPU.

A *dosage byte* is an allele count times `DOSAGE_UNIT`. Hard calls are PLINK's 2-bit codes, which stand for two copies,
a missing call, one copy and none.
"""

from typing import NamedTuple

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints, Singles, aligned_zeros

TILE = 256


class Tiles(NamedTuple):
    """Genotypes in the layout that the module describes, with what is needed to impute and centre them."""

    data: Bytes
    """The array is quads by tiles by 4 markers by the bytes of a tile. It may hold only a range of the markers."""
    first: int
    """This is the first marker in `data`. The other arrays have every marker."""
    values: Bytes
    """This is each marker's dosage byte for each 2-bit code. A missing call has the mean's."""
    centre: Singles
    """This is each marker's mean as a dosage byte, not rounded."""


def slot_count(n_samples: int) -> int:
    """Round a number of samples up to whole tiles."""
    return -(-n_samples // TILE) * TILE


def slots_of(n_samples: int) -> Ints:
    """Give each sample's slot."""
    sample = np.arange(n_samples)
    plane, byte = sample % 4, sample % TILE // 4
    # Within a plane, the 64 samples form a 4 by 4 array of groups of four, which the products transpose.
    return sample - sample % TILE + 64 * plane + 16 * (byte // 4 % 4) + 4 * (byte // 16) + byte % 4


def tile_shape(n_samples: int, n_markers: int, dosages: bool) -> tuple[int, int, int, int]:
    """Give the shape of the data of so many markers."""
    return -(-n_markers // 4), slot_count(n_samples) // TILE, 4, TILE if dosages else TILE // 4


def marker_tables(mean: Floats, n_padded: int) -> tuple[Bytes, Singles]:
    """Give the `values` and `centre` of markers with these means, padded with markers that are constant."""
    centre = aligned_zeros((n_padded,))
    centre[: mean.size] = mean * DOSAGE_UNIT
    values = aligned_zeros((n_padded, 4), np.uint8)
    values[: mean.size] = 2 * DOSAGE_UNIT, 0, DOSAGE_UNIT, 0
    values[:, 1] = np.rint(centre)
    return values, centre


def fill_tiles(data: Bytes, rows: Bytes, values: Bytes) -> None:
    """Set `data` from the stored `rows` of its markers, of which there may be fewer. `values` starts at its first."""
    n_quads, n_tiles, _, tile_bytes = data.shape
    padded = np.zeros((4 * n_quads, n_tiles * tile_bytes), np.uint8)
    padded[: len(rows), : rows.shape[1]] = rows
    if tile_bytes == TILE:
        # These are dosages. Set the missing ones to the marker's mean, and sort each tile's samples into planes.
        np.copyto(padded, values[: len(padded), 1:2], where=padded == MISSING_DOSAGE)
        padded = padded.reshape(-1, 64, 4).swapaxes(1, 2)
    data[:] = padded.reshape(-1, 4, n_tiles, tile_bytes).swapaxes(1, 2)
