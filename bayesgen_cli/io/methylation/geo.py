"""GEO's series matrix and SOFT files."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.methylation import Methylation, find_probes
from bayesgen_cli.io.disk import RowFile
from bayesgen_cli.io.methylation.annotation import read_probe_annotation
from bayesgen_cli.io.methylation.matrix import read_matrix
from bayesgen_cli.io.methylation.sections import Sections
from bayesgen_cli.io.methylation.values import (
    BARE_DETECTION,
    MethylationSettings,
    ValueSpool,
    check_sample_count,
    check_unique,
    numbers,
    probe_ids,
    rows_in,
)
from bayesgen_cli.io.table import TableFile
from bayesgen_kernels.arrays import Floats, Ints

_KEPT_ATTRIBUTES = {"title": "title", "source_name_ch1": "source_name", "description": "description"}
_TRANSPOSED_VALUES = 1 << 23

Attributes = dict[str, list[str]]
"""A sample's attributes, by name in lower case without `!Sample_`. A name may have several values."""


@dataclass
class Series:
    """A GEO series: its samples' attributes, its supplementary files, and its values if the file has them."""

    source: str
    samples: dict[str, Attributes] = field(default_factory=dict)
    supplements: list[str] = field(default_factory=list)
    values: Methylation | None = None

    def phenotypes(self, iids: Iterable[str | None]) -> pl.DataFrame:
        """Tabulate these samples' characteristics as text, with null for a sample that the series lacks."""
        rows = {iid: _characteristics(attributes) for iid, attributes in self.samples.items()}
        chosen = [rows.get(iid or "", {}) for iid in iids]
        # Submitters write `Age` for one sample and `age` for the next.
        spellings: dict[str, str] = {}
        for row in chosen:
            for key in row:
                spellings.setdefault(key.casefold(), key)
        folded = [{key.casefold(): value for key, value in row.items()} for row in chosen]
        return pl.DataFrame(
            [pl.Series(name, [row.get(key) for row in folded], pl.String) for key, name in spellings.items()]
        )

    def require_values(self) -> Methylation:
        """Give the values with their samples' characteristics, or stop and say where GEO keeps them."""
        if self.values is not None:
            return replace(self.values, phenotypes=self.phenotypes(self.values.iids))
        sample_files = (name for sample in self.samples.values() for name in sample.get("supplementary_file", []))
        files = self.supplements or [name for name in sample_files if name.upper() != "NONE"][:2]
        where = f"They are in {', '.join(files)}" if files else "Look among the series' supplementary files"
        raise InputError(
            f"{self.source}: this describes {len(self.samples):,} samples but has no table of values. {where}. "
            "Give a matrix from there to --methylation, and this file to --pheno."
        )


def _characteristics(attributes: Attributes) -> dict[str, str]:
    """Parse a sample's `tag: value` cells. Each is keyed by its own tag, as cells shift when one is absent."""
    characteristics: dict[str, str] = {}

    def add(key: str, value: str) -> None:
        """Record a value under `key`, or under `key.2`, `key.3` and so on if that is taken."""
        taken = {name.casefold() for name in characteristics}
        names = (key if count == 1 else f"{key}.{count}" for count in range(1, len(characteristics) + 2))
        if value:
            characteristics[next(name for name in names if name.casefold() not in taken)] = value

    for cell in attributes.get("characteristics_ch1", []):
        key, colon, value = (part.strip() for part in cell.partition(":"))
        if colon:
            add(key.lstrip("^") or "characteristics", value)
        else:
            add("characteristics", key)
    for attribute, name in _KEPT_ATTRIBUTES.items():
        for value in attributes.get(attribute, []):
            add(name, value)
    return characteristics


def _platform(attributes: Attributes) -> str:
    """Give the ID of a GEO sample's platform."""
    return attributes.get("platform_id", [""])[0]


