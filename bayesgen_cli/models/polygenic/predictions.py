"""Every sample's genetic value, from one set of effects."""

import numpy as np

from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_kernels.arrays import Floats


def genetic_values(
    problem: RegressionProblem, trained: TiledGenotypes, others: TiledGenotypes | None, effects: Floats
) -> Floats:
    """Multiply the centred genotypes of the `trained` samples and any `others` by `effects`, in sample order."""
    values, unit = np.empty(problem.genotypes.n_samples), float(np.abs(effects).max()) or 1.0
    row = effects[None] / unit
    values[problem.training] = trained.times(row)[0, trained.slots]
    if others is not None:
        values[np.delete(np.arange(values.size), problem.training)] = others.times(row)[0, others.slots]
    return values * unit
