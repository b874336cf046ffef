"""The options that name a trait and its covariates, declared once."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.options import refuse, together

if TYPE_CHECKING:
    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.trait import Trait


@dataclass(frozen=True)
class TraitInput:
    """The arguments of `read_trait`."""

    pheno: str | None = None
    trait: str | None = None
    trait_type: str = "auto"
    case: str | None = None
    missing: tuple[str, ...] | None = None
    covar: tuple[str, ...] = ()
    covar_names: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    record_weights: str | None = None
    id_column: str | None = None

    def load(self, run: "Run", genotypes: "Genotypes") -> "Trait":
        from bayesgen_cli.io.traits import read_trait

        trait = read_trait(genotypes, **asdict(self))
        run.add_inputs(trait.sources)
        return trait


@dataclass(frozen=True)
class TraitsInput(TraitInput):
    """The arguments of `read_traits`."""

    trait: tuple[str, ...] = ()  # type: ignore[assignment]
    all_traits: bool = False

    def load_all(self, run: "Run", genotypes: "Genotypes") -> tuple[list["Trait"], list[str]]:
        from bayesgen_cli.io.traits import read_traits

        given = asdict(self)
        names = [name.strip() for text in given.pop("trait") for name in text.split(",")]
        refuse(["--trait"] * bool(names and self.all_traits), "contradicts --all-traits")
        traits, unread = read_traits(genotypes, names=None if given.pop("all_traits") else names, **given)
        run.add_inputs([self.pheno, *self.covar])
        return traits, unread


_ONE_TRAIT = click.option("--trait", metavar="NAME", help="The trait's column, if there are several.")
_CODINGS = together(
    options.id_column,
    click.option(
        "--trait-type",
        type=click.Choice(["auto", "quantitative", "binary"], case_sensitive=False),
        default="auto",
        help="With auto, a trait coded 0/1, 1/2, no/yes or control/case is binary.",
    ),
    options.case,
    options.missing,
    options.files_option("--covar", help="A table of covariates. Columns of text are factors. Repeatable."),
    options.list_option(
        "--covar-names",
        metavar="NAME,...",
        show_default="every column of --covar",
        help="The covariates: columns of --covar or, without it, of --pheno.",
    ),
    options.list_option("--categorical", metavar="NAME,...", help="Covariates whose numbers are labels, such as herd."),
)
column_options = together(_ONE_TRAIT, _CODINGS)
_PHENO = click.option(
    "--pheno",
    metavar="FILE",
    show_default="the phenotype in the .fam or .psam",
    help="A table of traits, keyed by IID, with or without FID.",
)
_WEIGHTS = click.option(
    "--record-weights",
    metavar="NAME",
    help="A column of --pheno or --covar. A record's residual variance is divided by its weight.",
)
_SEVERAL_TRAITS = together(
    click.option("--trait", metavar="NAME,...", multiple=True, help="The traits' columns, if there are several."),
    click.option("--all-traits", is_flag=True, help="Take every column of --pheno that is not a covariate."),
)


trait_options = options.gathered("trait_input", TraitInput, together(_PHENO, _ONE_TRAIT, _CODINGS, _WEIGHTS))
traits_options = options.gathered("trait_input", TraitsInput, together(_PHENO, _SEVERAL_TRAITS, _CODINGS, _WEIGHTS))
