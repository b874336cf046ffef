"""Products of a block of markers with a *batch* of vectors, which share each read of the genotypes.

A pass over the genotypes alternates two phases. In `exchange`, each segment of the samples loses the last block's
genotypes times each vector's *amounts*, is rounded to digits, and is multiplied by the next block. Then each vector
gathers its products (`gather`), decides on its next amounts, and sets them (`set_amounts`). A team of threads shares
the segments in the first phase and the vectors in the second.

The integer sums are exact, each vector is rounded alone, and the segments depend only on the number of samples. So a
vector's result depends neither on the other vectors nor on the threads. `products.py` has the inner loops and terms.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int8, int32, uint8

from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes, Ints, Singles, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression import products
from bayesgen_kernels.regression.products import DIGIT_BASE, MAX_DIGIT, MAX_SEGMENT_TILES, Digits, Multipliers
from bayesgen_kernels.regression.team import Member, current_task, next_task
from bayesgen_kernels.regression.tiles import TILE, Tiles
from bayesgen_kernels.simd import VECTOR_BYTES

NO_BLOCK: Any = np.int64(-1)
"""A plain constant would have numba compile another copy of each kernel that it is passed to."""
_MIN_PEAK = 1e-30
_MIN_RANGE_USED = 0.9
"""A segment keeps its step while its largest value needs this share of the digits' range."""
_DECODED_COST, _DECODING_COST = 0.4, 1.2
"""These are the times to subtract a decoded marker and to decode one, relative to subtracting a listed marker."""
_MAX_ROWS_DECODED_AFRESH = 4 if VECTOR_BYTES == 64 else 2
"""For more rows of digits, calls are decoded once into memory. Wide stores are slow, so that pays later with them."""
_QUADS_AHEAD = 2
"""Genotypes are prefetched this many quads before they are used."""


class Rounded(NamedTuple):
    """The digits of the weighted vectors, and their products with a block."""

    vectors: Singles
    weights: Singles
    rows: Ints
    """This is the row of `digits` for each of a vector's three possible digits, or -1."""
    digits: Digits
    steps: Singles
    """By segment and row, this is the value of a digit of 1."""
    totals: Singles
    """By segment and row, this is the sum of the digits."""
    sums: Singles
    """These are the products, by segment, row and marker. Any later rows of `digits` are left to `refinement`."""


class Amounts(NamedTuple):
    """The multiples of a block's markers that are to be subtracted from each target. The first axis is the targets."""

    targets: Singles
    two_digits: bool
    counts: Ints
    """Column 0 counts the markers whose amount is not 0, and column 1 is the offset that centres them."""
    steps: Singles
    factors: Digits
    """These are the high and the low digits of every marker's amount."""
    listed_factors: Digits
    """This and the last two arrays list only the markers that are counted, padded to a multiple of four."""
    starts: Ints
    values: Bytes


class Batch(NamedTuple):
    """The vectors of one pass, with their working memory. In a sweep, the targets are the rounded vectors."""

    bounds: Ints
    """Segment s has the tiles from bounds[s] up to bounds[s + 1]."""
    rounded: Rounded
    amounts: Amounts
    in_place: bool
    work: Singles
    """Each vector has three rows of a block's length, for its products, its amounts and other uses."""


class BatchPlan(NamedTuple):
    """What a batch holds. It may have no vectors, or no targets."""

    n_digits: tuple[int, ...] = ()
    """Each vector is rounded to 1, 2 or 3 digits."""
    amount_digits: int = 0
    """The amounts are rounded to 1 or 2 digits. With 0 there are no targets."""
    n_targets: int = 0
    """With amounts and no targets of their own, the vectors are the targets."""
    screened: tuple[bool, ...] = ()
    """`gather` leaves out the second and last digit of these vectors."""


