"""Every sample's genetic value, from one set of effects."""

import numpy as np

from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_kernels.arrays import Floats


def genetic_values(problem: RegressionProblem, trained: TiledGenotypes, effects: Floats, threads: int) -> Floats:
    """Multiply every sample's centred genotypes by `effects`. The training samples' are already loaded as `trained`."""
    values, unit = np.empty(problem.genotypes.n_samples), float(np.abs(effects).max()) or 1.0
    row = (effects / unit).astype(np.float32)[None]
    values[problem.training] = trained.times(row)[0, trained.slots]
    if (rest := np.delete(np.arange(values.size), problem.training)).size:
        others = TiledGenotypes(problem.genotypes.take_samples(rest), problem.mean, threads)
        values[rest] = others.times(row)[0, others.slots]
    return values * unit
