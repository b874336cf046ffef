"""Allowing each z some noise of its own, which keeps the likelihood flat along the LD's small eigenvalues."""

import numpy as np

from bayesgen_kernels.arrays import Floats

_MAX_NOISE = 10.0
"""The estimate of the noise stops here, where a z is nearly all noise."""
_TOLERATED_MISFIT = 1.5
"""The noise is raised if z's residual along the small eigenvalues is this many times its expectation."""
_MISFIT_PSEUDO_COUNT = 10.0
"""This is added to both sides of that ratio, so that chance in a small locus does not count."""


def allow_for_noise(r: Floats, z: Floats, noise: float) -> tuple[Floats, Floats, float]:
    """Give the Gram matrix and products of z ~ N(R u, R + D I), and the variance D.

    D is at least `noise`, and twice the size of any negative eigenvalue. It is raised if z has more along the small
    eigenvalues than it explains.
    """
    values, vectors = np.linalg.eigh(r)
    noise, rotated = max(noise, -2 * float(values[0])), z @ vectors
    # These weights are near 1 for eigenvalues under D, along which no effect can explain z, and near 0 for the rest.
    weights = np.square(noise / (values + noise))
    misfit = (weights @ (rotated**2 / (values + noise)) + _MISFIT_PSEUDO_COUNT) / (weights.sum() + _MISFIT_PSEUDO_COUNT)
    if misfit >= _TOLERATED_MISFIT:
        noise = max(noise, min(float(misfit * noise), _MAX_NOISE))
    gains = values / (values + noise)
    return (vectors * (gains * values)) @ vectors.T, vectors @ (gains * rotated), noise
