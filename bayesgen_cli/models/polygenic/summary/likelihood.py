"""The likelihood of marker effects b given summary statistics, and one chain's state under it.

The model is y = X b + e, where the trait has variance 1, but only X'X and X'y are known. X'X is zero between blocks of
LD. `gibbs/effects.py` runs the moves that `LinkedRegression` supplies. There, `part` is either all the effects or one
additive term of them, and `STATE` lists the attributes that a checkpoint saves.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bayesgen_cli.models.polygenic.gibbs.effects import ChooseFactor, EffectState
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression import linked, residuals
from bayesgen_kernels.regression.blocks import Blocks
from bayesgen_kernels.regression.mixture import Conditionals, Mixture

PLACEHOLDER_YTY = 1e9
"""Stands in for y'y where the residual variance is fixed, and only differences from it matter."""


@dataclass(frozen=True)
class Equations:
    """The normal equations X'X and X'y, which all chains and models share."""

    blocks: Blocks
    """X'X. A kernel that changes X'e must be given `blocks.for_one_thread()`."""
    products: Singles
    """X'y, followed by `PADDING` zeros."""
    block_n: Floats
    """Each block's sample size."""
    marginal: Singles
    """Each variant's covariance with the trait. With in-sample LD it is `products` over the sample size."""
    exact: bool = False
    """X'X is whole and the study's own, so y'y is `block_n` and the residual variance can be estimated."""

    def multiply(self, effects: np.ndarray) -> Singles:
        """Multiply X'X by the effects."""
        product = aligned_zeros(self.products.shape)
        linked.subtract_product(self.blocks.for_one_thread(), -effects.astype(np.float32, copy=False), product)
        return product

    def for_share(self, share: float) -> "Equations":
        """Give the equations of a study with this share of the samples, and the same marginal effects."""
        factor = np.float32(share)
        blocks = self.blocks._replace(scale=self.blocks.scale * np.sqrt(factor), squares=self.blocks.squares * factor)
        return Equations(blocks, self.products * factor, self.block_n * factor, self.marginal)

    def by_block(self, effects: np.ndarray, first: Singles, second: Singles) -> Floats:
        """Give the dot products of `effects` with `first` (row 0) and `second` (row 1), within each block of LD."""
        sums = np.empty((2, self.block_n.size))
        linked.block_products(self.blocks.bounds, effects.astype(np.float32, copy=False), first, second, sums)
        return sums

    def h2_by_block(self, effects: np.ndarray, scores: Singles) -> Floats:
        """Give each block's expected b'Rb, where R is the study's own LD and `scores` is X'e for these effects b.

        The effects' product with the marginal covariances is b'Rb plus sampling noise, whose conditional mean is b'X'e
        over N. With in-sample LD the difference is exact. With a panel it needs no R, and so has none of its bias.
        """
        trait_product, residual_product = self.by_block(effects, self.marginal, scores)
        return trait_product - residual_product / self.block_n


class LinkedRegression(EffectState):
    """The linear model on summary statistics, which keeps X'e for every marker in place of a residual."""

    STATE = (*EffectState.STATE, "scores")

    def __init__(self, equations: Equations, prior_h2: float, rng: Generator) -> None:
        self.equations, self.blocks = equations, equations.blocks.for_one_thread()
        self.yty = float(equations.block_n[0]) if equations.exact else PLACEHOLDER_YTY
        # The trait has variance 1, so y'y is also its degrees of freedom.
        super().__init__(equations.blocks.squares, 1 - prior_h2, self.yty, rng)
        self.scores, self.fitted = (aligned_zeros(equations.products.shape) for _ in range(2))
        """X'e and X'Xb."""
        self.residual_variance = self.residual_variance if equations.exact else 1.0
        self.rebuild()

    def rebuild(self) -> None:
        """Recompute X'e from the effects, which clears its accumulated rounding error."""
        np.subtract(self.equations.products, self.equations.multiply(self.effects), out=self.scores)
        self.drift = 0.0

    def draw_effects(self, conditionals: Conditionals, backwards: bool) -> None:
        """Draw each effect in turn from its full conditional, and update X'e."""
        state = self.effects, self.components, self.scores
        linked.sweep(self.blocks, conditionals, self.residual_variance, backwards, *state)

    def _fitted_state(self) -> list[np.ndarray]:
        """List the arrays, beside the effects, that must be restored if a proposed sweep is rejected."""
        return [self.scores]

    def _relocate(self, key: int, part: Singles, mixture: Mixture, places: Ints, picks: Ints) -> None:
        """Let some effects move to other markers in LD. `places` lists those with an effect, and `picks` indexes it."""
        state = part, self.components, self.scores
        linked.relocate(key, self.blocks, mixture, self.residual_variance, places, picks, *state)

    def _rescale(self, part: Singles, choose: ChooseFactor) -> tuple[float, float]:
        """Multiply the effects `part` by a drawn factor, and return the factor and the part's new genetic variance.

        With g = X `part`, `choose` draws the factor from e'e, e'g (`residual_product`) and g'g (`fitted_squares`).
        """
        equations, is_all_effects = self.equations, part is self.effects
        fitted = (
            np.subtract(equations.products, self.scores, out=self.fitted)
            if is_all_effects
            else equations.multiply(part)
        )
        residual_product, fitted_squares = equations.by_block(part, self.scores, fitted)
        explained = 2 * residual_product.sum() + fitted_squares.sum()
        if not is_all_effects:  # The caller has taken `part` out of `self.effects`.
            explained = equations.by_block(self.effects + part, self.scores, equations.products).sum()
        factor = choose(self.yty - explained, residual_product.sum(), max(fitted_squares.sum(), 0.0))
        residuals.rescale(factor, part, fitted, self.scores)
        if is_all_effects:
            return factor, self._heritability()
        return factor, factor**2 * float((fitted_squares / equations.block_n).sum())

    def _total_genetic_variance(self) -> float:
        """Give b'X'Xb / N, which is (b'X'y - b'X'e) / N, summed over the blocks."""
        trait_product, residual_product = self.equations.by_block(self.effects, self.equations.products, self.scores)
        return float(((trait_product - residual_product) / self.equations.block_n).sum())

    def _heritability(self) -> float:
        """Give the h2 of the current effects."""
        return float(self.equations.h2_by_block(self.effects, self.scores).sum())

    def log_likelihood(self, squares: float) -> float:
        """Give the log-likelihood of a residual sum of squares. The residual variance is 1 unless y'y is known."""
        return super().log_likelihood(squares) if self.equations.exact else -squares / 2

    def draw_residual_variance(self, squares: float, rng: Generator) -> None:
        if self.equations.exact:
            super().draw_residual_variance(squares, rng)
