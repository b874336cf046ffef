"""`polygenic`: marker effects, heritability and predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayesgen.analyses.polygenic import options as inputs
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import load_genotypes
from bayesgen.run import Run
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.settings import Settings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.inference.checkpoint import Checkpoint

_EXAMPLES = """
    bayesgen polygenic --geno herd --pheno milk.tsv --covar farm.tsv --model bayesr --out milk
    bayesgen polygenic --geno lines.vcf.gz --pheno yield.csv --model blup,lasso,bayescpi --cv 10
    bayesgen polygenic --sumstats height.tsv.gz --ld eur.h5 --out height
    bayesgen polygenic --cohort eur.tsv eur.h5 --cohort afr.tsv afr.h5 --target clinic --out joint
"""


class PolygenicOptions(inputs.FitOptions, OutputOptions):
    shard: ShardOption = shard_option("folds or chains")


def _log_headline(result: Result, sampling: Sampling) -> Result:
    """Log the heritability and the length of the chains, and give the result back."""
    from bayesgen_cli.lmm.pcgc import sample_scale_note

    if "iterations" not in result.record and "cv" not in result.tables and sampling != Sampling(seed=sampling.seed):
        log.warning(f"{result.record['inference']} samples nothing, so the options for chains were not used.")
    if "sweeps" in result.record:
        log.info(f"The variational fit took {result.record['sweeps']:,} sweeps. For h2, use --inference gibbs.")
    if "summary" not in result.tables:
        return result
    rows = {name: figures for name, *figures in result.tables["summary"].head(2).rows()}
    name = "h2_liability" if "h2_liability" in rows else "h2"
    estimate, _, lower, upper, *_ = rows[name]
    if None not in (estimate, lower, upper):
        log.info(f"{name} = {estimate:.3g}, 95% interval {lower:.3g} to {upper:.3g}.")
    if name == "h2" and estimate is not None and result.record["binary"]:
        log.info(sample_scale_note(result.record["case_share"]))
    if "iterations" in result.record:
        log.info(f"Ran {result.record['iterations']:,} iterations a chain, {result.record['burn_in']:,} as burn-in.")
    return result


def _plan_on_sumstats(options: PolygenicOptions, run: Run, checkpoint: Checkpoint) -> Stages[Result]:
    """Plan a fit to summary statistics, which adds h² on the liability scale if a prevalence was given."""
    from bayesgen_cli.models.polygenic.liability_scale import factor_for_sumstats, with_converted_h2
    from bayesgen_cli.models.polygenic.summary.api import plan_polygenic_from_sumstats

    fit = inputs.load_summary_fit(options, run)
    factor = factor_for_sumstats(fit["stats"], options.pop_prev)
    stages = plan_polygenic_from_sumstats(**fit, refit=run.keeps_every_table, checkpoint=checkpoint)
    return stages.then(lambda result: with_converted_h2(result, factor))


def _plan_on_cohorts(options: PolygenicOptions, run: Run, checkpoint: Checkpoint) -> Stages[Result]:
    """Plan a joint fit to the summary statistics of several cohorts."""
    from bayesgen_cli.models.polygenic.summary.cohorts import plan_polygenic_from_cohorts

    return plan_polygenic_from_cohorts(
        **inputs.load_cohort_fit(options, run),
        model=options.models[0],
        settings=options.settings(Settings),
        sampling=options.sampling,
        checkpoint=checkpoint,
    )


def _plan_on_genotypes(options: PolygenicOptions, run: Run, checkpoint: Checkpoint) -> Stages[Result]:
    """Load the genotypes and the trait, and plan one fit or, if there are folds, a cross-validation."""
    from bayesgen_cli.models.polygenic.api import plan_cross_validate, plan_polygenic

    genotypes = load_genotypes(options, run)
    trait, folds = inputs.load_trait_and_folds(options, run, genotypes)
    common: dict[str, Any] = {
        "settings": options.settings(Settings),
        "sampling": options.sampling,
        "annotations": inputs.load_annotations(options, run, genotypes),
        "marker_weights": inputs.load_marker_weights(options, run, genotypes),
        "threads": run.threads,
        "checkpoint": checkpoint,
    }
    run.check_out(inputs.TABLES, draws=True)
    if folds is None:
        return plan_polygenic(genotypes, trait, options.models[0], **common)
    return plan_cross_validate(genotypes, trait, options.models, folds, refit=run.keeps_every_table, **common)


@analysis("polygenic", PolygenicOptions, _EXAMPLES)
def polygenic(options: PolygenicOptions, run: Run) -> Work:
    """Marker effects, heritability and predictions, from genotypes or from summary statistics and LD.

    Every genotyped sample is predicted, with a phenotype or not. With --cv or --folds the main table is `cv`, and the
    most accurate model is then fitted to all the data, unless only that table is printed.
    """
    inputs.check_models(options)
    inputs.check_source(options)
    sampling, checkpoint = options.sampling, run.checkpoint()
    run.add_inputs([options.pheno, *options.covar])
    run.check_out(inputs.TABLES, draws=True)
    plan = _plan_on_cohorts if options.cohort else _plan_on_sumstats if options.sumstats else _plan_on_genotypes
    return plan(options, run, checkpoint).then(lambda result: _log_headline(result, sampling))
