"""What a user can set about a model. Light enough for commands to read their defaults from."""

import math
from dataclasses import dataclass, fields

from bayesgen_cli.base.errors import SettingError, flag
from bayesgen_cli.lmm.settings import DUPLICATES, check_prevalence
from bayesgen_cli.models.ld.ldak_settings import check_alpha

DEFAULT_PRIOR_H2 = 0.5
DEFAULT_PI = 0.05
DEFAULT_PI_PRIOR = (1.0, 1.0)
DEFAULT_DF = 5.0
DEFAULT_SCALES = (0.0, 0.01, 0.1, 1.0)
SOLVERS = ("auto", "exact", "iterative")


@dataclass(frozen=True)
class Settings:
    """The settings of a polygenic model. None leaves a setting at its default, which may depend on the model."""

    inference: str | None = None
    standardise: bool = False
    """Give every marker the same prior share of variance, whatever its frequency."""
    prior_h2: float | None = None
    pi: float | None = None
    """The share of markers with a large, or any, effect: its value where fixed, else where chains start."""
    pi_prior: tuple[float, ...] | None = None
    """The two counts of pi's Beta prior: markers with an effect, and without."""
    df: float | None = None
    """The degrees of freedom of t-distributed effects."""
    scales: tuple[float, ...] | None = None
    """The relative variances of a mixture's components."""
    alpha: float | None = None
    """The LDAK model's power: an effect's prior variance goes as its genotypes' variance to this."""
    duplicates: str = "auto"
    """What becomes of samples with the same genotypes."""
    pop_prev: float | None = None
    """The prevalence of a binary trait in the population."""
    solver: str = "auto"
    """Whether BLUP and variational BSLMM go through a dense matrix."""

    def __post_init__(self) -> None:
        check_alpha(self.alpha)
        check_prevalence(self.pop_prev)
        if self.duplicates not in DUPLICATES:
            raise SettingError(f"--duplicates is one of {', '.join(DUPLICATES)}, not {self.duplicates!r}.")
        if self.solver not in SOLVERS:
            raise SettingError(f"--solver is one of {', '.join(SOLVERS)}, not {self.solver!r}.")
        if self.alpha is not None and self.standardise:
            raise SettingError("--standardise is --alpha -1. Give one of the two.")
        ranges = {"prior_h2": (0, 1), "pi": (0, 1), "df": (2, 1000)}
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if value is not None and not low < value < high:
                raise SettingError(f"{flag(name)} is {value}. Give a number above {low} and below {high:g}.")
        if self.pi_prior is not None and not (len(self.pi_prior) == 2 and all(0.1 <= n < 1e12 for n in self.pi_prior)):
            raise SettingError("--pi-prior needs two counts of at least 0.1. An example is 1,19.")
        if self.scales is not None:
            positive = [scale for scale in self.scales if scale != 0]
            valid = all(0 < scale < math.inf for scale in positive) and len(set(self.scales)) == len(self.scales)
            if not (valid and 2 <= len(self.scales) <= 16 and max(positive) <= 1e8 * min(positive)):
                raise SettingError(
                    "--scales needs 2 to 16 different numbers, none negative, within a factor of 1e8 but for 0. "
                    "An example is 0,0.01,0.1,1."
                )

    def given(self) -> set[str]:
        """Name the settings that were supplied and that only some priors use, so that the others can refuse them."""
        chosen = {field.name for field in fields(self) if getattr(self, field.name) is not None}
        return chosen - {"inference", "standardise", "alpha", "duplicates", "pop_prev", "solver"}
