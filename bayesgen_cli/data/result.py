"""What every model returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats

SUMMARY_SCHEMA = pl.Schema(
    {"parameter": pl.String()} | dict.fromkeys(("estimate", "sd", "lower", "upper", "rhat", "ess"), pl.Float64())
)


@dataclass(frozen=True)
class Methods:
    """Sentences for a paper's methods section, and the keys in `citations.CITATIONS` of what they cite."""

    text: str = ""
    citations: tuple[str, ...] = ()

    def __add__(self, other: "Methods") -> "Methods":
        return Methods(f"{self.text} {other.text}".strip(), tuple(dict.fromkeys(self.citations + other.citations)))


@dataclass(frozen=True)
class Result:
    """What every model returns: its tables, and all that is needed to judge and describe them."""

    tables: Mapping[str, pl.DataFrame]
    """By name, the main table first."""
    draws: Mapping[str, Floats] = field(default_factory=dict)
    """By parameter, chains by kept iterations."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    methods: Methods = Methods()
    failures: tuple[str, ...] = ()
    """Why the tables cannot be trusted, with the cure. Any gives exit status 3."""
    warnings: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the run record. A result read back from disk holds the whole record."""
