"""`bayesgen verify`."""

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.verify.catalogue import FAMILIES, choose_methods

_EXAMPLES = f"""METHOD is one of {", ".join(FAMILIES)}, or one of their cases.

\b
Examples:
  bayesgen verify --list
  bayesgen verify meta finemap:susie --quick --out checked
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("methods", nargs=-1, metavar="[METHOD]...")
@click.option("--list", "only_list", is_flag=True, help="Print the methods' names, and check nothing.")
@click.option(
    "--replicates", type=int, show_default="until every check has a verdict", help="Simulations of each method."
)
@click.option(
    "--quick",
    is_flag=True,
    help="A smoke test of 10 to 40 replicates. It shows that the methods run, not that they are calibrated.",
)
@options.seed
@options.out
@shard_option("simulations")
@options.common
def command(
    methods: tuple[str, ...],
    only_list: bool,
    replicates: int | None,
    quick: bool,
    seed: int,
    out: str | None,
    threads: int,
) -> None:
    """Simulate from each model, fit it, and test its ranks and its intervals' coverage.

    With no METHOD, all are checked. Each check passes, fails, or has too few replicates to tell. The status is 3 if
    any fails, or if a full run leaves any undecided.
    """
    if only_list:
        options.refuse(options.typed("--replicates", "--quick", "--out"), "has no use with --list")
        return click.echo("\n".join(choose_methods(methods)))
    from bayesgen_cli.models.verify.api import TABLES, verify

    run = Run(out)
    run.check_out(TABLES)
    run.finish(verify(methods, replicates, quick=quick, seed=seed, threads=threads))
