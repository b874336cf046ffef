"""The parameters of the outcome's model that all clusters share: the confounders' effects, and the dispersion.

A subject's linear predictor is eta = `problem.base` + beta . `problem.columns` + theta[label], where the columns are
the standardised confounders, and theta is the effect of the subject's cluster. The outcome is logistic if binary,
normal if quantitative, and negative binomial if a count. `problem.outcome(eta, spread)` packs it for the kernels, and
`sum_log_likelihood(..., 0.0)[0]` is then its log-likelihood, without the terms that are free of eta.
"""

import math

import numpy as np
from scipy.special import gammaln

from bayesgen_cli.inference.newton import NewtonProposal
from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.profile.problem import ProfileProblem
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.profile.outcome import (
    PRIOR_DF,
    PRIOR_SCALE,
    OutcomeTerms,
    centre_within_clusters,
    derivatives,
    sum_log_likelihood,
)

VARIANCE_PRIOR = 2.5
"""The shape and scale of the inverse Gamma prior on a standardised outcome's residual variance."""
LOG_SIZE_PRIOR = (1.0, 2.0)
"""The mean and SD of the normal prior on a negative binomial's log size."""
_STEP_SIZES = (1.0, 1.0, 1.0, 0.6, 0.2)
"""The step sizes, one of which is chosen at random for each proposal. At 1 it is an independent draw."""
_MAX_LOG_SIZE = 12.0
"""The log size is bounded to keep single precision accurate."""


class ConfounderModel(Stateful):
    """The confounders' effects `beta`, and `spread`, the residual variance or negative binomial size."""

    STATE = ("beta", "spread")

    def __init__(self, problem: ProfileProblem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng
        self.beta = np.zeros(len(problem.names))
        self.spread = 1.0

    def _offset(self) -> np.ndarray:
        """Give each subject's linear predictor without the effect of its cluster."""
        problem = self.problem
        return problem.base + np.dot(self.beta.astype(np.float32), problem.columns) if self.beta.size else problem.base

    def outcome(self) -> OutcomeTerms:
        """Give the outcome with the confounders' present effects in its offset."""
        return self.problem.outcome(self._offset(), self.spread)

    def update(self, labels: Bytes, theta: Floats, climbing: bool = False) -> None:
        """Draw `spread` and `beta`, which moves `theta` too. While `climbing` to the mode, every move is taken."""
        if self.problem.kind == "binary" and not self.beta.size:
            return
        eta = self._offset() + theta.astype(np.float32).take(labels)
        if self.problem.kind == "quantitative":
            # At a variance of 1, the log-likelihood is -RSS / 2. The variance's full conditional is inverse Gamma.
            residual_ss = -2 * sum_log_likelihood(self.problem.outcome(eta, 1.0), 0.0)[0]
            shape = VARIANCE_PRIOR + np.count_nonzero(self.problem.known) / 2
            self.spread = (VARIANCE_PRIOR + residual_ss / 2) / self.rng.standard_gamma(shape)
        elif self.problem.kind == "count":
            self._update_size(eta)
        if self.beta.size:
            self._update_beta(labels, theta, self.problem.outcome(eta, self.spread), climbing)

    def _update_size(self, eta: np.ndarray) -> None:
        """Draw the negative binomial's size by slice sampling."""
        counts, frequencies = self.problem.value_counts
        mean, sd = LOG_SIZE_PRIOR

        def log_density(log_size: float) -> float:
            """Give the log posterior of the log size, up to a constant."""
            if abs(log_size) > _MAX_LOG_SIZE:
                return -math.inf
            size = math.exp(log_size)
            # The kernel leaves out log Gamma(y + size) - log Gamma(size), which is summed here over the distinct
            # counts.
            log_rising_factorials = frequencies @ (gammaln(counts + size) - math.lgamma(size))
            return (
                sum_log_likelihood(self.problem.outcome(eta, size), 0.0)[0]
                + log_rising_factorials
                - ((log_size - mean) / sd) ** 2 / 2
            )

        self.spread = math.exp(slice_step(log_density, math.log(self.spread), 8.0, self.rng))

    def _update_beta(self, labels: Bytes, theta: Floats, outcome: OutcomeTerms, climbing: bool) -> None:
        """Move `beta` by a Newton proposal, shifting each theta to keep its cluster's mean.

        Without that shift, confounders that differ between clusters would mix slowly.
        """
        means, columns = centre_within_clusters(self.problem.columns, self.problem.present, labels, theta.size)
        directions = np.vstack([np.eye(self.beta.size), -means])
        start = np.append(self.beta, theta)

        def point(change: Floats) -> NewtonProposal:
            """Give the log posterior and its derivatives when beta moves by `change`, and theta by -means @ change."""
            effects = start + directions @ change
            value, gradient, information = derivatives(outcome, columns, change)
            # Each effect has a t prior.
            denominators = PRIOR_DF * PRIOR_SCALE**2 + effects**2
            # Its gradient is -w x for w = (df + 1) / (df scale² + x²), and w stands in for its curvature.
            prior_weights = directions.T * ((PRIOR_DF + 1) / denominators)
            value -= (PRIOR_DF + 1) / 2 * np.log(denominators).sum()
            return NewtonProposal(value, gradient - prior_weights @ effects, information + prior_weights @ directions)

        current = point(np.zeros(self.beta.size))
        step_size = _STEP_SIZES[self.rng.integers(len(_STEP_SIZES))]
        change = current.propose(step_size, self.rng)
        if climbing:
            change /= max(1, 2 * np.abs(change).max())
        if climbing or current.log_ratio(point(change), change, step_size) > -self.rng.standard_exponential():
            self.beta += change
            theta -= means @ change
