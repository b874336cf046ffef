"""The per-allele effect in each age band and cohort, pooled over cohorts.

The data are `Visits`, with a row for each measurement of each child, sorted by child. `visits.child` numbers each row's
child, and `visits.starts` gives each child's first row. `response` is the measurement, or its logarithm if `logged`,
`genotype` counts copies of the allele, and `age` is in years.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.growth import Visits
from bayesgen_cli.data.p_values import Z_95, p_columns
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.inference.meta_analysis import Effects, pooled
from bayesgen_cli.models.growth import shared
from bayesgen_cli.models.growth.settings import BANDS, BandSettings
from bayesgen_kernels.arrays import Floats, Ints

_MIN_RESIDUAL_DF = 10
"""A cohort's regression in a band needs so many residual degrees of freedom."""
_ESTIMATORS = {"fixed": "fixed effects", "random": "random effects (REML)", "dl": "random effects (DerSimonian-Laird)"}


@dataclass(frozen=True)
class _CohortEffect:
    """One cohort's per-allele effect in one age band."""

    cohort: str
    band: int
    age: float
    beta: float
    se: float
    children: Ints
    """The children in the regression, numbered as in the whole data, so that bands can be matched."""
    influence: Floats
    """Each child's contribution to the error of `beta`."""


def _edges(visits: Visits, settings: BandSettings) -> Floats:
    """Give the bands' edges in years: those asked for, or the default ones up to the oldest visit."""
    if settings.bands is not None:
        return np.array(settings.bands, float)
    oldest = max(visits.age.max(), BANDS[1])
    edges = [edge for edge in BANDS if edge < oldest]
    return np.array([*edges, BANDS[len(edges)] if len(edges) < len(BANDS) else np.ceil(oldest)], float)


def _regress(visits: Visits, band: int, child: Ints) -> _CohortEffect | None:
    """Regress each child's mean in the band on genotype and covariates, so that it counts once however often it came.

    The result is None if the children are too few, or their genotype hardly varies.

    `visits` are those of one cohort in this band. With g and y the residuals of genotype and response on sex, age, its
    square and the covariates, beta = g'y / g'g. Child i's influence is g_i e_i / g'g, for the final residuals e.
    """
    if visits.starts.size < shared.MIN_CHILDREN:
        return None
    time = visits.age - visits.age.mean()
    columns = np.column_stack([shared.adjustments(visits).matrix, time, time**2, visits.genotype, visits.response])
    means = np.add.reduceat(columns, visits.starts) / np.bincount(visits.child)[:, None]
    means -= means.mean(axis=0)
    norms = np.linalg.norm(means, axis=0)
    varies = norms > 1e-9 * np.maximum(np.abs(columns).max(axis=0), 1e-3)
    # The last two columns are the genotype and the response. The others are regressed out of both.
    nuisance = means[:, :-2][:, varies[:-2]] / norms[:-2][varies[:-2]]
    slopes, _, rank, _ = np.linalg.lstsq(nuisance, means[:, -2:], rcond=1e-8)
    genotype, response = (means[:, -2:] - nuisance @ slopes).T
    information, df = genotype @ genotype, len(means) - rank - 2
    # A single heterozygote among homozygotes gives an information of nearly 1.
    if information < 0.5 or df < _MIN_RESIDUAL_DF or not varies[-1]:
        return None
    beta = genotype @ response / information
    residual = response - beta * genotype
    se = np.sqrt(residual @ residual / df / information)
    if not se > 0:
        return None
    influence = genotype * residual / information
    return _CohortEffect(visits.rows["cohort"][0], band, visits.age.mean(), beta, se, child[visits.starts], influence)


def _cohort_effects(visits: Visits, settings: BandSettings) -> tuple[Visits, Floats, list[_CohortEffect], int]:
    """Fit every cohort in every band. Also give the visits used, the bands' edges, and the number of children."""
    visits = shared.with_genotypes(visits)
    edges = _edges(visits, settings)
    visits = visits.drop((visits.age < edges[0]) | (visits.age > edges[-1]), "outside --bands")
    cohort_and_band = visits.rows.select("cohort", band=pl.Series(edges[1:-1].searchsorted(visits.age, "right")))
    groups = cohort_and_band.with_row_index().group_by("band", "cohort").agg("index").sort("band", "cohort")
    effects, unused = [], np.ones(visits.rows.height, bool)
    for band, index in zip(groups["band"], groups["index"], strict=True):
        group_visits = replace(
            visits, rows=visits.rows[index], covariates=[column[index] for column in visits.covariates]
        )
        if effect := _regress(group_visits, band, visits.child[index.to_numpy()]):
            effects.append(effect)
            unused[index.to_numpy()] = False
    if not effects:
        raise InputError(
            f"{visits.source}: no age band has {shared.MIN_CHILDREN} children of one cohort who differ in "
            "genotype. Widen --bands, or check --age-unit and the covariates."
        )
    reason = f"its cohort has under {shared.MIN_CHILDREN} children in the band, or their genotype does not vary"
    return visits.drop(unused, reason), edges, effects, visits.starts.size


