"""The distribution of effect sizes, polygenicity, and what a larger study would find.

A locus's effect on its z-score is normal, with one of several `variances` in units of chi-square. So a variance over N
is that component's h2 per locus. `shares` are the fractions of h2 in the components, from Fourier mixture regression.
Polygenicity is h2 over the mean h2 per locus, where that mean is weighted by the shares.

A `Jackknifed` has the estimate in row 0 of its `values`, and a replicate without each block in the other rows.
`moments` holds the regression's intercept (`noise`), its `slope` of N times the h2 per variant, and a slope from the
`fourth` moment of z, which grows with the effects' size. A `profile` gives confidence limits that span all mixtures
that fit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc, chdtri

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.execution.stages import Stages, joined, run_whole
from bayesgen_cli.inference.jackknife import Jackknifed
from bayesgen_cli.models.ldsc.checks import dominated_by_major_loci, h2_above_one, too_many_blocks
from bayesgen_cli.models.ldsc.fourier import FourierRegression, ZMoments, plan_fourier_scores
from bayesgen_cli.models.ldsc.heritability import DEFAULTS, LdscSettings, check_count
from bayesgen_cli.models.ldsc.mixture_bounds import MixtureProfile
from bayesgen_cli.models.ldsc.scored import Scored, match_study, plan_with_panel
from bayesgen_cli.models.ldsc.tables import Estimate, summary_table
from bayesgen_kernels.arrays import Floats, Singles

TABLES = ("mixture", "summary", "discoveries")
_MAX_BLOCKS = 100
"""The mixture is fitted again for each jackknife block, so there are at most this many by default."""
FACTORS = (1.0, 2.0, 5.0, 10.0, 100.0)
"""By default, discoveries are predicted at these multiples of the study's sample size."""
SIGNIFICANCE = 5e-8
_QUANTILES = (10, 50, 90)
_MIN_INTERCEPT = 0.5
"""A lower intercept fails the run. The mixture is what remains once that noise is removed, so it would be wrong."""
_MIXTURE_COLUMNS = (
    "variance",
    "h2_per_locus",
    "share",
    "se",
    "cumulative",
    "cumulative_se",
    "cumulative_lower",
    "cumulative_upper",
)
_DISCOVERY_COLUMNS = ("factor", "n", "loci", "loci_se", "h2_share", "h2_share_se")


def _quantile_rows(variances: Floats, shares: Jackknifed, profile: MixtureProfile) -> pl.DataFrame:
    """Make the summary's rows for the quantiles of a locus's h2, weighted by heritability.

    The profile allows for the shares' bound at 0, and the jackknife on the log scale for a tail of a few large loci.
    Each interval spans both.
    """
    grid = np.linspace(np.log(variances[0]) - 5, np.log(variances[-1]) + 5, 1000)
    # Weighted by its own size, a normal effect's square is its variance times a chi-square with 3 degrees of freedom.
    cdf = 1 - chdtrc(3, np.exp(grid)[:, None] / variances)
    cumulative, rows = shares.values @ cdf.T, []
    for q in _QUANTILES:
        log_quantile = Jackknifed(np.array([np.interp(q / 100, row, grid) for row in cumulative]))
        limits = np.exp(np.append(log_quantile.satterthwaite_interval(), profile.quantile_limits(grid, cdf, q / 100)))
        estimate = np.exp(log_quantile.estimate)
        rows.append((f"locus_h2_q{q}", estimate, estimate * log_quantile.se, limits.min(), limits.max(), None, None))
    return pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")


def _cumulative_limits(cumulative: Jackknifed, profile: MixtureProfile) -> tuple[Floats, Floats]:
    """Return 95% limits for the cumulative shares, which span both the profile's and the jackknife's."""
    # Row k of the triangle of ones selects the components up to k.
    profiled = np.transpose([profile.share_limits(parts) for parts in np.tri(cumulative.estimate.size)])
    limits = np.vstack([profiled, *cumulative.satterthwaite_interval()]).clip(0, 1)
    return limits.min(axis=0), limits.max(axis=0)


def _discoveries(variances: Floats, shares: Jackknifed, n_times_h2: Floats, factor: float, p: float) -> list[float]:
    """Predict the significant loci at `factor` times N, and their share of h2, each with its standard error.

    A component of variance s holds n_times_h2 * share / s loci, whose z have variance 1 + factor * s.
    """
    z_variance = 1 + factor * variances
    # `weighted_power` is the share of the expected z² that comes from significant z.
    power, weighted_power = (chdtrc(df, chdtri(1, p) / z_variance) for df in (1, 3))
    loci = Jackknifed(n_times_h2 * (shares.values @ (power / variances)))
    # Given z, an effect's expected square over its prior variance is 1 / V + (1 - 1 / V) z² / V, for z's variance V.
    explained = Jackknifed(shares.values @ (power / z_variance + (1 - 1 / z_variance) * weighted_power))
    return [float(value) for estimate in (loci, explained) for value in (estimate.estimate, estimate.se)]


def _positive_rows(logarithms: dict[str, Jackknifed], n_blocks: int) -> pl.DataFrame:
    """Make summary rows for positive quantities from their logarithms, so that their intervals are positive too."""
    table = summary_table(logarithms, n_blocks).with_columns(pl.col("estimate", "lower", "upper").exp())
    return table.with_columns(pl.col("sd") * pl.col("estimate"))


