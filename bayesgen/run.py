"""One run of an analysis: the inputs that it has read, the files that it may write, and its record."""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesgen.inputs.common import SamplerOptions
from bayesgen.options import Loaded, Options
from bayesgen_cli import __version__
from bayesgen_cli.base.atomic import Stage, WriteMore
from bayesgen_cli.base.errors import SettingError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import allocated_cpus
from bayesgen_cli.execution.executors import Executor
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.patterns import matching_files, split_sheet
from bayesgen_cli.io.prefix import DRAWS_ENDING, Prefix, table_ending
from bayesgen_cli.io.run_record import describe_file, job_name

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.inference.checkpoint import Checkpoint

RESULT_NEUTRAL_OPTIONS = ("out", "shard", "threads", "max_memory", "resume", "checkpoint_seconds")
"""Results do not depend on these options."""
_MAX_CHECKSUMMED_BYTES = 1 << 30
"""The fingerprint of a larger file is its size and modification time, so that each shard need not read all of it."""


@dataclass(frozen=True)
class Caller:
    """What a run needs to know of the script or the shell that started it."""

    command: str
    """The call as text, for the run record."""
    shell: bool = False
    """The run was started from a shell, which gets only the main table unless there is an `--out`."""
    config: str | None = None
    """The file that some options came from."""
    checking: bool = False
    """The run only reports on its inputs, and fits nothing."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """An input that is in memory gets a temporary file name. This maps each such name to the input's keyword."""

    def relabelled(self, value: Any) -> Any:
        """Replace the temporary names of inputs that are in memory, throughout a JSON value."""
        text = json.dumps(value)
        for name, label in self.labels.items():
            text = text.replace(json.dumps(name)[1:-1], f"<{label} in memory>")
        return json.loads(text)


def _describe_input(path: Path, in_part: bool) -> dict[str, Any]:
    """Give an input's path, size and checksum for the run record.

    A pipe has only a path, and a huge file that was read only `in_part` is not read whole for its checksum.
    """
    if not path.is_file() or str(path) == "-":
        return {"path": str(path), "bytes": None, "xxh3_128": None}
    if in_part and (size := path.stat().st_size) > _MAX_CHECKSUMMED_BYTES:
        return {"path": str(path), "bytes": size, "xxh3_128": None}
    return {"path": str(path), **describe_file(path)}


def file_fingerprint(path: Path) -> str:
    """Give text that changes if the file does: its checksum, or the size and modification time of a huge file."""
    if str(path) == "-" or not path.is_file():
        raise SettingError(f"{source_name(path)} is a stream, which shards cannot each read. Save it to a file first.")
    status = path.stat()
    if status.st_size > _MAX_CHECKSUMMED_BYTES:
        return f"{status.st_size} at {status.st_mtime:.0f}"
    return describe_file(path)["xxh3_128"]


def result_settings(options: Options) -> dict[str, Any]:
    """Give, by flag, the values of the options that the results depend on."""
    declared = options.declared()
    return {
        declared[name].flag: value for name, value in options.values().items() if name not in RESULT_NEUTRAL_OPTIONS
    }