def _trend(bands: pl.DataFrame, effects: list[_CohortEffect], n_children: int) -> list[shared.Row]:
    """Estimate the weighted slope of the effect on age, allowing for the children that bands share.

    The slope is w'beta, for the inverse-variance least-squares weights w of the bands' pooled effects on their ages. A
    band's row of `influence` is each child's contribution to its pooled effect: that to the cohort's effect, weighted
    by 1 / (se² + tau2), where tau2 is the variance between cohorts. The row is scaled to have the band's standard error
    as its norm. The rows' inner products are then the bands' covariances, and the slope's SD is |w' influence|.
    """
    if bands.height < 2:
        return []
    influence = np.zeros((bands.height, n_children))
    row_of_band = {band: row for row, band in enumerate(bands["band"])}
    tau2 = bands["tau2"].fill_null(0).to_numpy()
    for effect in effects:
        influence[row_of_band[effect.band], effect.children] = effect.influence / (
            effect.se**2 + tau2[row_of_band[effect.band]]
        )
    age, beta, se = bands["age", "beta", "se"].to_numpy().T
    influence *= (se / np.linalg.norm(influence, axis=1))[:, None]
    weights = (age - np.average(age, weights=se**-2)) / se**2
    weights /= weights @ age
    return [shared.estimate_row("genotype_by_age", weights @ beta, float(np.linalg.norm(weights @ influence)), True)]


def _pool_cohorts(cohorts: pl.DataFrame, pooling: str) -> pl.DataFrame:
    """Meta-analyse the cohorts in each band, giving the same columns as `meta`."""
    # This holds the effects and then their variances, as cohorts by bands, with NaN where a cohort has none.
    grid = np.full((2, cohorts["cohort"].n_unique(), cohorts["band"].n_unique()), np.nan)
    rows, columns = (cohorts[name].rank("dense").to_numpy() - 1 for name in ("cohort", "band"))
    grid[:, rows, columns] = cohorts["beta"].to_numpy(), cohorts["se"].to_numpy() ** 2
    return pooled(Effects(*grid), pooling)


def check_by_age(visits: Visits, settings: BandSettings) -> Result:
    """Report the data, and how many cohorts each band has."""
    visits, edges, effects, _ = _cohort_effects(visits, settings)
    counts = np.bincount([effect.band for effect in effects], minlength=edges.size - 1)
    plan = [("band", f"{edges[i]:g} to {edges[i + 1]:g}", f"{count} cohorts") for i, count in enumerate(counts)]
    return shared.checked(visits, plan)


def by_age(visits: Visits, settings: BandSettings | None = None) -> Result:
    """Estimate the per-allele effect in each cohort and age band, pool the cohorts, and test for a trend with age."""
    settings = settings or BandSettings()
    visits, edges, effects, n_children = _cohort_effects(visits, settings)
    cohorts = pl.DataFrame(
        [
            (
                effect.band,
                *edges[effect.band :][:2],
                effect.cohort,
                effect.age,
                effect.children.size,
                effect.beta,
                effect.se,
            )
            for effect in effects
        ],
        ["band", "age_from", "age_to", "cohort", "age", "n", "beta", "se"],
        orient="row",
    )
    n, beta, margin = pl.col("n"), pl.col("beta"), Z_95 * pl.col("se")
    bands = cohorts.group_by("band", "age_from", "age_to", maintain_order=True)
    table = bands.agg((pl.col("age") * n).sum() / n.sum(), n.sum(), cohorts=pl.len())
    table = table.hstack(_pool_cohorts(cohorts, settings.pooling))
    if visits.logged:
        # The random-effects interval is Knapp and Hartung's, which does not follow from the standard error.
        lower, upper = map(pl.col, ("lower", "upper")) if "lower" in table.columns else (beta - margin, beta + margin)
        on_log_scale = {"percent": beta, "percent_lower": lower, "percent_upper": upper}
        table = table.with_columns(**{name: 100 * (value.exp() - 1) for name, value in on_log_scale.items()})
    trend = _trend(table.with_columns(pl.col("tau2") * (settings.pooling != "fixed")), effects, n_children)
    methods = Methods(
        f"In each cohort and age band, each child's mean {visits.response_name} was regressed on copies of "
        f"{visits.allele}, sex, age and its square{', with covariates' * bool(visits.covariates)}. Cohorts were "
        f"pooled by inverse variance, with {_ESTIMATORS[settings.pooling]} (after Sovio et al. 2011).",
        ("sovio2011",),
    )
    tables = {
        "bands": table.drop("band"),
        "cohorts": cohorts.drop("band").hstack(p_columns(cohorts["beta"] / cohorts["se"])),
        "summary": shared.summary_table([*trend, shared.estimate_row("bands", table.height)]),
    }
    return Result(tables, dropped=visits.dropped, methods=methods, record=shared.describe(visits))
