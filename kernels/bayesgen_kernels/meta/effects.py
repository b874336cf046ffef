"""Weighted least squares across studies, with a variance between them, tau2.

For one variant, the k studies' effects y have the mean X beta and the variances v + tau2, where v are their squared
standard errors. X has p columns: an intercept and any *moderators*. With W = diag(1 / (v + tau2)),

    P = W - W X (X'WX)⁻¹ X'W.

Cochran's Q is y'Py at tau2 = 0, and the derivative of the REML log-likelihood in tau2 is (y'PPy - tr(P)) / 2.
"""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit, jit_inline

FIXED, MOMENTS, REML = range(3)
_SINGULAR = 1e-10
"""A moderator is collinear if the earlier ones leave less than this share of its sum of squares."""
_TOLERANCE = 1e-9
"""The REML search stops when y'PPy and tr(P) agree to this relative error."""
_BRACKET_FACTOR = 3.0
"""The search for a bracket around the REML estimate moves tau2 by this factor."""


@jit_inline
def _fit(y: Floats, v: Floats, x: Floats, tau2: float, basis: Floats, r_factor: Floats) -> tuple[float, float, float]:
    """Fit y on x by Gram-Schmidt with weights 1 / (v + tau2). Return y'Py, y'PPy and tr(P), or NaN if x is singular.

    P is the weighted projection away from x. `x` has a row for each column of the design. `basis` is scratch space, and
    `r_factor` is left with the QR factor, whose last column belongs to y.
    """
    p, k = x.shape[0], y.size
    # The rows of `basis` are the p weighted columns of the design, the weighted y, and the weights.
    for i in range(k):
        root = 1 / math.sqrt(v[i] + tau2)
        basis[p, i], basis[p + 1, i] = y[i] * root, root * root
        for j in range(p):
            basis[j, i] = x[j, i] * root
    for j in range(p):
        residual_squares = 0.0
        for i in range(k):
            residual_squares += np.square(basis[j, i])
        total_squares = residual_squares
        for earlier in range(j):
            total_squares += np.square(r_factor[earlier, j])
        if not residual_squares > _SINGULAR * total_squares:
            return math.nan, math.nan, math.nan
        r_factor[j, j] = math.sqrt(residual_squares)
        for i in range(k):
            basis[j, i] /= r_factor[j, j]
        for later in range(j + 1, p + 1):
            product = 0.0
            for i in range(k):
                product += basis[j, i] * basis[later, i]
            r_factor[j, later] = product
            for i in range(k):
                basis[later, i] -= product * basis[j, i]
    ypy = yppy = trace = 0.0
    for i in range(k):
        one_minus_leverage = 1.0
        for j in range(p):
            one_minus_leverage -= np.square(basis[j, i])
        ypy += np.square(basis[p, i])
        yppy += np.square(basis[p, i]) * basis[p + 1, i]
        trace += one_minus_leverage * basis[p + 1, i]
    return ypy, yppy, trace


@jit
def _reml_tau2(y: Floats, v: Floats, x: Floats, basis: Floats, r_factor: Floats) -> float:
    """Return the REML estimate of tau2: the largest root of y'PPy = tr(P), or 0 where that is likelier."""

    def score(tau2: float) -> float:
        """Give a number with the sign of the REML log-likelihood's derivative."""
        _, yppy, trace = _fit(y, v, x, tau2, basis, r_factor)
        return yppy / trace - 1

    def deviance(tau2: float) -> float:
        """Give minus twice the REML log-likelihood, less a constant: y'Py + Σ log(v + tau2) + log|X'WX|."""
        total = _fit(y, v, x, tau2, basis, r_factor)[0]
        for i in range(y.size):
            total += math.log(v[i] + tau2)
        for j in range(x.shape[0]):
            total += 2 * math.log(r_factor[j, j])
        return total

    # Bracket the largest root: move up until the score is negative, and then down until it is positive.
    min_variance = v.min()
    low = (y.max() - y.min()) ** 2 / 4
    high, at_high, at_low = low, score(low), -1.0
    while at_high > 0:
        high *= _BRACKET_FACTOR
        at_high = score(high)
    while at_low <= 0 and high > 0:
        low = high / _BRACKET_FACTOR if high > min_variance / _BRACKET_FACTOR else 0.0
        at_low = score(low)
        if at_low <= 0:
            high, at_high = low, at_low
    if not at_low > 0:
        return 0.0
    # Find the root by the Illinois form of false position.
    for _ in range(100):
        middle = high - at_high * (high - low) / (at_high - at_low)
        at_middle = score(middle)
        low, at_low = (high, at_high) if at_middle * at_high < 0 else (low, at_low / 2)
        high, at_high = middle, at_middle
        if abs(at_middle) < _TOLERANCE:
            break
    return high if deviance(high) < deviance(0.0) else 0.0


@jit
def pool(effects: Floats, variances: Floats, design: Floats, estimator: int) -> tuple[Floats, Floats, Floats]:
    """Fit each variant's effects on `design` by weighted least squares, with weights 1 / (variance + tau2).

    `effects` and `variances` are studies by variants, with NaN where absent. `design` is columns by studies, the
    intercept first. The `estimator` is `FIXED`, which weights with tau2 = 0, or `MOMENTS` (DerSimonian and Laird), or
    `REML`.

    It returns the coefficients and their standard errors, as columns by variants, and four rows with Cochran's Q, tau2,
    I² in percent and the chi-square of the slopes.

    With P at tau2 = 0, the moment estimate is max(0, (Q - (k - p)) / tr(P)), and I² is tau2 / (tau2 + (k - p) / tr(P)).
    Under `FIXED`, the moment estimate is reported but not used.
    """
    (n_studies, n_variants), p = effects.shape, design.shape[0]
    beta, se = np.full((p, n_variants), np.nan), np.full((p, n_variants), np.nan)
    statistics = np.full((4, n_variants), np.nan)
    y, v, x = np.empty(n_studies), np.empty(n_studies), np.empty((p, n_studies))
    basis = np.empty((p + 2, n_studies))
    r_factor = np.zeros((p, p + 1))
    inverse = np.empty(p)
    for variant in range(n_variants):
        k = 0
        for study in range(n_studies):
            if not math.isnan(effects[study, variant]):
                y[k], v[k] = effects[study, variant], variances[study, variant]
                for j in range(p):
                    x[j, k] = design[j, study]
                k += 1
        q, _, trace = _fit(y[:k], v[:k], x, 0.0, basis, r_factor)
        if k < p or math.isnan(q):
            continue
        if k > p:
            tau2 = max(0.0, (q - (k - p)) / trace)
            if estimator == REML:
                tau2 = _reml_tau2(y[:k], v[:k], x, basis, r_factor)
            if estimator != FIXED:
                _fit(y[:k], v[:k], x, tau2, basis, r_factor)
            statistics[0, variant], statistics[1, variant] = q, tau2
            statistics[2, variant] = 100 * tau2 / (tau2 + (k - p) / trace)
        statistics[3, variant] = 0
        for j in range(p):
            # Row j of the inverse of the QR factor gives coefficient j and its variance.
            estimate = variance = 0.0
            for later in range(j, p):
                inverse[later] = later == j
                for between in range(j, later):
                    inverse[later] -= inverse[between] * r_factor[between, later]
                inverse[later] /= r_factor[later, later]
                estimate += inverse[later] * r_factor[later, p]
                variance += inverse[later] ** 2
            beta[j, variant], se[j, variant] = estimate, math.sqrt(variance)
            statistics[3, variant] += r_factor[j, p] ** 2 * (j > 0)
    return beta, se, statistics
