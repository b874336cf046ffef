"""Haplotypes from a VCF or BCF, which `io.genotypes` would reduce to counts of alleles."""

import functools
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples, source_name
from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.loci import Loci, loci_table, summarise_alleles
from bayesgen_cli.io.intervals import read_intervals
from bayesgen_cli.io.patterns import Names, named_files
from bayesgen_cli.io.stream import look_ahead, open_inflated
from bayesgen_cli.io.text import as_text

_MISSING = 255
_BASES = "ACGT"
_MISSING_CALL, _NOT_SNP, _OUTSIDE = "missing call", "not a SNP", "outside --regions"
_MAX_SNPS_EXPECTED_IF_ABSENT = 20
"""Regions on a chromosome with no records are refused if more SNPs than this are expected in them."""
_MAX_UNSEEN_LOCUS_SHARE = 0.05
"""The share of the loci that may be absent because they do not vary. It raises theta by about as much."""
_CONTIG = re.compile("^##contig=<(?:.*,)?ID=([^,>]+)")
_OTHER_FIELDS = re.compile(":[^\t]*")


def _parse_calls(text: str, codes: bytes) -> tuple[bytes, bool] | None:
    """Parse a line's GT calls into each sequence's base, and whether any heterozygote is unphased; None if invalid.

    `codes` has the base, from 0 to 3, of each of the line's alleles. A SNP has at most four, so each is one digit.
    Alleles and separators then alternate, and no loop over the samples is needed.
    """
    calls = f"\t{_OTHER_FIELDS.sub('', text) if ':' in text else text}\t".encode()
    calls = calls.replace(b"\t|", b"\t").replace(b"\t/", b"\t")  # VCF 4.4 may mark the first allele's phase too.
    alleles, separators = calls[1::2], calls[::2]
    known = b"0123"[: len(codes)] + b"."
    if alleles.translate(None, known) or separators.translate(None, b"/|\t"):
        return None
    numbers, between = np.frombuffer(alleles, np.uint8), np.frombuffer(separators[1:-1], np.uint8)
    unphased = b"/" in separators and bool(((between == ord("/")) & (numbers[1:] != numbers[:-1])).any())
    return alleles.translate(bytes.maketrans(known, codes + bytes([_MISSING]))), unphased


def _bcf_lines(stream: IO[bytes], source: str) -> Iterator[str]:
    """Yield a BCF as the lines of a VCF."""
    import pysam

    verbosity = pysam.set_verbosity(0)
    try:
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            with pysam.VariantFile(copy.name) as file:
                yield from str(file.header).splitlines()
                yield from map(str, file)
    except (OSError, ValueError) as error:
        raise InputError(f"{source}: this is not a whole BCF ({error}). Check the step that made it.") from error
    finally:
        pysam.set_verbosity(verbosity)


def _lines(path: str | Path) -> Iterator[str]:
    """Yield the lines of a VCF file, or those that a BCF file would have as text."""
    with open_inflated(Path(path)) as raw:
        head, stream = look_ahead(raw, 4)
        if head.startswith(b"BCF\x02"):
            yield from _bcf_lines(stream, source_name(path))
        else:
            with as_text(stream, source_name(path)) as text:
                yield from text


def _records(path: str | Path, contigs: set[str]) -> Iterator[list[str]]:
    """Yield each record's columns, with all samples in the tenth, and add the declared contigs to `contigs`."""
    width = 0
    for number, line in enumerate(map(str.strip, _lines(path)), 1):
        if not line or line.startswith("##"):
            contigs.update(_CONTIG.findall(line))
            continue
        cells, count = line.split("\t", 9), line.count("\t") + 1
        if cells[0].upper() == "#CHROM" and not width:
            width = count
        elif count == width > 1 and cells[1].isdecimal():
            yield cells
        else:
            raise InputError(
                f"{source_name(path)}, line {number}: this is not a whole VCF. It needs a #CHROM line, and then "
                "lines with as many tab-separated columns and a position. Check the step that made it."
            )


