"""The long table of `growth`: a row for each visit of each child."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.growth import ALL, MAX_COHORTS, MAX_VISITS, Visits, visit_labels
from bayesgen_cli.io import codings
from bayesgen_cli.io.growth import genotype
from bayesgen_cli.io.growth.ages import AGE_NAMES, check_adults, check_cohort_units, check_heights, read_ages
from bayesgen_cli.io.id_columns import numbered_rows
from bayesgen_cli.io.missing_codes import check_missing_columns
from bayesgen_cli.io.subject_lists import listed_subjects
from bayesgen_cli.io.table import Table, read_table

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes

ROLES = {
    "id": ("child", "child_id", "iid", "id", "subject", "subject_id"),
    "age": AGE_NAMES,
    "measure": ("bmi", "measure", "value"),
    "sex": ("sex", "gender"),
    "cohort": ("cohort", "study"),
    "genotype": ("genotype", "geno", "dosage"),
}
"""The column names that are recognised for each role."""
_NEEDED = ("id", "age", "measure")
_SEXES = dict.fromkeys(("male", "m", "boy", "boys", "1"), "male") | dict.fromkeys(
    ("female", "f", "girl", "girls", "2"), "female"
)
_CHILD = ("cohort", "id")
_POSSIBLE_BMI = (5, 100)
"""A value outside this range, in kg/m², is in another unit or is a code for a missing value."""
_MAX_IDENTICAL_VISITS = 20
"""More visits than this with one and the same value point to the wrong column."""
_SHARE_NEGATIVE_IN_SCORES = 0.02
"""If more of the values than this are negative, they are z-scores, and no logarithm is taken."""
_MAX_LEVELS = 200


@dataclass(frozen=True)
class VisitColumns:
    """How to read the table of visits, by the names of the `growth` options."""

    column: Mapping[str, str] = field(default_factory=dict)
    """The column for each of `ROLES`, where its name is not recognised. `none` leaves a role unfilled."""
    age_unit: str | None = None
    scale: str = "auto"
    variant: str | None = None
    effect_allele: str | None = None
    covar_names: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: tuple[str, ...] | None = None
    keep: Sequence[str] = ()
    remove: Sequence[str] = ()


def _find_roles(table: Table, options: VisitColumns, has_file: bool) -> dict[str, str]:
    """Give the column of each role that the table has."""
    for role in set(options.column) - set(ROLES):
        raise SettingError(f"--column has no role {role!r}. Give one of {', '.join(ROLES)}.")
    named = dict(options.column)
    if has_file and named.get("genotype", "none") != "none":
        raise SettingError("the genotype is given both as a column and by --geno. Leave one out.")
    if has_file or options.variant:
        named.setdefault("genotype", "none" if has_file else str(options.variant))
    roles = {role: table.require(name, f"--column {role}=") for role, name in named.items() if name != "none"}
    if len(set(roles.values())) < len(roles):
        raise SettingError("one column is given two roles. Change --column or --measure.")
    for role, names in ROLES.items():
        if role not in named and (column := table.find(*names)) and column not in roles.values():
            roles[role] = column
        if role in _NEEDED and role not in roles and (role, named.get(role)) != ("id", "none"):
            option = "--measure NAME" if role == "measure" else f"--column {role}=NAME"
            hint = " If each child was seen once, give --column id=none." if role == "id" else ""
            raise InputError(
                f"{table.source}: no column is called {examples(names)}, so the {role} is not known. "
                f"Give {option}, with one of {examples(table.columns, 20)}. The table needs a row for each visit.{hint}"
            )
    return roles


def _distinct(table: Table, column: str) -> Table:
    """Take the first row with each of a column's few labels, so that each label is interpreted only once."""
    return table.take(table.cells[column].arg_unique())


def _for_every_row(table: Table, distinct: Table, column: str, values: pl.Series) -> pl.Series:
    """Spread `values`, which were computed once for each distinct cell of `column`, over all rows of `table`."""
    return table.cells[column].replace_strict(distinct.cells[column], values, return_dtype=values.dtype)


