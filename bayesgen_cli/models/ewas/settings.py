"""The settings of `refree-ewas`, an epigenome-wide association study that adjusts for the mixture of cell types."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, examples

METHODS = ("robust", "published", "reference")
PUBLISHED_BOOTSTRAPS = 500
"""The default replicates of the published method, which has no formula for its standard errors."""
_MAX_BOOTSTRAPS = 10_000


@dataclass(frozen=True)
class EwasSettings:
    """The options of `refree-ewas`, under the same names."""

    method: str = "robust"
    """How cell mixture is adjusted for.

    "robust" estimates latent factors and adds them as covariates. "published" is the reference-free estimator of
    Houseman et al. (2014). "reference" estimates cell proportions from a panel of purified cell types.
    """
    dim: int | None = None
    """The number of latent factors, or None to choose it by random matrix theory."""
    bootstraps: int | None = None
    """The bootstrap replicates. None gives standard errors by formula, except for `published`."""
    max_probe_missing: float = 0.2
    """A probe is dropped if it is missing in more than this fraction of the analysed samples."""
    seed: int = 1

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SettingError(f"--method is one of {examples(METHODS)}, not {self.method!r}.")
        if self.dim is not None and self.dim < 0:
            raise SettingError("--dim cannot be negative. Give 0 for no adjustment.")
        if self.dim is not None and self.method == "reference":
            raise SettingError("--method reference has no latent dimension. Leave --dim out.")
        if self.bootstraps and not 2 <= self.bootstraps <= _MAX_BOOTSTRAPS:
            raise SettingError(f"--bootstraps is from 2 to {_MAX_BOOTSTRAPS:,}, or 0 for none.")

    @property
    def replicates(self) -> int:
        """The number of bootstrap replicates to run, which may be 0."""
        return PUBLISHED_BOOTSTRAPS * (self.method == "published") if self.bootstraps is None else self.bootstraps

    def check_reference(self, given: bool) -> None:
        """Stop if the method needs a reference panel and none is given."""
        if self.method == "reference" and not given:
            raise SettingError("--method reference needs a panel of cell types. Give one with --reference.")
