"""`bayesgen simulate profiles`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command(
    "profiles", cls=Command, epilog="Example: bayesgen simulate profiles --subjects 5000 --irrelevant 5 --out survey"
)
@click.option("--subjects", type=int, default=1000, help="Number of subjects.")
@click.option("--clusters", type=int, default=4, help="Number of clusters, whose effects run from -1.5 to 1.5.")
@click.option("--covariates", type=int, default=15, help="Number of covariates.")
@click.option("--irrelevant", type=int, default=0, help="How many of them, the last, are alike in all clusters.")
@click.option("--levels", type=int, default=3, help="Levels of each covariate.")
@click.option(
    "--separation", type=float, default=0.75, help="Chance of the cluster's typical answer; else it is random."
)
@click.option(
    "--trait-type", type=click.Choice(["binary", "quantitative", "count"]), default="binary", help="Of the outcome."
)
@click.option("--missing-rate", type=float, default=0.02, help="Share of answers that are missing, at random.")
@run_options
def command(out: str, seed: int, threads: int, **settings: Any) -> None:
    """Survey answers in known clusters, with an age and an outcome, for `bayesgen profile`."""
    from bayesgen_cli.models.profile.simulate import TABLES, Planted, simulate_profiles

    run, planted = Run(out), Planted(**settings)
    run.check_out(TABLES)
    run.write(simulate_profiles(planted, seed))
