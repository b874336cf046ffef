"""Ages in years, and the signs that a column mixes units."""

from typing import NamedTuple

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io import codings
from bayesgen_cli.io.table import Table
from bayesgen_cli.io.table_layout import plain_name
from bayesgen_kernels.arrays import Floats

PER_YEAR = {"years": 1.0, "months": 12.0, "weeks": 365.25 / 7, "days": 365.25}
_SPELLINGS = {
    "years": ("years", "year", "yrs", "yr", "y"),
    "months": ("months", "month", "mos", "mo", "m"),
    "weeks": ("weeks", "week", "wks", "wk", "w"),
    "days": ("days", "day", "d"),
}
_UNIT_OF_WORD = {word: unit for unit, words in _SPELLINGS.items() for word in words}
_UNIT_OF_NAME = {
    **{form.format(word): unit for word, unit in _UNIT_OF_WORD.items() for form in ("age_{}", "age{}", "age ({})")},
    **{word: unit for word, unit in _UNIT_OF_WORD.items() if word.startswith(("month", "week", "day", "years"))},
}
AGE_NAMES = ("age", *_UNIT_OF_NAME)
MAX_AGE_WITHOUT_UNIT = 30
"""With no unit given, a larger age is refused, since it is probably in months or days."""
_MAX_AGE = 120
_MAX_VISITS_SAMPLED = 50_000
_BINS = 16
_MIN_VISITS_PER_BIN = 10
_MIN_BINS = 4
_MIN_IMPROVEMENT = 6
"""A cohort's ages are in another unit if converting them improves its fit to the others by this factor."""
_ADULT_AGE = 17
_MIN_ADULT_BMI = 17.5
"""A median BMI below this, from `_ADULT_AGE` years on, is that of toddlers whose ages are in months."""
_CURE = "Convert them to one unit, or give each row's unit in a column called age_unit."


def _unit_of(table: Table, column: str, given: str | None) -> str | None:
    """Find the unit of age from the column's name or from `--age-unit`, and refuse a contradiction."""
    named = {plain_name(name): unit for name, unit in _UNIT_OF_NAME.items()}.get(plain_name(column))
    if given and named and given != named:
        raise SettingError(f"--age-unit is {given}, and {table.source} has the column {column!r}. Leave it out.")
    return given or named


def _units_by_row(table: Table, column: str, ages: pl.Series) -> pl.Series:
    """Read a column of age units, and give for each row the number of such units in a year."""
    units = table.text(column).str.to_lowercase().replace_strict(_UNIT_OF_WORD, default=None, return_dtype=pl.String)
    table.refuse(
        column, units.is_null() & ages.is_not_null(), "is not a unit of age. Write years, months, weeks or days."
    )
    return units.replace_strict(PER_YEAR, default=None, return_dtype=pl.Float64)


def read_ages(table: Table, column: str, given: str | None, missing: tuple[str, ...] | None) -> pl.Series:
    """Read ages and convert them to years, by the unit `given`, the column's name, or a column `age_unit`."""
    has_unit = table.cells[column].str.contains(r"(?i)^[\d.,]+\s*[ymwd][a-z]*\b")
    table.refuse(column, has_unit, f"carries a unit, so the ages may be in mixed units. Write plain numbers. {_CURE}")
    ages = codings.measurements(table, column, missing)
    unit = _unit_of(table, column, given)
    table.refuse(column, ages < 0, "is a negative age. Correct it, or give it to --missing.")
    if units := table.find("age_unit"):
        if given:
            raise SettingError(f"{table.source} gives each row's unit in {units!r}. Leave out --age-unit.")
        ages = ages / _units_by_row(table, units, ages)
    elif unit:
        ages = ages / PER_YEAR[unit]
    else:
        table.refuse(
            column,
            ages > MAX_AGE_WITHOUT_UNIT,
            "is too old for a child's age in years, so the ages are in another unit or in mixed units. "
            f"If they share one, name it with --age-unit. If not: {_CURE}",
        )
    table.refuse(column, ages > _MAX_AGE, f"is over {_MAX_AGE} years, so the ages may be in mixed units. {_CURE}")
    return ages


class _Curve(NamedTuple):
    """A growth curve, as each age bin's median age, its median value, and that value's standard error."""

    age: Floats
    value: Floats
    se: Floats


