"""Running simulations on threads, within a budget, and with every failure counted.

Work is cut into numbered batches with a random stream each. Every batch that is started is also used, so neither the
result nor the number of simulations depends on the threads. Parameters are handled as *latent* values, which are
independent standard normals under the prior (see `priors`).

A `Model` is a prior, which `transform`s latent values to parameters, and a simulator, which turns those into summary
statistics. The `Criterion` measures the distance of the summaries in its columns `used` from the observed ones, and
accepts it up to `limit`, the tolerance. A `Sample` holds simulations' latent values, outputs, distances, weights and
seeds. A failed simulation has NaN outputs, and one that stopped early, as sure to be rejected, has infinite ones.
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
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.problem import Model, describe
from bayesgen_cli.models.abc.sample import Sample, chosen_models, join
from bayesgen_kernels.arrays import Bools, Floats, Ints

Proposal = Callable[[np.random.Generator, int, int], Floats]
"""A function that proposes rows of latent values, given a generator, the number made before, and the number wanted."""

MAX_LISTED = 1000
"""The most failed simulations that are listed one by one."""
_MIN_BATCHES = 8
"""A stream of simulations is cut into at least this many batches, so that several threads have work."""
_REPEATED = 8
"""This many simulations are repeated to find whether the simulator is deterministic."""
_MIN_BEFORE_GIVING_UP = 1_000_000
"""A search that accepts nothing gives up after at least this many simulations."""
_BATCH_STREAMS, _MAIN_STREAM = 1, 2
"""These spawn keys keep the batches' random streams separate from the engine's own."""


def new_seeds(rng: np.random.Generator, count: int) -> Ints:
    """Draw a seed for each of `count` simulations."""
    return rng.integers(2**63, size=count)


@dataclass
class FailedSimulations:
    """A count of the simulations that gave no finite summary, with the first of them listed."""

    count: int = 0
    listed: list[tuple[str, str]] = field(default_factory=list)
    """The parameters of the first ones, and the reason."""

    def note(
        self, model: Model, criterion: Criterion, parameters: Floats, outputs: Floats, reasons: Mapping[int, str]
    ) -> Bools:
        """Record the failures among these simulations, and give a mask of them. `reasons` is by row."""
        missing = np.isnan(outputs[:, criterion.used])
        failed = np.asarray(missing.any(axis=1))
        self.count += int(failed.sum())
        for row in np.flatnonzero(failed)[: MAX_LISTED - len(self.listed)].tolist():
            reason = (
                reasons.get(row)
                or f"the simulator gave no finite {criterion.names[criterion.used[missing[row].argmax()]]}"
            )
            self.listed.append((describe(model.prior.names, parameters[row]), reason))
        return failed

    def add(self, other: "FailedSimulations") -> None:
        """Add another batch's failures, of which only the first few are kept for the message."""
        self.count += other.count
        self.listed += other.listed[: MAX_LISTED - len(self.listed)]

    def dropped(self) -> pl.DataFrame:
        """List the failures as a table of dropped items."""
        part = f" (among the first {len(self.listed):,} of {self.count:,})" if self.count > len(self.listed) else ""
        kinds: dict[str, list[str]] = {}
        for parameters, reason in self.listed:
            kinds.setdefault(reason.partition(":")[0], []).append(parameters)
        rows = [dropped_rows("simulation", ids, kind + part) for kind, ids in kinds.items()]
        return pl.concat([nothing_dropped(), *rows])

    def first(self) -> str:
        """Describe the first failure in a sentence, if there is one."""
        return "At {}, {}.".format(*self.listed[0]) if self.listed else ""


@dataclass(frozen=True)
class Batch:
    """The outcome of one batch of simulations."""

    sample: Sample
    """The simulations within the tolerance."""
    simulations: int
    failures: FailedSimulations
    ranges: Floats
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
        """Simulate the batches with these numbers, on threads, and yield their outcomes in order."""
        engine, criterion = self.engine, self.engine.criterion.within(tolerance)

        def work(number: int) -> Batch:
            """Propose and simulate one batch, from the random stream of its number."""
            stream = np.random.SeedSequence(engine.seed, spawn_key=(_BATCH_STREAMS, self.first_stream + number))
            rng = np.random.default_rng(stream)
            rows = min(self.size, self.count - number * self.size)
            return engine.simulate(self.propose(rng, number * self.size, rows), new_seeds(rng, rows), criterion)

        return map_in_order(work, numbers, engine.threads)


