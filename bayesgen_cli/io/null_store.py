"""The HDF5 file of `gwas --save-null`. `docs/biobank.md` describes what it holds.

The JSON header and the Parquet tables are datasets of bytes, and every dataset has checksums.
"""

import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.atomic import check_writable, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.hdf5 import Format
from bayesgen_cli.data.named_arrays import NamedArrays, Save
from bayesgen_cli.io.checksums import read_dataset, write_dataset

NULL_STORE = Format("bayesgen null model", 1, "Make it again with `gwas --save-null`.")
_HEADER = "header"


def check_null_target(path: str, inputs: Iterable[str | Path]) -> None:
    """Stop unless the file can be written with no loss."""
    try:
        check_writable([Path(path)], inputs)
        NULL_STORE.check_target(Path(path))
    except InputError as error:
        raise InputError(str(error).replace("--out", "--save-null")) from None


def write_null(path: str, contents: Callable[[Save], dict[str, Any]]) -> None:
    """Write the file, which appears whole or not at all. `contents` saves each array, and gives the header."""
    with staging() as stage, NULL_STORE.create(stage(Path(path))) as file:

        def save(name: str, value: np.ndarray | pl.DataFrame) -> None:
            if isinstance(value, pl.DataFrame):
                value.write_parquet(parquet := io.BytesIO(), statistics=False)
                value = np.frombuffer(parquet.getbuffer(), np.uint8)
            write_dataset(file, name, value)

        header = json.dumps(contents(save), default=lambda number: number.item())
        save(_HEADER, np.frombuffer(header.encode(), np.uint8))


def open_null(name: str) -> NamedArrays:
    """Open the file, and read only its header."""
    path = Path(name).absolute()
    stamp = path.stat().st_mtime_ns

    def array(dataset: str) -> np.ndarray:
        if path.stat().st_mtime_ns != stamp:
            raise InputError(f"{name}: the file was replaced while it was in use. Run this command again.")
        with NULL_STORE.open(Path(name)) as file:
            return read_dataset(file[dataset])

    header = json.loads(array(_HEADER).tobytes())
    return NamedArrays(name, header, array, lambda dataset: pl.read_parquet(array(dataset).tobytes()))
