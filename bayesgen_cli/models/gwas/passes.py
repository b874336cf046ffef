"""The second step: planning the tests of some genotypes against null models that have been fitted.

A *cohort* is a set of traits with the same samples and covariates. Its samples are joined to the tested ones by ID.
Cohorts whose models hold no GRM share one *pass*, so that each variant is read once. A plan (`Stages`) is work that has
not yet run, which shards can share, and `then` adds a step to its result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesgen_cli.execution.stages import Stages, joined
from bayesgen_cli.linalg.genotype_operator import precision_for
from bayesgen_cli.linalg.reproducible import SampleRandomness, evenly_spaced
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.models.gwas.cohort import Cohort, ScanData, TraitFailures
from bayesgen_cli.models.gwas.exact import ExactTests
from bayesgen_cli.models.gwas.fewer_samples import PresentSamples
from bayesgen_cli.models.gwas.fitted import FittedCohort
from bayesgen_cli.models.gwas.glm_tests import glm_scan_model
from bayesgen_cli.models.gwas.null_fit import NullEstimates, scan_model
from bayesgen_cli.models.gwas.scan import Member, NullFitError, Pass, Scan, ScanModel, Scans
from bayesgen_kernels.arrays import Ints

COMPARED_VARIANTS = 20_000
"""The simpler scans test this many evenly spaced variants, which is enough for a QQ curve and its inflation."""
_MAIN = "main"


@dataclass(frozen=True)
class CohortResult:
    """Everything that was computed for one cohort. Traits are known by their numbers in it."""

    fitted: FittedCohort
    cohort: Cohort
    """The traits in the samples that were tested, with every covariate."""
    scans: Scans = field(default_factory=dict)
    """A trait whose null model failed has none."""
    simpler: Mapping[str, Scans] = field(default_factory=dict)
    """Scans of some variants with fewer corrections: `unadjusted`, and `pcs` if a mixed model had PCs."""

    @property
    def estimates(self) -> dict[int, NullEstimates]:
        return {trait: fit.estimates for trait, fit in (self.fitted.fits or {}).items()}

    @property
    def record(self) -> Mapping[str, Any]:
        return self.fitted.record


class _Planned(NamedTuple):
    """A scan of one of the run's cohorts, which is the main one or the simpler one called `role`."""

    number: int
    role: str
    member: Member
    groups: Ints
    names: Sequence[str]


