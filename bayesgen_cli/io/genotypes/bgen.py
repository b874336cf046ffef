"""BGEN 1.1 to 1.3, through the bgen library. Every allele but the first is counted, each in a row of its own."""

import sqlite3
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl
from bgen import BgenReader, BgenVar

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.filters import OUTSIDE_REGIONS, region_spans
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.bgen_rows import BgenRows, damage_reported
from bayesgen_cli.io.genotypes.columns import read_lines, split_columns
from bayesgen_cli.io.genotypes.labels import Site, drop_sites, drop_symbolic, sample_table, site_table
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.genotypes.spool import Spool, compact


def _read_sample_file(path: Path) -> pl.DataFrame:
    """Read an Oxford `.sample` file: names, types, then samples. Older ones have two ID columns."""
    lines = read_lines(path)
    if lines.height < 2 or lines["text"][1].split()[0] != "0":
        raise InputError(f"{path}: line 2 of a .sample file gives the columns' types, and starts with 0. Restore it.")
    names = [name.lower() for name in lines["text"][0].split()]
    table = split_columns(lines[2:], [f"column{k + 1}" for k in range(len(names))], path)[:, 1:]
    columns = {"sex": table[:, names.index("sex")]} if "sex" in names else {}
    if names[1:2] == ["id_2"]:
        return sample_table(table[:, 1], fid=table[:, 0], **columns)
    return sample_table(table[:, 0], **columns)


def _samples(file: BgenReader, path: Path, sample_path: Path | None) -> pl.DataFrame:
    """Take the sample IDs from the `.sample` file or else the BGEN, and stop if the two conflict."""
    embedded_ids = file.samples if file.header.has_sample_ids else None
    if sample_path is None:
        if embedded_ids is None:
            raise InputError(
                f"{path}: it holds no sample IDs, and there is no {path.stem}.sample. Name one with --bgen-sample."
            )
        return sample_table(embedded_ids)
    samples = _read_sample_file(sample_path)
    if samples.height != file.header.nsamples:
        raise InputError(
            f"{sample_path}: {samples.height:,} samples where {path.name} has {file.header.nsamples:,}. "
            "Name the right file with --bgen-sample."
        )
    listed = samples["iid"].to_list()
    if embedded_ids and embedded_ids != listed and sorted(embedded_ids) == sorted(listed):
        raise InputError(
            f"{sample_path}: it lists the samples of {path.name} in another order than that file does. "
            "Remove it to use the BGEN's own IDs, or name the right one with --bgen-sample."
        )
    return samples


def _indexed(file: BgenReader, path: Path, regions: Sequence[str]) -> Iterator[BgenVar] | None:
    """Find the variants in the `regions` by the `.bgi` index, or give None if there is none for this file.

    Where a region has no variants, a chromosome's first one is given, so that the filter can say what is wrong.
    """
    if not (index := Path(f"{path}.bgi")).is_file():
        return None
    try:
        with closing(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro", uri=True)) as database:
            labels = [label for (label,) in database.execute("SELECT DISTINCT chromosome FROM Variant")]
            [end] = database.execute("SELECT MAX(file_start_position + size_in_bytes) FROM Variant").fetchone()
    except sqlite3.Error:
        end = None
    if end != path.stat().st_size:
        log.warning(f"{index} is not an index of {path.name} as it now is, so it is not used. Make it again.")
        return None
    spans = region_spans(regions, pl.Series(labels, dtype=pl.String)) or [(label, 0, -1) for label in labels]
    return chain.from_iterable(
        file.fetch(label, *span) if next(file.fetch(label, *span), None) else islice(file.fetch(label), 1)
        for label, *span in spans
    )


def _sites(variants: Iterable[BgenVar], places: array, update: Callable[[float], None]) -> Iterator[Site]:
    """Yield the labels of each row, and add its place in the file to `places`, as `BgenRows` takes it."""
    for number, variant in enumerate(variants):
        if number % 1000 == 0:
            update(number)
        first, *others = variant.alleles
        name = variant.varid if (rsid := variant.rsid) in ("", ".") else rsid
        for k, allele in enumerate(others):
            places.extend((variant.fileoffset, variant.next_variant_offset, k))
            yield name, variant.chrom or "0", variant.pos, allele, first


def _spooled(genotypes: Genotypes, reading: Reading) -> Genotypes:
    """Decode every variant once, into a spool, which is a temporary file of rows. Whole numbers become calls."""
    blocks = map_in_order(lambda index: compact(genotypes.read_rows(index)), genotypes.block_indices(), reading.threads)
    with Spool(genotypes.n_samples, reading) as spool, progress(f"Decoding {genotypes.sources[0].name}") as update:
        for block in blocks:
            spool.append(*block)
            update(spool.n_rows, genotypes.n_variants)
        return replace(genotypes, read_rows=spool.reader(), dosages=spool.dosages)


def _near_regions(genotypes: Genotypes, regions: Sequence[str]) -> Genotypes:
    """Drop the variants outside the `regions`, but for each chromosome's first, which the filter needs to see."""
    wanted = pl.col("chrom").is_first_distinct()
    for label, first, last in region_spans(regions, genotypes.variants["chrom"].unique()):
        wanted |= (pl.col("chrom") == label) & pl.col("pos").is_between(first, last)
    return drop_sites(genotypes, genotypes.variants.select(~wanted).to_series(), OUTSIDE_REGIONS)


def read(path: Path, reading: Reading) -> Genotypes:
    """Read a BGEN's labels. Its genotypes are decoded now, unless `reading` leaves them in place."""
    companion = path.with_suffix(".sample")
    if reading.settings.bgen_sample:
        sample_path: Path | None = Path(reading.settings.bgen_sample)
    else:
        sample_path = companion if companion.is_file() else None
    path.open("rb").close()  # A forbidden file gets the system's own message.
    places, sources = array("q"), (path, sample_path) if sample_path else (path,)
    with damage_reported(path), BgenReader(str(path.absolute()), delay_parsing=True) as file:
        samples = _samples(file, path, sample_path)
        indexed = _indexed(file, path, reading.regions) if reading.regions else None
        with progress(f"Reading {path.name}") as update:
            variants = site_table(_sites(indexed or file, places, lambda done: update(done, file.header.nvariants)))
        # An index gives variants by position, and once for each region that holds them.
        distinct, order = np.unique(np.frombuffer(places, np.int64).reshape(-1, 3), axis=0, return_index=True)
        if distinct[:, 1].max(initial=0) > path.stat().st_size:
            raise ValueError("its last variant is cut short")
        genotypes = Genotypes(samples, variants[order], True, BgenRows(path, distinct), sources)
    if not reading.in_place:
        genotypes = _spooled(_near_regions(genotypes, reading.regions) if reading.regions else genotypes, reading)
    return drop_symbolic(genotypes)
