"""`bayesgen abc`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import SettingError, examples, source_name
from bayesgen_cli.commands import options
from bayesgen_cli.commands.abc_options import MUTATION_FLAGS, mutation_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.abc.settings import CHOICES, TIMEOUT, AbcSettings, CoalescentSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.loci import Loci
    from bayesgen_cli.models.abc.problem import Problem

_EXAMPLES = """\b
Examples:
  bayesgen abc --alignment mtdna.fa --out ancestry
  bayesgen abc --vcf loci.vcf.gz --regions loci.bed --demography constant,growth --coverage 200 --out history
  bayesgen abc --observed stats.tsv --model mine.toml --out fit
  bayesgen abc --observed stats.tsv --table simulations.tsv.gz
"""
_CHAIN_FLAGS = ("--chains", "--iterations", "--burn-in", "--max-iterations", "--resume", "--checkpoint-seconds")
_COALESCENT_FLAGS = ("--alignment", "--vcf", "--regions", "--spectrum", "--demography", *MUTATION_FLAGS)
_choice = functools.partial(options.choice, CHOICES, AbcSettings)


def _priors(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in item.partition("=")[::2]] for item in given]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("give NAME=PRIOR, such as 'theta=uniform(0,36)', once for each name.")
    return dict(pairs)


def _load_loci(given: dict[str, Any]) -> "Loci":
    if given["vcf"]:
        from bayesgen_cli.io.abc.vcf import read_vcf_loci

        return read_vcf_loci(given["vcf"], given["regions"])
    if given["observed"]:
        from bayesgen_cli.io.abc.tables import read_loci

        return read_loci(given["observed"], given["spectrum"])
    from bayesgen_cli.data.loci import loci_of
    from bayesgen_cli.io.alignment import read_alignment

    return loci_of([read_alignment(path) for path in given["alignment"]])


def _load_models(given: dict[str, Any], run: Run) -> "Problem":
    from bayesgen_cli.io.abc.model_file import read_model
    from bayesgen_cli.io.abc.tables import read_observed
    from bayesgen_cli.models.abc.function import Function
    from bayesgen_cli.models.abc.priors import Prior
    from bayesgen_cli.models.abc.problem import Model, Problem, Simulator
    from bayesgen_cli.models.abc.program import Program, own_files

    files, models, limits = [read_model(path) for path in given["model"]], [], (given["timeout"], given["batch"])
    if len({file.path.stem for file in files}) < len(files):
        raise SettingError("Two --model files have one name, which names the model. Rename one.")
    if unknown := [name for name in given["prior"] if not any(name in file.priors for file in files)]:
        raise SettingError(f"--prior: no --model has a parameter {examples(unknown)}. Add it to [priors].")
    observed = read_observed(given["observed"], files[0].summaries, given["row"])
    for file in files:
        run.add_inputs([file.script, *own_files(file.command, file.path.parent)])
        source = str(file.path)
        prior = Prior({name: given["prior"].get(name, text) for name, text in file.priors.items()}, source)
        simulator: Simulator = (
            Function(file.load_function(), file.summaries, file.vectorised, *limits, source)
            if file.script
            else Program(file.command, file.summaries, file.path.parent, *limits, source)
        )
        models.append(Model(prior, simulator, file.path.stem))
    return Problem(models, observed)


def _refuse_unused(given: dict[str, Any], settings: AbcSettings) -> None:
    if len(options.typed("--alignment", "--vcf", "--observed")) != 1:
        raise SettingError("Give the data as one of --alignment, --vcf and --observed.")
    own = given["model"] or given["table"]
    for unused, flags, why in (
        (own, _COALESCENT_FLAGS, "is for the coalescent; your own model takes --observed"),
        (given["table"], ("--model", "--prior", "--simulations", "--predictive"), "is of no use with a --table"),
        (not own, ("--row",), "is only for a --model or --table"),
        (not given["table"], ("--parameters",), "is only for a --table"),
        (not given["model"], ("--timeout", "--batch"), "is only for a --model"),
        (not given["vcf"], ("--regions",), "is only for a --vcf"),
        (not given["observed"], ("--spectrum",), "is only for --observed"),
        (settings.sampler != "mcmc", _CHAIN_FLAGS, "is only for --method mcmc"),
    ):
        options.refuse(options.typed(*flags) if unused else (), why)


@click.command(cls=Command, epilog=_EXAMPLES)
@options.files_option(
    "--alignment", help="A locus, as FASTA, PHYLIP or MAF. Repeat it, or give a pattern, for several."
)
@options.files_option(
    "--vcf", help="SNPs, as VCF or BCF; repeated or a pattern for several. Without --regions, a chromosome is a locus."
)
@click.option("--regions", metavar="FILE.bed", help="The loci of a VCF.")
@click.option("--observed", metavar="FILE", help="A table of summaries: a row, or for the coalescent a row a locus.")
@click.option("--row", metavar="LABEL", help="The row of --observed to fit, for a --model or --table.")
@click.option("--spectrum", metavar="FILE", help="minor_count and sites, for --observed and --summaries spectrum.")
@click.option("--model", metavar="FILE.toml", multiple=True, help="Your priors and simulator. Several are compared.")
@click.option("--table", metavar="FILE", help="Ready simulations: a row of parameters and summaries for each.")
@options.list_option("--parameters", metavar="A,B", help="The table's parameters, if not all the rest.")
@click.option("--prior", metavar="NAME=PRIOR", multiple=True, callback=_priors, help="As in 'theta=uniform(0,36)'.")
@options.list_option(
    "--demography",
    metavar="A,B",
    default=["constant"],
    help="constant, growth or bottleneck. Several are compared.",
)
@mutation_options
@_choice("method", "ml is maximum likelihood.", default=None, show_default="smc; rejection for a table")
@_choice("ml_from", "The sampler whose draws ml uses.", default=None, show_default="smc")
@options.list_option("--summaries", metavar="A,B", help="Those to match, if not the default ones.")
@click.option("--tolerance", type=float, show_default="chosen", help="The largest distance; 0 is an exact match.")
@_choice("distance", "With max, each summary must be within the tolerance.")
@_choice("scale", "Of the summaries. auto is mad, or none if you give a tolerance.")
@_choice("adjust", "Of the draws. auto is what does best on held-out simulations, or none if you give a tolerance.")
@click.option("--draws", type=int, show_default="1,000; 5,000 for ml", help="Draws, or particles, to keep.")
@click.option("--simulations", type=int, show_default="20 to 100 million", help="A budget that is never passed.")
@click.option("--min-acceptance", type=float, show_default="0.002 to 0.01", help="Where smc stops.")
@click.option("--thin", type=int, show_default="chosen", help="MCMC proposals in an iteration.")
@click.option("--predictive", type=int, default=AbcSettings.predictive, help="Simulations for the predictive check.")
@click.option("--coverage", type=int, default=AbcSettings.coverage, help="Pseudo-observed data sets to check on.")
@click.option("--allow-failures", is_flag=True, help="Only warn of failed simulations, which count as rejected.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.001, 1e6),
    default=TIMEOUT,
    help="Seconds for one call of a function, or one batch of a program.",
)
@click.option("--batch", type=click.IntRange(1, 10**6), show_default="2,000 to 10,000", help="Most simulations a call.")
@sampler_options
@options.out
@shard_option("simulation batches", "chains", "whole fits")
@options.common
def command(sampler_input: SamplerInput, out: str | None, threads: int, **given: Any) -> None:
    """Inference by simulation alone, for the coalescent or for a model of your own."""
    given |= {name: given[name] or () for name in ("parameters", "summaries", "base_frequencies")}
    given["demography"] = tuple(name.lower() for name in given["demography"])
    settings, run, sampling = AbcSettings(**options.take_fields(AbcSettings, given)), Run(out), sampler_input.sampling
    _refuse_unused(given, settings)
    history = CoalescentSettings(**options.take_fields(CoalescentSettings, given))

    from bayesgen_cli.io.patterns import named_files
    from bayesgen_cli.models.abc.api import abc, check_abc
    from bayesgen_cli.models.abc.conclude import TABLES

    given |= {name: named_files(given[name]) for name in ("alignment", "vcf")}
    single = (given[name] for name in ("regions", "observed", "spectrum", "table"))
    run.add_inputs([*given["alignment"], *given["vcf"], *given["model"], *single])
    run.check_out(TABLES, draws=settings.sampler == "mcmc")
    if given["table"]:
        from bayesgen_cli.io.abc.tables import read_observed, read_simulations
        from bayesgen_cli.models.abc.table import abc_from_table

        observed = read_observed(given["observed"], row=given["row"])
        table = read_simulations(given["table"], list(observed), given["parameters"])
        how = settings, sampling.seed, source_name(given["table"]), run.checking
        return run.finish(shards.whole("whole fits", lambda: abc_from_table(table, observed, *how)))
    if given["model"]:
        problem = _load_models(given, run)
    else:
        from bayesgen_cli.models.abc.ancestry import coalescent_problem

        problem = coalescent_problem(_load_loci(given), history, given["prior"], settings.summaries)
        settings = replace(settings, summaries=())
    if run.checking:
        return run.finish(check_abc(problem, settings, sampling.seed, threads))
    if not settings.splits:
        return run.finish(shards.whole("whole fits", lambda: abc(problem, settings, sampling, threads)))
    if settings.sampler != "mcmc":
        return run.finish(abc(problem, settings, sampling, threads))
    checkpoint = sampler_input.checkpoint(out)
    run.finish(abc(problem, settings, sampling, threads, checkpoint), checkpoint.discard)
