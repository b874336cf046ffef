"""Timing a few simulations, for `check --estimate`.

The `Engine` simulates summary statistics from proposed parameters, and keeps the simulations whose distance from the
observed summaries is within a tolerance. `draws` is the number that a fit would keep.
"""

import time
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.execution.stages import Cost
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc.engine import Engine, Proposal
from bayesgen_cli.models.abc.rejection import MIN_BATCHES
from bayesgen_cli.models.abc.sample import Sample, join
from bayesgen_cli.models.abc.settings import AbcSettings

_MAX_TIMED = 100_000
_NEAR_SHARE = 0.02
"""The closest fraction of the timed simulations stands for the posterior."""
_ASSUMED_THIN = 50
"""The proposals in an MCMC iteration, which a real run sets from its acceptance rate."""
_BEFORE_CHAINS = 20_000
"""The simulations that finding the chains' starting points usually takes."""


@dataclass(frozen=True)
class _SimulatorTiming:
    """A simulator's overhead per call and time per simulation, in seconds, with the simulations that were timed."""

    per_call: float
    per_simulation: float
    sample: Sample


def _time_simulator(engine: Engine, propose: Proposal, tolerance: float, seconds: float) -> _SimulatorTiming:
    """Time ever larger calls until the time is up. The first, which may compile the simulator, does not count."""
    times, parts, count, done = list[tuple[int, float]](), [], 1, 0
    while len(times) < 3 or (sum(spent for _, spent in times[1:]) < seconds and done < _MAX_TIMED):
        began = time.perf_counter()
        batches = engine.batches(count, propose, count)
        parts += [batch.sample for batch in batches.run([0], tolerance)]
        times.append((batches.size, time.perf_counter() - began))
        count = batches.size * (3 if len(times) > 1 else 1)
        done = done + batches.size
    sizes, spent = np.array(times[1:]).T
    # The overhead is the intercept of a line through the calls' times against their sizes.
    per_call = float(np.clip(np.polyfit(sizes, spent, 1)[1], 0, spent.min())) if sizes.max() > 1 else 0.0
    return _SimulatorTiming(per_call, float((spent - per_call).sum() / sizes.sum()), join(parts))


def estimate_cost(
    engine: Engine,
    settings: AbcSettings,
    sampling: Sampling,
    draws: int,
    max_simulations: int,
    n_for_checks: int,
    budget_seconds: float,
) -> Cost:
    """Estimate the time of a fit from a few simulations. The engine is of no further use afterwards.

    The sampler makes up to `max_simulations`, and may stop early those that cannot be accepted. The pilot and the model
    checks make `n_for_checks` more, each of which runs to its end.
    """
    seconds = budget_seconds / 2
    to_the_end = _time_simulator(engine, engine.from_prior, np.inf, seconds)
    timed, count, tolerance = to_the_end.sample, max_simulations, settings.tolerance
    near = timed
    if len(timed) > 1:
        engine.criterion = engine.criterion.scaled(timed.outputs, settings.scaling)
        distances = engine.criterion.distances(timed.outputs)
        near = timed[np.argsort(distances)[: max(2, int(_NEAR_SHARE * len(timed)))]]
        if tolerance is None:
            # The bound falls as the run goes on.
            tolerance = float(np.quantile(distances, min(1, 3 * draws / max_simulations)))
        elif settings.sampler == "rejection":
            accepted = int(engine.criterion.within(tolerance).accepts(timed.outputs).sum())
            count = min(max_simulations, draws * len(timed) // accepted) if accepted else max_simulations

    def near_data(rng: np.random.Generator, _first: int, rows: int) -> np.ndarray:
        """Propose the parameters of the closest timed simulations, as SMC and MCMC would."""
        return near.latent[rng.integers(len(near), size=rows)]

    propose = near_data if settings.sampler != "rejection" and len(near) else engine.from_prior
    with_early_stop = _time_simulator(engine, propose, np.inf if tolerance is None else tolerance, seconds)
    count = min(count, _BEFORE_CHAINS) if settings.sampler == "mcmc" else count
    batches = len(engine.batches(count, propose, -(-count // MIN_BATCHES)))
    work = (
        count * with_early_stop.per_simulation
        + n_for_checks * to_the_end.per_simulation
        + (batches + 16) * with_early_stop.per_call
    )
    if settings.sampler != "mcmc" or not len(near):
        return Cost(work / engine.threads, assumed={"simulations_assumed": count})
    from bayesgen_cli.models.abc.mcmc import default_thin, plan_mcmc

    thin = settings.thin or default_thin(engine.models[0], 1 / _ASSUMED_THIN)
    chains = plan_mcmc(engine, near[:1], tolerance or 0, thin, sampling, None)
    return Cost(work / engine.threads, assumed={"thin_assumed": thin}) + chains.estimate(seconds, engine.threads)
