"""The substitution history of every site, and the Gibbs sweeps that redraw it.

Units of consecutive sites are swept in parallel. The two sites between units are held fixed meanwhile, and redrawn
afterwards. Each site's random numbers come from the sweep's key and its own index, so threads change nothing.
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
from bayesgen_kernels.substitution.pieces import MOST_EVENTS, tabulate
from bayesgen_kernels.substitution.sweep import DONE, NO_ROOM, new_scratch, sweep
from bayesgen_kernels.substitution.tally import SegmentStatistics, SufficientStatistics, tally, tally_unchanged
from bayesgen_kernels.variates import new_key

_SMALLEST_UNIT, _MOST_UNITS = 8192, 32
_SHORTEST_SEGMENT, _MOST_SEGMENTS = 32, 4096
_NO_NODES, _NOTHING_SEEN = np.empty(0, np.int64), np.empty((0, 0, 3), np.uint32)
_NO_PARTS = SegmentStatistics(0, np.empty(0), np.empty(0), np.empty((0, 0)))


class DivergedError(Exception):
    """The rates are too high for any history to be drawn."""


def _power_of_two(size: int, parts: int, least: int) -> int:
    """Give the power of two, at least `least`, that divides `size` into at most so many `parts`."""
    return max(least, 1 << (size // parts).bit_length())


def _generators(table: Floats, contexts: Ints) -> Floats:
    """Give the 4 x 4 generator of a site's conditional process in each context of four neighbours.

    Off the diagonal are its own rates. On it is minus the total rate of the three sites whose rates its state affects,
    plus a constant that makes every entry non-negative.
    """
    far_left, left, right, far_right = (digit[:, None] for digit in np.unravel_index(contexts, (5,) * 4))
    own, exits = np.arange(4), table.sum(axis=1).reshape(5, 5, 5)
    leaving = exits[far_left, left, own] + exits[left, own, right] + exits[own, right, far_right]
    generators = table[25 * left + 5 * own + right]
    generators[:, own, own] = leaving.max(axis=1, keepdims=True) - leaving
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
        starts = np.arange(0, size - REACH, _power_of_two(size, _MOST_UNITS, _SMALLEST_UNIT))
        self.units = np.column_stack([starts.clip(REACH), [*starts[1:], size - REACH]])
        self.threads, self.segment = min(threads, starts.size), _power_of_two(size, _MOST_SEGMENTS, _SHORTEST_SEGMENT)
        self.segments = -(-size // self.segment)
        end = np.array([[0, fields.NO_BRANCH, 0, 0]], np.int32)
        spare = np.zeros((starts.size, 8), np.int64)  # A cache line each.
        self.history = History(layout.states.copy(), np.zeros(size, np.int32), end, np.zeros(1), spare)
        self._make_room()
        # Generators that agree at arbitrary values of the factors agree at all.
        arbitrary = np.random.default_rng(0).random(len(model.rates.factors))
        generators = _generators(model.rates.table(arbitrary), np.arange(CONTEXTS)).reshape(CONTEXTS, -1)
        _, self._examples, self._classes = np.unique(generators.round(10), True, True, axis=0)
        self._plain = self._zeros()
        tally_unchanged(layout.sites, self.history, self._plain, _NO_PARTS)

    def state(self, prefix: str = "") -> State:
        return super().state(prefix) | {prefix + name: array for name, array in self.history._asdict().items()}

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        super().restore(saved, prefix)
        self.history = History(*(saved[prefix + name] for name in History._fields))
        self._make_room()

    def _zeros(self) -> SufficientStatistics:
        """Make sufficient statistics that are all zero, to be added to."""
        branches = len(self.model.groups)
        return SufficientStatistics(
            np.zeros((branches, len(self.model.rates.design))), np.zeros((branches, TRIPLETS)), np.zeros(PAIRS)
        )

    def _make_room(self) -> None:
        """Allocate each unit's work arrays at the current capacity."""
        self._scratch = [new_scratch(self.layout.states.shape[1], self.room) for _ in self.units]

    def _add_spare_jumps(self, units: list[int]) -> None:
        """Enlarge the pool of substitution records, and add the new ones to these units' free lists."""
        history = self.history
        first, each = history.times.size, 256 + self.room + history.times.size // (2 * len(self.units))
        jumps = np.pad(history.jumps, ((0, each * len(units)), (0, 0)))
        jumps[first:, NEXT] = np.arange(first + 1, len(jumps) + 1)
        for start, unit in zip(range(first, len(jumps), each), units, strict=True):
            jumps[start + each - 1, NEXT], history.spare[unit, FIRST] = history.spare[unit, FIRST], start
            history.spare[unit, COUNT] += each
        self.history = history._replace(jumps=jumps, times=np.pad(history.times, (0, each * len(units))))

    def use(self, theta: Floats) -> None:
        """Set the parameters, and tabulate the transition probabilities that the next sweeps need."""
        model = self.model
        table, lengths, root = model.rates.table(theta[model.factors]), model.lengths(theta), np.ones((5, 5))
        generators, root[:, :4] = _generators(table, self._examples), model.root(theta)
        if not generators.sum(axis=2).max() * lengths.max() < MOST_EVENTS:
            raise DivergedError
        whole, p_no_jump = np.empty((lengths.size, len(generators), 5, 4)), np.zeros(self.layout.n_kinds)
        self.process = Process(table, lengths, root, self._classes.ravel(), generators, whole, p_no_jump)
        tabulate(self.process)

    def _update(self, spans: list[Ints], key: int) -> None:
        """Redraw the sites of each unit's spans in parallel, enlarging the arrays whenever a unit runs out."""

        def work(unit: int) -> int:
            return sweep(self.layout.sites, self.history, self.process, self._scratch[unit], key, spans[unit], unit)

        waiting = list(range(len(spans)))
        while waiting:
            outcomes = list(map_in_order(work, waiting, min(self.threads, len(waiting))))
            waiting = [unit for unit, outcome in zip(waiting, outcomes, strict=True) if outcome != DONE]
            if NO_ROOM in outcomes:
                self.room *= 2
                self._make_room()
            elif waiting:
                self._add_spare_jumps(waiting)

    def sweep(self, times: int = 1) -> None:
        """Redraw every site's history, so many `times`."""
        for _ in range(times):
            key, insides, joins = new_key(self.rng), self.units.copy(), self.units[1:, :1] + [-REACH, 0]
            insides[:-1, 1] -= REACH
            self._update(list(insides[:, None]), key)
            if joins.size:
                self._update([joins], key)
            self.after_sweep()

    def new_parts(self) -> SegmentStatistics:
        """Allocate statistics by segment, for `tally` to fill."""
        width = sum(self._plain.jumps.shape) + TRIPLETS + PAIRS
        exits = self.process.rates.sum(axis=1)
        return SegmentStatistics(
            self.segment.bit_length() - 1, self.process.lengths, exits, np.zeros((self.segments, width))
        )

    def tally(
        self, parts: SegmentStatistics = _NO_PARTS, nodes: Ints = _NO_NODES, seen: Any = _NOTHING_SEEN
    ) -> SufficientStatistics:
        """Give the present history's sufficient statistics, adding to `parts` and `seen` if those are given."""

        def work(span: list[int]) -> SufficientStatistics:
            sums = self._zeros()
            tally(self.layout.sites, self.history, self.model.rates.types, sums, parts, nodes, seen, span[0], span[1])
            return sums

        return add_up([self._plain, *map_in_order(work, self.units.tolist(), self.threads)])


def add_up(many: list[SufficientStatistics], weight: float = 1.0) -> SufficientStatistics:
    """Add sufficient statistics, and multiply them by `weight`."""
    return SufficientStatistics(*(weight * sum(arrays[1:], arrays[0]) for arrays in zip(*many, strict=True)))
