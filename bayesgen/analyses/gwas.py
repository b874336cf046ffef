"""`gwas`: a test of each variant against one or more traits."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SeedOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import RequiredGenotypeOptions, apply_filters, id_lists, open_genotypes
from bayesgen.inputs.samples import SampleOptions
from bayesgen.inputs.traits import TraitsOptions, load_traits
from bayesgen.options import File, Plain, Switch, choice, file, integer, switch
from bayesgen.run import Run
from bayesgen_cli.models.gwas import settings as limits
from bayesgen_cli.models.gwas.settings import CHOICES, Settings

_EXAMPLES = """
    bayesgen gwas --geno panel --pheno traits.tsv --trait yield --covar sites.tsv --out yield
    bayesgen gwas --geno panel --pheno traits.tsv --all-traits --method linear --pcs 10 --out all
    bayesgen gwas --geno panel --region 7 | bayesgen finemap --sumstats - --ld ld.h5 --method susie
"""


class GwasOptions(RequiredGenotypeOptions, TraitsOptions, SampleOptions, SeedOptions, OutputOptions):
    method: Plain[str] = choice(
        "lmm is a mixed model, for quantitative and binary traits. The others ignore relatedness.",
        CHOICES["method"],
        Settings.method,
    )
    loco: Switch = switch("Leave the tested chromosome out of a computed GRM (LOCO).", True, negatable=True)
    solver: Plain[str] = choice(
        f"auto is exact up to {limits.EXACT_UP_TO:,} samples. iterative needs no n x n matrix.",
        CHOICES["solver"],
        Settings.solver,
    )
    kinship: File = file("A GRM from GCTA, PLINK or GEMMA, or a square table with IDs.")
    kinship_scale: Plain[str] = choice(
        "How genotypes are scaled in a computed GRM.", CHOICES["kinship_scale"], Settings.kinship_scale
    )
    kinship_variants: Plain[int | None] = integer(
        "The most variants in a computed GRM, spread evenly.",
        shown_default=f"all if exact, else {limits.ITERATIVE_VARIANTS:,}",
    )
    binary_model: Plain[str] = choice(
        f"The mixed model of a binary trait. auto is linear only for inbred lines with {limits.LINEAR_FROM_SHARE:.0%} "
        "of each class.",
        CHOICES["binary_model"],
        Settings.binary_model,
    )
    min_carriers: Plain[int | None] = integer(
        "Test a variant only if this many analysed samples have its rarer allele.",
        shown_default=f"{limits.MIXED_CARRIERS} for lmm, or fewer if --maf allows fewer; else 1",
    )
    pcs: Plain[int | None] = integer(
        "Principal components to add to the covariates.",
        shown_default="the ancestry PCs in a linear mixed model with LOCO; else 0",
    )
    firth: Plain[str] = choice(
        "When --method logistic uses Firth's penalty. auto is where there is no finite estimate.",
        CHOICES["firth"],
        Settings.firth,
    )
    saddlepoint: Plain[str] = choice(
        "When linear tests use the saddlepoint approximation. auto is when the residuals are not normal.",
        CHOICES["saddlepoint"],
        Settings.saddlepoint,
    )
    rank_normal: Switch = switch("Replace quantitative traits by normal quantiles of their ranks.")
    genomic_control: Switch = switch("Divide the chi-squares by their inflation, if over 1.")
    permutations: Plain[int] = integer(
        "Permutations that set a genome-wide threshold. 1,000 is usual.", Settings.permutations
    )
    haplotypes: File = file("Test haplotypes of inbred lines: a table of variant and fragment.")
    haplotype_window: Plain[int | None] = integer(
        "Test haplotypes of inbred lines, in fragments of this many consecutive variants.", metavar="VARIANTS"
    )
    shard: ShardOption = shard_option(limits.UNIT_NAME)


def _refuse_unused(options: GwasOptions, settings: Settings) -> None:
    """Refuse each option that the chosen method would ignore."""
    computed_grm_options = ("kinship_scale", "kinship_variants")
    options.refuse(settings.method != "logistic", "is only for --method logistic", "firth")
    options.refuse(settings.method != "lmm", "is only for --method lmm", "loco", "binary_model")
    options.refuse(
        not settings.needs_kinship, "is only for --method lmm and --pcs", "kinship", "solver", *computed_grm_options
    )
    reason = "is only for a kinship that is computed, and --kinship gives one"
    options.refuse(options.kinship, reason, *computed_grm_options, *["loco"] * settings.loco)
    options.refuse(options.haplotypes, "contradicts --haplotypes", "haplotype_window")


@analysis("gwas", GwasOptions, _EXAMPLES, checks=True, prepares=True)
def gwas(options: GwasOptions, run: Run) -> Work:
    """Test each variant against a trait, allowing for population structure.

    --region limits what is tested. The GRM and the PCs still come from the whole genome.
    """
    settings = options.settings(Settings)
    _refuse_unused(options, settings)
    from bayesgen_cli.io.fragments import read_fragments
    from bayesgen_cli.io.kinship import read_kinship
    from bayesgen_cli.models.gwas.api import TABLES, plan_scans, prepare
    from bayesgen_cli.models.gwas.check import check_gwas
    from bayesgen_cli.models.gwas.haplotypes import windows

    run.add_inputs([options.pheno, *options.covar, options.haplotypes, *id_lists(options)])
    run.check_out(TABLES)
    unfiltered = open_genotypes(options, run)
    computes_grm = settings.needs_kinship and options.kinship is None
    genotypes = apply_filters(options, run, unfiltered, regions=() if computes_grm else None)
    traits, unread = load_traits(options, run, genotypes)
    if options.maf is not None and traits:
        settings = settings.for_maf(options.maf, min(trait.analysed.size for trait in traits))
    grm = None if options.kinship is None else read_kinship(options.kinship, genotypes.samples, unfiltered.samples)
    run.add_inputs(grm.sources if grm else ())
    run.check_out(TABLES)
    fragments = None if options.haplotype_window is None else windows(genotypes.variants, options.haplotype_window)
    if options.haplotypes is not None:
        fragments = read_fragments(options.haplotypes, genotypes.variants["variant"])
    checked = prepare(
        genotypes,
        traits,
        settings,
        kinship=grm,
        regions=options.region if computes_grm else (),
        fragments=fragments,
        unread=unread,
        threads=run.threads,
    )
    return check_gwas(checked) if run.checking else plan_scans(checked, run.executor.preparation)
