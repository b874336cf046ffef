"""UCSC's multiple alignment format (MAF).

Rows on the minus strand are stored reverse-complemented, so every row is taken as it stands.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import UNKNOWN, Alignment, encode_checked
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_kernels.arrays import Bytes

_MAX_LETTERS = 4_000_000_000
_CURE = "Copy or make the file again."


class _Row(NamedTuple):
    name: str
    start: str
    codes: Bytes


def _row(fields: list[str], where: str) -> _Row:
    """Parse an `s` line, and check its stated number of bases."""
    if len(fields) != 7 or not (fields[2].isdecimal() and fields[3].isdecimal()):
        raise InputError(f"{where}: an `s` line has 7 fields, of which the third and fourth are numbers. {_CURE}")
    codes = encode_checked(fields[6], f"{where}: row {fields[1]!r}")
    if (n_bases := np.count_nonzero(codes)) != int(fields[3]):
        raise InputError(f"{where}: row {fields[1]!r} has {n_bases:,} bases but states {fields[3]}. {_CURE}")
    return _Row(fields[1], fields[2], codes)


def _blocks(lines: Iterable[tuple[int, str]], source: str) -> Iterator[list[_Row]]:
    """Yield each block's rows. A block ends only at the next `a` line, so empty lines are ignored."""
    block: list[_Row] = []
    for number, line in lines:
        fields = line.split() or ["#"]
        kind = fields[0]
        if kind == "s":
            block.append(_row(fields, f"{source}, line {number}"))
            if block[-1].codes.size != block[0].codes.size:
                raise InputError(f"{source}, line {number}: this block has rows of unequal length. {_CURE}")
        elif kind == "a":
            yield block
            block = []
        elif kind not in ("i", "e", "q", "track") and not kind.startswith("#"):
            raise InputError(f"{source}, line {number}: no line of MAF starts with {kind[:20]!r}. {_CURE}")
    yield block


def read_maf(lines: Iterable[tuple[int, str]], source: str) -> Alignment:
    """Read numbered lines of MAF. A species is the name before the first dot, and is N where absent or repeated."""
    pieces: dict[str, list[tuple[int, Bytes]]] = {}
    starts, labels, repeated = [0], [], []
    for block in filter(None, _blocks(lines, source)):
        labels.append(f"{block[0].name}:{block[0].start}")
        species = [row.name.partition(".")[0] for row in block]
        copies = Counter(species)
        for name, row in zip(species, block, strict=True):
            if copies[name] == 1:
                pieces.setdefault(name, []).append((starts[-1], row.codes))
            else:
                repeated.append(f"{row.name} in {labels[-1]}")
        starts.append(starts[-1] + block[0].codes.size)
        if len(pieces) * starts[-1] > _MAX_LETTERS:
            raise InputError(f"{source}: there are over {_MAX_LETTERS:,} letters. Give a part of the blocks.")
    if not pieces:
        raise InputError(f"{source}: no block has a species just once. Name the rows species.chromosome.")
    table = np.full((len(pieces), starts[-1]), UNKNOWN, np.uint8)
    for letters, parts in zip(table, pieces.values(), strict=True):
        for start, codes in parts:
            letters[start : start + codes.size] = codes
    dropped = dropped_rows("row", repeated, "its species is repeated in the block")
    return Alignment(tuple(pieces), table, np.array(starts[:-1]), tuple(labels), source, dropped)
