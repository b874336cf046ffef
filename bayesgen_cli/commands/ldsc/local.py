"""`bayesgen ldsc local`."""

from dataclasses import replace

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.ld_options import ld_option, load_ld
from bayesgen_cli.commands.ldsc import shared_options
from bayesgen_cli.commands.ldsc.hdl_options import hdl_options
from bayesgen_cli.commands.ldsc.many import those_that_load, with_left_out
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings

_EXAMPLES = """\b
Examples:
  bayesgen ldsc local --sumstats ldl.gz --ld eur.h5
  bayesgen ldsc local --sumstats ldl.gz --sumstats cad.gz --ld eur.h5 --region 19:44000000-46000000 --out apoe
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@sumstats_options(several=True)
@ld_option(required=True)
@click.option(
    "--region",
    metavar="CHR:FROM-TO",
    multiple=True,
    show_default="every block",
    help="Only the blocks that meet this region, or this whole chromosome. Repeat it for more.",
)
@shared_options.not_m_5_50
@hdl_options
@options.out
@shard_option("blocks")
@options.common
def command(
    sumstats_input: SumStatsInput,
    ld: tuple[str, ...],
    region: tuple[str, ...],
    not_m_5_50: bool,
    hdl: HdlSettings,
    out: str | None,
    threads: int,
) -> None:
    """Heritability and genetic correlation in each LD block (HDL-L).

    One trait gives each block's h2. Two or more give each block's rg for every pair, and with --out each h2 too.
    """
    from bayesgen_cli.models.ldsc.hdl_study import one_trait
    from bayesgen_cli.models.ldsc.local import local

    run = Run(out)
    panel = load_ld(run, ld)
    studies = sumstats_input.each(run, threads)
    run.check_out(["regions", "heritability", "summary"])
    read, errors = those_that_load(studies, sumstats_input.names, lambda stats: one_trait(stats, panel), False)
    result = local(
        read.values(), panel, regions=region, settings=replace(hdl, common_only=not not_m_5_50), threads=threads
    )
    run.finish(with_left_out(result, errors))
