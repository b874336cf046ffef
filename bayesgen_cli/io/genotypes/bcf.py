"""Reading BCF 2 as a stream (section 6 of the VCF specification).

A compiled kernel decodes the common biallelic, diploid records, and `bcf_fields` decodes all others. The rows go to a
spool, which is a temporary file of decoded genotypes. A record has a shared part, which describes the site, and then
an individual part, which holds the FORMAT fields.
"""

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
from bayesgen_kernels.genotypes.vcf_lines import MAX_ALTS

_TYPES = {code: np.dtype(name) for code, name in {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}.items()}
_SIZES = struct.Struct("<II")
# CHROM, POS and the length, then past QUAL and the count of INFO to the counts of alleles, and of samples and FORMAT.
_FIXED = struct.Struct("<iii6xHI")
# A row's contig, position from 0, FORMAT field and length on the reference, as the kernel writes them.
_SITE = struct.Struct("=4q")
_BUFFER_BYTES = 1 << 20
_MAX_RECORD_BYTES = 1 << 30


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Read exactly `size` bytes, or raise `ValueError` if the file is cut short or the size is impossible."""
    if size > _MAX_RECORD_BYTES or len(data := stream.read(size)) < size:
        raise ValueError
    return data


def header_dictionary(header: str, kinds: str, first: dict[str, int]) -> dict[int, str]:
    """Map the numbers by which records name contigs or fields: their order in the header, or else its IDX."""
    numbers = dict(first)
    for line in re.findall(rf"^##(?:{kinds})=<(.*)", header, re.MULTILINE):
        line = re.sub(r'"(\\.|[^"\\])*"', "", line)
        name, number = re.search(r"(?:^|,)ID=([^,>]*)", line), re.search(r"(?:^|,)IDX=(\d+)", line)
        if name:
            numbers.setdefault(name[1], int(number[1]) if number else len(numbers))
    return {number: name for name, number in numbers.items()}


def _read_integer(record: bytes, offset: int) -> tuple[int, int]:
    """Read a typed integer, and give it and the offset after it."""
    end = offset + 1 + _TYPES[record[offset] & 15].itemsize
    return int.from_bytes(record[offset + 1 : end], "little"), end


def _read_descriptor(record: bytes, offset: int) -> tuple[np.dtype, int, int]:
    """Read a vector's type and length, and give those and the offset of its values."""
    # The low four bits are the type, and the high four the length. A length of 15 means that the true one follows.
    kind, count = _TYPES[record[offset] & 15], record[offset] >> 4
    return (kind, count, offset + 1) if count < 15 else (kind, *_read_integer(record, offset + 1))


def _read_strings(record: bytes, offset: int, count: int) -> list[str]:
    """Decode `count` consecutive BCF typed strings from byte `offset`. An empty one becomes a full stop."""
    strings = []
    for _ in range(count):
        _, length, start = _read_descriptor(record, offset)
        offset = start + length
        strings.append(record[start:offset].rstrip(b"\0").decode() or ".")
    return strings


def _read_format_fields(
    record: bytes, offset: int, count: int, n_samples: int, keys: dict[int, str]
) -> dict[str, np.ndarray]:
    """Read a record's FORMAT fields that are in `keys`, each as samples by values."""
    fields = {}
    for _ in range(count):
        key, offset = _read_integer(record, offset)
        kind, length, offset = _read_descriptor(record, offset)
        if key in keys and length:
            fields[keys[key]] = np.ndarray((n_samples, length), kind, record, offset)
        offset += n_samples * length * kind.itemsize
    return fields


