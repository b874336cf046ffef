"""Vectors over samples, rounded once so that stored genotypes can be multiplied by them without being unpacked.

X is allele counts as samples by variants, with 0 for a missing call. Z is X less each variant's mean, also with 0 for a
missing call. V is the rounded vectors. Products with V are exact, so removing the mean from them loses nothing.
"""

import numpy as np

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bytes, Floats
from bayesgen_kernels.association import row_products
from bayesgen_kernels.association.row_products import BASE, MISSING, SQUARE_HIGH, SQUARE_LOW, VALUE


class RoundedVectors:
    """The columns of `vectors`, for rows of dosages or of calls.

    Each digit costs as much as the first, and keeps 7 more bits of a column's largest value. Three move a z-score by
    about 1e-6, and one is exact for zeros and ones.
    """

    def __init__(self, vectors: Floats, dosages: bool, n_digits: int = 3) -> None:
        largest = np.maximum(vectors.max(axis=0), -vectors.min(axis=0))
        self._scales = row_products.MAX_LEADING_DIGIT * BASE ** (n_digits - 1) / np.where(largest > 0, largest, 1)
        self._digits, totals = row_products.to_digits(vectors, self._scales, n_digits, dosages)
        self._totals = totals / self._scales
        self._place_values = float(BASE) ** np.arange(n_digits)
        self._dosages, self._unit = dosages, DOSAGE_UNIT if dosages else 1

    def _products(self, rows: Bytes, meaning: int) -> Floats:
        """Multiply the rows, whose genotypes have this `meaning`, and put each vector's digits together."""
        shape = len(rows), self._scales.size, self._place_values.size
        columns = row_products.digit_products(rows, self._dosages, meaning, self._digits)[:, : shape[1] * shape[2]]
        return columns.reshape(shape) @ self._place_values / self._scales

    def counts(self, rows: Bytes) -> Floats:
        """Compute X'V."""
        return self._products(rows, VALUE) / self._unit

    def squared_counts(self, rows: Bytes) -> Floats:
        """Compute X'V with each allele count squared."""
        upper = 256 * self._products(rows, SQUARE_HIGH) if self._dosages else 0
        return (self._products(rows, SQUARE_LOW) + upper) / self._unit**2

    def missing(self, rows: Bytes) -> Floats:
        """Sum V over each variant's samples with a missing call."""
        return self._products(rows, MISSING)

    def _called(self, block: GenotypeBlock) -> Floats:
        """Sum V over each variant's called samples."""
        sums, incomplete = np.tile(self._totals, (len(block), 1)), block.called < block.n_samples
        if incomplete.any():
            sums[incomplete] -= self.missing(block.rows if incomplete.all() else block.rows[incomplete])
        return sums

    def centred(self, block: GenotypeBlock) -> Floats:
        """Compute Z'V."""
        return self.counts(block.rows) - block.mean[:, None] * self._called(block)

    def centred_squares(self, block: GenotypeBlock) -> Floats:
        """Compute Z'V with each element of Z squared."""
        mean = block.mean[:, None]
        return self.squared_counts(block.rows) - 2 * mean * self.counts(block.rows) + mean**2 * self._called(block)
