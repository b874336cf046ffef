"""The close relatives in a large sample, and how much relatedness lies outside those pairs.

Two samples' *relatedness* is the expected product of their standardised genotypes once the covariates, such as
ancestry PCs, are regressed out. It is twice their kinship: 1/2 for sibs, and 0 for unrelated samples.

The genome is given as two `halves` that share no chromosome. Their chance errors are independent, so the product of
their two estimates is an unbiased estimate of a squared relatedness. `basis` is samples by covariates, and is
orthonormal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.reproducible import RELATIVES_STREAM, SampleRandomness, evenly_spaced
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.score_test import COLLINEAR
from bayesgen_cli.lmm.settings import MIN_RELATEDNESS
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.genotypes.similarity import SKETCH_TILE, SKETCH_VARIANTS, find_nearest, multiply_pairs

_CANDIDATES = 8
"""Each sample is paired with so many of the later ones, which covers a sibship of nine."""
_MEASURING_VARIANTS = 3072
"""So many variants of each half measure the candidates' relatedness, to an SD of about 0.013."""

_BLOCK = 64
"""So many variants are unpacked at once. Their bits of a sketch fill one word."""
_SAMPLES_PER_TASK = 4 * SKETCH_TILE


@dataclass(frozen=True)
class Relatives:
    """The pairs of close relatives among some samples, and their relatedness."""

    pairs: Ints
    relatedness: Floats
    paired_squares: float
    """A sample's sum of squared relatedness with those it is paired with, on average. For sib pairs it is 1/4."""
    total_squares: float
    """The same sum, over all other samples."""

    def among(self, samples: Ints) -> "Relatives":
        """Keep the pairs within some `samples`, which are in ascending order, and number them by their places there."""
        kept = np.isin(self.pairs, samples).all(axis=1)
        return replace(self, pairs=np.searchsorted(samples, self.pairs[kept]), relatedness=self.relatedness[kept])

    def variance_ratio(self, residuals: Floats) -> float:
        """Give the variance of x'r for a null variant x and these residuals r, over that in unrelated samples."""
        products = residuals[self.pairs[:, 0]] * residuals[self.pairs[:, 1]]
        return float(1 + 2 * (self.relatedness @ products) / (residuals @ residuals))


def _adjusted(genotypes: Genotypes, index: Ints, basis: Singles) -> tuple[Singles, Singles]:
    """Give some variants' allele counts less their fit by the covariates, and that fit, as variants by samples."""
    block = GenotypeBlock(genotypes, index)
    counts = block.centred(np.float32).astype(np.float32, copy=False)
    fitted = counts @ basis @ basis.T
    counts -= fitted
    fitted += block.mean.astype(np.float32)[:, None]
    return counts, fitted


def _above_median(genotypes: Genotypes, index: Ints, basis: Singles, by_id: Ints, rng: np.random.Generator) -> Singles:
    """Tell whether each call is above the median for that sample's ancestry, with ties broken at random.

    Each answer is then as often true as false in every population, so samples are not alike for their ancestry.
    """
    counts, fitted = (values.take(by_id, axis=1) for values in _adjusted(genotypes, index, basis))
    counts += fitted
    frequency = np.clip(fitted / 2, 0, 1, out=fitted)
    none, not_two = np.square(1 - frequency), 1 - np.square(frequency)
    # A call's quantile under Hardy-Weinberg proportions lies between these.
    lower = np.where(counts > 1.5, not_two, none * (counts > 0.5))
    upper = np.where(counts < 0.5, none, np.maximum(not_two, counts > 1.5))
    return lower + (upper - lower) * rng.random(counts.shape, np.float32) > 0.5


