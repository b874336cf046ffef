"""Cohorts of children whose BMI has a peak and a rebound, and an allele that moves them.

A child's log BMI at age t, with centred genotype g, is

    typical_log_bmi(t x tempo) + g (at_birth + interaction x t) + level + slope x t + noise.

The child's *tempo* is its rate of development, which each allele raises by `shift` percent. The *landmarks* are the
peak and the rebound. The SDs of the random parts are choices.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError, check_ranges
from bayesgen_cli.data.growth import MAX_COHORTS, MAX_VISITS, Visits
from bayesgen_cli.data.result import Methods, Result
from bayesgen_kernels.arrays import Floats

TABLES = ("data", "truth")
# The range of ages, in years.
_YOUNGEST = 0.04
_OLDEST = 13
_ATTENDANCE = 0.85
"""The probability that a child comes to a visit."""
_TEMPO_SD = 0.1
"""The SD between children of the log rate of development."""


@dataclass(frozen=True)
class GrowthCohorts:
    """The sizes of the cohorts, and the allele's frequency and true effects on log BMI."""

    children: int = 8000
    cohorts: int = 8
    visits: int = 14
    frequency: float = 0.4
    shift: float = 2.37
    """How much each allele advances developmental age, in percent."""
    interaction: float = 0.0018
    at_birth: float = -0.008

    def __post_init__(self) -> None:
        check_ranges(self, cohorts=(1, MAX_COHORTS), children=(self.cohorts, MAX_VISITS), visits=(1, 200))
        check_ranges(self, frequency=(0.01, 0.99), shift=(-30, 30), interaction=(-0.02, 0.02), at_birth=(-0.1, 0.1))
        if self.children * self.visits > MAX_VISITS:
            raise SettingError(f"--children times --visits is over {MAX_VISITS:,}. Lower one.")


def typical_log_bmi(age: Floats) -> Floats:
    """Give a curve with a peak near 9 months, a rebound near 6 years and a rise at puberty. It is no spline."""
    return 2.58 - 0.36 * np.expm1(-age / 0.25) + 0.27 * np.expm1(-age / 2.5) + 0.38 / (1 + np.exp((13 - age) / 3.2))


def _landmark_effects(plan: GrowthCohorts, slope: float) -> dict[str, float]:
    """Give the ages of the landmarks, and their changes per allele in percent, for children with this mean `slope`.

    The mean curve is averaged over tempos by Gauss-Hermite quadrature, and its turning points are found on a fine grid.
    The change is that from half a copy below the mean genotype to half a copy above. A row of `landmarks` is the log
    age and log BMI of the peak, and then of the rebound.
    """
    age = np.geomspace(_YOUNGEST, _OLDEST, 20_001)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    landmarks = []
    for copies in (-0.5, 0.5, 0):
        tempo = np.exp(np.log1p(plan.shift / 100) * copies + _TEMPO_SD * nodes)
        curve = np.average(typical_log_bmi(np.outer(age, tempo)), axis=1, weights=weights)
        curve += copies * (plan.at_birth + plan.interaction * age) + slope * age
        infancy = age.searchsorted(1.5)
        turns = [curve[:infancy].argmax(), infancy + curve[infancy:].argmin()]
        landmarks.append(np.column_stack([np.log(age[turns]), curve[turns]]).ravel())
    names = [f"{landmark}_{what}_percent" for landmark in ("peak", "rebound") for what in ("age", "bmi")]
    ages = dict(zip(("peak_age", "rebound_age"), np.exp(landmarks[2][::2]), strict=True))
    return dict(zip(names, 100 * np.expm1(landmarks[1] - landmarks[0]), strict=True)) | ages


def as_visits(data: pl.DataFrame) -> Visits:
    """Turn a simulation's table `data` into visits, without a file."""
    return Visits("simulated", "bmi", data.rename({"bmi": "value"}).cast({"genotype": pl.Float64}), allele="A")


def simulate_growth(plan: GrowthCohorts, seed: int) -> Result:
    """Simulate children's BMI from infancy to 13 years, as the tables `data` and `truth`."""
    rng, n = np.random.default_rng(seed), plan.children
    cohort, male = np.arange(n) * plan.cohorts // n, rng.random(n) < 0.5
    # The cohorts' allele frequencies vary about the overall one, on the logit scale.
    frequencies = 1 / (1 + (1 / plan.frequency - 1) * np.exp(rng.normal(0, 0.15, plan.cohorts)))
    copies = rng.binomial(2, frequencies[cohort])
    centred = (copies - 2 * plan.frequency)[:, None]
    # A visit in each of equal steps of the square root of age, so that infants come most often.
    steps = (np.arange(plan.visits) + rng.random((n, plan.visits))) / plan.visits
    age = np.round((_YOUNGEST**0.5 + steps * (_OLDEST**0.5 - _YOUNGEST**0.5)) ** 2, 3)
    tempo = np.exp(np.log1p(plan.shift / 100) * centred + rng.normal(0, _TEMPO_SD, (n, 1)))
    level = rng.normal(0, 0.015, plan.cohorts)[cohort] + 0.02 * male + rng.normal(0, 0.06, n)
    slope = rng.normal(0, 0.001, plan.cohorts)[cohort] + rng.normal(0, 0.009, n)
    noise = rng.normal(0, 0.035, age.shape)
    # The errors are AR(1), with a correlation of 0.5 between successive visits and a constant variance.
    for visit in range(1, plan.visits):
        noise[:, visit] = 0.5 * noise[:, visit - 1] + 0.75**0.5 * noise[:, visit]
    genetic = centred * (plan.at_birth + plan.interaction * age)
    bmi = np.exp(typical_log_bmi(age * tempo) + genetic + level[:, None] + slope[:, None] * age + noise)
    attended = rng.random(age.shape) < _ATTENDANCE
    attended[np.arange(n), rng.integers(plan.visits, size=n)] = True
    child = np.nonzero(attended)[0]
    data = pl.select(
        id="child" + pl.Series(child + 1).cast(pl.String),
        cohort="cohort" + pl.Series(cohort[child] + 1).cast(pl.String),
        sex=pl.Series(["female", "male"]).gather(male[child].astype(np.int64)),
        age=pl.Series(age[attended]),
        bmi=pl.Series(bmi[attended].round(3)),
        genotype=pl.Series(copies[child]),
    )
    truth = {"shift_percent": plan.shift, "genotype_by_age": plan.interaction, "genotype_at_birth": plan.at_birth}
    truth |= _landmark_effects(plan, slope.mean())
    methods = Methods(
        f"BMI was simulated for {n:,} children in {plan.cohorts} cohorts. Each allele advanced developmental age by "
        f"{plan.shift:g}%. Children differed in level, slope and tempo, and errors were correlated between visits."
    )
    tables = {"data": data, "truth": pl.DataFrame({"parameter": list(truth), "value": map(float, truth.values())})}
    return Result(tables, methods=methods, record={"n_samples": n})
