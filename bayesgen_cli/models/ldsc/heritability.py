"""Heritability by LD score regression, in all and by annotation.

The model is E[z²] = intercept + N sum(tau_C l_C), where l_C is a variant's LD score with annotation C. Then h2 is
sum(tau_C M_C), where M_C is the annotation's number of variants. `ldsc` is the original program of Bulik-Sullivan et
al. (2015), whose figures some options reproduce.

`scored` holds the `study` and its `design`. That has the LD scores as `values` (annotations by variants), the default
number of jackknife blocks as `n_blocks`, and the most that are longer than the range of LD as `independent_blocks`. A
`fit` has `tau`, the `intercept` and h2 (`total`), each with its jackknife replicates. A *major* block is one whose
largest chi-square is far above that of a typical block.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.ld_scores import BASE
from bayesgen_cli.data.liability import QUANTITATIVE, Prevalence
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.ld.major_loci import NO_BLOCKS, major_blocks
from bayesgen_cli.models.ld.score_regression import LDScoreDesign, LDScoreFit, RegressionResponse, regress
from bayesgen_cli.models.ldsc.checks import dominated_by_major_loci, h2_above_one, outlier_limit, too_many_blocks
from bayesgen_cli.models.ldsc.enrichment import enrichment_table
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_cli.models.ldsc.tables import Estimate, scaled, summary_table, value_and_se
from bayesgen_kernels.arrays import Bools, Floats, Ints

TWO_STEP = 30.0
"""ldsc's two-step estimator takes the intercept from the chi-squares below this."""
_MEDIAN_CHI2 = 0.4549
"""This is the null median of a chi-square, rounded as in ldsc, so that lambda_gc agrees with its figure."""
_BINS = 50
"""The table `bins` has this many rows."""
_MAX_BINNED = 250_000
"""The edges of its bins are quantiles of at most this many variants."""


@dataclass(frozen=True)
class LdscSettings:
    """The options of LD score regression.

    By default no variant is left out for its chi-square, since any such cut biases the regression.
    """

    intercept: float | None = None
    """The intercept is fixed at this, or is estimated if this is None."""
    two_step: float | bool | None = None
    """This asks for ldsc's own figures.

    With a number, only chi-squares below it estimate the intercept. With True, every default is ldsc's: two steps for
    h2 with one annotation, and a largest chi-square with several.
    """
    chisq_max: float | None = None
    """Variants with a chi-square of this or more are left out."""
    n_blocks: int | None = None
    """By default the jackknife has as many blocks as are longer than the range of LD, up to 200."""

    def __post_init__(self) -> None:
        for option, value in (("--two-step", self.two_step), ("--chisq-max", self.chisq_max)):
            if value is not None and value is not False and not value > 0:
                raise SettingError(f"{option} must be above 0, not {value:g}.")
        if self.intercept is not None and not 0 < self.intercept < math.inf:
            raise SettingError(f"--intercept-h2 must be above 0, not {self.intercept:g}.")

    @property
    def follows_ldsc(self) -> bool:
        """Tell whether ldsc's own estimator was asked for."""
        return bool(self.two_step) and self.two_step != math.inf

    def blocks(self, design: LDScoreDesign) -> int:
        """Return the number of jackknife blocks for this design."""
        return self.n_blocks or (
            design.n_blocks if self.follows_ldsc else min(design.n_blocks, design.independent_blocks)
        )

    def major_blocks(self, chi2: Floats, n_blocks: int) -> Ints:
        """Return the blocks that the intercept is estimated without. Any --two-step, even `inf`, keeps them all."""
        return NO_BLOCKS if self.two_step else major_blocks(chi2, n_blocks)

    def two_step_cutoff(self, design: LDScoreDesign, fixed_intercept: bool, ldsc_default: float = math.inf) -> float:
        """Return the chi-square that limits the first of two steps, or infinity for a fit in one step."""
        possible = len(design.values) == 1 and not fixed_intercept
        if self.two_step is True:
            return ldsc_default if possible else math.inf
        if self.follows_ldsc and not possible:
            raise SettingError(
                "--two-step with a number needs one annotation and a free intercept. Leave the number out for ldsc's "
                "figures."
            )
        return self.two_step or math.inf


