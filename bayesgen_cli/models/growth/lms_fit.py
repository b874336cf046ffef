"""One group's L, M and S curves, by penalised likelihood (Cole and Green 1992)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesgen_cli.linalg.newton import halve_step
from bayesgen_cli.models.growth.reml import sandwich, standard_errors
from bayesgen_cli.models.growth.settings import Numbers
from bayesgen_cli.models.growth.splines import PENALTY, SIZE, Basis, choose_smoothing
from bayesgen_kernels.arrays import Floats, Ints

L, M, S = range(3)
_State = tuple[Floats, Floats, Floats, Floats]
_CHOOSING_CYCLES, _MOST_CYCLES, _MOST_HALVINGS, _TOLERANCE = 15, 500, 20, 1e-5
# A normal prior of SD 3 on L's root mean square, which matters only where a few children leave L undetermined.
_RIDGES = np.array([1 / (9 * SIZE), 0, 0])
_TINY, _LARGEST_STEP = 1e-7, 1.0


def _off_zero(power: Floats) -> Floats:
    return np.where(np.abs(power) < _TINY, _TINY, power)


def z_scores(values: Floats, curves: Floats) -> Floats:
    """`curves` has rows L, M and S."""
    power = _off_zero(curves[L])
    return np.expm1(power * np.log(values / curves[M])) / (power * curves[S])


def value_at(z: float, curves: Floats) -> Floats:
    """NaN where the skew is so strong that no value has that score."""
    power = _off_zero(curves[L])
    with np.errstate(all="ignore"):
        values = curves[M] * np.exp(np.log1p(power * curves[S] * z) / power)
    return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class Curves:
    basis: Basis
    coefficients: Floats
    """Of L, log M and log S."""
    smoothing: Floats
    edf: Floats
    deviance: float
    converged: bool

    def at(self, ages: Floats) -> Floats:
        power, *logs = self.coefficients @ self.basis.at(ages).T
        return np.array([power, *np.exp(logs)])


class Group:
    """Visits at one age share a row of the basis."""

    def __init__(self, ages: Floats, values: Floats, power: float) -> None:
        distinct, self.place = np.unique(ages, return_inverse=True)
        self.basis = Basis(distinct[0], distinct[-1], power)
        self.splines, self.logs = self.basis.at(distinct), np.log(values)

    def _state(self, coefficients: Floats) -> _State:
        """Per visit: L, S, log(y/M) and z."""
        power, log_median, log_spread = coefficients @ self.splines.T
        power, spread = _off_zero(power)[self.place], np.exp(log_spread)[self.place]
        gap = self.logs - log_median[self.place]
        return power, spread, gap, np.expm1(power * gap) / (power * spread)

    @staticmethod
    def _score(curve: int, power: Floats, spread: Floats, gap: Floats, z: Floats) -> tuple[Floats, Floats]:
        """With its expected information."""
        excess = z * z - 1
        if curve == M:
            return z / spread + power * excess, 1 / spread**2 + 2 * power**2
        if curve == S:
            return excess, np.full(z.size, 2.0)
        return z / power * (z - gap / spread) - gap * excess, 1.75 * spread**2

    def _gram(self, weights: Floats) -> Floats:
        return self.splines.T @ (np.bincount(self.place, weights)[:, None] * self.splines)

    def _deviance(self, state: _State, counts: Floats) -> float:
        power, spread, gap, z = state
        return float(counts @ (z * z + 2 * (np.log(spread) + self.logs - power * gap) + np.log(2 * np.pi)))

    def _penalised(
        self, coefficients: Floats, curve: int, penalty: Floats, counts: Floats, tried: Floats
    ) -> tuple[float, tuple[_State, float]]:
        """Give minus the penalised deviance with `tried` as one curve's coefficients, and the state and deviance."""
        coefficients = coefficients.copy()
        coefficients[curve] = tried
        with np.errstate(all="ignore"):
            deviance = self._deviance(state := self._state(coefficients), counts)
        return -deviance - float(tried @ penalty @ tried), (state, deviance)

    def _first_guess(self) -> Floats:
        gram, coefficients = self._gram(np.ones(self.logs.size)), np.zeros((3, SIZE))
        coefficients[M] = np.linalg.solve(gram + PENALTY, self.splines.T @ np.bincount(self.place, self.logs))
        coefficients[S] = np.log(max(self._state(coefficients)[2].std(), 1e-6))
        return coefficients

    def fit(self, edf: Numbers | None = None, like: Curves | None = None, counts: Floats | None = None) -> Curves:
        """Fisher scoring, a curve at a time. `like` gives the start and the smoothing; `counts` weight the visits."""
        counts = np.ones(self.logs.size) if counts is None else counts
        coefficients = self._first_guess() if like is None else like.coefficients.copy()
        smoothing, degrees = np.zeros(3) if like is None else like.smoothing, np.zeros(3)
        state, converged = self._state(coefficients), False
        deviance = self._deviance(state, counts)
        for cycle in range(_MOST_CYCLES):
            gain = 0.0
            for curve in (M, S, L):
                score, weights = self._score(curve, *state)
                gram, own = self._gram(weights * counts), coefficients[curve].copy()
                slope, ridge = self.splines.T @ np.bincount(self.place, score * counts), _RIDGES[curve] * np.eye(SIZE)
                if like is None and cycle < _CHOOSING_CYCLES:
                    # Outliers make scores vary more than the model expects, which would pass for a rough curve.
                    excess = max(1, float(np.mean(score**2 / weights)))
                    wanted = edf[curve] if edf else None
                    smoothing[curve] = excess * choose_smoothing(
                        gram / excess, (slope + gram @ own) / excess, edf=wanted
                    )
                penalty = smoothing[curve] * PENALTY + ridge
                inverse = np.linalg.inv(gram + penalty)
                step, degrees[curve] = inverse @ (slope - penalty @ own), np.sum(inverse * gram)
                step /= max(1, np.abs(self.splines @ step).max() / _LARGEST_STEP)
                objective = partial(self._penalised, coefficients, curve, penalty, counts)
                before = -deviance - own @ penalty @ own
                if better := halve_step(objective, own, before, step, max_halvings=_MOST_HALVINGS):
                    coefficients[curve], (state, deviance) = better.parameters, better.state
                    gain += better.value - before
            # A curve that passes through every value has no spread left, and its likelihood has no maximum.
            if state[1].min() < 1e-5 or state[1].max() > 1e3:
                break
            if converged := gain < _TOLERANCE:
                break
        return Curves(self.basis, coefficients, smoothing, degrees, deviance, converged)

    def median_errors(self, curves: Curves, starts: Ints, ages: Floats) -> tuple[Floats, Floats]:
        """Of log M: the SD by a sandwich over children, whose visits begin at `starts`, and that of smoothing's bias.

        The penalty is a prior on the true curve, and so says how much of that smoothing takes away (Wahba 1983).
        """
        score, weights = self._score(M, *self._state(curves.coefficients))
        bread = np.linalg.inv(self._gram(weights) + (penalty := curves.smoothing[M] * PENALTY))
        covariance = sandwich(bread, np.add.reduceat(self.splines[self.place] * score[:, None], starts))
        splines = self.basis.at(ages)
        return standard_errors(splines, covariance), standard_errors(splines, bread @ penalty @ bread)
