"""Running simulations: on threads, within a budget, and with every failure counted.

Work is cut into numbered units with a random stream each. All that is started is also used, so neither the result nor
the number of simulations depends on the threads.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.models.abc.distance import Goal
from bayesgen_cli.models.abc.problem import Model, describe
from bayesgen_cli.models.abc.sample import Sample, join, model_of
from bayesgen_kernels.arrays import Bools, Floats, Ints

Proposal = Callable[[np.random.Generator, int, int], Floats]
"""Latent values, given a generator, the number of rows made before, and the number wanted."""

MOST_LISTED = 1000
_FEWEST_UNITS, _REPEATED = 8, 8
_HOPELESS_AFTER = 1_000_000
_UNITS, _OTHER = 1, 2


def new_seeds(rng: np.random.Generator, count: int) -> Ints:
    return rng.integers(2**63, size=count)


@dataclass
class Failures:
    count: int = 0
    listed: list[tuple[str, str]] = field(default_factory=list)
    """The parameters of the first ones, and the reason."""

    def note(self, model: Model, goal: Goal, parameters: Floats, outputs: Floats, why: Mapping[int, str]) -> Bools:
        """Gives the rows that failed."""
        missing = np.isnan(outputs[:, goal.used])
        failed = np.asarray(missing.any(axis=1))
        self.count += int(failed.sum())
        for row in np.flatnonzero(failed)[: MOST_LISTED - len(self.listed)].tolist():
            reason = why.get(row) or f"the simulator gave no finite {goal.names[goal.used[missing[row].argmax()]]}"
            self.listed.append((describe(model.prior.names, parameters[row]), reason))
        return failed

    def add(self, other: "Failures") -> None:
        self.count += other.count
        self.listed += other.listed[: MOST_LISTED - len(self.listed)]

    def dropped(self) -> pl.DataFrame:
        part = f" (among the first {len(self.listed):,} of {self.count:,})" if self.count > len(self.listed) else ""
        kinds: dict[str, list[str]] = {}
        for parameters, reason in self.listed:
            kinds.setdefault(reason.partition(":")[0], []).append(parameters)
        rows = [dropped_rows("simulation", ids, kind + part) for kind, ids in kinds.items()]
        return pl.concat([nothing_dropped(), *rows])

    def first(self) -> str:
        return "At {}, {}.".format(*self.listed[0]) if self.listed else ""


@dataclass(frozen=True)
class Batch:
    sample: Sample
    """The simulations within the tolerance."""
    simulations: int
    failures: Failures
    ends: Floats
    """The lowest and the highest of each summary."""


@dataclass(frozen=True)
class Batches:
    """A plan of `count` simulations. Running them changes nothing until the engine takes them."""

    engine: "Engine"
    propose: Proposal
    count: int
    size: int
    first_stream: int

    def __len__(self) -> int:
        return -(-self.count // self.size)

    def run(self, numbers: Iterable[int], tolerance: float) -> Iterator[Batch]:
        engine, goal = self.engine, self.engine.goal.within(tolerance)

        def work(number: int) -> Batch:
            stream = np.random.SeedSequence(engine.seed, spawn_key=(_UNITS, self.first_stream + number))
            rng, rows = np.random.default_rng(stream), min(self.size, self.count - number * self.size)
            return engine.simulate(self.propose(rng, number * self.size, rows), new_seeds(rng, rows), goal)

        return map_in_order(work, numbers, engine.threads)


class Engine:
    def __init__(self, models: Sequence[Model], goal: Goal, budget: int, seed: int, threads: int) -> None:
        self.models, self.goal, self.budget, self.seed, self.threads = models, goal, budget, seed, threads
        self.size = max(len(model.prior.drawn) for model in models) + (len(models) > 1)
        self.derived = models[0].simulator.derived
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_OTHER, 0)))
        self.spent = self._units = 0
        self.failures = Failures()
        self.lowest, self.highest = np.full(len(goal.names), np.inf), np.full(len(goal.names), -np.inf)
        """Of each summary, over the simulations that were finished."""
        self._running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the simulators, and stop them on leaving. A nested use shares those already started."""
        if self._running:
            yield
            return
        with ExitStack() as stack:
            for model in self.models:
                stack.enter_context(model.simulator.started(model.prior, self.goal.names, self.threads))
            self._running = True
            stack.callback(setattr, self, "_running", False)
            yield

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def from_prior(self, rng: np.random.Generator, _first: int, count: int) -> Floats:
        return rng.standard_normal((count, self.size))

    def simulate(self, latent: Floats, seeds: Ints, goal: Goal) -> Batch:
        outputs, failures = np.empty((len(latent), len(goal.names) + len(self.derived))), Failures()
        chosen = model_of(latent, len(self.models))
        for number, model in enumerate(self.models):
            rows = chosen == number if len(self.models) > 1 else slice(None)
            if len(parameters := model.prior.transform(latent[rows])):
                outputs[rows], why = model.simulator.run(parameters, seeds[rows], goal)
                failures.note(model, goal, parameters, outputs[rows], why)
        distances = goal.distances(outputs)
        finished = np.ascontiguousarray(outputs[np.isfinite(distances), : len(goal.names)].T)
        ends = np.array([finished.min(axis=1, initial=np.inf), finished.max(axis=1, initial=-np.inf)])
        sample = Sample(latent, outputs, distances, np.ones(len(latent)), seeds)
        return Batch(sample[np.flatnonzero(distances <= goal.limit)], len(latent), failures, ends)

    def batches(self, count: int, propose: Proposal, size: int) -> Batches:
        size = max(1, min(size, *(model.simulator.batch for model in self.models)))
        planned = Batches(self, propose, count, size, self._units)
        self._units += len(planned)
        return planned

    def take(self, batch: Batch) -> Sample:
        self.spent += batch.simulations
        self.failures.add(batch.failures)
        self.lowest, self.highest = np.fmin(self.lowest, batch.ends[0]), np.fmax(self.highest, batch.ends[1])
        return batch.sample

    def stream(self, count: int, propose: Proposal, tolerance: float = np.inf) -> Iterator[Sample]:
        """Those of `count` simulations, or of as many as are left, that come within the tolerance."""
        count = min(count, self.left)
        batches = self.batches(count, propose, -(-count // _FEWEST_UNITS))
        return map(self.take, batches.run(range(len(batches)), tolerance))

    def gather(self, count: int, propose: Proposal, label: str) -> Sample:
        parts, start = [], self.spent
        with progress(label) as update:
            for part in self.stream(count, propose):
                parts.append(part)
                update(self.spent - start, count)
        return join(parts)

    def pilot(self, count: int, scaling: str) -> Sample:
        """Draws from the prior, which also set the summaries' scales."""
        sample = self.gather(count, self.from_prior, "Pilot simulations")
        if len(sample) < 2:
            raise InputError(
                f"{self.failures.count:,} of the first {self.spent:,} simulations failed. {self.failures.first()} "
                "Correct the simulator or the prior."
            )
        self.goal = self.goal.scaled(sample.outputs, scaling)
        distances = self.goal.distances(sample.outputs)
        return Sample(sample.latent, sample.outputs, distances, sample.weights, sample.seeds)

    def repeats_itself(self, pilot: Sample) -> bool:
        """Whether the pilot's first rows come out the same with other seeds, to more digits than chance allows."""
        first = pilot[: min(_REPEATED, -(-self.spent // _FEWEST_UNITS), self.left)]
        values = first.outputs[:, self.goal.used]
        if sum(float(f"{value:.4g}") != value and value % 1 != 0 for value in set(values.flat)) < _REPEATED / 2:
            return False
        batches = self.batches(len(first), lambda _, at, count: first.latent[at : at + count], len(first))
        again = join([*map(self.take, batches.run(range(len(batches)), np.inf))])
        return np.array_equal(again.outputs, first.outputs)

    def collect(
        self, wanted: int, more: Callable[[int], Iterable[Sample]], tolerance: float, begun: Sample, rate: float
    ) -> Sample:
        """Add `more` to `begun` until there are `wanted`, or the budget ends. `rate` guesses the share accepted."""
        parts, found, start = [begun], len(begun), self.spent
        # With nothing from a tenth of a large budget, the whole could not give enough.
        patience = max(_HOPELESS_AFTER, self.left // 10)
        with progress(f"Draws within {tolerance:.4g}") as update:
            while found < wanted and self.left and (found or self.spent - start < patience):
                tried, new = self.spent - start, found - len(begun)
                rate = (new + 1) / tried if tried else 2 * rate  # A guess may be low, and surplus is waste.
                needed = wanted - found
                wave = min((needed + needed**0.5) / rate if rate else wanted, max(4 * tried, 10 * wanted))
                wave = wave if found else min(wave, patience - tried)
                for part in more(int(wave) + 1):
                    parts += [part] if len(part) else []
                    found += len(part)
                    update(min(found, wanted), wanted)
        return join(parts)
