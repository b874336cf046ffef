"""`finemap`: inclusion probabilities and credible sets for each locus."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayesgen.analyses.finemap.cohorts import load_pooled_study
from bayesgen.analyses.finemap.inputs import DataOptions, check_data_options, load_study
from bayesgen.analyses.finemap.methods import METHODS, MethodOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SamplerOptions, ShardOption, shard_option
from bayesgen.options import File, Options, Plain, Switch, Text, choice, file, number, switch, text
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.models.finemap.settings import SD_OF_LOG_ODDS, SD_PER_TRAIT_SD, FinemapSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result

_TABLES = ("variants", "sets", "loci", "summary", "outliers", "bayes_factors")
_EXAMPLES = """
    bayesgen finemap --sumstats height.tsv.gz --ld eur.h5 --out height
    bayesgen finemap --sumstats locus.tsv --ld locus.ld --ld-variants locus.bim --ld-samples 5000
    bayesgen finemap --sumstats t2d.tsv.gz --method laplace --region 10:114500000-115000000
    bayesgen finemap --cohort eur.tsv eur.h5 --cohort afr.tsv afr.h5 --out joint
    bayesgen finemap --geno cohort --pheno traits.tsv --covar pcs.tsv --scores fs.tsv --out fine
"""


class _MethodChoice(Options):
    method: Text = choice(
        "wakefield, laplace, t and fab suppose one causal variant in a locus, and need no LD.",
        METHODS,
        shown_default="susie, or wakefield if there is no LD",
    )


class FinemapOptions(_MethodChoice, DataOptions, MethodOptions, SamplerOptions, OutputOptions):
    p_threshold: Plain[float] = number(
        "The p-value below which a variant is a hit, and so defines a locus.", FinemapSettings.p_threshold
    )
    flank_kb: Plain[float] = number("A locus extends this far on each side of a hit.", FinemapSettings.flank_kb)
    prior_sd: Plain[float | None] = number(
        "The prior SD of a causal effect per allele, on the trait's scale.",
        shown_default=f"estimated by susie and laplace; else {SD_PER_TRAIT_SD} trait SDs, "
        f"or {SD_OF_LOG_ODDS} in log odds",
    )
    scores: File = file("A table of variant and functional score. Variants may lack one.")
    score_column: Text = text("The column of --scores to use, if there are several.")
    coverage: Plain[float] = number(
        "The coverage of the credible sets, and of the intervals by which ng selects variants.",
        FinemapSettings.coverage,
    )
    all_variants: Switch = switch(
        "Make the main table `bayes_factors`, with every variant of the study. For the one-variant methods."
    )
    shard: ShardOption = shard_option("loci")


def _refuse_unused(options: FinemapOptions, method: str) -> None:
    """Refuse the options that `method` would ignore, and require the inputs that it needs."""
    other_methods_options = {name for entry in METHODS.values() for name in entry.uses} - set(METHODS[method].uses)
    options.refuse(True, f"does not apply to --method {method}", *sorted(other_methods_options))
    if options.cohort and method != "susie":
        raise SettingError(f"--method {method} is for one study. With --cohort, leave it out.")
    checks_z = (options.sumstats or options.cohort) and options.has_ld
    options.refuse(not checks_z, "needs --sumstats and LD to check them against", "max_outliers")
    options.refuse(options.scores is None, "needs --scores", "score_column")
    if METHODS[method].needs_ld and not options.has_ld:
        raise SettingError(f"--method {method} needs LD. Give --ld, or the panel's genotypes with --geno.")
    if method == "ngfs" and options.scores is None:
        raise SettingError("--method ngfs needs functional scores. Give --scores, or use --method ng.")


def _log_headline(result: Result) -> Result:
    """Log the numbers of credible sets and loci, and pass the result on."""
    loci, sets = result.tables["loci"].height, result.tables["sets"].height
    if loci and result.tables["variants"]["pip"].count():
        log.info(f"{sets:,} credible set{'s' * (sets != 1)} in {loci:,} {'locus' if loci == 1 else 'loci'}.")
    return result


@analysis("finemap", FinemapOptions, _EXAMPLES, checks=True)
def finemap(options: FinemapOptions, run: Run) -> Work:
    """Which variants of a locus are causal, from summary statistics or from genotypes and a trait.

    Each --region is a locus, and so is a plain matrix in --ld. Otherwise every significant locus is found and
    fine-mapped. With --sumstats, --geno is a panel that gives the LD. Each gene of a file of eQTLs is mapped by itself.
    """
    check_data_options(options)
    name = options.method or ("susie" if options.has_ld else "wakefield")
    _refuse_unused(options, name)
    entry = METHODS[name]
    tables = (*_TABLES, *entry.tables)
    uses_mcmc = "chains" in entry.uses
    common: dict[str, Any] = {
        "settings": options.settings(FinemapSettings),
        "sampling": options.sampling,
        "checkpoint": run.checkpoint() if uses_mcmc else None,
        "threads": run.threads,
        "checking": run.checking,
    }
    run.check_out(tables, uses_mcmc)

    from bayesgen_cli.io.functional_scores import read_functional_scores
    from bayesgen_cli.models.finemap.api import plan_finemap
    from bayesgen_cli.models.finemap.cohorts.api import plan_finemap_cohorts
    from bayesgen_cli.models.finemap.cohorts.susie import MultiAncestrySusie
    from bayesgen_cli.models.finemap.genes import Genes, plan_finemap_genes

    method = entry.make(options, run)
    study, cohorts = load_pooled_study(options, run) if options.cohort else (load_study(options, run), [])
    if options.scores is not None:
        variants = study.variants if isinstance(study, Genes) else study.table["variant"]
        scores = read_functional_scores(options.scores, variants, options.score_column)
        log.info(f"{variants.is_in(scores['variant'].implode()).sum():,} of {variants.len():,} variants have a score.")
        study = study.with_scores(scores)
        run.add_inputs([options.scores])
    run.check_out(tables, uses_mcmc)
    if isinstance(study, Genes):
        stages = plan_finemap_genes(study, method, options.region, **common)
    elif cohorts:
        stages = plan_finemap_cohorts(study, cohorts, options.settings(MultiAncestrySusie), options.region, **common)
    else:
        stages = plan_finemap(study, method, options.region, **common)
    return stages if run.checking else stages.then(_log_headline)
