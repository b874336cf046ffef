"""The tables of `refree-ewas`.

`ProbeEffects` holds the trait's effect at each probe, with its standard error and degrees of freedom. A fit's *suffix*
is "" for the main fit, or "_unadjusted" or "_reference". q is the Benjamini-Hochberg adjusted p-value. The *spectrum*
is the residuals' eigenvalues, with the threshold above which one counts as a latent factor.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from bayesgen_cli.data.p_values import inflation, neg_log10_p_of_t, p_of, q_values
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.ewas.regression import ProbeEffects, ProbeRegression, ResidualSpectrum
from bayesgen_kernels.arrays import Floats, Ints

_FDR = 0.05
"""The false discovery rate at which the summary counts discoveries."""


def _tests(estimates: ProbeEffects) -> pl.DataFrame:
    """Give the columns `beta se p q neg_log10_p`, from t tests."""
    neg_log10_p = neg_log10_p_of_t(estimates.beta / estimates.se, np.maximum(estimates.df, 0.5))
    p = p_of(neg_log10_p)
    return (
        pl.DataFrame({"beta": estimates.beta, "se": estimates.se}).fill_nan(None).hstack([p, q_values(p), neg_log10_p])
    )


def assoc_table(probes: pl.DataFrame, fits: Mapping[str, ProbeEffects], observed: Ints) -> pl.DataFrame:
    """Make the table `assoc`, with a row for each probe. `fits` is keyed by the suffix of each fit's columns."""
    columns = [_tests(fit).select(pl.all().name.suffix(suffix)) for suffix, fit in fits.items()]
    return pl.DataFrame([*probes, *(column for table in columns for column in table), pl.Series("n", observed)])


def summary_table(assoc: pl.DataFrame, suffixes: Sequence[str], counts: Mapping[str, int]) -> pl.DataFrame:
    """Make the table `summary`: these counts, and each fit's genomic inflation and discoveries."""
    values: dict[str, float] = dict(counts)
    for suffix in suffixes:
        if assoc[f"p{suffix}"].count():
            values[f"lambda_gc{suffix}"] = inflation(assoc[f"p{suffix}"])
            values[f"discoveries{suffix}"] = int((assoc[f"q{suffix}"] < _FDR).sum())
    rows = [{"parameter": name, "estimate": float(value)} for name, value in values.items()]
    return pl.DataFrame(rows, SUMMARY_SCHEMA)


def spectrum_table(spectrum: ResidualSpectrum, dim: int) -> pl.DataFrame:
    """Make the table `spectrum`: each eigenvalue, the threshold, and whether its factor was used."""
    table = pl.DataFrame({"eigenvalue": spectrum.eigenvalues.round(6) + 0.0}).with_row_index("component", 1)
    return table.with_columns(threshold=spectrum.threshold, used=pl.col("component") <= dim)


def by_sample(iids: pl.Series, values: Floats, names: Sequence[str]) -> pl.DataFrame:
    """Label an array of samples by columns."""
    return pl.DataFrame([iids.alias("iid"), *map(pl.Series, names, values.T)])


def composition_table(names: Sequence[str], proportions: Floats, regression: ProbeRegression) -> pl.DataFrame:
    """Test each cell type's proportion against the trait, which shows the confounding that is adjusted for."""
    tests = _tests(regression.fit(proportions.T.round(12)).estimates).drop("q")
    return pl.DataFrame({"cell_type": names, "mean": proportions.mean(axis=0)}).hstack(tests)
