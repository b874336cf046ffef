"""The `bayesgen` command: finds a subcommand, and turns every failure into one line and an exit status."""

import errno
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, TextIO

import click

from bayesgen_cli import __version__
from bayesgen_cli.base import stopping
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.memory import keep_freed_memory
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands.catalogue import COMMANDS, GROUPS, WITH_OWN_MODULE

FAILED = 3
"""The exit status of a run that did not converge, or failed in part."""
PROGRAM = (sys.executable, "-P", "-m", "bayesgen_cli")
"""This installation, as a command line."""
_METAVARS_NOT_PATHS = ("NAME", "LABEL", "CODE", "CHR", "ROLE", "ID", "I/N")


def _load_command(name: str) -> click.Command:
    """Make the command that has this full name, such as `ldsc h2`."""
    if name in GROUPS:
        return LazyGroup(name, table=GROUPS[name], prefix=f"{name} ", help=COMMANDS[name])
    if name in WITH_OWN_MODULE:
        return importlib.import_module(f"{__package__}.{'import_' if name == 'import' else name}").command
    from bayesgen.analysis import find_analysis
    from bayesgen_cli.commands.analysis_command import AnalysisCommand

    analysis = find_analysis(name)
    assert analysis is not None
    return AnalysisCommand(analysis)


class LazyGroup(click.Group):
    """Imports a subcommand only to run it. `table` gives each one's line of help, and `prefix` starts its full name."""

    def __init__(self, *args: Any, table: dict[str, str], prefix: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.table, self.prefix = table, prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a command only when it is asked for, which keeps start-up short."""
        if cmd_name not in self.table:
            return None
        command = _load_command(self.prefix + cmd_name)
        if ctx.resilient_parsing:
            # The shell is completing a word, and offers files only for paths.
            for option in command.params:
                if option.type is click.STRING and not (option.metavar or "").startswith(_METAVARS_NOT_PATHS):
                    option.type = click.Path()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self.table.items()))


class _Commands(LazyGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keep the arguments as they were typed, for the run record."""
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and turn each expected exception into one message and an exit status."""
        try:
            return super().invoke(ctx)
        except SettingError as error:
            raise click.UsageError(str(error)) from error
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            discard(sys.stdout)
            ctx.exit(0)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            if error.filename is None:
                discard(sys.stdout)
            place = "" if error.filename is None else f"{os.fsdecode(error.filename)}: "
            cure = "Free some space for the output and in $TMPDIR." if full else "Check the path."
            raise click.ClickException(f"{place}{error.strerror or error}. {cure}") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. A sampler that was given --out can go on with --resume.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except MemoryError as error:
            raise click.ClickException(
                "out of memory. `bayesgen check` estimates the need; ask for more, or filter the input."
            ) from error


def discard(stream: TextIO | None) -> None:
    """Redirect stdout or stderr to the null device, after writing to it has failed.

    Otherwise Python would flush the broken stream as it exits, and complain a second time.
    """
    for number, original in enumerate((sys.__stdout__, sys.__stderr__), 1):
        if stream is original:
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)


@click.group(
    cls=_Commands,
    table=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    epilog="Exit status: 0 done, 1 bad input, 2 bad usage, 3 not converged, or failed in part.",
)
@click.version_option(__version__, prog_name="bayesgen")
def cli() -> None:
    """Bayesian statistical genomics."""


def find_command(arguments: Sequence[str]) -> tuple[str, click.Command, list[str]]:
    """Split a command line into its command's full name, that command, and the words that follow."""
    group = arguments[0] if arguments and arguments[0] in GROUPS else None
    name, *rest = arguments[bool(group) :] or [""]
    if name not in (GROUPS[group] if group else COMMANDS):
        listing = " ".join(filter(None, ["bayesgen", group, "--help"]))
        raise SettingError(f"{name!r} is none of the commands of `{listing}`. Give one of those.")
    name = f"{group} {name}" if group else name
    return name, _load_command(name), rest


def parse(arguments: Sequence[str]) -> click.Context:
    """Parse a command line as its command would, without running it. Any fault of usage is raised."""
    handlers, level = log.handlers, log.level
    name, command, rest = find_command(arguments)
    context = command.make_context(name, rest, click.Context(cli, info_name="bayesgen"))
    log.handlers = handlers
    log.setLevel(level)
    return context


def main() -> None:
    """Set the process up for numerical work, and run the command line."""
    # Work is spread over our own threads in fixed pieces, so that results do not depend on their number.
    for pool in ("OPENBLAS", "OMP", "MKL"):
        os.environ[f"{pool}_NUM_THREADS"] = "1"
    keep_freed_memory()
    for number in stopping.SIGNALS:
        signal.signal(number, stopping.handle)
    # Importing numba makes a great many objects that all stay, and searching them for cycles slows start-up and exit.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="bayesgen")
    finally:
        gc.freeze()
