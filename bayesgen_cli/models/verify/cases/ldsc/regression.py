"""Calibration of LD score regression: h2, annotations, cell types and rg, in a confounded study.

The model is E[z²] = intercept + N h2 (LD score) / M, for M variants. With annotations, a variant's h2 is the sum of
each annotation's coefficient times its value there. `TiledGenome` has known LD: `marginal` multiplies effects by it,
`noise` draws null z-scores, and `scored` pairs z-scores with their LD scores.

Each check simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. `trusted` sets aside a fit that reports a failure.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import stdtrit

from bayesgen_cli.data.ld_scores import LDScores
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result
from bayesgen_cli.models.ldsc.cell_types import scan_cell_types
from bayesgen_cli.models.ldsc.correlation import CorrelatedStudy, correlations
from bayesgen_cli.models.ldsc.heritability import heritability
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_cli.models.ldsc.scores import plan_panel_scores
from bayesgen_cli.models.verify.case import Observation, estimate, interval, null_p, trusted
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_kernels.arrays import Floats

H2 = 0.3
RG = 0.5
INTERCEPT = 1.05
SHARED_NOISE = 0.2
"""The correlation of two studies' noise, from their overlapping samples."""
_CAUSAL = 0.3
"""The fraction of variants that are causal."""
PREVALENCE = Prevalence(0.01, 0.5)
TO_LIABILITY = 0.55191
"""This is (K(1 - K) / z)² / (P(1 - P)), for a prevalence K of 1% and half cases."""


def intervals_from_se(
    row: Mapping[str, float], n_blocks: int | None = None, /, **truths: float
) -> Iterator[Observation]:
    """Judge the 95% intervals of columns that have an `_se`. A jackknife over few blocks calls for Student's t."""
    critical_value = Z_95 if n_blocks is None else stdtrit(n_blocks - 1, 0.975)
    for name, truth in truths.items():
        margin = critical_value * row[f"{name}_se"]
        yield interval(name, truth, row[name] - margin, row[name] + margin)


def confounded_z(genome: TiledGenome, effects: Floats, noise: Floats) -> Floats:
    """Return z scores whose noise is inflated to `INTERCEPT`."""
    return math.sqrt(genome.n) * genome.marginal(effects) + math.sqrt(INTERCEPT) * noise


def one_study(genome: TiledGenome, causal: float, rng: Generator, variances: Floats | None = None) -> Floats:
    """Simulate z scores with this share of `causal` variants. The effects' `variances` are equal by default."""
    variances = np.full(genome.shape, H2 / math.prod(genome.shape)) if variances is None else variances
    effects = rng.normal(0, np.sqrt(variances / causal)) * (rng.random(genome.shape) < causal)
    return confounded_z(genome, effects, genome.noise(genome.shape, rng))


