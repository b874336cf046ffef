"""`bayesgen simulate trait`."""

from typing import Any

import click

from bayesgen_cli.commands.genotype_options import GenotypeInput, genotype_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import (
    architecture_options,
    run_options,
)


@click.command(
    "trait", cls=Command, epilog="Example: bayesgen simulate trait --geno panel --h2 0.3 --causal 50 --out sim"
)
@genotype_options
@architecture_options
@run_options
def command(genotype_input: GenotypeInput, out: str, seed: int, threads: int, **settings: Any) -> None:
    """A trait, covariates and annotations for your genotypes."""
    from bayesgen_cli.models.simulate.trait import TABLES, Architecture, simulate_trait

    run = Run(out)
    architecture = Architecture(**settings)
    run.check_out(TABLES)
    run.write(simulate_trait(genotype_input.load(run, threads), architecture, seed, threads))
