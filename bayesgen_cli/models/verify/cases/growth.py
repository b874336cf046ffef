"""Calibration of `growth`, on children who differ in level, slope and tempo, with errors correlated between visits.

The data are `Visits`, with a row for each measurement: `child` numbers each row's child, and `starts` gives each
child's first row. The simulated allele speeds development by `shift` percent, and adds at_birth + interaction x age to
log BMI, whose usual curve is `typical_log_bmi`.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.polynomial import Polynomial
from numpy.random import Generator

from bayesgen_cli.data.growth import ALL, Visits
from bayesgen_cli.models.growth.by_age import by_age
from bayesgen_cli.models.growth.lms import lms
from bayesgen_cli.models.growth.mixed import mixed
from bayesgen_cli.models.growth.settings import BandSettings, LmsSettings, MixedSettings
from bayesgen_cli.models.growth.shift import shift
from bayesgen_cli.models.growth.simulate import GrowthCohorts, as_visits, simulate_growth, typical_log_bmi
from bayesgen_cli.models.verify.case import (
    Case,
    Claim,
    Observation,
    estimate,
    interval,
    normal_interval,
    null_p,
    seed_from,
    trusted,
)
from bayesgen_kernels.arrays import Floats

_COHORTS = GrowthCohorts(children=600, cohorts=3, visits=10)
_NO_EFFECT = replace(_COHORTS, shift=0, interaction=0, at_birth=0)
_AGES = (0.25, 0.75, 2, 5, 10)
_BAND_EDGES = (0, 1.5, 5.5, 13)
_SD_BETWEEN_COHORTS = 0.02
"""The SD of the allele's effect on log BMI among cohorts is a few times one cohort's standard error."""


def _simulated(plan: GrowthCohorts, rng: Generator) -> tuple[Visits, dict[str, float]]:
    """Simulate growth cohorts, and return their visits and the true parameters."""
    data, truth = simulate_growth(plan, seed_from(rng)).tables.values()
    return as_visits(data), dict(truth.rows())


def _shift(rng: Generator) -> Iterator[Observation]:
    """Check the shift model's estimates, and its effect at several ages."""
    visits, truth = _simulated(_COHORTS, rng)
    result = trusted(shift(visits))
    yield from (estimate(result, name, truth[name]) for name in result.tables["summary"]["parameter"])
    for age, beta, se in result.tables["age_effects"].filter(pl.col("age").is_in(_AGES))["age", "beta", "se"].rows():
        with_fewer_copies, with_more_copies = typical_log_bmi(age * (1 + _COHORTS.shift / 100) ** np.array([-0.5, 0.5]))
        yield normal_interval(
            "beta at an age",
            with_more_copies - with_fewer_copies + _COHORTS.at_birth + _COHORTS.interaction * age,
            beta,
            se,
        )


def _landmarks(rng: Generator) -> Iterator[Observation]:
    """Check the ages of the adiposity peak and rebound, and the allele's effects on them."""
    visits, truth = _simulated(_COHORTS, rng)
    result = trusted(mixed(visits))
    estimated = result.tables["summary"].drop_nulls("estimate")["parameter"]
    yield from (estimate(result, name, value) for name, value in truth.items() if name in estimated)


def _no_effect(rng: Generator) -> Iterator[Observation]:
    """Check the p-values of both models when the allele has no effect."""
    visits = _simulated(_NO_EFFECT, rng)[0]
    for fit in (shift, mixed):
        tests = trusted(fit(visits)).tables["summary"].filter(~pl.col("parameter").str.contains(":")).drop_nulls("p")
        yield from (null_p(f"p of {name}", p) for name, p in tests["parameter", "p"].rows())


def _cubic(rng: Generator) -> Iterator[Observation]:
    """Check the mixed model on its own cubic, with a rebound at 6 years that the allele does not move."""
    visits = _simulated(replace(_COHORTS, children=200, cohorts=1), rng)[0]
    time = visits.age - 6
    # Each child has a random intercept and slope.
    lines = rng.normal(0, [0.08, 0.012], (visits.starts.size, 2))[visits.child]
    truth = {"intercept": 2.75, "age": 0, "age^2": 0.005, "age^3": -0.0003, "genotype": 0.01, "genotype:age": 0}
    logs = 2.75 + 0.005 * time**2 - 0.0003 * time**3 + 0.01 * visits.genotype + lines[:, 0] + lines[:, 1] * time
    rows = visits.rows.with_columns(value=np.exp(rng.normal(logs, 0.03)), sex=pl.lit(ALL))
    result = trusted(mixed(replace(visits, rows=rows), MixedSettings(window=(0, 13), centre=6)))
    yield from (replace(estimate(result, name, value), parameter="coefficient") for name, value in truth.items())
    yield estimate(result, "rebound_age", 6)
    yield estimate(result, "rebound_bmi", np.exp(2.75 + 0.01 * visits.genotype[visits.starts].mean()))


