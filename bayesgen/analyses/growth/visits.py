"""The options that name the visits and the genotype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bayesgen.inputs.common import MissingCodeOptions, OutputOptions
from bayesgen.inputs.genotypes import GenotypeOptions, filters_without_genotypes, id_lists, load_genotypes
from bayesgen.options import (
    Options,
    Plain,
    RequiredFile,
    Text,
    Texts,
    choice,
    columns_by_role,
    file,
    names,
    text,
    texts,
)
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError

if TYPE_CHECKING:
    from bayesgen_cli.data.growth import Visits


class _TableOptions(Options):
    data: RequiredFile = file("A row per visit: id, cohort, sex, age, bmi, genotype.", required=True)
    measure: Text = text("The column to analyse.", aliases=("--trait",), shown_default="bmi")
    column: Texts = texts(
        "The column for id, age, sex, cohort or genotype, or `none` to do without. Repeatable.",
        "ROLE=NAME",
        accepted="dict of names by role",
    )
    id: Text = text("The column of children's IDs, as --column id=NAME.")
    age_unit: Text = choice(
        "The unit of the table's ages. Options and results are always in years.",
        ["years", "months", "weeks", "days"],
        shown_default="as the column's name says, else years",
    )
    variant: Text = text("The variant of --geno to test. Without --geno, the name of the genotype's column.", "ID")
    effect_allele: Text = text("The allele to count.", "LABEL", shown_default="the rarer one")


class VisitOptions(_TableOptions, MissingCodeOptions, GenotypeOptions, OutputOptions):
    """The inputs and output that every analysis of growth has."""


class AdjustedVisitOptions(VisitOptions):
    scale: Plain[str] = choice(
        "Analyse the logarithm or the value. With auto, only scores that go below 0 are linear.",
        ["auto", "log", "linear"],
        "auto",
    )
    covar_names: Texts = names("More columns to adjust for.")
    categorical: Texts = names("The columns of --covar-names whose numbers are labels of categories.")


def load_visits(options: VisitOptions, run: Run, output_tables: Sequence[str], **column_settings: Any) -> Visits:
    """Read the table of visits, with the tested variant's genotypes if --geno is given.

    It first checks that the `output_tables` can be written. `column_settings` are further fields of `VisitColumns`.
    """
    from bayesgen_cli.io.growth.visits import VisitColumns, read_visits

    # --measure and --id are short for --column measure=NAME and --column id=NAME.
    shorthands = [f"{role}={name}" for role, name in (("measure", options.measure), ("id", options.id)) if name]
    column_of_role = columns_by_role([*options.column, *shorthands], aliases={"child": "id"})
    if filters_without_genotypes(options):
        raise SettingError("the filters of genotypes need --geno. Give it, or leave them out.")
    if isinstance(options, AdjustedVisitOptions) and set(options.categorical) - set(options.covar_names):
        raise SettingError("--categorical is for columns of --covar-names. Name them there too.")
    run.add_inputs([options.data, *id_lists(options)])
    genotypes = load_genotypes(options, run) if options.geno else None
    run.check_out(output_tables)
    columns = options.settings(VisitColumns, column=column_of_role, **column_settings)
    return read_visits(options.data, columns, genotypes)
