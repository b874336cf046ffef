"""Metropolis-Hastings proposals from a step of Newton's method."""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats

_LEAST_CURVATURE = 0.3


class NewtonProposal:
    """A normal approximation to a density, from one point. A `renewal` of 1 draws from it, and less stays nearer."""

    def __init__(self, log_density: float, gradient: Floats, information: Floats) -> None:
        if not math.isfinite(log_density + information.trace()):
            log_density, gradient, information = -math.inf, np.zeros(gradient.size), np.eye(gradient.size)
        # Away from the mode the curvature can have either sign, and only its size is of use.
        curvatures, self.axes = np.linalg.eigh(information)
        self.log_density, self.scales = log_density, np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
        self.newton = self.axes @ (gradient @ self.axes / self.scales**2)

    def propose(self, renewal: float, rng: np.random.Generator) -> Floats:
        """Draw a change of the parameters, which is a whole Newton step plus noise if `renewal` is 1."""
        noise = self.axes @ (rng.standard_normal(self.scales.size) / self.scales)
        return (1 - math.sqrt(1 - renewal**2)) * self.newton + renewal * noise

    def _log_proposal(self, change: Floats, renewal: float) -> float:
        """Give the log density with which `propose` draws `change`, up to a constant."""
        z = (change - (1 - math.sqrt(1 - renewal**2)) * self.newton) @ self.axes * self.scales / renewal
        return float(np.log(self.scales).sum() - z @ z / 2)

    def log_ratio(self, there: "NewtonProposal", change: Floats, renewal: float) -> float:
        """Give the log Metropolis-Hastings ratio of the move from here to `there`."""
        hastings = there._log_proposal(-change, renewal) - self._log_proposal(change, renewal)
        return there.log_density - self.log_density + hastings
