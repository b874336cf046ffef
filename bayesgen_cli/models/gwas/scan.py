"""A pass over the variants that tests each against some traits.

The pass is divided into units of work, which shards can share. A unit is a set of variants that have one null model:
a LOCO group (usually a chromosome), or a part of one. The *members* of a pass are scans of the same variants, each in
its own samples, and every block of genotypes is read once for all of them.

A *LOCO group* is left out of the GRM when its variants are tested, and a *null model* is a trait's fit without the
tested variant. Finished tests wait in the *spool*, a store of arrays, until they are tabulated. If a trait's residuals
are not normal, its `PermutationNull` shrinks the larger statistics to what a saddlepoint approximation supports.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.filters import NO_FILTERS, Filters, failing_variants
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.execution.spool import Spool
from bayesgen_cli.execution.stages import Cost, Stages
from bayesgen_cli.linalg.genotype_block import GenotypeBlock, packed_block_size
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.nonnormal.permutation_null import CORRECTED_BEYOND_Z, PermutationNull
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.haplotypes import fragment_tests
from bayesgen_cli.models.gwas.settings import UNIT_NAME
from bayesgen_cli.models.gwas.spooled_tests import EXTRA, SpooledTests, VariantTests, Z
from bayesgen_kernels.arrays import Bytes, Floats, Ints
from bayesgen_kernels.genotypes.rows import select_samples

Outcome = TypeVar("Outcome")

BlockTest = Callable[[GenotypeBlock], Floats]
"""A function that tests a block of variants. It gives traits by those rows by variants, with NaN for no test."""

_UNPACKED_CELLS = 1 << 21
"""A block that is unpacked to floats has about this many genotypes."""
_PERMUTED_TOGETHER = 1 << 14
"""With permutations a unit has this many variants, since each unit draws the permutations afresh."""


class NullFitError(InputError):
    """The null model of some traits could not be fitted with one of the LOCO groups left out."""


@dataclass(frozen=True)
class GroupModel:
    """What is needed to test some traits against the variants of one LOCO group."""

    test: BlockTest
    score_model: Callable[[int], ScoreModel]
    """Gives the null model of one of those traits, for permutations and haplotype tests."""


@dataclass(frozen=True)
class ScanModel:
    """The null model of some of a cohort's traits, fitted as far as all LOCO groups have it in common."""

    traits: Sequence[int]
    for_group: Callable[[int], GroupModel]
    """Completes the fit with one group left out."""
    permutation_nulls: Mapping[int, PermutationNull | None] = field(default_factory=dict)
    """For each trait whose residuals are not normal, the distribution that corrects its linear tests."""
    max_concurrent: int | None = None
    """How many groups' models may be held at once, if memory limits that."""
    unit_size: int | None = None
    """A number of variants whose tests cost far more than `for_group`. None keeps each group in one unit."""
    packed: bool = False
    """Whether the tests take large blocks without unpacking them."""


class UnitTests(NamedTuple):
    """The outcome of one unit. The fields are as in `VariantTests` and `TraitScan`, with an item for each trait."""

    counts: Floats
    """The rows `called`, `mean` and `carriers`, by variants. All the traits share these."""
    tests: Floats
    maxima: list[Floats]
    fragments: list[pl.DataFrame]


class FailedUnit(NamedTuple):
    """The saved outcome of a unit whose null model failed, so that a merge fails as the whole run would."""

    message: str


@dataclass(frozen=True)
class TraitScan:
    """All that a scan found for one trait."""

    scan: "Scan"
    pieces: Callable[[], Iterator[VariantTests]]
    """Reads the variants' tests from the spool, in their order."""
    maxima: Floats
    """Each permutation's largest statistic."""
    fragments: list[pl.DataFrame]
    """The joint tests of each fragment's haplotypes."""
    saddlepoint: bool
    """Whether the tests follow the residuals' own distribution."""


Scans = dict[int, TraitScan]
"""The scans of some traits, by their numbers in the cohort."""


@dataclass(frozen=True)
class Scan:
    """The variants to test in a cohort's samples, and what to compute beside each one's test."""

    source: Genotypes
    samples: Ints
    """The rows of the cohort's samples in `source`."""
    spool: Spool
    randomness: SampleRandomness
    min_carriers: int
    ranks: bool = False
    """Whether the traits are ranks, whose statistics are z-scores and not t."""
    permutations: int = 0
    fragments: pl.Series | None = None
    """Each marker's fragment, if the markers are haplotypes."""
    limits: Filters = NO_FILTERS
    """A variant that fails the kth of these limits, in all of `source`, has no test and -k as its `carriers`."""

    @property
    def limit_reasons(self) -> list[str]:
        """The reason for dropping a variant that fails each of the `limits`."""
        return list(failing_variants(np.empty(0), np.empty(0), self.limits))

    @cached_property
    def genotypes(self) -> Genotypes:
        return self.source.take_samples(self.samples)

    def block(self, index: Ints, rows: Bytes) -> GenotypeBlock:
        """Take the cohort's samples from the `rows` of `source` at `index`."""
        if self.genotypes is not self.source:
            rows = select_samples(rows, self.source.dosages, self.samples)
        return GenotypeBlock(self.genotypes, index, rows=rows)


