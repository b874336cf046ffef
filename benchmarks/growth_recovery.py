"""Bias and coverage of the growth analyses, on sets of cohorts simulated with the published effect of FTO."""

from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.models.growth.by_age import by_age
from bayesgen_cli.models.growth.mixed import mixed
from bayesgen_cli.models.growth.settings import BandSettings
from bayesgen_cli.models.growth.shift import shift
from bayesgen_cli.models.growth.simulate import GrowthCohorts, as_visits, simulate_growth
from benchmarks.harness import markdown_table

SETS, PLAN = 500, GrowthCohorts(children=2000, cohorts=4, visits=10)


def run(folder: Path) -> str:
    summaries, bands = [], []
    for seed in range(SETS):
        data, truth = simulate_growth(PLAN, seed).tables.values()
        visits = as_visits(data)
        summaries += [fit(visits).tables["summary"].join(truth, "parameter") for fit in (shift, mixed)]
        bands.append(by_age(visits, BandSettings((0, 2.5, 5.5, 13))).tables["bands"]["beta"].to_numpy())
    estimate, covered = pl.col("estimate"), pl.col("value").is_between("lower", "upper")
    table = pl.concat(summaries).group_by("parameter", maintain_order=True)
    figures = table.agg(
        pl.mean("value"), estimate.mean(), estimate.std().alias("spread"), pl.mean("sd"), c=covered.mean()
    )
    lines = [(f"`{name}`", *(f"{own:.3g}" for own in rest), f"{share:.1%}") for name, *rest, share in figures.rows()]
    infancy, _, childhood = np.array(bands).T
    return (
        markdown_table(["Parameter", "Truth", "Mean estimate", "SD of estimates", "Mean SE", "Coverage"], lines)
        + f"\n\n{SETS} sets of {PLAN.cohorts} cohorts, with {PLAN.children:,} children in each set. `by-age` gave "
        f"a mean effect of {infancy.mean():+.2%} under 2.5 years and {childhood.mean():+.2%} from 5.5. The first was "
        f"negative and the second positive in {np.mean((infancy < 0) & (childhood > 0)):.1%} of the sets."
    )
