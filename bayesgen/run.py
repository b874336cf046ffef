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

FREE_TO_DIFFER = ("out", "shard", "threads", "resume", "checkpoint_seconds")
"""Results do not depend on these options."""
_LARGEST_READ_AGAIN = 1 << 30


@dataclass(frozen=True)
class Caller:
    """What a run needs to know of the script or the shell that started it."""

    command: str
    """The call as text, for the run record."""
    shell: bool = False
    """A shell gets only the main table unless there is an `--out`, where Python gets every table."""
    config: str | None = None
    """The file that some options came from."""
    checking: bool = False
    """The run only reports on its inputs, and fits nothing."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The keyword of each input that is in memory, by the name that stands for it."""

    def relabelled(self, value: Any) -> Any:
        """Replace the temporary names of inputs that are in memory, throughout a JSON value."""
        text = json.dumps(value)
        for name, label in self.labels.items():
            text = text.replace(json.dumps(name)[1:-1], f"<{label} in memory>")
        return json.loads(text)


def _describe_input(path: Path) -> dict[str, Any]:
    """Give an input's path, size and checksum for the run record. A pipe has only a path."""
    if not path.is_file() or str(path) == "-":
        return {"path": str(path), "bytes": None, "xxh3_128": None}
    return {"path": str(path), **describe_file(path)}


def stamp(path: Path) -> str:
    """Give text that changes if the file does. A huge file is known by its size and time, so no shard reads it all."""
    if str(path) == "-" or not path.is_file():
        raise SettingError(f"{source_name(path)} is a stream, which shards cannot each read. Save it to a file first.")
    status = path.stat()
    if status.st_size > _LARGEST_READ_AGAIN:
        return f"{status.st_size} at {status.st_mtime:.0f}"
    return describe_file(path)["xxh3_128"]


def deciding_settings(options: Options) -> dict[str, Any]:
    """Give, by flag, the values of the options that the results depend on."""
    declared = options.declared()
    return {declared[name].flag: value for name, value in options.values().items() if name not in FREE_TO_DIFFER}


def peak_memory_mb() -> float:
    """Give the most memory that this process has held, in megabytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


@dataclass
class Run:
    """The state of one run, which an analysis updates as it reads its inputs."""

    name: str
    """The command's name, such as `ldsc h2`."""
    options: Options
    caller: Caller
    executor: Executor = field(default_factory=Executor)
    inputs: list[Path] = field(default_factory=list)
    _writers: list[WriteMore] = field(default_factory=list)
    _after_writing: list[Callable[[], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.out: str | None = getattr(self.options, "out", None)
        self.threads: int = getattr(self.options, "threads", None) or allocated_cpus()
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self.add_inputs([self.caller.config])

    @property
    def checking(self) -> bool:
        return self.caller.checking

    @property
    def keeps_every_table(self) -> bool:
        """Whether tables other than the main one will reach the user."""
        return self.out is not None or not self.caller.shell

    def add_inputs(self, paths: Iterable[str | Path | None]) -> None:
        """Name files that were read, or patterns for them. They are checksummed, and never overwritten."""
        names = (str(path) for path in paths if path and not isinstance(path, Loaded))
        files = (split_sheet(file)[0] for name in names for file in matching_files(name))
        self.inputs = list(dict.fromkeys([*self.inputs, *files]))

    def check_out(self, tables: Iterable[str], draws: bool = False, others: Iterable[str] = ()) -> None:
        """Stop before the long work if `--out` cannot be written. `others` are the endings of further files."""
        if self.out is not None:
            endings = [*map(table_ending, [*tables, "dropped"]), *[DRAWS_ENDING] * draws, *others]
            Prefix(self.out, job_name(self.name), self.inputs).check(endings)

    def checkpoint(self) -> Checkpoint:
        """Open the sampler's checkpoint, which is deleted once the results have been written."""
        from bayesgen_cli.inference.checkpoint import Checkpoint

        options = self.options
        assert isinstance(options, SamplerOptions)
        options.settings(Sampling)  # A bad length of chains is found before any input is read.
        if options.resume and self.out is None:
            raise SettingError("--resume needs the --out of the run to go on with: a run without one saves nothing.")
        path, resume = self.executor.checkpoint_path(self.out), options.resume or self.executor.resumes
        checkpoint = Checkpoint(path, resume, options.checkpoint_seconds, self._origin)
        if not self.checking:
            self.after_writing(checkpoint.discard)
        return checkpoint

    def _origin(self) -> list[object] | None:
        """Give the settings and the inputs' stamps, unless an input is a stream or is in memory."""
        if not self.caller.labels and all(str(path) != "-" and path.is_file() for path in self.inputs):
            return [sorted(deciding_settings(self.options).items()), [stamp(path) for path in self.inputs]]
        return None

    def identity(self) -> dict[str, Any]:
        """Give what the shards of one run must share, and all that a merge needs to repeat the call."""
        keywords = {name: value for name, value in self.options.keywords.items() if name not in FREE_TO_DIFFER}
        return {
            "analysis": self.name,
            "keywords": keywords,
            "command": self.caller.command,
            "config": self.caller.config,
            "settings": deciding_settings(self.options),
            "inputs": {str(path): stamp(path) for path in self.inputs},
        }

    def also_write(self, ending: str, write: Callable[[Path], object]) -> None:
        """Have `write(path)` make the file `PREFIX<ending>` together with the tables, if there is an `--out`."""
        self.also_stage(lambda stage: write(stage(Path(f"{self.out}{ending}"))))

    def also_stage(self, write: Callable[[Stage], Any]) -> None:
        """Have `write(stage)` make further files together with the tables, if there is an `--out`."""
        self._writers.append(write)

    def after_writing(self, tidy: Callable[[], None]) -> None:
        """Have `tidy` called once the results are safely written."""
        self._after_writing.append(tidy)

    def record(self) -> dict[str, Any]:
        """Give the facts about this run that go into `PREFIX.json` beside the model's own."""
        record = {
            "version": __version__,
            "subcommand": "check " + self.name if self.checking and self.name != "check" else self.name,
            "command": self.caller.command,
            "seed": getattr(self.options, "seed", None),
            "settings": self.options.values() | {"threads": self.threads},
            "inputs": [_describe_input(path) for path in self.inputs],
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
        prefix = f"{self.out}{'.check' * self.checking}"
        write_result(result, prefix, self.record(), self.inputs, write_more)
        log.info(f"Wrote {', '.join(result.tables) or 'the run record'} to {prefix}.*")
        for tidy in self._after_writing:
            tidy()
