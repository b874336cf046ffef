"""The mixed model in the kinship's eigenbasis, where the polygenic term only widens each residual."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from bayesgen_cli.linalg.tiles import Matrix, add_gram, mirror, spans
from bayesgen_cli.models.polygenic.mixed.model import MixedModel
from bayesgen_kernels.arrays import Floats, Singles


@dataclass(frozen=True)
class Rotated:
    """y = x'b + e. If b is normal with `ratio` residual variances, y_i has 1 + ratio * eigenvalues[i] of them."""

    x: Singles
    """Markers by components."""
    y: Floats
    eigenvalues: Floats
    leftover: float
    """The trait's sum of squares in the directions that no marker reaches."""
    df: int
    genetic_scale: float
    loadings: Floats
    """`MixedModel.basis`' A: what was projected out of each marker."""

    def weights(self, ratio: float) -> Floats:
        """Give each rotated observation's precision at this variance ratio."""
        return 1 / (1 + ratio * self.eigenvalues)

    def marker_products(self, vector: Floats) -> Floats:
        """Give each marker's product with a vector over the rotated observations."""
        return np.einsum("ji,i->j", self.x, vector)

    def weighted_squares(self, weights: Floats) -> Floats:
        """Give each marker's weighted sum of squares."""
        return np.einsum("ji,ji,i->j", self.x, self.x, weights)

    def covariance_of(self, variances: Floats, threads: int) -> Matrix:
        """Give the covariance of x'b, for independent effects b with these variances."""
        total = np.zeros((self.y.size,) * 2, np.float32)
        for markers in spans(len(self.x), 2048):
            add_gram(total, self.x[markers] * np.sqrt(variances[markers, None]).astype(np.float32), threads)
        return mirror(total)


def rotate(model: MixedModel) -> Rotated:
    """Decompose the Gram matrix, and express the markers and the trait in its eigenvectors."""
    gram, precision = model.gram, model.markers.precision
    matrix = gram.write(np.empty((gram.response.size,) * 2))
    eigenvalues, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    # The rest are rounding error: the fixed effects, duplicate samples, and markers in perfect LD.
    first = int(np.searchsorted(eigenvalues, max(1e-12, np.finfo(precision).eps) * eigenvalues[-1]))
    eigenvalues, vectors = eigenvalues[first:], vectors[:, first:]

    if model.by_samples:
        vectors -= model.basis @ (model.basis.T @ vectors)
        y = model.response @ vectors
        x = np.empty((model.problem.genotypes.n_variants, y.size), np.float32)
        vectors *= model.root_weights[:, None]
        rotation, basis = vectors.astype(precision), (model.basis * model.root_weights[:, None]).astype(precision)

        def rotate_block(markers: slice, block: Matrix) -> Matrix:
            x[markers] = block @ rotation
            return block @ basis

        loadings = np.concatenate(list(model.markers.over_variants(rotate_block, "Rotating", model.threads))).T
    else:
        y = gram.response @ vectors / np.sqrt(eigenvalues)
        x = np.ascontiguousarray(vectors * np.sqrt(eigenvalues), np.float32)
        loadings = gram.left.T
    leftover = max(0.0, model.df - float(y @ y))
    return Rotated(x, y, eigenvalues, leftover, model.df, model.genetic_scale, loadings.astype(float))
