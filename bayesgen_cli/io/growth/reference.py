"""A published table of L, M and S by sex and age."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.growth import ALL, LmsReference
from bayesgen_cli.io.growth.ages import AGE_NAMES, MAX_AGE_WITHOUT_UNIT, read_ages
from bayesgen_cli.io.growth.visits import ROLES, read_sexes
from bayesgen_cli.io.table import read_table


def read_reference(path: str | Path) -> LmsReference:
    """Read a table with the columns age, L, M and S, and optionally sex. Ages are converted to years."""
    table = read_table(path, ["age", "sex", "L"])
    age, sex = table.find(*AGE_NAMES), table.find(*ROLES["sex"])
    curves = [table.find(name) for name in "LMS"]
    if age is None or None in curves:
        raise InputError(
            f"{table.source}: a reference has the columns age, L, M and S, and this has {examples(table.columns, 12)}. "
            "Rename them."
        )
    # --age-unit is the data's, so only the column's name can give another unit.
    has_no_unit = age.lower() == "age" and not table.find("age_unit")
    if has_no_unit:
        problem = "may not be in years. Call the column age_years, age_months or age_days."
        table.refuse(age, table.numbers(age) > MAX_AGE_WITHOUT_UNIT, problem)
    columns = {age: read_ages(table, age, "years" if has_no_unit else None, ("NA",)).alias("age")}
    columns |= {str(column): table.numbers(str(column)).alias(name) for name, column in zip("LMS", curves, strict=True)}
    columns |= {sex: read_sexes(table, sex, None).alias("sex")} if sex else {}
    for column, values in columns.items():
        table.refuse(column, values.is_null(), "is missing. Fill it in, or remove the row.")
        if values.name in ("M", "S"):
            table.refuse(column, values <= 0, "is not positive. Correct it.")
    rows = pl.DataFrame(list(columns.values())).with_columns([] if sex else pl.lit(ALL).alias("sex"))
    # Where WHO and CDC change from length to height an age comes twice. Any more means tables that are stacked.
    repeated = ~rows.select(pl.struct("sex", "age").is_first_distinct()).to_series()
    if repeated.sum() > 2 * rows["sex"].n_unique():
        table.refuse(age, repeated, "is one of many repeated ages. Give one measure's table, with a column for sex.")
    restarts = rows["age"].diff() < 0
    if not sex and restarts.sum() == 1:
        table.refuse(age, restarts, "starts the ages again, as for a second sex. Add a column for sex.")
    return LmsReference(table.source, rows.select("sex", "age", *"LMS").sort("sex", "age", maintain_order=True))