class Member(NamedTuple):
    """One of the scans of a pass, with its null model."""

    scan: Scan
    model: ScanModel


@dataclass(frozen=True)
class Pass:
    """Scans of the same variants, where `groups` has each variant's LOCO group."""

    members: Sequence[Member]
    groups: Ints
    threads: int

    def plan(self) -> Stages[list[Scans]]:
        """Plan each member's tests. Combining raises `NullFitError` if a model failed for some group."""
        units = self._units()
        stages = Stages(UNIT_NAME, len(units), partial(self._run_units, units), partial(self._combine, units))

        def estimator(budget_seconds: float) -> Cost:
            # Units are timed one by one, and those of a single group must not each pay for its model.
            cached = [Member(scan, replace(model, for_group=cache(model.for_group))) for scan, model in self.members]
            shared = self if np.ptp(self.groups) else replace(self, members=cached)
            return replace(stages, run_units=partial(shared._run_units, units)).estimate(budget_seconds, self.threads)

        return replace(stages, estimator=estimator)

    @property
    def _packed(self) -> bool:
        return all(model.packed for _, model in self.members)

    def _block_size(self, packed: bool) -> int:
        """Choose the number of variants that are tested together, for packed or unpacked genotypes."""
        genotypes = self.members[0].scan.genotypes
        unpacked = int(np.clip(_UNPACKED_CELLS // genotypes.n_samples, 32, 1024))
        return packed_block_size(self.members[0].scan.source) if packed else unpacked

    def _units(self) -> list[Ints]:
        """List each unit's variants. They do not depend on the threads or the shards, so neither does any rounding."""
        (scan, model), groups = self.members[0], self.groups
        max_size = model.unit_size or groups.size
        if scan.fragments is not None:
            max_size = groups.size
        elif not np.ptp(groups):
            max_size = _PERMUTED_TOGETHER if scan.permutations else self._block_size(self._packed)
        members = (np.flatnonzero(groups == group) for group in np.unique(groups))
        return [index[span] for index in members for span in spans(index.size, max_size)]

    def _run_units(self, units: Sequence[Ints], numbers: Sequence[int]) -> Iterator[list[UnitTests] | FailedUnit]:
        """Run several units at once if memory allows, and share the remaining threads among their blocks."""
        one_group = not np.ptp(self.groups)
        max_concurrent = self.threads if one_group else self.members[0].model.max_concurrent or self.threads
        concurrent = max(1, min(self.threads, len(numbers), max_concurrent))
        threads = min(self.threads, (2 * self.threads - 1) // concurrent)

        def fit(group: int) -> list[GroupModel] | FailedUnit:
            try:
                return [model.for_group(group) for _, model in self.members]
            except InputError as error:
                return FailedUnit(str(error))

        def run(index: Ints) -> list[UnitTests] | FailedUnit:
            fitted = shared or fit(int(self.groups[index[0]]))
            return fitted if isinstance(fitted, FailedUnit) else self._test_unit(fitted, index, threads)

        with threadpool_limits(1):
            shared = fit(int(self.groups[0])) if one_group and numbers else None
            yield from map_in_order(run, (units[number] for number in numbers), concurrent)

    def _over_blocks(
        self, work: Callable[[Ints], Outcome], index: Ints, packed: bool, threads: int
    ) -> Iterator[Outcome]:
        """Apply `work` to the variants in `index`, block by block on several threads, and yield each outcome."""
        blocks = [index[span] for span in spans(index.size, self._block_size(packed))]
        return map_in_order(work, blocks, min(threads, len(blocks)))

    def _test_unit(self, fitted: Sequence[GroupModel], index: Ints, threads: int) -> list[UnitTests]:
        """Test the variants in `index`, which share one LOCO group, with any permutations and fragment tests."""

        def test(variants: Ints) -> list[tuple[Floats, Floats]]:
            first = self.members[0].scan
            rows, failed = first.source.read_rows(variants), np.zeros(variants.size, np.int64)
            if first.limit_reasons:
                failed = _failed_limits(GenotypeBlock(first.source, variants, rows=rows), first.limits)
            return [
                _test_block(member, of_group, member.scan.block(variants, rows), failed)
                for member, of_group in zip(self.members, fitted, strict=True)
            ]

        by_member = zip(*self._over_blocks(test, index, self._packed, threads), strict=True)
        outcomes = []
        for (scan, model), of_group, blocks in zip(self.members, fitted, by_member, strict=True):
            counts, tests = (np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
            maxima, fragments = [], []
            for trait in model.traits if scan.permutations or scan.fragments is not None else ():
                scores, null = of_group.score_model(trait), model.permutation_nulls.get(trait)
                maxima.append(self._permuted_maxima(scan, scores, null, index, threads))
                if scan.fragments is not None:
                    fragments.append(fragment_tests(scores, scan.genotypes, scan.fragments, index, scan.ranks, null))
            outcomes.append(UnitTests(counts, tests, maxima, fragments))
        return outcomes

    def _permuted_maxima(
        self, scan: Scan, model: ScoreModel, null: PermutationNull | None, index: Ints, threads: int
    ) -> Floats:
        """Give each permutation's largest statistic among those variants at `index` that have enough carriers."""

        def of_block(largest: permutation.LargestStatistics, variants: Ints) -> Floats:
            block = GenotypeBlock(scan.genotypes, variants)
            tested = np.flatnonzero(block.carriers >= scan.min_carriers)
            return largest(block.centred()[tested], block.stored.take(tested))

        maxima = np.zeros(scan.permutations)
        for numbers in permutation.batches(scan.permutations, scan.samples.size):
            largest = permutation.largest_statistics(model, null, scan.randomness, numbers)
            of_batch = maxima[numbers.start : numbers.stop]
            for of_block_maxima in self._over_blocks(partial(of_block, largest), index, False, threads):
                np.maximum(of_batch, of_block_maxima, out=of_batch)
        return maxima

    def _combine(self, units: Sequence[Ints], outcomes: Iterator[list[UnitTests] | FailedUnit]) -> list[Scans]:
        """Move each unit's tests to the spool as it arrives, and give each member's scans."""
        collectors = [_Collector(*member) for member in self.members]
        n_done = 0
        with progress("Tests") as update:
            for index, outcome in zip(units, outcomes, strict=True):
                if isinstance(outcome, FailedUnit):
                    raise NullFitError(outcome.message)
                for collector, unit in zip(collectors, outcome, strict=True):
                    collector.add(index, unit)
                n_done += index.size
                update(n_done, self.groups.size)
        return [collector.scans() for collector in collectors]


class _Collector:
    """Gathers the units of one member of a pass."""

    def __init__(self, scan: Scan, model: ScanModel) -> None:
        self._scan, self._model = scan, model
        self._tests = SpooledTests(scan.spool, scan.genotypes)
        self._fragments: list[list[pl.DataFrame]] = []
        self._maxima = np.zeros((len(model.traits), scan.permutations))

    def add(self, index: Ints, unit: UnitTests) -> None:
        """Take the outcome for the variants at `index`."""
        self._tests.add(index, unit.counts, unit.tests)
        if self._scan.permutations:
            np.maximum(self._maxima, unit.maxima, out=self._maxima)
        self._fragments += [unit.fragments] if unit.fragments else []

    def scans(self) -> Scans:
        """Give one scan for each trait."""
        scans = {}
        for k, trait in enumerate(self._model.traits):
            saddlepoint = self._model.permutation_nulls.get(trait) is not None
            pieces, fragments = partial(self._tests.pieces, k, saddlepoint), [unit[k] for unit in self._fragments]
            scans[trait] = TraitScan(self._scan, pieces, self._maxima[k], fragments, saddlepoint)
        return scans


def _failed_limits(block: GenotypeBlock, limits: Filters) -> Ints:
    """Give the number, from 1, of the first limit that each variant fails, or 0."""
    failing = list(failing_variants(block.called / block.n_samples, block.mean, limits).values())
    return np.select(failing, range(1, len(failing) + 1))


def _test_block(member: Member, fitted: GroupModel, block: GenotypeBlock, failed: Ints) -> tuple[Floats, Floats]:
    """Give a block's `counts` and `tests`, as in `UnitTests`, where some variants have `failed` a limit."""
    tests = fitted.test(block)
    tests[:, Z, failed > 0] = np.nan
    for trait, of_trait in zip(member.model.traits, tests, strict=True):
        if (null := member.model.permutation_nulls.get(trait)) is not None:
            _correct_statistics(of_trait, block, null, member.scan.ranks)
    return np.array([block.called, block.mean, np.where(failed, -failed, block.carriers)], np.float64), tests


def _correct_statistics(tests: Floats, block: GenotypeBlock, null: PermutationNull, ranks: bool) -> None:
    """Shrink a trait's statistics in place by the saddlepoint. `BETA` and `SE` stay the model's own for now."""
    if not ranks:
        tests[Z] = null.corrected_t(block.stored, tests[Z], tests[EXTRA])
    elif (extreme := np.flatnonzero(np.abs(tests[Z]) > CORRECTED_BEYOND_Z)).size:
        z = tests[Z, extreme]
        tests[Z, extreme] = np.copysign(null.corrected_z(block.stored.take(extreme), z, np.abs(z)), z)
