"""The chain on several cohorts' summary statistics, which share their causal variants.

Variant j has a shared effect f_j per allele, under any of the usual priors. Its effect in cohort k is f_j m_kj, where
the *ratio* m_kj is N(mean_k, sd²). So a variant with no shared effect has none in any cohort, and the effects in two
cohorts have the correlation mean_k mean_l / sqrt((mean_k² + sd²)(mean_l² + sd²)). The largest cohort's mean is 1, and
the others' allow for traits that differ in heritability or scale.

A *row* is one variant in one cohort. The cohorts' normal equations lie end to end, in one `Equations`.

With b the rows' effects and e the residual, `products` is X'y, `scores` is X'e, and `fitted` is X'Xb. For a vector v of
effects, `residual_product` is v'X'e and `fitted_squares` is v'X'Xv. `gibbs/effects.py` runs the moves that these
classes supply, and `STATE` lists the attributes that a checkpoint saves.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.diagnostics import pooled_rhat
from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.models.polygenic.gibbs.effect_chain import EffectChain
from bayesgen_cli.models.polygenic.gibbs.effects import ChooseFactor, EffectState
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_cli.models.polygenic.summary.chain import DIVERGED_H2, MAX_RHAT_VARIANTS
from bayesgen_cli.models.polygenic.summary.likelihood import PLACEHOLDER_YTY, Equations
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression import cohorts
from bayesgen_kernels.regression.mixture import Conditionals, Mixture
from bayesgen_kernels.regression.residuals import add_powers
from bayesgen_kernels.variates import new_key

MEAN_PRIOR_SD = 0.5
"""A cohort's mean ratio has a normal prior around 1 with this SD. The value is our own choice."""
SD_PRIOR_SCALE = 0.5
"""The ratios' SD has a half-normal prior of this scale, at which two cohorts' effects have a correlation of 0.8."""


@dataclass(frozen=True)
class CohortEquations:
    """Several cohorts' normal equations, on common effect alleles."""

    equations: Equations
    variant: Ints
    """Each row's number among the variants of all the cohorts."""
    cohort: Ints
    """Each row's cohort, in rising order."""
    names: tuple[str, ...]
    largest: int
    """The cohort whose mean ratio is 1."""

    @cached_property
    def layout(self) -> cohorts.Rows:
        """Each variant's rows and their blocks, for the kernels."""
        bounds, starts = self.equations.blocks.bounds, np.append(0, np.cumsum(np.bincount(self.variant)))
        block_of_row = np.repeat(np.arange(bounds.size - 1), np.diff(bounds))
        return cohorts.Rows(starts, np.argsort(self.variant, kind="stable"), block_of_row)

    def by_cohort(self, effects: np.ndarray, first: Singles, second: Singles) -> Floats:
        """Give the dot products of `effects` with `first` (row 0) and with `second` (row 1), within each cohort."""
        return self.sum_blocks(self.equations.by_block(effects, first, second))

    def sum_blocks(self, by_block: Floats) -> Floats:
        """Add up values by block of LD, along the last axis, into values by cohort."""
        cohort_of_block = self.cohort[self.equations.blocks.bounds[:-1]]
        return np.add.reduceat(by_block, np.searchsorted(cohort_of_block, range(len(self.names))), axis=-1)


