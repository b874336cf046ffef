"""From accepted draws to the tables of a fit.

*Latent* values are the parameters, transformed to be independent standard normals under the prior.

The draws are those that approximate Bayesian computation accepted, because their simulated summaries were near the
observed ones. A `Sample` has a row for each: its `latent` values, whose last picks the model if there are several, its
`outputs` (the summaries, then any *derived* quantities), its distance and its weight. `ess` is an effective sample
size. The `Criterion` holds the summaries' `names`, `observed` values and `weights` (1 over their scales), and `used`
lists those that are matched.

An *adjustment* corrects the draws for their remaining distance from the data. Its `obstacle`, if it could not be made,
is `OUTSIDE` (it would extrapolate) or `TOO_FEW` (draws).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.abc.adjust import OUTSIDE, TOO_FEW, Adjusted, Adjustment, adjust
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.priors import LatentPrior, Prior, normal_cdf
from bayesgen_cli.models.abc.sample import Sample, chosen_models, ess_of_mean, join, moments, quantiles
from bayesgen_cli.models.abc.settings import MIN_DRAWS, AbcSettings
from bayesgen_kernels.arrays import Floats

Priors = Mapping[str, LatentPrior]
"""The prior of each model, by the model's name."""
_MORE_DRAWS = "Raise --draws, or match fewer --summaries."


@dataclass
class FitReport:
    """The tables, messages and record of a fit, which its steps add to in turn."""

    tables: dict[str, pl.DataFrame] = field(default_factory=lambda: {"summary": pl.DataFrame(schema=SUMMARY_SCHEMA)})
    draws: dict[str, Floats] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)


def quantities(sample: Sample, prior: LatentPrior, derived: tuple[str, ...]) -> dict[str, Floats]:
    """Give the draws of each parameter that varies, on its own scale, and of each derived quantity."""
    values = prior.transform(sample.latent)
    named = {name: values[:, prior.names.index(name)] for name in prior.varying}
    return named | {name: sample.outputs[:, k - len(derived)] for k, name in enumerate(derived)}


def _misfit(sample: Sample, criterion: Criterion) -> str:
    """Say which observed summary is farthest outside the accepted ones."""
    deviations = criterion.deviations(sample.outputs)
    offsets = np.abs(deviations.mean(axis=0)) / (deviations.std(axis=0) + 1e-12)
    k = criterion.used[int(offsets.argmax())]
    low, high = np.quantile(sample.outputs[:, k], [0.025, 0.975])
    return (
        f"the model does not fit, since {OUTSIDE}: {criterion.names[k]} is {criterion.observed[k]:.4g}, and most "
        f"accepted simulations have {low:.4g} to {high:.4g}. The tables are for data like those. Match fewer "
        "--summaries, or change the model or the --prior (for the coalescent, try --gamma-shape or --demography)."
    )


def adjust_each_model(
    sample: Sample, priors: Priors, criterion: Criterion, settings: AbcSettings, ess: float | None = None
) -> dict[str, Adjusted]:
    """Adjust the draws of each model that has any. `ess` is the effective sample size of MCMC draws."""
    model_numbers = chosen_models(sample.latent, len(priors))
    return {
        name: adjust(part, criterion, len(prior.drawn), ess, checked=settings.adjust == "auto")
        for number, (name, prior) in enumerate(priors.items())
        if len(part := sample[model_numbers == number])
    }


def join_adjusted(models: Mapping[str, Adjusted], several: bool, criterion: Criterion, findings: FitReport) -> Sample:
    """Join the models' draws, and record how each was adjusted, or why it was not."""
    likeliest = max(models, key=lambda name: models[name].sample.weights.sum())
    for name, model in models.items():
        of_model = f" of {name}" * several
        if model.obstacle == OUTSIDE and name == likeliest:
            if not findings.failures:
                findings.failures.append(_misfit(model.sample, criterion))
        elif model.obstacle == TOO_FEW and name == likeliest:
            if not findings.failures:
                findings.failures.append(f"the draws{of_model} cannot be adjusted, since {TOO_FEW}. {_MORE_DRAWS}")
        elif model.obstacle and len(model.sample) >= MIN_DRAWS:
            remedy = "That model may not fit." if model.obstacle == OUTSIDE else "Raise --draws."
            findings.warnings.append(f"The draws{of_model} were not adjusted, since {model.obstacle}. {remedy}")
        elif model.method is Adjustment.REWEIGHTING and name == likeliest and model.sample.ess < MIN_DRAWS / 2:
            findings.failures.append(
                f"the draws{of_model} have an effective size of only {model.sample.ess:.0f} once reweighted to "
                "the observed summaries. Raise --simulations, or match fewer --summaries."
            )
    findings.record["adjustment"] = {name: model.method.value for name, model in models.items()}
    findings.record["adjusted"] = any(model.method is not Adjustment.NONE for model in models.values())
    return join([model.sample for model in models.values()])


