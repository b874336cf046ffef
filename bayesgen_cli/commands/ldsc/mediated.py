"""`bayesgen ldsc mediated`."""

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.ldsc import shared_options
from bayesgen_cli.commands.ldsc.score_options import ScoreInput, score_options
from bayesgen_cli.commands.ldsc.shared_options import Numbers, prevalences
from bayesgen_cli.commands.options import refuse, typed
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options

_EXAMPLES = """\b
Examples:
  bayesgen ldsc mediated --sumstats crohns.tsv.gz --ld panel.h5 --eqtl 'blood.chr{1..22}.tsv.gz'
  bayesgen ldsc mediated --sumstats ldl.tsv.gz --ld panel.h5 --expression liver.bed.gz --geno donors --covar pcs.tsv
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@sumstats_options("--h2med")
@score_options()
@click.option(
    "--eqtl",
    "--eqtl-sumstat",
    metavar="FILE",
    multiple=True,
    help="Every tested cis pair: gene, variant ID, z (or beta and se) and n. Repeatable; patterns are expanded.",
)
@click.option("--eqtl-n", type=click.IntRange(3), show_default="the table's", help="The eQTL study's sample size.")
@click.option(
    "--expression",
    "--expression-matrix",
    metavar="FILE",
    help="Or a row per gene: its ID, chromosome and position, then a column for each sample of --geno.",
)
@geno_option(required=False)
@filter_options
@click.option("--covar", metavar="FILE", help="Covariates of expression, in a table keyed by IID.")
@click.option("--cis-kb", type=click.FloatRange(1, 5000), default=500, help="How far from a gene its eQTLs may lie.")
@click.option(
    "--bins", type=click.IntRange(1, 50), default=5, help="Bins of genes, by cis h2, each with its own effect."
)
@click.option("--intercept-h2", type=float, show_default="estimated", help="Fix the intercept.")
@click.option("--chisq-max", type=float, show_default="no limit", help="Drop larger chi-squares.")
@shared_options.n_blocks()
@shared_options.prevalence_options
@options.out
@shard_option("genes")
@options.common
def command(
    sumstats_input: SumStatsInput,
    score_input: ScoreInput,
    eqtl: tuple[str, ...],
    eqtl_n: int | None,
    expression: str | None,
    genotype_input: GenotypeInput,
    covar: str | None,
    cis_kb: float,
    bins: int,
    intercept_h2: float | None,
    chisq_max: float | None,
    n_blocks: int | None,
    pop_prev: Numbers,
    samp_prev: Numbers,
    out: str | None,
    threads: int,
) -> None:
    """Heritability that acts through the cis-regulated expression of genes (MESC).

    It needs eQTL statistics, or expression with the genotypes of its donors.
    """
    from bayesgen_cli.io.expression import read_eqtls, read_expression
    from bayesgen_cli.io.patterns import matching_files
    from bayesgen_cli.models.ldsc.expression_scores import from_eqtls, from_individuals
    from bayesgen_cli.models.ldsc.heritability import Settings
    from bayesgen_cli.models.ldsc.mediated import TABLES, mediated

    if bool(eqtl) == bool(expression) or bool(expression) != bool(genotype_input.geno):
        raise SettingError("expression scores need one source. Give --eqtl, or both --expression and --geno.")
    if eqtl and genotype_input != GenotypeInput(()):
        raise SettingError("--eqtl takes no genotype options. Leave them out.")
    refuse(typed("--covar", "--cis-kb") if eqtl else typed("--eqtl-n"), f"is for --{'expression' if eqtl else 'eqtl'}")
    settings, (prevalence,) = Settings(intercept_h2, None, chisq_max, n_blocks), prevalences(pop_prev, samp_prev, 1)

    run = Run(out)
    run.add_inputs([expression, covar, *(name for pattern in eqtl for name in matching_files(pattern))])
    run.check_out(TABLES)
    stats = sumstats_input.load_one(run, threads)
    prevalence.factor(stats)  # Before the long work.
    scored = score_input.load(run, stats, threads, overlap=False)
    if expression is None:
        scores = from_eqtls(scored, read_eqtls(eqtl, scored.study.stats.table["variant"], eqtl_n))
    else:
        genotypes = genotype_input.load(run, threads)
        scores = from_individuals(scored, genotypes, read_expression(expression, genotypes, covar), cis_kb, threads)
    run.finish(mediated(scored, scores, bins, settings, prevalence))
