"""Rejection from a ready table of simulations.

This is approximate Bayesian computation: the rows whose summary statistics are nearest to the observed ones, by the
distance that a `Criterion` holds, are taken as draws from the posterior. A `Sample` holds each row's *latent* values
(its parameters on a normal scale), its summaries, its distance and its weight.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.result import Result
from bayesgen_cli.execution.stages import Stages, single_unit
from bayesgen_cli.models.abc.checks import coverage, default_kept, nearest_rows
from bayesgen_cli.models.abc.conclude import check_method, conclude, note_failures
from bayesgen_cli.models.abc.distance import Criterion, unscaled_criterion
from bayesgen_cli.models.abc.engine import MAX_LISTED, FailedSimulations
from bayesgen_cli.models.abc.likelihood import local_density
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
from bayesgen_cli.models.abc.sample import Sample, join
from bayesgen_cli.models.abc.settings import AbcSettings
from bayesgen_cli.models.findings import findings_result
from bayesgen_kernels.arrays import Floats

_PRIOR_DRAWS = 20_000
"""Maximum likelihood estimates the prior's density from at most this many rows."""
_MIN_ROWS = 20
"""Each model needs this many complete rows."""
_LONG_TAIL = 20
"""A prior has a long tail if its largest draw is this many interquartile ranges above the median."""


class EmpiricalPrior:
    """A prior known only by its draws. Latent values are normal scores, so adjusted draws stay in the table's range."""

    def __init__(self, columns: Mapping[str, Floats]) -> None:
        from scipy.special import ndtri

        self.names = self.drawn = self.varying = tuple(columns)
        self._knots, self.scores = [], []
        for column in columns.values():
            values, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
            scores = ndtri((np.cumsum(counts) - counts / 2) / len(column))
            low, median, high = np.quantile(column, [0.25, 0.5, 0.75])
            if high > low and values[-1] - median > _LONG_TAIL * (high - low):
                # Such a prior has no upper bound to respect, and its ranks would bend a straight relation.
                scores = np.log(values) if values[0] > 0 else (values - median) / (high - low)
            self._knots.append((scores, values, bool((values % 1 == 0).all())))
            self.scores.append(scores[inverse])

    def transform(self, latent: Floats) -> Floats:
        """Map latent values back to parameters, by interpolating between the table's values."""
        out = np.empty((len(latent), len(self.names)))
        for k, (scores, values, is_integer) in enumerate(self._knots):
            out[:, k] = np.interp(latent[:, k], scores, values)
            out[:, k] = np.rint(out[:, k]) if is_integer else out[:, k]
        return out


def _reference(
    table: pl.DataFrame, criterion: Criterion, source: str
) -> tuple[Sample, dict[str, EmpiricalPrior], FailedSimulations]:
    """Turn a table of simulations into a sample in which each model has the same weight, with each one's prior."""
    from scipy.special import ndtri

    table = table.with_columns(pl.col("model").cast(pl.String) if "model" in table else pl.lit("model").alias("model"))
    names = [name for name in table.columns if name not in (*criterion.names, "model")]
    failures = FailedSimulations()
    if reserved := {"weight", "distance"}.intersection(names):
        raise InputError(f"{source}: no parameter may be called {reserved.pop()!r}. Rename it, or give --parameters.")
    groups = sorted(table.with_row_index("#row", 1).partition_by("model", as_dict=True).items(), key=lambda x: x[0])
    parts, priors = [], {}
    for number, (key, rows) in enumerate(groups):
        varying = [name for name in names if rows[name].drop_nulls().n_unique() > 1]
        needed = [*(criterion.names[k] for k in criterion.used), *varying]
        complete = np.isfinite(rows.select(needed).cast(pl.Float64).to_numpy()).all(axis=1)
        incomplete = rows["#row"].filter(~complete)
        failures.add(
            FailedSimulations(
                len(incomplete), [(f"row {k}", "a value is missing or infinite") for k in incomplete[:MAX_LISTED]]
            )
        )
        rows = rows.filter(complete).sort(needed)
        if len(rows) < _MIN_ROWS or not (varying or len(groups) > 1):
            raise InputError(
                f"{source}: {key[0]} has under {_MIN_ROWS} complete rows, or no parameter that varies. "
                "Give a row of parameters and summaries for each of many simulations."
            )
        priors[str(key[0])] = prior = EmpiricalPrior({name: rows[name].cast(pl.Float64).to_numpy() for name in varying})
        latent = np.zeros((len(rows), len(names) + 1 if len(groups) > 1 else len(varying)))
        # With several models, the last latent value names the model, by the interval of equal normal probability that
        # it is in. With one, a parameter overwrites it.
        latent[:, -1] = ndtri((number + 0.5) / len(groups))
        for k, scores in enumerate(prior.scores):
            latent[:, k] = scores
        outputs = rows.select(criterion.names).cast(pl.Float64).to_numpy()
        zeros = np.zeros(len(rows))
        parts.append(Sample(latent, outputs, zeros, zeros + 1 / len(rows), zeros.astype(np.int64)))
    return join(parts), priors, failures


