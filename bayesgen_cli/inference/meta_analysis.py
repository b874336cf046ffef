"""Fixed-effect and random-effects meta-analysis and meta-regression, for many variants or other quantities at once.

For each variant, a study's estimate is N(moderators @ beta, v + tau²), where v is its sampling variance and tau² is the
variance between studies, which is 0 in a fixed-effect analysis. Without moderators beta is the common mean. Cochran's Q
is the weighted sum of squared residuals about the fixed-effect fit, and I² is the percentage of the variation that is
heterogeneity. A `design` is coefficients by studies, with the intercept first.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc, chdtri, fdtrc, ndtri_exp, stdtrit

from bayesgen_cli.data.design import Design
from bayesgen_cli.data.p_values import SMALLEST_P, Z_95, neg_log10_p_of_t, p_columns
from bayesgen_kernels.arrays import Floats, Ints


class Effects(NamedTuple):
    """Estimates and their sampling variances, as studies by variants. NaN marks a study with no estimate."""

    estimates: Floats
    variances: Floats

    @property
    def n_studies(self) -> np.ndarray:
        """Count the studies that have each variant."""
        return np.count_nonzero(~np.isnan(self.estimates), axis=0)

    @property
    def z(self) -> Floats:
        return self.estimates / np.sqrt(self.variances)


def _chi_square_p(df: np.ndarray | int, statistic: Floats) -> Floats:
    """Return the upper tail of a chi-square, which is never below `SMALLEST_P`."""
    return np.maximum(chdtrc(df, statistic), SMALLEST_P)


def _least_squares(effects: Effects, design: Floats, method: str) -> tuple[Floats, Floats, Floats]:
    """Fit each variant by weighted least squares, with the estimator of tau² that `method` names.

    The result is beta and its standard errors, both as coefficients by variants, and an array whose rows are Q, tau²,
    I² and the Wald chi-square of all coefficients but the intercept.
    """
    from bayesgen_kernels.meta.effects import FIXED, MOMENTS, REML, pool

    return pool(*effects, design, {"random": REML, "dl": MOMENTS}.get(method, FIXED))


def _weighted_means(effects: Effects) -> tuple[Floats, ...]:
    """Return the inverse-variance weighted mean, its standard error, Cochran's Q, tau² and I² in percent.

    This closed form needs no kernel, whose loading takes longer than a small meta-analysis does. tau² is DerSimonian
    and Laird's: max(Q - df, 0) / (sum(w) - sum(w²) / sum(w)), for weights w = 1 / v. I² is max(Q - df, 0) / Q.
    """
    present = ~np.isnan(effects.estimates)
    df = effects.n_studies - 1.0
    y = np.where(present, effects.estimates, 0)
    weights = np.where(present, 1 / effects.variances, 0)
    total = np.where(df < 0, np.nan, weights.sum(axis=0))
    df[df < 1] = np.nan
    beta = (weights * y).sum(axis=0) / total
    trace = (weights * (1 - weights / total)).sum(axis=0)
    q = np.where(np.isnan(df), np.nan, (weights * (y - beta) ** 2).sum(axis=0))
    excess = np.maximum(q - df, 0)
    return beta, total**-0.5, q, excess / np.where(trace > 0, trace, np.nan), 100 * excess / (excess + df)


def residual_q(effects: Effects, moderators: Design | None) -> tuple[Floats, Ints]:
    """Return Cochran's Q about the fixed-effect fit, and its degrees of freedom."""
    if moderators is None:
        return _weighted_means(effects)[2], effects.n_studies - 1
    return _least_squares(effects, moderators.matrix.T.copy(), "fixed")[2][0], effects.n_studies - len(moderators.names)


def pooled(effects: Effects, method: str = "fixed", wald: bool = False) -> pl.DataFrame:
    """Pool each variant's estimates. `method` is fixed, random (REML) or dl (DerSimonian and Laird).

    The table has `beta se z p neg_log10_p`, and `i2 q p_het tau2` for the heterogeneity. Unless `wald` is set, random
    has the tests of `knapp_hartung`, and adds their interval and the fixed-effect p.
    """
    design, extra_columns = np.ones((1, len(effects.estimates))), {}
    if method in ("random", "dl"):
        (beta,), (se,), (q, tau2, i2, _) = _least_squares(effects, design, method)
    else:
        beta, se, q, tau2, i2 = _weighted_means(effects)
    if method == "random" and not wald:
        tests = knapp_hartung(*effects, design, beta[None], se[None], tau2)
        fixed = pooled(effects)
        se = tests.se[0]
        extra_columns = {"lower": tests.lower[0], "upper": tests.upper[0], "p_fixed": fixed["p"]}
    table = pl.DataFrame({"beta": beta, "se": se, "z": beta / se})
    heterogeneity = pl.DataFrame(
        {"i2": i2, "q": q, "p_het": _chi_square_p(effects.n_studies - 1, q), "tau2": tau2} | extra_columns
    )
    return table.hstack([*p_columns(table["z"]), *heterogeneity]).fill_nan(None)


