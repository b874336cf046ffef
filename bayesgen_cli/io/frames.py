"""Tables of labels in HDF5: a group, with a dataset per column. Text is UTF-8 bytes, each value ended by a newline."""

import io

import h5py
import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.checksums import read_dataset, write_dataset

_PIECE_BYTES = 1 << 18


def _write_column(group: h5py.Group, column: pl.Series) -> None:
    """Store one column of a table. A text column is stored as UTF-8, with one value on each line."""
    if column.dtype != pl.String:
        write_dataset(group, column.name, column.to_numpy())
        return
    text = column.fill_null("").to_frame().write_csv(include_header=False, quote_style="never").encode()
    if text.count(b"\n") != column.len():
        raise InputError(f"a name in the column {column.name} holds a line break, which cannot be stored. Remove it.")
    write_dataset(group, column.name, np.frombuffer(text, np.uint8))


def write_frame(file: h5py.File, name: str, table: pl.DataFrame) -> None:
    """Write a table as the group `name`, with checksums. Null text becomes an empty string."""
    group = file.create_group(name)
    for column in table:
        _write_column(group, column)


def _read_column(group: h5py.Group, name: str, kind: pl.DataType) -> pl.Series:
    """Read one column of a stored table. A text column is stored as UTF-8, with one value on each line."""
    values = read_dataset(group[name])
    if kind != pl.String:
        return pl.Series(name, values, kind)
    # In pieces: splitting it all at once takes several times the room of the result.
    stream = io.BytesIO(values.tobytes())
    pieces = iter(lambda: (stream.read(_PIECE_BYTES) + stream.readline()).decode(), "")
    lists = (pl.Series([piece.removesuffix("\n")]).str.split("\n")[0] for piece in pieces)
    return pl.concat([pl.Series(dtype=pl.String), *lists]).alias(name)


def read_frame(group: h5py.Group, schema: pl.Schema) -> pl.DataFrame:
    """Read and verify the columns of `schema` from a group."""
    return pl.DataFrame([_read_column(group, name, kind) for name, kind in schema.items()])
