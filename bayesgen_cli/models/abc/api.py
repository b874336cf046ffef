"""`abc` and `check_abc`: the Python API for models that can simulate."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.trial import Trial
from bayesgen_cli.data.result import Result
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc import checks
from bayesgen_cli.models.abc.adjust import Adjustment
from bayesgen_cli.models.abc.conclude import check_method, conclude, note_failures
from bayesgen_cli.models.abc.distance import unscaled_goal
from bayesgen_cli.models.abc.engine import Engine
from bayesgen_cli.models.abc.likelihood import standard_normal
from bayesgen_cli.models.abc.posterior import (
    Findings,
    add_maximum,
    adjust_each_model,
    join_adjusted,
    judge,
    tabulate,
    unreached,
)
from bayesgen_cli.models.abc.problem import Problem
from bayesgen_cli.models.abc.rejection import nearest, within_tolerance
from bayesgen_cli.models.abc.sample import Sample, resample
from bayesgen_cli.models.abc.settings import AbcSettings
from bayesgen_cli.models.abc.smc import smc
from bayesgen_cli.models.abc.trial import try_fit
from bayesgen_cli.models.findings import Finding, findings_result

if TYPE_CHECKING:
    from bayesgen_cli.inference.checkpoint import Checkpoint

DRAWS, ML_DRAWS, PILOT, REFERENCE = 1000, 5000, 1000, 100_000
WORTH = 400
"""Effective draws that smc gives by default."""
BUDGET, SIMULATIONS_PER_DRAW, MIN_ACCEPTANCE = 20_000_000, 100, 0.01
"""At an effort of 1."""
_CLOSER = 5
"""Divides the acceptance at which smc stops, if its draws turn out too far from the data to be reweighted."""


@contextmanager
def _engine(problem: Problem, settings: AbcSettings, seed: int, threads: int) -> Iterator[Engine]:
    check_method(settings, {model.name: model.prior for model in problem.models})
    goal = unscaled_goal(problem.observed, settings.summaries or problem.summaries, settings.distance)
    with ExitStack() as stack:
        for model in problem.models:
            stack.enter_context(model.simulator.started(model.prior, goal.names, threads))
        yield Engine(problem.models, goal, settings.simulations or BUDGET * problem.effort, seed, threads)


def _check_noise(engine: Engine, pilot: Sample, settings: AbcSettings, warnings: list[str]) -> None:
    if engine.derived or not engine.repeats_itself(pilot):
        return
    text = (
        "The simulator gave the same summaries twice for the same parameters, so it has no noise or a fixed seed. "
        "Draw from `rng`, or in a program take the seed from {seed}."
    )
    if settings.tolerance is None:
        raise InputError(f"{text} If it is meant to have none, give the error of the data as --tolerance.")
    warnings.append(text)


def _run_chains(
    engine: Engine,
    pilot: Sample,
    settings: AbcSettings,
    sampling: Sampling,
    saved: "Checkpoint | None",
    found: Findings,
) -> tuple[Sample, float]:
    from bayesgen_cli.inference.checkpoint import chosen_fields, fingerprint
    from bayesgen_cli.models.abc.mcmc import STARTS, default_thin, is_local, mcmc

    model, tolerance, budget = engine.models[0], settings.tolerance, engine.budget
    if saved:
        data = [engine.goal.names, engine.goal.observed, model.prior.texts, model.simulator.identity()]
        chosen = [chosen_fields(settings), chosen_fields(sampling)]
        saved.begin(lambda: {"data or model": fingerprint(data), "settings": fingerprint(chosen)})
    engine.budget = max(budget // 2, engine.spent)
    if tolerance is not None and is_local(model):
        starts, rate = within_tolerance(engine, pilot, sampling.chains, tolerance), 1.0
    else:
        starts, rounds = smc(engine, pilot, 2 * STARTS, settings, MIN_ACCEPTANCE * (0.2 if is_local(model) else 2))
        tolerance = rounds[-1].tolerance if tolerance is None else tolerance
        starts = starts[starts.distances <= engine.goal.within(tolerance).limit]
        rate = rounds[-1].accepted / rounds[-1].simulations
    engine.budget = budget
    if not len(starts):
        return starts, tolerance
    chains = mcmc(engine, starts, tolerance, settings.thin or default_thin(model, rate), sampling, saved)
    found.tables["chains"] = chains.table
    found.failures += chains.failures
    found.warnings += chains.warnings
    found.record |= chains.record
    return chains.sample, tolerance


def _equally_weighted(sample: Sample, chains: int, rng: np.random.Generator) -> Sample:
    """Resample each reweighted chain in order, since a chain's diagnostics and stored draws take no weights."""
    traces = np.arange(len(sample)).reshape(chains, -1)
    rows = np.concatenate([trace[resample(sample.weights[trace], trace.size, rng)] for trace in traces])
    return replace(sample[rows], weights=np.ones(len(sample)))