class Engine:
    """Runs the models' simulators, and keeps count of the budget, the failures and the range of each summary.

    `size` is the number of latent values in a row, whose last picks the model if there are several. `budget` and
    `spent` count simulations.
    """

    def __init__(self, models: Sequence[Model], criterion: Criterion, budget: int, seed: int, threads: int) -> None:
        self.models, self.criterion, self.budget, self.seed, self.threads = models, criterion, budget, seed, threads
        self.size = max(len(model.prior.drawn) for model in models) + (len(models) > 1)
        self.derived = models[0].simulator.derived
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_MAIN_STREAM, 0)))
        self.spent = self._streams_reserved = 0
        self.failures = FailedSimulations()
        self.lowest, self.highest = np.full(len(criterion.names), np.inf), np.full(len(criterion.names), -np.inf)
        """The range of each summary, over the simulations that did not stop early."""
        self._running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the simulators, and stop them on leaving. A nested use shares those already started."""
        if self._running:
            yield
            return
        with ExitStack() as stack:
            for model in self.models:
                stack.enter_context(model.simulator.started(model.prior, self.criterion.names, self.threads))
            self._running = True
            stack.callback(setattr, self, "_running", False)
            yield

    @property
    def left(self) -> int:
        """The simulations that remain in the budget."""
        return self.budget - self.spent

    def from_prior(self, rng: np.random.Generator, _first: int, count: int) -> Floats:
        """Draw latent values from the prior. This is a `Proposal`."""
        return rng.standard_normal((count, self.size))

    def simulate(self, latent: Floats, seeds: Ints, criterion: Criterion) -> Batch:
        """Run one simulation for each row of `latent`, and keep those within the tolerance."""
        outputs = np.empty((len(latent), len(criterion.names) + len(self.derived)))
        failures = FailedSimulations()
        model_numbers = chosen_models(latent, len(self.models))
        for number, model in enumerate(self.models):
            rows = model_numbers == number if len(self.models) > 1 else slice(None)
            if len(parameters := model.prior.transform(latent[rows])):
                outputs[rows], reasons = model.simulator.run(parameters, seeds[rows], criterion)
                failures.note(model, criterion, parameters, outputs[rows], reasons)
        distances = criterion.distances(outputs)
        finished = np.ascontiguousarray(outputs[np.isfinite(distances), : len(criterion.names)].T)
        ranges = np.array([finished.min(axis=1, initial=np.inf), finished.max(axis=1, initial=-np.inf)])
        sample = Sample(latent, outputs, distances, np.ones(len(latent)), seeds)
        return Batch(sample[np.flatnonzero(distances <= criterion.limit)], len(latent), failures, ranges)

    def batches(self, count: int, propose: Proposal, size: int) -> Batches:
        """Plan `count` simulations in batches of at most `size`, and reserve a random stream for each."""
        size = max(1, min(size, *(model.simulator.batch for model in self.models)))
        planned = Batches(self, propose, count, size, self._streams_reserved)
        self._streams_reserved += len(planned)
        return planned

    def take(self, batch: Batch) -> Sample:
        """Charge a batch to the budget, and give its accepted simulations."""
        self.spent += batch.simulations
        self.failures.add(batch.failures)
        self.lowest, self.highest = np.fmin(self.lowest, batch.ranges[0]), np.fmax(self.highest, batch.ranges[1])
        return batch.sample

    def stream(self, count: int, propose: Proposal, tolerance: float = np.inf) -> Iterator[Sample]:
        """Run `count` simulations, or as many as the budget allows, and yield those within the tolerance."""
        count = min(count, self.left)
        batches = self.batches(count, propose, -(-count // _MIN_BATCHES))
        return map(self.take, batches.run(range(len(batches)), tolerance))

    def gather(self, count: int, propose: Proposal, label: str) -> Sample:
        """Run `count` simulations and keep all that do not fail. `label` names them in the progress line."""
        parts, start = [], self.spent
        with progress(label) as update:
            for part in self.stream(count, propose):
                parts.append(part)
                update(self.spent - start, count)
        return join(parts)

    def pilot(self, count: int, scaling: str) -> Sample:
        """Simulate from the prior, and scale the summaries by their spread in those simulations."""
        sample = self.gather(count, self.from_prior, "Pilot simulations")
        if len(sample) < 2:
            raise InputError(
                f"{self.failures.count:,} of the first {self.spent:,} simulations failed. {self.failures.first()} "
                "Correct the simulator or the prior."
            )
        self.criterion = self.criterion.scaled(sample.outputs, scaling)
        distances = self.criterion.distances(sample.outputs)
        return Sample(sample.latent, sample.outputs, distances, sample.weights, sample.seeds)

    def is_deterministic(self, pilot: Sample) -> bool:
        """Say whether the pilot's first simulations give the same summaries when they are repeated with other seeds.

        Integers and values of a few digits can repeat by chance, so they are no evidence.
        """
        first = pilot[: min(_REPEATED, -(-self.spent // _MIN_BATCHES), self.left)]
        values = first.outputs[:, self.criterion.used]
        if sum(float(f"{value:.4g}") != value and value % 1 != 0 for value in set(values.flat)) < _REPEATED / 2:
            return False
        batches = self.batches(len(first), lambda _, at, count: first.latent[at : at + count], len(first))
        again = join([*map(self.take, batches.run(range(len(batches)), np.inf))])
        return np.array_equal(again.outputs, first.outputs)

    def collect(
        self,
        wanted: int,
        simulate_more: Callable[[int], Iterable[Sample]],
        tolerance: float,
        initial: Sample,
        rate: float,
    ) -> Sample:
        """Add simulations from `simulate_more(count)` to `initial`, until `wanted` are accepted or the budget ends.

        `rate` is a first guess at the acceptance rate, from which each wave of simulations is sized.
        """
        parts, n_accepted, start = [initial], len(initial), self.spent
        # If a tenth of a large budget gives no draw, the whole budget could not give enough.
        give_up_after = max(_MIN_BEFORE_GIVING_UP, self.left // 10)
        with progress(f"Draws within {tolerance:.4g}") as update:
            while n_accepted < wanted and self.left and (n_accepted or self.spent - start < give_up_after):
                n_simulated = self.spent - start
                n_newly_accepted = n_accepted - len(initial)
                # The first guess is doubled, since it may be low and surplus simulations are wasted.
                rate = (n_newly_accepted + 1) / n_simulated if n_simulated else 2 * rate
                needed = wanted - n_accepted
                # Aim one Poisson SD above the number needed, but grow by steps, since the rate may be poorly known.
                wave = min((needed + needed**0.5) / rate if rate else wanted, max(4 * n_simulated, 10 * wanted))
                wave = wave if n_accepted else min(wave, give_up_after - n_simulated)
                for part in simulate_more(int(wave) + 1):
                    parts += [part] if len(part) else []
                    n_accepted += len(part)
                    update(min(n_accepted, wanted), wanted)
        return join(parts)
