"""A kinship matrix that was made elsewhere, lined up with the samples of some genotypes."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats, Ints

MAX_KINSHIP_SAMPLES = 40_000
"""A GRM may have this many samples. LAPACK's 32-bit indices overflow not far above it."""


@dataclass(frozen=True)
class Kinship:
    """A GRM that the user supplied, with the row of each genotyped sample."""

    matrix: Floats
    rows: Ints
    """Per genotyped sample, its row in the matrix, or -1."""
    name: str = "the kinship"
    sources: tuple[Path, ...] = ()
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
