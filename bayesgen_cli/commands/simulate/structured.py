"""`bayesgen simulate structured`."""

from typing import Any

import click

from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import (
    PLINK_ENDINGS,
    make_panel,
    panel_options,
    run_options,
    write_with_plink,
)


@click.command("structured", cls=Command, epilog="Example: bayesgen simulate structured --prevalence 0.05 --out cohort")
@panel_options
@click.option("--populations", type=int, default=4, help="Number of populations, of equal size.")
@click.option("--fst", type=float, default=0.1, help="Their drift from the ancestral allele frequencies.")
@click.option("--family-size", type=int, default=2, help="Full sibs in each family. 1 gives unrelated samples.")
@click.option("--inbred", is_flag=True, help="Make every call homozygous.")
@click.option("--traits", type=int, default=1, help="Number of traits.")
@click.option("--h2", type=float, default=0.3, help="Heritability, without the populations' environments.")
@click.option("--causal", type=int, default=20, help="Causal variants of each trait. The last chromosome has none.")
@click.option("--stratification", type=float, default=0.3, help="Variance of the populations' environments.")
@click.option("--prevalence", type=float, help="Make the traits binary, with this share of cases.")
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
    """Populations, families and confounded traits: every input of `bayesgen gwas`."""
    from bayesgen_cli.models.gwas import simulate

    run, structure = Run(out), simulate.Structure(**settings)
    run.check_out(simulate.TABLES, others=PLINK_ENDINGS)
    labels = make_panel(samples, variants, chromosomes, missing_rate, seed)
    panel = simulate.structured_genotypes(labels, structure, missing_rate, seed)
    result = simulate.structured_traits(panel, structure, seed, threads)
    write_with_plink(run, out, panel, result, made=simulate.GENOTYPE_METHODS)
