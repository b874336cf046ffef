"""The variance of the genetic values Z b over the training samples, from draws in the kinship's eigenbasis.

The rotated values x'b lack the part that lies along the covariates, and are weighted. This undoes both.
"""

import numpy as np

from bayesgen_cli.linalg.tiles import Matrix, add_gram, mirror
from bayesgen_cli.models.polygenic.mixed.model import MixedModel
from bayesgen_cli.models.polygenic.mixed.rotated import Rotated
from bayesgen_kernels.arrays import Floats


class GeneticVariance:
    """This computes the variance of genetic values from a draw's coordinates: x'b, then `Rotated.loadings` b."""

    def __init__(self, model: MixedModel, data: Rotated) -> None:
        self._n_training = model.problem.training.size
        # Regress the part along the covariates on the rotated values, and take the root of the residual covariance.
        self._slopes = (data.loadings.astype(np.float32) @ data.x) / data.eigenvalues
        unexplained = data.loadings @ data.loadings.T - (self._slopes * data.eigenvalues) @ self._slopes.T
        values, vectors = np.linalg.eigh(unexplained)
        self._unexplained_root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        self._products = None if model.problem.weights is None else self._unweighted_products(model, data)

    def _unweighted_products(self, model: MixedModel, data: Rotated) -> Matrix:
        """Give the inner products of the coordinates' axes, which are orthonormal only under the weights."""

        def axes(samples: slice, block: Matrix) -> Matrix:
            basis = model.basis[samples] / model.root_weights[samples, None]
            rotated = (block.T.astype(np.float32, copy=False) @ data.x) / data.eigenvalues - basis @ self._slopes
            return np.hstack([rotated, basis], dtype=np.float32)

        total = np.zeros((sum(self._slopes.shape),) * 2, np.float32)
        for block in model.markers.over_samples(axes, "Genetic variance", model.threads):
            add_gram(total, block, model.threads)
        return mirror(total)

    def complete(self, rotated: Floats, effect_variances: Floats, rng: np.random.Generator) -> Floats:
        """Draw the coordinates of normal effects, given x'b.

        The fixed effects absorb the part along the covariates, so that part comes from the prior.
        """
        noise = rng.normal(size=(len(rotated), len(self._unexplained_root)))
        from_prior = np.sqrt(effect_variances[:, None]) * noise @ self._unexplained_root
        return np.hstack([rotated, rotated @ self._slopes.T + from_prior])

    def of(self, coordinates: Floats) -> Floats:
        """Give the variance of the genetic values for each row of coordinates."""
        transformed = coordinates if self._products is None else coordinates.astype(np.float32) @ self._products
        return np.vecdot(coordinates, transformed) / self._n_training
