"""Cells into numbers, the checks on them, and the temporary file that holds them."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.methylation import MAX_SAMPLES
from bayesgen_cli.io.disk import Check, RowFile
from bayesgen_cli.io.table import Table
from bayesgen_cli.io.table_layout import MISSING_WORDS
from bayesgen_kernels.arrays import Floats, Ints

DETECTION = r"det(?:ection)?[\s._-]*p(?:[\s._-]*val(?:ue)?s?)?|p[\s._-]*val(?:ue)?s?"
"""How a column of detection p-values ends."""
BARE_DETECTION = re.compile(DETECTION, re.I)
# Batch correction takes some betas a little past 0 and 1.
_BETA_SLACK = 0.5
_MAX_ABS_M = 50
_MIN_SHARE_OUTSIDE_FOR_M = 0.2
"""Values are taken for M values if at least this fraction lie outside 0 to 1."""


@dataclass(frozen=True)
class MethylationSettings:
    """How to read methylation values.

    `scale` is "beta", "m" or "auto". A value whose detection p-value is above `detection_p` is missing. `platform`
    chooses among the platforms of a GEO series.
    """

    scale: str = "auto"
    detection_p: float = 0.01
    platform: str | None = None

    def __post_init__(self) -> None:
        if self.scale not in ("auto", "beta", "m"):
            raise SettingError(f"--scale is auto, beta or m, not {self.scale!r}.")
        if not 0 <= self.detection_p <= 1:
            raise SettingError("--detection-p is from 0 to 1.")


def numbers(table: Table, columns: Sequence[str]) -> Floats:
    """Convert columns to an array of rows by columns, with NaN for missing."""
    cells = table.cells[list(columns)]
    if set(cells.dtypes) == {pl.Float64()}:
        return cells.to_numpy(order="c", writable=True)
    text = pl.concat(cells.get_columns(), rechunk=True)
    values = text.cast(pl.Float64, strict=False)
    if not text.filter(values.is_null()).unique().str.to_lowercase().is_in(MISSING_WORDS).all():
        values = pl.concat([table.numbers(column, finite=False) for column in columns])
    return values.to_numpy().reshape(len(columns), -1).T.copy()


def rows_in(file: IO[bytes], offset: int, width: int, check: Check | None = None) -> Callable[[Ints], Floats]:
    """Give a reader of the rows of `width` doubles that start at `offset` in a file."""
    rows = RowFile(file, offset, 8 * width, check)
    return lambda index: rows(index).view("<f8")


def check_sample_count(count: int, source: str) -> None:
    """Stop if there are so many samples that the table is probably transposed."""
    if count > MAX_SAMPLES:
        raise InputError(
            f"{source}: there are {count:,} samples, and the limit is {MAX_SAMPLES:,}. "
            "Check that probes are in rows and samples in columns."
        )


def check_unique(ids: pl.Series, kind: str, source: str) -> None:
    """Stop at a repeated ID."""
    if ids.n_unique() < ids.len():
        repeated = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
        raise InputError(f"{source}: the {kind} {examples(repeated)} is there twice. Keep one, or rename it.")


def probe_ids(table: Table, column: str) -> pl.Series:
    """Give a column of probe IDs, none of which may be empty."""
    table.refuse(column, table.cells[column].is_null(), "is an empty probe ID. Fill it in, or remove the row.")
    return table.cells[column].alias("probe")


class ValueSpool:
    """Writes values to a temporary file as they are read, masks failed detections, and infers their scale."""

    def __init__(self, source: str, settings: MethylationSettings) -> None:
        self.source, self.settings = source, settings
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (its readers keep it)
        self.present = self.outside = self.failed = self.infinite = 0
        """These count the values that are present, are outside 0 to 1, failed detection, and were infinite."""
        self.lowest, self.highest = np.inf, -np.inf
        self._most_extreme = (0.5, "")
        """The largest distance from 0.5, and its place."""

    def detection(self, table: Table, columns: Sequence[str]) -> Floats:
        """Read detection p-values, which must be from 0 to 1."""
        p = numbers(table, columns)
        if (bad := (p < 0) | (p > 1)).any():
            column = int(bad.any(axis=0).argmax())
            table.refuse(columns[column], pl.Series(bad[:, column]), "is not a detection p-value. Correct it.")
        return p

    def clean(self, values: Floats, detection: Floats | None, probes: pl.Series, iids: Sequence[str]) -> Floats:
        """Set failed and infinite values to NaN in place, and note the range of the rest."""
        if detection is not None:
            failed = (detection > self.settings.detection_p) & ~np.isnan(values)
            self.failed += int(failed.sum())
            values[failed] = np.nan
        if (infinite := np.isinf(values)).any():
            self.infinite += int(infinite.sum())
            values[infinite] = np.nan
        self.present += values.size - int(np.isnan(values).sum())
        if outside := np.count_nonzero((values < 0) | (values > 1)):
            self.outside += int(outside)
            row, column = np.unravel_index(np.nanargmax(np.abs(values - 0.5)), values.shape)
            place = f"probe {probes[int(row)]!r}, sample {iids[int(column)]!r}: {values[row, column]:g}"
            self._most_extreme = max(self._most_extreme, (abs(values[row, column] - 0.5), place))
        self.lowest = np.fmin.reduce(values, axis=None, initial=self.lowest)
        self.highest = np.fmax.reduce(values, axis=None, initial=self.highest)
        return values

    def write(self, values: Floats) -> None:
        """Append values to the file."""
        self.file.write(np.ascontiguousarray(values, "<f8").tobytes())

    def finish(self) -> str:
        """Decide the scale, "beta" or "m", and stop at values that fit neither."""
        self.file.flush()
        if not self.present:
            cure = "Raise --detection-p." if self.failed else "Check the step that made it."
            raise InputError(f"{self.source}: every value is missing. {cure}")
        if self.failed:
            log.info(f"Set {self.failed:,} of the values to missing: detection p above {self.settings.detection_p:g}.")
        if self.infinite:
            log.info(f"Set {self.infinite:,} of the values to missing: infinite.")
        given = self.settings.scale
        distance, place = self._most_extreme
        span = f"values run from {self.lowest:g} to {self.highest:g}"
        mostly_outside = self.outside >= _MIN_SHARE_OUTSIDE_FOR_M * self.present
        if given == "beta" or (given == "auto" and not mostly_outside):
            if distance > 0.5 + _BETA_SLACK * (given == "beta"):
                slight = distance <= 0.5 + _BETA_SLACK
                cure = "If normalisation did that, give --scale beta." if slight else "Correct it, or write NA."
                raise InputError(f"{self.source}, {place} is out of range for a beta value, 0 to 1. {cure}")
            return "beta"
        if given == "auto" and self.lowest >= 0:
            raise InputError(
                f"{self.source}: {span}, so they are intensities or percentages, not betas or M values. "
                "Give betas from 0 to 1, or --scale m if they are M values."
            )
        if distance > _MAX_ABS_M:
            raise InputError(f"{self.source}, {place} is out of range for an M value; {span}. Give betas or M values.")
        return "m"
