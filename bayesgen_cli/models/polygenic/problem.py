"""What every way of fitting takes, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.result import Methods
from bayesgen_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class RegressionProblem:
    """The regression y = design @ fixed + (X - mean) @ beta + e, with var(e_i) = residual variance / weight_i."""

    genotypes: Genotypes
    """These have every sample, and only the variants that vary among the training samples."""
    training: Ints
    """These index the samples with a usable record, in ascending order. `y` and `weights` have an entry for each."""
    y: Floats
    binary: bool
    design: Floats
    """It has a row for every sample, with no missing values. The intercept is first; training rows have full rank."""
    design_names: tuple[str, ...]
    weights: Floats | None
    mean: Floats
    """This is each variant's mean allele count in the training samples. A missing call takes this value."""
    variance: Floats
    """This is the variance of each variant's allele counts in the training samples."""
    marker_scale: Floats
    """This factor on each effect's prior variance is 1, or 1 / variance if standardised, or the LDAK model's."""
    annotations: Annotations | None = None


@dataclass(frozen=True)
class Fit:
    """The estimates of any kind of inference. Effects are per allele, and all values are on the trait's scale."""

    beta: Floats
    beta_sd: Floats
    pip: Floats
    genetic_value: Floats
    """This is (X - mean) @ beta, for every sample."""
    genetic_sd: Floats
    predicted: Floats
    """This is each sample's fixed effects plus the genetic value, or for a binary trait the risk."""
    summary: pl.DataFrame
    """The rows are `h2`, `genetic_variance`, `residual_variance`, the model's parameters, and each `fixed:<name>`."""
    methods: Methods
    draws: Mapping[str, Floats] = field(default_factory=dict)
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
