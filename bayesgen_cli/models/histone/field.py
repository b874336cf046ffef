"""Updates of the graph and its coefficients, given the number of sites at which each term holds."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.histone.constant import Expansion, NormalisingConstant
from bayesgen_cli.models.histone.terms import TRIPLE_RATE
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.field import excess, summed_moments, toggle_terms
from bayesgen_kernels.histone.importance import tilted_moments

LocalDensity = tuple[float, Floats, Floats]
"""A log density, its gradient and its negative Hessian."""
_RENEWALS = (1.0, 0.7, 0.3)
"""The step sizes of the joint proposals, where 1 is an independent draw. Smaller ones suit a skewed posterior."""
_SINGLE_MOVES = 3
"""The random-walk moves in an iteration."""
_NEGLIGIBLE = 0.005
"""Smaller entries of a direction are set to 0, which makes the importance sample cheaper to use."""


class NormalApproximation:
    """The precision and covariance of the normal approximation to the posterior, on the terms in the graph."""

    def __init__(self, expansion: Expansion, active: np.ndarray) -> None:
        self.expansion, self.key, self.terms = expansion, active.tobytes(), np.flatnonzero(active)
        self.precision = expansion.precision[self.terms[:, None], self.terms]
        inverse = np.linalg.inv(self.precision)
        self.covariance = (inverse + inverse.T) / 2

    @cached_property
    def rest(self) -> Floats:
        """The precision that neither the sum over states nor the sample accounts for."""
        return self.precision - self.expansion.sample_curvature[self.terms[:, None], self.terms]

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of the covariance."""
        return np.linalg.cholesky(self.covariance)


class Field(Stateful):
    """A chain's coefficients `theta`, the mask of the terms that are `active` in the graph, and their moves."""

    STATE = ("theta", "active")

    def __init__(self, constant: NormalisingConstant, expansion: Expansion, rng: np.random.Generator) -> None:
        self.terms, self.expansion, self.rng = constant.terms, expansion, rng
        self.theta = expansion.anchor.copy()
        self.active = (self.theta != 0) | (np.arange(self.theta.size) < self.terms.n_marks)
        self.exact = constant.n_states > 0
        self._corrected = self.exact or expansion.sample[0].size > 0
        self._constant = (
            *(self.terms.masks, float(constant.n_sites), expansion.sample_slope, expansion.sample_curvature),
            *(np.empty(constant.n_states), expansion.sample),
        )
        self._family = (self.terms.n_marks, self.terms.parents, self.terms.children, math.log1p(-TRIPLE_RATE))
        self._shape = NormalApproximation(expansion, self.active)

    @property
    def shape(self) -> NormalApproximation:
        """The normal approximation on the present graph, which is recomputed only when the graph changes."""
        if self._shape.key != self.active.tobytes():
            self._shape = NormalApproximation(self.expansion, self.active)
        return self._shape

    def holding(self, mark: int) -> tuple[Ints, Ints]:
        """Give the present graph's terms that contain a mark, and the bit masks of their other marks."""
        block = self.terms.holding[mark][self.active[self.terms.holding[mark]]]
        return block, self.terms.masks[block] & ~(np.int64(1) << mark)

    def excess(self, theta: Floats) -> float:
        """Give the log-likelihood less its second-order expansion, up to a constant."""
        return excess(theta, self._constant)

    def log_density(self, theta: Floats, counts: Floats) -> float:
        """Give the log posterior density of coefficients on the present graph, up to a constant."""
        shape = self.shape
        values, linear = theta[shape.terms], (counts - self.expansion.slope)[shape.terms]
        return float(values @ (linear - shape.precision @ values / 2)) + self.excess(theta)

    def moved(self, change: Floats) -> Floats:
        """Give theta plus `change`, which has an entry for each active term."""
        theta = self.theta.copy()
        theta[self.shape.terms] += change
        return theta

    def along(self, block: Ints, counts: Floats) -> tuple[Floats, Callable[[Floats], LocalDensity]]:
        """Give a direction for each term of `block`, and a function for the log density and its derivatives on them.

        In each, one term of `block` rises by 1, and the terms outside shift to keep their expected counts.
        """
        shape, (masks, n, slope, _, room, sample) = self.shape, self._constant
        used, places = shape.terms, shape.terms.searchsorted(block)
        rows = shape.covariance[places]
        directions = np.linalg.inv(rows[:, places]) @ rows
        if not self.exact:
            # Any direction is valid, and the sample is cheaper along one with few terms.
            directions[np.abs(directions) < _NEGLIGIBLE] = 0
            full_directions = np.zeros((block.size, masks.size))
            full_directions[:, used] = directions
        linear, rest = (counts - self.expansion.slope + slope)[used], shape.rest
        curvature = directions @ rest @ directions.T

        def log_posterior(theta: Floats) -> LocalDensity:
            values = theta[used]
            if self.exact:
                log_constant, mean, covariance = summed_moments(masks[used], values, room)
                mean, covariance = directions @ mean, directions @ covariance @ directions.T
            else:
                log_constant, mean, covariance = tilted_moments(sample, masks, theta, full_directions)
            slopes = linear - rest @ values
            return (
                float(values @ (linear + slopes)) / 2 - n * log_constant,
                directions @ slopes - n * mean,
                curvature + n * covariance,
            )

        return directions, log_posterior

    def update(self, counts: Floats, edge_log_odds: Floats) -> None:
        """Propose to add or remove each term, with these prior log odds for the edges, and then move theta."""
        terms, rng, linear = self.terms, self.rng, counts - self.expansion.slope
        log_odds = np.full(terms.size, math.log(TRIPLE_RATE / (1 - TRIPLE_RATE)))
        log_odds[terms.pairs] = edge_log_odds
        toggle_terms(
            *(self.theta, self.active, self.shape.covariance, linear, self.expansion.precision),
            *(log_odds - np.log(terms.sd), self._family, self._constant),
            *(rng.standard_normal(terms.size), rng.standard_exponential((2, terms.size))),
        )
        self._update_jointly(linear)
        if self._corrected:
            self._update_singly(counts)

    def _update_jointly(self, linear: Floats) -> None:
        """Move all coefficients by proposals that are reversible for the normal approximation.

        Only the error of that approximation then enters the Metropolis-Hastings ratio.
        """
        shape, current = self.shape, self.excess(self.theta)
        mean = shape.covariance @ linear[shape.terms]
        for renewal in _RENEWALS if self._corrected else _RENEWALS[:1]:
            noise = shape.root @ self.rng.standard_normal(mean.size)
            theta = self.moved((1 - math.sqrt(1 - renewal**2)) * (mean - self.theta[shape.terms]) + renewal * noise)
            if (after := self.excess(theta)) - current > -self.rng.standard_exponential():
                self.theta, current = theta, after

    def _update_singly(self, counts: Floats) -> None:
        """Make random-walk moves, which reach the long tail of a pair of marks that are never seen together."""
        covariance, current = self.shape.covariance, self.log_density(self.theta, counts)
        for place in self.rng.integers(len(covariance), size=_SINGLE_MOVES):
            step = 2 * self.rng.standard_normal() / math.sqrt(covariance[place, place])
            theta = self.moved(step * covariance[place])
            if (after := self.log_density(theta, counts)) - current > -self.rng.standard_exponential():
                self.theta, current = theta, after
