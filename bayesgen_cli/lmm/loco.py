"""Leave one chromosome out (LOCO): which variants are left out of the GRM when a given variant is tested.

A variant that is in the GRM is partly fitted as a random effect, which costs its test power. So the variants are
divided into numbered LOCO groups, and each is tested with the GRM of all the other groups.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import chromosome_keys, genome_order, human_alias
from bayesgen_cli.linalg.reproducible import evenly_spaced
from bayesgen_kernels.arrays import Ints

NO_GROUP = -1
"""In place of a group's number, this means that nothing is left out of the GRM."""

_MAX_GROUPS = 40
"""Each group costs a decomposition, so an assembly with more scaffolds than this has them pooled."""
MIN_VARIANTS_LEFT = 50
_MIN_SHARE_LEFT = 0.1
"""With fewer variants than these two minima on the other chromosomes, their GRM would miss the structure."""
_SEGMENTS = 16
"""A genome with no chromosome to leave out is cut into this many segments, so each GRM keeps 94% of the variants."""
_LANDMARKS = 5000
"""So many variants are remembered, by whose rsIDs a chromosome is recognised under another name."""
_LANDMARK_SCHEMA = pl.Schema({"variant": pl.String(), "key": pl.String(), "pos": pl.Int64(), "group": pl.Int64()})


def _chromosome_keys(variants: pl.DataFrame) -> pl.Series:
    """Give each variant's normalised chromosome name, which is 0 where it has none."""
    return chromosome_keys(variants["chrom"]).fill_null("0")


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
    groups = np.where(elsewhere >= max(MIN_VARIANTS_LEFT, _MIN_SHARE_LEFT * keys.len()), groups, NO_GROUP)
    of_grm, of_tested = (
        labels.replace_strict(counts["key"], groups, default=NO_GROUP, return_dtype=pl.Int64).to_numpy()
        for labels in (keys, _chromosome_keys(tested))
    )
    return of_grm, of_tested


@dataclass(frozen=True)
class LocoMap:
    """Assigns any variant, of any file, to its LOCO group. The default leaves nothing out."""

    chromosomes: dict[str, int] = field(default_factory=dict)
    """The group of each chromosome that the fitted genotypes have, by its normalised name."""
    landmarks: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_LANDMARK_SCHEMA))
    """Some variants of the fitted genotypes with their groups, including every one that is in a segment."""

    @classmethod
    def of(cls, in_grm: pl.DataFrame, genome: pl.DataFrame, segments: bool) -> "LocoMap":
        """Divide the `genome`, some of whose variants are `in_grm`.

        With `segments`, a chromosome that cannot be left out is cut into parts that can. Approximate solvers need that,
        since x'Px is far from proportional to x'x for a variant that is in the GRM.
        """
        keys, groups = _chromosome_keys(genome), loco_groups(in_grm, genome)[1].copy()
        chromosomes = dict(pl.DataFrame({"key": keys, "group": groups}).unique(maintain_order=True).iter_rows())
        kept = evenly_spaced(genome, _LANDMARKS)
        if segments and genome.height * (1 - 1 / _SEGMENTS) >= MIN_VARIANTS_LEFT:
            ungrouped = np.flatnonzero(groups == NO_GROUP)
            groups[ungrouped] = _MAX_GROUPS + np.argsort(genome_order(genome))[ungrouped] * _SEGMENTS // genome.height
            kept = np.union1d(kept, ungrouped)
        landmarks = genome.select("variant", key=keys, pos=pl.col("pos").fill_null(0), group=groups)
        return cls(chromosomes, landmarks[kept])

    @property
    def groups(self) -> Ints:
        """Every group that a variant can be in."""
        return np.unique([NO_GROUP, *self.chromosomes.values(), *self.landmarks["group"].unique()])

    def _known_name(self, key: str, ids: pl.Series) -> str | None:
        """Find the fitted chromosome that another file calls `key`, given the IDs of that file's variants on it."""
        if (alias := human_alias(key, pl.Series(list(self.chromosomes), dtype=pl.String))) in self.chromosomes:
            return alias
        rsids = self.landmarks.filter(pl.col("variant").str.contains(r"^rs\d+$"))
        shared = rsids.filter(rsids["variant"].is_in(ids.filter(ids.is_in(rsids["variant"].implode())).implode()))
        return shared["key"].mode().min() if shared.height else None  # type: ignore[return-value]

    def fitted_names(self, variants: pl.DataFrame) -> dict[str | None, str | None]:
        """For each chromosome label of `variants`, give the fitted genotypes' name for it, or None if they lack it."""
        labels = variants.select(pl.col("chrom").unique(maintain_order=True))
        return {
            label: key
            if key in self.chromosomes
            else self._known_name(key, variants["variant"].filter(variants["chrom"].eq_missing(label)))
            for label, key in zip(labels["chrom"], _chromosome_keys(labels), strict=True)
        }

    def groups_of(self, variants: pl.DataFrame) -> Ints:
        """Give each variant's group. Where there are segments, it is that of the nearest fitted variant."""
        if not self.chromosomes:
            return np.full(variants.height, NO_GROUP)
        names = self.fitted_names(variants)
        by_label = {label: self.chromosomes.get(name or "", NO_GROUP) for label, name in names.items()}
        groups = variants["chrom"].replace_strict(by_label, return_dtype=pl.Int64).to_numpy(writable=True)
        segments = self.landmarks.filter(pl.col("group") >= _MAX_GROUPS).sort("pos", maintain_order=True)
        if segments.is_empty():
            return groups
        keys = variants["chrom"].replace_strict(names, return_dtype=pl.String)
        places = variants.select("variant", key=keys, pos=pl.col("pos").fill_null(0)).with_row_index("row")
        places = places.filter(groups == NO_GROUP).join(segments, on=["variant", "key", "pos"], how="left")
        nearest = segments.select("key", "pos", nearest="group")
        places = places.sort("pos").join_asof(nearest, on="pos", by="key", strategy="nearest", check_sortedness=False)
        groups[places["row"].to_numpy()] = places.select(pl.coalesce("group", "nearest", NO_GROUP))[:, 0].to_numpy()
        return groups
