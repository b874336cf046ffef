"""The parameters of the outcome's model that all clusters share: the confounders' effects, and the dispersion."""

import math

import numpy as np
from scipy.special import gammaln

from bayesgen_cli.inference.newton import NewtonProposal
from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.profile.problem import ProfileProblem
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.profile.outcome import DEGREES, SCALE, OutcomeTerms, about_cluster_means, derivatives, totals

VARIANCE_PRIOR = 2.5
"""The shape and scale of the inverse Gamma prior on a standardised outcome's residual variance."""
LOG_SIZE_PRIOR = (1.0, 2.0)
"""The mean and SD of the normal prior on a negative binomial's log size."""
_RENEWALS = (1.0, 1.0, 1.0, 0.6, 0.2)
"""The step sizes, one of which is chosen at random for each proposal. At 1 it is an independent draw."""
_WIDEST_LOG_SIZE = 12.0
"""The log size is bounded to keep single precision accurate."""


class ConfounderModel(Stateful):
    """The confounders' effects `beta`, and `spread`, the residual variance or negative binomial size."""

    STATE = ("beta", "spread")

    def __init__(self, problem: ProfileProblem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.beta, self.spread = problem, rng, np.zeros(len(problem.names)), 1.0

    def _offset(self) -> np.ndarray:
        """Give each subject's linear predictor without the effect of its cluster."""
        problem = self.problem
        return problem.base + np.dot(self.beta.astype(np.float32), problem.columns) if self.beta.size else problem.base

    def outcome(self) -> OutcomeTerms:
        """Give the outcome with the confounders' present effects in its offset."""
        return self.problem.outcome(self._offset(), self.spread)

    def update(self, labels: Bytes, theta: Floats, climbing: bool = False) -> None:
        """Draw `spread` and `beta`, which moves `theta` too. While `climbing`, moves need not be reversible."""
        if self.problem.kind == "binary" and not self.beta.size:
            return
        eta = self._offset() + theta.astype(np.float32).take(labels)
        if self.problem.kind == "quantitative":
            squares = -2 * totals(self.problem.outcome(eta, 1.0), 0.0)[0]
            shape = VARIANCE_PRIOR + np.count_nonzero(self.problem.known) / 2
            self.spread = (VARIANCE_PRIOR + squares / 2) / self.rng.standard_gamma(shape)
        elif self.problem.kind == "count":
            self._update_size(eta)
        if self.beta.size:
            self._update_beta(labels, theta, self.problem.outcome(eta, self.spread), climbing)

    def _update_size(self, eta: np.ndarray) -> None:
        """Draw the negative binomial's size by slice sampling."""
        (counts, times), (mean, sd) = self.problem.tallied, LOG_SIZE_PRIOR

        def log_density(log_size: float) -> float:
            if abs(log_size) > _WIDEST_LOG_SIZE:
                return -math.inf
            size = math.exp(log_size)
            rising = times @ (gammaln(counts + size) - math.lgamma(size))
            return totals(self.problem.outcome(eta, size), 0.0)[0] + rising - ((log_size - mean) / sd) ** 2 / 2

        self.spread = math.exp(slice_step(log_density, math.log(self.spread), 8.0, self.rng))

    def _update_beta(self, labels: Bytes, theta: Floats, outcome: OutcomeTerms, climbing: bool) -> None:
        """Move `beta` by a Newton proposal, shifting each theta to keep its cluster's mean.

        Without that shift, confounders that differ between clusters would mix slowly.
        """
        means, columns = about_cluster_means(self.problem.columns, self.problem.present, labels, theta.size)
        directions, start = np.vstack([np.eye(self.beta.size), -means]), np.append(self.beta, theta)

        def point(change: Floats) -> NewtonProposal:
            effects = start + directions @ change
            value, gradient, information = derivatives(outcome, columns, change)
            widths = DEGREES * SCALE**2 + effects**2
            prior_weights = directions.T * ((DEGREES + 1) / widths)
            value -= (DEGREES + 1) / 2 * np.log(widths).sum()
            return NewtonProposal(value, gradient - prior_weights @ effects, information + prior_weights @ directions)

        here, renewal = point(np.zeros(self.beta.size)), _RENEWALS[self.rng.integers(len(_RENEWALS))]
        change = here.propose(renewal, self.rng)
        if climbing:
            change /= max(1, 2 * np.abs(change).max())
        if climbing or here.log_ratio(point(change), change, renewal) > -self.rng.standard_exponential():
            self.beta += change
            theta -= means @ change
