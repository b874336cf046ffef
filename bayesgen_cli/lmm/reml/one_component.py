"""REML with one variance component, V = I + ratio K: the estimate, its standard error and its intervals.

The ratio is the variance that multiplies K over the residual variance. A subclass supplies log|V| and y'Py for the
data with the fixed effects projected out, from a decomposition of K that makes each evaluation cheap.

Here K is a GRM, and y has covariance s² V. With the fixed effects projected out, y'Py is y'V⁻¹y, and `df` is the number
of records less that of fixed effects. The best s² is y'Py / df, and then -2 log L = log|V| + df log(y'Py) up to a
constant. If s² is known to be 1, it is log|V| + y'Py instead. In the code, `log_det` is log|V| and `squares` is y'Py,
and a suffix of 1 or 2 marks a derivative with respect to the ratio.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgen_cli.lmm.reml.likelihood import reml_log_likelihood
from bayesgen_kernels.arrays import Floats

MAX_EM_STEPS = 10_000

_HALF_CHI2_95 = 3.841458820694124 / 2
"""A 95% profile likelihood interval ends where the log-likelihood has fallen by this much."""
_EM_TOLERANCE = 1e-7
"""EM stops when the gradient is this many of its own standard deviations."""


class Interval(NamedTuple):
    """An estimate with its standard error and 95% interval."""

    estimate: float
    sd: float
    lower: float
    upper: float


class RemlPoint(NamedTuple):
    """The likelihood at a ratio, or at each of an array of ratios. Derivatives are with respect to the ratio."""

    log_likelihood: Any
    gradient: Any
    observed_information: Any
    expected_information: Any
    residual_variance: Any
    """The residual variance that is best at this ratio."""
    residual_log_slope: Any
    """The derivative of that variance's logarithm."""


@dataclass(frozen=True)
class VarianceEstimates:
    """The variance that multiplies K, the residual variance, and the ratio of the first to the second."""

    ratio: Interval
    effect_variance: Interval
    residual_variance: Interval


def heritability(ratio: Interval, odds_per_ratio: float) -> Interval:
    """Convert a ratio to h2. At a ratio of 1, the genetic variance is `odds_per_ratio` times the residual one."""
    odds, sd, lower, upper = odds_per_ratio * np.array(ratio)
    return Interval(odds / (1 + odds), sd / (1 + odds) ** 2, lower / (1 + lower), upper / (1 + upper))


