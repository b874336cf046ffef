"""Genotypes as three values with counts, so that a variant's saddlepoint costs the same at any number of samples.

`rows` holds the stored genotypes, with a row of bytes for each variant. Hard calls take 2 bits each. Dosages take a
byte each, which is `DOSAGE_UNIT` per copy or `MISSING_DOSAGE`. `strata` numbers each sample's stratum from 0.
"""

from functools import cached_property

import numpy as np

from bayesgen_cli.linalg.lanczos import gauss_quadrature
from bayesgen_cli.linalg.rounded_vectors import RoundedVectors
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints
from bayesgen_kernels.association.double_saddlepoint import count_dosages


class GenotypeClasses:
    """Counts the genotypes in each of some strata of samples."""

    def __init__(self, strata: Ints) -> None:
        self.strata, self.sizes = strata, np.bincount(strata)

    @cached_property
    def _members(self) -> RoundedVectors:
        return RoundedVectors((self.strata[:, None] == np.arange(self.sizes.size)).astype(float), False, n_digits=1)

    def _of_calls(self, rows: Bytes, mean: Floats) -> tuple[Floats, Floats]:
        """Give the genotypes 0, 1 and 2 and their counts, as variants by strata by 3.

        A missing call is counted as the genotype that is nearest to the variant's mean.
        """
        copies, squares = self._members.counts(rows), self._members.squared_counts(rows)
        called = self.sizes - self._members.missing(rows)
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
