"""From accepted draws to the tables of a fit.

*Latent* values are the parameters, transformed to be independent standard normals under the prior.

The draws are those that approximate Bayesian computation accepted, because their simulated summaries were near the
observed ones. A `Sample` has a row for each: its `latent` values, whose last picks the model if there are several, its
`outputs` (the summaries, then any *derived* quantities), its distance and its weight. `ess` is an effective sample
size. The `Criterion` holds the summaries' `names`, `observed` values and `weights` (1 over their scales), and `used`
lists those that are matched.

An *adjustment* corrects the draws for their remaining distance from the data. Its `obstacle`, if it could not be made,
is `OUTSIDE` (it would extrapolate) or `TOO_FEW` (draws).

A prior's `drawn` parameters are those with a latent value, and its `varying` ones are all that are not constant.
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
_MAX_SD_AT_BOUND = 0.2
"""A posterior that a bound cuts off has a smaller SD on the prior's probability scale, where a flat one has 0.29."""
_MAX_SDS_FROM_BOUND = 1.6
"""Its mean also lies within this many SDs of that bound."""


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
    parameters = {name: values[:, prior.names.index(name)] for name in prior.varying}
    n_summaries = sample.outputs.shape[1] - len(derived)
    return parameters | {name: sample.outputs[:, n_summaries + k] for k, name in enumerate(derived)}


def _misfit_message(sample: Sample, criterion: Criterion) -> str:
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
    """Correct each model's accepted draws for the distance between their summaries and the observed ones.

    A model with no draws is left out. With `--adjust auto` the method is the one that does best on held-out
    simulations, and otherwise it is regression. `ess` is the effective sample size of MCMC draws.
    """
    model_numbers = chosen_models(sample.latent, len(priors))
    adjusted = {}
    for number, (name, prior) in enumerate(priors.items()):
        draws = sample[model_numbers == number]
        if len(draws):
            adjusted[name] = adjust(draws, criterion, len(prior.drawn), ess, checked=settings.adjust == "auto")
    return adjusted


def join_adjusted(models: Mapping[str, Adjusted], several: bool, criterion: Criterion, report: FitReport) -> Sample:
    """Join the models' adjusted draws, and report how each model was adjusted, or why it was not.

    Draws that could not be adjusted fail the fit if they are of the most probable model, and otherwise give a warning.
    `several` says that the run compares models, so that messages name them.
    """
    likeliest = max(models, key=lambda name: models[name].sample.weights.sum())
    for name, model in models.items():
        of_model = f" of {name}" if several else ""
        if model.obstacle == OUTSIDE and name == likeliest:
            if not report.failures:
                report.failures.append(_misfit_message(model.sample, criterion))
        elif model.obstacle == TOO_FEW and name == likeliest:
            if not report.failures:
                report.failures.append(f"the draws{of_model} cannot be adjusted, since {TOO_FEW}. {_MORE_DRAWS}")
        elif model.obstacle and len(model.sample) >= MIN_DRAWS:
            remedy = "That model may not fit." if model.obstacle == OUTSIDE else "Raise --draws."
            report.warnings.append(f"The draws{of_model} were not adjusted, since {model.obstacle}. {remedy}")
        elif model.method is Adjustment.REWEIGHTING and name == likeliest and model.sample.ess < MIN_DRAWS / 2:
            report.failures.append(
                f"the draws{of_model} have an effective size of only {model.sample.ess:.0f} once reweighted to "
                "the observed summaries. Raise --simulations, or match fewer --summaries."
            )
    report.record["adjustment"] = {name: model.method.value for name, model in models.items()}
    report.record["adjusted"] = any(model.method is not Adjustment.NONE for model in models.values())
    return join([model.sample for model in models.values()])


def _check_prior_bounds(sample: Sample, prior: Prior, report: FitReport) -> None:
    """Report a posterior that piles up at a bound of its prior: a failure for a default upper bound, else a warning.

    Each draw is put on the prior's probability scale, from 0 to 1, so that one rule serves for every prior.
    """
    for k, name in enumerate(prior.drawn):
        mean, variance = moments(normal_cdf(sample.latent[:, [k]]), sample.weights)
        sd = float(variance[0, 0]) ** 0.5
        bounded_below, bounded_above = prior.limits(name)
        for end, bounded, distance in (("lower", bounded_below, mean[0]), ("upper", bounded_above, 1 - mean[0])):
            if not (bounded and sd < _MAX_SD_AT_BOUND and distance < _MAX_SDS_FROM_BOUND * sd):
                continue
            text = f"posterior of {name} is pressed against the {end} end of its"
            if end == "upper" and name in prior.capped:
                report.failures.append(f"the {text} default prior, {prior.texts[name]}. Give a wider --prior.")
            else:
                report.warnings.append(f"The {text} prior, {prior.texts[name]}. Widen it.")


