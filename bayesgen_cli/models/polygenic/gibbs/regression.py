"""One chain's effects and residuals on genotypes, under the model y = Q'c + X b + e.

X are the centred genotypes and b their `effects`. The rows of Q are an orthonormal basis of the covariates, and c are
the fixed effects on it. A residual's variance is `residual_variance` over its record's weight. The trait y is scaled to
unit variance, by `Training.trait_scale`.

`genotypes` holds X, and `design` holds Q (`basis`), the record `weights`, and each marker's weighted x'x with the
covariates projected out (`squares`). The parent class, `EffectState`, decides on the moves and describes the private
methods here, which do their arithmetic.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bayesgen_cli.linalg.tiled_genotypes import one_digit_suffices
from bayesgen_cli.models.polygenic.gibbs.effects import ChooseFactor, EffectState
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Ints, Singles, aligned_zeros
from bayesgen_kernels.regression import residuals
from bayesgen_kernels.regression.batch import BatchPlan
from bayesgen_kernels.regression.mixture import Conditionals, Mixture
from bayesgen_kernels.regression.records import as_records
from bayesgen_kernels.regression.sweep import ChainState, relocate, sweep

_MIN_SCREENED_SLOTS = 1024
_MAX_SCREENED_SHARE = 0.15
"""With fewer samples, or a larger share of markers with an effect, screening by one digit saves no time."""


class Regression(EffectState):
    """The linear model of a quantitative trait, whose residual is kept for each training sample.

    `residual` is `response` less the `genetic` values, and still holds the fixed effects. `projection` has its
    coefficients on the covariates' orthonormal basis, and `coefficients` is the latest draw of the fixed effects on
    that basis. Vectors over samples are padded and reordered for the kernels, as `Training.slots` says.
    """

    STATE = (*EffectState.STATE, "response", "residual", "projection")

    def __init__(self, training: Training, prior_h2: float, rng: Generator) -> None:
        self.training, self.genotypes, self.design = training, training.genotypes, training.design
        n_fixed, n_slots = self.design.basis.shape
        self.response, self.residual, self.genetic = aligned_zeros((3, n_slots))
        self.projection, self._part_projection, self.coefficients = np.zeros((3, n_fixed))
        # It is the average record whose residual has this share of the variance, not one of average weight.
        prior_squares = (1 - prior_h2) / float(np.mean(1 / self.design.weights[training.slots], dtype=float))
        super().__init__(self.design.squares, prior_squares, training.slots.size - n_fixed, rng)
        self.response[:] = training.response
        self.rebuild()

    def rebuild(self) -> None:
        """Compute the genetic values and the residual afresh from the effects, which clears their rounding error."""
        self.genetic[:] = self.genotypes.times(self.effects[None], passes=2, threads=1)[0]
        self.set_residual()
        self.drift = 0.0

    def set_residual(self) -> None:
        """Set the residual to the response less the genetic values, and project it on the covariates."""
        np.subtract(self.response, self.genetic, out=self.residual)
        residuals.project(self.design.basis, self.design.weights, self.residual, self.projection)

    def draw_effects(self, conditionals: Conditionals, backwards: bool) -> None:
        """Draw every effect in turn from its full conditional, keeping `residual` and `projection` current."""
        draw_effects_together([self], [conditionals], backwards, 1)

    def can_be_screened(self, conditionals: Conditionals) -> bool:
        """Tell whether a sweep should use the residual's second digit only for markers that may have an effect."""
        return (
            self.residual.size >= _MIN_SCREENED_SLOTS
            and self.training.digits == 2
            and conditionals.shrink[0, 0] == 0
            and int(np.count_nonzero(self.components)) < _MAX_SCREENED_SHARE * self.components.size
            and one_digit_suffices(self.residual, self.design.weights, self.residual_variance)
        )

    def _fitted_state(self) -> list[np.ndarray]:
        return [self.residual, self.projection]

    def _relocate(self, key: int, part: Singles, mixture: Mixture, places: Ints, picks: Ints) -> None:
        """Redraw the marker of each effect in `places[picks]` among its neighbours, and update the residual."""
        genotypes, plan, reach = self.genotypes, BatchPlan((self.training.digits,), 2), 2 * self.genotypes.block
        fixed, state = (self.design, key, mixture, self.residual_variance), (part, self.components, self.projection)
        with genotypes.start_pass(plan, [self.residual], self.design.weights, 1) as (batch, (member,)):
            if not genotypes.streamed:
                tiles = genotypes.window(0, genotypes.n_padded)
                relocate(tiles, batch, member, *fixed, (places, picks, 0, picks.size), *state)
                return
            for move, pick in enumerate(picks):
                first = int(places[pick]) & -genotypes.block
                tiles = genotypes.window(first - genotypes.block, first + reach)
                relocate(tiles, batch, member, *fixed, (places, picks, move, move + 1), *state)

    def _rescale(self, part: Singles, choose: ChooseFactor) -> tuple[float, float]:
        """Multiply `part`, which is the effects or one additive term of them, by a factor that `choose` draws.

        `choose` takes e'e, e'g and g'g, for the residual e and the part's genetic values g, with the covariates
        projected out of both. The result is the factor, and the variance of the rescaled g.
        """
        if part is self.effects:
            values = np.subtract(self.response, self.residual, out=self.genetic)
        else:
            (values,) = self.genotypes.times(part[None], threads=1)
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


def draw_effects_together(
    states: Sequence[Regression], conditionals: Sequence[Conditionals], backwards: bool, threads: int
) -> None:
    """Sweep several chains on the same training data, in one pass over its genotypes."""
    training, pairs = states[0].training, list(zip(states, conditionals, strict=True))
    screened = tuple(bool(data.can_be_screened(own)) for data, own in pairs)
    plan = BatchPlan((training.digits,) * len(states), 2, screened=screened)
    chains = [
        ChainState(own, float(data.residual_variance), data.effects, data.components, data.projection)
        for data, own in pairs
    ]
    genotypes, design = training.genotypes, training.design
    with genotypes.start_pass(plan, [data.residual for data in states], design.weights, threads) as lent:
        genotypes.run(sweep, lent, design, as_records(chains), chains[0], backwards, backwards=backwards)
