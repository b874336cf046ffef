"""A block of variants as stored, and its products with vectors."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.nonnormal.permutation_null import Variants
from bayesgen_cli.models.polygenic.mixed.tiles import Matrix, spans
from bayesgen_kernels.arrays import DOSAGE_UNIT, Floats, Ints, row_bytes
from bayesgen_kernels.association import byte_tables
from bayesgen_kernels.association.gaps import list_gaps
from bayesgen_kernels.genotypes.rows import tally, unpack_centred

_CELLS_IN_CACHE = 1 << 17
_PACKED_BYTES = 8 << 20


def packed_block_size(genotypes: Genotypes) -> int:
    """Enough variants to repay the tables of `byte_tables`."""
    fewest = 16 if genotypes.dosages else 1024
    return int(np.clip(_PACKED_BYTES // row_bytes(genotypes.n_samples, genotypes.dosages), fewest, 4096))


class Rows:
    def __init__(self, genotypes: Genotypes, index: Ints) -> None:
        self.data, self.dosages, self.n = genotypes.read_rows(index), genotypes.dosages, genotypes.n_samples
        self.index = index
        self.called, total, squares = tally(self.data, self.n, self.dosages).T
        self.varies = self.called * squares > total * total
        self.mean = total / (np.maximum(self.called, 1) * DOSAGE_UNIT)
        self.squares = squares / DOSAGE_UNIT**2
        # Exact for calls. For dosages it is the count that would give the same sums.
        copies, twos = total / DOSAGE_UNIT, np.maximum(self.squares - total / DOSAGE_UNIT, 0) / 2
        others = 2 * self.called - copies
        other_twos = np.maximum(4 * self.called - 4 * copies + self.squares - others, 0) / 2
        self.carriers = np.maximum(np.rint(np.minimum(copies - twos, others - other_twos)), 1) * self.varies
        """Of the rarer allele, and 0 for a constant variant."""

    def __len__(self) -> int:
        return len(self.data)

    @property
    def variants(self) -> Variants:
        return Variants(self.data, self.dosages, self.mean)

    @cached_property
    def gaps(self) -> tuple[Ints, Ints]:
        return list_gaps(self.data, self.dosages, self.n - self.called)

    def unpack(self, centre: Floats, missing: float, precision: Any = np.float64, part: slice = slice(None)) -> Matrix:
        out = np.empty((len(self.data[part]), self.n), precision)
        unpack_centred(self.data[part], self.dosages, centre[part], missing, out)
        return out

    def centred(self, precision: Any = np.float64) -> Matrix:
        """With missing calls at the mean."""
        return self.unpack(self.mean, 0.0, precision)

    def pieces(self, centre: Floats, missing: float, precision: Any = np.float64) -> Iterator[tuple[slice, Matrix]]:
        for part in spans(len(self), max(16, _CELLS_IN_CACHE // self.n)):
            yield part, self.unpack(centre, missing, precision, part)

    def over_samples(self, vectors: Floats, power: int = 1) -> Floats:
        """X'V, for X the allele counts to a power, and 0 where missing."""
        if not self.dosages:
            return byte_tables.sum_over_samples(self.data, vectors, byte_tables.COPIES**power)
        return np.concatenate([counts**power @ vectors for _, counts in self.pieces(np.zeros(len(self)), 0.0)])

    @cached_property
    def _filling(self) -> Any:
        """What missing calls add to X' by taking the mean."""
        from scipy.sparse import csr_array

        starts, samples = self.gaps
        means = np.repeat(self.mean, np.diff(starts))
        filling = csr_array((means, samples.astype(np.int32), starts.astype(np.int32)), (len(self), self.n))
        del self.gaps
        return filling

    def along(self, vectors: Floats) -> Floats:
        """Z'V, for Z the centred counts."""
        if self.dosages:
            return np.concatenate([z @ vectors for _, z in self.pieces(self.mean, 0.0)])
        along = self.over_samples(vectors) - np.outer(self.mean, vectors.sum(axis=0))
        return along + self._filling @ vectors if (self.called < self.n).any() else along

    def spread(self, vectors: Floats, factors: Floats) -> Floats:
        """Z (factors * Z'V). `factors` has a row per variant."""
        if self.dosages:
            parts = (z.T @ (factors[part] * (z @ vectors)) for part, z in self.pieces(self.mean, 0.0))
            return sum(parts, np.zeros(vectors.shape))
        along = self.along(vectors) * factors
        product = byte_tables.sum_over_variants(self.data, along, self.n) - self.mean @ along
        return product + self._filling.T @ along if (self.called < self.n).any() else product
