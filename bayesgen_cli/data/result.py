"""What every model returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats

SUMMARY_SCHEMA = pl.Schema(
    {"parameter": pl.String()} | dict.fromkeys(("estimate", "sd", "lower", "upper", "rhat", "ess"), pl.Float64())
)
"""A summary's columns: the estimate, its SD, its 95% interval, and for MCMC its R-hat and effective sample size."""


@dataclass(frozen=True)
class Methods:
    """Sentences for a paper's methods section, and the keys in `citations.CITATIONS` of what they cite."""

    text: str = ""
    citations: tuple[str, ...] = ()

    def __add__(self, other: "Methods") -> "Methods":
        return Methods(f"{self.text} {other.text}".strip(), tuple(dict.fromkeys(self.citations + other.citations)))


@dataclass(frozen=True)
class StreamedTable:
    """A table that can be written piece by piece, and so is never in memory whole."""

    schema: pl.Schema
    pieces: Callable[[], Iterable[pl.DataFrame]]
    """Gives the rows in order, as one or more frames with that schema."""

    @classmethod
    def of(cls, tables: Mapping[str, pl.DataFrame], name: str) -> "StreamedTable":
        """Give the table called `name` as a `StreamedTable`. One that is already in memory becomes a single piece."""
        table = tables.stored[name] if isinstance(tables, Tables) else tables[name]
        return table if isinstance(table, StreamedTable) else cls(table.schema, lambda: [table])


class Tables(Mapping[str, pl.DataFrame]):
    """A result's tables by name, where a streamed one is collected into a frame when it is first looked up."""

    def __init__(self, stored: Mapping[str, pl.DataFrame | StreamedTable]) -> None:
        self.stored = dict(stored)

    def __getitem__(self, name: str) -> pl.DataFrame:
        table = self.stored[name]
        if isinstance(table, StreamedTable):
            table = self.stored[name] = pl.concat(table.pieces())
        return table

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, since a streamed table's pieces are in a temporary file of this process."""
        return dict, (dict(self),)


@dataclass(frozen=True)
class Result:
    """What every model returns: its tables, and all that is needed to judge and describe them."""

    tables: Mapping[str, pl.DataFrame]
    """The tables by name, with the main table first."""
    draws: Mapping[str, Floats] = field(default_factory=dict)
    """Each parameter's posterior draws, as chains by kept iterations."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    """The kind, ID and reason of every record that was left out."""
    methods: Methods = Methods()
    failures: tuple[str, ...] = ()
    """Why the tables cannot be trusted, with the cure. Any gives exit status 3."""
    warnings: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the run record. A result read back from disk holds the whole record."""