def _is_wanted(attributes: Attributes, settings: MethylationSettings) -> bool:
    """Tell whether a sample is on the platform that was asked for, if one was."""
    return settings.platform is None or _platform(attributes).casefold() == settings.platform.casefold()


def _check_platforms(series: Series, settings: MethylationSettings) -> None:
    """Require `--platform` for a series with several platforms, and require that some sample is on it."""
    platforms = dict.fromkeys(map(_platform, series.samples.values()))
    if settings.platform is None and len(platforms) > 1:
        raise InputError(f"{series.source}: there are platforms {examples(platforms, 10)}. Choose one with --platform.")
    if series.samples and not any(_is_wanted(sample, settings) for sample in series.samples.values()):
        raise InputError(
            f"{series.source}: no sample is on {settings.platform}. Give --platform {examples(platforms)}."
        )


def _cells(line: str) -> list[str]:
    """Split a tab-separated line of a GEO file into cells, without their quotes."""
    cells = next(csv.reader([line.replace("\r", " ").strip(" ")], delimiter="\t"), [""])
    # A stray quote would swallow the tabs after it.
    if len(cells) != line.count("\t") + 1:
        cells = [cell.strip().strip('"') for cell in line.split("\t")]
    return [cell.strip() for cell in cells]


def read_series_matrix(file: Sections, settings: MethylationSettings | None) -> Series:
    """Read a series matrix. With no `settings`, only the samples' descriptions are read."""
    series = Series(file.source)
    rows = []
    has_table = False
    for line in file.lines():
        name = line.partition("\t")[0].strip('" ').lower()
        if name == "!series_matrix_table_begin":
            has_table = True
            break
        if name == "!series_supplementary_file":
            series.supplements += filter(None, _cells(line)[1:])
        elif name.startswith("!sample_"):
            rows.append((name.removeprefix("!sample_"), _cells(line)[1:]))
    iids = [iid for name, cells in rows if name == "geo_accession" for iid in cells if iid]
    check_unique(pl.Series(iids), "sample", file.source)
    series.samples = {iid: defaultdict(list) for iid in iids}
    for name, cells in rows:
        for attributes, cell in zip(series.samples.values(), cells, strict=False):
            attributes[name] += filter(None, [cell])
    series.samples = {
        iid: {name: cells for name, cells in sample.items() if cells} for iid, sample in series.samples.items()
    }
    if settings is not None:
        if not has_table:
            raise InputError(f"{file.source}: there is no !series_matrix_table_begin line. Download it again.")
        _check_platforms(series, settings)
        if table := file.table("!series_matrix_table_end", BARE_DETECTION):
            series.values = read_matrix(table, settings)
    return series


