"""Solving with the kinship, and finding its spectrum, by products alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.models.association import NullModel
from bayesgen_cli.models.draws import PROBES, Draws
from bayesgen_cli.models.gwas.kinship import WHOLE, Times
from bayesgen_cli.models.gwas.nulls import project
from bayesgen_cli.models.gwas.variance import RATIOS, Spectrum
from bayesgen_kernels.arrays import Floats, Ints

_MOST_STEPS, _MOST_LANCZOS_STEPS, _STEPS_PER_LOOK = 2000, 400, 4
_PROBES = 15
_LIKELIHOOD_ERROR, _PAST_THE_INTERVAL = 0.05, 3.0
"""In log likelihood."""
_HIGHEST_ODDS = 100
"""Of genetic to residual variance. Beyond it the steps needed grow, and the tests hardly change."""


@dataclass(frozen=True)
class Operator:
    """For each column: the kinship less that column's part, weighted and less the covariates as in its fit."""

    times: Times
    fits: Sequence[NullModel]
    parts: Ints

    def __call__(self, vectors: Floats, columns: Ints) -> Floats:
        """`vectors` are free of the covariates already, and belong to those `columns`."""
        fits = [self.fits[column] for column in columns]
        roots = np.column_stack([fit.root_weights for fit in fits])
        product = self.times(vectors * roots, self.parts[columns]) * roots
        return np.column_stack([project(fit.basis, column) for fit, column in zip(fits, product.T, strict=True)])

    def solve(self, ratio: float, targets: Floats, tolerance: float, start: Floats | None = None) -> Floats:
        """(I + ratio K) x = targets, by conjugate gradients."""
        going, goal = np.arange(targets.shape[1]), tolerance**2 * (targets**2).sum(axis=0)
        solution = np.zeros(targets.shape) if start is None else start.copy()
        left = targets.copy() if start is None else targets - start - ratio * self(start, going)
        direction, squares = left.copy(), (left**2).sum(axis=0)
        for _ in range(_MOST_STEPS):
            if not (going := going[squares[going] > goal[going]]).size:
                return solution
            heading = direction[:, going]
            moved = heading + ratio * self(heading, going)
            length = squares[going] / (heading * moved).sum(axis=0)
            solution[:, going] += length * heading
            left[:, going] -= length * moved
            before, squares[going] = squares[going], (left[:, going] ** 2).sum(axis=0)
            direction[:, going] = left[:, going] + squares[going] / before * heading
        raise InputError("the mixed model's equations did not converge. Give --solver exact, or add --pcs.")


def _ritz(diagonal: Floats, beside: Floats) -> tuple[Floats, Floats, Floats]:
    """Eigenvalues, and their vectors' first and last elements: a row for each column of Lanczos coefficients."""
    steps = np.arange(len(diagonal))
    matrices = np.zeros((diagonal.shape[1], steps.size, steps.size))
    matrices[:, steps, steps], matrices[:, steps[1:], steps[:-1]] = diagonal.T, beside[:-1].T
    values, vectors = np.linalg.eigh(matrices)
    return np.maximum(values, 0), vectors[:, 0], vectors[:, -1]


def _trusted_up_to(values: Floats, first: Floats, last: Floats, n_samples: int) -> float:
    """Too few steps overstate the likelihood of high ratios. What a solve would leave bounds that error."""
    keep = 1 / (1 + np.outer(RATIOS, values))
    left = RATIOS * (keep @ (first * last))
    close = np.logical_and.accumulate(n_samples * left**2 < _LIKELIHOOD_ERROR * (keep @ first**2))
    return float(RATIOS[close].max(initial=0))


def estimate_spectrum(times: Times, fit: NullModel, mean_diagonal: float, draws: Draws) -> Spectrum:
    """Lanczos quadrature from the residuals and from random probes. One run gives the likelihood at every ratio."""
    now = np.column_stack([fit.residuals, project(fit.basis, draws.signs(PROBES, _PROBES))])
    columns, squares = np.arange(_PROBES + 1), (now**2).sum(axis=0)
    operator = Operator(times, [fit] * columns.size, np.full(columns.size, WHOLE))
    now, before = now / np.sqrt(np.maximum(squares, 1e-300)), np.zeros(now.shape)
    diagonal, beside, highest = [], [np.zeros(columns.size)], _HIGHEST_ODDS / mean_diagonal
    for step in range(1, _MOST_LANCZOS_STEPS + 1):
        ahead = operator(now, columns) - beside[-1] * before
        diagonal.append((ahead * now).sum(axis=0))
        ahead = project(fit.basis, ahead - diagonal[-1] * now)
        lengths = np.linalg.norm(ahead, axis=0)
        # A space that is used up adds only nodes of no weight.
        beside.append(np.where(lengths > 1e-9 * np.abs(diagonal[0]), lengths, 0))
        before, now = now, ahead / np.where(beside[-1] > 0, lengths, np.inf)
        if step % _STEPS_PER_LOOK == 0:
            values, first, last = _ritz(np.array(diagonal), np.array(beside[1:]))
            counts = (first[1:] ** 2 * squares[1:, None]).ravel() * fit.degrees_of_freedom / squares[1:].sum()
            trusted = min(highest, _trusted_up_to(values[0], first[0], last[0] * beside[-1][0], len(now)))
            response = values[0], first[0] ** 2 * squares[0]
            spectrum = Spectrum(values[1:].ravel(), counts, *response, fit.log_odds is not None, max(trusted, 1e-4))
            best, edge = spectrum.log_likelihood(np.array([spectrum.best_ratio(), trusted]))
            if trusted == highest or edge < best - _PAST_THE_INTERVAL:
                return spectrum
    raise InputError("the mixed model's variances could not be estimated. Give --solver exact, or add --pcs.")