@dataclass
class _Locus:
    """The SNPs of one locus, as they are read."""

    sites: dict[int, tuple[int, bytes]] = field(default_factory=dict)
    """By position: the reference base, and each sequence's."""
    incomplete_sites: dict[int, bool] = field(default_factory=dict)
    """The positions with a missing call, and whether the other calls vary."""

    def add(self, position: int, reference: int, bases: bytes) -> str:
        """Add a SNP, joining the records of a site that was split by ALT. Give what is wrong, or an empty string."""
        _, first_bases = next(iter(self.sites.values()), (reference, bases))
        if len(first_bases) != len(bases):
            return "the ploidy changes within the locus. Give one ploidy to each of the --regions."
        if position in self.sites:
            other, earlier = self.sites[position]
            pairs = list(zip(earlier, bases, strict=True))
            if other != reference or any(len({reference, *pair}) == 3 for pair in pairs):
                return "two records of this position disagree. Join them with `bcftools norm -m +snps`, or remove one."
            bases = bytes(new if old == reference else old for old, new in pairs)
        self.sites[position] = reference, bases
        return ""

    def summaries(self, default_size: int) -> dict[str, float]:
        """Summarise the SNPs that have no missing call. A locus with none has `default_size` sequences."""
        columns = [bases for position, (_, bases) in self.sites.items() if position not in self.incomplete_sites]
        columns = columns or [bytes(default_size)]
        return summarise_alleles(np.frombuffer(b"".join(columns), np.uint8).reshape(len(columns), -1).T)


def _with_lengths(
    table: pl.DataFrame, spans: pl.DataFrame, vcf_chromosomes: set[str], regions: str | Path
) -> pl.DataFrame:
    """Add each region's length, and stop if the VCF seems not to cover some regions' chromosomes."""
    table = table.with_columns(length=(spans["stop"] - spans["start"]).clip(1).cast(pl.Float64))
    absent = ~spans["chrom"].is_in(
        pl.DataFrame({"chrom": list(vcf_chromosomes)}).select(chromosome_key("chrom"))["chrom"].to_list()
    )
    covered = table.filter(~absent)
    density = covered["segregating_sites"].to_numpy().sum() / covered["length"].to_numpy().sum()
    if density * table.filter(absent)["length"].to_numpy().sum() > _MAX_SNPS_EXPECTED_IF_ABSENT:
        raise InputError(
            f"{regions}: the VCF has nothing on chromosome {examples(spans['chrom'].filter(absent).unique().sort())}, "
            "whose regions would count as having no variation. Remove them, or give a VCF that covers them."
        )
    return table


def _check_no_locus_is_missed(table: pl.DataFrame, source: str) -> None:
    """Stop if monomorphic loci, which have no record, are probably absent.

    Under the coalescent they are about as common as loci with one SNP.
    """
    sites = table["segregating_sites"].to_numpy()
    single = np.count_nonzero(sites == 1)
    if sites.size > 1 and sites.min() > 0 and single > max(1, _MAX_UNSEEN_LOCUS_SHARE * sites.size):
        raise InputError(
            f"{source}: {single:,} of its {sites.size:,} loci have only one SNP, so others probably have none and no "
            "record. Without them, theta would be too high. List every locus in a BED file, and give it as --regions."
        )


