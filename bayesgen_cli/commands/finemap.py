"""`bayesgen finemap`."""

from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.finemap_inputs import Inputs, LdInput, ld_input_options
from bayesgen_cli.commands.finemap_methods import METHODS, SAMPLER
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.options import refuse, typed
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, max_outliers, sumstats_options
from bayesgen_cli.commands.trait_options import TraitInput, trait_options
from bayesgen_cli.models.finemap.settings import SD_OF_LOG_ODDS, SD_PER_TRAIT_SD, Settings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result

TABLES = ("variants", "sets", "loci", "summary", "outliers", "bayes_factors")
_OWN_OPTIONS = list(dict.fromkeys(option for row in METHODS.values() for option in row.options))
_EXAMPLES = """\b
Examples:
  bayesgen finemap --sumstats height.tsv.gz --ld eur.h5 --out height
  bayesgen finemap --sumstats locus.tsv --ld locus.ld --ld-variants locus.bim --ld-samples 5000
  bayesgen finemap --sumstats t2d.tsv.gz --method laplace --region 10:114500000-115000000
  bayesgen finemap --geno cohort --pheno traits.tsv --covar pcs.tsv --scores fs.tsv --out fine
"""


def _refuse_unused(method: str, inputs: Inputs, scores: str | None) -> None:
    row = METHODS[method]
    declared = {*(name for each in METHODS.values() for name in each.uses), *(own.opts[0] for own in _OWN_OPTIONS)}
    unused = {*declared, *SAMPLER} - {*row.uses, *(option.opts[0] for option in row.options)}
    refuse(typed(*sorted(unused)), f"does not apply to --method {method}")
    if not (inputs.sumstats.sumstats and inputs.has_ld):
        refuse(typed("--max-outliers"), "needs --sumstats and LD to check them against")
    if scores is None:
        refuse(typed("--score-column"), "needs --scores")
    if row.needs_ld and not inputs.has_ld:
        raise SettingError(f"--method {method} needs LD. Give --ld, or the panel's genotypes with --geno.")


def _log_headline(result: "Result") -> None:
    loci, sets = result.tables["loci"].height, result.tables["sets"].height
    if loci and result.tables["variants"]["pip"].count():
        log.info(f"{sets:,} credible set{'s' * (sets != 1)} in {loci:,} {'locus' if loci == 1 else 'loci'}.")


@click.command(cls=Command, epilog=_EXAMPLES)
@click.option(
    "--method",
    type=click.Choice(list(METHODS), case_sensitive=False),
    show_default="susie, or wakefield if there is no LD",
    help="wakefield, laplace, t and fab suppose one causal variant in a locus, and need no LD.",
)
@sumstats_options(required=False, unfiltered="finemap, unless given")
@ld_input_options
@max_outliers
@geno_option(required=False)
@filter_options
@trait_options
@click.option("--p-threshold", type=float, default=Settings.p_threshold, help="What makes a variant a hit.")
@click.option("--flank-kb", type=float, default=Settings.flank_kb, help="A locus reaches this far from each hit.")
@click.option(
    "--prior-sd",
    type=float,
    show_default=f"estimated by susie and laplace; else {SD_PER_TRAIT_SD} trait SDs, or {SD_OF_LOG_ODDS} in log odds",
    help="The prior SD of a causal effect per allele, on the trait's scale.",
)
@click.option("--scores", metavar="FILE", help="A table of variant and functional score. Variants may lack one.")
@click.option("--score-column", metavar="NAME", help="The scores' column, if it is not clear.")
@click.option(
    "--coverage",
    type=float,
    default=Settings.coverage,
    help="Of the credible sets, and of the intervals that ng selects by.",
)
@click.option(
    "--all-variants",
    is_flag=True,
    help="Make the main table `bayes_factors`, with every variant of the study. For the one-variant methods.",
)
@sampler_options
@options.out
@shard_option("loci")
@options.common
def command(
    method: str | None,
    genotype_input: GenotypeInput,
    trait_input: TraitInput,
    sumstats_input: SumStatsInput,
    ld_input: LdInput,
    scores: str | None,
    score_column: str | None,
    sampler_input: SamplerInput,
    out: str | None,
    threads: int,
    **given: Any,
) -> None:
    """Which variants of a locus are causal, from summary statistics or from genotypes and a trait.

    Each --region is a locus, and so is a plain matrix in --ld. Otherwise every significant locus is found and
    fine-mapped. With --sumstats, --geno is a panel that gives the LD. Each gene of a file of eQTLs is mapped by itself.
    """
    inputs = Inputs(genotype_input, trait_input, sumstats_input, ld_input)
    method = method or ("susie" if inputs.has_ld else "wakefield")
    _refuse_unused(method, inputs, scores)
    row, settings = METHODS[method], Settings(**options.take_fields(Settings, given))
    run, checkpoint = Run(out), sampler_input.checkpoint(out)
    tables, samples = (*TABLES, *row.tables), "--chains" in row.uses
    run.check_out(tables, samples)

    from bayesgen_cli.io.functional_scores import read_functional_scores
    from bayesgen_cli.models.finemap.api import finemap
    from bayesgen_cli.models.finemap.genes import Genes, finemap_genes

    chosen = row.make(run, **{str(option.name): given[str(option.name)] for option in row.options})
    study = inputs.load(run, threads)
    if scores is not None:
        variants = study.variants if isinstance(study, Genes) else study.table["variant"]
        known = read_functional_scores(scores, variants, score_column)
        log.info(f"{variants.is_in(known['variant'].implode()).sum():,} of {variants.len():,} variants have a score.")
        study = study.with_scores(known)
        run.add_inputs([scores])
    run.check_out(tables, samples)
    common: dict[str, Any] = {"settings": settings, "sampling": sampler_input.sampling, "checkpoint": checkpoint}
    common |= {"threads": threads, "checking": run.checking}
    if isinstance(study, Genes):
        result = finemap_genes(study, chosen, genotype_input.region, **common)
    else:
        result = finemap(study, chosen, genotype_input.region, **common)
    if run.checking:
        run.finish(result)
        return
    _log_headline(result)
    run.finish(result, once_written=checkpoint.discard if samples else lambda: None)


def _arrange(params: list[click.Parameter]) -> None:
    """The methods' own options go after the shared ones, and --region has its meaning here."""
    names = [param.name for param in params]
    region = params.pop(names.index("region"))
    assert isinstance(region, click.Option)
    region.help, region.show_default = "A locus to fine-map. Repeatable.", "every significant locus"
    params.insert(1, region)
    params[names.index("chains") : names.index("chains")] = _OWN_OPTIONS


_arrange(command.params)
