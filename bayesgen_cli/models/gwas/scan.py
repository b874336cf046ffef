"""A pass over the variants that tests each against some traits, in units that shards can share."""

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
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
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
from bayesgen_kernels.arrays import Bools, Floats, Ints

Outcome = TypeVar("Outcome")

BETA, SE, Z, EXTRA = range(4)
"""The rows of a trait's tests. `Z` is a t in a linear model, whose degrees of freedom are then in `EXTRA`. In logistic
regression `EXTRA` says which kind of fit was made."""

BlockTest = Callable[[GenotypeBlock], Floats]
"""A function that tests a block of variants. It gives traits by those rows by variants, with NaN for no test."""

_UNPACKED_CELLS = 1 << 21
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
    """One unit's share of each array of `TraitScan`. The last three fields have an item for each trait."""

    called: Ints
    mean: Floats
    carriers: Floats
    tests: Floats
    maxima: list[Floats]
    fragments: list[pl.DataFrame]


class FailedUnit(NamedTuple):
    """The saved outcome of a unit whose null model failed, so that a merge fails as the whole run would."""

    message: str


@dataclass(frozen=True)
class TraitScan:
    """One trait's tests of all the variants of a scan."""

    scan: "Scan"
    called: Ints
    """Each variant's number of samples with a call."""
    mean: Floats
    """Each variant's mean allele count."""
    carriers: Floats
    """Each variant's number of carriers of the minor allele."""
    tests: Floats
    """The rows `BETA`, `SE`, `Z` and `EXTRA`, by variants."""
    maxima: Floats
    """Each permutation's largest statistic."""
    fragments: list[pl.DataFrame]
    """The joint tests of each fragment's haplotypes."""
    saddlepoint: bool
    """Whether the tests follow the residuals' own distribution."""


