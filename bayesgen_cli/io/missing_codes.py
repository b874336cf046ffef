"""Numbers that stand for a missing value: those that the user names, and those that stand out from their column."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.io.table_layout import plain_name
from bayesgen_kernels.arrays import Floats, Ints

PLINK_MISSING = -9
QUESTIONNAIRE_CODES = frozenset({-818, -121, -99, -10, -8, -7, -3, -2, -1, 7, 8, 9, 77, 88, 98, 99})
"""Common codes for refused, not known and not applicable, including the UK Biobank's negative ones."""
_NINES = re.compile(r"-9|-?9{2,}(\.9+)?")
_SURVEY_CODE = re.compile(r"9+[678]|7{2,}|8{2,}|-(7{2,}|8{2,}|9+[678])")
"""Codes for refused, not known and not applicable, as in NHANES and SPSS files."""
_MOST_CODES = 8
"""The most codes at either end of a column. The UK Biobank's fields have up to about this many."""
_FEWEST_VALUES_OF_A_MEASUREMENT = 10
"""With fewer distinct values, a column may be doses or scores, which are often unevenly spaced."""
_FAR_IN_SDS = 1
"""A repeated code must be this many SDs from the other values.

In a normal sample of 100, the most extreme value is on average 0.36 SD beyond the next, and is seldom also a round
number.
"""
_FAR_IN_SDS_IF_ALONE = 4
"""A code that occurs once must be this many SDs away."""
_FAR_IN_STEPS = 3
"""That distance must also be over this many of the column's usual steps, so that a count may skip a value."""
_FAR_IN_RANGES = 3
"""A repeated whole number that is this many ranges from the rest is a code whatever its digits, as 65535 is."""
_FEWEST_IN_A_SPIKE = 5
"""In a smooth tail, a value occurs this often and the next one inward never in under 1 case in 32."""
_LARGEST_SHARE_OF_CODES = 0.2
"""Beside two levels, a value that is commoner than this is a third level and not a code."""
_CODES_OF_ESTIMATES = [-9.0, *(sign * (10.0**digits - 1) for digits in range(2, 7) for sign in (-1, 1))]
_NEAR_A_CODE = 0.15
"""Estimates within this relative distance of a code show that it could be a real value."""


def codes_for(column: str, missing: Sequence[str] | None) -> Sequence[str] | None:
    """Pick those of the `--missing` codes that apply to a column. `height=0` applies to `height` alone.

    None means that the user has said nothing of this column, so the defaults hold.
    """
    if not missing:
        return missing
    codes = [code for name, code in map(_split, missing) if not name or plain_name(name) == plain_name(column)]
    return codes or None


def _split(item: str) -> tuple[str, str]:
    """Split `COLUMN=CODE` into its parts. A code by itself has an empty column name."""
    name, _, code = item.rpartition("=")
    return (name, code) if name else ("", item)


def check_missing_columns(missing: Sequence[str] | None, columns: Iterable[str]) -> None:
    """Stop at a `--missing COLUMN=CODE` whose column is in none of the tables."""
    columns = list(columns)
    for name, code in map(_split, missing or ()):
        if name and plain_name(name) not in map(plain_name, columns):
            raise SettingError(
                f"--missing {name}={code}: there is no such column. Name one of {examples(columns, 40)}."
            )


def _text(value: float) -> str:
    """Format a numeric code for a message."""
    return f"{value:.12g}"


def _codes_at_one_end(levels: Floats, counts: Ints) -> Floats:
    """Find codes among the first of a column's distinct `levels`, which run from one extreme inwards."""
    # A code at the far end would inflate the spread that this end is measured by.
    while levels.size > 3 and _NINES.fullmatch(_text(levels[-1])):
        levels, counts = levels[:-1], counts[:-1]
    for cut in range(min(_MOST_CODES, levels.size - 2), 0, -1):
        outer, inner, repeated = levels[:cut], levels[cut:], counts[:cut].sum() > 1
        separation, low, high = abs(inner[0] - outer[-1]), inner.min(), inner.max()
        nines = [bool(_NINES.fullmatch(_text(value))) for value in outer]
        if all(nines) and separation > (1 if repeated else _FAR_IN_RANGES) * (high - low):
            return outer
        if inner.size < _FEWEST_VALUES_OF_A_MEASUREMENT:
            is_scale = inner.size > 2 and (np.abs(np.diff(inner)) == 1).all()
            are_codes = all(
                (9 in outer and value in (7, 8)) or value == 9 or _SURVEY_CODE.fullmatch(_text(value))
                for value in outer
            )
            if is_scale and are_codes and separation >= _FAR_IN_STEPS and counts[:cut].sum() >= _FEWEST_IN_A_SPIKE:
                return outer
            continue
        if cut == 1 and repeated and outer[0] % 1 == 0 and separation > _FAR_IN_RANGES * (high - low):
            return outer
        # Among fractions, no whole number recurs by chance.
        spikes = (counts[:cut] >= _FEWEST_IN_A_SPIKE) & (np.mean(inner % 1 != 0) > 0.5)
        if not all(
            is_nines
            or _SURVEY_CODE.fullmatch(_text(value))
            or (value <= 0 <= low and value % 1 == 0)
            or (is_spike and value in QUESTIONNAIRE_CODES)
            for value, is_nines, is_spike in zip(outer, nines, spikes, strict=True)
        ):
            continue
        scaled = (inner - low) / (high - low)  # Huge values would overflow when squared.
        sd = (high - low) * np.sqrt(np.cov(scaled, fweights=counts[cut:], ddof=0))
        far = sd * (_FAR_IN_SDS if repeated else _FAR_IN_SDS_IF_ALONE)
        if separation > max(far, _FAR_IN_STEPS * np.median(np.abs(np.diff(inner)))):
            return outer
    return levels[:0]


