"""Variance of z that neither LD nor the effects explain, as from relatives, population structure or the wrong panel.

It is measured twice. LD score regression's intercept compares variants with much and little LD. What is left is then
sought in the residuals of z from their neighbours, which have little of the signal but all of the inflation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.models.ld.mismatch import Residuals
from bayesgen_cli.models.ld.score_regression import LDScoreDesign, RegressionResponse, regress
from bayesgen_kernels.arrays import Floats

_MIN_VARIANTS = 1000
_MIN_BLOCKS = 10
"""With fewer variants or blocks of LD, the intercept's jackknife standard error cannot be trusted."""
_MAX_BLOCKS = 200
"""The jackknife has at most as many blocks as ldsc's (Bulik-Sullivan et al. 2015)."""
_TOLERATED_INFLATION = 1.2
"""Inflation up to this is left alone. Sound studies have such intercepts, and a small panel gives such residuals."""
_SHARE_FROM_SIGNAL = 0.2
"""Polygenic signal raises the intercept too, by up to this share of the mean chi-square's excess over 1."""
_STANDARD_ERRORS = 3.0
"""An estimate must pass what is tolerated by this many standard errors, so that chance seldom shrinks a study."""
_MIN_UNEXPLAINED = 0.05
"""The residual of a variant in tighter LD reflects the prior for unseen haplotypes more than it does the panel."""
_RESIDUALS_PER_GROUP = 100
"""Neighbouring residuals share their signal, so the standard error is from sums over groups of this many."""
_MAX_INFLATION = 1.5
"""Beyond this, a third of the variance of a null z has an unknown source, and h2 depends on what that is."""
_MAX_TYPICAL_NOISE = 0.01
"""With this much noise in a typical block, even variants that are near-perfect proxies in the panel differ in z."""


def _max_polygenic_inflation(mean_chi_square: float) -> float:
    """Give the largest inflation that a study's own polygenic signal could cause."""
    return 1 + _SHARE_FROM_SIGNAL * (mean_chi_square - 1)


def intercept_inflation(design: LDScoreDesign, z: Floats, n: Floats, n_ld_blocks: int) -> float:
    """Give LD score regression's intercept if it is clearly too large for a sound study, and otherwise 1."""
    if z.size < _MIN_VARIANTS or n_ld_blocks < _MIN_BLOCKS:
        return 1.0
    try:
        intercept = regress(design, RegressionResponse(z * z, n), n_blocks=min(n_ld_blocks, _MAX_BLOCKS)).intercept
    except InputError:  # With no LD, an intercept cannot be told from h2.
        return 1.0
    plausible = max(_TOLERATED_INFLATION, _max_polygenic_inflation(float(np.mean(z * z))))
    return float(intercept.estimate) if intercept.estimate - _STANDARD_ERRORS * intercept.se > plausible else 1.0


def residual_inflation(by_block: Sequence[Residuals]) -> float:
    """Give the factor by which the residuals' variance exceeds the model's, or 1 unless that is clearly too large.

    A residual is a z less its prediction from its neighbours. At a factor c, its expected square is c times its
    `sampling` variance, plus its `noise`, plus the variance from true effects. That last is what the chi-squares would
    give if they were all signal (`from_chi_squares`), less c times what chi-squares of 1 would give (`null_share`).

    The factor makes the weighted mean of squared residual over expectation 1. A residual's weight is the share of its
    null variance that would not be taken for signal.
    """
    fields = np.hstack([np.array(block) for block in by_block])  # The shape is fields by variants.
    in_loose_ld = Residuals(*fields).unexplained > _MIN_UNEXPLAINED
    residuals = Residuals(*fields[:, in_loose_ld])
    weights = np.maximum(1 - residuals.null_share / residuals.sampling, 0)

    def excess(factor: float) -> Floats:
        """Give each residual's weight times (its square over its expectation at this factor, less 1)."""
        from_effects = np.maximum(residuals.from_chi_squares - factor * residuals.null_share, 0)
        return weights * (residuals.squares / (factor * residuals.sampling + residuals.noise + from_effects) - 1)

    if weights.size < _MIN_VARIANTS:
        return 1.0
    sums = np.add.reduceat(excess(_TOLERATED_INFLATION), np.arange(0, weights.size, _RESIDUALS_PER_GROUP))
    if sums.mean() <= _STANDARD_ERRORS * sums.std(ddof=1) / np.sqrt(sums.size):
        return 1.0
    lower, upper = _TOLERATED_INFLATION, max(_TOLERATED_INFLATION, float(residuals.squares.max()))
    while upper > 1.001 * lower:  # This is bisection on the log scale.
        middle = (lower * upper) ** 0.5
        lower, upper = (middle, upper) if excess(middle).sum() > 0 else (lower, middle)
    return upper


@dataclass(frozen=True)
class Inflation:
    """How far a study's z vary beyond the model, with the evidence for the cause."""

    factor: float
    """The sample size was divided by this."""
    mean_chi_square: float
    typical_noise: float
    """The median over LD blocks of the variance that each z has by itself."""

    def _panel_differs(self) -> bool:
        """Tell whether z is so noisy in a typical block that the panel's LD must differ from the study's."""
        return self.typical_noise > _MAX_TYPICAL_NOISE

    def _message(self, panel_name: str) -> str:
        return f"z varies {self.factor:.2f} times as much as the LD in {panel_name} explains"

    def failures(self, panel_name: str) -> tuple[str, ...]:
        """Say why h2 and the effects cannot be trusted, if dividing N by the factor is not a safe correction."""
        if self.factor <= _MAX_INFLATION:
            return ()
        if self._panel_differs():
            return (
                f"{self._message(panel_name)}, and even its close proxies disagree in the study, as when the panel is "
                "of another ancestry. Use a panel of the study's ancestry.",
            )
        if self.factor > _max_polygenic_inflation(self.mean_chi_square):
            return (
                f"{self._message(panel_name)}, as when a study has relatives or population structure, and that cannot "
                "be told from heritability. Fit the genotypes with --geno, or use the statistics of a mixed model.",
            )
        return ()

    def warnings(self, panel_name: str) -> tuple[str, ...]:
        """Warn of any correction that is not a failure."""
        if self.factor == 1 or self.failures(panel_name):
            return ()
        return (
            f"{self._message(panel_name)}, so N was divided by that. The cause may be relatives, population structure "
            "or LD beyond the panel's window.",
        )
