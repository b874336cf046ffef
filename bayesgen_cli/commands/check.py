"""`bayesgen check`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.ld_options import ld_option
from bayesgen_cli.commands.model_options import ModelInput, model_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.polygenic import TABLES, check_source, load_summary_fit
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.summary_fit_options import ld_settings_options
from bayesgen_cli.commands.sumstats import load_panel
from bayesgen_cli.commands.sumstats_options import SumStatsInput, sumstats_options
from bayesgen_cli.commands.trait_options import TraitInput, trait_options
from bayesgen_cli.models.polygenic.catalogue import DEFAULT_SUMMARY_MODEL
from bayesgen_cli.models.polygenic.summary.settings import LdSettings

_EXAMPLES = """\b
Examples:
  bayesgen check --geno herd --pheno milk.tsv --covar farm.tsv --model bayesr
  bayesgen check --geno candidates --weights milk.effects.tsv
  bayesgen check --sumstats height.regenie.gz --ld eur.h5
  bayesgen check finemap --sumstats height.regenie.gz --ld eur.h5
  bayesgen check --methylation betas.tsv.gz --pheno samples.tsv --trait case
"""
_CHECK_THEMSELVES = (
    "finemap",
    "refree-ewas",
    "histone-net",
    "gwas",
    "meta",
    "profile",
    "growth",
    "abc",
    "subst-em",
)
"""These commands heed `Run.checking`."""


def _flags(command: click.Command) -> set[str]:
    return {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}


def _of_one_locus(words: list[str]) -> bool:
    """Only `finemap` takes a region of a study, or a plain matrix."""
    if "--region" in words and "--sumstats" in words and not {"--geno", "--bfile", "--vcf"} & set(words):
        return True
    names = [value for flag, value in pairwise(words) if flag == "--ld"]
    if all(name.endswith(".h5") for name in names):
        return False
    from bayesgen_cli.io.ld_matrix import is_plain_matrix

    return is_plain_matrix(names)


class _Check(Command):
    """Hands its arguments to the command that they name, or whose options they are."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        assert parent is not None and isinstance(parent.command, click.Group)
        if args[:1] == ["--estimate"] or args[:1] in (["ld"], ["ldsc"]):
            from bayesgen_cli.commands.estimate import command as estimate

            return estimate.make_context(f"{info_name} --estimate", args[args[0] == "--estimate" :], parent, **extra)
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
        given = {word for word in words if word.startswith("--")}
        names: Sequence[str] = ()
        if args and args[0] in _CHECK_THEMSELVES:
            names, args, given = args[:1], args[1:], set()
        elif args and args[0] in ("polygenic", "score"):
            args = args[1:]
        elif not given <= _flags(self) or _of_one_locus(words):
            names = _CHECK_THEMSELVES
        for name in names:
            other = parent.command.get_command(parent, name)
            if isinstance(other, click.Group) and args and len(names) == 1 and args[0] in other.list_commands(parent):
                name, other, args = f"{name} {args[0]}", other.get_command(parent, args[0]), args[1:]
            if other and given <= _flags(other):
                return other.make_context(f"{info_name} {name}", args, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=_Check, epilog=_EXAMPLES)
@geno_option(required=False)
@filter_options
@trait_options
@model_options
@sampler_options
@options.files_option("--weights", help="Check these weights for `score`, in place of a trait.")
@sumstats_options(several=True, required=False)
@ld_option(required=False)
@ld_settings_options
@click.option(
    "--out",
    metavar="PREFIX",
    callback=options.check_prefix_name,
    help="Also list what would be dropped, in PREFIX.check.dropped.tsv.",
)
@options.common
def command(
    genotype_input: GenotypeInput,
    trait_input: TraitInput,
    model_input: ModelInput,
    sampler_input: SamplerInput,
    weights: tuple[str, ...],
    sumstats_input: SumStatsInput,
    ld: tuple[str, ...],
    ld_settings: LdSettings,
    out: str | None,
    threads: int,
) -> None:
    """Say what matches, what would be dropped and what a fit would cost.

    Give it the options of the run that you plan. It stops at the same faults, and fits nothing. Where they
    could be another command's, put its name first. `check --estimate COMMAND ...` gives time and memory.
    """
    from bayesgen_cli.models import check

    fit_asked = trait_input != TraitInput() or (model_input != ModelInput() and not sumstats_input.sumstats)
    if weights and fit_asked:
        raise SettingError("--weights checks a run of `score`, which takes no trait or model. Check one run at a time.")
    of_studies = sumstats_input != SumStatsInput() or bool(ld) or ld_settings != LdSettings()
    if not (sumstats_input.sumstats if of_studies else genotype_input.geno):
        raise SettingError(
            "there is nothing to check. Give " + ("--sumstats." if of_studies else "--geno or --sumstats.")
        )
    if of_studies and (fit_asked or weights or (ld and genotype_input.geno)):
        raise SettingError("--sumstats is checked alone, or against one of --ld and --geno. Check one run at a time.")
    checkpoint = sampler_input.checkpoint(out)
    run = Run(out)
    run.add_inputs(weights)
    if of_studies:
        plain = ModelInput((DEFAULT_SUMMARY_MODEL,)), LdSettings(max_outliers=ld_settings.max_outliers)
        if (model_input, ld_settings) != plain or (ld and len(sumstats_input.paths) == 1):
            check_source(genotype_input, trait_input, model_input, sumstats_input, ld, ld_settings)
            fit = load_summary_fit(run, sumstats_input, ld, model_input, threads)
            checkpoint.refuse_to_overwrite()
            result = check.check_summary_fit(**fit, ld=ld_settings, sampling=sampler_input.sampling)
        else:
            panel = load_panel(run, ld, genotype_input, threads)
            result = check.check_studies(sumstats_input.each(run, threads), panel, ld_settings.max_outliers, threads)
        run.finish(result)
        return
    genotypes = genotype_input.load(run, threads)
    has_trait = fit_asked or genotypes.samples["phenotype"].replace(["-9", "NA"], None).n_unique() > 1
    if weights:
        from bayesgen_cli.io.weights import read_weights
        from bayesgen_cli.models.score import score

        result = check.check_score(genotypes, score(genotypes, read_weights(weights), threads=threads), threads)
    elif has_trait:
        trait, annotations, folds = model_input.load(run, genotypes, trait_input.load(run, genotypes))
        model_input.marker_weights(run, genotypes, threads)
        run.check_out(TABLES, draws=True)
        checkpoint.refuse_to_overwrite()
        result = check.check_polygenic(
            *(genotypes, trait, model_input.models, folds),
            settings=model_input.settings,
            sampling=sampler_input.sampling,
            annotations=annotations,
            threads=threads,
        )
    else:
        log.info("There is no trait, so only the genotypes were checked. Name one with --pheno.")
        result = check.check_genotypes(genotypes, threads)
    run.finish(result)
