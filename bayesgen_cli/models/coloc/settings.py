"""The options of colocalisation. Light enough for the command to read its defaults from."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.finemap.settings import require_between

P12_OF_METHOD = {"abf": 1e-5, "susie": 5e-6}
"""These are the defaults of the coloc package's `coloc.abf` and `coloc.susie`."""
TRAIT_TYPES = ("auto", "quantitative", "binary")


@dataclass(frozen=True)
class ColocSettings:
    """The prior probabilities that a variant is causal, and how much is written."""

    p1: float = 1e-4
    p2: float = 1e-4
    """These are the prior probabilities that a variant is causal for the first trait only, and for the second only."""
    p12: float = P12_OF_METHOD["abf"]
    """This is the prior probability that it is causal for both."""
    min_h4: float = 0.1
    """The table `variants` has the comparisons whose H4 reaches this, and those of each locus's likeliest gene."""

    def __post_init__(self) -> None:
        for name in ("p1", "p2", "p12"):
            require_between(name, getattr(self, name), 0, 1)
        if not 0 <= self.min_h4 <= 1:
            raise SettingError(f"--min-h4 is {self.min_h4:g}. Give a number from 0 to 1.")


@dataclass(frozen=True)
class TraitScale:
    """What the user says of the scale of one study's effects."""

    trait_type: str = "auto"
    """This is one of `TRAIT_TYPES`. The effects of a `binary` trait are log odds ratios."""
    sd_y: float | None = None
    """This is the SD of a quantitative trait."""

    def __post_init__(self) -> None:
        if self.trait_type not in TRAIT_TYPES:
            raise SettingError(f"--trait-type is {self.trait_type!r}. Give one of {', '.join(TRAIT_TYPES)}.")
        require_between("sd_y", self.sd_y, 1e-100, 1e100)
        if self.sd_y is not None and self.trait_type == "binary":
            raise SettingError("--sd-y does not apply to a binary trait. Give NA for that study, as in --sd-y NA,1.")
