"""The stretches of the genome to fine-map: those that were asked for, or those around significant variants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.chromosomes import chromosome_key, genome_order
from bayesgen_cli.data.filters import parse_region
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_kernels.arrays import Ints

_CHROMOSOME_STRIDE = 1 << 42
"""This exceeds any position, so a multiple of it plus a position orders the whole genome."""
_NARROWEST_CUT = 0.2
"""A large locus is cut only between significant variants that are this share of the flank apart."""


@dataclass(frozen=True)
class Region:
    """A locus to fine-map, by its rows of the study's table."""

    name: str
    rows: Ints
    cut: bool = False
    """This is set if it was cut from a merged locus that was too large to fit whole."""


def z_threshold(p: float) -> float:
    """Return the |z| that has this two-sided p."""
    return -NormalDist().inv_cdf(max(p, 1e-320) / 2)


def genome_coordinates(table: pl.DataFrame) -> Ints:
    """Give each variant one number for its chromosome and position, which rises in genome order, or -1 if unknown."""
    labels = table.select(pl.col("chrom").unique().drop_nulls()).with_columns(key=chromosome_key("chrom"))
    labels = labels.filter(pl.col("key") != "0").sort(
        pl.col("key").cast(pl.Int64, strict=False), "key", nulls_last=True
    )
    if labels.is_empty():
        return np.full(table.height, -1)
    chromosome_number = pl.col("chrom").replace_strict(
        labels["chrom"], labels["key"].rle_id().cast(pl.Int64) + 1, default=None
    )
    coordinate = pl.when(pl.col("pos").is_between(1, _CHROMOSOME_STRIDE // 2)).then(
        chromosome_number * _CHROMOSOME_STRIDE + pl.col("pos")
    )
    return table.select(coordinate.fill_null(-1)).to_series().to_numpy()


def lead_variants(table: pl.DataFrame, settings: FinemapSettings) -> pl.DataFrame:
    """Keep the significant variants that have no stronger one within the flank, or that have no position."""
    hits = table.filter(pl.col("z").abs() > z_threshold(settings.p_threshold)).sort("variant")
    coordinates = genome_coordinates(hits)
    rank = hits["z"].abs().rank("ordinal").to_numpy()
    flank = 1000 * settings.flank_kb
    order = np.argsort(coordinates, kind="stable")
    coordinates, rank = coordinates[order], rank[order]
    windows = zip(
        np.searchsorted(coordinates, coordinates - flank),
        np.searchsorted(coordinates, coordinates + flank, "right"),
        strict=True,
    )
    is_lead = [coordinates[k] < 0 or rank[k] == rank[start:stop].max() for k, (start, stop) in enumerate(windows)]
    return hits[order[is_lead]]


def _in_order(table: pl.DataFrame, rows: Ints, ordered: bool) -> Ints:
    """Sort `rows` into genome order. `ordered` says that the table is in that order already."""
    if ordered:
        return np.sort(rows)
    if not rows.size or (np.diff(table["pos"].gather(rows).to_numpy()) > 0).all():
        return rows
    return rows[genome_order(table.select("variant", "chrom", "pos")[rows])]


def named_regions(table: pl.DataFrame, texts: Sequence[str], source: str, ordered: bool) -> list[Region]:
    """Find the rows of regions written `chr:from-to`, which may be empty.

    `ordered` says that the table is in genome order.
    """
    labels = table["chrom"].unique(maintain_order=True).drop_nulls()
    if labels.is_empty():
        raise InputError(
            f"{source}: there are no chromosomes, so --region cannot be found. Give --column chrom=NAME and "
            "--column pos=NAME, or give one locus's variants and leave --region out."
        )
    regions = {}
    for text in texts:
        chromosome_labels, in_range = parse_region(text, labels)
        rows = table.select(pl.arg_where(pl.col("chrom").is_in(chromosome_labels.implode()) & in_range)).to_series()
        name = text.replace(",", "").replace(" ", "")
        regions[name] = Region(name, _in_order(table, rows.to_numpy().astype(np.int64), ordered))
    return list(regions.values())


def whole_region(table: pl.DataFrame, ordered: bool) -> Region | None:
    """Take all the variants as one locus, or return None if they have positions on several chromosomes."""
    coordinates = genome_coordinates(table)
    rows = _in_order(table, np.arange(table.height), ordered)
    placed = np.flatnonzero(coordinates > 0)
    if not placed.size:
        return Region("all", rows)
    if np.ptp(coordinates[placed] // _CHROMOSOME_STRIDE):
        return None
    start = coordinates[placed].min() % _CHROMOSOME_STRIDE
    end = coordinates[placed].max() % _CHROMOSOME_STRIDE
    return Region(f"{table['chrom'][int(placed[0])]}:{start}-{end}", rows)


def _spans(
    hits: Ints, start: int, end: int, coordinates: Ints, flank: int, max_variants: float
) -> Iterator[tuple[int, int]]:
    """Split the interval `start` to `end` in the widest gaps between `hits`, until no part has over `max_variants`.

    `coordinates` are those of all the variants, in order. A part whose hits are too close together is left whole.
    """
    gaps = np.diff(hits)
    count = np.searchsorted(coordinates, end, "right") - np.searchsorted(coordinates, start)
    if count <= max_variants or not gaps.size or gaps.max() < max(2, _NARROWEST_CUT * flank):
        yield start, end
        return
    # Among equal gaps, take the middle one, which keeps the recursion shallow.
    widest = np.flatnonzero(gaps == gaps.max())
    k = int(widest[widest.size // 2]) + 1
    middle = int(hits[k - 1] + hits[k]) // 2
    yield from _spans(hits[:k], start, middle, coordinates, flank, max_variants)
    yield from _spans(hits[k:], middle + 1, end, coordinates, flank, max_variants)


def significant_regions(
    table: pl.DataFrame, coordinates: Ints, settings: FinemapSettings, max_variants: float, ordered: bool
) -> list[Region]:
    """Make a locus of a flank on each side of every significant variant, and merge those that overlap.

    `coordinates` is `genome_coordinates(table)`. A merged locus with over `max_variants` is cut between its hits.
    """
    hits = np.sort(coordinates[(table["z"].abs() > z_threshold(settings.p_threshold)).to_numpy() & (coordinates > 0)])
    if not hits.size:
        return []
    flank, regions = int(1000 * settings.flank_kb), []
    order = np.argsort(coordinates, kind="stable")
    coordinates = coordinates[order]
    for group in np.split(hits, np.flatnonzero(np.diff(hits) > 2 * flank) + 1):
        chromosome_start = int(group[0]) // _CHROMOSOME_STRIDE * _CHROMOSOME_STRIDE
        spans = list(
            _spans(
                group,
                max(chromosome_start + 1, int(group[0]) - flank),
                int(group[-1]) + flank,
                coordinates,
                flank,
                max_variants,
            )
        )
        for start, end in spans:
            rows = _in_order(
                table, order[np.searchsorted(coordinates, start) : np.searchsorted(coordinates, end, "right")], ordered
            )
            name = f"{table['chrom'][int(rows[0])]}:{start - chromosome_start}-{end - chromosome_start}"
            regions.append(Region(name, rows, len(spans) > 1))
    return regions
