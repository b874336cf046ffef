"""Liability-scale h2 and population risks for a binary trait, from its prevalence in the population."""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.pcgc import describe_pcgc, h2_liability, population_risk
from bayesgen_cli.models.polygenic.problem import RegressionProblem


def _with_second_row(result: Result, row: pl.DataFrame, methods: Methods) -> Result:
    """Insert `row` into the summary after its first row, and add its sentences to the methods."""
    summary = result.tables["summary"]
    tables = {**result.tables, "summary": pl.concat([summary.head(1), row, summary.slice(1)])}
    return replace(result, tables=tables, methods=result.methods + methods)


def with_population_scale(
    result: Result, problem: RegressionProblem, prevalence: float, seed: int, threads: int
) -> Result:
    """Add `h2_liability` by PCGC regression, and each sample's risk at the population's `prevalence`.

    PCGC regresses the products of pairs of samples' standardised outcomes on their relationships, which corrects for
    the oversampling of cases. It takes the GRM of the training samples as a product with vectors, and its diagonal.
    This h2 is a separate estimate, not a conversion of the fit's. It is adjusted for the covariates and for any axes of
    ancestry in the GRM, so it is the h2 within populations.
    """
    markers = GenotypeOperator(problem.genotypes, problem.mean, problem.marker_scale, np.float32).take_samples(
        problem.training
    )
    h2 = h2_liability(
        problem.y,
        problem.design[problem.training],
        lambda vectors: markers.gram_times(vectors, threads),
        markers.gram_diagonal(threads),
        prevalence,
        SampleRandomness.of(markers.genotypes.samples, seed),
    )
    predictions = result.tables["predictions"]
    risks = population_risk(predictions["predicted"].to_numpy(), float(problem.y.mean()), prevalence)
    result = replace(result, tables={**result.tables, "predictions": predictions.with_columns(population_risk=risks)})
    table = pl.DataFrame([("h2_liability", *h2, None, None)], SUMMARY_SCHEMA, orient="row")
    return _with_second_row(result, table, describe_pcgc(prevalence))


def factor_for_sumstats(stats: SumStats, prevalence: float | None) -> float | None:
    """Give the factor from observed-scale to liability-scale h2, or None if there is no `prevalence`."""
    if prevalence is not None and stats.case_share is None:
        raise SettingError(
            f"{stats.source} does not give the share of cases, which --pop-prev needs. Give --n-cases and --n-controls."
        )
    return Prevalence(prevalence).factor(stats)


def with_converted_h2(result: Result, factor: float | None) -> Result:
    """Add `h2_liability` to a fit to summary statistics, whose own h2 is on the observed scale."""
    if factor is None or "summary" not in result.tables:
        return result
    figures = pl.col("estimate", "sd", "lower", "upper") * factor
    row = result.tables["summary"].head(1).with_columns(figures, parameter=pl.lit("h2_liability"))
    return _with_second_row(result, row, Methods(f"h2 was multiplied by {factor:.3g} to give that of liability."))