def _mixture_problems(moments: ZMoments) -> tuple[str | None, list[str]]:
    """Return the reason why the mixture is undefined, or None, and any warnings."""
    if not (moments.slope.values > 0).all():
        return "h2 is not clearly positive, so the effect sizes are undefined.", []
    if moments.fourth.estimate < 2 * moments.fourth.se:
        return None, ["The study is too weak to tell its effects from equal ones at every variant: expect wide errors."]
    return None, []


def fit_effect_sizes(
    scored: Scored,
    scores: Singles,
    settings: LdscSettings,
    factors: Sequence[float] = FACTORS,
    p: float = SIGNIFICANCE,
    published: bool = False,
) -> Result:
    """Fit the mixture and make the result of `effect_sizes`. `scores` has the study's rows of `fourier_scores`."""
    z, design = scored.column("z"), scored.design
    n = float(scored.column("n").mean())
    n_blocks = settings.n_blocks or min(design.n_blocks, _MAX_BLOCKS)
    check_count(z.size, n_blocks, design, scored.study.stats.source)
    regression = FourierRegression(z, scores, design.weight_scores, n_blocks)
    moments = regression.moments(settings.intercept)
    n_times_h2 = moments.slope.values * design.categories.counts.sum()
    intercept: Estimate = moments.noise if settings.intercept is None else (settings.intercept, None)
    summary = summary_table({"h2": Jackknifed(n_times_h2 / n), "intercept": intercept}, n_blocks)
    undefined, warnings = _mixture_problems(moments)
    failures: tuple[str, ...] = ()
    if moments.noise.values.min() < _MIN_INTERCEPT:
        failures = (
            f"the intercept is {moments.noise.estimate:.2f}, so the noise is misjudged. Give --intercept-h2 1.",
        )
    if undefined or failures:
        warnings += [undefined] if undefined else []
        mixture, discoveries = (
            pl.DataFrame([pl.Series(name, [None], pl.Float64) for name in names])
            for names in (_MIXTURE_COLUMNS, _DISCOVERY_COLUMNS)
        )
        summary = pl.concat([summary, summary_table({"polygenicity": (None, None)})])
    else:
        variances, shares, profile = regression.shares(moments, published)
        cumulative = Jackknifed(shares.values.cumsum(axis=1))
        columns = variances, variances / n, shares.estimate, shares.se, cumulative.estimate, cumulative.se
        mixture = pl.DataFrame(
            dict(zip(_MIXTURE_COLUMNS, (*columns, *_cumulative_limits(cumulative, profile)), strict=True))
        )
        rows = [[factor, factor * n, *_discoveries(variances, shares, n_times_h2, factor, p)] for factor in factors]
        discoveries = pl.DataFrame(rows, _DISCOVERY_COLUMNS, orient="row")
        logarithms = {"polygenicity": Jackknifed(np.log(n_times_h2 / (shares.values @ variances)))}
        summary = pl.concat(
            [summary, _positive_rows(logarithms, n_blocks), _quantile_rows(variances / n, shares, profile)]
        )
    methods = Methods(
        f"The distribution of effect sizes was estimated by Fourier mixture regression on {z.size:,} variants"
        f"{'' if published else ', with the exact equation for the characteristic function'}. "
        f"Standard errors are from a jackknife over {n_blocks} blocks.",
        ("oconnor2021",),
    )
    warnings = [*scored.study.warnings, *too_many_blocks(n_blocks, design.independent_blocks), *warnings]
    failures += h2_above_one(scored.study.stats.name, Jackknifed(n_times_h2 / n))
    failures += dominated_by_major_loci(scored.study.stats) if undefined else ()
    tables = dict(zip(TABLES, (mixture, summary, discoveries), strict=True))
    record = {"model": "FMR", "n_variants": z.size}
    return Result(tables, {}, scored.study.stats.dropped, methods, failures, tuple(warnings), record)


def plan_effect_sizes(
    stats: SumStats,
    panel: LDPanel,
    *,
    settings: LdscSettings = DEFAULTS,
    factors: Sequence[float] = FACTORS,
    p: float = SIGNIFICANCE,
    published: bool = False,
    common_only: bool = True,
    threads: int = 1,
) -> Stages[Result]:
    """Estimate the distribution of effect sizes by Fourier mixture regression (O'Connor 2021).

    The result has `TABLES`. `discoveries` predicts the loci that reach significance `p` at each of `factors` times the
    study's N. `published` asks for the paper's estimating equation in place of the exact one.

    Each strip (a run of rows of the LD matrix) gives two units of work: its LD scores and its Fourier scores.
    """
    if not factors or not all(0 < factor < 1e9 for factor in factors):
        raise SettingError("--n-factors are multiples of the study's N, each above 0, such as 2,5,10.")
    study = match_study(stats, panel.variants, panel.name, signed=False)
    passes: list[Stages[Any]] = [
        plan_with_panel([study], panel, common_only=common_only, threads=threads),
        plan_fourier_scores(panel, threads),
    ]

    def fit(both_passes: list[Any]) -> Result:
        [scored], scores = both_passes
        return fit_effect_sizes(scored, scores[scored.study.index], settings, factors, p, published)

    return joined(passes).then(fit)


effect_sizes = run_whole(plan_effect_sizes)
