"""ChIP-seq measurements of several marks at the same sites."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_kernels.arrays import Floats

MISSING = -1


@dataclass(frozen=True)
class Marks:
    """Read counts, or presence calls, of histone marks at genomic sites such as bins or promoters."""

    source: str
    names: tuple[str, ...]
    values: np.ndarray
    """Marks by sites: read counts, or 0 and 1 if `binary`. A missing value is `MISSING`."""
    binary: bool = False
    widths: Floats | None = None
    """The width of each site, to which its expected counts are proportional."""
    control: Floats | None = None
    """Read counts of an input control."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    def __post_init__(self) -> None:
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{self.source}: two marks are called {repeated[0]!r}. Rename one.")

    @property
    def n_sites(self) -> int:
        return self.values.shape[1]

    def rows(self, names: Sequence[str], option: str) -> list[int]:
        """Find the rows of the marks that the user named with `option`, in any letter case."""
        known = {name.lower(): row for row, name in enumerate(self.names)}
        known |= {name: row for row, name in enumerate(self.names)}
        if absent := [name for name in names if name not in known and name.lower() not in known]:
            raise InputError(
                f"{self.source}: there is no mark {absent[0]!r}. Give {option} some of {examples(self.names, 64)}."
            )
        return [known[name] if name in known else known[name.lower()] for name in names]

    def keep(self, rows: Sequence[int], reason: str | None = None) -> "Marks":
        """Select marks by row. With a `reason`, the others are listed in `dropped`."""
        removed = [name for row, name in enumerate(self.names) if reason and row not in rows]
        dropped = pl.concat([self.dropped, dropped_rows("mark", removed, reason or "")])
        names = tuple(self.names[row] for row in rows)
        return replace(self, names=names, values=self.values[list(rows)], dropped=dropped)

    def sites(self, wanted: slice | np.ndarray) -> "Marks":
        """Select sites by a slice, mask or index."""
        widths, control = (None if values is None else values[wanted] for values in (self.widths, self.control))
        return replace(self, values=self.values[:, wanted], widths=widths, control=control)

    def with_control(self, name: str) -> "Marks":
        """Take the named mark as the input control, and remove it from the marks."""
        (row,) = self.rows([name], "--control")
        if self.values[row].min() < 0:
            raise InputError(f"{self.source}: the control {name!r} has missing counts. Remove those rows.")
        others = self.keep([other for other in range(len(self.names)) if other != row])
        return replace(others, control=self.values[row].astype(float))
