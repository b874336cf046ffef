"""The types and places of a `.pgen`'s records, which pgenlib does not expose, and a quicker reading of its dosages.

pgenlib gives a float for every sample, which takes longer than testing the variant does. So a compiled kernel decodes
biallelic dosages straight to bytes. pgenlib reads all else, and any record that the kernel refuses.
"""

import os
import struct
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesgen_kernels.arrays import Bytes, Ints

# The storage mode, the counts of variants and samples, and the header's layout (PGEN specification, 2.2).
_HEADER = struct.Struct("<2xBIIB")
_FIXED_WIDTH_DOSAGES = (3, 4)
_VARIABLE_WIDTH = 0x10
_SEPARATE_INDEX = 0x20
_VARIANTS_PER_BLOCK = 1 << 16
_DOSAGE_BITS = 0x60
_GAP_BYTES = 64 << 10
"""Records that are further apart than this are read by separate system calls."""
_WINDOW_BYTES = 1 << 20
"""One read covers about this much of the file, so that it is still in the cache when it is decoded."""


@dataclass(frozen=True)
class PgenIndex:
    """What a `.pgen`'s header says of its records."""

    dosages: bool
    """Whether any record has dosages."""
    types: Bytes | None = None
    starts: Ints | None = None
    """Each record's offset, and then the last one's end. Both arrays are None unless the records vary in length."""


def read_index(path: Path) -> PgenIndex:
    """Read the header of a file that pgenlib has accepted."""
    with path.open("rb") as file:
        mode, n_variants, _, layout = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if mode & 0xF0 == _SEPARATE_INDEX:
            return PgenIndex(read_index(Path(f"{path}.pgi")).dosages)
        if mode < _VARIABLE_WIDTH:
            return PgenIndex(mode in _FIXED_WIDTH_DOSAGES)
        if layout & 12 != 4:  # Types of 4 bits or fewer have no room for phase or dosage.
            return PgenIndex(False)
        blocks = range(0, n_variants, _VARIANTS_PER_BLOCK)
        # After a block's record types come each record's length, allele count and "provisional REF" flag.
        length_bytes, count_bytes, flag_bits = 1 + (layout & 3), layout >> 4 & 3, layout >> 6 == 3
        types, lengths = [], [np.frombuffer(file.read(8 * len(blocks)), "<i8")[:1]]
        for first in blocks:
            size = min(_VARIANTS_PER_BLOCK, n_variants - first)
            types.append(np.frombuffer(file.read(size), np.uint8))
            digits = np.frombuffer(file.read(size * length_bytes), np.uint8).reshape(size, length_bytes)
            lengths.append(digits @ 256 ** np.arange(length_bytes))
            file.seek(size * count_bytes + size * flag_bits // 8, os.SEEK_CUR)
    every_type = np.concatenate(types)
    return PgenIndex(bool((every_type & _DOSAGE_BITS).any()), every_type, np.cumsum(np.concatenate(lengths)))


class DosageRecords:
    """Reads the dosages of biallelic records, given every record's type and start."""

    def __init__(self, path: Path, types: Bytes, starts: Ints) -> None:
        from bayesgen_kernels.genotypes.pgen_records import COMPRESSION_BITS, FROM_BASE, FROM_INVERTED_BASE

        self._types, self._starts = types, starts
        is_base = ~np.isin(types & COMPRESSION_BITS, (FROM_BASE, FROM_INVERTED_BASE))
        self._bases = np.maximum.accumulate(np.arange(types.size) * is_base)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def fill(self, records: Ints, out: Bytes) -> bool:
        """Fill a row of `out` for each record, and tell whether the kernel could take them all."""
        from bayesgen_kernels.genotypes.pgen_records import MULTIALLELIC_BIT, SPARE_BYTES, decode_records

        if (self._types[records] & MULTIALLELIC_BIT).any():
            return False
        bases, starts = self._bases[records], self._starts
        apart = (np.diff(records) < 0) | (starts[bases[1:]] - starts[records[:-1] + 1] > _GAP_BYTES)
        cuts = np.flatnonzero(apart | (np.diff(starts[records] // _WINDOW_BYTES) != 0)) + 1
        for begin, end in zip([0, *cuts], [*cuts, records.size], strict=True):
            first, stop = bases[begin], records[end - 1] + 1
            offsets = starts[first : stop + 1] - starts[first]
            data = np.empty(offsets[-1] + SPARE_BYTES, np.uint8)
            run = records[begin:end] - first, bases[begin:end] - first, out[begin:end]
            is_whole = os.preadv(self._descriptor, [data.data], starts[first]) >= offsets[-1]
            if not (is_whole and decode_records(data, offsets, self._types[first:stop], *run)):
                return False
        return True
