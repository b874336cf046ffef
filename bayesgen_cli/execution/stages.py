"""A long run as three stages: prepare, run independent units, and combine their outcomes.

A method's `plan_...` function does the preparation and returns `Stages`. The caller then decides where the units run:
all in this process, or some in each shard. The same `combine` gets the same outcomes either way, so the result cannot
depend on that choice.

An outcome must be plain data, so that a shard can save it: arrays, polars tables, numbers, text and None, and tuples,
lists, dicts and this package's dataclasses and named tuples of those.
"""

import random
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import accumulate, groupby, islice
from typing import Any, Generic, ParamSpec, TypeVar

from bayesgen_cli.base.threads import map_in_order

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Value = TypeVar("Value")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Cost:
    """The time and memory that work is expected to take, for `check --estimate`."""

    seconds: float = 0.0
    megabytes: float = 0.0
    """Memory beyond the most that the process has used by the end of the estimate."""
    assumed: Mapping[str, int] = field(default_factory=dict)
    """Counts that cannot be known beforehand, by the names under which they are shown, such as `iterations_assumed`."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.megabytes + other.megabytes, {**self.assumed, **other.assumed})


@dataclass(frozen=True)
class Stages(Generic[Value]):
    """Work that has been prepared, and is divided into units that can run in any order and on any machine."""

    unit_name: str
    """What the units are, in the plural, such as "chains" or "loci"."""
    n_units: int
    run_units: Callable[[Sequence[int]], Iterable[Any]]
    """Gives the outcomes of the units with these rising numbers, in order."""
    combine: Callable[[Iterator[Any]], Value]
    """Makes the value from the outcomes of all the units, which arrive in order and one at a time."""
    estimator: Callable[[float], Cost] | None = None
    """Estimates the cost of the units in about so many seconds, where timing a few whole units would take too long."""
    combining_cost: Cost = Cost()
    """The expected cost of `combine`, where it is not small."""

    def run(self) -> Value:
        """Run every unit in this process, and combine the outcomes."""
        return self.combine(iter(self.run_units(range(self.n_units))))

    def then(self, finish: Callable[[Value], Other]) -> "Stages[Other]":
        """Give the same work, with `finish` applied to the combined value."""
        stages: Stages[Any] = replace(self, combine=lambda outcomes: finish(self.combine(outcomes)))  # type: ignore[arg-type,return-value]
        return stages

    def estimate(self, budget_seconds: float, threads: int) -> Cost:
        """Estimate the cost of the units and of combining them, spending about `budget_seconds` on that."""
        if self.estimator is not None:
            return self.estimator(budget_seconds) + self.combining_cost
        began, times = time.perf_counter(), list[float]()
        for number in random.Random(0).sample(range(self.n_units), self.n_units):
            start = time.perf_counter()
            list(self.run_units([number]))
            times.append(time.perf_counter() - start)
            if time.perf_counter() - began > budget_seconds and (len(times) > 1 or times[0] > 10 * budget_seconds):
                break
        typical = times[1:] or times or [0.0]  # The first unit also loads the kernels.
        rounds = self.n_units / max(1, min(threads, self.n_units))
        return Cost(rounds * sum(typical) / len(typical)) + self.combining_cost


def run_whole(plan: Callable[Arguments, Stages[Value]]) -> Callable[Arguments, Value]:
    """Turn a function `plan_NAME` into the function `NAME`, which also runs all the stages in this process."""

    @wraps(plan)
    def whole(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        return plan(*arguments, **keywords).run()

    whole.__name__ = whole.__qualname__ = plan.__name__.removeprefix("plan_")
    return whole


def over_items(
    unit_name: str,
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    threads: int,
    combine: Callable[[Iterator[Outcome]], Value],
) -> Stages[Value]:
    """Make a unit of each item. The units of one process are spread over its threads."""
    listed = list(items)
    return Stages(
        unit_name, len(listed), lambda numbers: map_in_order(work, (listed[k] for k in numbers), threads), combine
    )


def single_unit(unit_name: str, work: Callable[[], Value]) -> Stages[Value]:
    """Make one unit of work that cannot be divided. The first shard does it."""
    return Stages(unit_name, 1, lambda numbers: (work() for _ in numbers), lambda outcomes: next(iter(list(outcomes))))


def without_units(work: Callable[[], Value]) -> Stages[Value]:
    """Leave all the work to the last stage. Shards then have nothing to do, and the merge does it."""
    return Stages("units", 0, lambda _: (), lambda _: work())


def joined(parts: Sequence[Stages[Value]]) -> Stages[list[Value]]:
    """Put the units of several pieces of work in one sequence. Each piece is combined from its own outcomes."""
    starts = [0, *accumulate(part.n_units for part in parts)]

    def run_units(numbers: Sequence[int]) -> Iterator[Any]:
        for index, of_part in groupby(numbers, lambda number: bisect_right(starts, number) - 1):
            yield from parts[index].run_units([number - starts[index] for number in of_part])

    def combine(outcomes: Iterator[Any]) -> list[Value]:
        values = []
        for part in parts:
            of_part = islice(outcomes, part.n_units)
            values.append(part.combine(of_part))
            deque(of_part, maxlen=0)  # A piece that stopped early must not leave its outcomes to the next.
        return values

    def estimator(budget_seconds: float) -> Cost:
        return sum((part.estimator(budget_seconds / len(parts)) for part in parts if part.estimator), Cost())

    return Stages(
        next((part.unit_name for part in parts if part.n_units), "units"),
        starts[-1],
        run_units,
        combine,
        estimator if parts and all(part.estimator for part in parts) else None,
        sum((part.combining_cost for part in parts), Cost()),
    )


class Preparation:
    """Costly values that every unit needs, such as a GRM. A subclass saves them for the other shards."""

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        """Give the value called `name`, which must be plain data, as the outcomes of units are."""
        return compute()
