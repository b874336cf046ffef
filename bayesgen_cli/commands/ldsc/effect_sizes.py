"""`bayesgen ldsc effect-sizes`."""

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.ld_options import ld_option, load_ld
from bayesgen_cli.commands.ldsc import shared_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options


@click.command(
    cls=Command, epilog="Example: bayesgen ldsc effect-sizes --sumstats height.tsv.gz --ld panel.h5 --out height"
)
@sumstats_options()
@ld_option(required=True)
@click.option(
    "--n-factors",
    metavar="X,...",
    default="1,2,5,10,100",
    callback=options.numbers,
    help="Predict the discoveries at these multiples of the study's N.",
)
@click.option(
    "--significance",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=5e-8,
    help="The p-value of a discovery.",
)
@click.option(
    "--intercept-h2", type=float, show_default="estimated", help="Fix the variance of z's noise: 1 if unconfounded."
)
@click.option("--published", is_flag=True, help="Use the paper's approximate equations, which overstate small effects.")
@shared_options.not_m_5_50
@shared_options.n_blocks(100)
@options.out
@shard_option("windows")
@options.common
def command(
    sumstats_input: SumStatsInput,
    ld: tuple[str, ...],
    n_factors: tuple[float, ...],
    significance: float,
    intercept_h2: float | None,
    published: bool,
    not_m_5_50: bool,
    n_blocks: int | None,
    out: str | None,
    threads: int,
) -> None:
    """The distribution of effect sizes, polygenicity, and the discoveries expected at larger N (FMR).

    The main table is the mixture. With --out, `summary` and `discoveries` are written too.
    """
    from bayesgen_cli.models.ldsc.effect_sizes import TABLES, effect_sizes
    from bayesgen_cli.models.ldsc.heritability import Settings

    run, settings = Run(out), Settings(intercept_h2, n_blocks=n_blocks)
    run.check_out(TABLES)
    stats, panel = sumstats_input.load_one(run, threads), load_ld(run, ld)
    run.finish(
        effect_sizes(
            stats,
            panel,
            settings=settings,
            factors=n_factors,
            p=significance,
            published=published,
            common_only=not not_m_5_50,
            threads=threads,
        )
    )
