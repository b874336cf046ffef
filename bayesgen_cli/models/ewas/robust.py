"""Latent factors for the default estimator, after Wang, Zhao, Hastie and Owen (2017).

Residuals show the part of each factor that is unrelated to the trait. The rest shows in the unadjusted effects, in
proportion to each probe's loading. A robust regression across probes finds that proportion and ignores true effects.
Both steps lean on the probes that load on some factor, since the many others add only noise.

Probe j's methylation is y_j = X b_j + U l_j + noise, for the design X, the latent factors U (samples by factors) and
the probe's *loadings* l_j. Its unadjusted z-score for the trait is then l_j'slopes plus its true effect and noise,
where `slopes` measure the factors' association with the trait.

A `ProbeRegression` holds a `design`, its orthonormal `basis`, its residual `df`, and `factor`, the variance of the
trait's coefficient over the residual variance. Its `fit` gives a block of probes' `coefficients`, the trait's
`effects`, the values with missing ones imputed (`filled`), and the residual `variance`, which is NaN for an untestable
probe.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesgen_cli.data.methylation import Methylation
from bayesgen_cli.models.ewas.regression import TRAIT, ProbeRegression, ResidualSpectrum
from bayesgen_kernels.arrays import Bools, Floats, Ints

_ROUNDS = 4
"""The rounds in which the factors and the probes' weights are estimated in turn."""
_EXTRA_FACTORS = 2
"""Each round follows so many factors beyond the significant ones, so that a faint one can gain weight and emerge."""
_NOISE_STEPS = 10
"""The fixed-point iterations that estimate each sample's noise variance."""
_SINGLE_PRECISION_ABOVE = 2e9
"""Probes times samples squared, past which the products are made in single precision, at twice the speed."""
_MIN_NOISE = 1e-3
"""A floor on a probe's noise, as a fraction of its variance. Without it, a factor can settle on one probe."""
_MIN_WEIGHT = 0.05
"""The weight of a probe that loads on no factor, beside 1 for one that clearly does."""
_HUBER = 1.345
"""The usual tuning constant of Huber's loss, which gives 95% efficiency for normal errors."""
_BISQUARE = 4.685
"""The same for Tukey's bisquare."""
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-7
"""The robust regression has converged when no slope changes by more than this."""
_EDGE_MARGIN = 1.25
"""A factor is kept if its eigenvalue exceeds 1 by this multiple of what the Marchenko-Pastur edge does.

The margin is our choice, to allow for the edge's own fluctuation.
"""
_MIN_STRENGTH = 0.2
"""A floor, in the same units, on the eigenvalues that divide in `_slopes`, which bounds a weak factor's slope."""


class _Probes(NamedTuple):
    """A block of testable probes, each scaled by its own noise SD."""

    z: Floats
    """The unadjusted z-scores."""
    loadings: Floats
    weights: Floats
    weight_slopes: Floats
    """A weight's gradient is this times the probe's loadings on the significant factors."""


