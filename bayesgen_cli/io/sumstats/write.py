"""Writing a table in another program's format."""

from pathlib import Path

import polars as pl

_ROWS_PER_WRITE = 100_000
_DIGITS = 10


def write_gzipped(table: pl.DataFrame, path: Path, missing: str) -> None:
    """Write a gzipped table with no name or time inside, so that the same table gives the same bytes."""
    from isal import igzip

    with path.open("wb") as file, igzip.GzipFile("", "wb", fileobj=file, mtime=0) as stream:
        for number, rows in enumerate(table.iter_slices(_ROWS_PER_WRITE)):
            rows = rows.with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS))
            stream.write(rows.write_csv(separator="\t", null_value=missing, include_header=number == 0).encode())
