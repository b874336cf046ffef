"""One group's L, M and S curves, by penalised likelihood (Cole and Green 1992).

L is the Box-Cox power, M the median and S the coefficient of variation. A value y has z = ((y / M)^L - 1) / (L S),
which is taken to be standard normal.

L, log M and log S are each a B-spline in age. A curve with coefficients c adds smoothing x c' `PENALTY` c to the
deviance, where that quadratic form is the sum of the squared second differences of c.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesgen_cli.linalg.newton import halve_step
from bayesgen_cli.lmm.reml.random_slopes import sandwich, standard_errors
from bayesgen_cli.models.growth.settings import Numbers
from bayesgen_cli.models.growth.splines import N_SPLINES, PENALTY, SplineBasis, choose_smoothing
from bayesgen_kernels.arrays import Floats, Ints

L, M, S = range(3)
_State = tuple[Floats, Floats, Floats, Floats]
"""These are L, S, log(y / M) and z, each with an entry for each visit."""
_SMOOTHING_CYCLES = 15
"""The smoothing is chosen anew in this many first cycles, and then held fixed so that the fit can converge."""
_MAX_CYCLES = 500
_MAX_HALVINGS = 20
_TOLERANCE = 1e-5
"""The fit has converged when a cycle lowers the penalised deviance by less than this."""
# A normal prior of SD 3 on L's root mean square, which matters only where a few children leave L undetermined.
_RIDGES = np.array([1 / (9 * N_SPLINES), 0, 0])
_MIN_POWER = 1e-7
"""L is kept at least this far from 0."""
_MAX_STEP = 1.0
"""One step may change L, log M or log S by at most this at any age."""


def _away_from_zero(power: Floats) -> Floats:
    """Move powers away from 0, where the formula for z is 0 / 0."""
    return np.where(np.abs(power) < _MIN_POWER, _MIN_POWER, power)


def z_scores(values: Floats, curves: Floats) -> Floats:
    """Give each value's z-score. `curves` has the rows L, M and S, with a column for each value."""
    power = _away_from_zero(curves[L])
    return np.expm1(power * np.log(values / curves[M])) / (power * curves[S])


def value_at(z: float, curves: Floats) -> Floats:
    """Give the value with z-score `z` at each age, or NaN where the skew is so strong that none has it."""
    power = _away_from_zero(curves[L])
    with np.errstate(all="ignore"):
        values = curves[M] * np.exp(np.log1p(power * curves[S] * z) / power)
    return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class LmsCurves:
    """Fitted LMS curves, with each one's smoothing parameter and effective degrees of freedom."""

    basis: SplineBasis
    coefficients: Floats
    """The spline coefficients of L, log M and log S, one a row."""
    smoothing: Floats
    edf: Floats
    deviance: float
    converged: bool

    def at(self, ages: Floats) -> Floats:
        """Give L, M and S as rows, with a column for each age."""
        power, *logs = self.coefficients @ self.basis.at(ages).T
        return np.array([power, *np.exp(logs)])


