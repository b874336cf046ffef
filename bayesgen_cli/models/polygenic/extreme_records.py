"""Guards against outlying trait values, which would dominate a fit that assumes normal residuals."""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.trait import Trait, dominant_record
from bayesgen_cli.lmm.glm import fit_null
from bayesgen_cli.lmm.marginal import marginal_effects
from bayesgen_cli.lmm.nonnormal.permutation_null import choose_permutation_null
from bayesgen_cli.models.polygenic.problem import RegressionProblem

_MAX_CHI_SQUARE_INFLATION = 4.0
"""A chi-square that is overstated by this much makes a Bayes factor about 7 times too large."""
_SIGNIFICANCE_LEVEL = 0.05
"""A marker whose corrected p-value is significant at this level, after Bonferroni's correction, keeps its prior."""
_NO_VARIANCE = 1e-8
"""This factor on a prior variance stands for 0, which the samplers would divide by."""


def refuse_a_dominant_record(trait: Trait, iids: pl.Series) -> None:
    """Stop if one record makes most of a quantitative trait's variance after the covariates."""
    if trait.binary:
        return
    kept = trait.analysed
    weights = None if trait.weights is None else trait.weights[kept]
    # Regress the trait on the covariates alone. `dominant` is the offending record's position and share, or None.
    null = fit_null(trait.values[kept], trait.design[kept], False, weights, trait.name)
    if dominant := dominant_record(null.residuals):
        row, share = int(kept[dominant[0]]), dominant[1]
        raise InputError(
            f"the value {trait.values[row]:g} of {trait.name!r}, in sample {iids[row]!r}, makes {share:.0%} of the "
            "trait's variance, so h2 and the effects would describe that record alone. Correct it, drop it with "
            "--remove, or take the trait's logarithm."
        )


def without_overstated_markers(problem: RegressionProblem, threads: int) -> RegressionProblem:
    """Return the problem with no prior variance for markers whose evidence is only a skewed trait's long tail.

    A sparse or heavy-tailed prior would give a large effect to any rare allele of an extreme sample, and a confident
    h2 with it. A marker is overstated if its chi-square is much smaller by the saddlepoint approximation than by the
    normal one. It keeps its prior if it is significant even so.
    """
    from scipy.special import ndtri

    if problem.binary:
        return problem
    null = fit_null(problem.y, problem.design[problem.training], False, problem.weights, "the trait")
    # There is no permutation null if the residuals are near enough to normal.
    if choose_permutation_null(null) is None:
        return problem
    tests = marginal_effects(problem.genotypes.take_samples(problem.training), problem.mean, null, threads)
    corrected, nominal = (tests[name].to_numpy() ** 2 for name in ("z", "uncorrected_z"))
    bonferroni_chi_square = ndtri(_SIGNIFICANCE_LEVEL / 2 / tests.height) ** 2
    overstated = (nominal - corrected > _MAX_CHI_SQUARE_INFLATION) & (corrected < bonferroni_chi_square)
    if overstated.any():
        log.info(f"{overstated.sum():,} variant(s) owe their evidence to the trait's long tail, and get no effect.")
    return replace(problem, marker_scale=problem.marker_scale * np.where(overstated, _NO_VARIANCE, 1))
