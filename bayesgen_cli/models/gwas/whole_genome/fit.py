"""Each trait's LOCO residuals from a whole-genome regression, and the variance of a score against them.

The residuals r of the fit without a chromosome do not depend on that chromosome's null variants. So a variant's score
x'r has a variance that follows from the genotypes' distribution alone, whether or not the prior suits the trait. It is
x'x times the mean of r², times a ratio for the resemblance of relatives' residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
from scipy.special import expit, logit

from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.glm import NullModel, residualise, weighted_basis
from bayesgen_cli.lmm.iterative import estimate_spectra
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.pql import MAX_LOG_ODDS, LogisticMixedModel, to_liability_scale
from bayesgen_cli.lmm.relatives import Relatives
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.lmm.tiled_grm import TiledGrm
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import GroupFit, NullEstimates, NullFit
from bayesgen_cli.models.gwas.relatedness import Relatedness
from bayesgen_cli.models.gwas.whole_genome.loco import refit_without_groups
from bayesgen_cli.models.gwas.whole_genome.pool import Pool
from bayesgen_cli.models.gwas.whole_genome.structure import MAX_BYTES_HELD
from bayesgen_cli.models.polygenic.catalogue import find_model
from bayesgen_cli.models.polygenic.gibbs.training import Training, prepare_training
from bayesgen_cli.models.polygenic.mixed.iterative import PROBES
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_cli.models.polygenic.settings import DEFAULT_PRIOR_H2, Settings
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_cli.models.polygenic.variational.genotypes import SCHEDULE, fit_traits
from bayesgen_cli.models.polygenic.variational.liability_means import LiabilityMeans
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.regression.variational import Factors

_PRIOR = "bayesrs"
_TRAITS_TOGETHER = 16
_SCHEDULE = replace(SCHEDULE, max_sweeps=60)
"""The tests are valid under any prior, so one that is still changing after so many sweeps is taken as it is."""


@dataclass(frozen=True)
class _PooledTrait:
    """One trait, as a cohort of its own, and the `rows` of its samples among the `n_pooled` of its pool."""

    cohort: Cohort
    rows: Ints
    n_pooled: int

    @cached_property
    def covariates(self) -> NullModel:
        return self.cohort.fits()[0]

    def in_pool(self, values: Floats) -> Floats:
        """Give a value for each of the pool's samples, which is 0 where the trait is missing."""
        placed = np.zeros(self.n_pooled)
        placed[self.rows] = values
        return placed

    def linear_fit(self, state: GenotypeMeans, response: float, relatives: Relatives) -> GroupFit:
        """Give a quantitative trait's residuals, and the variance of a score over its information."""
        fixed = self.covariates
        residuals = (self.cohort.values[0] - state.fitted_values()[self.rows]) * fixed.root_weights
        variance = float(residuals @ residuals) / fixed.degrees_of_freedom
        ratio = relatives.variance_ratio(self.in_pool(residuals * fixed.root_weights))
        return GroupFit(residuals, response, dispersion=ratio * variance / response)

    def logistic_fit(self, state: LiabilityMeans, relatives: Relatives) -> GroupFit:
        """Give a binary trait's residuals at the fitted risks, and a score's variance over its binomial one."""
        cohort, log_odds = self.cohort, np.clip(logit(state.fitted_risks()[self.rows]), -MAX_LOG_ODDS, MAX_LOG_ODDS)
        fixed = LogisticMixedModel(cohort.names[0], cohort.values[0], cohort.design.matrix).linearise(log_odds)
        pearson = residualise(fixed.basis, (cohort.values[0] - expit(log_odds)) / fixed.root_weights)
        errors = pearson * fixed.root_weights
        variance = float(errors @ errors) / float(fixed.root_weights @ fixed.root_weights)
        return GroupFit(pearson, relatives.variance_ratio(self.in_pool(errors)) * variance, log_odds)

    def heritability(self, in_pool: Interval) -> Interval:
        """Convert the h2 of the residuals in the pool, which the missing values' zeros lower by the share present."""
        estimate, sd, lower, upper = np.array(in_pool) * self.n_pooled / self.rows.size
        h2, log_odds = Interval(min(estimate, 1), sd, min(lower, 1), min(upper, 1)), self.covariates.log_odds
        return h2 if log_odds is None else to_liability_scale(h2, log_odds)