class LmsGroup:
    """The visits of one sex and genotype. Those at one age share a row of the spline basis."""

    def __init__(self, ages: Floats, values: Floats, power: float) -> None:
        """Take each visit's age and positive measurement. The knots are evenly spaced in age to this `power`."""
        distinct, self.age_index = np.unique(ages, return_inverse=True)
        self.basis = SplineBasis(distinct[0], distinct[-1], power)
        self.splines, self.logs = self.basis.at(distinct), np.log(values)

    def _state(self, coefficients: Floats) -> _State:
        """Give L, S, log(y / M) and z at each visit."""
        power, log_median, log_cv = coefficients @ self.splines.T
        power = _away_from_zero(power)[self.age_index]
        cv = np.exp(log_cv)[self.age_index]
        log_ratio = self.logs - log_median[self.age_index]
        return power, cv, log_ratio, np.expm1(power * log_ratio) / (power * cv)

    @staticmethod
    def _score(curve: int, power: Floats, cv: Floats, log_ratio: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Give each visit's score and expected information for one curve: L, log M or log S.

        The score is the derivative of the log-likelihood. The information for L is approximated by 7 S^2 / 4.
        """
        excess = z * z - 1
        if curve == M:
            return z / cv + power * excess, 1 / cv**2 + 2 * power**2
        if curve == S:
            return excess, np.full(z.size, 2.0)
        return z / power * (z - log_ratio / cv) - log_ratio * excess, 1.75 * cv**2

    def _gram(self, weights: Floats) -> Floats:
        """Give X'WX, where X is the spline basis at each visit and the diagonal W holds the visits' `weights`."""
        return self.splines.T @ (np.bincount(self.age_index, weights)[:, None] * self.splines)

    def _deviance(self, state: _State, counts: Floats) -> float:
        """Give minus twice the log-likelihood, with each visit weighted by `counts`.

        A visit adds z² + 2 log S + 2 log y - 2 L log(y / M) + log(2 pi), where the middle terms come from the Jacobian
        of z.
        """
        power, cv, log_ratio, z = state
        return float(counts @ (z * z + 2 * (np.log(cv) + self.logs - power * log_ratio) + np.log(2 * np.pi)))

    def _penalised(
        self, coefficients: Floats, curve: int, penalty: Floats, counts: Floats, candidate: Floats
    ) -> tuple[float, tuple[_State, float]]:
        """Give minus the penalised deviance if one curve had the coefficients `candidate`.

        The state and the deviance at those coefficients are given too.
        """
        coefficients = coefficients.copy()
        coefficients[curve] = candidate
        with np.errstate(all="ignore"):
            state = self._state(coefficients)
            deviance = self._deviance(state, counts)
        return -deviance - float(candidate @ penalty @ candidate), (state, deviance)

    def _first_guess(self) -> Floats:
        """Give starting coefficients: L is 0, log M is a smooth of log y, and S is the SD of its residuals."""
        gram = self._gram(np.ones(self.logs.size))
        coefficients = np.zeros((3, N_SPLINES))
        coefficients[M] = np.linalg.solve(gram + PENALTY, self.splines.T @ np.bincount(self.age_index, self.logs))
        coefficients[S] = np.log(max(self._state(coefficients)[2].std(), 1e-6))
        return coefficients

    def fit(self, edf: Numbers | None = None, like: LmsCurves | None = None, counts: Floats | None = None) -> LmsCurves:
        """Fit by Fisher scoring, one curve at a time.

        `edf` fixes the effective degrees of freedom of L, M and S; otherwise marginal likelihood chooses the smoothing.
        `like` is an earlier fit, whose coefficients are the start and whose smoothing parameters are kept. `counts` are
        the visits' frequency weights, as in a bootstrap.
        """
        counts = np.ones(self.logs.size) if counts is None else counts
        coefficients = self._first_guess() if like is None else like.coefficients.copy()
        smoothing = np.zeros(3) if like is None else like.smoothing
        fitted_edf = np.zeros(3)
        state, converged = self._state(coefficients), False
        deviance = self._deviance(state, counts)
        for cycle in range(_MAX_CYCLES):
            gain = 0.0
            for curve in (M, S, L):
                score, weights = self._score(curve, *state)
                gram, current = self._gram(weights * counts), coefficients[curve].copy()
                gradient = self.splines.T @ np.bincount(self.age_index, score * counts)
                ridge = _RIDGES[curve] * np.eye(N_SPLINES)
                if like is None and cycle < _SMOOTHING_CYCLES:
                    # Outliers make scores vary more than the model expects, which would pass for a rough curve.
                    dispersion = max(1, float(np.mean(score**2 / weights)))
                    target_edf = edf[curve] if edf else None
                    smoothing[curve] = dispersion * choose_smoothing(
                        gram / dispersion, (gradient + gram @ current) / dispersion, edf=target_edf
                    )
                penalty = smoothing[curve] * PENALTY + ridge
                inverse = np.linalg.inv(gram + penalty)
                # This is the penalised scoring step. The effective degrees of freedom are trace((X'WX + penalty)⁻¹
                # X'WX).
                step, fitted_edf[curve] = inverse @ (gradient - penalty @ current), np.sum(inverse * gram)
                step /= max(1, np.abs(self.splines @ step).max() / _MAX_STEP)
                objective = partial(self._penalised, coefficients, curve, penalty, counts)
                previous_value = -deviance - current @ penalty @ current
                if better := halve_step(objective, current, previous_value, step, max_halvings=_MAX_HALVINGS):
                    coefficients[curve], (state, deviance) = better.parameters, better.state
                    gain += better.value - previous_value
            # A curve that passes through every value has S near 0, and its likelihood has no maximum.
            _, cv, _, _ = state
            if cv.min() < 1e-5 or cv.max() > 1e3:
                break
            if converged := gain < _TOLERANCE:
                break
        return LmsCurves(self.basis, coefficients, smoothing, fitted_edf, deviance, converged)

    def median_errors(self, curves: LmsCurves, starts: Ints, ages: Floats) -> tuple[Floats, Floats]:
        """Give the standard error of log M at each of `ages`, and the SD of its smoothing bias there.

        The standard error is a sandwich estimate, clustered by child; `starts` indexes each child's first visit. The
        bias is found by reading the penalty as a prior on the true curve (Wahba 1983).

        With B = (X'WX + penalty)⁻¹, the coefficients have the sampling covariance B (sum of u u') B, for the children's
        scores u, and their bias has the covariance B penalty B.
        """
        score, weights = self._score(M, *self._state(curves.coefficients))
        penalty = curves.smoothing[M] * PENALTY
        bread = np.linalg.inv(self._gram(weights) + penalty)
        covariance = sandwich(bread, np.add.reduceat(self.splines[self.age_index] * score[:, None], starts))
        splines = self.basis.at(ages)
        return standard_errors(splines, covariance), standard_errors(splines, bread @ penalty @ bread)
