"""The HDF5 files in which jobs pass work to one another.

A file holds a JSON header and named values. Each value is a group: a JSON `layout` of its structure, with its arrays
as datasets and its tables as Parquet. The file's user block holds a checksum of all the rest, so that damage is found
before HDF5 reads anything.
"""

import dataclasses
import io
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import xxhash

from bayesgen_cli.base.atomic import staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.hdf5 import Format

FORMAT = Format("bayesgen shard", 2, "Delete it, and run it again.")
_USER_BLOCK = 512
_PACKAGES = ("bayesgen_cli.", "bayesgen_kernels.")


def _is_record_type(kind: object) -> bool:
    """Tell whether `kind` is a dataclass or a named tuple."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def _encode(value: Any, group: h5py.Group) -> Any:
    """Add a value's arrays and tables to the group, and give its layout."""

    def store(array: np.ndarray) -> str:
        group[name := str(len(group))] = array
        return name

    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "UO":
            return {"text_array": [value.tolist(), value.dtype.str]}
        return {"array" if isinstance(value, np.ndarray) else "scalar": store(np.asarray(value))}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pl.DataFrame | pl.Series):
        is_table = isinstance(value, pl.DataFrame)
        pl.DataFrame(value).write_parquet(parquet := io.BytesIO(), compression="lz4", statistics=False)
        return {"table" if is_table else "series": store(np.frombuffer(parquet.getbuffer(), np.uint8))}
    if _is_record_type(kind := type(value)) and kind.__module__.startswith(_PACKAGES):
        names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
        members = {name: _encode(getattr(value, name), group) for name in names}
        return {"record": [kind.__module__, kind.__name__, members]}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key, group), _encode(item, group)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": [_encode(item, group) for item in value]}
    raise TypeError(f"a {kind.__name__} is not plain data, so a shard cannot save it")


def _decode_record(module: str, name: str, members: dict[str, Any]) -> Any:
    """Build one of this package's records. No module is imported for it, and none of its code is run."""
    kind: Any = getattr(sys.modules.get(module), name, None) if module.startswith(_PACKAGES) else None
    if not _is_record_type(kind):
        raise KeyError(f"{module}.{name}")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, members.values())
    record = object.__new__(kind)
    for field in dataclasses.fields(kind):
        object.__setattr__(record, field.name, members[field.name])
    return record


def _decode(layout: Any, group: h5py.Group) -> Any:
    """Rebuild a value from its JSON `layout`, reading its arrays and tables from `group`."""
    if not isinstance(layout, dict):
        return layout
    ((kind, content),) = layout.items()
    match kind:
        case "array":
            return group[content][...]
        case "scalar":
            return group[content][()]
        case "text_array":
            return np.array(*content)
        case "table" | "series":
            table = pl.read_parquet(group[content][...].tobytes())
            return table if kind == "table" else table.to_series()
        case "record":
            module, name, members = content
            return _decode_record(module, name, {key: _decode(item, group) for key, item in members.items()})
        case "dict":
            return {_decode(key, group): _decode(item, group) for key, item in content}
    return {"list": list, "tuple": tuple}[kind](_decode(item, group) for item in content)


def _as_bytes(content: Any) -> np.ndarray:
    """Encode `content` as JSON in an array of bytes."""
    return np.frombuffer(json.dumps(content, default=str).encode(), np.uint8)


def put(file: h5py.File, name: str, value: Any) -> None:
    """Add a value, which must be plain data, to a file that is being written."""
    group = file.create_group(name)
    group["layout"] = _as_bytes(_encode(value, group))


def get(path: Path, name: str) -> Any:
    """Read one value. The file is opened for each, since a merge may read a thousand files in turn."""
    with FORMAT.open(path) as file:
        return _decode(json.loads(file[name]["layout"][...].tobytes()), file[name])


def _checksum(stream: io.BufferedIOBase) -> bytes:
    """Hash a part file from the end of its HDF5 user block, and give the line that is kept in that block."""
    digest = xxhash.xxh3_128()
    stream.seek(_USER_BLOCK)
    while piece := stream.read(1 << 20):
        digest.update(piece)
    return f"{FORMAT.kind} {digest.hexdigest()}\n".encode()


@contextmanager
def create(path: Path, header: Mapping[str, Any]) -> Iterator[h5py.File]:
    """Write a file of parts, which appears whole or not at all."""
    with staging() as stage:
        with FORMAT.create(temporary := stage(path), userblock_size=_USER_BLOCK) as file:
            file["header"] = _as_bytes(header)
            yield file
        with temporary.open("r+b") as stream:
            checksum = _checksum(stream)
            stream.seek(0)
            stream.write(checksum)


def is_ours(path: Path) -> bool:
    """Tell whether a file starts as a file of parts does, in this release or in one whose shards were not HDF5."""
    with path.open("rb") as stream:
        return FORMAT.kind.encode() in stream.read(len(FORMAT.kind) + 20)


def read_header(path: Path) -> dict[str, Any] | None:
    """Give a file's header, or None if the file is absent, damaged or of another kind."""
    try:
        with path.open("rb") as stream:
            if stream.readline(_USER_BLOCK) != _checksum(stream):
                return None
        with FORMAT.open(path) as file:
            return json.loads(file["header"][...].tobytes())
    except (FileNotFoundError, InputError):
        return None