def read_sexes(table: Table, column: str, missing: Sequence[str] | None) -> pl.Series:
    """Read sexes as `male` and `female`. Codes of 0 and 1 could mean either, so they stay as they are."""
    cells = codings.labels(table, column, missing).str.to_lowercase()
    if (levels := set(cells.drop_nulls())) <= {"0", "1"} and "0" in levels:
        return cells
    known = cells.is_in([*_SEXES, "0"])
    table.refuse(column, ~known, "is not a sex. Write male or female, M or F, or 1 or 2, or give it to --missing.")
    return cells.replace_strict(_SEXES, default=None, return_dtype=pl.String)


def _read_cohorts(table: Table, column: str, missing: Sequence[str] | None) -> pl.Series:
    """Read each visit's cohort, and refuse missing labels, too many cohorts, and one cohort spelled in two ways."""
    cells = codings.labels(table, column, missing)
    table.refuse(column, cells.is_null(), "is not a cohort. Name one in every row, or give --column cohort=none.")
    if cells.n_unique() > MAX_COHORTS:
        raise InputError(
            f"{table.source}, column {column!r}: {cells.n_unique():,} cohorts are over the limit of {MAX_COHORTS}. "
            "Merge them, or give --column cohort=none."
        )
    codings.check_spelling(table, cells)
    return cells


def _read_values(table: Table, column: str, options: VisitColumns) -> tuple[pl.Series, bool]:
    """Read the measure, and decide whether to analyse its logarithm."""
    values = codings.measurements(table, column, options.missing)
    are_scores = (values < 0).sum() > _SHARE_NEGATIVE_IN_SCORES * values.count()
    logged = options.scale == "log" or (options.scale == "auto" and not are_scores)
    if logged:
        cure = "Correct it, or give it to --missing. Scores need --scale linear, and have no LMS curves."
        table.refuse(column, values <= 0, f"is not positive, so it has no logarithm. {cure}")
    if logged and column.lower() == "bmi":
        cure = "Correct it, give it to --missing, or rename the column if it is something else."
        table.refuse(column, ~values.is_between(*_POSSIBLE_BMI), f"is not a possible BMI in kg/m2. {cure}")
    return values, logged


def _one_per_child(rows: pl.DataFrame, role: str, source: str) -> pl.DataFrame:
    """Give all of a child's visits its sex or genotype, which may be written on only one, and stop at conflicts."""
    filled = rows.with_columns(pl.col(role).max().over(_CHILD))
    if (differs := rows[role] != filled[role]).any():
        row = rows.row(differs.arg_true()[0], named=True)
        raise InputError(
            f"{source}, line {row['line']}: child {row['id']!r} has the {role} {row[role]!r} here and "
            f"{filled[role].filter(differs)[0]!r} in another row. Correct one. If they are two children, give them "
            "different IDs, or name their cohorts with --column cohort=NAME."
        )
    return filled


