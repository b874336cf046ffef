"""`bayesgen simulate studies`."""

from pathlib import Path
from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command("studies", cls=Command, epilog="Example: bayesgen simulate studies --studies 8 --tau 0.02 --out sim")
@click.option("--studies", type=int, default=4, help="Number of studies, written to PREFIX.study1.tsv and so on.")
@click.option("--variants", type=int, default=10_000, help="Number of unlinked variants, 1% of them with an effect.")
@click.option("--n", type=int, default=10_000, help="The studies' mean sample size.")
@click.option("--tau", type=float, default=0.0, help="SD of an effect between studies.")
@click.option("--slope", type=float, default=0.0, help="Change in an effect per year of a study's mean age.")
@run_options
def command(out: str, seed: int, threads: int, **settings: Any) -> None:
    """Several studies of one trait, for `bayesgen meta`."""
    from bayesgen_cli.models.meta.simulate import Cohorts, simulate_studies

    run, cohorts = Run(out), Cohorts(**settings)
    run.check_out(cohorts.tables)
    run.write(simulate_studies(cohorts, Path(out).name, seed))
