"""`gwas`: a test of each variant against one or more traits."""

from __future__ import annotations

from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import MemoryOptions, OutputOptions, SeedOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import apply_filters, chosen_filters, id_lists, open_genotypes, read_settings
from bayesgen.inputs.null_model import NullModelOptions, filter_model_genotypes, open_model_genotypes
from bayesgen.inputs.samples import SampleOptions
from bayesgen.inputs.traits import TraitsOptions, load_traits
from bayesgen.options import File, Plain, Switch, choice, file, integer, switch
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.executors import Estimator
from bayesgen_cli.models.gwas import settings as limits
from bayesgen_cli.models.gwas.settings import CHOICES, TEST_SETTINGS, Settings

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.filters import Filters
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.models.gwas.saved import NullModels

_EXAMPLES = """
    bayesgen gwas --geno panel --pheno traits.tsv --trait yield --covar sites.tsv --out yield
    bayesgen gwas --geno panel --pheno traits.tsv --all-traits --method linear --pcs 10 --out all
    bayesgen gwas --geno panel --region 7 | bayesgen finemap --sumstats - --ld ld.h5 --method susie
    bayesgen gwas --model-geno array --pheno traits.tsv --all-traits --save-null fit.h5
    bayesgen gwas --null fit.h5 --geno imputed_chr7.bgen --out chr7
"""


