"""The files that an `--out` prefix already has, and which of them a new run may replace.

A run's record lists its files by ending, such as `.summary.tsv`, with their checksums. A new run replaces only files
that a record lists and that have not changed since. If they are another command's, they are not replaced but renamed:
after `polygenic --out height` and `gwas --out height`, the first run is whole under the prefix `height.polygenic`.
Only its record and the files that the second run needs the names of are renamed, so that scripts still find the rest.
Such a run is said to be set aside, and its record lists the renamed endings under `set_aside`.
"""

import glob
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesgen_cli.base.atomic import Stage, check_writable, foreign_file_error
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.io.run_record import Record, describe_file, job_of, read_record, write_record

DRAWS_KIND = "bayesgen draws"
DRAWS_ENDING = ".h5"
_RESULT_COLUMN = re.compile(rb"[a-z][a-z0-9_]*")
_MAX_RECORD_BYTES = 64 << 20


def table_ending(table: str) -> str:
    """Give what follows the prefix in the name of a table's file."""
    return f".{table}.tsv"


def file_of_run(prefix: str, record: Record, ending: str) -> Path:
    """Find a file of the run whose record is `PREFIX.json`, also if that run has been set aside."""
    if "set_aside" in record and ending not in record["set_aside"]:
        return Path(prefix.removesuffix(f".{job_of(record)}") + ending)
    return Path(prefix + ending)


@dataclass(frozen=True)
class _EarlierRun:
    """A finished run, as its record describes it."""

    prefix: str
    """The prefix of its record, which is `PREFIX.<command>` once the run has been set aside."""
    record: Record

    @property
    def files(self) -> dict[str, dict[str, Any] | None]:
        """The size and checksum of each file, by its ending. The records of release 0.1.0 give neither."""
        if "files" in self.record:
            return self.record["files"]
        draws = [DRAWS_ENDING] if self.record["draws"] else []
        return dict.fromkeys([*map(table_ending, self.record["tables"]), *draws])

    def path(self, ending: str) -> Path:
        """Give the path of this run's file with the given ending."""
        return file_of_run(self.prefix, self.record, ending)

    def is_unchanged(self, ending: str) -> bool:
        """Tell whether a file still has the size and checksum that this run recorded for it, if it recorded any."""
        written, path = self.files[ending], self.path(ending)
        if written is None:
            return ending != DRAWS_ENDING or _holds_draws(path)
        return path.stat().st_size == written["bytes"] and describe_file(path) == written


def _holds_draws(path: Path) -> bool:
    """Tell whether a file is one of our HDF5 files of posterior draws."""
    from bayesgen_cli.base.hdf5 import kind_of

    return kind_of(path) == DRAWS_KIND


def _earlier_run(prefix: str) -> _EarlierRun | None:
    """Load the record of an earlier run with this prefix, or give None if there is no readable one."""
    try:
        too_large = Path(f"{prefix}.json").stat().st_size > _MAX_RECORD_BYTES
        return None if too_large else _EarlierRun(prefix, read_record(prefix))
    except (InputError, OSError):
        return None


def _first_columns(path: Path) -> list[bytes]:
    """Read the first two column names of a TSV file."""
    with path.open("rb") as stream:
        return stream.readline(1000).rstrip(b"\n").split(b"\t")[:2]


@dataclass(frozen=True)
class Changes:
    """What a new run does to the files of earlier runs on its prefix."""

    renamed: dict[Path, Path]
    """Other commands' files, and their new names."""
    outdated: list[Path]
    """Tables and draws of this command's earlier run, which are deleted since they would pass for the new run's."""
    staying: dict[str, Any]
    """That run's other files, such as exports, by ending. The new record takes them over."""


