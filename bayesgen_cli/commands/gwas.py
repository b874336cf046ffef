"""`bayesgen gwas`."""

import functools
from dataclasses import replace

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, genotype_options
from bayesgen_cli.commands.model_options import sample_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.trait_options import TraitsInput, traits_options
from bayesgen_cli.models.gwas.settings import (
    AXIS,
    CHOICES,
    EXACT_UP_TO,
    ITERATIVE_VARIANTS,
    LINEAR_FROM_SHARE,
    MIXED_CARRIERS,
    Settings,
)

_EXAMPLES = """\b
Examples:
  bayesgen gwas --geno panel --pheno traits.tsv --trait yield --covar sites.tsv --out yield
  bayesgen gwas --geno panel --pheno traits.tsv --all-traits --method linear --pcs 10 --out all
  bayesgen gwas --geno panel --region 7 | bayesgen finemap --sumstats - --ld ld.h5 --method susie
"""


_choice = functools.partial(options.choice, CHOICES, Settings)


_settings = options.together(
    _choice("method", "lmm is a mixed model, for quantitative and binary traits. The others ignore relatedness."),
    click.option("--loco/--no-loco", default=True, help="Leave the tested chromosome out of a computed kinship."),
    _choice("solver", f"auto is exact up to {EXACT_UP_TO:,} samples. iterative needs no n x n matrix."),
    _choice("kinship_scale", "Of the genotypes in a computed kinship."),
    click.option(
        "--kinship-variants",
        type=int,
        show_default=f"all if exact, else {ITERATIVE_VARIANTS:,}",
        help="The most variants in a computed kinship, spread evenly.",
    ),
    _choice(
        "binary_model", f"In lmm. auto is linear only for inbred lines with {LINEAR_FROM_SHARE:.0%} of each class."
    ),
    click.option(
        "--min-carriers",
        type=int,
        show_default=f"{MIXED_CARRIERS} for lmm, or fewer if --maf allows fewer; else 1",
        help="Test a variant only if this many analysed samples have its rarer allele.",
    ),
    click.option(
        "--pcs",
        type=int,
        show_default="in a linear mixed model that leaves out chromosomes, the ancestry components; else 0",
        help="Principal components to add to the covariates.",
    ),
    _choice("firth", "When --method logistic uses Firth's penalty. auto is where there is no finite estimate."),
    _choice("saddlepoint", "When linear tests follow the residuals' own distribution. auto is if that is not normal."),
    click.option("--rank-normal", is_flag=True, help="Replace quantitative traits by normal quantiles of their ranks."),
    click.option("--genomic-control", is_flag=True, help="Divide the chi-squares by their inflation, if over 1."),
    click.option("--permutations", type=int, default=0, help="For a genome-wide threshold. 1,000 is usual."),
    sample_options,
    options.seed,
)


def _refuse_unused(settings: Settings, kinship: str | None) -> None:
    computed = ("--kinship-scale", "--kinship-variants")
    if settings.method != "logistic":
        options.refuse(options.typed("--firth"), "is only for --method logistic")
    if settings.method != "lmm" and options.typed("--loco"):
        options.refuse(["--loco" if settings.loco else "--no-loco"], "is only for --method lmm")
    if settings.method != "lmm":
        options.refuse(options.typed("--binary-model"), "is only for --method lmm")
    if not settings.needs_kinship:
        options.refuse(options.typed("--kinship", "--solver", *computed), "is only for --method lmm and --pcs")
    if kinship is not None:
        flags = options.typed(*computed, *["--loco"] * settings.loco)
        options.refuse(flags, "is only for a kinship that is computed, and --kinship gives one")


@click.command(cls=Command, epilog=_EXAMPLES)
@genotype_options
@traits_options
@options.gathered("settings", Settings, _settings)
@click.option("--kinship", metavar="FILE", help="A matrix from GCTA, PLINK or GEMMA, or a square table with IDs.")
@click.option("--haplotypes", metavar="FILE", help="Test haplotypes of inbred lines: a table of variant and fragment.")
@click.option("--haplotype-window", type=int, metavar="VARIANTS", help="Likewise, with fragments of this many.")
@shard_option(AXIS)
@options.out
@options.common
def command(
    genotype_input: GenotypeInput,
    trait_input: TraitsInput,
    settings: Settings,
    kinship: str | None,
    haplotypes: str | None,
    haplotype_window: int | None,
    out: str | None,
    threads: int,
) -> None:
    """Test each variant against a trait, allowing for population structure.

    --region limits what is tested. The kinship and components still come from the whole genome.
    """
    run = Run(out)
    _refuse_unused(settings, kinship)
    if haplotypes is not None:
        options.refuse(options.typed("--haplotype-window"), "contradicts --haplotypes")
    from bayesgen_cli.io.fragments import read_fragments
    from bayesgen_cli.io.genotypes import read_genotypes
    from bayesgen_cli.io.kinship import read_kinship
    from bayesgen_cli.models.gwas.api import TABLES, prepare, run_scans
    from bayesgen_cli.models.gwas.check import check_gwas
    from bayesgen_cli.models.gwas.haplotypes import windows

    run.add_inputs([trait_input.pheno, *trait_input.covar, haplotypes, *genotype_input.lists])
    run.check_out(TABLES)
    unfiltered = read_genotypes(genotype_input.geno, threads=threads, settings=genotype_input.settings())
    regions = genotype_input.region if settings.needs_kinship and kinship is None else ()
    genotypes = (replace(genotype_input, region=()) if regions else genotype_input).select(unfiltered, threads)
    traits, unread = trait_input.load_all(run, genotypes)
    if genotype_input.maf is not None and traits:
        settings = settings.for_maf(genotype_input.maf, min(trait.analysed.size for trait in traits))
    matrix = None if kinship is None else read_kinship(kinship, genotypes.samples, unfiltered.samples)
    run.add_inputs([*genotypes.sources, *(matrix.sources if matrix else ())])
    run.check_out(TABLES)
    fragments = None if haplotype_window is None else windows(genotypes.variants, haplotype_window)
    if haplotypes is not None:
        fragments = read_fragments(haplotypes, genotypes.variants["variant"])
    prepared = prepare(
        genotypes,
        traits,
        settings,
        kinship=matrix,
        regions=regions,
        fragments=fragments,
        unread=unread,
        threads=threads,
    )
    run.finish(check_gwas(prepared) if run.checking else run_scans(prepared))
