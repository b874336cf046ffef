"""`ldsc mediated`: the heritability that acts through gene expression."""

from bayesgen.analyses.ldsc.options import PrevalenceOptions, jackknife_blocks
from bayesgen.analyses.ldsc.reference import PartitionedScoreOptions, ScoreSource
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import GenotypeOptions, load_genotypes
from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions
from bayesgen.options import File, Files, Options, Plain, file, files, integer, number
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.execution.stages import without_units

_EXAMPLES = """
    bayesgen ldsc mediated --sumstats crohns.tsv.gz --ld panel.h5 --eqtl 'blood.chr{1..22}.tsv.gz'
    bayesgen ldsc mediated --sumstats ldl.tsv.gz --ld panel.h5 --expression liver.bed.gz --geno donors --covar pcs.tsv
"""


class _ExpressionOptions(Options):
    eqtl: Files = files(
        "Every tested cis pair: gene, variant ID, z (or beta and se) and n. Repeatable; patterns are expanded.",
        aliases=("--eqtl-sumstat",),
    )
    eqtl_n: Plain[int | None] = integer("The eQTL study's sample size.", low=3, shown_default="the table's")
    expression: File = file(
        "In place of --eqtl, a row per gene: its ID, chromosome and position, then a column for each sample of --geno.",
        aliases=("--expression-matrix",),
    )
    covar: File = file("Covariates of expression, in a table keyed by IID.")
    cis_kb: Plain[float] = number("How far from a gene its eQTLs may lie.", 500.0, 1, 5000)


class MediationOptions(
    SumstatsOptions, PartitionedScoreOptions, _ExpressionOptions, GenotypeOptions, PrevalenceOptions, OutputOptions
):
    sumstats: Files = SumstatsOptions.sumstats.but(aliases=("--h2med",), required=True)
    bins: Plain[int] = integer("Bins of genes, by the strength of their lead eQTL, each with its own effect.", 5, 1, 50)
    intercept_h2: Plain[float | None] = number("Fix the intercept.", shown_default="estimated")
    chisq_max: Plain[float | None] = number("Drop variants with larger chi-squares.", shown_default="no limit")
    n_blocks: Plain[int | None] = jackknife_blocks(200)
    shard: ShardOption = shard_option("genes")


def _check_source(options: MediationOptions) -> None:
    """Require either eQTL summary statistics or expression with genotypes, and refuse the other's options."""
    if bool(options.eqtl) == bool(options.expression) or bool(options.expression) != bool(options.geno):
        raise SettingError("expression scores need one source. Give --eqtl, or both --expression and --geno.")
    if options.eqtl and options.changed(GenotypeOptions):
        raise SettingError("--eqtl takes no genotype options. Leave them out.")
    options.refuse(options.eqtl, "is for --expression", "covar", "cis_kb")
    options.refuse(options.expression, "is for --eqtl", "eqtl_n")


@analysis("ldsc mediated", MediationOptions, _EXAMPLES)
def ldsc_mediated(options: MediationOptions, run: Run) -> Work:
    """Heritability that acts through the cis-regulated expression of genes (MESC).

    It needs eQTL statistics, or expression with the genotypes of its donors.
    """
    from bayesgen_cli.io.expression import read_eqtls, read_expression
    from bayesgen_cli.models.ldsc.expression_scores import from_eqtls, plan_from_individuals
    from bayesgen_cli.models.ldsc.heritability import LdscSettings
    from bayesgen_cli.models.ldsc.mediated import TABLES, mediated

    source = ScoreSource(options, run)
    _check_source(options)
    settings = options.settings(LdscSettings, intercept=options.intercept_h2)
    (prevalence,) = options.prevalences(1)
    run.add_inputs([options.expression, options.covar, *options.eqtl])
    run.check_out(TABLES)
    stats = StudyFiles(options, run).one()
    prevalence.factor(stats)  # This refuses an unknown sample prevalence before the long work.
    scored = source.plan_scored(stats, overlap=False).run()
    if options.expression is None:
        variants = scored.study.stats.table["variant"]
        stages = without_units(lambda: from_eqtls(scored, read_eqtls(options.eqtl, variants, options.eqtl_n)))
    else:
        genotypes = load_genotypes(options, run)
        expression = read_expression(options.expression, genotypes, options.covar)
        stages = plan_from_individuals(scored, genotypes, expression, options.cis_kb, run.threads)
    return stages.then(lambda scores: mediated(scored, scores, options.bins, settings, prevalence))
