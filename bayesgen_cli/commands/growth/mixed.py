"""`bayesgen growth mixed`."""

from typing import Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.growth import inputs
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.models.growth.settings import MixedSettings

_EXAMPLES = """\b
Examples:
  bayesgen growth mixed --data visits.tsv --out landmarks
  bayesgen growth mixed --data visits.tsv --measure bmi_z --window 0,18 --degree 1 --out lines
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@inputs.table_options
@inputs.numbers_option(
    "--peak-window", metavar="FROM,TO", default=options.listed(MixedSettings.peak_window), help="Ages of the first fit."
)
@inputs.numbers_option(
    "--rebound-window", metavar="FROM,TO", default=options.listed(MixedSettings.rebound_window), help="Of the second."
)
@inputs.numbers_option("--window", metavar="FROM,TO", help="Fit one curve over these ages, in place of those two.")
@click.option("--degree", type=int, show_default="4, or 3 with --window", help="Of the polynomial in age, 1 to 4.")
@click.option("--centre", type=float, show_default="the middle", help="The age that --window's terms count from.")
@inputs.regression_options
@inputs.genotype_options
@options.out
@options.common
def command(out: str | None, threads: int, **given: Any) -> None:
    """Mixed-effects curves, each child's adiposity peak and rebound, and their association with genotype."""
    from bayesgen_cli.models.growth.mixed import check_mixed, mixed

    run, settings = Run(out), MixedSettings(**options.take_fields(MixedSettings, given))
    if settings.window:
        options.refuse(options.typed("--peak-window", "--rebound-window"), "is replaced by --window")
    visits = inputs.load_visits(run, ("landmarks", "summary", "curves"), threads, **given)
    run.finish((check_mixed if run.checking else mixed)(visits, settings))