def make_batch(plan: BatchPlan, n_slots: int, block: int) -> Batch:
    """Allocate a batch. Its vectors and weights must then be filled in, and passed to `round_vectors`."""
    n_tiles, size = n_slots // TILE, max(len(plan.n_digits), plan.n_targets)
    n_segments = -(-n_tiles // MAX_SEGMENT_TILES)
    n_segments += -n_segments % 4 if n_segments > 2 else 0  # Threads then get equal shares.
    deferred = [(vector, 1) for vector, screened in enumerate(plan.screened) if screened]
    every = [(vector, digit) for vector, count in enumerate(plan.n_digits) for digit in range(count)]
    order = [place for place in every if place not in deferred] + deferred
    rows = np.full((len(plan.n_digits), 3), -1)
    for row, place in enumerate(order):
        rows[place] = row
    # The padding keeps apart the cache lines that different threads write.
    steps, totals = aligned_zeros((2, n_segments, len(order) + -len(order) % 16))
    vectors, digits = aligned_zeros((len(rows), n_slots)), aligned_zeros((len(order), n_slots), int8)
    sums = aligned_zeros((n_segments, len(order) - len(deferred), block))
    rounded = Rounded(vectors, aligned_zeros((n_slots,)), rows, digits, steps, totals, sums)

    in_place = plan.amount_digits > 0 and not plan.n_targets
    targets = vectors if in_place else aligned_zeros((plan.n_targets, n_slots))
    factors, listed_factors = aligned_zeros((2, size, 2, 2 * block), int8)
    lists = aligned_zeros((size, 2 * block), np.int64), aligned_zeros((size, 2 * block, 4), uint8)
    counts, amount_steps = aligned_zeros((size, 8), np.int64), aligned_zeros((size,))
    amounts = Amounts(targets, plan.amount_digits == 2, counts, amount_steps, factors, listed_factors, *lists)
    bounds = n_tiles * np.arange(n_segments + 1) // n_segments
    return Batch(bounds, rounded, amounts, in_place, aligned_zeros((size, 3, block)))


@jit_inline
def _start_of(tiles: Tiles, marker: int, tile: int) -> int:
    """Give the flat index in the data of one tile of a marker."""
    position, (_, n_tiles, _, size) = marker - tiles.first, tiles.data.shape
    return ((position & -4) * n_tiles + 4 * tile + (position & 3)) * size


@jit_borrowing
def round_segment(bounds: Ints, rounded: Rounded, segment: int, vector: int) -> None:
    """Round a segment of one vector. Its last step is tried first, which usually saves a search for its peak."""
    start, stop = TILE * bounds[segment], TILE * bounds[segment + 1]
    values, weights, rows = rounded.vectors[vector][start:stop], rounded.weights[start:stop], rounded.rows[vector]
    width = rounded.weights.size
    at = rows[0] * width + start, rows[1] * width + start, rows[2] * width + start
    step = rounded.steps[segment, rows[0]]
    for attempt in range(2):
        common = values, weights, float32(1) / max(step, float32(_MIN_PEAK)), rounded.digits, at
        if rows[1] < 0:
            peak, totals = products.round_to_digits(*common, 1)
        elif rows[2] < 0:
            peak, totals = products.round_to_digits(*common, 2)
        else:
            peak, totals = products.round_to_digits(*common, 3)
        needed = peak / float32(MAX_DIGIT)
        if attempt or _MIN_RANGE_USED * step <= needed <= step:
            break
        step = needed
    for digit in range(3):
        if rows[digit] >= 0:
            rounded.steps[segment, rows[digit]], rounded.totals[segment, rows[digit]] = step, totals[digit]
            step /= float32(DIGIT_BASE)


@jit_borrowing
def round_vectors(batch: Batch) -> None:
    """Round every vector of the batch, without regard to its earlier steps."""
    batch.rounded.steps.fill(0)
    for vector in range(len(batch.rounded.vectors)):
        for segment in range(batch.bounds.size - 1):
            round_segment(batch.bounds, batch.rounded, segment, vector)


@jit_borrowing
def multiply_segment(
    tiles: Tiles, bounds: Ints, rounded: Rounded, segment: int, markers: tuple[int, int, int], decoded: Bytes
) -> None:
    """Fill a segment's `sums` with the products of a block's centred markers and the rows of digits.

    `markers` is the block's first marker, the number of them to skip, and the first marker of the next block.
    """
    (first, skipped, following), data, values, digits = markers, tiles.data, tiles.values, rounded.digits
    sums, tile, n_tiles = rounded.sums[segment], bounds[segment], bounds[segment + 1] - bounds[segment]
    (n_rows, block), quad_bytes = sums.shape, 4 * data.shape[3]
    last = segment + 2 == bounds.size
    # The first two pairs of rows share the prefetching, so that memory is read at an even rate.
    fetched = quad_bytes if n_rows <= 2 else quad_bytes // 2
    for k in range(skipped, block, 4):
        at, soon = _start_of(tiles, first + k, tile), k + 4 * _QUADS_AHEAD
        if soon < block:
            ahead = _start_of(tiles, first + soon, tile)
        else:
            ahead = _start_of(tiles, (following if last else first) + soon - block, 0 if last else tile + n_tiles)
        dosages = quad_bytes == 4 * TILE
        predecoded = n_rows > _MAX_ROWS_DECODED_AFRESH and not dosages
        if predecoded:
            products.decode_quad(data, at, n_tiles, values, first + k, decoded)
        quad = (decoded, 0, n_tiles) if predecoded else (data, at, n_tiles)
        for row in range(0, n_rows, 2):
            upcoming = data, ahead + row // 2 * fetched * n_tiles, fetched if row < 4 else 0
            row_digits, out = (digits, row * digits.shape[1] + TILE * tile), (sums, row * block + k)
            common = quad, values, first + k, row_digits, upcoming, out
            if (dosages or predecoded) and row + 1 < n_rows:
                products.dot_quad(*common, True, True)
            elif dosages or predecoded:
                products.dot_quad(*common, True, False)
            elif row + 1 < n_rows:
                products.dot_quad(*common, False, True)
            else:
                products.dot_quad(*common, False, False)
    centre = tiles.centre[first : first + block]
    for row in range(n_rows):
        total, step = rounded.totals[segment, row], rounded.steps[segment, row] * float32(1 / DOSAGE_UNIT)
        row_sums = sums[row]
        for k in range(block):
            row_sums[k] = (row_sums[k] - centre[k] * total) * step


@jit_borrowing
def gather(rounded: Rounded, vector: int, out: Singles) -> None:
    """Set `out` to one vector's products with the block's markers."""
    out.fill(0)
    for row in rounded.rows[vector]:
        for segment in range(len(rounded.sums) if 0 <= row < rounded.sums.shape[1] else 0):
            sums = rounded.sums[segment, row]
            for k in range(out.size):
                out[k] += sums[k]


@jit_inline
def screening_step(rounded: Rounded, vector: int) -> float32:
    """Give the largest step of the digits that `gather` used for a screened vector, or 0 for any other vector."""
    step = float32(0)
    for segment in range(len(rounded.steps) if rounded.rows[vector, 1] >= rounded.sums.shape[1] else 0):
        step = max(step, rounded.steps[segment, rounded.rows[vector, 0]])
    return step


@jit_borrowing
def refinement(tiles: Tiles, bounds: Ints, rounded: Rounded, vector: int, marker: int) -> float32:
    """Give what `gather` left out of a screened vector's product with one marker."""
    row, digits, product = rounded.rows[vector, 1], rounded.digits, 0.0
    for segment in range(bounds.size - 1):
        tile, n_tiles = bounds[segment], bounds[segment + 1] - bounds[segment]
        start, at = _start_of(tiles, marker, tile), row * digits.shape[1] + TILE * tile
        uncentred = products.dot_marker(tiles.data, start, n_tiles, tiles.values, marker, digits, at)
        product += (uncentred - tiles.centre[marker] * rounded.totals[segment, row]) * rounded.steps[segment, row]
    return float32(product / DOSAGE_UNIT)


@jit_borrowing
def set_amounts(tiles: Tiles, amounts: Amounts, target: int, first: int, wanted: Singles) -> None:
    """Round the multiples of a block's markers that one target is to lose. `wanted` is rounded in place."""
    counts, largest = amounts.counts[target], products.peak_of(wanted)
    counts[0] = 0
    if largest < _MIN_PEAK:
        wanted.fill(0)
        return
    max_steps = float32(MAX_DIGIT * DIGIT_BASE - MAX_DIGIT - 1 if amounts.two_digits else MAX_DIGIT - 1)
    scale, step = max_steps / largest, largest / max_steps
    high, low, centre = amounts.factors[target, 0], amounts.factors[target, 1], tiles.centre[first:]
    offset = 0.0
    for k in range(wanted.size):
        steps = np.rint(wanted[k] * scale)
        wanted[k] = steps * step
        offset -= float(steps) * centre[k]
        high[k], low[k] = (int32(steps) + 64) >> 7, ((int32(steps) + 64) & 127) - 64
    starts, listed, count = amounts.starts[target], amounts.listed_factors[target], np.uint64(0)
    tables, listed_tables = tiles.values[first:], amounts.values[target]
    for k in range(wanted.size):
        if high[k] | low[k]:
            starts[count], listed[0, count], listed[1, count] = _start_of(tiles, first + k, 0), high[k], low[k]
            for code in range(4):
                listed_tables[count, code] = tables[k, code]
            count += np.uint64(1)
    for padding in range(np.int64(count), np.int64(count) + 4):
        starts[padding], listed[0, padding], listed[1, padding] = _start_of(tiles, first, 0), 0, 0
    # Amounts that are not finite must reach the target, where they will be noticed.
    counts[0], counts[1] = max(np.int64(count), 1), int32(np.rint(offset))
    amounts.steps[target] = step / float32(DOSAGE_UNIT)


@jit_inline
def _dense_target(amounts: Amounts, target: int) -> tuple[Multipliers, Singles]:
    """Give the multipliers of all the block's markers for one target, and that target."""
    factors = amounts.factors[target]
    return (factors, factors.shape[1] // 2, amounts.counts[target, 1], amounts.steps[target]), amounts.targets[target]


@jit_borrowing
def subtract_from_segment(tiles: Tiles, bounds: Ints, amounts: Amounts, segment: int, target: int) -> None:
    """Subtract the listed markers times their amounts from a segment of one target."""
    listed, vector = (tiles.data, amounts.starts[target], amounts.values[target]), amounts.targets[target]
    counts = amounts.counts[target]
    multipliers = amounts.listed_factors[target], counts[0], counts[1], amounts.steps[target]
    for tile in range(bounds[segment], bounds[segment + 1]):
        if amounts.two_digits:
            products.subtract_listed(listed, multipliers, vector, tile, True)
        else:
            products.subtract_listed(listed, multipliers, vector, tile, False)


@jit_borrowing
def _subtract_densely(
    tiles: Tiles, bounds: Ints, amounts: Amounts, segment: int, first: int, min_count: int, decoded: Bytes
) -> None:
    """Subtract a block from a segment of each target that has `min_count` amounts or more, decoding it only once."""
    data, block, waiting = tiles.data, amounts.factors.shape[2] // 2, -1
    for tile in range(bounds[segment], bounds[segment + 1]):
        if data.shape[3] == TILE:
            products.decode_tile(data, _start_of(tiles, first, tile), tiles.values, first, block, decoded, True)
        else:
            products.decode_tile(data, _start_of(tiles, first, tile), tiles.values, first, block, decoded, False)
        waiting = -1
        for target in range(len(amounts.targets)):
            if amounts.counts[target, 0] < min_count:
                continue
            if amounts.two_digits:
                own = _dense_target(amounts, target)
                products.subtract_decoded(decoded, own, own, tile, True)
            elif waiting < 0:
                waiting = target
            else:
                pair = _dense_target(amounts, waiting), _dense_target(amounts, target)
                products.subtract_decoded(decoded, *pair, tile, False)
                waiting = -1
    # A target without a partner is subtracted from its list.
    if waiting >= 0:
        subtract_from_segment(tiles, bounds, amounts, segment, waiting)


@jit_inline
def _min_dense_count(amounts: Amounts, block: int) -> int:
    """Give the count of amounts from which a target gains by a decoded block, or more than a block if none does."""
    min_count, saved = int(block * (_DECODED_COST + 0.3 * amounts.two_digits)), 0
    for target in range(len(amounts.targets)):
        saved += max(amounts.counts[target, 0] - min_count, 0)
    return min_count if saved > _DECODING_COST * block else block + 1


@jit_borrowing
def exchange(tiles: Tiles, batch: Batch, member: Member, last: int, first: int, following: int) -> None:
    """Subtract the amounts of the block that starts at marker `last`, and multiply by the block at `first`.

    Either may be `NO_BLOCK`. The block at `following` is prefetched.
    """
    bounds, rounded, amounts, in_place, work = batch
    block = work.shape[2]
    while next_task(member, bounds.size - 1):
        segment = current_task(member)
        if last != NO_BLOCK:
            min_dense = _min_dense_count(amounts, block)
            if min_dense <= block:
                _subtract_densely(tiles, bounds, amounts, segment, last, min_dense, member.decoded)
            for target in range(len(amounts.targets)):
                count = amounts.counts[target, 0]
                if 0 < count < min_dense:
                    subtract_from_segment(tiles, bounds, amounts, segment, target)
                if count and in_place:
                    round_segment(bounds, rounded, segment, target)
        if first != NO_BLOCK and len(rounded.vectors):
            multiply_segment(tiles, bounds, rounded, segment, (first, int(np.int64(0)), following), member.decoded)


@jit_inline
def blocks_of(tiles: Tiles, block: int, backwards: bool) -> range:
    """Give the first marker of each block in the data."""
    stop = tiles.first + 4 * len(tiles.data)
    return range(stop - block, tiles.first - 1, -block) if backwards else range(tiles.first, stop, block)


@jit_borrowing
def multiply(tiles: Tiles, batch: Batch, member: Member, by_marker: Singles, scale: Singles) -> None:
    """Give X'v in `by_marker` if the batch has only vectors v, and X `by_marker` in its targets if it has only those.

    If it has both, add X diag(`scale`) X'v to the targets. Effects in `by_marker` are left holding their rounding
    errors, which a second pass can add.
    """
    rounded, amounts, block, last = batch.rounded, batch.amounts, batch.work.shape[2], NO_BLOCK
    for first in blocks_of(tiles, block, False):
        exchange(tiles, batch, member, last, first, first + block)
        while next_task(member, len(batch.work)):
            vector = current_task(member)
            wanted, stop = batch.work[vector, 0], min(first + block, max(scale.size, by_marker.shape[1]))
            if not len(amounts.targets):
                gather(rounded, vector, by_marker[vector][first:stop])
            elif len(rounded.vectors):
                gather(rounded, vector, wanted)
                for k in range(block):
                    wanted[k] *= -scale[first + k] if first + k < stop else float32(0)
                set_amounts(tiles, amounts, vector, first, wanted)
            else:
                effects = by_marker[vector][first:stop]
                wanted.fill(0)
                for k in range(effects.size):
                    wanted[k] = -effects[k]
                set_amounts(tiles, amounts, vector, first, wanted)
                for k in range(effects.size):
                    effects[k] += wanted[k]
        last = first
    exchange(tiles, batch, member, last, NO_BLOCK, last)


@jit_borrowing
def fill_grams(tiles: Tiles, origins: Tiles, batch: Batch, member: Member, start: int, stop: int, out: Singles) -> None:
    """Add to `out` the upper triangle of Z'WX for each block from marker `start` up to `stop`.

    Z is the same genotypes as X, centred as `origins` says. The vectors of the batch hold a few of its columns.
    """
    bounds, rounded, amounts, _, work = batch
    size, _, block = work.shape
    for first in range(start, stop, block):
        rounded.steps.fill(0)
        for segment in range(bounds.size - 1):
            for k in range(0, block, size):
                for vector in range(size):
                    # Decode a marker, by subtracting -1 times it from zeros.
                    wanted = work[vector, 0]
                    wanted.fill(0)
                    wanted[k + vector] = -1
                    set_amounts(origins, amounts, vector, first, wanted)
                    amounts.targets[vector][TILE * bounds[segment] : TILE * bounds[segment + 1]].fill(0)
                    subtract_from_segment(origins, bounds, amounts, segment, vector)
                    round_segment(bounds, rounded, segment, vector)
                multiply_segment(tiles, bounds, rounded, segment, (first, k, first + block), member.decoded)
                for vector in range(size):
                    gram = out[first + k + vector]
                    for row in rounded.rows[vector]:
                        for other in range(k, block if row >= 0 else 0):
                            gram[other] += rounded.sums[segment, row, other]
