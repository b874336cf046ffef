"""Carrying a null fit over to genotypes that lack some of its samples, or have them in another order.

The fit's polygenic predictions are kept, and the covariates and the residual variance are fitted again among the
samples that are left. So those may be chosen by their phenotypes, as when all the cases are sequenced and few controls.
`present` lists them, as rows of the fitted cohort.
"""

from dataclasses import replace

import numpy as np

from bayesgen_cli.linalg.logistic import expit, logistic_regression
from bayesgen_cli.lmm.glm import NullModel, residualise, weighted_basis
from bayesgen_cli.lmm.score_test import LowRankWhitener, ScoreModel
from bayesgen_kernels.arrays import Floats, Ints


def fixed_effects_among(fit: NullModel, present: Ints, y: Floats, design: Floats) -> NullModel:
    """Fit the covariates again, given the `present` samples' trait `y` and `design`. Log odds become an offset."""
    if fit.log_odds is None:
        root = fit.root_weights[present]
        basis = weighted_basis(design, root)
        return NullModel(root, basis, residualise(basis, fit.residuals[present]), values=y)
    log_odds = fit.log_odds[present]
    if present.size < fit.log_odds.size:
        log_odds = logistic_regression(y, weighted_basis(design, np.ones(y.size)), offset=log_odds).log_odds
    risk = expit(log_odds)
    root = np.sqrt(risk * (1 - risk))
    basis = weighted_basis(design, root)
    return NullModel(root, basis, residualise(basis, (y - risk) / root), log_odds)


def _variance_if_unrelated(fit: NullModel, residuals: Floats) -> float:
    """Give a score's variance over x'x if the samples' genotypes were independent."""
    weights = fit.root_weights**2
    return float(weights @ residuals**2 / weights.mean()) / fit.degrees_of_freedom


def _ratio_for_relatives(ratio: float, share_present: float) -> float:
    """Bound the `ratio` by which relatives multiply a score's variance, once some of the samples are lost.

    Its difference from 1 is proportional to the related pairs for each sample. Losing whole families leaves that as it
    is, and each lost sample can at most break its own pairs. The larger of the two ratios keeps the test valid.
    """
    fewest_pairs = max(0.0, 2 * share_present - 1) / share_present
    return max(ratio, 1 + fewest_pairs * (ratio - 1))


def score_model_among(model: ScoreModel, present: Ints, y: Floats, design: Floats) -> ScoreModel:
    """Give the score test in the `present` samples, whose trait is `y`."""
    whiten, n = model.whiten, model.solved.size
    assert isinstance(whiten, LowRankWhitener)
    fixed = fixed_effects_among(model.fixed, present, y, design)
    linear, refitted = fixed.log_odds is None, fixed.log_odds is not None and present.size < n
    solved = fixed.residuals if refitted else residualise(fixed.basis, model.solved[present])
    # A score's variance over x'x, away from the GRM's leading axes, in all the samples and in those that are left.
    before = whiten.other_shrinkage * (model.residual_variance if linear else 1)
    ratio = _ratio_for_relatives(before / _variance_if_unrelated(model.fixed, model.solved), present.size / n)
    change = ratio * _variance_if_unrelated(fixed, solved) / before
    axes = residualise(fixed.basis, whiten.eigenvectors[present])
    among = ScoreModel(fixed, solved, whiten.restricted(axes, 1 if linear else change))
    return replace(among, dispersion=change * model.residual_variance) if linear else among
