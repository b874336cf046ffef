"""The settings of `profile`. This imports little, so that the command can read its defaults."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

MOST_FOR_PAIRS = 5000
_MOST_STARTING, _LARGEST_ALPHA = 250, 100


@dataclass(frozen=True)
class ProfileSettings:
    """The options of `profile`, under the same names."""

    select_variables: bool = False
    alpha: float | None = None
    """The Dirichlet process's concentration, or None to estimate it."""
    start_clusters: int = 50
    similarity: bool = False
    """Whether to list every pair of subjects."""

    def __post_init__(self) -> None:
        if self.alpha is not None and not 0 < self.alpha <= _LARGEST_ALPHA:
            raise SettingError(
                f"--alpha is {self.alpha}. Give a positive number up to {_LARGEST_ALPHA}, or leave it out."
            )
        if not 1 <= self.start_clusters <= _MOST_STARTING:
            raise SettingError(f"--start-clusters is {self.start_clusters}. Give 1 to {_MOST_STARTING}.")
