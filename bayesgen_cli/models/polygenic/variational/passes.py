"""One pass over the genotypes that sweeps several variational fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgen_cli.linalg.tiled_genotypes import MAX_BATCH, one_digit_suffices
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.batch import BatchPlan
from bayesgen_kernels.regression.mean_sweep import FitState, sweep_means
from bayesgen_kernels.regression.records import as_records
from bayesgen_kernels.regression.residuals import project
from bayesgen_kernels.regression.variational import Factors


class Column(NamedTuple):
    """One of several independent fits to the same samples, weights and covariates. Its arrays are contiguous."""

    factors: Factors
    means: Singles
    residual: Singles
    """By slot, this is the response less X times the means. It still holds the fixed effects."""
    rough: bool = False
    """The sweep may take half the time by adding noise to x'e, of up to 4% of its standard error.

    That costs predictions nothing, but a fit's last sweeps need more precision in order to converge.
    """


def sweep_together(training: Training, columns: Sequence[Column], threads: int) -> None:
    """Update each marker's factor in turn in every column, and keep the columns' means and residuals current.

    A column's result depends neither on the other columns nor on the threads.
    """
    genotypes, design = training.genotypes, training.design

    def digits(column: Column) -> int:
        rough = column.rough and one_digit_suffices(
            column.residual, design.weights, 1 / float(column.factors.precision)
        )
        return 1 if rough and training.digits == 2 else training.digits

    def state(column: Column) -> FitState:
        projection = np.zeros(len(design.basis))
        project(design.basis, design.weights, column.residual, projection)
        return FitState(column.factors, column.means, projection)

    n_passes = -(-len(columns) // MAX_BATCH)
    for span in spans(len(columns), -(-len(columns) // max(n_passes, 1)) or 1):
        fits, plan = [state(column) for column in columns[span]], BatchPlan(tuple(map(digits, columns[span])), 1)
        with genotypes.start_pass(plan, [column.residual for column in columns[span]], design.weights, threads) as lent:
            genotypes.run(sweep_means, lent, design, as_records(fits), fits[0])
