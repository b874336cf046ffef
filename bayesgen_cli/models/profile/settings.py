"""The settings of `profile`. This imports little, so that the command can read its defaults."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

MAX_SUBJECTS_FOR_PAIRS = 5000
"""The table of all pairs of subjects is written for at most this many."""
_MAX_START_CLUSTERS = 250
_MAX_ALPHA = 100


@dataclass(frozen=True)
class ProfileSettings:
    """The options of `profile`, under the same names."""

    select_variables: bool = False
    """Whether a cluster may keep the overall level frequencies for some covariates."""
    alpha: float | None = None
    """The Dirichlet process's concentration, or None to estimate it."""
    start_clusters: int = 50
    """The number of random clusters from which each chain starts."""
    similarity: bool = False
    """Whether to list every pair of subjects."""

    def __post_init__(self) -> None:
        if self.alpha is not None and not 0 < self.alpha <= _MAX_ALPHA:
            raise SettingError(f"--alpha is {self.alpha}. Give a positive number up to {_MAX_ALPHA}, or leave it out.")
        if not 1 <= self.start_clusters <= _MAX_START_CLUSTERS:
            raise SettingError(f"--start-clusters is {self.start_clusters}. Give 1 to {_MAX_START_CLUSTERS}.")
