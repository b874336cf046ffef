"""How reads become counts. Light enough for the command to read its defaults from."""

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
        for name, most in (("bin_size", 10_000_000), ("shift", 5000), ("min_mapq", 255)):
            if not 0 <= getattr(self, name) <= most:
                raise SettingError(f"{flag(name)} is {getattr(self, name)}. Give 0 to {most:,}.")
