"""The mixed model in the GRM's eigenbasis, where the polygenic term only widens each residual.

Let G be the training samples' centred genotypes and t their trait, both with record weights applied and the covariates
projected out. Let U be the eigenvectors of G G' whose eigenvalues are positive. The *rotated* genotypes are x = G'U and
the rotated trait is y = U't, so there is one observation for each eigenvector, and x'x is diagonal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from bayesgen_cli.linalg.tiles import Matrix, add_gram, mirror, spans
from bayesgen_cli.models.polygenic.mixed.model import MixedModel
from bayesgen_kernels.arrays import Floats, Singles


@dataclass(frozen=True)
class Rotated:
    """The regression y = x'b + e, rotated by the eigenvectors of the kinship matrix.

    If b is normal with variance `ratio` and e with variance 1, y_i has variance 1 + ratio * eigenvalues[i].
    """

    x: Singles
    """These genotypes are markers by eigenvectors."""
    y: Floats
    eigenvalues: Floats
    null_space_ss: float
    """This is the trait's sum of squares along the eigenvectors of eigenvalue 0, which are left out."""
    df: int
    """This is the number of training samples less the number of fixed effects."""
    genetic_scale: float
    """This is the genetic variance that an effect variance of 1 gives."""
    loadings: Floats
    """These are the markers' coefficients on the covariates' orthonormal basis, as covariates by markers."""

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
    """Decompose the Gram matrix, and express the markers and the trait in its eigenvectors.

    `model.gram` is G G' if `model.by_samples`, and otherwise G'G. `model.response` is t, scaled so that t't = df.
    `model.markers` are the genotypes before weighting and projection, `model.root_weights` the square roots of the
    record weights, and `model.basis` an orthonormal basis of the weighted covariates.
    """
    gram, precision = model.gram, model.markers.precision
    matrix = gram.write(np.empty((gram.response.size,) * 2))
    eigenvalues, eigenvectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    # Drop the eigenvalues that are 0 but for rounding, which come from fixed effects, duplicate samples, and markers in
    # perfect LD.
    first = int(np.searchsorted(eigenvalues, max(1e-12, np.finfo(precision).eps) * eigenvalues[-1]))
    eigenvalues, eigenvectors = eigenvalues[first:], eigenvectors[:, first:]

    if model.by_samples:
        # With U orthogonal to the covariates and the weights moved into it, the unprojected genotypes give x.
        eigenvectors -= model.basis @ (model.basis.T @ eigenvectors)
        y = model.response @ eigenvectors
        x = np.empty((model.problem.genotypes.n_variants, y.size), np.float32)
        eigenvectors *= model.root_weights[:, None]
        rotation = eigenvectors.astype(precision)
        basis = (model.basis * model.root_weights[:, None]).astype(precision)

        def rotate_block(markers: slice, block: Matrix) -> Matrix:
            """Fill these markers' rows of x from their genotypes (markers by samples), and give their loadings."""
            x[markers] = block @ rotation
            return block @ basis

        loadings = np.concatenate(list(model.markers.over_variants(rotate_block, "Rotating", model.threads))).T
    else:
        # With G'G = V Λ V', U is G V Λ^(-1/2). So x = V Λ^(1/2), and y follows from `gram.response`, which is G't.
        y = gram.response @ eigenvectors / np.sqrt(eigenvalues)
        x = np.ascontiguousarray(eigenvectors * np.sqrt(eigenvalues), np.float32)
        loadings = gram.left.T
    null_space_ss = max(0.0, model.df - float(y @ y))
    return Rotated(x, y, eigenvalues, null_space_ss, model.df, model.genetic_scale, loadings.astype(float))