class CohortRegression(EffectState):
    """One chain's shared effects and ratios, with X'e for every row. Each trait has variance 1."""

    STATE = (*EffectState.STATE, "squares", "scores", "ratios", "ratio_means", "ratio_sd")

    def __init__(self, data: CohortEquations, rng: Generator) -> None:
        self.data, self.equations = data, data.equations
        self.blocks = data.equations.blocks.for_one_thread()
        super().__init__(aligned_zeros((data.layout.starts.size - 1,)), 1.0, PLACEHOLDER_YTY, rng)
        self.residual_variance = 1.0
        self.ratio_means = np.ones(len(data.names))
        self.ratio_sd = SD_PRIOR_SCALE * rng.uniform(0.3, 1.5)
        self.ratios = np.zeros(data.variant.size, np.float32)
        self.scores = aligned_zeros(self.equations.products.shape)
        self.rebuild()
        self._draw_ratios(rng)

    def row_effects(self) -> Singles:
        """Give the effect of each variant in each cohort."""
        return self.effects[self.data.variant] * self.ratios

    def rebuild(self) -> None:
        """Recompute X'e from the effects, which clears its accumulated rounding error."""
        np.subtract(self.equations.products, self.equations.multiply(self.row_effects()), out=self.scores)
        self.drift = 0.0

    def draw_effects(self, conditionals: Conditionals, backwards: bool) -> None:
        """Draw each shared effect in turn from its full conditional, and update X'e."""
        fixed_arrays = self.blocks, self.data.layout, self.ratios, self.squares
        cohorts.sweep(*fixed_arrays, conditionals, backwards, self.effects, self.components, self.scores)

    def _fitted_state(self) -> list[np.ndarray]:
        """List the arrays, beside the effects, that must be restored if a proposed sweep is rejected."""
        return [self.scores]

    def _relocate(self, key: int, part: Singles, mixture: Mixture, places: Ints, picks: Ints) -> None:
        """Let some effects move to other variants in LD. `places` lists those with one, and `picks` indexes it."""
        state = self.ratios, part, self.components, self.scores
        cohorts.relocate(key, self.blocks, self.data.layout, mixture, places, picks, *state)

    def _rescale(self, part: Singles, choose: ChooseFactor) -> tuple[float, float]:
        """Multiply the shared effects `part` by a factor that `choose` draws from e'e, b'X'e and b'X'Xb."""
        fitted = self.equations.products - self.scores
        residual_product, fitted_squares = self.data.by_cohort(self.row_effects(), self.scores, fitted).sum(axis=1)
        factor = choose(
            PLACEHOLDER_YTY - 2 * residual_product - fitted_squares, residual_product, max(fitted_squares, 0.0)
        )
        part *= np.float32(factor)
        self.scores -= np.float32(factor - 1) * fitted
        return factor, self._total_genetic_variance()

    def heritabilities(self) -> Floats:
        """Give each cohort's h2."""
        return self.data.sum_blocks(self.equations.h2_by_block(self.row_effects(), self.scores))

    def _total_genetic_variance(self) -> float:
        return 1.0  # Only priors with two terms use this, and they are not offered for several cohorts.

    def log_likelihood(self, squares: float) -> float:
        """Give the log-likelihood of a residual sum of squares, at a residual variance of 1."""
        return -squares / 2

    def draw_residual_variance(self, squares: float, rng: Generator) -> None:
        """Leave the residual variance at 1."""

    def _draw_ratios(self, rng: Generator) -> None:
        """Draw every ratio given its effect, and bring the shared effects' x'x up to date."""
        blocks, layout = self.blocks, self.data.layout
        means = self.ratio_means.astype(np.float32)[self.data.cohort]
        cohorts.draw_ratios(new_key(rng), blocks, layout, means, self.ratio_sd, self.effects, self.ratios, self.scores)
        cohorts.sum_squares(blocks.squares, layout, self.ratios, self.squares)

    def _draw_parameters_given_ratios(self, shared: Singles, rng: Generator) -> None:
        """Draw the means and the SD given the ratios of the rows whose `shared` effect is not 0.

        The other ratios are integrated out, so they must be drawn afresh after this.
        """
        rows, n_cohorts = np.flatnonzero(shared), len(self.data.names)
        cohort, ratios = self.data.cohort[rows], self.ratios[rows].astype(float)
        precision = np.bincount(cohort, minlength=n_cohorts) / self.ratio_sd**2 + 1 / MEAN_PRIOR_SD**2
        rhs = np.bincount(cohort, ratios, n_cohorts) / self.ratio_sd**2 + 1 / MEAN_PRIOR_SD**2
        self.ratio_means[:] = rhs / precision + rng.normal(size=n_cohorts) / np.sqrt(precision)
        self.ratio_means[self.data.largest] = 1
        squares = float(np.square(ratios - self.ratio_means[cohort]).sum())

        def log_density(log_sd: float) -> float:
            """Give the log posterior of log SD, from normal ratios, a half-normal prior and the Jacobian."""
            variance = math.exp(2 * log_sd)
            return (1 - rows.size) * log_sd - squares / (2 * variance) - variance / (2 * SD_PRIOR_SCALE**2)

        self.ratio_sd = math.exp(slice_step(log_density, math.log(self.ratio_sd), 6 / math.sqrt(1 + rows.size), rng))

    def _shift_means(self, shared: Singles, rng: Generator) -> None:
        """Draw the means with the ratios' deviations from them fixed, which makes the likelihood normal in each."""
        fitted = self.equations.multiply(shared)
        residual_product, fitted_squares = self.data.by_cohort(shared, self.scores, fitted)
        precision = np.maximum(fitted_squares, 0) + 1 / MEAN_PRIOR_SD**2
        rhs = residual_product + (1 - self.ratio_means) / MEAN_PRIOR_SD**2
        shifts = rhs / precision + rng.normal(size=precision.size) / np.sqrt(precision)
        shifts[self.data.largest] = 0
        by_row = shifts.astype(np.float32)[self.data.cohort]
        self.ratio_means += shifts
        self.ratios += by_row
        self.scores[: by_row.size] -= by_row * fitted[: by_row.size]

    def _scale_deviations(self, shared: Singles, rng: Generator) -> None:
        """Draw the SD with the ratios' standardised deviations fixed. A negative draw reverses all their signs."""
        deviations = (self.ratios - self.ratio_means.astype(np.float32)[self.data.cohort]) / np.float32(self.ratio_sd)
        direction = shared * deviations
        fitted = self.equations.multiply(direction)
        residual_product, fitted_squares = self.data.by_cohort(direction, self.scores, fitted).sum(axis=1)
        precision = max(fitted_squares, 0.0) + 1 / SD_PRIOR_SCALE**2
        change = (residual_product - self.ratio_sd / SD_PRIOR_SCALE**2) / precision + rng.normal() / math.sqrt(
            precision
        )
        self.ratio_sd = abs(self.ratio_sd + float(change))
        self.ratios += np.float32(change) * deviations
        self.scores -= np.float32(change) * fitted

    def update_ratios(self, rng: Generator) -> None:
        """Draw the ratios, their means and their SD.

        Given the ratios, those parameters hardly move when the effects are small, and given the deviations they hardly
        move when the effects are large. So both kinds of draw are made (Yu and Meng 2011).
        """
        shared = self.effects[self.data.variant]
        if self.sweeps % 2:
            self._shift_means(shared, rng)
        else:
            self._scale_deviations(shared, rng)
        self._draw_parameters_given_ratios(shared, rng)
        self._draw_ratios(rng)
        self.drift += 2  # X'e has gained the rounding error of two more updates.

    def correlations(self) -> list[float]:
        """Give the correlation of the effects in each pair of cohorts."""
        correlation_with_shared = self.ratio_means / np.hypot(self.ratio_means, self.ratio_sd)
        return [first * second for first, second in combinations(correlation_with_shared.tolist(), 2)]


