"""Every HDF5 file that we write says what kind it is and which version of that kind."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bayesgen_cli import __version__
from bayesgen_cli.base.errors import InputError


def _declared_kind(file: h5py.File) -> str | None:
    """Read the `format` attribute, by which each of our HDF5 files says what it is."""
    kind = file.attrs.get("format")
    return kind.decode(errors="replace") if isinstance(kind, bytes) else kind


def kind_of(path: Path) -> str | None:
    """Give the kind that a file declares, or None if it is not one of ours."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return _declared_kind(file)
    except OSError:
        return None


class _ErrorDeferringFile(io.FileIO):
    """A file that defers write errors, since HDF5 cannot recover from a full disk and may crash as it closes."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        """Write all of `data`, and keep any error in `failure` instead of raising it."""
        unwritten = content = memoryview(data).cast("B")
        try:
            while unwritten and not self.failure:
                unwritten = unwritten[super().write(unwritten) :]
        except OSError as error:
            self.failure = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        """Set the file's size, and keep any error in `failure` instead of raising it."""
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@dataclass(frozen=True)
class Format:
    """One kind of HDF5 file that bayesgen writes, at the newest version that this release knows."""

    kind: str
    version: int
    cure: str
    """The advice that ends the error message for a damaged file."""

    def stamp(self, file: h5py.File) -> None:
        """Mark a file with its kind, its version and the release that wrote it."""
        # Fixed-length text, which HDF5 keeps under a checksum. Damage to its variable-length heap can hang a reader.
        file.attrs.update(format=np.bytes_(self.kind), format_version=self.version, written_by=np.bytes_(__version__))

    def check_target(self, path: Path) -> None:
        """Refuse to replace anything but an empty file, or one of this kind."""
        if path.exists() and not (path.is_file() and (not path.stat().st_size or kind_of(path) == self.kind)):
            raise InputError(f"{path}: the store would overwrite this file, which holds other data. Change --out.")

    @contextmanager
    def create(self, path: Path, **options: Any) -> Iterator[h5py.File]:
        """Create a stamped file. A failed write is raised as an `OSError` once HDF5 has closed it."""
        with _ErrorDeferringFile(path, "w+") as stream, h5py.File(stream, "w", track_order=True, **options) as file:
            self.stamp(file)
            yield file
        if stream.failure:
            raise stream.failure

    @contextmanager
    def open(self, path: Path) -> Iterator[h5py.File]:
        """Open a file for reading, or say that it is of another kind, too new or damaged."""
        path.open("rb").close()  # A missing or forbidden file gets the system's own message.
        try:
            # Cluster file systems often have no locks.
            with h5py.File(path, "r", locking=False) as file:
                if (declared := _declared_kind(file) or "another program's data") != self.kind:
                    raise InputError(f"{path}: this HDF5 file holds {declared}, not {self.kind}. {self.cure}")
                if (version := file.attrs["format_version"]) > self.version:
                    raise InputError(
                        f"{path}: format version {version} is newer than this release reads "
                        f"({self.version}). Upgrade bayesgen."
                    )
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"{path}: the file is damaged or cut short. {self.cure}") from error
