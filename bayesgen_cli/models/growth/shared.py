"""What the analyses of growth have in common: requirements, adjustments and tables.

`Visits.rows` has a row for each measurement of each child, sorted by child, and `visits.children` has a row for each
child. `visits.child` numbers each visit's child, and `visits.starts` gives each child's first visit. `genotype` counts
copies of `allele`, which is None if there are no genotypes.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.design import Design, build_design, sorted_levels
from bayesgen_cli.data.growth import Visits
from bayesgen_cli.data.p_values import Z_95, p_columns
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Result
from bayesgen_cli.models.findings import Finding, findings_result
from bayesgen_kernels.arrays import Floats

MIN_CHILDREN = 20
"""No regression or curve is fitted to fewer children than this."""
MIN_CARRIERS = 10
"""A sandwich variance is unreliable if fewer children than this differ from the usual genotype."""
_MAX_LOG_MARGIN = 200
"""The half-width of an interval on the log scale is capped at this, so that its exponential stays finite."""
Row = dict[str, object]


def with_genotypes(visits: Visits) -> Visits:
    """Keep the genotyped children's visits, and stop if no genotype was given."""
    if visits.allele is None:
        raise InputError(
            f"{visits.source}: there is no genotype. Name its column with --column genotype=NAME, "
            "or give --geno and --variant."
        )
    return visits.genotyped()


def centred_genotype(visits: Visits) -> Floats:
    """Give each visit's genotype less its cohort's mean, so that no cohort difference passes for its effect."""
    centred = visits.children.select(pl.col("genotype") - pl.col("genotype").mean().over("cohort"))
    return centred.to_series().to_numpy()[visits.child]


def too_few_carriers(visits: Visits) -> str | None:
    """Say what is wrong if too few children differ from their cohort's median genotype, and else give None."""
    differs = (pl.col("genotype") - pl.col("genotype").median().over("cohort")).abs() >= 0.5
    if (count := visits.children.select(differs.sum()).item()) >= MIN_CARRIERS:
        return None
    return f"only {count} children differ from their cohort's usual genotype, where {MIN_CARRIERS} are needed"


def adjustments(visits: Visits, time: Floats | None = None) -> Design:
    """Build the design of intercept, sex, cohort and covariates, and with `time` each cohort's slope too."""
    cohorts = visits.rows["cohort"]
    pairs = set(visits.children.select("cohort", "sex").unique().rows())
    # The pairs are of cohort and sex, so the dictionary has one entry for each cohort.
    if len(dict(pairs)) == len(pairs) > 1:
        # No cohort has both sexes, so sex already tells the first of each sex apart.
        firsts = list({sex: cohort for cohort, sex in sorted(pairs, reverse=True)}.values())
        cohorts = cohorts.replace(firsts, firsts[0])
    covariates = [column for column in (visits.rows["sex"], cohorts, *visits.covariates) if column.n_unique() > 1]
    if time is not None and len(dict(pairs)) > 1:
        followed = visits.rows.group_by("cohort").agg(pl.col("age").n_unique()).filter(pl.col("age") > 1)
        for cohort in sorted_levels(followed["cohort"])[1:]:
            covariates.append(pl.Series(f"cohort={cohort}:age", (visits.rows["cohort"] == cohort).to_numpy() * time))
    return build_design(covariates, np.ones(visits.rows.height, bool), visits.source)


def age_grid(ages: Floats) -> Floats:
    """Give round ages within the range of `ages`, closer in infancy, or even steps if the range holds few of those."""
    grid = np.concatenate([np.arange(40) / 20, np.arange(8, 481) / 4])
    grid = grid[(grid >= ages.min()) & (grid <= ages.max())]
    return grid if grid.size >= 5 else np.linspace(ages.min(), ages.max(), 11)


