"""Any methylation file as `Methylation`, and reference panels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesgen_cli.base.errors import InputError, SettingError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.methylation import Methylation, ReferencePanel
from bayesgen_cli.io.methylation import geo
from bayesgen_cli.io.methylation.annotation import read_annotation
from bayesgen_cli.io.methylation.kinds import HEAD_BYTES, kind_of_head
from bayesgen_cli.io.methylation.matrix import open_matrix, read_matrix
from bayesgen_cli.io.methylation.sections import Sections
from bayesgen_cli.io.methylation.sheets import with_series
from bayesgen_cli.io.methylation.values import MethylationSettings
from bayesgen_cli.io.stream import look_ahead, open_inflated
from bayesgen_cli.io.text import as_text

_GEO_READERS = {"series": geo.read_series_matrix, "soft": geo.read_soft}


def _read_values(path: Path, settings: MethylationSettings) -> Methylation:
    """Read methylation values from a GEO file, a plain matrix or a store, which are told apart by their first bytes."""
    source = source_name(path)
    with open_inflated(path) as raw:
        head, stream = look_ahead(raw, HEAD_BYTES)
        if (kind := kind_of_head(head)) in _GEO_READERS:
            return _GEO_READERS[kind](Sections(stream, source), settings).require_values()
        if kind == "matrix":
            if settings.platform:
                raise SettingError(f"--platform is for GEO's own files, and {source} is a plain matrix. Leave it out.")
            with as_text(stream, source) as text:
                return read_matrix(open_matrix(text, source), settings)
    from bayesgen_cli.io.methylation.store import read_store

    if not path.is_file():
        raise InputError(f"{source}: a store cannot be read from a pipe. Give its file name.")
    stored = read_store(path)
    if replace(settings, scale="auto") != MethylationSettings() or settings.scale not in ("auto", stored.scale):
        raise SettingError(f"--scale, --detection-p and --platform were settled as {source} was made. Leave them out.")
    return stored


def _read_series(path: str | Path) -> geo.Series:
    """Read only the samples' descriptions from a GEO file."""
    with open_inflated(Path(path)) as raw:
        head, stream = look_ahead(raw, HEAD_BYTES)
        if (reader := _GEO_READERS.get(kind_of_head(head))) is None:
            raise InputError(f"{source_name(path)}: this is not a GEO series matrix or SOFT file. Give one.")
        return reader(Sections(stream, source_name(path)), None)


def read_methylation(
    path: str | Path,
    settings: MethylationSettings | None = None,
    *,
    series: str | Path | None = None,
    annotation: str | Path | None = None,
) -> Methylation:
    """Read a GEO series matrix or SOFT file, a plain matrix of probes by samples, or a bayesgen store.

    `series` is the GEO file that describes the samples of a plain matrix, and `annotation` a table of the probes'
    positions and genes.
    """
    # The small files first, so that a fault in one is found at once.
    described = None if series is None else _read_series(series)
    places = None if annotation is None else read_annotation(annotation)
    data = _read_values(Path(path), settings or MethylationSettings())
    scale = "Beta" if data.scale == "beta" else "M"
    log.info(f"{scale} values at {data.n_probes:,} probes in {data.n_samples:,} samples, from {data.name}.")
    if described is not None:
        data = with_series(data, described)
    if places is not None:
        data = data.annotated(places, source_name(str(annotation)))
        placed = data.probes.select("chrom", "pos", "gene").count().max_horizontal().item()
        log.info(f"The annotation has a position or a gene for {placed:,} of them.")
    return replace(data, sources=tuple(Path(name) for name in (path, series, annotation) if name))


def read_reference(path: str | Path) -> ReferencePanel:
    """Read a reference panel: probes by cell types, with each type's mean as a beta or an M value."""
    data = _read_values(Path(path), MethylationSettings()).on_scale("beta")
    if data.n_samples < 2 or "iid" in data.iids.str.to_lowercase():
        raise InputError(f"{data.name}: a panel has a column for each of two or more cell types. Give one like that.")
    data = data.drop_probes(np.isnan(data.to_array().sum(axis=1)), "a cell type has no value", "--reference")
    dropped = data.dropped.with_columns(kind="reference " + data.dropped["kind"])
    return ReferencePanel(data.name, data.probes["probe"], tuple(data.iids), data.to_array(), dropped)
