"""`bayesgen profile`."""

from typing import Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.profile.settings import MOST_FOR_PAIRS, ProfileSettings

_EXAMPLES = """\b
Examples:
  bayesgen profile --data survey.tsv --outcome diabetes --confounders age,sex --out risk
  bayesgen profile --data cases.tsv --outcome case --geno panel --extract hits.txt --select-variables --out risk
"""
_TABLES = ("clusters", "members", "profiles", "summary", "similarity", "selection", "pair_similarity", "predictions")


@click.command(cls=Command, epilog=_EXAMPLES)
@click.option("--data", metavar="FILE", required=True, help="A table with a row per subject.")
@click.option(
    "--id",
    "id_column",
    metavar="NAME",
    show_default="the first column",
    help="The subjects' IDs, or `none` if there are none.",
)
@click.option("--outcome", "--trait", metavar="NAME", required=True, help="The outcome's column.")
@click.option(
    "--trait-type",
    type=click.Choice(["auto", "binary", "quantitative", "count"], case_sensitive=False),
    default="auto",
    help="With auto, two values are binary, and whole numbers from 0 are a count.",
)
@options.case
@options.list_option(
    "--covariates", metavar="NAME,...", show_default="every column with no other role", help="The profile's columns."
)
@options.list_option("--ignore", metavar="NAME,...", help="Columns to leave out.")
@options.list_option(
    "--confounders", "--covar-names", metavar="NAME,...", help="Columns with one effect in all clusters."
)
@options.list_option("--categorical", metavar="NAME,...", help="Columns whose numbers are labels.")
@click.option("--exposure", metavar="NAME", help="A count's time or population at risk.")
@click.option(
    "--bins",
    type=click.IntRange(2, 30),
    show_default="none",
    help="Cut covariates of over 12 numbers into so many equal groups.",
)
@options.missing
@click.option("--select-variables", is_flag=True, help="Learn which covariates tell the clusters apart.")
@click.option("--alpha", type=float, show_default="estimated", help="The concentration: more favours more clusters.")
@click.option("--start-clusters", type=int, default=ProfileSettings.start_clusters, help="Where each chain starts.")
@click.option("--predict", metavar="FILE", help="New subjects' profiles, laid out as --data.")
@click.option(
    "--similarity", is_flag=True, help=f"List every pair's chance of one cluster, for up to {MOST_FOR_PAIRS:,}."
)
@geno_option(required=False)
@filter_options
@sampler_options
@options.out
@shard_option("chains")
@options.common
def command(
    data: str,
    predict: str | None,
    genotype_input: GenotypeInput,
    sampler_input: SamplerInput,
    out: str | None,
    threads: int,
    **given: Any,
) -> None:
    """Clusters of survey answers or genotypes, and each one's risk of an outcome.

    The variants of --geno join the covariates.
    """
    from bayesgen_cli.io.profiles import Columns, read_profiles

    settings = ProfileSettings(**options.take_fields(ProfileSettings, given))
    checkpoint, run = sampler_input.checkpoint(out), Run(out)
    if out is None and not run.checking:
        options.refuse(options.typed("--predict", "--similarity"), "makes a table that needs --out")
    if not genotype_input.geno and genotype_input.filters_genotypes:
        raise click.UsageError("the filters of genotypes need --geno. To leave out a column, give --ignore.")
    run.add_inputs([data, predict, *genotype_input.lists])
    genotypes = genotype_input.load(run, threads) if genotype_input.geno else None
    run.check_out(_TABLES, draws=True)
    checkpoint.refuse_to_overwrite()
    given |= {"keep": genotype_input.keep, "remove": genotype_input.remove}
    columns = Columns(**{name: value for name, value in given.items() if value is not None})
    profiles, response, new = read_profiles(data, columns, genotypes, predict)

    from bayesgen_cli.models.profile.api import check_profiles, profile_regression

    if run.checking:
        return run.finish(check_profiles(profiles, response, settings))
    result = profile_regression(
        profiles, response, settings, sampler_input.sampling, predict=new, threads=threads, checkpoint=checkpoint
    )
    run.finish(result, checkpoint.discard)
