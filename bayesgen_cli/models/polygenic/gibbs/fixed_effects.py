"""The scale of the fixed effects and, on a liability, their prior.

A binary trait follows the probit model P(case) = Phi(covariates @ effects + genetic value). Covariates are samples by
columns, with the intercept first. A factor has an indicator column for each level but its first, named `factor=level`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from bayesgen_kernels.arrays import Floats

WIDE_SD = 4.0
"""This is the prior SD of a standardised covariate's effect, which a flat prior would let diverge under separation."""
_MIN_GROUP_SIZE = 8
"""A variance is estimated only for this many effects or more, since fewer would hardly determine it."""
_CASES_PER_FREE_EFFECT = 10
"""With fewer cases for each covariate, their effects need shrinking (Peduzzi et al. 1996)."""
_MIN_SD = 0.1
"""An estimated prior SD stops here, so that no group of covariates is shrunk away altogether."""
_EVIDENCE_UPDATES = 25


def standardiser(covariates: Floats) -> Floats:
    """Give the matrix that centres and scales the covariates, whose first column is the intercept.

    A two-valued covariate gets a range of 1, and any other an SD of a half. This is the scale of Gelman et al. (2008),
    on which one prior suits every covariate.
    """
    low, high = covariates.min(axis=0), covariates.max(axis=0)
    two_valued = ((covariates == low) | (covariates == high)).all(axis=0)
    scale = np.where(two_valued, high - low, 2 * covariates.std(axis=0))
    scale[0] = 1
    mapping = np.diag(1 / scale)
    mapping[0, 1:] = -(covariates.mean(axis=0) / scale)[1:]
    return mapping


def _groups(names: Sequence[str], n_rarer: int) -> list[tuple[list[int], Floats]]:
    """Group the covariates that share a prior variance. Give each group's columns and precision at unit variance.

    Each factor with many levels is a group, and so are the numeric covariates if they are many. The remaining columns
    form a group too if `n_rarer`, the count of the rarer outcome, is too small for them.
    """
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(names[1:], 1):
        columns.setdefault(name.partition("=")[0] if "=" in name else "", []).append(column)
    # A factor's k columns are differences from its first level, which has an effect of its own. So their covariance is
    # I + 11', whose inverse is I - 11' / (k + 1). The numeric covariates, listed under "", are independent.
    groups = [
        (group, np.eye(len(group)) - bool(factor) / (len(group) + 1))
        for factor, group in columns.items()
        if len(group) >= _MIN_GROUP_SIZE
    ]
    ungrouped = sorted(column for group in columns.values() if len(group) < _MIN_GROUP_SIZE for column in group)
    if len(ungrouped) > 1 and n_rarer < _CASES_PER_FREE_EFFECT * (len(ungrouped) + 1):
        groups.append((ungrouped, np.eye(len(ungrouped))))
    return groups


def liability_precision(covariates: Floats, names: Sequence[str], signs: Floats) -> Floats:
    """Give the prior precision matrix of the standardised covariates' effects on the liability.

    Many wide priors together expect a huge liability, and the genetic variance would grow to match. So a large group of
    effects gets the variance that it shows in a probit fit without markers, by MacKay's evidence updates.
    `signs` is 1 for a case and -1 for a control.
    """
    groups = _groups(names, int(min(np.sum(signs > 0), np.sum(signs < 0))))
    variances, effects = np.ones(len(groups)), np.zeros(len(names))

    def precision_at(variances: Floats) -> Floats:
        precision = np.eye(len(names)) / WIDE_SD**2
        for (group, unit_precision), variance in zip(groups, variances, strict=True):
            precision[np.ix_(group, group)] = unit_precision / np.clip(variance, _MIN_SD**2, WIDE_SD**2)
        return precision

    for _ in range(_EVIDENCE_UPDATES if groups else 0):
        # Take one Newton step of the probit fit, and then update each group's variance.
        precision = precision_at(variances)
        z = signs * (covariates @ effects)
        inverse_mills = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        covariance = np.linalg.inv(covariates.T * (inverse_mills * (inverse_mills + z)) @ covariates + precision)
        effects += covariance @ (covariates.T @ (signs * inverse_mills) - precision @ effects)
        for k, (group, unit_precision) in enumerate(groups):
            # MacKay's update is the effects' sum of squares over the number of them that the data determine.
            effective_df = len(group) - (covariance * precision)[np.ix_(group, group)].sum()
            variances[k] = effects[group] @ unit_precision @ effects[group] / max(effective_df, 1e-9)
    # That fit's unit of variance includes the genetic part, which is about half of it.
    return precision_at(2 * variances)
