"""Leave one chromosome out (LOCO): which variants are left out of the GRM when a given variant is tested.

A variant that is in the GRM is partly fitted as a random effect, which costs its test power. So the variants are
divided into numbered LOCO groups, and each is tested with the GRM of all the other groups.
"""

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import chromosome_key, genome_order
from bayesgen_kernels.arrays import Ints

NO_GROUP = -1
"""In place of a group's number, this means that nothing is left out of the GRM."""

_MAX_GROUPS = 40
"""Each group costs a decomposition, so an assembly with more scaffolds than this has them pooled."""
_MIN_VARIANTS_LEFT = 50
_MIN_SHARE_LEFT = 0.1
"""With fewer variants than these two minima on the other chromosomes, their GRM would miss the structure."""
_SEGMENTS = 16
"""A genome with no chromosome to leave out is cut into this many segments, so each GRM keeps 94% of the variants."""


def _chromosome_keys(variants: pl.DataFrame) -> pl.Series:
    """Give each variant's normalised chromosome name, which is 0 where it has none."""
    return variants.select(chromosome_key("chrom").fill_null("0")).to_series()


def loco_groups(in_grm: pl.DataFrame, tested: pl.DataFrame) -> tuple[Ints, Ints]:
    """Give the group of each variant in the GRM, and of each tested variant.

    A group is a chromosome or a pool of scaffolds. It is `NO_GROUP` where too few variants lie elsewhere.
    """
    keys = _chromosome_keys(in_grm)
    counts = keys.alias("key").value_counts().sort(pl.col("key").cast(pl.Int64, strict=False), "key", nulls_last=True)
    sizes, groups = counts["count"].to_numpy().astype(np.int64), np.arange(counts.height)
    if counts.height > _MAX_GROUPS:
        # Pool neighbouring scaffolds into groups of about equal size, by the position of each one's middle variant.
        groups = (np.cumsum(sizes) - sizes // 2 - 1) * _MAX_GROUPS // keys.len()
    elsewhere = keys.len() - np.bincount(groups, sizes)[groups]
    groups = np.where(elsewhere >= max(_MIN_VARIANTS_LEFT, _MIN_SHARE_LEFT * keys.len()), groups, NO_GROUP)
    of_grm, of_tested = (
        labels.replace_strict(counts["key"], groups, default=NO_GROUP, return_dtype=pl.Int64).to_numpy()
        for labels in (keys, _chromosome_keys(tested))
    )
    return of_grm, of_tested


def with_segments(groups: Ints, variants: pl.DataFrame, genome: pl.DataFrame) -> Ints:
    """Put each of `variants` that is in no group into a segment of the whole `genome`, to be left out instead.

    The iterative solver needs this, since x'Px is far from proportional to x'x for a variant that is in the GRM.
    """
    if genome.height * (1 - 1 / _SEGMENTS) < _MIN_VARIANTS_LEFT or (groups != NO_GROUP).all():
        return groups
    numbers = _MAX_GROUPS + np.arange(genome.height) * _SEGMENTS // genome.height
    ordered = genome["variant"].gather(genome_order(genome))
    segments = variants["variant"].replace_strict(ordered, numbers, default=NO_GROUP, return_dtype=pl.Int64)
    return np.where(groups == NO_GROUP, segments.to_numpy(), groups)
