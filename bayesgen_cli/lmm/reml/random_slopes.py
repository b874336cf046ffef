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

    `time` is `age` standardised, by the mean and SD of `like` if these records are a subset of that.
    """

    start = np.array([1.5, 0, 0.75])
    """REML starts from uncorrelated intercepts and slopes with these SDs, in residual SDs."""

    def __init__(self, starts: Ints, age: Floats, like: "RandomSlopes | None" = None) -> None:
        self.starts = starts
        self.centre: float = like.centre if like else age.mean()
        self.age_sd: float = like.age_sd if like else age.std()
        self.counts = np.diff(starts, append=age.size)
        self.time = (age - self.centre) / self.age_sd
        self.gram = self.moments(np.column_stack([np.ones(age.size), self.time]))
        """Each subject's Z'Z."""
        self._adjugate = self.gram[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
        self._determinant = self.gram[:, 0, 0] * self.gram[:, 1, 1] - self.gram[:, 0, 1] ** 2

    def totals(self, columns: Floats) -> Floats:
        """Sum each column over each subject's records."""
        return np.add.reduceat(columns, self.starts)

    def moments(self, columns: Floats) -> Floats:
        """Compute each subject's Z' times the columns, as subjects by 2 by columns."""
        return np.stack([self.totals(columns), self.totals(columns * self.time[:, None])], axis=1)

    def shrinkage(self, relative: Floats) -> tuple[Floats, Floats]:
        """Given P as `relative`, compute each subject's 2 by 2 matrix A for which V⁻¹ = I - Z A Z', and its |V|.

        With G = Z'Z, |V| = 1 + trace(G P) + |P| |G|. A = (P⁻¹ + G)⁻¹ = (P + |P| adjugate(G)) / |V|, which holds even
        if P is singular.
        """
        determinant = relative[0, 0] * relative[1, 1] - relative[0, 1] ** 2
        determinants = 1 + self.gram.reshape(-1, 4) @ relative.ravel() + determinant * self._determinant
        return (relative + determinant * self._adjugate) / determinants[:, None, None], determinants

    def weighted(self, columns: Floats, shrinkage: Floats) -> Floats:
        """Multiply the columns by V⁻¹, given each subject's A."""
        lines = shrinkage @ self.moments(columns)
        slopes = np.repeat(lines[:, 1], self.counts, axis=0) * self.time[:, None]
        return columns - np.repeat(lines[:, 0], self.counts, axis=0) - slopes

    def weighted_products(self, columns: Floats) -> Callable[[Floats], WeightedProducts]:
        """Reduce the columns to each subject's moments, after which an evaluation does not touch the records."""
        unweighted = columns.T @ columns
        moments = self.moments(columns).transpose(1, 2, 0).copy()
        level, slope = moments

        def at(parameters: Floats) -> WeightedProducts:
            """For the columns C, give log|V|, C'V⁻¹C = C'C - sum(C'Z A Z'C) over subjects, and their gradient."""
            factor = _cholesky_factor(parameters)
            shrinkage, determinants = self.shrinkage(factor @ factor.T)
            (a, b), (_, c) = shrinkage.transpose(1, 2, 0).copy()  # Each subject's A is [[a, b], [b, c]].
            between = (level * b) @ slope.T
            cross = unweighted - (level * a) @ level.T - between - between.T - (slope * c) @ slope.T

            def gradient(by_cross: Floats) -> Floats:
                """Give the gradient of log|V| + trace(M C'V⁻¹C) in the parameters, for the matrix M = `by_cross`.

                With G = Z'Z and R = I - G A, the derivative in P is the sum over subjects of R G - R Z'C M C'Z R'.
                Twice that times the Cholesky factor T of P is the derivative in T.
                """
                quadratic = np.einsum("ajc,bjc->cab", by_cross @ moments, moments)
                remaining = np.eye(2) - self.gram @ shrinkage
                by_relative = np.tensordot(remaining, self.gram - remaining @ quadratic, ((0, 2), (0, 2)))
                return (2 * by_relative @ factor)[[0, 1, 1], [0, 0, 1]]

            return WeightedProducts(np.log(determinants).sum(), cross, gradient)

        return at


@dataclass(frozen=True, kw_only=True)
class RandomSlopesFit(RemlFit):
    """A REML fit with the covariance and predictions of the random effects, which are in `RandomSlopes.time`."""

    relative: Floats
    """P: the covariance of a subject's intercept and slope, over the residual variance."""
    shrinkage: Floats
    """Each subject's A, as `RandomSlopes.shrinkage` gives it."""
    lines: Floats
    """The BLUP of each subject's intercept and slope, as subjects by 2."""


def fit_random_slopes(subjects: RandomSlopes, design: Floats, response: Floats) -> tuple[RandomSlopesFit, bool]:
    """Fit `response` by REML, with the fixed effects of `design`. Give the fit and whether it converged."""
    fit = RemlLikelihood(subjects, design, response).maximise()
    factor = _cholesky_factor(fit.parameters)
    relative = factor @ factor.T
    shrinkage = subjects.shrinkage(relative)[0]
    lines = shrinkage @ subjects.moments((response - design @ fit.coefficients)[:, None])
    return RandomSlopesFit(**vars(fit), relative=relative, shrinkage=shrinkage, lines=lines[..., 0]), fit.converged


def sandwich(bread: Floats, scores: Floats) -> Floats:
    """Give the cluster-robust covariance of estimates (Liang and Zeger 1986), whatever the correlation within subjects.

    `bread` is the inverse of the information, and `scores` is each subject's score as subjects by parameters.
    """
    influence = scores @ bread
    return influence.T @ influence * len(scores) / (len(scores) - 1)


def standard_errors(gradients: Floats, covariance: Floats) -> Floats:
    """Give delta-method standard errors of quantities whose `gradients` are quantities by parameters."""
    return np.sqrt(np.maximum(np.sum(gradients @ covariance * gradients, axis=1), 0))
