"""What a user may say about a file of summary statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.sumstats_filters import QualityFilters


@dataclass(frozen=True)
class SumStatsSettings:
    """How to read a file of summary statistics, and which of its rows to keep."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """This maps a role to a column's name or number, or to "none" to ignore the column that has the role."""
    n: float | None = None
    """These three replace the file's own sizes."""
    n_cases: float | None = None
    n_controls: float | None = None
    study: str | None = None
    """This trait, gene or population is taken from a file of several."""
    a1_inc: bool = False
    """The effect allele is always the one that raises the trait."""
    filters: QualityFilters = field(default_factory=QualityFilters)
    need_n: bool = True
    """If this is set, a sample size is required, and is adjusted for a share of cases that varies."""
    keep_p: bool = False
    """Keep the file's p-values, as `neg_log10_p`."""
    keep_low_confidence: bool = False
    """Keep the rows that the file flags as of low confidence, and the flag as `low_confidence`."""

    def __post_init__(self) -> None:
        if (self.n_cases is None) != (self.n_controls is None):
            raise SettingError("--n-cases and --n-controls go together. Give both, or --n alone.")
        if self.n is not None and self.n_cases is not None:
            raise SettingError("--n and --n-cases both set the sample size. Give --n, or the cases and controls.")
