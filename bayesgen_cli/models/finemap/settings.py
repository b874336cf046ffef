"""What all fine-mapping methods share. Light enough for commands to read their defaults from."""

import math
from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, flag

MAX_LD_VARIANTS = 15_000
"""A locus whose LD is needed has at most this many variants, whose matrix takes 1.8 GB."""
SD_PER_TRAIT_SD = 0.15
"""For a quantitative trait, the default prior SD of a causal effect is this many trait SDs, as in coloc."""
SD_OF_LOG_ODDS = 0.2
"""This is the default prior SD of a causal log odds ratio, as in coloc."""
MAX_SD_OF_LINEAR_FIT = 1.2
"""The errors of a linear fit to cases and controls imply a trait SD of 0.5 or less, and log odds ratios 2 or more."""
ASSUMED_PANEL_SIZE = 500
"""An external panel of unknown size is taken to be as large as one continental group of 1000 Genomes."""
DEFAULT_EFFECTS = 10
"""SuSiE starts with this many effects, which is susieR's default."""
MAX_GROWN_EFFECTS = 80
"""Their number doubles while all are used, up to this. More are likelier to come from wrong LD than from signals."""
DEFAULT_PURITY = 0.5
"""A credible set is reported if every |r| within it reaches this, as in susieR."""
DEFAULT_DF = 3.0
"""This is the fewest whole degrees of freedom at which the t prior has an SD."""


@dataclass(frozen=True)
class FinemapSettings:
    """The options that all fine-mapping methods share."""

    prior_sd: float | None = None
    """This is the prior SD of a causal variant's effect per allele, on the trait's scale."""
    coverage: float = 0.95
    """This is the probability of a credible set, or the level of the normal-gamma methods' intervals."""
    p_threshold: float = 5e-8
    flank_kb: float = 500.0
    """A locus reaches this far to each side of every variant with p under `p_threshold`."""
    max_outliers: float | None = None
    """A locus fails if a larger share of its z contradict the LD. None means `MAX_OUTLIER_SHARE`."""
    all_variants: bool = False
    """This adds a table of Bayes factors for every variant of the study."""

    def __post_init__(self) -> None:
        limits = {"prior_sd": (1e-100, 1e100), "coverage": (0, 1), "p_threshold": (0, 1), "flank_kb": (0, 1e7)}
        for name, (lowest, highest) in limits.items():
            require_between(name, getattr(self, name), lowest, highest)


def require_between(name: str, value: float | None, lowest: float, highest: float = math.inf) -> None:
    """Stop if the option `name` is given, and is not strictly between the limits."""
    if value is not None and not lowest < value < highest:
        raise SettingError(f"{flag(name)} is {value:g}. Give a number above {lowest:g} and below {highest:g}.")
