"""A trait with its covariates, lined up with the samples of some genotypes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats, Ints

_MIN_RECORDS_FOR_OUTLIER_CHECK = 50


def dominant_record(deviations: Floats) -> tuple[int, float] | None:
    """Find an outlier that makes over half of the sum of squares, and give its row and share. NaN is skipped.

    `deviations` are the records' differences from their centre. With few nonzero ones, or no such outlier, it gives
    None.
    """
    sizes = np.abs(deviations)
    if np.count_nonzero(sizes > 0) < _MIN_RECORDS_FOR_OUTLIER_CHECK:
        return None
    row = int(np.nanargmax(sizes))
    share = float(1 / np.nansum((sizes / sizes[row]) ** 2))
    return (row, share) if share > 0.5 else None


@dataclass(frozen=True)
class Trait:
    """A phenotype and its fixed effects. Every array has a row for each genotyped sample, in the genotypes' order."""

    name: str
    values: Floats
    """NaN where the sample is not analysed. A binary trait is 0 for a control and 1 for a case."""
    binary: bool
    design: Floats
    """The intercept, then the covariates, of full rank in the analysed samples. NaN marks a missing value."""
    design_names: tuple[str, ...]
    weights: Floats | None = None
    """A record's residual variance is the common one divided by its weight."""
    sources: tuple[Path, ...] = ()
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    clusters: pl.Series | None = None
    """Labels that the samples of one person or pair share."""

    @property
    def analysed(self) -> Ints:
        """The rows of the samples that have the trait and every covariate."""
        return np.flatnonzero(~np.isnan(self.values))
