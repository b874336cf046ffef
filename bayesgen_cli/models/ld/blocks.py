"""Cutting chromosomes into blocks with little LD between them."""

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

_WEAKEST_R2, _CHANCE_CHI2 = 0.02, 16.0
"""A pair counts against a cut if it passes both."""
_WINDOWS_PER_BLOCK, _SMALLEST_TYPICAL = 2.5, 200
_GOOD_CUTS = 0.05
_CANDIDATES_PER_BLOCK = 50


def bounds_of_intervals(panel: LDPanel, intervals: pl.DataFrame) -> tuple[Ints, list[Span]]:
    """A cut at each end of each interval, so that gaps are blocks too; and the chromosomes that have no interval."""
    chromosomes, positions = chromosome_bounds(panel.variants), panel.variants["pos"].to_numpy()
    labels = panel.variants[chromosomes[:-1]].select("chrom", key=chromosome_key("chrom"))
    keyed = intervals.with_columns(key=chromosome_key("chrom"))
    cuts, unsplit = [chromosomes], []
    for key, (start, stop) in zip(labels["key"], pairwise(chromosomes.tolist()), strict=True):
        edges = keyed.filter(pl.col("key") == key).select("start", "stop").to_numpy().ravel()
        cuts.append(start + np.searchsorted(positions[start:stop], edges, "right"))
        unsplit += [] if edges.size else [(start, stop)]
    if len(unsplit) == labels.height:
        raise InputError(
            f"--blocks: the blocks are on chromosomes {examples(intervals['chrom'].unique(maintain_order=True))}, and "
            f"{panel.name} has {examples(labels['chrom'])}. Give blocks for these, or leave --blocks out."
        )
    if unsplit:
        log.info(f"{len(unsplit)} chromosome(s) are not in --blocks, so their blocks are found from the data.")
    return np.unique(np.concatenate(cuts)), unsplit


def cut_costs(panel: LDPanel, threads: int) -> Floats:
    """Entry c is the r2 between the variants before c and the rest."""
    weakest = max(_WEAKEST_R2, _CHANCE_CHI2 / panel.n_samples)

    def opened_less_closed(_start: int, strip: Singles) -> Floats:
        np.square(strip, out=strip)
        strip *= strip > min(weakest, 0.5)
        change = -strip.sum(axis=0, dtype=float)
        change[: len(strip)] += strip.sum(axis=1, dtype=float)
        return change

    changes = plan_strip_sums(panel, opened_less_closed, lambda: np.zeros(panel.n_variants), "Finding blocks", threads)
    # Rounded, so that the last bits of r never choose between two cuts.
    return np.append(0, np.cumsum(changes.run())).round(2)


def best_cuts(costs: Floats, typical: int, largest: int) -> Ints:
    """From 0 to the end, with the least sum of costs and of a charge on each block's squared size.

    The charge balances the cost of a good cut at the `typical` size.
    """
    size, run = costs.size - 1, max(1, typical // _CANDIDATES_PER_BLOCK)
    runs = np.pad(costs[1:size], (0, -(size - 1) % run), constant_values=np.inf).reshape(-1, run)
    places = np.concatenate([[0], 1 + run * np.arange(len(runs)) + runs.argmin(axis=1), [size]])
    smallest = min(typical // 4, size)
    charge = (np.quantile(costs, _GOOD_CUTS) + 1) / typical**2
    firsts, lasts = (
        np.searchsorted(places, places - largest),
        np.searchsorted(places, places - max(smallest, 1), "right"),
    )
    totals, previous = np.full(places.size, np.inf), np.zeros(places.size, np.int64)
    totals[0] = 0
    for k in np.flatnonzero(lasts > firsts).tolist():
        before = slice(firsts[k], lasts[k])
        options = totals[before] + charge * (places[k] - places[before]) ** 2
        best = options.argmin()
        totals[k], previous[k] = options[best] + costs[places[k]], firsts[k] + best
    path = [places.size - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return places[path[::-1]]


def find_blocks(panel: LDPanel, chromosomes: list[Span] | None, largest: int, threads: int) -> Ints:
    """The bounds of blocks of at most `largest` variants, on the given chromosomes or all."""
    costs, cuts = cut_costs(panel, threads), []
    for start, stop in chromosomes or pairwise(chromosome_bounds(panel.variants)):
        window = np.median(panel.window_ends[start:stop] - np.arange(start, stop))
        typical = max(1, min(max(int(_WINDOWS_PER_BLOCK * window), _SMALLEST_TYPICAL), largest // 2))
        cuts.append(start + best_cuts(costs[start : stop + 1], typical, largest))
    return np.concatenate(cuts)
