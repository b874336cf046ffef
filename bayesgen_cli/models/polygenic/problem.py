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
    """Every sample, and only the variants that vary among the training samples."""
    training: Ints
    """The samples with a usable record, ascending."""
    y: Floats
    """Per training sample."""
    binary: bool
    design: Floats
    """Per sample, with no missing values. The intercept is first; the training rows have full rank."""
    design_names: tuple[str, ...]
    weights: Floats | None
    """Per training sample."""
    mean: Floats
    """Per variant, the training samples' mean allele count. A missing call takes this value."""
    variance: Floats
    """Per variant, the variance of the training samples' allele counts."""
    marker_scale: Floats
    """Per variant, a factor on its effect's prior variance: 1, 1 / variance if standardised, or the LDAK model's."""
    annotations: Annotations | None = None


@dataclass(frozen=True)
class Fit:
    """The estimates of any kind of inference. Effects are per allele, and all values are on the trait's scale."""

    beta: Floats
    beta_sd: Floats
    pip: Floats
    genetic_value: Floats
    """Per sample: (X - mean) @ beta."""
    genetic_sd: Floats
    predicted: Floats
    """Per sample: the fixed effects plus the genetic value, or for a binary trait the risk."""
    summary: pl.DataFrame
    """`SUMMARY_SCHEMA`: `h2`, `genetic_variance`, `residual_variance`, the model's own, then `fixed:<name>`."""
    methods: Methods
    draws: Mapping[str, Floats] = field(default_factory=dict)
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
