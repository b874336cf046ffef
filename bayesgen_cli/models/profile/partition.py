"""A representative partition, and how often subjects share a cluster, found without a matrix of all pairs.

A *cluster* belongs to one posterior draw, and a *group* to the representative partition.

A partition is an array with each subject's number, as in a draw's `labels`. The *posterior similarity matrix* holds the
probability that each two subjects share a cluster.
"""

from collections.abc import Sequence

import numpy as np

from bayesgen_cli.models.profile.chain import PartitionDraw
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.profile.clusters import cross_tabulate

_CANDIDATES = 32
"""The draws that are tried as the representative partition."""
_SCORING_DRAWS = 64
"""The draws that stand for the posterior similarity matrix in scoring them."""
_ROUNDS = 3
"""The rounds of moving each subject to its most probable group."""


def evenly_spaced(draws: Sequence[PartitionDraw], max_draws: int) -> Sequence[PartitionDraw]:
    """Take at most so many evenly spaced draws."""
    return draws[:: -(-len(draws) // max_draws)]


def contingency_table(first: Bytes, second: Bytes) -> Floats:
    """Give the contingency table of two partitions."""
    return cross_tabulate(first, second, int(first.max()) + 1, int(second.max()) + 1)


def adjusted_rand(first: Bytes, second: Bytes) -> float:
    """Give the adjusted Rand index (Hubert and Arabie 1985): 1 for equal partitions, and 0 on average by chance.

    It counts the pairs of subjects that are together in both partitions. With E that count's expectation by chance, the
    index is (count - E) / (mean of the two partitions' own counts of pairs - E).
    """
    table = contingency_table(first, second)
    pairs_in_both, pairs_in_first, pairs_in_second = (
        np.sum(part * (part - 1)) for part in (table, table.sum(axis=1), table.sum(axis=0))
    )
    expected = pairs_in_first * pairs_in_second / (first.size * (first.size - 1.0))
    return (
        1.0
        if pairs_in_both == pairs_in_first == pairs_in_second
        else float((pairs_in_both - expected) / ((pairs_in_first + pairs_in_second) / 2 - expected))
    )


def _nearest(draws: Sequence[PartitionDraw]) -> Bytes:
    """Find the draw that is closest in squared error to the posterior similarity matrix (Dahl 2006)."""

    def loss(labels: Bytes) -> float:
        """Give the squared error, less a constant: the pairs together here, less twice those together in a draw too."""
        shared = np.mean(
            [
                (contingency_table(labels, other_draw.labels) ** 2).sum()
                for other_draw in evenly_spaced(draws, _SCORING_DRAWS)
            ]
        )
        return float((np.bincount(labels) ** 2).sum() - 2 * shared)

    return min((draw.labels for draw in evenly_spaced(draws[::-1], _CANDIDATES)), key=loss)


def _votes(groups: Bytes, draws: Sequence[PartitionDraw]) -> Floats:
    """Give subjects by groups: the fraction of draws in which the subject's cluster is most like that group."""
    votes = np.zeros((groups.size, int(groups.max()) + 1), np.float32)
    sizes = np.bincount(groups)
    row_starts = np.arange(groups.size) * sizes.size
    for draw in draws:
        # A cluster is most like the group with the largest cosine between their indicators: overlap² / the group's
        # size.
        closest = (contingency_table(draw.labels, groups) ** 2 / np.maximum(sizes, 1)).argmax(axis=1)
        votes.ravel()[row_starts + closest.take(draw.labels)] += 1
    return votes / len(draws)


def representative(draws: Sequence[PartitionDraw]) -> tuple[Bytes, Floats]:
    """Give each subject's group in the representative partition, from 0 for the largest, and its probability.

    Any one draw places the uncertain subjects at random, so all are then moved to where most draws put them.
    """
    groups = _nearest(draws)
    for round_number in range(_ROUNDS):
        votes = _votes(groups, draws if round_number == _ROUNDS - 1 else evenly_spaced(draws, 2 * _SCORING_DRAWS))
        groups = votes.argmax(axis=1).astype(np.uint8)
    ranks = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))
    return ranks[groups].astype(np.uint8), votes.max(axis=1).astype(np.float64)


def pair_similarity(draws: Sequence[PartitionDraw]) -> Floats:
    """Give the posterior probability that each pair of subjects share a cluster, as an upper triangle."""
    together = np.zeros((draws[0].labels.size,) * 2, np.uint16)
    for draw in draws:
        together += draw.labels[:, None] == draw.labels
    return together[np.triu_indices(len(together), 1)] / len(draws)
