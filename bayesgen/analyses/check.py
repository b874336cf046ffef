"""`check`: what matches, what would be dropped, and what a run would cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayesgen.analyses.polygenic import options as inputs
from bayesgen.analysis import Work, analysis, analysis_of, call_from_python, find_analysis
from bayesgen.inputs.common import OptionalOut, ThreadOptions, prefix_option
from bayesgen.inputs.genotypes import load_genotypes
from bayesgen.inputs.ld import load_reference
from bayesgen.inputs.sumstats import SeveralSumstatsOptions, StudyFiles
from bayesgen.inputs.traits import TraitOptions
from bayesgen.options import Files, files
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.models.polygenic.settings import Settings

if TYPE_CHECKING:
    from bayesgen.results import Result
    from bayesgen_cli.data.genotypes import Genotypes

CHECKED_BY_INPUTS = ("polygenic", "score")
"""`check_inputs` has these commands' options, and stands in for them."""
_EXAMPLES = """
    bayesgen check --geno herd --pheno milk.tsv --covar farm.tsv --model bayesr
    bayesgen check --geno candidates --weights milk.effects.tsv
    bayesgen check --sumstats height.regenie.gz --ld eur.h5
    bayesgen check finemap --sumstats height.regenie.gz --ld eur.h5
    bayesgen check --methylation betas.tsv.gz --pheno samples.tsv --trait case
"""


class CheckOptions(inputs.FitOptions, SeveralSumstatsOptions, ThreadOptions):
    weights: Files = files("Check these weights for `score`, in place of a trait.")
    out: OptionalOut = prefix_option("Also list what would be dropped, in PREFIX.check.dropped.tsv.")


def _check_studies(options: CheckOptions, run: Run) -> Work:
    """Check a polygenic fit to one study if the options describe one, and otherwise each study by itself."""
    from bayesgen_cli.models import check

    studies = StudyFiles(options, run)
    fit_options = options.changed(inputs.ModelOptions) + options.changed(
        inputs.LdLikelihoodOptions, but=["max_outliers"]
    )
    if fit_options or options.target or (options.ld and len(studies.paths) == 1):
        inputs.check_source(options)
        fit = inputs.load_summary_fit(options, run)
        run.checkpoint().refuse_to_overwrite()
        return check.check_summary_fit(**fit)
    panel = load_reference(options, run)
    return check.check_studies(studies.each(), panel, options.max_outliers, run.threads)


def _check_fit(options: CheckOptions, run: Run, genotypes: Genotypes) -> Work:
    """Read the inputs of a polygenic fit, and plan the report on them and on the fit's cost."""
    from bayesgen_cli.models.check import check_polygenic

    trait, folds = inputs.load_trait_and_folds(options, run, genotypes)
    annotations = inputs.load_annotations(options, run, genotypes)
    inputs.load_marker_weights(options, run, genotypes)
    run.check_out(inputs.TABLES, draws=True)
    run.checkpoint().refuse_to_overwrite()
    return check_polygenic(
        genotypes,
        trait,
        options.models,
        folds,
        settings=options.settings(Settings),
        sampling=options.sampling,
        annotations=annotations,
        threads=run.threads,
    )


@analysis("check", CheckOptions, _EXAMPLES, checks=True)
def check_inputs(options: CheckOptions, run: Run) -> Work:
    """Say what matches, what would be dropped and what a fit would cost.

    Give it the options of the run that you plan. It stops at the same faults, and fits nothing. Where they
    could be another command's, put its name first. `check --estimate COMMAND ...` gives time and memory.
    """
    from bayesgen_cli.models import check as checks

    inputs.check_models(options)
    if options.cohort:
        from bayesgen_cli.models.polygenic.summary.cohorts import check_cohorts

        inputs.check_source(options)
        return check_cohorts(**inputs.load_cohort_fit(options, run))
    fit_asked = options.changed(TraitOptions) or (options.changed(inputs.ModelOptions) and not options.sumstats)
    if options.weights and fit_asked:
        raise SettingError("--weights checks a run of `score`, which takes no trait or model. Check one run at a time.")
    checks_sumstats = inputs.describes_studies(options)
    if not (options.sumstats if checks_sumstats else options.geno):
        wanted = "--sumstats" if checks_sumstats else "--geno or --sumstats"
        raise SettingError(f"there is nothing to check. Give {wanted}.")
    if checks_sumstats and (fit_asked or options.weights or (options.ld and options.geno)):
        raise SettingError("--sumstats is checked alone, or against one of --ld and --geno. Check one run at a time.")
    run.checkpoint()  # This checks the sampler's options.
    if checks_sumstats:
        return _check_studies(options, run)
    run.add_inputs(options.weights)
    genotypes = load_genotypes(options, run)
    if options.weights:
        from bayesgen_cli.io.weights import read_weights
        from bayesgen_cli.models.score import score

        scored = score(genotypes, read_weights(options.weights), threads=run.threads)
        return checks.check_score(genotypes, scored, run.threads)
    if fit_asked or genotypes.samples["phenotype"].replace(["-9", "NA"], None).n_unique() > 1:
        return _check_fit(options, run, genotypes)
    log.info("There is no trait, so only the genotypes were checked. Name one with --pheno.")
    return checks.check_genotypes(genotypes, run.threads)


def check(command: str = "polygenic", /, *, estimate: bool = False, **keywords: Any) -> Result:
    """Check the inputs of a planned run, and fit nothing.

    Parameters
    ----------
    command : str, default 'polygenic'
        The function that will be run, such as 'gwas' or 'growth_lms'. The default also checks genotypes, summary
        statistics or weights by themselves.
    estimate : bool, default False
        Give the run's time and memory, by preparing it and timing a small part of its work.
    **keywords
        The keywords of that run.

    Returns
    -------
    Result
        The table `findings` has a topic, an item and a value in each row, and `dropped` has what would be left out.
    """
    if (planned := find_analysis(command)) is None:
        raise SettingError(f"{command!r} is none of bayesgen's analyses. Give one's name, such as 'gwas'.")
    # The check of a polygenic fit has formulas for its cost.
    if planned.name == "polygenic" or (planned.name in CHECKED_BY_INPUTS and not estimate):
        keywords.pop("shard", None)
        return call_from_python(analysis_of(check_inputs), keywords, checking=True)
    estimate = estimate or not planned.checks
    return call_from_python(planned, keywords, checking=not estimate, estimate=estimate)
