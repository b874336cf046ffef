"""`bayesgen growth shift`."""

from typing import Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.growth import inputs
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run

_EXAMPLES = """\b
Examples:
  bayesgen growth shift --data visits.tsv
  bayesgen growth shift --data visits.tsv --geno children --variant rs9939609 --covar-names pc1,pc2 --out fto
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@inputs.table_options
@inputs.regression_options
@inputs.genotype_options
@options.out
@options.common
def command(out: str | None, threads: int, **given: Any) -> None:
    """The per-allele shift in developmental age, in percent, with the age by genotype interaction."""
    from bayesgen_cli.models.growth.shift import check_shift, shift

    run = Run(out)
    visits = inputs.load_visits(run, ("summary", "age_effects", "curves"), threads, **given)
    run.finish((check_shift if run.checking else shift)(visits))
