"""Founder haplotypes from a changing genealogy, and samples that are mosaics of them.

Random numbers are hashes of a key and a counter, so any row can be made alone, in any order.
"""

import numpy as np

from bayesgen_kernels.arrays import Bytes, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.variates import bits

FOUNDERS = 256
RAREST = 3
"""The fewest founders that carry an allele: like an array, the panel leaves out the rarest variants."""
WINDOW = 32
"""A mosaic changes founder only between runs of this many variants."""
_SHORTEST_SEGMENT, _SEGMENT_SPREAD = 2, 16  # In windows.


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
    used = 0
    for j in range(swaps.size):
        for _ in range(swaps[j]):
            a, b = int(_uniform(key, used) * FOUNDERS), int(_uniform(key, used + 1) * FOUNDERS)
            leaves[a], leaves[b] = leaves[b], leaves[a]
            a, b = int(_uniform(key, used + 2) * (FOUNDERS - 1)), int(_uniform(key, used + 3) * (FOUNDERS - 1))
            ranks[a + 1], ranks[b + 1] = ranks[b + 1], ranks[a + 1]
            used += 4
        first = last = 0
        while not RAREST <= last - first <= FOUNDERS - RAREST:
            cuts = int(FOUNDERS ** _uniform(key, used))
            lineage = int(_uniform(key, used + 1) * (cuts + 1))
            used += 2
            last = 0
            for _ in range(lineage + 1):
                first, last = last, last + 1
                while ranks[last] > cuts:
                    last += 1
        for place in range(first, last):
            carriers[j, leaves[place] >> 3] |= 1 << (leaves[place] & 7)


@jit
def _choose_founders(key: np.uint64, window: int, founders: Bytes) -> None:
    """Give each haplotype's founder in a window. Each has segments of its own length and phase."""
    for haplotype in range(founders.size):
        own = _hash(key, haplotype)
        length = _SHORTEST_SEGMENT + int(_uniform(own, 0) * _SEGMENT_SPREAD)
        segment = int(window / length + _uniform(own, 1))
        founders[haplotype] = _hash(own, 2 + segment) & np.uint64(FOUNDERS - 1)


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
                one, other = alleles[founders[8 * byte + 2 * slot]], alleles[founders[8 * byte + 2 * slot + 1]]
                either |= (one | other) << (2 * slot)
                both |= (one & other) << (2 * slot)
            rows[row, byte] = ~(either | both << 1)
        if n_samples & 3:
            rows[row, -1] &= (1 << (2 * (n_samples & 3))) - 1

        # The distance to the next missing call is geometric.
        own, sample, used = _hash(key, 2 * j + 1), -1, 0
        while missing_rate > 0:
            sample += 1 + int(min(np.log(_uniform(own, used)) / np.log1p(-missing_rate), float(n_samples)))
            used += 1
            if sample >= n_samples:
                break
            shift = 2 * (sample & 3)
            rows[row, sample >> 2] = (rows[row, sample >> 2] & ~(3 << shift)) | (1 << shift)
