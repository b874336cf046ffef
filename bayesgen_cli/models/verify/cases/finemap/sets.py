"""Calibration of the fine-mapping methods that give inclusion probabilities and credible sets.

A PIP is a posterior inclusion probability. `SimulatedLocus` holds the allele counts of neighbouring variants in a study
(`counts`) and in an external LD `panel`. It simulates summary statistics (`large_study`) or a trait (`cohort`).

Each check simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.result import Result
from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.fab import Fab
from bayesgen_cli.models.finemap.laplace import Laplace
from bayesgen_cli.models.finemap.method import Method
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.single import Wakefield
from bayesgen_cli.models.finemap.student import Student
from bayesgen_cli.models.finemap.study import study_of_sumstats
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.verify.case import Claim, Observation, estimate, interval, probability, trusted
from bayesgen_cli.models.verify.cases.finemap.loci import SimulatedLocus, matrix, sumstats
from bayesgen_kernels.arrays import Floats

_VARIANTS = 100
_N = 200_000
_PRIOR_SD = 0.02
_BINS = pl.DataFrame({"lower": [0.0, 0.01, 0.03], "upper": [0.01, 0.03, 0.06], "probability": [0.3, 0.5, 0.2]})


def _from_bins(rng: Generator) -> float:
    """Draw one effect from the prior over bins of effect size, with a random sign."""
    lower, upper, _ = _BINS.row(rng.choice(_BINS.height, p=_BINS["probability"]))
    return rng.choice([-1, 1]) * rng.uniform(lower, upper)


PRIORS: dict[str, tuple[Method, Callable[[Generator], float]]] = {
    "wakefield": (Wakefield(), lambda rng: rng.normal(0, _PRIOR_SD)),
    "laplace": (Laplace(), lambda rng: rng.laplace(0, _PRIOR_SD / math.sqrt(2))),
    "t": (Student(), lambda rng: rng.standard_t(3) * _PRIOR_SD / math.sqrt(3)),
    "fab": (Fab(_BINS), _from_bins),
}


def _sets_and_pips(
    result: Result, effects: Floats, names: pl.Series, rng: Generator, claim: Claim
) -> list[Observation]:
    """Judge each credible set, and the PIP of the likeliest variant, since nearly all the others are 0."""
    causal = set(names.filter(effects != 0))
    variants = result.tables["variants"]
    name, pip = variants.select("variant", "pip").row(int(variants["pip"].to_numpy().argmax()))
    has_causal = [not causal.isdisjoint(listed.split(",")) for listed in result.tables["sets"]["variants"]]
    sets = [Observation("credible_set", None, covered, Claim.AT_LEAST) for covered in has_causal]
    return [probability("pip", name in causal, pip, rng, claim), *sets]


def one_variant(prior: str, rng: Generator) -> Iterator[Observation]:
    """Check a single-variant method.

    The causal variant is drawn by its functional score, and its effect from the prior.
    """
    method, draw = PRIORS[prior]
    locus = SimulatedLocus(_VARIANTS, rng)
    scores = rng.uniform(0.05, 1, _VARIANTS)
    causal = rng.choice(_VARIANTS, p=scores / scores.sum())
    effects = np.zeros(_VARIANTS)
    effects[causal] = draw(rng)
    study = study_of_sumstats(locus.large_study(effects, _N, rng))
    study = study.with_scores(study.table.select("variant", score=scores))
    result = trusted(finemap(study, method, ["1"], settings=FinemapSettings(None if prior == "fab" else _PRIOR_SD)))
    yield from _sets_and_pips(result, effects, study.table["variant"], rng, Claim.EXACT)
    lower, upper = result.tables["variants"].select("lower", "upper").row(causal)
    yield interval("beta", effects[causal], lower, upper, Claim.EXACT)


def laplace_rate(rng: Generator) -> Iterator[Observation]:
    """Check the Laplace rate that is estimated from the significant ones of 300 unlinked effects."""
    se, rate = rng.uniform(0.004, 0.01, 300), math.sqrt(2) / _PRIOR_SD
    stats = sumstats(rng.normal(rng.laplace(0, 1 / rate, se.size), se) / se, se, _N)
    result = trusted(
        finemap(study_of_sumstats(stats), Laplace(stats), ["1:1-100"], settings=FinemapSettings(flank_kb=0.01))
    )
    yield estimate(result, "laplace_rate", rate)


def susie(source: str, rng: Generator) -> Iterator[Observation]:
    """Check SuSiE with one to three normal effects. Its posterior is variational, so its claims are approximate."""
    locus, effects = SimulatedLocus(_VARIANTS, rng), np.zeros(_VARIANTS)
    causal = rng.choice(_VARIANTS, rng.integers(1, 4), replace=False)
    effects[causal] = rng.normal(0, {"quantitative": 0.35, "binary": 0.7}.get(source, 1.5 * _PRIOR_SD), causal.size)
    if source in ("quantitative", "binary"):
        study = locus.cohort(effects, source == "binary", rng)[0]
    else:
        ld = matrix(locus.counts if source == "own" else locus.panel)
        study = study_of_sumstats(locus.large_study(effects, _N, rng), ld, in_sample=source == "own")
    result = trusted(finemap(study, Susie(), ["1"]))
    names = study.table["variant"]
    yield from _sets_and_pips(result, effects, names, rng, Claim.APPROXIMATE)
    # Where the interval is not just the point 0.
    for row in result.tables["variants"].filter(pl.col("pip") > 0.1).rows(named=True):
        truth = effects[names.to_list().index(row["variant"])]
        yield interval("beta", truth, row["lower"], row["upper"], Claim.AT_LEAST)