def _medians_by_age(rows: pl.DataFrame) -> _Curve:
    """Bin the visits by quantiles of age. For normal values, a median's standard error is 1.25 times a mean's."""
    value = pl.col("value")
    bins = rows.group_by((pl.col("age").rank("min") * _BINS // (pl.len() + 1)).alias("bin"))
    medians = bins.agg(pl.col("age").median(), value.median(), se=1.25 * value.std() / pl.len().sqrt(), n=pl.len())
    ages, values, errors = medians.filter(pl.col("n") >= _MIN_VISITS_PER_BIN).sort("age")["age", "value", "se"]
    return _Curve(ages.to_numpy(), values.to_numpy(), errors.to_numpy())


def _misfit(curve: _Curve, reference: _Curve, factor: float) -> float:
    """Give the mean squared z between two curves, once the ages of `curve` are multiplied by `factor`.

    A constant difference in level is removed first. The result is NaN if the curves hardly overlap.
    """
    ages = curve.age * factor
    shared = (ages >= reference.age[0]) & (ages <= reference.age[-1])
    if shared.sum() < max(_MIN_BINS, shared.size / 2) or not curve.se.all():
        return np.nan
    differences = (curve.value - np.interp(ages, reference.age, reference.value))[shared]
    weights = 1 / (curve.se**2 + np.interp(ages, reference.age, reference.se) ** 2)[shared]
    return float(np.mean(weights * (differences - np.average(differences, weights=weights)) ** 2))


def check_cohort_units(rows: pl.DataFrame, source: str) -> None:
    """Stop at a cohort whose curve has the others' shape only once its ages are converted."""
    rows = rows.select("cohort", "age", "value").gather_every(1 + rows.height // _MAX_VISITS_SAMPLED).sort("age")
    for cohort in rows["cohort"].unique().sort() if rows["cohort"].n_unique() > 1 else ():
        in_cohort = pl.col("cohort") == cohort
        curve, reference = _medians_by_age(rows.filter(in_cohort)), _medians_by_age(rows.filter(~in_cohort))
        if min(curve.age.size, reference.age.size) < _MIN_BINS:
            continue
        as_given = _misfit(curve, reference, 1)
        if np.isnan(as_given):
            # The ages overlap too little to compare. If the oldest ages differ over fivefold, the misfit to a flat
            # line stands in, and otherwise the cohort passes.
            ends = sorted([curve.age[-1], reference.age[-1]])
            flat = _Curve(np.array([0, np.inf]), np.zeros(2), np.zeros(2))
            as_given = _misfit(curve, flat, 1) if ends[1] > 5 * ends[0] else 0
        for factor in (ratio**sign for ratio in list(PER_YEAR.values())[1:] for sign in (-1, 1)):
            if as_given > _MIN_IMPROVEMENT * np.maximum(_misfit(curve, reference, factor), 1):
                raise InputError(
                    f"{source}: the ages are in mixed units. Cohort {cohort!r} follows the other cohorts' curve only "
                    f"if its ages are {'divided' if factor < 1 else 'multiplied'} by {max(factor, 1 / factor):.3g}. "
                    f"{_CURE}"
                )


def check_adults(rows: pl.DataFrame, source: str) -> None:
    """Stop if the supposed adults have a toddler's BMI, as when months up to 30 pass for years."""
    adults = rows.filter(pl.col("age") >= _ADULT_AGE)["value"].to_numpy()
    if adults.size >= 2 * _MIN_VISITS_PER_BIN and (median := np.median(adults)) < _MIN_ADULT_BMI:
        raise InputError(
            f"{source}: from age {_ADULT_AGE} the median BMI is {median:.1f}, as in toddlers, so the ages are months "
            f"or in mixed units. If they share a unit, name it with --age-unit. If not: {_CURE}"
        )


def check_heights(table: Table, rows: pl.DataFrame) -> None:
    """Stop if many children shrink with age, as they do when infants' ages are in months and the rest in years."""
    if not (column := table.find("height", "length", "height_cm")):
        return
    heights = pl.DataFrame({"line": table.lines, "height": table.cells[column].cast(pl.Float64, strict=False)})
    if heights["height"].lt(0).any():
        return
    known = rows.join(heights.filter(pl.col("height") > 0), "line", maintain_order="left")
    same_child = (pl.col("id") == pl.col("id").shift()) & (pl.col("cohort") == pl.col("cohort").shift())
    # A fall of 15% between visits is taken to be beyond measurement error, and a few such children to be typing errors.
    shrunk = known.filter(same_child & (pl.col("height") < 0.85 * pl.col("height").shift()))
    if shrunk["id"].n_unique() > max(2, known["id"].n_unique() / 20):
        raise InputError(
            f"{table.source}, line {shrunk['line'][0]}: child {shrunk['id'][0]!r} is much shorter than at a younger "
            f"age, and so are {shrunk['id'].n_unique() - 1:,} more. The ages are probably in mixed units. {_CURE}"
        )
