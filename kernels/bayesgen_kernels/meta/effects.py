"""Weighted least squares across studies, with a variance between them, tau2."""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit, jit_inline

FIXED, MOMENTS, REML = range(3)
_SINGULAR = 1e-10
"""A moderator is collinear if the earlier ones leave less than this share of its sum of squares."""
_TOLERANCE = 1e-9
_STRIDE = 3.0
"""The search for a bracket around the REML estimate moves tau2 by this factor."""


@jit_inline
def _fit(y: Floats, v: Floats, x: Floats, tau2: float, basis: Floats, triangle: Floats) -> tuple[float, float, float]:
    """Fit y on x by Gram-Schmidt with weights 1 / (v + tau2). Return y'Py, y'PPy and tr(P), or NaN if x is singular.

    P is the weighted projection away from x. `x` has a row for each column of the design. `basis` is scratch space, and
    `triangle` is left with the QR factor, whose last column belongs to y.
    """
    p, k = x.shape[0], y.size
    for i in range(k):
        root = 1 / math.sqrt(v[i] + tau2)
        basis[p, i], basis[p + 1, i] = y[i] * root, root * root
        for j in range(p):
            basis[j, i] = x[j, i] * root
    for j in range(p):
        length = 0.0
        for i in range(k):
            length += np.square(basis[j, i])
        whole = length
        for earlier in range(j):
            whole += np.square(triangle[earlier, j])
        if not length > _SINGULAR * whole:
            return math.nan, math.nan, math.nan
        triangle[j, j] = math.sqrt(length)
        for i in range(k):
            basis[j, i] /= triangle[j, j]
        for later in range(j + 1, p + 1):
            product = 0.0
            for i in range(k):
                product += basis[j, i] * basis[later, i]
            triangle[j, later] = product
            for i in range(k):
                basis[later, i] -= product * basis[j, i]
    squares = weighted = trace = 0.0
    for i in range(k):
        left = 1.0
        for j in range(p):
            left -= np.square(basis[j, i])
        squares += np.square(basis[p, i])
        weighted += np.square(basis[p, i]) * basis[p + 1, i]
        trace += left * basis[p + 1, i]
    return squares, weighted, trace


@jit
def _reml_tau2(y: Floats, v: Floats, x: Floats, basis: Floats, triangle: Floats) -> float:
    """Return the REML estimate of tau2: the largest root of y'PPy = tr(P), or 0 where that is likelier."""

    def score(tau2: float) -> float:
        _, weighted, trace = _fit(y, v, x, tau2, basis, triangle)
        return weighted / trace - 1

    def deviance(tau2: float) -> float:
        total = _fit(y, v, x, tau2, basis, triangle)[0]
        for i in range(y.size):
            total += math.log(v[i] + tau2)
        for j in range(x.shape[0]):
            total += 2 * math.log(triangle[j, j])
        return total

    least, low = v.min(), (y.max() - y.min()) ** 2 / 4
    high, at_high, at_low = low, score(low), -1.0
    while at_high > 0:
        high *= _STRIDE
        at_high = score(high)
    while at_low <= 0 and high > 0:
        low = high / _STRIDE if high > least / _STRIDE else 0.0
        at_low = score(low)
        if at_low <= 0:
            high, at_high = low, at_low
    if not at_low > 0:
        return 0.0
    # The Illinois form of false position.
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
    """
    (n_studies, n_variants), p = effects.shape, design.shape[0]
    beta, se, rest = (
        np.full((p, n_variants), np.nan),
        np.full((p, n_variants), np.nan),
        np.full((4, n_variants), np.nan),
    )
    y, v, x = np.empty(n_studies), np.empty(n_studies), np.empty((p, n_studies))
    basis, triangle, inverse = np.empty((p + 2, n_studies)), np.zeros((p, p + 1)), np.empty(p)
    for variant in range(n_variants):
        k = 0
        for study in range(n_studies):
            if not math.isnan(effects[study, variant]):
                y[k], v[k] = effects[study, variant], variances[study, variant]
                for j in range(p):
                    x[j, k] = design[j, study]
                k += 1
        q, _, trace = _fit(y[:k], v[:k], x, 0.0, basis, triangle)
        if k < p or math.isnan(q):
            continue
        if k > p:
            tau2 = max(0.0, (q - (k - p)) / trace)
            if estimator == REML:
                tau2 = _reml_tau2(y[:k], v[:k], x, basis, triangle)
            if estimator != FIXED:
                _fit(y[:k], v[:k], x, tau2, basis, triangle)
            rest[0, variant], rest[1, variant], rest[2, variant] = q, tau2, 100 * tau2 / (tau2 + (k - p) / trace)
        rest[3, variant] = 0
        for j in range(p):
            estimate = variance = 0.0
            for later in range(j, p):
                inverse[later] = later == j
                for between in range(j, later):
                    inverse[later] -= inverse[between] * triangle[between, later]
                inverse[later] /= triangle[later, later]
                estimate, variance = estimate + inverse[later] * triangle[later, p], variance + inverse[later] ** 2
            beta[j, variant], se[j, variant] = estimate, math.sqrt(variance)
            rest[3, variant] += triangle[j, p] ** 2 * (j > 0)
    return beta, se, rest
