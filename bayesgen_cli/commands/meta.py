"""`bayesgen meta`."""

from dataclasses import replace
from typing import Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.models.meta.settings import CHECKS, METHODS, MetaSettings, check_study_count

_EXAMPLES = """\b
Examples:
  bayesgen meta ukb.regenie.gz finngen.gz bbj.saige.txt --out height
  bayesgen meta cohort*.tsv --method random --moderators ages.tsv --out bmi
  bayesgen meta a.txt b.txt --method sample-size --n NA,4106 --column 2:effect_allele=AL1
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option(
    "--method",
    type=click.Choice(list(METHODS), case_sensitive=False),
    default=MetaSettings.method,
    help="Fixed effects; random ones by REML, or by DerSimonian and Laird; or z weighted by sample size.",
)
@click.option("--moderators", metavar="FILE", help="A row per study, on whose columns its effects are regressed.")
@click.option("--genomic-control", is_flag=True, help="Divide each study's chi-squares by its inflation, if over 1.")
@click.option("--min-studies", type=click.IntRange(1), default=1, help="Drop variants that fewer studies have.")
@click.option("--wald", is_flag=True, help="With --method random, take tau2 as known. It overstates few studies.")
@click.option(
    "--skip-checks",
    metavar="NAME,...",
    multiple=True,
    callback=lambda _ctx, _option, texts: tuple(name.strip().lower() for text in texts for name in text.split(",")),
    help=f"Pool studies that fail these checks: {', '.join(CHECKS)}.",
)
@sumstats_options(several=True, required=False, unfiltered="this command")
@options.out
@options.common
def command(
    files: tuple[str, ...],
    moderators: str | None,
    sumstats_input: SumStatsInput,
    out: str | None,
    threads: int,
    **given: Any,
) -> None:
    """Combine the summary statistics of several studies, matched by variant and allele."""
    from bayesgen_cli.io.moderators import read_moderators
    from bayesgen_cli.models.meta.api import check_meta, meta_analyse

    run, settings = Run(out), MetaSettings(**given)
    sumstats_input = replace(sumstats_input, sumstats=(*files, *sumstats_input.sumstats))
    if (count := len(sumstats_input.paths)) < max(2, settings.min_studies):
        raise SettingError(
            f"at least {max(2, settings.min_studies)} studies are needed, and {count} given. Name more files."
        )
    check_study_count(count)
    run.add_inputs([moderators])
    design = read_moderators(moderators, sumstats_input.names, sumstats_input.paths) if moderators else None
    studies = sumstats_input.each(run, threads, filtered=False, need_n=settings.by_size, keep_p=settings.by_size)
    run.check_out(["meta", "summary", "studies", "forest"])
    run.finish((check_meta if run.checking else meta_analyse)(studies, settings, design, threads))
