"""One pass over the genotypes: what each sample's calls are worth, with missing calls at the mean."""

import numpy as np

from bayesgen_cli.base import shards
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bools, Floats, Ints, row_bytes

# Up to this many bytes of genotypes, numpy is done before numba has started.
SMALL_JOB = 80_000_000
_BLOCK_BYTES = 1 << 20
# A block's totals take 32 times the space of one row of calls.
_FEWEST_ROWS = 128

_CODES_BY_BYTE = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
_COPIES_BY_BYTE = np.arange(256)[:, None] / DOSAGE_UNIT
_LOW_BITS = np.uint64(0x5555555555555555)


class _Plain:
    """The two kernels in numpy."""

    def __init__(self, genotypes: Genotypes, index: Ints) -> None:
        self.rows, self.n_samples, self.dosages = genotypes.read_rows(index), genotypes.n_samples, genotypes.dosages

    def tally(self) -> Ints:
        if self.dosages:
            called = self.rows != MISSING_DOSAGE
            values = (self.rows * called).astype(np.uint16)
            return np.column_stack([part.sum(axis=1, dtype=np.int64) for part in (called, values, values * values)])
        width = self.rows.shape[1]
        padded = np.pad(self.rows, ((0, 0), (0, -width % 8)))
        padded[:, width - 1] &= 0xFF >> 2 * (-self.n_samples % 4)
        low, high = padded.view("<u8") & _LOW_BITS, padded.view("<u8") >> 1 & _LOW_BITS
        missing, ones, nones = (
            np.bitwise_count(bits).sum(axis=1, dtype=np.int64) for bits in (low & ~high, high & ~low, low & high)
        )
        twos = self.n_samples - missing - ones - nones
        return np.column_stack([self.n_samples - missing, ones + 2 * twos, ones + 4 * twos]) * DOSAGE_UNIT ** np.arange(
            3
        )

    def sum(self, worth: Floats) -> Floats:
        totals, looked_up = np.zeros((2, self.rows.shape[1], 1 if self.dosages else 4))
        for row, by_code in zip(self.rows, worth, strict=True):
            if self.dosages:
                by_byte = np.interp(_COPIES_BY_BYTE, (0, 1, 2), by_code[[3, 2, 0]], right=by_code[1])
            else:
                by_byte = by_code[_CODES_BY_BYTE]
            # Only when it need not check the indices does `take` write straight into `out`.
            totals += by_byte.take(row, axis=0, out=looked_up, mode="clip")
        return totals.ravel()[: self.n_samples]


class _Compiled:
    def __init__(self, genotypes: Genotypes, index: Ints) -> None:
        self.block = genotypes.read_rows(index), genotypes.n_samples, genotypes.dosages

    def tally(self) -> Ints:
        from bayesgen_kernels.genotypes.rows import tally

        return tally(*self.block)

    def sum(self, worth: Floats) -> Floats:
        from bayesgen_kernels.scoring.sums import sum_rows

        return sum_rows(*self.block, worth)


def _plan(genotypes: Genotypes, n_variants: int) -> tuple[type[_Plain | _Compiled], list[slice]]:
    width = row_bytes(genotypes.n_samples, genotypes.dosages)
    # A row costs numpy about as much as a thousand more bytes would.
    small = n_variants * (width + 1000) <= SMALL_JOB
    size = max(_FEWEST_ROWS, _BLOCK_BYTES // width // 16 * 16)
    return _Plain if small else _Compiled, [slice(start, start + size) for start in range(0, n_variants, size)]


def frequencies(genotypes: Genotypes, index: Ints, threads: int, fewest_calls: int = 10) -> Floats:
    """Of the effect allele; NaN where too few samples are called."""
    block, parts = _plan(genotypes, index.size)
    tallies = map_in_order(lambda part: block(genotypes, index[part]).tally(), parts, threads)
    called, total, _ = np.concatenate(list(tallies)).T
    return total / (2 * DOSAGE_UNIT * np.where(called >= fewest_calls, called, np.nan))


def sum_worth(genotypes: Genotypes, worth: Floats, threads: int) -> tuple[Floats, Bools]:
    """Each sample's total, and which of the variants have no calls and so add nothing.

    `worth[j]` is for 0, 1 and 2 copies of the genotypes' effect allele. It must be linear if they are dosages.
    """
    index = np.arange(genotypes.n_variants)
    block, parts = _plan(genotypes, index.size)

    def sum_part(part: slice) -> tuple[Floats, Bools]:
        rows = block(genotypes, index[part])
        called, total, squares = rows.tally().T
        # With dosages these are not counts, but they give a linear worth its exact mean.
        twos = (squares - DOSAGE_UNIT * total) / (2 * DOSAGE_UNIT**2)
        ones = total / DOSAGE_UNIT - 2 * twos
        none, one, two = worth[part].T
        mean = (((called - ones - twos) * none + twos * two) + ones * one) / np.maximum(called, 1)
        return rows.sum(np.column_stack([two, mean, one, none])), called == 0

    totals, uncalled = np.zeros(genotypes.n_samples), np.zeros(index.size, bool)
    with progress("Scoring") as update:
        for part, (sums, without_calls) in zip(
            parts, shards.map_along("variants", sum_part, parts, threads), strict=True
        ):
            totals += sums
            uncalled[part] = without_calls
            update(min(part.stop, index.size), index.size)
    return totals, uncalled
