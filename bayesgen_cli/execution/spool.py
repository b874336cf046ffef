"""Arrays that wait in a temporary file until they are needed, so that combining a long run takes little memory."""

import io
import math
import tempfile
import weakref
from dataclasses import dataclass
from threading import Lock

import numpy as np

IN_MEMORY_BYTES = 64 << 20
"""A spool stays in memory up to this size, so small runs never touch the disk."""


class Spool:
    """A nameless file in `$TMPDIR` to which arrays are appended. It is deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115  It is closed with the spool.
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def save(self, array: np.ndarray) -> "SpooledArray":
        """Append an array of numbers, and give the handle that reads it back."""
        with self._lock:
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
        return SpooledArray(self, offset, array.shape, array.dtype)

    def read_into(self, array: np.ndarray, offset: int) -> None:
        """Fill a contiguous array with the bytes that start at `offset`."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data)


@dataclass(frozen=True)
class SpooledArray:
    """The place of an array in a spool."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, row: int) -> "SpooledArray":
        """Give the place of one row, which can be read without the others."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return SpooledArray(self.spool, self.offset + row * row_bytes, self.shape[1:], self.dtype)

    def read(self) -> np.ndarray:
        """Read a new copy of the array."""
        array = np.empty(self.shape, self.dtype)
        self.spool.read_into(array, self.offset)
        return array
