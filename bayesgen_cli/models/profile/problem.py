"""The data as the sampler needs it: coded covariates, standardised confounders and a centred outcome."""

import math

import numpy as np
import polars as pl
from scipy.special import expit, gammaln

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.profiles import MOST_LEVELS, Profiles, Response, levels_of
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.profile.clusters import Covariates
from bayesgen_kernels.profile.outcome import OutcomeTerms

_MOST_COLUMNS = 100
_LARGEST_COUNT = 10**6


def numbered(answers: pl.DataFrame) -> tuple[np.ndarray, Ints]:
    """Number the levels through all covariates, and give the `levels` and `starts` of `Covariates`."""
    starts = np.cumsum([0, *(len(levels_of(column)) + 1 for column in answers)])
    levels = np.empty(answers.shape, np.uint16)
    for j, column in enumerate(answers):
        levels[:, j] = starts[j] + column.to_physical().fill_null(starts[j + 1] - starts[j] - 1).to_numpy()
    return levels, starts


def _answers(table: pl.DataFrame) -> Covariates:
    """Code the covariates for the kernels, with their overall frequencies and tables of logarithms."""
    levels, starts = numbered(table)
    counts = np.bincount(levels.ravel(), minlength=starts[-1])
    counts[starts[1:] - 1] = 0
    log_overall = np.log(np.maximum(counts, 0.5) / np.add.reduceat(counts, starts[:-1]).repeat(np.diff(starts)))
    log_overall[starts[1:] - 1] = 0
    whole = np.arange(table.height + MOST_LEVELS + 2)
    return Covariates(levels, starts, log_overall, np.log(np.maximum(whole, 1)).astype(np.float32), gammaln(whole + 1))


class ProfileProblem:
    """The coded data. Effects are relative to the outcome's overall `level`, in its `unit`, per SD of a confounder.

    One prior therefore suits data in any units.
    """

    def __init__(self, profiles: Profiles, response: Response) -> None:
        self.answers, self.kind, self.names = _answers(profiles.answers), response.kind, tuple(profiles.confounders)
        self.n_subjects, self.n_covariates = profiles.answers.shape
        self.known = ~np.isnan(response.values)
        seen = response.values[self.known]
        if len(self.names) > _MOST_COLUMNS:
            raise InputError(
                f"{profiles.source}: the confounders make {len(self.names):,} columns, over the limit of "
                f"{_MOST_COLUMNS}. Merge their levels, or give fewer --confounders."
            )
        if self.kind == "count" and seen.max() > _LARGEST_COUNT:
            raise InputError(
                f"{profiles.source}: {response.name!r} reaches {seen.max():g}, and the limit for a count is "
                f"{_LARGEST_COUNT:,}. Give --trait-type quantitative, perhaps of its logarithm."
            )
        if not 1e-100 < np.ptp(seen) < 1e100:
            raise InputError(f"{profiles.source}: {response.name!r} spans too much or too little. Change its unit.")
        raw = np.array([*profiles.confounders.values()]).reshape(-1, self.n_subjects)[:, self.known]
        self.means, self.sds = raw.mean(axis=1), raw.std(axis=1)
        self.columns = np.where(self.known, self.standardised(profiles), 0).astype(np.float32)
        exposure = np.ones(self.n_subjects) if profiles.exposure is None else np.where(self.known, profiles.exposure, 1)
        self.exposure = exposure * self.known
        self.level, self.unit = seen.mean(), seen.std() if self.kind == "quantitative" else 1.0
        if self.kind != "quantitative":
            self.level = math.log(seen.sum() / (self.exposure.sum() - seen.sum() * (self.kind == "binary")))
        values = (response.values - self.level) / self.unit if self.kind == "quantitative" else response.values
        self.values, self.present = np.nan_to_num(values).astype(np.float32), self.known.astype(np.float32)
        self.base = (np.log(exposure) + self.level * (self.kind != "quantitative")).astype(np.float32)
        self.tallied = np.unique(seen, return_counts=True)

    def standardised(self, profiles: Profiles) -> Floats:
        """Give confounders by subjects, standardised as in the fit, with a missing value at the mean."""
        raw = np.array([*profiles.confounders.values()]).reshape(-1, profiles.ids.len())
        return np.nan_to_num((raw - self.means[:, None]) / self.sds[:, None])

    def outcome(self, offset: np.ndarray, spread: float) -> OutcomeTerms:
        """Give the outcome as the kernels take it. `spread` is the residual variance or negative binomial size."""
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
        return expit(eta) if self.kind == "binary" else np.exp(eta.clip(max=50)) if self.kind == "count" else eta
