"""Monte Carlo EM, which raises its number of Gibbs sweeps until the Monte Carlo error is within the tolerance.

The missing data are the substitution histories on the tree, which `sampler` redraws at every site in one *sweep*.
`theta` holds the log branch lengths and log rate factors, up to `model.factors.stop`, and then the root sequence's log
odds.

The E step, `expect`, gives the histories' mean sufficient statistics (`sums`), the inverse of the observed information
(`covariance`), and the Monte Carlo covariance of the estimate (`error`).
"""

import copy
import math
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base import stopping
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.state import State
from bayesgen_cli.models.substitution.louis import BATCHES, expect
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_kernels.arrays import Floats

BURN_IN_SWEEPS = 4
"""The sweeps that are discarded as burn-in after each change of the parameters."""
STEP_TO_ERROR = 4
"""The last step may be this many times the Monte Carlo error allowed."""
_FIRST_DRAWS = 4000
"""The sweeps times segments (short runs of sites) of the first iterations, which need only be rough."""
_LAST_DRAWS = 60_000
"""The sweeps times segments of the last iteration, which give the missing information to about 1%."""
_UNACCELERATED_STEPS = 2
"""The iterations before acceleration starts, since the information is unreliable far from the maximum."""
_MAX_ACCELERATION = 0.5
"""The most that acceleration may add to a log parameter, along any one eigenvector."""
_MAX_GROWTH = 8
"""The number of sweeps grows by at most this factor from one iteration to the next."""


@dataclass(frozen=True)
class EmEstimate:
    """The maximum-likelihood parameters, their covariance, and a trace of the iterations."""

    theta: Floats
    covariance: Floats
    """The inverse of the observed information, plus the Monte Carlo covariance."""
    trace: Floats
    """For each iteration: its sweeps, its longest step and largest error in standard errors, and the parameters."""
    converged: bool


def _round_to_batches(sweeps: float) -> int:
    """Round a number of sweeps up to a multiple of `BATCHES`."""
    return BATCHES * math.ceil(sweeps / BATCHES)


def first_sweeps(sampler: Sampler) -> int:
    """Give the number of sweeps in EM's first iterations.

    A long alignment has more segments to average over, and needs fewer sweeps. The cap of 200 is a choice.
    """
    return _round_to_batches(min(_FIRST_DRAWS / sampler.segments, 200))


def min_final_sweeps(sampler: Sampler) -> int:
    """Give the fewest sweeps from which an iteration's standard errors may be reported."""
    return _round_to_batches(min(max(_LAST_DRAWS / sampler.segments, 40), 4000))


def monte_carlo_em(
    sampler: Sampler, theta: Floats, settings: SubstitutionSettings, checkpoint: Checkpoint
) -> EmEstimate:
    """Maximise the penalised likelihood from `theta`, by EM with Louis's (1982) acceleration.

    EM stops when both its step and its Monte Carlo error are small beside the standard errors. From this call on, a
    signal during any sweep of the sampler saves the start of the latest iteration to the checkpoint.
    """
    model = sampler.model
    tolerance = settings.tolerance
    min_sweeps = min_final_sweeps(sampler)
    sweeps = first_sweeps(sampler)
    trace = np.empty((0, 3 + model.size))
    iteration_start = State()
    if saved := checkpoint.take("em"):
        sampler.restore(saved)
        trace = saved["trace"]
        sweeps = int(saved["sweeps"])
        theta = saved["theta"]
        log.info(f"Resuming EM after iteration {len(trace)}.")

    def save_if_stopped() -> None:
        if stopping.requested:
            checkpoint.offer("em", lambda: iteration_start)

    sampler.after_sweep = save_if_stopped
    with progress("EM, sweeps") as update:
        while True:
            if checkpoint.path:
                iteration_start.update(copy.deepcopy(sampler.state()), trace=trace, sweeps=sweeps, theta=theta)
                checkpoint.offer("em", lambda: iteration_start)
            sampler.use(theta)
            sampler.sweep(BURN_IN_SWEEPS)
            expectation = expect(sampler, theta, sweeps)
            step = model.maximise(theta, expectation.sums) - theta
            if len(trace) >= _UNACCELERATED_STEPS:
                step = expectation.accelerate(step, _MAX_ACCELERATION)
            theta = theta + step
            in_standard_errors = np.sqrt(
                [step**2, expectation.error.diagonal().clip(0)] / expectation.covariance.diagonal()
            )
            # Convergence is judged on the worst of the lengths and rate factors, and ignores the root's odds.
            step_size, error = in_standard_errors[:, : model.factors.stop].max(axis=1)
            trace = np.vstack([trace, [sweeps, step_size, error, *theta]])
            converged = sweeps >= min_sweeps and error <= tolerance and step_size <= STEP_TO_ERROR * tolerance
            sweeps_left = settings.max_sweeps - int(trace[:, 0].sum())
            if converged or sweeps_left < sweeps:
                return EmEstimate(theta, expectation.covariance + expectation.error, trace, bool(converged))
            # More sweeps pay only once the steps are lost in their noise, or have stopped shrinking.
            stalled = len(trace) > _UNACCELERATED_STEPS + 2 and step_size > trace[-3:-1, 1].min()
            if len(trace) > _UNACCELERATED_STEPS and (step_size < STEP_TO_ERROR * max(error, tolerance) or stalled):
                # The error falls as 1 / sqrt(sweeps). The factor 1.3 is a margin.
                wanted = max(min_sweeps, 1.3 * sweeps * max(1, (error / tolerance) ** 2))
                sweeps = _round_to_batches(min(wanted, _MAX_GROWTH * sweeps, sweeps_left))
            update(trace[:, 0].sum(), trace[:, 0].sum() + max(sweeps, min_sweeps))


def information_sweeps(sampler: Sampler, settings: SubstitutionSettings) -> int:
    """Give the sweeps that estimate the observed information as precisely as the tolerance asks."""
    return _round_to_batches(min_final_sweeps(sampler) * (SubstitutionSettings.tolerance / settings.tolerance) ** 2)


def at_exact_fit(sampler: Sampler, theta: Floats, settings: SubstitutionSettings) -> EmEstimate:
    """Estimate the observed information at `theta`, which is already the exact maximum for independent sites."""
    sampler.use(theta)
    sampler.sweep(BURN_IN_SWEEPS)
    sweeps = information_sweeps(sampler, settings)
    return EmEstimate(theta, expect(sampler, theta, sweeps).covariance, np.empty((0, 3 + theta.size)), True)
