"""`bayesgen merge`."""

import click

from bayesgen.analyses.merge import ShardedRun
from bayesgen_cli.commands import options
from bayesgen_cli.commands.main import FAILED
from bayesgen_cli.commands.parsing import Command


@options.with_config_and_quiet
@click.command(cls=Command, epilog="Example: bayesgen merge results/height")
@click.argument("prefix")
@click.option("--clean", is_flag=True, help="Delete the shards once the results are written.")
@options.threads
def command(prefix: str, clean: bool, threads: int) -> None:
    """Write the results of a run whose shards are all done. PREFIX is its --out.

    They are those of the same command with no --shard. Its inputs must still be in place.
    """
    result = ShardedRun(prefix).merge(clean, threads, shell=True)
    if result is not None and result.failures:
        click.get_current_context().exit(FAILED)
