"""Rejection sampling, as one pass over numbered batches, which shards may split. Rejected draws are not held.

Parameters are drawn from the prior, and kept if their simulated summary statistics are within a tolerance of the
observed ones, or are among the closest. The `pilot` holds the simulations that were already made. `engine.batches`
plans simulations, running one gives a `Batch` with its accepted `sample`, and `engine.take` charges that to the budget,
of which `spent` is used and `left` remains. `Stages` pairs a function that runs batches by number with one that
combines their outcomes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.execution.stages import Stages, without_units
from bayesgen_cli.models.abc.engine import Batch, Batches, Engine
from bayesgen_cli.models.abc.sample import Sample, join

UNIT_NAME = "simulation batches"
MIN_BATCHES = 100
"""Simulations are divided into at least so many batches, so that threads and shards all have work."""
_FIRST_WAVE = 4
"""The number of batches that run before the bound on the distance is first tightened."""


def _waves(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    """Divide numbers into runs that double in length. The distance to beat is tightened between runs."""
    done = 0
    while wave := numbers[done : max(2 * done, _FIRST_WAVE)]:
        yield wave
        done += len(wave)


def plan_within_tolerance(
    engine: Engine, pilot: Sample, draws: int, tolerance: float, divisible: bool = False
) -> Stages[Sample]:
    """Plan to simulate from the prior until `draws` simulations are within the tolerance, and to keep those.

    If `divisible`, shards may divide the batches. A shard cannot know when there are enough, so it spends its whole
    part of the budget. Otherwise no simulation is started that will not be used.
    """
    initial = pilot[pilot.distances <= engine.criterion.within(tolerance).limit]
    if len(initial) >= draws:
        return without_units(lambda: initial[:draws])
    expected_simulations = min(engine.left, draws * engine.spent // (len(initial) + 1))
    batches = engine.batches(engine.left, engine.from_prior, expected_simulations // MIN_BATCHES)

    def run_batches(numbers: Sequence[int]) -> Iterator[Batch]:
        """Run these batches, and pass on no more than `draws` accepted simulations in all."""
        wanted = draws
        for batch in batches.run(numbers, tolerance):
            yield replace(batch, sample=batch.sample[:wanted])
            wanted = max(0, wanted - len(batch.sample))

    def collect(outcomes: Iterator[Batch] | None = None) -> Sample:
        """Take batches until there are enough draws, from the shards' `outcomes` or else by running them."""
        n_taken = 0

        def simulate_more(simulations: int) -> Iterator[Sample]:
            """Take the next batches, enough of them to hold so many simulations."""
            nonlocal n_taken
            first = n_taken
            n_taken = min(len(batches), first - (-simulations // batches.size))
            numbers = range(first, n_taken)
            return map(engine.take, run_batches(numbers) if outcomes is None else islice(outcomes, len(numbers)))

        return engine.collect(draws, simulate_more, tolerance, initial, len(initial) / engine.spent)[:draws]

    return Stages(UNIT_NAME, len(batches), run_batches, collect) if divisible else without_units(collect)


def _closest(batches: Batches, numbers: Sequence[int], known: Sample, draws: int) -> Iterator[Batch]:
    """Run batches, and drop each simulation that cannot be among the `draws` closest, given those before it."""
    distances = known.distances
    for wave in _waves(numbers):
        for batch in batches.run(wave, distances.max() if len(distances) == draws else np.inf):
            sample = batch.sample.nearest(draws)
            if len(sample):
                distances = np.sort(np.concatenate([distances, sample.distances]))[:draws]
            # Which simulations were finished depends on the bound, and so on the split. Their range is not used.
            yield replace(batch, sample=sample, ranges=batch.ranges * np.nan)


def max_batches(engine: Engine, simulations: int) -> int:
    """Give an upper bound on the number of batches into which `plan_nearest` divides so many simulations."""
    return max(MIN_BATCHES, -(-simulations // min(model.simulator.batch for model in engine.models)))


def plan_nearest(engine: Engine, pilot: Sample, draws: int, simulations: int) -> Stages[Sample]:
    """Plan to keep the `draws` closest of so many simulations, the pilot's included.

    The search ends early once all that are kept match the observed summaries exactly.
    """
    known = pilot.nearest(draws)
    exact = engine.criterion.within(0).limit
    count = max(0, simulations - engine.spent)
    batches = engine.batches(count, engine.from_prior, -(-count // MIN_BATCHES))

    def keep_closest(outcomes: Iterator[Batch]) -> Sample:
        """Merge the batches' outcomes into the closest `draws`."""
        best = known
        with progress("Simulations") as update:
            for wave in _waves(range(len(batches))):
                for part in map(engine.take, islice(outcomes, len(wave))):
                    if len(best) < draws or (part.distances < best.distances.max()).any():
                        best = join([best, part]).nearest(draws)
                    update(engine.spent, simulations)
                if len(best) == draws and best.distances.max() <= exact:
                    break
        return best

    return Stages(UNIT_NAME, len(batches), lambda numbers: _closest(batches, numbers, known, draws), keep_closest)
