"""A shard's file: a line of JSON that names the run, then a checksummed record for each unit, added as it is done."""

import dataclasses
import glob
import io
import json
import os
import pickle
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from bayesgen_cli import __version__
from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.shards import Outcome, Role, ShardDoneError, Work

_KIND, _VERSION = "bayesgen shard", 1
_FRAME = struct.Struct("<QQ")
"""A record's length and checksum."""
_LONGEST_HEADER = 64 << 20
_BUILDERS = {
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"scalar", "_reconstruct"},
    "numpy._core.numeric": {"_frombuffer"},
    "polars.dataframe.frame": {"DataFrame"},
    "polars.series.series": {"Series"},
}
"""By whole module name, since merely importing some of numpy's modules runs a program."""


def shard_path(prefix: str, number: int, count: int) -> Path:
    return Path(f"{prefix}.shard-{number}-of-{count}")


class _DataOnly(pickle.Unpickler):
    """Builds arrays, tables and our own records, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if name in _BUILDERS.get(module, ()):
            return super().find_class(module, name)
        if package in ("bayesgen_cli", "bayesgen_kernels") and not module.endswith("__main__") and "." not in name:
            kind = super().find_class(module, name)
            if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple | InputError)):
                return kind
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def read_header(path: Path) -> dict[str, Any] | None:
    """None unless the file starts as a shard does."""
    try:
        with path.open("rb") as stream:
            header = json.loads(stream.readline(_LONGEST_HEADER))
    except (FileNotFoundError, ValueError):
        return None
    return header if isinstance(header, dict) and header.get("format") == _KIND else None


def _records(path: Path) -> Iterator[tuple[bytes, int]]:
    """Each whole one, and where it ends. The file is opened for each, since a merge may read a thousand in turn."""
    with path.open("rb") as stream:
        place, size = len(stream.readline(_LONGEST_HEADER)), path.stat().st_size
    while place + _FRAME.size <= size:
        with path.open("rb") as stream:
            stream.seek(place)
            length, digest = _FRAME.unpack(stream.read(_FRAME.size))
            if (place := place + _FRAME.size + length) > size or xxhash.xxh3_64_intdigest(
                data := stream.read(length)
            ) != digest:
                return
        yield data, place


def _differences(first: dict[str, Any], second: dict[str, Any]) -> str:
    """Nothing if the two are of one run."""
    if first["release"] != second["release"]:
        return "the release of bayesgen"
    for part in ("settings", "inputs"):
        ours, theirs = first[part], second[part]
        if changed := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
            return f"the {part} ({examples(changed)})"
    return ""


def _checkpoint_of(shard: Path) -> Path:
    return Path(f"{shard}.checkpoint.h5")


def _unfinished_of(shard: Path) -> Path:
    return Path(f"{shard}.unfinished")


def _can_resume(shard: Path, differences: Callable[[dict[str, Any]], str]) -> bool:
    """Refuses another run's unfinished work. A shard that failed before it saved any has none to lose."""
    if (earlier := read_header(path := _unfinished_of(shard))) is None:
        return False
    changed = differences(earlier)
    if changed and (next(_records(path), None) or _checkpoint_of(shard).exists()):
        raise InputError(
            f"{path}: the run that left this differs from this one in {changed}. Repeat that run's command, "
            f"or delete {str(shard).rpartition('.shard-')[0]}.shard-* to start again."
        )
    return not changed


class Shard(Role):
    """Does every `count`th unit. A run that was cut short goes on after its last whole record."""

    writes_results = False

    def __init__(self, prefix: str, number: int, count: int) -> None:
        super().__init__()
        self.number, self.count, self.path = number, count, shard_path(prefix, number, count)
        self._stream: BinaryIO | None = None
        self._done = 0

    def checkpoint_path(self, out: str | None) -> Path:
        return _checkpoint_of(self.path)

    def _open(self) -> BinaryIO:
        if self._stream is not None:
            return self._stream
        header = {"format": _KIND, "format_version": _VERSION, "release": __version__, "shard": self.number}
        header, unfinished = header | self.identify(), _unfinished_of(self.path)
        if self.path.exists() and read_header(self.path) is None and self.path.stat().st_size:
            raise InputError(f"{self.path}: the shard would overwrite this file, which holds other data. Delete it.")
        if not _can_resume(self.path, lambda earlier: _differences(earlier, header)):
            unfinished.write_text(json.dumps(header) + "\n")
        ends = [end for _, end in _records(unfinished)]
        self._stream, self._done = unfinished.open("r+b"), len(ends)
        self._stream.truncate(self._stream.seek(ends[-1] if ends else len(self._stream.readline())))
        if ends:
            log.info(f"Resuming shard {self.number} after {len(ends):,} of its units.")
        return self._stream

    def split(self, axis: str, count: int, work: Work[Outcome]) -> Iterator[Outcome]:
        stream, own = self._open(), range(self.number - 1, count, self.count)
        left, self._done = own[self._done :], max(0, self._done - len(own))
        log.info(f"Shard {self.number} of {self.count} has {len(own):,} of the {count:,} {axis}.")
        with progress(f"Shard {self.number}, {axis}") as update:
            for done, (number, outcome) in enumerate(zip(left, work(left), strict=True), 1):
                data = pickle.dumps(((axis, number, count), outcome), protocol=5)
                stream.writelines([_FRAME.pack(len(data), xxhash.xxh3_64_intdigest(data)), data])
                stream.flush()
                update(done, len(left))
        raise ShardDoneError

    def finish(self) -> None:
        os.fsync(self._open().fileno())
        self.close()
        _unfinished_of(self.path).replace(self.path)
        self.checkpoint_path(None).unlink(missing_ok=True)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()


