"""What a user can set about HDL. Light enough for commands to read their defaults from."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

LD_SAMPLES = ("auto", "same", "other")
DEFAULT_MIN_EIGENVALUE = 0.1
"""Smaller eigenvalues are left out, since they are the most sensitive to any mismatch of LD."""


@dataclass(frozen=True)
class HdlSettings:
    """The options that HDL and HDL-L share."""

    ld_sample: str = "auto"
    """This is "same" for in-sample LD, "other" for an external panel, or "auto" to let the likelihood choose."""
    min_eigenvalue: float = DEFAULT_MIN_EIGENVALUE
    common_only: bool = True
    """If this is set, h2 is that of the variants with MAF above 5%, as in LD score regression."""

    def __post_init__(self) -> None:
        if self.ld_sample not in LD_SAMPLES:
            raise SettingError(f"--ld-sample is {self.ld_sample!r}. Choose from {', '.join(LD_SAMPLES)}.")
        if not 0.001 <= self.min_eigenvalue <= 1:
            raise SettingError(f"--min-eigenvalue is {self.min_eigenvalue}. Give a number from 0.001 to 1.")
