"""`bayesgen growth lms`."""

from typing import Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.growth import inputs
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.growth.settings import LmsSettings

_EXAMPLES = """\b
Examples:
  bayesgen growth lms --data visits.tsv --out centiles
  bayesgen growth lms --data visits.tsv --reference who_bmi.tsv > scores.tsv
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@inputs.table_options
@click.option("--reference", metavar="FILE", help="A table of sex, age, L, M and S. Gives z-scores, and fits nothing.")
@inputs.numbers_option("--centiles", metavar="P,...", default=options.listed(LmsSettings.centiles), help="In percent.")
@inputs.numbers_option("--ages", metavar="AGE,...", show_default="steps of 0.05, then 0.25", help="Where to list them.")
@inputs.numbers_option("--edf", metavar="L,M,S", show_default="estimated", help="The curves' degrees of freedom.")
@click.option(
    "--age-power", type=float, default=LmsSettings.age_power, show_default="1/3", help="Smooth in this power of age."
)
@click.option("--bootstraps", type=int, default=0, help="Resample children so often, for every centile's SE.")
@inputs.genotype_options
@options.seed
@options.out
@shard_option("bootstraps")
@options.common
def command(reference: str | None, seed: int, out: str | None, threads: int, **given: Any) -> None:
    """Centile curves by sex and genotype, and z-scores from them or from a reference."""
    from bayesgen_cli.io.growth.reference import read_reference
    from bayesgen_cli.models.growth.lms import check_lms, lms, reference_scores

    run, settings = Run(out), LmsSettings(**options.take_fields(LmsSettings, given))
    if reference:
        options.refuse(options.typed("--edf", "--age-power", "--bootstraps"), "is for a fit, and --reference has none")
    if not settings.bootstraps:
        options.refuse(options.typed("--shard"), "splits --bootstraps, and there are none")
    run.add_inputs([reference])
    visits = inputs.load_visits(run, ("curves", "zscores", "summary"), threads, scale="log", **given)
    published = read_reference(reference) if reference else None
    if run.checking:
        return run.finish(check_lms(visits, settings, published))
    run.finish(reference_scores(visits, published, settings) if published else lms(visits, settings, seed, threads))
