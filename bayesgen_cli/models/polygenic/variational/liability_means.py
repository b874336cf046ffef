"""The state of a variational fit to a binary trait, under the probit model.

Between sweeps the likelihood is replaced by a normal one that has the same *score*, or gradient, at each sample's
fitted liability, and one curvature for all samples. So every trait can use the same unweighted Gram matrices. The
scores are those of generalised approximate message passing (Rangan 2011). Without its own outcome, a sample's fitted
liability would be `cavity_means`, with the variance `cavity_variance`, and its score is that of

    log Phi(sign cavity_mean / sqrt(1 + cavity_variance)).

The fitted liability is then cavity_mean + cavity_variance score. Leaving that variance out gives penalised
quasi-likelihood, which underestimates the genetic variance of a rare disease severalfold.
"""

import math
from typing import Self

import numpy as np
from scipy.special import erfcx, ndtr

from bayesgen_cli.models.polygenic.gibbs.fixed_effects import WIDE_SD
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_kernels.arrays import Bools, Floats, Singles
from bayesgen_kernels.regression.variational import Factors

_MAX_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 0.02
"""The last Newton step changes no liability by more than this, so it leaves an error of about its square."""
_MIN_SHARE = 0.05
"""At least this share of a sweep's step is taken, so that damping cannot stall the fit."""
_MAX_UNTAKEN = 0.01
"""A sweep overshot if the part of its step that was not taken has this share of the fitted sum of squares."""
_MAX_SKEWNESS = 0.45
"""A marker is fitted if its score has less skewness. For a rare disease, five cases must be expected to carry it."""
_MAX_LEVERAGE = 0.9
"""A sample's own outcome is taken to determine at most this share of its fitted liability."""


def nearly_normal_scores(y: Floats, frequency: Floats) -> Bools:
    """Mark the markers whose scores for the 0/1 trait `y` are near enough to normal for its likelihood to be so.

    A single case among a rare allele's few carriers would otherwise look like a large and certain effect.
    """

    def binomial_skewness(p: Floats, trials: int) -> Floats:
        return np.abs(1 - 2 * p) / np.sqrt(trials * p * (1 - p))

    outcomes = y[~np.isnan(y)]
    return binomial_skewness(outcomes.mean(), outcomes.size) * binomial_skewness(frequency, 2) < _MAX_SKEWNESS


class LiabilityMeans(GenotypeMeans):
    """The fit of a trait `y` that is 0, 1 or missing. `residual_variance` is that of the normal likelihood."""

    def __init__(self, training: Training, y: Floats) -> None:
        super().__init__(training, y)
        self.signs = training.genotypes.in_slots(np.nan_to_num(2 * y - 1))
        n_fixed = len(training.design.basis)
        # A `Training` that was made for a quantitative trait has no prior, without which separation would diverge.
        self._precision = training.fixed_precision if training.binary else np.eye(n_fixed) / (y.size * WIDE_SD**2)
        self._coefficients = np.zeros(n_fixed)
        self.cavity_variance = 0.0
        self._last_step: Singles | None = None
        self._share = 1.0
        self.scores, self.information = np.zeros((2, self.signs.size), np.float32)
        """These are the first derivative of each sample's log-likelihood in its cavity mean, and minus the second."""
        self._linearise()
        self.residual_variance = 1 / self._mean_information()

    @property
    def coefficients(self) -> Floats:
        return self._coefficients

    def _mean_information(self) -> float:
        return max(float(self.information.sum(dtype=float)) / self.training.slots.size, 1e-6)

    def _liabilities(self) -> Singles:
        return self.coefficients.astype(np.float32) @ self.training.design.basis + self.genetic

    def _linearise(self) -> None:
        """Solve for the scores and the fixed effects together by Newton's method, at the current genetic values."""
        basis, variance = self.training.design.basis, self.cavity_variance
        sd = math.sqrt(1 + variance)
        for _ in range(_MAX_NEWTON_STEPS):
            z = self.signs * (self._liabilities() - variance * self.scores) / sd
            inverse_mills = math.sqrt(2 / math.pi) / erfcx(-z * math.sqrt(0.5))
            curvature = np.clip(inverse_mills * (inverse_mills + z), 0, 1) * np.abs(self.signs) / sd**2
            gain = 1 / (1 - variance * curvature)
            scores = self.scores + gain * (self.signs * inverse_mills / sd - self.scores)
            information = gain * curvature
            gradient = basis @ scores - self._precision @ self.coefficients
            step = np.linalg.solve((basis * information) @ basis.T + self._precision, gradient)
            shift = step.astype(np.float32) @ basis
            scores -= information * shift
            change = np.abs(shift - variance * (scores - self.scores)).max()
            self._coefficients, self.scores = self.coefficients + step, scores
            self.information = curvature
            if change < _NEWTON_TOLERANCE:
                break

    @property
    def residual(self) -> Singles:
        # The fixed effects' term cancels the pull of their prior, which the sweep's projection includes.
        return np.float32(self.residual_variance) * (
            self.scores + self.coefficients.astype(np.float32) @ self.training.design.basis
        )

    def with_means(self, means: Singles, genetic_values: Singles) -> Self:
        state = super().with_means(means, genetic_values)
        state._last_step, state._share = None, 1.0
        state._linearise()
        return state

    def begin_sweep(self, factors: Factors) -> Singles:
        self.residual_variance, self._old_means = 1 / float(factors.precision), self.means.copy()
        return super().begin_sweep(factors)

    def end_sweep(self, residual: Singles) -> tuple[float, float]:
        """Take only a share of the sweep's step if the last one overshot, by Aitken's method, and relinearise.

        The likelihood curves more than the common curvature where a population or an allele has a high risk.
        """
        step, share = self._step_to(residual), min(2 * self._share, 1)
        if self._last_step is not None and (along := float(self._last_step @ (self._last_step - step))) > 0:
            aitken = self._share * along / float(np.square(self._last_step - step).sum())
            share = min(share, max(aitken, _MIN_SHARE))
        self._last_step, self._share = step, share
        self.means -= (1 - share) * (self.means - self._old_means)
        del self._old_means
        self.genetic += share * step
        self._linearise()
        fitted, change = self._squares_of(self.genetic), self._squares_of(step)
        self.overshot = (1 - share) ** 2 * change > _MAX_UNTAKEN * fitted
        return fitted, change

    def update_residual_variance(self, uncertainty: float) -> None:
        leverage = min(uncertainty / self.residual_variance / (self._df * self.present), _MAX_LEVERAGE)
        total = 1 / self._mean_information()
        self.residual_variance, self.cavity_variance = total * (1 - leverage), total * leverage * self.present
        self._linearise()

    def fitted_values(self) -> Floats:
        return self._liabilities()[self.training.slots].astype(float)

    def fitted_risks(self) -> Floats:
        """Give each training sample's posterior probability of being a case, were its outcome drawn again."""
        return ndtr(self.fitted_values() / self._sd_of_fitted())

    def _sd_of_fitted(self) -> Floats:
        """Give the SD of a new liability of each training sample, about its fitted one."""
        variance = self.cavity_variance
        return np.sqrt(1 + variance * (1 - variance * self.information[self.training.slots]), dtype=float)
