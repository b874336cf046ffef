"""The data as the sampler needs it: coded covariates, standardised confounders and a centred outcome.

In profile regression, subjects are clustered on categorical covariates (`Profiles.answers`), and each cluster has an
effect on the outcome. The linear predictor is `base` + the cluster's effect + the confounders' effects. It is the logit
of a binary outcome, the log mean of a count, or the mean of a standardised quantitative outcome. A count's *exposure*,
such as time at risk, multiplies its mean.
"""

import math

import numpy as np
import polars as pl
from scipy.special import expit, gammaln

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.profiles import MAX_LEVELS, Profiles, Response, levels_of
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.profile.clusters import Covariates
from bayesgen_kernels.profile.outcome import OutcomeTerms

_MAX_COLUMNS = 100
"""The confounders may make at most this many columns of the design."""
_MAX_COUNT = 10**6
"""A count outcome may be no larger than this."""


def number_levels(answers: pl.DataFrame) -> tuple[np.ndarray, Ints]:
    """Number the levels through all covariates, and give the `levels` and `starts` of `Covariates`.

    `levels` is subjects by covariates. Covariate j has the numbers from `starts[j]` to `starts[j + 1]` - 1, of which
    the last stands for a missing value.
    """
    starts = np.cumsum([0, *(len(levels_of(column)) + 1 for column in answers)])
    levels = np.empty(answers.shape, np.uint16)
    for j, column in enumerate(answers):
        levels[:, j] = starts[j] + column.to_physical().fill_null(starts[j + 1] - starts[j] - 1).to_numpy()
    return levels, starts


def _answers(table: pl.DataFrame) -> Covariates:
    """Code the covariates for the kernels, with their overall frequencies and tables of logarithms."""
    levels, starts = number_levels(table)
    counts = np.bincount(levels.ravel(), minlength=starts[-1])
    counts[starts[1:] - 1] = 0
    # Frequencies are among those with a value. A level that nobody has counts as half a subject.
    log_overall = np.log(np.maximum(counts, 0.5) / np.add.reduceat(counts, starts[:-1]).repeat(np.diff(starts)))
    log_overall[starts[1:] - 1] = 0
    integers = np.arange(table.height + MAX_LEVELS + 2)
    return Covariates(
        levels, starts, log_overall, np.log(np.maximum(integers, 1)).astype(np.float32), gammaln(integers + 1)
    )


class ProfileProblem:
    """The coded data. Effects are relative to the outcome's overall `level`, in its `unit`, per SD of a confounder.

    One prior therefore suits data in any units. `known` marks the subjects that have an outcome, and `present` is the
    same as 0 or 1. `columns` is the standardised confounders by subjects, and `base` is each subject's fixed offset.
    """

    def __init__(self, profiles: Profiles, response: Response) -> None:
        self.answers = _answers(profiles.answers)
        self.kind = response.kind
        self.names = tuple(profiles.confounders)
        self.n_subjects, self.n_covariates = profiles.answers.shape
        self.known = ~np.isnan(response.values)
        observed = response.values[self.known]
        if len(self.names) > _MAX_COLUMNS:
            raise InputError(
                f"{profiles.source}: the confounders make {len(self.names):,} columns, over the limit of "
                f"{_MAX_COLUMNS}. Merge their levels, or give fewer --confounders."
            )
        if self.kind == "count" and observed.max() > _MAX_COUNT:
            raise InputError(
                f"{profiles.source}: {response.name!r} reaches {observed.max():g}, and the limit for a count is "
                f"{_MAX_COUNT:,}. Give --trait-type quantitative, perhaps of its logarithm."
            )
        if not 1e-100 < np.ptp(observed) < 1e100:
            raise InputError(f"{profiles.source}: {response.name!r} spans too much or too little. Change its unit.")
        raw = np.array([*profiles.confounders.values()]).reshape(-1, self.n_subjects)[:, self.known]
        self.means, self.sds = raw.mean(axis=1), raw.std(axis=1)
        self.columns = np.where(self.known, self.standardised(profiles), 0).astype(np.float32)
        exposure = np.ones(self.n_subjects) if profiles.exposure is None else np.where(self.known, profiles.exposure, 1)
        self.exposure = exposure * self.known
        self.level, self.unit = observed.mean(), observed.std() if self.kind == "quantitative" else 1.0
        if self.kind != "quantitative":
            # This is the overall log odds of a binary outcome, or the log count per unit of exposure.
            self.level = math.log(observed.sum() / (self.exposure.sum() - observed.sum() * (self.kind == "binary")))
        values = (response.values - self.level) / self.unit if self.kind == "quantitative" else response.values
        self.values, self.present = np.nan_to_num(values).astype(np.float32), self.known.astype(np.float32)
        self.base = (np.log(exposure) + self.level * (self.kind != "quantitative")).astype(np.float32)
        self.value_counts = np.unique(observed, return_counts=True)

    def standardised(self, profiles: Profiles) -> Floats:
        """Give confounders by subjects, standardised as in the fit, with a missing value at the mean."""
        raw = np.array([*profiles.confounders.values()]).reshape(-1, profiles.ids.len())
        return np.nan_to_num((raw - self.means[:, None]) / self.sds[:, None])

    def outcome(self, offset: np.ndarray, spread: float) -> OutcomeTerms:
        """Give the outcome as the kernels take it. `spread` is the residual variance or negative binomial size.

        `offset` is the linear predictor so far. A normal outcome is passed as its values and precisions. The others are
        passed as successes, failures and an offset on the logit scale: (y, 1 - y) if binary, and (y, size) for a count,
        whose logit is log mean - log size.
        """
        if self.kind == "binary":
            return OutcomeTerms(False, self.values, self.present - self.values, offset)
        if self.kind == "count":
            return OutcomeTerms(
                False, self.values, self.present * np.float32(spread), offset - np.float32(math.log(spread))
            )
        return OutcomeTerms(True, self.values, self.present / np.float32(spread), offset)

    def expected(self, effects: Floats) -> Floats:
        """Turn effects into the outcome's own scale: a probability, a mean, or a count per unit of exposure."""
        eta = self.level + self.unit * effects
        if self.kind == "binary":
            return expit(eta)
        return np.exp(eta.clip(max=50)) if self.kind == "count" else eta
