"""Calibration of `abc`. With a tolerance it is exact for data with a uniform error of that size, so that is added.

`abc` is approximate Bayesian computation. Its built-in model is the coalescent, with the scaled mutation rate theta and
the time to the most recent common ancestor (TMRCA).

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure. `Sampling` takes a seed and the numbers of chains,
iterations and burn-in iterations. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.loci import Loci, loci_table, summarise_alleles
from bayesgen_cli.data.result import Result
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc.ancestry import coalescent_problem
from bayesgen_cli.models.abc.api import abc
from bayesgen_cli.models.abc.coalescent import MutationModel
from bayesgen_cli.models.abc.function import Function
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Model, Problem
from bayesgen_cli.models.abc.settings import AbcSettings, CoalescentSettings
from bayesgen_cli.models.abc.simulate import simulate_locus
from bayesgen_cli.models.abc.table import abc_from_table
from bayesgen_cli.models.verify.case import (
    Case,
    Claim,
    Observation,
    estimate,
    interval,
    probability,
    seed_from,
    trusted,
)
from bayesgen_kernels.arrays import Floats

_SAMPLES = 10
_LENGTH = 400
_OBSERVATIONS = 20
"""The size of the normal sample that the user's simulator summarises."""
_NORMAL_PRIORS = {"mu": "normal(0, 2)", "sigma2": "inverse_gamma(4, 3)"}


def _weighted(result: Result, truth: dict[str, float], claim: Claim) -> Iterator[Observation]:
    """Observe each true parameter against the weighted draws."""
    draws = trusted(result).tables["draws"]
    for name, value in truth.items():
        rank = draws.filter(pl.col(name) < value)["weight"].sum()
        yield Observation(name, float(rank), estimate(result, name, value).covered, claim)


def _sample_of(truth: dict[str, float], substitution: MutationModel, rng: Generator) -> tuple[Loci, dict[str, float]]:
    """Simulate one locus, and give it with the true parameters and TMRCA."""
    # Under infinite sites each mutation needs a site of its own, so the locus is longer.
    n_sites = 5 * _LENGTH if substitution.model == "infinite" else _LENGTH
    bases, tmrca = simulate_locus(_SAMPLES, n_sites, truth, substitution, rng)
    length = {} if substitution.model == "infinite" else {"length": _LENGTH}
    return Loci(loci_table([summarise_alleles(bases) | length])), truth | {"tmrca": tmrca}


def _given_the_sites(method: str, tolerance: int, rng: Generator) -> Iterator[Observation]:
    """Check the posterior of theta and the TMRCA given the number of segregating sites."""
    while True:
        loci, truth = _sample_of({"theta": rng.uniform(0, 6)}, MutationModel(), rng)
        sites = loci.table["segregating_sites"][0] + rng.integers(-tolerance, tolerance + 1)
        if sites >= 0:
            break
    problem = coalescent_problem(loci, priors={"theta": "uniform(0, 6)"}, summaries=["segregating_sites"])
    problem = replace(problem, observed={**problem.observed, "segregating_sites": sites})
    if method == "mcmc":
        settings = AbcSettings(method, tolerance=tolerance, thin=1000)
        sampling = Sampling(seed_from(rng), 1, 410, 10)
    else:
        settings = AbcSettings(method, tolerance=tolerance, draws=400)
        sampling = Sampling(seed_from(rng))
    result = abc(problem, settings, sampling)
    yield from _weighted(result, truth, Claim.EXACT)
    check = result.tables["predictive"].row(by_predicate=pl.col("summary") == "diversity", named=True)
    yield interval("predictive", check["observed"], check["lower"], check["upper"], Claim.AT_LEAST)


def _adjusted(rng: Generator) -> Iterator[Observation]:
    """Check the defaults: five summaries, an automatic tolerance, and an adjustment."""
    truth = {"theta": rng.uniform(0, 30), "growth": np.exp(rng.uniform(np.log(0.1), np.log(100)))}
    loci, truth = _sample_of(truth, MutationModel("hky", 4, gamma_shape=0.5), rng)
    history = CoalescentSettings(("growth",), kappa=4, gamma_shape=0.5)
    settings = AbcSettings(draws=500, min_acceptance=0.04, predictive=0)
    result = abc(coalescent_problem(loci, history, {"theta": "uniform(0, 30)"}), settings, Sampling(seed_from(rng)))
    yield from _weighted(result, truth, Claim.APPROXIMATE)


