"""MCMC without likelihoods (Marjoram and others 2003). An iteration is `thin` proposals."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.chains import Chain, Posterior, plan_chains
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import FEWEST_KEPT, Sampling
from bayesgen_cli.inference.state import State
from bayesgen_cli.models.abc.coalescent import Coalescent
from bayesgen_cli.models.abc.distance import Goal
from bayesgen_cli.models.abc.engine import Engine, Failures, new_seeds
from bayesgen_cli.models.abc.problem import Model
from bayesgen_cli.models.abc.sample import Sample, covariance_root
from bayesgen_kernels.arrays import Floats

STARTS = 100
"""Draws within the tolerance, from which the chains start and their proposals are scaled."""
_RING = 1024
_LOCAL_THIN = 200
_LONGEST_THIN = 1000
_LOOK_AHEAD = 256
_STUCK_SHARE, _STUCK_ITERATIONS = 0.2, 50


class _AbcChain(Chain):
    """Traces the latent values, then the derived quantities, then the summaries that are matched."""

    STATE: ClassVar[tuple[str, ...]] = ("rng", "latent", "outputs", "spent", "accepted", "failed")

    def __init__(self, model: Model, goal: Goal, start: Sample, thin: int, rng: np.random.Generator) -> None:
        self.model, self.goal, self.thin, self.rng = model, goal, thin, rng
        self.latent, self.outputs = start.latent[0].copy(), start.outputs[0].copy()
        self.spent = self.accepted = self.failed = 0
        self.failures = Failures()
        self.monitored = (*model.prior.drawn, *model.simulator.derived)
        self.parameters = (*self.monitored, *(f"summary {goal.names[k]}" for k in goal.used))
        self.traced = [*range(len(goal.names), self.outputs.size), *goal.used]

    def state(self, prefix: str = "") -> State:
        return super().state(prefix) | {f"{prefix}listed": json.dumps(self.failures.listed)}

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        super().restore(saved, prefix)
        self.failures = Failures(self.failed, [(at, why) for at, why in json.loads(saved[f"{prefix}listed"])])

    def _trace(self) -> list[float]:
        return [*self.latent.tolist(), *self.outputs[self.traced].tolist()]

    def forget(self) -> None:
        """There are no running averages."""


class FreshChain(_AbcChain):
    """Each proposal is simulated afresh, unless the prior's ratio has already refused it."""

    root: Floats

    def step(self, keep: bool) -> Sequence[float]:
        left = self.thin
        while left:
            # Until one is accepted, all proposals start from the same place, so they are made together.
            count = min(left, _LOOK_AHEAD)
            proposed = self.latent + self.rng.standard_normal((count, self.latent.size)) @ self.root.T
            log_ratio = (self.latent @ self.latent - (proposed**2).sum(axis=1)) / 2
            passed = np.flatnonzero(-self.rng.standard_exponential(count) < log_ratio)
            if passed.size:
                parameters = self.model.prior.transform(proposed[passed])
                outputs, why = self.model.simulator.run_until(parameters, new_seeds(self.rng, passed.size), self.goal)
                self.spent += len(outputs)
                self.failed += int(self.failures.note(self.model, self.goal, parameters, outputs, why).sum())
                if self.goal.met(outputs[-1:])[0]:
                    count = int(passed[len(outputs) - 1]) + 1
                    self.latent[:], self.outputs[:] = proposed[count - 1], outputs[-1]
                    self.accepted += 1
            left -= count
        return self._trace()


class LocalChain(_AbcChain):
    """The genealogy and its mutations are part of the state, and change a little at a time.

    Parameters move around an ellipse through the current latent values, on which the prior makes all places alike.
    """

    STATE = (*_AbcChain.STATE, "keys")
    _ANGLES = np.arange(_RING) * 2 * np.pi / _RING
    _TURNS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

    def __init__(self, model: Model, goal: Goal, start: Sample, thin: int, rng: np.random.Generator) -> None:
        super().__init__(model, goal, start, thin, rng)
        assert isinstance(model.simulator, Coalescent)
        self.keys, self.walk = model.simulator.walker(int(start.seeds[0]), goal)

    def step(self, keep: bool) -> Sequence[float]:
        ring = self._TURNS @ np.array([self.latent, self.rng.standard_normal(self.latent.size)])
        seed = int(new_seeds(self.rng, 1)[0])
        place, accepted = self.walk(self.model.prior.transform(ring), seed, self.thin, self.outputs)
        self.latent[:] = ring[place]
        self.spent += self.thin
        self.accepted += accepted
        return self._trace()


