"""Model checks: posterior predictive checks, and the coverage of intervals on pseudo-observed data.

In approximate Bayesian computation, a draw is accepted if its simulated summaries are near the observed ones, by the
distance that a `Criterion` holds. A `Sample` has a row for each simulation: its `latent` values (the parameters on a
standard normal scale, and the choice of model), its `outputs` (the summaries, then any `derived` quantities) and its
weight. `quantities` turns those into named parameters.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.models.abc.adjust import adjust
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.posterior import FitReport, Priors, quantities
from bayesgen_cli.models.abc.sample import Sample, chosen_models, quantiles
from bayesgen_cli.models.abc.settings import AbcSettings
from bayesgen_kernels.arrays import Floats

_PREDICTIVE_P = 0.005
"""A posterior predictive p-value below this gives a warning. It is small because many summaries are checked."""
_MIN_ACCEPTED = 20
"""A pseudo-observed data set with fewer accepted draws has no usable interval, and is left out."""


def predictive(outputs: Floats, criterion: Criterion, findings: FitReport) -> None:
    """Add the table `predictive`, which has a two-sided posterior predictive p-value for each summary.

    `outputs` were simulated at posterior draws. With k of their n values in the smaller tail at the observed value, p
    is 2 (k + 1) / (n + 1).
    """
    rows: list[tuple[Any, ...]] = []
    for k, (name, observed) in enumerate(zip(criterion.names, criterion.observed, strict=True)):
        if (values := outputs[np.isfinite(outputs[:, k]), k]).size:
            rounding = 1e-9 * abs(observed)
            n_as_extreme = min((values <= observed + rounding).sum(), (values >= observed - rounding).sum())
            p_value = min(1.0, 2 * (n_as_extreme + 1) / (values.size + 1))
            interval_and_median = np.quantile(values, [0.025, 0.5, 0.975])
            rows.append((name, k in criterion.used, observed, *interval_and_median, p_value))
    columns = ["summary", "matched", "observed", "lower", "median", "upper", "tail_probability"]
    findings.tables["predictive"] = pl.DataFrame(rows, columns, orient="row")
    if extreme := [row[0] for row in rows if row[-1] < _PREDICTIVE_P]:
        findings.warnings.append(
            f"The fitted model rarely gives the observed {', '.join(extreme[:6])}, so it may not fit."
        )


def nearest_rows(distances: Floats, count: int) -> np.ndarray:
    """Find the `count` smallest distances, with all ties for last place, so that row order does not matter."""
    last = min(count, len(distances)) - 1
    return np.flatnonzero(distances <= np.partition(distances, last)[last])


def default_kept(rows: int) -> int:
    """Give the number of a reference table's rows to accept: 5%, within 100 to 1,000, and at most half."""
    return min(max(100, min(rows // 20, 1000)), rows // 2)


def coverage(
    reference: Sample,
    priors: Priors,
    derived: tuple[str, ...],
    criterion: Criterion,
    settings: AbcSettings,
    findings: FitReport,
    rng: np.random.Generator,
) -> None:
    """Add the tables `coverage` and `ranks`, and `confusion` if models are compared.

    Each of `settings.coverage` simulations from the prior is in turn treated as the data, and fitted by rejection from
    the rest of `reference`.

    The *rank* is the posterior probability below the true value, with ties broken at random. Ranks are uniform if the
    posterior is calibrated, and an interval covers the truth if the rank is from 0.025 to 0.975. `confusion` counts how
    often each true model leads to each most probable one.
    """
    models = list(priors)
    model_numbers = chosen_models(reference.latent, len(priors))
    model_priors = list(priors.values())
    confusion, rows = np.zeros((len(models), len(models)), np.int64), []
    pseudo_rows = rng.choice(len(reference), min(settings.coverage, len(reference)), replace=False)
    for number, pseudo_row in enumerate(pseudo_rows, 1):
        pseudo = replace(criterion, observed=np.nan_to_num(reference.outputs[pseudo_row, : len(criterion.names)]))
        distances = pseudo.distances(reference.outputs)
        distances[pseudo_row] = np.inf
        kept = nearest_rows(distances, default_kept(len(reference)))
        if settings.tolerance is not None:
            kept = np.flatnonzero(distances <= pseudo.within(settings.tolerance).limit)
        true_model = model_numbers[pseudo_row]
        if kept.size >= _MIN_ACCEPTED:
            confusion[true_model, np.bincount(model_numbers[kept], reference.weights[kept]).argmax()] += 1
        sample = reference[kept[model_numbers[kept] == true_model]]
        if len(sample) < _MIN_ACCEPTED:
            continue
        prior = model_priors[true_model]
        if settings.adjusted:
            sample = adjust(sample, pseudo, len(prior.drawn), checked=settings.adjust == "auto").sample
        true_values = quantities(reference[[pseudo_row]], prior, derived)
        for name, values in quantities(sample, prior, derived).items():
            below = (values < true_values[name]) + rng.random() * (values == true_values[name])
            rank = np.average(below, weights=sample.weights)
            label = f"{models[true_model]}:" * (len(models) > 1) + name
            rows.append(
                (number, label, true_values[name][0], *quantiles(values, sample.weights, [0.5, 0.025, 0.975]), rank)
            )
    if len(models) > 1:
        cells = [(true, given, int(confusion[i, j])) for i, true in enumerate(models) for j, given in enumerate(models)]
        findings.tables["confusion"] = pl.DataFrame(cells, ["true_model", "chosen_model", "data_sets"], orient="row")
    if skipped := len(pseudo_rows) - len({row[0] for row in rows}):
        findings.warnings.append(f"The coverage check left out {skipped} data sets with under {_MIN_ACCEPTED} draws.")
    if not rows:
        return
    ranks = pl.DataFrame(rows, ["data_set", "parameter", "truth", "median", "lower", "upper", "rank"], orient="row")
    widths = {
        f"{model}:" * (len(models) > 1) + name: float(np.ptp(np.quantile(values, [0.025, 0.975])))
        for k, (model, prior) in enumerate(priors.items())
        if (model_numbers == k).any()
        for name, values in quantities(reference[model_numbers == k], prior, derived).items()
    }
    table = ranks.group_by("parameter", maintain_order=True).agg(
        data_sets=pl.len(),
        covered=pl.col("rank").is_between(0.025, 0.975).mean(),
        median_width=(pl.col("upper") - pl.col("lower")).median(),
    )
    findings.tables["coverage"] = table.with_columns(prior_width=pl.col("parameter").replace_strict(widths))
    findings.tables["ranks"] = ranks
    # Coverage is too low if it is three binomial standard errors below 95%.
    undercovered = table.filter(pl.col("covered") < 0.95 - 3 * (0.95 * 0.05 / pl.col("data_sets")).sqrt())["parameter"]
    if len(undercovered):
        findings.warnings.append(f"On pseudo-observed data, the intervals of {', '.join(undercovered)} miss too often.")
