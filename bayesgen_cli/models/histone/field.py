"""Updates of the graph and its coefficients theta, given the number of sites at which each term holds.

A *term* is a single mark, a pair or a triple, and it *holds* at a site where all of its marks are present. The
likelihood's normalising constant is replaced by a second-order `Expansion`, whose error is then corrected by a sum over
all states or by an importance sample.

For n sites, with `counts` the number at which each term holds, the log posterior on a given graph is

    counts'theta - n log Z(theta) - theta' (prior precision) theta / 2.

The expansion is n log Z ≈ slope'theta + theta' curvature theta / 2, and its `precision` is the curvature plus the prior
precision. So the posterior is about normal, with that precision and the mean precision⁻¹ `linear`, where `linear` is
counts - slope. The exact log posterior is the normal one plus `excess`.

The sum or sample that estimates log Z has an expansion of its own, `sample_slope` and `sample_curvature`, and only what
lies beyond that is used. Terms that are not in the graph have a theta of 0.
"""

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
_STEP_SIZES = (1.0, 0.7, 0.3)
"""The step sizes of the joint proposals, where 1 is an independent draw. Smaller ones suit a skewed posterior."""
_SINGLE_MOVES = 3
"""The random-walk moves in an iteration."""
_NEGLIGIBLE = 0.005
"""Smaller entries of a direction are set to 0, which makes the importance sample cheaper to use."""


