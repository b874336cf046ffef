"""A BCF record's GT, DS and GP vectors as dosage bytes, by the rules that the VCF kernel applies to text.

A dosage byte is `DOSAGE_UNIT` times the count of an ALT allele, or `MISSING_DOSAGE`. A haploid's count is doubled.
"""

from collections.abc import Mapping

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bools, Bytes, Floats, Ints
from bayesgen_kernels.genotypes.bcf_records import NOT_A_CALL
from bayesgen_kernels.genotypes.encode import genotype_copies, round_dosages
from bayesgen_kernels.genotypes.vcf_cells import (
    BAD_CALL,
    BAD_DOSAGE,
    BAD_PROBABILITIES,
    DOSAGE_SLACK,
    POLYPLOID,
    PROBABILITY_SLACK,
)

_FLOAT_END = 0x7F800002
"""The bit pattern with which BCF pads a short vector of floats."""


class CellError(Exception):
    """A bad genotype. Its arguments are a fault code of `vcf_cells` and the number of the sample."""


def _refuse(bad: Bools | np.bool_, fault: int) -> None:
    """Raise the error numbered `fault` for the first `bad` cell, if there is one."""
    if bad.any():
        raise CellError(fault, int(bad.argmax()))


def _is_present(values: np.ndarray) -> Bools:
    """Mark the values that are not padding, with which BCF fills out short vectors."""
    if values.dtype.kind == "f":
        return values.view("<u4") != _FLOAT_END
    return values != np.iinfo(values.dtype).min + 1


def _numbers(values: np.ndarray, fault: int) -> Floats:
    """Convert a field to numbers, with NaN for missing values and padding."""
    if values.dtype.kind == "u":
        raise CellError(fault, 0)
    with np.errstate(invalid="ignore"):
        return (
            np.where(values < np.iinfo(values.dtype).min + 2, np.nan, values)
            if values.dtype.kind == "i"
            else values + 0
        )


def _calls(codes: np.ndarray, n_alts: int) -> tuple[Bytes, Ints]:
    """Give GT as dosage bytes, ALTs by samples, and each sample's ploidy, which is 0 for a lone `.`."""
    if codes.dtype.kind != "i":
        raise CellError(BAD_CALL, 0)
    present = _is_present(codes).T
    # A GT code is 2 (allele + 1), plus 1 if phased. So a missing allele becomes -1.
    alleles = (codes.T >> 1).astype(np.int32, order="C") - 1
    ploidy = present.sum(axis=0)
    missing = ((alleles < 0) & present).any(axis=0)
    _refuse(ploidy > 2, POLYPLOID)
    _refuse((alleles > n_alts).any(axis=0), BAD_CALL)
    copies = (alleles == np.arange(1, n_alts + 1)[:, None, None]).sum(axis=1) * (3 - ploidy)
    rows = np.where(missing | (ploidy == 0), MISSING_DOSAGE, copies * DOSAGE_UNIT).astype(np.uint8)
    return rows, np.where(missing & (ploidy == 1), 0, ploidy)


def biallelic_pairs() -> Bytes:
    """Tabulate the dosage byte of each pair of one-byte GT codes, indexed by the pair as a 16-bit number."""
    # Codes 0 to 5 are missing, REF and ALT, each unphased or phased. -127 pads a haploid call.
    codes = np.array([(first, second) for first in range(6) for second in (*range(6), -127)], np.int8)
    table = np.full(1 << 16, NOT_A_CALL, np.uint8)
    table[codes.view("<u2")[:, 0]] = _calls(codes, 1)[0][0]
    return table


def _haploids(codes: np.ndarray | None, n_alts: int) -> Bools | bool:
    """Mark the haploid samples of a record, or give False if there is none."""
    if codes is None or (codes.shape[1] > 1 and _is_present(codes[:, 1]).all()):
        return False
    ploidy = _calls(codes, n_alts)[1]
    return (ploidy < 2) & (ploidy == 1).any()


def _dosages(values: np.ndarray, n_alts: int, haploid: Bools | bool, has_calls: bool) -> Floats:
    """Give DS as allele counts, ALTs by samples, with haploids doubled."""
    counts = _numbers(values, BAD_DOSAGE)
    if n_alts > 1 or values.shape[1] > 1:
        lengths = _is_present(values).sum(axis=1)
        if n_alts > 1 and has_calls:
            counts[lengths == 1] = np.nan
        _refuse((lengths != n_alts) & ~np.isnan(counts).all(axis=1), BAD_DOSAGE)
        counts = np.pad(counts, ((0, 0), (0, n_alts)), constant_values=np.nan)[:, :n_alts]
    counts = counts.T if haploid is False else counts.T * (1 + haploid)
    _refuse((abs(counts - 1) > 1 + DOSAGE_SLACK).any(axis=0), BAD_DOSAGE)
    return np.maximum(counts, 0)


def _expected_counts(values: np.ndarray, n_alts: int) -> Floats:
    """Give GP as expected allele counts, ALTs by samples."""
    present = _is_present(values)
    probabilities = np.where(present, _numbers(values, BAD_PROBABILITIES), 0)
    lengths = present.sum(axis=1)
    totals = probabilities.sum(axis=1)
    known = ~np.isnan(totals) & (totals != 0)
    counts = np.full((len(values), 1 + n_alts), np.nan)
    # The number of probabilities shows whether a sample is diploid or haploid.
    for copies in (genotype_copies(1 + n_alts), 2 * np.eye(1 + n_alts)):
        if (has_this_ploidy := known & (lengths == len(copies))).any():
            counts[has_this_ploidy] = (
                probabilities[has_this_ploidy, : len(copies)] @ copies / totals[has_this_ploidy, None]
            )
    wrong = np.isnan(counts[:, 0]) | (abs(totals - 1) > PROBABILITY_SLACK) | (probabilities < -DOSAGE_SLACK).any(axis=1)
    _refuse(known & wrong, BAD_PROBABILITIES)
    return np.maximum(counts.T[1:], 0)


def read_alts(fields: Mapping[str, np.ndarray], n_alts: int, n_samples: int, use_calls: bool) -> Bytes:
    """Give a row of dosage bytes for each ALT. Each sample gives the first that it has of DS, GP and GT."""
    rows = calls = counts = None
    if (codes := fields.get("GT")) is not None:
        calls = _calls(codes, n_alts)[0]
    if "DS" in fields:
        counts = _dosages(fields["DS"], n_alts, _haploids(codes, n_alts), calls is not None and use_calls)
    if "GP" in fields and (counts is None or np.isnan(counts).any()):
        expected = _expected_counts(fields["GP"], n_alts)
        counts = expected if counts is None else np.where(np.isnan(counts), expected, counts)
    if counts is not None:
        rows = round_dosages(np.ascontiguousarray(counts, np.float32))
    if calls is not None and use_calls:
        rows = calls if rows is None else np.where(rows == MISSING_DOSAGE, calls, rows)
    return np.full((n_alts, n_samples), MISSING_DOSAGE, np.uint8) if rows is None else rows