class Prefix:
    """An `--out` prefix, as a run of the command `job` finds it."""

    def __init__(self, prefix: str, job: str, inputs: Iterable[str | Path]) -> None:
        self.prefix, self.job, self.inputs = prefix, job, list(inputs)
        self.latest = _earlier_run(prefix)
        others = (_earlier_run(path.removesuffix(".json")) for path in glob.glob(f"{glob.escape(prefix)}.*.json"))
        set_aside = (run for run in others if run and "set_aside" in run.record)
        self.runs = [run for run in set_aside if run.prefix == self._set_aside_prefix(run)]
        self.runs += filter(None, [self.latest])

    def _set_aside_prefix(self, run: _EarlierRun) -> str:
        """Give the prefix under which an earlier run of another job is kept."""
        return f"{self.prefix}.{job_of(run.record)}"

    def path(self, ending: str) -> Path:
        return Path(self.prefix + ending)

    def check(self, endings: Collection[str], written: dict[str, Path] | None = None) -> None:
        """Stop unless these files can be written with no loss. `written` has their new contents, once those exist."""
        check_writable(map(self.path, [*endings, ".json"]), self.inputs)
        if self.path(".json").exists() and self.latest is None:
            raise foreign_file_error(self.path(".json"))
        if self.latest is not None and job_of(self.latest.record) != self.job:
            self._check_can_set_aside(self.latest)
        for ending in endings:
            if (path := self.path(ending)).exists() and path.stat().st_size:
                self._check_replaceable(ending, (written or {}).get(ending))

    def _check_replaceable(self, ending: str, new: Path | None) -> None:
        """Allow a file to be overwritten only if it is a result of an earlier run and has not been changed since."""
        owners = [run for run in self.runs if ending in run.files and run.path(ending) == self.path(ending)]
        if owners and not any(run.is_unchanged(ending) for run in owners):
            raise InputError(
                f"{self.path(ending)}: this file has changed since a run wrote it, and this run would overwrite it. "
                "Change --out, or delete the file."
            )
        if not (owners or self._is_an_unlisted_result(ending, new)):
            raise foreign_file_error(self.path(ending))

    def _is_an_unlisted_result(self, ending: str, new: Path | None) -> bool:
        """Tell whether a file that no run record lists is nevertheless a result of an earlier run.

        A workflow manager deletes the record before a rerun, which leaves results to be known by their content.
        """
        if ending == DRAWS_ENDING:
            return _holds_draws(self.path(ending))
        # The records of release 0.1.0 list only tables.
        if self.latest and "files" not in self.latest.record and job_of(self.latest.record) == self.job:
            return True
        # Simulated tables are made to look like real data, so their header shows nothing.
        if self.job.startswith("simulate") or not ending.endswith(".tsv"):
            return False
        columns = _first_columns(self.path(ending))
        return bool(_RESULT_COLUMN.fullmatch(columns[0])) and (new is None or columns == _first_columns(new))

    def _check_can_set_aside(self, run: _EarlierRun) -> None:
        """Stop if the earlier run cannot be renamed without overwriting another run's record.

        The prefix that a run is set aside to may be one that the user chose for another run.
        """
        record = Path(f"{self._set_aside_prefix(run)}.json")
        if not record.exists():
            return
        occupant = _earlier_run(self._set_aside_prefix(run))
        # Release 0.1.0 set records aside as plain copies, which still name their first prefix.
        first_prefix = Path(str((occupant.record.get("settings") or {}).get("out"))).name if occupant else None
        if occupant is None or not ("set_aside" in occupant.record or first_prefix == Path(self.prefix).name):
            raise InputError(
                f"{self.prefix}.json is the record of another command, and cannot be renamed to {record}, which "
                "exists. Change --out."
            )

    def plan(self, endings: Collection[str], stage: Stage) -> Changes:
        """Work out what happens to earlier runs' files when files with these `endings` are put in place."""
        inputs = {Path(path).resolve() for path in self.inputs}
        changes = Changes({}, [], {})
        for run in self.runs:
            if job_of(run.record) != self.job:
                changes.renamed.update(self._set_aside(run, endings, stage))
                continue
            if run is not self.latest:
                changes.outdated.append(Path(f"{run.prefix}.json"))
            for ending in run.files:
                path = run.path(ending)
                if (path == self.path(ending) and ending in endings) or not path.is_file():
                    continue
                is_result = ending == DRAWS_ENDING or ending in map(table_ending, run.record["tables"])
                if is_result and path.resolve() not in inputs and run.is_unchanged(ending):
                    changes.outdated.append(path)
                elif path == self.path(ending) and run.files[ending]:
                    changes.staying[ending] = run.files[ending]
        return changes

    def _set_aside(self, run: _EarlierRun, endings: Collection[str], stage: Stage) -> dict[Path, Path]:
        """Write a run's record under its new prefix. Returns the files to rename, with their new names."""
        aside = self._set_aside_prefix(run)
        present = [ending for ending in run.files if run.path(ending).is_file()]
        # `dropped` would be read as the new run's, also if that drops nothing.
        clashing = [
            ending
            for ending in present
            if run.path(ending) == self.path(ending) and (ending in endings or ending == table_ending("dropped"))
        ]
        if not clashing and run is not self.latest:
            return {}
        moves = {self.path(ending): Path(aside + ending) for ending in clashing}
        if run is not self.latest or not Path(f"{aside}.json").exists():
            for taken in filter(Path.exists, moves.values()):
                raise InputError(f"{taken}: a file of the earlier run would be renamed to this one. Change --out.")
        files = {ending: run.files[ending] or describe_file(run.path(ending)) for ending in present}
        renamed = [*run.record.get("set_aside", ()), *clashing]
        write_record({**run.record, "files": files, "set_aside": renamed}, stage(Path(f"{aside}.json")))
        names = ", ".join(["its record", *(path.name for path in moves)])
        log.info(f"The earlier {job_of(run.record)} run is kept under the prefix {aside}, with new names for {names}.")
        return moves
