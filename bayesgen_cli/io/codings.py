"""What a column of a phenotype table means: missing codes, cases and controls, numbers or levels."""

from collections.abc import Callable, Sequence

import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.io.missing_codes import (
    PLINK_MISSING,
    QUESTIONNAIRE_CODES,
    as_option,
    codes_beside_two_levels,
    codes_for,
    likely_codes,
)
from bayesgen_cli.io.table import Table

_CONTROL_AND_CASE = (
    ("control", "case"),
    ("controls", "cases"),
    ("unaffected", "affected"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("negative", "positive"),
    ("absent", "present"),
)
# A number with a unit, a bound or other marks, but not a label such as `19F`, or a date.
_MALFORMED_NUMBER = "^(?:{})$".format(
    "|".join(
        (
            r"[<>≤≥~$€£]=?\s*-?[\d.,]+",  # <0.1
            r"-?[\d.,]+(?:\s*%|\s+[\pL/]{1,6})|-?\d*\.\d+\pL+",  # 45%, 12 kg, 1.5m
            r"-?\d+(?:[,.\s']\d{3})+[.,]?\d*",  # 1,234.5
            r"\([\d.,]+\)|[\d.,]+-",  # Accountants' negatives.
        )
    )
)


def _refuse_likely_codes(
    table: Table,
    column: str,
    values: pl.Series,
    cure: Callable[[str], str],
    zero_is_a_value: bool = False,
    is_covariate: bool = False,
) -> None:
    """Stop at values that look like missing-value codes. `cure` gets them as `--missing` takes them."""
    candidates = likely_codes(values) or (codes_beside_two_levels(values.alias(column)) if is_covariate else [])
    if codes := [code for code in candidates if code or not zero_is_a_value]:
        is_code = values.is_in(codes)
        others = values.filter(~is_code).to_numpy()
        table.refuse(
            column,
            is_code,
            f"looks like a code for missing, as the other values lie between {others.min():g} and "
            f"{others.max():g}. {cure(as_option(column, codes))}",
        )


def measurements(
    table: Table,
    column: str,
    missing: Sequence[str] | None,
    cure: str = "",
    zero_is_a_value: bool = False,
    is_covariate: bool = False,
) -> pl.Series:
    """Read a numeric column as floats, with null for missing values, and stop at values that look like missing codes.

    `missing` holds the user's `--missing` codes. Without any, PLINK's -9 is missing, unless the other values go so low
    that it could be real, which is an error. `cure` is added to the message for a cell that is not a number.
    """
    option = "--missing=" + "".join(f"{code}," for code in missing or ())
    missing = codes_for(column, missing)
    values = table.numbers(
        column, missing or (), f"Correct it, or give it to --missing if it marks a missing value{cure}."
    )
    if missing is None:
        is_code = (values == PLINK_MISSING).fill_null(False)
        values = values.set(is_code, None)
        present = values.drop_nulls().to_numpy()
        # -9 could be a real value if some value is negative and is under 2 SDs above it.
        if present.size and is_code.any() and present.min() < min(0, PLINK_MISSING + 2 * present.std()):
            table.refuse(
                column,
                is_code,
                f"could be a value or the code for missing, as the column goes down to {present.min():g}. "
                f"Give {option}-9 if it is missing, or {option.replace('=', ' ', 1)}NA if it is a value.",
            )
        if is_code.any():
            option += "-9,"
    # One code may have been named for one column, and says nothing of the others.
    if "na" not in map(str.lower, missing or ()):
        _refuse_likely_codes(
            table,
            column,
            values,
            lambda codes: f"Give {option}{codes} if it is, or {option}NA if it is a value.",
            zero_is_a_value,
            is_covariate,
        )
    return values


def labels(table: Table, column: str, missing: Sequence[str] | None) -> pl.Series:
    """Read a column as text, in which a whole number is one label whether it is written `3`, `3.0` or `3e+00`."""
    cells = table.text(column).str.normalize("NFKC")
    number = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_formatted_integer = (number == number.round()) & (number.abs() < 2**53) & cells.str.contains(r"[.,]0+$|[eE][-+]")
    cells = number.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_formatted_integer.fill_null(False), cells)
    missing = codes_for(column, missing)
    codes = [code.lower() for code in ([str(PLINK_MISSING)] if missing is None else missing)]
    return cells.set(cells.str.to_lowercase().is_in(codes).fill_null(False), None)


def has_malformed_numbers(cells: pl.Series) -> bool:
    """Say whether any cell is a number with marks that keep it from being read, such as `<0.1` or `45%`."""
    return bool(cells.str.contains(_MALFORMED_NUMBER).any())


def _is_text(table: Table, column: str, cells: pl.Series) -> bool:
    """Say whether a column holds only labels, with no number among them."""
    present = cells.is_not_null()
    return present.any() and not (present & table.is_number(column)).any() and not has_malformed_numbers(cells)


def check_spelling(table: Table, cells: pl.Series, otherwise: str = "") -> None:
    """Stop at levels that are most likely one level typed in two ways."""
    levels = cells.drop_nulls().unique().sort()
    keys = levels.str.to_lowercase().str.replace_all(r"\s|\.$", "")
    if (repeated := keys.filter(keys.is_duplicated())).len():
        raise InputError(
            f"{table.source}, column {cells.name!r}: the levels {examples(levels.filter(keys == repeated[0]))} differ "
            f"only in letter case, spaces or a full stop. Spell them alike{otherwise}."
        )


