"""Positions and genes of probes: an Illumina manifest, a GEO platform's table or SOFT file, or a plain table."""

import io
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.data.methylation import PLACE_SCHEMA
from bayesgen_cli.io.methylation.kinds import HEAD_BYTES, kind_of_head
from bayesgen_cli.io.methylation.matrix import PROBE_NAMES, probe_column
from bayesgen_cli.io.methylation.sections import Sections
from bayesgen_cli.io.stream import look_ahead, open_inflated, stream_of
from bayesgen_cli.io.table import Table, TableFile

_CHROM_NAMES = ("chrom", "chr", "chromosome", "seqnames")
_POS_NAMES = ("pos", "mapinfo", "position")
_GENE_NAMES = ("gene", "ucsc_refgene_name", "symbol", "gene_symbol", "genes")


def _probe_positions(block: Table, probe: str, chrom: str | None, pos: str | None, gene: str | None) -> pl.DataFrame:
    """Take each probe's chromosome, position and genes from a block of rows. An absent column gives missing values."""
    columns = {
        "chrom": block.text(chrom) if chrom else None,
        "pos": block.whole_numbers(pos) if pos else None,
        # Illumina names a gene once for each of its transcripts.
        "gene": block.text(gene).str.split(";").list.unique(maintain_order=True).list.join(";") if gene else None,
    }
    table = block.cells.select(pl.col(probe).alias("probe"), **columns)
    return table.cast(dict(PLACE_SCHEMA)).drop_nulls("probe")  # type: ignore[arg-type]


def read_probe_annotation(file: TableFile) -> pl.DataFrame | None:
    """Read `probe chrom pos gene`, or give None if the table has none of the last three. It is read to its end."""
    probe = probe_column(file.header)
    chrom, pos, gene = (file.header.find(*names) for names in (_CHROM_NAMES, _POS_NAMES, _GENE_NAMES))
    wanted = [probe, *filter(None, (chrom, pos, gene))]
    places = pl.concat(_probe_positions(block, probe, chrom, pos, gene) for block in file.blocks(wanted))
    places = places.unique(maintain_order=True)
    if (repeated := places["probe"].filter(places["probe"].is_duplicated())).len():
        raise InputError(f"{file.header.source}: the probe {repeated[0]!r} has two different rows. Keep one.")
    return places if len(wanted) > 1 else None


def _open_table(head: bytes, file: Sections) -> TableFile | None:
    """Skip to the table of probes in a SOFT file or an Illumina manifest, or open a plain table."""
    if kind_of_head(head) == "soft":
        begins = any(line.lower().startswith("!platform_table_begin") for line in file.lines())
        return file.table("!platform_table_end") if begins else None
    # A manifest has [Heading], [Assay] and [Controls].
    if b"\n[Assay]" in head:
        next(line for line in file.lines() if line.startswith("[Assay]"))
    lines_above = file.line
    text = io.TextIOWrapper(stream_of(file.chunks(b"[" if lines_above else b"")), "utf-8-sig", errors="replace")
    return TableFile(
        text, file.source, (*PROBE_NAMES, *_CHROM_NAMES, *_POS_NAMES, *_GENE_NAMES), (), lines_above=lines_above
    )


def read_annotation(path: str | Path) -> pl.DataFrame:
    """Read each probe's `chrom pos gene`, with null for what the file lacks."""
    with open_inflated(Path(path)) as raw:
        head, stream = look_ahead(raw, HEAD_BYTES)
        table = _open_table(head, Sections(stream, source_name(path)))
        if table is None or (places := read_probe_annotation(table)) is None:
            raise InputError(
                f"{source_name(path)}: there is no table of probes with a column chrom, pos or gene (or Illumina's "
                "CHR, MAPINFO or UCSC_RefGene_Name). Give --annotation the platform's full table."
            )
        return places
