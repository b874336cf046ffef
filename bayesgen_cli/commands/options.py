"""Options that every command shares, declared once."""

import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import allocated_cpus
from bayesgen_cli.commands.config import load_config
from bayesgen_cli.commands.main import discard

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def take_fields(kind: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Remove from a command's arguments those that are fields of a dataclass."""
    return {field.name: given.pop(field.name) for field in fields(kind) if field.name in given}


def gathered(name: str, kind: Any, declare: Decorator) -> Decorator:
    """Declare options that are the fields of a dataclass, and pass the command one of those as `name`.

    An option that is absent and has no default leaves its field at the dataclass's.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            own = take_fields(kind, given)
            unset = {
                field.name for field in fields(kind) if own.get(field.name) is None and field.default is not MISSING
            }
            value = kind(**{key: own[key] for key in own.keys() - unset})
            return command(**given, **{name: value})

        return declare(gather)

    return decorate


def choice(choices: Mapping[str, Sequence[str]], settings: Any, name: str, text: str, **more: Any) -> Decorator:
    """The option for a field of `settings`, which takes one of `choices[name]` in any letter case."""
    kind, more = click.Choice(choices[name], case_sensitive=False), {"default": getattr(settings, name)} | more
    return click.option(f"--{name.replace('_', '-')}", type=kind, help=text, **more)


def listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def numbers(_ctx: click.Context, _option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    """The callback of an option that takes numbers with commas between them."""
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers with commas between them, as in 1.5,13.") from None


def typed(*flags: str) -> list[str]:
    """Those of the running command's options that were given."""
    ctx = click.get_current_context()
    names = {flag: str(option.name) for option in ctx.command.params for flag in option.opts}
    return [flag for flag in flags if ctx.get_parameter_source(names[flag]) != click.core.ParameterSource.DEFAULT]


def without(arguments: Sequence[str], *flags: str) -> list[str]:
    """Less these options and their values."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if before not in flags and word.partition("=")[0] not in flags]


def refuse(flags: Iterable[str], why: str) -> None:
    for flag in flags:
        raise SettingError(f"{flag} {why}. Leave it out.")


def columns_by_role(given: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """The values of `--column ROLE=NAME`."""
    columns: dict[str, str] = {}
    for item in given:
        role, _, name = (part.strip() for part in item.partition("="))
        role = role.lower().replace("-", "_")
        if not name or columns.setdefault(aliases.get(role, role), name) != name:
            raise click.BadParameter(
                f"{item!r}: give ROLE=NAME, such as effect_allele=A1, once for each role.", param_hint="'--column'"
            )
    return columns


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        # Looked up each time, since a progress bar stands in for stderr while it shows.
        if sys.stderr is not None:
            prefix = prefix if sys.stderr.isatty() else f"{time.strftime('%Y-%m-%d %H:%M:%S')} {prefix}"
            try:
                print(prefix + record.getMessage(), file=sys.stderr, flush=True)
            except OSError:  # Nobody is listening, which is no reason to lose the results.
                discard(sys.stderr)


def _set_up_messages(ctx: click.Context, _option: click.Parameter, quiet: bool) -> bool:
    ctx.meta["quiet"] = quiet
    log.handlers = [_Messages()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    return quiet


def _size_pools(_ctx: click.Context, _option: click.Parameter, threads: int | None) -> int:
    threads = threads or allocated_cpus()
    if "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    return threads


def _remember_config(ctx: click.Context, option: click.Parameter, path: str | None) -> None:
    ctx.meta["config"] = load_config(ctx, option, path)


def check_prefix_name(_ctx: click.Context, _option: click.Parameter, prefix: str | None) -> str | None:
    if prefix is not None and os.path.basename(prefix) in ("", ".", "..", "-"):
        raise click.BadParameter(f"{prefix!r} does not start a file name. Give one, as in results/yield.")
    if prefix is None and sys.stdout is None:
        raise click.BadParameter("stdout is closed, so give a prefix.")
    return prefix


def store_out(metavar: str, text: str) -> Decorator:
    def check(_ctx: click.Context, _option: click.Parameter, name: str) -> str:
        if name == "-":
            raise click.BadParameter("a store cannot go to standard output. Give a file name.")
        return name

    return click.option("--out", metavar=metavar, required=True, callback=check, help=text)


def _split(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...] | None:
    items = tuple(item.strip() for text in given for item in text.split(",") if item.strip())
    if given and not items:
        raise click.BadParameter("the list is empty.")
    return items or None


list_option = functools.partial(click.option, multiple=True, callback=_split)
"""Repeated or comma-separated. Gives None if it is absent."""
files_option = functools.partial(click.option, metavar="FILE", multiple=True)
"""Repeatable, and every file applies."""
id_column = click.option(
    "--id",
    "id_column",
    metavar="NAME",
    show_default="IID, or the column that holds the samples' IDs",
    help="The column of sample IDs, in each table of samples that has it.",
)
case = click.option("--case", metavar="LABEL", help="Which of a trait's two labels marks a case.")
missing = list_option(
    "--missing",
    metavar="CODE,...",
    show_default="-9",
    help="Codes for a missing value, beside NA and empty cells. `--missing NA` makes every number a value. "
    "COLUMN=CODE, as in height=0, applies to one column.",
)
out = click.option(
    "--out",
    metavar="PREFIX",
    callback=check_prefix_name,
    help="Write every table to PREFIX.<table>.tsv and the run record to PREFIX.json. "
    "Without it, the main table goes to stdout.",
)
required_out = click.option(
    "--out",
    metavar="PREFIX",
    required=True,
    callback=check_prefix_name,
    help="Start of the name of every file written.",
)
seed = click.option("--seed", type=click.IntRange(0), default=1, help="Seed of all random numbers.")
config = click.option(
    "--config",
    metavar="FILE.toml",
    is_eager=True,
    expose_value=False,
    callback=_remember_config,
    help="Read options from a file. The command line overrides it.",
)
quiet = click.option(
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_set_up_messages,
    help="Print only warnings and errors.",
)
common = together(
    click.option(
        "--threads",
        type=click.IntRange(1, 1024),
        callback=_size_pools,
        show_default="the CPUs that the job was given",
        help="Threads to use. Results do not depend on it.",
    ),
    config,
    quiet,
)
"""Passes `threads` to the command."""