def _check_limits(sample: Sample, prior: Prior, findings: FitReport) -> None:
    """Report a posterior that piles up at a bound of its prior: a failure for a default bound, else a warning.

    On the prior's probability scale, a flat posterior has an SD of 0.29. One that a bound cuts off is narrower, and has
    its mean within 1.6 SDs of that bound.
    """
    for k, name in enumerate(prior.drawn):
        mean, variance = moments(normal_cdf(sample.latent[:, [k]]), sample.weights)
        sd = float(variance[0, 0]) ** 0.5
        for end, truncates, distance in zip(
            ("lower", "upper"), prior.limits(name), (mean[0], 1 - mean[0]), strict=True
        ):
            if not (truncates and sd < 0.2 and distance < 1.6 * sd):
                continue
            text = f"posterior of {name} is pressed against the {end} end of its"
            if end == "upper" and name in prior.capped:
                findings.failures.append(f"the {text} default prior, {prior.texts[name]}. Give a wider --prior.")
            else:
                findings.warnings.append(f"The {text} prior, {prior.texts[name]}. Widen it.")


def tabulate(sample: Sample, priors: Priors, derived: tuple[str, ...], findings: FitReport, chains: int = 0) -> None:
    """Add the tables `summary` and `draws`. The draws of `chains` must be in order, and equal in number.

    A model's posterior probability is its share of the weight, with a binomial standard error.
    """
    model_numbers = chosen_models(sample.latent, len(priors))
    several = len(priors) > 1
    total = sample.weights.sum()
    rows: list[tuple[Any, ...]] = []
    frames = []
    for number, (model, prior) in enumerate(priors.items()):
        part = sample[model_numbers == number]
        if several:
            probability, ess = part.weights.sum() / total, sample.ess
            standard_error = (probability * (1 - probability) / ess) ** 0.5
            rows.insert(number, (f"probability:{model}", probability, standard_error, None, None, None, ess))
        if not len(part):
            continue
        values = quantities(part, prior, derived)
        columns = values | {"weight": part.weights / total, "distance": part.distances}
        frames.append(pl.DataFrame({"model": [model] * len(part)} | columns if several else columns))
        if isinstance(prior, Prior) and part.ess >= MIN_DRAWS:
            _check_limits(part, prior, findings)
        for name, column in values.items():
            mean, variance = moments(column[:, None], part.weights)
            diagnostics: tuple[float | None, float] = None, ess_of_mean(column, part.weights)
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
    sample: Sample, prior: LatentPrior, log_prior: Any, findings: FitReport, rng: np.random.Generator, ess: float
) -> None:
    """Put maximum-likelihood estimates in the table `summary`. Derived quantities keep their posterior.

    `log_prior` gives the prior's log density at rows of latent values. The likelihood is the draws' density over it.
    """
    from bayesgen_cli.models.abc.likelihood import maximise_likelihood

    maximum = maximise_likelihood(
        replace(sample, latent=sample.latent[:, : len(prior.drawn)]), prior, log_prior, ess, rng
    )
    rows = [
        (name, *maximum.estimates.get(name, columns[:4]), *columns[4:])
        for name, *columns in findings.tables["summary"].rows()
    ]
    findings.tables["summary"] = pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")
    findings.tables["likelihood"] = maximum.profile
    findings.warnings += maximum.warnings


def summaries_out_of_range(criterion: Criterion, lowest: Floats, highest: Floats) -> list[str]:
    """Describe each matched summary whose observed value is outside the range of all the simulations."""
    return [
        f"{criterion.names[k]} is {criterion.observed[k]:.6g}, and simulations gave {lowest[k]:.6g} to {highest[k]:.6g}"
        for k in criterion.used
        if max(lowest[k] - criterion.observed[k], criterion.observed[k] - highest[k]) * criterion.weights[k]
        > criterion.within(0).limit
    ]


def check_draws(accepted: int, ess: float, out_of_range: list[str], simulations: int, findings: FitReport) -> None:
    """Record a failure if the prior cannot reach the data, or if there are too few effective draws."""
    if out_of_range:
        findings.failures.append(
            f"the prior cannot reach the data: {'; '.join(out_of_range[:3])}. Widen the --prior, or change the model."
        )
    if not accepted:
        findings.failures.append(
            f"no draw was accepted in {simulations:,} simulations. Raise --tolerance or leave it out, match fewer "
            "--summaries, or raise --simulations."
        )
    elif ess < MIN_DRAWS * 0.5:
        findings.failures.append(
            f"only {ess:.0f} effective draws came from {simulations:,} simulations. "
            "Raise --tolerance, --simulations or --draws."
        )
