"""Calls to sbatch and squeue."""

import os
import subprocess
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from bayesgen_cli.base.errors import InputError

# A job inherits our variables. Submitted from an array's task, a merge would take itself for a shard.
# Submitted from any job, it would take that job's memory for its own.
# The user's defaults for squeue would hide running jobs, or show finished ones.
_NOT_PASSED_ON = (
    "SLURM_ARRAY_",
    "SLURM_RESTART_COUNT",
    "SLURM_MEM_PER_",
    "SBATCH_ARRAY_INX",
    "SBATCH_JOB_NAME",
    "SQUEUE_",
)
_ARRAY_TOO_LARGE = "Invalid job array specification"


def _call(*command: str) -> str:
    """Run a SLURM program and return its output, or raise an error that quotes its complaint."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_PASSED_ON)}
    try:
        process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=variables)
    except FileNotFoundError as error:
        raise InputError(
            f"{command[0]} is not on the PATH. Run this on a SLURM login node, or give --dry-run to see the script."
        ) from error
    if process.returncode:
        cause = " ".join(process.stderr.split()) or f"{command[0]} failed"
        cure = "Check the profile and the cluster."
        if _ARRAY_TOO_LARGE in cause:
            cure = "Give fewer --shards than the MaxArraySize in `scontrol show config`, which is usually 1001."
        raise InputError(f"{cause}. {cure}")
    return process.stdout.strip()


def queued(name: str) -> list[str]:
    """List the IDs of this user's unfinished jobs of a name."""
    return sorted(set(_call("squeue", "--noheader", "--all", "--me", f"--name={name}", "--format=%F").split()))


def as_ranges(numbers: Sequence[int]) -> str:
    """Write rising numbers as sbatch's `--array` takes them, such as 1-3,5."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def submit(
    script: Path, logs: str, tasks: Sequence[int] = (), after: str | None = None, argument: str | None = None
) -> str:
    """Submit a script, as an array if there are `tasks`, and give the job's ID.

    `logs` starts the name of its log. It waits for the job `after` to succeed, and `argument` is passed to the script.
    """
    # A backslash turns sbatch's patterns off, and cannot be written in the name.
    start = "slurm" if "\\" in logs else logs.replace("%", "%%")
    options = [f"--array={as_ranges(tasks)}", f"--output={start}.%A_%a.log"] if tasks else [f"--output={start}.%j.log"]
    options += [f"--dependency=afterok:{after}", "--kill-on-invalid-dep=yes"] if after else []
    return _call("sbatch", "--parsable", *options, str(script.absolute()), *filter(None, [argument])).partition(";")[0]
