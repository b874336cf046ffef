"""A binary trait: a case is a sample whose normal liability, of residual variance 1, is above zero.

Drawn liabilities hold the effects nearly still wherever the outcome is almost certain, so each iteration ends with
moves that do without them.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.models.polygenic.gibbs.regression import Regression
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression import probit
from bayesgen_kernels.regression.mixture import Mixture
from bayesgen_kernels.variates import new_key, signed_normal

_LARGE = 0.05
"""An effect is large if its prior expects it to explain this much variance of the liability."""
_MOST_ELLIPTICAL_STEPS = 4


class Liability(Regression):
    """The probit model, by Albert and Chib's (1993) data augmentation. `response` holds the current liabilities."""

    def __init__(self, training: Training, prior_h2: float, rng: Generator) -> None:
        super().__init__(training, prior_h2, rng)
        self.residual_variance = 1.0
        self.signs = training.response
        rarer = min(self.signs > 0, self.signs < 0, key=np.count_nonzero)
        self.width = 4 / math.sqrt(rarer.sum() + 4)
        self.rarer_mean = (rarer / rarer.sum()).astype(np.float32)
        self._along, self._across = aligned_zeros((2, self.signs.size))

    def log_likelihood(self, squares: float) -> float:
        """Give the log-likelihood of a residual sum of squares. The residual variance is fixed at 1."""
        return -squares / 2

    def draw_residual_variance(self, squares: float, rng: Generator) -> None:
        pass

    def finish(self, prior: EffectPrior, rng: Generator) -> None:
        """End an iteration with the moves that integrate the liabilities out, and then draw those afresh."""
        super().finish(prior, rng)
        self._update_large_effects(prior.mixture(), rng)
        self._rescale_without_liabilities(prior, rng)
        signed_normal(new_key(rng), self._fixed_part() + self.genetic, self.signs, self.response)
        self.set_residual()

    def _fixed_part(self) -> Singles:
        """Give the covariates' contribution to each sample's liability."""
        return self.coefficients.astype(np.float32) @ self.design.basis

    def _update_large_effects(self, mixture: Mixture, rng: Generator) -> None:
        """Update the effects with a large prior variance jointly, by elliptical slice sampling."""
        variances = mixture.variances.astype(np.float32).take(self.components) * mixture.marker_scale * mixture.local
        explained = variances * self.design.squares / self.training.slots.size
        large = np.flatnonzero(explained > _LARGE)
        if not large.size:
            return
        # The larger these effects are expected to be, the more certain the outcomes, and the more steps are needed.
        for _ in range(min(_MOST_ELLIPTICAL_STEPS, 1 + int(explained[large].sum() / 2))):
            self._elliptical_step(large, np.sqrt(variances[large]) * rng.standard_normal(large.size), rng)
        self.genetic_variance = self.variance_of(self.genetic)

    def _elliptical_step(self, markers: Ints, fresh: Floats, rng: Generator) -> None:
        """Do one step of elliptical slice sampling (Murray et al. 2010) of some effects, towards a `fresh` prior draw.

        The intercept follows, so that the rarer outcome keeps its mean, since that is where the likelihood is tightest.
        """
        effects, along, across = np.zeros_like(self.effects), self._along, self._across
        for values, out in ((self.effects[markers], along), (fresh, across)):
            effects[markers] = values
            self.multiply(self.design.tiles, effects, out)
        means, centres = (
            self._fixed_part() + self.genetic,
            (float(along @ self.rarer_mean), float(across @ self.rarer_mean)),
        )
        centred = along - centres[0], across - centres[1]
        # The first row of the basis is constant, and slot 0 holds a sample.
        level, precision = float(self.design.basis[0, 0]), self.training.fixed_precision[0]
        slope, curvature = float(precision @ self.coefficients), float(precision[0])

        def step(angle: float) -> tuple[float, float, float]:
            a, b = math.cos(angle) - 1, math.sin(angle)
            return a, b, -(a * centres[0] + b * centres[1]) / level

        def log_density(angle: float) -> float:
            a, b, shift = step(angle)
            fit = probit.log_likelihood(self.signs, means, centred[0], a, centred[1], b)
            return fit - shift * (slope + shift * curvature / 2)

        a, b, shift = step(slice_step(log_density, 0.0, 2 * math.pi, rng))
        self.effects[markers] += a * self.effects[markers] + b * fresh
        self.genetic += a * along + b * across
        self.coefficients[0] += shift
        self.drift += abs(a) + abs(b)

    def _rescale_without_liabilities(self, prior: EffectPrior, rng: Generator) -> None:
        """Rescale all the effects with the liabilities integrated out.

        The fixed effects grow with the liability's total SD, which keeps the prevalence.
        """
        fixed, variance, log_prior = self._fixed_part(), self.genetic_variance, prior.rescaling_prior()
        means = fixed + self.genetic
        penalty = float(self.coefficients @ self.training.fixed_precision @ self.coefficients) / 2

        def growth(x: float) -> float:
            return math.sqrt((1 + variance * math.exp(2 * x)) / (1 + variance))

        def log_density(x: float) -> float:
            grown = growth(x)
            fit = probit.log_likelihood(self.signs, means, fixed, grown - 1, self.genetic, math.expm1(x))
            return fit + log_prior(x) + self.coefficients.size * math.log(grown) - penalty * grown**2

        x = slice_step(log_density, 0.0, self.width, rng)
        factor = math.exp(x)
        self.effects *= factor
        self.genetic *= factor
        self.coefficients *= growth(x)
        self.genetic_variance *= factor**2
        self.drift *= max(factor, 1.0)
        prior.rescale(factor)
