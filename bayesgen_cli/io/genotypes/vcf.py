"""Reading VCF as a stream.

A compiled kernel parses the lines, a few megabytes at a time. The rows go to a spool, which is a temporary file of
decoded genotypes.
"""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import ANY_OTHER_ALLELE, Genotypes
from bayesgen_cli.io.genotypes.haploid import with_haploids_doubled
from bayesgen_cli.io.genotypes.labels import (
    UNSPECIFIED_ALLELES,
    check_samples,
    drop_sites,
    drop_symbolic,
    sample_table,
    variant_table,
)
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.genotypes.spool import Spool, compact
from bayesgen_kernels.arrays import Bytes
from bayesgen_kernels.genotypes import vcf_cells, vcf_lines
from bayesgen_kernels.genotypes.words import SEARCH_BYTES

_BUFFER_BYTES = 2 << 20
_MAX_BUFFER_BYTES = 1 << 30
_FIXED_COLUMNS = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
_LABELS = pl.Schema(
    {
        "chrom": pl.String(),
        "pos": pl.Int64(),
        "variant": pl.String(),
        "other_allele": pl.String(),
        "effect_allele": pl.String(),
        "end": pl.String(),
        "field": pl.UInt8(),
    }
)
CELL_FAULTS = {
    vcf_cells.BAD_CALL: "is not a call of this line's alleles. Correct it.",
    vcf_cells.POLYPLOID: "is a polyploid call, and only diploid and haploid ones are read. "
    "Scale the counts to dosages from 0 to 2, in a marker table.",
    vcf_cells.BAD_DOSAGE: "needs in DS a number for each ALT, from 0 to 2 (to 1 for a haploid). "
    "Correct it, or read the calls with --vcf-field GT.",
    vcf_cells.BAD_PROBABILITIES: "needs in GP a probability for each genotype, and they must sum to 1. "
    "If they are phred-scaled, read the calls with --vcf-field GT.",
}


@dataclass
class _ParsedBuffer:
    """The rows and labels of one buffer of lines."""

    blocks: list[tuple[Bytes, bool]] = field(default_factory=list)
    labels: list[bytes] = field(default_factory=list)
    n_lines: int = 0
    fault: str = ""
    """What is wrong with the line after those that were read."""


def read_header(stream: IO[bytes], name: str) -> tuple[list[str], int]:
    """Read up to the #CHROM line, and give the sample IDs and the number of lines read."""
    for number, raw in enumerate(iter(lambda: stream.readline(_MAX_BUFFER_BYTES), b""), 1):
        line = raw.removeprefix(b"\xef\xbb\xbf").strip()
        if line.startswith(b"##") and b"\r#" in line:
            raise InputError(f"{name}: the lines end in carriage returns alone. Save it with Unix line ends.")
        if not line or line.startswith(b"##"):
            continue
        try:
            columns = line.decode().split("\t")
        except UnicodeDecodeError as error:
            raise InputError(f"{name}, line {number}: this is not UTF-8 text. Save the file as UTF-8.") from error
        fixed = [column.upper() for column in columns[: len(_FIXED_COLUMNS)]]
        if len(fixed) < 8 or fixed != _FIXED_COLUMNS[: len(fixed)]:
            raise InputError(
                f"{name}, line {number}: a VCF needs the header line `{' '.join(_FIXED_COLUMNS)}` here, "
                f"separated by tabs, and has {line[:40].decode(errors='replace')!r}. Restore that line."
            )
        return [column.strip() for column in columns[len(_FIXED_COLUMNS) :]], number
    raise InputError(f"{name}: the VCF ends before its #CHROM line. Copy or make it again.")


def _whole_lines(stream: Any, name: str) -> Iterator[tuple[Bytes, int]]:
    """Yield buffers of whole lines, each with its size. There is room after that for the kernel to read past it."""
    partial_line = np.empty(0, np.uint8)
    while True:
        capacity = max(_BUFFER_BYTES, 2 * partial_line.size)
        if capacity > _MAX_BUFFER_BYTES:
            raise InputError(f"{name}: a line is over {_MAX_BUFFER_BYTES >> 21} MB long. Check that the file is a VCF.")
        buffer = np.empty(capacity + 2 * SEARCH_BYTES, np.uint8)
        buffer[: partial_line.size] = partial_line
        size = partial_line.size + stream.readinto(buffer.data[partial_line.size : capacity])
        if size < capacity:
            buffer[size] = vcf_cells.NEWLINE
            yield buffer, size + 1
            return
        # Search backwards for the last newline, a small piece at a time.
        end, last_newline = size, -1
        while end and last_newline < 0:
            stop, end = end, max(0, end - (1 << 15))
            last_newline = buffer[end:stop].tobytes().rfind(b"\n")
        end += last_newline + 1
        partial_line = buffer[end:size]
        if end:
            yield buffer, end


def _describe_fault(fault: int, line: bytes, sample: int, ids: list[str]) -> str:
    """Say what is wrong with a line, given the kernel's code for the fault."""
    cells = line.decode(errors="replace").rstrip().split("\t")
    if fault in CELL_FAULTS:
        cell = cells[len(_FIXED_COLUMNS) + sample]
        return f"({cells[0]}:{cells[1]}), sample {ids[sample]!r}: {cell[:60]!r} {CELL_FAULTS[fault]}"
    if fault == vcf_lines.SECOND_HEADER:
        return "is a header line among the variants. Give the parts as separate files, or join them with bcftools."
    if fault == vcf_lines.BAD_POSITION:
        return f"has the position {cells[1][:40]!r}, which is not a whole number. Correct it."
    if fault == vcf_lines.TOO_MANY_ALTS:
        return f"has over {vcf_lines.MAX_ALTS:,} ALT alleles, which is the limit. Remove it."
    return (
        f"has {len(cells):,} tab-separated columns where the header has {len(_FIXED_COLUMNS) + len(ids):,}. "
        "If the file is truncated, copy or make it again."
    )


