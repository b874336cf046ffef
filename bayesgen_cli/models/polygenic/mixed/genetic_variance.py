"""The variance of the genetic values Z b over the training samples, from draws in the GRM's eigenbasis.

Z are the centred genotypes and b the marker effects. The fit works on x = `Rotated.x`, which is Z with record weights
applied, the covariates projected out, and the samples rotated onto the GRM's eigenvectors. So x'b lacks the part of the
genetic values that lies along the covariates, which is L b for L = `Rotated.loadings`.

The *coordinates* of a draw are x'b followed by L b. They determine Z b, without a pass over the genotypes.
"""

import numpy as np

from bayesgen_cli.linalg.tiles import Matrix, add_gram, mirror
from bayesgen_cli.models.polygenic.mixed.model import MixedModel
from bayesgen_cli.models.polygenic.mixed.rotated import Rotated
from bayesgen_kernels.arrays import Floats


class GeneticVariance:
    """This computes the variance of the genetic values from a draw's coordinates."""

    def __init__(self, model: MixedModel, data: Rotated) -> None:
        self._n_training = model.problem.training.size
        # For independent effects of variance 1, regress L b on x'b, whose variances are the eigenvalues. Keep the
        # slopes, and the symmetric square root of the residual covariance.
        self._slopes = (data.loadings.astype(np.float32) @ data.x) / data.eigenvalues
        residual_covariance = data.loadings @ data.loadings.T - (self._slopes * data.eigenvalues) @ self._slopes.T
        values, vectors = np.linalg.eigh(residual_covariance)
        self._residual_root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        self._axis_products = None if model.problem.weights is None else self._unweighted_axis_products(model, data)

    def _unweighted_axis_products(self, model: MixedModel, data: Rotated) -> Matrix:
        """Give B'B, where B turns coordinates c into genetic values, whose sum of squares is then c'B'B c.

        Without record weights B'B is the identity, and is not needed.
        """

        def axes(samples: slice, block: Matrix) -> Matrix:
            """Give the rows of B for these samples, whose genotypes are `block`, as markers by samples."""
            basis = model.basis[samples] / model.root_weights[samples, None]
            rotated = (block.T.astype(np.float32, copy=False) @ data.x) / data.eigenvalues - basis @ self._slopes
            return np.hstack([rotated, basis], dtype=np.float32)

        total = np.zeros((sum(self._slopes.shape),) * 2, np.float32)
        for block in model.markers.over_samples(axes, "Genetic variance", model.threads):
            add_gram(total, block, model.threads)
        return mirror(total)

    def draw_coordinates(self, rotated: Floats, effect_variances: Floats, rng: np.random.Generator) -> Floats:
        """Extend each row of `rotated`, a draw of x'b, to coordinates by drawing L b given it.

        That draw's effects are independent normals, with its entry of `effect_variances`. The fixed effects absorb L b,
        so the trait says nothing more about it, and it comes from the prior.
        """
        noise = rng.normal(size=(len(rotated), len(self._residual_root)))
        from_prior = np.sqrt(effect_variances[:, None]) * noise @ self._residual_root
        return np.hstack([rotated, rotated @ self._slopes.T + from_prior])

    def from_coordinates(self, coordinates: Floats) -> Floats:
        """Give the variance of the genetic values for each row of coordinates."""
        transformed = (
            coordinates if self._axis_products is None else coordinates.astype(np.float32) @ self._axis_products
        )
        return np.vecdot(coordinates, transformed) / self._n_training
