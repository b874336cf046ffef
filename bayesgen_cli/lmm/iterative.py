"""Solving the mixed model's equations, and estimating its variances, from products with the GRM alone.

The covariance is V = I + ratio K, for the GRM K, and P is V⁻¹ with the covariates projected out.

A `fit` is the trait's regression on the covariates alone. It has the square roots of the record weights
(`root_weights`), an orthonormal `basis` of the weighted covariates, and the weighted `residuals` y. K is weighted, and
has the covariates projected out, to match. A LOCO group is a set of variants, usually a chromosome, that K may leave
out.

Lanczos's method from a vector v gives a quadrature: v'f(K) v is about |v|² sum(first² f(nodes)) for a smooth function
f. `nodes` are the eigenvalues of its tridiagonal matrix, and `first` the first elements of their eigenvectors.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import counting_calls, progress
from bayesgen_cli.linalg.conjugate_gradients import conjugate_gradients
from bayesgen_cli.linalg.lanczos import Quadrature, lanczos_quadratures
from bayesgen_cli.linalg.reproducible import PROBE_STREAM, SampleRandomness
from bayesgen_cli.lmm.glm import NullModel, residualise
from bayesgen_cli.lmm.grm import DenseGrm, GrmProducts
from bayesgen_cli.lmm.reml.per_variant import RATIOS
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_kernels.arrays import Floats, Ints

_MAX_LANCZOS_STEPS = 400
_STEPS_PER_CHECK = 4
_PROBES = 15
"""The number of random vectors that estimate log|V|. With the response they fill the kernel's 16 columns."""
USUAL_STEPS = 24
_ROUGH_STEPS = 8
_ROUGH_PROBED_DIRECTIONS = 8000
"""Rough eigenvalues take as many probes as have this many dimensions in all, since a long probe averages well."""
_LOG_LIKELIHOOD_ERROR = 2.0
"""A ratio is trusted once the quadrature's error in the log-likelihood there is bounded by about this.

The bound is loose and the error is smooth in the ratio, so h2 and its limits move by about 1% of its standard error.
"""
_LOG_LIKELIHOOD_DROP = 3.0
"""Lanczos stops once the trusted ratios reach this far below the maximum, which is past the 95% interval's 1.92."""
_MAX_VARIANCE_RATIO = 100
"""The highest genetic over residual variance. Beyond it the steps needed grow, and the tests hardly change."""


@dataclass(frozen=True)
class ProjectedGrms:
    """Several versions of a GRM that are applied in one pass, one to each column of a matrix.

    Version j leaves out the LOCO group `left_out[j]`, and has the weights and covariates of `fits[j]`.
    """

    grm: GrmProducts
    fits: Sequence[NullModel]
    left_out: Ints

    def times(self, vectors: Floats, versions: Ints) -> Floats:
        """Multiply each column by its version. The columns must be free of the covariates already."""
        fits = [self.fits[version] for version in versions]
        roots = np.column_stack([fit.root_weights for fit in fits])
        product = self.grm.times(vectors * roots, self.left_out[versions]) * roots
        return np.column_stack([residualise(fit.basis, column) for fit, column in zip(fits, product.T, strict=True)])

    def solve(self, ratio: float, targets: Floats, tolerance: float, start: Floats | None = None) -> Floats:
        """Solve (I + ratio K_j) x = targets[:, j] for every version, to a relative residual of `tolerance`."""

        def times(vectors: Floats, versions: Ints) -> Floats:
            return vectors + ratio * self.times(vectors, versions)

        # A dense GRM's solutions are quick, and several threads make them at once.
        counting = counting_calls(times, "Mixed model, conjugate gradient steps", USUAL_STEPS)
        try:
            with nullcontext(times) if isinstance(self.grm, DenseGrm) else counting as counted:
                return conjugate_gradients(counted, targets, tolerance, start)
        except np.linalg.LinAlgError:
            raise InputError(
                "the mixed model's equations did not converge. Give --solver exact, or add --pcs."
            ) from None


def _highest_trusted_ratio(nodes: Floats, first: Floats, remainder: Floats, n_samples: int) -> float:
    """Find the highest variance ratio at which the Lanczos quadrature of y'Py is accurate enough.

    Too few steps overstate the likelihood of high ratios. The error in y'Py is at most the squared residual that
    conjugate gradients would leave after as many steps. `remainder` is each eigenvector's last element times
    the next off-diagonal element, from which that residual follows.
    """
    shrinkage = 1 / (1 + np.outer(RATIOS, nodes))
    residual = RATIOS * (shrinkage @ (first * remainder))
    accurate = np.logical_and.accumulate(n_samples * residual**2 < _LOG_LIKELIHOOD_ERROR * (shrinkage @ first**2))
    return float(RATIOS[accurate].max(initial=0))


