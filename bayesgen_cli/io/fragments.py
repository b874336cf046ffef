"""A table that assigns variants to fragments, the groups of variants whose haplotypes are tested as markers."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.io.id_tables import VARIANT_NAMES, KnownIds, contradicts_earlier, other_columns, variant_column
from bayesgen_cli.io.table import read_table

_NAMES = ("fragment", "block", "haplotype", "gene", "set")


def read_fragments(path: str | Path, variants: pl.Series) -> pl.Series:
    """Give the name of the fragment that each of `variants` lies in, or null if the table gives none."""
    known = KnownIds(variants)
    table = read_table(path, (*VARIANT_NAMES, *_NAMES), known)
    id_column = variant_column(table, variants)
    others = other_columns(table, id_column)
    column = others[0] if len(others) == 1 else table.find(*_NAMES)
    if column is None:
        raise InputError(
            f"{table.source}: no column names the fragments. Call one `fragment`; it has {examples(table.columns, 10)}."
        )
    rows = pl.DataFrame({"variant": table.cells[id_column], "fragment": table.text(column)})
    table.refuse(id_column, rows["variant"].is_null(), "names no variant. Fill it in, or remove the row.")
    clash = contradicts_earlier(rows, "variant")
    table.refuse(id_column, clash, "is listed before in another fragment. Give each variant one row.")
    matched = variants.to_frame("variant").join(rows.unique("variant"), "variant", "left", maintain_order="left")
    if not matched["fragment"].count():
        raise InputError(
            f"{table.source}: no variant of the genotypes has a fragment. It lists {examples(rows['variant'])}, and "
            f"the genotypes have {examples(variants)}. Give it a column `variant` with those IDs."
        )
    if absent := rows["variant"].n_unique() - int(rows["variant"].unique().is_in(variants.implode()).sum()):
        log.info(f"{table.source}: {absent:,} of its variants are not among the genotypes used.")
    return matched["fragment"]
