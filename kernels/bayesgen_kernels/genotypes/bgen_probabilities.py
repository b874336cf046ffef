"""Dosage bytes from the inflated probabilities of a variant in BGEN's second layout.

The block has the number of samples (4 bytes), of alleles (2), the least and the greatest ploidy, a byte for each sample
with its ploidy and a top bit for a missing genotype, whether it is phased, and the bits of a probability. A biallelic
diploid then has two probabilities: of two first alleles and of one, or if phased, that each haplotype has the first.
"""

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes
from bayesgen_kernels.genotypes.words import load8, load32
from bayesgen_kernels.jit import jit, jit_inline

_PLOIDY_AT = 8
_MISSING_BIT = 0x80


@jit_inline
def _decode(block: Bytes, phased: bool, width: int, out: Bytes) -> bool:
    """Fill `out` from probabilities of `width` bytes, and tell whether they were all possible."""
    at, one = _PLOIDY_AT + out.size + 2, np.int32(256**width - 1)
    scale, weight, possible = np.float32(DOSAGE_UNIT / one), np.int32(1 if phased else 2), True
    for i in range(out.size):
        if width == 1:
            first, second = np.int32(load8(block, at + 2 * i)), np.int32(load8(block, at + 2 * i + 1))
        else:
            both = load32(block, at + 4 * i)
            first, second = np.int32(both & 0xFFFF), np.int32(both >> 16)
        possible &= phased | bool(np.int32(first + second) <= one)
        copies = np.int32(2 * one - weight * first - second)
        dosage = np.int32(np.float32(copies) * scale + np.float32(0.5))
        out[i] = np.int32(MISSING_DOSAGE) if load8(block, _PLOIDY_AT + i) & _MISSING_BIT else dosage
    return possible


@jit
def decode_usual(block: Bytes, out: Bytes) -> bool:
    """Fill `out` with the second allele's dosages, and tell whether the block is sound and of the usual kind."""
    n = out.size
    if block.size < _PLOIDY_AT + n + 2 or load32(block, 0) != n or load32(block, 4) != 0x02020002:
        return False
    phased, bits = block[_PLOIDY_AT + n], block[_PLOIDY_AT + n + 1]
    if phased > 1 or block.size != _PLOIDY_AT + n + 2 + n * np.int64(bits) // 4:
        return False
    if bits == 8:
        return _decode(block, phased == 1, 1, out)
    return bits == 16 and _decode(block, phased == 1, 2, out)
