"""The substitution history of every site, and the Gibbs sweeps that redraw it.

*Chunks* of consecutive sites are swept in parallel. The two sites between chunks are held fixed meanwhile, and redrawn
afterwards. Each site's random numbers come from the sweep's seed and its own index, so threads change nothing. A *jump*
is a substitution, and a *segment* is a short run of sites whose score Louis's formula uses.

A site's *history* is its base at every node and its substitutions on every branch. A state is a base, 0 to 3, or 4 for
an absent site. Rate tables are *triplets* (25 left + 5 base + right) by new base. A *context* here is the four states
around a site, two on each side, as a number in base 5. `History` keeps each site's jumps as a linked list of rows of
`jumps`, and each chunk's unused rows as a free list, whose `FIRST` row and `COUNT` are in `spare`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.inference.state import State, Stateful
from bayesgen_cli.models.substitution.complete import TreeModel
from bayesgen_cli.models.substitution.sites import REACH, SiteLayout
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.substitution import layout as fields
from bayesgen_kernels.substitution.layout import CONTEXTS, COUNT, FIRST, NEXT, PAIRS, TRIPLETS, History, Process
from bayesgen_kernels.substitution.pieces import MAX_EVENTS, tabulate
from bayesgen_kernels.substitution.sweep import DONE, NO_ROOM, new_scratch, sweep
from bayesgen_kernels.substitution.tally import SegmentStatistics, SufficientStatistics, tally, tally_unchanged
from bayesgen_kernels.variates import new_key

# The sizes of chunks and segments depend only on the number of sites, and not on the threads.
_MIN_CHUNK_SITES = 8192
_MAX_CHUNKS = 32
_MIN_SEGMENT_SITES = 32
_MAX_SEGMENTS = 4096
_NO_NODES = np.empty(0, np.int64)
_NO_BASE_COUNTS = np.empty((0, 0, 3), np.uint32)
_NO_SEGMENTS = SegmentStatistics(0, np.empty(0), np.empty(0), np.empty((0, 0)))


class DivergedError(Exception):
    """The rates are too high for any history to be drawn."""


def _power_of_two(size: int, parts: int, minimum: int) -> int:
    """Give the power of two, at least `minimum`, that divides `size` into at most so many `parts`."""
    return max(minimum, 1 << (size // parts).bit_length())


def _generators(table: Floats, contexts: Ints) -> Floats:
    """Give the 4 x 4 generator of a site's conditional process in each context of four neighbours.

    Off the diagonal are its own rates. On it is minus the total rate of the three sites whose rates its state affects,
    plus a constant that makes every entry non-negative.

    The constant multiplies the weight of every history by the same amount, so the draws do not depend on it.
    """
    far_left, left, right, far_right = (digit[:, None] for digit in np.unravel_index(contexts, (5,) * 4))
    base, exit_rates = np.arange(4), table.sum(axis=1).reshape(5, 5, 5)
    total_exit_rate = (
        exit_rates[far_left, left, base] + exit_rates[left, base, right] + exit_rates[base, right, far_right]
    )
    generators = table[25 * left + 5 * base + right]
    generators[:, base, base] = total_exit_rate.max(axis=1, keepdims=True) - total_exit_rate
    return generators


class Sampler(Stateful):
    """A Gibbs sampler of the substitution histories on the whole tree, given the alignment and the parameters.

    `room` is the most substitutions that one site's working arrays can hold, and is doubled when that is too few.
    """

    STATE = ("rng", "room")

    def __init__(self, layout: SiteLayout, model: TreeModel, rng: np.random.Generator, threads: int = 1) -> None:
        self.layout, self.model, self.rng, self.room = layout, model, rng, 16
        self.after_sweep: Callable[[], None] = lambda: None
        size = len(layout.states)
        # A chunk is a row of start and stop. The `REACH` sites at each end of the sequence are padding.
        starts = np.arange(0, size - REACH, _power_of_two(size, _MAX_CHUNKS, _MIN_CHUNK_SITES))
        self.chunks = np.column_stack([starts.clip(REACH), [*starts[1:], size - REACH]])
        self.threads = min(threads, starts.size)
        self.segment = _power_of_two(size, _MAX_SEGMENTS, _MIN_SEGMENT_SITES)
        self.segments = -(-size // self.segment)
        # Row 0 of the jumps is a sentinel that ends every linked list.
        end = np.array([[0, fields.NO_BRANCH, 0, 0]], np.int32)
        spare = np.zeros((starts.size, 8), np.int64)  # A cache line each.
        self.history = History(layout.states.copy(), np.zeros(size, np.int32), end, np.zeros(1), spare)
        self._allocate_scratch()
        # Generators that agree at arbitrary values of the factors agree at all.
        arbitrary = np.random.default_rng(0).random(len(model.rates.factors))
        generators = _generators(model.rates.table(arbitrary), np.arange(CONTEXTS)).reshape(CONTEXTS, -1)
        _, self._examples, self._classes = np.unique(generators.round(10), True, True, axis=0)
        # Most sites never change. They are counted once here, and `tally` counts only the departures from that.
        self._unchanged = self._zeros()
        tally_unchanged(layout.sites, self.history, self._unchanged, _NO_SEGMENTS)

    def state(self, prefix: str = "") -> State:
        return super().state(prefix) | {prefix + name: array for name, array in self.history._asdict().items()}

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        super().restore(saved, prefix)
        self.history = History(*(saved[prefix + name] for name in History._fields))
        self._allocate_scratch()

    def _zeros(self) -> SufficientStatistics:
        """Make sufficient statistics that are all zero, to be added to."""
        branches = len(self.model.groups)
        return SufficientStatistics(
            np.zeros((branches, len(self.model.rates.design))), np.zeros((branches, TRIPLETS)), np.zeros(PAIRS)
        )

    def _allocate_scratch(self) -> None:
        """Allocate each chunk's work arrays at the current capacity."""
        self._scratch = [new_scratch(self.layout.states.shape[1], self.room) for _ in self.chunks]

    def _add_spare_jumps(self, chunks: list[int]) -> None:
        """Enlarge the pool of substitution records, and add the new ones to these chunks' free lists."""
        history = self.history
        first = history.times.size
        per_chunk = 256 + self.room + history.times.size // (2 * len(self.chunks))
        jumps = np.pad(history.jumps, ((0, per_chunk * len(chunks)), (0, 0)))
        # Link each new row to the next, then splice each chunk's run onto the front of its free list.
        jumps[first:, NEXT] = np.arange(first + 1, len(jumps) + 1)
        for start, chunk in zip(range(first, len(jumps), per_chunk), chunks, strict=True):
            jumps[start + per_chunk - 1, NEXT], history.spare[chunk, FIRST] = history.spare[chunk, FIRST], start
            history.spare[chunk, COUNT] += per_chunk
        self.history = history._replace(jumps=jumps, times=np.pad(history.times, (0, per_chunk * len(chunks))))

    def use(self, theta: Floats) -> None:
        """Set the parameters, and tabulate the transition probabilities that the next sweeps need.

        `theta` holds the log parameters. Contexts with the same generator form a class, and `_examples` has one context
        of each.
        """
        model = self.model
        table = model.rates.table(theta[model.factors])
        lengths = model.lengths(theta)
        root = np.ones((5, 5))
        generators = _generators(table, self._examples)
        root[:, :4] = model.root(theta)
        if not generators.sum(axis=2).max() * lengths.max() < MAX_EVENTS:
            raise DivergedError
        branch_transitions = np.empty((lengths.size, len(generators), 5, 4))
        p_no_jump = np.zeros(self.layout.n_kinds)
        self.process = Process(table, lengths, root, self._classes.ravel(), generators, branch_transitions, p_no_jump)
        tabulate(self.process)

    def _update(self, spans: list[Ints], key: int) -> None:
        """Redraw the sites of each chunk's spans in parallel, enlarging the arrays whenever a chunk fills them.

        `spans[chunk]` has rows of start and stop. The kernel advances the starts, so a second call carries on where it
        stopped.
        """

        def work(chunk: int) -> int:
            return sweep(self.layout.sites, self.history, self.process, self._scratch[chunk], key, spans[chunk], chunk)

        waiting = list(range(len(spans)))
        while waiting:
            outcomes = list(map_in_order(work, waiting, min(self.threads, len(waiting))))
            waiting = [chunk for chunk, outcome in zip(waiting, outcomes, strict=True) if outcome != DONE]
            if NO_ROOM in outcomes:
                self.room *= 2
                self._allocate_scratch()
            elif waiting:
                self._add_spare_jumps(waiting)

    def sweep(self, times: int = 1) -> None:
        """Redraw every site's history, so many `times`."""
        for _ in range(times):
            key = new_key(self.rng)
            interiors = self.chunks.copy()
            boundaries = self.chunks[1:, :1] + [-REACH, 0]
            interiors[:-1, 1] -= REACH
            self._update(list(interiors[:, None]), key)
            if boundaries.size:
                self._update([boundaries], key)
            self.after_sweep()

    def new_segment_statistics(self) -> SegmentStatistics:
        """Allocate statistics by segment, for `tally` to fill."""
        width = sum(self._unchanged.jumps.shape) + TRIPLETS + PAIRS
        exits = self.process.rates.sum(axis=1)
        return SegmentStatistics(
            self.segment.bit_length() - 1, self.process.lengths, exits, np.zeros((self.segments, width))
        )

    def tally(
        self, by_segment: SegmentStatistics = _NO_SEGMENTS, nodes: Ints = _NO_NODES, base_counts: Any = _NO_BASE_COUNTS
    ) -> SufficientStatistics:
        """Give the present history's sufficient statistics, and add to any `by_segment` and `base_counts`.

        They are the substitutions of each type and the time in each triplet, by branch, and the root's pairs of
        adjacent bases. `base_counts` counts the bases of the ancestors `nodes` that differ from the site's consensus.
        """

        def work(span: list[int]) -> SufficientStatistics:
            sums = self._zeros()
            tally(
                self.layout.sites,
                self.history,
                self.model.rates.types,
                sums,
                by_segment,
                nodes,
                base_counts,
                span[0],
                span[1],
            )
            return sums

        return add_up([self._unchanged, *map_in_order(work, self.chunks.tolist(), self.threads)])


def add_up(statistics: list[SufficientStatistics], weight: float = 1.0) -> SufficientStatistics:
    """Add sufficient statistics, and multiply them by `weight`."""
    return SufficientStatistics(*(weight * sum(arrays[1:], arrays[0]) for arrays in zip(*statistics, strict=True)))
