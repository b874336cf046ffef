"""What the sampler asks of a likelihood, and that of a quantitative trait."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.normal_gamma.effects import forms
from bayesgen_kernels.normal_gamma.rounds import one_round

if TYPE_CHECKING:
    from bayesgen_cli.models.finemap.normal_gamma.chain import NormalGammaChain


@dataclass(frozen=True)
class Normal:
    """exp(b'products - b'gram b / 2)."""

    gram: Floats
    products: Floats

    @property
    def n_nuisance(self) -> int:
        return 0

    @property
    def allowed_noise(self) -> float:
        """The variance that each z is allowed apart from its neighbours. Individual data need none."""
        return 0.0

    def noise_called_for(self, effects: Floats) -> float:
        """By these effects, as a multiple of what is allowed. Genotypes have no noise."""
        return 0.0

    def advance(self, chain: "NormalGammaChain") -> None:
        """One round: the variances, the effects, the prior's parameters and any of the likelihood's own."""
        arguments = self.gram, self.products, chain.precision, *chain.prior, *chain.hyperprior
        one_round(chain.rng, chain.effects, chain.variances, *arguments)


@dataclass(frozen=True)
class Linear(Normal):
    """A regression with the covariates integrated out, whose residuals have an unknown precision.

    That is 1 if the locus explains nothing, and has a gamma prior.
    """

    total: float
    """The trait's sum of squares."""
    degrees_of_freedom: float
    prior_shape: float = 1.0
    prior_rate: float = 0.01

    def advance(self, chain: "NormalGammaChain") -> None:
        super().advance(chain)
        linear, square = forms(chain.effects, chain.variances, self.gram, self.products)
        left = max(self.total - 2 * linear + square, 0.0)
        chain.precision = chain.rng.gamma(self.prior_shape + self.degrees_of_freedom / 2) / (self.prior_rate + left / 2)


def rescaled(gram: Floats, products: Floats, factors: Floats) -> tuple[Floats, Floats]:
    """For the effects divided by `factors`."""
    gram = np.multiply(gram, factors, order="C")
    gram *= factors[:, None]
    return gram, products * factors


def linear_likelihood(locus: Locus, units: Floats) -> Linear:
    """For the effects per allele divided by `units`."""
    found, left = locus.likelihood(), float(locus.n[0] - 1)
    return Linear(*rescaled(found.gram, found.products, units / found.scale), left, left)


_ROUNDING_OF_R, _ROUNDING_NOISE = 1e-4, 1e-4
_PANEL_NOISE = 0.01
"""What `Locus.likelihood` allows already, at the least."""


@dataclass(frozen=True)
class SummaryData(Normal):
    to_z: Floats
    """Turns an effect to the scale of z."""
    top_chi_square: float
    r_error: float
    noise: float
    """The variance allowed to each z by itself."""

    @property
    def allowed_noise(self) -> float:
        return self.noise

    def noise_called_for(self, effects: Floats) -> float:
        """The part of an effect that exceeds the largest z must be cancelling."""
        excess = np.square(effects * self.to_z) - self.top_chi_square
        return float(np.maximum(excess, 0).sum() * self.r_error**2 / self.noise)


def summary_likelihood(locus: Locus, units: Floats, tolerance: float = 1.0) -> SummaryData:
    """For the effects per allele divided by `units`, with `tolerance` times the usual noise."""
    from bayesgen_cli.models.ld.mismatch import allow_for_mismatch

    found = locus.likelihood()
    gram, products, to_z = found.gram, found.products, units / found.scale
    noise = tolerance * (_ROUNDING_NOISE if locus.panel_size is None else _PANEL_NOISE)
    if locus.panel_size is None or tolerance > 1:
        bounded = allow_for_mismatch(gram, products, np.ones(products.size), 10**9, noise)
        gram, products, noise = bounded.gram, bounded.products, bounded.noise
    # One haplotype changes a panel's r by this much. LD that is said to be the study's own is judged by its misfit.
    r_error = _ROUNDING_OF_R + (2 / locus.panel_size if locus.panel_size else min(noise / 10, 2 / ASSUMED_PANEL_SIZE))
    return SummaryData(*rescaled(gram, products, to_z), to_z, float(np.square(products).max()), r_error, noise)