DEFAULTS = LdscSettings()


def check_count(count: int, n_blocks: int, design: LDScoreDesign, source: str, advice: str = "") -> None:
    """Stop if `count` variants are too few for the jackknife blocks and the regressors."""
    if count < max(n_blocks, 2 * len(design.values) + 4):
        raise InputError(
            f"{source}: only {count:,} variants are left, too few for {n_blocks:,} jackknife blocks and "
            f"{len(design.values)} LD score{'s' * (len(design.values) > 1)}. {advice}Give genome-wide results, or "
            "lower --n-blocks."
        )


def first_step(below: Bools, n_blocks: int, design: LDScoreDesign, source: str) -> Bools:
    """Check that enough variants are `below` the cut of the two-step estimator, and return that mask."""
    check_count(int(below.sum()), n_blocks, design, f"{source}, in the first of two steps", "Raise --two-step. ")
    return below


def without_outliers(scored: Scored, settings: LdscSettings, partitioned: bool) -> Scored:
    """Apply --chisq-max, or the limit that ldsc sets for a partitioned fit if its figures are asked for."""
    default = outlier_limit(scored.column("n")) if partitioned and settings.follows_ldsc else math.inf
    limit = settings.chisq_max or default
    kept = np.square(scored.column("z")) < limit
    if kept.all():
        return scored
    study = scored.study.without(~kept, f"chi-square of {limit:g} or more")
    return Scored(study, scored.design.take(np.flatnonzero(kept)))


def fit_scored(scored: Scored, settings: LdscSettings = DEFAULTS) -> LDScoreFit:
    """Regress a study's z² on its LD scores, after `without_outliers`.

    As in ldsc, a model with several annotations is fitted once, with weights from the moments.
    """
    design, source = scored.design, scored.study.stats.source
    n_blocks = settings.blocks(design)
    response = RegressionResponse(np.square(scored.column("z")), scored.column("n"))
    check_count(response.y.size, n_blocks, design, source, "Raise --chisq-max. " * bool(settings.chisq_max))
    cutoff = settings.two_step_cutoff(design, settings.intercept is not None, TWO_STEP)
    major = settings.major_blocks(response.y, n_blocks)
    if len(design.values) > 1:
        return regress(design, response, settings.intercept, n_blocks, updates=0, major=major)
    below = first_step(response.y < cutoff, n_blocks, design, source) if cutoff < math.inf else None
    return regress(design, response, settings.intercept, n_blocks, major=major, first_step=below)


def intercept_of(fit: LDScoreFit) -> Estimate:
    """Return a fit's intercept, with no standard error if it was fixed."""
    return (float(fit.intercept.estimate), None) if fit.fixed_intercept else fit.intercept


