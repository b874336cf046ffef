"""BED files, and tables like them."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.table import open_table

_NAMES = {
    "chrom": ("chrom", "chr", "chromosome", "seqnames"),
    "start": ("start", "chromStart", "StartBP", "from"),
    "stop": ("stop", "end", "chromEnd", "EndBP", "to"),
}


def read_intervals(path: str | Path) -> pl.DataFrame:
    """Read the columns `chrom start stop`. An interval holds the 1-based positions after `start`, to `stop`."""
    with open_table(path, [name for names in _NAMES.values() for name in names[:3]]) as file:
        header = file.header
        named = [column for names in _NAMES.values() if (column := header.find(*names))]
        columns = named if len(named) == len(_NAMES) else header.columns[:3]
        if len(columns) < len(_NAMES):
            raise InputError(f"{header.source}: there are under three columns. Give chromosome, start and stop.")
        table = file.read(columns)
    chrom, start, stop = columns
    for column in columns:
        table.refuse(column, table.text(column).is_null(), "is missing. Fill it in, or remove the row.")
    intervals = pl.DataFrame(
        {"chrom": table.cells[chrom], "start": table.whole_numbers(start), "stop": table.whole_numbers(stop)}
    )
    table.refuse(start, intervals["start"] < 0, "is negative. Correct it.")
    table.refuse(stop, intervals["stop"] < intervals["start"], "is before the start. Give chromosome, start and stop.")
    return intervals
