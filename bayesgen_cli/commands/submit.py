"""`bayesgen submit`, which runs a command on SLURM.

A run is made of independent *units* of work, such as chains or loci. Each *shard* is one task of a job array and runs
some of the units, and a last job merges their outcomes.
"""

import glob
import hashlib
import json
import math
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem, ShellComplete

from bayesgen.analysis import Analysis
from bayesgen.inputs.common import MAX_SHARDS, PREPARE
from bayesgen.options import Options
from bayesgen.run import RESULT_NEUTRAL_OPTIONS, file_fingerprint, result_settings
from bayesgen_cli.base.atomic import check_replaceable, check_writable, staging
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.analysis_command import AnalysisCommand
from bayesgen_cli.commands.main import FAILED, PROGRAM, cli, parse
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.io.patterns import MAX_FILES, expand_braces
from bayesgen_cli.io.slurm import queue
from bayesgen_cli.io.slurm.script import Request, batch_script

_EXAMPLES = """\b
Examples:
  bayesgen submit --config configs/slurm.toml -- gwas --geno ukb.h5 --pheno height.tsv --out height
  bayesgen submit --shards 4 --dry-run -- polygenic --geno herd --pheno milk.tsv --iterations 5000 --out milk
"""
_DEFAULT_MAX_SHARDS = 50
_SECONDS_PER_SHARD = 600
"""By default, a run gets a shard for each so many seconds of work, up to the number above."""
_CHECK_TIMEOUT_SECONDS = 900
_TIME_MARGIN = 3
"""A job asks for this multiple of its estimate, since a node may be slower than the login node."""
_EXTRA_MINUTES = 10
"""This is added to each job's time limit."""
_MEMORY_MARGIN = 2
"""A job asks for this multiple of its estimated memory, since passing the limit kills it."""
_EXTRA_MB_PER_CPU = 500
"""This is added to each job's memory, for each of its CPUs."""


def _estimate(arguments: Sequence[str], prefix: str) -> dict[str, float]:
    """Have `check --estimate` give the run's seconds, memory and number of units, for one thread."""
    log.info("Checking the run, and estimating its cost.")
    command = [*PROGRAM, "check", "--estimate", *options.without(arguments, "--threads"), "--threads", "1", "--quiet"]
    advice = "Give --minutes and --memory-mb."
    try:
        process = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, stdin=subprocess.DEVNULL, timeout=_CHECK_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(
            f"{prefix}: setting this run up takes over {_CHECK_TIMEOUT_SECONDS // 60} minutes here. {advice}"
        ) from error
    estimates = dict(
        re.findall(r"^\w+\t(estimated_seconds|estimated_memory_mb|units)\t(.*)$", process.stdout, re.MULTILINE)
    )
    if process.returncode in (1, 2):  # `check` has printed its error.
        raise click.exceptions.Exit(process.returncode)
    if "estimated_seconds" not in estimates:
        raise SettingError(f"`check` has no estimate for the run of {prefix}. {advice}")
    return {item: float(value) for item, value in estimates.items()}


def _size_jobs(request: Request, count: int | None, estimate: dict[str, float]) -> tuple[Request, int]:
    """Choose the number of shards, and each job's time and memory, where the user has not."""
    seconds = estimate["estimated_seconds"]
    units = int(estimate.get("units", 1))
    count = count or max(1, min(units, _DEFAULT_MAX_SHARDS, math.ceil(seconds / _SECONDS_PER_SHARD)))
    seconds_per_shard = seconds * math.ceil(units / count) / units
    minutes = request.minutes or math.ceil(_TIME_MARGIN * seconds_per_shard / 60) + _EXTRA_MINUTES
    memory = (
        request.memory_mb
        or math.ceil(_MEMORY_MARGIN * estimate["estimated_memory_mb"]) + _EXTRA_MB_PER_CPU * request.cpus
    )
    return replace(request, minutes=minutes, memory_mb=memory), count


def _wildcard_matches(settings: dict[str, Any]) -> Iterator[list[str]]:
    """Give the files that each wildcard among the settings finds now."""
    words = (word for value in settings.values() for word in (value if isinstance(value, list) else [value]))
    for word in words:
        if isinstance(word, str) and re.search(r"[*?[]", word) and not os.path.exists(word):
            yield [str(Path(name)) for pattern in islice(expand_braces(word), MAX_FILES) for name in glob.glob(pattern)]


def _unfinished(prefix: str, count: int, planned: Options) -> list[int]:
    """List the shards to run: those that are missing, are of other settings, or whose inputs have since changed."""
    from bayesgen_cli.execution.shards import is_current, shard_path

    settings = result_settings(planned)
    current_stamp = cache(lambda name: file_fingerprint(Path(name)) if os.path.isfile(name) else None)
    matched = list(_wildcard_matches(settings))
    numbers = range(1, count + 1)
    return [
        number
        for number in numbers
        if not is_current(shard_path(prefix, number, count), settings, current_stamp, matched)
    ]


def _merged_failures(prefix: str, count: int, analysis: Analysis, planned: Options) -> list[str] | None:
    """Give the failures of the finished run, or None unless these shards' results are all there."""
    from bayesgen_cli.execution.shards import shard_path
    from bayesgen_cli.io.result import table_path

    last_shard_time = max(shard_path(prefix, number, count).stat().st_mtime for number in range(1, count + 1))
    is_store = analysis.writes_store
    path = Path(prefix if is_store else f"{prefix}.json")
    if not (path.is_file() and path.stat().st_mtime >= last_shard_time):
        return None
    if is_store:
        return []
    try:
        record = json.loads(path.read_bytes())
        deciding = {name: value for name, value in planned.values().items() if name not in RESULT_NEUTRAL_OPTIONS}
        same_settings = all(dict(record["settings"]).get(name) == value for name, value in deciding.items())
        complete = same_settings and all(table_path(prefix, name).exists() for name in record["tables"])
        return record["failures"] if complete else None
    except (ValueError, TypeError, KeyError):
        return None


