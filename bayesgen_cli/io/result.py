"""A `Result` on disk: `PREFIX.<table>.tsv`, draws in `PREFIX.h5` and the run record in `PREFIX.json`."""

import io
import json
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from bayesgen_cli.base.atomic import Stage, WriteMore, check_writable, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import count_dropped, nothing_dropped
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.io.formulas import escape_formulas, unescape_formulas

RECORD_KIND = "bayesgen run record"
RECORD_VERSION = 1
_DRAWS = ("bayesgen draws", 1, "Run the analysis again.")
_ROWS_PER_WRITE = 100_000
_DIGITS = 10
_SMALLEST_ROUNDED_EXACTLY = 1e-12


def table_path(prefix: str, table: str) -> Path:
    return Path(f"{prefix}.{table}.tsv")


def _rounded(column: pl.Series) -> pl.Series:
    """Rounding by arithmetic leaves stray digits where the power of ten is inexact, as for small p-values."""
    rounded = column.fill_nan(None).round_sig_figs(_DIGITS)
    tiny = (column.abs() < _SMALLEST_ROUNDED_EXACTLY) & (column != 0)
    if not tiny.any():
        return rounded
    return rounded.scatter(tiny.arg_true(), [float(f"{value:.{_DIGITS}g}") for value in column.filter(tiny)])


def write_table(table: pl.DataFrame, stream: BinaryIO) -> None:
    # Python does the writing, so a full disk or a closed pipe is an ordinary OSError.
    for start in range(0, max(table.height, 1), _ROWS_PER_WRITE):
        rows = table.slice(start, _ROWS_PER_WRITE)
        rows = rows.with_columns(_rounded(column) for column in rows if column.dtype == pl.Float64)
        escape_formulas(rows).write_csv(
            text := io.BytesIO(), separator="\t", null_value="NA", include_header=start == 0
        )
        stream.write(text.getbuffer())


def print_table(table: pl.DataFrame) -> None:
    write_table(table, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def check_prefix(prefix: str, tables: Iterable[str], inputs: Iterable[str | Path], draws: bool) -> None:
    """Refuse a prefix whose files cannot be written, or would replace anything but an earlier result."""
    record, store = Path(f"{prefix}.json"), Path(f"{prefix}.h5")
    targets = [table_path(prefix, name) for name in (*tables, "dropped")]
    check_writable([*targets, record, *([store] if draws else [])], inputs)
    if record.exists() and _earlier_record(prefix) is None:
        raise InputError(f"{record}: the run record would overwrite this file, which holds other data. Change --out.")
    if draws and store.exists():
        from bayesgen_cli.base.hdf5 import kind_of

        if kind_of(store) != _DRAWS[0]:
            raise InputError(f"{store}: the draws would overwrite this file, which holds other data. Change --out.")


def write_result(
    result: Result,
    prefix: str,
    run_record: Mapping[str, Any] | None = None,
    inputs: Iterable[str | Path] = (),
    write_more: WriteMore | None = None,
) -> None:
    """Write every file or none. `write_more(stage)` adds a command's own files to that promise."""
    inputs = list(inputs)
    tables = {**result.tables, **({"dropped": result.dropped} if result.dropped.height else {})}
    check_prefix(prefix, tables, inputs, bool(result.draws))
    record = {
        "format": RECORD_KIND,
        "format_version": RECORD_VERSION,
        **(run_record or {}),
        **result.record,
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
    earlier, outdated = _earlier_record(prefix), []
    with staging() as stage:
        if earlier is not None and _job_of(earlier) == _job_of(record):
            outdated = _outdated_files(prefix, earlier["tables"], bool(earlier["draws"]), record, inputs)
        elif earlier is not None:
            _set_aside(prefix, earlier, stage)
            outdated = _outdated_files(prefix, {"dropped"} & set(earlier["tables"]), False, record, inputs)
        if write_more:
            write_more(stage)
        for name, table in tables.items():
            with stage(table_path(prefix, name)).open("wb") as stream:
                write_table(table, stream)
        if result.draws:
            from bayesgen_cli.base.hdf5 import Format

            with Format(*_DRAWS).create(stage(Path(f"{prefix}.h5"))) as file:
                # Parameters carry users' column names, which HDF5 would read as paths.
                file["parameters"] = list(result.draws)
                file["draws"] = list(result.draws.values())
        # Last, so that a record means that the run's other files are there.
        stage(Path(f"{prefix}.json")).write_text(json.dumps(record, indent=2, default=str) + "\n")
    for path in outdated:
        path.unlink(missing_ok=True)


def _job_of(record: Mapping[str, Any]) -> str:
    """A script's result has no command, and is known by its main table."""
    return str(record.get("subcommand") or next(iter(record["tables"]), "result"))


def _earlier_record(prefix: str) -> dict[str, Any] | None:
    try:
        return _read_record(prefix)
    except (InputError, OSError):
        return None


def _set_aside(prefix: str, earlier: Mapping[str, Any], stage: Stage) -> None:
    """`score --out fit` after `polygenic --out fit` must not lose the record of the fit."""
    aside = f"{prefix}.{re.sub('[^a-z]+', '-', _job_of(earlier).lower())}"
    for end in ("json", *(["dropped.tsv"] if "dropped" in earlier["tables"] else [])):
        if (path := Path(f"{prefix}.{end}")).exists():
            shutil.copyfile(path, stage(Path(f"{aside}.{end}")))
    log.info(f"The record of the earlier run with this prefix is now {aside}.json.")


def _outdated_files(
    prefix: str, tables: Iterable[str], draws: bool, record: Mapping[str, Any], inputs: list[str | Path]
) -> list[Path]:
    """Those of an earlier run's `tables` and `draws` that this one will not replace: they would pass for current."""
    paths = [table_path(prefix, name) for name in tables if name not in record["tables"]]
    if draws and not record["draws"]:
        from bayesgen_cli.base.hdf5 import kind_of

        paths += [store] if kind_of(store := Path(f"{prefix}.h5")) == _DRAWS[0] else []
    kept = {Path(path).resolve() for path in inputs}
    return [path for path in paths if path.resolve() not in kept]


def _read_record(prefix: str) -> dict[str, Any]:
    path = Path(f"{prefix}.json")
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.get("format") != RECORD_KIND:
        raise InputError(f"{path}: this is not a whole bayesgen run record. Give the --out prefix of a finished run.")
    if record["format_version"] > RECORD_VERSION:
        raise InputError(f"{path}: a newer release wrote this record. Upgrade bayesgen.")
    return record


def _read_table(path: Path, kinds: Mapping[str, str]) -> pl.DataFrame:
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
        raise InputError(f"{path}: the table is not as its run wrote it. Run the analysis again.") from error


def read_result(prefix: str) -> Result:
    record = _read_record(prefix)
    tables = {name: _read_table(table_path(prefix, name), kinds) for name, kinds in record["tables"].items()}
    draws = {}
    if record["draws"]:
        from bayesgen_cli.base.hdf5 import Format

        with Format(*_DRAWS).open(Path(f"{prefix}.h5")) as file:
            draws = dict(zip(file["parameters"].asstr()[:], file["draws"][:], strict=True))
    dropped = tables.pop("dropped", nothing_dropped())
    methods = Methods(record["methods"]["text"], tuple(record["methods"]["citations"]))
    return Result(tables, draws, dropped, methods, tuple(record["failures"]), tuple(record["warnings"]), record)
