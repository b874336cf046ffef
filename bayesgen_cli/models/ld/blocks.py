"""Cutting chromosomes into blocks with little LD between them.

Cut c lies just before variant c, and its *cost* is the LD that crosses it. Block *bounds* are ascending cuts, and a
`Span` is a start and a stop among the variants. A *strip* is some consecutive rows of the LD matrix's upper triangle.
"""

from itertools import pairwise

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.chromosomes import chromosome_bounds, chromosome_key
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.models.ld.sums import plan_strip_sums
from bayesgen_kernels.arrays import Floats, Ints, Singles

Span = tuple[int, int]

_MIN_R2 = 0.02
"""Only a pair with a larger r² counts against a cut, since the many weak pairs are mostly noise."""
_CHANCE_CHI2 = 16.0
"""Its r² must also exceed this over the panel's size, which is a |z| of 4."""
_WINDOWS_PER_BLOCK = 2.5
"""A typical block is this many LD windows long."""
_MIN_TYPICAL_SIZE = 200
"""A typical block has at least this many variants, however narrow the window."""
_GOOD_CUT_QUANTILE = 0.05
"""This quantile of all cuts' costs is taken as the cost of a good cut."""
_CANDIDATES_PER_BLOCK = 50
"""Only this many cuts are considered within a typical block's length, each the best of its neighbours."""


def bounds_of_intervals(panel: LDPanel, intervals: pl.DataFrame) -> tuple[Ints, list[Span]]:
    """Turn a table of intervals into block bounds, and list the chromosomes that have no interval.

    Both ends of an interval are cuts, so the stretch between two intervals is a block too.
    """
    chromosome_starts, positions = chromosome_bounds(panel.variants), panel.variants["pos"].to_numpy()
    labels = panel.variants[chromosome_starts[:-1]].select("chrom", key=chromosome_key("chrom"))
    keyed = intervals.with_columns(key=chromosome_key("chrom"))
    cuts, without_intervals = [chromosome_starts], []
    for key, (start, stop) in zip(labels["key"], pairwise(chromosome_starts.tolist()), strict=True):
        edges = keyed.filter(pl.col("key") == key).select("start", "stop").to_numpy().ravel()
        cuts.append(start + np.searchsorted(positions[start:stop], edges, "right"))
        without_intervals += [] if edges.size else [(start, stop)]
    if len(without_intervals) == labels.height:
        raise InputError(
            f"--blocks: the blocks are on chromosomes {examples(intervals['chrom'].unique(maintain_order=True))}, and "
            f"{panel.name} has {examples(labels['chrom'])}. Give blocks for these, or leave --blocks out."
        )
    if without_intervals:
        log.info(
            f"{len(without_intervals)} chromosome(s) are not in --blocks, so their blocks are found from the data."
        )
    return np.unique(np.concatenate(cuts)), without_intervals


def cut_costs(panel: LDPanel, threads: int) -> Floats:
    """Return the cost of each cut. Entry c is the sum of r² between the variants before c and the rest."""
    min_r2 = max(_MIN_R2, _CHANCE_CHI2 / panel.n_samples)

    def change_in_cost(_start: int, strip: Singles) -> Floats:
        """Give the change in cost as the cut passes each variant: its r² with later ones less that with earlier."""
        np.square(strip, out=strip)
        strip *= strip > min(min_r2, 0.5)
        change = -strip.sum(axis=0, dtype=float)
        change[: len(strip)] += strip.sum(axis=1, dtype=float)
        return change

    changes = plan_strip_sums(panel, change_in_cost, lambda: np.zeros(panel.n_variants), "Finding blocks", threads)
    # Rounded, so that the last bits of r never choose between two cuts.
    return np.append(0, np.cumsum(changes.run())).round(2)


def best_cuts(costs: Floats, typical_size: int, max_size: int) -> Ints:
    """Choose block bounds, from 0 to the end, by dynamic programming.

    They minimise the sum of the cuts' `costs` and of a penalty on each block's squared size. The penalty balances the
    cost of a good cut at `typical_size`. Blocks have from a quarter of that to `max_size` variants.
    """
    n_variants = costs.size - 1
    # The candidates are the two ends, and the cheapest of each group of consecutive cuts.
    group_size = max(1, typical_size // _CANDIDATES_PER_BLOCK)
    groups = np.pad(costs[1:n_variants], (0, -(n_variants - 1) % group_size), constant_values=np.inf).reshape(
        -1, group_size
    )
    candidates = np.concatenate([[0], 1 + group_size * np.arange(len(groups)) + groups.argmin(axis=1), [n_variants]])
    min_size = min(typical_size // 4, n_variants)
    penalty = (np.quantile(costs, _GOOD_CUT_QUANTILE) + 1) / typical_size**2
    # A block that ends at candidate k may start at those from firsts[k] up to lasts[k].
    firsts = np.searchsorted(candidates, candidates - max_size)
    lasts = np.searchsorted(candidates, candidates - max(min_size, 1), "right")
    best_total, previous = np.full(candidates.size, np.inf), np.zeros(candidates.size, np.int64)
    best_total[0] = 0
    for k in np.flatnonzero(lasts > firsts).tolist():
        before = slice(firsts[k], lasts[k])
        totals = best_total[before] + penalty * (candidates[k] - candidates[before]) ** 2
        best = totals.argmin()
        best_total[k], previous[k] = totals[best] + costs[candidates[k]], firsts[k] + best
    path = [candidates.size - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return candidates[path[::-1]]


def find_blocks(panel: LDPanel, chromosomes: list[Span] | None, largest: int, threads: int) -> Ints:
    """Return the bounds of LD blocks of at most `largest` variants, on the given chromosomes or on all."""
    costs, cuts = cut_costs(panel, threads), []
    for start, stop in chromosomes or pairwise(chromosome_bounds(panel.variants)):
        window = np.median(panel.window_ends[start:stop] - np.arange(start, stop))
        typical = max(1, min(max(int(_WINDOWS_PER_BLOCK * window), _MIN_TYPICAL_SIZE), largest // 2))
        cuts.append(start + best_cuts(costs[start : stop + 1], typical, largest))
    return np.concatenate(cuts)