@dataclass(frozen=True)
class PassPlanner:
    """Plans the scans of `data.tested`. `rows` has each fitted sample's row there, or -1, if the two files differ."""

    data: ScanData
    failures: TraitFailures
    rows: Ints | None = None
    compares: bool = True
    """Whether simpler models are scanned too, to show what each correction for structure does to the inflation."""

    def plan(self, cohorts: Sequence[FittedCohort]) -> Stages[list[CohortResult]]:
        """Plan every scan, and give a result for each cohort that has a trait to test."""
        results: list[CohortResult] = []
        planned: list[_Planned] = []
        for fitted in cohorts:
            with self.failures.tolerated([fitted.cohort.names[trait] for trait in fitted.traits]):
                result, of_cohort = self._plan_cohort(fitted, len(results))
                results.append(result)
                planned += of_cohort
        self.failures.require_any(planned)
        batches: list[list[_Planned]] = []
        for scan in sorted(planned, key=lambda scan: scan.role != _MAIN):
            batch = next((batch for batch in batches if _share_a_pass(batch[0], scan)), None)
            if batch is None:
                batches.append(batch := [])
            batch.append(scan)
        return joined([self._pass(batch) for batch in batches]).then(partial(_collect, results, batches))

    def _present(self, cohort: Cohort) -> tuple[Ints | None, Ints]:
        """List the cohort's samples that are tested, or give None if all are in order, and give their tested rows."""
        if self.rows is None:
            return None, cohort.samples
        rows = self.rows[cohort.samples]
        # The tested file's own order is the quickest to read.
        present = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
        return None if np.array_equal(present, np.arange(rows.size)) else present, rows[present]

    def _plan_cohort(self, fitted: FittedCohort, number: int) -> tuple[CohortResult, list[_Planned]]:
        """Make the models of one cohort's scans."""
        data, settings, tested = self.data, self.data.settings, self.data.tested
        present, rows = self._present(fitted.cohort)
        whole = fitted.adjusted
        cohort = whole if present is None else whole.among(present, tested.name)
        randomness = SampleRandomness.of(tested.samples[rows], settings.seed)
        basic = Scan(
            tested,
            rows,
            data.spool,
            randomness,
            settings.carriers_needed,
            settings.method == "rank",
            limits=data.limits,
        )
        scan = replace(basic, permutations=settings.permutations, fragments=data.fragments)
        groups = fitted.loco.groups_of(tested.variants)
        planned = [
            _Planned(number, _MAIN, Member(scan, model), groups, [cohort.names[trait] for trait in model.traits])
            for model in self._models(fitted, whole, cohort, present)
        ]
        if self.compares and settings.needs_kinship:
            simpler = {"unadjusted": fitted.cohort if present is None else fitted.cohort.among(present, tested.name)}
            simpler |= {"pcs": cohort} if fitted.pcs is not None and fitted.fits is not None else {}
            thinned = replace(basic, source=tested.take_variants(evenly_spaced(tested.variants, COMPARED_VARIANTS)))
            no_groups = np.full(thinned.source.n_variants, NO_GROUP)
            planned += [
                _Planned(number, role, Member(thinned, glm_scan_model(simple, settings, tested.dosages)), no_groups, ())
                for role, simple in simpler.items()
            ]
        return CohortResult(fitted, cohort), planned

    def _models(self, fitted: FittedCohort, whole: Cohort, cohort: Cohort, present: Ints | None) -> list[ScanModel]:
        """Make the main scan's models. `whole` has all the fitted samples, and `cohort` the `present` ones."""
        tested, fits, axes, grms = self.data.tested, fitted.fits, fitted.axes, fitted.grms
        if fits is None:
            return [glm_scan_model(cohort, self.data.settings, tested.dosages)]
        if grms is None:
            among = None if present is None else PresentSamples(present, cohort, fitted.relatives)
            return [scan_model(whole, fits, axes, tested.dosages, among)]
        if present is not None:
            fits = {trait: fit.among(present) for trait, fit in fits.items()}
            axes, grms = axes and replace(axes, pcs=axes.pcs[present]), grms.among(present)
        precision = precision_for(cohort.samples.size**2 * tested.n_variants)
        # With --pcs 0 the model is GEMMA's, with nothing added.
        corrects, n_groups = self.data.settings.pcs != 0, fitted.loco.groups.size - 1
        tests = ExactTests(cohort, grms, precision, tested.variants["variant"], n_groups, corrects)
        return tests.scan_models(fits, axes)

    def _pass(self, batch: Sequence[_Planned]) -> Stages[list[Scans]]:
        """Plan one pass. A null model that fails for one LOCO group loses its own traits only."""
        stages = Pass([scan.member for scan in batch], batch[0].groups, self.data.threads).plan()

        def combine(outcomes: Iterator[Any]) -> list[Scans]:
            with self.failures.tolerated([name for scan in batch for name in scan.names], NullFitError):
                return stages.combine(outcomes)
            return [{} for _ in batch]

        return replace(stages, combine=combine)


def _share_a_pass(first: _Planned, second: _Planned) -> bool:
    """Tell whether two scans read the same variants in the same units, and their models can be held together."""
    return (
        (first.role == _MAIN) == (second.role == _MAIN)
        and all(scan.member.model.max_concurrent is None for scan in (first, second))
        and np.array_equal(first.groups, second.groups)
    )


def _collect(
    results: Sequence[CohortResult], batches: Sequence[Sequence[_Planned]], scanned: Sequence[Sequence[Scans]]
) -> list[CohortResult]:
    """Give each cohort its scans."""
    by_role: list[dict[str, Scans]] = [{_MAIN: {}} for _ in results]
    for batch, of_batch in zip(batches, scanned, strict=True):
        for planned, scans in zip(batch, of_batch, strict=True):
            by_role[planned.number].setdefault(planned.role, {}).update(scans)
    return [
        replace(result, scans=roles.pop(_MAIN), simpler=roles) for result, roles in zip(results, by_role, strict=True)
    ]