def _are_barcodes(values: pl.Series) -> bool:
    """Say whether numbers are Illumina slide IDs: 10 to 12 digits, shared by samples, and not all round."""
    long_and_whole = (values.is_between(1e9, 1e12) & (values % 1 == 0)).all()
    return long_and_whole and 2 * values.n_unique() <= values.len() and (values % 100 != 0).any()


def covariate(table: Table, column: str, missing: Sequence[str] | None, categorical: bool) -> pl.Series:
    """Read a covariate: floats for a measurement, text for a factor. A number among text never makes a factor."""
    if categorical:
        return labels(table, column, missing)
    cells = None if table.is_number(column).all() else labels(table, column, missing)
    if cells is None or not _is_text(table, column, cells):
        values = measurements(
            table, column, missing, f"; if the column holds labels, give --categorical {column}", is_covariate=True
        )
        return labels(table, column, missing) if _are_barcodes(values.drop_nulls()) else values
    check_spelling(table, cells, f", or give --categorical {column} if they are different")
    return cells


def complete_covariate(table: Table, column: str) -> pl.Series:
    """Read a covariate as `covariate` does, but refuse missing values. No --missing or --categorical applies."""
    fill = "Fill it in, or remove the column"
    rescale = f"{fill}; if it is a value, write the column in other units."
    values = labels(table, column, None)
    if _is_text(table, column, values):
        check_spelling(table, values)
    else:
        values = table.numbers(column, cure="Correct it; if the column holds labels, start each with a letter.")
        _refuse_likely_codes(table, column, values, lambda _: rescale)
        table.refuse(column, values == PLINK_MISSING, f"could be the code for missing. {rescale}")
    table.refuse(column, values.is_null(), f"is missing. {fill}.")
    return values


def _named_cases(place: str, cells: pl.Series, case: str | None) -> pl.Series:
    """Code a trait of two labels as 1 for a case and 0 for a control."""
    cells = cells.str.to_lowercase()
    levels = cells.drop_nulls().unique().sort().to_list()
    if len(levels) > 2:
        raise InputError(
            f"{place}: a trait is numbers or two labels, and this has {len(levels)} ({examples(levels, 5)}). "
            "Choose another with --trait, or give --missing the labels that mark a missing value."
        )
    if case is None:
        case = next((pair[1] for pair in _CONTROL_AND_CASE if set(levels) <= set(pair)), None)
    elif case.lower() not in levels:
        raise InputError(f"{place}: no sample has the value {case!r}. Give --case one of {examples(levels)}.")
    if case is None:
        raise InputError(f"{place}: it is not clear which of {examples(levels)} is the case. Name it with --case.")
    return (cells == case.lower()).cast(pl.Float64)


def trait_values(
    table: Table, column: str, missing: Sequence[str] | None, trait_type: str, case: str | None, from_fam: bool
) -> tuple[pl.Series, bool]:
    """Read a trait as floats, and say whether it is binary, in which case 1 is a case and 0 a control.

    Codings that could mean two things, such as 0, 1 and 2, are refused unless `trait_type` or `from_fam` settles them.
    """
    place = f"{table.source}, column {column!r}"
    if case is not None and trait_type == "quantitative":
        raise SettingError("--case is for binary traits. Leave it out, or change --trait-type.")
    cells = labels(table, column, missing)
    if case is not None or _is_text(table, column, cells):
        return _named_cases(place, cells, case), trait_type != "quantitative"

    values = measurements(table, column, missing)
    if trait_type == "quantitative":
        return values, False
    levels = values.drop_nulls().unique().sort().to_list()
    if levels == [0, 1, 2]:
        if not (from_fam or trait_type == "binary"):
            raise InputError(
                f"{place}: the values 0, 1 and 2 could be a count, or PLINK's missing, control and case. "
                "Give --trait-type quantitative or --trait-type binary."
            )
        values, levels = values.set((values == 0).fill_null(False), None), [1, 2]
    if len(levels) > 2 and trait_type == "binary":
        raise InputError(
            f"{place}: a binary trait has two values, and this has {len(levels)} ({examples(levels)}). "
            "Change --trait-type, or give --missing the codes that mark a missing value."
        )
    if len(levels) > 2 and set(levels) - QUESTIONNAIRE_CODES in ({0, 1}, {1, 2}):
        codes = ",".join([*(missing or ()), *(f"{level:g}" for level in levels if level in QUESTIONNAIRE_CODES)])
        raise InputError(
            f"{place}: the values {', '.join(f'{level:g}' for level in levels)} could be a score, or controls, cases "
            f"and a code for missing. Give --trait-type quantitative, or --missing={codes}."
        )
    if len(levels) != 2:
        return values, False
    if levels not in ([0, 1], [1, 2]) and trait_type != "binary":
        raise InputError(
            f"{place}: the only values are {levels[0]:g} and {levels[1]:g}. Give --trait-type binary if the higher "
            "marks a case, or --trait-type quantitative."
        )
    return (values == levels[1]).cast(pl.Float64), True
