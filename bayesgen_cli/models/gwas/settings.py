"""The choices of a scan. Light to import, since `--help` shows their defaults."""

from dataclasses import dataclass, replace

from bayesgen_cli.base.errors import SettingError, check_ranges, examples, flag
from bayesgen_cli.lmm.settings import DUPLICATES, check_prevalence

CHOICES = {
    "method": ("lmm", "linear", "logistic", "rank"),
    "solver": ("auto", "exact", "iterative"),
    "kinship_scale": ("centred", "standardised"),
    "binary_model": ("auto", "logistic", "linear"),
    "firth": ("never", "auto", "always"),
    "saddlepoint": ("never", "auto", "always"),
    "duplicates": DUPLICATES,
}
UNIT_NAME = "stretches of the genome"
"""What the units are that shards divide a scan into."""
EXACT_UP_TO = 5000
"""Samples, for `solver="auto"`."""
ITERATIVE_VARIANTS = 100_000
MIXED_CARRIERS = 5
"""With fewer, a test follows the tails of the trait and not its own distribution."""
LINEAR_FROM_SHARE = 0.15
"""Of the rarer class, for `binary_model="auto"` in inbred lines."""
MOST_PCS = 200
FEWEST_PERMUTATIONS, MOST_PERMUTATIONS = 19, 100_000


@dataclass(frozen=True)
class Settings:
    """The options of the same names."""

    method: str = "lmm"
    loco: bool = True
    solver: str = "auto"
    kinship_scale: str = "centred"
    kinship_variants: int | None = None
    binary_model: str = "auto"
    min_carriers: int | None = None
    pcs: int | None = None
    firth: str = "auto"
    rank_normal: bool = False
    genomic_control: bool = False
    permutations: int = 0
    seed: int = 1
    saddlepoint: str = "auto"
    duplicates: str = "auto"
    pop_prev: float | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise SettingError(f"{flag(name)} is one of {examples(choices, 5)}, not {getattr(self, name)!r}.")
        optional = {
            "permutations": (FEWEST_PERMUTATIONS, MOST_PERMUTATIONS),
            "min_carriers": (1, 10**9),
            "kinship_variants": (100, 10**9),
        }
        given = {name: ends for name, ends in optional.items() if getattr(self, name) != getattr(Settings, name)}
        check_ranges(self, pcs=(0, MOST_PCS), **given)
        check_prevalence(self.pop_prev)
        if self.pop_prev is not None and not self.needs_kinship:
            raise SettingError("--pop-prev is for h2, which needs a GRM. Give --method lmm, or leave it out.")
        if self.rank_normal and self.method in ("logistic", "rank"):
            raise SettingError(f"--rank-normal does nothing with --method {self.method}. Leave it out.")

    @property
    def fewest_carriers(self) -> int:
        return self.min_carriers or (MIXED_CARRIERS if self.method == "lmm" else 1)

    def for_maf(self, maf: float, n_samples: int) -> "Settings":
        """Lower the default number of carriers to suit a chosen `--maf`, even in inbred lines with missing calls."""
        allowed = max(1, int(0.75 * maf * n_samples))
        return replace(self, min_carriers=self.min_carriers or min(self.fewest_carriers, allowed))

    @property
    def needs_kinship(self) -> bool:
        return self.method == "lmm" or bool(self.pcs)