def _bins(scored: Scored, fit: LDScoreFit, chi2: Floats) -> pl.DataFrame:
    """Tabulate the mean LD score, chi-square and fitted value, in bins of LD score with equal counts."""
    design, n = scored.design, scored.column("n")
    names = design.categories.names
    scores = design.values[names.index(BASE)] if BASE in names else design.total
    edges = np.quantile(scores[:: 1 + scores.size // _MAX_BINNED], np.arange(1, _BINS) / _BINS)
    bins = np.searchsorted(edges, scores)
    expected = fit.intercept.estimate + n * (fit.tau.estimate.astype(design.values.dtype) @ design.values)
    counts = np.bincount(bins)
    means = {"l2": scores, "chi2": chi2, "fitted": expected}
    table = pl.DataFrame({name: np.bincount(bins, values) / counts.clip(1) for name, values in means.items()})
    return table.with_columns(n_variants=counts).filter(counts > 0)


def _methods(scored: Scored, settings: LdscSettings, fit: LDScoreFit, liability: bool) -> Methods:
    """Write the methods paragraph."""
    n_annotations = len(scored.design.values)
    cutoff = settings.two_step_cutoff(scored.design, settings.intercept is not None, TWO_STEP)
    intercept = (
        "a free intercept" if cutoff == math.inf else f"the intercept estimated from chi-squares below {cutoff:g}"
    )
    if fit.major_blocks.size:
        intercept += f", estimated without the {fit.major_blocks.size} jackknife block(s) with a major locus"
    intercept = intercept if settings.intercept is None else f"the intercept fixed at {settings.intercept:g}"
    text = (
        f"Heritability was estimated by {'stratified ' * (n_annotations > 1)}LD score regression on "
        f"{scored.study.index.size:,} variants{f' and {n_annotations} annotations' * (n_annotations > 1)}, with "
        f"{intercept}. Standard errors are from a jackknife over {settings.blocks(scored.design)} blocks."
    )
    text += " The estimate was also converted to the liability scale." * liability
    return Methods(text, ("buliksullivan2015a", *["finucane2015"] * (n_annotations > 1)))


def heritability_with_fit(
    scored: Scored, settings: LdscSettings = DEFAULTS, prevalence: Prevalence = QUANTITATIVE
) -> tuple[Result, LDScoreFit]:
    """Run `heritability`, and also return the regression with its jackknife replicates."""
    factor = prevalence.factor(scored.study.stats)
    partitioned = len(scored.design.values) > 1
    scored = without_outliers(scored, settings, partitioned)
    fit, categories = fit_scored(scored, settings), scored.design.categories
    chi2 = np.square(scored.column("z"))
    intercept, intercept_se = value_and_se(intercept_of(fit))
    inflation = chi2.mean() - 1
    # The ratio is the share of the mean chi-square's excess that the intercept takes, and so is not polygenic signal.
    has_ratio = inflation > 0 and not fit.fixed_intercept
    estimates: dict[str, Estimate] = {
        "h2": fit.total,
        **({} if factor is None else {"h2_liability": scaled(fit.total, factor)}),
        "intercept": intercept_of(fit),
        "ratio": ((intercept - 1) / inflation, intercept_se / inflation) if has_ratio else (None, None),
        "mean_chi2": (chi2.mean(), None),
        "lambda_gc": (float(np.median(chi2)) / _MEDIAN_CHI2, None),
    }
    stats, n_blocks = scored.study.stats, settings.blocks(scored.design)
    if fit.major_blocks.size and not fit.fixed_intercept:
        log.info(
            f"{fit.major_blocks.size} jackknife block(s) hold a major locus, led by "
            f"{stats.table['variant'][int(chi2.argmax())]}. They count for h2, but not for the intercept."
        )
    tables = {"summary": summary_table(estimates, n_blocks)}
    warnings = [*scored.study.warnings, *too_many_blocks(n_blocks, scored.design.independent_blocks)]
    warnings += dominated_by_major_loci(stats) if settings.two_step else ()
    if partitioned:
        tables["enrichment"] = enrichment_table(fit, categories)
        if categories.overlap is None:
            warnings.append(
                "The annotations overlap, so their shares of h2 and enrichments are NA. "
                "Add --overlap-annot and --frqfile-chr."
            )
        elif not fit.total.estimate > 0:
            warnings.append("h2 is not positive, so its shares and the enrichments are undefined.")
    tables["bins"] = _bins(scored, fit, chi2)
    record = {"model": "S-LDSC" if partitioned else "LDSC", "n_variants": chi2.size, "n_blocks": n_blocks}
    methods = _methods(scored, settings, fit, factor is not None)
    failures = h2_above_one(stats.name, fit.total, factor)
    return Result(tables, {}, stats.dropped, methods, failures, tuple(warnings), record), fit


def heritability(scored: Scored, settings: LdscSettings = DEFAULTS, prevalence: Prevalence = QUANTITATIVE) -> Result:
    """Estimate SNP heritability by LD score regression, stratified if there are several annotations.

    `scored` comes from `with_panel` or `with_scores`. The tables are `summary`, `bins` and, with several annotations,
    `enrichment`. A `prevalence` adds h2 on the liability scale.
    """
    return heritability_with_fit(scored, settings, prevalence)[0]
