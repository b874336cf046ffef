"""`bayesgen report`."""

import click

from bayesgen.analyses.report import report
from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command


@options.with_config_and_quiet
@click.command(cls=Command, epilog="Example: bayesgen report fit")
@click.argument("prefix")
@options.threads
def command(prefix: str, threads: int) -> None:
    """Write PREFIX.html, one offline page about the run whose --out was PREFIX.

    It shows the verdict, estimates, figures, traces, what was dropped, and a methods paragraph with citations.
    """
    report(prefix)
