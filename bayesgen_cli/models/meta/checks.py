"""Checks for studies that cannot be pooled: those in other units, with reversed signs, or with overlapping samples.

The rules are this package's own, and docs/meta.md states them. The *leads* are the top variants of the associated loci.

Arrays are studies by variants, with NaN where absent. `evidence.sample` holds the results at evenly spaced variants,
and `evidence.leads` those at the leads. Each has `effects` (estimates, variances and z) and `numbers`, which adds `n`
and `freq`. `gathered.inflations` are the factors by which genomic control has multiplied each study's variances.

Cochran's Q measures heterogeneity between studies, after any moderators, and is expected to equal its degrees of
freedom. The *excess* Q is the sum over leads of Q less that.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.design import Design
from bayesgen_cli.inference.meta_analysis import Effects, pooled, residual_q
from bayesgen_cli.models.meta.evidence import CheckEvidence
from bayesgen_cli.models.meta.gather import GatheredStudies
from bayesgen_cli.models.meta.settings import CHECKS, MetaSettings
from bayesgen_kernels.arrays import Bools, Floats

_FALSE_ALARM = 1e-4
"""The test of correlations stops sound studies with this probability, over all their pairs."""
_DECISIVE_Q = 25.0
"""A change in Cochran's Q, which is twice a log-likelihood ratio, is decisive from this size."""
_MAX_HETEROGENEITY_LEFT = 0.25
"""A correction explains the heterogeneity if it leaves under this share of the excess Q."""
_MIN_LOCI = 3
"""This many loci must agree, since a single one may be an error in one variant's alleles."""
_CLEAR_Z = 3.0
"""A study shows the direction of the leads' common signal if its z along that signal is beyond this."""
_SUSPECT_SD_RATIO = 1.5
"""Past this ratio of two studies' implied trait SDs, the lead variants decide whether their units differ."""
_SUSPECT_EFFECT_RATIO = 2.0
"""Without sample sizes, the same holds past this ratio of their effects at the leads."""
_DECISIVE_SD_RATIO = 5.0
"""Past this ratio of SDs, no support from the leads is needed.

A smaller one can be real, as between a cohort that excludes patients and one that does not.
"""
_SCALES_OF_LOG_ODDS = (1.5, 50.0)
"""Log odds imply a scale of 2 with an effective N, and 1 / sqrt(P(1 - P)) with a total N of which P are cases."""
_MIN_VARIANTS_FOR_SCALE = 10
"""Two studies' scales are compared only if they share this many variants."""
_MIN_VARIANTS_FOR_CORRELATION = 200
"""Their z are correlated only if they share this many."""
_BLOCKS = 20
"""The jackknife of a correlation has this many blocks."""
_MAX_CORRELATED_Z = 5.0
"""Variants with a larger |z| are left out of it."""
_HARMLESS_CORRELATION = 0.05
"""A smaller correlation of two studies' errors passes. It inflates the pooled chi-squares by at most this share."""


def _relative(values: Floats) -> Floats:
    """Return each study's median ratio to the study with the most values, or NaN if they share too few variants."""
    ratios = values / values[np.isfinite(values).sum(axis=1).argmax()]
    shared = (study_ratios[np.isfinite(study_ratios)] for study_ratios in ratios)
    return np.array(
        [np.median(study_ratios) if study_ratios.size >= _MIN_VARIANTS_FOR_SCALE else np.nan for study_ratios in shared]
    )


