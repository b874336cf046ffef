"""Metropolis-Hastings proposals from a step of Newton's method."""

import math

import numpy as np

from bayesgen_kernels.arrays import Floats

_MIN_CURVATURE = 0.3
"""This floor on the curvature limits the size of a proposal where the density is nearly flat."""


class NewtonProposal:
    """A normal approximation to a density, from its gradient g and information H at one point.

    H is minus the second derivative of the log density. `axes` are its eigenvectors and `scales` the square roots of
    its eigenvalues. The approximation has covariance H⁻¹, and `newton` = H⁻¹ g is the step to its mean.

    A proposed change is (1 - sqrt(1 - renewal²)) newton + renewal N(0, H⁻¹), for a `renewal` from 0 to 1. At 1 it is an
    independent draw from the approximation, and below that it is an autoregressive step towards the mean.
    """

    def __init__(self, log_density: float, gradient: Floats, information: Floats) -> None:
        # A point where the density cannot be evaluated gets density 0, so that a move to it is rejected.
        if not math.isfinite(log_density + information.trace()):
            log_density = -math.inf
            gradient, information = np.zeros(gradient.size), np.eye(gradient.size)
        # Away from the mode the curvature can have either sign, and only its size is of use.
        curvatures, self.axes = np.linalg.eigh(information)
        self.log_density = log_density
        self.scales = np.sqrt(np.maximum(np.abs(curvatures), _MIN_CURVATURE))
        self.newton = self.axes @ (gradient @ self.axes / self.scales**2)

    def propose(self, renewal: float, rng: np.random.Generator) -> Floats:
        """Draw a change of the parameters, which is a whole Newton step plus noise if `renewal` is 1."""
        noise = self.axes @ (rng.standard_normal(self.scales.size) / self.scales)
        return (1 - math.sqrt(1 - renewal**2)) * self.newton + renewal * noise

    def _log_proposal(self, change: Floats, renewal: float) -> float:
        """Give the log density with which `propose` draws `change`, up to a constant."""
        z = (change - (1 - math.sqrt(1 - renewal**2)) * self.newton) @ self.axes * self.scales / renewal
        return float(np.log(self.scales).sum() - z @ z / 2)

    def log_ratio(self, proposed: "NewtonProposal", change: Floats, renewal: float) -> float:
        """Give the log Metropolis-Hastings ratio of the move by `change`, to the point of `proposed`."""
        hastings = proposed._log_proposal(-change, renewal) - self._log_proposal(change, renewal)
        return proposed.log_density - self.log_density + hastings
