"""Carrying a null fit over to genotypes that lack some of its samples, or have them in another order.

The fit's polygenic predictions are kept, and the covariates and the residual variance are fitted again among the
samples that are left. So those may be chosen by their phenotypes, as when all the cases are sequenced and few controls.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.linalg.logistic import expit, logistic_regression
from bayesgen_cli.lmm.glm import NullModel, residualise, weighted_basis
from bayesgen_cli.lmm.relatives import Relatives
from bayesgen_cli.lmm.score_test import LowRankWhitener, ScoreModel
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_kernels.arrays import Floats, Ints


def _fixed_effects_among(fit: NullModel, present: Ints, y: Floats, design: Floats) -> NullModel:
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


def _bounded_ratio(ratio: float, share_present: float) -> float:
    """Bound the `ratio` by which unknown pairs of relatives multiply a score's variance, once some samples are lost.

    Its difference from 1 is proportional to the related pairs for each sample. Losing whole families leaves that as it
    is, and each lost sample can at most break its own pairs. The larger of the two ratios keeps the test valid.
    """
    fewest_pairs = max(0.0, 2 * share_present - 1) / share_present
    return max(ratio, 1 + fewest_pairs * (ratio - 1))


@dataclass(frozen=True)
class PresentSamples:
    """The fitted samples that some genotypes have, in the order of those genotypes."""

    rows: Ints
    """Their rows in the fitted cohort."""
    cohort: Cohort
    """Their own traits and covariates."""
    relatives: Relatives | None
    """The fitted cohort's pairs of relatives, if those made the fit's variances."""

    def _ratio(self, ratio: float, model: ScoreModel, fixed: NullModel, solved: Floats) -> float:
        """Give the ratio by which relatives multiply a score's variance, which in the whole `model` is `ratio`."""
        if self.relatives is None:
            return _bounded_ratio(ratio, self.rows.size / model.solved.size)
        errors = np.zeros(model.solved.size)
        errors[self.rows] = solved * fixed.root_weights
        whole = self.relatives.variance_ratio(model.solved * model.fixed.root_weights)
        return ratio * self.relatives.variance_ratio(errors) / whole

    def score_model(self, model: ScoreModel, trait: int) -> ScoreModel:
        """Give a trait's score test in these samples, from its `model` in all the fitted ones."""
        whiten, rows = model.whiten, self.rows
        assert isinstance(whiten, LowRankWhitener)
        fixed = _fixed_effects_among(model.fixed, rows, self.cohort.values[trait], self.cohort.design.matrix)
        linear = fixed.log_odds is None
        refitted = not linear and rows.size < model.solved.size
        solved = fixed.residuals if refitted else residualise(fixed.basis, model.solved[rows])
        # This is a score's variance over x'x in all the samples, away from the GRM's leading axes.
        before = whiten.other_shrinkage * (model.residual_variance if linear else 1)
        ratio = self._ratio(before / _variance_if_unrelated(model.fixed, model.solved), model, fixed, solved)
        change = ratio * _variance_if_unrelated(fixed, solved) / before
        axes = residualise(fixed.basis, whiten.eigenvectors[rows])
        among = ScoreModel(fixed, solved, whiten.restricted(axes, 1 if linear else change))
        return replace(among, dispersion=change * model.residual_variance) if linear else among
