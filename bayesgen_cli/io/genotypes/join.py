"""Joining files that hold different variants of the same samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.samples import match_samples
from bayesgen_cli.io.genotypes.labels import drop_sites
from bayesgen_cli.io.genotypes.overlap import repeats_of_earlier_files
from bayesgen_kernels.arrays import Bytes, Ints, row_bytes


def _in_order_of(first: Genotypes, part: Genotypes) -> Genotypes:
    """Put a file's samples in the order of the first file's, and stop if they are not the same samples."""
    ids = part.samples.select("fid", "iid")
    if ids.equals(first.samples.select("fid", "iid")):
        return part
    match = match_samples(first.samples, ids, part.name)
    absent = first.samples["iid"].filter(~match.found)
    if absent.len() or match.unmatched.len():
        differences = [
            f"{what} {names.len():,} ({examples(names)})"
            for what, names in (("lacks", absent), ("adds", match.unmatched))
            if names.len()
        ]
        raise InputError(
            f"{part.name}: its samples differ from those of {first.name}: it {' and '.join(differences)}. "
            "Files are joined only if they hold the same samples: `bayesgen import` each with the same --keep list."
        )
    return part.take_samples(match.rows)


def join(parts: Sequence[Genotypes]) -> Genotypes:
    """Join files by variants, with samples in the first file's order. If any holds dosages, all are read as dosages."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    parts = [_in_order_of(first, part) for part in parts]
    dosages = any(part.dosages for part in parts)
    readers = [(part.read_rows, part.dosages) for part in parts]
    n_samples = first.n_samples
    starts = np.cumsum([0, *(part.n_variants for part in parts)])

    def read_part(k: int, index: Ints) -> Bytes:
        read, has_dosages = readers[k]
        if has_dosages == dosages:
            return read(index - starts[k])
        from bayesgen_kernels.genotypes.encode import calls_to_dosages

        return calls_to_dosages(read(index - starts[k]), n_samples)

    def read_rows(index: Ints) -> Bytes:
        file_of_row = np.searchsorted(starts, index, side="right") - 1
        present = np.flatnonzero(np.bincount(file_of_row)).tolist()
        if len(present) == 1:
            return read_part(present[0], index)
        rows = np.empty((len(index), row_bytes(n_samples, dosages)), np.uint8)
        for k in present:
            rows[file_of_row == k] = read_part(k, index[file_of_row == k])
        return rows

    joined = replace(
        first,
        variants=pl.concat([part.variants for part in parts], rechunk=True),
        dosages=dosages,
        read_rows=read_rows,
        sources=tuple(dict.fromkeys(source for part in parts for source in part.sources)),
        dropped=pl.concat(part.dropped for part in parts),
        multiallelic=tuple(sites for part in parts for sites in part.multiallelic),
    )
    # Imputed chunks overlap at their ends, and an array's variants are imputed too. None must count twice.
    files = np.repeat(np.arange(len(parts)), np.diff(starts))
    return drop_sites(joined, repeats_of_earlier_files(joined, files, parts), "already in an earlier file")
