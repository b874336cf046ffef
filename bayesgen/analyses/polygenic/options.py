"""The options of a polygenic fit, and the reading of the inputs that `polygenic` and `check` share."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesgen.inputs.cohorts import CohortOptions, load_cohorts, load_target
from bayesgen.inputs.common import MemoryOptions, SamplerOptions
from bayesgen.inputs.genotypes import GenotypeOptions
from bayesgen.inputs.ld import OutlierOptions, ReferenceOptions, load_ld
from bayesgen.inputs.ldak import LdakWeightOptions, load_info_scores, load_ld_weights
from bayesgen.inputs.samples import SampleOptions
from bayesgen.inputs.sumstats import StudyFiles
from bayesgen.inputs.traits import TraitOptions, load_trait
from bayesgen.options import (
    File,
    Files,
    Numbers,
    Options,
    Plain,
    Switch,
    Text,
    Texts,
    choice,
    file,
    files,
    integer,
    listed,
    names,
    number,
    numbers,
    split_in_lower_case,
    switch,
)
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.polygenic import catalogue
from bayesgen_cli.models.polygenic import settings as defaults
from bayesgen_cli.models.polygenic.catalogue import DEFAULT_MODEL, DEFAULT_SUMMARY_MODEL
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.summary.settings import DEFAULT_LD_NOISE, DEFAULT_TAG_R2, LdSettings

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.annotations import Annotations
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.trait import Trait
    from bayesgen_cli.data.variant_values import VariantValues

TABLES = ("effects", "summary", "predictions", "cv", "accuracy", "held_out")


class LdLikelihoodOptions(OutlierOptions):
    in_sample: Switch = switch("The LD is of the study's own samples: take it as exact.")
    ld_noise: Plain[float | None] = number(
        "The variance by which each z may depart from the panel's LD.",
        shown_default=f"{DEFAULT_LD_NOISE}, and more in blocks that need it",
    )
    ld_cut: Plain[float | None] = number(
        "Use a low-rank LD matrix, which keeps this fraction of each block's variance, such as 0.995.",
        metavar="SHARE",
        shown_default="none",
    )
    tag_r2: Plain[float | None] = number(
        "Hold LD only among tag variants that explain this share of each variant. All variants are still fitted.",
        metavar="SHARE",
        shown_default=f"{DEFAULT_TAG_R2} for dense variants, else 1",
    )


class _PriorOptions(Options):
    model: Texts = names(
        f"One of {', '.join([*catalogue.MODELS, *catalogue.ALIASES])}; or several, to compare by --cv or --folds.",
        convert=split_in_lower_case,
        shown_default=f"{DEFAULT_MODEL}, or {DEFAULT_SUMMARY_MODEL} on summary statistics",
    )
    inference: Text = choice(
        "Any model takes gibbs, or variational, which is much faster and gives no h2, SDs or PIPs. On genotypes, blup "
        "also takes reml or em.",
        catalogue.INFERENCE,
        shown_default="reml for blup, else gibbs",
    )
    solver: Plain[str] = choice(
        "For REML and variational bslmm. iterative needs no n x n matrix, and gives no SDs of effects. auto is exact "
        "if that takes under about ten minutes.",
        defaults.SOLVERS,
        Settings.solver,
    )
    annot: Files = files(
        "For bayesrc: a table of variant IDs with a class or with numbers, a BED file, or ldsc's .annot (with @ "
        "for the chromosome). Repeatable."
    )
    cv: Plain[int | None] = integer("Cross-validate on K random folds.", metavar="K")
    folds: File = file("Cross-validate on the folds in this table of IID and fold.")
    prior_h2: Plain[float | None] = number(
        "Centre of a wide prior on h2.", shown_default=f"{defaults.DEFAULT_PRIOR_H2}"
    )
    pi: Plain[float | None] = number(
        "The proportion of markers with an effect. It is fixed in bayesb and bayesc, and elsewhere is the starting "
        "value.",
        shown_default=f"{defaults.DEFAULT_PI}",
    )
    pi_prior: Numbers = numbers(
        "Where pi is estimated, its prior is Beta(A, B).", "A,B", shown_default=listed(defaults.DEFAULT_PI_PRIOR)
    )
    df: Plain[float | None] = number("Degrees of freedom of t priors.", shown_default=f"{defaults.DEFAULT_DF:g}")
    scales: Numbers = numbers(
        "Relative variances of the components of bayesr, bayesrs and bayesrc.",
        "X,...",
        shown_default=listed(defaults.DEFAULT_SCALES),
    )
    standardise: Switch = switch("Expect rare markers to have larger effects.", aliases=("--standardize",))
    alpha: Plain[float | None] = number(
        "LDAK: an effect's prior variance is proportional to its genotypes' variance to this power. Try -0.25 in "
        "humans.",
        shown_default="0",
    )


class ModelOptions(_PriorOptions, LdakWeightOptions, SampleOptions):
    """The options that choose the models and their folds."""

    @property
    def weights_markers(self) -> bool:
        """Whether markers' prior variances are scaled by LD weights or imputation scores."""
        return (self.ld_weights or "none").lower() != "none" or self.info_scores is not None


class _Individuals(GenotypeOptions, TraitOptions):
    """The inputs of a fit to genotypes, which come first in the help."""