def is_current(
    path: Path, settings: dict[str, Any], stamp: Callable[[str], str | None], matched: list[list[str]]
) -> bool:
    """Whether a finished shard is of these settings, and of its inputs as they are now.

    `matched` has the files that each wildcard finds now. Refuses what running the shard again would.
    """

    def differences(header: dict[str, Any]) -> str:
        names = list(header["inputs"])
        for files in matched:
            kinds = {Path(name).suffix for name in files if name in header["inputs"]}
            names += [name for name in files if Path(name).suffix in kinds]
        inputs = {name: stamp(name) for name in names}
        return _differences(header, {"release": __version__, "settings": settings, "inputs": inputs})

    if (header := read_header(path)) is not None and not differences(header):
        return True
    _can_resume(path, differences)
    return False


def earlier_counts(prefix: str) -> list[int]:
    """The N of the shards that are there, finished or not."""
    folder, start = os.path.split(prefix)
    endings = (name[len(start) :] for name in glob.glob(f"{glob.escape(start)}.shard-*", root_dir=folder or None))
    return sorted(
        {int(hit[1]) for ending in endings if (hit := re.fullmatch(r"\.shard-\d+-of-(\d+)(\.unfinished)?", ending))}
    )


def _shard_files(prefix: str) -> list[Path]:
    """All of one split, in order."""
    counts = earlier_counts(prefix)
    if not counts:
        raise InputError(f"{prefix}: there is no {prefix}.shard-I-of-N. Give the --out of a run with --shard.")
    if len(counts) > 1:
        raise InputError(
            f"{prefix}: there are shards of {' and of '.join(map(str, counts))}, which would repeat each other's work. "
            f"Delete one set, as with {prefix}.shard-*-of-{counts[0]}*."
        )
    paths = [shard_path(prefix, number, counts[0]) for number in range(1, counts[0] + 1)]
    if missing := [f"{number}/{counts[0]}" for number, path in enumerate(paths, 1) if not path.exists()]:
        raise InputError(
            f"{prefix}: {len(missing)} of {counts[0]} shards are missing or unfinished: {examples(missing, 20)}. "
            "Run them with --shard, or submit the command again."
        )
    return paths


class Merge(Role):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.paths, headers = _shard_files(prefix), []
        for number, path in enumerate(self.paths, 1):
            if (header := read_header(path)) is None:
                raise self._damaged(path)
            if header["release"] != __version__:
                raise InputError(
                    f"{path}: bayesgen {header['release']} wrote this. Merge with it, or run the shards again."
                )
            if header["shard"] != number:
                raise InputError(f"{path}: this repeats shard {header['shard']}. Run shard {number}/{len(self.paths)}.")
            headers.append(header)
        odd = [
            [path for path, other in zip(self.paths, headers, strict=True) if _differences(own, other)]
            for own in headers[:5]
        ]
        self.header = headers[odd.index(fewest := min(odd, key=len))]
        if fewest:
            changed = _differences(self.header, headers[self.paths.index(fewest[0])])
            raise InputError(
                f"{', '.join(map(str, fewest))}: unlike the other shards in {changed}. Run them all alike."
            )
        self._checked = False
        self._readers = [_records(path.absolute()) for path in self.paths]

    @staticmethod
    def _damaged(path: Path) -> InputError:
        return InputError(f"{path}: the shard is damaged or cut short. Delete it, and run it again.")

    def _check_unchanged(self) -> None:
        """Once, as the shards did. Later loops may have read more inputs."""
        if not self._checked and (changed := _differences(self.header, {"release": __version__, **self.identify()})):
            raise InputError(
                f"{self.paths[0]}: {changed} changed after the shards were run. Delete them, and run them again."
            )
        self._checked = True

    def before_writing(self) -> None:
        self._check_unchanged()  # A changed config can lead the run past the shards' loop.

    def split(self, axis: str, count: int, work: Work[Outcome]) -> Iterator[Outcome]:
        self._check_unchanged()
        for number in range(count):
            path = self.paths[number % len(self.paths)]
            try:
                unit, outcome = _DataOnly(io.BytesIO(next(self._readers[number % len(self.paths)])[0])).load()
            except (StopIteration, pickle.UnpicklingError) as error:
                raise self._damaged(path) from error
            if unit != (axis, number, count):
                raise InputError(f"{path}: it split the work differently from this run. Run all the shards again.")
            yield outcome
