"""Fine-mapping under a Laplace prior (Walters et al. 2021), and the estimation of its rate from a study's top hits.

Effects are in units of se throughout, so the prior's density is (a / 2) exp(-a |b|), where a is the rate times se.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy.special import erfcx, log_ndtr, ndtr, ndtri_exp

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.models.finemap.method import FinemapJob
from bayesgen_cli.models.finemap.regions import lead_variants, z_threshold
from bayesgen_cli.models.finemap.single import TAILS, OneVariant
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_kernels.arrays import Floats

MIN_HITS = 10
"""With fewer top hits, the rate is not estimated unless the user asks for that."""
_ROOT_2 = math.sqrt(2)
_PHI_IS_ONE = 25.0
"""Above this x, Phi(x) is 1 in double precision, and erfcx would soon overflow."""
_FAR_TAIL = 100.0
"""This many SDs into a normal's tail, its moments come from asymptotic series."""
_SEARCH_RADIUS = 7.0
"""The rate is looked for within this many natural logs of a rough estimate."""


def _log_mass(x: Floats) -> Floats:
    """Compute log(2 Phi(x)) + x² / 2 without overflow, where Phi is the standard normal CDF.

    Up to a constant, this is the log posterior mass on one side of 0, with x = z - a or x = -z - a.
    """
    return np.log(erfcx(np.minimum(x, _PHI_IS_ONE) / -_ROOT_2)) + (np.maximum(x, _PHI_IS_ONE) ** 2 - _PHI_IS_ONE**2) / 2


def laplace_log_bf(z: Floats, a: Floats) -> Floats:
    """Return the natural log of each variant's Bayes factor, where `a` is the rate times its standard error.

    BF = a sqrt(pi / 2) (Phi(z - a) exp((z - a)² / 2) + Phi(-z - a) exp((z + a)² / 2)).
    """
    shrunk_z = np.abs(z) - a
    erfcx_sum = erfcx(np.minimum(shrunk_z, _PHI_IS_ONE) / -_ROOT_2) + erfcx((np.abs(z) + a) / _ROOT_2)
    return (
        np.log(erfcx_sum * a * math.sqrt(math.pi / 8)) + (np.maximum(shrunk_z, _PHI_IS_ONE) ** 2 - _PHI_IS_ONE**2) / 2
    )


