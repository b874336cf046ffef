"""`bayesgen merge`."""

import contextlib
import os

import click

from bayesgen_cli.base import shards
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.main import cli
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import FAILED


@click.command(cls=Command, epilog="Example: bayesgen merge results/height")
@click.argument("prefix")
@click.option("--clean", is_flag=True, help="Delete the shards once the results are written.")
@options.common
def command(prefix: str, clean: bool, threads: int) -> None:
    """Write the results of a run whose shards are all done. PREFIX is its --out.

    They are those of the same command with no --shard. Its inputs must still be in place.
    """
    from bayesgen_cli.io.shards import Merge

    context, merge = click.get_current_context(), Merge(prefix)
    folder = merge.header["folder"] if os.path.isdir(merge.header["folder"]) else "."
    arguments = options.without(merge.header["arguments"], "--shard", "--threads", "--out")
    arguments += ["--out", prefix if os.path.samefile(folder, ".") else os.path.abspath(prefix)]
    arguments += ["--threads", str(threads), *["--quiet"] * context.meta["quiet"]]
    log.info(f"Merging {len(merge.paths):,} shards.")
    shards.role = merge
    try:
        with contextlib.chdir(folder):
            status = cli.main(arguments, "bayesgen", standalone_mode=False) or 0
    finally:
        shards.role = None
    for path in merge.paths * (clean and status in (0, FAILED)):
        path.unlink()
    context.exit(status)
