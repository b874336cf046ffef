"""The scale of the fixed effects and, on a liability, their prior."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from bayesgen_kernels.arrays import Floats

WIDE_SD = 4.0
"""Per standardised covariate. A flat prior would let a covariate that separates the cases run away."""
_FEWEST_IN_A_GROUP = 8
"""A variance is estimated only for this many effects or more, since fewer would hardly determine it."""
_CASES_PER_FREE_EFFECT = 10
"""With fewer cases for each covariate, their effects need shrinking (Peduzzi et al. 1996)."""
_NARROWEST_SD = 0.1
"""An estimated prior SD stops here, so that no group of covariates is shrunk away altogether."""
_ROUNDS = 25


def standardiser(covariates: Floats) -> Floats:
    """Give the matrix that centres each covariate and scales it to a range of 1 if it has two values, else to an SD of
    a half.

    This is the scale of Gelman et al. (2008), on which one prior suits every covariate.
    """
    low, high = covariates.min(axis=0), covariates.max(axis=0)
    two_valued = ((covariates == low) | (covariates == high)).all(axis=0)
    spread = np.where(two_valued, high - low, 2 * covariates.std(axis=0))
    spread[0] = 1
    mapping = np.diag(1 / spread)
    mapping[0, 1:] = -(covariates.mean(axis=0) / spread)[1:]
    return mapping


def _groups(names: Sequence[str], n_rarer: int) -> list[tuple[list[int], Floats]]:
    """Return each large group's columns and its prior precision at unit variance: every factor, and the numbers.

    If the rarer outcome has too few samples for the remaining columns, those form a group too.
    """
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(names[1:], 1):
        columns.setdefault(name.partition("=")[0] if "=" in name else "", []).append(column)
    # A factor's columns are differences from its first level, which has an effect of its own.
    groups = [
        (group, np.eye(len(group)) - bool(factor) / (len(group) + 1))
        for factor, group in columns.items()
        if len(group) >= _FEWEST_IN_A_GROUP
    ]
    rest = sorted(column for group in columns.values() if len(group) < _FEWEST_IN_A_GROUP for column in group)
    if len(rest) > 1 and n_rarer < _CASES_PER_FREE_EFFECT * (len(rest) + 1):
        groups.append((rest, np.eye(len(rest))))
    return groups


def liability_precision(covariates: Floats, names: Sequence[str], signs: Floats) -> Floats:
    """Give the prior precision matrix of the standardised covariates' effects on the liability.

    Many wide priors together expect a huge liability, and the genetic variance would grow to match. So a large group of
    effects gets the variance that it shows in a probit fit without markers, by MacKay's evidence updates.
    """
    groups = _groups(names, int(min(np.sum(signs > 0), np.sum(signs < 0))))
    variances, effects = np.ones(len(groups)), np.zeros(len(names))

    def precision_at(variances: Floats) -> Floats:
        precision = np.eye(len(names)) / WIDE_SD**2
        for (group, shape), variance in zip(groups, variances, strict=True):
            precision[np.ix_(group, group)] = shape / np.clip(variance, _NARROWEST_SD**2, WIDE_SD**2)
        return precision

    for _ in range(_ROUNDS if groups else 0):
        precision, z = precision_at(variances), signs * (covariates @ effects)
        hazard = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        covariance = np.linalg.inv(covariates.T * (hazard * (hazard + z)) @ covariates + precision)
        effects += covariance @ (covariates.T @ (signs * hazard) - precision @ effects)
        for k, (group, shape) in enumerate(groups):
            determined = len(group) - (covariance * precision)[np.ix_(group, group)].sum()
            variances[k] = effects[group] @ shape @ effects[group] / max(determined, 1e-9)
    # That fit's unit of variance includes the genetic part, which is about half of it.
    return precision_at(2 * variances)
