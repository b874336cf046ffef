"""One pass over the genotypes that sweeps several variational fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_kernels.arrays import Singles, aligned_zeros
from bayesgen_kernels.regression.mean_sweep import sweep_means
from bayesgen_kernels.regression.products import digit_rows, make_scratch
from bayesgen_kernels.regression.residuals import project
from bayesgen_kernels.regression.variational import Factors


class Column(NamedTuple):
    """One of several independent fits to the same samples, weights and covariates. Its arrays are contiguous."""

    factors: Factors
    means: Singles
    residual: Singles
    """By slot, this is the response less X times the means. It still holds the fixed effects."""


def sweep_together(training: Training, columns: Sequence[Column], threads: int) -> None:
    """Update each marker's factor in turn in every column, and keep the columns' means and residuals current.

    A column's result depends neither on the other columns nor on the threads.
    """
    design = training.design

    def sweep(column: Column) -> None:
        projection = np.zeros(len(design.basis))
        project(design.basis, design.weights, column.residual, projection)
        work = aligned_zeros((2, design.gram.shape[1]))
        sweep_means(design, *column, projection, work, make_scratch(design.weights.size, digit_rows(design.weights)))

    list(map_in_order(sweep, columns, threads))
