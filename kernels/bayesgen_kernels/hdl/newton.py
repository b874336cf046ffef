"""HDL's maximum likelihood, for pairs of normal scores whose covariance is linear in three components.

A row of `cells` holds a count of scores, three loadings, and the scores' sums of products (11, 12, 22). Their
covariance is the loadings times `theta`, which has the entries 11, 12, 22 of each component in turn. A cell with a
negative count and no products is a barrier, which keeps its covariance positive definite.

In HDL, a *score* is a trait's z-scores projected on one eigenvector of an LD matrix R, and a cell is a band of similar
eigenvalues. The components are the genetic signal, the intercept and a noise that variants do not share. Their loadings
are the band's mean values of RR, of R and of 1. Below, V is a cell's 2 by 2 covariance, and S its sums of products.
"""

import numpy as np

from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.jit import jit

COUNT, LOADINGS, PRODUCTS, WIDTH = 0, 1, 4, 7
"""These are the first column of each part of a cell, and its width."""
SIZE = 9
"""This is the length of `theta`."""
_MAX_STEPS = 200
_MAX_HALVINGS = 40
_NEARLY_CONVERGED = 1e-3
"""A search that stalls with the gradient times the step under this still counts as converged."""


@jit
def _covariance(cells: Floats, row: int, theta: Floats) -> tuple[float, float, float]:
    """Return the entries 11, 12 and 22 of one cell's covariance matrix."""
    x, y, z = cells[row, LOADINGS], cells[row, LOADINGS + 1], cells[row, LOADINGS + 2]
    return (
        x * theta[0] + y * theta[3] + z * theta[6],
        x * theta[1] + y * theta[4] + z * theta[7],
        x * theta[2] + y * theta[5] + z * theta[8],
    )


@jit
def log_likelihood(cells: Floats, theta: Floats) -> float:
    """Sum -(count log|V| + tr(V⁻¹ S)) / 2 over the cells, where V is a cell's covariance and S its products.

    It is minus infinity if any V is not positive definite.
    """
    total = 0.0
    for row in range(len(cells)):
        if cells[row, COUNT] != 0:
            a, b, c = _covariance(cells, row, theta)
            det = a * c - b * b
            if not (a > 0 and det > 0):
                return -np.inf
            trace_times_det = c * cells[row, PRODUCTS] - 2 * b * cells[row, PRODUCTS + 1] + a * cells[row, PRODUCTS + 2]
            total -= 0.5 * (cells[row, COUNT] * np.log(det) + trace_times_det / det)
    return total


