"""A large sample's null fits as plain data, and the score tests that they give.

A *null fit* is a trait's model with no tested variant. It has a part for each *LOCO group*: a set of variants, usually
a chromosome, that is left out of the model when they are tested. The fits hold only numbers and arrays, so shards can
share them and `--save-null` can store them, and testing needs neither the GRM nor the variants that made it.

Let x be a variant's allele counts, times the square roots of the weights and with the covariates projected out. In a
linear model the weights are the records', and in a logistic model they are p(1 - p) at the fitted risks p. The score is
x'r for the fit's residuals r. The information about the variant's effect is `factor` x'x, except along any leading
axes of the GRM, where `lmm.nystrom` gives it. The score's variance is the information times the dispersion, which in
a logistic model is 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.data.p_values import normal_scores
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.lmm.glm import NullModel, residualise
from bayesgen_cli.lmm.nonnormal.permutation_null import PermutationNull, choose_permutation_null
from bayesgen_cli.lmm.nystrom import nystrom_axes, nystrom_whitener
from bayesgen_cli.lmm.packed_scores import PackedScoreTests
from bayesgen_cli.lmm.pql import LogisticMixedModel
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.lmm.score_test import LowRankWhitener, ScoreModel
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.fewer_samples import PresentSamples
from bayesgen_cli.models.gwas.scan import GroupModel, ScanModel
from bayesgen_cli.models.gwas.spooled_tests import EXTRA, SE, Z
from bayesgen_kernels.arrays import Floats, Ints, Singles

MAX_CALIBRATION_ERROR = 0.06
"""The tolerated relative SD of the error in a score's variance. An error of this size about doubles a p near 5e-8."""

_UNIT_SIZE = 1 << 15
"""Shards divide a chromosome into runs of this many variants."""


@dataclass(frozen=True)
class NullEstimates:
    """What a trait's model with the whole GRM and no variant reports."""

    h2: Interval
    ratio: float
    """The variance that multiplies the GRM, over the residual variance. In a logistic model the latter is 1. It is NaN
    if the tests use no GRM."""
    calibration_error: float = 0.0
    """The relative SD of the error in a score's variance, where that is approximated."""


@dataclass(frozen=True)
class GroupFit:
    """One trait's null fit with one LOCO group left out."""

    residuals: Floats
    """The weighted residuals r. In a mixed model they are Py. For an offset, they are y less the fit times the root
    weights, or in a logistic model Pearson's (y - p) / sqrt(p (1 - p)). The covariates are projected out of them."""
    factor: float
    """The information about a variant's effect, over x'x."""
    log_odds: Floats | None = None
    """The fitted log odds, in a logistic model."""
    dispersion: float | None = None
    """The score's variance over the information, in a linear model. None stands for y'Py per degree of freedom."""


@dataclass(frozen=True)
class NullFit:
    """One trait's null fits."""

    estimates: NullEstimates
    groups: Mapping[int, GroupFit]
    """The fit for each LOCO group that has variants to test."""
    independent_residuals: Floats | None = None
    """A linear model's weighted residuals from the whole genome, whose distribution may call for the saddlepoint."""

    def among(self, present: Ints) -> "NullFit":
        """Keep the `present` samples' rows of each array, and fit nothing again."""

        def rows(values: Floats | None) -> Floats | None:
            return None if values is None else values[present]

        groups = {
            group: replace(fit, residuals=fit.residuals[present], log_odds=rows(fit.log_odds))
            for group, fit in self.groups.items()
        }
        return replace(self, groups=groups, independent_residuals=rows(self.independent_residuals))


@dataclass(frozen=True)
class GrmAxes:
    """The GRM's leading axes, which all the traits of a cohort share."""

    pcs: Floats
    """The whole GRM's leading eigenvectors, along which the residual variance may differ."""
    roots: Mapping[int, Singles]
    """For each LOCO group, the R for which R R' approximates the GRM without it. A group without one has no axes."""


