"""The whitespace-separated files that label samples and variants: `.bim`, `.fam`, `.psam` and their kin."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.table_layout import sole_separator
from bayesgen_cli.io.text import open_text

LINE = "line number"
_PIECE_CHARACTERS = 2 << 20


def read_pieces(path: Path) -> Iterator[tuple[str, int]]:
    """Yield runs of whole lines, each with the number of its first line. There is always at least one."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. It belongs beside the genotypes, under the same prefix.")
    with open_text(path) as stream:
        first = 1
        while (text := stream.read(_PIECE_CHARACTERS) + stream.readline()) or first == 1:
            yield text, first
            first += max(1, text.count("\n"))


def number_lines(text: str, first: int) -> pl.DataFrame:
    """Split text into a table with the columns `LINE` and `text`, without the empty lines."""
    lines = pl.Series([text]).str.split("\n")[0].str.strip_chars(" \t\ufeff")
    return pl.DataFrame({"text": lines}).with_row_index(LINE, first).filter(pl.col("text") != "")


def read_lines(path: Path) -> pl.DataFrame:
    """Read a whole file as numbered lines."""
    return pl.concat(number_lines(*piece) for piece in read_pieces(path))


def read_regular(text: str, schema: pl.Schema) -> pl.DataFrame | None:
    """Parse lines quickly if they have one separator, used singly, and no missing field. Otherwise give None."""
    if (separator := sole_separator(text)) is None or "\ufeff" in text:
        return None
    # polars would inflate bytes that happen to start like a compressed file, so a header goes first.
    data = (separator.join(schema) + "\n" + text).encode()
    try:
        table = pl.read_csv(data, separator=separator, schema=schema, quote_char=None)
    except pl.exceptions.PolarsError:
        return None
    return None if any(column.has_nulls() for column in table) else table


def split_columns(lines: pl.DataFrame, names: Sequence[str], path: Path) -> pl.DataFrame:
    """Split each line into a field for each name: by tabs if that gives the right count, else by whitespace."""
    fields = lines["text"].str.split("\t")
    if (fields.list.len() != len(names)).any() or lines["text"].str.contains(" \t|\t[ \t]").any():
        fields = lines["text"].str.extract_all(r"[^ \t]+")
    counts = fields.list.len()
    if (wrong := (counts != len(names)).arg_true()).len():
        raise InputError(
            f"{path}, line {lines[LINE][wrong[0]]}: {counts[wrong[0]]} columns where {len(names)} are expected "
            f"({' '.join(names)}). Separate them by spaces or tabs, and check that the file is whole."
        )
    table = pl.DataFrame({LINE: lines[LINE], **{name: fields.list.get(k) for k, name in enumerate(names)}})
    if lines["text"].str.contains('"', literal=True).any():
        # R quotes text unless it is told not to.
        table = table.with_columns(pl.col(pl.String).str.replace(r'^"(.+)"$', "${1}"))
    return table


def numbers(table: pl.DataFrame, name: str, path: Path | str, whole: bool = False) -> pl.Series:
    """Convert a column to numbers, with 0 for unknown. Integers may be written as R does, such as 1e+05."""
    text = table[name]
    values = text.cast(pl.Int64 if whole else pl.Float64, strict=False)
    if not values.has_nulls():
        return values
    values = text.replace(["NA", ".", ""], "0").cast(pl.Float64, strict=False)
    valid = values.abs() < 2.0**62
    if whole:
        valid &= values == values.round()
    if (wrong := (~valid.fill_null(False)).arg_true()).len():
        raise InputError(
            f"{path}, line {table[LINE][wrong[0]]}: {name} is {text[wrong[0]][:40]!r}, "
            f"which is not a {'whole ' * whole}number. Correct that line."
        )
    return values.cast(pl.Int64) if whole else values
