"""MCMC without likelihoods (Marjoram and others 2003). An iteration is `thin` proposals.

The chains move on *latent* values, which are independent standard normals under the prior (see `priors`).

A proposal is accepted if it passes the Metropolis test on the prior alone, and data simulated from it have summary
statistics within the tolerance of the observed ones, which the `Criterion` judges. A chain's `outputs` are its current
summaries, followed by any *derived* quantities, such as the TMRCA. It counts the simulations `spent`, and those
`accepted` and `failed`. The `Engine` holds the models and the budget, and its `size` is the number of latent values.
"""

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
from bayesgen_cli.inference.sampling import MIN_KEPT, Sampling
from bayesgen_cli.inference.state import State
from bayesgen_cli.models.abc.coalescent import Coalescent
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.engine import Engine, FailedSimulations, new_seeds
from bayesgen_cli.models.abc.problem import Model
from bayesgen_cli.models.abc.sample import Sample, covariance_cholesky
from bayesgen_kernels.arrays import Floats

STARTS = 100
"""This many draws within the tolerance give the chains' starting points and the scale of their proposals."""
_ELLIPSE_POINTS = 1024
"""The number of evenly spaced parameter values on the ellipse that one iteration moves around."""
_LOCAL_THIN = 200
"""The default number of proposals in an iteration of `GenealogyChain`."""
_MAX_THIN = 1000
"""The default number of proposals in an iteration is at most this."""
_LOOK_AHEAD = 256
"""The random walk makes up to this many proposals at once."""
_STUCK_SHARE = 0.2
"""A chain is stuck if it stays in one state for over this fraction of its kept iterations."""
_STUCK_ITERATIONS = 50
"""A stay must also be longer than this to count as stuck."""


class _AbcChain(Chain):
    """A chain that traces the latent values, then the derived quantities, then the summaries that are matched."""

    STATE: ClassVar[tuple[str, ...]] = ("rng", "latent", "outputs", "spent", "accepted", "failed")

    def __init__(self, model: Model, criterion: Criterion, start: Sample, thin: int, rng: np.random.Generator) -> None:
        self.model, self.criterion, self.thin, self.rng = model, criterion, thin, rng
        self.latent = start.latent[0].copy()
        self.outputs = start.outputs[0].copy()
        self.spent = self.accepted = self.failed = 0
        self.failures = FailedSimulations()
        self.monitored = (*model.prior.drawn, *model.simulator.derived)
        self.parameters = (*self.monitored, *(f"summary {criterion.names[k]}" for k in criterion.used))
        self.traced = [*range(len(criterion.names), self.outputs.size), *criterion.used]

    def state(self, prefix: str = "") -> State:
        return super().state(prefix) | {f"{prefix}listed": json.dumps(self.failures.listed)}

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        super().restore(saved, prefix)
        self.failures = FailedSimulations(self.failed, [(at, why) for at, why in json.loads(saved[f"{prefix}listed"])])

    def _trace(self) -> list[float]:
        """Give the values that are monitored: the latent parameters, then the traced outputs of the simulation."""
        return [*self.latent.tolist(), *self.outputs[self.traced].tolist()]

    def forget(self) -> None:
        """Do nothing, since this chain keeps no running averages."""


class RandomWalkChain(_AbcChain):
    """Random-walk ABC-MCMC for any model. A proposal is simulated only if it passes the prior's Metropolis test."""

    cholesky: Floats
    """The Cholesky factor of the random walk's covariance."""

    def step(self, keep: bool) -> Sequence[float]:
        """Make `thin` proposals. Those that the prior refuses cost no simulation."""
        remaining = self.thin
        while remaining:
            # Until one is accepted, all proposals start from the same place, so they are made together.
            count = min(remaining, _LOOK_AHEAD)
            proposed = self.latent + self.rng.standard_normal((count, self.latent.size)) @ self.cholesky.T
            log_ratio = (self.latent @ self.latent - (proposed**2).sum(axis=1)) / 2
            passed = np.flatnonzero(-self.rng.standard_exponential(count) < log_ratio)
            if passed.size:
                parameters = self.model.prior.transform(proposed[passed])
                outputs, reasons = self.model.simulator.run_until(
                    parameters, new_seeds(self.rng, passed.size), self.criterion
                )
                self.spent += len(outputs)
                self.failed += int(self.failures.note(self.model, self.criterion, parameters, outputs, reasons).sum())
                if self.criterion.accepts(outputs[-1:])[0]:
                    # The simulator stopped at the first accepted row, so the proposals after it were never made.
                    count = int(passed[len(outputs) - 1]) + 1
                    self.latent[:], self.outputs[:] = proposed[count - 1], outputs[-1]
                    self.accepted += 1
            remaining -= count
        return self._trace()


