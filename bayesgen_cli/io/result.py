"""A `Result` on disk: `PREFIX.<table>.tsv`, draws in `PREFIX.h5` and the run record in `PREFIX.json`."""

import io
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from bayesgen_cli.base.atomic import WriteMore, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import count_dropped, nothing_dropped
from bayesgen_cli.data.result import Methods, Result, StreamedTable
from bayesgen_cli.io.formulas import escape_formulas, unescape_formulas
from bayesgen_cli.io.prefix import DRAWS_ENDING, DRAWS_KIND, Prefix, file_of_run, table_ending
from bayesgen_cli.io.run_record import RECORD_KIND, RECORD_VERSION, describe_file, job_of, read_record, write_record

_DRAWS_VERSION = 1
_CURE = "Run the analysis again."
_ROWS_PER_WRITE = 100_000
_DIGITS = 10
_SMALLEST_ROUNDED_EXACTLY = 1e-12


def table_path(prefix: str, table: str) -> Path:
    """Give the path of one table of a run."""
    return Path(prefix + table_ending(table))


def _rounded_as_text(values: pl.Series) -> pl.Series:
    """Round numbers other than 0 by writing each as its significant digits and a power of ten, and parsing that."""
    value = pl.col("value")
    exponent = value.abs().log10().floor().cast(pl.Int64) - (_DIGITS - 1)
    # The power of ten is applied in two halves, since it may be too large for a float.
    half = -exponent // 2
    digits = value * pl.lit(10.0).pow(half) * pl.lit(10.0).pow(-exponent - half)
    text = pl.format("{}e{}", digits.round().cast(pl.Int64), exponent)
    return values.to_frame("value").select(text.cast(pl.Float64)).to_series()


def _rounded(column: pl.Series) -> pl.Series:
    """Round a column to the significant digits that are written.

    Rounding by arithmetic leaves stray digits where the power of ten is inexact, so tiny values, such as small
    p-values, are rounded as text.
    """
    rounded = column.fill_nan(None).round_sig_figs(_DIGITS)
    tiny = (column.abs() < _SMALLEST_ROUNDED_EXACTLY) & (column != 0)
    if not tiny.any():
        return rounded
    return rounded.scatter(tiny.arg_true(), _rounded_as_text(column.filter(tiny)))


def write_table(table: pl.DataFrame, stream: BinaryIO, header: bool = True) -> None:
    """Write a table as TSV, with rounded numbers, `NA` for missing values, and no cell that is a formula."""
    # Python does the writing, so a full disk or a closed pipe is an ordinary OSError.
    for start in range(0, max(table.height, 1), _ROWS_PER_WRITE):
        rows = table.slice(start, _ROWS_PER_WRITE)
        rows = rows.with_columns(_rounded(column) for column in rows if column.dtype == pl.Float64)
        text = io.BytesIO()
        escape_formulas(rows).write_csv(text, separator="\t", null_value="NA", include_header=header and start == 0)
        stream.write(text.getbuffer())


def _write_pieces(table: StreamedTable, stream: BinaryIO) -> None:
    """Write a table's pieces one after another, under one header."""
    for number, piece in enumerate(table.pieces()):
        write_table(piece, stream, header=number == 0)


def print_main_table(result: Result) -> None:
    """Write a result's first table to standard output."""
    _write_pieces(StreamedTable.of(result.tables, next(iter(result.tables))), sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _write_draws(result: Result, path: Path) -> None:
    """Write the posterior draws to HDF5, as parameters by chains by iterations."""
    from bayesgen_cli.base.hdf5 import Format

    with Format(DRAWS_KIND, _DRAWS_VERSION, _CURE).create(path) as file:
        # Parameters carry users' column names, which HDF5 would read as paths.
        file["parameters"] = list(result.draws)
        file["draws"] = list(result.draws.values())


def write_result(
    result: Result,
    prefix: str,
    run_record: Mapping[str, Any] | None = None,
    inputs: Iterable[str | Path] = (),
    write_more: WriteMore | None = None,
) -> None:
    """Write every file or none. `write_more(stage)` adds a command's own files to that promise."""
    tables = {name: StreamedTable.of(result.tables, name) for name in result.tables}
    if result.dropped.height:
        tables["dropped"] = StreamedTable(result.dropped.schema, lambda: [result.dropped])
    record = {
        "format": RECORD_KIND,
        "format_version": RECORD_VERSION,
        **(run_record or {}),
        # A result that was read from disk has a record that names its old files.
        **{key: value for key, value in result.record.items() if key != "set_aside"},
        "converged": not result.failures,
        "failures": result.failures,
        "warnings": result.warnings,
        "dropped": count_dropped(result.dropped).to_dicts(),
        "methods": asdict(result.methods),
        "tables": {
            name: {column: str(kind) for column, kind in table.schema.items()} for name, table in tables.items()
        },
        "draws": list(result.draws),
    }
    destination = Prefix(prefix, job_of(record), inputs)
    written: dict[str, Path] = {}  # Each file's temporary path, by the ending of its name.
    destination.check([])
    with staging() as stage:

        def stage_listed(target: Path) -> Path:
            written[target.name.removeprefix(Path(prefix).name)] = temporary = stage(target)
            return temporary

        if write_more:
            write_more(stage_listed)
        for name, table in tables.items():
            with stage_listed(table_path(prefix, name)).open("wb") as stream:
                _write_pieces(table, stream)
        if result.draws:
            _write_draws(result, stage_listed(destination.path(DRAWS_ENDING)))
        destination.check(written, written)
        changes = destination.plan(written, stage)
        record["files"] = changes.staying | {ending: describe_file(path) for ending, path in written.items()}
        # Last, so that a record means that the run's other files are there.
        write_record(record, stage(destination.path(".json")))
        for path, new_path in changes.renamed.items():
            path.replace(new_path)
    for path in changes.outdated:
        path.unlink(missing_ok=True)


def _read_table(path: Path, kinds: Mapping[str, str]) -> pl.DataFrame:
    """Read a result's TSV table with the column types that its run record lists."""
    schema = {column: getattr(pl, kind, pl.String) for column, kind in kinds.items()}
    # A sample may be called NA.
    missing = {column: "NA" for column, kind in schema.items() if kind != pl.String}
    try:
        text = path.read_bytes()
        table = pl.read_csv(
            text,
            separator="\t",
            has_header=False,
            skip_rows=1,
            schema=schema,
            null_values=missing,
            raise_if_empty=False,
        )
        return unescape_formulas(table)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: the table is not as its run wrote it. {_CURE}") from error


def read_result(prefix: str) -> Result:
    """Read what a run wrote. After another command has used its prefix, give `PREFIX.<command>`."""
    record = read_record(prefix)
    tables = {
        name: _read_table(file_of_run(prefix, record, table_ending(name)), kinds)
        for name, kinds in record["tables"].items()
    }
    draws = {}
    if record["draws"]:
        from bayesgen_cli.base.hdf5 import Format

        path = file_of_run(prefix, record, DRAWS_ENDING)
        with Format(DRAWS_KIND, _DRAWS_VERSION, _CURE).open(path) as file:
            if "files" in record and describe_file(path) != record["files"][DRAWS_ENDING]:
                raise InputError(f"{path}: the draws are damaged, or are another run's. {_CURE}")
            draws = dict(zip(file["parameters"].asstr()[:], file["draws"][:], strict=True))
    dropped = tables.pop("dropped", nothing_dropped())
    methods = Methods(record["methods"]["text"], tuple(record["methods"]["citations"]))
    return Result(tables, draws, dropped, methods, tuple(record["failures"]), tuple(record["warnings"]), record)
