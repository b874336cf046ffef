"""Effects from several studies, pooled."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from bayesgen_cli.data.design import Design
from bayesgen_cli.data.p_values import SMALLEST_P, p_columns
from bayesgen_cli.models.meta.knapp_hartung import knapp_hartung
from bayesgen_kernels.arrays import Floats, Ints


class Effects(NamedTuple):
    """Studies by whatever is pooled, with NaN where a study has no estimate."""

    estimates: Floats
    variances: Floats

    @property
    def n_studies(self) -> np.ndarray:
        return np.count_nonzero(~np.isnan(self.estimates), axis=0)

    @property
    def z(self) -> Floats:
        return self.estimates / np.sqrt(self.variances)


def _tail(df: np.ndarray | int, statistic: Floats) -> Floats:
    return np.maximum(chdtrc(df, statistic), SMALLEST_P)


def _least_squares(effects: Effects, design: Floats, method: str) -> tuple[Floats, Floats, Floats]:
    from bayesgen_kernels.pooling.effects import FIXED, MOMENTS, REML, pool

    return pool(*effects, design, {"random": REML, "dl": MOMENTS}.get(method, FIXED))


def _weighted_means(effects: Effects) -> tuple[Floats, ...]:
    """The kernel's fixed effects with no moderator. Loading it takes longer than a small meta-analysis does."""
    present, df = ~np.isnan(effects.estimates), effects.n_studies - 1.0
    y, weights = np.where(present, effects.estimates, 0), np.where(present, 1 / effects.variances, 0)
    total = np.where(df < 0, np.nan, weights.sum(axis=0))
    df[df < 1] = np.nan
    beta, trace = (weights * y).sum(axis=0) / total, (weights * (1 - weights / total)).sum(axis=0)
    q = np.where(np.isnan(df), np.nan, (weights * (y - beta) ** 2).sum(axis=0))
    excess = np.maximum(q - df, 0)
    return beta, total**-0.5, q, excess / np.where(trace > 0, trace, np.nan), 100 * excess / (excess + df)


def residual_q(effects: Effects, moderators: Design | None) -> tuple[Floats, Ints]:
    """Return Cochran's Q about the fixed-effect fit, and its degrees of freedom."""
    if moderators is None:
        return _weighted_means(effects)[2], effects.n_studies - 1
    return _least_squares(effects, moderators.matrix.T.copy(), "fixed")[2][0], effects.n_studies - len(moderators.names)


def pooled(effects: Effects, method: str = "fixed", wald: bool = False) -> pl.DataFrame:
    """Return `beta se z p neg_log10_p`, and of heterogeneity `i2 q p_het tau2`. `method` is fixed, random or dl.

    Unless `wald`, random has the tests of `knapp_hartung`, and adds their interval and the fixed-effect p.
    """
    design, more = np.ones((1, len(effects.estimates))), {}
    if method in ("random", "dl"):
        (beta,), (se,), (q, tau2, i2, _) = _least_squares(effects, design, method)
    else:
        beta, se, q, tau2, i2 = _weighted_means(effects)
    if method == "random" and not wald:
        tests, fixed = knapp_hartung(*effects, design, beta[None], se[None], tau2), pooled(effects)
        se, more = tests.se[0], {"lower": tests.lower[0], "upper": tests.upper[0], "p_fixed": fixed["p"]}
    table = pl.DataFrame({"beta": beta, "se": se, "z": beta / se})
    spread = pl.DataFrame({"i2": i2, "q": q, "p_het": _tail(effects.n_studies - 1, q), "tau2": tau2} | more)
    return table.hstack([*p_columns(table["z"]), *spread]).fill_nan(None)


def regressed(effects: Effects, moderators: Design, method: str, wald: bool = False) -> pl.DataFrame:
    design, size = moderators.matrix.T.copy(), len(moderators.names)
    beta, se, (q, tau2, _, slopes) = _least_squares(effects, design, method)
    p_moderators, limits = _tail(size - 1, slopes), {}
    if method == "random" and not wald:
        tests = knapp_hartung(*effects, design, beta, se, tau2)
        se, limits = tests.se, {"lower": tests.lower, "upper": tests.upper}
        p_moderators = np.maximum(p_moderators, tests.p_slopes)
    columns = dict[str, Floats]()
    for row, name in enumerate(moderators.names):
        own = {"beta": beta, "se": se, "p": _tail(1, (beta / se) ** 2)} | limits
        columns |= {f"{kind}:{name}": values[row] for kind, values in own.items()}
    columns |= {"p_moderators": p_moderators, "p_residual": _tail(effects.n_studies - size, q)}
    return pl.DataFrame(columns | {"tau2_residual": tau2}, nan_to_null=True)
