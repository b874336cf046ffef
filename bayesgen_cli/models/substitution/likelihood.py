"""The log-likelihood, which EM does not give, by path sampling from the independent-sites fit.

Its derivative along a line in parameter space is the expected complete-data score, which the sampler estimates.
"""

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.models.substitution.em import BURN_IN_SWEEPS
from bayesgen_cli.models.substitution.independent import expectations
from bayesgen_cli.models.substitution.problem import SubstitutionProblem
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_kernels.arrays import Floats

NODES = 5
"""The number of points in the Gauss-Legendre quadrature along the line."""
_BATCHES = 8
"""The sweeps at each point are divided into this many batches, whose means give the Monte Carlo error."""


def log_likelihood_gain(problem: SubstitutionProblem, sampler: Sampler, end: Floats) -> tuple[float, float]:
    """Give the log-likelihood at `end` less that of independent sites, and its Monte Carlo error.

    The sampler must be in equilibrium at `end`.

    With `problem.start` the independent-sites fit, d = end - start and theta(s) = start + s d, the gain is the integral
    of E[score(theta(s))] . d over s from 0 to 1. The expectation is over substitution histories, and the integral is by
    Gauss-Legendre quadrature.
    """
    if problem.settings.independent:
        return expectations(problem.study, problem.model, end)[0] - problem.null.log_likelihood, 0.0
    direction, gain, variance = end - problem.start, 0.0, 0.0
    with progress("Log-likelihood, points") as update:
        for done, (node, weight) in enumerate(zip(*np.polynomial.legendre.leggauss(NODES), strict=True)):
            update(done, NODES)
            # The nodes rise from -1 to 1, so the sampler walks from `end`, where it is, back to the start.
            theta = end - direction * (1 + node) / 2
            sampler.use(theta)
            sampler.sweep(2 * BURN_IN_SWEEPS)
            scores = np.empty((_BATCHES, max(1, int(problem.averaging_sweeps * weight / 2 / _BATCHES))))
            for draw in range(scores.size):
                sampler.sweep()
                scores.flat[draw] = problem.model.score(theta, sampler.tally()) @ direction
            gain += weight / 2 * scores.mean()
            variance += (weight / 2) ** 2 * scores.mean(axis=1).var(ddof=1) / _BATCHES
    return gain, variance**0.5
