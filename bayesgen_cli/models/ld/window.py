"""How far from a variant its LD is worked out. Light enough for commands to import."""

import math
from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

DEFAULT_CM = 1.0
"""This is the usual window of LD score regression."""
DEFAULT_KB = 1000.0
"""In humans, a megabase is about a centimorgan."""
DEFAULT_LARGEST_BLOCK = 4000
"""The time to decompose a block grows with the cube of its variants."""


@dataclass(frozen=True)
class Window:
    """A distance on either side of a variant, ends included.

    If none is given, it is `DEFAULT_CM` where there is a genetic map, and otherwise `DEFAULT_KB`.
    """

    kb: float | None = None
    cm: float | None = None
    variants: int | None = None

    def __post_init__(self) -> None:
        given = {f"--window-{name}": size for name, size in vars(self).items() if size is not None}
        if len(given) > 1:
            raise SettingError(f"{' and '.join(given)} each set the window. Give one.")
        for option, size in given.items():
            if not 0 < size < math.inf:
                raise SettingError(f"{option} must be above 0, not {size:g}.")

    def __str__(self) -> str:
        units = {"kb": self.kb, "cM": self.cm, "variants": self.variants}
        return next((f"{size:,g} {unit}" for unit, size in units.items() if size), "the default distance")