@dataclass(frozen=True)
class Chains:
    sample: Sample
    table: pl.DataFrame
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
    record: dict[str, int]


def _affordable(sampling: Sampling, thin: int, left: int) -> Sampling:
    most = left // (sampling.chains * thin)
    if sampling.longest <= most:
        return sampling
    if sampling.iterations is not None or most < (sampling.burn_in or FEWEST_KEPT) + FEWEST_KEPT:
        raise SettingError(
            f"{sampling.chains} chains of {thin:,} proposals an iteration can pay for {most:,} iterations from the "
            f"{left:,} simulations left. Raise --simulations, or lower --iterations, --burn-in or --thin."
        )
    return replace(sampling, max_iterations=most)


def _stays(trace: Floats) -> tuple[int, int]:
    """The number of distinct states in turn, and the most iterations spent in one."""
    moves = np.flatnonzero((trace[1:] != trace[:-1]).any(axis=1))
    return moves.size + 1, int(np.diff([-1, *moves, len(trace) - 1]).max())


def is_local(model: Model) -> bool:
    return isinstance(model.simulator, Coalescent)


def default_thin(model: Model, acceptance: float) -> int:
    return _LOCAL_THIN if is_local(model) else int(np.clip(1 / acceptance, 1, _LONGEST_THIN))


def plan_mcmc(
    engine: Engine, starts: Sample, tolerance: float, thin: int, sampling: Sampling, checkpoint: Checkpoint | None
) -> Stages[Chains]:
    """Start the chains from draws within the tolerance, whose covariance also scales the random-walk proposal."""
    model, goal, size = engine.models[0], engine.goal.within(tolerance), engine.size
    afforded = _affordable(sampling, thin, engine.left)
    root = covariance_root(starts.latent, starts.weights) if len(starts) > size else np.eye(size)
    picks = iter(engine.rng.choice(len(starts), sampling.chains, p=starts.weights / starts.weights.sum()))

    def make(rng: np.random.Generator) -> _AbcChain:
        kind: Callable[..., _AbcChain] = LocalChain if is_local(model) else FreshChain
        chain = kind(model, goal, starts[[next(picks)]], thin, rng)
        if isinstance(chain, FreshChain):
            chain.root = root * 2 / size**0.5
        return chain

    chains = plan_chains(make, afforded, engine.threads, checkpoint)
    return chains.then(lambda posterior: _summarise(posterior, engine, goal, thin, afforded is not sampling))


def _summarise(posterior: Posterior[_AbcChain], engine: Engine, goal: Goal, thin: int, cut_by_budget: bool) -> Chains:
    """Pool the chains' draws, charge their simulations to the engine, and report any chain that is stuck."""
    size = engine.size
    trace = np.stack(list(posterior.draws.values()), axis=2)
    rows, kept = [], trace.shape[1]
    for number, chain in enumerate(posterior.chains):
        engine.spent += chain.spent
        engine.failures.add(Failures(chain.failed, chain.failures.listed))
        share = chain.accepted / (thin * posterior.iterations)
        rows.append((number + 1, chain.spent, share, *_stays(trace[number, :, :size])))
    columns = ["chain", "simulations", "acceptance", "distinct_states", "longest_stay"]
    stuck = [
        f"chain {row[0]} is stuck: it stayed in one state for {row[-1]:,} of its {kept:,} kept iterations. "
        "Raise --tolerance or --thin, or use --method smc."
        for row in rows
        if row[-1] > max(_STUCK_SHARE * kept, min(_STUCK_ITERATIONS, kept - 1))
    ]
    flat = trace.reshape(-1, trace.shape[2])
    outputs = np.full((len(flat), posterior.chains[0].outputs.size), np.nan)
    outputs[:, posterior.chains[0].traced] = flat[:, size:]
    sample = Sample(flat[:, :size], outputs, goal.distances(outputs), np.ones(len(flat)), np.zeros(len(flat), np.int64))
    failures, warnings = (
        tuple(text.replace("--max-iterations", "--simulations") if cut_by_budget else text for text in texts)
        for texts in (posterior.failures, posterior.warnings)
    )
    table = pl.DataFrame(rows, columns, orient="row")
    worth = max(1, int(posterior.summary["ess"][:size].fill_null(0).to_numpy().min()))
    record = posterior.record | {"thin": thin, "effective_draws": worth}
    return Chains(sample, table, (*stuck, *failures), warnings, record)
