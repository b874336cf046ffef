"""Calibration of `ldsc effect-sizes`, against what each trait's own effects imply.

`TiledGenome` simulates z-scores of `n` samples with known LD, R. Its `marginal` turns joint effects b into Rb.

Each check simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from bayesgen_cli.models.ldsc.effect_sizes import SIGNIFICANCE, fit_effect_sizes
from bayesgen_cli.models.ldsc.fourier import fourier_scores
from bayesgen_cli.models.ldsc.heritability import DEFAULTS
from bayesgen_cli.models.verify.case import Claim, Observation, estimate, interval, trusted
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.regression import intervals_from_se
from bayesgen_kernels.arrays import Floats, Singles

FACTOR = 5
"""Discoveries are predicted at this multiple of the study's N."""
_CLASSES = ((150, 0.1), (3000, 0.1))
"""Each class of effects is a number of causal variants, and their total h2."""


def draw_effects(genome: TiledGenome, classes: Sequence[tuple[int, float]], rng: np.random.Generator) -> Floats:
    """Draw normal effects for each class, which is a number of variants and their h2."""
    effects = np.zeros(genome.shape)
    for count, h2 in classes:
        effects.flat[rng.choice(effects.size, count, replace=False)] += rng.normal(0, np.sqrt(h2 / count), count)
    return effects


def implied_by(genome: TiledGenome, effects: Floats) -> list[float]:
    """Return the true h2 and polygenicity, and the significant loci and their share of h2 at `FACTOR` times N.

    With a = Rb, the polygenicity is the effective number of causal variants, 3 h2² / Σ (3 b² a² - 2 b⁴). A causal
    variant is significant with the power Φ(sqrt(N) |a| - the threshold). It counts as b / a of a locus, and explains b
    a.
    """
    causal = effects[effects != 0]
    marginal = genome.marginal(effects)[effects != 0]
    h2 = causal @ causal
    power = ndtr(np.sqrt(FACTOR * genome.n) * np.abs(marginal) + ndtri(SIGNIFICANCE / 2))
    effective = 3 * h2**2 / np.sum(3 * (causal * marginal) ** 2 - 2 * causal**4)
    return [h2, effective, power @ (causal / marginal), power @ (causal * marginal) / h2]


def _quantiles(genome: TiledGenome, traits: Sequence[Floats]) -> dict[str, float]:
    """Return quantiles of the causal variants' squared marginal effects, each weighted by its part of h2, b(Rb)."""
    causal, marginal = np.hstack(
        [(effects[effects != 0], genome.marginal(effects)[effects != 0]) for effects in traits]
    )
    order = np.argsort(marginal**2)
    cumulative = np.cumsum((causal * marginal)[order]) / (causal @ marginal)
    return {f"locus_h2_q{q}": float(marginal[order[np.argmax(cumulative >= q / 100)]] ** 2) for q in (10, 50, 90)}


@cache
def _design() -> tuple[TiledGenome, Singles, list[float], dict[str, float]]:
    """Return the genome, its Fourier scores and the truths.

    Those are means over traits, since a jackknife's error is about that mean.
    """
    genome, rng = TiledGenome(5000, 20, n=30_000), np.random.default_rng(0)
    traits = [draw_effects(genome, _CLASSES, rng) for _ in range(100)]
    truths = np.mean([implied_by(genome, effects) for effects in traits], axis=0)
    return genome, fourier_scores(genome.panel), truths.tolist(), _quantiles(genome, traits)


def two_classes(rng: np.random.Generator) -> Iterator[Observation]:
    """Check every estimate for a trait with a few large effects and many small ones."""
    genome, scores, (h2, polygenicity, loci, share), quantiles = _design()
    scored = genome.scored(genome.z(draw_effects(genome, _CLASSES, rng), rng))
    result = trusted(fit_effect_sizes(scored, scores, DEFAULTS, [FACTOR]))
    for name, truth in {"h2": h2, "intercept": 1, "polygenicity": polygenicity}.items():
        yield estimate(result, name, truth)
    # The profile's limits are conservative. Those of the upper tail are mostly the jackknife's.
    for name, truth in quantiles.items():
        yield estimate(result, name, truth, Claim.APPROXIMATE if name.endswith("q90") else Claim.AT_LEAST)
    # Only between the classes is the share up to a component the same however the fit spreads each class.
    between = np.sqrt(np.prod([class_h2 / count for count, class_h2 in _CLASSES]))
    row = result.tables["mixture"].filter(pl.col("h2_per_locus") < 1.5 * between).row(-1, named=True)
    yield interval("cumulative", 0.5, row["cumulative_lower"], row["cumulative_upper"], Claim.AT_LEAST)
    yield from intervals_from_se(result.tables["discoveries"].row(0, named=True), loci=loci, h2_share=share)
