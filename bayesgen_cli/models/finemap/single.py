"""Methods that take one variant at a time, and suppose that one variant of the locus is causal."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.method import CredibleSet, FinemapJob, LocusFit, Method
from bayesgen_cli.models.finemap.regions import z_threshold
from bayesgen_cli.models.finemap.sets import log_prior, smallest_set, softmax
from bayesgen_kernels.arrays import Floats

EFFECT_COLUMNS = ("beta", "sd", "lower", "upper")
TAILS = (0.025, 0.975)
"""A 95% posterior interval runs between these quantiles."""
_MIN_UNEXPLAINED = 0.1
"""In the test for a second signal, 1 - r² with the lead counts as at least this, since a close proxy's conditional z
would be mostly LD error.
"""


def in_chunks(work: Callable[[Floats, Floats], Floats], z: Floats, se: Floats, size: int) -> Floats:
    """Apply `work` to `size` variants at a time, which keeps temporary arrays in the cache.

    The variants are the result's last axis.
    """
    return np.concatenate([work(z[k : k + size], se[k : k + size]) for k in range(0, z.size, size)], axis=-1)


class OneVariant(Method):
    """A method that supposes one causal variant, whose probability is in proportion to prior times Bayes factor."""

    chunk_size = 1 << 14

    @abstractmethod
    def log_bf(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        """Return the natural log of each variant's Bayes factor for association against the null."""

    @abstractmethod
    def posterior(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        """Return rows of `EFFECT_COLUMNS` in units of `se`, for each variant if it is the causal one."""

    def log10_bfs(self, z: Floats, se: Floats, job: FinemapJob) -> Floats:
        """Return each variant's log10 Bayes factor, under the job's prior SD."""
        return in_chunks(lambda z, se: self.log_bf(z, se, job.prior_sd) / np.log(10), z, se, self.chunk_size)

    def fit(self, locus: Locus, job: FinemapJob) -> LocusFit:
        """Give each variant its PIP and its effect if it is causal, and give the locus one credible set."""
        log10_bf = self.log10_bfs(locus.z, locus.se, job)
        effects = in_chunks(lambda z, se: self.posterior(z, se, job.prior_sd) * se, locus.z, locus.se, self.chunk_size)
        pip, locus_log_bf = softmax(log10_bf * np.log(10) + log_prior(locus))
        members = smallest_set(pip, job.settings.coverage)
        warnings = _second_signal(locus, int(members[0]), job)
        if locus_log_bf < 0:
            warnings += ("the data favour no causal variant, but pip and the credible set assume that there is one.",)
        return LocusFit(
            dict(zip(EFFECT_COLUMNS, effects, strict=True)) | {"log10_bf": log10_bf, "pip": pip},
            [CredibleSet(members, pip[members], float(locus_log_bf / np.log(10)))],
            warnings=warnings,
        )


def _second_signal(locus: Locus, lead: int, job: FinemapJob) -> tuple[str, ...]:
    """Warn if any variant is still significant once its z is conditioned on that of the `lead`."""
    if locus.r is None:
        return ()
    r, z = locus.r[lead], locus.z
    conditional_variance = np.maximum(1 - r**2, _MIN_UNEXPLAINED) * (1 + z[lead] ** 2 / (locus.panel_size or np.inf))
    conditional_z = np.abs(z - r * z[lead]) / np.sqrt(conditional_variance)
    if conditional_z.max() < z_threshold(job.settings.p_threshold):
        return ()
    names = locus.variants["variant"]
    return (
        f"{names[int(conditional_z.argmax())]} is still significant given {names[lead]}, so there may be several "
        f"causal variants, and this method supposes one. Use --method susie.",
    )


def prior_summary(job: FinemapJob) -> dict[str, pl.DataFrame]:
    """Make the table `summary` of a method whose prior has only an SD."""
    return {"summary": pl.DataFrame({"parameter": ["prior_sd"], "estimate": [job.prior_sd]})}


def normal_log_bf(z: Floats, variance: Floats) -> Floats:
    """Return Wakefield's (2009) log Bayes factor, (z² W / (1 + W) - log(1 + W)) / 2.

    W is `variance`, the prior's variance in units of se².
    """
    return (z * z * (variance / (1 + variance)) - np.log1p(variance)) / 2


@dataclass(frozen=True)
class Wakefield(OneVariant):
    """Single-variant fine-mapping under a normal prior on the causal effect."""

    name = "wakefield"

    def log_bf(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        return normal_log_bf(z, np.square(prior_sd / se))

    def posterior(self, z: Floats, se: Floats, prior_sd: float) -> Floats:
        shrinkage = 1 / (1 + np.square(se / prior_sd))
        mean, sd = shrinkage * z, np.sqrt(shrinkage)
        return np.array([mean, sd, mean - Z_95 * sd, mean + Z_95 * sd])

    def describe(self, job: FinemapJob) -> Methods:
        return Methods(
            f"Bayes factors were Wakefield's (2009), with a normal prior of SD {job.prior_sd:.3g} on the effect, and "
            "one causal variant was assumed in each locus.",
            ("wakefield2009",),
        )

    def tables(self, job: FinemapJob) -> Mapping[str, pl.DataFrame]:
        return prior_summary(job)
