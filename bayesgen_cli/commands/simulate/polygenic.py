"""`bayesgen simulate polygenic`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import (
    PLINK_ENDINGS,
    architecture_options,
    make_panel,
    panel_options,
    run_options,
    write_with_plink,
)


@click.command(
    "polygenic", cls=Command, epilog="Example: bayesgen simulate polygenic --h2 0.3 --unphenotyped 0.2 --out sim"
)
@panel_options
@architecture_options
@run_options
def command(
    samples: int,
    variants: int,
    chromosomes: int | None,
    missing_rate: float,
    out: str,
    seed: int,
    threads: int,
    **settings: Any,
) -> None:
    """Genotypes and a trait: every input of `bayesgen polygenic`."""
    from bayesgen_cli.models.simulate.trait import TABLES, Architecture, simulate_trait, with_phenotype

    run = Run(out)
    architecture = Architecture(**settings)
    run.check_out(TABLES, others=PLINK_ENDINGS)
    panel = make_panel(samples, variants, chromosomes, missing_rate, seed)
    result = simulate_trait(panel, architecture, seed, threads)
    write_with_plink(run, out, with_phenotype(panel, result), result)
