"""The centred genotype matrix as a linear operator, through which PCA, REML and BLUP reach the genotypes.

Products with a few vectors work on the stored bytes and never unpack them. Products with whole matrices, such as the
GRM, unpack a block at a time for BLAS. Blocks are fixed, so no result depends on the number of threads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bayesgen_cli.base.memory import bytes_for_genotypes
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.tiles import Matrix, add_gram, add_product, mirror, spans
from bayesgen_kernels.arrays import Bytes, Floats, Ints, row_bytes
from bayesgen_kernels.genotypes.rows import unpack_centred

Outcome = TypeVar("Outcome")

UNPACKED_BLOCK = 1024
"""The number of variants, or of samples, that are unpacked at once."""
MAX_DOUBLE_WORK = 5e9
"""Past this many multiplications, products of unpacked genotypes are in single precision, at twice the speed."""
_PACKED_BLOCK = 4096


def precision_for(multiplications: float) -> type[np.floating[Any]]:
    """Choose the precision for a product of unpacked genotypes that takes so many multiplications."""
    return np.float64 if multiplications <= MAX_DOUBLE_WORK else np.float32


@dataclass(frozen=True)
class GenotypeOperator:
    """Z = (X - mean) sqrt(scale), where X is allele counts as samples by variants, and Z is 0 at a missing call."""

    genotypes: Genotypes
    mean: Floats
    scale: Floats
    precision: type[np.floating[Any]] = np.float64
    """The precision of unpacked blocks. Products with a few vectors are always in double precision."""
    groups: Ints | None = None
    """A label for each variant, such as its chromosome, by which `gram_times` can weight it."""
    in_memory: bool = False
    """Whether the stored bytes are kept once read, as far as memory allows. Every product reads the others again."""
    _blocks_read: dict[int, GenotypeBlock] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_variants(self) -> int:
        """The number of columns of Z."""
        return self.genotypes.n_variants

    def take_samples(self, samples: Ints) -> "GenotypeOperator":
        """Select some rows of Z. The centring and scaling stay as they are."""
        return replace(self, genotypes=self.genotypes.take_samples(samples))

    def take_variants(self, index: Ints) -> "GenotypeOperator":
        """Select some columns of Z."""
        genotypes, groups = self.genotypes.take_variants(index), None if self.groups is None else self.groups[index]
        return replace(self, genotypes=genotypes, mean=self.mean[index], scale=self.scale[index], groups=groups)

    @cached_property
    def _layout(self) -> list[tuple[int, Ints]]:
        """List each packed block's group and variants. A group is cut into blocks of nearly equal size."""
        groups = np.zeros(self.n_variants, np.int64) if self.groups is None else self.groups
        layout = []
        for group in np.unique(groups).tolist():
            members = np.flatnonzero(groups == group)
            n_blocks = -(-members.size // _PACKED_BLOCK)
            layout += [(group, members[span]) for span in spans(members.size, -(-members.size // n_blocks))]
        return layout

    @cached_property
    def _n_blocks_kept(self) -> int:
        """Count the leading blocks that fit in memory."""
        sizes = np.cumsum([index.size for _, index in self._layout])
        width = row_bytes(self.genotypes.n_samples, self.genotypes.dosages)
        return int(np.count_nonzero(sizes * width <= bytes_for_genotypes(self.n_variants)))

    def _packed(self, number: int) -> GenotypeBlock:
        """Give the packed genotypes of block `number`, which are kept for later products if `in_memory` is set."""
        if (block := self._blocks_read.get(number)) is None:
            index = self._layout[number][1]
            block = GenotypeBlock(self.genotypes, index, self.mean[index])
            if self.in_memory and number < self._n_blocks_kept:
                self._blocks_read[number] = block
        return block

    def times(self, vectors: Floats, threads: int = 1) -> Floats:
        """Compute Z V, where V is variants by columns."""
        scaled = vectors * np.sqrt(self.scale)[:, None]

        def product(number: int) -> Floats:
            block = self._packed(number)
            return block.times(scaled[block.index])

        products = map_in_order(product, range(len(self._layout)), threads)
        return sum(products, np.zeros((self.genotypes.n_samples, vectors.shape[1])))

    def transposed_times(self, vectors: Floats, threads: int = 1) -> Floats:
        """Compute Z'V, where V is samples by columns."""
        out = np.empty((self.n_variants, vectors.shape[1]))
        products = map_in_order(lambda k: self._packed(k).transposed_times(vectors), range(len(self._layout)), threads)
        for (_, index), product in zip(self._layout, products, strict=True):
            out[index] = product
        return out * np.sqrt(self.scale)[:, None]

    def gram_times(
        self, vectors: Floats, threads: int = 1, weights: Callable[[int], Floats] = lambda _: np.ones(1)
    ) -> Floats:
        """Compute Z Z'V in one pass over the genotypes, with no samples-by-samples matrix.

        `weights(group)` multiplies that group's share of each column of the product. A group whose weights are all 0
        is not read.
        """

        def product(number: int) -> Floats:
            group, index = self._layout[number]
            return self._packed(number).gram_times(vectors, self.scale[index, None] * weights(group))

        wanted = [number for number, (group, _) in enumerate(self._layout) if weights(group).any()]
        return sum(map_in_order(product, wanted, threads), np.zeros(vectors.shape))

    def _unpack(self, rows: Bytes, variants: slice, n_samples: int) -> Matrix:
        """Unpack stored rows into centred and scaled allele counts, variants by samples. A missing call becomes 0."""
        block: Any = np.empty((len(rows), n_samples), self.precision)
        unpack_centred(rows, self.genotypes.dosages, self.mean[variants], 0.0, block)
        if (self.scale[variants] != 1).any():
            block *= np.sqrt(self.scale[variants, None]).astype(self.precision)
        return block

    def unpacked(self, variants: slice) -> Matrix:
        """Give those rows of Z', as variants by samples."""
        rows = self.genotypes.read_rows(np.arange(variants.start, variants.stop))
        return self._unpack(rows, variants, self.genotypes.n_samples)

    def over_variants(self, work: Callable[[slice, Matrix], Outcome], label: str, threads: int) -> Iterator[Outcome]:
        """Yield `work(variants, Z'[variants])` for each block of variants, showing progress as `label`."""
        blocks = spans(self.n_variants, UNPACKED_BLOCK)
        return _with_progress(lambda variants: work(variants, self.unpacked(variants)), blocks, label, threads)

    def over_samples(self, work: Callable[[slice, Matrix], Outcome], label: str, threads: int) -> Iterator[Outcome]:
        """Yield `work(samples, Z'[:, samples])` for each block of samples. All the stored rows are held meanwhile."""
        n, m, dosages = self.genotypes.n_samples, self.n_variants, self.genotypes.dosages
        rows = np.empty((m, row_bytes(n, dosages)), np.uint8)
        for index in self.genotypes.block_indices():
            rows[index] = self.genotypes.read_rows(index)

        def work_on(samples: slice) -> Outcome:
            stored = np.ascontiguousarray(rows[:, row_bytes(samples.start, dosages) : row_bytes(samples.stop, dosages)])
            return work(samples, self._unpack(stored, slice(0, m), samples.stop - samples.start))

        size = UNPACKED_BLOCK if m <= 32 * UNPACKED_BLOCK else UNPACKED_BLOCK // 8
        return _with_progress(work_on, spans(n, size), label, threads)

    def gram(self, threads: int) -> Matrix:
        """Compute Z Z', which is the GRM times the number of variants."""
        total = np.zeros((self.genotypes.n_samples,) * 2, self.precision)
        for block in self.over_variants(lambda _, block: block, "GRM", 1):
            add_gram(total, block, threads)
        return mirror(total)

    def gram_diagonal(self, threads: int) -> Floats:
        """Compute the diagonal of Z Z'."""
        sums = self.over_variants(lambda _, block: np.einsum("ji,ji->i", block, block), "GRM diagonal", threads)
        return sum(sums, np.zeros(self.genotypes.n_samples))

    def gram_with(self, others: "GenotypeOperator", threads: int) -> tuple[Matrix, Floats]:
        """Compute Z times the transpose of other samples' Z at the same variants, and the diagonal of Z Z'."""
        total = np.zeros((self.genotypes.n_samples, others.genotypes.n_samples), self.precision)
        diagonal = np.zeros(len(total))
        for variants, block in self.over_variants(lambda *both: both, "GRM of unphenotyped samples", 1):
            add_product(total, block, others.unpacked(variants), threads)
            diagonal += np.einsum("ji,ji->i", block, block)
        return total, diagonal


def _with_progress(
    work: Callable[[slice], Outcome], blocks: list[slice], label: str, threads: int
) -> Iterator[Outcome]:
    """Yield `work` of each block in order, computed on several threads, while showing progress."""
    with progress(label) as update:
        for block, outcome in zip(blocks, map_in_order(work, blocks, threads), strict=True):
            yield outcome
            update(block.stop, blocks[-1].stop)
