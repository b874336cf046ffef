"""Calibration of `meta`, on studies with their own alleles and missing variants, whose effects may differ.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.design import Design
from bayesgen_cli.data.sumstats import SUMSTATS_SCHEMA, SumStats
from bayesgen_cli.models.meta.api import meta_analyse
from bayesgen_cli.models.meta.settings import MetaSettings
from bayesgen_cli.models.meta.simulate import SimulatedStudies, simulate_studies
from bayesgen_cli.models.verify.case import (
    Case,
    Claim,
    Observation,
    interval,
    normal_interval,
    null_p,
    seed_from,
    trusted,
)

_VARIANTS = 100
# The mean effect, its SD between studies, and its change for each year of a study's mean age.
_MEAN = 0.03
_TAU = 0.02
_SLOPE = 0.001


def _pooled(
    method: str,
    n_studies: int,
    rng: Generator,
    mean: float = 0,
    tau: float = 0,
    slope: float | None = None,
    inflation: float = 1,
) -> pl.DataFrame:
    """Simulate studies and meta-analyse them. The table gains `truth`, the true effect at age 50, and `sign`.

    `sign` is -1 where the table is on the other allele. With an `inflation` of the chi-squares, genomic control is on,
    and has more variants to measure it by.
    """
    settings = MetaSettings(method, genomic_control=inflation > 1)
    cohorts = SimulatedStudies(n_studies, _VARIANTS * (20 if settings.genomic_control else 1))
    *tables, truth, moderators = simulate_studies(cohorts, seed=seed_from(rng)).tables.values()
    truth = truth.select("variant", first="effect_allele", truth=pl.col("beta") + mean)
    ages = moderators["age"] - 50
    sign, studies = 2 * (pl.col("effect_allele") == pl.col("first")) - 1, []
    for number, (table, age) in enumerate(zip(tables, ages, strict=True)):
        added = pl.Series(rng.normal(mean + (slope or 0) * age, tau, table.height))
        table = table.join(truth, "variant", maintain_order="left").with_columns(pl.col("beta") + sign * added)
        table = table.with_columns(pl.col("se") / inflation**0.5)
        table = table.with_columns(z=pl.col("beta") / pl.col("se"), info=None).select(SUMSTATS_SCHEMA.names())
        studies.append(SumStats(table.cast(SUMSTATS_SCHEMA), name=f"study{number}"))
    design = None if slope is None else Design(np.vander(ages, 2, True), ("intercept", "age"), ("intercept", "age"))
    pooled = trusted(meta_analyse(studies, settings, design)).tables["meta"]
    return pooled.join(truth, "variant", maintain_order="left").with_columns(sign=sign)


def _intervals(table: pl.DataFrame, term: str, truth: pl.Expr, claim: Claim) -> Iterator[Observation]:
    """Observe whether each variant's interval for the coefficient `term` covers the truth."""
    for value, beta, se in table.select(pl.col("sign") * truth, f"beta{term}", f"se{term}").drop_nulls().rows():
        yield normal_interval(f"beta{term}", value, beta, se, claim)


def _tests(table: pl.DataFrame, claim: Claim, *names: str) -> Iterator[Observation]:
    """Observe every p-value in the named columns as a test of a true null hypothesis."""
    return (null_p(name, p, claim) for name in names for p in table[name].drop_nulls())


def _fixed(rng: Generator) -> Iterator[Observation]:
    """Pool three studies of one common effect, and observe the intervals and the test of heterogeneity."""
    table = _pooled("fixed", 3, rng, _MEAN)
    yield from _intervals(table, "", pl.col("truth"), Claim.EXACT)
    yield from _tests(table, Claim.EXACT, "p_het")


def _null(method: str, rng: Generator) -> Iterator[Observation]:
    """Pool four studies, and observe the tests at the variants that have no effect."""
    table = _pooled(method, 4, rng, slope=0 if method == "fixed" else None)
    yield from _tests(table.filter(truth=0), Claim.EXACT, "p", *["p:age", "p_moderators"] * (method == "fixed"))


def _moderated(rng: Generator) -> Iterator[Observation]:
    """Pool five studies whose effects change with age, and observe the meta-regression."""
    table = _pooled("fixed", 5, rng, _MEAN, slope=_SLOPE)
    yield from _intervals(table, ":intercept", pl.col("truth"), Claim.EXACT)
    yield from _intervals(table, ":age", pl.lit(_SLOPE), Claim.EXACT)
    yield from _tests(table, Claim.EXACT, "p_residual")


def _controlled(rng: Generator) -> Iterator[Observation]:
    """Pool three studies with inflated statistics, and observe the intervals and null tests after genomic control."""
    table = _pooled("fixed", 3, rng, inflation=1.5).head(_VARIANTS)
    yield from _intervals(table, "", pl.col("truth"), Claim.APPROXIMATE)
    yield from _tests(table.filter(truth=0), Claim.APPROXIMATE, "p")


def _random(n_studies: int, rng: Generator) -> Iterator[Observation]:
    """Check the random-effects test, which holds at every plausible tau², and so is conservative."""
    table = _pooled("random", n_studies, rng, _MEAN, _TAU, slope=0)
    for term, truth in (("", pl.col("truth")), (":intercept", pl.col("truth")), (":age", pl.lit(0))):
        for value, lower, upper in (
            table.select(pl.col("sign") * truth, f"lower{term}", f"upper{term}").drop_nulls().rows()
        ):
            yield interval(f"beta{term}", value, lower, upper, Claim.AT_LEAST)
    yield from (replace(test, rank=None) for test in _tests(table, Claim.AT_LEAST, "p:age"))


def _dersimonian_laird(rng: Generator) -> Iterator[Observation]:
    """Check the DerSimonian-Laird intervals in a meta-analysis of 25 studies.

    These intervals take the variance between studies as known, so they need many studies.
    """
    table = _pooled("dl", 25, rng, _MEAN, _TAU, slope=0)
    yield from _intervals(table, "", pl.col("truth"), Claim.APPROXIMATE)
    yield from _intervals(table, ":intercept", pl.col("truth"), Claim.APPROXIMATE)
    yield from _intervals(table, ":age", pl.lit(0), Claim.APPROXIMATE)
    yield from _tests(table, Claim.APPROXIMATE, "p:age")


CASES = {
    "fixed": Case(_fixed, 100),
    "fixed-null": Case(partial(_null, "fixed"), 100),
    "sample-size": Case(partial(_null, "sample-size"), 100),
    "moderators": Case(_moderated, 100),
    "genomic-control": Case(_controlled, 100),
    "random": Case(partial(_random, 3), 100),
    "random-many": Case(partial(_random, 12), 100),
    "dl": Case(_dersimonian_laird, 100),
}
