"""Timing a few sweeps, for `check --estimate`.

A *sweep* of the Gibbs sampler redraws every site's substitution history, and sweeps take most of a fit's time.
"""

import time

import numpy as np

from bayesgen_cli.execution.stages import Cost
from bayesgen_cli.models.substitution.averages import Averages, ancestor_tables
from bayesgen_cli.models.substitution.em import BURN_IN_SWEEPS, first_sweeps, information_sweeps, min_final_sweeps
from bayesgen_cli.models.substitution.likelihood import NODES
from bayesgen_cli.models.substitution.problem import SubstitutionProblem
from bayesgen_cli.models.substitution.sampler import Sampler

_MIN_TIMED = 4
_MAX_TIMED = 40
_SHORT_ITERATIONS = 6
"""The usual number of EM iterations before the number of sweeps is raised."""


def _sweeps(problem: SubstitutionProblem, sampler: Sampler) -> int:
    """Give the usual number of sweeps in a fit, apart from those of the chains.

    They are those of EM, those that average the counts and ancestors, and those that integrate the log-likelihood over
    `NODES` quadrature points. A Bayesian fit has only the last of these.
    """
    settings = problem.settings
    likelihood = 0 if settings.independent else problem.averaging_sweeps + 2 * NODES * BURN_IN_SWEEPS
    if settings.method == "bayes":
        return likelihood
    fit = information_sweeps(sampler, settings)
    if not settings.independent:
        short = _SHORT_ITERATIONS * (first_sweeps(sampler) + BURN_IN_SWEEPS)
        fit = min(settings.max_sweeps, short + min_final_sweeps(sampler) + fit)
    return fit + problem.averaging_sweeps + likelihood


def estimate_cost(problem: SubstitutionProblem, seed: int, threads: int, budget_seconds: float) -> Cost:
    """Estimate the time of all the sweeps outside the chains, from a few of them.

    A sweep's time depends on the rates, so each timed sweep is followed by an M step to bring them near the estimates.
    """
    model, theta = problem.model, problem.start
    sampler = Sampler(problem.layout, model, np.random.default_rng(seed), threads)
    averages, times = Averages(sampler, problem.ancestors), list[float]()
    while len(times) < _MIN_TIMED or (sum(times) < budget_seconds and len(times) < _MAX_TIMED):
        sampler.use(theta)
        began = time.perf_counter()
        sampler.sweep()
        sums = averages.add(sampler)
        times.append(time.perf_counter() - began)
        theta = theta if problem.settings.independent else model.maximise(theta, sums)
    sweeps = _sweeps(problem, sampler)
    # The later half of the timings were made nearest to the estimates.
    seconds = sweeps * float(np.median(times[len(times) // 2 :]))
    began = time.perf_counter()
    if problem.ancestors.size:
        ancestor_tables(problem.study, problem.layout, [averages], problem.settings.ancestors == "all")
    seconds += time.perf_counter() - began
    return Cost(seconds, assumed={"sweeps_assumed": sweeps} if problem.settings.method == "em" else {})