def _negative_codes(levels: Floats, counts: Ints) -> Floats:
    """Find a few negative whole numbers in a column that is otherwise never negative, however near they are."""
    negative, rest = levels[levels < 0], levels[levels >= 0]
    if not 0 < negative.size <= _MOST_CODES or (negative % 1).any() or rest.size < 3:
        return levels[:0]
    if np.count_nonzero(rest % 1) >= _FEWEST_VALUES_OF_A_MEASUREMENT and np.median(np.diff(rest)) < 0.5:
        # A measurement this fine would have negative fractions too.
        return negative if counts[levels < 0].sum() > 1 else levels[:0]
    is_spike = (counts[levels < 0] >= _FEWEST_IN_A_SPIKE) & ~np.isin(negative + 1, levels)
    return negative if is_spike.any() and np.median(np.diff(rest)) == 1 else levels[:0]


def likely_codes(values: pl.Series) -> list[float]:
    """List the values of a numeric column that look like codes for a missing value, and not like measurements."""
    levels, counts = np.unique(values.drop_nulls().to_numpy(), return_counts=True)
    is_code = np.zeros(levels.size, bool)
    # A code at one end inflates the spread that hides those at the other, so search again without it.
    while True:
        rest, tally = levels[~is_code], counts[~is_code]
        found = [
            _codes_at_one_end(rest, tally),
            _codes_at_one_end(rest[::-1], tally[::-1]),
            _negative_codes(rest, tally),
        ]
        if not any(codes.size for codes in found):
            return levels[is_code].tolist()
        is_code |= np.isin(levels, np.concatenate(found))


def codes_beside_two_levels(values: pl.Series) -> list[float]:
    """List the codes for a missing value in a covariate that is otherwise 0/1 or 1/2.

    PLINK writes 0 for an unknown sex. A common -1 beside 0 and 1 is a contrast or a centred genotype.
    """
    values = values.drop_nulls()
    if values.n_unique() > 2 + _MOST_CODES:
        return []
    levels = set(values.unique())
    codes = levels & QUESTIONNAIRE_CODES
    if plain_name(values.name) in ("sex", "gender") and levels >= {0, 1, 2}:
        codes.add(0.0)
    is_rare = values.is_in(list(codes)).sum() < _LARGEST_SHARE_OF_CODES * values.len()
    return sorted(codes) if is_rare and levels - codes in ({0, 1}, {1, 2}) else []


def refuse_codes_among_estimates(values: pl.Series, source: str, column: str) -> None:
    """Stop at -9, ±99, ±999 or the like, standing for a missing value in a column of effects or test statistics.

    Such columns have long tails, so a code either recurs more often than all the values near it, or is far beyond them.
    """
    is_candidate = values.is_in(_CODES_OF_ESTIMATES)
    if not is_candidate.any():
        return
    others = values.filter(~is_candidate).drop_nulls().to_numpy()
    others = others[np.isfinite(others)]
    if np.count_nonzero(others % 1) < _FEWEST_VALUES_OF_A_MEASUREMENT:
        return
    for code, count in values.filter(is_candidate).value_counts().sort(values.name).iter_rows():
        near = np.count_nonzero(np.abs(others / code - 1) < _NEAR_A_CODE)
        if count >= _FEWEST_IN_A_SPIKE + near or abs(code) > _FAR_IN_RANGES * np.ptp(np.append(others, 0)):
            raise InputError(
                f"{source}: {code:g} in column {column!r} looks like a code for a missing value. "
                "Replace it with NA, or remove those rows."
            )


def as_option(column: str, codes: Iterable[float]) -> str:
    """Write codes as `--missing` takes them. A 0 is tied to its column, since it is a value in most others."""
    return ",".join(f"{column}=0" if code == 0 else _text(code) for code in codes)
