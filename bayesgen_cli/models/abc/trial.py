"""Timing a few simulations, for `check --estimate`."""

import time
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.execution.stages import Cost
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc.engine import Engine, Proposal
from bayesgen_cli.models.abc.rejection import FEWEST_BATCHES
from bayesgen_cli.models.abc.sample import Sample, join
from bayesgen_cli.models.abc.settings import AbcSettings

_MOST_TIMED = 100_000
_NEAR_SHARE = 0.02
"""The closest fraction of the timed simulations stands for the posterior."""
_ASSUMED_THIN = 50
"""The proposals in an MCMC iteration, which a real run sets from its acceptance rate."""
_BEFORE_CHAINS = 20_000
"""The simulations that finding the chains' starting points usually takes."""


@dataclass(frozen=True)
class _SimulatorTiming:
    """The seconds that a call of the simulator takes, those of each simulation in it, and the simulations timed."""

    call: float
    each: float
    sample: Sample


def _time_simulator(engine: Engine, propose: Proposal, tolerance: float, seconds: float) -> _SimulatorTiming:
    """Time ever larger calls until the time is up. The first, which may compile the simulator, does not count."""
    times, parts, count, done = list[tuple[int, float]](), [], 1, 0
    while len(times) < 3 or (sum(spent for _, spent in times[1:]) < seconds and done < _MOST_TIMED):
        began, batches = time.perf_counter(), engine.batches(count, propose, count)
        parts += [batch.sample for batch in batches.run([0], tolerance)]
        times.append((batches.size, time.perf_counter() - began))
        count, done = batches.size * (3 if len(times) > 1 else 1), done + batches.size
    sizes, spent = np.array(times[1:]).T
    call = float(np.clip(np.polyfit(sizes, spent, 1)[1], 0, spent.min())) if sizes.max() > 1 else 0.0
    return _SimulatorTiming(call, float((spent - call).sum() / sizes.sum()), join(parts))


def estimate_cost(
    engine: Engine, settings: AbcSettings, sampling: Sampling, draws: int, most: int, checks: int, budget_seconds: float
) -> Cost:
    """Estimate the time of a fit from a few simulations. The engine is of no further use afterwards.

    The sampler makes at `most` so many simulations, and may abandon those that cannot be accepted. The pilot and the
    model checks make `checks` more, each to its end.
    """
    seconds = budget_seconds / 2
    whole = _time_simulator(engine, engine.from_prior, np.inf, seconds)
    seen, count, tolerance = whole.sample, most, settings.tolerance
    near = seen
    if len(seen) > 1:
        engine.criterion = engine.criterion.scaled(seen.outputs, settings.scaling)
        distances = engine.criterion.distances(seen.outputs)
        near = seen[np.argsort(distances)[: max(2, int(_NEAR_SHARE * len(seen)))]]
        if tolerance is None:
            # The bound falls as the run goes on.
            tolerance = float(np.quantile(distances, min(1, 3 * draws / most)))
        elif settings.sampler == "rejection":
            accepted = int(engine.criterion.within(tolerance).accepts(seen.outputs).sum())
            count = min(most, draws * len(seen) // accepted) if accepted else most

    def near_data(rng: np.random.Generator, _first: int, rows: int) -> np.ndarray:
        return near.latent[rng.integers(len(near), size=rows)]

    propose = near_data if settings.sampler != "rejection" and len(near) else engine.from_prior
    cut = _time_simulator(engine, propose, np.inf if tolerance is None else tolerance, seconds)
    count = min(count, _BEFORE_CHAINS) if settings.sampler == "mcmc" else count
    batches = len(engine.batches(count, propose, -(-count // FEWEST_BATCHES)))
    work = count * cut.each + checks * whole.each + (batches + 16) * cut.call
    if settings.sampler != "mcmc" or not len(near):
        return Cost(work / engine.threads, assumed={"simulations_assumed": count})
    from bayesgen_cli.models.abc.mcmc import default_thin, plan_mcmc

    thin = settings.thin or default_thin(engine.models[0], 1 / _ASSUMED_THIN)
    chains = plan_mcmc(engine, near[:1], tolerance or 0, thin, sampling, None)
    return Cost(work / engine.threads, assumed={"thin_assumed": thin}) + chains.estimate(seconds, engine.threads)
