"""The options that nearly every analysis has: output, threads, seed, shards and the length of chains."""

from __future__ import annotations

import os
import re
from typing import Any

import click

from bayesgen.options import FilePath, Option, Options, Plain, Switch, Text, Texts, integer, names, number, switch, text
from bayesgen_cli.inference.sampling import CHECKPOINT_SECONDS, Sampling

MAX_SHARDS = 10_000
PREPARE = "prepare"
"""The value of `--shard` that does only the work which all shards share."""


def _check_prefix(prefix: str) -> str:
    """Refuse an `--out` prefix that names a folder or standard output."""
    if os.path.basename(prefix) in ("", ".", "..", "-"):
        raise click.BadParameter(f"{prefix!r} does not start a file name. Give one, as in results/yield.")
    return prefix


def _check_store_name(name: str) -> str:
    """Refuse standard output as the place for a store."""
    if name == "-":
        raise click.BadParameter("a store cannot go to standard output. Give a file name.")
    return name


def _parse_shard(given: str) -> tuple[int, int] | str:
    """Parse `--shard`, which is either `I/N` or `prepare`."""
    if given.strip().lower() == PREPARE:
        return PREPARE
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", given.strip())
    if not (match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS):
        raise click.BadParameter(f"{given!r}: give I/N, where I runs from 1 to N, and N is at most {MAX_SHARDS:,}.")
    return int(match[1]), int(match[2])


def prefix_option(help: str, **more: Any) -> Any:
    """Declare `--out` as the start of the names of a run's files."""
    return text(help, "PREFIX", convert=_check_prefix, accepted="path", **more)


def store_option(help: str, metavar: str) -> Any:
    """Declare `--out` as the name of an HDF5 store."""
    return text(help, metavar, convert=_check_store_name, required=True, accepted="path")


def shard_option(units: str) -> Any:
    """Declare `--shard` for a run that is divided by these `units`."""
    help = f"Do only part I of N, by {units}. `bayesgen merge` then writes the results."
    return text(help, "I/N", convert=_parse_shard)


ShardOption = Option[str | None, tuple[int, int] | str | None]
OptionalOut = Option[FilePath | None, str | None]
RequiredOut = Option[FilePath, str]


class ThreadOptions(Options):
    SHOWN_LAST = True
    threads: Plain[int | None] = integer(
        "Threads to use. Results do not depend on it.", None, 1, 1024, shown_default="the CPUs that the job was given"
    )


class MemoryOptions(Options):
    SHOWN_LAST = True
    max_memory: Plain[float | None] = number(
        "Plan as if the job had this much memory. Genotypes that do not fit are streamed from $TMPDIR.",
        None,
        0,
        exclusive=True,
        metavar="GB",
        shown_default="the memory that the job was given",
    )


class OutputOptions(ThreadOptions):
    SHOWN_LAST = True
    out: OptionalOut = prefix_option(
        "Write every table to PREFIX.<table>.tsv and the run record to PREFIX.json. "
        "Without it, the shell prints the main table."
    )


class SeedOptions(Options):
    SHOWN_LAST = True
    seed: Plain[int] = integer("Seed of all random numbers.", 1, 0)


class SamplerOptions(SeedOptions):
    SHOWN_LAST = True
    chains: Plain[int] = integer("Independent chains, which run on threads.", Sampling.chains)
    iterations: Plain[int | None] = integer(
        "Iterations per chain, burn-in included.",
        shown_default="until R-hat is at most 1.01 and there are 400 effective samples",
    )
    burn_in: Plain[int | None] = integer(
        "Iterations to discard.", shown_default="500, or 50 after a variational start, or more as needed"
    )
    max_iterations: Plain[int] = integer("The most iterations for a run without --iterations.", Sampling.max_iterations)
    resume: Switch = switch("Resume from PREFIX.checkpoint.h5, if there is one.")
    checkpoint_seconds: Plain[float] = number("The minimum time between checkpoints.", CHECKPOINT_SECONDS, 0)

    @property
    def sampling(self) -> Sampling:
        return self.settings(Sampling)


CHAIN_OPTIONS = tuple(name for name in SamplerOptions.declared() if name != "seed")


class IdOptions(Options):
    id: Text = text(
        "The column of sample IDs, in each table of samples that has it.",
        shown_default="IID, or the column that holds the samples' IDs",
    )


class CaseOptions(Options):
    case: Text = text("Which of a trait's two labels marks a case.", "LABEL")


class MissingCodeOptions(Options):
    missing: Texts = names(
        "Codes for a missing value, beside NA and empty cells. `--missing NA` makes every number a value. "
        "COLUMN=CODE, as in height=0, applies to one column.",
        "CODE,...",
        shown_default="-9",
    )
