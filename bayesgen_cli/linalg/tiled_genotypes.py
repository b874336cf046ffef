"""Centred genotypes in the layout of the integer products, and those products with several vectors at once.

*Tiles* are genotypes rearranged for the products, which also reorder and pad the samples. A sample's position in that
order is its *slot*. Vectors over samples are by slot, with zeros in the padding, and several vectors are the rows of an
array. Each product rounds the vector to *digits* of 7 bits. Two leave an error of about 1e-4 of a typical value.

Tiles that do not fit in memory wait in a temporary file, and a pass goes through them a *window* at a time. No result
depends on that, on the threads, or on the other vectors of a pass.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.memory import bytes_for_genotypes
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import allocated_cpus, map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.tile_file import TileFile
from bayesgen_cli.linalg.tiles import spans
from bayesgen_kernels.arrays import DOSAGE_UNIT, Floats, Singles, aligned_zeros
from bayesgen_kernels.regression.batch import Batch, BatchPlan, fill_grams, make_batch, multiply, round_vectors
from bayesgen_kernels.regression.team import Member, make_team
from bayesgen_kernels.regression.tiles import Tiles, fill_tiles, marker_tables, slot_count, slots_of, tile_shape

MAX_BATCH = 32
"""More vectors than this take several passes, since they would no longer stay in the CPU's cache."""
WINDOW_BYTES = 32 << 20
_CHUNK_BYTES = 2 << 20
_MAX_KEPT_BATCH = 4
"""Batches of up to so many vectors are kept for reuse, since on small data allocating one takes longer than a pass."""
_MIN_SLOTS_PER_THREAD = 2048
_GRAM_VECTORS = 8
_MAX_WEIGHT_RATIO = 8
_MAX_ROUGH_PEAK = 8
_NOTHING = np.zeros((0, 0), np.float32)


def block_size(n_samples: int, n_variants: int) -> int:
    """Choose how many markers a block of the products has.

    Longer blocks pass over the residual less often, but their Gram matrices must stay small beside the genotypes.
    """
    return 64 if n_samples >= 6000 or n_variants <= 200_000 else 32


def digits_for(weights: Singles) -> int:
    """Choose two digits for a weighted vector, or three if a few heavy records would leave the others too few bits."""
    return 3 if weights.max() > _MAX_WEIGHT_RATIO * np.median(weights[weights > 0]) else 2


def one_digit_suffices(residual: Singles, weights: Singles, variance: float) -> bool:
    """Tell whether rounding the weighted residual to one digit would err by under 4% of the residual SD."""
    return bool(np.abs(residual * weights).max() < _MAX_ROUGH_PEAK * math.sqrt(variance))


class Pass(NamedTuple):
    """A batch of vectors, and the threads that take it through the genotypes."""

    batch: Batch
    team: list[Member]


