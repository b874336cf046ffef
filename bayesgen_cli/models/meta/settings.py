"""The options of a meta-analysis."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

METHODS = {
    "fixed": "inverse-variance weights and fixed effects",
    "random": "random effects, whose variance was estimated by REML",
    "dl": "random effects, whose variance was estimated by DerSimonian and Laird's method",
    "sample-size": "z-scores weighted by the root of the effective sample size",
}
CHECKS = ("units", "signs", "overlap")
MAX_STUDIES = 1000


def check_study_count(count: int) -> None:
    """Stop if there are more than `MAX_STUDIES` studies."""
    if count > MAX_STUDIES:
        raise SettingError(f"the limit is {MAX_STUDIES:,} studies. Combine them in groups, and then the groups.")


@dataclass(frozen=True)
class MetaSettings:
    """How studies are pooled. `method` is a key of `METHODS`, and `skip_checks` holds any of `CHECKS`."""

    method: str = "fixed"
    genomic_control: bool = False
    """Whether each study's chi-squares are first divided by its genomic inflation, if that is over 1."""
    min_studies: int = 1
    """A variant in fewer studies than this is left out."""
    wald: bool = False
    """With `random`, this takes the variance between studies as known."""
    skip_checks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SettingError(f"--method is one of {', '.join(METHODS)}, not {self.method!r}.")
        if self.wald and self.method != "random":
            raise SettingError("--wald is only for --method random. Leave it out.")
        if unknown := set(self.skip_checks) - set(CHECKS):
            raise SettingError(f"--skip-checks takes {', '.join(CHECKS)}, not {min(unknown)!r}.")

    @property
    def required_studies(self) -> int:
        """Return how many studies a variant needs. One study says nothing of the variance between studies."""
        return max(self.min_studies, 2 if self.method == "random" and not self.wald else 1)

    @property
    def by_size(self) -> bool:
        """Tell whether z scores are pooled by sample size, with no effect sizes."""
        return self.method == "sample-size"
