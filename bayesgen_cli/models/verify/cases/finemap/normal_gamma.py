"""The normal-gamma sampler on each of its likelihoods, with the truth drawn from its prior.

A variant's effect is normal, with a variance that is Gamma(shape, scale). The shape is exponential, and the scale is
the prior SD squared over a Gamma(2) variate. In the *scored* form, variants fall into two groups by a functional score,
each with its own shape. A *cluster* is a set of variants in high LD, and `r` is the LD matrix.

Each check simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bayesgen_cli.data.result import Result
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.normal_gamma.methods import NormalGamma, ScoredNormalGamma
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.study import FinemapStudy, study_of_sumstats
from bayesgen_cli.models.verify.case import (
    Claim,
    Observation,
    interval,
    posterior,
    probability,
    rank_among_draws,
    seed_from,
)
from bayesgen_cli.models.verify.cases.finemap.loci import COVARIATE_EFFECTS, SimulatedLocus, matrix
from bayesgen_kernels.arrays import Floats

_VARIANTS = 30
_N = 200_000
_SIGNALS = 1.0
"""The prior's expected number of signals in a locus."""
_PRIOR_SDS = {"sumstats": 0.02, "quantitative": 0.25, "binary": 0.5}
# The variants' functional scores, the score that divides them into two groups, and each group's proportion of the
# scored variants and its mean score.
_SCORES = np.tile([0.2, np.nan, 0.8, 0.2, 0.2], _VARIANTS // 5)
_CUT = 0.5
_PROPORTIONS = np.array([0.75, 0.25])
_WEIGHTS = np.array([0.2, 0.8])


def _fit(study: FinemapStudy, method: NormalGamma, prior_sd: float, rng: Generator) -> Result:
    """Run one short chain, which leaves ranks uniform though it would not pass the diagnostics."""
    sampling = Sampling(seed_from(rng), chains=1, iterations=650, burn_in=50)
    return finemap(study, method, ["1"], settings=FinemapSettings(prior_sd), sampling=sampling)


def _effects(result: Result, effects: Floats, r: Floats, rng: Generator) -> Iterator[Observation]:
    """Judge a few effects, chosen by the data alone. Many draws are 0, so an interval may hold over 95%."""
    variants = result.tables["variants"]
    cluster = result.tables["clusters"].row(0, named=True)
    names = variants["variant"].to_list()
    for name in [name for name in result.draws if name.startswith("beta:")][:3]:
        truth = effects[names.index(name.removeprefix("beta:"))]
        yield Observation("beta", rank_among_draws(truth, result.draws[name], rng), None, Claim.EXACT)
    best = variants.with_row_index().filter(rank=1).row(0, named=True)
    sign = np.sign(effects[best["index"]] or rng.normal())
    yield probability("p_sign", sign == np.sign(best["beta"]), best["p_sign"], rng)
    members = (variants["cluster"] == cluster["cluster"]).to_numpy()
    # A cluster's effect sums its members', each signed to the allele that goes with the lead variant's.
    total = effects[members] @ np.sign(r[names.index(cluster["lead"]), members])
    for name, truth, row in (("beta_interval", effects[best["index"]], best), ("cluster", total, cluster)):
        yield interval(name, truth, row["lower"] - 1e-30, row["upper"] + 1e-30, Claim.AT_LEAST)


def _chi_square(study: FinemapStudy, genetic: Floats) -> float:
    """Return the sum of squares of the genetic values, beyond the covariates, over the trait's variance.

    For a binary trait it is instead their sum of squares beyond the covariates, under the logistic weights p (1 - p).
    """
    individuals = study.individuals
    if individuals is None:
        return _N * float(genetic.var())
    probabilities = expit(genetic + individuals.design @ COVARIATE_EFFECTS)
    sqrt_weights = np.sqrt(probabilities * (1 - probabilities)) if individuals.binary else np.ones(genetic.size)
    explained, total = np.linalg.lstsq(
        individuals.design * sqrt_weights[:, None], np.column_stack([genetic * sqrt_weights, individuals.y])
    )[1]
    return float(explained if individuals.binary else explained * (genetic.size - individuals.design.shape[1]) / total)


def replicate(likelihood: str, scored: bool, rng: Generator) -> Iterator[Observation]:
    """Draw a locus from the prior, fit it with this likelihood, and judge every reported quantity."""
    locus, prior_sd = SimulatedLocus(_VARIANTS, rng), _PRIOR_SDS[likelihood]
    groups = np.zeros(_VARIANTS, int)
    weights = np.ones(1)
    proportions = np.ones(1)
    if scored:
        weights, proportions = _WEIGHTS, _PROPORTIONS
        groups = np.where(np.isnan(_SCORES), rng.random(_VARIANTS) < proportions[1], _SCORES > _CUT).astype(int)
    shapes = rng.exponential(_SIGNALS * weights / (proportions @ weights) / _VARIANTS)
    scale = prior_sd**2 / rng.gamma(2)
    variances = rng.gamma(shapes[groups], scale)
    effects = rng.normal(0, np.sqrt(variances))
    if likelihood == "sumstats":
        study = study_of_sumstats(locus.large_study(effects, _N, rng), matrix(locus.counts), in_sample=True)
    else:
        study = locus.cohort(effects, likelihood == "binary", rng)[0]
    method = ScoredNormalGamma(score_cuts=(_CUT,)) if scored else NormalGamma()
    study = study.with_scores(study.table.select("variant", score=_SCORES).fill_nan(None)) if scored else study
    result = _fit(study, method, prior_sd, rng)

    # The covariates' effects and the residual variance are fixed here. Their priors are nearly flat.
    for name, truth in zip(("shape:1", "shape:2") if scored else ("shape",), shapes, strict=True):
        yield posterior(result, name, truth, rng)
    yield posterior(result, "effect_scale", scale**0.5, rng)
    if likelihood == "quantitative":
        yield posterior(result, "residual_share", (0.15 / study.default_prior_sd) ** 2, rng)
    # The manual's floor, under which an effect counts as 0.
    effects[variances < 0.01 * min(study.table["se"].to_numpy().min(), prior_sd) ** 2] = 0
    assert study.ld is not None
    yield from _effects(result, effects, study.ld.correlate(np.arange(_VARIANTS))[0], rng)
    # It is often exactly 0, which an interval from 0 always holds.
    explained = posterior(result, "chi_square", _chi_square(study, locus.centred @ effects), rng)
    yield replace(explained, covered=None, claim=Claim.APPROXIMATE if likelihood == "binary" else Claim.EXACT)
    yield replace(explained, parameter="chi_square_interval", rank=None, claim=Claim.AT_LEAST)
    if scored:
        probabilities = result.tables["variants"]["p_group2"].to_numpy()
        likeliest = int(np.where(np.isnan(_SCORES), probabilities, 0).argmax())
        yield probability("p_group", bool(groups[likeliest]), probabilities[likeliest], rng)
