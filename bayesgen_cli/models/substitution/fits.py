"""Fitting by Monte Carlo EM or by Gibbs sampling. The same tables are made from either.

`theta` holds the logarithms of the branch lengths, rate factors and root sequence's odds. A *history* is one draw of
every ancestral base and substitution, and a *sweep* of the `Sampler` redraws it at every site. `Averages` sums the
histories' substitution counts (`jumps`) and times in each three-base context (`times`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.progress import progress
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.substitution import quantities
from bayesgen_cli.models.substitution.averages import Averages, mean_of
from bayesgen_cli.models.substitution.em import BURN_IN_SWEEPS, EmEstimate, at_exact_fit, monte_carlo_em
from bayesgen_cli.models.substitution.problem import SubstitutionProblem
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_kernels.arrays import Floats


@dataclass(frozen=True)
class SubstitutionFit:
    """The estimated or posterior mean parameters `theta`, with the histories' averages and the fit's diagnostics."""

    theta: Floats
    estimates: pl.DataFrame
    """A row of the summary table for each of `quantities.names`."""
    averages: Sequence[Averages]
    sampler: Sampler
    """A sampler whose histories are in equilibrium near `theta`."""
    record: Mapping[str, Any]
    failures: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    covariance: Floats | None = None
    """The covariance of `theta`, which only a maximum-likelihood fit has."""
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    draws: Mapping[str, Floats] = field(default_factory=dict)


def _iterations(problem: SubstitutionProblem, estimate: EmEstimate) -> pl.DataFrame:
    """Tabulate each EM iteration's sweeps, step, Monte Carlo error and context ratios.

    A row of the trace holds the sweeps, the step and the error, and then `theta`.
    """
    trace, model = estimate.trace, problem.model
    ratios = zip(quantities.main_names(model), np.exp(trace[:, 3:][:, model.ratios]).T, strict=False)
    columns = {"sweeps": trace[:, 0].astype(int), "step": trace[:, 1], "mc_error": trace[:, 2]}
    return pl.DataFrame({"iteration": np.arange(len(trace)) + 1, **columns, **dict(ratios)})


def fit_by_em(problem: SubstitutionProblem, seed: int, threads: int, checkpoint: Checkpoint) -> SubstitutionFit:
    """Find the maximum-likelihood estimates, and then average the substitution histories at them."""
    model, settings = problem.model, problem.settings
    sampler = Sampler(problem.layout, model, np.random.default_rng(seed), threads)
    if settings.independent:
        estimate = at_exact_fit(sampler, problem.start, settings)
    else:
        estimate = monte_carlo_em(sampler, problem.start, settings, checkpoint)
    sampler.use(estimate.theta)
    sampler.sweep(BURN_IN_SWEEPS)
    averages = Averages(sampler, problem.ancestors)
    sweeps = problem.averaging_sweeps
    with progress("Counts and ancestors, sweeps") as update:
        while averages.count < sweeps:
            sampler.sweep()
            sums = averages.add(sampler)
            update(averages.count, sweeps)
    times = mean_of([averages], "times")
    frequency_variance: Floats | float = 0.0
    # Base frequencies that were counted, and not fitted, are missing from the covariance, so add their error.
    if settings.model != "jc" and not model.rates.weights:
        sums = sums._replace(jumps=mean_of([averages], "jumps"), times=times)
        frequency_variance = quantities.variance_from_frequencies(
            model, estimate.theta, sums, problem.frequency_covariance
        )
    study = problem.study
    estimates = quantities.by_delta_method(
        model, study.tree, estimate.theta, estimate.covariance, times, frequency_variance
    )
    record = {"em_iterations": len(estimate.trace), "em_sweeps": int(estimate.trace[:, 0].sum())}
    failures = (
        ()
        if estimate.converged
        else (
            f"EM had not converged after {record['em_sweeps']:,} sweeps: its last step was {estimate.trace[-1, 1]:.2g} "
            f"standard errors, and its Monte Carlo error {estimate.trace[-1, 2]:.2g}. Raise --max-sweeps or "
            "--tolerance.",
        )
    )
    tables = {} if settings.independent else {"iterations": _iterations(problem, estimate)}
    return SubstitutionFit(
        estimate.theta, estimates, [averages], sampler, record, failures, (), estimate.covariance, tables
    )


def plan_sampling(
    problem: SubstitutionProblem, sampling: Sampling, threads: int, checkpoint: Checkpoint
) -> Stages[SubstitutionFit]:
    """Plan the Gibbs sampler over substitution histories and parameters, whose chains shards may divide."""
    from bayesgen_cli.inference.chains import Posterior, plan_chains
    from bayesgen_cli.models.substitution.chain import SubstitutionChain

    def make_chain(rng: np.random.Generator) -> SubstitutionChain:
        sampler = Sampler(problem.layout, problem.model, rng, max(1, threads // sampling.chains))
        return SubstitutionChain(sampler, problem.study.tree, problem.start, problem.ancestors)

    def summarise(posterior: Posterior[SubstitutionChain]) -> SubstitutionFit:
        """Pool the chains. The fit's `theta` is the posterior mean of the log parameters."""
        averages = [chain.averages for chain in posterior.chains]
        theta = np.sum([chain.theta_sum for chain in posterior.chains], axis=0) / sum(part.count for part in averages)
        draws = {name: values for name, values in posterior.draws.items() if not name.startswith("rate:")}
        sampler = posterior.chains[0].sampler
        return SubstitutionFit(
            theta,
            posterior.summary,
            averages,
            sampler,
            posterior.record,
            posterior.failures,
            posterior.warnings,
            draws=draws,
        )

    return plan_chains(make_chain, sampling, threads, checkpoint).then(summarise)
