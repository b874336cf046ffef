"""Finding groups of samples with the same genotypes, up to genotyping error, in time that grows as the samples do.

A few hundred informative variants are packed into bit `planes`. Hashing them gives candidate pairs, whose distances are
then measured. A pair's *relative distance* is its mean squared difference in allele count, over that of a random pair.
`by_id` lists the samples in the order of their IDs, so that no result depends on the order of the file.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_kernels.arrays import Bools, Floats, Ints
from bayesgen_kernels.genotypes.rows import unpack_centred

_MAX_INDIVIDUAL_DISTANCE = 0.1
"""Duplicates are within this squared distance, relative to that between random samples. That is KING kinship 0.45."""
_MAX_LINE_DISTANCE = 0.03
"""Distinct inbred lines can be nearer than that, so replicates of a line must be within this."""
_MAX_INBRED_HETEROZYGOSITY = 0.5
"""Samples count as inbred if their heterozygosity is at most this share of what random mating would give."""
_MIN_EFFECTIVE_MARKERS = 30
"""Equal genotypes identify an individual only if LD leaves the equivalent of this many independent markers."""
_CANDIDATE_VARIANTS = 4096
"""This many evenly spaced variants are candidates for comparing samples."""
_COMPARED_VARIANTS = 512
"""Of those, this many of the most informative are compared, which keeps the search quick."""
_MIN_SHARED_CALLS = 64
"""A pair with fewer calls in common could agree by chance, and is not judged."""
_BANDS = 48
"""Samples are hashed on this many bands of variants. A pair is examined if it agrees on any one."""
_CHANCE_OF_COLLISION = 0.02
"""A band is long enough that a sample matches some unrelated one with about this probability."""
_SAMPLES_TO_DESCRIBE = 1000
"""Heterozygosity, LD and the typical difference between samples are estimated from about this many."""
_PAIRS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Duplicates:
    """The groups of samples that have the same genotypes."""

    group: Ints
    """A label for each sample, which only its duplicates share."""
    by_id: Ints
    """The samples, in the order of their IDs."""
    identifies_individuals: bool = False
    """Whether equal genotypes mean one individual. They do not in inbred lines, or within one short region."""

    def repeats(self, among: Ints, labels: Ints | None = None) -> tuple[Ints, Ints]:
        """Return those `among` that share a group (or one of `labels`) with an earlier ID, and each group's first."""
        ordered = self.by_id[np.isin(self.by_id, among)]
        ordered_labels = (self.group if labels is None else labels)[ordered]
        _, first_positions, label_index = np.unique(ordered_labels, return_index=True, return_inverse=True)
        firsts = ordered[first_positions[label_index]]
        return ordered[firsts != ordered], firsts[firsts != ordered]

    def distinct(self, among: Ints) -> Bools:
        """Mark one sample of each group, for each of `among`."""
        return ~np.isin(among, self.repeats(among)[0])


def _groups(pairs: Ints, n_samples: int) -> Ints:
    """Label each connected set of samples by its lowest member."""
    labels = np.arange(n_samples)
    while np.ptp(ends := labels[pairs], axis=1).any():
        # Point the higher label of each pair at the lower, and then follow those pointers one step.
        np.minimum.at(labels, ends.max(axis=1), ends.min(axis=1))
        labels = labels[labels]
    return labels


def _counts(genotypes: Genotypes, index: Ints) -> np.ndarray:
    """Return rounded allele counts as variants by samples, with 3 for a missing call."""
    counts = np.empty((index.size, genotypes.n_samples), np.float32)
    unpack_centred(genotypes.read_rows(index), genotypes.dosages, np.zeros(index.size), 3.0, counts)
    return np.rint(counts, out=counts).astype(np.uint8)


def _informative(genotypes: Genotypes) -> tuple[Genotypes, Floats]:
    """Return common, well-called variants from all over the genome, and the variances of their allele counts."""
    candidates = genotypes.take_variants(evenly_spaced(genotypes.variants, _CANDIDATE_VARIANTS))
    stats = candidates.variant_stats(1)
    variance = np.nan_to_num(stats.variance)
    # The high power of the call rate strongly favours variants with few missing calls.
    informativeness = (variance * (stats.called / genotypes.n_samples) ** 8).round(9)
    best = np.sort(
        np.argsort(-informativeness, kind="stable")[: min(_COMPARED_VARIANTS, np.count_nonzero(informativeness))]
    )
    return candidates.take_variants(best), variance[best]


