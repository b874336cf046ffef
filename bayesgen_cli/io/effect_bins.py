"""A histogram of effect sizes, as a prior."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.io.table import read_table

MAX_BINS = 20_000
_NAMES = {
    "lower": ("lower", "from", "effect", "beta"),
    "upper": ("upper", "to", "effect", "beta"),
    "probability": ("probability", "prob", "p", "weight", "count"),
}


def read_effect_bins(path: str | Path) -> pl.DataFrame:
    """Read sorted bins as `lower upper probability`. A table of `effect probability` gives point masses."""
    table = read_table(path, {name for names in _NAMES.values() for name in names})
    columns = {}
    for role, names in _NAMES.items():
        if (column := table.find(*names)) is None:
            raise InputError(
                f"{table.source}: there is no column {role}, only {examples(table.columns, 10)}. Give the header "
                "`lower upper probability`, or `effect probability`."
            )
        values = table.numbers(column)
        table.refuse(column, values.is_null(), "is missing. Give a number.")
        columns[role] = values + 0.0  # This turns -0 into 0.
        if role == "upper":
            table.refuse(column, values < columns["lower"], "is below the bin's lower end. Correct it.")
        elif role == "probability":
            table.refuse(column, values < 0, "is below 0. Correct it.")
    bins = pl.DataFrame(columns).with_columns(line=table.lines).sort("lower", "upper")
    if bins.height > MAX_BINS:
        raise InputError(f"{table.source}: {bins.height:,} bins, and the limit is {MAX_BINS:,}. Merge some.")
    lower, upper = pl.col("lower"), pl.col("upper")
    # An overlap of under a millionth of the bin's width is rounding error.
    overlaps = bins.filter(lower < upper.shift() - 1e-6 * (upper - lower))
    if overlaps.height:
        raise InputError(
            f"{table.source}, line {overlaps['line'][0]}: the bin starts inside another. Split that one in two there."
        )
    if bins.filter(pl.col("probability") > 0, (lower != 0) | (upper != 0)).is_empty():
        raise InputError(f"{table.source}: no effect but 0 has any probability. Add bins for causal effects.")
    return bins.drop("line")