def _sizes(engine: Engine, settings: AbcSettings, effort: int) -> tuple[int, int, float]:
    """The draws to keep, the simulations to plan for, and the acceptance at which smc stops."""
    draws, effort = (settings.draws or ML_DRAWS, 1) if settings.method == "ml" else (settings.draws or DRAWS, effort)
    acceptance = settings.min_acceptance or MIN_ACCEPTANCE / effort
    if settings.sampler != "rejection":
        return draws, min(engine.budget, int(2 * draws / acceptance)), acceptance
    if settings.tolerance is not None:
        return draws, engine.budget, acceptance
    total = engine.budget if settings.simulations else min(engine.budget, SIMULATIONS_PER_DRAW * effort * draws)
    draws = draws if settings.draws else min(draws, max(100, total // 20))
    if draws > total / 2:
        raise SettingError(f"{draws:,} of {total:,} simulations is most of the prior. Raise --simulations.")
    return draws, total, acceptance


def _needs_closer_draws(engine: Engine, sample: Sample, settings: AbcSettings) -> bool:
    """Reweighting leaves few effective draws, and extrapolates, where few accepted summaries are near the data."""
    if settings.adjust != "auto" or settings.tolerance is not None or settings.min_acceptance:
        return False
    models = adjust_each_model(sample, {model.name: model.prior for model in engine.models}, engine.goal, settings)
    likeliest = max(models.values(), key=lambda model: model.sample.weights.sum())
    return likeliest.method is Adjustment.REWEIGHTING and likeliest.sample.effective < sample.effective / 2


def _run_independent(
    engine: Engine, pilot: Sample, settings: AbcSettings, effort: int, findings: Findings
) -> tuple[Sample, float]:
    tolerance, (draws, total, acceptance) = settings.tolerance, _sizes(engine, settings, effort)
    if settings.sampler == "smc":
        sample, rounds = smc(engine, pilot, draws, settings, acceptance, 0 if settings.draws else WORTH)
        if _needs_closer_draws(engine, sample, settings):
            log.info("A regression adjustment does not suit this posterior, so the tolerance is lowered further.")
            sample, rounds = smc(engine, sample, draws, settings, acceptance / _CLOSER, WORTH, rounds)
        findings.tables["rounds"] = pl.DataFrame(map(asdict, rounds)).with_row_index("round")
        if len(rounds) == 1 and tolerance is None:
            findings.failures.append("the budget ended before the first round did. Raise --simulations.")
        if tolerance is not None and rounds[-1].tolerance > tolerance:
            findings.failures.append(
                f"no draw was accepted at --tolerance {tolerance:g} in {engine.spent:,} simulations; the tables are "
                f"for {rounds[-1].tolerance:.4g}. Raise --tolerance or --simulations, or match fewer --summaries."
            )
        tolerance = rounds[-1].tolerance
    elif tolerance is not None:
        sample = within_tolerance(engine, pilot, draws, tolerance, settings.splits)
    else:
        sample = nearest(engine, pilot, draws, total)
        tolerance = float(sample.distances.max())
    if 0 < len(sample) < draws and not engine.left:
        findings.warnings.append(f"The budget gave {len(sample):,} of {draws:,} draws. Raise --simulations for more.")
    return sample, tolerance


def abc(
    problem: Problem,
    settings: AbcSettings | None = None,
    sampling: Sampling = Sampling(),
    threads: int = 1,
    checkpoint: "Checkpoint | None" = None,
) -> Result:
    """Fit or compare the problem's models. Only MCMC uses more of `sampling` than its seed, or the `checkpoint`."""
    settings, findings = settings or AbcSettings(), Findings()
    priors = {model.name: model.prior for model in problem.models}
    for name, prior in priors.items():
        log.info(f"Priors of {name}: {'; '.join(f'{key} = {text}' for key, text in prior.texts.items())}.")
    with _engine(problem, settings, sampling.seed, threads) as engine:
        budget = engine.budget
        predictions, references = min(settings.predictive, budget // 20), min(REFERENCE, budget // 4)
        engine.budget -= predictions + references * bool(settings.coverage)
        if isinstance(shards.role, Trial):
            draws, most, _ = _sizes(engine, settings, problem.effort)
            try_fit(engine, settings, sampling, draws, most, PILOT + budget - engine.budget, shards.role)
        pilot = engine.pilot(min(PILOT, engine.budget // 2), settings.scaling)
        _check_noise(engine, pilot, settings, findings.warnings)
        under_prior = engine.goal
        if settings.sampler == "mcmc":
            sample, tolerance = _run_chains(engine, pilot, settings, sampling, checkpoint, findings)
        else:
            sample, tolerance = _run_independent(engine, pilot, settings, problem.effort, findings)
        goal, engine.budget, chains = engine.goal.within(tolerance), budget, findings.record.get("chains", 0)
        findings.record |= {"sampler": settings.sampler, "simulations": engine.spent, "accepted": len(sample)}
        seen = np.vstack([engine.lowest, engine.highest, sample.outputs[:, : len(goal.names)]])
        gaps = unreached(goal, seen.min(axis=0), seen.max(axis=0))
        judge(len(sample), sample.effective, gaps, engine.spent, findings)
        if len(sample):
            worth = findings.record.get("effective_draws")
            if settings.adjusted:
                models = adjust_each_model(sample, priors, goal, settings, worth)
                sample = join_adjusted(models, len(priors) > 1, goal, findings)
                if chains and np.ptp(sample.weights):
                    sample = _equally_weighted(sample, chains, engine.rng)
            tabulate(sample, priors, engine.derived, findings, chains)
            if settings.method == "ml" and not findings.failures:
                prior = problem.models[0].prior
                add_maximum(sample, prior, standard_normal, findings, engine.rng, worth or sample.effective)
            if predictions:
                latent = sample.latent[resample(sample.weights, predictions, engine.rng)]
                predicted = engine.gather(predictions, lambda _, at, count: latent[at : at + count], "Predictions")
                checks.predictive(predicted.outputs, goal, findings)
        if settings.coverage:
            reference = engine.gather(references, engine.from_prior, "Simulations for the coverage check")
            checks.coverage(reference, priors, engine.derived, under_prior, settings, findings, engine.rng)
    findings.record["simulations_with_checks"] = engine.spent
    note_failures(engine.failures, engine.spent, settings, findings)
    problem = replace(problem, dropped=pl.concat([problem.dropped, engine.failures.dropped()]))
    return conclude(problem, goal, settings, findings)


def check_abc(problem: Problem, settings: AbcSettings | None = None, seed: int = 1, threads: int = 1) -> Result:
    """Run only the pilot, and say how its summaries lie around the observed ones."""
    settings = settings or AbcSettings()
    with _engine(problem, settings, seed, threads) as engine:
        pilot, warnings = engine.pilot(PILOT, settings.scaling), list[str]()
        _check_noise(engine, pilot, settings, warnings)
    goal = engine.goal
    findings: list[Finding] = [("data", item, value) for item, value in problem.record.items()]
    findings += [(f"prior of {m.name}", name, text) for m in problem.models for name, text in m.prior.texts.items()]
    findings += [("observed", name, f"{value:.6g}") for name, value in problem.observed.items()]
    for k in goal.used:
        findings.append(("pilot range", goal.names[k], f"{engine.lowest[k]:.6g} to {engine.highest[k]:.6g}"))
        findings.append(("scale", goal.names[k], f"{1 / goal.weights[k]:.6g}"))
    findings += [("pilot", "simulations", engine.spent), ("pilot", "failed", engine.failures.count)]
    if settings.tolerance is not None:
        findings.append(("pilot", "within tolerance", goal.within(settings.tolerance).met(pilot.outputs).sum()))
    warnings += [f"The prior may not reach the data: {gap}." for gap in unreached(goal, engine.lowest, engine.highest)]
    return findings_result(
        findings, pl.concat([problem.dropped, engine.failures.dropped()]), [*problem.warnings, *warnings]
    )
