"""Genotypes as three values with counts, so that a variant's saddlepoint costs the same at any number of samples.

`rows` holds the stored genotypes, with a row of bytes for each variant. Hard calls take 2 bits each. Dosages take a
byte each, which is `DOSAGE_UNIT` per copy or `MISSING_DOSAGE`. `strata` numbers each sample's stratum from 0.
"""

import numpy as np

from bayesgen_cli.linalg.lanczos import gauss_quadrature
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints
from bayesgen_kernels.association.double_saddlepoint import count_dosages
from bayesgen_kernels.genotypes.rows import tally

_ALL_MISSING = 0b01010101
"""This byte holds four missing calls, in PLINK's 2-bit code."""


class GenotypeClasses:
    """Counts the genotypes in each of some strata of samples."""

    def __init__(self, strata: Ints) -> None:
        self.strata, self.sizes = strata, np.bincount(strata)
        member = strata == np.arange(self.sizes.size)[:, None]
        # Each stratum's mask has both bits set for each of its samples, in the layout of a row of calls.
        self._masks = np.packbits(member.repeat(2, axis=1), axis=1, bitorder="little")

    def _of_calls(self, rows: Bytes, mean: Floats) -> tuple[Floats, Floats]:
        """Give the genotypes 0, 1 and 2 and their counts, as variants by strata by 3.

        A missing call is counted as the genotype that is nearest to the variant's mean.
        """
        # Each stratum is tallied with the calls of all other samples set to missing.
        sums = [tally(rows & mask | ~mask & _ALL_MISSING, self.strata.size, False) for mask in self._masks]
        called, copies, squares = (np.array(sums) / [1, DOSAGE_UNIT, DOSAGE_UNIT**2]).T
        # x² - x is 2 for a genotype x of 2, and otherwise 0. So the number called and those two sums give the counts.
        twos = (squares - copies) / 2
        counts = np.stack([called - copies + twos, copies - 2 * twos, twos], axis=-1)
        counts[np.arange(len(rows)), :, np.rint(mean).astype(np.int64)] += self.sizes - called
        return np.broadcast_to(np.arange(3.0), counts.shape), counts

    def _of_dosages(self, rows: Bytes, mean: Floats) -> tuple[Floats, Floats]:
        """Reduce the dosages of each variant in each stratum to three values and their weights, by Gauss quadrature.

        The three values have the same first five moments as the dosages.
        """
        counts = np.zeros((len(rows), self.sizes.size, 256))
        count_dosages(np.array(rows), self.strata, counts)
        counts[np.arange(len(rows)), :, np.rint(mean * DOSAGE_UNIT).astype(np.int64)] += counts[..., MISSING_DOSAGE]
        return gauss_quadrature(np.arange(MISSING_DOSAGE) / DOSAGE_UNIT, counts[..., :MISSING_DOSAGE], 3)

    def __call__(self, rows: Bytes, dosages: bool, mean: Floats) -> tuple[Floats, Floats]:
        """Return three ascending genotypes and their counts, each as variants by strata by 3.

        A missing call adds nothing to a score, so it joins the class nearest the variant's `mean`.
        """
        return self._of_dosages(rows, mean) if dosages else self._of_calls(rows, mean)
