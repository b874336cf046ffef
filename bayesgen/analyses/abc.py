"""`abc`: approximate Bayesian computation, for the coalescent or for a user's simulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.coalescent import MutationOptions
from bayesgen.inputs.common import CHAIN_OPTIONS, OutputOptions, SamplerOptions, ShardOption, shard_option
from bayesgen.options import (
    File,
    Files,
    Option,
    Options,
    Plain,
    Switch,
    Text,
    Texts,
    already_loaded,
    choice,
    file,
    files,
    integer,
    names,
    number,
    split_in_lower_case,
    switch,
    text,
    texts,
)
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError, examples, source_name
from bayesgen_cli.io.patterns import named_files
from bayesgen_cli.models.abc.settings import CHOICES, TIMEOUT, AbcSettings, CoalescentSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.loci import Loci
    from bayesgen_cli.models.abc.problem import Problem

_EXAMPLES = """
    bayesgen abc --alignment mtdna.fa --out ancestry
    bayesgen abc --vcf loci.vcf.gz --regions loci.bed --demography constant,growth --coverage 200 --out history
    bayesgen abc --observed stats.tsv --model mine.toml --out fit
    bayesgen abc --observed stats.tsv --table simulations.tsv.gz
"""
_COALESCENT_OPTIONS = ("alignment", "vcf", "regions", "spectrum", "demography", *MutationOptions.declared())


def _parse_priors(given: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Split each `NAME=PRIOR` into its name and its prior."""
    pairs = tuple(tuple(part.strip() for part in item.partition("=")[::2]) for item in given)
    if not all(map(all, pairs)) or len({name for name, _ in pairs}) < len(pairs):
        raise click.BadParameter("give NAME=PRIOR, such as 'theta=uniform(0,36)', once for each name.")
    return pairs


class _DataOptions(Options):
    alignment: Files = files("A locus, as FASTA, PHYLIP or MAF. Repeat it, or give a pattern, for several.")
    vcf: Files = files(
        "SNPs, as VCF or BCF; repeated or a pattern for several. Without --regions, a chromosome is a locus."
    )
    regions: File = file("The loci of a VCF.", "FILE.bed")
    observed: File = file("A table of observed summaries: one row, or for the coalescent one row for each locus.")
    row: Text = text("The row of --observed to fit, for a --model or --table.", "LABEL")
    spectrum: File = file(
        "The folded site frequency spectrum (minor_count and sites), for --observed and --summaries spectrum."
    )
    model: Files = files(
        "A file of your priors and simulator. If there are several, they are compared.",
        "FILE.toml",
        accepted="path, list of paths, or a function whose parameters have the priors in --prior",
    )
    table: File = file(
        "A table of simulations that you have already run, with a row of parameters and summaries for each."
    )
    parameters: Texts = names(
        "The columns of --table that are parameters. By default, all but the observed summaries are.", "A,B"
    )
    prior: Option[str | Sequence[str] | Mapping[str, str] | None, tuple[tuple[str, str], ...]] = texts(
        "A parameter's prior, as in 'theta=uniform(0,36)'.",
        "NAME=PRIOR",
        convert=_parse_priors,
        accepted="dict of priors by parameter",
    )
    demography: Texts = names(
        "constant, growth or bottleneck. Several are compared.", "A,B", ("constant",), convert=split_in_lower_case
    )


