"""A block of variants as they are stored, and its products with vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.tiles import Matrix, spans
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes, Floats, Ints, row_bytes
from bayesgen_kernels.association import byte_tables
from bayesgen_kernels.association.missing_calls import list_missing
from bayesgen_kernels.genotypes.rows import tally, unpack_centred

_CELLS_IN_CACHE = 1 << 17
_PACKED_BYTES = 8 << 20


def packed_block_size(genotypes: Genotypes) -> int:
    """Give a number of variants that is large enough to repay the look-up tables of `byte_tables`."""
    min_size = 16 if genotypes.dosages else 1024
    return int(np.clip(_PACKED_BYTES // row_bytes(genotypes.n_samples, genotypes.dosages), min_size, 4096))


@dataclass(frozen=True)
class StoredVariants:
    """Genotypes as they are stored, a row of bytes for each variant, with each variant's mean allele count."""

    rows: Bytes
    dosages: bool
    mean: Floats

    def take(self, index: Ints) -> "StoredVariants":
        """Select some of the variants."""
        return StoredVariants(self.rows[index], self.dosages, self.mean[index])


class GenotypeBlock:
    """The variants at `index`, read into memory but not unpacked.

    X is their allele counts as samples by variants, with 0 for a missing call. Z is X less each variant's mean, also
    with 0 for a missing call. That mean is of these samples, unless `mean` gives another.
    """

    def __init__(
        self, genotypes: Genotypes, index: Ints, mean: Floats | None = None, rows: Bytes | None = None
    ) -> None:
        """Read the variants at `index`, unless their `rows` are at hand."""
        self.rows = genotypes.read_rows(index) if rows is None else rows
        self.dosages, self.n_samples, self.index = genotypes.dosages, genotypes.n_samples, index
        self.called, total, squares = tally(self.rows, self.n_samples, self.dosages).T
        self.varies = self.called * squares > total * total
        self.mean = total / (np.maximum(self.called, 1) * DOSAGE_UNIT) if mean is None else mean
        self.squares = squares / DOSAGE_UNIT**2
        """Each variant's sum of squared allele counts."""
        # The homozygotes are counted exactly for calls. For dosages, this is the count that gives the same sums.
        copies = total / DOSAGE_UNIT
        homozygotes = np.maximum(self.squares - copies, 0) / 2
        other_copies = 2 * self.called - copies
        other_homozygotes = np.maximum(4 * self.called - 4 * copies + self.squares - other_copies, 0) / 2
        carriers = np.minimum(copies - homozygotes, other_copies - other_homozygotes)
        self.carriers = np.maximum(np.rint(carriers), 1) * self.varies
        """How many samples carry each variant's minor allele, which is 0 for a monomorphic variant."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def stored(self) -> StoredVariants:
        """The rows and their means alone."""
        return StoredVariants(self.rows, self.dosages, self.mean)

    @cached_property
    def missing(self) -> tuple[Ints, Ints]:
        """The missing calls in compressed sparse row form: where each variant's start, and their samples."""
        return list_missing(self.rows, self.dosages, self.n_samples - self.called)

    def unpack(
        self, centre: Floats, missing: float, precision: Any = np.float64, span: slice | Ints = slice(None)
    ) -> Matrix:
        """Give allele counts less `centre` as variants by samples, with the value `missing` for a missing call."""
        out = np.empty((len(self.rows[span]), self.n_samples), precision)
        unpack_centred(self.rows[span], self.dosages, centre[span], missing, out)
        return out

    def centred(self, precision: Any = np.float64) -> Matrix:
        """Give Z', which is variants by samples."""
        return self.unpack(self.mean, 0.0, precision)

    def chunks(self, centre: Floats, missing: float, precision: Any = np.float64) -> Iterator[tuple[slice, Matrix]]:
        """Unpack as `unpack` does, in runs of variants that fit the CPU's cache. Each comes with its slice."""
        for span in spans(len(self), max(16, _CELLS_IN_CACHE // self.n_samples)):
            yield span, self.unpack(centre, missing, precision, span)

    def count_products(self, vectors: Floats, power: int = 1) -> Floats:
        """Compute X'V, with each allele count raised to `power`. V has a row for each sample."""
        if not self.dosages:
            return byte_tables.sum_over_samples(self.rows, vectors, byte_tables.COPIES**power)
        return np.concatenate([counts**power @ vectors for _, counts in self.chunks(np.zeros(len(self)), 0.0)])

    @cached_property
    def _imputed(self) -> Any:
        """The sparse matrix, variants by samples, that holds the variant's mean at each missing call."""
        from scipy.sparse import csr_array

        starts, samples = list_missing(self.rows, self.dosages, self.n_samples - self.called)
        means = np.repeat(self.mean, np.diff(starts))
        return csr_array((means, samples.astype(np.int32), starts.astype(np.int32)), (len(self), self.n_samples))

    def times(self, vectors: Floats) -> Floats:
        """Compute Z V, where V has a row for each variant."""
        if self.dosages:
            products = (z.T @ vectors[span] for span, z in self.chunks(self.mean, 0.0))
            return sum(products, np.zeros((self.n_samples, vectors.shape[1])))
        product = byte_tables.sum_over_variants(self.rows, vectors, self.n_samples) - self.mean @ vectors
        return product + self._imputed.T @ vectors if (self.called < self.n_samples).any() else product

    def transposed_times(self, vectors: Floats) -> Floats:
        """Compute Z'V, where V has a row for each sample."""
        if self.dosages:
            return np.concatenate([z @ vectors for _, z in self.chunks(self.mean, 0.0)])
        product = self.count_products(vectors) - np.outer(self.mean, vectors.sum(axis=0))
        return product + self._imputed @ vectors if (self.called < self.n_samples).any() else product

    def gram_times(self, vectors: Floats, weights: Floats) -> Floats:
        """Compute Z (weights * Z'V). `weights` has a row for each variant, and one column or as many as V."""
        if not self.dosages:
            return self.times(self.transposed_times(vectors) * weights)
        products = (z.T @ (weights[span] * (z @ vectors)) for span, z in self.chunks(self.mean, 0.0))
        return sum(products, np.zeros(vectors.shape))
