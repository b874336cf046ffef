"""Heritability of a disease on the scale of its liability.

A study's `case_share` is its share of cases, if known. `n_is_effective` says that its N is 4 / (1 / cases + 1 /
controls), and `implied_trait_sd` is the median of se sqrt(2 f (1 - f) N).
"""

from dataclasses import dataclass
from statistics import NormalDist

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.sumstats import SumStats

_CASE_SHARE_TOLERANCE = 1.05
"""Shares of cases whose P(1 - P) are within this factor give much the same heritability."""
# The standard errors of log odds ratios give the effective sample size to within about this factor.
_PRECISION_OF_IMPLIED_SIZE = 1.3


def liability_factor(population: float, sample: float) -> float:
    """Return what multiplies an observed-scale h2: K²(1 - K)² / (φ² P(1 - P)), as in Lee et al. (2011).

    K is the prevalence in the population, P the share of cases in the sample, and φ the normal density at the
    threshold of liability.
    """
    normal = NormalDist()
    density = normal.pdf(normal.inv_cdf(population))
    return (population * (1 - population) / density) ** 2 / (sample * (1 - sample))


def _check_against_standard_errors(stats: SumStats, sample: float) -> None:
    """Stop if `sample`, the share of cases, treats an effective N as a total, or a total N as an effective one.

    The standard errors of log odds ratios imply a trait SD of 1 / sqrt(P(1 - P)) with a total N, and 2 with an
    effective one. Those of a linear model imply 1 or less, and tell nothing here.
    """
    if stats.implied_trait_sd is None:
        return
    # Each is the ratio of the effective sample size to N.
    implied_ratio = 4 / stats.implied_trait_sd**2
    stated_ratio = 4 * sample * (1 - sample)
    margin = _PRECISION_OF_IMPLIED_SIZE
    if 1 / margin < implied_ratio < margin and stated_ratio < implied_ratio / margin**2:
        raise SettingError(
            f"{stats.source}: by the standard errors, N is an effective size, so --samp-prev {sample:g} would give "
            "too high an h2. Give --samp-prev 0.5, or the total with --n-cases and --n-controls."
        )
    if sample == 0.5 and implied_ratio < 1 / margin**2:
        raise SettingError(
            f"{stats.source}: by the standard errors, the effective sample size is only {implied_ratio:.2g} of N, so "
            "--samp-prev 0.5 would give too low an h2. Give the true share of cases, or --n-cases and --n-controls."
        )


@dataclass(frozen=True)
class Prevalence:
    """What is needed to convert a disease's h2 from the observed scale to the liability scale."""

    population: float | None = None
    """This is the prevalence in the population, or None for a quantitative trait."""
    sample: float | None = None
    """The share of cases in the study. It is needed only where the summary statistics do not say what their N is."""

    def factor(self, stats: SumStats) -> float | None:
        """Return what multiplies an observed-scale h2. A covariance takes the square root of each trait's."""
        if self.population is None:
            if self.sample is not None:
                raise SettingError("--samp-prev needs --pop-prev, the prevalence in the population.")
            return None
        if not all(0 < share < 1 for share in (self.population, self.sample) if share is not None):
            raise SettingError("--pop-prev and --samp-prev must be between 0 and 1: give 0.01 for 1%.")
        return liability_factor(self.population, self._case_share(stats))

    def _case_share(self, stats: SumStats) -> float:
        """Return the share of cases that fits the study's kind of N, and check the given one against it."""
        given, in_study = self.sample, stats.case_share
        if stats.n_is_effective:
            # The share of cases is already in an effective size, and must not be allowed for twice.
            return 0.5
        if given is None:
            if in_study is None:
                raise SettingError(
                    f"{stats.source} does not give the share of cases, which --pop-prev needs. "
                    "Give --samp-prev: 0.5 if N is an effective sample size."
                )
            return in_study
        if in_study is None:
            _check_against_standard_errors(stats, given)
        elif not 1 / _CASE_SHARE_TOLERANCE < given * (1 - given) / (in_study * (1 - in_study)) < _CASE_SHARE_TOLERANCE:
            raise SettingError(
                f"{stats.source}: its N goes with a share of cases of {in_study:.3g}, so --samp-prev {given:g} would "
                "give a wrong h2. Leave --samp-prev out, or correct the sizes with --n-cases and --n-controls."
            )
        return given


QUANTITATIVE = Prevalence()
"""The default, for a trait that has no liability scale."""
