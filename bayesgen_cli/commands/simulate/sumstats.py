"""`bayesgen simulate sumstats`."""

from typing import Any

import click

from bayesgen_cli.commands.ld_options import ld_option, load_ld
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options


@click.command(
    "sumstats", cls=Command, epilog="Example: bayesgen simulate sumstats --ld ld.h5 --traits 2 --rg 0.5 --out gwas"
)
@ld_option(required=True)
@click.option("--n", type=int, default=50_000, help="Each study's sample size.")
@click.option("--h2", type=float, default=0.3, help="Each trait's heritability.")
@click.option("--polygenicity", type=float, default=0.1, help="Share of variants that are causal.")
@click.option("--s", type=float, default=-1.0, help="An effect's variance goes as (2f(1-f))^S.")
@click.option("--traits", type=int, default=1, help="Number of traits, written to PREFIX.trait1.tsv and so on.")
@click.option("--rg", type=float, default=0.5, help="Genetic correlation of each pair of traits.")
@click.option("--overlap", type=float, default=0.0, help="Correlation of two studies' errors, from shared samples.")
@run_options
def command(ld: tuple[str, ...], out: str, seed: int, threads: int, **settings: Any) -> None:
    """Summary statistics for the variants of an LD store."""
    from bayesgen_cli.models.simulate.sumstats import Studies, simulate_sumstats

    run = Run(out)
    studies, panel = Studies(**settings), load_ld(run, ld)
    run.check_out(studies.tables)
    run.write(simulate_sumstats(panel, studies, seed, threads))