class Annotated:
    """Two binary annotations that overlap, one of them of no effect, and a continuous one."""

    def __init__(self, genome: TiledGenome) -> None:
        size = math.prod(genome.shape)
        rare, wide, level = np.repeat(np.random.default_rng(0).random((3, size // 10 + 1)), 10, axis=1)[:, :size]
        columns = {"base": np.ones(size), "rare": 1.0 * (rare < 0.1), "wide": 1.0 * (wide < 0.4), "level": level - 0.5}
        values, slopes = np.array(list(columns.values())), np.array([1, 8, 0, 1])
        self.genome = genome
        self.coefficients = slopes * H2 / (slopes @ values).sum()
        self.variances = self.coefficients @ values
        self.h2 = values @ self.variances
        self.enrichments = self.h2 / H2 / values.mean(axis=1)
        self.scored = genome.with_scores(genome.variants.select("variant", **columns))

    def study(self, rng: Generator) -> Scored:
        """Simulate a study with these annotations' effects."""
        z = one_study(self.genome, _CAUSAL, rng, self.variances.reshape(self.genome.shape))
        return self.genome.scored(z, self.scored)


def three_traits(genome: TiledGenome, rng: Generator) -> Result:
    """Estimate rg for three traits that share samples.

    The first has an rg of `RG` with the second and 0 with the third.
    """
    effects = rng.normal(0, math.sqrt(H2 / math.prod(genome.shape)), (3, *genome.shape))
    effects[1] = RG * effects[0] + math.sqrt(1 - RG**2) * effects[1]
    noise = genome.noise((4, *genome.shape), rng)
    z = confounded_z(genome, effects, math.sqrt(SHARED_NOISE) * noise[3] + math.sqrt(1 - SHARED_NOISE) * noise[:3])
    traits = [CorrelatedStudy(genome.scored(trait_z, name=name)) for trait_z, name in zip(z, "abc", strict=True)]
    return correlations(traits, first_only=True)


@cache
def _genome(n: int = 8000) -> TiledGenome:
    return TiledGenome(5000, 16, n)


@cache
def _annotated() -> Annotated:
    return Annotated(_genome())


@cache
def _cell_type(number: int) -> LDScores:
    """Return the LD scores of runs of variants that have nothing to do with the trait."""
    variants = _genome().variants
    inside = np.repeat(np.random.default_rng(number).random(variants.height // 5 + 1) < 0.1, 5)[: variants.height]
    return plan_panel_scores(_genome().panel, variants.select("variant", cell=inside)).run().scores


def plain(rng: Generator) -> Iterator[Observation]:
    """Check h2, its liability scale, the intercept and the ratio."""
    scored = _genome().scored(one_study(_genome(), _CAUSAL, rng))
    result = trusted(heritability(scored, prevalence=PREVALENCE))
    # This is the expected mean chi-square less 1. `design.total` holds the LD scores.
    inflation = INTERCEPT - 1 + _genome().n * H2 * scored.design.total.mean() / scored.design.total.size
    truths = {"h2": H2, "h2_liability": H2 * TO_LIABILITY, "intercept": INTERCEPT}
    truths["ratio"] = (INTERCEPT - 1) / inflation
    yield from (estimate(result, name, truth) for name, truth in truths.items())


def one_step(rng: Generator) -> Iterator[Observation]:
    """Check a strong study, with many chi-squares past the cut that biases ldsc's two-step estimator."""
    genome = _genome(50_000)
    result = trusted(heritability(genome.scored(one_study(genome, 0.1, rng))))
    yield estimate(result, "h2", H2)
    yield estimate(result, "intercept", INTERCEPT)


def stratified(rng: Generator) -> Iterator[Observation]:
    """Check the coefficients and enrichments, and the test of enrichment under the null."""
    design = _annotated()
    result = trusted(heritability(design.study(rng)))
    yield estimate(result, "h2", H2)
    yield estimate(result, "intercept", INTERCEPT)
    rows = result.tables["enrichment"].rename({"h2": "own_h2", "h2_se": "own_h2_se"}).rows(named=True)
    for row, coefficient in zip(rows, design.coefficients, strict=True):
        yield from intervals_from_se(row, coefficient=coefficient)
    for row, h2, enrichment in zip(rows[1:3], design.h2[1:], design.enrichments[1:], strict=False):
        yield from intervals_from_se(row, own_h2=h2, share_h2=h2 / H2, enrichment=enrichment)
    flat = _genome().scored(one_study(_genome(), _CAUSAL, rng), design.scored)
    for p in heritability(flat).tables["enrichment"]["p"][1:3]:
        yield null_p("enrichment_p", p)


def cell_types(rng: Generator) -> Iterator[Observation]:
    """Check the tests of cell types that have no effect."""
    loaders = {str(number): partial(_cell_type, number) for number in (1, 2)}
    for row in trusted(scan_cell_types(_annotated().study(rng), loaders)).tables["cell_types"].rows(named=True):
        yield null_p("p", row["p"])
        yield from intervals_from_se(row, coefficient=0)


def correlation(rng: Generator) -> Iterator[Observation]:
    """Check the estimates of a related pair, and the test of an unrelated one."""
    result = trusted(three_traits(_genome(), rng))
    for name, truth in {"h2": H2, "intercept": INTERCEPT}.items():
        yield from (replace(estimate(result, f"{name}[{trait}]", truth), parameter=name) for trait in "abc")
    related, unrelated = result.tables["pairs"].with_columns(rg_se=pl.col("se")).rows(named=True)
    truths = {"rg": RG, "h2_1": H2, "h2_2": H2, "gencov": RG * H2, "intercept_1": INTERCEPT, "intercept_2": INTERCEPT}
    yield from intervals_from_se(related, **truths, gencov_intercept=SHARED_NOISE * INTERCEPT)
    yield null_p("p", unrelated["p"])
