"""Tables with a row per probe: plain matrices, GEO's supplementary files, and the table of a series matrix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TextIO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.methylation import Methylation
from bayesgen_cli.io.methylation.values import (
    BARE_DETECTION,
    DETECTION,
    MethylationSettings,
    ValueSpool,
    check_sample_count,
    check_unique,
    numbers,
    probe_ids,
    rows_in,
)
from bayesgen_cli.io.table import Table, TableFile
from bayesgen_cli.io.table_layout import plain_name

PROBE_NAMES = ("id_ref", "probe", "probe_id", "ilmnid", "target_id", "cpg", "cpg_id", "cpg_site", "id", "name")
_LABEL_NAMES = (
    *PROBE_NAMES,
    *("index", "chr", "chrom", "chromosome", "pos", "position", "mapinfo", "start", "end", "strand", "gene", "symbol"),
    *("gene_symbol", "ucsc_refgene_name", "probeid_a", "probeid_b"),
)
_NOT_SAMPLES = {plain_name(name) for name in _LABEL_NAMES}
_ROLES = {
    "detection": DETECTION,
    "unmethylated": r"unmeth(?:ylated)?(?:[\s._-]*(?:signal|intensity))?|signal[\s._-]*a",
    "methylated": r"meth(?:ylated)?(?:[\s._-]*(?:signal|intensity))?|signal[\s._-]*b",
    "value": r"(?:avg|average)?[\s._-]*beta(?:[\s._-]*values?)?",
    "other": r"intensity|(?:avg_nbeads|bead_stderr)_[ab]",
}
_ENDINGS = {role: re.compile(rf"(?:(.*?)[\s._-]+)??(?:{ending})(?:\.\d+)?", re.I) for role, ending in _ROLES.items()}
_ILLUMINA_PROBE = re.compile(r"cg\d{8}(_\w+)?")
_ROW_NUMBERS = re.compile(r"column\d+|Unnamed: \d+|X(\.\d+)?|V1|\.\.\.\d+")
_SIGNAL_OFFSET = 100
"""Illumina's offset in the denominator of a beta value, which steadies it at low intensities."""


class _ProbeIds:
    """A container of every ID that has the form of an Illumina probe's."""

    def __contains__(self, cell: object) -> bool:
        return _ILLUMINA_PROBE.fullmatch(str(cell)) is not None


@dataclass(frozen=True)
class _Columns:
    probe: str
    by_sample: dict[str, dict[str, str]]
    """Each sample's columns, by role."""

    def of(self, role: str) -> list[str]:
        """List the columns that have this role, one for each sample that has such a column."""
        return [roles[role] for roles in self.by_sample.values() if role in roles]


def _role(column: str) -> tuple[str | None, str]:
    """Give the sample that a column's name refers to, if any, and what the column holds."""
    for role, ending in _ENDINGS.items():
        if match := ending.fullmatch(column):
            return match[1], role
    return column, "value"


def probe_column(header: Table) -> str:
    """Find the column of probe IDs by its name, or else take the first."""
    return header.find(*PROBE_NAMES) or header.columns[0]


def _columns(header: Table) -> _Columns:
    """Group the columns by sample, and check that every sample has a value or both signals.

    A column's name is a sample's ID, perhaps followed by what it holds, which is its role: `S1.AVG_Beta`,
    `S1 Methylated Signal` or `S1.Detection Pval`. A name with no such ending holds the sample's values.
    """
    source, probe = header.source, probe_column(header)
    if sum(column in _ProbeIds() for column in header.columns) > len(header.columns) / 2:
        raise InputError(f"{source}: the columns are probes. Transpose it, so that probes are in rows.")
    probe_position = header.columns.index(probe)
    others = [column for column in header.columns[:probe_position] if not _ROW_NUMBERS.fullmatch(column)]
    others += header.columns[probe_position + 1 :]
    if labels := [column for column in others if plain_name(column) in _NOT_SAMPLES]:
        log.info(f"{source}: the columns {examples(labels, 10)} are not samples, and were left out.")
    by_sample: dict[str, dict[str, str]] = {}
    previous = None
    unsuffixed = {column for column in others if column not in labels and _role(column) == (column, "value")}
    for column in others:
        if column in header.unnamed:
            raise InputError(f"{source}: {column} has no name. Give every sample's column its ID.")
        if column not in labels:
            sample, role = _role(column)
            # Beside `islet_alpha`, `islet_beta` is a whole name.
            if unsuffixed and role != "detection" and sample not in unsuffixed:
                sample = column
            # A bare `Detection Pval` belongs to the sample before it.
            if role == "detection" and not (sample or previous):
                raise InputError(f"{source}: {column!r} follows no sample. Start its name with its sample's ID.")
            previous = sample or (previous if role == "detection" else None) or column
            role = "value" if previous == column else role
            first = by_sample.setdefault(previous, {}).setdefault(role, column)
            if first != column and role != "other":
                raise InputError(f"{source}: {first!r} and {column!r} are both of the sample {previous!r}. Keep one.")
    if not by_sample:
        raise InputError(f"{source}: there is no column of values beside {probe!r}. Give probes by samples.")
    check_sample_count(len(by_sample), source)
    columns = _Columns(probe, by_sample)
    needed = {"value"} if columns.of("value") else {"methylated", "unmethylated"}
    for sample, roles in by_sample.items():
        if lacking := needed - set(roles):
            raise InputError(
                f"{source}: the sample {sample!r} has {examples(roles.values())} but no {min(lacking)} column. "
                "Name a sample's columns alike, or remove these."
            )
    return columns