@jit
def _derivatives(cells: Floats, theta: Floats, observed: bool, gradient: Floats, information: Floats) -> None:
    """Fill `gradient` with the derivatives in theta, and `information` with the observed or the expected one.

    A cell's gradient in V is (V⁻¹ S V⁻¹ - count V⁻¹) / 2, where entry 12 counts twice. Its information between two
    changes A and B of V is tr(V⁻¹ A X B). For the observed information X is V⁻¹ S V⁻¹ - count V⁻¹ / 2, and for the
    expected one it is |count| V⁻¹ / 2. The loadings carry both over to theta.
    """
    gradient[:], information[:] = 0, 0
    for row in range(len(cells)):
        count = cells[row, COUNT]
        if count == 0:
            continue
        a, b, c = _covariance(cells, row, theta)
        inverse_det = 1 / (a * c - b * b)
        p, q, r = c * inverse_det, -b * inverse_det, a * inverse_det
        s, t, u = cells[row, PRODUCTS], cells[row, PRODUCTS + 1], cells[row, PRODUCTS + 2]
        # With (p, q, r) the entries of V⁻¹ and (s, t, u) those of S, these are the entries of V⁻¹ S V⁻¹.
        x = p * p * s + 2 * p * q * t + q * q * u
        y = p * q * s + (p * r + q * q) * t + q * r * u
        z = q * q * s + 2 * q * r * t + r * r * u
        cell_gradient = (0.5 * (x - count * p), y - count * q, 0.5 * (z - count * r))
        if observed:
            x, y, z = x - 0.5 * count * p, y - 0.5 * count * q, z - 0.5 * count * r
        else:
            x, y, z = 0.5 * abs(count) * p, 0.5 * abs(count) * q, 0.5 * abs(count) * r
        left, right = p * y + q * x, q * z + r * y
        cell_information = (p * x, left, q * y, left, p * z + 2 * q * y + r * x, right, q * y, right, r * z)
        for i in range(SIZE):
            loading = cells[row, LOADINGS + i // 3]
            gradient[i] += loading * cell_gradient[i % 3]
            for j in range(SIZE):
                information[i, j] += loading * cells[row, LOADINGS + j // 3] * cell_information[i % 3 * 3 + j % 3]


@jit
def _fix_correlation(
    theta: Floats, correlation: float, barrier: float, observed: bool, gradient: Floats, information: Floats
) -> None:
    """Apply the chain rule for theta[1] = correlation * sqrt(theta[0] * theta[2]) to the derivatives.

    A log barrier of strength `barrier` on those two variances is added.
    """
    covariance = correlation * np.sqrt(theta[0] * theta[2])
    for i in (0, 2):
        slope = 0.5 * covariance / theta[i]
        gradient[i] += slope * gradient[1]
        for j in range(SIZE):
            information[i, j] += slope * information[1, j]
        for j in range(SIZE):
            information[j, i] += slope * information[j, 1]
    # Add the second derivatives of theta[1]. Fisher scoring takes them only if they cannot lower the information.
    curvature = 0.25 * covariance * gradient[1]
    if observed or curvature > 0:
        for i in (0, 2):
            for j in (0, 2):
                information[i, j] += (curvature if i == j else -curvature) / (theta[i] * theta[j])
    for i in (0, 2):
        gradient[i] += 0.5 * barrier / theta[i]
        information[i, i] += 0.5 * barrier / theta[i] ** 2


@jit
def _objective(cells: Floats, theta: Floats, correlation: float, barrier: float) -> float:
    """Return the log-likelihood. If `correlation` is given, first set theta[1] from it, and add the barrier."""
    if np.isnan(correlation):
        return log_likelihood(cells, theta)
    if not (theta[0] > 0 and theta[2] > 0):
        return -np.inf
    theta[1] = correlation * np.sqrt(theta[0] * theta[2])
    return log_likelihood(cells, theta) + 0.5 * barrier * np.log(theta[0] * theta[2])


@jit
def _solve(matrix: Floats, vector: Floats, free: Bools, step: Floats) -> bool:
    """Solve for `step` by elimination on the free rows, overwriting `matrix`.

    Return False unless they are positive definite.
    """
    for i in range(SIZE):
        step[i] = vector[i] if free[i] else 0
    for i in range(SIZE):
        if free[i]:
            if not matrix[i, i] > 0:
                return False
            for j in range(i + 1, SIZE):
                if free[j]:
                    factor = matrix[j, i] / matrix[i, i]
                    step[j] -= factor * step[i]
                    for k in range(i + 1, SIZE):
                        matrix[j, k] -= factor * matrix[i, k]
    for i in range(SIZE - 1, -1, -1):
        if free[i]:
            for j in range(i + 1, SIZE):
                step[i] -= matrix[i, j] * step[j]
            step[i] /= matrix[i, i]
    return True


@jit
def maximise(cells: Floats, theta: Floats, free: Bools, correlation: float, barrier: float, tolerance: float) -> float:
    """Move the `free` entries of a valid `theta` to the maximum, and return its value, or NaN if none is found.

    It takes Fisher scoring and then Newton steps, with step-halving, until the gradient times the step is under
    `tolerance`. Unless it is NaN, `correlation` is fixed for the first component. Entry 1 must then not be free, and
    `barrier` is the strength of a barrier on that component's variances.
    """
    correlation_is_fixed = not np.isnan(correlation)
    gradient = np.empty(SIZE)
    step = np.empty(SIZE)
    trial = np.empty(SIZE)
    information = np.empty((SIZE, SIZE))
    value = _objective(cells, theta, correlation, barrier)
    if not np.isfinite(value):
        return np.nan
    decrement = np.inf
    for iteration in range(_MAX_STEPS):
        solved = False
        # Scoring is the better guide far from the maximum, and Newton's method near it.
        for observed in (iteration > 1, False):
            if not solved:
                _derivatives(cells, theta, observed, gradient, information)
                if correlation_is_fixed:
                    _fix_correlation(theta, correlation, barrier, observed, gradient, information)
                solved = _solve(information, gradient, free, step)
        if not solved:
            return np.nan
        decrement, length = 0.0, 1.0
        for i in range(SIZE):
            decrement += gradient[i] * step[i]
        for _ in range(_MAX_HALVINGS):
            for i in range(SIZE):
                trial[i] = theta[i] + length * step[i]
            trial_value = _objective(cells, trial, correlation, barrier)
            # This is Armijo's condition, with an allowance for rounding.
            if trial_value >= value + 0.1 * length * decrement - 1e-13 * abs(value):
                break
            length *= 0.5
        else:
            break
        value = trial_value
        for i in range(SIZE):
            theta[i] = trial[i]
        if decrement < tolerance:
            return value
    return value if decrement < _NEARLY_CONVERGED else np.nan


@jit
def maximise_each(cells: Floats, thetas: Floats, free: Bools, values: Floats) -> None:
    """Maximise each of a stack of cells from its row of `thetas`, in place, and put the log-likelihoods in `values`."""
    for k in range(len(cells)):
        values[k] = maximise(cells[k], thetas[k], free, np.nan, 0.0, 1e-8)
