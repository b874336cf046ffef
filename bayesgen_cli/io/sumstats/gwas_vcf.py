"""GWAS-VCF: a VCF whose samples are traits, and whose effects belong to ALT."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.io.sumstats.formats import FailureFlag
from bayesgen_cli.io.sumstats.header import SumStatsHeader
from bayesgen_cli.io.sumstats.metadata import Metadata, build_named_in, with_sizes
from bayesgen_cli.io.table import Table

_FIXED = {"variant": "ID", "chrom": "CHROM", "pos": "POS", "effect_allele": "ALT", "other_allele": "REF"}
KEYS = {"beta": "ES", "se": "SE", "z": "EZ", "neg_log10_p": "LP", "freq": "AF", "info": "SI", "n": "SS"}
KEYS |= {"n_cases": "NC"}
# Version 1.1 calls the sample size NS.
_SYNONYMS = {"NS": "SS"}
_FILTERED = FailureFlag("filter", "did not pass the VCF's FILTER", lambda cells: cells != "PASS")
HEADER = SumStatsHeader("GWAS-VCF", _FIXED | KEYS, failure_flags={"FILTER": _FILTERED})


def is_vcf(table: Table) -> bool:
    """Tell whether a table starts with the eight fixed columns of a VCF."""
    return table.columns[:8] == ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]


def choose_study(table: Table, preamble: Sequence[str], study: str | None) -> str:
    """Return the sample column to read: `study`, or the only one. Stop if the VCF holds genotypes."""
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
    """Read a trait's sample sizes and genome build.

    Version 1.0 describes a trait in a `##SAMPLE` line, and later versions in a `##trait` line.
    """
    start = rf'##(SAMPLE|trait)=<ID="?{re.escape(study)}"?[,>]'
    text = " ".join(line for line in preamble if re.match(start, line))
    counts = {key: float(value) for key, value in re.findall(r"Total(\w+)=(\d+(?:\.\d*)?)[,>]", text)}
    contig = next((line for line in preamble if line.startswith("##contig") and "assembly=" in line), "")
    sizes = with_sizes(counts.get("Samples"), counts.get("Cases"), counts.get("Controls"))
    return replace(sizes, build=build_named_in(contig))


def needed_columns(study: str) -> list[str]:
    """List the columns that `split_fields` needs."""
    return [*_FIXED.values(), "FILTER", "INFO", "FORMAT", study]


def split_fields(block: Table, study: str) -> Table:
    """Split the study's column into one for each key of FORMAT, which may differ by row.

    A row with several ALTs gets no values.
    """
    cells = block.cells
    values = dict.fromkeys(KEYS.values(), pl.lit(None, pl.String))
    layouts = {
        layout: [_SYNONYMS.get(key, key) for key in layout.split(":")]
        for layout in cells["FORMAT"].drop_nulls().unique()
    }
    parts = cells[study].str.split_exact(":", max(map(len, layouts.values()), default=1) - 1).struct.unnest()
    one_alt = ~cells["ALT"].str.contains(",", literal=True)
    for layout, keys in layouts.items():
        rows = one_alt & (cells["FORMAT"] == layout)
        for key, part in zip(keys, parts, strict=False):
            if key in values:
                values[key] = pl.when(rows).then(part).otherwise(values[key])
    # Version 1.1 keeps the rsID in INFO, since the rows of a multi-allelic site share it.
    cells = cells.with_columns(ID=cells["INFO"].str.extract(r"(?:^|;)RSID=(rs\d+)").fill_null(cells["ID"]))
    return replace(block, cells=cells.select(*_FIXED.values(), "FILTER", **values))
