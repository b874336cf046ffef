"""Executors that divide a run's units among jobs, and the one that merges their outcomes.

A unit is an independent piece of work, such as a chain or a locus, and a shard is one job. Shard I of N does every
Nth unit. While it works it saves batches of outcomes in the folder
`PREFIX.shard-I-of-N.unfinished`, and at the end it gathers them into the file `PREFIX.shard-I-of-N`. The values that
all shards need are in the folder `PREFIX.shard-prepared`.

Each file has a *header* that identifies its run: the release of bayesgen, the settings, and a fingerprint of each input
file. Work is reused or merged only where the headers agree. `Stages` is a run's plan: its units, and how to combine
their outcomes.
"""

import glob
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bayesgen_cli import __version__
from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.execution import parts
from bayesgen_cli.execution.executors import Executor
from bayesgen_cli.execution.stages import Preparation, Stages, Value

Header = dict[str, Any]
_SECONDS_PER_BATCH = 1.0
"""A job that is killed outright loses at most about this much finished work."""


def shard_path(prefix: str, number: int, count: int) -> Path:
    """Give the path of a finished shard."""
    return Path(f"{prefix}.shard-{number}-of-{count}")


def _checkpoint_of(shard: Path) -> Path:
    """Name a shard's checkpoint file."""
    return Path(f"{shard}.checkpoint.h5")


def _unfinished_folder(shard: Path) -> Path:
    """Name the folder that holds a running shard's finished units."""
    return Path(f"{shard}.unfinished")


def _differences(first: Header, second: Header) -> str:
    """Say in what two headers differ. The text is empty if they are of one run."""
    if first["release"] != second["release"]:
        return "the release of bayesgen"
    for part in ("settings", "inputs"):
        ours, theirs = first[part], second[part]
        if changed := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
            return f"the {part} ({examples(changed)})"
    return ""


def _batches(shard: Path) -> list[Path]:
    """List the files of finished units that a running shard has saved."""
    return sorted(_unfinished_folder(shard).glob("units-*.h5"))


def _can_resume(shard: Path, differences: Callable[[Header], str]) -> bool:
    """Tell whether a shard left unfinished work of this run. Raise an error if it left work of another run.

    `differences` takes the saved header, and says how it differs from this run's, or gives "" if it does not.
    """
    if _unfinished_folder(shard).is_file():
        raise InputError(f"{_unfinished_folder(shard)}: an earlier release left this unfinished shard. Delete it.")
    if (earlier := parts.read_header(_unfinished_folder(shard) / "header.h5")) is None:
        return False
    changed = differences(earlier)
    if changed and (_batches(shard) or _checkpoint_of(shard).exists()):
        raise InputError(
            f"{_unfinished_folder(shard)}: the run that left this differs from this one in {changed}. Repeat that "
            f"run's command, or delete {str(shard).rpartition('.shard-')[0]}.shard-* to start again."
        )
    return not changed


class _SavedPreparation(Preparation):
    """Reads a value that another job of the same run has saved, or else computes and saves it."""

    def __init__(self, folder: Path, header: Callable[[], Header]) -> None:
        self.folder, self._header = folder, header

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        """Read the value called `name` if it was saved for these same inputs, and otherwise compute and save it."""
        path, header = self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.h5", self._header()
        if (saved := parts.read_header(path)) is not None and not _differences(saved, header):
            log.info(f"Read {name} from {self.folder}.")
            return parts.get(path, "value")
        value = compute()
        self.folder.mkdir(exist_ok=True)
        with parts.create(path, header) as file:
            parts.put(file, "value", value)
        return value


class _ClusterJob(Executor):
    """One of the jobs of a divided run."""

    resumes = True

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix, self._header = prefix, Header()
        self._prepared = Path(f"{prefix}.shard-prepared").absolute()
        self.preparation = _SavedPreparation(self._prepared, self.header)

    def header(self) -> Header:
        """Give this run's header. Call it only after all inputs are read, since the first call fingerprints them."""
        self._header = self._header or {"release": __version__, "folder": os.getcwd(), **self.identify()}
        return self._header


