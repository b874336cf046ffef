"""The record of what was left out, as a table with columns `kind id reason`."""

from collections.abc import Sequence

import polars as pl

_SCHEMA = dict.fromkeys(("kind", "id", "reason"), pl.String)


def nothing_dropped() -> pl.DataFrame:
    """Give an empty table of dropped items."""
    return pl.DataFrame(schema=_SCHEMA)


def dropped_rows(kind: str, ids: pl.Series | Sequence[str], reason: str) -> pl.DataFrame:
    """Make a row for each dropped ID. `kind` is a singular noun such as "sample", and `reason` a short phrase."""
    table = pl.DataFrame({"id": pl.Series(values=ids, dtype=pl.String)})
    return table.with_columns(kind=pl.lit(kind), reason=pl.lit(reason)).select(list(_SCHEMA))


def count_dropped(dropped: pl.DataFrame) -> pl.DataFrame:
    """Count the dropped items by kind and reason, as columns `kind reason count`."""
    return dropped.group_by("kind", "reason", maintain_order=True).len("count")
