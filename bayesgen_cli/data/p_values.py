"""Conversions between test statistics and p-values, which stay accurate where p would underflow to 0."""

import math

import numpy as np
import polars as pl

from bayesgen_kernels.arrays import Floats

SMALLEST_P = 1e-300
"""A smaller p is printed as this, and `neg_log10_p` has its true size."""
Z_95 = 1.959963984540054
"""A 95% normal interval reaches this many standard errors to each side."""
MEDIAN_CHI_SQUARE = 0.4549364231195727
"""This is the median of a chi-square on one degree of freedom."""
_NEG_LOG10_OF_SMALLEST_FLOAT = 323.3
_SERIES_DF, _SERIES_T = 200, 6
"""Hill's series is used from this many degrees of freedom, and up to this |t|."""


def neg_log10_p_of(z: pl.Series, sides: int = 2) -> pl.Series:
    """Return -log10 p of standard normal scores. With one side, the test is for a positive score."""
    from scipy.special import log_ndtr

    scores = z.cast(pl.Float64).to_numpy()
    log_p = pl.Series("neg_log10_p", log_ndtr(-(abs(scores) if sides == 2 else scores)) + math.log(sides))
    return log_p.fill_nan(None).abs() / math.log(10)


def neg_log10_p_of_t(t: Floats, df: Floats) -> pl.Series:
    """Return the two-sided -log10 p of t statistics, or null where t is NaN.

    `df` has the degrees of freedom of each statistic.
    """
    from scipy.special import betaln, stdtr

    p = 2 * stdtr(df, -np.abs(t))
    log_p = np.log(np.maximum(p, SMALLEST_P))
    # p is the incomplete beta function I_x(df / 2, 1 / 2) at x = df / (df + t²). Where it underflows, it is taken as
    # its series' first term times a nearly geometric sum.
    underflows = p < SMALLEST_P
    half_df = df[underflows] / 2
    x = df[underflows] / (df[underflows] + t[underflows] ** 2)
    log_sum = -np.log1p(-x * (half_df + 0.5) / (half_df + 1))
    log_p[underflows] = half_df * np.log(x) + np.log1p(-x) / 2 - np.log(half_df) - betaln(half_df, 0.5) + log_sum
    return pl.Series("neg_log10_p", np.abs(log_p) / math.log(10)).fill_nan(None)


def normal_scores(t: Floats, df: Floats) -> Floats:
    """Return the |z| that has the same p as each t.

    Hill's series expands z in y = a log(1 + t² / df), where a = df - 1/2, and its coefficients are the numbers below.
    It is good to nine digits where it is used, and is ten times as fast as the exact route through p.
    """
    a = df - 0.5
    b = 48 * a * a
    y = a * np.log1p(t * t / df)
    z = (((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3) / b + 1) * np.sqrt(y)
    if (needs_exact := (df < _SERIES_DF) | (np.abs(t) > _SERIES_T)).any():
        from scipy.special import ndtri_exp

        z[needs_exact] = np.abs(
            ndtri_exp(-np.log(10) * neg_log10_p_of_t(t[needs_exact], df[needs_exact]).to_numpy() - np.log(2))
        )
    return z


def t_of_normal_scores(z: Floats, df: Floats) -> Floats:
    """Invert `normal_scores`, for positive z.

    The square of z is nearly proportional to log(1 + t² / df), so that term is rescaled until the z of t is right.
    """
    log_term = z * z / df
    for _ in range(20):
        t = np.sqrt(df * np.expm1(log_term))
        ratios = z / normal_scores(t, df)
        if np.all(np.abs(ratios - 1) < 1e-8):
            break
        log_term *= ratios**2
    return t


def z_of_p(neg_log10_p: pl.Series) -> pl.Series:
    """Return the |z| that has each two-sided -log10 p. A p of 0 is taken as the smallest float."""
    from scipy.special import ndtri_exp

    log_p = -math.log(10) * neg_log10_p.replace(math.inf, _NEG_LOG10_OF_SMALLEST_FLOAT).to_numpy()
    return pl.Series(np.abs(ndtri_exp(log_p - math.log(2)))).fill_nan(None)


def q_values(p: pl.Series) -> pl.Series:
    """Return Benjamini and Hochberg's adjusted p-values, among the tests that have a p."""
    order = p.arg_sort(nulls_last=True).head(p.count())
    ranked = p[order] * p.count() / pl.int_range(1, p.count() + 1, eager=True)
    return p.clone().scatter(order, ranked.cum_min(reverse=True)).alias("q")


def inflation(p: pl.Series) -> float:
    """Return the genomic inflation factor, which is the median chi-square over its value under the null."""
    from scipy.special import ndtri

    return float((ndtri(np.median(p.drop_nulls().to_numpy()) / 2) / ndtri(0.25)) ** 2)


def p_of(neg_log10_p: pl.Series) -> pl.Series:
    """Turn -log10 p into p, which is never below `SMALLEST_P`."""
    return (neg_log10_p * -math.log(10)).exp().clip(SMALLEST_P).alias("p")


def p_columns(z: pl.Series, sides: int = 2) -> list[pl.Series]:
    """Return the columns `p` and `neg_log10_p` of standard normal scores."""
    neg_log10_p = neg_log10_p_of(z, sides)
    return [p_of(neg_log10_p), neg_log10_p]