def _normal_summaries(mu: Any, sigma2: Any, rng: Generator) -> dict[str, Any]:
    """Draw the mean and the log variance of a normal sample, directly from their sampling distributions."""
    n, shape = _OBSERVATIONS, np.shape(mu)
    return {
        "mean": rng.normal(mu, np.sqrt(sigma2 / n)),
        "log_var": np.log(sigma2 * rng.chisquare(n - 1, shape) / (n - 1)),
    }


def _normal_priors(rng: Generator, count: int | None = None) -> dict[str, Any]:
    """Draw a mean from its normal prior and a variance from its inverse gamma prior."""
    return {"mu": rng.normal(0, 2, count), "sigma2": 3 / rng.standard_gamma(4, count)}


def _user_model(method: str, tolerance: float, rng: Generator) -> Iterator[Observation]:
    """Check a user's simulator, on a normal mean and variance."""
    truth = _normal_priors(rng)
    observed = _normal_summaries(**truth, rng=rng)
    observed = {name: value + rng.uniform(-tolerance, tolerance) for name, value in observed.items()}
    model = Model(Prior(_NORMAL_PRIORS), Function(_normal_summaries, vectorised=method != "mcmc"))
    is_mcmc = method == "mcmc"
    settings = AbcSettings(method, tolerance=tolerance, distance="max", thin=15 if is_mcmc else None, predictive=0)
    sampling = Sampling(seed_from(rng), 1, 410, 10) if is_mcmc else Sampling(seed_from(rng))
    yield from _weighted(abc(Problem([model], observed), settings, sampling), truth, Claim.EXACT)


def _shifted(mu: Floats, rng: Generator) -> Floats:
    """Simulate one normal observation of variance 1 around each mean."""
    return rng.normal(mu)


def _model_choice(rng: Generator) -> Iterator[Observation]:
    """Check the posterior probability of a model."""
    models = [
        Model(Prior({"mu": text}), Function(_shifted, vectorised=True), name)
        for name, text in (("null", "0"), ("wide", "normal(0, 3)"))
    ]
    wide = rng.random() < 0.5
    observed = {"x": rng.normal(wide * rng.normal(0, 3)) + rng.uniform(-0.1, 0.1)}
    result = abc(Problem(models, observed), AbcSettings(tolerance=0.1, predictive=0), Sampling(seed_from(rng)))
    stated = trusted(result).tables["summary"].filter(parameter="probability:wide")["estimate"].item()
    yield probability("probability", wide, stated, rng)


def _table(rng: Generator) -> Iterator[Observation]:
    """Check rejection from a ready table."""
    truth, drawn = _normal_priors(rng), _normal_priors(rng, 10_000)
    table = pl.DataFrame(drawn | _normal_summaries(**drawn, rng=rng))
    yield from _weighted(abc_from_table(table, _normal_summaries(**truth, rng=rng)), truth, Claim.APPROXIMATE)


def _maximum_likelihood(rng: Generator) -> Iterator[Observation]:
    """Check the coverage of profile-likelihood intervals."""
    truth, priors = {"mu": 1.0, "sigma2": 2.0}, {"mu": "uniform(-5, 5)", "sigma2": "log_uniform(0.1, 20)"}
    model = Model(Prior(priors), Function(_normal_summaries, vectorised=True))
    settings = AbcSettings("ml", draws=1500, min_acceptance=0.1, predictive=0)
    result = trusted(abc(Problem([model], _normal_summaries(**truth, rng=rng)), settings, Sampling(seed_from(rng))))
    return (estimate(result, name, value) for name, value in truth.items())


CASES = {
    "rejection": Case(partial(_given_the_sites, "rejection", 0), 100),
    "smc": Case(partial(_given_the_sites, "smc", 0), 100),
    "mcmc": Case(partial(_given_the_sites, "mcmc", 2), 50),
    "adjusted": Case(_adjusted, 100),
    "own-smc": Case(partial(_user_model, "smc", 0.1), 60),
    "own-mcmc": Case(partial(_user_model, "mcmc", 0.7), 40),
    "model-choice": Case(_model_choice, 100),
    "table": Case(_table, 200),
    "ml": Case(_maximum_likelihood, 60),
}
