"""The weights of a polygenic score."""

from dataclasses import dataclass

import polars as pl

GENOTYPE_WEIGHTS = ("weight_0", "weight_1", "weight_2")
"""These columns hold what 0, 1 and 2 copies of the effect allele add to a score."""


@dataclass(frozen=True)
class ScoreWeights:
    """A polygenic score's weight for each genotype of each variant."""

    table: pl.DataFrame
    """It has the variant columns, `freq` and `GENOTYPE_WEIGHTS`, any of which may be null.

    `term` tells apart rows that add up on one variant, such as a dominant and a recessive one. `unusable` says why a
    row cannot be scored, or is null.
    """
    source: str = "the weights"
    human: bool = False
    """If this is set, PLINK's chromosomes 23 to 26 are known to be X, Y, XY and MT."""
    build: str | None = None


def additive_weights(weight: pl.Expr) -> dict[str, pl.Expr]:
    """Return the columns `GENOTYPE_WEIGHTS` for a weight per copy of the effect allele."""
    return {name: weight * copies for copies, name in enumerate(GENOTYPE_WEIGHTS)}


def weights_from_effects(effects: pl.DataFrame) -> ScoreWeights:
    """Make additive weights from the `effects` table of a fit."""
    return ScoreWeights(
        effects.select(
            "variant",
            "chrom",
            "pos",
            "effect_allele",
            "other_allele",
            "freq",
            **additive_weights(pl.col("beta")),
            term=pl.lit(0, pl.UInt8),
            unusable=pl.lit(None, pl.String),
        )
    )
