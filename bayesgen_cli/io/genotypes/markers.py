"""Breeders' tables of allele counts, with samples or markers in rows; also PLINK's `.raw` and `.traw`.

A table is decoded to a spool, which is a temporary file with a row of genotypes for each marker.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.genotypes import COUNTED, UNCOUNTED, Genotypes
from bayesgen_cli.io.disk import RowFile
from bayesgen_cli.io.genotypes.columns import LINE, numbers
from bayesgen_cli.io.genotypes.labels import drop_sites, sample_table, variant_table
from bayesgen_cli.io.genotypes.marker_cells import Codes, read_rows
from bayesgen_cli.io.genotypes.marker_layout import MarkerLayout, find_marker_layout
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.genotypes.spool import Spool, block_rows, compact
from bayesgen_cli.io.text import as_text
from bayesgen_kernels.arrays import Bytes

# This is PLINK's code for an allele that the file does not give.
_UNKNOWN_ALLELE = "0"

_MAX_LINE_CHARACTERS = 256 << 20
_LAYOUT_LINES = 30
_TILE_BLOCKS = 4


def _lines(text: IO[str], source: str) -> Iterator[str]:
    """Yield the table's lines, and refuse one that is over the limit of length."""
    while line := text.readline(_MAX_LINE_CHARACTERS):
        if len(line) == _MAX_LINE_CHARACTERS:
            raise InputError(
                f"{source}: a line is over {_MAX_LINE_CHARACTERS >> 20} MB long. Split the table's columns in two."
            )
        yield line


def _first_lines(lines: Iterator[str]) -> list[str]:
    """Take enough lines to find the header. A few wide lines say as much as many narrow ones."""
    first: list[str] = []
    n_data_lines = n_wide_lines = 0
    for line in lines:
        first.append(line)
        n_data_lines += not (line.isspace() or line.startswith("#"))
        n_wide_lines += len(line) > 10_000 and bool(line.strip(" \t\n,;"))
        if n_data_lines == _LAYOUT_LINES or n_wide_lines == 5:
            break
    return first


def _spool_transposed(blocks: Iterator[Bytes], n_markers: int, reading: Reading) -> tuple[RowFile, bool]:
    """Spool a table that has samples in rows, transposing it on disk in tiles so that memory stays small."""
    with reading.temporary_file() as file:
        tiles, n_samples = [], 0
        for block in blocks:
            file.write(np.ascontiguousarray(block.T).data)
            tiles.append((n_samples * n_markers, len(block)))
            n_samples += len(block)
        file.flush()
        with Spool(n_samples, reading) as spool:
            size = _TILE_BLOCKS * block_rows(n_samples)
            for start in range(0, n_markers if tiles else 0, size):
                index = np.arange(start, min(start + size, n_markers))
                spool.append(*compact(np.hstack([RowFile(file, *tile)(index) for tile in tiles])))
            return spool.reader(), spool.dosages


def _spool(blocks: Iterator[Bytes], n_samples: int, reading: Reading) -> tuple[RowFile, bool]:
    """Write blocks of dosage bytes to a spool file. Return its reader, and whether it holds dosages or only calls."""
    with Spool(n_samples, reading) as spool:
        for block in blocks:
            spool.append(*compact(block))
        return spool.reader(), spool.dosages


def _column_markers(layout: MarkerLayout) -> pl.DataFrame:
    """Name the markers of the columns. PLINK writes `rs1_A` or `rs1_A(/G)`, with the counted allele first."""
    table = pl.DataFrame({"variant": layout.names}, {"variant": pl.String})
    if layout.labels == {"fid": 0, "iid": 1, "sex": 4, "phenotype": 5}:
        pattern = r"^(?<variant>.+)_(?<effect_allele>[^_()]+)(?:\(/(?<other_allele>[^()]+)\))?$"
        parts = table["variant"].str.extract_groups(pattern).struct.unnest()
        if parts["effect_allele"].str.contains(r"^([A-Z]+|[0-4.*]|<.*>)$").fill_null(False).all():
            return parts.fill_null(_UNKNOWN_ALLELE)
    return table