def _complete(context: click.Context, _argument: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """Offer shell completions for the bayesgen command that follows `--`."""
    return ShellComplete(cli, {}, "bayesgen", "").get_completions(list(context.params["arguments"] or ()), incomplete)


@options.with_config_and_quiet
@click.command(cls=Command, epilog=_EXAMPLES, context_settings={"allow_interspersed_args": False})
@click.option(
    "--shards",
    "count",
    type=click.IntRange(1, MAX_SHARDS),
    show_default=f"those of an earlier try, or one for each 10 minutes of work, up to {_DEFAULT_MAX_SHARDS}",
    help="The tasks of the array.",
)
@click.option("--cpus", type=click.IntRange(1), default=1, help="CPUs for each job.")
@click.option("--minutes", type=click.IntRange(1), show_default="from `check`", help="Each job's time limit.")
@click.option("--memory-mb", type=click.IntRange(1), show_default="from `check`", help="Each job's memory.")
@click.option("--partition", metavar="NAME", help="SLURM's partition.")
@click.option("--account", metavar="NAME", help="SLURM's account.")
@click.option("--sbatch", metavar="OPTION", multiple=True, help="Another directive, as in --sbatch=--qos=short.")
@click.option("--setup", metavar="LINE", multiple=True, help="A line of shell to run first, such as `module load ...`.")
@click.option("--dry-run", is_flag=True, help="Print the batch script, and submit nothing.")
@click.argument(
    "arguments", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND ...", shell_complete=_complete
)
def command(arguments: tuple[str, ...], count: int | None, dry_run: bool, **given: Any) -> None:
    """Run a command on SLURM, as an array of shards and a merge that waits for them.

    A profile is a --config file of these options. Submitting again runs only what is unfinished.
    """
    from bayesgen_cli.execution.shards import existing_shard_counts

    request = Request(**given)
    words = list(arguments[1:] if arguments[0] == "bayesgen" else arguments)
    context = parse(words)
    prefix = getattr(context.obj, "out", None)
    if not isinstance(context.command, AnalysisCommand) or not prefix:
        raise SettingError("a job has no terminal to print to. Give the command an --out.")
    analysis, planned = context.command.analysis, context.obj
    if getattr(planned, "shard", None):
        raise SettingError("submit adds --shard itself. Leave it out, and give --shards before the command.")
    if any(word == "-" or re.search(r"(^|=)/dev/(fd/|stdin)", word) for word in words):
        raise SettingError("a job cannot read this shell's pipes. Save the input to a file first.")
    splits = analysis.has_shards and not getattr(planned, "save_null", None)
    if not splits and (count or 1) > 1:
        raise SettingError(f"`{context.command_path}` runs as one job. Leave out --shards.")
    earlier = existing_shard_counts(prefix)
    other_counts = sorted(set(earlier) - {count})
    if count and other_counts:
        raise InputError(
            f"{prefix}: an earlier try had {other_counts[0]} shards. Give --shards {other_counts[0]}, or delete them."
        )
    count = count or next(iter(earlier), None)
    if not (request.minutes and request.memory_mb):
        if not (analysis.has_shards or analysis.quick):
            raise SettingError(f"there is no estimate for `{context.command_path}`. Give --minutes and --memory-mb.")
        request, count = _size_jobs(request, count, _estimate(words, prefix))
    count, script = count or 1, Path(f"{prefix}.sbatch")
    name = f"bayesgen-{words[0]}-{hashlib.sha256(os.fsencode(os.path.abspath(prefix))).hexdigest()[:8]}"
    text = batch_script(name, request, os.getcwd(), PROGRAM, words, prefix, count if splits else None)
    if dry_run:
        return click.echo(os.fsencode(text), nl=False)

    if running := queue.queued(name):
        raise InputError(f"{prefix}: job {', '.join(running)} is still at work on this. Wait for it, or scancel it.")
    tasks = _unfinished(prefix, count, planned) if splits else []
    failures = _merged_failures(prefix, count, analysis, planned) if splits and not tasks else None
    if failures is not None:
        log.info(f"{prefix} is finished, so there is nothing to submit.")
        for failure in failures:
            log.error(f"Failed: {failure}")
        raise click.exceptions.Exit(FAILED if failures else 0)
    check_writable([script], [])
    check_replaceable(script, b"#SBATCH --job-name=bayesgen-")
    with staging() as stage:
        stage(script).write_bytes(os.fsencode(text))
    prepare_job = queue.submit(script, prefix, argument=PREPARE) if analysis.prepares and len(tasks) > 1 else None
    array_job = queue.submit(script, prefix, tasks, after=prepare_job) if tasks else None
    try:
        merge_job = queue.submit(script, prefix, after=array_job)
    except InputError as error:
        if array_job is None:
            raise
        raise InputError(
            f"job {array_job} runs the shards, but their merge was refused: {error} Submit again when they end."
        ) from error
    shards = f"Job {prepare_job} prepares the run. " if prepare_job else ""
    shards += f"Job {array_job} runs {len(tasks):,} of {count:,} shards. " if array_job else ""
    log.info(f"{shards}Job {merge_job} writes the results. The script is {script}, and the logs are beside it.")
    click.echo(merge_job)
