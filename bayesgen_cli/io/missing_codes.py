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
_MAX_CODES = 8
"""The most codes at either end of a column. The UK Biobank's fields have up to about this many."""
_MIN_CONTINUOUS_LEVELS = 10
"""With fewer distinct values, a column may be doses or scores, which are often unevenly spaced."""
_MIN_GAP_SDS = 1
"""A repeated code must be this many SDs from the other values.

In a normal sample of 100, the most extreme value is on average 0.36 SD beyond the next, and is seldom also a round
number.
"""
_MIN_GAP_SDS_IF_SINGLE = 4
"""A code that occurs once must be this many SDs away."""
_MIN_GAP_STEPS = 3
"""That distance must also be over this many of the column's usual steps, so that a count may skip a value."""
_MIN_GAP_RANGES = 3
"""A repeated whole number that is this many ranges from the rest is a code whatever its digits, as 65535 is."""
_MIN_SPIKE_COUNT = 5
"""In a smooth tail, a value occurs this often and the next one inward never in under 1 case in 32."""
_MAX_SHARE_OF_CODES = 0.2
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
    """Find missing-value codes among the first of a column's distinct `levels`, which run from one extreme inwards.

    The first few levels are the suspects, and the longest run of them is tried first. They are codes if they have the
    usual digits of one, such as 999 or 88, and a wide gap separates them from the other levels. A value that recurs
    often is called a spike.
    """
    # A code at the far end would inflate the spread that this end is measured by.
    while levels.size > 3 and _NINES.fullmatch(_text(levels[-1])):
        levels, counts = levels[:-1], counts[:-1]
    for n_suspects in range(min(_MAX_CODES, levels.size - 2), 0, -1):
        suspects, others = levels[:n_suspects], levels[n_suspects:]
        repeated = counts[:n_suspects].sum() > 1
        gap = abs(others[0] - suspects[-1])
        low, high = others.min(), others.max()
        nines = [bool(_NINES.fullmatch(_text(value))) for value in suspects]
        if all(nines) and gap > (1 if repeated else _MIN_GAP_RANGES) * (high - low):
            return suspects
        if others.size < _MIN_CONTINUOUS_LEVELS:
            is_rating_scale = others.size > 2 and (np.abs(np.diff(others)) == 1).all()
            are_codes = all(
                (9 in suspects and value in (7, 8)) or value == 9 or _SURVEY_CODE.fullmatch(_text(value))
                for value in suspects
            )
            if (
                is_rating_scale
                and are_codes
                and gap >= _MIN_GAP_STEPS
                and counts[:n_suspects].sum() >= _MIN_SPIKE_COUNT
            ):
                return suspects
            continue
        if n_suspects == 1 and repeated and suspects[0] % 1 == 0 and gap > _MIN_GAP_RANGES * (high - low):
            return suspects
        # Among fractions, no whole number recurs by chance.
        spikes = (counts[:n_suspects] >= _MIN_SPIKE_COUNT) & (np.mean(others % 1 != 0) > 0.5)
        if not all(
            is_nines
            or _SURVEY_CODE.fullmatch(_text(value))
            or (value <= 0 <= low and value % 1 == 0)
            or (is_spike and value in QUESTIONNAIRE_CODES)
            for value, is_nines, is_spike in zip(suspects, nines, spikes, strict=True)
        ):
            continue
        scaled = (others - low) / (high - low)  # Huge values would overflow when squared.
        sd = (high - low) * np.sqrt(np.cov(scaled, fweights=counts[n_suspects:], ddof=0))
        min_gap = sd * (_MIN_GAP_SDS if repeated else _MIN_GAP_SDS_IF_SINGLE)
        if gap > max(min_gap, _MIN_GAP_STEPS * np.median(np.abs(np.diff(others)))):
            return suspects
    return levels[:0]


def _negative_codes(levels: Floats, counts: Ints) -> Floats:
    """Find a few negative whole numbers in a column that is otherwise never negative, however near they are."""
    negative, rest = levels[levels < 0], levels[levels >= 0]
    if not 0 < negative.size <= _MAX_CODES or (negative % 1).any() or rest.size < 3:
        return levels[:0]
    if np.count_nonzero(rest % 1) >= _MIN_CONTINUOUS_LEVELS and np.median(np.diff(rest)) < 0.5:
        # A measurement this fine would have negative fractions too.
        return negative if counts[levels < 0].sum() > 1 else levels[:0]
    is_spike = (counts[levels < 0] >= _MIN_SPIKE_COUNT) & ~np.isin(negative + 1, levels)
    return negative if is_spike.any() and np.median(np.diff(rest)) == 1 else levels[:0]


def likely_codes(values: pl.Series) -> list[float]:
    """List the values of a numeric column that look like codes for a missing value, and not like measurements."""
    levels, counts = np.unique(values.drop_nulls().to_numpy(), return_counts=True)
    is_code = np.zeros(levels.size, bool)
    # A code at one end inflates the spread that hides those at the other, so search again without it.
    while True:
        other_levels, other_counts = levels[~is_code], counts[~is_code]
        candidates = [
            _codes_at_one_end(other_levels, other_counts),
            _codes_at_one_end(other_levels[::-1], other_counts[::-1]),
            _negative_codes(other_levels, other_counts),
        ]
        if not any(codes.size for codes in candidates):
            return levels[is_code].tolist()
        is_code |= np.isin(levels, np.concatenate(candidates))


def codes_beside_two_levels(values: pl.Series) -> list[float]:
    """List the codes for a missing value in a covariate that is otherwise 0/1 or 1/2.

    PLINK writes 0 for an unknown sex. A common -1 beside 0 and 1 is a contrast or a centred genotype.
    """
    values = values.drop_nulls()
    if values.n_unique() > 2 + _MAX_CODES:
        return []
    levels = set(values.unique())
    codes = levels & QUESTIONNAIRE_CODES
    if plain_name(values.name) in ("sex", "gender") and levels >= {0, 1, 2}:
        codes.add(0.0)
    is_rare = values.is_in(list(codes)).sum() < _MAX_SHARE_OF_CODES * values.len()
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
    if np.count_nonzero(others % 1) < _MIN_CONTINUOUS_LEVELS:
        return
    for code, count in values.filter(is_candidate).value_counts().sort(values.name).iter_rows():
        n_nearby = np.count_nonzero(np.abs(others / code - 1) < _NEAR_A_CODE)
        if count >= _MIN_SPIKE_COUNT + n_nearby or abs(code) > _MIN_GAP_RANGES * np.ptp(np.append(others, 0)):
            raise InputError(
                f"{source}: {code:g} in column {column!r} looks like a code for a missing value. "
                "Replace it with NA, or remove those rows."
            )


def as_option(column: str, codes: Iterable[float]) -> str:
    """Write codes as `--missing` takes them. A 0 is tied to its column, since it is a value in most others."""
    return ",".join(f"{column}=0" if code == 0 else _text(code) for code in codes)