class _Decoder:
    """Writes each record's rows to a spool, and gathers their labels."""

    def __init__(self, header: str, ids: list[str], chosen_field: str | None, spool: Spool, name: str) -> None:
        self.ids, self.spool, self.name = ids, spool, name
        self.contigs = header_dictionary(header, "contig", {})
        self.preferred = [chosen_field] if chosen_field else ["DS", "GP", "GT"]
        keys = header_dictionary(header, "FILTER|INFO|FORMAT", {"PASS": 0})
        self.keys = {number: key for number, key in keys.items() if key in ("GT", *self.preferred)}
        self.sites, self.names = bytearray(), bytearray()
        """For each row, these hold a `_SITE` and a line `ID REF ALT`."""

    def _add_general_record(self, record: bytes, shared_size: int) -> None:
        """Decode a record that the kernel does not take, such as a multi-allelic or haploid one."""
        n_samples = len(self.ids)
        contig, start, length, n_alleles, counts = _FIXED.unpack_from(record)
        n_fields, n_samples_in_record = counts >> 24, counts & 0xFFFFFF
        if n_fields and n_samples_in_record != n_samples:
            raise ValueError
        variant, reference, *alts = _read_strings(record, _FIXED.size, 1 + n_alleles)
        place = f"{self.name}, {self.contigs[contig]}:{start + 1}"
        alts = alts or ["."]
        if len(alts) > MAX_ALTS:
            raise InputError(f"{place} has over {MAX_ALTS:,} ALT alleles, which is the limit. Remove it.")
        fields = _read_format_fields(record, shared_size, n_fields, n_samples, self.keys)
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
        leftover, read_size = b"", _BUFFER_BYTES
        while chunk := stream.read(read_size):
            data = np.frombuffer(leftover + chunk, np.uint8)
            offset, read_size = 0, _BUFFER_BYTES
            while True:
                offset, n_rows, n_bytes = read_usual(data, offset, *settings, rows, sites, names)
                self.spool.append_rows(rows[:n_rows])
                self.sites += sites[:n_rows].tobytes()
                self.names += names[:n_bytes].data
                # The kernel stopped at a record that is either incomplete in this buffer, or not of the common kind.
                start = offset + _SIZES.size
                if start > data.size:
                    break
                shared_size, individual_size = _SIZES.unpack_from(data.data, offset)
                if shared_size + individual_size > _MAX_RECORD_BYTES:
                    raise ValueError
                if start + shared_size + individual_size > data.size:
                    read_size = max(read_size, shared_size + individual_size)
                    break
                offset = start + shared_size + individual_size
                self._add_general_record(data[start:offset].tobytes(), shared_size)
            leftover = data[offset:].tobytes()
        if leftover:
            raise ValueError

    def labels(self) -> pl.DataFrame:
        """Give the table of variants, with each row's `end` and the `field` that it was read from."""
        contig, start, field, length = np.frombuffer(self.sites, np.int64).reshape(-1, 4).T
        table = read_labels(bytes(self.names), dict.fromkeys(("variant", "other_allele", "effect_allele"), pl.String()))
        chrom = pl.Series(contig).replace_strict(self.contigs, return_dtype=pl.String)
        return table.hstack(pl.DataFrame({"chrom": chrom, "pos": start + 1, "end": start + length, "field": field}))


def read(stream: IO[bytes], path: Path, reading: Reading) -> Genotypes:
    """Decode a BCF to a spool."""
    name, chosen_field = source_name(path), reading.settings.vcf_field
    try:
        header = _read_exactly(stream, int.from_bytes(_read_exactly(stream, 9)[5:], "little")).rstrip(b"\0")
        ids, _ = read_header(io.BytesIO(header), name)
        samples = sample_table(ids)
        check_samples(samples, name)
        with Spool(len(ids), reading) as spool:
            decoder = _Decoder(header.decode(errors="replace"), ids, chosen_field, spool, name)
            decoder.add_all(stream)
            table, read_rows = decoder.labels(), spool.reader()
    except (ValueError, LookupError, TypeError, struct.error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name}: the BCF is truncated or damaged. Copy or make it again.") from error
    return assemble(Genotypes(samples, variant_table(table), spool.dosages, read_rows, (path,)), table, chosen_field)