def read_vcf_loci(paths: Names, regions: str | Path | None = None) -> Loci:
    """Summarise each region of a BED file, or else each chromosome, as a locus.

    SNPs with a missing call are left out, and the observed length of every locus is reduced in proportion.
    """
    files = named_files(paths)
    source = examples(map(source_name, files))
    spans = read_intervals(regions).with_columns(chromosome_key("chrom")) if regions else None

    @functools.cache
    def spans_on(chrom: str) -> np.ndarray:
        assert spans is not None
        on_it = pl.col("chrom") == chromosome_key(pl.lit(chrom))
        return spans.with_row_index().filter(on_it).select("index", "start", "stop").to_numpy().T

    loci: dict[object, _Locus] = defaultdict(_Locus, {k: _Locus() for k in range(0 if spans is None else len(spans))})
    dropped_ids: dict[str, list[str]] = defaultdict(list)
    phased, diploid, chromosomes = True, False, set()
    declared: set[str] = set()
    file_of: dict[object, str] = {}
    for file, cells in ((source_name(path), cells) for path in files for cells in _records(path, declared)):
        place, position = f"{cells[0]}:{cells[1]}", int(cells[1])
        locus_id = cells[0]
        if len(cells) < 10 or not cells[8].startswith("GT"):
            raise InputError(f"{file}, {place}: there are no GT calls. Give a VCF with genotypes.")
        chromosomes.add(cells[0])
        if spans is not None:
            numbers, starts, stops = spans_on(cells[0])
            if (inside := numbers[(starts < position) & (position <= stops)]).size > 1:
                raise InputError(f"{regions}: two regions hold {place}. Loci must not overlap.")
            if not inside.size:
                dropped_ids[_OUTSIDE].append(place)
                continue
            locus_id = inside[0]
        if file_of.setdefault(locus_id, file) != file:
            raise InputError(
                f"{file}, {place}: this locus has records in {file_of[locus_id]} too. Give each locus in one file, or "
                "separate the loci of one chromosome with --regions."
            )
        locus = loci[locus_id]
        letters = [letter for letter in (cells[3].upper(), *cells[4].upper().split(",")) if letter != "."]
        if not 0 < len(letters) <= 4 or not set(_BASES).issuperset(letters):
            dropped_ids[_NOT_SNP].append(place)
            continue
        if (parsed := _parse_calls(cells[9], bytes(map(_BASES.index, letters)))) is None:
            raise InputError(f"{file}, {place}: a GT is not a call of this line's alleles. Correct it.")
        bases, unphased = parsed
        if _MISSING in bases:
            dropped_ids[_MISSING_CALL].append(place)
            locus.incomplete_sites[position] = locus.incomplete_sites.get(position) or len(set(bases) - {_MISSING}) > 1
            continue
        if fault := locus.add(position, _BASES.index(letters[0]), bases):
            raise InputError(f"{file}, {place}: {fault}")
        phased = phased and not unphased
        diploid = diploid or len(bases) > cells[9].count("\t") + 1
    n_sequences = max((len(bases) for locus in loci.values() for _, bases in locus.sites.values()), default=0)
    if n_sequences < 2:
        why = f" ({', '.join(dropped_ids)})" if dropped_ids else ""
        raise InputError(f"{source}: no SNP is called in every one of two or more sequences{why}. Check the input.")
    table = loci_table([locus.summaries(n_sequences) for locus in loci.values()])
    warnings = []
    # The observed share of the length is pooled over loci. A locus's own would be 1 wherever it has no SNP, and so too
    # high where SNPs are few.
    n_complete = table["segregating_sites"].to_numpy().sum()
    n_incomplete = sum(sum(locus.incomplete_sites.values()) for locus in loci.values())
    if n_incomplete and not n_complete:
        raise InputError(f"{source}: every SNP that varies has a missing call. Remove the samples that have most.")
    table = table.with_columns(share=pl.lit(n_complete / (n_complete + n_incomplete) if n_incomplete else 1.0))
    if regions and spans is not None:
        table = _with_lengths(table, spans, chromosomes, regions)
    elif declared != chromosomes:
        _check_no_locus_is_missed(table, source)
    if not phased:
        table = table.drop("haplotypes")
        warnings.append(f"{source} has unphased calls, so haplotypes are not counted.")
    dropped = pl.concat([nothing_dropped(), *(dropped_rows("variant", ids, why) for why, ids in dropped_ids.items())])
    return Loci(table, source, dropped=dropped, warnings=tuple(warnings), recombining=diploid)
