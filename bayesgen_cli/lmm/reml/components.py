"""REML with any number of variance components, by Newton's method.

The records have covariance s² V. As in lme4 (Bates et al. 2015), V's parameters are elements of Cholesky factors of
the random effects' covariances over s². They need no bounds, and a variance of 0 is an ordinary maximum.

For a response y, a design X and df residual degrees of freedom, s² is profiled out. Up to a constant,

    -2 log L = log|V| + log|X'V⁻¹X| + df log(r'V⁻¹r),

where r are the generalised least-squares residuals. All but log|V| comes from C'V⁻¹C, for the columns C = [X, y].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from bayesgen_cli.linalg.newton import maximise
from bayesgen_cli.lmm.glm import NullModel, projected_grm
from bayesgen_cli.lmm.reml.likelihood import reml_log_likelihood
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_kernels.arrays import Floats

_TOLERANCE = 5e-11
"""The Newton decrement at convergence, over the square root of the degrees of freedom, as rounding grows with that."""
_STALLED_GRADIENT = 5e-4
"""If rounding stops the search before that, it has still converged when no element of the gradient exceeds this."""
_DIFFERENCE_STEP = 1e-6


class WeightedProducts(NamedTuple):
    """What REML needs of V at one value of its parameters, for the columns C of the design and the response."""

    log_det: float
    """log|V|."""
    cross: Floats
    """C'V⁻¹C."""
    gradient: Callable[[Floats], Floats]
    """Given a fixed symmetric matrix M, the gradient of log|V| + trace(M C'V⁻¹C) with respect to the parameters."""


class RandomEffects(Protocol):
    """A family of covariance matrices V."""

    @property
    def start(self) -> Floats:
        """The parameters from which the search starts."""

    def weighted_products(self, columns: Floats) -> Callable[[Floats], WeightedProducts]:
        """Give the function that evaluates the products of `columns` at some parameters."""


@dataclass(frozen=True)
class RemlFit:
    """The generalised least-squares fit at one value of V's parameters."""

    parameters: Floats
    coefficients: Floats
    covariance: Floats
    """The covariance of the fixed effects' `coefficients`."""
    residual_variance: float
    log_likelihood: float
    gradient: Floats
    converged: bool = True


class RemlLikelihood:
    """The restricted likelihood of `response`, with the fixed effects of `design` (records by columns)."""

    def __init__(self, random_effects: RandomEffects, design: Floats, response: Floats) -> None:
        # A nearly orthonormal design and its residual keep the digits that cross-products would lose.
        gram = design.T @ design
        # So C holds X R⁻¹, where R'R = X'X, and y less its least-squares fit. `at` maps the results back to X.
        r_factor = np.linalg.cholesky(gram + 1e-12 * np.diag(np.diag(gram))).T
        self._to_design = np.linalg.inv(r_factor)
        columns = np.empty((len(design), len(gram) + 1), order="F")
        orthonormal = np.matmul(design, self._to_design, out=columns[:, :-1])
        self._least_squares = orthonormal.T @ response
        columns[:, -1] = response - orthonormal @ self._least_squares
        self._min_sum_of_squares = 1e-14 * float(columns[:, -1] @ columns[:, -1])
        self._design_log_det = 2 * np.log(np.abs(np.diag(r_factor))).sum()
        self._products = random_effects.weighted_products(columns)
        self._start = random_effects.start
        self.df = design.shape[0] - design.shape[1]

    def at(self, parameters: Floats) -> RemlFit:
        """Fit the fixed effects and the residual variance at these parameters."""
        log_det, cross, gradient = self._products(parameters)
        inverse = np.linalg.inv(cross[:-1, :-1])
        # The columns times this contrast are the residuals.
        contrast = np.append(-inverse @ cross[:-1, -1], 1)
        squares = max(float(contrast @ cross[-1]), self._min_sum_of_squares)
        log_det += np.linalg.slogdet(cross[:-1, :-1])[1] + self._design_log_det
        # This is the derivative of -2 log L with respect to `cross`.
        by_cross = self.df / squares * np.outer(contrast, contrast)
        by_cross[:-1, :-1] += inverse
        return RemlFit(
            parameters,
            self._to_design @ (self._least_squares - contrast[:-1]),
            self._to_design @ inverse @ self._to_design.T * squares / self.df,
            squares / self.df,
            float(reml_log_likelihood(log_det, np.log(squares), self.df)),
            -gradient(by_cross) / 2,
        )

    def _inverse_information(self, fit: RemlFit, parameter_scale: float) -> Floats:
        """Invert the curvature, from differences of the gradient. Its eigenvalues are made positive to go uphill."""
        offsets = _DIFFERENCE_STEP * parameter_scale * np.eye(fit.parameters.size)
        changes = np.array([self.at(fit.parameters + offset).gradient for offset in offsets]) - fit.gradient
        curvatures, vectors = np.linalg.eigh((changes + changes.T) / (2 * _DIFFERENCE_STEP * parameter_scale))
        return vectors / np.maximum(np.abs(curvatures), 5e-10) @ vectors.T

    def maximise(self) -> RemlFit:
        """Find the REML estimates."""
        visited: list[Floats] = []
        inverse_information, parameter_scale = np.empty(0), 1.0

        def evaluate(parameters: Floats) -> tuple[float, RemlFit]:
            fit = self.at(parameters)
            return fit.log_likelihood, fit

        def propose(parameters: Floats, fit: RemlFit) -> tuple[Floats, Floats]:
            """Give the gradient and Newton's step. The curvature is renewed every third step, or after a long one."""
            nonlocal inverse_information, parameter_scale
            parameter_scale = max(1, np.abs(parameters).max())
            # After a short step the last curvature still serves.
            if len(visited) % 3 == 0 or np.abs(parameters - visited[-1]).max() > 0.1 * parameter_scale:
                inverse_information = self._inverse_information(fit, parameter_scale)
            visited.append(parameters)
            return fit.gradient, inverse_information @ fit.gradient

        tolerance = _TOLERANCE * self.df**0.5
        optimum = maximise(
            evaluate,
            propose,
            self._start,
            tolerance=tolerance,
            step_size=lambda step: np.abs(step).max() / parameter_scale,
        )
        fit, last_step = optimum.state, inverse_information @ optimum.state.gradient
        if not optimum.converged:
            return replace(fit, converged=bool(np.abs(fit.gradient).max() < _STALLED_GRADIENT))
        # The last step gains too little to be checked, but it doubles the correct digits.
        return self.at(fit.parameters + last_step) if np.abs(last_step).max() < 1e-3 else fit


