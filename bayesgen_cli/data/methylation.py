"""Methylation at probes, with its labels. The values stay on disk, and every pass takes a few megabytes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_kernels.arrays import Bools, Floats, Ints

Outcome = TypeVar("Outcome")

MEASURED = "methylation values"
"""The words for these data in messages about samples."""
MAX_SAMPLES = 10_000
PLACE_SCHEMA = pl.Schema({"chrom": pl.String(), "pos": pl.Int64(), "gene": pl.String()})
_BLOCK_PROBES, _BLOCK_VALUES = 2048, 1 << 22
_BETA_MARGIN = 1e-3
"""Betas are kept this far from 0 and 1 before they become M values, which therefore stay within about ±10."""


def count_missing(missing: Bools) -> Ints:
    """Count the missing values in each row of a mask. Most rows have none, and finding those first is quicker."""
    counts, any_missing = np.zeros(len(missing), np.int64), missing.any(axis=1)
    counts[any_missing] = missing[any_missing].sum(axis=1)
    return counts


@dataclass(frozen=True)
class Methylation:
    """A matrix of methylation values, probes by samples, that is read on demand."""

    name: str
    probes: pl.DataFrame
    """The column `probe`, which is unique, and also `chrom pos gene` if there is an annotation."""
    iids: pl.Series
    read: Callable[[Ints], Floats]
    """Reads the rows of ascending probe numbers, as probes by samples. NaN marks a missing value."""
    scale: str = "beta"
    """`beta`, or `m` for log2(beta / (1 - beta))."""
    phenotypes: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Columns of text with a row per sample, such as GEO's characteristics."""
    sources: tuple[Path, ...] = ()
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    @property
    def n_probes(self) -> int:
        return self.probes.height

    @property
    def n_samples(self) -> int:
        return self.iids.len()

    @property
    def samples(self) -> pl.DataFrame:
        """The sample IDs as the table that `match_samples` takes."""
        return self.iids.to_frame("iid").select(fid="iid", iid="iid")

    def each_block(
        self, work: Callable[[Floats, Ints], Outcome], threads: int = 1, label: str = "Probes"
    ) -> Iterator[Outcome]:
        """Yield `work(values, probe numbers)` for each block of probes. Blocks do not depend on `threads`."""
        size = min(_BLOCK_PROBES, _BLOCK_VALUES // self.n_samples)
        blocks = np.split(np.arange(self.n_probes), range(size, self.n_probes, size))
        with progress(label) as update:
            outcomes = map_in_order(lambda index: work(self.read(index), index), blocks, threads)
            for index, outcome in zip(blocks, outcomes, strict=True):
                update(int(index[-1]) + 1, self.n_probes)
                yield outcome

    def missing_by_probe(self, threads: int = 1) -> Ints:
        """Count each probe's missing values."""
        return np.concatenate(list(self.each_block(lambda values, _: count_missing(np.isnan(values)), threads)))

    def to_array(self) -> Floats:
        """Read all values, as probes by samples."""
        return self.read(np.arange(self.n_probes))

    def take_samples(self, order: Ints) -> "Methylation":
        """Select samples by column number, in the order given."""
        if np.array_equal(order, np.arange(self.n_samples)):
            return self
        phenotypes = self.phenotypes[order] if self.phenotypes.width else self.phenotypes
        return replace(
            self, iids=self.iids[order], phenotypes=phenotypes, read=lambda index: self.read(index).take(order, axis=1)
        )

    def drop_samples(self, unwanted: Bools, reason: str, option: str) -> "Methylation":
        """Remove samples and list them in `dropped`. If none is left, the error names `option`."""
        kept = self._with_dropped("sample", self.iids, unwanted, reason, option)
        return kept.take_samples(np.flatnonzero(~unwanted))

    def drop_probes(self, unwanted: Bools, reason: str, option: str) -> "Methylation":
        """Remove probes and list them in `dropped`. If none is left, the error names `option`."""
        if not unwanted.any():
            return self
        rows = np.flatnonzero(~unwanted)
        kept = self._with_dropped("probe", self.probes["probe"], unwanted, reason, option)
        return replace(kept, probes=self.probes[rows], read=lambda index: self.read(rows[index]))

    def _with_dropped(self, kind: str, ids: pl.Series, unwanted: Bools, reason: str, option: str) -> "Methylation":
        """Record the `unwanted` probes or samples as dropped, or raise an error if that would leave none."""
        if unwanted.all():
            raise InputError(f"{self.name}: every {kind} is dropped ({reason}). Change {option}.")
        return replace(self, dropped=pl.concat([self.dropped, dropped_rows(kind, ids.filter(unwanted), reason)]))

    def without_failed_samples(self, max_missing: float, threads: int = 1) -> "Methylation":
        """Drop samples whose missing rate is over `max_missing`.

        Probes that are missing in most samples say nothing about any one sample, and are not counted.
        """

        def count(values: Floats, _index: Ints) -> tuple[Ints, int]:
            """Count each sample's missing values among a block's informative probes, and those probes."""
            missing = np.isnan(values)
            counts = count_missing(missing)
            informative = counts <= self.n_samples / 2
            return missing[informative & (counts > 0)].sum(axis=0), int(informative.sum())

        missing, counted = map(sum, zip(*self.each_block(count, threads), strict=True))
        failed = np.asarray(missing) > max_missing * counted
        return self.drop_samples(failed, f"over {max_missing:.0%} of its values are missing", "--max-sample-missing")

    def on_scale(self, scale: str) -> "Methylation":
        """Convert to "beta" or "m" values, as they are read."""

        def to_m(index: Ints) -> Floats:
            beta = self.read(index).clip(_BETA_MARGIN, 1 - _BETA_MARGIN)
            return np.log2(beta / (1 - beta))

        def to_beta(index: Ints) -> Floats:
            return 1 / (1 + np.exp2(-self.read(index)))

        return self if scale == self.scale else replace(self, scale=scale, read=to_m if scale == "m" else to_beta)

    def annotated(self, places: pl.DataFrame, source: str) -> "Methylation":
        """Add each probe's position and gene from `places`, which has `probe chrom pos gene`."""
        rows = find_probes(self.probes["probe"], places["probe"])
        if rows.is_null().all():
            raise InputError(
                f"{source}: no probe is shared with {self.name}. It has {examples(places['probe'])}, and the values "
                f"have {examples(self.probes['probe'])}. Give --annotation the file of this platform."
            )
        annotation = places.select(pl.col(*PLACE_SCHEMA).gather(rows))
        return replace(self, probes=self.probes.select("probe").hstack(annotation))


def find_probes(probes: pl.Series, among: pl.Series) -> pl.Series:
    """Find each probe's row in `among`, or null. Without an exact match, EPIC v2's `cg01_TC21` matches `cg01`."""

    def with_stems(ids: pl.Series) -> pl.DataFrame:
        return ids.to_frame("id").with_columns(stem=pl.col("id").str.replace(r"_[TB][CO][12]\d+$", ""))

    queries = with_stems(probes)
    targets = with_stems(among).with_row_index("row").sort("id", "row")
    for key in ("id", "stem"):
        first = targets.unique(key, keep="first").select(key, pl.col("row").alias(f"by_{key}"))
        queries = queries.join(first, on=key, how="left", maintain_order="left")
    return queries["by_id"].fill_null(queries["by_stem"])


def methylation_of(values: Floats, probes: list[str], iids: list[str], scale: str = "beta") -> Methylation:
    """Wrap an array of probes by samples, with its labels."""
    values = np.asarray(values, np.float64)
    return Methylation("the array", pl.DataFrame({"probe": probes}), pl.Series("iid", iids), values.__getitem__, scale)


@dataclass(frozen=True)
class ReferencePanel:
    """The mean methylation of purified cell types, from which a sample's cell proportions are estimated."""

    name: str
    probes: pl.Series
    cell_types: tuple[str, ...]
    means: Floats
    """Betas, probes by cell types, with no missing values."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
