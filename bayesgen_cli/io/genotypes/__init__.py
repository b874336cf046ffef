"""Genotype files of every format, as `Genotypes`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.formats import read_file
from bayesgen_cli.io.genotypes.join import join
from bayesgen_cli.io.genotypes.labels import with_unique_ids
from bayesgen_cli.io.genotypes.locate import locate
from bayesgen_cli.io.genotypes.plink import write_plink
from bayesgen_cli.io.genotypes.reading import Reading, ReadSettings
from bayesgen_cli.io.patterns import Names
from bayesgen_cli.io.stores import check_store, staged_store

__all__ = ["ReadSettings", "import_genotypes", "read_genotypes", "write_plink"]

# One thread reads and writes for all, and more than these would only wait for it while holding buffers.
_MAX_THREADS = 8


def _read(files: list[Path], reading: Reading, formats_read: set[str] | None = None) -> Genotypes:
    """Read and join the files, and make the variant IDs unique."""
    formats, parts = zip(*(read_file(file, reading) for file in files), strict=True)
    if formats_read is None:
        reading.settings.refuse_unused(set(formats))
    else:
        formats_read.update(formats)
    for part in parts:
        if not part.n_variants:
            reasons = "".join(f" ({reason})" for reason in part.dropped["reason"].unique(maintain_order=True))
            raise InputError(f"{part.name}: there are no usable variants{reasons}. Check the step that made it.")
    if len(parts) > 1:
        log.info(f"Joining {len(parts)} files, from {parts[0].name} to {parts[-1].name}.")
    return with_unique_ids(join(parts))


def read_genotypes(
    paths: Names,
    *,
    threads: int = 1,
    settings: ReadSettings | None = None,
    regions: Sequence[str] = (),
    in_place: bool = False,
    formats: set[str] | None = None,
) -> Genotypes:
    """Open genotypes in PLINK 1 or 2, BGEN, VCF, BCF, a marker table or a bayesgen store.

    `paths` is one file, or several with the same samples; each may be a PLINK prefix, a pattern or `-`. Formats with
    random access are read in place, and the others are first decoded to a temporary file. `in_place` counts
    BGEN among the former. Variants outside any `regions` may be left out, so that an index can spare their decoding.

    A caller that reads other genotypes with the same `settings` gives `formats`, which gains those that were read,
    and then refuses any unused setting itself.
    """
    reading = Reading(settings or ReadSettings(), min(threads, _MAX_THREADS), regions=regions, in_place=in_place)
    return _read(locate(paths), reading, formats)


def import_genotypes(
    paths: Names | Genotypes,
    out: str | Path,
    *,
    threads: int = 1,
    settings: ReadSettings | None = None,
    select: Callable[[Genotypes], Genotypes] = lambda genotypes: genotypes,
    other_inputs: Sequence[str | Path] = (),
    record: Mapping[str, Any] | None = None,
) -> Genotypes:
    """Convert genotypes to an HDF5 store at `out`, list what was dropped beside it, and give what was stored.

    `select` filters, and must keep the variants in their order. `record` goes into the store's provenance.
    """
    from bayesgen_cli.io.genotypes.store import STORE, rows_offset, write_store

    files = [] if isinstance(paths, Genotypes) else locate(paths)
    target = Path(out)
    settings = settings or ReadSettings()
    threads = min(threads, _MAX_THREADS)
    check_store(STORE, target, [*(paths.sources if isinstance(paths, Genotypes) else files), *other_inputs])
    with staged_store(target) as (staged, tables), staged.open("w+b") as file:
        # A single file is decoded straight into the store. Filtering then moves the kept rows up, in place.
        destination = (file, rows_offset()) if len(files) == 1 else None
        reading = Reading(settings, threads, target.parent, destination)
        genotypes = select(paths if isinstance(paths, Genotypes) else _read(files, reading))
        inputs = [
            {"path": path, "bytes": path.stat().st_size if path.is_file() else None} for path in genotypes.sources
        ]
        provenance = {"inputs": inputs, "settings": asdict(settings), **(record or {})}
        read_rows = write_store(genotypes, file, provenance, threads)
        tables["dropped"] = genotypes.dropped
    return replace(genotypes, read_rows=read_rows, sources=(target,), multiallelic=())
