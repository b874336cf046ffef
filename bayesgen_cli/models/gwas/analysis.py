"""The first step: fitting a cohort's PCs and null models to the whole genome.

A cohort is a set of traits that have the same samples and covariates, and a *null fit* is a trait's model without any
tested variant. Under LOCO, a variant is tested with a GRM that leaves out its *group*, usually its chromosome. The
exact solver forms the GRM, and the iterative one only multiplies by it. The variational one, in `whole_genome`, has a
mixture prior on the variants' effects in the GRM's place. `relatedness.once` computes a value once for all the shards
of a run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Preparation
from bayesgen_cli.linalg.genotype_operator import precision_for
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.ancestry import ancestry_pcs, leading_pcs
from bayesgen_cli.lmm.pcgc import h2_liability
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData, TraitFailures, first_solver, matrix_fits
from bayesgen_cli.models.gwas.exact import ExactGrms
from bayesgen_cli.models.gwas.fitted import FittedCohort
from bayesgen_cli.models.gwas.mixed import MixedModelFitter
from bayesgen_cli.models.gwas.null_fit import MAX_CALIBRATION_ERROR, NullFit
from bayesgen_cli.models.gwas.relatedness import MatrixCache, Relatedness
from bayesgen_cli.models.gwas.whole_genome.pool import Pool, form_pools
from bayesgen_kernels.arrays import Floats

_EXACT_IF_NEEDED_UP_TO = 10_000
"""Up to this many samples, the exact solver takes over from an iterative one whose calibration is poor."""


@dataclass(frozen=True)
class CohortFitter:
    """Fits the null models of each cohort of a run."""

    data: GwasData
    failures: TraitFailures
    preparation: Preparation
    cache: MatrixCache = field(default_factory=MatrixCache)

    def fit(self, cohorts: Sequence[Cohort]) -> list[FittedCohort]:
        """Fit all the cohorts. Large ones get a whole-genome regression where it suits them."""
        large = [cohort for cohort in cohorts if self._tries_regression(cohort)]
        pools = enumerate(form_pools(large), 1)
        fitted = [each for number, pool in pools for each in self._regress(pool, f"pool{number}")]
        done = {name for each in fitted for name in each.cohort.names}
        for number, cohort in enumerate(cohorts, 1):
            if left := [trait for trait, name in enumerate(cohort.names) if name not in done]:
                fitted += self._fit_or_split(cohort.only(left), f"cohort{number}")
        order = [name for cohort in cohorts for name in cohort.names]
        return sorted(fitted, key=lambda each: order.index(each.cohort.names[0]))

    def _tries_regression(self, cohort: Cohort) -> bool:
        return self.data.settings.needs_kinship and first_solver(cohort.samples.size, self.data) == "variational"

    def _relatedness(self, cohort: Cohort, solver: str, name: str) -> tuple[Relatedness, SampleRandomness]:
        """Choose the variants of a cohort's whole-genome fit, and give the random numbers that are tied to its IDs."""
        randomness = SampleRandomness.of(self.data.genotypes.samples[cohort.samples], self.data.settings.seed)
        return Relatedness(self.data, cohort, solver, name, self.preparation, self.cache), randomness

    def _regress(self, pool: Pool, name: str) -> list[FittedCohort]:
        """Fit a pool by the variational solver. Unless that was asked for, any traits that it cannot fit are left."""
        from bayesgen_cli.models.gwas.whole_genome.cohorts import fit_pool

        try:
            fitted = fit_pool(self.data, pool, *self._relatedness(pool.joined, "variational", name))
        except InputError:
            if self.data.settings.solver == "variational":
                raise
            return []  # The mixed model finds out which trait is at fault.
        for number, each in enumerate(fitted if self.data.settings.pop_prev is not None else []):
            liabilities = self._h2_liability(
                each.adjusted, *self._relatedness(each.cohort, "iterative", f"{name}-{number}")
            )
            fitted[number] = replace(each, h2_liability=liabilities)
        return fitted

    def _fit_or_split(self, cohort: Cohort, name: str) -> list[FittedCohort]:
        """Fit a cohort, whose prepared values are saved under `name`.

        If that fails, each of its traits is tried alone, so that only those at fault are lost.
        """
        if len(cohort.names) > 1:
            try:
                return [self._fit(cohort, name)]
            except InputError:
                alone = (self._fit_or_split(cohort.only([k]), f"{name}-{k}") for k in range(len(cohort.names)))
                return [fitted for of_trait in alone for fitted in of_trait]
        with self.failures.tolerated(cohort.names):
            return [self._fit(cohort, name)]
        return []

    def _fit(self, cohort: Cohort, name: str, exactly: bool = False) -> FittedCohort:
        """Fit the traits that share one set of samples, with a GRM if they need one."""
        settings = self.data.settings
        if not settings.needs_kinship:
            return FittedCohort(cohort)
        exactly = exactly or first_solver(cohort.samples.size, self.data) == "exact"
        relatedness, randomness = self._relatedness(cohort, "exact" if exactly else "iterative", name)
        pcs = self._pcs(cohort, relatedness, randomness)
        adjusted = cohort if pcs is None else cohort.with_pcs(pcs)
        liabilities = self._h2_liability(adjusted, relatedness, randomness)
        fitted = FittedCohort(cohort, pcs, loco=relatedness.loco, h2_liability=liabilities, record=relatedness.record)
        if settings.method != "lmm":
            return fitted
        if (mixed := self._mixed_models(fitted, adjusted, relatedness, randomness)) is not None:
            errors = (fit.estimates.calibration_error for fit in (mixed.fits or {}).values())
            return replace(mixed, record={**mixed.record, "calibration_error": max(errors, default=0.0)})
        log.info("Relatedness is too uneven for the iterative solver, so the exact one takes over.")
        return self._fit(cohort, name, exactly=True)

    def _pcs(self, cohort: Cohort, relatedness: Relatedness, randomness: SampleRandomness) -> Floats | None:
        """Give the PCs that were asked for or, by default in a linear model with LOCO, the ancestry PCs."""
        settings, design = self.data.settings, cohort.design.matrix
        distinct = self.data.duplicates.distinct(cohort.samples)
        if count := settings.pcs:
            return relatedness.once("pcs", lambda: leading_pcs(relatedness.grm, count, design, distinct, randomness))
        # A population with no case would have no finite log odds, so binary traits are left to their random effects.
        if count == 0 or not settings.loco or cohort.binary or cohort.inbred_binary:
            return None
        threads = self.data.threads
        pcs = relatedness.once("pcs", lambda: ancestry_pcs(relatedness.grm, design, distinct, randomness, threads))
        if pcs is not None:
            log.info(f"Added {pcs.shape[1]} principal component(s) of ancestry. --pcs sets their number.")
        return pcs

    def _h2_liability(
        self, cohort: Cohort, relatedness: Relatedness, randomness: SampleRandomness
    ) -> dict[int, Interval]:
        """Estimate the binary traits' heritability of liability by PCGC, if their prevalence was given."""
        if (prevalence := self.data.settings.pop_prev) is None:
            return {}

        def estimate(y: Floats) -> Interval:
            grm = relatedness.grm
            return h2_liability(y, cohort.design.matrix, grm.times, grm.diagonal(), prevalence, randomness)

        binary = {trait: y for trait, y in enumerate(cohort.values) if np.isin(y, (0, 1)).all()}
        return {trait: relatedness.once(f"pcgc{trait}", partial(estimate, y)) for trait, y in binary.items()}

    def _mixed_models(
        self, fitted: FittedCohort, cohort: Cohort, relatedness: Relatedness, randomness: SampleRandomness
    ) -> FittedCohort | None:
        """Add the null mixed models of `cohort`, which has the PCs, or give None if the exact solver should."""
        data, settings, n = self.data, self.data.settings, cohort.samples.size
        fitter = MixedModelFitter(cohort, relatedness, randomness, precision_for(n**2 * data.tested.n_variants))
        may_switch = settings.solver == "auto" and n <= _EXACT_IF_NEEDED_UP_TO and matrix_fits(n)
        # A failure under a solver that is then abandoned does not count.
        failures = replace(self.failures, messages=[])
        fits: dict[int, NullFit] = {}
        if relatedness.dense and not cohort.binary:
            fits = dict(enumerate(fitter.fit_linear_exactly()))
        else:
            for trait, name in enumerate(cohort.names):
                with failures.tolerated([name]):
                    fits[trait] = (fitter.fit_logistic_exactly if relatedness.dense else fitter.fit_iteratively)(trait)
                    if may_switch and fits[trait].estimates.calibration_error > MAX_CALIBRATION_ERROR:
                        return None
        self.failures.messages += failures.messages
        if not relatedness.dense:
            return replace(fitted, fits=fits, axes=fitter.axes)
        # If the tested variants are themselves in the GRM, unscaled, a small group can be left out of it by a shortcut.
        all_in_grm = (
            data.tests_its_own_variants and settings.kinship_scale == "centred" and not settings.kinship_variants
        )
        grms = ExactGrms(
            lambda group: relatedness.dense_grm.without(group).matrix,
            fitter.whole_eigenbasis,
            relatedness.markers if all_in_grm else None,
        )
        return replace(fitted, fits=fits, axes=None if cohort.binary else fitter.exact_axes(), grms=grms)
