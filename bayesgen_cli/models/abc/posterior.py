"""From accepted draws to the tables of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.abc.adjust import OUTSIDE, TOO_FEW, Adjusted, Adjustment, adjust
from bayesgen_cli.models.abc.distance import Goal
from bayesgen_cli.models.abc.priors import Latent, Prior, normal_cdf
from bayesgen_cli.models.abc.sample import Sample, join, model_of, moments, quantiles, worth_for_mean
from bayesgen_cli.models.abc.settings import FEWEST_DRAWS, AbcSettings
from bayesgen_kernels.arrays import Floats

Priors = Mapping[str, Latent]
"""By model."""
_MORE_DRAWS = "Raise --draws, or match fewer --summaries."


@dataclass
class Findings:
    """A result under way."""

    tables: dict[str, pl.DataFrame] = field(default_factory=lambda: {"summary": pl.DataFrame(schema=SUMMARY_SCHEMA)})
    draws: dict[str, Floats] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)


def quantities(sample: Sample, prior: Latent, derived: tuple[str, ...]) -> dict[str, Floats]:
    values = prior.transform(sample.latent)
    named = {name: values[:, prior.names.index(name)] for name in prior.varying}
    return named | {name: sample.outputs[:, k - len(derived)] for k, name in enumerate(derived)}


def _misfit(sample: Sample, goal: Goal) -> str:
    gaps = goal.gaps(sample.outputs)
    offsets = np.abs(gaps.mean(axis=0)) / (gaps.std(axis=0) + 1e-12)
    k = goal.used[int(offsets.argmax())]
    low, high = np.quantile(sample.outputs[:, k], [0.025, 0.975])
    return (
        f"the model does not fit, since {OUTSIDE}: {goal.names[k]} is {goal.observed[k]:.4g}, and most accepted "
        f"simulations have {low:.4g} to {high:.4g}. The tables are for data like those. Match fewer --summaries, "
        "or change the model or the --prior (for the coalescent, try --gamma-shape or --demography)."
    )


def adjust_each_model(
    sample: Sample, priors: Priors, goal: Goal, settings: AbcSettings, worth: float | None = None
) -> dict[str, Adjusted]:
    """For the models that have any draws. `worth` is the effective size of a sample from chains."""
    chosen = model_of(sample.latent, len(priors))
    return {
        name: adjust(part, goal, len(prior.drawn), worth, checked=settings.adjust == "auto")
        for number, (name, prior) in enumerate(priors.items())
        if len(part := sample[chosen == number])
    }


def join_adjusted(models: Mapping[str, Adjusted], several: bool, goal: Goal, findings: Findings) -> Sample:
    """Join the models' draws, and record how each was adjusted, or why it was not."""
    best = max(models, key=lambda name: models[name].sample.weights.sum())
    for name, model in models.items():
        whose = f" of {name}" * several
        if model.obstacle == OUTSIDE and name == best:
            findings.failures += [] if findings.failures else [_misfit(model.sample, goal)]
        elif model.obstacle == TOO_FEW and name == best:
            findings.failures += (
                [] if findings.failures else [f"the draws{whose} cannot be adjusted, since {TOO_FEW}. {_MORE_DRAWS}"]
            )
        elif model.obstacle and len(model.sample) >= FEWEST_DRAWS:
            cure = "That model may not fit." if model.obstacle == OUTSIDE else "Raise --draws."
            findings.warnings.append(f"The draws{whose} were not adjusted, since {model.obstacle}. {cure}")
        elif model.method is Adjustment.REWEIGHTING and name == best and model.sample.effective < FEWEST_DRAWS / 2:
            findings.failures.append(
                f"the draws{whose} are worth only {model.sample.effective:.0f} once they are reweighted to the "
                "observed summaries. Raise --simulations, or match fewer --summaries."
            )
    findings.record["adjustment"] = {name: model.method.value for name, model in models.items()}
    findings.record["adjusted"] = any(model.method is not Adjustment.NONE for model in models.values())
    return join([model.sample for model in models.values()])


