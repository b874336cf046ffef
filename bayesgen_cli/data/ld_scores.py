"""LD scores by annotation, and the counts that turn a regression's slopes into heritability.

A variant's LD score for an annotation is the sum, over nearby variants, of r² times the annotation's value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.data.lookup import rows_of
from bayesgen_kernels.arrays import Bools, Floats, Ints

BASE = "base"
"""The annotation that every variant has."""
COMMON_MAF = 0.05
"""As in ldsc's `.M_5_50` files, h2 is by default that of the variants above this MAF."""
_ROWS_AT_ONCE = 2048


def is_common(freq: Floats) -> Bools:
    """Mark the variants whose MAF is above `COMMON_MAF`."""
    # Rounded, so that the allele that is counted cannot decide a tie.
    return np.round(np.minimum(freq, 1 - freq), 9) > COMMON_MAF


@dataclass(frozen=True)
class AnnotationOverlap:
    """How annotations overlap, as sums over the variants that h2 counts. Those of chromosomes can be added."""

    products: Floats
    """This is A'A, where A is the matrix of variants by annotations. `sums` has the column sums of A."""
    sums: Floats
    n_variants: float
    binary: Bools
    """It marks the annotations that are 0 or 1 at every variant."""

    @classmethod
    def of(cls, columns: np.ndarray, counted: Bools) -> "AnnotationOverlap":
        """Sum over the `counted` variants. `columns` is annotations by variants."""
        products, sums = np.zeros((len(columns),) * 2), np.zeros(len(columns))
        # Single precision is exact for the counts in so few rows.
        for start in range(0, counted.size, _ROWS_AT_ONCE):
            weights = counted[start : start + _ROWS_AT_ONCE].astype(np.float32)
            part = columns[:, start : start + _ROWS_AT_ONCE] * weights
            products += part @ part.T
            sums += part @ weights
        # An annotation is taken as 0 or 1 if its sum of squares equals its sum, and that is a whole number.
        return cls(products, sums, int(counted.sum()), (products.diagonal() == sums) & (sums == sums.round()))

    def __add__(self, other: "AnnotationOverlap") -> "AnnotationOverlap":
        products, sums = self.products + other.products, self.sums + other.sums
        return AnnotationOverlap(products, sums, self.n_variants + other.n_variants, self.binary & other.binary)

    def take(self, index: Ints) -> "AnnotationOverlap":
        """Keep the annotations in `index`."""
        return AnnotationOverlap(
            self.products[np.ix_(index, index)], self.sums[index], self.n_variants, self.binary[index]
        )


@dataclass(frozen=True)
class Categories:
    """The annotations of a set of LD scores, with their sizes."""

    names: tuple[str, ...]
    counts: Floats
    """This is M, each annotation's sum over the panel's variants, which by default are only the common ones."""
    overlap: AnnotationOverlap | None = None
    """It is None if the overlap is not known."""
    labels: tuple[str, ...] = ()
    """These are the names in ldsc's output, if the scores came from its files."""

    def take(self, index: Ints) -> "Categories":
        """Keep the annotations in `index`."""
        names, labels = (tuple(texts[i] for i in index) if texts else () for texts in (self.names, self.labels))
        return Categories(names, self.counts[index], self.overlap and self.overlap.take(index), labels)


@dataclass(frozen=True)
class LDScores:
    """The LD score of each variant for each annotation."""

    variants: pl.DataFrame
    """It has `variant`, which is unique, `chrom` and `pos`, in genome order."""
    values: np.ndarray
    """The shape is annotations by variants."""
    categories: Categories
    weight_scores: Floats | None = None
    """These sum r² over the regression variants only, and set the regression weights. NaN is unknown."""
    source: str = "the LD scores"
    sources: tuple[Path, ...] = ()
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    def with_weights(self, weights: "LDScores") -> "LDScores":
        """Take the first column of `weights`, matched by ID, as the weight scores."""
        rows = rows_of(self.variants["variant"], weights.variants["variant"])
        weight_scores = np.where(rows < 0, np.nan, weights.values[0, rows].astype(float))
        return replace(self, weight_scores=weight_scores, sources=self.sources + weights.sources)


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Make names unique, by adding `_2`, `_3` and so on to repeats."""
    taken: dict[str, None] = {}
    for name in names:
        tried = (name if number == 1 else f"{name}_{number}" for number in range(1, len(names) + 2))
        taken[next(text for text in tried if text not in taken)] = None
    return tuple(taken)
