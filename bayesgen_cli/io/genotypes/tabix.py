"""Reading only some regions of a bgzipped VCF or a BCF, through its `.tbi` or `.csi` index.

An index divides each chromosome into nested *bins*, and lists for each the *chunks* of the file that hold its records.
A chunk runs between two *virtual offsets*, each of which is a compressed block's offset times 65,536 plus an offset
within that block. Records are sorted by position, so a region lies after every chunk of a bin that ends before it, and
before every chunk of a bin that starts after it.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.filters import ANY_POSITION, region_spans
from bayesgen_cli.io.stream import bgzf_range, open_inflated
from bayesgen_kernels.arrays import Ints

_TBI_SHIFT, _TBI_DEPTH = 14, 5
_NAMES_AT = 24
"""The length of the chromosomes' names follows this many bytes that describe the text's columns."""


@dataclass(frozen=True)
class _Chromosome:
    """For each bin, the first and last positions that it covers, and the start and end of its chunks."""

    bins: Ints

    def offsets(self, first: int, last: int) -> tuple[int, int]:
        """Give virtual offsets between which lie all the records that start from `first` to `last`."""
        firsts, lasts, starts, ends = self.bins.T
        return int(ends[lasts < first].max(initial=starts.min())), int(starts[firsts > last].min(initial=ends.max()))


class _Cursor:
    """Reads little-endian numbers in turn."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, layout: str) -> tuple:
        values = struct.unpack_from(f"<{layout}", self.data, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return values


def _read_bins(cursor: _Cursor, is_csi: bool, shift: int, depth: int) -> Ints:
    """Read one chromosome's part of an index."""
    bins = []
    for _ in range(*cursor.take("i")):
        number, n_chunks = cursor.take("I8xi" if is_csi else "Ii")
        chunks = cursor.take(f"{2 * n_chunks}q")
        # Level k has 8^k bins. One past the deepest level holds counts, and not chunks.
        if (level := ((7 * number + 1).bit_length() - 1) // 3) <= depth and chunks:
            size = 1 << shift + 3 * (depth - level)
            first = (number - (8**level - 1) // 7) * size + 1
            bins.append((first, first + size - 1, min(chunks), max(chunks)))
    if not is_csi:
        cursor.take(f"{8 * cursor.take('i')[0]}x")
    return np.array(bins, np.int64).reshape(-1, 4)


def _read_index(path: Path) -> tuple[list[str], dict[int, _Chromosome]]:
    """Give an index's chromosomes by number, and their names, which a BCF's index leaves to the header."""
    with open_inflated(path) as stream:
        cursor = _Cursor(stream.read())
    magic, *numbers = cursor.take("4siii" if cursor.data.startswith(b"CSI") else "4si")
    if is_csi := magic == b"CSI\1":
        shift, depth, n_described = numbers
        [described], [n_chromosomes] = cursor.take(f"{n_described}s"), cursor.take("i")
        names = described[_NAMES_AT + 4 :]
    elif magic == b"TBI\1":
        shift, depth, [n_chromosomes] = _TBI_SHIFT, _TBI_DEPTH, numbers
        [names] = cursor.take(f"{cursor.take(f'{_NAMES_AT}xi')[0]}s")
    else:
        raise ValueError
    bins = (_read_bins(cursor, is_csi, shift, depth) for _ in range(n_chromosomes))
    return names.decode().split("\0")[:-1], {k: _Chromosome(each) for k, each in enumerate(bins) if each.size}


def _ranges(chromosomes: dict[str, _Chromosome], regions: Sequence[str]) -> list[tuple[int, int]]:
    """List the parts of the file to read, in its order and with no overlap.

    Where a region has no records, a chromosome's first few are read, so that the filter can say what is wrong.
    """
    from bayesgen_cli.io.genotypes.haploid import MAY_BE_HAPLOID

    labels = pl.Series(list(chromosomes), dtype=pl.String)
    # Haploid samples are found from their whole chromosome.
    whole = set(labels.filter(chromosome_keys(labels).is_in(MAY_BE_HAPLOID)))
    wanted = []
    for label, *span in region_spans(regions, labels) or [(label, 0, -1) for label in labels]:
        chromosome = chromosomes[label]
        start, stop = chromosome.offsets(*(ANY_POSITION if label in whole and span[1] >= 0 else span))
        wanted.append((start, stop) if start < stop else tuple(chromosome.bins[chromosome.bins[:, 3].argmin(), 2:]))
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(wanted):
        if merged and start <= merged[-1][1]:
            start, stop = merged[-1][0], max(stop, merged.pop()[1])
        merged.append((int(start), int(stop)))
    return merged


def index_of(path: Path) -> Path | None:
    """Find a file's index, unless it is older than the file."""
    for index in (Path(f"{path}.csi"), Path(f"{path}.tbi")):
        if index.is_file() and path.is_file():
            if int(index.stat().st_mtime) >= int(path.stat().st_mtime):
                return index
            log.warning(f"{index} is older than {path.name}, so the whole file is read. Make the index again.")
    return None


def region_bytes(path: Path, index: Path, regions: Sequence[str]) -> Iterator[bytes]:
    """Yield the file's header, and then the inflated records in and near the `regions`."""
    try:
        names, by_number = _read_index(index)
        with path.open("rb") as file:
            header = b"".join(bgzf_range(file, 0, min(int(each.bins[:, 2].min()) for each in by_number.values())))
            yield header
            by_name = dict(enumerate(names))
            if header.startswith(b"BCF"):
                from bayesgen_cli.io.genotypes.bcf import header_dictionary

                by_name = header_dictionary(header.decode(errors="replace"), "contig", {})
            for start, stop in _ranges({by_name[k]: each for k, each in by_number.items()}, regions):
                yield from bgzf_range(file, start, stop)
    except (struct.error, ValueError, KeyError, EOFError, OverflowError) as error:
        raise InputError(
            f"{index}: it is not an index of {path.name}, or one of them is damaged. Make it again, or delete it."
        ) from error