def _candidates(markers: Sequence[Genotypes], basis: Singles, randomness: SampleRandomness, threads: int) -> Ints:
    """Pair each sample with those of later IDs whose sketches of the `markers` are most like its own."""
    by_id = randomness.by_id
    n, n_tiles = by_id.size, -(-by_id.size // SKETCH_TILE)
    blocks = [(part, index) for part in markers for index in part.block_indices(_BLOCK)]
    sketches = np.zeros((n_tiles, SKETCH_VARIANTS // _BLOCK, SKETCH_TILE), np.uint64)

    def fill_word(word: int) -> None:
        bits = np.zeros((n_tiles * SKETCH_TILE, _BLOCK), bool)
        above = _above_median(*blocks[word], basis, by_id, randomness.generator(RELATIVES_STREAM, word))
        bits[:n, : len(above)] = above.T
        sketches[:, word] = np.packbits(bits).view(np.uint64).reshape(n_tiles, SKETCH_TILE)

    def search(samples: slice) -> Ints:
        nearest = np.full((samples.stop - samples.start, _CANDIDATES), -1)
        distances = np.full_like(nearest, SKETCH_VARIANTS + 1)
        find_nearest(sketches, samples.start, n, nearest, distances, np.empty(SKETCH_TILE, np.int64))
        rows, ranks = np.nonzero(nearest >= 0)
        return by_id[np.column_stack([samples.start + rows, nearest[rows, ranks]])]

    list(map_in_order(fill_word, range(len(blocks)), threads))
    tasks, pairs = spans(n, _SAMPLES_PER_TASK), []
    with progress("Pairs of samples compared") as update:
        for samples, found in zip(tasks, map_in_order(search, tasks, threads), strict=True):
            pairs.append(found)
            update((n**2 - (n - samples.stop) ** 2) / 2, n**2 / 2)
    return np.concatenate(pairs)


def _standardised(genotypes: Genotypes, index: Ints, basis: Singles) -> Singles:
    """Give some variants without the covariates and of variance 1, as samples by variants."""
    counts, fitted = _adjusted(genotypes, index, basis)
    variances = np.vecdot(counts, counts) / genotypes.n_samples
    kept = variances > COLLINEAR * fitted.var(axis=1)
    return np.ascontiguousarray((counts[kept] / np.sqrt(variances[kept, None])).T)


def _measure(halves: Sequence[Genotypes], pairs: Ints, basis: Singles, threads: int) -> Relatives:
    """Estimate the pairs' relatedness from each half of the genome, and the sum of its squares over all pairs.

    For standardised variants a and b of different halves, the expectation of (a'b)² is that sum, with each sample's
    pairing with itself. So no samples-by-samples matrix is needed.
    """
    n_blocks = -(-max(half.n_variants for half in halves) // _BLOCK)

    def of_blocks(number: int) -> tuple[Singles, list[int], float]:
        # A block's variants are spread through its half, so that they are not in LD.
        first, second = (_standardised(half, np.arange(number, half.n_variants, n_blocks), basis) for half in halves)
        products = np.empty((2, len(pairs)), np.float32)
        multiply_pairs(first, pairs, products[0])
        multiply_pairs(second, pairs, products[1])
        with_itself = np.vecdot(first, first).astype(float) @ np.vecdot(second, second)
        return products, [first.shape[1], second.shape[1]], np.square(first.T @ second, dtype=float).sum() - with_itself

    sums, counts, squares, n_squares = np.zeros((2, len(pairs))), np.zeros(2), 0.0, 0
    with progress("Relatedness") as update:
        for done, (products, sizes, block_squares) in enumerate(map_in_order(of_blocks, range(n_blocks), threads), 1):
            sums += products
            counts += sizes
            squares, n_squares = squares + block_squares, n_squares + sizes[0] * sizes[1]
            update(done, n_blocks)
    relatedness, n = sums.sum(axis=0) / counts.sum(), len(basis)
    close = relatedness > MIN_RELATEDNESS
    paired_squares = 2 * (sums[0, close] @ sums[1, close]) / counts.prod()
    return Relatives(pairs[close], relatedness[close], float(paired_squares / n), float(squares / n_squares / n))


def _divide(half: Genotypes, threads: int) -> Iterator[Genotypes]:
    """Give the variants that pick the candidates, and then others that measure their relatedness."""
    even, odd = (half.take_variants(np.arange(first, half.n_variants, 2)) for first in range(2))
    commonest = np.argsort(-odd.variant_stats(threads).variance, kind="stable")[: SKETCH_VARIANTS // 2]
    yield odd.take_variants(np.sort(commonest))
    yield even.take_variants(evenly_spaced(even.variants, _MEASURING_VARIANTS))


def find_relatives(halves: Sequence[Genotypes], basis: Floats, randomness: SampleRandomness, threads: int) -> Relatives:
    """Find nearly all relatives to the second degree, and many of the third, from common variants."""
    picking, measuring = zip(*(_divide(half, threads) for half in halves), strict=True)
    single = basis.astype(np.float32)
    return _measure(measuring, _candidates(picking, single, randomness, threads), single, threads)