class GenealogyChain(_AbcChain):
    """ABC-MCMC for the coalescent, whose genealogy and mutations are part of the state and change gradually.

    Parameters move around an ellipse through the current latent values, as in elliptical slice sampling. The
    prior cancels from the acceptance ratio of such a move.

    The ellipse is latent x cos(angle) + z sin(angle), for a fresh standard normal z. `keys` are the seeds of the
    genealogy's random choices, and `walk` takes Metropolis steps that redraw a few of them, move on the ellipse, or
    both.
    """

    STATE = (*_AbcChain.STATE, "keys")
    _ANGLES = np.arange(_ELLIPSE_POINTS) * 2 * np.pi / _ELLIPSE_POINTS
    _UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

    def __init__(self, model: Model, criterion: Criterion, start: Sample, thin: int, rng: np.random.Generator) -> None:
        super().__init__(model, criterion, start, thin, rng)
        assert isinstance(model.simulator, Coalescent)
        self.keys, self.walk = model.simulator.walker(int(start.seeds[0]), criterion)

    def step(self, keep: bool) -> Sequence[float]:
        """Draw a new ellipse through the parameters, and make `thin` moves on it and on the genealogy."""
        ellipse = self._UNIT_CIRCLE @ np.array([self.latent, self.rng.standard_normal(self.latent.size)])
        seed = int(new_seeds(self.rng, 1)[0])
        position, accepted = self.walk(self.model.prior.transform(ellipse), seed, self.thin, self.outputs)
        self.latent[:] = ellipse[position]
        self.spent += self.thin
        self.accepted += accepted
        return self._trace()


@dataclass(frozen=True)
class Chains:
    """The pooled draws of ABC-MCMC, with a table of each chain's acceptance, and the diagnostics' messages."""

    sample: Sample
    table: pl.DataFrame
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
    record: dict[str, int]


def _affordable(sampling: Sampling, thin: int, budget: int) -> Sampling:
    """Cap the iterations at what the budget can pay for, or stop if it cannot pay for those asked for."""
    max_iterations = budget // (sampling.chains * thin)
    if sampling.longest <= max_iterations:
        return sampling
    if sampling.iterations is not None or max_iterations < (sampling.burn_in or MIN_KEPT) + MIN_KEPT:
        raise SettingError(
            f"{sampling.chains} chains of {thin:,} proposals an iteration can pay for {max_iterations:,} iterations "
            f"from the {budget:,} simulations left. Raise --simulations, or lower --iterations, --burn-in or --thin."
        )
    return replace(sampling, max_iterations=max_iterations)


def _state_counts(trace: Floats) -> tuple[int, int]:
    """Give the number of successive distinct states in a trace, and the most iterations spent in one."""
    moves = np.flatnonzero((trace[1:] != trace[:-1]).any(axis=1))
    return moves.size + 1, int(np.diff([-1, *moves, len(trace) - 1]).max())


def has_genealogy(model: Model) -> bool:
    """Say whether the model can use `GenealogyChain`."""
    return isinstance(model.simulator, Coalescent)


def default_thin(model: Model, acceptance: float) -> int:
    """Choose the number of proposals in an iteration, so that an iteration makes about one move or more."""
    return _LOCAL_THIN if has_genealogy(model) else int(np.clip(1 / acceptance, 1, _MAX_THIN))


def plan_mcmc(
    engine: Engine, starts: Sample, tolerance: float, thin: int, sampling: Sampling, checkpoint: Checkpoint | None
) -> Stages[Chains]:
    """Start the chains from draws within the tolerance, whose covariance also scales the random-walk proposal."""
    model = engine.models[0]
    criterion = engine.criterion.within(tolerance)
    size = engine.size
    afforded = _affordable(sampling, thin, engine.left)
    cholesky = covariance_cholesky(starts.latent, starts.weights) if len(starts) > size else np.eye(size)
    start_rows = iter(engine.rng.choice(len(starts), sampling.chains, p=starts.weights / starts.weights.sum()))

    def make(rng: np.random.Generator) -> _AbcChain:
        chain_class: Callable[..., _AbcChain] = GenealogyChain if has_genealogy(model) else RandomWalkChain
        chain = chain_class(model, criterion, starts[[next(start_rows)]], thin, rng)
        if isinstance(chain, RandomWalkChain):
            # The proposal's covariance is 4 / size times that of the starting points.
            chain.cholesky = cholesky * 2 / size**0.5
        return chain

    chains = plan_chains(make, afforded, engine.threads, checkpoint)
    return chains.then(lambda posterior: _summarise(posterior, engine, criterion, thin, afforded is not sampling))


def _summarise(
    posterior: Posterior[_AbcChain], engine: Engine, criterion: Criterion, thin: int, cut_by_budget: bool
) -> Chains:
    """Pool the chains' draws, charge their simulations to the engine, and report any chain that is stuck."""
    size = engine.size
    # This is chains by iterations by traced values, of which the first `size` are the latent ones.
    trace = np.stack(list(posterior.draws.values()), axis=2)
    rows, kept = [], trace.shape[1]
    for number, chain in enumerate(posterior.chains):
        engine.spent += chain.spent
        engine.failures.add(FailedSimulations(chain.failed, chain.failures.listed))
        acceptance = chain.accepted / (thin * posterior.iterations)
        rows.append((number + 1, chain.spent, acceptance, *_state_counts(trace[number, :, :size])))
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
    sample = Sample(
        flat[:, :size], outputs, criterion.distances(outputs), np.ones(len(flat)), np.zeros(len(flat), np.int64)
    )
    failures, warnings = (
        tuple(text.replace("--max-iterations", "--simulations") if cut_by_budget else text for text in texts)
        for texts in (posterior.failures, posterior.warnings)
    )
    table = pl.DataFrame(rows, columns, orient="row")
    ess = max(1, int(posterior.summary["ess"][:size].fill_null(0).to_numpy().min()))
    record = posterior.record | {"thin": thin, "effective_draws": ess}
    return Chains(sample, table, (*stuck, *failures), warnings, record)
