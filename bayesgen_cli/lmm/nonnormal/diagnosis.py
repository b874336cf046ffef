"""Whether residuals depart from one normal distribution, in the ways that make a t test overstate its evidence."""

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints

_SIGNIFICANCE_LEVEL = 0.01 / 3
"""This is the level of each of the three tests, so that 99% of normal traits pass them all."""
_MIN_SAMPLES = 8
"""With fewer samples, the normal score of the skewness is undefined."""
_MAX_STRATA = 6
"""Residuals of unequal variance are cut into at most this many strata, since each adds to every test's cost."""
_MIN_STRATUM_SIZE = 20
"""Residuals are permuted within a stratum, which needs this many samples to have a distribution of its own."""


def midranks(values: Floats) -> Floats:
    """Return ranks as shares of the sample, so that they lie between 0 and 1."""
    _, tie, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / values.size)[tie]


# These two tests are in scipy.stats, whose import would take longer than a small scan does.
def skewness_z(standardised: Floats) -> float:
    """Return D'Agostino's (1970) normal score for the sample skewness."""
    n = standardised.size
    score = np.mean(standardised**3) * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    kurtosis_of_score = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (kurtosis_of_score - 1)) - 1
    return float(np.arcsinh(score * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2))


def kurtosis_z(standardised: Floats) -> float:
    """Return Anscombe and Glynn's (1983) normal score for the sample kurtosis."""
    n = standardised.size
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    score = (np.mean(standardised**4) - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9)) * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    shape = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    denominator = max(1 + score * np.sqrt(2 / (shape - 4)), 1e-9)
    return float((1 - 2 / (9 * shape) - np.cbrt((1 - 2 / shape) / denominator)) / np.sqrt(2 / (9 * shape)))


def is_skewed_or_heavy_tailed(residuals: Floats) -> bool:
    """Test whether residuals are significantly skewed or heavy-tailed.

    Light tails only make a t test conservative, so they do not count.
    """
    from scipy.special import ndtr

    if residuals.size < _MIN_SAMPLES:
        return False
    standardised = (residuals - residuals.mean()) / residuals.std()
    return bool(min(2 * ndtr(-abs(skewness_z(standardised))), ndtr(-kurtosis_z(standardised))) < _SIGNIFICANCE_LEVEL)


def variance_strata(residuals: Floats, predictors: Floats) -> Ints:
    """Number the samples by the residual variance that the columns of `predictors` give them, from 0.

    A skewed trait varies more where its mean is higher. If that is in one population, a test of that population's
    own alleles has more than the average variance. The ranks of the absolute residuals are regressed on the
    predictors, and if its F test is significant, the fitted values are cut into strata of equal width.
    """
    from scipy.special import fdtrc

    n, one_stratum = residuals.size, np.zeros(residuals.size, np.int64)
    if n < 2 * _MIN_STRATUM_SIZE:
        return one_stratum
    # Rounding keeps tied residuals tied.
    ranks = midranks(np.abs(residuals / residuals.std()).round(4)) - 0.5
    centred = predictors - predictors.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
    nonzero = eigenvalues > 1e-9 * np.max(np.sum(predictors**2, axis=0))
    fitted = centred @ (eigenvectors[:, nonzero] @ (ranks @ centred @ eigenvectors[:, nonzero] / eigenvalues[nonzero]))
    df, explained = int(nonzero.sum()), fitted @ fitted
    if not 0 < df < n - 1 or explained == 0:
        return one_stratum
    residual_variance = max((ranks @ ranks - explained) / (n - 1 - df), 1e-300)
    if fdtrc(df, n - 1 - df, explained / df / residual_variance) >= _SIGNIFICANCE_LEVEL:
        return one_stratum
    ordered = np.sort(fitted)
    cuts, n_below = [], 0
    for cut in np.linspace(ordered[_MIN_STRATUM_SIZE - 1], ordered[-_MIN_STRATUM_SIZE], _MAX_STRATA + 1)[1:-1]:
        count = int(np.searchsorted(ordered, cut))
        if n_below + _MIN_STRATUM_SIZE <= count <= n - _MIN_STRATUM_SIZE:
            cuts.append(cut)
            n_below = count
    return np.searchsorted(cuts, fitted, side="right").astype(np.int64)