class _SampleTables:
    """SOFT's tables, one for each sample and each in its own order, kept in a temporary file and then transposed."""

    def __init__(self, source: str, settings: MethylationSettings) -> None:
        self.spool = ValueSpool(source, settings)
        self.probes = pl.Series("probe", [], pl.String)
        self.lengths: dict[str, int] = {}

    def add(self, iid: str, file: TableFile) -> None:
        """Add one sample's values, in the order of the probes seen so far and with any new probes last."""
        source = f"{self.spool.source}, sample {iid}"
        probe, value = file.header.find("id_ref"), file.header.find("value")
        if probe is None or value is None or iid in self.lengths:
            raise InputError(f"{source}: a sample needs one table, with columns ID_REF and VALUE. Download it again.")
        detection_columns = [column for column in file.header.columns if BARE_DETECTION.fullmatch(column)][:1]
        ids, parts = [], []
        for block in file.blocks([probe, value, *detection_columns], numeric=[value, *detection_columns]):
            ids.append(probe_ids(block, probe))
            detection = self.spool.detection(block, detection_columns) if detection_columns else None
            parts.append(self.spool.clean(numbers(block, [value]), detection, ids[-1], [iid])[:, 0])
        probes, values = pl.concat(ids), np.concatenate(parts)
        if not probes.equals(self.probes):
            check_unique(probes, "probe", source)
            self.probes = pl.concat([self.probes, probes]).unique(maintain_order=True)
            given = probes.to_frame().with_columns(value=values)
            values = self.probes.to_frame().join(given, "probe", "left", maintain_order="left")["value"].to_numpy()
        self.spool.write(values)
        self.lengths[iid] = len(values)
        check_sample_count(len(self.lengths), self.spool.source)

    def _by_probe(self) -> Callable[[Ints], Floats]:
        """Transpose the spooled values on disk, and give their reader."""
        transposed = ValueSpool(self.spool.source, self.spool.settings)
        cells = RowFile(self.spool.file, offset=0, width=8)  # Each of its rows is one double.
        lengths = np.array(list(self.lengths.values()))
        step = _TRANSPOSED_VALUES // lengths.size
        for start in range(0, self.probes.len(), step):
            block = np.full((lengths.size, min(step, self.probes.len() - start)), np.nan)
            for row, first, length in zip(block, lengths.cumsum() - lengths, lengths, strict=True):
                index = np.arange(start, min(start + step, length))
                row[: index.size] = cells(first + index).view("<f8")[:, 0]
            transposed.write(block.T)
        with transposed.file:
            transposed.file.flush()
            return rows_in(transposed.file, 0, lengths.size)

    def finish(self) -> Methylation:
        """Assemble the samples' tables into one matrix of probes by samples."""
        scale, iids = self.spool.finish(), pl.Series("iid", list(self.lengths))
        return Methylation(self.spool.source, self.probes.to_frame(), iids, self._by_probe(), scale)


def read_soft(file: Sections, settings: MethylationSettings | None) -> Series:
    """Read a SOFT family file. With no `settings`, only the samples' descriptions are read."""
    series = Series(file.source)
    tables = _SampleTables(file.source, settings or MethylationSettings())
    entity, annotations = "", {}
    attributes: Attributes = {}
    with tables.spool.file:
        for line in file.lines():
            name, _, value = (part.strip() for part in line.partition("="))
            name = name.lower()
            if name.startswith("^"):
                entity, attributes = value, {}
                if name == "^sample" and series.samples.setdefault(entity, attributes) is not attributes:
                    raise InputError(
                        f"{file.source}, line {file.line}: the sample {entity!r} is there twice. Keep one."
                    )
            elif table_start := re.fullmatch("!(sample|platform)_table_begin", name):
                end = f"!{table_start[1]}_table_end"
                if settings and table_start[1] == "sample":
                    if settings.platform is None:
                        _check_platforms(series, settings)
                    if _is_wanted(attributes, settings):
                        if table := file.table(end):
                            tables.add(entity, table)
                        continue
                elif settings:
                    if (table := file.table(end)) and (annotation := read_probe_annotation(table)) is not None:
                        annotations[entity] = annotation
                    continue
                for _ in file.chunks(b"!^", end):  # Skip a table that is not wanted.
                    pass
            elif name == "!series_supplementary_file":
                series.supplements.append(value)
            elif name.startswith("!sample_") and value:
                attributes.setdefault(name.removeprefix("!sample_"), []).append(value)
        if settings:
            _check_platforms(series, settings)
        if tables.lengths:
            series.values = _with_platform(series, tables.finish(), annotations)
    return series


def _with_platform(series: Series, values: Methylation, annotations: dict[str, pl.DataFrame]) -> Methylation:
    """Annotate the probes from their platform's table, and list the samples that have no values."""
    others = sorted(set(series.samples) - set(values.iids))
    values = replace(values, dropped=dropped_rows("sample", others, "no table of values on this platform"))
    annotation = annotations.get(_platform(series.samples.get(values.iids[0], {})))
    if annotation is None or find_probes(values.probes["probe"], annotation["probe"]).is_null().all():
        return values
    return values.annotated(annotation, series.source)
