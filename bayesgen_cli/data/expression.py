"""Genes' expression, and its associations with nearby variants."""

from dataclasses import dataclass, field

import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats, Ints, Singles


@dataclass(frozen=True)
class Expression:
    """Expression levels of genes, measured in genotyped samples."""

    genes: pl.DataFrame
    """The columns are `gene`, which is unique, `chrom` and `pos`."""
    samples: Ints
    """These are the rows, among the genotyped samples, of those that are analysed."""
    values: Singles
    """The shape is genes by analysed samples, and NaN is a missing value."""
    design: Floats
    """It has a row for each analysed sample, and columns for the intercept and covariates."""
    source: str = "the expression"
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)


@dataclass(frozen=True)
class Eqtls:
    """Summary statistics of cis-eQTL tests, for every tested pair of a gene and a variant."""

    pairs: pl.DataFrame
    """The columns are `gene`, `index`, `z` and `n`, and no pair repeats.

    `index` is the variant's row among those that the file was read for.
    """
    source: str = "the eQTLs"
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
