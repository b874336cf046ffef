"""Aligned reads from BAM or BED files, each fragment as one position."""

from array import array
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.table import Table, open_table
from bayesgen_kernels.arrays import Ints

_MAX_POSITION = 2**40
# These are bits of SAM's FLAG field.
_PAIRED, _PROPER, _UNMAPPED, _MATE_UNMAPPED, _REVERSE, _SECOND_READ = 0x1, 0x2, 0x4, 0x8, 0x10, 0x80
_NOT_PRIMARY, _FAILED, _DUPLICATE = 0x100 | 0x800, 0x200, 0x400


@dataclass(frozen=True)
class Fragments:
    """The centres of one file's sequenced fragments, and the counts of the reads that were left out, by reason."""

    source: str
    centres: dict[str, Ints]
    """The sorted 0-based positions, by chromosome key, which is the label in normal form."""
    lengths: dict[str, int]
    """The chromosomes' lengths, if the file has them."""
    labels: dict[str, str]
    """Each chromosome's label in the file, by its key."""
    excluded: Counter[str]


def keys_of(labels: list[str]) -> list[str]:
    """Normalise chromosome labels."""
    return pl.DataFrame({"chrom": labels}, {"chrom": pl.String}).select(chromosome_key("chrom")).to_series().to_list()


def _from_bam(path: Path, settings: CountingSettings, excluded: Counter[str]) -> tuple[pl.DataFrame, dict[str, int]]:
    """Read each fragment's `chrom`, `centre` and `kind`, and the chromosomes' lengths. Count the reads `excluded`.

    `kind` is 0 for a single forward read, 1 for a single reverse read, and the length plus 1 for a whole fragment.
    Fragments that are equal in centre and kind are duplicates.
    """
    import pysam

    rows = array("q")
    shift, min_mapq = settings.shift, settings.min_mapq
    unwanted = _UNMAPPED | _NOT_PRIMARY | _FAILED | (0 if settings.keep_duplicates else _DUPLICATE)
    verbosity = pysam.set_verbosity(0)
    try:
        with pysam.AlignmentFile(str(path), check_sq=False) as file:
            lengths = dict(zip(file.references, file.lengths, strict=True))
            for read in file.fetch(until_eof=True):
                flag = read.flag
                if flag & _PAIRED and flag & _SECOND_READ and not flag & _MATE_UNMAPPED:
                    continue  # Its mate stands for the fragment.
                if flag & unwanted or (end := read.reference_end) is None:
                    excluded["duplicate" if flag & unwanted == _DUPLICATE else "unmapped, failed or not primary"] += 1
                elif read.mapping_quality < min_mapq:
                    excluded[f"mapping quality under {min_mapq}"] += 1
                elif flag & _PAIRED and flag & _PROPER and (length := abs(read.template_length)):
                    start = min(read.reference_start, read.next_reference_start)
                    rows.extend((read.reference_id, start + length // 2, length + 1))
                elif flag & _REVERSE:
                    rows.extend((read.reference_id, end - 1 - shift, 1))
                else:
                    rows.extend((read.reference_id, read.reference_start + shift, 0))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: this is not a whole BAM file ({error}). Check the step that made it.") from error
    finally:
        pysam.set_verbosity(verbosity)
    chrom, centre, kind = np.frombuffer(rows, np.int64).reshape(-1, 3).T
    labels = pl.Series(list(lengths), dtype=pl.Categorical).gather(chrom)
    return pl.DataFrame({"chrom": labels, "centre": centre, "kind": kind}), lengths


def _bed_block(table: Table, shift: int) -> pl.DataFrame:
    """Check some rows of a BED file, and give each fragment's centre."""
    chrom, start, end, *strands = table.columns
    for column in (chrom, start, end):
        table.refuse(column, table.cells[column].is_null(), "is missing. Fill it in, or remove the row.")
    first, last = table.whole_numbers(start), table.whole_numbers(end)
    table.refuse(start, ~first.fill_null(-1).is_between(0, _MAX_POSITION), "is not a position. Correct it.")
    table.refuse(end, ~(last > first).fill_null(False), "is not after the start. Give chromosome, start and end.")
    table.refuse(end, last > _MAX_POSITION, "is not a position. Correct it.")
    strand = table.cells[strands[0]].fill_null(".") if strands else pl.repeat(".", first.len(), eager=True)
    if strands:
        table.refuse(strands[0], ~strand.is_in(["+", "-", "."]), "is not a strand. Give +, - or a dot in column 6.")
    plus, minus = strand == "+", strand == "-"
    return pl.select(
        chrom=table.cells[chrom].cast(pl.Categorical),
        centre=pl.when(plus).then(first + shift).when(minus).then(last - 1 - shift).otherwise((first + last) // 2),
        kind=pl.when(plus).then(0).when(minus).then(1).otherwise(last - first + 1),
    )


def _from_bed(path: Path, shift: int) -> pl.DataFrame:
    """Read fragments from BED. An interval with a strand is a read to shift, and one without is a whole fragment."""
    with open_table(path, ("chrom", "start", "chromStart")) as file:
        columns = file.header.columns
        if len(columns) < 3:
            raise InputError(f"{file.header.source}: this is not BAM, or BED with three columns or more. Give reads.")
        strand = [named] if (named := file.header.find("strand")) else columns[5:6]
        return pl.concat(_bed_block(block, shift) for block in file.blocks(columns[:3] + strand))


def read_fragments(path: Path, settings: CountingSettings) -> Fragments:
    """Read a BAM, SAM or BED file, leaving out duplicates and poor alignments as the settings say."""
    excluded: Counter[str] = Counter()
    if path.suffix.lower() == ".cram":
        raise InputError(f"{path}: CRAM is not read. Convert it with `samtools view -b`.")
    if path.suffix.lower() in (".bam", ".sam"):
        path.stat()  # htslib would take a name that is no file's for an address.
        reads, lengths = _from_bam(path, settings, excluded)
    else:
        reads, lengths = _from_bed(path, settings.shift), {}
    if reads.height == 0:
        causes = "".join(f"; {count:,} dropped: {reason}" for reason, count in excluded.items())
        raise InputError(f"{path}: there are no reads to count{causes}. Check the file and --min-mapq.")
    labels = reads["chrom"].unique().cast(pl.String).sort().to_list()
    keys = dict(zip(labels, keys_of(labels), strict=True))
    centres = {}
    for (key,), part in reads.group_by(pl.col("chrom").replace_strict(keys, return_dtype=pl.String)):
        kept = part if settings.keep_duplicates else part.unique(["centre", "kind"])
        excluded["duplicate"] += part.height - kept.height
        centres[key] = np.sort(kept["centre"].to_numpy()).clip(0)
    by_key = dict(zip(keys_of(list(lengths)), lengths.values(), strict=True))
    return Fragments(str(path), centres, by_key, {key: label for label, key in keys.items()}, +excluded)