def _drop_unusable_visits(
    rows: pl.DataFrame, needed: Mapping[str, str], source: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Drop the visits that lack any `needed` column, and those that copy another row."""
    dropped = [nothing_dropped()]
    for column, name in needed.items():
        if rows[column].has_nulls():
            dropped.append(dropped_rows("visit", visit_labels(rows.filter(rows[column].is_null())), f"no {name}"))
            rows = rows.drop_nulls(column)
        if rows.is_empty():
            raise InputError(f"{source}: no visit is left that has a value for {name!r}. Check it and --missing.")
    same_as_previous = rows.select(
        pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in (*_CHILD, "age", "value"))
    )
    if (repeats := same_as_previous.to_series().fill_null(False)).any():
        dropped.append(dropped_rows("visit", visit_labels(rows.filter(repeats)), "a copy of another row"))
        rows = rows.filter(~repeats)
    if rows["value"].n_unique() == 1 and rows.height > _MAX_IDENTICAL_VISITS:
        raise InputError(f"{source}: {needed['value']!r} is the same at every visit. Choose another with --measure.")
    return rows, pl.concat(dropped)


def read_visits(path: str | Path, given: VisitColumns | None = None, genotypes: "Genotypes | None" = None) -> Visits:
    """Read a table with a row for each visit of each child, and check its ages' units.

    The genotype comes from `genotypes` if they are given, and else from a column if there is one.
    """
    given = given or VisitColumns()
    table = read_table(path, [*ROLES["id"], "age", *given.column.values()])
    source = table.source
    roles = _find_roles(table, given, genotypes is not None)
    if table.cells.height > MAX_VISITS:
        raise InputError(f"{source}: {table.cells.height:,} visits are over the limit of {MAX_VISITS:,}. Give fewer.")
    check_missing_columns(given.missing, table.columns)
    if "id" in roles:
        ids = table.cells[roles["id"]]
        table.refuse(roles["id"], ids.is_null() | (ids == "NA"), "is not an ID. Write the child's ID in every row.")
    else:
        ids = numbered_rows(table, genotypes is not None)
    listed, unlisted = listed_subjects(ids, given.keep, given.remove, genotypes, source)
    table, ids = table.filter(listed), ids.filter(listed)
    values, logged = _read_values(table, roles["measure"], given)
    labels = {"cohort": pl.lit(ALL), "sex": pl.lit(ALL), "genotype": pl.lit(None, pl.Float64)}
    alleles = None
    for role in (role for role in labels if role in roles):
        column = roles[role]
        distinct = _distinct(table, column)
        if role == "genotype":
            parsed, alleles = genotype.from_column(distinct, column, given.missing)
        elif role == "sex":
            parsed = read_sexes(distinct, column, given.missing)
        else:
            parsed = _read_cohorts(distinct, column, given.missing)
        labels[role] = pl.lit(_for_every_row(table, distinct, column, parsed))
    factors = [table.require(name, "--categorical") for name in given.categorical]
    adjusted = list(dict.fromkeys(table.require(name, "--covar-names") for name in given.covar_names))
    for role in (role for role, column in roles.items() if column in adjusted):
        raise SettingError(f"{roles[role]!r} is in every model already, as the {role}. Take it out of --covar-names.")
    covariates = {f"covariate:{name}": name for name in adjusted}
    rows = ids.to_frame("id").with_columns(
        **labels,
        age=read_ages(table, roles["age"], given.age_unit, given.missing),
        value=values,
        **{key: codings.covariate(table, name, given.missing, name in factors) for key, name in covariates.items()},
        line=table.lines,
    )
    rows = rows.sort(*_CHILD, "age", "value", *covariates, maintain_order=True)
    for role in ("sex", "genotype"):
        rows = _one_per_child(rows, role, source) if role in roles else rows
    dropped = [unlisted]
    if genotypes is not None:
        copies, alleles, removed = genotype.from_file(rows, genotypes, given.variant, source)
        rows, dropped = rows.with_columns(genotype=copies), [removed, unlisted]
    rows, removed = _drop_unusable_visits(
        rows, {"age": roles["age"], "value": roles["measure"], "sex": "sex", **covariates}, source
    )
    if not table.find("age_unit"):
        check_cohort_units(rows, source)
        check_heights(table, rows)
        if not given.age_unit and roles["age"].lower() == "age" and roles["measure"].lower() == "bmi" and logged:
            check_adults(rows, source)
    allele = None
    if "genotype" in roles or genotypes is not None:
        if rows["genotype"].drop_nulls().n_unique() < 2:
            raise InputError(
                f"{source}: the genotype does not vary among the measured children. Choose another with --variant, "
                "or give --column genotype=none."
            )
        rows, allele = genotype.orient(rows, alleles, given.effect_allele)
    elif given.effect_allele:
        raise SettingError("--effect-allele needs a genotype. Give --geno, or --column genotype=NAME.")
    covariate_columns = [rows[key].alias(name) for key, name in covariates.items()]
    rows = rows.drop("line", *covariates)
    visits = Visits(source, roles["measure"], rows, logged, allele, covariate_columns, pl.concat([*dropped, removed]))
    for factor in (column for column in covariate_columns if column.dtype == pl.String):
        if factor.n_unique() > min(_MAX_LEVELS, visits.starts.size / 2):
            what = "a level for each child" if factor.n_unique() >= visits.starts.size else "too many levels"
            raise InputError(
                f"{source}: the covariate {factor.name!r} has {what} ({factor.n_unique():,}). Merge them, or take it "
                "out of --covar-names."
            )
    log.info(
        f"{visits.measure} at {rows.height:,} visits of {visits.starts.size:,} children, aged {visits.age.min():.3g} "
        f"to {visits.age.max():.3g} years. Columns: {', '.join(f'{role}={name}' for role, name in roles.items())}."
        + (f" The genotype is copies of {allele}." if alleles else "")
    )
    return visits