class AbcOptions(_DataOptions, MutationOptions, SamplerOptions, OutputOptions):
    method: Text = choice(
        "The sampler, or ml for maximum likelihood.", CHOICES["method"], shown_default="smc; rejection for a table"
    )
    ml_from: Text = choice("The sampler whose draws ml uses.", CHOICES["ml_from"], shown_default="smc")
    summaries: Texts = names("The summaries to match, in place of the default ones.", "A,B")
    tolerance: Plain[float | None] = number(
        "The largest distance from the data that is accepted; 0 is an exact match.", shown_default="chosen"
    )
    distance: Plain[str] = choice(
        "The distance between summaries. With max, each summary must be within the tolerance.",
        CHOICES["distance"],
        AbcSettings.distance,
    )
    scale: Plain[str] = choice(
        "How the summaries are scaled. auto is mad, or none if you give a tolerance.",
        CHOICES["scale"],
        AbcSettings.scale,
    )
    adjust: Plain[str] = choice(
        "How the draws are adjusted. auto is what does best on held-out simulations, or none if you give a tolerance.",
        CHOICES["adjust"],
        AbcSettings.adjust,
    )
    draws: Plain[int | None] = integer("Draws, or particles, to keep.", shown_default="1,000; 5,000 for ml")
    simulations: Plain[int | None] = integer(
        "The most simulations to run, checks included.", shown_default="20 to 100 million"
    )
    min_acceptance: Plain[float | None] = number(
        "The acceptance rate at which smc stops.", shown_default="0.002 to 0.01"
    )
    thin: Plain[int | None] = integer("MCMC proposals in an iteration.", shown_default="chosen")
    predictive: Plain[int] = integer("Simulations for the predictive check.", AbcSettings.predictive)
    coverage: Plain[int] = integer(
        "Pseudo-observed data sets on which to check the intervals' coverage.", AbcSettings.coverage
    )
    allow_failures: Switch = switch("Only warn of failed simulations, which count as rejected.")
    timeout: Plain[float] = number(
        "Seconds to wait for one call of a function, or one batch of a program.", TIMEOUT, 0.001, 1e6
    )
    batch: Plain[int | None] = integer(
        "The most simulations in one call of the simulator.", None, 1, 10**6, shown_default="2,000 to 10,000"
    )
    shard: ShardOption = shard_option("simulation batches, chains or whole fits")


def _refuse_unused(options: AbcOptions, settings: AbcSettings) -> None:
    """Require one source of data, and refuse each option that the chosen source and model would ignore."""
    if len(options.given("alignment", "vcf", "observed")) != 1:
        raise SettingError("Give the data as one of --alignment, --vcf and --observed.")
    own_model = options.model or options.table
    options.refuse(own_model, "is for the coalescent; your own model takes --observed", *_COALESCENT_OPTIONS)
    options.refuse(options.table, "is of no use with a --table", "model", "prior", "simulations", "predictive")
    options.refuse(not own_model, "is only for a --model or --table", "row")
    options.refuse(not options.table, "is only for a --table", "parameters")
    options.refuse(not options.model, "is only for a --model", "timeout", "batch")
    options.refuse(not options.vcf, "is only for a --vcf", "regions")
    options.refuse(not options.observed, "is only for --observed", "spectrum")
    options.refuse(settings.sampler != "mcmc", "is only for --method mcmc", *CHAIN_OPTIONS)


def _load_loci(options: AbcOptions) -> Loci:
    """Read the coalescent's data from a VCF, a table of summaries or alignments."""
    if options.vcf:
        from bayesgen_cli.io.abc.vcf import read_vcf_loci

        return read_vcf_loci(named_files(options.vcf), options.regions)
    if options.observed:
        from bayesgen_cli.io.abc.tables import read_loci

        return read_loci(options.observed, options.spectrum)
    from bayesgen_cli.data.loci import loci_of
    from bayesgen_cli.io.alignment import read_alignment

    return loci_of([read_alignment(path) for path in named_files(options.alignment)])


