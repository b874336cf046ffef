"""Reading fixed-width rows, such as the variants of a `.bed`, that lie end to end in a file."""

import os
import weakref
from collections.abc import Callable
from itertools import pairwise
from typing import IO

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_kernels.arrays import Bytes, Ints

Check = Callable[[int, Bytes], None]
"""A function of a byte offset from the first row and the bytes read there, which raises if they are damaged."""

# A read of scattered rows covers at most about this much of the file, which bounds its buffer.
_WINDOW_BYTES = 8 << 20
# Reading through a gap of this size costs about as much as one more system call.
_GAP_BYTES = 32 << 10


class RowFile:
    """Reads rows by number into fresh arrays. A memory map would count as resident, and crash on a truncated file."""

    def __init__(self, file: IO[bytes], offset: int, width: int, check: Check | None = None) -> None:
        self.name, self.offset, self.width, self.check = file.name, offset, width, check
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)

    def is_in(self, file: IO[bytes]) -> bool:
        """Say whether the rows lie in this open file."""
        return os.path.sameopenfile(self.descriptor, file.fileno())

    def __call__(self, index: Ints) -> Bytes:
        """Read these rows, with one system call for each run of rows that are near each other."""
        rows = np.empty((len(index), self.width), np.uint8)
        if not rows.size:
            return rows
        steps = np.diff(index)
        if (steps == 1).all():
            return self._fill(rows, int(index[0]))
        is_jump = (steps <= 0) | ((steps - 1) * self.width > _GAP_BYTES)
        cuts = np.flatnonzero(is_jump | (np.diff(index * self.width // _WINDOW_BYTES) != 0)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(index)]):
            first, span = int(index[start]), int(index[stop - 1] - index[start]) + 1
            if span == stop - start:
                self._fill(rows[start:stop], first)
            else:
                window = self._fill(np.empty((span, self.width), np.uint8), first)
                window.take(index[start:stop] - first, axis=0, out=rows[start:stop], mode="clip")
        return rows

    def _fill(self, rows: Bytes, first: int) -> Bytes:
        """Fill `rows` from the file, starting at row `first`, and verify their checksums if the file has any."""
        rest, offset = rows.reshape(-1).data, self.offset + first * self.width
        while rest:
            size = os.preadv(self.descriptor, [rest[: 1 << 30]], offset)
            if not size:
                raise InputError(f"{self.name}: the file was cut short while in use. Restore it and run again.")
            rest, offset = rest[size:], offset + size
        if self.check is not None:
            self.check(first * self.width, rows)
        return rows
