"""Aligned DNA sequences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Bytes, Ints

BASES = "ACGT"
LETTERS = "-ACMGRSVTWYHKDBN"
"""The IUPAC letter of each code. Bits 0 to 3 of a code say whether the letter allows A, C, G and T."""
GAP, UNKNOWN = 0, 15
"""The codes of `-` and `N`."""
NO_BASE = 4
"""Where bases are numbered 0 to 3, this stands for a gap or an ambiguous letter."""
NOT_A_LETTER = 255

_MEANINGS = {letter: code for code, letter in enumerate(LETTERS)} | {"U": 8, "?": UNKNOWN, "X": UNKNOWN, "~": GAP}
_CODES = bytes(_MEANINGS.get(chr(byte).upper(), NOT_A_LETTER) for byte in range(256))
BASE_OF_CODE = np.array([BASES.index(letter) if letter in BASES else NO_BASE for letter in LETTERS], np.uint8)


def encode(text: str) -> Bytes:
    """Turn DNA letters of either case into codes. Any other character becomes `NOT_A_LETTER`."""
    return np.frombuffer(text.encode("ascii", "backslashreplace").translate(_CODES), np.uint8)


def decode(codes: Bytes) -> str:
    """Turn codes back into upper-case IUPAC letters."""
    return codes.tobytes().translate(LETTERS.encode().ljust(256)).decode()


def encode_checked(text: str, where: str) -> Bytes:
    """Turn DNA letters into codes, and stop at any other character. `where` names the sequence in the error."""
    codes = encode(text)
    if codes.size and codes.max() == NOT_A_LETTER:
        column = int(codes.argmax())
        cure = "Write - for a gap, and spell out matches." if text[column] == "." else "Give aligned DNA, not protein."
        raise InputError(f"{where} has {text[column]!r} in column {column + 1:,}, which is not a DNA letter. {cure}")
    return codes


@dataclass(frozen=True)
class Alignment:
    """Named DNA sequences of one length, in one or more blocks of neighbouring columns."""

    names: tuple[str, ...]
    codes: Bytes
    """Sequences by columns, coded as in `LETTERS`."""
    block_starts: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    """The first column of each block. Columns of different blocks are not neighbours."""
    block_labels: tuple[str, ...] = ("1",)
    source: str = "the alignment"
    """The name by which messages refer to the alignment."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    @property
    def length(self) -> int:
        return self.codes.shape[1]

    def bases(self) -> Bytes:
        """Give sequences by columns as 0 to 3 for A, C, G and T, and `NO_BASE` for a gap or ambiguous letter."""
        return BASE_OF_CODE[self.codes]

    @classmethod
    def of(cls, sequences: Mapping[str, str] | Sequence[tuple[str, str]], source: str = "the alignment") -> "Alignment":
        """Build an alignment of one block from names and text, checking the letters, names and lengths."""
        rows = list(sequences.items() if isinstance(sequences, Mapping) else sequences)
        names = tuple(name for name, _ in rows)
        if not any(text for _, text in rows):
            raise InputError(f"{source}: there are no sequences. Give a FASTA, PHYLIP or MAF alignment.")
        if "" in names:
            raise InputError(f"{source}: sequence {names.index('') + 1} has no name. Give it one.")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{source}: {count} sequences are named {name!r}. Give each its own one-word name.")
        codes = [encode_checked(text, f"{source}: sequence {name!r}") for name, text in rows]
        lengths = [row.size for row in codes]
        usual = Counter(lengths).most_common(1)[0][0]
        for name, length in zip(names, lengths, strict=True):
            if length != usual:
                raise InputError(
                    f"{source}: the sequences are of unequal length: {name!r} has {length:,} columns and "
                    f"{names[lengths.index(usual)]!r} has {usual:,}. Align them first, or copy the file again."
                )
        return cls(names, np.stack(codes), source=source)
