"""The shell command of an analysis, made from the same declarations as its Python function."""

from __future__ import annotations

import inspect
import os
import shlex
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bayesgen.analysis import Analysis
from bayesgen.options import Option, Options
from bayesgen.run import Caller
from bayesgen_cli.commands import options as shell_options
from bayesgen_cli.commands.main import FAILED
from bayesgen_cli.commands.parsing import Command

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result

_MANY_FILES = "FILE..."
"""An option with this metavar takes all the files that a shell pattern gives, as in `--reads *.bam`."""


def _as_click_option(option: Option[Any, Any]) -> click.Option:
    """Translate a declaration. click shows its default in the help, but the analysis supplies that default itself."""
    flag = f"{option.flag}/--no-{option.flag[2:]}" if option.negatable else option.flag
    kind_settings: dict[str, Any] = (
        {"is_flag": True} if option.is_switch else {"type": option.kind, "metavar": option.metavar}
    )
    if option.n_values > 1:
        kind_settings["nargs"] = option.n_values
    if option.bare_value is not None:
        kind_settings |= {"is_flag": False, "flag_value": option.bare_value}
    if option.shown_default is None and option.default not in (None, ()):
        kind_settings["default"] = option.default
    return click.Option(
        [flag, *option.aliases, option.name],
        multiple=option.repeatable,
        required=(option.required or option.required_in_shell) and not option.argument,
        show_default=option.shown_default,
        help=option.help,
        **kind_settings,
    )


def _as_click_argument(option: Option[Any, Any], name: str) -> click.Argument:
    """Let an option be given as a positional argument too. A plural `name` takes several values."""
    several = name.endswith("s")
    metavar = f"[{name.removesuffix('s').upper()}]{'...' * several}"
    return click.Argument([name], nargs=-1 if several else 1, required=False, metavar=metavar)


class AnalysisCommand(Command):
    """Parses a command line into an analysis's options, runs it, prints its main table and sets the exit status."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, declared = analysis, analysis.options.declared().values()
        params: list[click.Parameter] = [
            _as_click_argument(declaration, declaration.argument) for declaration in declared if declaration.argument
        ]
        params += [*map(_as_click_option, declared), *shell_options.config_and_quiet()]
        examples = f"\b\nExamples:\n{textwrap.indent(analysis.examples, '  ')}"
        super().__init__(analysis.name.split()[-1], params=params, help=inspect.getdoc(analysis.body), epilog=examples)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, self._with_a_flag_for_each_file(args))
        if not ctx.resilient_parsing:
            ctx.obj = self.analysis.options.checked(self._keywords(ctx))
        return rest

    def _with_a_flag_for_each_file(self, args: list[str]) -> list[str]:
        """Repeat the flag before each of several files, so that click accepts a list that the shell expanded."""
        lists = {
            declaration.flag
            for declaration in self.analysis.options.declared().values()
            if declaration.metavar == _MANY_FILES
        }
        spelled, flag = list[str](), None
        for arg in args:
            if arg.startswith("--"):
                flag = arg.partition("=")[0]
            elif flag in lists and spelled[-1] != flag:
                spelled.append(str(flag))
            spelled.append(arg)
        return spelled

    def _keywords(self, ctx: click.Context) -> dict[str, Any]:
        """Give the options that were typed or configured. Positional arguments join the option that they stand for."""
        given = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) != ParameterSource.DEFAULT
        }
        for name, option in self.analysis.options.declared().items():
            if not option.argument:
                continue
            positional = given.pop(option.argument, None) or ()
            words = [positional] if isinstance(positional, str) else list(positional)
            words += given.get(name, ()) if option.repeatable else [given[name]] if name in given else []
            if (option.required and not words) or (len(words) > 1 and not option.repeatable):
                wanted = "one file" if not option.repeatable else "the input"
                raise click.UsageError(f"give {wanted}, as FILE or with {option.flag}.", ctx)
            given[name] = words if option.repeatable else words[0] if words else None
        return given

    def invoke(self, ctx: click.Context) -> None:
        """Run the analysis, print its main table if there is no `--out`, and exit with status 3 if the fit failed."""
        options: Options = ctx.obj
        prints = ctx.meta.get("estimate") or getattr(options, "out", None) is None
        if prints and sys.stdout is None:
            raise click.UsageError("stdout is closed, so give a prefix with --out.", ctx)
        shell_options.size_thread_pools(getattr(options, "threads", None))
        if "sumstats" in options.declared():
            # With one arena, polars' allocator reuses what any thread frees: a quarter less memory for long files.
            os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
        checking = str(ctx.info_name).split()[0] == "check" and self.analysis.checks and not ctx.meta.get("estimate")
        caller = Caller(shlex.join(["bayesgen", *ctx.meta["arguments"]]), True, ctx.meta["config"], checking)
        result = (self.analysis.estimate if ctx.meta.get("estimate") else self.analysis.run)(options, caller)
        if result is not None and prints:
            self.show(result)
        if result is not None and result.failures:
            ctx.exit(FAILED)

    def show(self, result: Result) -> None:
        """Print the main table."""
        from bayesgen_cli.io.result import print_main_table

        print_main_table(result)
