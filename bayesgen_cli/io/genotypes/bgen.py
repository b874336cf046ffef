"""BGEN 1.1 to 1.3, through the bgen library. Every allele but the first is counted, each in a row of its own."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from bgen import BgenReader, BgenVar

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.columns import read_lines, split_columns
from bayesgen_cli.io.genotypes.labels import Site, drop_symbolic, sample_table, site_table
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.genotypes.spool import Spool
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.genotypes.encode import genotype_copies, round_dosages


class _RaisingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Turn a message that the BGEN library logs into an exception."""
        if record.name == "root":
            raise ValueError(record.getMessage())


@contextmanager
def _warnings_as_errors() -> Iterator[None]:
    """Raise a ValueError for malformed data, which the library only reports to the root logger."""
    handler = _RaisingHandler(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _read_sample_file(path: Path) -> pl.DataFrame:
    """Read an Oxford `.sample` file: names, types, then samples. Older ones have two ID columns."""
    lines = read_lines(path)
    if lines.height < 2 or lines["text"][1].split()[0] != "0":
        raise InputError(f"{path}: line 2 of a .sample file gives the columns' types, and starts with 0. Restore it.")
    names = [name.lower() for name in lines["text"][0].split()]
    table = split_columns(lines[2:], [f"column{k + 1}" for k in range(len(names))], path)[:, 1:]
    columns = {"sex": table[:, names.index("sex")]} if "sex" in names else {}
    if names[1:2] == ["id_2"]:
        return sample_table(table[:, 1], fid=table[:, 0], **columns)
    return sample_table(table[:, 0], **columns)


def _samples(file: BgenReader, path: Path, sample_path: Path | None) -> pl.DataFrame:
    """Take the sample IDs from the `.sample` file or else the BGEN, and stop if the two conflict."""
    embedded_ids = file.samples if file.header.has_sample_ids else None
    if sample_path is None:
        if embedded_ids is None:
            raise InputError(
                f"{path}: it holds no sample IDs, and there is no {path.stem}.sample. Name one with --bgen-sample."
            )
        return sample_table(embedded_ids)
    samples = _read_sample_file(sample_path)
    if samples.height != file.header.nsamples:
        raise InputError(
            f"{sample_path}: {samples.height:,} samples where {path.name} has {file.header.nsamples:,}. "
            "Name the right file with --bgen-sample."
        )
    listed = samples["iid"].to_list()
    if embedded_ids and embedded_ids != listed and sorted(embedded_ids) == sorted(listed):
        raise InputError(
            f"{sample_path}: it lists the samples of {path.name} in another order than that file does. "
            "Remove it to use the BGEN's own IDs, or name the right one with --bgen-sample."
        )
    return samples


def _counts(variant: BgenVar, n_alleles: int, path: Path) -> Singles:
    """Give expected counts, as the alleles after the first by samples. A haploid's are doubled."""
    ploidy = variant.ploidy
    all_diploid = not ploidy.tobytes().strip(b"\2")
    if n_alleles == 2 and all_diploid:
        return variant.alt_dosage[None]
    if (max_ploidy := ploidy.max()) > 2:
        raise InputError(
            f"{path}, variant {variant.rsid} ({variant.chrom}:{variant.pos}): a sample is polyploid, and only "
            "diploids and haploids are read. Scale the counts to dosages from 0 to 2, in a marker table."
        )
    probabilities = variant.probabilities
    counts = np.full((ploidy.size, n_alleles), np.nan, np.float32)
    if max_ploidy:
        counts[ploidy == 1] = 2 * probabilities[ploidy == 1, :n_alleles]
    if max_ploidy == 2:
        diploid = probabilities[ploidy == 2]
        by_allele = np.tile(np.eye(n_alleles), (2, 1)) if variant.is_phased else genotype_copies(n_alleles)
        counts[ploidy == 2] = diploid @ by_allele
    return np.ascontiguousarray(counts.T[1:])


def _decode(file: BgenReader, path: Path, spool: Spool, update: Callable[[float, float], None]) -> Iterator[Site]:
    """Append each variant's rows to `spool`, and yield the labels of each row."""
    for number, variant in enumerate(file):
        if number % 100 == 0:
            update(number, file.header.nvariants)
        first, *others = variant.alleles
        name = variant.varid if (rsid := variant.rsid) in ("", ".") else rsid
        spool.append_rows(round_dosages(_counts(variant, 1 + len(others), path)))
        for allele in others:
            yield name, variant.chrom or "0", variant.pos, allele, first


def read(path: Path, reading: Reading) -> Genotypes:
    """Decode a BGEN into a spool, which is a temporary file of rows that can be read in any order."""
    companion = path.with_suffix(".sample")
    if reading.settings.bgen_sample:
        sample_path: Path | None = Path(reading.settings.bgen_sample)
    else:
        sample_path = companion if companion.is_file() else None
    path.open("rb").close()  # A forbidden file gets the system's own message.
    try:
        with _warnings_as_errors(), BgenReader(str(path.absolute()), delay_parsing=True) as file:
            samples = _samples(file, path, sample_path)
            with Spool(samples.height, reading) as spool, progress(f"Reading {path.name}") as update:
                variants = site_table(_decode(file, path, spool, update))
                read_rows = spool.reader()
    except (ValueError, IndexError, RuntimeError) as error:
        raise InputError(f"{path}: the BGEN is truncated or damaged ({error}). Copy or make it again.") from error
    sources = (path, sample_path) if sample_path else (path,)
    return drop_symbolic(Genotypes(samples, variants, spool.dosages, read_rows, sources))
