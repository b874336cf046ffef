"""Array types, and the two encodings of a row of genotypes.

A row is one variant, and counts its effect allele.

- Calls take 2 bits each, low bits first, as in a PLINK 1 `.bed`: codes 0, 1, 2, 3 are 2 copies, missing,
  1 copy and none. Bits past the last sample mean nothing.
- Dosages take a byte each: `DOSAGE_UNIT` per copy, or `MISSING_DOSAGE`.
"""

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Singles = NDArray[np.float32]
Floats = NDArray[np.float64]

DOSAGE_UNIT = 127
"""The stored value of one copy. It is the largest for which two copies fit in a byte beside the missing code."""
MISSING_DOSAGE = 255
_CACHE_LINE_BYTES = 64


def row_bytes(n_samples: int, dosages: bool) -> int:
    """Give the length in bytes of one variant's row, as dosages or as 2-bit calls."""
    return n_samples if dosages else (n_samples + 3) // 4


def read_only(rows: NDArray) -> NDArray:
    """Give a contiguous, read-only view, since numba would compile a kernel once for each kind of array."""
    view = np.ascontiguousarray(rows).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray:
    """Allocate zeros that start on a cache line, because a vector load across two lines costs double."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)
