"""`abc` and `check_abc`: the Python API for models that can simulate.

Approximate Bayesian computation (ABC) draws parameters, simulates data from them, and accepts the draws whose summary
statistics are within a *tolerance* of the observed ones. A fit has four steps:

1. *Pilot* simulations from the prior set the summaries' scales in the distance, which the `Criterion` holds.

2. A sampler (rejection, MCMC or sequential Monte Carlo, SMC) finds the accepted draws, a weighted `Sample`.

3. The draws are *adjusted*, by regression or reweighting, for their remaining distance from the data.

4. The fit is checked by further simulations.

The `Engine` runs the simulations. It counts those `spent` and `left` of its `budget`, and keeps each summary's `lowest`
and `highest` value. *Latent* values are the parameters, transformed to be standard normal under the prior. Each step
adds its tables and messages to `findings`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.result import Result
from bayesgen_cli.execution.contexts import within
from bayesgen_cli.execution.stages import Cost, Stages, run_whole, single_unit, without_units
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc import checks, rejection
from bayesgen_cli.models.abc.adjust import Adjustment
from bayesgen_cli.models.abc.conclude import check_method, conclude, note_failures
from bayesgen_cli.models.abc.distance import Criterion, unscaled_criterion
from bayesgen_cli.models.abc.engine import Engine
from bayesgen_cli.models.abc.likelihood import standard_normal
from bayesgen_cli.models.abc.posterior import (
    FitReport,
    add_maximum_likelihood,
    adjust_each_model,
    check_draws,
    join_adjusted,
    summaries_out_of_range,
    tabulate,
)
from bayesgen_cli.models.abc.problem import Problem
from bayesgen_cli.models.abc.sample import Sample, resample
from bayesgen_cli.models.abc.settings import AbcSettings
from bayesgen_cli.models.abc.smc import smc
from bayesgen_cli.models.abc.trial import estimate_cost
from bayesgen_cli.models.findings import Finding, findings_result

if TYPE_CHECKING:
    from bayesgen_cli.inference.checkpoint import Checkpoint

DRAWS = 1000
"""The default number of draws to keep."""
ML_DRAWS = 5000
"""Maximum likelihood estimates a density, which takes more draws."""
PILOT = 1000
"""The simulations from the prior that set the summaries' scales."""
REFERENCE = 100_000
"""The most simulations in the coverage check's reference table."""
TARGET_ESS = 400
"""The effective sample size that SMC gives by default, which is also the target for MCMC chains."""
BUDGET = 20_000_000
"""The default limit on simulations, which `Problem.effort` multiplies."""
SIMULATIONS_PER_DRAW = 100
"""By default, rejection keeps the closest 1% of simulations, or fewer at a higher effort."""
MIN_ACCEPTANCE = 0.01
"""By default, SMC stops at this acceptance rate, divided by the effort."""
_ACCEPTANCE_DIVISOR = 5
"""SMC goes on to an acceptance rate this many times lower if its draws are too far from the data to reweight."""


Accepted = tuple[Sample, float]
"""What a sampler gives: the accepted simulations, and the tolerance that they meet."""


def _engine(problem: Problem, settings: AbcSettings, seed: int, threads: int) -> Engine:
    """Check the settings against the models, and make an engine that has the whole budget."""
    check_method(settings, {model.name: model.prior for model in problem.models})
    criterion = unscaled_criterion(problem.observed, settings.summaries or problem.summaries, settings.distance)
    return Engine(problem.models, criterion, settings.simulations or BUDGET * problem.effort, seed, threads)


