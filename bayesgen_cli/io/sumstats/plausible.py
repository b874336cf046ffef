"""Checks, from a whole study's numbers, that each column is what its name says.

`columns` maps each role, such as `beta` or `se`, to the name of the file's column that was read for it.
"""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.missing_codes import refuse_codes_among_estimates

_MIN_VARIANTS = 20
"""A check that rests on a median or a majority needs at least this many variants, which is a chosen number."""
_MIN_VARIANTS_FOR_SIGNS = 30
"""This many effects share one sign by chance about once in 500 million."""
_MIN_VARIANTS_FOR_SMALL_P = 200
"""Among this many null tests, some p is under 0.1 all but once in a billion."""
_ROWS_SAMPLED = 2000
_HALVED_N_RANGE = (1.6, 2.5)
"""The stated effective N is a half if the standard errors imply between these multiples of it."""


def _sample(table: pl.DataFrame) -> pl.DataFrame:
    """Take an even sample of the rows."""
    return table.gather_every(1 + table.height // _ROWS_SAMPLED)


def check_missing_codes(table: pl.DataFrame, columns: Mapping[str, str], source: str) -> None:
    """Stop at a code such as -9 or 999, which would pass for a result."""
    for role in ("beta", "se") if {"beta", "se"} <= columns.keys() else ("beta", "z"):
        if role in columns:
            refuse_codes_among_estimates(table[role], source, columns[role])


def check_p_is_logged(table: pl.DataFrame, columns: Mapping[str, str], source: str) -> None:
    """Stop at plain p-values under the name of their logarithm, where there is no other statistic to compare with."""
    if "neg_log10_p" not in columns or {"se", "z"} & columns.keys():
        return
    values, column = table["neg_log10_p"], columns["neg_log10_p"]
    if values.count() >= _MIN_VARIANTS_FOR_SMALL_P and (values <= 1).all():
        raise InputError(
            f"{source}: no value in {column!r} is over 1, so it holds p and not -log10 p. Give --column p={column}."
        )


def check_signs(table: pl.DataFrame, columns: Mapping[str, str], source: str, a1_inc: bool) -> None:
    """Stop if every effect has the same sign, as odds ratios and absolute values do, unless `a1_inc` explains it."""
    negative, positive = int((table["z"] < 0).sum()), int((table["z"] > 0).sum())
    if negative and positive:
        return
    column = next((columns[role] for role in ("beta", "odds_ratio", "z") if role in columns), None)
    if "beta" in columns and positive >= _MIN_VARIANTS:
        beta = table["beta"].drop_nulls().to_numpy()
        if beta.size and 0.8 < np.median(beta) < 1.25 and beta.min() < 1 < beta.max():
            raise InputError(
                f"{source}: the effects in {column!r} are all positive and centre on 1, as odds ratios do. "
                f"If they are, give --column odds_ratio={column}."
            )
    if negative + positive >= _MIN_VARIANTS_FOR_SIGNS and not a1_inc:
        cure = (
            "If the effect allele is always the one that raises the trait, give --a1-inc; else get"
            if positive
            else "Get"
        )
        raise InputError(
            f"{source}: every effect in {column!r} has the same sign, so the signs may have been stripped. "
            f"{cure} the signed effects."
        )


def check_z_against_p(table: pl.DataFrame, columns: Mapping[str, str], source: str) -> None:
    """Stop if most p-values do not follow from z. Rounding, genomic control and another kind of test all pass."""
    role = next((role for role in ("se", "z") if role in columns), None)
    # A file of zeros has a message of its own.
    if role is None or "neg_log10_p" not in table.columns or int((table["z"] == 0).sum()) > table.height / 2:
        return
    z, neg_log10_p = _sample(table.select("z", "neg_log10_p")).select(pl.all().abs()).drop_nulls().to_numpy().T
    z, p = z[neg_log10_p < 300], 10.0 ** -neg_log10_p[neg_log10_p < 300]
    quantile = NormalDist().inv_cdf
    implied = np.array([-quantile(value / 2) for value in p.tolist()])
    larger = np.maximum(z, implied)
    # The two |z| may differ by 0.1 plus a quarter of the larger, a chosen margin. Those under 1 are not compared.
    disagrees = (np.abs(z - implied) > 0.1 + 0.25 * larger)[larger > 1]
    if disagrees.size >= _MIN_VARIANTS and disagrees.mean() > 0.5:
        raise InputError(
            f"{source}: for {disagrees.mean():.0%} of variants the p-value does not follow from the effect and "
            f"{columns[role]!r}, so a column is not what its name says. Name the right ones with --column, or "
            f"ignore one side with --column {role}=none or --column p=none."
        )


def implied_trait_sd(table: pl.DataFrame) -> float | None:
    """Return the median of se * sqrt(2f(1 - f) N INFO) over common variants, or None if too few have these."""
    freq = pl.col("maf" if "maf" in table.columns else "freq")
    variance = 2 * freq * (1 - freq) * pl.col("n") * pl.col("info").fill_null(1) * pl.col("se") ** 2
    implied = _sample(table).filter(freq.is_between(0.05, 0.95)).select(variance.sqrt()).drop_nulls().to_numpy()
    if implied.size < _MIN_VARIANTS:
        return None
    return float(np.median(implied)) or None


def effective_n_is_halved(table: pl.DataFrame) -> bool:
    """Tell whether N is half the effective size, for which a log odds ratio's variance is near 4 / (2f(1 - f) N)."""
    sd = implied_trait_sd(table)
    return sd is not None and _HALVED_N_RANGE[0] < 4 / sd**2 < _HALVED_N_RANGE[1]
