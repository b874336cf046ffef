"""Repeated measures with a random intercept and slope for each subject, and errors that are robust to that model.

A subject's records have covariance s² V, where V = I + Z P Z' and Z has the columns 1 and time. By Woodbury's
identity all that REML needs of V comes from 2 by 2 matrices, so a fit takes time in proportion to the records.

P is the 2 by 2 covariance of a subject's intercept and slope, over the residual variance s².
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.lmm.reml.components import RemlFit, RemlLikelihood, WeightedProducts
from bayesgen_kernels.arrays import Floats, Ints


def _cholesky_factor(parameters: Floats) -> Floats:
    """Arrange the three parameters as the lower triangle T, where P = T T'."""
    return np.array([[parameters[0], 0], [parameters[1], parameters[2]]])


class RandomSlopes:
    """The subjects and times of some records. Each subject's records lie together, and begin at one of `starts`.

    `time` is `age` standardised, by the mean and SD of `full_data` if these records are a subset of it.
    """

    start = np.array([1.5, 0, 0.75])
    """REML starts from uncorrelated intercepts and slopes with these SDs, in residual SDs."""

    def __init__(self, starts: Ints, age: Floats, full_data: "RandomSlopes | None" = None) -> None:
        """Standardise the ages, and keep each subject's Z'Z with its adjugate and determinant, for `shrinkage`."""
        self.starts = starts
        self.centre: float = full_data.centre if full_data else age.mean()
        self.age_sd: float = full_data.age_sd if full_data else age.std()
        self.counts = np.diff(starts, append=age.size)
        self.time = (age - self.centre) / self.age_sd
        self.gram = self.z_products(np.column_stack([np.ones(age.size), self.time]))
        """Each subject's Z'Z."""
        self._adjugate = self.gram[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
        self._determinant = self.gram[:, 0, 0] * self.gram[:, 1, 1] - self.gram[:, 0, 1] ** 2

    def totals(self, columns: Floats) -> Floats:
        """Sum each column over each subject's records."""
        return np.add.reduceat(columns, self.starts)

    def z_products(self, columns: Floats) -> Floats:
        """Compute Z'C for each subject's rows of the columns C: their sums, and their sums weighted by time.

        The shape is subjects by 2 by columns.
        """
        return np.stack([self.totals(columns), self.totals(columns * self.time[:, None])], axis=1)

    def shrinkage(self, relative_covariance: Floats) -> tuple[Floats, Floats]:
        """Compute each subject's 2 by 2 shrinkage matrix A, and its |V|, from P, the `relative_covariance`.

        A Z'e is the BLUP of the subject's intercept and slope from its residuals e, and V⁻¹ = I - Z A Z'. With G = Z'Z,
        |V| = 1 + trace(G P) + |P| |G|. A = (P⁻¹ + G)⁻¹ = (P + |P| adjugate(G)) / |V|, even if P is singular.
        """
        det_p = relative_covariance[0, 0] * relative_covariance[1, 1] - relative_covariance[0, 1] ** 2
        det_v = 1 + self.gram.reshape(-1, 4) @ relative_covariance.ravel() + det_p * self._determinant
        return (relative_covariance + det_p * self._adjugate) / det_v[:, None, None], det_v

    def solve(self, columns: Floats, shrinkage: Floats) -> Floats:
        """Compute V⁻¹C = C - Z A Z'C for the columns C, which takes each subject's shrunken line from its records."""
        blups = shrinkage @ self.z_products(columns)
        slopes = np.repeat(blups[:, 1], self.counts, axis=0) * self.time[:, None]
        return columns - np.repeat(blups[:, 0], self.counts, axis=0) - slopes

    def weighted_products(self, columns: Floats) -> Callable[[Floats], WeightedProducts]:
        """Give a function of the variance parameters that computes what REML needs of the columns C.

        The columns are the fixed effects and the response. They are reduced here to C'C and each subject's Z'C, so the
        function takes time in proportion to the subjects, and not to the records.
        """
        unweighted = columns.T @ columns
        z_products = self.z_products(columns).transpose(1, 2, 0).copy()
        sums, time_sums = z_products

        def evaluate(parameters: Floats) -> WeightedProducts:
            """For the columns C, give log|V|, C'V⁻¹C = C'C - sum(C'Z A Z'C) over subjects, and their gradient."""
            factor = _cholesky_factor(parameters)
            shrinkage, det_v = self.shrinkage(factor @ factor.T)
            (a, b), (_, c) = shrinkage.transpose(1, 2, 0).copy()  # Each subject's A is [[a, b], [b, c]].
            off_diagonal = (sums * b) @ time_sums.T
            weighted_cross = (
                unweighted - (sums * a) @ sums.T - off_diagonal - off_diagonal.T - (time_sums * c) @ time_sums.T
            )

            def gradient(m: Floats) -> Floats:
                """Give the gradient of log|V| + trace(M C'V⁻¹C) in the parameters, for the matrix M = `m`.

                With G = Z'Z and R = I - G A, the derivative in P is the sum over subjects of R G - R Z'C M C'Z R'.
                Twice that times the Cholesky factor T of P is the derivative in T.
                """
                # This is each subject's Z'C M C'Z.
                quadratic = np.einsum("ajc,bjc->cab", m @ z_products, z_products)
                r = np.eye(2) - self.gram @ shrinkage
                derivative_in_p = np.tensordot(r, self.gram - r @ quadratic, ((0, 2), (0, 2)))
                return (2 * derivative_in_p @ factor)[[0, 1, 1], [0, 0, 1]]  # These are T's lower triangle.

            return WeightedProducts(np.log(det_v).sum(), weighted_cross, gradient)

        return evaluate


@dataclass(frozen=True, kw_only=True)
class RandomSlopesFit(RemlFit):
    """A REML fit with the covariance and predictions of the random effects, which are in `RandomSlopes.time`."""

    relative_covariance: Floats
    """P: the covariance of a subject's intercept and slope, over the residual variance."""
    shrinkage: Floats
    """Each subject's A, as `RandomSlopes.shrinkage` gives it."""
    blups: Floats
    """The BLUP of each subject's intercept and slope, as subjects by 2."""


def fit_random_slopes(subjects: RandomSlopes, design: Floats, response: Floats) -> tuple[RandomSlopesFit, bool]:
    """Fit `response` by REML, with the fixed effects of `design`. Give the fit and whether it converged."""
    fit = RemlLikelihood(subjects, design, response).maximise()
    factor = _cholesky_factor(fit.parameters)
    relative_covariance = factor @ factor.T
    shrinkage = subjects.shrinkage(relative_covariance)[0]
    blups = shrinkage @ subjects.z_products((response - design @ fit.coefficients)[:, None])
    result = RandomSlopesFit(
        **vars(fit), relative_covariance=relative_covariance, shrinkage=shrinkage, blups=blups[..., 0]
    )
    return result, fit.converged


def sandwich(bread: Floats, scores: Floats) -> Floats:
    """Give the cluster-robust covariance of estimates (Liang and Zeger 1986), whatever the correlation within subjects.

    `bread` is the inverse of the information, and `scores` is each subject's score as subjects by parameters.
    """
    influence = scores @ bread
    return influence.T @ influence * len(scores) / (len(scores) - 1)


def standard_errors(gradients: Floats, covariance: Floats) -> Floats:
    """Give delta-method standard errors of quantities whose `gradients` are quantities by parameters."""
    return np.sqrt(np.maximum(np.sum(gradients @ covariance * gradients, axis=1), 0))
