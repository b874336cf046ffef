"""The options that name the visits and the genotype, declared once."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, filter_options, geno_option
from bayesgen_cli.commands.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.growth import Visits


numbers_option = functools.partial(click.option, callback=options.numbers)
table_options = options.together(
    click.option("--data", metavar="FILE", required=True, help="A row per visit: id, cohort, sex, age, bmi, genotype."),
    click.option("--measure", "--trait", metavar="NAME", show_default="bmi", help="The column to analyse."),
    click.option(
        "--column",
        metavar="ROLE=NAME",
        multiple=True,
        help="The column for id, age, sex, cohort or genotype, or `none` to do without. Repeatable.",
    ),
    click.option("--id", "id_column", metavar="NAME", help="The column of children's IDs, as --column id=NAME."),
    click.option(
        "--age-unit",
        type=click.Choice(["years", "months", "weeks", "days"], case_sensitive=False),
        show_default="as the column's name says, else years",
        help="Of the table's ages. Options and results are always in years.",
    ),
    options.missing,
)
regression_options = options.together(
    click.option(
        "--scale",
        type=click.Choice(["auto", "log", "linear"], case_sensitive=False),
        default="auto",
        help="Analyse the logarithm or the value. With auto, only scores that go below 0 are linear.",
    ),
    options.list_option("--covar-names", metavar="NAME,...", help="More columns to adjust for."),
    options.list_option("--categorical", metavar="NAME,...", help="Those of them whose numbers are labels."),
)
genotype_options = options.together(
    click.option("--variant", metavar="ID", help="The variant of --geno; without that, the genotype's column."),
    click.option("--effect-allele", metavar="LABEL", show_default="the rarer one", help="The allele to count."),
    geno_option(required=False),
    filter_options,
)


def load_visits(
    run: Run,
    tables: Sequence[str],
    threads: int,
    data: str,
    measure: str | None,
    column: Sequence[str],
    id_column: str | None,
    genotype_input: GenotypeInput,
    **given: Any,
) -> "Visits":
    from bayesgen_cli.io.growth.visits import Columns, read_visits

    named = [f"{role}={name}" for role, name in (("measure", measure), ("id", id_column)) if name]
    roles = options.columns_by_role([*column, *named], {"child": "id"})
    if not genotype_input.geno and genotype_input.filters_genotypes:
        raise SettingError("the filters of genotypes need --geno. Give it, or leave them out.")
    if set(given.get("categorical") or ()) - set(given.get("covar_names") or ()):
        raise SettingError("--categorical is for columns of --covar-names. Name them there too.")
    run.add_inputs([data, *genotype_input.lists])
    genotypes = genotype_input.load(run, threads) if genotype_input.geno else None
    run.check_out(tables)
    given |= {"keep": genotype_input.keep, "remove": genotype_input.remove}
    return read_visits(data, Columns(roles, **{name: own for name, own in given.items() if own is not None}), genotypes)
