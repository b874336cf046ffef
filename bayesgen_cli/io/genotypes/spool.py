"""The spool: a temporary file of genotypes, a row for each variant, decoded from a format with no random access.

Rows are stored as 2-bit calls. At the first fractional dosage, all are converted to a byte for each genotype.
"""

from types import TracebackType

import numpy as np

from bayesgen_cli.io.disk import RowFile
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_kernels.arrays import Bytes, row_bytes
from bayesgen_kernels.genotypes.encode import calls_to_dosages, dosages_to_calls

_BLOCK_GENOTYPES = 4 << 20


def block_rows(n_samples: int) -> int:
    """Give the number of rows in a block of about four million genotypes."""
    return max(1, _BLOCK_GENOTYPES // max(1, n_samples))


def compact(dosages: Bytes) -> tuple[Bytes, bool]:
    """Give rows of dosages in the smallest encoding that holds them, and whether that encoding is dosages."""
    calls = dosages_to_calls(dosages)
    return (dosages, True) if calls is None else (calls, False)


class Spool:
    """Collects decoded rows in a temporary file, or straight in the store that is being imported."""

    def __init__(self, n_samples: int, reading: Reading) -> None:
        self._temporary = reading.destination is None
        self._file, self._offset = reading.destination or (reading.temporary_file(), 0)
        self.n_samples, self.n_rows, self.dosages = n_samples, 0, False
        self._buffer = bytearray()

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, _kind: object, _error: object, _traceback: TracebackType | None) -> None:
        if self._temporary:
            self._file.close()

    def append(self, rows: Bytes, dosages: bool) -> None:
        """Add a block of rows, converting all earlier ones to dosages if these are the first that need it."""
        if dosages and not self.dosages:
            self._widen_written()
        self._write(calls_to_dosages(rows, self.n_samples) if self.dosages and not dosages else rows, self.n_rows)
        self.n_rows += len(rows)

    def append_rows(self, dosages: Bytes) -> None:
        """Buffer a few rows of dosages. This must not be mixed with `append`."""
        self._buffer += dosages.tobytes()
        if len(self._buffer) >= _BLOCK_GENOTYPES:
            self._flush_buffer()

    def _flush_buffer(self) -> None:
        """Append the rows that have been buffered, packed as calls if they have no fractional dosage."""
        buffered, self._buffer = self._buffer, bytearray()
        if buffered:
            self.append(*compact(np.frombuffer(buffered, np.uint8).reshape(-1, self.n_samples)))

    def reader(self) -> RowFile:
        """Give a reader of the rows, which outlives the spool. Call this before reading `dosages`, which it may set."""
        self._flush_buffer()
        self._file.flush()
        return RowFile(self._file, self._offset, row_bytes(self.n_samples, self.dosages))

    def _write(self, rows: Bytes, first: int) -> None:
        """Write `rows` into the file, starting at variant number `first`."""
        self._file.seek(self._offset + first * rows.shape[1])
        self._file.write(rows.reshape(-1).data)

    def _widen_written(self) -> None:
        """Convert the rows so far to dosages, from the end, so that none is overwritten before it is read."""
        read_calls, size = self.reader(), block_rows(self.n_samples)
        for first in reversed(range(0, self.n_rows, size)):
            calls = read_calls(np.arange(first, min(first + size, self.n_rows)))
            self._write(calls_to_dosages(calls, self.n_samples), first)
        self.dosages = True
