"""`bayesgen report PREFIX`."""

import logging
from pathlib import Path

import click

from bayesgen_cli.base.atomic import check_replaceable, check_writable, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command


def write_report(prefix: str) -> Path:
    """Write `PREFIX.html` from the files of the run whose `--out` was `prefix`."""
    if not Path(f"{prefix}.json").exists():
        # What a shell's completion gives.
        prefix = prefix.removesuffix(".json").removesuffix(".")
    if not Path(f"{prefix}.json").is_file():
        raise InputError(f"{prefix}.json: there is no such run record. Give the --out prefix of a finished run.")
    # It remarks on a read-only home, and on building its font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from bayesgen_cli.io.result import read_result
    from bayesgen_cli.report import render_report

    result, page = read_result(prefix), Path(f"{prefix}.html")
    check_writable([page], [source["path"] for source in result.record.get("inputs", [])])
    check_replaceable(page, b"<title>bayesgen ")
    # A path's bytes need not be UTF-8.
    content = render_report(result).encode(errors="backslashreplace")
    with staging() as stage:
        stage(page).write_bytes(content)
    log.info(f"Wrote {page}")
    return page


@click.command(cls=Command, epilog="Example: bayesgen report fit")
@click.argument("prefix")
@options.common
def command(prefix: str, threads: int) -> None:
    """Write PREFIX.html, one offline page about the run whose --out was PREFIX.

    It shows the verdict, estimates, figures, traces, what was dropped, and a methods paragraph with citations.
    """
    write_report(prefix)
