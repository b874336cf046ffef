"""`bayesgen polygenic`."""

from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.ld_options import ld_option, load_ld
from bayesgen_cli.commands.model_options import ModelInput, model_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.summary_fit_options import ld_settings_options
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.commands.trait_options import TraitInput, trait_options
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.summary.settings import LdSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result

TABLES = ("effects", "summary", "predictions", "cv", "accuracy", "held_out")
_EXAMPLES = """\b
Examples:
  bayesgen polygenic --geno herd --pheno milk.tsv --covar farm.tsv --model bayesr --out milk
  bayesgen polygenic --geno lines.vcf.gz --pheno yield.csv --model blup,lasso,bayescpi --cv 10
  bayesgen polygenic --sumstats height.tsv.gz --ld eur.h5 --out height
"""


def _log_headline(result: "Result", sampling: Sampling) -> None:
    if "summary" not in result.tables:
        return
    from bayesgen_cli.models.pcgc import sample_scale_note

    rows = {name: figures for name, *figures in result.tables["summary"].head(2).rows()}
    name = "h2_liability" if "h2_liability" in rows else "h2"
    estimate, _, lower, upper, *_ = rows[name]
    if None not in (estimate, lower, upper):
        log.info(f"{name} = {estimate:.3g}, 95% interval {lower:.3g} to {upper:.3g}.")
    if name == "h2" and result.record["binary"]:
        log.info(sample_scale_note(result.record["case_share"]))
    if "iterations" in result.record:
        log.info(f"Ran {result.record['iterations']:,} iterations a chain, {result.record['burn_in']:,} as burn-in.")
    elif sampling != Sampling(seed=sampling.seed) and "cv" not in result.tables:
        log.warning(f"{result.record['inference']} samples nothing, so the options for chains were not used.")


def check_source(
    genotypes: GenotypeInput,
    trait: TraitInput,
    model: ModelInput,
    study: SumStatsInput,
    ld: tuple[str, ...],
    ld_settings: LdSettings,
) -> None:
    if study.sumstats:
        if (
            genotypes != GenotypeInput(())
            or trait != TraitInput()
            or model.folds
            or model.settings.duplicates != "auto"
        ):
            raise SettingError(
                "--sumstats takes no genotypes, trait, filter on them, --duplicates or --folds. Leave those out."
            )
        if not ld:
            raise SettingError("--sumstats needs --ld. Make a store with `bayesgen ld`, or `bayesgen import` a panel.")
    elif not genotypes.geno:
        raise SettingError("there is nothing to fit. Give --geno, or --sumstats and --ld.")
    elif ld or study != SumStatsInput() or ld_settings != LdSettings():
        raise SettingError("options for LD and summary statistics do not apply to --geno. Leave them out.")


def load_summary_fit(
    run: Run, study: SumStatsInput, ld: tuple[str, ...], model: ModelInput, threads: int
) -> dict[str, Any]:
    """The arguments that a fit to summary statistics and its check share."""
    from bayesgen_cli.models.polygenic.summary.api import check_request

    check_request(model.models, model.settings, bool(model.annot), model.weighted, model.cv)
    stats, panel = study.load_one(run, threads), load_ld(run, ld)
    fit = {"stats": stats, "panel": panel, "models": model.models, "cv": model.cv, "settings": model.settings}
    fit |= {"annotations": model.annotations(run, panel), "marker_weights": model.marker_weights(run, panel, threads)}
    run.check_out(TABLES, draws=True)
    return fit | {"threads": threads}


@click.command(cls=Command, epilog=_EXAMPLES)
@geno_option(required=False)
@filter_options
@trait_options
@sumstats_options(required=False)
@ld_option(required=False)
@ld_settings_options
@model_options
@sampler_options
@options.out
@shard_option("folds", "chains")
@options.common
def command(
    genotype_input: GenotypeInput,
    trait_input: TraitInput,
    sumstats_input: SumStatsInput,
    ld: tuple[str, ...],
    ld_settings: LdSettings,
    model_input: ModelInput,
    sampler_input: SamplerInput,
    out: str | None,
    threads: int,
) -> None:
    """Marker effects, heritability and predictions, from genotypes or from summary statistics and LD.

    Every genotyped sample is predicted, with a phenotype or not. With --cv or --folds the main table is `cv`, and with
    --out the most accurate model is then fitted to all the data.
    """
    check_source(genotype_input, trait_input, model_input, sumstats_input, ld, ld_settings)
    run, checkpoint, models = Run(out), sampler_input.checkpoint(out), model_input.models
    run.add_inputs([trait_input.pheno, *trait_input.covar])
    run.check_out(TABLES, draws=True)
    common: dict[str, Any] = {"sampling": sampler_input.sampling, "checkpoint": checkpoint}
    if sumstats_input.sumstats:
        from bayesgen_cli.models.polygenic.liability_scale import factor_for_sumstats, with_converted_h2
        from bayesgen_cli.models.polygenic.summary.api import polygenic_from_sumstats

        fit = load_summary_fit(run, sumstats_input, ld, model_input, threads)
        factor = factor_for_sumstats(fit["stats"], model_input.settings.pop_prev)
        result = polygenic_from_sumstats(**fit, refit=out is not None, ld=ld_settings, **common)
        result = with_converted_h2(result, factor)
    else:
        from bayesgen_cli.models.polygenic.api import cross_validate, polygenic

        common |= {"settings": model_input.settings, "threads": threads}
        genotypes = genotype_input.load(run, threads)
        trait, common["annotations"], folds = model_input.load(run, genotypes, trait_input.load(run, genotypes))
        common["marker_weights"] = model_input.marker_weights(run, genotypes, threads)
        run.check_out(TABLES, draws=True)
        if folds is None:
            result = polygenic(genotypes, trait, models[0], **common)
        else:
            result = cross_validate(genotypes, trait, models, folds, refit=out is not None, **common)
    _log_headline(result, sampler_input.sampling)
    run.finish(result, once_written=checkpoint.discard)