class Preparer(_ClusterJob):
    """Stops after the preparation, so that the shards which follow find it saved."""

    def checkpoint_path(self, out: str | None) -> None:
        """Give no path, since nothing is sampled."""
        return None

    def execute(self, stages: Stages[Value]) -> None:
        log.info(f"Prepared {stages.n_units:,} {stages.unit_name}. The shards of {self.prefix} can now run.")


class Shard(_ClusterJob):
    """Does every `count`th unit. A job that was cut short goes on after the last unit that it saved."""

    def __init__(self, prefix: str, number: int, count: int) -> None:
        super().__init__(prefix)
        self.number, self.count, self.path = number, count, shard_path(prefix, number, count)

    def checkpoint_path(self, out: str | None) -> Path:
        return _checkpoint_of(self.path)

    def _saved_units(self, header: Header) -> set[int]:
        """Give the numbers of the units that an interrupted job of this run saved, and delete any damaged batch.

        If there is nothing to resume, this starts an empty folder for unfinished work.
        """
        if self.path.exists() and self.path.stat().st_size and not parts.is_ours(self.path):
            raise InputError(f"{self.path}: the shard would overwrite this file, which holds other data. Delete it.")
        folder = _unfinished_folder(self.path)
        if not _can_resume(self.path, lambda earlier: _differences(earlier, header)):
            folder.mkdir(exist_ok=True)
            for batch in _batches(self.path):
                batch.unlink()
            with parts.create(folder / "header.h5", header):
                pass
        saved = set[int]()
        for batch in _batches(self.path):
            if (listed := parts.read_header(batch)) is None:
                batch.unlink()
            else:
                saved.update(listed["units"])
        return saved

    def _save(self, batch: dict[int, Any]) -> None:
        """Write the outcomes in `batch` to a file of their own, and empty it."""
        if batch:
            path = _unfinished_folder(self.path) / f"units-{min(batch):09}.h5"
            with parts.create(path, {"units": list(batch)}) as file:
                for number, outcome in batch.items():
                    parts.put(file, str(number), outcome)
            batch.clear()

    def _run_units(self, stages: Stages[Any], numbers: Sequence[int]) -> None:
        """Run the numbered units, and save their outcomes at intervals and when interrupted."""
        batch, saved_at = dict[int, Any](), time.monotonic()
        try:
            with progress(f"Shard {self.number}, {stages.unit_name}") as update:
                for done, (number, outcome) in enumerate(zip(numbers, stages.run_units(numbers), strict=True), 1):
                    batch[number] = outcome
                    if time.monotonic() - saved_at > _SECONDS_PER_BATCH:
                        self._save(batch)
                        saved_at = time.monotonic()
                    update(done, len(numbers))
        finally:
            self._save(batch)

    def execute(self, stages: Stages[Value]) -> None:
        """Run those of this shard's units that are not yet saved, then gather all its outcomes into its part file."""
        header = self.header() | {"shard": self.number, "units": [stages.unit_name, stages.n_units]}
        numbers, saved = range(self.number - 1, stages.n_units, self.count), self._saved_units(header)
        log.info(
            f"Shard {self.number} of {self.count} has {len(numbers):,} of the {stages.n_units:,} {stages.unit_name}."
        )
        if saved:
            log.info(f"Resuming shard {self.number} after {len(saved):,} of its units.")
        self._run_units(stages, [number for number in numbers if number not in saved])
        with parts.create(self.path, header) as file:
            for path in _batches(self.path):
                with parts.FORMAT.open(path) as batch:
                    for name in sorted(batch.keys() - {"header"}):
                        batch.copy(name, file)
        shutil.rmtree(_unfinished_folder(self.path))
        _checkpoint_of(self.path).unlink(missing_ok=True)
        log.info(f"Wrote {self.path}. When all {self.count} are there, run `bayesgen merge` on {self.prefix}.")