class OneComponentReml(ABC):
    """The restricted likelihood of the variance ratio, which is searched on the rising `grid` and between its nodes."""

    df: float
    grid: Floats
    known_scale = False
    """Whether the residual variance is fixed at 1, as it is for the working response of a logistic model."""

    @abstractmethod
    def terms(self, ratio: Any) -> tuple[Any, ...]:
        """Give log|V| and its first two derivatives, then y'Py and its first two, for a ratio or an array of them."""

    def at(self, ratio: Any) -> RemlPoint:
        """Evaluate the likelihood and its derivatives. They are NaN where rounding has made V indefinite."""
        log_det, log_det1, log_det2, squares, squares1, squares2 = self.terms(ratio)
        if self.known_scale:
            value, gradient = -(log_det + squares) / 2, -(log_det1 + squares1) / 2
            return RemlPoint(value, gradient, (log_det2 + squares2) / 2, -log_det2 / 2, 1.0, 0.0)
        squares = np.where(squares > 0, squares, np.nan)
        slope = squares1 / squares
        return RemlPoint(
            log_likelihood=reml_log_likelihood(log_det, np.log(squares), self.df),
            gradient=-(log_det1 + self.df * slope) / 2,
            observed_information=(log_det2 + self.df * (squares2 / squares - slope**2)) / 2,
            # With B = V⁻¹K, this is (trace(B²) - trace(B)² / df) / 2.
            expected_information=-(log_det2 + log_det1**2 / self.df) / 2,
            residual_variance=squares / self.df,
            residual_log_slope=slope,
        )

    @cached_property
    def _on_grid(self) -> Floats:
        return self.at(self.grid).log_likelihood

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest ratios that an interval may reach."""
        return self.grid[0], self.grid[-1]

    @property
    def is_flat(self) -> bool:
        """Whether the two variances cannot be told apart, as when all the eigenvalues of K are equal."""
        return bool(np.ptp(self._on_grid) < 1e-6)

    def _bracket(self) -> list[float]:
        """Give the best node and its uphill neighbour in rising order, or the node twice if it is an end."""
        best = int(self._on_grid.argmax())
        uphill = best + (1 if self.at(self.grid[best]).gradient > 0 else -1)
        return sorted([self.grid[best], self.grid[np.clip(uphill, 0, self.grid.size - 1)]])

    @cached_property
    def best_ratio(self) -> float:
        """The REML estimate of the ratio."""
        return float(_bisect(lambda ratio: self.at(ratio).gradient > 0, *self._bracket()))

    def maximise_by_em(self) -> tuple[float, int]:
        """Find the same maximum by the EM algorithm, and give the ratio and the number of steps taken.

        Plain EM can need millions of steps near h2 = 0, so a step is over-relaxed, twice as far each time, for as long
        as that does not pass the maximum (Salakhutdinov and Roweis 2003).
        """
        low, high = self._bracket()
        if low == high:
            return low, 0
        ratio, relaxation = high, 1.0
        for step in range(MAX_EM_STEPS):
            point = self.at(ratio)
            if point.gradient**2 <= _EM_TOLERANCE**2 * point.expected_information:
                return ratio, step
            # EM multiplies the genetic variance by 1 + change, and the residual variance by 1 - change.
            change = 2 * ratio * point.gradient / self.df
            log_step = np.log1p(change) - np.log1p(-change)
            relaxation *= 2
            while relaxation > 1 and not (
                abs(relaxation * log_step) < 1 and self.at(ratio * np.exp(relaxation * log_step)).gradient * change > 0
            ):
                relaxation /= 2
            ratio *= np.exp(relaxation * log_step)
        return ratio, MAX_EM_STEPS

    def ratio_interval(self, ratio: float) -> Interval:
        """Give the estimate `ratio` a standard error from the curvature, and a 95% profile likelihood interval."""
        best = self.at(ratio)
        # At an end of the range the curvature can have either sign.
        interior = self.grid[0] < ratio < self.grid[-1] and best.observed_information > 0
        information = best.observed_information if interior else best.expected_information
        threshold = best.log_likelihood - _HALF_CHI2_95

        def is_inside(other: float) -> bool:
            return self.at(other).log_likelihood >= threshold

        # Find the outermost ratios that are known to be inside, and bisect between each and the next node beyond it.
        inside = np.append(self.grid[self._on_grid >= threshold], [ratio, *filter(is_inside, self.limits)])
        nodes = np.union1d(self.grid, self.limits)
        below, above = nodes[nodes < inside.min()], nodes[nodes > inside.max()]
        lower = _bisect(is_inside, inside.min(), below[-1]) if below.size else inside.min()
        upper = _bisect(is_inside, inside.max(), above[0]) if above.size else inside.max()
        return Interval(ratio, np.nan if self.is_flat else information**-0.5, lower, upper)

    def variances(self, ratio: float) -> VarianceEstimates:
        """Give both variances at the estimate `ratio`, with delta-method standard errors and profile intervals."""
        best, interval = self.at(ratio), self.ratio_interval(ratio)
        residual, slope = best.residual_variance, best.residual_log_slope
        sd_given_ratio = np.sqrt(2 / self.df)  # This is the relative SD of the residual variance at a fixed ratio.
        residual_sd = residual * np.hypot(slope * interval.sd, sd_given_ratio)
        effect_sd = residual * np.hypot((1 + ratio * slope) * interval.sd, ratio * sd_given_ratio)
        # Each variance's interval is its range over the joint confidence region.
        ratios, residuals = self._confidence_region(interval, best.log_likelihood - _HALF_CHI2_95)
        effects = ratios * residuals
        return VarianceEstimates(
            interval,
            Interval(ratio * residual, effect_sd, effects.min(), effects.max()),
            Interval(residual, residual_sd, residuals.min(), residuals.max()),
        )

    def _confidence_region(self, interval: Interval, threshold: float) -> tuple[Floats, Floats]:
        """Give ratios across `interval`, and for each the two residual variances with log-likelihood `threshold`."""
        # The extremes lie close to the ends, where cosines are dense.
        cosine_grid = interval.lower + (interval.upper - interval.lower) * (1 - np.cos(np.linspace(0, np.pi, 101))) / 2
        ratios = np.concatenate([cosine_grid, self.grid[self._on_grid >= threshold], [interval.estimate]])
        points = self.at(ratios)
        # A residual variance e^x times the best costs df (x + e^-x - 1) / 2; Newton's method finds both roots.
        slack = np.maximum(2 * (points.log_likelihood - threshold) / self.df, 1e-14)
        x = np.sqrt(2 * slack) * np.array([[-1], [1]])
        for _ in range(20):
            x += (x + np.expm1(-x) - slack) / np.expm1(-x)
        return ratios, points.residual_variance * np.exp(x)


def _bisect(holds: Callable[[float], bool], true_at: float, false_at: float) -> float:
    """Find where `holds` stops being true between two points, to 12 digits of their distance."""
    for _ in range(40 * (true_at != false_at)):
        middle = (true_at + false_at) / 2
        true_at, false_at = (middle, false_at) if holds(middle) else (true_at, middle)
    return true_at