@dataclass(frozen=True)
class _Fitter:
    """Fits the null models of a pool's traits. `markers` are the variants to fit, with their LOCO groups."""

    pool: Pool
    markers: GenotypeOperator
    variance: Floats
    """The variance of each marker's allele counts."""
    relatives: Relatives
    randomness: SampleRandomness
    threads: int

    @cached_property
    def _traits(self) -> list[_PooledTrait]:
        n = self.pool.joined.samples.size
        return [
            _PooledTrait(cohort.only([trait]), self.pool.rows(cohort), n)
            for cohort in self.pool.cohorts
            for trait in range(len(cohort.names))
        ]

    @cached_property
    def _training(self) -> Training:
        joined, markers = self.pool.joined, self.markers
        # The traits share only the genotypes and covariates of this, so any of them can stand as its trait.
        problem = RegressionProblem(
            genotypes=markers.genotypes,
            training=np.arange(joined.samples.size),
            y=np.nan_to_num(joined.values[0]),
            binary=False,
            design=joined.design.matrix,
            design_names=joined.design.names,
            weights=joined.weights,
            mean=markers.mean,
            variance=self.variance,
            marker_scale=np.ones(markers.n_variants),
        )
        return prepare_training(problem, self.threads, MAX_BYTES_HELD)

    def fit(self, batch: slice) -> list[NullFit | None]:
        """Fit some of the pool's traits, in shared passes over the genotypes. One that does not converge has None."""
        traits, scale = self._traits[batch], np.ones(self.markers.n_variants, np.float32)
        fits = fit_traits(
            self._training,
            self.pool.joined.values[batch],
            [trait.cohort.binary for trait in traits],
            find_model(_PRIOR),
            Markers(self.variance, self.markers.mean / 2, scale, DEFAULT_PRIOR_H2),
            Settings(),
            self.threads,
            "Whole-genome regression",
            schedule=_SCHEDULE,
            randomness=self.randomness,
        )

        return [
            self._null_fit(trait, state, approximation.factors, h2)
            for trait, (state, approximation), h2 in zip(traits, fits, self._heritabilities(traits), strict=True)
        ]

    def _heritabilities(self, traits: Sequence[_PooledTrait]) -> list[Interval]:
        """Estimate h2 by REML with the markers' GRM, since the variational fit gives it no interval."""
        training, scale, joined = self._training, self.markers.scale, self.pool.joined
        root_weights = np.ones(joined.samples.size) if joined.weights is None else traits[0].covariates.root_weights
        basis = weighted_basis(joined.design.matrix, root_weights)
        residuals = (trait.in_pool(replace(trait.cohort, binary=False).fits()[0].residuals) for trait in traits)
        mean_diagonal = float(np.mean(self.variance * scale))
        spectra = estimate_spectra(
            TiledGrm(training.genotypes, scale),
            [NullModel(root_weights, basis, of_trait) for of_trait in residuals],
            mean_diagonal,
            self.randomness,
            n_probes=PROBES,
            trace=float(np.mean(training.design.squares * scale)),
        )
        pairs = zip(traits, spectra, strict=True)
        return [trait.heritability(spectrum.heritability(mean_diagonal)) for trait, spectrum in pairs]

    def _null_fit(self, trait: _PooledTrait, whole: GenotypeMeans, factors: Factors, h2: Interval) -> NullFit | None:
        """Refit one trait without each LOCO group. Variants in no group are tested against the whole fit."""
        groups, name = self.markers.groups, trait.cohort.names[0]
        assert groups is not None
        if whole.has_diverged() or (loco := refit_without_groups(whole, factors, groups, self.threads, name)) is None:
            return None
        fits = {
            group: trait.logistic_fit(state, self.relatives)
            if isinstance(state, LiabilityMeans)
            else trait.linear_fit(state, response, self.relatives)
            for group, (state, response) in loco.items()
        }
        return NullFit(NullEstimates(h2, np.nan), fits, None if trait.cohort.binary else fits[NO_GROUP].residuals)


def fit_whole_genome(
    pool: Pool, relatedness: Relatedness, relatives: Relatives, randomness: SampleRandomness, threads: int
) -> list[dict[int, NullFit]]:
    """Give the null fits of each of the pool's cohorts, by the numbers of the traits whose fits converged."""
    assert relatedness.markers is not None
    fitter = _Fitter(pool, relatedness.markers, relatedness.marker_variances, relatives, randomness, threads)
    batches = spans(len(pool.joined.names), _TRAITS_TOGETHER)
    fits = (fit for batch in batches for fit in relatedness.once(f"null{batch.start}", partial(fitter.fit, batch)))
    return [{k: fit for k, fit in enumerate(islice(fits, len(cohort.names))) if fit} for cohort in pool.cohorts]