def _check_limits(sample: Sample, prior: Prior, findings: Findings) -> None:
    """A posterior that is cut off by the user's own prior gets a warning. One that a default cuts off is a failure."""
    for k, name in enumerate(prior.drawn):
        mean, variance = moments(normal_cdf(sample.latent[:, [k]]), sample.weights)
        sd = float(variance[0, 0]) ** 0.5
        for end, cuts, gap in zip(("lower", "upper"), prior.limits(name), (mean[0], 1 - mean[0]), strict=True):
            if not (cuts and sd < 0.2 and gap < 1.6 * sd):
                continue
            text = f"posterior of {name} is pressed against the {end} end of its"
            if end == "upper" and name in prior.capped:
                findings.failures.append(f"the {text} default prior, {prior.texts[name]}. Give a wider --prior.")
            else:
                findings.warnings.append(f"The {text} prior, {prior.texts[name]}. Widen it.")


def tabulate(sample: Sample, priors: Priors, derived: tuple[str, ...], findings: Findings, chains: int = 0) -> None:
    """Adds `summary` and `draws`. Chains must be of one length, and in order."""
    chosen, several, total = model_of(sample.latent, len(priors)), len(priors) > 1, sample.weights.sum()
    rows: list[tuple[Any, ...]] = []
    frames = []
    for number, (model, prior) in enumerate(priors.items()):
        part = sample[chosen == number]
        if several:
            share, worth = part.weights.sum() / total, sample.effective
            error = (share * (1 - share) / worth) ** 0.5
            rows.insert(number, (f"probability:{model}", share, error, None, None, None, worth))
        if not len(part):
            continue
        values = quantities(part, prior, derived)
        columns = values | {"weight": part.weights / total, "distance": part.distances}
        frames.append(pl.DataFrame({"model": [model] * len(part)} | columns if several else columns))
        if isinstance(prior, Prior) and part.effective >= FEWEST_DRAWS:
            _check_limits(part, prior, findings)
        for name, column in values.items():
            mean, variance = moments(column[:, None], part.weights)
            diagnostics: tuple[float | None, float] = None, worth_for_mean(column, part.weights)
            if chains:
                from bayesgen_cli.inference.diagnostics import effective_size, rhat

                findings.draws[name] = trace = column.reshape(chains, -1)
                diagnostics = rhat(trace), effective_size(trace)
            interval = quantiles(column, part.weights, [0.025, 0.975])
            rows.append((f"{model}:" * several + name, mean[0], variance[0, 0] ** 0.5, *interval, *diagnostics))
    draws = pl.concat(frames, how="diagonal")
    draws = draws.select(pl.exclude("weight", "distance"), "weight", "distance")
    findings.tables["summary"] = pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row").fill_nan(None)
    chain = (pl.int_range(pl.len()) * chains // pl.len() + 1).alias("chain")
    findings.tables["draws"] = draws.select(chain, pl.all()) if chains else draws


def add_maximum(
    sample: Sample, prior: Latent, log_prior: Any, findings: Findings, rng: np.random.Generator, worth: float
) -> None:
    """Parameters get their maximum-likelihood rows. A derived quantity is no parameter, and keeps its posterior."""
    from bayesgen_cli.models.abc.likelihood import maximise

    found = maximise(replace(sample, latent=sample.latent[:, : len(prior.drawn)]), prior, log_prior, worth, rng)
    rows = [
        (name, *found.estimates.get(name, rest[:4]), *rest[4:]) for name, *rest in findings.tables["summary"].rows()
    ]
    findings.tables["summary"] = pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")
    findings.tables["likelihood"] = found.profile
    findings.warnings += found.warnings


def unreached(goal: Goal, lowest: Floats, highest: Floats) -> list[str]:
    """The matched summaries that no simulation came up or down to."""
    return [
        f"{goal.names[k]} is {goal.observed[k]:.6g}, and simulations gave {lowest[k]:.6g} to {highest[k]:.6g}"
        for k in goal.used
        if max(lowest[k] - goal.observed[k], goal.observed[k] - highest[k]) * goal.weights[k] > goal.within(0).limit
    ]


def judge(accepted: int, worth: float, gaps: list[str], simulations: int, findings: Findings) -> None:
    if gaps:
        findings.failures.append(
            f"the prior cannot reach the data: {'; '.join(gaps[:3])}. Widen the --prior, or change the model."
        )
    if not accepted:
        findings.failures.append(
            f"no draw was accepted in {simulations:,} simulations. Raise --tolerance or leave it out, match fewer "
            "--summaries, or raise --simulations."
        )
    elif worth < FEWEST_DRAWS * 0.5:
        findings.failures.append(
            f"only {worth:.0f} effective draws came from {simulations:,} simulations. "
            "Raise --tolerance, --simulations or --draws."
        )
