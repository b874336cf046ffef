"""`bayesgen simulate genotypes`."""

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


@click.command(
    "genotypes",
    cls=Command,
    epilog="Example: bayesgen simulate genotypes --samples 10000 --variants 500000 --out panel",
)
@panel_options
@run_options
def command(
    samples: int, variants: int, chromosomes: int | None, missing_rate: float, out: str, seed: int, threads: int
) -> None:
    """PLINK 1 genotypes with linkage disequilibrium."""
    from bayesgen_cli.data.result import Result

    run = Run(out)
    run.check_out([], others=PLINK_ENDINGS)
    panel = make_panel(samples, variants, chromosomes, missing_rate, seed)
    write_with_plink(run, out, panel, Result({}, record={"n_samples": samples, "n_variants": variants}))