def meta_regression(effects: Effects, moderators: Design, method: str, wald: bool = False) -> pl.DataFrame:
    """Regress each variant's estimates on the moderators, which have a row per study.

    The table has `beta`, `se` and `p` for each moderator, a joint test of their slopes, and a test of the heterogeneity
    that is left. `method` and `wald` are as for `pooled`.
    """
    design, n_coefficients = moderators.matrix.T.copy(), len(moderators.names)
    beta, se, (q, tau2, _, slopes_chi2) = _least_squares(effects, design, method)
    p_moderators, limits = _chi_square_p(n_coefficients - 1, slopes_chi2), {}
    if method == "random" and not wald:
        tests = knapp_hartung(*effects, design, beta, se, tau2)
        se, limits = tests.se, {"lower": tests.lower, "upper": tests.upper}
        p_moderators = np.maximum(p_moderators, tests.p_slopes)
    columns = dict[str, Floats]()
    for row, name in enumerate(moderators.names):
        statistics = {"beta": beta, "se": se, "p": _chi_square_p(1, (beta / se) ** 2)} | limits
        columns |= {f"{kind}:{name}": values[row] for kind, values in statistics.items()}
    columns |= {"p_moderators": p_moderators, "p_residual": _chi_square_p(effects.n_studies - n_coefficients, q)}
    return pl.DataFrame(columns | {"tau2_residual": tau2}, nan_to_null=True)


_QUANTILES = (0.001, 0.05, 0.95, 0.999)
"""The plausible values of tau², beside its estimate, come from these quantiles of the chi-square on which the total
variance rests.
"""


class KnappHartungTests(NamedTuple):
    """Tests of random-effects coefficients.

    The first three arrays are coefficients by variants. All are NaN where no degree of freedom is left.
    """

    se: Floats
    """It is widened until beta / se is the normal score of the test, for programs that test by that ratio."""
    lower: Floats
    upper: Floats
    p_slopes: Floats
    """This is the F test of all the coefficients but the intercept."""


def knapp_hartung(
    estimates: Floats, variances: Floats, design: Floats, beta: Floats, se: Floats, tau2: Floats
) -> KnappHartungTests:
    """Test random-effects coefficients in a way that allows for the error in tau², the variance between studies.

    At the true tau², beta / (se sqrt(Q / df)) has exactly Student's distribution, where all three use the weights
    1 / (v + tau²). Knapp and Hartung (2003) put in an estimate of tau², which fails when few studies differ much in
    size. Here the test must hold at every plausible tau², and is never stronger than the Wald test, since studies can
    agree closely by chance or by rounding.

    `beta`, `se` and `tau2` are the REML estimates. `estimates` and `variances` are studies by variants.
    """
    from bayesgen_kernels.meta.effects import FIXED, pool

    n_studies = np.count_nonzero(~np.isnan(estimates), axis=0)
    typical_variance = n_studies / np.maximum(np.nansum(1 / variances, axis=0), 1e-300)
    # Quantiles are computed once for each possible df, and looked up by variant.
    every_df = np.append(np.nan, np.arange(1, len(estimates)))
    df_index = np.maximum(n_studies - len(design), 0)
    df, critical = every_df[df_index], stdtrit(every_df, 0.975)[df_index]
    # Keep the weakest t and F statistics and the widest interval over the plausible values of tau².
    t, f = np.full(beta.shape, np.inf), np.full(df.size, np.inf)
    lower, upper = beta - Z_95 * se, beta + Z_95 * se
    # The total variance, tau² plus a typical v, is taken to be estimated as a chi-square over its df. Each factor moves
    # it to one of that distribution's confidence limits.
    for factor in (1.0, *((every_df / chdtri(every_df, quantile))[df_index] for quantile in _QUANTILES)):
        trial_tau2 = np.nan_to_num(np.maximum((tau2 + typical_variance) * factor - typical_variance, 0))
        trial_beta, trial_se, (q, _, _, slopes_chi2) = pool(estimates, variances + trial_tau2, design, FIXED)
        dispersion = np.maximum(q / df, 1e-30)
        trial_se *= np.sqrt(dispersion)
        t = np.minimum(t, np.abs(trial_beta) / trial_se)
        f = np.minimum(f, slopes_chi2 / dispersion)
        lower = np.minimum(lower, trial_beta - critical * trial_se)
        upper = np.maximum(upper, trial_beta + critical * trial_se)
    # Turn each t into the normal score that has the same two-sided p.
    log_p = -np.log(10) * np.array([neg_log10_p_of_t(row, df).to_numpy() for row in t])
    z = np.maximum(-ndtri_exp(log_p - np.log(2)), 1e-9)
    n_slopes = max(1, len(design) - 1)
    return KnappHartungTests(np.maximum(se, np.abs(beta) / z), lower, upper, fdtrc(n_slopes, df, f / n_slopes))
