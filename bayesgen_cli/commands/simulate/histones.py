"""`bayesgen simulate histones`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command(
    "histones", cls=Command, epilog="Example: bayesgen simulate histones --marks 39 --sites 50000 --out chip"
)
@click.option("--marks", type=int, default=8, help="Number of marks.")
@click.option("--sites", type=int, default=5000, help="Number of sites.")
@click.option("--degree", type=float, default=2.5, help="Mean number of edges at a mark.")
@click.option("--strength", type=float, default=1.0, help="Edges' log odds ratios are 0.5 to 1.5 times this in size.")
@click.option("--enrichment", type=float, default=8.0, help="Mean count where a mark is present, over that elsewhere.")
@run_options
def command(out: str, seed: int, threads: int, **settings: Any) -> None:
    """Counts and presence calls from a known network, for `bayesgen histone-net`."""
    from bayesgen_cli.models.histone.simulate import TABLES, Design, simulate_marks

    run, design = Run(out), Design(**settings)
    run.check_out(TABLES)
    run.write(simulate_marks(design, seed))
