"""Tables of LD weights and of information scores, lined up with genotypes or a panel."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.io.id_tables import VARIANT_NAMES, KnownIds, contradicts_earlier, other_columns, variant_column
from bayesgen_cli.io.table import Table, read_table

_WEIGHT_NAMES = ("weight", "weights", "ld_weight")
_INFO_NAMES = ("info", "info_score", "information", "rsq", "r2", "dr2")
_MAX_INFO = 2.0
"""Some programs' scores pass 1 by chance."""
_MAX_WEIGHT = 1e12


def _value_column(table: Table, id_column: str, names: tuple[str, ...]) -> str | None:
    """Choose the column of values: one of `names`, or else the only one beside the variant IDs."""
    others = other_columns(table, id_column)
    if (named := table.find(*names)) or len(others) <= 1:
        return named or next(iter(others), None)
    raise InputError(f"{table.source}: any of {examples(others)} could hold the values. Call the right one {names[0]}.")


def _read_values(
    path: str | Path, variants: pl.Series, names: tuple[str, ...], maximum: float, default: float
) -> VariantValues:
    """Read one value from 0 to `maximum` for each of `variants`. One that the table lacks gets `default`."""
    known = KnownIds(variants)
    table = read_table(path, (*VARIANT_NAMES, "predictor", *names), known)
    id_column = table.find("predictor") or variant_column(table, variants)
    ids = table.cells[id_column]
    table.refuse(id_column, ids.is_null(), "is an empty variant ID. Fill it in, or remove the row.")
    if not (shared := known.holds(ids)).any():
        raise InputError(
            f"{table.source}: no variant ID is shared with the data. It has {examples(ids)}, and the data have "
            f"{examples(variants)}. Give it a column `variant` with those IDs."
        )
    values = pl.repeat(1.0, ids.len(), eager=True)
    if column := _value_column(table, id_column, names):
        values = table.numbers(column)
        wrong = ~values.is_between(0, maximum).fill_null(False) & shared
        table.refuse(column, wrong, f"is not a number from 0 to {maximum:g}. Correct it, or remove the row.")
    elif default:
        raise InputError(f"{table.source}: the table has variant IDs and nothing else. Add a column {names[0]}.")
    rows = pl.DataFrame({"id": ids, "value": values})
    clash = contradicts_earlier(rows, "id")
    table.refuse(id_column, clash & shared, "is listed before with another value. Give each variant one row.")
    matched = variants.to_frame("id").join(rows.unique("id"), "id", "left", maintain_order="left")["value"]
    if matched.null_count():
        log.info(f"{table.source}: {matched.null_count():,} variants are not listed, and get {default:g}.")
    if not (filled := matched.fill_null(default).to_numpy()).any():
        raise InputError(f"{table.source}: every variant has 0. Check the step that made it.")
    absent = dropped_rows("weighted variant", ids.filter(~shared).unique().sort(), "not in the data")
    return VariantValues(variants, filled, absent)


def read_ld_weights(path: str | Path, variants: pl.Series) -> VariantValues:
    """Read IDs and LD weights, or just the IDs that have weight 1. A variant that is not listed has weight 0."""
    return _read_values(path, variants, _WEIGHT_NAMES, _MAX_WEIGHT, 0.0)


def read_info_scores(path: str | Path, variants: pl.Series) -> VariantValues:
    """Read imputation information scores. A variant that is not listed is taken as genotyped, and gets 1."""
    return _read_values(path, variants, _INFO_NAMES, _MAX_INFO, 1.0)
