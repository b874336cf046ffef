"""What every kind of HDF5 store shares: the tables beside it, and appearing whole or not at all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from bayesgen_cli.base.atomic import check_writable, foreign_file_error, staging
from bayesgen_cli.base.hdf5 import Format
from bayesgen_cli.io.result import table_path, write_table

_HEADER_STARTS = {"dropped": b"kind\tid\treason\n", "samples": b"IID"}
"""A store has no run record, so the tables that an earlier run left beside it are known by their headers."""


def check_store(kind: Format, out: str | Path, inputs: Iterable[str | Path], *tables: str) -> None:
    """Stop unless the store and its tables can be written with no loss."""
    check_writable([Path(out), *(table_path(str(out), name) for name in ("dropped", *tables))], inputs)
    kind.check_target(Path(out))
    for name in ("dropped", *tables):
        if (path := table_path(str(out), name)).is_file() and path.stat().st_size:
            with path.open("rb") as stream:
                if not stream.read(100).startswith(_HEADER_STARTS[name]):
                    raise foreign_file_error(path)


@contextmanager
def staged_store(out: str | Path) -> Iterator[tuple[Path, dict[str, pl.DataFrame]]]:
    """Yield a temporary path for a store, and a dict for the tables beside it, and rename all into place at the end.

    An empty table removes the one that an earlier run left.
    """
    tables: dict[str, pl.DataFrame] = {}
    with staging() as stage:
        yield stage(Path(out)), tables
        for name, table in tables.items():
            if table.height:
                with stage(table_path(str(out), name)).open("wb") as stream:
                    write_table(table, stream)
    for name, table in tables.items():
        if not table.height:
            table_path(str(out), name).unlink(missing_ok=True)