@dataclass(frozen=True)
class GrmComponents:
    """V = I + sum(t_k² K_k / mean(diag(K_k))), for any number of records-by-records covariance matrices K_k."""

    grms: Sequence[Floats]

    @property
    def start(self) -> Floats:
        """Half of the variance is residual, and the components share the rest equally."""
        return np.full(len(self.grms), len(self.grms) ** -0.5)

    @property
    def _mean_diagonals(self) -> Floats:
        return np.array([grm.diagonal().mean() for grm in self.grms])

    def ratios(self, parameters: Floats) -> Floats:
        """Give the variance that multiplies each matrix, over the residual variance."""
        return parameters**2 / self._mean_diagonals

    def weighted_products(self, columns: Floats) -> Callable[[Floats], WeightedProducts]:
        """Make the function that gives log|V| and the V⁻¹-weighted cross-products of `columns` at any variance ratios.

        Each evaluation inverts V, in time that grows as the cube of the records.
        """

        def at(parameters: Floats) -> WeightedProducts:
            covariance = np.eye(len(columns))
            for ratio, grm in zip(self.ratios(parameters), self.grms, strict=True):
                covariance += ratio * grm
            log_det = 2 * np.log(np.linalg.cholesky(covariance).diagonal()).sum()
            inverse = np.linalg.inv(covariance)
            weighted = inverse @ columns

            def gradient(by_cross: Floats) -> Floats:
                by_covariance = inverse - weighted @ by_cross @ weighted.T
                return 2 * parameters / self._mean_diagonals * [np.vdot(by_covariance, grm) for grm in self.grms]

            return WeightedProducts(log_det, columns.T @ weighted, gradient)

        return at


def fit_variance_components(grms: Sequence[Floats], design: Floats, response: Floats) -> tuple[Floats, RemlFit]:
    """Fit y = X b + sum(u_k) + e by REML, where u_k has covariance v_k grms[k], and give the v_k and the fit.

    One GRM is decomposed once and searched through its eigenvalues. Several need Newton's method.
    """
    components = GrmComponents(grms)
    likelihood = RemlLikelihood(components, design, response)
    if len(grms) > 1:
        fit = likelihood.maximise()
    else:
        fixed = NullModel(np.ones(response.size), np.linalg.qr(design)[0], response)
        n_fixed = design.shape[1]
        # The covariates get an eigenvalue of -1, so that they come first and can be cut off.
        eigenvalues, vectors = np.linalg.eigh(projected_grm(grms[0] / grms[0].diagonal().mean(), fixed, -1.0))
        eigenvalues = np.maximum(eigenvalues[n_fixed:], 0)
        squares = (response @ vectors[:, n_fixed:]) ** 2
        spectrum = Spectrum(eigenvalues, np.ones(eigenvalues.size), eigenvalues, squares)
        fit = likelihood.at(np.sqrt([spectrum.best_ratio]))
    return fit.residual_variance * components.ratios(fit.parameters), fit
