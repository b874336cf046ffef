"""GWAS-VCF: a VCF whose samples are traits, and whose effects belong to ALT."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.io.sumstats.header import Header
from bayesgen_cli.io.sumstats.metadata import Metadata, build_named_in, with_sizes
from bayesgen_cli.io.table import Table

_FIXED = {"variant": "ID", "chrom": "CHROM", "pos": "POS", "effect_allele": "ALT", "other_allele": "REF"}
KEYS = {"beta": "ES", "se": "SE", "z": "EZ", "neg_log10_p": "LP", "freq": "AF", "info": "SI", "n": "SS"}
KEYS |= {"n_cases": "NC"}
HEADER = Header("GWAS-VCF", _FIXED | KEYS)


def is_vcf(table: Table) -> bool:
    return table.columns[:8] == ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]


def choose_study(table: Table, preamble: Sequence[str], study: str | None) -> str:
    studies = table.columns[9:]
    has_calls = any(line.startswith("##FORMAT=<ID=GT,") for line in preamble)
    if has_calls or not studies or table.columns[8] != "FORMAT":
        raise InputError(f"{table.source}: this VCF holds no association results. Give a GWAS-VCF, or a table.")
    if study is not None and study not in studies:
        raise InputError(f"{table.source}: there is no study {study!r}. Give --study one of {examples(studies, 20)}.")
    if study is None and len(studies) > 1:
        raise InputError(f"{table.source}: it holds several traits. Give --study one of {examples(studies, 20)}.")
    return study or studies[0]


def read_metadata(preamble: Sequence[str], study: str) -> Metadata:
    line = next((line for line in preamble if re.match(rf"##SAMPLE=<ID={re.escape(study)}[,>]", line)), "")
    counts = {key: float(value) for key, value in re.findall(r"Total(Cases|Controls)=(\d+(?:\.\d*)?)[,>]", line)}
    contig = next((line for line in preamble if line.startswith("##contig") and "assembly=" in line), "")
    return replace(with_sizes(None, counts.get("Cases"), counts.get("Controls")), build=build_named_in(contig))


def needed_columns(study: str) -> list[str]:
    return [*_FIXED.values(), "FORMAT", study]


def spread(block: Table, study: str) -> Table:
    """A column for each key of FORMAT, which may differ by row. A row with several ALTs gets no values."""
    cells, values = block.cells, dict.fromkeys(KEYS.values(), pl.lit(None, pl.String))
    layouts = {layout: layout.split(":") for layout in cells["FORMAT"].drop_nulls().unique()}
    parts = cells[study].str.split_exact(":", max(map(len, layouts.values()), default=1) - 1).struct.unnest()
    one_alt = ~cells["ALT"].str.contains(",", literal=True)
    for layout, keys in layouts.items():
        rows = one_alt & (cells["FORMAT"] == layout)
        for key, part in zip(keys, parts, strict=False):
            if key in values:
                values[key] = pl.when(rows).then(part).otherwise(values[key])
    return replace(block, cells=cells.select(*_FIXED.values(), **values))