def sandwich_df(visits: Visits) -> float:
    """Give Satterthwaite's degrees of freedom for a genotype's effect: about the number of carriers, less 1.

    With g each child's centred genotype, they are (Σ g²)² / Σ g⁴ - 1, but at least 2.
    """
    squares = centred_genotype(visits)[visits.starts] ** 2
    return max(2.0, squares.sum() ** 2 / (squares @ squares) - 1)


def _tested(estimate: float, sd: float, df: float | None) -> tuple[float, float, float]:
    """Give the SD, the 95% margin and z. With `df`, these allow for a sandwich variance's bias and noise.

    Wallace's approximation converts Student's t to z, which saves loading scipy.

    It is z = (8 df + 1) / (8 df + 3) x sqrt(df log(1 + t² / df)), and the margin solves that for z = 1.96.
    """
    if df is None:
        return sd, Z_95 * sd, estimate / sd
    sd = sd * np.sqrt(1 + 1 / df)
    scale = (8 * df + 1) / (8 * df + 3) * np.sqrt(df)
    margin = sd * np.sqrt(df * np.expm1((Z_95 / scale) ** 2))
    return sd, margin, np.sign(estimate) * scale * np.sqrt(np.log1p((estimate / sd) ** 2 / df))


def estimate_row(
    name: str, estimate: float, sd: float | None = None, tested: bool = False, df: float | None = None
) -> Row:
    """Make a row of the summary table, with a 95% interval if there is an `sd`, and a z-score if `tested`."""
    if sd is None:
        return {"parameter": name, "estimate": estimate}
    sd, margin, z = _tested(estimate, sd, df) if tested else (sd, Z_95 * sd, None)
    interval = {"lower": estimate - margin, "upper": estimate + margin}
    return {"parameter": name, "estimate": estimate, "sd": sd, **interval, "z": z}


def percent_row(name: str, log_ratio: float, sd: float, df: float) -> Row:
    """Make a tested row for a log ratio, expressed as a percentage change.

    The estimate is 100 (exp(log_ratio) - 1), and its SD is by the delta method.
    """
    sd, margin, z = _tested(log_ratio, sd, df)
    estimate, lower, upper = 100 * np.expm1(log_ratio + min(margin, _MAX_LOG_MARGIN) * np.array([0, -1, 1]))
    percentages = {"estimate": estimate, "sd": (100 + estimate) * sd, "lower": lower, "upper": upper}
    return {"parameter": name, **percentages, "z": z}


def has_missing(rows: Sequence[Row]) -> bool:
    """Say whether any row's estimate is NaN."""
    return pl.Series([row["estimate"] for row in rows]).is_nan().any()


def summary_table(rows: Sequence[Row]) -> pl.DataFrame:
    """Make the summary table, with p-values if any row is tested."""
    table = pl.from_dicts(rows, {**SUMMARY_SCHEMA, "z": pl.Float64}).fill_nan(None)
    return table.hstack(p_columns(table["z"]) if table["z"].count() else []).drop("z")


def describe(visits: Visits) -> Row:
    """Give the data's sizes and names, for the run record."""
    sizes = {"n_samples": visits.starts.size, "n_visits": visits.rows.height}
    return {**sizes, "measure": visits.measure, "logged": visits.logged, "effect_allele": visits.allele}


def checked(visits: Visits, plan: Sequence[Finding], warnings: Sequence[str] = ()) -> Result:
    """Make the result that `check` prints: the data, each cohort, and then `plan`."""
    findings: list[Finding] = [("data", item, value) for item, value in describe(visits).items() if value is not None]
    for (cohort,), rows in visits.rows.group_by("cohort", maintain_order=True):
        ages = rows["age"].to_numpy()
        copies = rows.unique("id")["genotype"].drop_nulls().to_numpy()
        text = f"{rows['id'].n_unique()} children, {rows.height} visits, ages {ages.min():.3g} to {ages.max():.3g}"
        findings.append(
            ("cohort", cohort, text + (f", allele frequency {copies.mean() / 2:.3f}" if copies.size else ""))
        )
    return findings_result([*findings, *plan], visits.dropped, warnings)
