"""The options that only the shell has, `--config` and `--quiet`, and the set-up of its messages and threads."""

import logging
import os
import sys
import time
from collections.abc import Sequence

import click

from bayesgen.inputs.common import ThreadOptions
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import allocated_cpus
from bayesgen_cli.commands.config import load_config
from bayesgen_cli.commands.main import discard


def without(arguments: Sequence[str], *flags: str) -> list[str]:
    """Remove these options and their values from a command line."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if before not in flags and word.partition("=")[0] not in flags]


class _StderrHandler(logging.Handler):
    """Writes the log to stderr, with the time unless that is a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write a message to stderr, with a time stamp unless stderr is a terminal."""
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        # It is looked up each time, since a progress bar stands in for stderr while it shows.
        if sys.stderr is not None:
            prefix = prefix if sys.stderr.isatty() else f"{time.strftime('%Y-%m-%d %H:%M:%S')} {prefix}"
            try:
                print(prefix + record.getMessage(), file=sys.stderr, flush=True)
            except OSError:  # Nobody is listening, which is no reason to lose the results.
                discard(sys.stderr)


def _set_up_messages(_ctx: click.Context, _option: click.Parameter, quiet: bool) -> None:
    """Send log messages to stderr, and only warnings if `--quiet` was given."""
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def _remember_config(ctx: click.Context, option: click.Parameter, path: str | None) -> None:
    """Load the `--config` file, and keep it for the run record."""
    ctx.meta["config"] = load_config(ctx, option, path)


def size_thread_pools(threads: int | None) -> int:
    """Give the number of threads to use, and hold polars to it. polars reads that setting once, as it is imported."""
    threads = threads or allocated_cpus()
    if "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    return threads


def config_and_quiet() -> list[click.Parameter]:
    """Make the two options that every command has."""
    return [
        click.Option(
            ["--config"],
            metavar="FILE.toml",
            is_eager=True,
            expose_value=False,
            callback=_remember_config,
            help="Read options from a file. The command line overrides it.",
        ),
        click.Option(
            ["--quiet"],
            is_flag=True,
            expose_value=False,
            callback=_set_up_messages,
            help="Print only warnings and errors.",
        ),
    ]


def with_config_and_quiet(command: click.Command) -> click.Command:
    """Add those two options to a command that is not an analysis."""
    command.params += config_and_quiet()
    return command


threads = click.option(
    "--threads",
    type=ThreadOptions.threads.kind,
    callback=lambda _ctx, _option, given: size_thread_pools(given),
    show_default=ThreadOptions.threads.shown_default,
    help=ThreadOptions.threads.help,
)