def is_current(
    path: Path, settings: dict[str, Any], fingerprint_of: Callable[[str], str | None], wildcard_matches: list[list[str]]
) -> bool:
    """Tell whether the shard at `path` is finished, with these settings and with its input files as they are now.

    `wildcard_matches` lists the files that each wildcard in the settings finds now. If the shard must be run again, and
    another run's unfinished work would stop that job, the error is raised here.
    """

    def differences(header: Header) -> str:
        """Say how a saved header differs from the present run's."""
        names = list(header["inputs"])
        # A file that a wildcard newly matches is a new input, if it has the suffix of one that the run read.
        for files in wildcard_matches:
            suffixes = {Path(name).suffix for name in files if name in header["inputs"]}
            names += [name for name in files if Path(name).suffix in suffixes]
        inputs = {name: fingerprint_of(name) for name in names}
        return _differences(header, {"release": __version__, "settings": settings, "inputs": inputs})

    if (header := parts.read_header(path)) is not None and not differences(header):
        return True
    _can_resume(path, differences)
    return False


def existing_shard_counts(prefix: str) -> list[int]:
    """List each different N among the files `PREFIX.shard-I-of-N`, whether they are finished or not."""
    folder, start = os.path.split(prefix)
    endings = (name[len(start) :] for name in glob.glob(f"{glob.escape(start)}.shard-*", root_dir=folder or None))
    matches = (re.fullmatch(r"\.shard-\d+-of-(\d+)(\.unfinished)?", ending) for ending in endings)
    return sorted({int(match[1]) for match in matches if match})


def _shard_files(prefix: str) -> list[Path]:
    """List the files of one whole set of shards, in order."""
    counts = existing_shard_counts(prefix)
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


def _header_of_shard(path: Path, number: int, count: int) -> Header:
    """Read a shard's header, and refuse a shard that is damaged, misnumbered or from another release."""
    if (header := parts.read_header(path)) is None:
        raise InputError(f"{path}: the shard is damaged, cut short or of an earlier release. {parts.FORMAT.cure}")
    if header["release"] != __version__:
        raise InputError(f"{path}: bayesgen {header['release']} wrote this. Merge with it, or run the shards again.")
    if header["shard"] != number:
        raise InputError(f"{path}: this repeats shard {header['shard']}. Run shard {number}/{count}.")
    return header


class Merge(_ClusterJob):
    """Reads the shards' outcomes one at a time, in place of running the units, and combines them."""

    def __init__(self, prefix: str) -> None:
        """Find all the shards of `prefix`, and check that they come from one run."""
        super().__init__(prefix)
        self.paths = _shard_files(prefix)
        self._absolute = [path.absolute() for path in self.paths]
        self._headers = [_header_of_shard(path, k, len(self.paths)) for k, path in enumerate(self.paths, 1)]
        # Of the first few headers, trust the one that most shards agree with, so that an error names the minority.
        unlike = [
            [number for number, other in enumerate(self._headers) if _differences(header, other)]
            for header in self._headers[:5]
        ]
        odd_shards = min(unlike, key=len)
        self.call = self._headers[unlike.index(odd_shards)]
        """The header that says which analysis the shards ran, with which keywords and in which folder."""
        if odd_shards:
            names = (str(self.paths[k]) for k in odd_shards)
            changed = _differences(self.call, self._headers[odd_shards[0]])
            raise InputError(f"{', '.join(names)}: unlike the other shards in {changed}. Run them all alike.")

    def header(self) -> Header:
        """Give this run's header, or raise an error if it differs from the shards'."""
        header = super().header()
        if changed := _differences(self.call, header):
            raise InputError(
                f"{self.paths[0]}: {changed} changed after the shards were run. Delete them, and run them again."
            )
        return header

    def _outcomes(self, n_units: int) -> Iterator[Any]:
        """Yield each unit's outcome in order, reading one at a time from the shard that ran it."""
        for number in range(n_units):
            yield parts.get(self._absolute[number % len(self.paths)], str(number))

    def execute(self, stages: Stages[Value]) -> Value:
        """Check that the shards ran this same plan, and combine their outcomes."""
        self.header()  # This raises an error if the settings or inputs have changed.
        for path, header in zip(self.paths, self._headers, strict=True):
            if header["units"] != [stages.unit_name, stages.n_units]:
                raise InputError(f"{path}: it split the work differently from this run. Run all the shards again.")
        return stages.combine(self._outcomes(stages.n_units))

    def tidy(self, delete_shards: bool) -> None:
        """Delete what was prepared for the shards, which a later merge can compute again, and optionally the shards."""
        shutil.rmtree(self._prepared, ignore_errors=True)
        for path in self._absolute if delete_shards else ():
            path.unlink()
