"""Observed summaries, and tables of simulations."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.loci import SUMMARIES, Loci
from bayesgen_cli.io.table import Table, open_table, read_table
from bayesgen_cli.io.table_layout import plain_name

_LOCUS_COLUMNS = {plain_name(name): name for name in ("samples", "length", *SUMMARIES)} | {
    "n": "samples",
    "s": "segregating_sites",
    "h": "haplotypes",
    "pi": "diversity",
    "tajimad": "tajimas_d",
    "tajima'sd": "tajimas_d",
}
_LABELS = ("locus", "name", "id")
_MAX_COUNT = 1e9
_CURE = "Correct it, write NA, or leave the column out of --parameters."


def _data_columns(table: Table) -> list[str]:
    """List a table's columns, which must have a header."""
    if not table.has_header:
        raise InputError(f"{table.source}: there is no header. Name each column in the first row.")
    return [column for column in table.columns if column not in table.placeholder_columns]


def _complete_numbers(table: Table, column: str) -> pl.Series:
    """Read a column of numbers that may have no missing value."""
    values = table.numbers(column, cure="Correct it.")
    table.refuse(column, values.is_null(), "is missing. Fill it in, or remove the column.")
    return values


def _counts(table: Table, column: str, minimum: int, whole: bool = True) -> pl.Series:
    """Read a column of counts, none of which may be missing or below `minimum`."""
    values = _complete_numbers(table, column)
    bad = ~values.is_between(minimum, _MAX_COUNT) | ((values != values.round()) & whole)
    table.refuse(column, bad, f"is not a {'whole ' * whole}number from {minimum} to {_MAX_COUNT:,.0f}. Correct it.")
    return values


def _is_label(table: Table, column: str) -> bool:
    """Say whether a column holds only words, as opposed to numbers or numbers with a word before them."""
    words = table.text(column).fill_null("").str.contains(r"^\p{L}\S*(\s+\p{L}\S*)*$")
    return bool((words & ~table.is_number(column)).all())


def read_observed(path: str | Path, expected: Collection[str] = (), row: str | None = None) -> dict[str, float]:
    """Read observed summaries from one row under a header of names, or from rows of `summary` and `value`.

    `row` picks one of several rows by the label in the first column.
    """
    table = read_table(path, [*expected, "value"])
    if row is None and not table.has_header and table.cells.shape == (2, 1) and not table.is_number("column1")[0]:
        # One column gives the reader no sign of a header.
        return {table.cells.item(0, 0): _complete_numbers(table.filter(pl.Series([False, True])), "column1")[0]}
    columns = _data_columns(table)
    if (
        row is None
        and len(columns) == 2
        and table.find("value") == columns[1]
        and not table.is_number(columns[0]).any()
    ):
        names = table.cells[columns[0]]
        table.refuse(columns[0], names.is_null() | ~names.is_first_distinct(), "is empty or repeated. Correct it.")
        return dict(zip(names, _complete_numbers(table, columns[1]), strict=True))
    first, hint = columns[0], ""
    if columns[1:] and first not in expected and _is_label(table, first):
        columns.pop(0)
        log.info(f"{table.source}: the column {first!r} holds labels, so it is not a summary.")
        hint = f", or pick one of {examples(table.cells[first], 10)} with --row"
        table = table if row is None else table.filter(table.cells[first] == row)
    elif row is not None:
        raise InputError(f"{table.source}: no first column labels the rows. Leave out --row.")
    if (count := table.cells.height) != 1:
        called = "" if row is None else f" called {row!r}"
        raise InputError(f"{table.source}: there are {count:,} rows{called}. Give one row of summaries{hint}.")
    return {column: _complete_numbers(table, column)[0] for column in columns}


def read_loci(path: str | Path, spectrum: str | Path | None = None) -> Loci:
    """Read the coalescent's observed summaries, with a row for each locus, and optionally one locus's `spectrum`."""
    table = read_table(path, [name for name in _LOCUS_COLUMNS if len(name) > 2])
    summaries: dict[str, pl.Series] = {}
    for column in _data_columns(table):
        plain = plain_name(column)
        name = f"sfs_{int(plain[3:])}" if re.fullmatch(r"sfs[1-9]\d{0,5}", plain) else _LOCUS_COLUMNS.get(plain)
        if name is None and (plain in _LABELS or not table.is_number(column).any()):
            continue
        if name is None or name in summaries:
            raise InputError(
                f"{table.source}: column {column!r} is repeated, or is none of samples, length, "
                f"{', '.join(SUMMARIES)} and sfs_K. Remove it, or give your own --model or --table."
            )
        minimum = {"samples": 2, "length": 1, "haplotypes": 1}.get(name, 0)
        signed = name == "tajimas_d"
        is_whole = name != "diversity"
        summaries[name] = _complete_numbers(table, column) if signed else _counts(table, column, minimum, is_whole)
    if "samples" not in summaries or not (spectrum or set(summaries) - {"samples", "length"}):
        raise InputError(f"{table.source}: give a column `samples`, and one or more of {', '.join(SUMMARIES)}.")
    if table.cells.height > 2 and all(
        math.isclose(values[:-1].sum(), values[-1], rel_tol=1e-3) for values in summaries.values()
    ):
        raise InputError(f"{table.source}, line {table.lines[-1]}: this row holds totals, not a locus. Remove it.")
    if spectrum:
        if table.cells.height > 1:
            raise InputError(f"{table.source}: --spectrum is for one locus. Give columns sfs_1, sfs_2 ... here.")
        summaries |= _read_spectrum(spectrum, int(summaries["samples"][0]))
    return Loci(pl.DataFrame(summaries), table.source)


def _read_spectrum(path: str | Path, samples: int) -> dict[str, pl.Series]:
    """Read a folded site frequency spectrum, as the columns `sfs_K`. Counts that are not listed are 0."""
    table = read_table(path, ["minor_count", "sites"])
    minor, sites = table.find("minor_count"), table.find("sites")
    if not (minor and sites):
        raise InputError(f"{table.source}: give columns minor_count and sites.")
    counts = _counts(table, minor, 1)
    table.refuse(minor, counts > samples // 2, f"is over half of {samples} samples. Fold the spectrum.")
    table.refuse(minor, ~counts.is_first_distinct(), "is repeated. Give each count once.")
    given = dict(zip(counts, _counts(table, sites, 0), strict=True))
    return {f"sfs_{k}": pl.Series([given.get(k, 0.0)]) for k in range(1, min(samples // 2, 10_000) + 1)}


def read_simulations(path: str | Path, summaries: Sequence[str], parameters: Sequence[str] = ()) -> pl.DataFrame:
    """Read a reference table as floats, with `summaries` so named, and a text column `model` if it has one."""
    with open_table(path, summaries) as file:
        header, columns = file.header, file.header.columns
        names = {column: name for name in summaries if (column := header.find(name))}
        if absent := [name for name in summaries if name not in names.values()]:
            raise InputError(
                f"{header.source}: there is no column for the observed {examples(absent)}. Rename one of "
                f"{examples(columns, 20)}, or remove it from --observed."
            )
        model = header.find("model")
        others = [column for column in columns if column not in {*names, model, *header.unnamed}]
        names |= {column: column for column in [header.require(name, "--parameters") for name in parameters] or others}
        parts = []
        for block in file.blocks([*names, model] if model else [*names], names):
            part = {name: block.numbers(column, cure=_CURE, finite=False) for column, name in names.items()}
            if model:
                block.refuse(model, block.text(model).is_null(), "is missing. Name the row's model.")
                part["model"] = block.cells[model]
            parts.append(pl.DataFrame(part))
    return pl.concat(parts)