def _windows(rng: Generator) -> Iterator[Observation]:
    """Check the default windows and the linear scale, on a curve with 17 at 0.64 years and 15 at 5.76."""
    visits = _simulated(replace(_COHORTS, children=200, cohorts=2, visits=14), rng)[0]
    allele_effect = 0.2
    # This is 17 - 6 u² + 4 u³ for u = sqrt(age) / 1.6 - 0.5, which turns at u = 0 and u = 1.
    curve = Polynomial([17, 0, -6, 4])(Polynomial([-0.5, 1 / 1.6]))
    lines = rng.normal(0, [1, 0.1], (visits.starts.size, 2))[visits.child]
    values = curve(visits.age**0.5) + allele_effect * visits.genotype + lines[:, 0] + lines[:, 1] * visits.age
    rows = visits.rows.with_columns(value=rng.normal(values, 0.4))
    result = trusted(mixed(replace(visits, rows=rows, logged=False)))
    summary = result.tables["summary"]
    level = allele_effect * visits.genotype[visits.starts].mean()
    for name, age, bmi in (("peak", 0.64, 17), ("rebound", 5.76, 15)):
        truths = {"age": age, "bmi": bmi + level, "age_percent": 0, "bmi_difference": allele_effect}
        yield from (estimate(result, f"{name}_{quantity}", truth) for quantity, truth in truths.items())
    for window in ("infancy:", "childhood:"):
        centre = summary.filter(parameter=f"{window}centre")["estimate"].item()
        names = "intercept", "root_age", "root_age^2", "root_age^3"
        truths = dict(zip(names, curve(Polynomial([centre**0.5, 1])).coef, strict=True)) | {"genotype": allele_effect}
        for name in summary.drop_nulls("sd").filter(pl.col("parameter").str.starts_with(window))["parameter"]:
            yield replace(estimate(result, name, truths.get(name.removeprefix(window), 0)), parameter="coefficient")


def _bands(rng: Generator) -> Iterator[Observation]:
    """Check the effects by age band and cohort, and their fixed-effect pooling."""
    plan = replace(_NO_EFFECT, at_birth=0.01)
    result = trusted(by_age(_simulated(plan, rng)[0], BandSettings(_BAND_EDGES, "fixed")))
    for table in ("bands", "cohorts"):
        yield from (
            normal_interval(f"beta of {table}", plan.at_birth, *row)
            for row in result.tables[table]["beta", "se"].rows()
        )
    for ends in result.tables["bands"]["percent_lower", "percent_upper"].rows():
        yield interval("percent", 100 * np.expm1(plan.at_birth), *ends)
    yield from (null_p("p_het", p) for p in result.tables["bands"]["p_het"])
    yield estimate(result, "genotype_by_age", 0)


def _random_bands(rng: Generator) -> Iterator[Observation]:
    """Check random-effects pooling on cohorts whose effects really differ.

    As in `meta`, the test holds at every plausible variance between cohorts, so it claims a coverage of at least 95%.
    """
    plan = replace(_NO_EFFECT, at_birth=0.01)
    visits = _simulated(plan, rng)[0]
    cohort = visits.rows["cohort"].rank("dense").to_numpy() - 1
    departures = rng.normal(0, _SD_BETWEEN_COHORTS, plan.cohorts)[cohort] * visits.genotype
    rows = visits.rows.with_columns(value=pl.col("value") * np.exp(departures))
    result = trusted(by_age(replace(visits, rows=rows), BandSettings(_BAND_EDGES, "random")))
    for ends in result.tables["bands"]["percent_lower", "percent_upper"].rows():
        yield interval("percent", 100 * np.expm1(plan.at_birth), ends[0], ends[1], Claim.AT_LEAST)
    yield replace(estimate(result, "genotype_by_age", 0), rank=None, claim=Claim.AT_LEAST)


def _centile(age: Floats, z: Floats | float) -> Floats:
    """Give the true BMI at a z-score, for an LMS model whose L is -1.

    With L = -1 the value is M / (1 - S z), for the median M and the coefficient of variation S = 0.07 + 0.003 age.
    """
    return np.exp(typical_log_bmi(age)) / (1 - (0.07 + 0.003 * age) * z)


def _centiles(bootstraps: int, rng: Generator) -> Iterator[Observation]:
    """Check the standard errors of LMS curves."""
    visits = _simulated(GrowthCohorts(children=200, cohorts=1, visits=6), rng)[0]
    # The z-scores have a variance of 1, and a correlation of 0.64 within a child.
    z = 0.8 * rng.normal(size=visits.starts.size)[visits.child] + 0.6 * rng.normal(size=visits.age.size)
    rows = visits.rows.with_columns(value=_centile(visits.age, z), sex=pl.lit(ALL), genotype=pl.lit(None, pl.Float64))
    settings = LmsSettings((3, 10, 90, 97), _AGES, bootstraps=bootstraps)
    curves = trusted(lms(Visits("simulated", "bmi", rows), settings, seed_from(rng))).tables["curves"]
    for name, probability in {"M": 0.5, "p3": 0.03, "p10": 0.1, "p90": 0.9, "p97": 0.97}.items():
        if f"{name}_se" in curves.columns:
            truths = _centile(curves["age"].to_numpy(), NormalDist().inv_cdf(probability))
            yield from map(partial(normal_interval, name), truths, curves[name], curves[f"{name}_se"])


CASES = {
    "shift": Case(_shift),
    "landmarks": Case(_landmarks),
    "no-effect": Case(_no_effect),
    "mixed": Case(_cubic),
    "mixed-windows": Case(_windows, 100),
    "by-age": Case(_bands, 300),
    "by-age-random": Case(_random_bands),
    "lms": Case(partial(_centiles, 0)),
    "lms-bootstrap": Case(partial(_centiles, 50), 100),
}
