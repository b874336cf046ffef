"""Decoding the usual records of a BCF to rows of dosage bytes, which are 127 times the ALT count, or 255 if missing.

A usual record has two alleles, with a GT of two one-byte codes or a DS, or both. The Python reader decodes every other
record itself, and so is the one to find any damage. `at` is always an offset in bytes into `data`.

`load8`, `load16`, `load32` and `load_float` read a little-endian value at an offset. BCF precedes each vector by a
*descriptor* byte, with the type in its low 4 bits and the length in its high 4. A length of 15 means that the true
length follows as a typed integer. GT is the call, DS the dosage and GP the genotype probabilities.
"""

import numpy as np

from bayesgen_kernels.arrays import MISSING_DOSAGE, Bytes, Ints
from bayesgen_kernels.genotypes.encode import round_dosage
from bayesgen_kernels.genotypes.vcf_cells import DOT, NEWLINE, SPACE, TAB
from bayesgen_kernels.genotypes.words import load8, load16, load32, load_float
from bayesgen_kernels.jit import jit_borrowing, jit_inline

NOT_A_CALL = 1
"""This marks an invalid pair of GT codes in the look-up table. No call has 1 as its dosage byte."""
# A record starts with the sizes of its shared and individual parts, and then the fixed fields from CHROM to n_fmt.
_SIZES_BYTES = 8
_FIXED_BYTES = 24
# Decoding stops this far before the end of `data`, so that reading a key and a descriptor cannot pass it.
_LONGEST_DESCRIPTOR = 11
# These are BCF's type codes, the bytes per value of each code, and the int8 that pads a short vector.
_INT8, _FLOAT, _TEXT = 1, 5, 7
_WIDTHS = (1, 1, 2, 4, 0, 4, 0, 1, *[0] * 8)
_VECTOR_END = 0x81


@jit_inline
def _integer(data: Bytes, at: int) -> tuple[int, int]:
    """Read the non-negative BCF typed integer at byte `at`. Return it and the position of the next byte."""
    width = _WIDTHS[load8(data, at) & 15]
    return load32(data, at + 1) & ((1 << 8 * width) - 1), at + 1 + width


@jit_borrowing
def _descriptor(data: Bytes, at: int) -> tuple[int, int, int]:
    """Read a vector's type and length, and give those and the offset of its values."""
    kind, count = load8(data, at) & 15, load8(data, at) // 16
    count, at = (count, at + 1) if count < 15 else _integer(data, at + 1)
    return kind, count, at


@jit_borrowing
def _copy_names(data: Bytes, at: int, end: int, names: Bytes, size: int) -> int:
    """Add the line `ID REF ALT` to `names`, and give their new size, or -1."""
    for ending in (TAB, TAB, NEWLINE):
        kind, length, at = _descriptor(data, at)
        if kind != _TEXT or at + length > end or size + length + 2 > names.size:
            return -1
        names[size] = DOT
        for k in range(length):
            byte = load8(data, at + k)
            if byte <= SPACE:
                return -1
            names[size + k] = byte
        at, size = at + length, size + max(length, 1) + 1
        names[size - 1] = ending
    return size


@jit_borrowing
def _find_fields(data: Bytes, at: int, end: int, n_fields: int, n_samples: int, keys: Ints) -> tuple[int, int, bool]:
    """Give the offsets of GT and DS, or 0, and whether there is a GP. Both are 0 if the record is unusual.

    The FORMAT fields lie from `at` to `end`, each as a key, a descriptor and all samples' values. `keys` holds the
    numbers of GT, DS and GP.
    """
    gt, ds, has_gp = 0, 0, False
    for _ in range(n_fields):
        key, at = _integer(data, at)
        kind, length, at = _descriptor(data, at)
        gt = at if key == keys[0] else gt
        ds = at if key == keys[1] else ds
        has_gp = has_gp or key == keys[2]
        unusual = (at == gt and (kind != _INT8 or length != 2)) or (at == ds and (kind != _FLOAT or length != 1))
        at += n_samples * length * _WIDTHS[kind]
        if unusual or at > end or not _WIDTHS[kind]:
            return 0, 0, False
    return gt, ds, has_gp


@jit_borrowing
def _read_row(data: Bytes, gt: int, ds: int, has_gp: bool, use_calls: bool, calls: Bytes, row: Bytes) -> bool:
    """Fill a row from DS, or else GT. Give False if any sample needs the general decoder.

    `gt` and `ds` are those fields' offsets, or 0. `calls` maps a sample's two GT bytes to its dosage byte.
    """
    unusual = False
    if gt:
        for i in range(row.size):
            row[i] = call = calls[load16(data, gt + 2 * i)]
            unusual |= call == NOT_A_CALL
    if not ds:
        return use_calls and not (unusual or has_gp)
    for i in range(row.size if gt else 0):  # A haploid's DS needs doubling, which is left to the general decoder.
        unusual |= load16(data, gt + 2 * i) >> 8 == _VECTOR_END
    for i in range(row.size):
        count = load_float(data, ds + 4 * i)
        # A missing DS is NaN, which differs from itself. The call from GT then stands, if calls are used.
        unusual |= (count < 0) | (count > 2) | (has_gp & (count != count))
        row[i] = round_dosage(count) if count == count else row[i] if use_calls & (gt > 0) else MISSING_DOSAGE
    return not unusual


@jit_borrowing
def read_usual(
    data: Bytes, at: int, keys: Ints, use_calls: bool, calls: Bytes, rows: Bytes, sites: Ints, names: Bytes
) -> tuple[int, int, int]:
    """Decode records from `at`, up to one that is unusual, incomplete, or too much for the output arrays.

    `keys` are the numbers of GT, DS and GP, or -1, and `calls` has the dosage byte of each pair of codes. A row of
    `sites` gets the contig, the position from 0, 1 for GT or 2 for DS, and the length on the reference.
    Returns where that record starts, and the rows and the bytes of `names` that were written.
    """
    n_samples = rows.shape[1]
    size = data.size - _LONGEST_DESCRIPTOR
    n_rows = n_bytes = 0
    while n_rows < len(rows) and at + _SIZES_BYTES + _FIXED_BYTES <= size:
        fixed = at + _SIZES_BYTES
        individual = fixed + load32(data, at)
        end = individual + load32(data, at + 4)
        n_alleles = load16(data, fixed + 18)
        counts = load32(data, fixed + 20)  # The low 24 bits count the samples, and the high 8 the FORMAT fields.
        if end > size or counts & 0xFFFFFF != n_samples or n_alleles != 2:
            break
        gt, ds, has_gp = _find_fields(data, individual, end, counts // (1 << 24), n_samples, keys)
        new_n_bytes = _copy_names(data, fixed + _FIXED_BYTES, individual, names, n_bytes)
        if new_n_bytes < 0 or not (gt or ds) or not _read_row(data, gt, ds, has_gp, use_calls, calls, rows[n_rows]):
            break
        sites[n_rows, 0], sites[n_rows, 1] = np.int32(load32(data, fixed)), np.int32(load32(data, fixed + 4))
        sites[n_rows, 2], sites[n_rows, 3] = 2 if ds else 1, np.int32(load32(data, fixed + 8))
        at, n_rows, n_bytes = end, n_rows + 1, new_n_bytes
    return at, n_rows, n_bytes