@dataclass(frozen=True)
class _Factors:
    """The latent factors at one round, with the regressions of probes without them (`base`) and with them."""

    n_probes: int
    base: ProbeRegression
    full: ProbeRegression
    """The regression on the design and then the factors."""
    significant: Bools
    """Which factors are stronger than noise would make them."""
    noise_edge: float
    """The most that noise adds to a factor's mean squared loading, which is 1 on average."""

    @property
    def vectors(self) -> Floats:
        """The factors, as samples by factors."""
        return self.full.design[:, self.base.design.shape[1] :]

    def _standardised(self, values: Floats) -> tuple[_Probes, Floats, Floats]:
        """Give a block's testable probes, their values, and their noise SDs.

        A probe's weight rises linearly from `_MIN_WEIGHT` to 1 as its sum of squared loadings on the significant
        factors goes from once to twice `null_quantile`.
        """
        fit = self.full.fit(values)
        usable = ~np.isnan(fit.variance)
        loadings = fit.coefficients[usable, self.base.design.shape[1] :]
        noise = np.sqrt(np.maximum(fit.variance[usable], _MIN_NOISE * (loadings**2).sum(axis=1) / self.base.df))
        z = fit.effects[usable] / noise / np.sqrt(fit.factor[usable])
        loadings = loadings / noise[:, None]
        weights, weight_slopes = np.ones(len(z)), np.zeros(len(z))
        if count := int(self.significant.sum()):
            # About the 99.5th percentile of the chi-square that a probe with no loadings has.
            null_quantile = (count + 3 * np.sqrt(2 * count) + 2) * (1 + np.sqrt(self.base.df / self.n_probes)) ** 2
            excess = (loadings[:, self.significant] ** 2).sum(axis=1) / null_quantile - 1
            weights = _MIN_WEIGHT + (1 - _MIN_WEIGHT) * excess.clip(0, 1)
            weight_slopes = 2 * (1 - _MIN_WEIGHT) / null_quantile * ((excess > 0) & (excess < 1))
        return _Probes(z, loadings, weights, weight_slopes), fit.filled if usable.all() else fit.filled[usable], noise

    def probes(self, values: Floats, _index: Ints) -> _Probes:
        return self._standardised(values)[0]

    def products(self, values: Floats, _index: Ints) -> tuple[Floats, Floats]:
        """Give a block's weighted Gram matrix of residuals from the design alone, and its probes' weights."""
        probes, values, noise = self._standardised(values)
        fitted = values @ self.base.basis @ self.base.basis.T
        dtype = np.float32 if self.n_probes * values.shape[1] ** 2 > _SINGLE_PRECISION_ABOVE else np.float64
        residuals = np.subtract(values, fitted, out=np.empty(values.shape, dtype))
        residuals *= (np.sqrt(probes.weights) / noise).astype(dtype)[:, None]
        return residuals.T @ residuals, probes.weights

    def _sample_noise(self, gram: Floats) -> Floats:
        """Estimate each sample's noise SD from the part of `gram` that the factors do not explain.

        With H the hat matrix, the expected residual sums of squares are (I - H)², squared by element, times the noise
        variances. A multiplicative fixed-point iteration solves that and keeps the variances positive.
        """
        basis, noise = self.full.basis, np.ones(len(gram))
        projected, floor = gram @ basis, _MIN_NOISE * gram.diagonal().mean()
        residual_ss = gram.diagonal() - ((2 * projected - basis @ (basis.T @ projected)) * basis).sum(axis=1)
        mixing = (np.eye(len(gram)) - basis @ basis.T) ** 2
        noise *= max(residual_ss.sum() / self.full.df, floor)
        for _ in range(_NOISE_STEPS):
            noise *= (residual_ss.clip(0) + floor) / (mixing @ noise + floor)
        return np.sqrt(noise)

    def improved(
        self, data: Methylation, dim: int | None, max_dim: int, threads: int, label: str
    ) -> tuple["_Factors", ResidualSpectrum]:
        """Do one round: take new factors from the eigenvectors of the weighted residuals, and give the spectrum."""
        gram = np.zeros((data.n_samples, data.n_samples))
        weight_sum = 0.0
        squared_weight_sum = 0.0
        for part, weights in data.each_block(self.products, threads, label):
            gram += part
            weight_sum = weight_sum + weights.sum()
            squared_weight_sum = squared_weight_sum + float(weights @ weights)
        # Unless they are scaled alike, the noisier samples pass for factors.
        noise, df = self._sample_noise(gram), self.base.df
        eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(noise, noise))
        eigenvalues = eigenvalues[::-1][:df]
        # The Marchenko-Pastur edge is (1 + sqrt(df / m))², for the effective number of probes m = (Σ w)² / Σ w².
        noise_edge = (1 + np.sqrt(df * squared_weight_sum) / weight_sum) ** 2 - 1
        spectrum = ResidualSpectrum(
            eigenvalues / max(eigenvalues[self.significant.sum() :].mean(), _MIN_NOISE), 1 + _EDGE_MARGIN * noise_edge
        )
        count = min(spectrum.dim + _EXTRA_FACTORS, max_dim) if dim is None else dim
        # Undo the samples' scaling, and make the factors orthonormal and orthogonal to the design.
        vectors = np.linalg.qr(np.hstack([self.base.basis, eigenvectors[:, ::-1][:, :count] * noise[:, None]]))[0]
        vectors = vectors[:, self.base.basis.shape[1] :]
        # An eigenvector's sign is arbitrary, so make its largest entry positive.
        vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
        return replace(self, noise_edge=noise_edge).using(vectors, spectrum.dim), spectrum

    def using(self, vectors: Floats, significant: int) -> "_Factors":
        """Give the same fit with these factors, of which the first `significant` are significant."""
        full = ProbeRegression(np.hstack([self.base.design, vectors]))
        return replace(self, full=full, significant=np.arange(vectors.shape[1]) < significant)


