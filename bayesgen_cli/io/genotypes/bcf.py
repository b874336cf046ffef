"""BCF 2, as a stream (section 6 of the VCF specification). A kernel reads the usual records, and `bcf_fields` any."""

import io
import re
import struct
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.bcf_fields import CellError, biallelic_pairs, read_alts
from bayesgen_cli.io.genotypes.labels import check_samples, sample_table, variant_table
from bayesgen_cli.io.genotypes.reading import VCF_FIELDS, Reading
from bayesgen_cli.io.genotypes.spool import Spool, block_rows
from bayesgen_cli.io.genotypes.vcf import CELL_FAULTS, assemble, read_header, read_labels
from bayesgen_kernels.genotypes.bcf_records import read_usual
from bayesgen_kernels.genotypes.vcf_lines import MOST_ALTS

_TYPES = {code: np.dtype(name) for code, name in {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}.items()}
_SIZES = struct.Struct("<II")
# CHROM, POS and the length, then past QUAL and the count of INFO to the counts of alleles, and of samples and FORMAT.
_FIXED = struct.Struct("<iii6xHI")
_SITE = struct.Struct("=4q")
_BUFFER_BYTES, _LARGEST_RECORD = 1 << 20, 1 << 30


def _exactly(stream: IO[bytes], size: int) -> bytes:
    """Read exactly `size` bytes, or raise `ValueError` if the file is cut short or the size is impossible."""
    if size > _LARGEST_RECORD or len(data := stream.read(size)) < size:
        raise ValueError
    return data


def _dictionary(header: str, kinds: str, first: dict[str, int]) -> dict[int, str]:
    """Map the numbers by which records name contigs or fields: their order in the header, or else its IDX."""
    numbers = dict(first)
    for line in re.findall(rf"^##(?:{kinds})=<(.*)", header, re.MULTILINE):
        line = re.sub(r'"(\\.|[^"\\])*"', "", line)
        name, number = re.search(r"(?:^|,)ID=([^,>]*)", line), re.search(r"(?:^|,)IDX=(\d+)", line)
        if name:
            numbers.setdefault(name[1], int(number[1]) if number else len(numbers))
    return {number: name for name, number in numbers.items()}


def _integer(record: bytes, at: int) -> tuple[int, int]:
    """Read a typed integer, and give it and the offset after it."""
    end = at + 1 + _TYPES[record[at] & 15].itemsize
    return int.from_bytes(record[at + 1 : end], "little"), end


def _descriptor(record: bytes, at: int) -> tuple[np.dtype, int, int]:
    """Read a vector's type and length, and give those and the offset of its values."""
    kind, count = _TYPES[record[at] & 15], record[at] >> 4
    return (kind, count, at + 1) if count < 15 else (kind, *_integer(record, at + 1))


def _strings(record: bytes, at: int, count: int) -> list[str]:
    """Decode `count` consecutive BCF typed strings from byte `at`. An empty one becomes a full stop."""
    strings = []
    for _ in range(count):
        _, length, start = _descriptor(record, at)
        at = start + length
        strings.append(record[start:at].rstrip(b"\0").decode() or ".")
    return strings


def _fields(record: bytes, at: int, count: int, n_samples: int, keys: dict[int, str]) -> dict[str, np.ndarray]:
    """Read a record's FORMAT fields that are in `keys`, each as samples by values."""
    fields = {}
    for _ in range(count):
        key, at = _integer(record, at)
        kind, length, at = _descriptor(record, at)
        if key in keys and length:
            fields[keys[key]] = np.ndarray((n_samples, length), kind, record, at)
        at += n_samples * length * kind.itemsize
    return fields


