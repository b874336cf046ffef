"""BayesS: an effect's variance follows a power S of its marker's heterozygosity.

Effect j in mixture component k is N(0, scale * ratios[k] * marker_scale[j]), and a ratio of 0 is a spike at zero. Here
marker_scale[j] = exp(S log_h[j]), where log_h is log(2 f (1 - f)) at allele frequency f, less its mean over markers.
The parent class, `EffectPrior`, holds the scale and the components' `weights`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.models.polygenic.priors.alphabet import graded_weights, learnt_pi
from bayesgen_cli.models.polygenic.priors.base import EffectPrior, Likelihood, Markers
from bayesgen_cli.models.polygenic.priors.tails import Tails
from bayesgen_cli.models.polygenic.priors.weights import Weights
from bayesgen_cli.models.polygenic.settings import Settings

NULL_COUNT = 100.0
"""This is the Dirichlet prior's count for the smallest component in `bayes_rs`.

A flat prior expects most markers to have an effect, which a weak study cannot overrule, and which costs it accuracy.
"""
_MAX_ABS_S = 4.0
"""S is N(0, 1), cut off here so that rare markers' variances stay within single precision."""


def _log_prior(s: float) -> float:
    """Give the log density, up to a constant, of the truncated standard normal prior on the exponent S."""
    return -s * s / 2 if abs(s) < _MAX_ABS_S else -math.inf


class BayesS(EffectPrior):
    """A mixture prior whose variances go as (2 f (1 - f))^S, with S estimated (Zeng et al. 2018)."""

    STATE = (*EffectPrior.STATE, "s", "marker_scale")

    def __init__(self, markers: Markers, ratios: Sequence[float], weights: Weights, rng: Generator) -> None:
        size = markers.variance.size
        unscaled = replace(markers, marker_scale=np.ones(size, np.float32))
        super().__init__(unscaled, ratios, weights, Tails(size), rng)
        log_heterozygosity = np.log(2 * markers.frequency * (1 - markers.frequency))
        # Centred, so that S and the scale are nearly independent.
        self.log_h = (log_heterozygosity - log_heterozygosity.mean()).astype(np.float32)
        self.log_h_variance = float(log_heterozygosity.var())
        self.variance = markers.variance.astype(np.float32)
        self._set_s(rng.uniform(-1, 0))

    def _set_s(self, s: float) -> None:
        """Set S, and with it each marker's relative effect variance, which is its heterozygosity to the power S."""
        self.s = s
        np.exp(s * self.log_h, out=self.marker_scale)

    @property
    def n_directions(self) -> int:
        """The number of coordinates that the sampler's Metropolis moves can `shift`: the weights' own, and then S."""
        return self.weights.n_directions + 1

    def shift(self, direction: int, distance: float) -> float:
        """Move the weights or, in the last direction, S by `distance`. Give the change in the log prior.

        The scale moves too, so that the expected genetic variance stays the same.
        """
        if direction < self.weights.n_directions:
            return super().shift(direction, distance)
        before, total = self._log_priors(), float(self.variance @ self.marker_scale)
        self._set_s(self.s + distance)
        self.scale *= total / float(self.variance @ self.marker_scale)
        return self._log_priors() - before

    def _log_priors(self) -> float:
        """Give the joint log prior of the mean effect variance and of S."""
        return self.log_variance_prior(self.mean_variance()) + _log_prior(self.s)

    def update_scale(self, shape: float, rate: float, half_squares: float, data: Likelihood, rng: Generator) -> None:
        """Draw S with the scale integrated out, and then the scale.

        Given S, the scale is inverse gamma with this `shape` and the rate `rate` + H(S), where H(S) sums
        effect² / (2 ratio exp(S log_h)) over the effects outside the spike. So S has the density prior(S) exp(-S
        sum(log_h) / 2) (rate + H(S))^-shape. `half_squares`, which is H at the old S, is not needed.
        """
        # Leave out component 0 if it is a spike at zero.
        included = np.flatnonzero(data.components >= (self.ratios[0] == 0))
        log_h = self.log_h[included].astype(float)
        effects = data.effects[included].astype(float)
        half_squares_of_effects = effects**2 / (2 * self.ratios[data.components[included]])
        total = float(log_h.sum())

        def scaled_half_squares(s: float) -> float:
            return float(half_squares_of_effects @ np.exp(-s * log_h))

        def log_density(s: float) -> float:
            return _log_prior(s) - s * total / 2 - shape * math.log(rate + scaled_half_squares(s))

        self._set_s(slice_step(log_density, self.s, 6 / math.sqrt(1 + included.size * self.log_h_variance / 2), rng))
        super().update_scale(shape, rate, scaled_half_squares(self.s), data, rng)

    def parameters(self, h2: float) -> dict[str, float]:
        return super().parameters(h2) | {"s": self.s}


def bayes_s(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesS's prior, which has a spike at zero and one normal slab."""
    return BayesS(markers, (0, 1), learnt_pi(settings, rng), rng)


def bayes_rs(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesR's mixture with BayesS's dependence on allele frequency."""
    return BayesS(markers, *graded_weights(settings, rng, NULL_COUNT), rng)
