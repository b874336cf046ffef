"""Running MCMC chains on threads until they converge.

What a chain draws, and when the run stops, depend only on the seed and on iteration numbers. Clocks decide nothing
but when to show progress and to save, so threads and interruptions cannot change a result.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.execution.stages import Cost, Stages
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.diagnostics import effective_size, rhat, summarise
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.inference.state import State, Stateful
from bayesgen_kernels.arrays import Floats

GOAL_RHAT = 1.01
GOAL_ESS = 400
"""A run with no set length stops at this R-hat and effective sample size, as Vehtari et al. (2021) recommend."""
FAILING_RHAT = 1.05
FAILING_ESS = 100
"""A run that ends worse than either of these has not converged."""
_UNSETTLED_RHAT = 1.1
"""Above this, the draws so far are taken as further burn-in."""
_SHORT_BURN_IN = 50
_FIRST_CHECK = 400
"""Convergence is first checked after this many kept iterations."""
_SECONDS_PER_TURN = 0.25
"""Each group of chains runs for this long between chances to show progress and to save."""


class Chain(Stateful, ABC):
    """One Markov chain, whose `step` gives a value for each of its `parameters`."""

    parameters: tuple[str, ...]
    monitored: tuple[str, ...]
    """The parameters that must converge. Poor mixing of the others only warns."""
    starts_near_posterior = False
    """A run of such chains with no set length begins with a short burn-in."""

    @abstractmethod
    def step(self, keep: bool) -> Sequence[float]:
        """Do one iteration and give the parameters' values. If `keep`, add it to the chain's running averages."""

    def n_groups(self, n_chains: int, threads: int) -> int:
        """Choose into how many groups to divide chains like this one. Each group is passed to `step_together`."""
        return n_chains

    @classmethod
    def step_together(cls, chains: Sequence[Any], keep: bool, threads: int) -> list[Sequence[float]]:
        """Do one iteration of each chain, with the same result as `step`. A subclass may share work among them."""
        return [chain.step(keep) for chain in chains]

    @abstractmethod
    def forget(self) -> None:
        """Empty the running averages."""

    @classmethod
    def other_rhats(cls, chains: Sequence[Any]) -> Mapping[str, float]:
        """Give the R-hats, by name, of quantities that must converge but are too large to trace."""
        return {}


ChainType = TypeVar("ChainType", bound=Chain)


@dataclass(frozen=True)
class Posterior(Generic[ChainType]):
    """The finished chains, their kept draws by parameter, and the summary and diagnostics of those draws."""

    chains: Sequence[ChainType]
    draws: Mapping[str, Floats]
    summary: pl.DataFrame
    iterations: int
    burn_in: int
    failures: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def record(self) -> dict[str, int]:
        return {"chains": len(self.chains), "iterations": self.iterations, "burn_in": self.burn_in}


def _groups(chain: Chain, numbers: Sequence[int], threads: int) -> list[Sequence[int]]:
    """Divide the numbers of some chains into the groups that step together."""
    count = chain.n_groups(len(numbers), threads)
    return [numbers[first::count] for first in range(count)]


class _Run(Stateful, Generic[ChainType]):
    """The progress of a set of chains towards `target` iterations, which rises until they converge.

    `done` counts each chain's iterations, and `trace` holds their draws as chains by iterations by parameters. In
    `sampling`, `iterations` is the length if the user fixed it, `longest` the most allowed, and `first_kept` the
    initial burn-in.
    """

    STATE = ("burn_in", "target", "done")

    def __init__(self, chains: Sequence[ChainType], sampling: Sampling) -> None:
        self.chains, self.sampling = chains, sampling
        self.parameters = chains[0].parameters
        self.burn_in = sampling.first_kept
        if chains[0].starts_near_posterior and sampling.iterations is None and sampling.burn_in is None:
            self.burn_in = min(self.burn_in, _SHORT_BURN_IN)
        self.target = sampling.iterations or min(self.burn_in + _FIRST_CHECK, sampling.longest)
        self.done = np.zeros(len(chains), np.int64)
        # Untouched pages take no memory.
        self.trace = np.zeros((len(chains), sampling.longest, len(self.parameters)))
        self.diverged = False

    def save(self) -> State:
        """Collect the run's state, its trace so far and each chain's state for a checkpoint."""
        saved = self.state() | {"trace": self.trace[:, : self.done.max()]}
        for number, chain in enumerate(self.chains):
            saved |= chain.state(f"chain{number}.")
        return saved

    def load(self, saved: State) -> None:
        """Restore what `save` collected."""
        self.restore(saved)
        self.trace[:, : self.done.max()] = saved["trace"]
        for number, chain in enumerate(self.chains):
            chain.restore(saved, f"chain{number}.")

    def adopt(self, number: int, state: State, trace: Floats) -> None:
        """Take over the state and trace of a chain that another process ran."""
        self.chains[number].restore(
            {name: value if isinstance(value, str) else np.asarray(value) for name, value in state.items()}
        )
        self.trace[number, : len(trace)], self.done[number] = trace, len(trace)
        self.diverged |= not np.isfinite(trace).all()

    def take_turns(self, numbers: Sequence[int], threads: int) -> None:
        """Advance these chains for a quarter of a second, or up to the target."""
        groups = _groups(self.chains[0], numbers, threads)
        list(map_in_order(partial(self._take_turn, threads=max(1, threads // len(groups))), groups, threads))

    def _take_turn(self, group: Sequence[int], threads: int) -> None:
        """Advance one group of chains together. Any that are behind the others catch up first."""
        deadline = time.monotonic() + _SECONDS_PER_TURN
        done = {number: int(self.done[number]) for number in group}
        while (iteration := min(done.values())) < self.target and time.monotonic() < deadline:
            numbers = [number for number in group if done[number] == iteration]
            chains = [self.chains[number] for number in numbers]
            stepped = chains[0].step_together(chains, iteration >= self.burn_in, threads)
            for number, values in zip(numbers, stepped, strict=True):
                self.trace[number, iteration], done[number] = values, iteration + 1
                if not math.isfinite(sum(values)):
                    self.trace[number, iteration + 1 : self.target] = np.nan
                    done[number], self.diverged = self.target, True
        self.done[list(group)] = list(done.values())

    def draws(self) -> dict[str, Floats]:
        """Give each parameter's draws after burn-in, as chains by iterations."""
        return {name: self.trace[:, self.burn_in : self.target, k] for k, name in enumerate(self.parameters)}

    def diagnose(self) -> list[tuple[str, float, float]]:
        """List the name, R-hat and effective sample size of all that must converge. One that never moved fails."""
        draws, first = self.draws(), self.chains[0]
        traced = [(name, rhat(draws[name]), effective_size(draws[name])) for name in first.monitored]
        others = [(name, value, math.inf) for name, value in first.other_rhats(self.chains).items()]
        return [(name, math.inf, 0) if math.isnan(r + ess) else (name, r, ess) for name, r, ess in traced + others]

    def extend(self) -> bool:
        """Set a further target, unless the run is over."""
        if self.target == self.sampling.longest or self.diverged:
            return False
        _, rhats, effective_sizes = zip(*self.diagnose(), strict=True)
        if max(rhats) <= GOAL_RHAT and min(effective_sizes) >= GOAL_ESS:
            return False
        n_kept = self.target - self.burn_in
        # Aim a tenth past the goal's effective sample size, but lengthen the kept draws by a factor of 1.3 to 2.
        n_wanted = n_kept * min(2.0, max(1.3, 1.1 * GOAL_ESS / max(min(effective_sizes), 1)))
        if max(rhats) > _UNSETTLED_RHAT and self.sampling.burn_in is None and 2 * self.target <= self.sampling.longest:
            # The chains have not yet reached the posterior, and what they have drawn would bias the averages.
            self.burn_in = self.target
            for chain in self.chains:
                chain.forget()
        self.target = min(self.burn_in + int(n_wanted), self.sampling.longest)
        return True

    def verdict(self, summary: pl.DataFrame) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Give the failures and the warnings that the diagnostics call for."""
        if self.diverged:
            return ("a chain diverged to values that are not finite. Check the data for extreme values.",), ()
        advice = (
            "Raise --max-iterations." if self.sampling.iterations is None else "Raise --iterations, or leave it out."
        )
        failed, below_goal = [], []
        for name, r_hat, ess in self.diagnose():
            text = f"{name} has R-hat {r_hat:.3f}" + (f" and {ess:.0f} effective samples" if ess < math.inf else "")
            if r_hat > FAILING_RHAT or ess < FAILING_ESS:
                failed.append(text)
            elif r_hat > GOAL_RHAT or ess < GOAL_ESS:
                below_goal.append(text)
        warnings = [f"{'; '.join(below_goal)}, short of {GOAL_RHAT} and {GOAL_ESS}. {advice}"] if below_goal else []
        poor = summary.filter((pl.col("rhat") > FAILING_RHAT) | (pl.col("ess") < FAILING_ESS))["parameter"]
        slow = [name for name in poor if name not in self.chains[0].monitored]
        if slow and not failed:
            longer = f"--iterations {5 * self.target} would refine them."
            names = ", ".join(slow[:6]) + (f" and {len(slow) - 6} more" if len(slow) > 6 else "")
            warnings.append(
                f"The chains were slow to mix for {names}, so those estimates and any probabilities that depend on "
                f"them are imprecise. {longer}"
            )
        return ((f"{'; '.join(failed)}. {advice}",) if failed else ()), tuple(warnings)


def _time_steps(chains: Sequence[Chain], sampling: Sampling, threads: int, budget_seconds: float) -> Cost:
    """Estimate a run's time from one group's later steps, since its first are far from the posterior."""
    began, step_seconds = time.perf_counter(), list[float]()
    groups = _groups(chains[0], range(len(chains)), threads)
    timed = [chains[number] for number in groups[0]]
    with threadpool_limits(1):
        while len(step_seconds) < 2 or (
            time.perf_counter() - began < budget_seconds and len(step_seconds) < sampling.assumed
        ):
            start = time.perf_counter()
            timed[0].step_together(timed, True, max(1, threads // len(groups)))
            step_seconds.append(time.perf_counter() - start)
    n_steps = sampling.assumed * len(groups) / min(threads, len(groups))
    return Cost(
        n_steps * float(np.mean(step_seconds[len(step_seconds) // 2 :])),
        assumed={"iterations_assumed": sampling.assumed},
    )


def plan_chains(
    make_chain: Callable[[np.random.Generator], ChainType],
    sampling: Sampling,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
    unit: str = "fit",
    stream: tuple[int, ...] = (),
) -> Stages[Posterior[ChainType]]:
    """Plan the run of the chains. Up to the first check of convergence, each can run in its own process.

    Past that check the chains decide together when to stop, so the last stage does the rest. `unit` names this work in
    progress lines and in the checkpoint, and `stream` sets its random numbers apart from those of other work.
    """
    checkpoint = checkpoint or Checkpoint()
    seeds = np.random.SeedSequence(sampling.seed, spawn_key=stream).spawn(sampling.chains)

    @cache
    def started() -> _Run[ChainType]:
        """Make the chains when they are first needed, so that the caller can free its inputs before then."""
        with threadpool_limits(1):
            return _Run([make_chain(np.random.default_rng(seed)) for seed in seeds], sampling)

    def advance(numbers: Sequence[int], extend: Callable[[], bool]) -> None:
        """Run the chains `numbers` to the target, and on to each further target that `extend` sets."""
        run = started()
        if saved := checkpoint.take(unit):
            run.load(saved)
        progress_bar = progress(f"{unit}, iterations", run.done[numbers].mean())
        with threadpool_limits(1), checkpoint.guarding(), progress_bar as update:
            if saved:
                log.info(f"Resuming {unit} from iteration {run.done[numbers].min():,}.")
            while True:
                unfinished = [number for number in numbers if run.done[number] < run.target]
                if not unfinished and not extend():
                    break
                run.take_turns(unfinished or numbers, threads)
                update(run.done[numbers].mean(), run.target)
                if not run.diverged:
                    checkpoint.offer(unit, run.save)

    def to_first_check(numbers: Sequence[int]) -> Iterator[tuple[State, Floats]]:
        """Run the chains `numbers` to the first target, and give each one's state and trace."""
        run = started()
        if numbers:
            advance(list(numbers), lambda: False)
        return ((run.chains[number].state(), run.trace[number, : run.target]) for number in numbers)

    def to_convergence(outcomes: Iterator[tuple[State, Floats]]) -> Posterior[ChainType]:
        """Gather every chain's state and trace, run them all until they converge, and summarise the draws."""
        run = started()
        for number, (state, trace) in enumerate(outcomes):
            if not run.done[number]:  # Another process ran this chain.
                run.adopt(number, state, trace)
        advance(list(range(sampling.chains)), run.extend)
        draws = run.draws()
        summary = summarise(draws)
        return Posterior(run.chains, draws, summary, run.target, run.burn_in, *run.verdict(summary))

    def estimator(budget_seconds: float) -> Cost:
        return _time_steps(started().chains, sampling, threads, budget_seconds)

    return Stages("chains", sampling.chains, to_first_check, to_convergence, estimator)
