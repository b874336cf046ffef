"""A table of variants' functional scores, some of which may be missing."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.io.id_tables import VARIANT_NAMES, KnownIds, contradicts_earlier, other_columns, variant_column
from bayesgen_cli.io.table import Table, read_table

_SCORE_NAMES = ("score", "fs", "fs_score", "functional_score", "prior", "prior_weight", "weight", "snpvar", "prob")


def _score_column(table: Table, id_column: str, name: str | None) -> str:
    """Choose the column of scores: the one named, or else one with a usual name, or else the only candidate."""
    if name is not None:
        return table.require(name, "--score-column")
    others = other_columns(table, id_column)
    if named := table.find(*_SCORE_NAMES):
        return named
    if len(others) == 1:
        return others[0]
    if not others:
        raise InputError(f"{table.source}: the table has variant IDs and nothing else. Add a column `score`.")
    raise InputError(f"{table.source}: any of {examples(others, 10)} could hold the scores. Give --score-column.")


def read_functional_scores(path: str | Path, variants: pl.Series, column: str | None = None) -> pl.DataFrame:
    """Read the columns `variant`, which is unique, and `score`, at least 0, without the missing scores."""
    known = KnownIds(variants)
    table = read_table(path, (*VARIANT_NAMES, *_SCORE_NAMES, *([column] if column else [])), known)
    id_column = variant_column(table, variants)
    column, ids = _score_column(table, id_column, column), table.cells[id_column]
    table.refuse(id_column, ids.is_null(), "is an empty variant ID. Fill it in, or remove the row.")
    scores, shared = table.numbers(column), known.holds(ids)
    if not shared.any():
        raise InputError(
            f"{table.source}: no variant ID is shared with the data. It has {examples(ids)}, and the data have "
            f"{examples(variants)}. Give it a column `variant` with those IDs."
        )
    table.refuse(
        column, (scores < 0).fill_null(False), "is below 0, and scores are weights. Write NA if it is unknown."
    )
    rows = pl.DataFrame({"variant": ids, "score": scores})
    clash = contradicts_earlier(rows, "variant")
    table.refuse(id_column, clash & shared, "is listed before with another score. Give each variant one row.")
    if not scores.filter(shared).count():
        raise InputError(f"{table.source}: none of the data's variants has a score in {column!r}. Give --score-column.")
    return rows.drop_nulls().unique("variant", keep="first", maintain_order=True)
