"""One chain's effects, and the moves that are the same on genotypes and on summary statistics.

The model is y = X b + e, with centred genotypes X, normal residuals e, and the fixed effects integrated out. Each
effect b_j is drawn from one *component* of a mixture of normals, whose component 0 is the narrowest and may be a spike
at zero. A `Mixture` holds the current weights and variances, and an `EffectPrior` the parameters behind them.

A *sweep* draws each effect in turn. Its full conditional depends on the data only through x'x and the *right-hand side*
x'e + x'x b_j. `Conditionals` holds the parts of it that are known before the sweep, with the random numbers, and the
sweep records each right-hand side there. A `key` seeds a kernel's random numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression.mixture import Conditionals, Mixture, fill_log_odds, fill_noise, log_evidence
from bayesgen_kernels.variates import new_key

RESIDUAL_DF = 2.0
"""The residual variance's prior is (1 - prior h2) / chi2(RESIDUAL_DF), which the data soon outweigh."""
_MAX_DRIFT = 50.0
"""The residual is rebuilt from the effects once it holds this many sweeps' worth of rounding."""
_ROUNDING_VARIANCE = 1e-3
"""With no effect left, the residual's rounding passes for a genetic variance far below this."""
_SWEEPS_PER_RELOCATION = 8
_MARKERS_PER_MOVE = 600
"""A relocation moves two effects, and one more for each this many markers."""

ChooseFactor = Callable[[float, float, float], float]
"""This draws a scale factor from e'e, e'g and g'g, for the residual e and some effects' genetic values g."""


class Shift(NamedTuple):
    """A proposed change of the prior's parameters, with what is needed to judge it and to undo it."""

    direction: int
    distance: float
    log_prior_ratio: float
    before: list[np.ndarray]


