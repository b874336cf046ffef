"""Founder haplotypes from a changing genealogy, and samples that are mosaics of them.

Random numbers are hashes of a key and a counter, so any row can be made alone, in any order.
"""

import numpy as np

from bayesgen_kernels.arrays import Bytes, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.variates import bits

FOUNDERS = 256
_MIN_CARRIERS = 3
"""The fewest founders that carry an allele: like an array, the panel leaves out the rarest variants."""
WINDOW = 32
"""A mosaic changes founder only between runs of this many variants."""
_SHORTEST_SEGMENT = 2
_SEGMENT_SPREAD = 16
"""A haplotype's segments are `_SHORTEST_SEGMENT` windows long, plus a uniform number of windows under this."""


@jit
def _hash(key: np.uint64, counter: int) -> np.uint64:
    """Give output number `counter` of the SplitMix64 generator that starts at `key`."""
    return bits(key, counter + 1)


@jit
def _uniform(key: np.uint64, counter: int) -> float:
    """Draw a uniform variate strictly between 0 and 1."""
    return (float(_hash(key, counter) >> np.uint64(12)) + 0.5) / 2.0**52


@jit
def fill_founders(key: np.uint64, swaps: Ints, carriers: Bytes) -> None:
    """Set bit f of `carriers[j]` (zero on entry) where founder f has variant j's derived allele.

    A coalescent tree is a random order of the leaves, with the gaps between them ranked by age at random. While it has
    k lineages, they are the runs between its k - 1 oldest gaps, and their total length goes as 1 / (k - 1). Variant j
    is a mutation on that tree, after `swaps[j]` exchanges of two leaves and of two gaps, which stand for recombination.
    """
    leaves, ranks = np.empty(FOUNDERS, np.int64), np.empty(FOUNDERS + 1, np.int64)
    for leaf in range(FOUNDERS):
        leaves[leaf] = ranks[leaf] = leaf
    ranks[FOUNDERS] = 0  # The gap before leaf i is ranks[i]; both ends are older than any other.
    counter = 0
    for j in range(swaps.size):
        for _ in range(swaps[j]):
            a = int(_uniform(key, counter) * FOUNDERS)
            b = int(_uniform(key, counter + 1) * FOUNDERS)
            leaves[a], leaves[b] = leaves[b], leaves[a]
            a = int(_uniform(key, counter + 2) * (FOUNDERS - 1))
            b = int(_uniform(key, counter + 3) * (FOUNDERS - 1))
            ranks[a + 1], ranks[b + 1] = ranks[b + 1], ranks[a + 1]
            counter += 4
        first = last = 0
        while not _MIN_CARRIERS <= last - first <= FOUNDERS - _MIN_CARRIERS:
            # Draw the number of lineages in proportion to their total length, then one of them, and find its leaves.
            n_cuts = int(FOUNDERS ** _uniform(key, counter))
            lineage = int(_uniform(key, counter + 1) * (n_cuts + 1))
            counter += 2
            last = 0
            for _ in range(lineage + 1):
                first, last = last, last + 1
                while ranks[last] > n_cuts:
                    last += 1
        for position in range(first, last):
            carriers[j, leaves[position] >> 3] |= 1 << (leaves[position] & 7)


@jit
def _choose_founders(key: np.uint64, window: int, founders: Bytes) -> None:
    """Give each haplotype's founder in a window. Each has segments of its own length and phase."""
    for haplotype in range(founders.size):
        haplotype_key = _hash(key, haplotype)
        length = _SHORTEST_SEGMENT + int(_uniform(haplotype_key, 0) * _SEGMENT_SPREAD)
        segment = int(window / length + _uniform(haplotype_key, 1))
        founders[haplotype] = _hash(haplotype_key, 2 + segment) & np.uint64(FOUNDERS - 1)


@jit
def fill_rows(
    key: np.uint64, carriers: Bytes, chromosomes: Ints, variants: Ints, n_samples: int, missing_rate: float, rows: Bytes
) -> None:
    """Write the 2-bit calls of `variants`, counting the derived allele. Ascending runs are the quickest."""
    founders, alleles = np.empty(8 * rows.shape[1], np.uint8), np.empty(FOUNDERS, np.uint8)
    chromosome = window = -1
    for row in range(variants.size):
        j = variants[row]
        if chromosomes[j] != chromosome or j // WINDOW != window:
            chromosome, window = chromosomes[j], j // WINDOW
            _choose_founders(_hash(key, 2 * chromosome), window, founders)
        for founder in range(FOUNDERS):
            alleles[founder] = (carriers[j, founder >> 3] >> (founder & 7)) & 1
        for byte in range(rows.shape[1]):
            either = both = 0
            for slot in range(4):
                first = alleles[founders[8 * byte + 2 * slot]]
                second = alleles[founders[8 * byte + 2 * slot + 1]]
                either |= (first | second) << (2 * slot)
                both |= (first & second) << (2 * slot)
            rows[row, byte] = ~(either | both << 1)  # PLINK codes 0, 1 and 2 copies as 11, 10 and 00.
        if n_samples & 3:
            rows[row, -1] &= (1 << (2 * (n_samples & 3))) - 1

        # The distance to the next missing call is geometric.
        variant_key = _hash(key, 2 * j + 1)
        sample, counter = -1, 0
        while missing_rate > 0:
            sample += 1 + int(min(np.log(_uniform(variant_key, counter)) / np.log1p(-missing_rate), float(n_samples)))
            counter += 1
            if sample >= n_samples:
                break
            shift = 2 * (sample & 3)
            rows[row, sample >> 2] = (rows[row, sample >> 2] & ~(3 << shift)) | (1 << shift)
