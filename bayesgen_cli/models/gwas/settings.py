"""The settings of a scan. This module imports no numerical code, since `--help` shows their defaults."""

from dataclasses import dataclass, replace

from bayesgen_cli.base.errors import SettingError, check_ranges, examples, flag
from bayesgen_cli.lmm.settings import DUPLICATES, check_prevalence

CHOICES = {
    "method": ("lmm", "linear", "logistic", "rank"),
    "solver": ("auto", "exact", "iterative", "variational"),
    "kinship_scale": ("centred", "standardised"),
    "binary_model": ("auto", "logistic", "linear"),
    "firth": ("never", "auto", "always"),
    "saddlepoint": ("never", "auto", "always"),
    "duplicates": DUPLICATES,
}
UNIT_NAME = "stretches of the genome"
"""What the units are that shards divide a scan into."""
TEST_SETTINGS = ("min_carriers", "firth", "genomic_control", "permutations", "seed")
"""These settings are the test step's own. A saved null model fixes all the others."""
EXACT_UP_TO = 5000
"""Up to this many samples, `solver="auto"` chooses the exact solver."""
ITERATIVE_VARIANTS = 100_000
"""By default the iterative solver's GRM has at most this many variants."""
VARIATIONAL_VARIANTS = 750_000
"""By default the whole-genome regression has at most this many variants, which is about a biobank's array."""
MIXED_CARRIERS = 5
"""The carriers that a mixed model needs by default. With fewer, a statistic follows the tails of the trait itself."""
LINEAR_FROM_SHARE = 0.15
"""In inbred lines, `binary_model="auto"` is linear if the rarer class has at least this share of the samples."""
MAX_PCS = 200
MIN_PERMUTATIONS = 19
"""With fewer, no permutation p-value can reach 0.05."""
MAX_PERMUTATIONS = 100_000


@dataclass(frozen=True)
class Settings:
    """The settings of a scan. Each field is the `gwas` option of the same name, which `--help` describes."""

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
            "permutations": (MIN_PERMUTATIONS, MAX_PERMUTATIONS),
            "min_carriers": (1, 10**9),
            "kinship_variants": (100, 10**9),
        }
        given = {name: ends for name, ends in optional.items() if getattr(self, name) != getattr(Settings, name)}
        check_ranges(self, pcs=(0, MAX_PCS), **given)
        check_prevalence(self.pop_prev)
        if self.pop_prev is not None and not self.needs_kinship:
            raise SettingError("--pop-prev is for h2, which needs a GRM. Give --method lmm, or leave it out.")
        if self.rank_normal and self.method in ("logistic", "rank"):
            raise SettingError(f"--rank-normal does nothing with --method {self.method}. Leave it out.")

    @property
    def carriers_needed(self) -> int:
        """How many samples must carry a variant's minor allele for it to be tested."""
        return self.min_carriers or (MIXED_CARRIERS if self.method == "lmm" else 1)

    def for_maf(self, maf: float, n_samples: int) -> "Settings":
        """Lower the default number of carriers to suit a chosen `--maf`, even in inbred lines with missing calls."""
        allowed = max(1, int(0.75 * maf * n_samples))
        return replace(self, min_carriers=self.min_carriers or min(self.carriers_needed, allowed))

    @property
    def needs_kinship(self) -> bool:
        """Whether the scan needs a GRM, for a mixed model or for PCs."""
        return self.method == "lmm" or bool(self.pcs)
