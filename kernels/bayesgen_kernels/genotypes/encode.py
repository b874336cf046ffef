"""Conversions between allele counts, dosage bytes and packed 2-bit calls.

A dosage byte is 127 times the allele count, or 255 if missing. Calls are packed as in a PLINK `.bed`, four to a byte,
where the codes 0, 1, 2 and 3 mean 2 copies, missing, 1 copy and none.
"""

import functools

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Singles, read_only, row_bytes
from bayesgen_kernels.genotypes.words import load8, load32
from bayesgen_kernels.jit import jit, jit_inline

_DOSAGE_OF_CODE = np.array([2 * DOSAGE_UNIT, MISSING_DOSAGE, DOSAGE_UNIT, 0], np.uint8)
_DOSAGES_OF_BYTE = _DOSAGE_OF_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()


@functools.lru_cache(4)
def genotype_copies(n_alleles: int) -> Singles:
    """Give each diploid genotype's copies of each allele, in the order of VCF and BGEN (00, 01, 11, 02 ...)."""
    one_copy = np.eye(n_alleles, dtype=np.float32)
    higher, lower = np.tril_indices(n_alleles)
    return one_copy[higher] + one_copy[lower]


def calls_to_dosages(calls: Bytes, n_samples: int) -> Bytes:
    """Convert rows of calls to rows of dosages."""
    return np.ascontiguousarray(_DOSAGES_OF_BYTE.take(calls).view(np.uint8)[:, :n_samples])


def dosages_to_calls(dosages: Bytes) -> Bytes | None:
    """Convert rows of dosages to rows of calls, or give None if any is not a whole number."""
    calls = np.empty((len(dosages), row_bytes(dosages.shape[1], False)), np.uint8)
    return calls if _dosages_to_calls(read_only(dosages), calls) else None


@jit_inline
def _four_calls(word: int) -> int:
    """Pack four dosage bytes into one byte of calls. Their top and bottom bits tell 254, 255, 127 and 0 apart."""
    top, bottom = (word >> 7) & 0x01010101, word & 0x01010101
    # For 254, 255, 127 and 0, the top and bottom bits are 10, 11, 01 and 00, and this gives the codes 0, 1, 2 and 3.
    codes = (top << 1 | (top ^ bottom)) ^ 0x03030303
    # The product shifts each byte's 2-bit code into the top byte, side by side.
    return np.uint32(codes * 0x01041040) >> 24  # type: ignore[return-value]


@jit
def _dosages_to_calls(dosages: Bytes, calls: Bytes) -> bool:
    """Pack dosage bytes into 2-bit `calls`. Stop and return False at the first variant with a fractional dosage."""
    n = dosages.shape[1]
    for j in range(dosages.shape[0]):
        fractional = False
        for i in range(n):
            value = load8(dosages, j * n + i)
            fractional |= (value != 0) & (value != DOSAGE_UNIT) & (value < 2 * DOSAGE_UNIT)
        if fractional:
            return False
        for k in range(n // 4):
            calls[j, k] = _four_calls(np.int64(load32(dosages, j * n + 4 * k)))  # type: ignore[arg-type]
        if n % 4:
            last = 0
            for i in range(n % 4):
                last |= load8(dosages, (j + 1) * n - n % 4 + i) << (8 * i)
            calls[j, n // 4] = _four_calls(last) & ((1 << 2 * (n % 4)) - 1)
    return True


@jit
def pack_counts(counts: Bytes) -> Bytes:
    """Pack pgenlib's allele counts (0, 1, 2, and -9 for missing) as 2-bit calls. Rows are a multiple of 4 wide."""
    calls = np.empty((counts.shape[0], counts.shape[1] // 4), np.uint8)
    flat = calls.reshape(-1)
    for k in range(flat.size):
        # One product gathers four codes, in which -9 has become 3. A `.bed` has 3, 2, 0, 1 for these 0, 1, 2, 3.
        codes = np.uint32((load32(counts, 4 * k) & 0x03030303) * 0x01041040) >> 24
        flat[k] = ~(codes ^ (codes >> 1 & 0x55))
    return calls


@jit_inline
def round_dosage(count: np.float32) -> np.int32:
    """Round an allele count, at most 2, to a dosage byte."""
    return np.int32(min(count, np.float32(2)) * np.float32(DOSAGE_UNIT) + np.float32(0.5))


@jit
def round_dosages(counts: Singles) -> Bytes:
    """Round rows of allele counts to dosage bytes. NaN and negative counts become missing."""
    dosages = np.empty(counts.shape, np.uint8)
    for j in range(counts.shape[0]):
        for i in range(counts.shape[1]):
            count = counts[j, i]
            dosages[j, i] = round_dosage(count) if count >= 0 else np.int32(MISSING_DOSAGE)
    return dosages