def tabulate(sample: Sample, priors: Priors, derived: tuple[str, ...], report: FitReport, n_chains: int = 0) -> None:
    """Add to the report the table `draws`, and the table `summary` with each quantity's mean, SD and 95% interval.

    If there are several models, `summary` begins with their posterior probabilities. Each is that model's share of the
    weight, with a binomial standard error. Draws from MCMC must come chain by chain, in `n_chains` of equal length,
    and also get R-hat. `n_chains` is 0 for all other draws.
    """
    model_numbers = chosen_models(sample.latent, len(priors))
    several = len(priors) > 1
    total_weight = sample.weights.sum()
    rows: list[tuple[Any, ...]] = []
    frames = []
    for number, (model, prior) in enumerate(priors.items()):
        model_draws = sample[model_numbers == number]
        if several:
            probability, ess = model_draws.weights.sum() / total_weight, sample.ess
            standard_error = (probability * (1 - probability) / ess) ** 0.5
            rows.insert(number, (f"probability:{model}", probability, standard_error, None, None, None, ess))
        if not len(model_draws):
            continue
        values = quantities(model_draws, prior, derived)
        columns = values | {"weight": model_draws.weights / total_weight, "distance": model_draws.distances}
        model_column = {"model": [model] * len(model_draws)} if several else {}
        frames.append(pl.DataFrame(model_column | columns))
        if isinstance(prior, Prior) and model_draws.ess >= MIN_DRAWS:
            _check_prior_bounds(model_draws, prior, report)
        for name, column in values.items():
            mean, variance = moments(column[:, None], model_draws.weights)
            diagnostics: tuple[float | None, float] = None, ess_of_mean(column, model_draws.weights)
            if n_chains:
                from bayesgen_cli.inference.diagnostics import effective_size, rhat

                report.draws[name] = trace = column.reshape(n_chains, -1)
                diagnostics = rhat(trace), effective_size(trace)
            interval = quantiles(column, model_draws.weights, [0.025, 0.975])
            label = f"{model}:{name}" if several else name
            rows.append((label, mean[0], variance[0, 0] ** 0.5, *interval, *diagnostics))
    draws = pl.concat(frames, how="diagonal")
    draws = draws.select(pl.exclude("weight", "distance"), "weight", "distance")
    report.tables["summary"] = pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row").fill_nan(None)
    chain = (pl.int_range(pl.len()) * n_chains // pl.len() + 1).alias("chain")
    report.tables["draws"] = draws.select(chain, pl.all()) if n_chains else draws


def add_maximum_likelihood(
    sample: Sample, prior: LatentPrior, log_prior: Any, report: FitReport, rng: np.random.Generator, ess: float
) -> None:
    """Put maximum-likelihood estimates in the table `summary`. Derived quantities keep their posterior.

    `log_prior` gives the prior's log density at rows of latent values. The likelihood is the draws' density over it.
    """
    from bayesgen_cli.models.abc.likelihood import maximise_likelihood

    maximum = maximise_likelihood(
        replace(sample, latent=sample.latent[:, : len(prior.drawn)]), prior, log_prior, ess, rng
    )
    rows = [
        (name, *maximum.estimates.get(name, posterior_estimates), rhat, posterior_ess)
        for name, *posterior_estimates, rhat, posterior_ess in report.tables["summary"].rows()
    ]
    report.tables["summary"] = pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")
    report.tables["likelihood"] = maximum.profile
    report.warnings += maximum.warnings


def summaries_out_of_range(criterion: Criterion, lowest: Floats, highest: Floats) -> list[str]:
    """Describe each matched summary whose observed value is outside the range of all the simulations."""
    rounding_error = criterion.within(0).limit  # A tolerance of 0 allows for rounding alone.
    return [
        f"{criterion.names[k]} is {criterion.observed[k]:.6g}, and simulations gave {lowest[k]:.6g} to {highest[k]:.6g}"
        for k in criterion.used
        if max(lowest[k] - criterion.observed[k], criterion.observed[k] - highest[k]) * criterion.weights[k]
        > rounding_error
    ]


def check_draws(accepted: int, ess: float, out_of_range: list[str], simulations: int, report: FitReport) -> None:
    """Record a failure if the prior cannot reach the data, or if there are too few effective draws."""
    if out_of_range:
        report.failures.append(
            f"the prior cannot reach the data: {'; '.join(out_of_range[:3])}. Widen the --prior, or change the model."
        )
    if not accepted:
        report.failures.append(
            f"no draw was accepted in {simulations:,} simulations. Raise --tolerance or leave it out, match fewer "
            "--summaries, or raise --simulations."
        )
    elif ess < MIN_DRAWS * 0.5:
        report.failures.append(
            f"only {ess:.0f} effective draws came from {simulations:,} simulations. "
            "Raise --tolerance, --simulations or --draws."
        )
