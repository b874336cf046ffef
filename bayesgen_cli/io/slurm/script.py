"""The batch script of a run."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, flag
from bayesgen_cli.base.stopping import STOPPED

_MAX_REQUEUES = 20
_WARNING_SECONDS = 180
_WORD = r"[\w.,:@+=/%&|*\[\]()-]+"

_BODY = """\
# One script serves every job: the preparation if there is one, the array of shards, and the merge.
cd {folder} || exit 1
{setup}bayesgen=({program})
{choose}
# On a signal, bayesgen saves its work and exits with {stopped}. A signal also ends `wait`, so wait again.
signalled=0
trap 'signalled=1 again=1; kill -TERM $! 2>/dev/null' USR1 TERM
"${{job[@]}}" &
again=1
while ((again)); do
    again=0
    wait $!
    status=$?
done
# Bash can lose the status of a child that ends just as the signal comes.
((signalled && (status < 0 || status > 3))) && status={stopped}

# A job that was cancelled is no longer RUNNING, and stays cancelled.
if ((status == {stopped} && ${{SLURM_RESTART_COUNT:-0}} < {requeues})); then
    task=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
    [[ $(squeue --noheader --format=%T --jobs="$task") == RUNNING ]] && scontrol requeue "$task" && sleep 60
fi
exit "$status"
"""
_SHARDED = """\
if [[ -n ${{SLURM_ARRAY_TASK_ID:-}} ]]; then
    job=("${{bayesgen[@]}}" {arguments} --shard "$SLURM_ARRAY_TASK_ID/{count}")
elif [[ ${{1:-}} == prepare ]]; then
    job=("${{bayesgen[@]}}" {arguments} --shard prepare)
else
    job=("${{bayesgen[@]}}" merge -- {prefix})
fi
"""


@dataclass(frozen=True)
class Request:
    """The resources and set-up that each job asks SLURM for."""

    cpus: int = 1
    minutes: int | None = None
    memory_mb: int | None = None
    partition: str | None = None
    account: str | None = None
    sbatch: Sequence[str] = ()
    setup: Sequence[str] = ()

    def __post_init__(self) -> None:
        # sbatch has its own rules of quoting for a directive, so those hold only plain words.
        for name, values, pattern in (
            ("partition", [self.partition], _WORD),
            ("account", [self.account], _WORD),
            ("sbatch", self.sbatch, f"--{_WORD}"),
        ):
            for value in values:
                if value is not None and not re.fullmatch(pattern, value):
                    like = "one long option, as in --sbatch=--qos=short" if name == "sbatch" else "its name"
                    raise SettingError(
                        f"{flag(name)} {value!r} cannot go in a batch script. Give {like}, with no spaces."
                    )


def batch_script(
    name: str,
    request: Request,
    folder: str,
    program: Sequence[str],
    arguments: Sequence[str],
    prefix: str,
    count: int | None,
) -> str:
    """Write the script that every job of a run shares. `count` is None for a command that has no shards."""
    assert request.minutes is not None
    directives = [f"--job-name={name}", "--ntasks=1", f"--cpus-per-task={request.cpus}", f"--time={request.minutes}"]
    directives += [f"--mem={request.memory_mb}M", "--requeue", "--open-mode=append"]
    # SLURM warns the job this long before its time limit, but after at least three quarters of its time.
    directives.append(f"--signal=B:USR1@{min(_WARNING_SECONDS, 15 * request.minutes)}")
    directives += [f"--{option}={value}" for option in ("partition", "account") if (value := getattr(request, option))]
    words = shlex.join(arguments)
    choose = _SHARDED.format(arguments=words, count=count, prefix=shlex.quote(prefix))
    body = _BODY.format(
        folder=shlex.quote(folder),
        setup="".join(f"{line}\n" for line in request.setup),
        program=shlex.join(program),
        choose=choose if count else f'job=("${{bayesgen[@]}}" {words})\n',
        stopped=STOPPED,
        requeues=_MAX_REQUEUES,
    )
    header = "".join(f"#SBATCH {directive}\n" for directive in (*directives, *request.sbatch))
    if not count:
        body = body.partition("\n")[2]  # The first line is a comment about shards.
    return f"#!/bin/bash\n{header}\n{body}"
