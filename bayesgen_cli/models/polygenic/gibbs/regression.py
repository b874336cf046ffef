"""One chain's effects and residuals on genotypes, under the model y = Q'c + X b + e.

X are the centred genotypes and b their `effects`. The rows of Q are an orthonormal basis of the covariates, and c are
the fixed effects on it. A residual's variance is `residual_variance` over its record's weight. The trait y is scaled to
unit variance, by `Training.trait_scale`.

`design` holds X (`tiles`), Q (`basis`), the record `weights`, and each marker's weighted x'x with the covariates
projected out (`squares`). The parent class, `EffectState`, decides on the moves and describes the private methods here,
which do their arithmetic. `work` and `scratch` are the kernels' working memory.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_cli.models.polygenic.gibbs.effects import ChooseFactor, EffectState
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Ints, Singles, aligned_zeros
from bayesgen_kernels.regression import residuals
from bayesgen_kernels.regression.mixture import Conditionals, Mixture
from bayesgen_kernels.regression.products import digit_rows, make_scratch
from bayesgen_kernels.regression.sweep import relocate, sweep
from bayesgen_kernels.regression.tiles import Tiles


class Regression(EffectState):
    """The linear model of a quantitative trait, whose residual is kept for each training sample.

    `residual` is `response` less the `genetic` values, and still holds the fixed effects. `projection` has its
    coefficients on the covariates' orthonormal basis, and `coefficients` is the latest draw of the fixed effects on
    that basis. Vectors over samples are padded and reordered for the kernels, as `Training.slots` says.
    """

    STATE = (*EffectState.STATE, "response", "residual", "projection")

    def __init__(self, training: Training, prior_h2: float, rng: Generator) -> None:
        self.training, self.design = training, training.design
        n_fixed, n_slots = self.design.basis.shape
        self.response, self.residual, self.genetic, self._part = aligned_zeros((4, n_slots))
        self.projection, self._part_projection, self.coefficients = np.zeros((3, n_fixed))
        self.work = aligned_zeros((2, self.design.gram.shape[1]))
        self.scratch = make_scratch(n_slots, digit_rows(self.design.weights))
        # It is the average record whose residual has this share of the variance, not one of average weight.
        prior_squares = (1 - prior_h2) / float(np.mean(1 / self.design.weights[training.slots], dtype=float))
        super().__init__(self.design.squares, prior_squares, training.slots.size - n_fixed, rng)
        self.response[:] = training.response
        self.rebuild()

    def multiply(self, tiles: Tiles, effects: Singles, out: Singles, passes: int = 1) -> None:
        """Set `out` to the centred genotypes times the effects. Each pass adds 14 bits of accuracy."""
        residuals.multiply(tiles, effects, passes, out, self.work[0], self.scratch)

    def rebuild(self) -> None:
        """Compute the genetic values and the residual afresh from the effects, which clears their rounding error."""
        self.multiply(self.design.tiles, self.effects, self.genetic, passes=2)
        self.set_residual()
        self.drift = 0.0

    def set_residual(self) -> None:
        """Set the residual to the response less the genetic values, and project it on the covariates."""
        np.subtract(self.response, self.genetic, out=self.residual)
        residuals.project(self.design.basis, self.design.weights, self.residual, self.projection)

    def _sweep(self, conditionals: Conditionals, backwards: bool) -> None:
        """Draw every effect in turn from its full conditional, keeping `residual` and `projection` current."""
        state = self.effects, self.components, self.residual, self.projection, self.work, self.scratch
        sweep(self.design, conditionals, self.residual_variance, backwards, *state)

    def _fitted_state(self) -> list[np.ndarray]:
        return [self.residual, self.projection]

    def _relocate(self, key: int, part: Singles, mixture: Mixture, places: Ints, picks: Ints) -> None:
        """Redraw the marker of each effect in `places[picks]` among its neighbours, and update the residual."""
        state = part, self.components, self.residual, self.projection, self.work, self.scratch
        relocate(key, self.design, mixture, self.residual_variance, places, picks, *state)

    def _rescale(self, part: Singles, choose: ChooseFactor) -> tuple[float, float]:
        """Multiply `part`, which is the effects or one additive term of them, by a factor that `choose` draws.

        `choose` takes e'e, e'g and g'g, for the residual e and the part's genetic values g, with the covariates
        projected out of both. The result is the factor, and the variance of the rescaled g.
        """
        if part is self.effects:
            values = np.subtract(self.response, self.residual, out=self.genetic)
        else:
            values = self._part
            self.multiply(self.design.tiles, part, values)
        vectors = self.design.basis, self.design.weights, self.residual, values
        factor = choose(*residuals.moments(*vectors, self.projection, self._part_projection))
        residuals.rescale(factor, part, values, self.residual)
        self.projection += (1 - factor) * self._part_projection
        return factor, self.variance_of(values)

    def _total_genetic_variance(self) -> float:
        """Give the variance of all the genetic values, which are the response less the residual."""
        return self.variance_of(self.response - self.residual)

    def variance_of(self, values: Singles) -> float:
        """Give the variance of values over the training samples."""
        return residuals.variance(values, self.design.weights)

    def finish(self, prior: EffectPrior, rng: Generator) -> None:
        """End an iteration, and draw the fixed effects, which the other moves integrate out."""
        super().finish(prior, rng)
        noise = rng.standard_normal(self.projection.size)
        self.coefficients = self.projection + math.sqrt(self.residual_variance) * noise
