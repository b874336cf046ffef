"""What the user may choose in each analysis of growth."""

import math
from dataclasses import dataclass
from itertools import pairwise

from bayesgen_cli.base.errors import SettingError, check_ranges, flag

Numbers = tuple[float, ...]
POOLING = ("fixed", "random", "dl")
BANDS = (0, 0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 7, 9, 11, 13, 15, 18, 21)
"""The default edges of age bands, in years."""
MAX_EDF = 20


def _check_rising(
    settings: object, name: str, min_count: int, max_count: int, low: float = 0, high: float = 120
) -> None:
    """Stop unless a setting is None, or is `min_count` to `max_count` rising numbers within `low` and `high`."""
    values = getattr(settings, name)
    if values is None:
        return
    rising = all(first < second for first, second in pairwise(values))
    if not (min_count <= len(values) <= max_count and rising and low <= values[0] and values[-1] <= high):
        count = f"{min_count}" if min_count == max_count else f"{min_count} to {max_count:,}"
        raise SettingError(f"{flag(name)} takes {count} rising numbers, between {low:g} and {high:g}.")


@dataclass(frozen=True)
class BandSettings:
    """The options of `growth by-age`. `pooling` is one of `POOLING`."""

    bands: Numbers | None = None
    """The edges of the bands, in years."""
    pooling: str = "fixed"

    def __post_init__(self) -> None:
        _check_rising(self, "bands", 2, 101)


@dataclass(frozen=True)
class LmsSettings:
    """The options of `growth lms`. Splines are in age to the power `age_power`, which spreads out infancy."""

    centiles: Numbers = (3, 10, 25, 50, 75, 90, 97)
    ages: Numbers | None = None
    """The ages, in years, at which the curves are reported, or None for a grid."""
    age_power: float = 1 / 3
    edf: Numbers | None = None
    """The effective degrees of freedom of L, M and S, or None to choose them by marginal likelihood."""
    bootstraps: int = 0

    def __post_init__(self) -> None:
        _check_rising(self, "centiles", 1, 99, 0.001, 99.999)
        _check_rising(self, "ages", 1, 10_000)
        check_ranges(self, age_power=(0.1, 2))
        if self.bootstraps:
            check_ranges(self, bootstraps=(20, 100_000))
        if self.edf is not None and not (len(self.edf) == 3 and all(2 <= value <= MAX_EDF for value in self.edf)):
            raise SettingError(f"--edf takes three numbers, for L, M and S, each from 2 to {MAX_EDF}.")


@dataclass(frozen=True)
class MixedSettings:
    """The options of `growth mixed`. Windows are ranges of age in years."""

    peak_window: Numbers = (0.038, 1.5)
    rebound_window: Numbers = (1.5, 13)
    window: Numbers | None = None
    """A single window, in place of those of the adiposity peak and rebound."""
    degree: int | None = None
    """The polynomial's degree: by default 4, or 3 in a single `window`."""
    centre: float | None = None
    """The age at which the polynomial's time is 0, or None for the middle of the observed ages."""

    def __post_init__(self) -> None:
        for name in ("peak_window", "rebound_window", "window"):
            _check_rising(self, name, 2, 2)
        if self.degree is not None:
            check_ranges(self, degree=(1, 4))
        if self.centre is not None:
            if self.window is None:
                raise SettingError("--centre is for a single --window. Give that too, or leave it out.")
            check_ranges(self, centre=(0, math.ceil(self.window[1])))
