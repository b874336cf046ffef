"""Alignments of DNA: FASTA, PHYLIP and MAF, told apart by their first line."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples, source_name
from bayesgen_cli.data.alignment import UNKNOWN, Alignment
from bayesgen_cli.io.patterns import Names, as_names, named_files
from bayesgen_cli.io.text import open_text

_PHYLIP_HEADER = re.compile(r"(\d+)\s+(\d+)(\s+[IS])?", re.IGNORECASE)
_MAF_START = re.compile(r"##maf|a(\s+\w+=|$)")
_MAX_PREAMBLE_LINES = 1000


def _read_fasta(lines: Iterable[str], source: str) -> Alignment:
    """Parse a FASTA alignment. Each sequence is named by the first word of its title."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    records = SimpleFastaParser(line.lstrip() or "\n" for line in lines if not line.startswith((";", "#")))
    return Alignment.of([((title.split() or [""])[0], text.replace("\t", "")) for title, text in records], source)


def _joined(parts: Sequence[Alignment], source: str) -> Alignment:
    """Put alignments end to end as blocks, joining sequences by name. One that a file lacks is unknown there."""
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    for part in parts:
        others = {name for other in parts if other is not part for name in other.names}
        if len(others.intersection(part.names)) < 2:
            raise InputError(
                f"{part.source}: under two of its sequences ({examples(part.names)}) are in the other files, which "
                f"have {examples(sorted(others))}. Give each species one name in all the files."
            )
    starts = np.cumsum([0, *(part.length for part in parts)])
    codes = np.full((len(names), starts[-1]), UNKNOWN, np.uint8)
    for part, start in zip(parts, starts, strict=False):
        codes[[names.index(name) for name in part.names], start : start + part.length] = part.codes
    block_starts = np.concatenate([part.block_starts + start for part, start in zip(parts, starts, strict=False)])
    labels = tuple(f"{Path(part.source).name}:{label}" for part in parts for label in part.block_labels)
    return Alignment(tuple(names), codes, block_starts, labels, source, pl.concat(part.dropped for part in parts))


def read_alignment(paths: Names) -> Alignment:
    """Read one file, or several that hold other loci of the same species. A name may be a pattern, or `-` for stdin."""
    parts = [_read_file(path) for path in named_files(paths)]
    return parts[0] if len(parts) == 1 else _joined(parts, ", ".join(as_names(paths)))


def _read_file(path: str) -> Alignment:
    """Read one alignment, skipping any titles and comments above the data."""
    source = source_name(path)
    with open_text(path) as text:
        for number, line in zip(range(1, _MAX_PREAMBLE_LINES), map(str.strip, text), strict=False):
            if line.startswith(">"):
                return _read_fasta(chain([line], text), source)
            if header := _PHYLIP_HEADER.fullmatch(line):
                from bayesgen_cli.io.alignment.phylip import read_phylip

                return read_phylip(text, int(header[1]), int(header[2]), source)
            if _MAF_START.match(line):
                from bayesgen_cli.io.alignment.maf import read_maf

                return read_maf(enumerate(text, number + 1), source)
    raise InputError(f"{source}: there is no FASTA, PHYLIP or MAF alignment here. Convert it to one of those.")
