"""The options that choose polygenic models and their folds, which `polygenic` and `check` share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.ldsc.ldak_options import ld_weights_option, load_info_scores, load_ld_weights
from bayesgen_cli.models.polygenic import settings as defaults
from bayesgen_cli.models.polygenic.catalogue import (
    ALIASES,
    DEFAULT_MODEL,
    DEFAULT_SUMMARY_MODEL,
    INFERENCE,
    MODELS,
    check_settings,
    check_weighting,
)
from bayesgen_cli.models.polygenic.settings import Settings

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.annotations import Annotations
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.trait import Trait
    from bayesgen_cli.data.variant_values import VariantValues


sample_options = options.together(
    click.option(
        "--duplicates",
        type=click.Choice(defaults.DUPLICATES, case_sensitive=False),
        default=Settings.duplicates,
        help="Of samples with the same genotypes, auto analyses one, unless they are replicates of a line or a clone.",
    ),
    click.option(
        "--pop-prev", type=float, metavar="K", help="A binary trait's prevalence in the population. Adds h2_liability."
    ),
)
_OPTIONS = options.together(
    click.option(
        "--model",
        metavar="NAME,...",
        multiple=True,
        show_default=f"{DEFAULT_MODEL}, or {DEFAULT_SUMMARY_MODEL} on summary statistics",
        help=f"One of {', '.join([*MODELS, *ALIASES])}; or several, to compare by --cv or --folds.",
    ),
    click.option(
        "--inference",
        type=click.Choice(INFERENCE, case_sensitive=False),
        show_default="reml for blup, else gibbs",
        help="blup takes reml, em or gibbs; bslmm takes gibbs or variational.",
    ),
    click.option(
        "--annot",
        metavar="FILE",
        multiple=True,
        help="For bayesrc: a table of variant IDs with a class or with numbers, a BED file, or ldsc's .annot (with @ "
        "for the chromosome). Repeatable.",
    ),
    click.option("--cv", type=int, metavar="K", help="Cross-validate on K random folds."),
    click.option("--folds", metavar="FILE", help="Cross-validate on the folds in this table of IID and fold."),
    click.option("--standardise", "--standardize", is_flag=True, help="Expect rare markers to have larger effects."),
    click.option(
        "--alpha",
        type=float,
        show_default="0",
        help="LDAK: an effect's prior variance goes as its genotypes' variance to this power. Try -0.25 in humans.",
    ),
    ld_weights_option,
    click.option(
        "--info-scores", metavar="FILE", help="LDAK: scale prior variances by this table's imputation scores."
    ),
    click.option(
        "--prior-h2", type=float, show_default=f"{defaults.DEFAULT_PRIOR_H2}", help="Centre of a wide prior on h2."
    ),
    click.option(
        "--pi",
        type=float,
        show_default=f"{defaults.DEFAULT_PI}",
        help="Share of markers with an effect: fixed in bayesb and bayesc, else where chains start.",
    ),
    click.option(
        "--pi-prior",
        metavar="A,B",
        callback=options.numbers,
        show_default=options.listed(defaults.DEFAULT_PI_PRIOR),
        help="Where pi is estimated, its prior is Beta(A, B).",
    ),
    click.option("--df", type=float, show_default=f"{defaults.DEFAULT_DF:g}", help="Degrees of freedom of t priors."),
    click.option(
        "--scales",
        metavar="X,...",
        callback=options.numbers,
        show_default=options.listed(defaults.DEFAULT_SCALES),
        help="Relative variances of the components of bayesr, bayesrs and bayesrc.",
    ),
    sample_options,
)


@dataclass(frozen=True)
class ModelInput:
    models: tuple[str, ...] = (DEFAULT_MODEL,)
    settings: Settings = Settings()
    annot: tuple[str, ...] = ()
    cv: int | None = None
    folds: str | None = None
    ld_weights: str | None = None
    info_scores: str | None = None

    @property
    def weighted(self) -> bool:
        return (self.ld_weights or "none").lower() != "none" or self.info_scores is not None

    def __post_init__(self) -> None:
        if self.cv is not None and self.folds is not None:
            raise SettingError("--cv makes random folds and --folds reads them. Give one of the two.")
        check_settings(self.models, self.settings, bool(self.annot))
        check_weighting(self.models, self.weighted)
        if len(self.models) > 1 and self.cv is None and self.folds is None:
            raise SettingError("several models can only be compared. Add --cv K or --folds FILE, or give one --model.")

    def annotations(self, run: "Run", holder: "Genotypes | LDPanel") -> "Annotations | None":
        if not self.annot:
            return None
        from bayesgen_cli.io.ldsc.annot import read_prior_annotations

        annotations, sources = read_prior_annotations(self.annot, holder)
        run.add_inputs(sources)
        return annotations

    def load(
        self, run: "Run", genotypes: "Genotypes", trait: "Trait"
    ) -> "tuple[Trait, Annotations | None, int | pl.Series | None]":
        """The annotations and folds, and the trait with the fold table's dropped rows added to its own."""
        import polars as pl

        from bayesgen_cli.io.traits import read_folds

        run.add_inputs([self.folds])
        annotations = self.annotations(run, genotypes)
        if self.folds is None:
            return trait, annotations, self.cv
        folds, dropped = read_folds(self.folds, genotypes, run.context.params.get("id_column"))
        return replace(trait, dropped=pl.concat([trait.dropped, dropped])), annotations, folds

    def marker_weights(self, run: "Run", genotypes: "Genotypes | LDPanel", threads: int) -> "VariantValues | None":
        if not self.weighted:
            return None
        from bayesgen_cli.models.ldsc.ldak_weights import marker_weights

        variants = genotypes.variants["variant"]
        weights, info = (
            load_ld_weights(run, self.ld_weights, variants),
            load_info_scores(run, self.info_scores, variants),
        )
        return marker_weights(genotypes, weights, info, threads)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `model_input` to the command."""

    @functools.wraps(command)
    def gather(model: tuple[str, ...], annot: tuple[str, ...], cv: int | None, folds: str | None, **given: Any) -> Any:
        default = DEFAULT_SUMMARY_MODEL if click.get_current_context().params.get("sumstats") else DEFAULT_MODEL
        models = tuple(name.strip().lower() for text in model or [default] for name in text.split(",") if name.strip())
        settings = Settings(**options.take_fields(Settings, given))
        weighting = given.pop("ld_weights"), given.pop("info_scores")
        return command(model_input=ModelInput(models, settings, annot, cv, folds, *weighting), **given)

    return _OPTIONS(gather)
