"""The correlations of one locus, as another program wrote them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped


@dataclass(frozen=True)
class LDMatrix:
    """A dense matrix of r for one locus, with the variants of its rows."""

    variants: pl.DataFrame
    """It has `variant`, and perhaps the other variant columns, in the matrix's order.

    With no alleles, r is taken to be between the study's effect alleles.
    """
    r: np.ndarray
    """It is symmetric and finite, with a diagonal of 1. It need not be positive semi-definite."""
    n_samples: int | None = None
    name: str = "the LD matrix"
    sources: tuple[Path, ...] = ()
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
