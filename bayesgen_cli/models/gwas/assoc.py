"""The `assoc` table, which has a row for every test and so is only ever in memory a piece at a time.

The other pieces wait in the *spool*, a store of arrays. `spool.save` gives a handle, whose `read` fetches one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.result import StreamedTable
from bayesgen_cli.execution.spool import Spool, SpooledArray
from bayesgen_kernels.arrays import Bools


@dataclass(frozen=True)
class AssocPiece:
    """One trait's rows of `assoc` for the variants in `span`, without their labels."""

    span: slice
    tested: SpooledArray
    """Marks the variants that have a row."""
    columns: Mapping[str, SpooledArray]
    untested: Mapping[str, SpooledArray]
    """Marks the other variants, by the reason why they have no test."""

    @classmethod
    def save(
        cls, spool: Spool, span: slice, tested: Bools, columns: Mapping[str, np.ndarray], untested: Mapping[str, Bools]
    ) -> "AssocPiece":
        """Move the arrays to the spool."""
        return cls(
            span,
            spool.save(tested),
            {name: spool.save(values) for name, values in columns.items()},
            {reason: spool.save(mask) for reason, mask in untested.items() if mask.any()},
        )


@dataclass(frozen=True)
class SpooledAssoc:
    """All of one trait's rows of `assoc`."""

    pieces: Sequence[AssocPiece]

    @property
    def n_tests(self) -> int:
        return sum(piece.columns["z"].shape[0] for piece in self.pieces)

    def dropped(self, ids: pl.Series) -> pl.DataFrame:
        """List the variants without a test, given the IDs of all the variants."""
        lists = (
            dropped_rows("variant", ids[piece.span].filter(mask.read()), reason)
            for piece in self.pieces
            for reason, mask in piece.untested.items()
        )
        return pl.concat([nothing_dropped(), *lists])


def assoc_table(variants: pl.DataFrame, by_trait: Mapping[str, SpooledAssoc], name_traits: bool) -> StreamedTable:
    """Join the traits' rows into a table with a `trait` column if `name_traits`."""
    all_labels = variants.select(VARIANT_COLUMNS)

    def rows(trait: str, labels: pl.DataFrame, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
        table = labels.hstack(pl.DataFrame(columns))
        return table.with_columns(trait=pl.lit(trait)) if name_traits else table

    # Traits differ in their columns and precision, and every piece takes the union of those.
    headers = (
        rows(trait, all_labels.clear(), {name: np.empty(0, column.dtype) for name, column in piece.columns.items()})
        for trait, assoc in by_trait.items()
        for piece in assoc.pieces
    )
    header = pl.concat(headers, how="diagonal_relaxed")

    def pieces() -> Iterator[pl.DataFrame]:
        for trait, assoc in by_trait.items():
            for piece in assoc.pieces:
                labels = all_labels[piece.span].filter(piece.tested.read())
                table = rows(trait, labels, {name: column.read() for name, column in piece.columns.items()})
                yield pl.concat([header, table], how="diagonal_relaxed")

    return StreamedTable(header.schema, pieces)
