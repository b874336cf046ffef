"""Checksums of the datasets in a store, verified as the data are read.

HDF5 has checksums on its own structure, but not on contiguous data, where a stretch of zeros from a failed copy would
pass for genotypes or correlations. So each dataset has the attribute `checksums`: the XXH3-64 of every 128 KiB of its
bytes. A reader that needs a few rows then verifies only the blocks around them.
"""

import os
import weakref
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from bayesgen_cli.base.errors import InputError

BLOCK_BYTES = 128 << 10
_FIRST_VERSION_WITH_CHECKSUMS = 2


def _bytes_of(values: NDArray[Any]) -> memoryview:
    """View an array as its raw bytes."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


class BlockHasher:
    """Computes a dataset's checksums from its values, which it takes in order, in pieces of any size."""

    def __init__(self) -> None:
        self._digests: list[int] = []
        self._block, self._filled = xxh3_64(), 0

    def update(self, values: NDArray[Any]) -> None:
        """Take the next values."""
        rest = _bytes_of(values)
        while rest:
            room = BLOCK_BYTES - self._filled
            piece, rest = rest[:room], rest[room:]
            self._block.update(piece)
            self._filled = (self._filled + len(piece)) % BLOCK_BYTES
            if not self._filled:
                self._digests.append(self._block.intdigest())
                self._block.reset()

    def digests(self) -> NDArray[np.uint64]:
        """Give the checksum of each block so far, including a last partial one."""
        partial = [self._block.intdigest()] if self._filled else []
        return np.array(self._digests + partial, np.uint64)

    def attach_to(self, dataset: h5py.Dataset) -> None:
        """Store the checksums as the dataset's attribute."""
        dataset.attrs["checksums"] = self.digests()


def _hashed(values: NDArray[Any]) -> BlockHasher:
    """Hash an array's bytes, block by block."""
    hasher = BlockHasher()
    hasher.update(values)
    return hasher


def has_checksums(dataset: h5py.Dataset) -> bool:
    """Say whether a dataset has checksums, or is of a format version that must have them."""
    attributes = dataset.file.attrs
    return bool(attributes["format_version"] >= _FIRST_VERSION_WITH_CHECKSUMS) or "checksums" in dataset.attrs


def damage_error(path: str | Path, name: str) -> InputError:
    """Make the error for a store whose dataset `name` fails its checksum."""
    return InputError(
        f"{path}: the store is damaged in {name}, as after a failed copy or a fault of the disk. "
        "Restore it from a good copy, or make it again."
    )


def write_dataset(group: h5py.Group, name: str, values: ArrayLike) -> None:
    """Store an array with its checksums."""
    array = np.asarray(values)
    _hashed(array).attach_to(group.create_dataset(name, data=array))


def read_dataset(dataset: h5py.Dataset) -> NDArray[Any]:
    """Read a whole dataset, and verify it."""
    values = dataset[()]
    if has_checksums(dataset) and not np.array_equal(_hashed(values).digests(), dataset.attrs["checksums"]):
        raise damage_error(dataset.file.filename, dataset.name)
    return values


class BlockChecker:
    """Verifies a large contiguous dataset that is read in parts, directly from its file. Each block is checked once."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        """Read the dataset's checksums, and open its file. An older store has none, so its blocks count as checked."""
        self._path, self._name = dataset.file.filename, dataset.name
        self._offset, self._size = dataset.id.get_offset(), dataset.nbytes
        n_blocks = -(-self._size // BLOCK_BYTES)
        self._unchecked = np.full(n_blocks, has_checksums(dataset))
        self._digests = dataset.attrs["checksums"] if has_checksums(dataset) else np.zeros(n_blocks, np.uint64)
        if self._digests.shape != (n_blocks,):
            raise damage_error(self._path, self._name)
        self._descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __call__(self, start: int, values: NDArray[Any]) -> None:
        """Verify `values`, which were read from byte `start` of the dataset."""
        data = _bytes_of(values)
        stop = start + len(data)
        first_block, end_block = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        for block in (first_block + np.flatnonzero(self._unchecked[first_block:end_block])).tolist():
            begin = block * BLOCK_BYTES
            end = min((block + 1) * BLOCK_BYTES, self._size)
            if start <= begin and end <= stop:
                digest = xxh3_64_intdigest(data[begin - start : end - start])
            else:  # The caller read only part of this block.
                digest = xxh3_64_intdigest(os.pread(self._descriptor, end - begin, self._offset + begin))
            if digest != int(self._digests[block]):
                raise damage_error(self._path, f"{self._name}, near byte {self._offset + begin:,}")
            self._unchecked[block] = False
