"""Profiles in planted clusters, and an outcome that depends on them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from bayesgen_cli.base.errors import check_ranges
from bayesgen_cli.data.profiles import MAX_COVARIATES, MAX_LEVELS, MAX_SUBJECTS
from bayesgen_cli.data.result import Result

TABLES = ("data", "truth")
AGE_EFFECT = 0.03
"""The true effect of a year of age, the confounder, on the linear predictor."""


@dataclass(frozen=True)
class Planted:
    """The true clusters.

    `separation` is the probability that a relevant covariate takes its cluster's typical level.
    """

    subjects: int = 1000
    clusters: int = 4
    covariates: int = 15
    irrelevant: int = 0
    levels: int = 3
    separation: float = 0.75
    trait_type: str = "binary"
    missing_rate: float = 0.02

    def __post_init__(self) -> None:
        check_ranges(self, subjects=(2, MAX_SUBJECTS), clusters=(1, 100), covariates=(1, MAX_COVARIATES))
        check_ranges(
            self, irrelevant=(0, self.covariates), levels=(2, MAX_LEVELS), separation=(0, 1), missing_rate=(0, 0.9)
        )


def simulate_profiles(planted: Planted, seed: int = 1) -> Result:
    """Simulate the tables `data` and `truth`. Cluster effects are evenly spaced from -1.5 to 1.5.

    Each cluster has a typical level of each covariate. A subject takes it with the probability `separation`, and
    otherwise takes a level at random, as always for the last `irrelevant` covariates. The linear predictor is the
    cluster's effect plus that of age. The outcome is logistic, normal with SD 1, or negative binomial with size 3.
    """
    rng, n = np.random.default_rng(seed), planted.subjects
    cluster = rng.integers(planted.clusters, size=n)
    age = rng.uniform(20, 80, n).round()
    data = {"id": pl.Series([f"s{k:0{len(str(n))}}" for k in range(1, n + 1)])}
    for j in range(planted.covariates):
        typical = rng.permutation(np.resize(rng.permutation(planted.levels), planted.clusters))[cluster]
        is_typical = rng.random(n) < planted.separation * (j < planted.covariates - planted.irrelevant)
        answers = pl.Series(np.where(is_typical, typical, rng.integers(planted.levels, size=n)) + 1)
        data[f"q{j + 1}"] = answers.set(pl.Series(rng.random(n) < planted.missing_rate), None)
    theta = np.linspace(-1.5, 1.5, planted.clusters)[cluster]
    eta = theta + AGE_EFFECT * (age - 50)
    if planted.trait_type == "binary":
        outcome = (rng.random(n) < expit(eta)).astype(int)
    else:
        outcome = (
            rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, n)) if planted.trait_type == "count" else rng.normal(eta)
        )
    truth = pl.DataFrame({"id": data["id"], "cluster": cluster + 1, "theta": theta})
    return Result({"data": pl.DataFrame({**data, "age": age.astype(int), "outcome": outcome}), "truth": truth})
