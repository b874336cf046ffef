"""`bayesgen merge`."""

import contextlib
import os
import shlex
from pathlib import Path

import click

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.main import cli, parse
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import FAILED


def _check_command(planned: click.Context, shard: Path, strangers: list[Path]) -> None:
    """A merge runs the command that its shards name, so it must be one that writes shards, and run nobody's code."""
    if "shard" not in planned.params:
        raise InputError(f"{shard}: this names `{planned.command_path}`, which writes no shards. Run the shards again.")
    if strangers and planned.info_name == "abc" and planned.params["model"]:
        raise InputError(
            f"{strangers[0]}: another user wrote this, and merging it would run that user's simulator as you. "
            "Let them merge it, or read the command on its first line and merge your own copy of the shards."
        )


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
    strangers = [path for path in merge.paths if path.stat().st_uid != os.getuid()]
    try:
        with contextlib.chdir(folder):
            _check_command(parse(arguments), merge.paths[0], strangers)
            log.info(f"Merging {len(merge.paths):,} shards of `bayesgen {shlex.join(arguments)}`, in {os.getcwd()}.")
            shards.role = merge
            status = cli.main(arguments, "bayesgen", standalone_mode=False) or 0
    finally:
        shards.role = None
    for path in merge.paths * (clean and status in (0, FAILED)):
        path.unlink()
    context.exit(status)
