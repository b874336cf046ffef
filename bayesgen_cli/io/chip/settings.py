"""The settings for counting reads. This imports little, so that the command can read its defaults quickly."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, flag


@dataclass(frozen=True)
class CountingSettings:
    """The options for counting reads. `shift` is the bases from a single read's start to its fragment's centre."""

    bin_size: int = 200
    """The width of a bin in bases, or 0 to take each region whole."""
    shift: int = 100
    min_mapq: int = 10
    keep_duplicates: bool = False

    def __post_init__(self) -> None:
        for name, maximum in (("bin_size", 10_000_000), ("shift", 5000), ("min_mapq", 255)):
            if not 0 <= getattr(self, name) <= maximum:
                raise SettingError(f"{flag(name)} is {getattr(self, name)}. Give 0 to {maximum:,}.")
