"""Our HDF5 store of genotypes. docs/genotypes.md gives its layout, which every later release must read."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.hdf5 import Format
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import SAMPLE_SCHEMA, VARIANT_SCHEMA, Genotypes
from bayesgen_cli.io.checksums import BlockChecker, BlockHasher, write_dataset
from bayesgen_cli.io.disk import RowFile
from bayesgen_cli.io.frames import read_frame, write_frame
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_kernels.arrays import row_bytes

STORE = Format("bayesgen genotypes", 2, "Make a genotype store with `bayesgen import`.")
_ENCODINGS = (b"calls", b"dosages")
_ALIGNMENT = 4096


class _WriteRecorder(io.RawIOBase):
    """A stand-in file that records HDF5's writes of its metadata. The space reserved for genotypes takes no memory."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.position = self.size = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        self.writes.append((self.position, data))
        self.position += len(data)
        self.size = max(self.size, self.position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        """Read back what has been written at the current position, with zeros where nothing has."""
        content = bytearray(len(buffer))
        for start, data in self.writes:
            first = max(start, self.position)
            last = min(start + len(data), self.position + len(content))
            if first < last:
                content[first - self.position : last - self.position] = data[first - start : last - start]
        memoryview(buffer)[:] = content
        self.position += len(content)
        return len(content)


def _create_store(recording: _WriteRecorder, shape: tuple[int, int]) -> tuple[h5py.File, int]:
    """Create an HDF5 file with space for genotypes of this shape, and return it with the byte at which they start.

    The genotypes are allocated before anything else, so that offset is the same for any shape.
    """
    # From version 1.8, HDF5 has checksums on its structure, so damage gives an error and not a crash.
    file = h5py.File(recording, "w", libver=("v108", "v108"), alignment_threshold=1, alignment_interval=_ALIGNMENT)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    rows = file.create_dataset("genotypes", shape, np.uint8, dcpl=layout, fill_time="never")
    return file, rows.id.get_offset()


def rows_offset() -> int:
    """Give the offset at which a store's rows begin, so that they can be written before their number is known."""
    file, offset = _create_store(_WriteRecorder(), (1, 1))
    file.close()
    return offset


def write_store(genotypes: Genotypes, file: IO[bytes], provenance: Mapping[str, Any], threads: int = 1) -> RowFile:
    """Write the genotypes to `file` as an HDF5 store, and return a reader of the stored rows, one for each variant.

    HDF5 cannot recover from a full disk, so it never touches `file`. The rows are written directly. HDF5 then builds
    the rest of the store in memory, and its writes are copied to `file`.

    If `genotypes` already reads its rows from `file`, in order, they are only checksummed.
    """
    shape = genotypes.n_variants, row_bytes(genotypes.n_samples, genotypes.dosages)
    offset, source = rows_offset(), genotypes.read_rows
    in_place = isinstance(source, RowFile) and source.is_in(file)
    hasher = BlockHasher()
    n_written = 0
    file.seek(offset)
    with progress("Writing variants") as update:
        for rows in map_in_order(source, genotypes.block_indices(), threads):
            if not in_place:
                file.write(rows.reshape(-1).data)
            hasher.update(rows)
            n_written += len(rows)
            update(n_written, genotypes.n_variants)
    file.truncate(offset + shape[0] * shape[1])

    recording = _WriteRecorder()
    store, actual_offset = _create_store(recording, shape)
    with store:
        if actual_offset != offset:
            raise RuntimeError(f"HDF5 put the genotypes at {actual_offset}, not {offset}")
        STORE.stamp(store)
        store["genotypes"].attrs.update(
            encoding=np.bytes_(_ENCODINGS[genotypes.dosages]), n_samples=genotypes.n_samples
        )
        hasher.attach_to(store["genotypes"])
        write_dataset(store, "provenance", np.frombuffer(json.dumps(provenance, default=str).encode(), np.uint8))
        for name in ("samples", "variants", "dropped"):
            write_frame(store, name, getattr(genotypes, name))
    for position, data in recording.writes:
        file.seek(position)
        file.write(data)
    file.truncate(recording.size)
    return RowFile(file, offset, shape[1])


def _read_samples(group: h5py.Group) -> pl.DataFrame:
    """Read a store's table of samples, with any further phenotype columns that its .fam file had."""
    more = [f"phenotype{number}" for number in range(2, 2 + len(group) - len(SAMPLE_SCHEMA))]
    schema = pl.Schema({**SAMPLE_SCHEMA, **dict.fromkeys(more, pl.String())})
    return read_frame(group, schema).with_columns(pl.exclude("fid", "iid").replace("", None))


def read(path: Path, _reading: Reading) -> Genotypes:
    """Open a store. Its record of what the import dropped stays in the file, and is no part of a later run."""
    with STORE.open(path) as store, path.open("rb") as file:
        try:
            samples = _read_samples(store["samples"])
            variants = read_frame(store["variants"], VARIANT_SCHEMA)
            rows = store["genotypes"]
            dosages = bool(_ENCODINGS.index(rows.attrs["encoding"]))
        except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
            raise OSError from error
        width, offset = row_bytes(samples.height, dosages), rows.id.get_offset()
        # `STORE.open` reports an OSError as a damaged file.
        if (rows.shape, rows.dtype, rows.attrs["n_samples"]) != ((variants.height, width), np.uint8, samples.height):
            raise OSError
        if offset is None:
            raise InputError(f"{path}: the store was chunked or compressed. Undo that with `h5repack -l CONTI`.")
        return Genotypes(samples, variants, dosages, RowFile(file, offset, width, BlockChecker(rows)), (path,))