def _to_typical(scales: Floats) -> tuple[Floats, int]:
    """Return the ratios to the median study, with 1 where unknown, and that study. Of two, the earlier serves."""
    known = np.flatnonzero(np.isfinite(scales))
    if not known.size:
        return np.ones(scales.size), 0
    ordered = known[np.argsort(scales[known], kind="stable")]
    typical = int(min(ordered[(known.size - 1) // 2], ordered[known.size // 2]))
    return np.nan_to_num(scales / scales[typical], nan=1), typical


def _beyond(ratios: Floats, limit: float) -> Bools:
    """Mark the ratios that are above `limit` or below its inverse."""
    return np.maximum(ratios, 1 / ratios) > limit


def _pair_sums(z: Floats) -> Floats:
    """Return, for each pair of studies, the sums of z1 z2, z1² and 1 over the variants that both have."""
    present, z = np.isfinite(z).astype(float), np.nan_to_num(z)
    return np.array([z @ z.T, z**2 @ present.T, present @ present.T])


def _unexplained_correlations(sums: Floats) -> Floats:
    """Return the part of each pair's covariance of z that true effects cannot explain.

    True effects add s1 and s2 to the variances of two studies' z, and from 0 to sqrt(s1 s2) to their covariance. So
    the result is 0 for independent studies of one trait, however polygenic it is.
    """
    covariance, variance = sums[:2] / np.maximum(sums[2], 1)
    signal = np.maximum(variance - 1, 0)
    return covariance - np.clip(covariance, 0, np.sqrt(signal * signal.T))


@dataclass(frozen=True)
class StudyChecks:
    """Compares the studies with each other, on a sample of variants and at the lead variants."""

    gathered: GatheredStudies
    evidence: CheckEvidence
    settings: MetaSettings
    moderators: Design | None = None

    def run(self) -> None:
        """Run the checks that were not skipped, and raise `InputError` at the first that fails."""
        wanted = set(CHECKS) - set(self.settings.skip_checks)
        if "units" in wanted and not self.settings.by_size:
            self._check_units_by_errors()
            self._check_units_by_effects()
        if "signs" in wanted:
            self._check_signs_at_leads()
        if wanted & {"signs", "overlap"}:
            self._check_correlations("signs" in wanted, "overlap" in wanted)

    def _names(self, studies: Bools | int) -> str:
        """Name the chosen studies for a message."""
        names = self.gathered.studies["study"].to_numpy()
        return " and ".join(np.atleast_1d(names[studies]))

    def _excess_q(self, factors: Floats | float = 1.0) -> float:
        """Return the leads' heterogeneity beyond chance, once each study's effects are multiplied by its factor."""
        estimates, variances = self.evidence.leads.effects
        factors = np.reshape(factors, (-1, 1))
        q, df = residual_q(Effects(estimates * factors, variances * factors**2), self.moderators)
        return float(np.nansum(q - df))

    def _explain_heterogeneity(self, factors: Floats) -> bool:
        """Tell whether multiplying each study's effects by its factor removes most of the leads' heterogeneity."""
        before, after = self._excess_q(), self._excess_q(factors)
        return before - after > _DECISIVE_Q and after < _MAX_HETEROGENEITY_LEFT * before

    @cached_property
    def _loadings(self) -> Floats:
        """Return each study's z along the leads' first singular vector. With no signal it is about standard normal."""
        z = self.evidence.leads.effects.z
        if z.shape[1] < _MIN_LOCI:
            return np.zeros(len(z))
        common = np.linalg.svd(np.nan_to_num(z), full_matrices=False)[2][0]
        return np.nan_to_num(z) @ common / np.maximum(np.isfinite(z) @ common**2, 1e-12)

    def _units_error(self, ratios: Floats, typical: int, source: str) -> InputError:
        """Make the error for the study whose unit of measurement is furthest from the typical study's."""
        outlier = int(np.abs(np.log(ratios)).argmax())
        return InputError(
            f"{self._names(outlier)}: by its {source}, its unit makes the trait {ratios[outlier]:.3g} times as large "
            f"as in {self._names(typical)}. Convert its beta and se, or give --method sample-size, which needs no "
            f"common unit. If the units are the same, check N or give --skip-checks units."
        )

    def _check_units_by_errors(self) -> None:
        """Compare the trait SDs that se sqrt(2f(1 - f) N) implies. A study with no frequencies borrows the others'.

        The studies whose SD is far from the typical one's are rescaled on trial. The check fails if that explains the
        leads' heterogeneity, or if the ratio is decisive and rescaling does not make the heterogeneity decisively
        worse.
        """
        numbers = self.evidence.sample.numbers
        heterozygosity = 2 * numbers["freq"] * (1 - numbers["freq"])
        borrowed = np.fmax.reduce(heterozygosity, axis=0)
        if np.isnan(borrowed).all():
            borrowed = np.full(borrowed.size, 1 / 3)  # The mean over uniform frequencies.
        heterozygosity = np.where(heterozygosity > 0, heterozygosity, np.where(borrowed > 0, borrowed, np.nan))
        scales = np.sqrt(numbers["variance"] / self.gathered.inflations[:, None] * numbers["n"] * heterozygosity)
        ratios, typical = _to_typical(_relative(scales))
        outlying = _beyond(ratios, _SUSPECT_SD_RATIO)
        if not outlying.any():
            return
        implied = ratios * np.nanmedian(scales[typical])
        low, high = _SCALES_OF_LOG_ODDS
        has_case_counts = np.array(["n_effective" in row_type.names for row_type in self.gathered.row_types])
        # Without counts of cases, studies of a disease imply different scales for the same unit.
        may_be_log_odds = (low < implied) & (implied < high) & (low < implied[typical] < high)
        excused = may_be_log_odds & ~(has_case_counts & has_case_counts[typical])
        factors = np.where(outlying, 1 / ratios, 1)
        refuted = self._excess_q(factors) - self._excess_q() > _DECISIVE_Q
        decisive = (_beyond(ratios, _DECISIVE_SD_RATIO) & ~excused).any()
        if self._explain_heterogeneity(factors) or (decisive and not refuted):
            raise self._units_error(ratios, typical, "standard errors")

    def _check_units_by_effects(self) -> None:
        """Compare the effects at the leads, which alone show a study's unit if it has no N."""
        numbers, sizes = self.evidence.sample.numbers, np.abs(self._loadings)
        if np.isfinite(numbers["n"]).any(axis=1).all():
            return
        # A study's z along the leads' signal, times its relative standard error, is in proportion to its effects.
        scales = np.where(sizes**2 > _DECISIVE_Q, sizes, np.nan) * np.sqrt(_relative(numbers["variance"]))
        ratios, typical = _to_typical(scales)
        outlying = _beyond(ratios, _SUSPECT_EFFECT_RATIO)
        if outlying.any() and self._explain_heterogeneity(np.where(outlying, 1 / ratios, 1)):
            raise self._units_error(ratios, typical, "effects")

    def _signs_error(self, studies: Bools | int, finding: str) -> InputError:
        """Make the error for studies whose effects have reversed signs."""
        return InputError(
            f"{self._names(studies)}: {finding}, so the effect allele or the coding of the trait is reversed. Name the "
            "right columns with --column effect_allele=NAME and other_allele=NAME, after the file's number and a "
            "colon. If the signs are right, give --skip-checks signs."
        )

    def _check_signs_at_leads(self) -> None:
        """Stop if some studies' effects are opposite to the others' at several loci."""
        directions = np.sign(self._loadings) * (np.abs(self._loadings) > _CLEAR_Z)
        # Directions are -1, 0 or 1, so a range of 2 means that two studies clearly disagree.
        if np.ptp(directions) < 2:
            return
        minority = directions == -(np.sign(directions.sum()) or directions[directions != 0][0])
        estimates, variances = self.evidence.leads.effects
        minority_z, majority_z = (
            pooled(Effects(estimates[studies], variances[studies]))["z"].to_numpy() for studies in (minority, ~minority)
        )
        # Both sides must show the signal. A single locus may be an error in one variant's alleles.
        opposed = np.count_nonzero(
            (minority_z * majority_z < 0) & (np.minimum(np.abs(minority_z), np.abs(majority_z)) > 2)
        )
        if opposed >= _MIN_LOCI and self._explain_heterogeneity(np.where(minority, -1.0, 1.0)):
            majority = self._names(~minority)
            finding = f"at {opposed:,} of {minority_z.size:,} associated loci, effects are opposite to {majority}"
            raise self._signs_error(minority, finding)

    def _check_correlations(self, signs: bool, overlap: bool) -> None:
        """Stop if two studies' z correlate negatively, or by more than true effects can explain.

        Standard errors come from a jackknife over blocks of the genome, which allows for LD.
        """
        effects = self.evidence.sample.effects
        z = effects.z * np.sqrt(self.gathered.inflations)[:, None]
        # A few strong signals would swamp the sums.
        largest = np.fmax(np.fmax.reduce(np.abs(z), axis=0), np.abs(pooled(effects)["z"].to_numpy()))
        z = z[:, (effects.n_studies > 1) & (largest < _MAX_CORRELATED_Z)]
        sums, moments = _pair_sums(z), np.zeros((2, len(z), len(z)))
        for block in np.array_split(z, _BLOCKS, axis=1):
            leave_one_out = _unexplained_correlations(sums - _pair_sums(block))
            moments += np.array([leave_one_out, leave_one_out**2]) / _BLOCKS
        r = _unexplained_correlations(sums)
        se = np.sqrt((_BLOCKS - 1) * np.maximum(moments[1] - moments[0] ** 2, 0))
        # This is a two-sided t threshold, with Bonferroni's correction for the pairs of studies.
        critical = -stdtrit(_BLOCKS - 1, _FALSE_ALARM / (len(z) * (len(z) - 1)))
        significant = np.abs(r) > np.maximum(critical * se, _HARMLESS_CORRELATION)
        significant &= sums[2] >= _MIN_VARIANTS_FOR_CORRELATION
        opposition = np.minimum(r, 0).sum(axis=1)
        r = np.where(significant & ~np.eye(len(z), dtype=bool), r, 0)
        if signs and r.min() < 0:
            # Blame the study that correlates most negatively with all the others, or the later one in a tie.
            suspect = int(min(np.flatnonzero(r.min(axis=1) < 0)[::-1], key=opposition.__getitem__))
            other = int(r[suspect].argmin())
            raise self._signs_error(
                suspect, f"its z correlate by {r[suspect, other]:.2f} with those of {self._names(other)}"
            )
        if overlap and r.max() > 0:
            one, other = divmod(int(r.argmax()), len(r))
            raise InputError(
                f"{self._names(one)} and {self._names(other)} share samples: their z correlate by {r[one, other]:.2f} "
                "more than true effects can explain, which would make every p too small. Leave one out. Genomic "
                "control of both files can cause this too; if it did, give --skip-checks overlap."
            )
