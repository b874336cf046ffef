"""A scan's finished tests, which wait in the *spool*, a temporary file of arrays, until they are tabulated.

They arrive by LOCO group, and are read back in *pieces* of consecutive variants, so that memory holds one piece.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.execution.spool import Spool, SpooledArray
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.nonnormal.proxies import may_be_restored, restore_proxies
from bayesgen_kernels.arrays import Floats, Ints

BETA, SE, Z, EXTRA = range(4)
"""The rows of a trait's tests. `Z` is a t in a linear model, whose degrees of freedom are then in `EXTRA`. In logistic
regression `EXTRA` says which kind of fit was made."""

_PIECE_SIZE = 1 << 16


class VariantTests(NamedTuple):
    """One trait's tests of the consecutive variants in `span`."""

    span: slice
    called: Floats
    """Each variant's number of samples with a call."""
    mean: Floats
    """Each variant's mean allele count."""
    carriers: Floats
    """Each variant's number of carriers of the minor allele."""
    tests: Floats
    """The rows `BETA`, `SE`, `Z` and `EXTRA`, by variants."""


class SpooledTests:
    """The tests of `genotypes` against several traits."""

    def __init__(self, spool: Spool, genotypes: Genotypes) -> None:
        self._spool, self._genotypes = spool, genotypes
        self._parts: dict[int, list[tuple[SpooledArray, ...]]] = defaultdict(list)
        """By piece, each unit's variants within it, with their counts and tests."""
        self._restored = cache(self._restore_proxies)

    def add(self, index: Ints, counts: Floats, tests: Floats) -> None:
        """Save the variants at the rising `index`: their `called`, `mean` and `carriers`, and each trait's tests."""
        for part in np.split(np.arange(index.size), np.flatnonzero(np.diff(index // _PIECE_SIZE)) + 1):
            span = slice(part[0], part[-1] + 1)
            arrays = index[span] % _PIECE_SIZE, counts[:, span], tests[:, :, span]
            self._parts[int(index[span.start]) // _PIECE_SIZE].append(tuple(map(self._spool.save, arrays)))

    def _as_saved(self, row: int) -> Iterator[VariantTests]:
        """Assemble each piece of the trait in this `row` of the tests."""
        for number, span in enumerate(spans(self._genotypes.n_variants, _PIECE_SIZE)):
            counts, tests = (np.empty((height, span.stop - span.start)) for height in (3, 4))
            for spooled_index, spooled_counts, spooled_tests in self._parts[number]:
                index = spooled_index.read()
                place = slice(index[0], index[-1] + 1) if index[-1] - index[0] < index.size else index
                counts[:, place], tests[:, place] = spooled_counts.read(), spooled_tests[row].read()
            yield VariantTests(span, counts[0], counts[1], counts[2], tests)

    def _restore_proxies(self, row: int) -> tuple[Ints, Floats]:
        """List the variants whose statistic is below what LD with a very strong signal explains, with that value."""
        candidates = []
        for span, _, mean, _, tests in self._as_saved(row):
            nominal = tests[BETA] / tests[SE]
            chosen = np.flatnonzero(may_be_restored(nominal, tests[Z]))
            candidates.append((span.start + chosen, mean[chosen], nominal[chosen], tests[Z, chosen]))
        index, mean, nominal, corrected = map(np.concatenate, zip(*candidates, strict=True))
        with threadpool_limits(1):
            restored = restore_proxies(self._genotypes.take_variants(index), mean, nominal, corrected)
        return index[restored != corrected], restored[restored != corrected]

    def pieces(self, row: int, saddlepoint: bool) -> Iterator[VariantTests]:
        """Read one trait's tests. After the `saddlepoint`, `SE` is widened until `BETA` over it is the statistic."""
        for piece in self._as_saved(row):
            if saddlepoint:
                tests, (index, restored) = piece.tests, self._restored(row)
                inside = (piece.span.start <= index) & (index < piece.span.stop)
                tests[Z, index[inside] - piece.span.start] = restored[inside]
                shrunk = np.abs(tests[Z]) < np.abs(tests[BETA] / tests[SE]) * (1 - 1e-9)
                tests[SE, shrunk] = tests[BETA, shrunk] / tests[Z, shrunk]
            yield piece