class EffectState(Stateful, ABC):
    """The current effects, their mixture components and the residual variance of one chain.

    A subclass keeps the residual, either over samples or as X'e, and supplies the arithmetic of each move. `drift`
    counts the sweeps' worth of rounding error that the residual holds. An argument `part` is either all the effects
    or one additive term of them, such as BSLMM's sparse term.
    """

    STATE: ClassVar[tuple[str, ...]] = ("effects", "components", "residual_variance", "drift", "sweeps")

    def __init__(self, squares: Singles, prior_squares: float, dof: float, rng: Generator) -> None:
        """Start with no effects. `squares` are the markers' x'x, and `dof` is the records less the fixed effects."""
        self.squares = squares
        self.prior_squares = prior_squares
        """The prior of the residual variance adds this to the residual sum of squares."""
        self.residual_df = RESIDUAL_DF + dof
        self.effects = aligned_zeros(squares.shape)
        self.components = np.zeros(squares.size, np.int8)
        self.residual_variance, self.genetic_variance = rng.uniform(0.3, 1), 0.0
        self.drift, self.sweeps = 0.0, 0
        self._residual_squares = 0.0

    @abstractmethod
    def rebuild(self) -> None:
        """Work out the residual afresh from the effects, and set `drift` to 0."""

    @abstractmethod
    def draw_effects(self, conditionals: Conditionals, backwards: bool) -> None:
        """Draw every effect in turn from its full conditional, and update the residual."""

    @abstractmethod
    def _fitted_state(self) -> list[np.ndarray]:
        """List the arrays that a sweep changes, beside the effects and their components."""

    @abstractmethod
    def _relocate(self, key: int, part: Singles, mixture: Mixture, places: Ints, picks: Ints) -> None:
        """Redraw the marker of each picked effect. `places` lists the markers that have one."""

    @abstractmethod
    def _rescale(self, part: Singles, choose: ChooseFactor) -> tuple[float, float]:
        """Multiply `part` by a chosen factor and update the residual. Give the factor and the part's variance."""

    @abstractmethod
    def _total_genetic_variance(self) -> float:
        """Give the genetic variance that the current residual implies."""

    def start_at(self, effects: Singles, residual_variance: float, coefficients: Floats | None, rng: Generator) -> None:
        """Set the effects before the first sweep. Only a binary trait needs the fixed effects' `coefficients`."""
        self.effects[:], self.residual_variance = effects, residual_variance
        self.rebuild()

    def prepare_sweep(self, mixture: Mixture, conditionals: Conditionals, rng: Generator) -> None:
        """Fill the `conditionals` of a sweep under the `mixture` prior, which `draw_effects` then makes."""
        fill_log_odds(mixture, self.squares, self.residual_variance, conditionals)
        fill_noise(new_key(rng), self.residual_variance, conditionals)
        self.sweeps += 1
        self.drift += 1

    def sweep(self, mixture: Mixture, conditionals: Conditionals, rng: Generator, backwards: bool = False) -> None:
        """Draw every effect once under the `mixture` prior."""
        self.prepare_sweep(mixture, conditionals, rng)
        self.draw_effects(conditionals, backwards)

    def propose_shift(self, prior: EffectPrior, direction: int, distance: float) -> Shift:
        """Move one of the prior's coordinates by `distance`. A sweep in random order and `judge_shift` follow."""
        before = [array.copy() for array in (self.effects, self.components, *self._fitted_state())]
        return Shift(direction, distance, prior.shift(direction, distance), before)

    def judge_shift(self, shift: Shift, prior: EffectPrior, conditionals: Conditionals, rng: Generator) -> float:
        """Accept or undo new prior parameters together with the sweep under them. Give the acceptance probability.

        This is one Metropolis-Hastings move. A sweep in the opposite order would meet the same right-hand sides, so the
        effects cancel from the ratio, and only each marker's marginal likelihood is left. A Gibbs draw given the
        effects could move a share such as pi by only 1 / sqrt(count).

        `log_evidence` sums the markers' log marginal likelihoods at the recorded right-hand sides.
        """
        direction, distance, log_ratio, before = shift
        log_ratio += log_evidence(conditionals, self.residual_variance)
        # Go back to the old parameters, and take the evidence of the same right-hand sides under them.
        prior.shift(direction, -distance)
        fill_log_odds(prior.mixture(), self.squares, self.residual_variance, conditionals)
        log_ratio -= log_evidence(conditionals, self.residual_variance)
        acceptance = math.exp(min(log_ratio, 0)) if math.isfinite(log_ratio) else 0.0
        if rng.random() < acceptance:
            prior.shift(direction, distance)
        else:
            for array, old in zip((self.effects, self.components, *self._fitted_state()), before, strict=True):
                array[:] = old
        return acceptance

    def relocate(self, part: Singles, mixture: Mixture, rng: Generator) -> None:
        """In every eighth sweep, let a few large effects move to other markers in LD with their own."""
        if self.sweeps % _SWEEPS_PER_RELOCATION:
            return
        places = np.flatnonzero(self.components != 0)
        if not places.size:
            return
        # Only large effects get stuck, so they are picked in proportion to their fourth power. The moves leave sizes
        # unchanged, so picking by size keeps the posterior exact.
        cumulative_weights = np.cumsum(np.square(np.square(part[places], dtype=float)))
        picks = np.searchsorted(
            cumulative_weights, cumulative_weights[-1] * rng.random(2 + part.size // _MARKERS_PER_MOVE)
        )
        other_terms = None if part is self.effects else self.effects - part
        self._relocate(new_key(rng), part, mixture, places, picks)
        if other_terms is not None:
            np.add(other_terms, part, out=self.effects)

    def log_likelihood(self, squares: float) -> float:
        """Give the log-likelihood of a residual sum of squares, with the residual variance integrated out."""
        return -self.residual_df / 2 * math.log(self.prior_squares + squares)

    def _factor_drawer(self, log_prior: Callable[[float], float], rng: Generator) -> ChooseFactor:
        """Give a function that slice-samples a common factor for a set of effects and their prior SD.

        This is parameter expansion (Liu and Wu 1999). Given its effects, a variance moves by only sqrt(2 / markers) in
        a step, whereas a common factor moves both together. `log_prior` is a function of the factor's logarithm.
        Multiplying the genetic values g by f turns the residual e into e + (1 - f) g. The function also keeps the new
        residual sum of squares, for the draw of the residual variance.
        """

        def draw(ee: float, eg: float, gg: float) -> float:
            def squares(reduction: float) -> float:
                """Give the residual sum of squares once g is multiplied by 1 - `reduction`."""
                return max(ee + reduction * (2 * eg + reduction * gg), 0.0)

            def log_density(log_factor: float) -> float:
                return log_prior(log_factor) + self.log_likelihood(squares(-math.expm1(log_factor)))

            # The slice's width must not depend on the current factor, so it uses the best fit over all factors.
            total = squares(1)
            explained = (eg + gg) ** 2 / gg if gg > 0 else 0.0
            width = 6 / math.sqrt(4 + self.residual_df * explained / (1 + abs(total - explained)))
            factor = math.exp(slice_step(log_density, 0.0, width, rng))
            self._residual_squares = squares(1 - factor)
            return factor

        return draw

    def rescale(self, part: Singles, log_prior: Callable[[float], float], rng: Generator) -> tuple[float, float]:
        """Rescale one term of the effects by a drawn factor. Give the factor and the term's share of the variance."""
        self.effects -= part
        factor, variance = self._rescale(part, self._factor_drawer(log_prior, rng))
        self.effects += part
        total_variance = self._total_genetic_variance()
        return factor, variance / total_variance if total_variance else 0.0

    def finish(self, prior: EffectPrior, rng: Generator) -> None:
        """End an iteration: rescale all the effects with their prior, then draw the residual variance."""
        if self.drift > _MAX_DRIFT:
            self.rebuild()
        factor, self.genetic_variance = self._rescale(self.effects, self._factor_drawer(prior.rescaling_prior(), rng))
        if self.genetic_variance < _ROUNDING_VARIANCE and not self.effects.any():
            self.genetic_variance = 0.0
        self.drift *= max(factor, 1.0)
        prior.rescale(factor)
        self.draw_residual_variance(self._residual_squares, rng)

    def draw_residual_variance(self, squares: float, rng: Generator) -> None:
        """Draw the residual variance from its scaled inverse chi-square conditional."""
        self.residual_variance = (self.prior_squares + squares) / rng.chisquare(self.residual_df)
