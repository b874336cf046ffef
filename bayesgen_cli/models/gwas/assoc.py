"""The `assoc` table, which has a row for every test and so is only ever in memory for one trait at a time.

The other traits' columns wait in the *spool*, a store of arrays. `spool.save` gives a handle, whose `read` fetches one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.result import StreamedTable
from bayesgen_cli.execution.spool import Spool, SpooledArray
from bayesgen_kernels.arrays import Bools


@dataclass(frozen=True)
class SpooledAssoc:
    """One trait's rows of `assoc`, without the variants' labels."""

    tested: SpooledArray
    """Marks the variants that have a row."""
    columns: Mapping[str, SpooledArray]
    untested: Mapping[str, SpooledArray]
    """Marks the other variants, by the reason why they have no test."""

    @classmethod
    def save(
        cls, spool: Spool, tested: Bools, columns: Mapping[str, np.ndarray], untested: Mapping[str, Bools]
    ) -> "SpooledAssoc":
        """Move the arrays to the spool."""
        return cls(
            spool.save(tested),
            {name: spool.save(values) for name, values in columns.items()},
            {reason: spool.save(mask) for reason, mask in untested.items()},
        )

    @property
    def n_tests(self) -> int:
        return self.columns["z"].shape[0]

    def dropped(self, ids: pl.Series) -> pl.DataFrame:
        """List the variants without a test, given the IDs of all the variants."""
        return pl.concat(
            dropped_rows("variant", ids.gather(np.flatnonzero(mask.read())), reason)
            for reason, mask in self.untested.items()
        )


def assoc_table(variants: pl.DataFrame, by_trait: Mapping[str, SpooledAssoc], name_traits: bool) -> StreamedTable:
    """Join the traits' rows into a table with one piece for each trait, and a `trait` column if `name_traits`."""
    all_labels = variants.select(VARIANT_COLUMNS)

    def rows(trait: str, labels: pl.DataFrame, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
        table = labels.hstack(pl.DataFrame(columns))
        return table.with_columns(trait=pl.lit(trait)) if name_traits else table

    # Traits differ in their columns and precision, and every piece takes the union of those.
    headers = (
        rows(trait, all_labels.clear(), {name: np.empty(0, column.dtype) for name, column in assoc.columns.items()})
        for trait, assoc in by_trait.items()
    )
    header = pl.concat(headers, how="diagonal_relaxed")

    def pieces() -> Iterator[pl.DataFrame]:
        # Traits mostly have tests of the same variants, and then share one copy of their labels.
        labelled, labels = np.ones(variants.height, bool), all_labels
        for trait, assoc in by_trait.items():
            tested = assoc.tested.read()
            if not np.array_equal(tested, labelled):
                labelled, labels = tested, all_labels.filter(tested)
            piece = rows(trait, labels, {name: column.read() for name, column in assoc.columns.items()})
            yield pl.concat([header, piece], how="diagonal_relaxed")

    return StreamedTable(header.schema, pieces)
