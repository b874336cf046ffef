"""An alignment and a tree, joined by name and checked.

A letter's *code* has the bit 1 << b set for each base b that it allows, with A, C, G and T numbered 0 to 3. So
`UNKNOWN` (N) has all four bits. A *site pattern* is a distinct column of the alignment.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.alignment import GAP, UNKNOWN, Alignment
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.models.substitution.neighbour_joining import build_tree
from bayesgen_cli.models.substitution.site_patterns import distinct_columns
from bayesgen_kernels.arrays import Bools, Bytes, Floats, Ints

MAX_SEQUENCES = 500
MAX_LETTERS = 200_000_000


def is_known(codes: Bytes) -> Bools:
    """Say where a letter is informative, being neither a gap nor N."""
    return (codes != GAP) & (codes != UNKNOWN)


@dataclass(frozen=True)
class AlignedTree:
    """An alignment, a tree pruned to its sequences, and its site patterns with their counts."""

    alignment: Alignment
    tree: Tree
    patterns: Bytes
    """Distinct columns by nodes: a bit for each base that the node may have."""
    counts: Floats
    """The number of columns with each pattern."""
    dropped: pl.DataFrame
    """The sequences and tips that were left out, with the reasons."""

    @cached_property
    def rows(self) -> dict[int, Bytes]:
        """The letters of each tip, by node."""
        named = dict(zip(self.alignment.names, self.alignment.codes, strict=True))
        return {node: named[self.tree.names[node]] for node in np.flatnonzero(self.tree.is_tip).tolist()}

    @cached_property
    def _bases(self) -> Ints:
        """Patterns by the four bases: how many sequences have each."""
        return np.column_stack([(self.patterns == 1 << base).sum(axis=1) for base in range(4)])

    @cached_property
    def frequencies(self) -> Floats:
        """The observed base frequencies. A base that is never seen counts as half of one."""
        counts = (self.counts @ self._bases).clip(0.5)
        return counts / counts.sum()

    @property
    def frequency_covariance(self) -> Floats:
        """The sampling covariance of `frequencies`. Columns are the units, as relatives share their bases.

        It is the sum over columns of r r' / N², where r is a column's base counts less those expected at `frequencies`,
        and N is the number of bases in the alignment.
        """
        residuals = self._bases - self._bases.sum(axis=1, keepdims=True) * self.frequencies
        return (residuals.T * self.counts) @ residuals / float((self.counts @ self._bases).sum()) ** 2

    @cached_property
    def compared_columns(self) -> int:
        """The number of columns in which two or more sequences have a base."""
        return int(self.counts[is_known(self.patterns).sum(axis=1) > 1].sum())

    @cached_property
    def varying_columns(self) -> int:
        """The number of columns that need at least one substitution."""
        return int(self.counts[np.bitwise_and.reduce(self.patterns, axis=1) == 0].sum())


def join(alignment: Alignment, tree: Tree | None) -> AlignedTree:
    """Match sequences to tips by name, building a tree if none is given, and drop those that cannot be used."""
    source = alignment.source
    if len(alignment.names) > MAX_SEQUENCES or alignment.codes.size > MAX_LETTERS:
        raise InputError(
            f"{source}: there are {len(alignment.names):,} sequences of {alignment.length:,} columns, and the limits "
            f"are {MAX_SEQUENCES} sequences and {MAX_LETTERS:,} letters. Give a part of the alignment."
        )
    order = sorted(range(len(alignment.names)), key=alignment.names.__getitem__)
    patterns, counts = distinct_columns(alignment.codes[order])
    known = is_known(patterns)
    # A sequence is of use only if it has a base in a column where another does too.
    compared = (known & (known.sum(axis=0) > 1)).any(axis=1)
    names = [alignment.names[row] for row, used in zip(order, compared, strict=True) if used]
    if len(names) < 2:
        raise InputError(f"{source}: no column has bases of two sequences. Give at least two aligned sequences.")
    unused = sorted({*alignment.names} - {*names})
    dropped = [alignment.dropped, dropped_rows("sequence", unused, "it has no base aligned with another")]
    patterns = np.where(known, patterns, np.uint8(UNKNOWN))[compared]
    tree = tree or build_tree(names, patterns, counts, source)
    if lacking := sorted({*names} - {*tree.tips}):
        raise InputError(
            f"{tree.source}: the tree lacks {examples(lacking)} of {source}; its tips are {examples(tree.tips)}. "
            "Make the names agree, or leave out --tree."
        )
    dropped.append(dropped_rows("tip", sorted({*tree.tips} - {*alignment.names}), "it has no sequence"))
    tree = tree.pruned_to(set(names))
    by_node = np.full((counts.size, len(tree.names)), UNKNOWN, np.uint8)
    by_node[:, tree.is_tip] = patterns[[names.index(tip) for tip in tree.tips]].T
    return AlignedTree(alignment, tree, by_node, counts, pl.concat(dropped))
