"""Planning one cohort's analysis: its PCs, null fits and scans, and the simpler scans that the QQ plot compares.

A cohort is a set of traits that have the same samples and covariates.

A *scan* tests every variant against some traits, and a *null fit* is a trait's model without any variant. Under LOCO, a
variant is tested with a GRM that leaves out its *group*, usually its chromosome. The exact solver forms the GRM, and
the iterative one only multiplies by it. A plan (`Stages`) is work that has not yet run, which shards can share, and
`then` adds a step to its result. `relatedness.once` computes a value once for all the shards.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Preparation, Stages, joined
from bayesgen_cli.linalg.genotype_operator import precision_for
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_cli.lmm.ancestry import ancestry_pcs, leading_pcs
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.pcgc import h2_liability
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData, matrix_fits
from bayesgen_cli.models.gwas.glm_tests import glm_scan_model
from bayesgen_cli.models.gwas.mixed import MixedModelFitter
from bayesgen_cli.models.gwas.null_fit import MAX_CALIBRATION_ERROR, NullEstimates, NullFit, scan_model
from bayesgen_cli.models.gwas.relatedness import MatrixCache, Relatedness
from bayesgen_cli.models.gwas.scan import NullFitError, Scan, TraitScan
from bayesgen_kernels.arrays import Floats

COMPARED_VARIANTS = 20_000
"""The simpler scans test this many evenly spaced variants, which is enough for a QQ curve and its inflation."""
_EXACT_IF_NEEDED_UP_TO = 10_000
"""Up to this many samples, the exact solver takes over from an iterative one whose calibration is poor."""

Scans = dict[int, TraitScan]
"""The scans of some traits, by their numbers in the cohort."""


@dataclass
class TraitFailures:
    """Why traits were not tested. If there are `several`, one may fail while the rest go on."""

    several: bool
    messages: list[str]

    @contextmanager
    def tolerated(self, names: Sequence[str], kind: type[InputError] = InputError) -> Iterator[None]:
        """Record an error of this `kind` as the failure of the named traits, unless it must end the run."""
        try:
            yield
        except kind as error:
            if not self.several or isinstance(error, SettingError):
                raise
            self.messages += [f"the trait {name!r} was not tested: {error}" for name in names]

    def require_any(self, survivors: object) -> None:
        """Raise an error if no trait is left."""
        if not survivors:
            raise InputError(f"no trait could be tested. For one, {self.messages[0]}")


@dataclass(frozen=True)
class CohortResult:
    """Everything that was computed for one cohort. Traits are known by their numbers in it."""

    cohort: Cohort
    scans: Scans = field(default_factory=dict)
    """A trait whose null model failed has none."""
    simpler: Mapping[str, Scans] = field(default_factory=dict)
    """Scans of some variants with fewer corrections: `unadjusted`, and `pcs` if a mixed model had PCs."""
    pcs: Floats | None = None
    estimates: Mapping[int, NullEstimates] = field(default_factory=dict)
    h2_liability: Mapping[int, Interval] = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    """What the run record says of the GRM and the solver."""

    @property
    def n_pcs(self) -> int:
        """The number of PCs among the covariates."""
        return 0 if self.pcs is None else self.pcs.shape[1]


@dataclass(frozen=True)
class CohortPlanner:
    """Does the preparation for each cohort of a run, and plans its scans."""

    data: GwasData
    failures: TraitFailures
    preparation: Preparation
    cache: MatrixCache = field(default_factory=MatrixCache)

    def plan(self, cohort: Cohort, name: str) -> list[Stages[CohortResult]]:
        """Plan a cohort, whose prepared values are saved under `name`.

        If it cannot be prepared, each of its traits is tried alone, so that only those at fault are lost.
        """
        if len(cohort.names) > 1:
            try:
                return [self._plan(cohort, name)]
            except InputError:
                alone = (self.plan(cohort.only([trait]), f"{name}-{trait}") for trait in range(len(cohort.names)))
                return [plan for plans in alone for plan in plans]
        with self.failures.tolerated(cohort.names):
            return [self._plan(cohort, name)]
        return []

    def _plan(self, cohort: Cohort, name: str) -> Stages[CohortResult]:
        """Plan the scan of the traits that share one set of samples.

        The null model is fitted here. Simpler models are also scanned, on a subset of the variants, so that the result
        can show what each correction for population structure does to the inflation.
        """
        data, settings = self.data, self.data.settings
        tested = data.tested.take_samples(cohort.samples)
        randomness = SampleRandomness.of(tested.samples, settings.seed)
        basic = Scan(tested, data.spool, data.threads, randomness, settings.carriers_needed, settings.method == "rank")
        scan = replace(basic, permutations=settings.permutations, fragments=data.fragments)
        if not settings.needs_kinship:
            return self._glm_scan(scan, cohort).then(partial(CohortResult, cohort))

        relatedness = Relatedness(data, cohort, name, self.preparation, self.cache)
        pcs = self._pcs(cohort, relatedness, randomness)
        adjusted = cohort if pcs is None else cohort.with_pcs(pcs)
        liabilities = self._h2_liability(adjusted, relatedness, randomness)
        record: dict[str, Any] = {
            "solver": relatedness.solver,
            "kinship_variants": None if relatedness.markers is None else relatedness.markers.n_variants,
            "parts_left_out": np.setdiff1d(relatedness.groups, NO_GROUP).size,
        }
        simpler = {"unadjusted": cohort}
        estimates: dict[int, NullEstimates] = {}
        if settings.method != "lmm":
            main = [self._glm_scan(scan, adjusted)]
        elif (mixed := self._mixed_scans(scan, adjusted, relatedness)) is not None:
            main, estimates = mixed
            simpler |= {} if pcs is None else {"pcs": adjusted}
            record["calibration_error"] = max((fit.calibration_error for fit in estimates.values()), default=0.0)
        else:
            log.info("Relatedness is too uneven for the iterative solver, so the exact one takes over.")
            return replace(self, data=replace(data, settings=replace(settings, solver="exact")))._plan(cohort, name)

        def collect(scanned: list[Scans]) -> CohortResult:
            scans = {trait: of_trait for batch in scanned[: len(main)] for trait, of_trait in batch.items()}
            compared = dict(zip(simpler, scanned[len(main) :], strict=True))
            return CohortResult(cohort, scans, compared, pcs, estimates, liabilities, record)

        thinned = replace(basic, genotypes=tested.take_variants(evenly_spaced(tested.variants, COMPARED_VARIANTS)))
        return joined([*main, *(self._glm_scan(thinned, simpler_cohort) for simpler_cohort in simpler.values())]).then(
            collect
        )

    def _glm_scan(self, scan: Scan, cohort: Cohort) -> Stages[Scans]:
        """Plan a scan by linear or logistic regression, without a GRM."""
        return scan.plan(glm_scan_model(cohort, self.data.settings), np.full(scan.genotypes.n_variants, NO_GROUP))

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

    def _mixed_scans(
        self, scan: Scan, cohort: Cohort, relatedness: Relatedness
    ) -> tuple[list[Stages[Scans]], dict[int, NullEstimates]] | None:
        """Fit the null mixed models, and give their scans and estimates, or None if the exact solver should."""
        settings, tested, n = self.data.settings, scan.genotypes, cohort.samples.size
        # If the tested variants are themselves in the GRM, unscaled, a small group can be left out of it by a shortcut.
        all_in_grm = settings.kinship_scale == "centred" and not settings.kinship_variants and scan.fragments is None
        ids = tested.variants["variant"] if all_in_grm else None
        fitter = MixedModelFitter(cohort, relatedness, scan.randomness, precision_for(n**2 * tested.n_variants), ids)
        may_switch = settings.solver == "auto" and n <= _EXACT_IF_NEEDED_UP_TO and matrix_fits(n)
        # A failure under a solver that is then abandoned does not count.
        failures = replace(self.failures, messages=[])
        plans = []
        estimates: dict[int, NullEstimates] = {}
        if relatedness.dense:
            for traits in fitter.exact_batches:
                names = [cohort.names[trait] for trait in traits]
                with failures.tolerated(names):
                    model, batch_estimates = fitter.fit_exactly(traits)
                    estimates |= dict(zip(traits, batch_estimates, strict=True))
                    plans.append(self._tolerating_failure(scan.plan(model, relatedness.groups), names))
        else:
            fits: dict[int, NullFit] = {}
            for trait, name in enumerate(cohort.names):
                with failures.tolerated([name]):
                    fits[trait] = fitter.fit_iteratively(trait)
                    if may_switch and fits[trait].estimates.calibration_error > MAX_CALIBRATION_ERROR:
                        return None
            estimates = {trait: fit.estimates for trait, fit in fits.items()}
            plans = [scan.plan(scan_model(cohort, fits, fitter.axes), relatedness.groups)] if fits else []
        self.failures.messages += failures.messages
        return plans, estimates

    def _tolerating_failure(self, stages: Stages[Scans], names: Sequence[str]) -> Stages[Scans]:
        """Let a null model that fails for one LOCO group lose its own traits only."""

        def combine(outcomes: Iterator[Any]) -> Scans:
            with self.failures.tolerated(names, NullFitError):
                return stages.combine(outcomes)
            return {}

        return replace(stages, combine=combine)
