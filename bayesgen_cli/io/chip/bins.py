"""Counting ChIP-seq reads in bins or regions. A `key` is a chromosome's label in normal form, such as 1 for chr1."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.marks import Marks
from bayesgen_cli.io.chip.reads import Fragments, read_fragments
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.intervals import read_intervals
from bayesgen_kernels.arrays import Ints

MAX_BINS = 50_000_000
_MAX_GAP_BASES = 50_000
"""A longer run of bases with no read of any mark is taken as unmappable. It would make all marks correlate."""
_MIN_GAP_BINS = 25
"""With wide bins, such a run must also span more than this chosen number of bins."""
_MIN_SHARED_READS = 0.5
"""At least this fraction of each file's reads must be on chromosomes that all files have."""


def _check_genomes(files: Sequence[Fragments]) -> None:
    """Stop if two files give one chromosome different lengths."""
    lengths: dict[str, tuple[int, str]] = {}
    for file in files:
        for key, length in file.lengths.items():
            known, source = lengths.setdefault(key, (length, file.source))
            if known != length:
                raise InputError(
                    f"{file.source}: chromosome {key} is {length:,} long, but {known:,} in {source}. "
                    "Align all reads to one assembly."
                )


def _shared_chromosomes(files: Sequence[Fragments], among: set[str] | None) -> tuple[set[str], pl.DataFrame]:
    """Find the chromosomes on which every file has reads. Elsewhere, a count of 0 would say nothing."""
    wanted = [{key for key in file.centres if among is None or key in among} for file in files]
    shared = set.intersection(*wanted)
    for file, keys in zip(files, wanted, strict=True):
        if not keys:
            raise InputError(
                f"{file.source}: no read is on the chromosomes of --regions, which are {examples(sorted(among or ()))}"
                f". Its own are {examples(file.labels.values())}. Name chromosomes alike."
            )
    for file, keys in zip(files, wanted, strict=True):
        sizes = {key: file.centres[key].size for key in sorted(keys)}
        if sum(sizes[key] for key in shared) < _MIN_SHARED_READS * sum(sizes.values()):
            key = max(sorted(keys - shared), key=sizes.__getitem__)
            other = next(other for other in files if key not in other.centres)
            raise InputError(
                f"{other.source}: no read is on {file.labels[key]!r}, unlike in {file.source}. Its chromosomes are "
                f"{examples(other.labels.values())}. Name chromosomes alike, or keep to some with --regions."
            )
    return shared, dropped_rows(
        "chromosome", sorted(set.union(*wanted, among or set()) - shared), "a file has no reads"
    )


def _covered_intervals(files: Sequence[Fragments], keys: set[str], width: int) -> pl.DataFrame:
    """Find the intervals, in whole bins, that have reads."""
    parts = []
    for key in keys:
        bins = np.unique(np.concatenate([np.unique(file.centres[key] // width) for file in files]))
        gaps = np.flatnonzero(np.diff(bins) > max(_MAX_GAP_BASES // width, _MIN_GAP_BINS))
        starts, stops = bins[np.append(0, gaps + 1)], bins[np.append(gaps, -1)] + 1
        parts.append(pl.DataFrame({"start": starts * width, "stop": stops * width}).with_columns(key=pl.lit(key)))
    return pl.concat(parts)


def _cut_into_bins(regions: pl.DataFrame, width: int) -> pl.DataFrame:
    """Cut regions into bins of `width`, or leave them whole at 0.

    Overlaps are merged first, so no read counts twice.
    """
    regions = regions.sort("key", "start", "stop")
    starts_new_run = (pl.col("start") >= pl.col("stop").cum_max().shift().over("key")).fill_null(True)
    regions = regions.group_by("key", run=starts_new_run.cum_sum(), maintain_order=True).agg(
        pl.min("start"), pl.max("stop")
    )
    if width == 0:
        return regions
    count = int((regions["stop"] - regions["start"]).sum()) // width
    if count > MAX_BINS:
        raise InputError(f"{count:,} bins are over the limit of {MAX_BINS:,}. Raise --bin-size, or give --regions.")
    bins = regions.with_columns(start=pl.int_ranges("start", "stop", width)).explode("start")
    return bins.with_columns(stop=pl.min_horizontal("stop", pl.col("start") + width))


def _count(files: Sequence[Fragments], sites: Mapping[tuple[str, ...], pl.DataFrame]) -> Ints:
    """Count the fragment centres in each site, summed over the files."""

    def within(centres: Ints, part: pl.DataFrame) -> Ints:
        return np.searchsorted(centres, part["stop"].to_numpy()) - np.searchsorted(centres, part["start"].to_numpy())

    counts = (np.concatenate([within(file.centres[key], part) for (key,), part in sites.items()]) for file in files)
    return np.sum(list(counts), axis=0, dtype=np.int32)


def count_reads(
    reads: Mapping[str, Sequence[Path]],
    settings: CountingSettings,
    regions: str | Path | None = None,
    control: Sequence[Path] = (),
) -> tuple[Marks, pl.DataFrame]:
    """Count each mark's reads in bins or regions, pooling the files that `reads` lists for it.

    This gives the counts, and the sites as `chrom start end` in BED's coordinates.
    """
    if regions is None and settings.bin_size == 0:
        raise SettingError("--bin-size 0 takes each region whole. Give --regions too.")
    intervals = None if regions is None else read_intervals(regions).with_columns(key=chromosome_key("chrom"))
    paths = [path for paths in (*reads.values(), control) for path in paths]
    by_path = {}
    with progress("Reading files") as update:
        for path in paths:
            by_path[path] = read_fragments(path, settings)
            update(len(by_path), len(paths))
    files = list(by_path.values())
    _check_genomes(files)
    keys, dropped_chromosomes = _shared_chromosomes(files, None if intervals is None else set(intervals["key"]))
    if intervals is None:
        intervals = _covered_intervals(
            [file for path, file in by_path.items() if path not in control], keys, settings.bin_size
        )
    sites = _cut_into_bins(
        intervals.filter(pl.col("key").is_in(keys), pl.col("stop") > pl.col("start")), settings.bin_size
    )
    if sites.height == 0:
        raise InputError(f"{regions}: every region is empty. Give chromosome, start and end.")
    parts = sites.partition_by("key", as_dict=True)
    values = np.array([_count([by_path[path] for path in paths], parts) for paths in reads.values()])
    background = _count([by_path[path] for path in control], parts).astype(float) if control else None

    dropped = [nothing_dropped(), dropped_chromosomes]
    for file in files:
        outside = sum(centres.size for centres in file.centres.values()) - int(_count([file], parts).sum())
        for reason, count in sorted((file.excluded + Counter({"outside the sites": outside})).items()):
            dropped.append(dropped_rows("read set", [f"{count} reads of {file.source}"], reason))
            log.info(f"{file.source}: left out {count:,} of the reads ({reason}).")
    widths = (sites["stop"] - sites["start"]).cast(pl.Float64).to_numpy()
    marks = Marks("--reads", tuple(reads), values, False, widths, background, pl.concat(dropped))
    return marks, sites.select(chrom=pl.col("key").replace_strict(files[0].labels), start="start", end="stop")