class FitOptions(
    _Individuals, CohortOptions, ReferenceOptions, LdLikelihoodOptions, ModelOptions, SamplerOptions, MemoryOptions
):
    """Everything that decides a fit, from genotypes or from summary statistics."""

    @property
    def models(self) -> tuple[str, ...]:
        return self.model or (DEFAULT_SUMMARY_MODEL if self.sumstats or self.cohort else DEFAULT_MODEL,)


def check_models(options: FitOptions) -> None:
    """Stop at settings that are out of range, or that the chosen models do not take."""
    settings = options.settings(Settings)
    options.settings(LdSettings)
    if options.cv is not None and options.folds is not None:
        raise SettingError("--cv makes random folds and --folds reads them. Give one of the two.")
    summary = bool(options.sumstats or options.cohort)
    catalogue.check_settings(options.models, settings, bool(options.annot), summary=summary)
    catalogue.check_weighting(options.models, options.weights_markers)
    if len(options.models) > 1 and options.cv is None and options.folds is None:
        raise SettingError("several models can only be compared. Add --cv K or --folds FILE, or give one --model.")


def describes_studies(options: FitOptions) -> bool:
    """Tell whether any option for summary statistics or LD was given."""
    return bool(options.ld or options.changed(CohortOptions) or options.changed(LdLikelihoodOptions))


def check_source(options: FitOptions) -> None:
    """Stop unless the options describe either genotypes and a trait, or summary statistics and LD."""
    for_one_study = ("sumstats", "ld", "cv", "annot", "pop_prev", *LdakWeightOptions.declared())
    options.refuse(options.cohort, "is for one study, and not for --cohort", *for_one_study)
    if options.sumstats or options.cohort:
        if options.changed(_Individuals) or options.folds or options.duplicates != "auto":
            raise SettingError(
                f"{'--cohort' if options.cohort else '--sumstats'} takes no genotypes, trait, filter on them, "
                "--duplicates or --folds. Leave those out."
            )
        if options.sumstats and not options.ld:
            raise SettingError("--sumstats needs --ld. Make a store with `bayesgen ld`, or `bayesgen import` a panel.")
    elif not options.geno:
        raise SettingError("there is nothing to fit. Give --geno, or --sumstats and --ld.")
    elif describes_studies(options):
        raise SettingError("options for LD and summary statistics do not apply to --geno. Leave them out.")


def load_annotations(options: ModelOptions, run: Run, reference: Genotypes | LDPanel) -> Annotations | None:
    """Read the annotations of the variants that `reference` has, if any were named."""
    if not options.annot:
        return None
    from bayesgen_cli.io.ldsc.annot import read_prior_annotations

    annotations, sources = read_prior_annotations(options.annot, reference)
    run.add_inputs(sources)
    return annotations


def load_marker_weights(options: ModelOptions, run: Run, reference: Genotypes | LDPanel) -> VariantValues | None:
    """Give the LDAK factors on the markers' prior variances, if any were asked for."""
    if not options.weights_markers:
        return None
    from bayesgen_cli.models.ldsc.ldak_weights import marker_weights

    variants = reference.variants["variant"]
    weights = load_ld_weights(options, run, variants)
    info = load_info_scores(options, run, variants)
    return marker_weights(reference, weights, info, run.threads)


def load_trait_and_folds(options: FitOptions, run: Run, genotypes: Genotypes) -> tuple[Trait, int | pl.Series | None]:
    """Read the trait, and the folds or their number. Rows dropped from the table of folds are added to the trait's."""
    import polars as pl

    from bayesgen_cli.io.traits import read_folds

    trait = load_trait(options, run, genotypes)
    if options.folds is None:
        return trait, options.cv
    run.add_inputs([options.folds])
    folds, dropped = read_folds(options.folds, genotypes, options.id)
    return replace(trait, dropped=pl.concat([trait.dropped, dropped])), folds


def load_summary_fit(options: FitOptions, run: Run) -> dict[str, Any]:
    """Give the keyword arguments that a fit to summary statistics and its check share."""
    from bayesgen_cli.models.polygenic.summary.api import check_request

    settings = options.settings(Settings)
    check_request(options.models, settings, bool(options.annot), options.weights_markers, options.cv)
    stats, panel = StudyFiles(options, run).one(), load_ld(options, run)
    annotations = load_annotations(options, run, panel)
    marker_weights = load_marker_weights(options, run, panel)
    target = load_target(options, run)
    run.check_out(TABLES, draws=True)
    return {
        "stats": stats,
        "panel": panel,
        "models": options.models,
        "cv": options.cv,
        "settings": settings,
        "ld": options.settings(LdSettings),
        "sampling": options.sampling,
        "annotations": annotations,
        "marker_weights": marker_weights,
        "target": target,
        "threads": run.threads,
    }


def load_cohort_fit(options: FitOptions, run: Run) -> dict[str, Any]:
    """Give the keyword arguments that a fit to several cohorts and its check share."""
    from bayesgen_cli.models.polygenic.summary.cohorts import check_cohort_request

    check_cohort_request(len(options.cohort) // 2, options.models[0], options.settings(Settings))
    cohorts, target = load_cohorts(options, run), load_target(options, run)
    run.check_out(TABLES, draws=True)
    return {"cohorts": cohorts, "ld": options.settings(LdSettings), "target": target, "threads": run.threads}
