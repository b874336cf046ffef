"""What a user may say about a file of summary statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.sumstats_filters import QualityFilters


@dataclass(frozen=True)
class SumStatsSettings:
    columns: Mapping[str, str] = field(default_factory=dict)
    """By role, a column's name or number, or "none" to ignore the column that has the role."""
    n: float | None = None
    """These three replace the file's own sizes."""
    n_cases: float | None = None
    n_controls: float | None = None
    study: str | None = None
    """Which trait, gene or population to take from a file of several."""
    a1_inc: bool = False
    """The effect allele is always the one that raises the trait."""
    filters: QualityFilters = field(default_factory=QualityFilters)
    need_n: bool = True
    keep_p: bool = False
    """Keep the file's p-values, as `neg_log10_p`."""
    keep_low_confidence: bool = False
    """Keep the rows that the file flags as of low confidence, and the flag as `low_confidence`."""

    def __post_init__(self) -> None:
        if (self.n_cases is None) != (self.n_controls is None):
            raise SettingError("--n-cases and --n-controls go together. Give both, or --n alone.")
        if self.n is not None and self.n_cases is not None:
            raise SettingError("--n and --n-cases both set the sample size. Give --n, or the cases and controls.")