def _load_models(options: AbcOptions, run: Run) -> Problem:
    """Read the user's model files, each with its priors and its simulator, and the observed summaries."""
    from bayesgen_cli.io.abc.model_file import read_model
    from bayesgen_cli.io.abc.tables import read_observed
    from bayesgen_cli.models.abc.function import Function
    from bayesgen_cli.models.abc.priors import Prior
    from bayesgen_cli.models.abc.problem import Model, Problem, Simulator
    from bayesgen_cli.models.abc.program import Program, own_files

    model_files = [read_model(path) for path in options.model]
    priors = dict(options.prior)
    models = []
    if len({model_file.path.stem for model_file in model_files}) < len(model_files):
        raise SettingError("Two --model files have one name, which names the model. Rename one.")
    if unknown := [name for name in priors if not any(name in model_file.priors for model_file in model_files)]:
        raise SettingError(f"--prior: no --model has a parameter {examples(unknown)}. Add it to [priors].")
    observed = read_observed(str(options.observed), model_files[0].summaries, options.row)
    for model_file in model_files:
        run.add_inputs([model_file.script, *own_files(model_file.command, model_file.path.parent)])
        source = str(model_file.path)
        prior = Prior({name: priors.get(name, text) for name, text in model_file.priors.items()}, source)
        simulator: Simulator = (
            Function(
                model_file.load_function(),
                model_file.summaries,
                model_file.vectorised,
                options.timeout,
                options.batch,
                source,
            )
            if model_file.script
            else Program(
                model_file.command, model_file.summaries, model_file.path.parent, options.timeout, options.batch, source
            )
        )
        models.append(Model(prior, simulator, model_file.path.stem))
    return Problem(models, observed)


def _model_of_function(options: AbcOptions, simulate: Callable[..., Any]) -> Problem:
    """Make a model of a script's own function, which returns a dict of summaries, and the priors in `prior`."""
    from bayesgen_cli.io.abc.tables import read_observed
    from bayesgen_cli.models.abc.function import Function
    from bayesgen_cli.models.abc.priors import Prior
    from bayesgen_cli.models.abc.problem import Model, Problem

    if not options.prior:
        raise SettingError("a function in --model needs a prior for each of its parameters. Give them in --prior.")
    simulator = Function(simulate, timeout=options.timeout, batch=options.batch)
    return Problem(
        [Model(Prior(dict(options.prior)), simulator)], read_observed(str(options.observed), row=options.row)
    )


def _from_table(options: AbcOptions, run: Run, path: str, settings: AbcSettings) -> Work:
    """Plan an analysis of the user's own table of simulations, which needs no simulator."""
    from bayesgen_cli.io.abc.tables import read_observed, read_simulations
    from bayesgen_cli.models.abc.table import abc_from_table, plan_abc_from_table

    observed = read_observed(str(options.observed), row=options.row)
    table = read_simulations(path, list(observed), options.parameters)
    if run.checking:
        return abc_from_table(table, observed, settings, options.seed, source_name(path), check_only=True)
    return plan_abc_from_table(table, observed, settings, options.seed, source_name(path))


@analysis("abc", AbcOptions, _EXAMPLES, checks=True)
def abc(options: AbcOptions, run: Run) -> Work:
    """Inference by simulation alone, for the coalescent or for a model of your own."""
    settings, sampling = options.settings(AbcSettings), options.sampling
    _refuse_unused(options, settings)
    coalescent_settings = options.settings(CoalescentSettings)

    from bayesgen_cli.models.abc.api import check_abc, plan_abc
    from bayesgen_cli.models.abc.conclude import TABLES

    run.add_inputs([*options.alignment, *options.vcf, *options.model])
    run.add_inputs([options.regions, options.observed, options.spectrum, options.table])
    run.check_out(TABLES, draws=settings.sampler == "mcmc")
    if options.table:
        return _from_table(options, run, options.table, settings)
    if (simulate := already_loaded(options.model)) is not None:
        problem = _model_of_function(options, simulate)
    elif options.model:
        problem = _load_models(options, run)
    else:
        from bayesgen_cli.models.abc.ancestry import coalescent_problem

        problem = coalescent_problem(_load_loci(options), coalescent_settings, dict(options.prior), settings.summaries)
        settings = replace(settings, summaries=())
    if run.checking:
        return check_abc(problem, settings, sampling.seed, run.threads)
    checkpoint = run.checkpoint() if settings.sampler == "mcmc" and settings.splits else None
    return plan_abc(problem, settings, sampling, run.threads, checkpoint)
