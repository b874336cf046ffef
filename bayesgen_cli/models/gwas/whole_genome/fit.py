"""Each trait's LOCO residuals from a whole-genome regression, and the variance of a score against them.

The residuals r of the fit without a chromosome do not depend on that chromosome's null variants. So a variant's score
x'r has a variance that follows from the genotypes' distribution alone, whether or not the prior suits the trait. It is
x'x times the mean of r², times a ratio for the resemblance of relatives' residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit

from bayesgen_cli.base.progress import progress
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.glm import NullModel, residualise
from bayesgen_cli.lmm.iterative import estimate_spectra
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.pql import MAX_LOG_ODDS, LogisticMixedModel, to_liability_scale
from bayesgen_cli.lmm.relatives import Relatives
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.lmm.tiled_grm import TiledGrm
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import GroupFit, NullEstimates, NullFit
from bayesgen_cli.models.gwas.relatedness import Relatedness
from bayesgen_cli.models.gwas.whole_genome.loco import USUAL_SWEEPS, NotConvergedError, refit_without_groups
from bayesgen_cli.models.gwas.whole_genome.structure import MAX_BYTES_HELD
from bayesgen_cli.models.polygenic.catalogue import find_model
from bayesgen_cli.models.polygenic.gibbs.training import Training, prepare_training
from bayesgen_cli.models.polygenic.mixed.iterative import PROBES
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_cli.models.polygenic.settings import DEFAULT_PRIOR_H2, Settings
from bayesgen_cli.models.polygenic.variational.fit import Approximation
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_cli.models.polygenic.variational.genotypes import fit_traits
from bayesgen_cli.models.polygenic.variational.liability_means import LiabilityMeans
from bayesgen_kernels.arrays import Floats

PRIOR = "bayesrs"
_TRAITS_TOGETHER = 16


@dataclass(frozen=True)
class _Fitter:
    """Fits the null models of a cohort's traits. `markers` are the variants to fit, with their LOCO groups."""

    cohort: Cohort
    markers: GenotypeOperator
    variance: Floats
    """The variance of each marker's allele counts."""
    relatives: Relatives
    randomness: SampleRandomness
    threads: int

    @cached_property
    def _training(self) -> Training:
        cohort, markers = self.cohort, self.markers
        # The traits share this. A binary one brings its own likelihood, so the first is taken as a number.
        problem = RegressionProblem(
            genotypes=markers.genotypes,
            training=np.arange(cohort.samples.size),
            y=cohort.values[0],
            binary=False,
            design=cohort.design.matrix,
            design_names=cohort.design.names,
            weights=cohort.weights,
            mean=markers.mean,
            variance=self.variance,
            marker_scale=np.ones(markers.n_variants),
        )
        return prepare_training(problem, self.threads, MAX_BYTES_HELD)

    @cached_property
    def _covariate_fits(self) -> list[NullModel]:
        return self.cohort.fits()

    def fit(self, traits: Sequence[int]) -> list[NullFit]:
        """Fit some of the traits, by their numbers in the cohort, in shared passes over the genotypes."""
        cohort, scale = self.cohort, np.ones(self.markers.n_variants, np.float32)
        fits = fit_traits(
            self._training,
            [cohort.values[trait] for trait in traits],
            cohort.binary,
            find_model(PRIOR),
            Markers(self.variance, self.markers.mean / 2, scale, DEFAULT_PRIOR_H2),
            Settings(),
            self.threads,
            "Whole-genome regression",
            randomness=self.randomness,
        )
        if not all(approximation.converged for _, approximation in fits):
            raise NotConvergedError
        h2 = self._heritabilities(traits)
        return [self._null_fit(trait, *fit, own) for trait, fit, own in zip(traits, fits, h2, strict=True)]

    def _heritabilities(self, traits: Sequence[int]) -> list[Interval]:
        """Estimate h2 by REML with the markers' GRM, since the variational fit gives it no interval."""
        training, scale = self._training, self.markers.scale
        mean_diagonal = float(np.mean(self.variance * scale))
        spectra = estimate_spectra(
            TiledGrm(training.genotypes, scale),
            replace(self.cohort.only(traits), binary=False).fits(),
            mean_diagonal,
            self.randomness,
            n_probes=PROBES,
            trace=float(np.mean(training.design.squares * scale)),
        )
        observed = [spectrum.heritability(mean_diagonal) for spectrum in spectra]
        log_odds = [self._covariate_fits[trait].log_odds for trait in traits]
        return [h2 if own is None else to_liability_scale(h2, own) for h2, own in zip(observed, log_odds, strict=True)]

    def _null_fit(self, trait: int, whole: GenotypeMeans, approximation: Approximation, h2: Interval) -> NullFit:
        """Refit one trait without each LOCO group. Variants in no group are tested against the whole fit."""
        name, groups = self.cohort.names[trait], self.markers.groups
        assert groups is not None

        with progress(f"{name}, sweeps without each chromosome") as update:
            loco = refit_without_groups(
                whole, approximation.factors, groups, self.threads, lambda done: update(done, max(done, USUAL_SWEEPS))
            )
        fits = {
            group: self._logistic(trait, state)
            if isinstance(state, LiabilityMeans)
            else self._linear(trait, state, loco.response)
            for group, state in loco.states.items()
        }
        return NullFit(NullEstimates(h2, np.nan), fits, None if self.cohort.binary else fits[NO_GROUP].residuals)

    def _linear(self, trait: int, state: GenotypeMeans, response: float) -> GroupFit:
        """Give a quantitative trait's residuals, and the variance of a score over its information."""
        fixed = self._covariate_fits[trait]
        residuals = (self.cohort.values[trait] - state.fitted_values()) * fixed.root_weights
        ratio = self.relatives.variance_ratio(residuals * fixed.root_weights)
        return GroupFit(
            residuals, response, dispersion=ratio * float(residuals @ residuals) / fixed.degrees_of_freedom / response
        )

    def _logistic(self, trait: int, state: LiabilityMeans) -> GroupFit:
        """Give a binary trait's residuals at the fitted risks, and a score's variance over its binomial one."""
        cohort = self.cohort
        log_odds = np.clip(logit(state.fitted_risks()), -MAX_LOG_ODDS, MAX_LOG_ODDS)
        fixed = LogisticMixedModel(cohort.names[trait], cohort.values[trait], cohort.design.matrix).linearise(log_odds)
        pearson = residualise(fixed.basis, (cohort.values[trait] - expit(log_odds)) / fixed.root_weights)
        errors = pearson * fixed.root_weights
        factor = self.relatives.variance_ratio(errors) * (errors @ errors) / (fixed.root_weights @ fixed.root_weights)
        return GroupFit(pearson, float(factor), log_odds)


def fit_whole_genome(
    cohort: Cohort, relatedness: Relatedness, relatives: Relatives, randomness: SampleRandomness, threads: int
) -> dict[int, NullFit]:
    """Give the null fits of all the cohort's traits, by their numbers in it."""
    assert relatedness.markers is not None
    fitter = _Fitter(cohort, relatedness.markers, relatedness.marker_variances, relatives, randomness, threads)
    fits: list[NullFit] = []
    for batch in spans(len(cohort.names), _TRAITS_TOGETHER):
        fits += relatedness.once(f"null{batch.start}", partial(fitter.fit, range(batch.start, batch.stop)))
    return dict(enumerate(fits))
