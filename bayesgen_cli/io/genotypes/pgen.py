"""PLINK 2's `.pgen`, through pgenlib. Only the variants that are asked for are decoded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pgenlib
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.labels import drop_symbolic
from bayesgen_cli.io.genotypes.pgen_index import DosageRecords, read_index
from bayesgen_cli.io.genotypes.pvar import read_psam, read_pvar
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_kernels.arrays import Bytes, Ints, row_bytes

# Small enough to stay in the processor's cache between pgenlib's writing and our reading.
_BUFFER_BYTES = 1 << 19
_MAX_ALTS = 254


def _companion_file(path: Path, *suffixes: str) -> Path:
    """Find the companion file that has the first of these suffixes."""
    choices = [path.with_suffix(suffix) for suffix in suffixes]
    if not any(choice.is_file() for choice in choices):
        raise InputError(f"{choices[0]}: no such file. It belongs beside the genotypes, under the same prefix.")
    return next(choice for choice in choices if choice.is_file())


class _PgenRows:
    """Reads rows of calls or dosages on demand, with a row for each ALT."""

    def __init__(self, files: tuple[Path, Path, Path], n_samples: int, n_alts: Ints) -> None:
        self._files, self._n_samples, self._n_sites = files, n_samples, n_alts.size
        # Absolute, so that a later thread finds it from any working folder.
        self._name = os.fsencode(files[0].absolute())
        self._first_rows = np.append(0, np.cumsum(n_alts))
        self._offsets = np.append(0, np.cumsum(n_alts + 1)).astype(np.uintp) if (n_alts > 1).any() else None
        self._idle: list[pgenlib.PgenReader] = []
        with self._reader() as reader:
            index = read_index(files[0])
            # A file that was cut short is found now, whichever variants are asked for.
            reader.read(self._n_sites - 1, np.empty(n_samples, np.int8))
        self.dosages, self._records = index.dosages, None
        if index.dosages and index.types is not None and index.starts is not None:
            self._records = DosageRecords(files[0], index.types, index.starts)

    @contextmanager
    def _reader(self) -> Iterator[pgenlib.PgenReader]:
        """Lend a pgenlib reader that no other thread is using."""
        try:
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = pgenlib.PgenReader(self._name, self._n_samples, self._n_sites, None, self._offsets)
            yield reader
            self._idle.append(reader)
        except RuntimeError as error:
            pgen, pvar, psam = self._files
            raise InputError(
                f"{pgen}: it is damaged, or does not hold the {self._n_sites:,} variants of {pvar.name} and the "
                f"{self._n_samples:,} samples of {psam.name} ({_cause(error)}). Copy or export the three files again."
            ) from error

    def __call__(self, index: Ints) -> Bytes:
        from bayesgen_kernels.genotypes.encode import pack_counts, round_dosages

        rows = np.empty((len(index), row_bytes(self._n_samples, self.dosages)), np.uint8)
        sites = (np.searchsorted(self._first_rows, index, side="right") - 1).astype(np.uint32)
        alleles = index - self._first_rows[sites] + 1
        biallelic = (self._first_rows[sites + 1] - self._first_rows[sites] == 1).all()
        if rows.size and biallelic and self._records is not None and self._records.fill(sites.astype(np.int64), rows):
            return rows
        kind = np.dtype(np.float32 if self.dosages else np.int8)
        width = self._n_samples if self.dosages else 4 * rows.shape[1]
        size = max(1, _BUFFER_BYTES // (width * kind.itemsize))
        buffer = np.empty((min(size, len(index)), width), kind)
        with self._reader() as reader:
            read = reader.read_dosages_list if self.dosages else reader.read_list
            for allele in np.flatnonzero(np.bincount(alleles)):
                places = np.flatnonzero(alleles == allele)
                for start in range(0, places.size, size):
                    part = places[start : start + size]
                    # Left as it was, the padding would depend on what was read before.
                    buffer[:, self._n_samples :] = 0
                    read(sites[part], buffer, allele)
                    counts = buffer[: part.size]
                    rows[part] = round_dosages(counts) if self.dosages else pack_counts(counts.view(np.uint8))
        return rows


def read(path: Path, _reading: Reading) -> Genotypes:
    """Open a `.pgen` with its `.pvar` and `.psam`."""
    pvar, psam = _companion_file(path, ".pvar", ".pvar.zst", ".bim"), _companion_file(path, ".psam", ".fam")
    samples, variants = read_psam(psam), read_pvar(pvar)
    if not (samples.height and variants.height):
        raise InputError(
            f"{pvar if samples.height else psam}: it lists nothing below its header. Export the set again."
        )
    n_alts = variants["effect_allele"].str.count_matches(",", literal=True).to_numpy().astype(np.int64) + 1
    max_alts = n_alts.max()
    if max_alts > _MAX_ALTS:
        raise InputError(
            f"{pvar}: a site has {max_alts:,} ALT alleles, and a .pgen holds {_MAX_ALTS}. Export it again."
        )
    if max_alts > 1:
        variants = variants.with_columns(pl.col("effect_allele").str.split(",")).explode("effect_allele")
    rows = _PgenRows((path, pvar, psam), samples.height, n_alts)
    return drop_symbolic(Genotypes(samples, variants, rows.dosages, rows, (path, pvar, psam)))


def _cause(error: Exception) -> str:
    """Extract the message of an error from pgenlib, on one line."""
    text = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    return " ".join(text.split()).removeprefix("Error: ").rstrip(".")
