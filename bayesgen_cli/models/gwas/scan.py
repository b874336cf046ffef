"""A pass over the variants that tests each against some traits.

The pass is divided into units of work, which shards can share. A unit is a set of variants that have one null model:
a LOCO group (usually a chromosome), or a part of one.

A *LOCO group* is left out of the GRM when its variants are tested, and a *null model* is a trait's fit without the
tested variant. Finished tests wait in the *spool*, a store of arrays, until they are tabulated. If a trait's residuals
are not normal, its `PermutationNull` shrinks the larger statistics to what a saddlepoint approximation supports.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.execution.spool import Spool, SpooledArray
from bayesgen_cli.execution.stages import Cost, Stages
from bayesgen_cli.linalg.genotype_block import GenotypeBlock, packed_block_size
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.nonnormal.permutation_null import CORRECTED_BEYOND_Z, PermutationNull
from bayesgen_cli.lmm.nonnormal.proxies import restore_proxies
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.haplotypes import fragment_tests
from bayesgen_cli.models.gwas.settings import UNIT_NAME
from bayesgen_kernels.arrays import Floats, Ints

Outcome = TypeVar("Outcome")

BETA, SE, Z, EXTRA = range(4)
"""The rows of a trait's tests. `Z` is a t in a linear model, whose degrees of freedom are then in `EXTRA`. In logistic
regression `EXTRA` says which kind of fit was made."""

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


class _SpooledUnit(NamedTuple):
    """A unit's variants, and the places of its `counts` and `tests` in the spool."""

    variants: Ints
    counts: SpooledArray
    tests: SpooledArray


class VariantTests(NamedTuple):
    """One trait's tests of all the variants of a scan."""

    called: Floats
    """Each variant's number of samples with a call."""
    mean: Floats
    """Each variant's mean allele count."""
    carriers: Floats
    """Each variant's number of carriers of the minor allele."""
    tests: Floats
    """The rows `BETA`, `SE`, `Z` and `EXTRA`, by variants."""


@dataclass(frozen=True)
class TraitScan:
    """All that a scan found for one trait."""

    scan: "Scan"
    read: Callable[[], VariantTests]
    """Reads the variants' tests from the spool."""
    maxima: Floats
    """Each permutation's largest statistic."""
    fragments: list[pl.DataFrame]
    """The joint tests of each fragment's haplotypes."""
    saddlepoint: bool
    """Whether the tests follow the residuals' own distribution."""