@dataclass
class Scan:
    """The variants to test in a cohort's samples, and what to compute beside each one's test."""

    genotypes: Genotypes
    threads: int
    randomness: SampleRandomness
    min_carriers: int
    ranks: bool = False
    """Whether the traits are ranks, whose statistics are z-scores and not t."""
    permutations: int = 0
    fragments: pl.Series | None = None
    """Each marker's fragment, if the markers are haplotypes."""

    def __post_init__(self) -> None:
        self._labels = np.ones(self.genotypes.n_variants, bool), self.genotypes.variants.select(VARIANT_COLUMNS)

    def labels(self, chosen: Bools) -> pl.DataFrame:
        """Give the identifying columns of some variants. Traits mostly choose alike, and then share one copy."""
        if not np.array_equal(chosen, self._labels[0]):
            self._labels = chosen, self.genotypes.variants.select(VARIANT_COLUMNS).filter(chosen)
        return self._labels[1]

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
        longest = model.unit_size or groups.size
        if self.fragments is not None:
            longest = groups.size
        elif not np.ptp(groups):
            longest = _PERMUTED_TOGETHER if self.permutations else self._block_size(model.packed)
        members = (np.flatnonzero(groups == group) for group in np.unique(groups))
        return [index[span] for index in members for span in spans(index.size, longest)]

    def _run_units(
        self, groups: Ints, units: Sequence[Ints], model: ScanModel, numbers: Sequence[int]
    ) -> Iterator[UnitTests | FailedUnit]:
        """Run several units at once if memory allows, and share the remaining threads among their blocks."""
        one_group = not np.ptp(groups)
        most = self.threads if one_group else model.max_concurrent or self.threads
        together = max(1, min(self.threads, len(numbers), most))
        threads = min(self.threads, (2 * self.threads - 1) // together)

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
            yield from map_in_order(run, (units[number] for number in numbers), together)

    def _over_blocks(
        self, work: Callable[[GenotypeBlock], Outcome], index: Ints, packed: bool, threads: int
    ) -> Iterator[Outcome]:
        """Apply `work` to the variants in `index`, block by block on several threads, and yield each outcome."""
        blocks = [index[span] for span in spans(index.size, self._block_size(packed))]
        return map_in_order(lambda block: work(GenotypeBlock(self.genotypes, block)), blocks, min(threads, len(blocks)))

    def _test_unit(self, model: ScanModel, fitted: GroupModel, index: Ints, threads: int) -> UnitTests:
        """Test the variants in `index`, which share one null model, with any permutations and fragment tests."""

        def test(block: GenotypeBlock) -> tuple[np.ndarray, ...]:
            tests = fitted.test(block)
            for trait, of_trait in zip(model.traits, tests, strict=True):
                if (null := model.permutation_nulls.get(trait)) is not None:
                    _correct_statistics(of_trait, block, null, self.ranks)
            return block.called, block.mean, block.carriers, tests

        by_field = zip(*self._over_blocks(test, index, model.packed, threads), strict=True)
        called, mean, carriers, tests = (np.concatenate(own, axis=-1) if own[1:] else own[0] for own in by_field)
        maxima, fragments = [], []
        for trait in model.traits if self.permutations or self.fragments is not None else ():
            score_model, null = fitted.score_model(trait), model.permutation_nulls.get(trait)
            maxima.append(self._permuted_maxima(score_model, null, index, threads))
            if self.fragments is not None:
                fragments.append(fragment_tests(score_model, self.genotypes, self.fragments, index, self.ranks, null))
        return UnitTests(called, mean, carriers, tests, maxima, fragments)

    def _permuted_maxima(self, model: ScoreModel, null: PermutationNull | None, index: Ints, threads: int) -> Floats:
        """Give each permutation's largest statistic among those variants at `index` that have enough carriers."""

        def of_block(largest: permutation.LargestStatistics, block: GenotypeBlock) -> Floats:
            tested = np.flatnonzero(block.carriers >= self.min_carriers)
            return largest(block.centred()[tested], block.stored.take(tested))

        maxima = np.zeros(self.permutations)
        for numbers in permutation.batches(self.permutations, self.genotypes.n_samples):
            largest = permutation.largest_statistics(model, null, self.randomness, numbers)
            of_batch = maxima[numbers.start : numbers.stop]
            for found in self._over_blocks(partial(of_block, largest), index, False, threads):
                np.maximum(of_batch, found, out=of_batch)
        return maxima

    def _combine(
        self, model: ScanModel, units: Sequence[Ints], outcomes: Iterator[UnitTests | FailedUnit]
    ) -> dict[int, TraitScan]:
        """Assemble the units' tests into one scan for each trait, in the order of the variants."""
        m, n_traits, done = self.genotypes.n_variants, len(model.traits), 0
        called, mean, carriers, tests = np.empty(m, np.int64), np.empty(m), np.empty(m), np.empty((n_traits, 4, m))
        maxima, fragments = np.zeros((n_traits, self.permutations)), list[list[pl.DataFrame]]()
        with progress("Tests") as update:
            for index, unit in zip(units, outcomes, strict=True):
                if isinstance(unit, FailedUnit):
                    raise NullFitError(unit.message)
                place = slice(index[0], index[-1] + 1) if index[-1] - index[0] < index.size else index
                called[place], mean[place], carriers[place], tests[..., place] = unit[:4]
                if self.permutations:
                    np.maximum(maxima, unit.maxima, out=maxima)
                fragments += [unit.fragments] if unit.fragments else []
                update(done := done + index.size, m)
        scans = {}
        for k, trait in enumerate(model.traits):
            if saddlepoint := model.permutation_nulls.get(trait) is not None:
                with threadpool_limits(1):
                    _finish_corrections(tests[k], self.genotypes, mean)
            joint = [of_unit[k] for of_unit in fragments]
            scans[trait] = TraitScan(self, called, mean, carriers, tests[k], maxima[k], joint, saddlepoint)
        return scans


def _correct_statistics(tests: Floats, block: GenotypeBlock, null: PermutationNull, ranks: bool) -> None:
    """Shrink a trait's statistics in place by the saddlepoint. `BETA` and `SE` stay the model's own for now."""
    if not ranks:
        tests[Z] = null.corrected_t(block.stored, tests[Z], tests[EXTRA])
    elif (far := np.flatnonzero(np.abs(tests[Z]) > CORRECTED_BEYOND_Z)).size:
        z = tests[Z, far]
        tests[Z, far] = np.copysign(null.corrected_z(block.stored.take(far), z, np.abs(z)), z)


def _finish_corrections(tests: Floats, genotypes: Genotypes, mean: Floats) -> None:
    """Restore the proxies of strong signals in a whole scan, and widen each `SE` until `BETA` over it is the test."""
    nominal = tests[BETA] / tests[SE]
    tests[Z] = restore_proxies(genotypes, mean, nominal, tests[Z])
    shrunk = np.abs(tests[Z]) < np.abs(nominal) * (1 - 1e-9)
    tests[SE, shrunk] = tests[BETA, shrunk] / tests[Z, shrunk]