class _Decoder:
    """Writes each record's rows to a spool, and gathers their labels."""

    def __init__(self, header: str, ids: list[str], chosen: str | None, spool: Spool, name: str) -> None:
        self.ids, self.spool, self.name, self.contigs = ids, spool, name, _dictionary(header, "contig", {})
        self.preferred = [chosen] if chosen else ["DS", "GP", "GT"]
        keys = _dictionary(header, "FILTER|INFO|FORMAT", {"PASS": 0})
        self.keys = {number: key for number, key in keys.items() if key in ("GT", *self.preferred)}
        self.sites, self.names = bytearray(), bytearray()
        """As the kernel writes them."""

    def _add_any(self, record: bytes, shared: int) -> None:
        """Decode a record that the kernel does not take, such as a multi-allelic or haploid one."""
        n_samples, (contig, start, length, n_alleles, counts) = len(self.ids), _FIXED.unpack_from(record)
        if counts & 0xFFFFFF != n_samples and counts >> 24:
            raise ValueError
        variant, reference, *alts = _strings(record, _FIXED.size, 1 + n_alleles)
        place, alts = f"{self.name}, {self.contigs[contig]}:{start + 1}", alts or ["."]
        if len(alts) > MOST_ALTS:
            raise InputError(f"{place} has over {MOST_ALTS:,} ALT alleles, which is the limit. Remove it.")
        fields = _fields(record, shared, counts >> 24, n_samples, self.keys)
        source = next((1 + VCF_FIELDS.index(key) for key in self.preferred if key in fields), 0)
        try:
            self.spool.append_rows(read_alts(fields if source else {}, len(alts), n_samples, "GT" in self.preferred))
        except CellError as error:
            fault, sample = error.args
            raise InputError(f"{place}, sample {self.ids[sample]!r}: the entry {CELL_FAULTS[fault]}") from None
        self.sites += _SITE.pack(contig, start, source, length) * len(alts)
        self.names += "".join(f"{variant}\t{reference}\t{alt}\n" for alt in alts).encode()

    def add_all(self, stream: IO[bytes]) -> None:
        """Decode every record. A ValueError means that the file is truncated or damaged."""
        numbers = {key: number for number, key in self.keys.items()}
        settings = np.array([numbers.get(key, -1) for key in VCF_FIELDS]), "GT" in self.preferred, biallelic_pairs()
        rows = np.empty((min(block_rows(len(self.ids)), 1 << 14), len(self.ids)), np.uint8)
        sites, names = np.empty((len(rows), 4), np.int64), np.empty(_BUFFER_BYTES, np.uint8)
        rest, wanted = b"", _BUFFER_BYTES
        while more := stream.read(wanted):
            data, at, wanted = np.frombuffer(rest + more, np.uint8), 0, _BUFFER_BYTES
            while True:
                at, n_rows, n_bytes = read_usual(data, at, *settings, rows, sites, names)
                self.spool.append_rows(rows[:n_rows])
                self.sites += sites[:n_rows].tobytes()
                self.names += names[:n_bytes].data
                if (start := at + _SIZES.size) > data.size:
                    break
                shared, own = _SIZES.unpack_from(data.data, at)
                if shared + own > _LARGEST_RECORD:
                    raise ValueError
                if start + shared + own > data.size:
                    wanted = max(wanted, shared + own)
                    break
                self._add_any(data[start : (at := start + shared + own)].tobytes(), shared)
            rest = data[at:].tobytes()
        if rest:
            raise ValueError

    def labels(self) -> pl.DataFrame:
        """Give the table of variants, with each row's `end` and the `field` that it was read from."""
        contig, start, field, length = np.frombuffer(self.sites, np.int64).reshape(-1, 4).T
        table = read_labels(bytes(self.names), dict.fromkeys(("variant", "other_allele", "effect_allele"), pl.String()))
        chrom = pl.Series(contig).replace_strict(self.contigs, return_dtype=pl.String)
        return table.hstack(pl.DataFrame({"chrom": chrom, "pos": start + 1, "end": start + length, "field": field}))


def read(stream: IO[bytes], path: Path, reading: Reading) -> Genotypes:
    """Decode a BCF to a spool."""
    name, chosen = source_name(path), reading.settings.vcf_field
    try:
        header = _exactly(stream, int.from_bytes(_exactly(stream, 9)[5:], "little")).rstrip(b"\0")
        ids, _ = read_header(io.BytesIO(header), name)
        samples = sample_table(ids)
        check_samples(samples, name)
        with Spool(len(ids), reading) as spool:
            decoder = _Decoder(header.decode(errors="replace"), ids, chosen, spool, name)
            decoder.add_all(stream)
            table, read_rows = decoder.labels(), spool.reader()
    except (ValueError, LookupError, TypeError, struct.error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name}: the BCF is truncated or damaged. Copy or make it again.") from error
    return assemble(Genotypes(samples, variant_table(table), spool.dosages, read_rows, (path,)), table, chosen)