def _variants(table: pl.DataFrame, source: str) -> pl.DataFrame:
    """Complete the table of markers, with defaults for the labels that the file lacks."""
    if "effect_allele" in table:
        alleles = {"other_allele": _UNKNOWN_ALLELE}
    else:
        # REF and ALT columns do not say which of the two was counted.
        table = table.drop("other_allele", strict=False)
        alleles = {"effect_allele": COUNTED, "other_allele": UNCOUNTED}
    if "pos" in table and "cm" not in table and (numbers(table, "pos", source) % 1 != 0).any():
        log.warning(f"{source}: the positions have fractions, so they are read as centimorgans.")
        table = table.rename({"pos": "cm"})
    table = table.with_columns(numbers(table, name, source, name == "pos") for name in ("pos", "cm") if name in table)
    defaults = {"variant": ".", "chrom": "0", "pos": 0, **alleles}
    table = table.with_columns(pl.lit(value).alias(name) for name, value in defaults.items() if name not in table)
    table = variant_table(table.with_columns(pl.col("chrom").replace(["", "NA"], "0").str.replace(r"^(\d+)\.0$", "$1")))
    unplaced = table.filter(pl.col("pos") == 0, pl.col("effect_allele") != "HET")["variant"]
    if (nameless := (table["variant"] == "").arg_true()).len():
        raise InputError(f"{source}: marker number {nameless[0] + 1} has no name. Name it.")
    repeated = unplaced.filter(unplaced.is_duplicated() & (table["effect_allele"][0] == COUNTED))
    if repeated.len():
        raise InputError(f"{source}: duplicate marker name {examples(repeated.unique().sort())}. Rename or remove one.")
    return table


def read_counts(
    lines: Iterable[str], layout: MarkerLayout, codes: Codes, source: str, reading: Reading
) -> tuple[pl.DataFrame, RowFile, bool]:
    """Read the lines under the header. Returns their labels, the reader of genotypes, and whether they are dosages."""
    rows = read_rows(lines, layout, codes, source)
    schema = {LINE: pl.Int64, **dict.fromkeys(layout.labels, pl.String)}
    labels, width = [pl.DataFrame(schema=schema)], len(layout.names)

    def blocks() -> Iterator[Bytes]:
        size = min(block_rows(width) * _TILE_BLOCKS, 1 << 15)
        while block := list(islice(rows, size)):
            block_labels = [(number, *(cells[k] for k in layout.labels.values())) for number, cells, _ in block]
            labels.append(pl.DataFrame(block_labels, schema, orient="row"))
            yield np.frombuffer(b"".join(row for _, _, row in block), np.uint8).reshape(-1, width)

    spool_blocks = _spool_transposed if layout.samples_in_rows else _spool
    reader, dosages = spool_blocks(blocks(), width, reading)
    return pl.concat(labels), reader, dosages


def _read(lines: Iterator[str], path: Path, reading: Reading) -> Genotypes:
    """Parse a marker table that has either samples or markers in its rows. Dominance columns are dropped."""
    source, settings = source_name(path), reading.settings
    first = _first_lines(lines)
    layout = find_marker_layout(first, source, settings.marker_rows)
    codes = Codes(settings.marker_coding, settings.marker_missing)
    table, reader, dosages = read_counts(chain(first[layout.header_line + 1 :], lines), layout, codes, source, reading)
    if not table.height:
        raise InputError(f"{source}: the table has a header and no rows. Check the step that made it.")
    if layout.samples_in_rows:
        samples = sample_table(table["iid"], **table.drop(LINE, "iid").to_dict())
        variants = _variants(_column_markers(layout), source)
    else:
        samples, variants = sample_table(layout.names), _variants(table, source)
    log.info(f"{source}: read as a marker table with {'samples' if layout.samples_in_rows else 'markers'} in rows.")
    genotypes = Genotypes(samples, variants, dosages, reader, (path,))
    return drop_sites(genotypes, variants["effect_allele"] == "HET", "dominance column")


def read(stream: IO[bytes], path: Path, reading: Reading) -> Genotypes:
    """Decode a marker table to a spool."""
    source = source_name(path)
    try:
        with as_text(stream, source) as text:
            return _read(_lines(text, source), path, reading)
    except csv.Error as error:
        raise InputError(f"{source}: a quote is not closed where its cell ends. Close or remove it.") from error
