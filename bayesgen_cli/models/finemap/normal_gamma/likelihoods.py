"""The normal likelihoods that the sampler takes: that of a quantitative trait, and that of summary statistics."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.normal_gamma.noise import allow_for_noise
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.normal_gamma.effects import linear_and_quadratic
from bayesgen_kernels.normal_gamma.rounds import one_round

if TYPE_CHECKING:
    from bayesgen_cli.models.finemap.normal_gamma.chain import NormalGammaChain


@dataclass(frozen=True)
class NormalLikelihood:
    """The likelihood exp(b'products - b'gram b / 2) of effects b, which the other likelihoods extend."""

    gram: Floats
    products: Floats

    @property
    def n_nuisance(self) -> int:
        """Count the covariate effects that the chain must hold."""
        return 0

    @property
    def allowed_noise(self) -> float:
        """Return the variance that each z is allowed apart from its neighbours. Individual data need none."""
        return 0.0

    def implied_noise(self, effects: Floats) -> float:
        """Return the noise in z that these effects imply, as a multiple of what is allowed."""
        return 0.0

    def advance(self, chain: "NormalGammaChain") -> None:
        """Update the chain's variances, effects and prior parameters once, and any parameters of the likelihood."""
        arguments = self.gram, self.products, chain.precision, *chain.prior, *chain.hyperprior
        one_round(chain.rng, chain.effects, chain.variances, *arguments)


@dataclass(frozen=True)
class LinearLikelihood(NormalLikelihood):
    """A linear regression with the covariates integrated out, and an unknown residual precision.

    That precision is 1 if the locus explains nothing, and has a gamma prior.
    """

    total: float
    """This is the trait's sum of squares."""
    degrees_of_freedom: float
    prior_shape: float = 1.0
    prior_rate: float = 0.01

    def advance(self, chain: "NormalGammaChain") -> None:
        """Make the moves of a normal likelihood, and then draw the residual precision from its gamma posterior."""
        super().advance(chain)
        linear, quadratic = linear_and_quadratic(chain.effects, chain.variances, self.gram, self.products)
        residual_ss = max(self.total - 2 * linear + quadratic, 0.0)
        shape = self.prior_shape + self.degrees_of_freedom / 2
        chain.precision = chain.rng.gamma(shape) / (self.prior_rate + residual_ss / 2)


def rescaled(gram: Floats, products: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """Return `gram` and `products` for the effects divided by `factors`."""
    gram = np.multiply(gram, factors, order="C")
    gram *= factors[:, None]
    return gram, products * factors


def linear_likelihood(locus: Locus, units: Floats) -> LinearLikelihood:
    """Return a quantitative trait's likelihood for the effects per allele divided by `units`."""
    joint = locus.likelihood()
    df = float(locus.n[0] - 1)
    # The trait has unit variance on this scale, so its sum of squares equals its degrees of freedom.
    return LinearLikelihood(*rescaled(joint.gram, joint.products, units / joint.scale), total=df, degrees_of_freedom=df)


_ROUNDING_OF_R = 1e-4
"""Even in-sample r has an error of about this size, from its rounding."""
_ROUNDING_NOISE = 1e-4
"""With in-sample LD, each z is allowed this variance for its own rounding."""
_PANEL_NOISE = 0.01
"""With an external panel, `Locus.likelihood` already allows each z at least this variance."""


@dataclass(frozen=True)
class SummaryLikelihood(NormalLikelihood):
    """The likelihood of summary statistics, made safe for a prior with long tails.

    Such a prior can explain a slight mismatch of z and LD by huge effects that cancel. Those would magnify `r_error`,
    the error in the correlations, far beyond the noise that each z is allowed. The chain is then stopped, and is
    run again with more noise allowed, which removes them.
    """

    to_z: Floats
    """This turns an effect to the scale of z."""
    top_chi_square: float
    """This is the largest z² of the locus."""
    r_error: float
    noise: float
    """This is the variance that each z is allowed apart from its neighbours."""

    @property
    def allowed_noise(self) -> float:
        return self.noise

    def implied_noise(self, effects: Floats) -> float:
        """Judge the noise by the part of each effect that exceeds the largest z, since that part must be cancelling."""
        excess = np.square(effects * self.to_z) - self.top_chi_square
        return float(np.maximum(excess, 0).sum() * self.r_error**2 / self.noise)


def summary_likelihood(locus: Locus, units: Floats, noise_multiplier: float = 1.0) -> SummaryLikelihood:
    """Return the likelihood for the effects per allele divided by `units`, with a multiple of the usual noise in z."""

    joint = locus.likelihood()
    gram, products, to_z = joint.gram, joint.products, units / joint.scale
    noise = noise_multiplier * (_ROUNDING_NOISE if locus.panel_size is None else _PANEL_NOISE)
    if locus.panel_size is None or noise_multiplier > 1:
        gram, products, noise = allow_for_noise(gram, products, noise)
    if locus.panel_size is None and noise_multiplier > 1 and noise > _PANEL_NOISE:
        # Effects diverged, and z needs more noise than an external panel is given, so the LD is not in-sample.
        return summary_likelihood(replace(locus, panel_size=ASSUMED_PANEL_SIZE), units, noise / _PANEL_NOISE)
    # One haplotype changes a panel's r by this much. LD that is said to be the study's own is judged by its misfit.
    r_error = _ROUNDING_OF_R + (2 / locus.panel_size if locus.panel_size else min(noise / 10, 2 / ASSUMED_PANEL_SIZE))
    return SummaryLikelihood(*rescaled(gram, products, to_z), to_z, float(np.square(products).max()), r_error, noise)
