"""`bayesgen simulate growth`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command(
    "growth", cls=Command, epilog="Example: bayesgen simulate growth --children 20000 --shift 2.37 --out cohorts"
)
@click.option("--children", type=int, default=8000, help="Number of children in all.")
@click.option("--cohorts", type=int, default=8, help="Number of cohorts, which differ in BMI and allele frequency.")
@click.option("--visits", type=int, default=14, help="Visits planned from 2 weeks to 13 years. About 85% take place.")
@click.option("--frequency", type=float, default=0.4, help="Of the counted allele.")
@click.option("--shift", type=float, default=2.37, help="Percent by which an allele advances developmental age.")
@click.option("--interaction", type=float, default=0.0018, help="What an allele adds to log BMI with each year.")
@click.option("--at-birth", type=float, default=-0.008, help="What an allele adds to log BMI at birth.")
@run_options
def command(out: str, seed: int, threads: int, **settings: Any) -> None:
    """Children's BMI at repeated visits, with an allele that shifts their development, for `bayesgen growth`."""
    from bayesgen_cli.models.growth.simulate import TABLES, Cohorts, simulate_growth

    run, plan = Run(out), Cohorts(**settings)
    run.check_out(TABLES)
    run.write(simulate_growth(plan, seed))
