"""PHYLIP. The file does not say which of four layouts it has, so the one that gives its stated size is taken."""

import io
from collections.abc import Iterable

from Bio.AlignIO.PhylipIO import PhylipIterator, SequentialPhylipIterator

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import Alignment


class _LongNames:
    """Relaxed PHYLIP, in which a name ends at the first space and may have a line to itself."""

    def _split_id(self, line: str) -> tuple[str, str]:
        """Split a line into the sequence's name and its bases, at the first white space."""
        name, *pieces = line.split() or [""]
        return name, "".join(pieces)


class _Interleaved(_LongNames, PhylipIterator):
    pass


class _Sequential(_LongNames, SequentialPhylipIterator):
    pass


def _count_visible(text: str) -> int:
    """Count the characters that are not spaces or line ends."""
    return len(text) - text.count(" ") - text.count("\n")


def read_phylip(lines: Iterable[str], count: int, length: int, source: str) -> Alignment:
    """Read `count` sequences of `length` columns, sequential or interleaved, with strict or relaxed names."""
    text = "".join(line.expandtabs(1) for line in lines if line.strip())
    n_visible, first_error = _count_visible(text), None
    for layout in (_Sequential, _Interleaved, SequentialPhylipIterator, PhylipIterator):
        reader = layout(io.StringIO(f"{count} {length}\n{text}"))
        try:
            rows = [(record.id, str(record.seq)) for record in next(reader)]
        except (ValueError, StopIteration):
            continue
        # A second data set, or rows beyond the stated number, must not be lost in silence.
        uses_all_text = sum(_count_visible(name) for name, _ in rows) + count * length == n_visible
        if uses_all_text and all(len(row) == length for _, row in rows):
            try:
                return Alignment.of(rows, source)
            except InputError as error:
                first_error = first_error or error
    raise first_error or InputError(
        f"{source}: the PHYLIP header states {count:,} sequences of {length:,} columns, but the rest is not that: "
        "the sequences are of unequal length, have dots for matches, or are too few or too many. "
        "Mend the file, or save one alignment as FASTA."
    )
