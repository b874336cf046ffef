"""The settings and resources that the reader of each format is given."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bayesgen_cli.base.errors import SettingError, flag

VCF_FIELDS = ("GT", "DS", "GP")
MARKER_ROWS = ("samples", "markers")
MARKER_CODINGS = ("012", "-101")

_APPLIES_TO = {
    "vcf": ("a VCF or BCF", {"vcf", "bcf"}),
    "marker": ("a marker table", {"markers"}),
    "bgen": ("a BGEN file", {"bgen"}),
}


@dataclass(frozen=True)
class ReadSettings:
    """Choices that a genotype file may leave open."""

    vcf_field: str | None = None
    """The one FORMAT field to read. Without it, each cell gives the first that it has of DS, GP and GT."""
    marker_rows: str | None = None
    """Whether a marker table's rows are "samples" or "markers". By default, its names must say."""
    marker_coding: str | None = None
    """A marker table's codes: "012", the default, or "-101"."""
    marker_missing: tuple[str, ...] = ()
    """A marker table's codes for a missing call, beside the usual ones."""
    bgen_sample: str | Path | None = None
    """The `.sample` file of every BGEN. Without it, each has its own beside it, or holds its own IDs."""

    def __post_init__(self) -> None:
        for name, choices in (
            ("vcf_field", VCF_FIELDS),
            ("marker_rows", MARKER_ROWS),
            ("marker_coding", MARKER_CODINGS),
        ):
            if getattr(self, name) not in (None, *choices):
                raise SettingError(f"{flag(name)} must be one of {', '.join(choices)}.")

    def refuse_unused(self, formats: set[str]) -> None:
        """Stop if a setting applies to none of the `formats` that were read."""
        for name, value in vars(self).items():
            kind, readers = _APPLIES_TO[name.partition("_")[0]]
            if value and formats.isdisjoint(readers):
                raise SettingError(f"{flag(name)} applies only to {kind}, and none was given.")


@dataclass(frozen=True)
class Reading:
    """The settings of one read, its threads, and where its decoded rows go."""

    settings: ReadSettings
    threads: int
    folder: Path | None = None
    """For temporary files, in place of $TMPDIR."""
    destination: tuple[IO[bytes], int] | None = None
    """A file and an offset at which decoded rows go, in place of a temporary file."""
    regions: Sequence[str] = ()
    """If these are given, a reader may leave out any variant that lies outside them."""
    in_place: bool = False
    """Whether each variant will be read about once, so that a BGEN is better decoded on demand than into a file."""

    def temporary_file(self) -> IO[bytes]:
        """Open a file with no name, so that nothing is left behind however the process ends."""
        return tempfile.TemporaryFile(dir=self.folder)
