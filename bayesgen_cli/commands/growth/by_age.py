"""`bayesgen growth by-age`."""

from typing import Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.growth import inputs
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.models.growth.settings import BANDS, POOLING, BandSettings

_EXAMPLES = """\b
Examples:
  bayesgen growth by-age --data visits.tsv --out bands
  bayesgen growth by-age --data visits.tsv --geno children --variant rs9939609 --bands 0,2.5,5.5,13
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@inputs.table_options
@inputs.numbers_option("--bands", metavar="AGE,...", show_default=options.listed(BANDS), help="The bands' edges.")
@click.option(
    "--pooling",
    type=click.Choice(POOLING, case_sensitive=False),
    default=BandSettings.pooling,
    help="Over cohorts: fixed effects, or random effects by REML or DerSimonian-Laird.",
)
@inputs.regression_options
@inputs.genotype_options
@options.out
@options.common
def command(out: str | None, threads: int, **given: Any) -> None:
    """The per-allele effect in each age band and cohort, meta-analysed."""
    from bayesgen_cli.models.growth.by_age import by_age, check_by_age

    run, settings = Run(out), BandSettings(**options.take_fields(BandSettings, given))
    visits = inputs.load_visits(run, ("bands", "cohorts", "summary"), threads, **given)
    run.finish((check_by_age if run.checking else by_age)(visits, settings))