@dataclass(frozen=True)
class Scan:
    """The variants to test in a cohort's samples, and what to compute beside each one's test."""

    genotypes: Genotypes
    spool: Spool
    threads: int
    randomness: SampleRandomness
    min_carriers: int
    ranks: bool = False
    """Whether the traits are ranks, whose statistics are z-scores and not t."""
    permutations: int = 0
    fragments: pl.Series | None = None
    """Each marker's fragment, if the markers are haplotypes."""

    def plan(self, model: ScanModel, groups: Ints) -> Stages[dict[int, TraitScan]]:
        """Plan the tests of the model's traits, where `groups` has each variant's LOCO group.

        The value is each trait's scan. Combining raises `NullFitError` if the model failed for some group.
        """
        units = self._units(model, groups)
        run_units = partial(self._run_units, groups, units)
        stages = Stages(UNIT_NAME, len(units), partial(run_units, model), partial(self._combine, model, units))

        def estimator(budget_seconds: float) -> Cost:
            # Units are timed one by one, and those of a single group must not each pay for its model.
            shared = model if np.ptp(groups) else replace(model, for_group=cache(model.for_group))
            return replace(stages, run_units=partial(run_units, shared)).estimate(budget_seconds, self.threads)

        return replace(stages, estimator=estimator)

    def _block_size(self, packed: bool) -> int:
        """Choose the number of variants that are tested together, for packed or unpacked genotypes."""
        unpacked = int(np.clip(_UNPACKED_CELLS // self.genotypes.n_samples, 32, 1024))
        return packed_block_size(self.genotypes) if packed else unpacked

    def _units(self, model: ScanModel, groups: Ints) -> list[Ints]:
        """List each unit's variants. They do not depend on the threads or the shards, so neither does any rounding."""
        max_size = model.unit_size or groups.size
        if self.fragments is not None:
            max_size = groups.size
        elif not np.ptp(groups):
            max_size = _PERMUTED_TOGETHER if self.permutations else self._block_size(model.packed)
        members = (np.flatnonzero(groups == group) for group in np.unique(groups))
        return [index[span] for index in members for span in spans(index.size, max_size)]

    def _run_units(
        self, groups: Ints, units: Sequence[Ints], model: ScanModel, numbers: Sequence[int]
    ) -> Iterator[UnitTests | FailedUnit]:
        """Run several units at once if memory allows, and share the remaining threads among their blocks."""
        one_group = not np.ptp(groups)
        max_concurrent = self.threads if one_group else model.max_concurrent or self.threads
        concurrent = max(1, min(self.threads, len(numbers), max_concurrent))
        threads = min(self.threads, (2 * self.threads - 1) // concurrent)

        def fit(group: int) -> GroupModel | FailedUnit:
            try:
                return model.for_group(group)
            except InputError as error:
                return FailedUnit(str(error))

        def run(index: Ints) -> UnitTests | FailedUnit:
            fitted = shared or fit(int(groups[index[0]]))
            return fitted if isinstance(fitted, FailedUnit) else self._test_unit(model, fitted, index, threads)

        with threadpool_limits(1):
            shared = fit(int(groups[0])) if one_group and numbers else None
            yield from map_in_order(run, (units[number] for number in numbers), concurrent)

    def _over_blocks(
        self, work: Callable[[GenotypeBlock], Outcome], index: Ints, packed: bool, threads: int
    ) -> Iterator[Outcome]:
        """Apply `work` to the variants in `index`, block by block on several threads, and yield each outcome."""
        blocks = [index[span] for span in spans(index.size, self._block_size(packed))]
        return map_in_order(lambda block: work(GenotypeBlock(self.genotypes, block)), blocks, min(threads, len(blocks)))

    def _test_unit(self, model: ScanModel, fitted: GroupModel, index: Ints, threads: int) -> UnitTests:
        """Test the variants in `index`, which share one null model, with any permutations and fragment tests."""

        def test(block: GenotypeBlock) -> tuple[Floats, Floats]:
            tests = fitted.test(block)
            for trait, of_trait in zip(model.traits, tests, strict=True):
                if (null := model.permutation_nulls.get(trait)) is not None:
                    _correct_statistics(of_trait, block, null, self.ranks)
            return np.array([block.called, block.mean, block.carriers], np.float64), tests

        by_field = zip(*self._over_blocks(test, index, model.packed, threads), strict=True)
        counts, tests = (np.concatenate(blocks, axis=-1) if len(blocks) > 1 else blocks[0] for blocks in by_field)
        maxima, fragments = [], []
        for trait in model.traits if self.permutations or self.fragments is not None else ():
            score_model, null = fitted.score_model(trait), model.permutation_nulls.get(trait)
            maxima.append(self._permuted_maxima(score_model, null, index, threads))
            if self.fragments is not None:
                fragments.append(fragment_tests(score_model, self.genotypes, self.fragments, index, self.ranks, null))
        return UnitTests(counts, tests, maxima, fragments)

    def _permuted_maxima(self, model: ScoreModel, null: PermutationNull | None, index: Ints, threads: int) -> Floats:
        """Give each permutation's largest statistic among those variants at `index` that have enough carriers."""

        def of_block(largest: permutation.LargestStatistics, block: GenotypeBlock) -> Floats:
            tested = np.flatnonzero(block.carriers >= self.min_carriers)
            return largest(block.centred()[tested], block.stored.take(tested))

        maxima = np.zeros(self.permutations)
        for numbers in permutation.batches(self.permutations, self.genotypes.n_samples):
            largest = permutation.largest_statistics(model, null, self.randomness, numbers)
            of_batch = maxima[numbers.start : numbers.stop]
            for of_block_maxima in self._over_blocks(partial(of_block, largest), index, False, threads):
                np.maximum(of_batch, of_block_maxima, out=of_batch)
        return maxima

    def _combine(
        self, model: ScanModel, units: Sequence[Ints], outcomes: Iterator[UnitTests | FailedUnit]
    ) -> dict[int, TraitScan]:
        """Move each unit's tests to the spool as it arrives, and give one scan for each trait."""
        spooled: list[_SpooledUnit] = []
        fragments: list[list[pl.DataFrame]] = []
        maxima = np.zeros((len(model.traits), self.permutations))
        n_done = 0
        with progress("Tests") as update:
            for index, unit in zip(units, outcomes, strict=True):
                if isinstance(unit, FailedUnit):
                    raise NullFitError(unit.message)
                spooled.append(_SpooledUnit(index, self.spool.save(unit.counts), self.spool.save(unit.tests)))
                if self.permutations:
                    np.maximum(maxima, unit.maxima, out=maxima)
                fragments += [unit.fragments] if unit.fragments else []
                n_done += index.size
                update(n_done, self.genotypes.n_variants)
        scans = {}
        for k, trait in enumerate(model.traits):
            saddlepoint = model.permutation_nulls.get(trait) is not None
            read = partial(self._read_tests, spooled, k, saddlepoint)
            scans[trait] = TraitScan(self, read, maxima[k], [of_unit[k] for of_unit in fragments], saddlepoint)
        return scans

    def _read_tests(self, units: Sequence[_SpooledUnit], row: int, saddlepoint: bool) -> VariantTests:
        """Assemble the tests of the trait in this `row` of the units, in the order of the variants."""
        counts = np.empty((3, self.genotypes.n_variants))
        tests = np.empty((4, self.genotypes.n_variants))
        for index, spooled_counts, spooled_tests in units:
            consecutive = index[-1] - index[0] < index.size
            place = slice(index[0], index[-1] + 1) if consecutive else index
            counts[:, place] = spooled_counts.read()
            tests[:, place] = spooled_tests[row].read()
        called, mean, carriers = counts
        if saddlepoint:
            with threadpool_limits(1):
                _finish_corrections(tests, self.genotypes, mean)
        return VariantTests(called, mean, carriers, tests)


def _correct_statistics(tests: Floats, block: GenotypeBlock, null: PermutationNull, ranks: bool) -> None:
    """Shrink a trait's statistics in place by the saddlepoint. `BETA` and `SE` stay the model's own for now."""
    if not ranks:
        tests[Z] = null.corrected_t(block.stored, tests[Z], tests[EXTRA])
    elif (extreme := np.flatnonzero(np.abs(tests[Z]) > CORRECTED_BEYOND_Z)).size:
        z = tests[Z, extreme]
        tests[Z, extreme] = np.copysign(null.corrected_z(block.stored.take(extreme), z, np.abs(z)), z)


def _finish_corrections(tests: Floats, genotypes: Genotypes, mean: Floats) -> None:
    """Finish the saddlepoint's correction of a whole scan's `tests`, in place.

    No statistic is left below what LD with a very strong association explains. Each `SE` is then widened until `BETA`
    over it is the corrected statistic.
    """
    nominal = tests[BETA] / tests[SE]
    tests[Z] = restore_proxies(genotypes, mean, nominal, tests[Z])
    shrunk = np.abs(tests[Z]) < np.abs(nominal) * (1 - 1e-9)
    tests[SE, shrunk] = tests[BETA, shrunk] / tests[Z, shrunk]