def _budget_for_checks(budget: int, settings: AbcSettings) -> tuple[int, int]:
    """Give the simulations that are set aside for the posterior predictive check and for the coverage check."""
    return min(settings.predictive, budget // 20), min(REFERENCE, budget // 4) if settings.coverage else 0


def _check_noise(engine: Engine, pilot: Sample, settings: AbcSettings, warnings: list[str]) -> None:
    """Stop if the simulator is deterministic, or only warn if a tolerance stands for the error of the data."""
    if engine.derived or not engine.is_deterministic(pilot):
        return
    text = (
        "The simulator gave the same summaries twice for the same parameters, so it has no noise or a fixed seed. "
        "Draw from `rng`, or in a program take the seed from {seed}."
    )
    if settings.tolerance is None:
        raise InputError(f"{text} If it is meant to have none, give the error of the data as --tolerance.")
    warnings.append(text)


def _plan_chains(
    engine: Engine,
    pilot: Sample,
    settings: AbcSettings,
    sampling: Sampling,
    checkpoint: "Checkpoint | None",
    findings: FitReport,
) -> Stages[Accepted]:
    """Find starting points within the tolerance, using at most half of the budget, and plan ABC-MCMC from them.

    With the coalescent and a given tolerance, rejection finds one start for each chain. Otherwise a short SMC run finds
    the starts, the tolerance if none is given, and the acceptance rate that sets the thinning.
    """
    from bayesgen_cli.inference.checkpoint import chosen_fields, fingerprint
    from bayesgen_cli.models.abc.mcmc import STARTS, Chains, default_thin, has_genealogy, plan_mcmc

    model = engine.models[0]
    tolerance = settings.tolerance
    budget = engine.budget
    if checkpoint:
        data = [engine.criterion.names, engine.criterion.observed, model.prior.texts, model.simulator.identity()]
        settings_fields = [chosen_fields(settings), chosen_fields(sampling)]
        checkpoint.begin(lambda: {"data or model": fingerprint(data), "settings": fingerprint(settings_fields)})
    engine.budget = max(budget // 2, engine.spent)
    if tolerance is not None and has_genealogy(model):
        starts = rejection.plan_within_tolerance(engine, pilot, sampling.chains, tolerance).run()
        rate = 1.0
    else:
        starts, rounds = smc(engine, pilot, 2 * STARTS, settings, MIN_ACCEPTANCE * (0.2 if has_genealogy(model) else 2))
        tolerance = rounds[-1].tolerance if tolerance is None else tolerance
        starts = starts[starts.distances <= engine.criterion.within(tolerance).limit]
        rate = rounds[-1].accepted / rounds[-1].simulations
    engine.budget = budget
    if not len(starts):
        return without_units(lambda: (starts, tolerance))

    def accepted(chains: Chains) -> Accepted:
        """Add the chains' table and messages to the findings, and give their draws."""
        findings.tables["chains"] = chains.table
        findings.failures += chains.failures
        findings.warnings += chains.warnings
        findings.record |= chains.record
        return chains.sample, tolerance

    thin = settings.thin or default_thin(model, rate)
    return plan_mcmc(engine, starts, tolerance, thin, sampling, checkpoint).then(accepted)


def _equally_weighted(sample: Sample, chains: int, rng: np.random.Generator) -> Sample:
    """Resample each reweighted chain in order, since a chain's diagnostics and stored draws take no weights."""
    traces = np.arange(len(sample)).reshape(chains, -1)
    rows = np.concatenate([trace[resample(sample.weights[trace], trace.size, rng)] for trace in traces])
    return replace(sample[rows], weights=np.ones(len(sample)))


def _run_sizes(engine: Engine, settings: AbcSettings, effort: int) -> tuple[int, int, float]:
    """Give the draws to keep, the simulations to plan for, and the acceptance rate at which SMC stops."""
    if settings.method == "ml":
        draws, effort = settings.draws or ML_DRAWS, 1
    else:
        draws = settings.draws or DRAWS
    acceptance = settings.min_acceptance or MIN_ACCEPTANCE / effort
    if settings.sampler != "rejection":
        # As SMC's acceptance rate falls, its rounds are planned to cost twice as much in all as the last one.
        return draws, min(engine.budget, int(2 * draws / acceptance)), acceptance
    if settings.tolerance is not None:
        return draws, engine.budget, acceptance
    total = engine.budget if settings.simulations else min(engine.budget, SIMULATIONS_PER_DRAW * effort * draws)
    draws = draws if settings.draws else min(draws, max(100, total // 20))
    if draws > total / 2:
        raise SettingError(f"{draws:,} of {total:,} simulations is most of the prior. Raise --simulations.")
    return draws, total, acceptance


def _needs_closer_draws(engine: Engine, sample: Sample, settings: AbcSettings) -> bool:
    """Say whether reweighting would be chosen and would leave under half of the effective draws.

    That happens when few accepted summaries are near the data, and a lower tolerance is the cure.
    """
    if settings.adjust != "auto" or settings.tolerance is not None or settings.min_acceptance:
        return False
    models = adjust_each_model(sample, {model.name: model.prior for model in engine.models}, engine.criterion, settings)
    likeliest = max(models.values(), key=lambda model: model.sample.weights.sum())
    return likeliest.method is Adjustment.REWEIGHTING and likeliest.sample.ess < sample.ess / 2


def _run_smc(engine: Engine, pilot: Sample, settings: AbcSettings, effort: int, findings: FitReport) -> Accepted:
    """Run ABC-SMC, and go on to a lower tolerance if no regression adjustment suits its draws."""
    tolerance = settings.tolerance
    draws, _, acceptance = _run_sizes(engine, settings, effort)
    sample, rounds = smc(engine, pilot, draws, settings, acceptance, 0 if settings.draws else TARGET_ESS)
    if _needs_closer_draws(engine, sample, settings):
        log.info("A regression adjustment does not suit this posterior, so the tolerance is lowered further.")
        sample, rounds = smc(engine, sample, draws, settings, acceptance / _ACCEPTANCE_DIVISOR, TARGET_ESS, rounds)
    findings.tables["rounds"] = pl.DataFrame(map(asdict, rounds)).with_row_index("round")
    if len(rounds) == 1 and tolerance is None:
        findings.failures.append("the budget ended before the first round did. Raise --simulations.")
    if tolerance is not None and rounds[-1].tolerance > tolerance:
        findings.failures.append(
            f"no draw was accepted at --tolerance {tolerance:g} in {engine.spent:,} simulations; the tables are "
            f"for {rounds[-1].tolerance:.4g}. Raise --tolerance or --simulations, or match fewer --summaries."
        )
    return sample, rounds[-1].tolerance


def _plan_independent(
    engine: Engine, pilot: Sample, settings: AbcSettings, effort: int, findings: FitReport
) -> Stages[Accepted]:
    """Plan rejection or SMC, the samplers whose draws do not form chains."""
    tolerance = settings.tolerance
    draws, total, _ = _run_sizes(engine, settings, effort)
    if settings.sampler == "smc":
        stages = without_units(lambda: _run_smc(engine, pilot, settings, effort, findings))
    elif tolerance is not None:
        sampled = rejection.plan_within_tolerance(engine, pilot, draws, tolerance, settings.splits)
        stages = sampled.then(lambda sample: (sample, tolerance))
    else:
        sampled = rejection.plan_nearest(engine, pilot, draws, total)
        stages = sampled.then(lambda sample: (sample, float(sample.distances.max())))

    def warn_if_short(accepted: Accepted) -> Accepted:
        """Pass the draws on, with a warning if the budget ran out before there were enough."""
        count = len(accepted[0])
        if 0 < count < draws and not engine.left:
            findings.warnings.append(f"The budget gave {count:,} of {draws:,} draws. Raise --simulations for more.")
        return accepted

    return stages.then(warn_if_short)


def _summarise(
    accepted: Accepted,
    problem: Problem,
    engine: Engine,
    pilot_criterion: Criterion,
    settings: AbcSettings,
    findings: FitReport,
) -> Result:
    """Adjust and tabulate the accepted draws, and run the model checks on the budget that was set aside for them."""
    sample, tolerance = accepted
    priors = {model.name: model.prior for model in problem.models}
    engine.budget = settings.simulations or BUDGET * problem.effort
    n_predictive, n_reference = _budget_for_checks(engine.budget, settings)
    criterion = engine.criterion.within(tolerance)
    chains = findings.record.get("chains", 0)
    findings.record |= {"sampler": settings.sampler, "simulations": engine.spent, "accepted": len(sample)}
    simulated = np.vstack([engine.lowest, engine.highest, sample.outputs[:, : len(criterion.names)]])
    out_of_range = summaries_out_of_range(criterion, simulated.min(axis=0), simulated.max(axis=0))
    check_draws(len(sample), sample.ess, out_of_range, engine.spent, findings)
    if len(sample):
        ess = findings.record.get("effective_draws")
        if settings.adjusted:
            models = adjust_each_model(sample, priors, criterion, settings, ess)
            sample = join_adjusted(models, len(priors) > 1, criterion, findings)
            if chains and np.ptp(sample.weights):
                sample = _equally_weighted(sample, chains, engine.rng)
        tabulate(sample, priors, engine.derived, findings, chains)
        if settings.method == "ml" and not findings.failures:
            prior = problem.models[0].prior
            add_maximum_likelihood(sample, prior, standard_normal, findings, engine.rng, ess or sample.ess)
        if n_predictive:
            latent = sample.latent[resample(sample.weights, n_predictive, engine.rng)]
            predicted = engine.gather(n_predictive, lambda _, at, count: latent[at : at + count], "Predictions")
            checks.predictive(predicted.outputs, criterion, findings)
    if settings.coverage:
        reference = engine.gather(n_reference, engine.from_prior, "Simulations for the coverage check")
        checks.coverage(reference, priors, engine.derived, pilot_criterion, settings, findings, engine.rng)
    findings.record["simulations_with_checks"] = engine.spent
    note_failures(engine.failures, engine.spent, settings, findings)
    problem = replace(problem, dropped=pl.concat([problem.dropped, engine.failures.dropped()]))
    return conclude(problem, criterion, settings, findings)


def _deferred(unit_name: str, n_units: int, plan: Callable[[], Stages[Result]]) -> Stages[Result]:
    """Put off `plan` until a stage runs.

    A unit is a piece of work that a shard can run by itself. `n_units` is an upper bound on the plan's units, and any
    beyond those that it has are empty.
    """

    def run_units(numbers: Sequence[int]) -> Iterator[Any]:
        """Run those of these units that the plan has, and yield None for the rest. `numbers` are ascending."""
        n_planned = bisect_left(numbers, plan().n_units)
        yield from plan().run_units(numbers[:n_planned])
        yield from repeat(None, len(numbers) - n_planned)

    return Stages(unit_name, n_units, run_units, lambda outcomes: plan().combine(islice(outcomes, plan().n_units)))


def plan_abc(
    problem: Problem,
    settings: AbcSettings | None = None,
    sampling: Sampling = Sampling(),
    threads: int = 1,
    checkpoint: "Checkpoint | None" = None,
) -> Stages[Result]:
    """Fit the problem's model, or compare its models, by approximate Bayesian computation.

    `settings` chooses the sampler, tolerance and adjustment. Rejection and SMC use only the seed of `sampling`; MCMC
    uses all of it, and saves its chains to `checkpoint`. The result does not depend on `threads`.

    The units are chains for MCMC, batches for rejection with a known budget, and else the whole fit. The pilot
    simulations wait for the first stage where they can, since an estimate for a slow simulator should not have to pay
    for them.
    """
    settings, findings = settings or AbcSettings(), FitReport()
    for model in problem.models:
        log.info(f"Priors of {model.name}: {'; '.join(f'{k} = {text}' for k, text in model.prior.texts.items())}.")
    engine = _engine(problem, settings, sampling.seed, threads)
    for_checks = sum(_budget_for_checks(engine.budget, settings))
    engine.budget -= for_checks
    draws, max_simulations, _ = _run_sizes(engine, settings, problem.effort)

    @cache
    def after_pilot() -> Stages[Result]:
        """Run the pilot, once, and plan the sampler and the summary that follow it."""
        with engine.running():
            pilot = engine.pilot(min(PILOT, engine.budget // 2), settings.scaling)
            _check_noise(engine, pilot, settings, findings.warnings)
            pilot_criterion = engine.criterion
            if settings.sampler == "mcmc":
                sampled = _plan_chains(engine, pilot, settings, sampling, checkpoint, findings)
            else:
                sampled = _plan_independent(engine, pilot, settings, problem.effort, findings)
        return sampled.then(lambda accepted: _summarise(accepted, problem, engine, pilot_criterion, settings, findings))

    def estimator(budget_seconds: float) -> Cost:
        still_to_finish = for_checks + (0 if engine.spent else PILOT)
        return estimate_cost(engine, settings, sampling, draws, max_simulations, still_to_finish, budget_seconds)

    if not settings.splits:
        stages = single_unit("whole fits", lambda: after_pilot().run())
    elif settings.sampler == "mcmc":
        stages = _deferred("chains", sampling.chains, after_pilot)
    elif settings.tolerance is None:
        stages = _deferred(rejection.UNIT_NAME, rejection.max_batches(engine, max_simulations), after_pilot)
    else:
        stages = after_pilot()  # The pilot's acceptance rate sets the size of the batches.
    return within(replace(stages, estimator=estimator), engine.running)


abc = run_whole(plan_abc)


def check_abc(problem: Problem, settings: AbcSettings | None = None, seed: int = 1, threads: int = 1) -> Result:
    """Run only the pilot simulations, and report how their summaries lie around the observed ones."""
    settings = settings or AbcSettings()
    engine = _engine(problem, settings, seed, threads)
    with engine.running():
        pilot, warnings = engine.pilot(PILOT, settings.scaling), list[str]()
        _check_noise(engine, pilot, settings, warnings)
    criterion = engine.criterion
    findings: list[Finding] = [("data", item, value) for item, value in problem.record.items()]
    findings += [(f"prior of {m.name}", name, text) for m in problem.models for name, text in m.prior.texts.items()]
    findings += [("observed", name, f"{value:.6g}") for name, value in problem.observed.items()]
    for k in criterion.used:
        findings.append(("pilot range", criterion.names[k], f"{engine.lowest[k]:.6g} to {engine.highest[k]:.6g}"))
        findings.append(("scale", criterion.names[k], f"{1 / criterion.weights[k]:.6g}"))
    findings += [("pilot", "simulations", engine.spent), ("pilot", "failed", engine.failures.count)]
    if settings.tolerance is not None:
        findings.append(
            ("pilot", "within tolerance", criterion.within(settings.tolerance).accepts(pilot.outputs).sum())
        )
    warnings += [
        f"The prior may not reach the data: {text}."
        for text in summaries_out_of_range(criterion, engine.lowest, engine.highest)
    ]
    return findings_result(
        findings, pl.concat([problem.dropped, engine.failures.dropped()]), [*problem.warnings, *warnings]
    )
