"""Coordinate ascent on the markers' factors, alternating with updates of the prior and of the correction for LD.

Each effect has a factor q_j of mean m_j, and the fit maximises

    -(|y - X m|² + sum of d_j Var(q_j)) / (2 s2e) - sum of KL(q_j, prior).

With d_j = x'x that is the evidence lower bound of mean-field inference (Carbonetto and Stephens 2012). `cavity.py`
lowers d_j to allow for the posterior correlation of markers in LD. It does so in the first sweeps, and d is then fixed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.priors.base import EffectPrior, Markers
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.variational.cavity import Cavity
from bayesgen_cli.models.polygenic.variational.hyperparameters import Hyperparameters
from bayesgen_cli.models.polygenic.variational.posterior import finite_mixture, uncertainty
from bayesgen_cli.models.polygenic.variational.regression import Correction, Means, Regression
from bayesgen_kernels.arrays import Bools, Singles
from bayesgen_kernels.regression.variational import Factors

MAX_SWEEPS = 1000
_NEGLIGIBLE = 1e-4
"""A marker's change is skipped if its sum of squares is below this share of the fitted one per marker."""
_SETTLED_SWEEP = 6
"""From this sweep on, the leverages change little, and successive estimates of the correction are averaged."""


@dataclass(frozen=True)
class Schedule:
    """When a fit updates its correction for LD, and when it stops."""

    cavity_sweeps: Sequence[int]
    """The correction is updated after these sweeps."""
    tolerance: float
    """A sweep is quiet if it changes the fitted values by less than this share of their sum of squares."""
    quiet_sweeps: int
    """The fit has converged after so many quiet sweeps in a row."""
    usual_sweeps: int
    min_sweeps: int = 8
    """No sweep counts as quiet until so many are done."""
    max_sweeps: int | None = None
    """A limit below `MAX_SWEEPS`, where a fit that has not converged still serves."""


_ON_LD = Schedule(cavity_sweeps=(1, 3, 6, 9, 12, 15), tolerance=2e-5, quiet_sweeps=3, usual_sweeps=30, min_sweeps=15)


@dataclass(frozen=True)
class Approximation:
    """A variational fit. The effects' means are in the `Means` that were fitted."""

    prior: EffectPrior
    factors: Factors
    """These are the factors of the last sweep."""
    sweeps: int
    converged: bool

    @property
    def record(self) -> Mapping[str, Any]:
        """What the run record says of the fit."""
        # BSLMM's two shares of variance are those of a draw of the effects, and not parameters.
        mode = {name: value for name, value in self.prior.parameters(0).items() if name not in ("pve", "pge")}
        return {"inference": "variational", "sweeps": self.sweeps, "prior_parameters": mode}

    @property
    def failures(self) -> tuple[str, ...]:
        failure = f"the variational fit had not converged after {self.sweeps:,} sweeps. Use --inference gibbs."
        return () if self.converged else (failure,)


