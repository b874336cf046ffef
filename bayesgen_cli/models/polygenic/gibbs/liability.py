"""A binary trait: a case is a sample whose normal liability, of residual variance 1, is above zero.

The liability's mean is Q'c + X b, with covariates Q and centred genotypes X. Given the liabilities, this is the linear
model of the parent class, `Regression`. That holds b as `effects`, X b as `genetic`, Q as `design.basis` (a row for
each fixed effect) and c as `coefficients`. The prior of c is normal, with precision `training.fixed_precision`. `drift`
measures the rounding error that has built up since the residual was last computed afresh.

Drawn liabilities hold the effects nearly still wherever the outcome is almost certain, so each iteration ends with
moves that do without them. Those use the probit likelihood, the product of Phi(sign * mean), where `signs` is 1 for a
case, -1 for a control and 0 for padding. `probit.log_likelihood(signs, means, u, a, v, b)` gives its logarithm at the
means `means` + a u + b v.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.models.polygenic.gibbs.regression import Regression
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.regression import probit
from bayesgen_kernels.regression.mixture import Mixture
from bayesgen_kernels.variates import new_key, signed_normal

_LARGE_EFFECT_VARIANCE = 0.05
"""An effect is large if its prior expects it to explain this much variance of the liability."""
_MAX_ELLIPTICAL_STEPS = 4


class Liability(Regression):
    """The probit model, by Albert and Chib's (1993) data augmentation. `response` holds the current liabilities."""

    def __init__(self, training: Training, prior_h2: float, rng: Generator) -> None:
        super().__init__(training, prior_h2, rng)
        self.residual_variance = 1.0
        self.signs = training.response
        rarer = min(self.signs > 0, self.signs < 0, key=np.count_nonzero)
        self.slice_width = 4 / math.sqrt(rarer.sum() + 4)
        self.rarer_weights = (rarer / rarer.sum()).astype(np.float32)
        """A product with these is the mean over the samples that have the rarer outcome."""

    def start_at(self, effects: Singles, residual_variance: float, coefficients: Floats | None, rng: Generator) -> None:
        """Set the effects and the fixed effects, and draw liabilities that agree with them."""
        super().start_at(effects, 1.0, coefficients, rng)
        self.coefficients = np.array(coefficients)
        self._draw_liabilities(rng)

    def _draw_liabilities(self, rng: Generator) -> None:
        signed_normal(new_key(rng), self._fixed_part() + self.genetic, self.signs, self.response)
        self.set_residual()

    def log_likelihood(self, squares: float) -> float:
        """Give the log-likelihood of a residual sum of squares. The residual variance is fixed at 1."""
        return -squares / 2

    def draw_residual_variance(self, squares: float, rng: Generator) -> None:
        """Leave the residual variance at 1, which fixes the liability's scale."""

    def finish(self, prior: EffectPrior, rng: Generator) -> None:
        """End an iteration with the moves that integrate the liabilities out, and then draw those afresh."""
        super().finish(prior, rng)
        self._update_large_effects(prior.mixture(), rng)
        self._rescale_without_liabilities(prior, rng)
        self._draw_liabilities(rng)

    def _fixed_part(self) -> Singles:
        """Give the covariates' contribution to each sample's liability."""
        return self.coefficients.astype(np.float32) @ self.design.basis

    def _update_large_effects(self, mixture: Mixture, rng: Generator) -> None:
        """Update the effects with a large prior variance jointly, by elliptical slice sampling."""
        # These are each effect's prior variance in its current component, and that times its genotypes' variance.
        variances = mixture.variances.astype(np.float32).take(self.components) * mixture.marker_scale * mixture.local
        explained = variances * self.design.squares / self.training.slots.size
        large = np.flatnonzero(explained > _LARGE_EFFECT_VARIANCE)
        if not large.size:
            return
        # The larger these effects are expected to be, the more certain the outcomes, and the more steps are needed.
        for _ in range(min(_MAX_ELLIPTICAL_STEPS, 1 + int(explained[large].sum() / 2))):
            self._elliptical_step(large, np.sqrt(variances[large]) * rng.standard_normal(large.size), rng)
        self.genetic_variance = self.variance_of(self.genetic)

    def _elliptical_step(self, markers: Ints, fresh: Floats, rng: Generator) -> None:
        """Do one step of elliptical slice sampling (Murray et al. 2010) of some effects, towards a `fresh` prior draw.

        The effects of `markers` become current cos(angle) + fresh sin(angle). The intercept moves too, so that the
        rarer outcome keeps its mean, since that is where the likelihood is tightest.
        """
        # Compute the genetic values of these markers' current effects, and of the fresh draw.
        effects = np.zeros((2, self.effects.size), np.float32)
        effects[:, markers] = self.effects[markers], fresh
        current_values, fresh_values = self.genotypes.times(effects, threads=1)
        means = self._fixed_part() + self.genetic
        rarer_means = float(current_values @ self.rarer_weights), float(fresh_values @ self.rarer_weights)
        centred = current_values - rarer_means[0], fresh_values - rarer_means[1]
        # The first row of the basis is constant, and slot 0 holds a sample.
        intercept_basis = float(self.design.basis[0, 0])
        precision = self.training.fixed_precision[0]
        # Adding d to the intercept changes the fixed effects' log prior by -d (slope + d curvature / 2).
        slope, curvature = float(precision @ self.coefficients), float(precision[0])

        def step(angle: float) -> tuple[float, float, float]:
            """Give the multiples of the current and fresh effects to add at this angle, and the intercept's change."""
            a, b = math.cos(angle) - 1, math.sin(angle)
            return a, b, -(a * rarer_means[0] + b * rarer_means[1]) / intercept_basis

        def log_density(angle: float) -> float:
            a, b, intercept_shift = step(angle)
            fit = probit.log_likelihood(self.signs, means, centred[0], a, centred[1], b)
            return fit - intercept_shift * (slope + intercept_shift * curvature / 2)

        a, b, intercept_shift = step(slice_step(log_density, 0.0, 2 * math.pi, rng))
        self.effects[markers] += a * self.effects[markers] + b * fresh
        self.genetic += a * current_values + b * fresh_values
        self.coefficients[0] += intercept_shift
        self.drift += abs(a) + abs(b)

    def _rescale_without_liabilities(self, prior: EffectPrior, rng: Generator) -> None:
        """Rescale all the effects with the liabilities integrated out.

        The marker effects and their prior SD are multiplied by a factor f, whose logarithm is slice-sampled. The fixed
        effects grow with the liability's total SD, by sqrt((1 + f² Vg) / (1 + Vg)) for the genetic variance Vg, which
        keeps the prevalence.
        """
        fixed = self._fixed_part()
        variance = self.genetic_variance
        log_prior = prior.rescaling_prior()
        means = fixed + self.genetic
        penalty = float(self.coefficients @ self.training.fixed_precision @ self.coefficients) / 2

        def liability_sd_ratio(log_factor: float) -> float:
            return math.sqrt((1 + variance * math.exp(2 * log_factor)) / (1 + variance))

        def log_density(log_factor: float) -> float:
            sd_ratio = liability_sd_ratio(log_factor)
            fit = probit.log_likelihood(self.signs, means, fixed, sd_ratio - 1, self.genetic, math.expm1(log_factor))
            # The last two terms are the Jacobian of scaling the fixed effects, and their log prior.
            return fit + log_prior(log_factor) + self.coefficients.size * math.log(sd_ratio) - penalty * sd_ratio**2

        log_factor = slice_step(log_density, 0.0, self.slice_width, rng)
        factor = math.exp(log_factor)
        self.effects *= factor
        self.genetic *= factor
        self.coefficients *= liability_sd_ratio(log_factor)
        self.genetic_variance *= factor**2
        self.drift *= max(factor, 1.0)
        prior.rescale(factor)