class TiledGenotypes:
    """The matrix X of allele counts less `mean`, as samples by variants. A missing call is at the mean.

    The tiles are streamed if the job's memory cannot hold them, or if they exceed `max_bytes` and the disk has room.
    """

    def __init__(self, genotypes: Genotypes, mean: Floats, threads: int, max_bytes: int | None = None) -> None:
        self.slots, self.n_slots = slots_of(genotypes.n_samples), slot_count(genotypes.n_samples)
        self.n_variants, self.threads, self.dosages = genotypes.n_variants, threads, genotypes.dosages
        self.block = block_size(genotypes.n_samples, self.n_variants)
        self.n_padded = -(-self.n_variants // self.block) * self.block
        self._is_sample = self.in_slots(np.ones(self.slots.size))
        self._tables = marker_tables(mean, self.n_padded)
        self._shape = tile_shape(genotypes.n_samples, self.n_padded, self.dosages)
        self._marker_bytes = self._shape[1] * self._shape[3]
        self._idle: defaultdict[tuple[BatchPlan, int], list[Pass]] = defaultdict(list)
        self._cpus = allocated_cpus()

        size, allowed = self.n_padded * self._marker_bytes, bytes_for_genotypes(self.n_variants)
        self._file: TileFile | None = None
        if size > allowed:
            self._file = TileFile(size, genotypes.name)
        elif max_bytes is not None and size > max_bytes:
            with suppress(InputError):
                self._file = TileFile(size, genotypes.name)
        self.streamed = self._file is not None
        self.bytes_in_memory = 0 if self.streamed else size
        self._window_markers = self._markers_in(WINDOW_BYTES) if self.streamed else max(self.n_padded, 1)
        self._data = aligned_zeros((0 if self.streamed else self._shape[0], *self._shape[1:]), np.uint8)
        if self.streamed and size > WINDOW_BYTES:
            log.info(f"Streaming {size / 1e9:,.2f} GB of genotypes from a temporary file, to save memory.")
        self._load(genotypes)

    def _markers_in(self, size: int) -> int:
        """Count the markers of the whole blocks that fit in `size` bytes, which are at least one block."""
        return self.block * max(1, size // (self.block * self._marker_bytes))

    def _load(self, genotypes: Genotypes) -> None:
        """Read the genotypes into tiles."""

        def fill(span: slice) -> int:
            rows = genotypes.read_rows(np.arange(span.start, min(span.stop, self.n_variants)))
            quads = slice(span.start // 4, span.stop // 4)
            data = np.empty((quads.stop - quads.start, *self._shape[1:]), np.uint8) if self._file else self._data[quads]
            fill_tiles(data, rows, self._tables[0][span])
            if self._file:
                self._file.write(span.start * self._marker_bytes, data)
            return min(span.stop, self.n_variants)

        with progress("Loading genotypes, variants") as update:
            for done in map_in_order(fill, spans(self.n_padded, self._markers_in(_CHUNK_BYTES)), self.threads):
                update(done, self.n_variants)

    def in_slots(self, values: Floats | Singles) -> Singles:
        """Move values whose last axis is the samples into slots."""
        placed = aligned_zeros((*values.shape[:-1], self.n_slots))
        placed[..., self.slots] = values
        return placed

    def window(self, start: int, stop: int) -> Tiles:
        """Give the tiles of the markers from `start` up to `stop`, which are multiples of the block's length."""
        start, stop = max(start, 0), min(stop, self.n_padded)
        if self._file is None:
            return Tiles(self._data[start // 4 : stop // 4], start, *self._tables)
        data = self._file.window(start * self._marker_bytes, (stop - start) * self._marker_bytes)
        return Tiles(data.reshape(-1, *self._shape[1:]), start, *self._tables)

    def _windows(self, backwards: bool = False, read_ahead: bool = True) -> Iterator[Tiles]:
        """Go through all the tiles. While one window is in use, the next is read from the disk."""
        windows = spans(self.n_padded, self._window_markers)[:: -1 if backwards else 1]
        for number, span in enumerate(windows):
            if self._file and read_ahead:
                for later in windows[number + 1 if number else 0 : number + 2]:
                    size = (later.stop - later.start) * self._marker_bytes
                    self._file.read_ahead(later.start * self._marker_bytes, size)
            yield self.window(span.start, span.stop)

    @contextmanager
    def start_pass(
        self, plan: BatchPlan, vectors: Sequence[Singles] | Singles, weights: Singles, threads: int
    ) -> Iterator[Pass]:
        """Lend a batch of these vectors, with targets of zero. If the vectors are the targets, they are updated."""
        size = max(len(vectors), plan.n_targets)
        # Members of a team wait for each other every few microseconds, so each needs a CPU and enough to do.
        threads = max(1, min(threads, self._cpus, size * self.n_slots // _MIN_SLOTS_PER_THREAD))
        idle = self._idle[plan, threads]
        try:
            lent = idle.pop()
        except IndexError:
            lent = Pass(make_batch(plan, self.n_slots, self.block), make_team(threads))
        batch = lent.batch
        if plan.n_targets:
            batch.amounts.targets.fill(0)
        if len(vectors):
            batch.rounded.weights[:] = weights
            for row, vector in enumerate(vectors):
                batch.rounded.vectors[row] = vector
            round_vectors(batch)
        yield lent
        for row, vector in enumerate(vectors if batch.in_place else ()):
            vector[:] = batch.rounded.vectors[row]
        if size <= _MAX_KEPT_BATCH:
            idle.append(lent)

    def run(
        self, kernel: Callable[..., None], lent: Pass, *arguments: Any, backwards: bool = False, read_ahead: bool = True
    ) -> None:
        """Have each member of the team call `kernel(tiles, batch, member, *arguments)` for each window."""
        batch, (first, *others) = lent
        if not others:
            for tiles in self._windows(backwards, read_ahead):
                kernel(tiles, batch, first, *arguments)
            return
        with ThreadPoolExecutor(len(others)) as pool:
            for tiles in self._windows(backwards, read_ahead):
                running = [pool.submit(kernel, tiles, batch, member, *arguments) for member in others]
                kernel(tiles, batch, first, *arguments)
                for call in running:
                    call.result()

    def times(self, effects: Singles | Floats, passes: int = 1, threads: int | None = None) -> Singles:
        """Give X b for each row b of `effects`, in time that follows the non-zero effects. A pass adds 14 bits."""
        products = np.empty((len(effects), self.n_slots), np.float32)
        for rows in spans(len(effects), MAX_BATCH):
            remainders = np.array(effects[rows], np.float32, order="C")
            dense = self.streamed and int(np.count_nonzero(remainders)) > self.n_variants / self.block
            plan = BatchPlan(amount_digits=2, n_targets=len(remainders))
            with self.start_pass(plan, (), self._is_sample, threads or self.threads) as lent:
                for _ in range(passes):
                    self.run(multiply, lent, remainders, _NOTHING.ravel(), read_ahead=dense)
                np.multiply(lent.batch.amounts.targets, self._is_sample, out=products[rows])
        return products

    def transposed_times(self, vectors: Singles, digits: int = 2) -> Singles:
        """Give X'v for each row v of `vectors`."""
        products = aligned_zeros((len(vectors), self.n_variants))
        for rows in spans(len(vectors), MAX_BATCH):
            plan = BatchPlan((digits,) * (rows.stop - rows.start))
            with self.start_pass(plan, vectors[rows], self._is_sample, self.threads) as lent:
                self.run(multiply, lent, products[rows], _NOTHING.ravel())
        return products

    def gram_times(self, vectors: Singles, scale: Floats | Singles, digits: int = 2) -> Singles:
        """Give X diag(scale) X'v for each row v of `vectors`, in one pass. One digit takes half the time of two."""
        products, scale = aligned_zeros((len(vectors), self.n_slots)), np.array(scale, np.float32)
        for rows in spans(len(vectors), MAX_BATCH):
            count = rows.stop - rows.start
            plan = BatchPlan((digits,) * count, min(digits, 2), count)
            with self.start_pass(plan, vectors[rows], self._is_sample, self.threads) as lent:
                self.run(multiply, lent, _NOTHING, scale)
                np.multiply(lent.batch.amounts.targets, self._is_sample, out=products[rows])
        return products

    def block_grams(self, weights: Singles, weighted_sums: Singles) -> Singles:
        """Give X'WX within each block, as blocks by markers by markers. `weighted_sums` is X'w, padded to whole blocks.

        One factor is first centred on the nearest whole count, since hard calls are then exact in one digit.
        """
        uniform = not self.dosages and bool((weights[self.slots] == weights[0]).all())
        plan = BatchPlan((1 if uniform else digits_for(weights),) * _GRAM_VECTORS, 1)
        centre = self._tables[1]
        origin = np.rint(centre / DOSAGE_UNIT) * DOSAGE_UNIT
        grams = aligned_zeros((self.n_padded, self.block))
        by_block = grams.reshape(-1, self.block, self.block)
        shifts, sums = ((origin - centre) / DOSAGE_UNIT).reshape(-1, self.block), weighted_sums.reshape(-1, self.block)
        lower = np.tri(self.block, k=-1, dtype=bool)

        def fill(chunk: tuple[Tiles, int, int]) -> int:
            tiles, start, stop = chunk
            batch, blocks = make_batch(plan, self.n_slots, self.block), slice(start // self.block, stop // self.block)
            batch.rounded.weights[:] = weights
            fill_grams(tiles, tiles._replace(centre=origin), batch, make_team(1)[0], start, stop, grams)
            upper = by_block[blocks] + shifts[blocks, :, None] * sums[blocks, None, :]
            by_block[blocks] = np.where(lower, upper.swapaxes(1, 2), upper)
            return min(stop, self.n_variants)

        size = min(self._markers_in(WINDOW_BYTES // 4), 32 * self.block)
        chunks = (
            (tiles, tiles.first + span.start, tiles.first + span.stop)
            for tiles in self._windows()
            for span in spans(4 * len(tiles.data), size)
        )
        with progress("LD within blocks, variants") as update:
            for done in map_in_order(fill, chunks, self.threads):
                update(done, self.n_variants)
        return by_block
