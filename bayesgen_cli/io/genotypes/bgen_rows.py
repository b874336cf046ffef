"""Decoding a BGEN's variants on demand, from their places in the file.

A compiled kernel takes the usual variant: biallelic and diploid, with probabilities of 8 or 16 bits. The bgen library
takes all others. It reads only whole files, so those variants are first copied into a small one.
"""

import logging
import os
import struct
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from bgen import BgenReader, BgenVar

from bayesgen_cli.base.errors import InputError
from bayesgen_kernels.arrays import Bytes, Ints, Singles
from bayesgen_kernels.genotypes.bgen_probabilities import decode_usual
from bayesgen_kernels.genotypes.encode import genotype_copies, round_dosages

# The offset of the first variant, the header's length, the counts of variants and samples, the magic, and the flags.
_HEADER = struct.Struct("<IIII4sI")
_COMPRESSION_BITS, _LAYOUT_BITS = 0x03, 0x3C
_SECOND_LAYOUT = 2 << 2
_MAX_BYTES_PER_SAMPLE = 5
"""A usual variant has at most a byte of ploidy and two probabilities of 16 bits for each sample."""


class _RaisingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Turn a message that the BGEN library logs into an exception."""
        if record.name == "root":
            raise ValueError(record.getMessage())


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Raise one error for malformed data, some of which the library only reports to the root logger."""
    handler = _RaisingHandler(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    except (ValueError, IndexError, RuntimeError, struct.error) as error:
        raise InputError(f"{path}: the BGEN is truncated or damaged ({error}). Copy or make it again.") from error
    finally:
        logging.root.removeHandler(handler)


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


def _decompressor(compression: int) -> tuple[Callable[[memoryview, int], bytes | bytearray], type[Exception]]:
    """Give the function that inflates a block to a known size, and its error. The header's code 1 is zlib."""
    if compression == 1:
        from deflate import DeflateError, zlib_decompress

        return zlib_decompress, DeflateError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return lambda block, _: zstd.decompress(block), zstd.ZstdError


def _skip_text(record: memoryview, at: int, width: int) -> int:
    """Step over a string whose length, of `width` bytes, is at `at`."""
    return at + width + int.from_bytes(record[at : at + width], "little")


class BgenRows:
    """Reads rows of dosages. `places` has the start and end of each row's variant, and which ALT the row counts."""

    def __init__(self, path: Path, places: Ints) -> None:
        self._path, self._places = path, places
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        _, length, _, self._n_samples, _, _ = _HEADER.unpack(os.pread(self._descriptor, _HEADER.size, 0))
        # The flags end the header, whose length does not count the first four bytes.
        self._flags = os.pread(self._descriptor, 1, length)[0] & (_COMPRESSION_BITS | _LAYOUT_BITS)
        self._inflate, self._inflate_error = _decompressor(self._flags & _COMPRESSION_BITS)

    def _decode_usual(self, record: memoryview, out: Bytes) -> bool:
        """Fill `out` with a variant's dosages, or give False if it is not of the usual kind."""
        if self._flags & _LAYOUT_BITS != _SECOND_LAYOUT:
            return False
        # The ID, the rsID and the chromosome are followed by the position and the number of alleles.
        at = _skip_text(record, _skip_text(record, _skip_text(record, 0, 2), 2), 2) + 4
        if record[at : at + 2] != b"\2\0":
            return False
        block: memoryview | bytes | bytearray = record[_skip_text(record, _skip_text(record, at + 2, 4), 4) + 4 :]
        if self._flags & _COMPRESSION_BITS:
            if (size := int.from_bytes(block[:4], "little")) > 10 + _MAX_BYTES_PER_SAMPLE * out.size:
                return False
            try:
                block = self._inflate(memoryview(block)[4:], size)
            except self._inflate_error as error:
                raise ValueError(error) from error
        return decode_usual(np.frombuffer(memoryview(block).toreadonly(), np.uint8), out)

    def _decode_others(self, records: Sequence[bytes]) -> Iterator[Bytes]:
        """Give each variant's dosages, as the alleles after the first by samples."""
        length = _HEADER.size - 4
        with tempfile.NamedTemporaryFile(suffix=".bgen") as copy:
            copy.writelines(
                [_HEADER.pack(length, length, len(records), self._n_samples, b"bgen", self._flags), *records]
            )
            copy.flush()
            with BgenReader(copy.name, delay_parsing=True) as file:
                yield from [round_dosages(_counts(variant, len(variant.alleles), self._path)) for variant in file]

    def __call__(self, index: Ints) -> Bytes:
        rows = np.empty((len(index), self._n_samples), np.uint8)
        others: dict[int, tuple[bytes, list[tuple[int, int]]]] = {}
        """By its first byte, each other variant's record, with the rows that it fills and their alleles."""
        with damage_reported(self._path):
            for row, (start, stop, allele) in enumerate(self._places[index].tolist()):
                if start not in others:
                    record = os.pread(self._descriptor, stop - start, start)
                    if self._decode_usual(memoryview(record), rows[row]):
                        continue
                    others[start] = record, []
                others[start][1].append((row, allele))
            if others:
                decoded = self._decode_others([record for record, _ in others.values()])
                for (_, wanted), dosages in zip(others.values(), decoded, strict=True):
                    for row, allele in wanted:
                        rows[row] = dosages[allele]
        return rows