def _truncated_moments(x: Floats, log_mass: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance of N(x, 1) truncated to above 0. Far out, a series avoids cancellation."""
    hazard = math.sqrt(2 / math.pi) * np.exp(-log_mass)  # This is phi(x) / Phi(x), the inverse Mills ratio.
    in_far_tail = x < -_FAR_TAIL
    t = 1 / np.maximum(-x, _FAR_TAIL)
    t2 = t * t
    mean = np.where(in_far_tail, t * (1 - t2 * (2 - 10 * t2)), x + hazard)
    return mean, np.where(in_far_tail, t2 * (1 - t2 * (6 - 50 * t2)), 1 - hazard * mean)


def _truncated_quantile(x: Floats, log_probability: Floats) -> Floats:
    """Return the value that N(x, 1), truncated to above 0, exceeds with probability exp(`log_probability`)."""
    return np.where(
        x < -(_FAR_TAIL**2), log_probability / np.minimum(x, -1), x - ndtri_exp(log_probability + log_ndtr(x))
    )


def laplace_posterior(z: Floats, a: Floats) -> Floats:
    """Return rows of the posterior mean, SD and 95% limits of each effect, in units of se.

    The posterior is N(z - a, 1) on the positive side, and the mirror of N(-z - a, 1) on the negative side.
    """
    centres = np.array([z - a, -z - a])
    log_masses = _log_mass(centres)
    log_weights = log_masses - np.logaddexp(*log_masses)
    weights = np.exp(log_weights)
    means, variances = _truncated_moments(centres, log_masses)
    variance = (weights * variances).sum(axis=0) + weights.prod(axis=0) * means.sum(axis=0) ** 2
    limits = []
    for level in TAILS:
        negative = weights[1] > level
        log_probability = np.where(negative, math.log(level) - log_weights[1], math.log1p(-level) - log_weights[0])
        magnitude = _truncated_quantile(np.where(negative, centres[1], centres[0]), np.minimum(log_probability, 0))
        limits.append(np.where(negative, -1, 1) * np.maximum(magnitude, 0))
    return np.array([weights[0] * means[0] - weights[1] * means[1], np.sqrt(variance), *limits])


def log_selection_probability(a: Floats, threshold: float) -> Floats:
    """Return the log of the prior probability that a variant's |z| passes `threshold`.

    With t the threshold, it is 2 Phi(-t) + exp(a² / 2) (exp(-a t) Phi(t - a) - exp(a t) Phi(-t - a)).
    """
    same_sign, opposite_sign = _log_mass(threshold - a), _log_mass(-threshold - a)
    log_excess = same_sign + np.log1p(-np.exp(opposite_sign - same_sign)) - threshold**2 / 2 - math.log(2)
    return np.logaddexp(math.log(2 * ndtr(-threshold)), log_excess)


def _maximise(log_likelihood: Callable[[float], float], initial_rate: float) -> tuple[float, float] | None:
    """Maximise over the rate by ever finer grids.

    Return it and the standard error of its log, or None if the likelihood has no clear maximum.
    """
    log_rate, radius = math.log(initial_rate), _SEARCH_RADIUS
    while radius > 1e-6:
        grid = log_rate + np.linspace(-radius, radius, 21)
        best = int(np.argmax([log_likelihood(math.exp(x)) for x in grid]))
        if radius == _SEARCH_RADIUS and best in (0, grid.size - 1):
            return None
        log_rate, radius = grid[best], radius / 10
    left, middle, right = (log_likelihood(math.exp(log_rate + step)) for step in (-0.01, 0, 0.01))
    information = (2 * middle - left - right) / 0.01**2
    # A standard error of 2 or more on the log scale counts as no clear maximum.
    return (math.exp(log_rate), information**-0.5) if information > 0.25 else None


def estimate_rate(z: Floats, se: Floats, threshold: float, undiscovered: int | None) -> tuple[float, float] | None:
    """Estimate the Laplace rate from independent top hits. Return it and the standard error of its log, or None.

    The likelihood is conditional on each hit having passed `threshold`, which corrects for the winner's curse. Given
    `undiscovered`, it instead supposes that many more effects, each smaller than the smallest hit.
    """
    sizes = np.abs(z) * se

    def given_selection(rate: float) -> float:
        return float(np.sum(laplace_log_bf(z, rate * se) - log_selection_probability(rate * se, threshold)))

    def with_undiscovered(rate: float) -> float:
        log_p_smaller = math.log(-math.expm1(-rate * sizes.min()))
        return sizes.size * math.log(rate) - rate * sizes.sum() + (undiscovered or 0) * log_p_smaller

    return _maximise(given_selection if undiscovered is None else with_undiscovered, 1 / sizes.mean())


@dataclass(frozen=True)
class Laplace(OneVariant):
    """Single-variant fine-mapping under a Laplace prior on the causal effect."""

    top_hits: SumStats | None = field(default=None, repr=False)
    """The rate is estimated from these, or else from the study itself."""
    undiscovered: int | None = None
    estimate: tuple[float, float, int] | None = None
    """`prepare` sets this to the rate, the standard error of its log, and the number of hits."""
    name = "laplace"

    def rate(self, prior_sd: float) -> float:
        """Return the estimated rate, or else the one that gives the prior this SD."""
        return self.estimate[0] if self.estimate else _ROOT_2 / prior_sd

    def prepare(self, study: FinemapStudy, job: FinemapJob) -> "Laplace":
        """Estimate the rate from the top hits, unless a prior SD was given or the hits are too few."""
        estimate_requested = self.top_hits is not None or self.undiscovered is not None
        if job.settings.prior_sd is not None:
            if estimate_requested:
                raise SettingError("--prior-sd fixes the rate, so --top-hits and --undiscovered have no use. Give one.")
            return self
        table, source = (
            (self.top_hits.table, self.top_hits.source) if self.top_hits else (study.unfiltered, study.source)
        )
        hits = lead_variants(table.drop_nulls("se"), job.settings)
        estimate = None
        if hits.height >= (2 if estimate_requested else MIN_HITS):
            threshold = z_threshold(job.settings.p_threshold)
            estimate = estimate_rate(hits["z"].to_numpy(), hits["se"].to_numpy(), threshold, self.undiscovered)
        count = f"{hits.height:,} independent hit{'s' * (hits.height != 1)}"
        if estimate:
            log.info(f"The Laplace rate is {estimate[0]:.4g}, from {count}.")
            return replace(self, estimate=(*estimate, hits.height))
        problem = f"{source}: {count} with standard errors cannot give the Laplace rate"
        if estimate_requested:
            raise InputError(f"{problem}. Give more hits, the --p-threshold that chose them, or --prior-sd.")
        log.info(f"{problem}, so the prior has the default SD. --top-hits or --prior-sd would set it.")
        return self

    def log_bf(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        return laplace_log_bf(z, self.rate(prior_sd) * se)

    def posterior(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        return laplace_posterior(z, self.rate(prior_sd) * se)

    def tables(self, job: FinemapJob) -> Mapping[str, pl.DataFrame]:
        """Report the rate and the prior SD, with intervals if they were estimated."""
        rate = self.rate(job.prior_sd)
        error = self.estimate[1] if self.estimate else math.nan
        rows = [
            (name, value, value * error, value * math.exp(-Z_95 * error), value * math.exp(Z_95 * error), None, None)
            for name, value in (("prior_sd", _ROOT_2 / rate), ("laplace_rate", rate))
        ]
        return {"summary": pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row").fill_nan(None)}

    def describe(self, job: FinemapJob) -> Methods:
        """Write the methods paragraph for the Laplace prior."""
        origin = ""
        if self.estimate:
            origin = f", estimated by maximum likelihood from {self.estimate[2]:,} top hits, "
            origin += (
                "given their selection" if self.undiscovered is None else f"with {self.undiscovered:,} undiscovered"
            )
        return Methods(
            f"Bayes factors had a Laplace prior on the effect, with rate {self.rate(job.prior_sd):.4g}{origin}. "
            "One causal variant was assumed in each locus.",
            ("walters2021",),
        )