def peak_memory_mb() -> float:
    """Give the most memory that this process has held, in megabytes."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


@dataclass
class Run:
    """The state of one run, which an analysis updates as it reads its inputs."""

    name: str
    """The command's name, such as `ldsc h2`."""
    options: Options
    caller: Caller
    executor: Executor = field(default_factory=Executor)
    inputs: list[Path] = field(default_factory=list)
    read_in_part: set[Path] = field(default_factory=set)
    """The inputs of which only a region was read."""
    _writers: list[WriteMore] = field(default_factory=list)
    _after_writing: list[Callable[[], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.out: str | None = getattr(self.options, "out", None)
        self.threads: int = getattr(self.options, "threads", None) or allocated_cpus()
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self.add_inputs([self.caller.config])

    @property
    def checking(self) -> bool:
        """Whether the run only reports on its inputs, as under `bayesgen check`."""
        return self.caller.checking

    @property
    def keeps_every_table(self) -> bool:
        """Whether tables other than the main one will reach the user."""
        return self.out is not None or not self.caller.shell

    def add_inputs(self, paths: Iterable[str | Path | None]) -> None:
        """Record files that were read, or patterns for them, so that they are checksummed and never overwritten."""
        names = (str(path) for path in paths if path and not isinstance(path, Loaded))
        files = (split_sheet(file)[0] for name in names for file in matching_files(name))
        self.inputs = list(dict.fromkeys([*self.inputs, *files]))

    def check_out(self, tables: Iterable[str], draws: bool = False, others: Iterable[str] = ()) -> None:
        """Stop before the long work if the files under the prefix `--out` cannot be written.

        Those are the named `tables`, the posterior draws if `draws` is set, and files with the endings in `others`.
        """
        if self.out is not None:
            endings = [table_ending(name) for name in (*tables, "dropped")]
            if draws:
                endings.append(DRAWS_ENDING)
            Prefix(self.out, job_name(self.name), self.inputs).check([*endings, *others])

    def checkpoint(self) -> Checkpoint:
        """Open the sampler's checkpoint, which is deleted once the results have been written."""
        from bayesgen_cli.inference.checkpoint import Checkpoint

        options = self.options
        assert isinstance(options, SamplerOptions)
        options.settings(Sampling)  # This refuses a bad chain length before any input is read.
        if options.resume and self.out is None:
            raise SettingError("--resume needs the --out of the run to go on with: a run without one saves nothing.")
        path = self.executor.checkpoint_path(self.out)
        resume = options.resume or self.executor.resumes
        checkpoint = Checkpoint(path, resume, options.checkpoint_seconds, self._checkpoint_fingerprint)
        if not self.checking:
            self.after_writing(checkpoint.discard)
        return checkpoint

    def _checkpoint_fingerprint(self) -> list[object] | None:
        """Give the settings and the inputs' fingerprints, which tie a checkpoint to this run.

        It is None if an input is a stream or is in memory.
        """
        if not self.caller.labels and all(str(path) != "-" and path.is_file() for path in self.inputs):
            return [sorted(result_settings(self.options).items()), [file_fingerprint(path) for path in self.inputs]]
        return None

    def identity(self) -> dict[str, Any]:
        """Describe the call and its inputs, so that `merge` can check that shards are of one run, and repeat it."""
        # The merge plans the run again, and must do so within the same memory.
        dropped = set(RESULT_NEUTRAL_OPTIONS) - {"max_memory"}
        keywords = {name: value for name, value in self.options.keywords.items() if name not in dropped}
        return {
            "analysis": self.name,
            "keywords": keywords,
            "command": self.caller.command,
            "config": self.caller.config,
            "settings": result_settings(self.options),
            "inputs": {str(path): file_fingerprint(path) for path in self.inputs},
        }

    def also_write(self, ending: str, write: Callable[[Path], object]) -> None:
        """Have `write(path)` make the file `PREFIX<ending>` together with the tables, if there is an `--out`."""
        self.also_stage(lambda stage: write(stage(Path(f"{self.out}{ending}"))))

    def also_stage(self, write: Callable[[Stage], Any]) -> None:
        """Have `write(stage)` make further files together with the tables, if there is an `--out`.

        `stage(path)` gives the temporary path at which to write a file. All are renamed once all have been written.
        """
        self._writers.append(write)

    def after_writing(self, clean_up: Callable[[], None]) -> None:
        """Have `clean_up` called once the results are safely written."""
        self._after_writing.append(clean_up)

    def record(self) -> dict[str, Any]:
        """Give the facts about this run that go into `PREFIX.json` beside the model's own."""
        record = {
            "version": __version__,
            "subcommand": "check " + self.name if self.checking and self.name != "check" else self.name,
            "command": self.caller.command,
            "seed": getattr(self.options, "seed", None),
            "settings": self.options.values() | {"threads": self.threads},
            "inputs": [_describe_input(path, path in self.read_in_part) for path in self.inputs],
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._clock, 3),
            "peak_memory_mb": round(peak_memory_mb()),
        }
        return self.caller.relabelled(record)

    def write(self, result: Result) -> None:
        """Write the result's files under the prefix `--out`, all of them or none."""
        from bayesgen_cli.io.result import write_result

        def write_more(stage: Stage) -> None:
            for write in self._writers:
                write(stage)

        # Checking a command line never replaces that command's output.
        prefix = f"{self.out}.check" if self.checking else f"{self.out}"
        write_result(result, prefix, self.record(), self.inputs, write_more)
        log.info(f"Wrote {', '.join(result.tables) or 'the run record'} to {prefix}.*")
        for clean_up in self._after_writing:
            clean_up()