class NormalApproximation:
    """The precision and covariance of the normal approximation to the posterior, on the terms in the graph."""

    def __init__(self, expansion: Expansion, active: np.ndarray) -> None:
        self.expansion = expansion
        self.key = active.tobytes()
        self.terms = np.flatnonzero(active)
        self.precision = expansion.precision[self.terms[:, None], self.terms]
        inverse = np.linalg.inv(self.precision)
        self.covariance = (inverse + inverse.T) / 2

    @cached_property
    def remaining_precision(self) -> Floats:
        """The precision that neither the sum over states nor the sample accounts for."""
        return self.precision - self.expansion.sample_curvature[self.terms[:, None], self.terms]

    @cached_property
    def cholesky(self) -> np.ndarray:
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
        self._correction = (
            self.terms.masks,
            float(constant.n_sites),
            expansion.sample_slope,
            expansion.sample_curvature,
            np.empty(constant.n_states),
            expansion.sample,
        )
        self._hierarchy = (self.terms.n_marks, self.terms.parents, self.terms.children, math.log1p(-TRIPLE_RATE))
        self._normal = NormalApproximation(expansion, self.active)

    @property
    def normal(self) -> NormalApproximation:
        """The normal approximation on the present graph, which is recomputed only when the graph changes."""
        if self._normal.key != self.active.tobytes():
            self._normal = NormalApproximation(self.expansion, self.active)
        return self._normal

    def containing(self, mark: int) -> tuple[Ints, Ints]:
        """Give the present graph's terms that contain a mark, and the bit masks of their other marks."""
        block = self.terms.containing[mark][self.active[self.terms.containing[mark]]]
        return block, self.terms.masks[block] & ~(np.int64(1) << mark)

    def excess(self, theta: Floats) -> float:
        """Give the log-likelihood less its second-order expansion, up to a constant."""
        return excess(theta, self._correction)

    def log_density(self, theta: Floats, counts: Floats) -> float:
        """Give the log posterior density of coefficients on the present graph, up to a constant."""
        normal = self.normal
        values = theta[normal.terms]
        linear = (counts - self.expansion.slope)[normal.terms]
        return float(values @ (linear - normal.precision @ values / 2)) + self.excess(theta)

    def moved(self, change: Floats) -> Floats:
        """Give theta plus `change`, which has an entry for each active term."""
        theta = self.theta.copy()
        theta[self.normal.terms] += change
        return theta

    def along(self, block: Ints, counts: Floats) -> tuple[Floats, Callable[[Floats], LocalDensity]]:
        """Give a direction for each term of `block`, and a function for the log density and its derivatives on them.

        In each, one term of `block` rises by 1, and the terms outside shift to keep their expected counts.

        The directions are block by active terms. With S the normal approximation's covariance, they are S[block,
        block]⁻¹ S[block, :], the regression of all coefficients on those of the block. The function takes a whole
        theta, and gives the log posterior with its gradient and negative Hessian in the distances along the directions.
        """
        normal = self.normal
        masks, n, slope, _, scratch, sample = self._correction
        active_terms, positions = normal.terms, normal.terms.searchsorted(block)
        rows = normal.covariance[positions]
        directions = np.linalg.inv(rows[:, positions]) @ rows
        if not self.exact:
            # Any direction is valid, and the sample is cheaper along one with few terms.
            directions[np.abs(directions) < _NEGLIGIBLE] = 0
            full_directions = np.zeros((block.size, masks.size))
            full_directions[:, active_terms] = directions
        linear = (counts - self.expansion.slope + slope)[active_terms]
        remaining_precision = normal.remaining_precision
        curvature = directions @ remaining_precision @ directions.T

        def log_posterior(theta: Floats) -> LocalDensity:
            """Give the quadratic part, linear'theta - theta'R theta / 2, less n log Z, with derivatives.

            R is the `remaining_precision`, and log Z is from the sum over states or from the importance sample.
            """
            values = theta[active_terms]
            if self.exact:
                log_constant, mean, covariance = summed_moments(masks[active_terms], values, scratch)
                mean = directions @ mean
                covariance = directions @ covariance @ directions.T
            else:
                log_constant, mean, covariance = tilted_moments(sample, masks, theta, full_directions)
            gradient = linear - remaining_precision @ values
            return (
                float(values @ (linear + gradient)) / 2 - n * log_constant,
                directions @ gradient - n * mean,
                curvature + n * covariance,
            )

        return directions, log_posterior

    def update(self, counts: Floats, edge_log_odds: Floats) -> None:
        """Propose to add or remove each term, with these prior log odds for the edges, and then move theta."""
        terms, rng, linear = self.terms, self.rng, counts - self.expansion.slope
        log_odds = np.full(terms.size, math.log(TRIPLE_RATE / (1 - TRIPLE_RATE)))
        log_odds[terms.pairs] = edge_log_odds
        # Subtracting the log SD adds the normalising factor of a new term's normal prior to its log odds.
        toggle_terms(
            self.theta,
            self.active,
            self.normal.covariance,
            linear,
            self.expansion.precision,
            log_odds - np.log(terms.sd),
            self._hierarchy,
            self._correction,
            rng.standard_normal(terms.size),
            rng.standard_exponential((2, terms.size)),
        )
        self._update_jointly(linear)
        if self._corrected:
            self._update_singly(counts)

    def _update_jointly(self, linear: Floats) -> None:
        """Move all coefficients by proposals that are reversible for the normal approximation.

        Only the error of that approximation then enters the Metropolis-Hastings ratio.

        For a step size s, the proposal is mean + sqrt(1 - s²) (theta - mean) + s noise, where the noise has the
        approximation's covariance (a preconditioned Crank-Nicolson step).
        """
        normal, current = self.normal, self.excess(self.theta)
        mean = normal.covariance @ linear[normal.terms]
        for step_size in _STEP_SIZES if self._corrected else _STEP_SIZES[:1]:
            noise = normal.cholesky @ self.rng.standard_normal(mean.size)
            theta = self.moved(
                (1 - math.sqrt(1 - step_size**2)) * (mean - self.theta[normal.terms]) + step_size * noise
            )
            proposed = self.excess(theta)
            if proposed - current > -self.rng.standard_exponential():
                self.theta, current = theta, proposed

    def _update_singly(self, counts: Floats) -> None:
        """Make random-walk moves, which reach the long tail of a pair of marks that are never seen together.

        Each moves one random term by a normal step of twice its SD, and the others by their regression on it.
        """
        covariance = self.normal.covariance
        current = self.log_density(self.theta, counts)
        for term in self.rng.integers(len(covariance), size=_SINGLE_MOVES):
            step = 2 * self.rng.standard_normal() / math.sqrt(covariance[term, term])
            theta = self.moved(step * covariance[term])
            proposed = self.log_density(theta, counts)
            if proposed - current > -self.rng.standard_exponential():
                self.theta, current = theta, proposed
