"""`bayesgen simulate methylation`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command("methylation", cls=Command, epilog="Example: bayesgen simulate methylation --confounding 2 --out blood")
@click.option("--samples", type=int, default=200, help="Number of samples, half of them cases.")
@click.option("--probes", type=int, default=5000, help="Number of probes.")
@click.option("--cell-types", type=int, default=4, help="Number of cell types in the mixture.")
@click.option("--cell-probes", type=float, default=0.2, help="Share of probes that differ between cell types.")
@click.option("--causal", type=float, default=0.02, help="Share of probes on which the trait acts directly.")
@click.option("--effect", type=float, default=0.12, help="A case's shift at those probes, in logits.")
@click.option("--confounding", type=float, default=1.0, help="A case's shift in log cell proportions, in SDs.")
@click.option("--missing-rate", type=float, default=0.0, help="Share of values that are missing, at random.")
@run_options
def command(out: str, seed: int, threads: int, **settings: Any) -> None:
    """Mixed cells and a confounded trait: every input of `bayesgen refree-ewas`."""
    from bayesgen_cli.models.simulate.methylation import TABLES, Mixtures, simulate_methylation

    run, mixtures = Run(out), Mixtures(**settings)
    run.check_out(TABLES)
    run.write(simulate_methylation(mixtures, seed))