def _eigenvalue_counts(nodes: Floats, weights: Floats, df: int, trace: float | None) -> Floats:
    """Say how many of K's eigenvalues each node of the probes' quadratures stands for, from the nodes' `weights`.

    The counts sum to the degrees of freedom. If K's `trace` is known, they are tilted to give that too. This control
    variate removes the part of the probes' error that is linear in K, which is about half of its variance.
    """
    counts = weights * df / weights.sum()
    if trace is None:
        return counts
    deviations = nodes - counts @ nodes / df
    tilt = (trace - counts @ nodes) / max(counts @ deviations**2, 1e-300)
    return counts * np.maximum(1 + tilt * deviations, 0)


def _quadratures(grm: GrmProducts, fit: NullModel, start: Floats, every: int, max_steps: int) -> Iterator[Quadrature]:
    """Run Lanczos's method on K from each column of `start`, with the weights and covariates of `fit`."""
    roots = fit.root_weights[:, None]

    def project(vectors: Floats) -> Floats:
        return residualise(fit.basis, vectors)

    return lanczos_quadratures(lambda v: project(grm.times(v * roots) * roots), start, project, every, max_steps)


def estimate_eigenvalues(
    grm: GrmProducts, fit: NullModel, trace: float, n_variants: int, randomness: SampleRandomness
) -> tuple[Floats, Floats]:
    """Give a few values that stand roughly for the eigenvalues of K, whose `trace` is known, and the count of each."""
    n_probes = min(math.ceil(_ROUGH_PROBED_DIRECTIONS / min(fit.degrees_of_freedom, n_variants)), _PROBES)
    probes = residualise(fit.basis, randomness.signs(PROBE_STREAM, n_probes))
    [(nodes, first, _)] = _quadratures(grm, fit, probes, _ROUGH_STEPS, _ROUGH_STEPS)
    weights = first**2 * (probes**2).sum(axis=0)[:, None]
    return nodes.ravel(), _eigenvalue_counts(nodes.ravel(), weights.ravel(), fit.degrees_of_freedom, trace)


def estimate_spectra(
    grm: GrmProducts,
    fits: Sequence[NullModel],
    mean_diagonal: float,
    randomness: SampleRandomness,
    *,
    n_probes: int = _PROBES,
    trace: float | None = None,
) -> list[Spectrum]:
    """Approximate each trait's restricted likelihood at every ratio, by one run of stochastic Lanczos quadrature.

    The quadrature from a trait's residuals gives y'Py, and those from random sign vectors give log|V| (Ubaru et al.
    2017). The `fits` must have the same weights and covariates, and share those probes. The probes add at most
    1 / `n_probes` to the sampling variance of h2, and less if the `trace` of K, weighted and projected, is given.
    """
    shared, n_traits = fits[0], len(fits)
    probes = residualise(shared.basis, randomness.signs(PROBE_STREAM, n_probes))
    start = np.column_stack([*(fit.residuals for fit in fits), probes])
    squares, highest = (start**2).sum(axis=0), _MAX_VARIANCE_RATIO / mean_diagonal
    spectra: dict[int, Spectrum] = {}
    with progress("REML, Lanczos steps") as update:
        for nodes, first, remainder in _quadratures(grm, shared, start, _STEPS_PER_CHECK, _MAX_LANCZOS_STEPS):
            weights, eigenvalues = first**2 * squares[:, None], nodes[n_traits:].ravel()
            counts = _eigenvalue_counts(eigenvalues, weights[n_traits:].ravel(), shared.degrees_of_freedom, trace)
            # A trait keeps its first spectrum that is accurate enough, so that it does not depend on the others.
            for k in set(range(n_traits)) - set(spectra):
                trusted = min(highest, _highest_trusted_ratio(nodes[k], first[k], remainder[k], len(start)))
                known_scale = fits[k].log_odds is not None
                spectrum = Spectrum(eigenvalues, counts, nodes[k], weights[k], known_scale, max(trusted, 1e-4))
                best, edge = spectrum.at(np.array([spectrum.best_ratio, trusted])).log_likelihood
                if trusted == highest or edge < best - _LOG_LIKELIHOOD_DROP:
                    spectra[k] = spectrum
            if len(spectra) == n_traits:
                return [spectra[k] for k in range(n_traits)]
            update(nodes.shape[1], max(USUAL_STEPS, nodes.shape[1] + _STEPS_PER_CHECK))
    raise InputError(
        "the mixed model's variances could not be estimated. Give --solver exact, or add PCs as covariates."
    )


def estimate_spectrum(grm: GrmProducts, fit: NullModel, mean_diagonal: float, randomness: SampleRandomness) -> Spectrum:
    """Approximate one trait's restricted likelihood, as `estimate_spectra` does."""
    return estimate_spectra(grm, [fit], mean_diagonal, randomness)[0]