class Ascent:
    """A fit that is advanced one sweep at a time, so that several fits can share a pass over their data.

    Until it is `finished`, its owner sweeps the data with `factors`, and then calls `advance`. If only some markers are
    `included`, the others' effects stay at zero.
    """

    def __init__(
        self,
        data: Means,
        prior: EffectPrior,
        cavity: Correction,
        schedule: Schedule,
        threads: int,
        included: Bools | None = None,
    ) -> None:
        self._included = included
        self.data, self.prior, self.cavity, self.schedule, self.threads = data, prior, cavity, schedule, threads
        self.sweeps, self.finished = 0, False
        self._hyperparameters, self._quiet_sweeps = Hyperparameters(prior, threads), 0
        self.factors = self._next_factors(np.zeros_like(cavity.squares), 0.0)

    def _next_factors(self, cavity_rhs: Singles, negligible: float) -> Factors:
        variance = self.data.residual_variance
        mixture = finite_mixture(self.prior, variance)
        if self._included is not None:
            mixture = mixture._replace(marker_scale=mixture.marker_scale * self._included)
        return Factors(mixture, self.cavity.squares, cavity_rhs, np.float32(1 / variance), np.float32(negligible))

    def advance(self, fitted: float, change: float, hold_prior: bool = False) -> None:
        """Update all but the means, given the sums of squares of X m and of its change in the last sweep."""
        data, factors, schedule = self.data, self.factors, self.schedule
        self.sweeps += 1
        quiet = self.sweeps > schedule.min_sweeps and abs(change) <= schedule.tolerance * fitted
        self._quiet_sweeps = self._quiet_sweeps + 1 if quiet else 0
        at_limit = self.sweeps == (schedule.max_sweeps or MAX_SWEEPS)
        self.finished = self._quiet_sweeps == schedule.quiet_sweeps or at_limit or data.has_diverged()
        if self.finished:
            return
        if data.estimates_residual_variance:
            data.update_residual_variance(uncertainty(factors, self.threads))
        if corrects := self.sweeps in schedule.cavity_sweeps:
            self.cavity.observe(factors)
        # In the first sweep, each marker also shows the signal of the markers after it.
        if self.sweeps > 1 and not hold_prior:
            self._hyperparameters.update(factors)
        self.factors = self._next_factors(factors.cavity_rhs, _NEGLIGIBLE * fitted / factors.cavity_rhs.size)
        if corrects:
            self.cavity.update(self.factors, average=self.sweeps >= _SETTLED_SWEEP)

    @property
    def progress(self) -> tuple[int, int]:
        """The sweeps done, and the number expected."""
        return self.sweeps, max(self.schedule.usual_sweeps, self.sweeps + self.schedule.quiet_sweeps)

    @property
    def approximation(self) -> Approximation:
        return Approximation(self.prior, self.factors, self.sweeps, self._quiet_sweeps == self.schedule.quiet_sweeps)


def make_prior(model: ModelEntry, markers: Markers, settings: Settings) -> EffectPrior:
    """Make a model's prior. A prior draws its starting values, which are here always the same."""
    return model.load_prior()(markers, settings, np.random.default_rng(0))


def _dot(first: Singles, second: Singles) -> float:
    """Give a dot product that is summed pairwise, and so is accurate over millions of markers."""
    return float((first * second).sum())


def _start(data: Regression, prior: EffectPrior, cavity: Cavity) -> None:
    """Set the prior's variance by the method of moments, as LD score regression does with an intercept of 1.

    A marker's expected chi-square is 1 + sum over markers k of r² x_k'x_k Var(b_k) / s2e. An excess that is within its
    standard error is raised to that.
    """
    informative = data.squares > 0
    own = data.squares * prior.marker_scale * np.float32(prior.mean_variance() / data.residual_variance)
    neighbours = cavity.sum_over_neighbours(own)
    chi_squares = np.square(data.scores()[informative]) / data.squares[informative] / data.residual_variance
    expected = float(own.sum() + neighbours.sum())
    standard_error = math.sqrt(2 * chi_squares.size * expected / float(own.sum()))
    factor = max(float(chi_squares.sum()) - chi_squares.size, standard_error) / expected
    prior.rescale(math.sqrt(factor))


def _sweep(data: Regression, factors: Factors, products: Singles) -> tuple[float, float]:
    """Update every factor once. Give the sums of squares of X m and of its change, where `products` is X'y."""
    old_means, old_scores = data.means.copy(), data.scores()
    data.sweep(factors)
    scores = data.scores()
    return _dot(data.means, products - scores), _dot(data.means - old_means, old_scores - scores)


def fit(
    data: Regression, model: ModelEntry, markers: Markers, settings: Settings, threads: int, label: str
) -> Approximation:
    """Fit one prior to X'X and X'y, and leave the means in `data`. `label` names the fit in progress lines."""
    prior = make_prior(model, markers, settings)
    cavity = Cavity(data, prior.ratios[0] == 0, threads)
    _start(data, prior, cavity)
    products, ascent = data.scores(), Ascent(data, prior, cavity, _ON_LD, threads)
    with progress(f"{label}, variational sweeps") as update:
        while not ascent.finished:
            ascent.advance(*_sweep(data, ascent.factors, products))
            update(*ascent.progress)
    return ascent.approximation


def describe(model: ModelEntry, sweeps: int) -> Methods:
    """Write the methods sentences on the prior and the fit."""
    return Methods(f"Marker effects had {model.description} ({model.title}).", model.citations) + Methods(
        "Their posterior was approximated by variational inference, with a second-order (TAP) correction for LD and "
        f"the prior's parameters at their posterior mode. Coordinate ascent took {sweeps:,} sweeps.",
        ("carbonetto2012", "opper2001"),
    )
