"""Centred genotypes as blocks of floats, and the kinship matrices that they sum to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.polygenic.mixed.tiles import Matrix, add_gram, add_product, mirror, spans
from bayesgen_kernels.arrays import Bytes, Floats, Ints, row_bytes
from bayesgen_kernels.genotypes.rows import unpack_centred

Outcome = TypeVar("Outcome")

BLOCK = 1024
"""Variants, or samples, unpacked at once."""


@dataclass(frozen=True)
class Markers:
    """Z = (X - mean) sqrt(scale), samples by variants, with 0 for a missing call."""

    genotypes: Genotypes
    mean: Floats
    scale: Floats
    precision: type[np.floating[Any]]

    def of_samples(self, samples: Ints) -> "Markers":
        return replace(self, genotypes=self.genotypes.take_samples(samples))

    def _unpack(self, rows: Bytes, variants: slice, n_samples: int) -> Matrix:
        block: Any = np.empty((len(rows), n_samples), self.precision)
        unpack_centred(rows, self.genotypes.dosages, self.mean[variants], 0.0, block)
        if (self.scale[variants] != 1).any():
            block *= np.sqrt(self.scale[variants, None]).astype(self.precision)
        return block

    def block(self, variants: slice) -> Matrix:
        """Those rows of Z'."""
        rows = self.genotypes.read_rows(np.arange(variants.start, variants.stop))
        return self._unpack(rows, variants, self.genotypes.n_samples)

    def over_variants(self, work: Callable[[slice, Matrix], Outcome], label: str, threads: int) -> Iterator[Outcome]:
        """`work(variants, Z'[variants])` for each block of variants."""
        blocks = spans(self.genotypes.n_variants, BLOCK)
        return _tracked(lambda variants: work(variants, self.block(variants)), blocks, label, threads)

    def over_samples(self, work: Callable[[slice, Matrix], Outcome], label: str, threads: int) -> Iterator[Outcome]:
        """`work(samples, Z'[:, samples])` for each block of samples. Holds all the packed rows in memory."""
        n, m, dosages = self.genotypes.n_samples, self.genotypes.n_variants, self.genotypes.dosages
        rows = np.empty((m, row_bytes(n, dosages)), np.uint8)
        for index in self.genotypes.block_indices():
            rows[index] = self.genotypes.read_rows(index)

        def work_on(samples: slice) -> Outcome:
            part = np.ascontiguousarray(rows[:, row_bytes(samples.start, dosages) : row_bytes(samples.stop, dosages)])
            return work(samples, self._unpack(part, slice(0, m), samples.stop - samples.start))

        return _tracked(work_on, spans(n, BLOCK if m <= 32 * BLOCK else BLOCK // 8), label, threads)

    def kinship(self, threads: int) -> Matrix:
        """Z Z'."""
        total = np.zeros((self.genotypes.n_samples,) * 2, self.precision)
        for block in self.over_variants(lambda _, block: block, "Kinship", 1):
            add_gram(total, block, threads)
        return mirror(total)

    def times(self, vectors: Floats, threads: int) -> Floats:
        """Return Z Z' V, with no samples-by-samples matrix."""
        rounded = vectors.astype(self.precision)
        parts = self.over_variants(lambda _, block: block.T @ (block @ rounded), "GRM products", threads)
        return sum(parts, np.zeros(vectors.shape))

    def diagonal(self, threads: int) -> Floats:
        """Return the diagonal of Z Z'."""
        parts = self.over_variants(lambda _, block: np.einsum("ji,ji->i", block, block), "GRM diagonal", threads)
        return sum(parts, np.zeros(self.genotypes.n_samples))

    def kinship_with(self, others: "Markers", threads: int) -> tuple[Matrix, Floats]:
        """Z Z_others', and the diagonal of Z Z'."""
        total = np.zeros((self.genotypes.n_samples, others.genotypes.n_samples), self.precision)
        own = np.zeros(len(total))
        for variants, block in self.over_variants(lambda *both: both, "Kinship of unphenotyped samples", 1):
            add_product(total, block, others.block(variants), threads)
            own += np.einsum("ji,ji->i", block, block)
        return total, own


def _tracked(work: Callable[[slice], Outcome], blocks: list[slice], label: str, threads: int) -> Iterator[Outcome]:
    with progress(label) as update:
        for block, outcome in zip(blocks, map_in_order(work, blocks, threads), strict=True):
            yield outcome
            update(block.stop, blocks[-1].stop)