def _bit_planes(markers: Genotypes) -> np.ndarray:
    """Return 3 by words by samples: a bit for each variant that has one copy or more, two copies, and a call."""
    planes = np.zeros((3, -(-markers.n_variants // 64), markers.n_samples, 8), np.uint8)
    for first in range(0, markers.n_variants, 8):
        counts = _counts(markers, np.arange(first, min(first + 8, markers.n_variants)))
        bits = (1 << np.arange(len(counts), dtype=np.uint8))[:, None]
        for plane, marked in zip(planes, (counts >= 1, counts == 2, counts < 3), strict=True):
            plane[first // 64, :, first // 8 % 8] = np.bitwise_or.reduce(marked.view(np.uint8) * bits)
    return planes.view("<u8")[..., 0]


def _candidates(planes: np.ndarray, n_markers: int, by_id: Ints) -> Ints:
    """Return pairs whose calls agree throughout one of some random bands of variants (locality-sensitive hashing).

    A band is just long enough that unrelated samples seldom agree, while duplicates often do despite errors and missing
    calls.
    """
    n, generator = by_id.size, np.random.default_rng(0)
    first, second = (planes[:2, :, by_id[generator.integers(n, size=_SAMPLES_TO_DESCRIBE)]] for _ in range(2))
    # Random pairs differ at this share of variants, so agree throughout a band with probability (1 - it)^length.
    differing = np.bitwise_count(np.bitwise_or(*(first ^ second))).sum(axis=0).mean() / n_markers
    length = min(int(np.log(_CHANCE_OF_COLLISION / n) / np.log1p(-max(differing, 1e-6))) + 1, n_markers // 4)
    multipliers = generator.integers(1, 2**63, planes.shape[:2], np.uint64) | np.uint64(1)
    pair_codes = []
    # A sample's key is a hash of its calls in the band. The low bits hold the sample's rank by ID, so that one plain
    # sort lines up each set of equal keys.
    ranks, shift = np.argsort(by_id).astype(np.uint64), np.uint64(n.bit_length())
    for _ in range(_BANDS):
        band, keys = generator.choice(n_markers, length, replace=False), np.zeros(n, np.uint64)
        for word in np.unique(band // 64):
            mask = np.bitwise_or.reduce(np.uint64(1) << (band[band // 64 == word] % 64).astype(np.uint64))
            for plane in range(2):
                keys ^= planes[plane, word] & mask
                keys *= multipliers[plane, word]
                keys ^= keys >> np.uint64(32)
        keys = np.sort(keys << shift | ranks)
        same = np.flatnonzero((keys[1:] ^ keys[:-1]) >> shift == 0)
        first, second = by_id[np.array([keys[same], keys[same + 1]]) % (np.uint64(1) << shift)]
        pair_codes.append(first * n + second)
    return np.column_stack(np.divmod(np.unique(np.concatenate(pair_codes)), n))


def _distances(planes: np.ndarray, pairs: Ints) -> Floats:
    """Return the mean squared difference of allele counts over shared calls, or infinity if there are too few."""
    first, second = planes[..., pairs[:, 0]], planes[..., pairs[:, 1]]
    called = first[2] & second[2]
    # Counts that differ by 1 differ in one plane, and opposite homozygotes in both, which makes a square of 4.
    low, high = (first[:2] ^ second[:2]) & called
    differ, opposite, shared = (np.bitwise_count(bits).sum(axis=0) for bits in (low | high, low & high, called))
    return np.where(shared >= _MIN_SHARED_CALLS, (differ + 3 * opposite) / np.maximum(shared, 1), np.inf)


def _identifies_individuals(markers: Genotypes, samples: Ints) -> bool:
    """Tell whether the samples are outbred, and the markers' LD leaves enough independent ones."""
    samples = np.sort(samples[:: -(-samples.size // _SAMPLES_TO_DESCRIBE)])
    counts = np.ma.masked_equal(_counts(markers.take_samples(samples), np.arange(markers.n_variants)), 3)
    mean = counts.mean(axis=1).filled(0)
    if (counts == 1).mean() <= _MAX_INBRED_HETEROZYGOSITY * np.mean(mean * (1 - mean / 2)):
        return False
    centred = (counts - mean[:, None]).filled(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=1), 1e-9)[:, None]
    # The mean r² between markers, less what chance gives, is 1 over the effective number of markers.
    return bool(np.mean((centred @ centred.T) ** 2) - 1 / samples.size < 1 / _MIN_EFFECTIVE_MARKERS)


def _near_by_hashing(markers: Genotypes, variance: Floats, by_id: Ints) -> tuple[Ints, Floats]:
    """Return pairs that may be duplicates, and their relative distances."""
    if variance.size < _MIN_SHARED_CALLS:
        return np.empty((0, 2), np.int64), np.empty(0)
    planes = _bit_planes(markers)
    pairs = _candidates(planes, variance.size, by_id)
    batches = np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
    return pairs, np.concatenate([_distances(planes, batch) for batch in batches]) / (2 * variance.mean())


def _near_in_matrix(kinship: Kinship) -> tuple[Ints, Floats]:
    """Return each sample with its nearest earlier one, and their relative distances.

    In a kinship matrix K, the squared distance of two samples is K_ii + K_jj - 2 K_ij. `kinship.rows` has each sample's
    row of it, or a negative number if it has none.
    """
    samples = np.flatnonzero(kinship.rows >= 0)
    rows = kinship.rows[samples]
    pairs = np.zeros((samples.size, 2), np.int64)
    distances, total = [np.inf], 0.0
    diagonal = kinship.matrix.diagonal()[rows]
    for k in range(1, samples.size):
        squares = np.abs(diagonal[k] + diagonal[:k] - 2 * kinship.matrix[rows[k], rows[:k]])
        pairs[k] = samples[k], samples[squares.argmin()]
        total += np.nansum(squares)
        distances.append(squares.min())
    if not 0 < total < np.inf:  # Such a matrix is refused where it is checked.
        return pairs[:0], np.empty(0)
    return pairs, np.array(distances) * samples.size * (samples.size - 1) / (2 * total)


def find_duplicates(genotypes: Genotypes, kinship: Kinship | None = None) -> Duplicates:
    """Find the groups of samples that have the same genotypes.

    A `kinship` that was made elsewhere decides, since the genotypes may then be of one region only.
    """
    by_id = SampleRandomness.of(genotypes.samples, 0).by_id
    markers, variance = _informative(genotypes)
    pairs, distances = _near_by_hashing(markers, variance, by_id) if kinship is None else _near_in_matrix(kinship)
    any_near = bool((distances <= _MAX_INDIVIDUAL_DISTANCE).any() and variance.size)
    individuals = any_near and _identifies_individuals(markers, by_id)
    near = distances <= (_MAX_INDIVIDUAL_DISTANCE if individuals else _MAX_LINE_DISTANCE)
    return Duplicates(_groups(pairs[near], by_id.size), by_id, individuals)
