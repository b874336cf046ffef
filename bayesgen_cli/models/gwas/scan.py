"""One cohort's pass over the variants, in units that shards can share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
from bayesgen_cli.models.draws import Draws
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.haplotypes import fragment_tests
from bayesgen_cli.models.gwas.nulls import Null
from bayesgen_cli.models.gwas.rows import Rows, packed_block_size
from bayesgen_cli.models.gwas.settings import AXIS
from bayesgen_cli.models.gwas.stages import Fit, Stage
from bayesgen_cli.models.gwas.tails import correct_tests, finish_corrections
from bayesgen_cli.models.nonnormal.permutation_null import PermutationNull
from bayesgen_cli.models.polygenic.mixed.tiles import spans
from bayesgen_kernels.arrays import Bools, Floats, Ints

Outcome = TypeVar("Outcome")

_UNPACKED_CELLS = 1 << 21
_PERMUTED_TOGETHER = 1 << 14
"""Variants. Each unit draws the permutations afresh."""


class Piece(NamedTuple):
    """One unit's share of a `Scan`, for the traits of one fit."""

    tests: Floats
    called: Ints
    mean: Floats
    carriers: Floats
    maxima: list[Floats]
    joint: list[pl.DataFrame]


@dataclass
class Scan:
    """`run` fills the arrays, whose last axis is the variants."""

    genotypes: Genotypes
    n_traits: int
    threads: int
    draws: Draws
    fewest_carriers: int
    permutations: int = 0
    fragments: pl.Series | None = None
    ranks: bool = False
    joint: dict[int, list[pl.DataFrame]] = field(default_factory=dict)
    """By trait, the tests of whole fragments."""
    corrected: set[int] = field(default_factory=set)
    """The traits whose tests follow their residuals' own distribution."""

    def __post_init__(self) -> None:
        m = self.genotypes.n_variants
        self.tests = np.empty((self.n_traits, 4, m))
        self.called, self.mean, self.carriers = np.empty(m, np.int64), np.empty(m), np.empty(m)
        self.maxima = np.zeros((self.n_traits, self.permutations))
        self._labels = np.ones(m, bool), self.genotypes.variants.select(VARIANT_COLUMNS)

    def labels(self, chosen: Bools) -> pl.DataFrame:
        """Of those variants. Traits mostly choose alike, and then share one copy."""
        if not np.array_equal(chosen, self._labels[0]):
            self._labels = chosen, self.genotypes.variants.select(VARIANT_COLUMNS).filter(chosen)
        return self._labels[1]

    def _block_size(self, packed: bool) -> int:
        unpacked = int(np.clip(_UNPACKED_CELLS // self.genotypes.n_samples, 32, 1024))
        return packed_block_size(self.genotypes) if packed else unpacked

    def _blocks(self, work: Callable[[Rows], Outcome], index: Ints, packed: bool, threads: int) -> Iterator[Outcome]:
        blocks = [index[span] for span in spans(index.size, self._block_size(packed))]
        return map_in_order(lambda block: work(Rows(self.genotypes, block)), blocks, min(threads, len(blocks)))

    def _of_tested(self, work: permutation.Largest, rows: Rows) -> Floats:
        tested = np.flatnonzero(rows.carriers >= self.fewest_carriers)
        return work(rows.centred()[tested], rows.variants.take(tested))

    def _permuted(self, null: Null, tails: PermutationNull | None, index: Ints, threads: int) -> Floats:
        maxima = np.zeros(self.permutations)
        for numbers in permutation.batches(self.permutations, self.genotypes.n_samples):
            largest = permutation.largest_statistics(null, tails, self.draws, numbers)
            own = maxima[numbers.start : numbers.stop]
            for found in self._blocks(partial(self._of_tested, largest), index, False, threads):
                np.maximum(own, found, out=own)
        return maxima

    def _piece(self, fit: Fit, stage: Stage, index: Ints, threads: int) -> Piece:
        def test(rows: Rows) -> tuple[np.ndarray, ...]:
            tests = stage.test(rows)
            for trait, own in zip(fit.traits, tests, strict=True):
                if (tails := fit.tails.get(trait)) is not None:
                    correct_tests(own, rows, tails, self.ranks)
            return tests, rows.called, rows.mean, rows.carriers

        blocks = zip(*self._blocks(test, index, fit.packed, threads), strict=True)
        tests, called, mean, carriers = (np.concatenate(own, axis=-1) if own[1:] else own[0] for own in blocks)
        maxima, joint = [], []
        for trait in fit.traits if self.permutations or self.fragments is not None else ():
            null, tails = stage.null(trait), fit.tails.get(trait)
            maxima.append(self._permuted(null, tails, index, threads))
            if self.fragments is not None:
                joint.append(fragment_tests(null, self.genotypes, self.fragments, index, self.ranks, tails))
        return Piece(tests, called, mean, carriers, maxima, joint)

    def _units(self, fit: Fit, parts: Ints, one_part: bool) -> list[Ints]:
        """The variants of each. They do not depend on the threads or the shards, so neither does any rounding."""
        longest = fit.repaid_by or parts.size
        if self.fragments is not None:
            longest = parts.size
        elif one_part:
            longest = _PERMUTED_TOGETHER if self.permutations else self._block_size(fit.packed)
        members = (np.flatnonzero(parts == part) for part in np.unique(parts))
        return [index[span] for index in members for span in spans(index.size, longest)]

    def _keep(self, traits: Sequence[int], index: Ints, piece: Piece) -> None:
        place = slice(index[0], index[-1] + 1) if index[-1] - index[0] < index.size else index
        self.called[place], self.mean[place], self.carriers[place] = piece.called, piece.mean, piece.carriers
        for trait, own in zip(traits, piece.tests, strict=True):
            self.tests[trait][:, place] = own
        for trait, maxima in zip(traits, piece.maxima, strict=False):
            np.maximum(self.maxima[trait], maxima, out=self.maxima[trait])
        for trait, joint in zip(traits, piece.joint, strict=False):
            self.joint.setdefault(trait, []).append(joint)

    def run(self, fit: Fit, parts: Ints) -> InputError | None:
        """`parts` has each variant's. The fit's error is returned, to tell it from an error of the shards."""
        self.corrected |= {trait for trait, tails in fit.tails.items() if tails is not None}
        stage_of, one_part = fit.stage, not np.ptp(parts)
        if one_part:
            try:
                (stage_of := cache(stage_of))(int(parts[0]))
            except InputError as error:
                return error
        units = self._units(fit, parts, one_part)

        def work(own: Sequence[int]) -> Iterator[Piece | InputError]:
            together = max(1, min(self.threads, len(own), self.threads if one_part else fit.most_at_once or len(own)))
            threads = min(self.threads, (2 * self.threads - 1) // together)

            def one(index: Ints) -> Piece | InputError:
                try:
                    return self._piece(fit, stage_of(int(parts[index[0]])), index, threads)
                except InputError as error:  # A shard saves it, so that the merge fails as the whole run would.
                    return error

            return map_in_order(one, (units[number] for number in own), together)

        pieces, errors, done = shards.split(AXIS, len(units), work), [], 0
        with progress("Tests") as update:
            for index, piece in zip(units, pieces, strict=True):
                if isinstance(piece, InputError):
                    errors.append(piece)
                else:
                    self._keep(fit.traits, index, piece)
                update(done := done + index.size, parts.size)
        if errors:
            return errors[0]
        for trait in self.corrected.intersection(fit.traits):
            finish_corrections(self.tests[trait], self.genotypes, self.mean)
        return None
