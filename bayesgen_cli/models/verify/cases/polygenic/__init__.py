"""`polygenic` on genotypes: every prior, the liability model, REML and the variational fit.

`PRIOR_SIMULATORS` draws marker effects from each model's prior, by the model's name. `cohort()` is one small fixed set
of genotypes, of which the first `SAMPLES` have phenotypes, and `observe` compares a fit with what was drawn.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. `trusted` sets aside a fit that reports a failure. A case's number is the
replicates that it starts with.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.catalogue import DEFAULT_MODEL
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.verify.case import Case, Observation, estimate, normal_interval, trusted
from bayesgen_cli.models.verify.cases.polygenic.cohort import (
    MARKERS,
    PRIOR_H2,
    SAMPLES,
    cohort,
    observe,
    short_chain,
    trait_of_unit_variance,
)
from bayesgen_cli.models.verify.cases.polygenic.priors import PRIOR_SIMULATORS
from bayesgen_kernels.arrays import Floats

_FIXED = ("intercept", "x")
_LIABILITY_FIXED_SD = 4
"""The prior SD of a fixed effect on the liability scale."""


def _fit(name: str, y: Floats, binary: bool, settings: Settings, sampling: Sampling = Sampling()) -> Result:
    """Fit the model `name` to the simulated trait `y`. The cohort's remaining samples are left to be predicted."""
    small_cohort = cohort()
    values = np.append(y, np.full(small_cohort.genotypes.n_samples - SAMPLES, np.nan))
    result = polygenic(
        small_cohort.genotypes,
        Trait("y", values, binary, small_cohort.design, _FIXED),
        name.removesuffix("-probit"),
        settings=settings,
        sampling=sampling,
        annotations=small_cohort.annotations(name),
    )
    return trusted(result)


def _named(fixed: Floats) -> dict[str, float]:
    """Name the true fixed effects as the summary names them."""
    return {f"fixed:{name}": value for name, value in zip(_FIXED, fixed, strict=True)}


def _predictions(result: Result, effects: Floats) -> Iterator[Observation]:
    """Observe whether the true genetic values of the unphenotyped samples lie within their 95% normal intervals."""
    table = result.tables["predictions"][SAMPLES:]
    for truth, mean, sd in zip(cohort().centred[SAMPLES:] @ effects, table["genetic_value"], table["sd"], strict=True):
        yield normal_interval("genetic_value", truth, mean, sd)


def _quantitative(name: str, rng: Generator) -> Iterator[Observation]:
    """Draw a quantitative trait from the model's own prior, fit it, and pair the posterior with the true values."""
    design, fixed = cohort().design[:SAMPLES], rng.normal(size=2)
    drawn, residual_variance, y = trait_of_unit_variance(name, design, rng)
    result = _fit(name, y + design @ fixed, False, Settings("gibbs"), short_chain(rng, name))
    other_truths = {"residual_variance": residual_variance, "fixed:x": fixed[1]}
    yield from observe(result, drawn, residual_variance, other_truths, rng)
    yield from _predictions(result, drawn.effects)


def _binary(name: str, rng: Generator) -> Iterator[Observation]:
    """Draw a binary trait from the probit model's own prior, fit it, and pair the posterior with the true values."""
    small_cohort = cohort()
    while True:
        drawn = PRIOR_SIMULATORS[name](rng, small_cohort.markers, PRIOR_H2 / (1 - PRIOR_H2))
        fixed = rng.normal(0, _LIABILITY_FIXED_SD, 2)
        cases = (
            small_cohort.design[:SAMPLES] @ fixed
            + small_cohort.markers.centred @ drawn.effects
            + rng.normal(size=SAMPLES)
            > 0
        )
        # The wide prior mostly gives one outcome, or a covariate that settles it, and such data say little.
        if 0.2 < cases.mean() < 0.8 and abs(np.corrcoef(cases, small_cohort.design[:SAMPLES, 1])[0, 1]) < 0.5:
            break
    result = _fit(name, cases.astype(float), True, Settings("gibbs"), short_chain(rng, "binary"))
    yield from observe(result, drawn, 1.0, _named(fixed), rng)


def _without_sampling(name: str, settings: Settings, rng: Generator) -> Iterator[Observation]:
    """Simulate a trait, fit it by a deterministic method, and pair each estimate with its true value."""
    small_cohort = cohort()
    h2 = rng.uniform(0.2, 0.8)
    fixed = rng.normal(size=2)
    variances = np.full(MARKERS, h2 / small_cohort.markers.total_variance)
    if name == "bslmm":
        # Three random markers take half of the genetic variance.
        variances *= 0.5 + 0.5 * MARKERS / 3 * (rng.permutation(MARKERS) < 3)
    effects = rng.normal(0, np.sqrt(variances))
    genetic = small_cohort.markers.centred @ effects
    y = small_cohort.design[:SAMPLES] @ fixed + genetic + rng.normal(0, np.sqrt(1 - h2), SAMPLES)
    result = _fit(name, y, False, settings)
    # REML estimates the variance that the effects were drawn with, and BSLMM the variance that they have.
    variance = h2 if name == "blup" else genetic.var()
    truths = {"h2": variance / (variance + 1 - h2), "genetic_variance": variance, "residual_variance": 1 - h2}
    yield from (estimate(result, name, truth) for name, truth in (truths | _named(fixed)).items())
    if settings.solver != "iterative":
        yield from _predictions(result, effects)


CASES = {name: Case(partial(_quantitative, name), 200 if name == DEFAULT_MODEL else 100) for name in PRIOR_SIMULATORS}
CASES |= {f"{name}-binary": Case(partial(_binary, name), 100) for name in ("blup", "bayescpi")}
CASES |= {
    "reml": Case(partial(_without_sampling, "blup", Settings("reml")), 400),
    "reml-iterative": Case(partial(_without_sampling, "blup", Settings("reml", solver="iterative")), 400),
    "em": Case(partial(_without_sampling, "blup", Settings("em")), 200),
    "variational": Case(partial(_without_sampling, "bslmm", Settings("variational")), 100),
}
