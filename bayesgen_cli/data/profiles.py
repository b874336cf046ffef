"""Subjects' categorical profiles, with an outcome and its confounders."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats

MAX_COVARIATES, MAX_LEVELS, MAX_SUBJECTS = 2000, 30, 1_000_000


def levels_of(column: pl.Series) -> list[str]:
    """List the levels of a categorical covariate, in order."""
    assert isinstance(column.dtype, pl.Enum)
    return column.dtype.categories.to_list()


@dataclass(frozen=True)
class Profiles:
    """Each subject's categorical covariates, which are clustered, and confounders, which are adjusted for."""

    source: str
    ids: pl.Series
    answers: pl.DataFrame
    """An Enum column for each covariate. Null marks a missing value."""
    confounders: Mapping[str, Floats] = field(default_factory=dict)
    """Numeric and indicator columns, by name. NaN marks a missing value."""
    exposure: Floats | None = None
    """The time or population at risk, for a count outcome."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)


@dataclass(frozen=True)
class Response:
    """The outcome of a profile regression."""

    name: str
    kind: str
    """One of "binary", "quantitative" and "count"."""
    values: Floats
    """Each subject's outcome, or NaN where it, a confounder or the exposure is missing."""