def plan_abc_from_table(
    table: pl.DataFrame,
    observed: Mapping[str, float],
    settings: AbcSettings | None = None,
    seed: int = 1,
    source: str = "the table",
) -> Stages[Result]:
    """Plan `abc_from_table`, which is quick and so is a single unit."""
    return single_unit("whole fits", lambda: abc_from_table(table, observed, settings, seed, source))


def abc_from_table(
    table: pl.DataFrame,
    observed: Mapping[str, float],
    settings: AbcSettings | None = None,
    seed: int = 1,
    source: str = "the table",
    check_only: bool = False,
) -> Result:
    """Fit by rejection from a table that has a row of parameters and summaries for each simulation.

    Columns that are not `observed` are parameters. A column `model` names models to compare, with equal prior
    probabilities. `check_only` reports on the table and fits nothing.
    """
    settings = settings or AbcSettings()
    if settings.sampler != "rejection" and (settings.ml_from or settings.method not in (None, "ml")):
        raise SettingError(f"A --table cannot simulate, as {settings.sampler} must. Give --method rejection or ml.")
    if settings.draws and settings.tolerance is not None:
        raise SettingError("With a --table, all rows within --tolerance are kept. Give that or --draws.")
    criterion = unscaled_criterion(observed, settings.summaries, settings.distance)
    findings = FitReport()
    reference, priors, failures = _reference(table, criterion, source)
    check_method(settings, priors)
    criterion = criterion.scaled(reference.outputs, settings.scaling)
    rng = np.random.default_rng(seed)
    reference = replace(reference, distances=criterion.distances(reference.outputs))
    out_of_range = summaries_out_of_range(criterion, reference.outputs.min(axis=0), reference.outputs.max(axis=0))
    if check_only:
        facts = [("parameters", model, ", ".join(prior.names)) for model, prior in priors.items()]
        warnings = [f"The prior may not reach the data: {text}." for text in out_of_range]
        return findings_result([("table", "simulations", len(reference)), *facts], failures.dropped(), warnings)
    if (settings.draws or 0) >= len(reference):
        raise SettingError(f"--draws {settings.draws:,} would keep all {len(reference):,} rows. Lower it.")
    if settings.tolerance is None:
        sample = reference[nearest_rows(reference.distances, settings.draws or default_kept(len(reference)))]
    else:
        sample = reference[reference.distances <= criterion.within(settings.tolerance).limit]
    check_draws(len(sample), sample.ess, out_of_range, len(reference), findings)
    tolerance = sample.distances.max() if settings.tolerance is None else settings.tolerance
    findings.record |= {"sampler": "rejection", "simulations": len(table), "accepted": len(sample)}
    if len(sample):
        if settings.adjusted:
            sample = join_adjusted(
                adjust_each_model(sample, priors, criterion, settings), len(priors) > 1, criterion, findings
            )
        tabulate(sample, priors, (), findings)
    if settings.method == "ml" and not findings.failures:
        prior_draws = reference[rng.permutation(len(reference))[:_PRIOR_DRAWS]]
        log_prior = local_density(prior_draws.latent, prior_draws.weights, len(prior_draws))
        add_maximum_likelihood(sample, next(iter(priors.values())), log_prior, findings, rng, sample.ess)
    if settings.coverage:
        coverage(reference, priors, (), criterion, settings, findings, rng)
    note_failures(failures, len(table), settings, findings)
    return conclude(Problem((), observed, dropped=failures.dropped()), criterion.within(tolerance), settings, findings)