def _huber(residuals: Floats) -> tuple[Floats, Floats]:
    """Give the weights of Huber's loss, and the derivative of its influence function."""
    return _HUBER / np.maximum(np.abs(residuals), _HUBER), (np.abs(residuals) < _HUBER).astype(np.float64)


def _bisquare(residuals: Floats) -> tuple[Floats, Floats]:
    """Give the weights of Tukey's bisquare loss, and the derivative of its influence function."""
    taper = np.maximum(1 - (residuals / _BISQUARE) ** 2, 0)
    return taper**2, taper * (5 * taper - 4)


def _slopes(blocks: list[_Probes], factors: _Factors) -> Floats:
    """Regress the probes' z-scores on their loadings robustly, by Huber's loss and then Tukey's.

    The loadings carry one unit of noise. Left in, it would shrink the slopes until probes that mark a cell type looked
    like true effects. Stein's lemma gives its share of the normal equations, whatever the true effects are, and
    allows for weights that the same noise has raised. That share is taken off for factors that stand clear of noise;
    for the others, it would only make the slope unstable.

    Each iteration of reweighted least squares solves (L'WL - noise) slopes = L'Wz, where W holds each probe's weight
    times its robust weight. A residual has the variance 1 + |slopes|², from the noise in z and in the loadings.
    """
    eigenvalue_floor = _MIN_STRENGTH * factors.noise_edge * sum(block.weights.sum() for block in blocks)
    slopes = np.zeros(factors.significant.size)
    for loss in (_huber, _bisquare):
        for _ in range(_MAX_ITERATIONS):
            (gram, noise), products = np.zeros((2, slopes.size, slopes.size)), np.zeros(slopes.size)
            for z, loadings, weights, weight_slopes in blocks:
                robust_weights, influence = loss((z - loadings @ slopes) / np.sqrt(1 + slopes @ slopes))
                weighted = loadings * np.sqrt(robust_weights * weights)[:, None]
                gram += weighted.T @ weighted
                products += robust_weights * weights * z @ loadings
                noise += influence @ weights * np.eye(slopes.size) + loadings.T * (influence * weight_slopes) @ loadings
            eigenvalues, eigenvectors = np.linalg.eigh(
                gram - noise * np.outer(factors.significant, factors.significant) * (noise.trace() > 0)
            )
            previous = slopes
            slopes = eigenvectors @ (products @ eigenvectors / np.maximum(eigenvalues, eigenvalue_floor))
            if np.abs(slopes - previous).max() < _TOLERANCE:
                break
    return slopes


def latent_factors(
    data: Methylation, base: ProbeRegression, dim: int | None, max_dim: int, threads: int
) -> tuple[Floats, ResidualSpectrum]:
    """Estimate the factors, as samples by factors. As covariates beside the design, they adjust the effects.

    With no `dim`, those that are stronger than noise are kept, up to `max_dim`.
    """
    factors = _Factors(data.n_probes, base, base, np.zeros(0, bool), 0.0)
    for round_number in range(1, _ROUNDS + 1):
        factors, spectrum = factors.improved(data, dim, max_dim, threads, f"Factors, round {round_number} of {_ROUNDS}")
        if dim == 0:
            break
    if dim is None:
        factors = factors.using(factors.vectors[:, : spectrum.dim], spectrum.dim)
    if not factors.significant.size:
        return factors.vectors, spectrum
    slopes = _slopes(list(data.each_block(factors.probes, threads, "Loadings")), factors)
    trait = base.design[:, TRAIT]
    # The factors so far are orthogonal to the trait. Add the part along it, with the slopes converted from z-scores.
    return factors.vectors + np.outer(trait - trait.mean(), slopes * np.sqrt(base.factor)), spectrum