class GwasOptions(NullModelOptions, TraitsOptions, SampleOptions, SeedOptions, MemoryOptions, OutputOptions):
    method: Plain[str] = choice(
        "lmm is a mixed model, for quantitative and binary traits. The others ignore relatedness.",
        CHOICES["method"],
        Settings.method,
    )
    loco: Switch = switch("Leave the tested chromosome out of a computed GRM (LOCO).", True, negatable=True)
    solver: Plain[str] = choice(
        f"auto is exact up to {limits.EXACT_UP_TO:,} samples. Beyond, it is variational (a mixture prior), or "
        "iterative (a mixed model with no n x n matrix) if they are highly related.",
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


def _refuse_other_step(options: GwasOptions) -> None:
    """Refuse each option of a step that this run does not have."""
    if not (options.geno or (options.model_geno and options.save_null)):
        raise SettingError("Missing option '--geno'.")
    of_fit = [field.name for field in fields(Settings) if field.name not in TEST_SETTINGS]
    of_fit += [name for name in TraitsOptions.declared() if name not in ("trait", "all_traits", "id")]
    of_fit += ["kinship", "model_geno", "model_variants", "save_null"]
    options.refuse(options.null, "belongs to the fit, and --null gives one that is finished", *of_fit)
    of_tests = [name for name in TEST_SETTINGS if name != "seed"]
    of_tests += ["region", "extract", "haplotypes", "haplotype_window"]
    options.refuse(not options.geno, "belongs to the tests, and there is no --geno to test", *of_tests)
    options.refuse(options.save_null, "cannot divide a fit that is saved. Run the tests with --null instead", "shard")
    options.refuse(options.all_traits, "contradicts --all-traits", "trait")


def _refuse_unused(options: GwasOptions, settings: Settings) -> None:
    """Refuse each option that the chosen method would ignore."""
    computed_grm_options = ("kinship_scale", "kinship_variants", "model_variants")
    options.refuse(settings.method != "logistic", "is only for --method logistic", "firth")
    options.refuse(settings.method != "lmm", "is only for --method lmm", "loco", "binary_model")
    options.refuse(
        not settings.needs_kinship, "is only for --method lmm and --pcs", "kinship", "solver", *computed_grm_options
    )
    reason = "is only for a kinship that is computed, and --kinship gives one"
    options.refuse(
        options.kinship, reason, *computed_grm_options, *["model_geno"] * bool(options.geno), *["loco"] * settings.loco
    )
    options.refuse(options.haplotypes, "contradicts --haplotypes", "haplotype_window")


def _fragments(options: GwasOptions, genotypes: Genotypes) -> pl.Series | None:
    """Give each variant's fragment, if haplotypes are to be tested."""
    from bayesgen_cli.io.fragments import read_fragments
    from bayesgen_cli.models.gwas.haplotypes import windows

    if options.haplotypes is not None:
        return read_fragments(options.haplotypes, genotypes.variants["variant"])
    return None if options.haplotype_window is None else windows(genotypes.variants, options.haplotype_window)


def _limits_in_scan(options: GwasOptions, run: Run) -> Filters:
    """Give the filters that the scan can apply as it goes, which spares a file that is only tested a second reading."""
    from bayesgen_cli.data.filters import Filters

    needed_before = run.checking or options.permutations or options.haplotypes or options.haplotype_window
    if needed_before or not (options.null or options.model_geno):
        return Filters()
    return Filters(maf=options.maf, max_variant_missing=options.max_variant_missing)


def _read_tested(options: GwasOptions, run: Run, formats: set[str] | None = None) -> Genotypes:
    """Open genotypes that are only tested, and apply the filters that the scan will not."""
    from bayesgen_cli.data.filters import OUTSIDE_REGIONS, Filters, filter_genotypes

    genotypes = open_genotypes(options, run, regions=options.region, in_place=True, formats=formats)
    filters = chosen_filters(options, genotypes)
    if _limits_in_scan(options, run) != Filters():
        filters = replace(filters, maf=None, max_variant_missing=None)
    tested = filter_genotypes(genotypes, filters, run.threads)
    # A region chooses this job's share of the tests, and an index would not even show the other variants.
    return replace(tested, dropped=tested.dropped.filter(tested.dropped["reason"] != OUTSIDE_REGIONS))


def _save(path: str, models: NullModels) -> None:
    """Write the file of `--save-null`."""
    from bayesgen_cli.io.null_store import write_null
    from bayesgen_cli.models.gwas.saved import save_null_models

    write_null(path, partial(save_null_models, models))
    log.info(f"Saved the null model of {len(models.names):,} trait(s) to {path}. Test against it with --null.")


def _test_saved(options: GwasOptions, run: Run, path: str) -> Work:
    """Test the genotypes against the null models that are saved at `path`."""
    from bayesgen_cli.io.null_store import open_null
    from bayesgen_cli.models.gwas.api import plan_saved
    from bayesgen_cli.models.gwas.check import check_saved
    from bayesgen_cli.models.gwas.results import TABLES
    from bayesgen_cli.models.gwas.saved import load_null_models, saved_settings

    store = open_null(path)
    settings = saved_settings(store, options.settings(Settings))
    _refuse_unused(options, settings)
    models = load_null_models(store, settings, options.trait)
    tested = _read_tested(options, run)
    run.check_out(TABLES)
    if options.maf is not None:
        n_samples = min(tested.n_samples, *(fitted.cohort.samples.size for fitted in models.cohorts))
        models = replace(models, settings=settings.for_maf(options.maf, n_samples))
    if run.checking:
        return check_saved(models, tested)
    return plan_saved(models, tested, _fragments(options, tested), _limits_in_scan(options, run), run.threads)


def _read_genotypes(
    options: GwasOptions, run: Run, computes_grm: bool
) -> tuple[Genotypes, Genotypes, Genotypes | None]:
    """Give the genotypes of the fit before and after the filters, and the tested ones if those are others."""
    if not options.model_geno:
        regions = () if computes_grm else options.region
        unfiltered = open_genotypes(options, run, regions=regions, in_place=not computes_grm)
        if options.model_variants:
            return unfiltered, filter_model_genotypes(options, run, unfiltered), apply_filters(options, run, unfiltered)
        return unfiltered, apply_filters(options, run, unfiltered, regions), None
    formats: set[str] = set()
    unfiltered = open_model_genotypes(options, run, formats)
    tested = _read_tested(options, run, formats) if options.geno else None
    read_settings(options).refuse_unused(formats)
    return unfiltered, filter_model_genotypes(options, run, unfiltered), tested


@analysis("gwas", GwasOptions, _EXAMPLES, checks=True, prepares=True)
def gwas(options: GwasOptions, run: Run) -> Work:
    """Test each variant against a trait, allowing for population structure.

    --region limits what is tested. The GRM and the PCs still come from the whole genome.
    For imputed data, fit once with --model-geno and --save-null, and test each file with --null.
    """
    _refuse_other_step(options)
    settings = options.settings(Settings)
    if options.null is None:
        _refuse_unused(options, settings)
    from bayesgen_cli.io.kinship import read_kinship
    from bayesgen_cli.io.null_store import check_null_target
    from bayesgen_cli.models.gwas.api import plan_scans, prepare
    from bayesgen_cli.models.gwas.check import check_gwas
    from bayesgen_cli.models.gwas.results import TABLES

    run.add_inputs([options.null, options.pheno, *options.covar, options.haplotypes, *id_lists(options)])
    run.check_out(TABLES)
    if options.null is not None:
        return _test_saved(options, run, options.null)
    computes_grm = settings.needs_kinship and options.kinship is None
    unfiltered, genotypes, tested = _read_genotypes(options, run, computes_grm)
    traits, unread = load_traits(options, run, genotypes)
    if options.maf is not None and traits:
        settings = settings.for_maf(options.maf, min(trait.analysed.size for trait in traits))
    grm = None if options.kinship is None else read_kinship(options.kinship, genotypes.samples, unfiltered.samples)
    run.add_inputs(grm.sources if grm else ())
    run.check_out(TABLES)
    if options.save_null is not None:
        check_null_target(options.save_null, run.inputs)
    checked = prepare(
        genotypes,
        traits,
        settings,
        kinship=grm,
        regions=options.region if computes_grm and tested is None else (),
        fragments=_fragments(options, tested or genotypes),
        unread=unread,
        threads=run.threads,
        tested=tested,
        limits=_limits_in_scan(options, run),
        thins=not options.model_variants,
        saves=options.save_null is not None,
    )
    if run.checking:
        return check_gwas(checked)
    saves = options.save_null and not isinstance(run.executor, Estimator)
    save = partial(_save, str(options.save_null)) if saves else None
    return plan_scans(checked, run.executor.preparation, save, tests=bool(options.geno))
