"""The list of the variants in a matrix's rows."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.io.id_tables import VARIANT_NAMES
from bayesgen_cli.io.table import Table, read_table

# Which of a pair is counted does not matter, as swapping every variant's alleles leaves r as it was.
_ALLELE_PAIRS = (
    *(("effect_allele", "other_allele"), ("effect_allele", "non_effect_allele"), ("a1", "a2"), ("a1", "a0")),
    *(("allele1", "allele2"), ("allele1", "allele0"), ("ea", "oa"), ("ea", "nea"), ("alt", "ref")),
)
_NAMES = {
    "variant": VARIANT_NAMES,
    "chrom": ("chrom", "chr", "chromosome"),
    "pos": ("pos", "bp", "position", "base_pair_location"),
}
_FREQ_NAMES = ("freq", "effect_allele_frequency", "eaf", "a1_freq", "alt_freq", "alt_freqs")
_BY_WIDTH = {
    1: ("variant",),
    3: ("variant", "effect_allele", "other_allele"),
    6: ("chrom", "variant", "cm", "pos", "effect_allele", "other_allele"),
}
_ALLELE = re.compile("[ACGT]+|[BID]", re.IGNORECASE)
_COMPANIONS = (".variants.tsv", ".variants.txt", ".variants", ".bim", ".pvar", ".vars", ".snplist")


def list_beside(matrix: Path) -> Path | None:
    """Find a matrix's list of variants under its own name, with as few of its endings removed as possible."""
    name = matrix.name
    endings = ("", ".gz", ".bin", ".npy", ".txt", ".tsv", ".csv", ".ld", ".vcor1", ".unphased", ".phased")
    for ending in endings:
        name = name.removesuffix(ending)
        for companion in _COMPANIONS:
            if (path := matrix.with_name(name + companion)).is_file():
                return path
    return None


def _columns(table: Table) -> dict[str, str]:
    """Return the column of each role, from the header or else from the number of columns."""
    if not table.has_header:
        columns = [column for column in table.columns if column not in table.placeholder_columns]
        if len(columns) not in _BY_WIDTH:
            raise InputError(
                f"{table.source}: {len(columns)} columns and no header. Give a .bim, or add the header "
                "`variant effect_allele other_allele`."
            )
        return {role: column for role, column in zip(_BY_WIDTH[len(columns)], columns, strict=True) if role != "cm"}
    roles = {role: column for role, names in _NAMES.items() if (column := table.find(*names))}
    if "variant" not in roles and len(roles) < 2:
        raise InputError(
            f"{table.source}: none of {examples(table.columns, 10)} names the variants. Call it `variant`."
        )
    for effect, other in ((table.find(first), table.find(second)) for first, second in _ALLELE_PAIRS):
        if effect and other:
            roles |= {"effect_allele": effect, "other_allele": other}
            if freq := table.find(*_FREQ_NAMES):
                roles["freq"] = freq
            break
    return roles


def read_matrix_variants(path: str | Path) -> pl.DataFrame:
    """Read a list of variants, in its own order.

    It is a .bim or .pvar, a table with a header, or lines of an ID with or without two alleles.
    """
    names = {name for group in (*_NAMES.values(), *_ALLELE_PAIRS) for name in group}
    table, values = read_table(path, names), {}
    # A first line of an ID and two alleles has no number, and so passes for a header.
    if len(table.columns) == 3 and all(_ALLELE.fullmatch(name) for name in table.columns[1:]):
        rows = pl.concat([pl.DataFrame({name: [name] for name in table.columns}), table.cells])
        lines = pl.concat([table.lines.head(1) - 1, table.lines])
        table = replace(table, cells=rows, lines=lines, unnamed=frozenset(table.columns))
    columns = _columns(table)
    if "freq" in columns:
        values["freq"] = table.numbers(columns.pop("freq"))
    for role, column in columns.items():
        table.refuse(column, table.cells[column].is_null(), "is empty. Fill it in.")
        cells = table.whole_numbers(column) if role == "pos" else table.cells[column]
        values[role] = cells.str.to_uppercase() if role.endswith("allele") else cells
    variants = pl.DataFrame(values)
    if {"chrom", "pos"} <= set(values):
        position_id = pl.concat_str(
            [name for name in ("chrom", "pos", "other_allele", "effect_allele") if name in values], separator=":"
        )
        given = pl.col("variant").replace(".", None) if "variant" in values else pl.lit(None, pl.String)
        variants = variants.with_columns(variant=pl.coalesce(given, position_id))
    repeated = ~variants.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    table.refuse(
        columns.get("variant") or columns["pos"], repeated, "is listed before. Give each variant one row and column."
    )
    return variants
