"""Attaching phenotypes to a matrix: from the GEO series that it belongs to, or from a sample sheet."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.methylation import MEASURED, Methylation
from bayesgen_cli.io.id_tables import read_sample_table
from bayesgen_cli.io.methylation.geo import Series

_ARRAY_POSITION = re.compile(r"\d{9,}_R\d\dC\d\d")


def _normalised(label: str | None) -> str:
    """Normalise a label, since R turns punctuation in a column's name into dots and puts an X before a digit."""
    return re.sub(r"[\W_]+", ".", re.sub(r"^X(?=\d)", "", label or "")).strip(".").casefold()


def _fields(series: Series) -> Iterator[tuple[str, list[str | None]]]:
    """Yield each field of the series by which a supplementary file might name the samples."""
    phenotypes = series.phenotypes(series.samples)
    yield "accession", list(series.samples)
    yield from ((column.name, column.to_list()) for column in phenotypes)
    texts = (" ".join(text for texts in sample.values() for text in texts) for sample in series.samples.values())
    yield "array position", [match[0] if (match := _ARRAY_POSITION.search(text)) else None for text in texts]


def with_series(methylation: Methylation, series: Series) -> Methylation:
    """Attach a series' characteristics, matching columns to samples by the field that names most of them once."""
    matches = {}
    for name, labels in _fields(series):
        samples_by_label = defaultdict(list)
        for iid, label in zip(series.samples, labels, strict=True):
            samples_by_label[_normalised(label)].append(iid)
        candidates = [samples_by_label.get(_normalised(column) or "?", []) for column in methylation.iids]
        matched = [iids[0] for iids in candidates if iids]
        if all(len(iids) <= 1 for iids in candidates) and len(set(matched)) == len(matched):
            matches[name] = [iids[0] if iids else None for iids in candidates]
    counts = {name: sum(map(bool, iids)) for name, iids in matches.items()}
    best = [name for name, count in counts.items() if count == max(counts.values()) > 0]
    # A few numbered columns could equal a few ages by chance.
    if not best or 2 * counts[best[0]] < min(methylation.n_samples, len(series.samples)):
        raise InputError(
            f"{series.source}: no field names the columns of {methylation.name}, which are "
            f"{examples(methylation.iids)}. Give --pheno a table with those IDs."
        )
    if conflicting := [name for name in best if matches[name] != matches[best[0]]]:
        raise InputError(
            f"{series.source}: {best[0]!r} and {conflicting[0]!r} both name the columns of {methylation.name}, but in "
            "different ways. Give --pheno a table with those IDs."
        )
    iids = matches[best[0]]
    log.info(f"Matched {counts[best[0]]:,} samples to {series.source} by {best[0]}.")
    unmatched = dropped_rows("sample", sorted(set(series.samples) - set(iids)), f"in the series, with no {MEASURED}")
    phenotypes = series.phenotypes(iids).with_columns(geo_accession=pl.Series(iids, dtype=pl.String))
    return replace(methylation, phenotypes=phenotypes, dropped=pl.concat([methylation.dropped, unmatched]))


def with_sheet(methylation: Methylation, path: str | Path, id_column: str | None = None) -> Methylation:
    """Attach the columns of a sample sheet, matched by sample ID."""
    sheet = read_sample_table(path, methylation.samples, measured=MEASURED, id_column=id_column)
    if id_column is not None:
        sheet.table.require(id_column, "--id")
    columns = [sheet.match.take(sheet.table.cells[column]) for column in sheet.columns]
    kept = [column for column in methylation.phenotypes if column.name not in sheet.columns]
    unmatched = sheet.match.dropped(f"in the phenotype table, with no {MEASURED}", methylation.dropped)
    return replace(
        methylation, phenotypes=pl.DataFrame(columns + kept), dropped=pl.concat([methylation.dropped, unmatched])
    )