class CohortChain(EffectChain[CohortRegression]):
    """A Gibbs chain whose convergence is judged on each cohort's h2, and on X'Xb at up to 50,000 rows."""

    STATE = (*EffectChain.STATE, "fitted_sums", "row_sums")

    def __init__(
        self, data: CohortRegression, prior: EffectPrior, rng: Generator, workspaces: list[Conditionals]
    ) -> None:
        super().__init__(data, prior, rng, workspaces)
        names, n_rows = data.data.names, data.ratios.size
        self.rhat_rows = slice(0, n_rows, 1 + n_rows // MAX_RHAT_VARIANTS)
        self.fitted_sums = np.zeros((2, data.ratios[self.rhat_rows].size))
        """The sums over kept iterations of the scaled X'Xb (row 0) and of its square (row 1)."""
        self.row_sums = np.zeros(n_rows)
        """The sums of each row's conditional mean effect, over the sweeps that `averaged` counts."""
        self.monitored = tuple(f"h2:{name}" for name in names)
        pairs = (f"rg:{first}:{second}" for first, second in combinations(names, 2))
        self.parameters = ("h2", *self.monitored, *pairs, *prior.parameters(0.5))

    def _add_to_averages(self, conditionals: Conditionals) -> None:
        """Also add the shared effects' conditional means to `row_sums`, times the ratios."""
        sums_before = self.effect_sums[0].copy()
        super()._add_to_averages(conditionals)
        self.row_sums += (self.effect_sums[0] - sums_before)[self.data.data.variant] * self.data.ratios

    def step(self, keep: bool) -> Sequence[float]:
        """Run one iteration and return the parameters, which are all NaN if the chain has diverged."""
        self.move(keep)
        data, equations = self.data, self.data.equations
        data.update_ratios(self.rng)
        if keep:
            fitted = equations.products[self.rhat_rows] - data.scores[self.rhat_rows]
            add_powers(fitted / equations.blocks.scale[self.rhat_rows], self.fitted_sums)
            self.kept += 1
        h2 = data.heritabilities()
        if not np.abs(h2).max() < DIVERGED_H2:
            return [math.nan] * len(self.parameters)
        return [h2.mean(), *h2, *data.correlations(), *self.prior.parameters(float(h2.mean())).values()]

    def forget(self) -> None:
        """Discard the running sums, so that the iterations so far count as burn-in."""
        super().forget()
        self.fitted_sums.fill(0)
        self.row_sums.fill(0)

    @classmethod
    def other_rhats(cls, chains: Sequence["CohortChain"]) -> Mapping[str, float]:
        """Give the R-hat of the fitted values X'Xb, pooled over rows."""
        return pooled_rhat([chain.fitted_sums for chain in chains], chains[0].kept)