def permutation_nulls(
    fixed: Sequence[NullModel],
    when: str,
    fits: Mapping[int, NullFit],
    axes: GrmAxes | None,
    present: Ints | slice = slice(None),
) -> dict[int, PermutationNull | None]:
    """Choose the distribution that corrects each trait's linear tests, given its fit on the covariates in `fixed`."""
    pcs = None if axes is None else axes.pcs[present]
    return {
        trait: choose_permutation_null(fixed[trait], when, fit.independent_residuals[present], pcs)
        for trait, fit in fits.items()
        if fit.independent_residuals is not None
    }


def score_tests(models: Mapping[int, ScoreModel], dosages: bool, variance_errors: Sequence[float] = ()) -> GroupModel:
    """Test each trait in `models` by its score. A variance with a relative SD of e makes that a t on 2 / e² df."""
    packed = PackedScoreTests(list(models.values()), dosages)
    df = np.array([model.fixed.degrees_of_freedom - 1 for model in models.values()])

    def test(block: GenotypeBlock) -> Floats:
        tests = np.empty((len(models), 4, len(block)))
        tests[:, :EXTRA], tests[:, EXTRA] = packed(block), df[:, None]
        for of_trait, error in zip(tests, variance_errors, strict=False):
            if error > MAX_CALIBRATION_ERROR:
                abs_z = normal_scores(of_trait[Z], np.full(len(block), 2 / error**2))
                factors = np.divide(abs_z, np.abs(of_trait[Z]), out=np.ones(abs_z.size), where=abs_z > 0)
                of_trait[Z], of_trait[SE] = of_trait[Z] * factors, of_trait[SE] / factors
        return tests

    return GroupModel(test, models.__getitem__)


def _score_models(
    cohort: Cohort, linear: Sequence[NullModel], fits: Mapping[int, NullFit], axes: GrmAxes | None, group: int
) -> dict[int, ScoreModel]:
    """Give each trait's model without a group. `linear` has quantitative traits' fits on the covariates."""
    root = None if axes is None else axes.roots.get(group)
    # Quantitative traits have the same weights, and so the same axes.
    shared = nystrom_axes(root, linear[0]) if root is not None and linear else None
    models = {}
    for trait, whole in fits.items():
        fit = whole.groups[group]
        if fit.log_odds is None:
            fixed = linear[trait]
        else:
            model = LogisticMixedModel(cohort.names[trait], cohort.values[trait], cohort.design.matrix)
            fixed = model.linearise(fit.log_odds)
        if root is None:
            whitener = LowRankWhitener(np.empty((fit.residuals.size, 0)), np.empty(0), fit.factor)
        else:
            whitener = nystrom_whitener(shared or nystrom_axes(root, fixed), whole.estimates.ratio, fit.factor)
        models[trait] = ScoreModel(fixed, residualise(fixed.basis, fit.residuals), whitener, dispersion=fit.dispersion)
    return models


def scan_model(
    cohort: Cohort,
    fits: Mapping[int, NullFit],
    axes: GrmAxes | None,
    dosages: bool,
    present: PresentSamples | None = None,
) -> ScanModel:
    """Give the model that tests all the traits in `fits`, known by their numbers in the cohort, in one pass.

    `present` has the tested samples, unless they are the fitted ones in their order.
    """
    linear = [] if cohort.binary else cohort.fits()
    errors = [fit.estimates.calibration_error for fit in fits.values()]

    def for_group(group: int) -> GroupModel:
        models = _score_models(cohort, linear, fits, axes, group)
        if present is not None:
            models = {trait: present.score_model(model, trait) for trait, model in models.items()}
        return score_tests(models, dosages, errors)

    if present is None or cohort.binary:
        nulls = permutation_nulls(linear, cohort.saddlepoint, fits, axes)
    else:
        nulls = permutation_nulls(present.cohort.fits(), cohort.saddlepoint, fits, axes, present.rows)
    return ScanModel(list(fits), for_group, nulls, unit_size=_UNIT_SIZE, packed=True)
