"""The end that all commands share: the run record, the output, the messages and the exit status."""

import json
import os
import resource
import shlex
import sys
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli import __version__
from bayesgen_cli.base import shards
from bayesgen_cli.base.atomic import WriteMore
from bayesgen_cli.base.errors import SettingError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.io.patterns import matching_files, split_sheet
from bayesgen_cli.io.prefix import DRAWS_ENDING, Prefix, table_ending
from bayesgen_cli.io.run_record import describe_file, job_name

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.result import Result

FAILED = 3
_FREE_TO_DIFFER = ("out", "shard", "threads", "resume", "checkpoint_seconds")
_LARGEST_READ_AGAIN = 1 << 30


def report_dropped(dropped: "pl.DataFrame") -> None:
    from bayesgen_cli.data.dropped import count_dropped

    for kind, reason, count in count_dropped(dropped).iter_rows():
        log.info(f"Dropped {count:,} {kind}{'s' * (count != 1)}: {reason}.")


def _describe_input(path: Path) -> dict[str, Any]:
    if not path.is_file() or str(path) == "-":
        return {"path": str(path), "bytes": None, "xxh3_128": None}
    return {"path": str(path), **describe_file(path)}


def stamp(path: Path) -> str:
    """Changes if the file does. A huge one is known by its size and time, so that no shard need read all of it."""
    if str(path) == "-" or not path.is_file():
        raise SettingError(f"{source_name(path)} is a stream, which shards cannot each read. Save it to a file first.")
    status = path.stat()
    return (
        _describe_input(path)["xxh3_128"]
        if status.st_size <= _LARGEST_READ_AGAIN
        else f"{status.st_size} at {status.st_mtime:.0f}"
    )


def run_settings(context: click.Context) -> dict[str, Any]:
    """By option, as JSON values: those that the results depend on."""
    flags = {option.name: option.opts[0] for option in context.command.params if option.name not in _FREE_TO_DIFFER}
    return json.loads(
        json.dumps({flags[name]: own for name, own in context.params.items() if name in flags}, default=str)
    )


def has_settings(record: dict[str, Any], context: click.Context) -> bool:
    """Whether a run record is of this command line's settings."""
    ours = json.loads(json.dumps(context.params, default=str))
    return all(name in _FREE_TO_DIFFER or dict(record["settings"]).get(name) == own for name, own in ours.items())


def peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


class Run:
    """One run of a command. Make it first, so that the record's time covers the reading."""

    def __init__(self, out: str | None) -> None:
        self.out = out
        self.context = click.get_current_context()
        self.checking = str(self.context.info_name).split()[0] == "check"
        """The command line was given to `check`, so the command reports on its inputs and fits nothing."""
        self.started = datetime.now(UTC)
        self.clock = time.monotonic()
        self.inputs: list[Path] = []
        self.add_inputs([self.context.meta.get("config")])
        self.context.meta["run"] = self
        if shards.role is not None:
            shards.role.identify = self._identity

    def origin(self) -> list[object] | None:
        """The settings and the inputs' stamps, unless an input is a stream."""
        if all(str(path) != "-" and path.is_file() for path in self.inputs):
            return [sorted(run_settings(self.context).items()), [stamp(path) for path in self.inputs]]
        return None

    def _identity(self) -> dict[str, Any]:
        """What the shards of one run must share, and how to run it again."""
        return {
            "arguments": self.context.meta["arguments"],
            "folder": os.getcwd(),
            "settings": run_settings(self.context),
            "inputs": {str(path): stamp(path) for path in self.inputs},
        }

    def add_inputs(self, paths: Iterable[str | Path | None]) -> None:
        """Name files that were read, or patterns for them. They are checksummed, and never overwritten."""
        files = (split_sheet(file)[0] for path in paths if path for file in matching_files(str(path)))
        self.inputs = list(dict.fromkeys([*self.inputs, *files]))

    @property
    def subcommand(self) -> str:
        return self.context.command_path.partition(" ")[2]

    def check_out(self, tables: Iterable[str], draws: bool = False, others: Iterable[str] = ()) -> None:
        """Call before long work, so that a bad `--out` is found early. `others` are the endings of further files."""
        if self.out is not None:
            endings = [*map(table_ending, [*tables, "dropped"]), *[DRAWS_ENDING] * draws, *others]
            job = job_name(self.subcommand.removeprefix("check "))
            Prefix(self.out, job, self.inputs).check(endings)

    def record(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "subcommand": self.subcommand,
            "command": shlex.join(["bayesgen", *self.context.meta["arguments"]]),
            "seed": self.context.params.get("seed"),
            "settings": self.context.params,
            "inputs": [_describe_input(path) for path in self.inputs],
            "started": self.started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self.clock, 3),
            "peak_memory_mb": round(peak_memory_mb()),
        }

    def write(self, result: "Result", write_more: WriteMore | None = None) -> None:
        from bayesgen_cli.io.result import print_table, write_result

        if shards.role is not None:
            shards.role.before_writing()
        report_dropped(result.dropped)
        for warning in result.warnings:
            log.warning(warning)
        for failure in result.failures:
            log.error(f"Failed: {failure}")
        if self.out is None:
            print_table(next(iter(result.tables.values())))
        else:
            # Checking a command line never replaces that command's output.
            prefix = self.out + ".check" * self.checking
            write_result(result, prefix, self.record(), self.inputs, write_more)
            log.info(f"Wrote {', '.join(result.tables) or 'the run record'} to {prefix}.*")

    def finish(
        self, result: "Result", once_written: Callable[[], None] = lambda: None, write_more: WriteMore | None = None
    ) -> None:
        self.write(result, write_more)
        once_written()
        if result.failures:
            self.context.exit(FAILED)