def _block_size(file: TableFile) -> int:
    """Choose how many of the usual blocks of text to parse at once, which is more for a wide matrix."""
    return min(1 + len(file.header.columns) // 200, 16)


def _with_first_row_as_header(file: TableFile) -> tuple[Table, Iterator[Table]]:
    """Take the first row as the header, since sample IDs that are numbers make it look like data."""
    blocks = file.blocks(size=_block_size(file))
    first = next(blocks)
    corner, *names = first.cells.row(0)
    if corner in _ProbeIds() or not all(name and re.fullmatch(r"\d+|.*[^\d.,eE+-].*", name) for name in names):
        raise InputError(f"{first.source}: there is no header. Add a line of `probe` and then the sample IDs.")
    check_unique(pl.Series(["probe", *names]), "column", first.source)
    renamed = dict(zip(first.columns, ["probe", *names], strict=True))
    rest = chain([replace(first, cells=first.cells[1:], lines=first.lines[1:])], blocks)
    header = replace(file.header, cells=file.header.cells.rename(renamed), unnamed=frozenset())
    return header, (replace(block, cells=block.cells.rename(renamed)) for block in rest)


def open_matrix(stream: TextIO, source: str) -> TableFile:
    """Open a text stream as a table of probes by samples."""
    return TableFile(stream, source, PROBE_NAMES, _ProbeIds(), may_repeat=BARE_DETECTION)


def read_matrix(file: TableFile, settings: MethylationSettings) -> Methylation:
    """Read betas, M values or signals to a temporary file, and set failed detections to missing."""
    source = file.header.source
    if file.header.has_header:
        columns = _columns(file.header)
        numeric = {column for roles in columns.by_sample.values() for column in roles.values()}
        blocks = file.blocks(numeric=numeric, size=_block_size(file))
    else:
        header, blocks = _with_first_row_as_header(file)
        columns = _columns(header)
    iids = list(columns.by_sample)
    spool = ValueSpool(source, settings)
    probes = []
    with_detection = [i for i, roles in enumerate(columns.by_sample.values()) if "detection" in roles]
    if not columns.of("value"):
        log.info(f"{source} holds signals, so betas are methylated / (methylated + unmethylated + {_SIGNAL_OFFSET}).")
    for block in blocks:
        if not block.cells.height:
            continue
        if columns.of("value"):
            values = numbers(block, columns.of("value"))
        else:
            # Subtracting the background can leave a signal below 0.
            methylated, unmethylated = (
                numbers(block, columns.of(role)).clip(0, 1e300) for role in ("methylated", "unmethylated")
            )
            values = methylated / (methylated + unmethylated + _SIGNAL_OFFSET)
        detection = None
        if with_detection:
            detection = np.zeros_like(values)
            detection[:, with_detection] = spool.detection(block, columns.of("detection"))
        probes.append(probe_ids(block, columns.probe))
        spool.write(spool.clean(values, detection, probes[-1], iids))
    with spool.file:
        scale, ids = spool.finish(), pl.concat(probes, rechunk=True)
        if ids.head(100).str.contains(r"^-?\d*\.\d+$").mean() == 1:
            raise InputError(f"{source}: {columns.probe!r} holds values, not probe IDs. Add the IDs as a first column.")
        data = Methylation(source, ids.to_frame(), pl.Series("iid", iids), rows_in(spool.file, 0, len(iids)), scale)
    return _without_copies(data)


def _without_copies(data: Methylation) -> Methylation:
    """Keep one of a probe's identical rows, as a join with an annotation leaves. Rows that differ are an error."""
    rows = data.probes.with_row_index("row").select("probe", "row", first=pl.col("row").min().over("probe"))
    is_copy = (rows["row"] != rows["first"]).to_numpy()
    for probe, row, first in rows.filter(is_copy).iter_rows():
        original, copy = data.read(np.array([first, row]))
        if not np.array_equal(original, copy, equal_nan=True):
            raise InputError(
                f"{data.name}: the probe {probe!r} is there twice, with different values. Keep one, or rename it."
            )
    return data.drop_probes(is_copy, "a copy of an earlier row", "--methylation")
