"""`bayesgen check --estimate COMMAND ...`."""

import time
from collections.abc import Sequence

import click

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.trial import Trial
from bayesgen_cli.commands.main import cli, parse
from bayesgen_cli.commands.options import without
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import peak_memory_mb

_HAVE_FORMULAS = ("polygenic",)
_RUN_WHOLE = ("meta", "sumstats", "growth")
_START_SECONDS = 0.3


def has_estimate(arguments: Sequence[str], planned: click.Context) -> bool:
    return "shard" in planned.params or arguments[0] in _RUN_WHOLE


@click.command(
    cls=Command,
    epilog="Example: bayesgen check --estimate ld --geno panel --out ld.h5",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED, metavar="COMMAND ...")
def command(arguments: tuple[str, ...]) -> None:
    """Estimate a run's time and memory by setting it up and timing a few of its units. Nothing is written."""
    context, planned = click.get_current_context(), parse(arguments)
    if arguments[0] in _HAVE_FORMULAS:
        context.exit(
            cli.main(["check", *without(arguments, "--out", "--shard")], "bayesgen", standalone_mode=False) or 0
        )
    if not has_estimate(arguments, planned):
        raise SettingError(f"there is no estimate for `{planned.command_path}`, which only reads and writes.")
    began, trial = time.perf_counter(), Trial(planned.params["threads"])
    shards.role = trial
    try:
        context.exit(cli.main(arguments, "bayesgen", standalone_mode=False) or 0)
    except shards.ShardDoneError:
        seconds = _START_SECONDS + time.perf_counter() - began + trial.owed
    finally:
        shards.role = None
    found: dict[str, float] = {"threads": trial.threads, "units": trial.units, **trial.assumed}
    found |= {"estimated_seconds": round(seconds, 1), "estimated_memory_mb": round(peak_memory_mb() + trial.owed_mb)}
    click.echo("topic\titem\tvalue\n" + "".join(f"fit\t{item}\t{value}\n" for item, value in found.items()), nl=False)
