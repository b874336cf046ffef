"""Random-effects tests that allow for the error in tau², the variance between studies.

At the true tau², beta / (se sqrt(Q / df)) has exactly Student's distribution, where all three use the weights
1 / (v + tau²). Knapp and Hartung (2003) put in an estimate of tau², which fails when few studies differ much in size.
Here the test must hold at every plausible tau², and is never stronger than the Wald test, since studies can agree
closely by chance or by rounding.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtrc, ndtri_exp, stdtrit

from bayesgen_cli.data.p_values import Z_95, neg_log10_p_of_t
from bayesgen_kernels.arrays import Floats

_QUANTILES = (0.001, 0.05, 0.95, 0.999)
"""Of the chi-square on which the total variance rests. They give the plausible values of tau², beside its estimate."""


class Tests(NamedTuple):
    """The first three are coefficients by variants. All are NaN where no degree of freedom is left."""

    se: Floats
    """Widened until beta / se is the normal score of the test, for programs that test by that ratio."""
    lower: Floats
    upper: Floats
    p_slopes: Floats


def knapp_hartung(
    estimates: Floats, variances: Floats, design: Floats, beta: Floats, se: Floats, tau2: Floats
) -> Tests:
    """`beta`, `se` and `tau2` are REML's. The rest is as for the kernel `pool`."""
    from bayesgen_kernels.pooling.effects import FIXED, pool

    n_studies = np.count_nonzero(~np.isnan(estimates), axis=0)
    typical_variance = n_studies / np.maximum(np.nansum(1 / variances, axis=0), 1e-300)
    every_df, df_index = np.append(np.nan, np.arange(1, len(estimates))), np.maximum(n_studies - len(design), 0)
    df, critical = every_df[df_index], stdtrit(every_df, 0.975)[df_index]
    t, f, lower, upper = np.full(beta.shape, np.inf), np.full(df.size, np.inf), beta - Z_95 * se, beta + Z_95 * se
    for factor in (1.0, *((every_df / chdtri(every_df, quantile))[df_index] for quantile in _QUANTILES)):
        tried = np.nan_to_num(np.maximum((tau2 + typical_variance) * factor - typical_variance, 0))
        own, error, (q, _, _, slopes) = pool(estimates, variances + tried, design, FIXED)
        dispersion = np.maximum(q / df, 1e-30)
        error *= np.sqrt(dispersion)
        t, f = np.minimum(t, np.abs(own) / error), np.minimum(f, slopes / dispersion)
        lower, upper = np.minimum(lower, own - critical * error), np.maximum(upper, own + critical * error)
    log_p = -np.log(10) * np.array([neg_log10_p_of_t(row, df).to_numpy() for row in t])
    z = np.maximum(-ndtri_exp(log_p - np.log(2)), 1e-9)
    n_slopes = max(1, len(design) - 1)
    return Tests(np.maximum(se, np.abs(beta) / z), lower, upper, fdtrc(n_slopes, df, f / n_slopes))