def _parse(buffer: Bytes, size: int, ids: list[str], field_mask: int) -> _ParsedBuffer:
    """Parse a buffer of lines, enlarging the output arrays if a site with many ALTs needs that."""
    parsed, start, size_factor = _ParsedBuffer(), 0, 1
    scratch = np.empty((2, len(ids) + vcf_lines.SCRATCH_PADDING), np.int64)
    flags = np.empty(scratch.shape[1], bool)
    while True:
        # A line takes at least about 4 bytes for each sample, and 16 for its fixed columns.
        rows = np.empty((size_factor * (size // (4 * len(ids) + 16) + 1), len(ids)), np.uint8)
        labels = np.empty(size_factor * size, np.uint8)
        outcome, start, n_lines, n_rows, n_bytes, sample = vcf_lines.read_lines(
            buffer, start, size, field_mask, rows, labels, scratch, flags
        )
        parsed.n_lines += n_lines
        if outcome < 0:
            parsed.fault = _describe_fault(outcome, buffer[start:size].tobytes().partition(b"\n")[0], sample, ids)
            return parsed
        parsed.blocks.append(compact(rows[:n_rows]))
        parsed.labels.append(labels[:n_bytes].tobytes())
        if outcome == vcf_lines.DONE:
            return parsed
        if not n_rows:
            size_factor *= 2


def read_labels(text: bytes, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Parse a kernel's tab-separated labels. A header goes first, or polars would inflate what starts like gzip."""
    header = "\t".join(schema).encode() + b"\n"
    return pl.read_csv(header + text, separator="\t", quote_char=None, schema=schema).fill_null(".")


def read(stream: IO[bytes], path: Path, reading: Reading) -> Genotypes:
    """Decode a VCF to a spool, parsing buffers of lines on threads."""
    name, chosen_field = source_name(path), reading.settings.vcf_field
    ids, n_lines = read_header(stream, name)
    samples = sample_table(ids)
    check_samples(samples, name)
    field_mask = sum(1 << bit for bit, key in enumerate(vcf_lines.FIELDS) if chosen_field in (None, key))
    labels = io.BytesIO()
    with Spool(len(ids), reading) as spool:
        buffers = _whole_lines(stream, name)
        for parsed in map_in_order(lambda lines: _parse(*lines, ids, field_mask), buffers, reading.threads):
            n_lines += parsed.n_lines
            if parsed.fault:
                raise InputError(f"{name}, line {n_lines + 1} {parsed.fault}")
            for block in parsed.blocks:
                spool.append(*block)
            labels.writelines(parsed.labels)
        read_rows = spool.reader()
    try:
        table = read_labels(labels.getvalue(), _LABELS)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: the variants' names are not UTF-8 text. Save the file as UTF-8.") from error
    return assemble(Genotypes(samples, variant_table(table), spool.dosages, read_rows, (path,)), table, chosen_field)


def _with_reference_blocks(genotypes: Genotypes, ends: pl.Series) -> Genotypes:
    """Label the lines of a gVCF that stand for a run of bases without a variant."""
    variants, ends = genotypes.variants, ends.cast(pl.Int64, strict=False)
    is_block = (ends >= variants["pos"] + variants["other_allele"].str.len_bytes()).fill_null(False)
    if not is_block.any():
        return genotypes
    in_block = pl.when(is_block & variants["effect_allele"].is_in([".", *UNSPECIFIED_ALLELES]))
    variants = variants.with_columns(
        variant=in_block.then(pl.format("{}:{}-{}", "chrom", "pos", ends)).otherwise("variant"),
        effect_allele=in_block.then(pl.lit(ANY_OTHER_ALLELE)).otherwise("effect_allele"),
    )
    return replace(genotypes, variants=variants)


def assemble(genotypes: Genotypes, labels: pl.DataFrame, chosen_field: str | None) -> Genotypes:
    """Finish a VCF or BCF: double haploid dosages, and drop symbolic alleles and the lines with no genotypes.

    `labels` has each row's `end`, and the `field` that it was read from: 1, 2 or 3 for GT, DS or GP, and 0 for none.
    """
    fields = labels["field"]
    if fields.len() and not fields.max():
        cure = "Choose another --vcf-field." if chosen_field else "Give a file that holds genotypes."
        raise InputError(f"{genotypes.name}: no variant has a {chosen_field or 'GT, DS or GP'} field. {cure}")
    used = [key for number, key in enumerate(vcf_lines.FIELDS[1:], 2) if (fields == number).any()]
    if used and not chosen_field:
        log.info(f"{genotypes.name}: read dosages from {' and '.join(used)}. --vcf-field GT reads calls instead.")
    genotypes = with_haploids_doubled(_with_reference_blocks(genotypes, labels["end"]), fields == 2)
    return drop_symbolic(drop_sites(genotypes, fields == 0, f"no {chosen_field or 'GT, DS or GP'} field"))
