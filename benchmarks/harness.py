"""Timing whole processes, and the tables that the timings go into."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BAYESGEN = Path(sys.executable).with_name("bayesgen")
DATA = Path(os.environ.get("BAYESGEN_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

# A forced BLAS core type can slow peer and product alike.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# A process inherits its parent's peak memory, so the parent must be small.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss, usage[0] + usage[1])
"""

Command = Sequence[object]


class UnavailableError(Exception):
    """A peer or a data set is not on this machine, so its section keeps its last figures."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    stdout: str
    cpu_seconds: float = 0.0


def need_program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise UnavailableError(f"{name} is not on the PATH")
    return path


def need_data(name: str) -> Path:
    if not (DATA / name).is_dir():
        raise UnavailableError(f"{DATA / name} is absent; set BAYESGEN_DATA")
    return DATA / name


def run_once(command: Command, folder: Path, statuses: Sequence[int] = (0,)) -> Timing:
    """Wall time and peak resident memory of one whole process, run in `folder`."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    outcome = subprocess.run(launch, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    stdout, _, figures = outcome.stdout.rstrip().rpartition("\n")
    status, seconds, peak_kb, cpu_seconds = map(float, figures.split())
    if status not in statuses:
        raise RuntimeError(f"{command} ended with {status:.0f}:\n{outcome.stderr[-2000:]}")
    return Timing(seconds, peak_kb * 1024 / 1e6, stdout.rstrip(), cpu_seconds)


def side_by_side(
    commands: Sequence[Command], folder: Path, repeats: int = 3, statuses: Sequence[int] = (0,)
) -> list[Timing]:
    """Run the commands in turn, once to warm the caches and then `repeats` times. Gives each one's median."""
    rounds = [[run_once(command, folder, statuses) for command in commands] for _ in range(repeats + 1)][1:]
    return [
        Timing(
            statistics.median(run.seconds for run in runs),
            max(run.peak_mb for run in runs),
            runs[-1].stdout,
            statistics.median(run.cpu_seconds for run in runs),
        )
        for runs in zip(*rounds, strict=True)
    ]


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
