"""Genetic correlation by cross-trait LD score regression (Bulik-Sullivan et al. 2015).

For a variant with LD score l, among M variants, the three regressions of a pair of traits are

    E[z1²] = intercept_1 + N1 h2_1 l / M,   and the same for the second trait,
    E[z1 z2] = gencov_intercept + sqrt(N1 N2) gencov l / M,

and rg = gencov / sqrt(h2_1 h2_2). The cross-trait intercept absorbs any overlap between the samples.

A trait's `scored` has its `study`, whose `index` gives each row's variant in the LD reference, and its `design`, which
holds those rows' LD scores. A fit's `total` is its h2 or genetic covariance, with the replicates of a block jackknife.
A product's response has as its `margins` each trait's N and own fit, which set the regression weights.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.ld.score_regression import LDScoreDesign, LDScoreFit, RegressionResponse, regress
from bayesgen_cli.models.ldsc.checks import dominated_by_major_loci, h2_above_one, too_many_blocks
from bayesgen_cli.models.ldsc.heritability import DEFAULTS, LdscSettings, check_count, first_step, intercept_of
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_cli.models.ldsc.signs import discordant_fraction, require_same_effect_alleles, with_common_signs
from bayesgen_cli.models.ldsc.tables import (
    Estimate,
    PairEstimates,
    correlate,
    pair_notes,
    pairs_table,
    scaled,
    summary_table,
)
from bayesgen_kernels.arrays import Floats, Ints

UNCLEAR_STRAND = "A/T, C/G or without both alleles, and the LD scores have none"


@dataclass(frozen=True)
class CorrelatedStudy:
    """One study with its LD scores, and the options of `correlations` that apply to it alone."""

    scored: Scored
    intercept: float | None = None
    """The intercept of its own regression is fixed at this, or is estimated if this is None."""
    prevalence: Prevalence = field(default_factory=Prevalence)
    cross_intercept: float | None = None
    """Its cross-trait intercept with each earlier trait is fixed at this, or is estimated if this is None."""


@dataclass(frozen=True)
class _SignedStudy:
    """One trait of a pair, with z signed so that it can be multiplied by another study's.

    `factor` converts its h2 to the liability scale.
    """

    trait: CorrelatedStudy
    study: Harmonised
    z: Floats
    n: Floats
    alleles: np.ndarray
    """For each variant of the reference, this is a code for the study's two alleles, or 0 if it cannot be used."""
    factor: float | None

    @classmethod
    def of(cls, trait: CorrelatedStudy, size: int) -> "_SignedStudy":
        """Prepare a trait whose reference has `size` variants."""
        study = with_common_signs(trait.scored.study)
        z, n = (study.stats.table[column].to_numpy() for column in ("z", "n"))
        alleles = np.zeros(size, np.uint32)
        alleles[study.index] = study.stats.table["alleles"].to_numpy()
        return cls(trait, study, z, n, alleles, trait.prevalence.factor(study.stats))

    @property
    def name(self) -> str:
        return self.study.stats.name

    def take(self, rows: Ints) -> "_SignedStudy":
        """Keep z and n at these rows."""
        return self if rows.size == self.z.size else replace(self, z=self.z[rows], n=self.n[rows])


@dataclass(frozen=True)
class _Fitter:
    """Runs the regressions of one trait or of a pair, under the run's settings."""

    settings: LdscSettings

    def __call__(
        self,
        design: LDScoreDesign,
        response: RegressionResponse,
        studies: list[_SignedStudy],
        fixed_intercept: float | None,
    ) -> LDScoreFit:
        """Regress the response of these `studies` on the design.

        The intercept is `fixed_intercept`, or is estimated if that is None.
        """
        names = " with ".join(study.name for study in studies)
        n_blocks = self.settings.blocks(design)
        check_count(response.y.size, n_blocks, design, names)
        cutoff = self.settings.two_step_cutoff(design, fixed_intercept is not None)
        # In ldsc's two-step estimator, only the variants below the cutoff in every study give the intercept.
        below_cutoff = None
        if cutoff < math.inf:
            below_cutoff = np.logical_and.reduce([np.square(study.z) < cutoff for study in studies])
            first_step(below_cutoff, n_blocks, design, names)
        # Jackknife blocks with a major locus do not count for the intercept. A pair takes those of both traits.
        if response.margins:
            major_blocks = np.union1d(*(fit.major_blocks for _, fit in response.margins))
        else:
            major_blocks = self.settings.major_blocks(response.y, n_blocks)
        return regress(
            design, response, fixed_intercept, n_blocks, major=major_blocks, first_step=below_cutoff, compiled=True
        )

    def heritability(self, study: _SignedStudy, design: LDScoreDesign) -> LDScoreFit:
        """Regress one trait's z² on the design."""
        return self(design, RegressionResponse(np.square(study.z), study.n), [study], study.trait.intercept)


def _shared_rows(first: _SignedStudy, second: _SignedStudy, chisq_max: float | None) -> tuple[Ints, Ints]:
    """Return each study's rows for the variants whose alleles agree, and whose |z1 z2| is under `chisq_max`."""
    same_alleles = (first.alleles == second.alleles) & (first.alleles != 0)
    rows1, rows2 = (np.flatnonzero(same_alleles[signed.study.index]) for signed in (first, second))
    if chisq_max is None:
        return rows1, rows2
    kept = np.abs(first.z[rows1] * second.z[rows2]) < chisq_max
    return rows1[kept], rows2[kept]


def _pair(
    first: _SignedStudy, second: _SignedStudy, single_trait_fits: Mapping[str, LDScoreFit], fitter: _Fitter
) -> tuple[PairEstimates, dict[str, LDScoreFit]]:
    """Fit both heritabilities and the genetic covariance on a pair's shared variants.

    Return the estimates and the three fits. `single_trait_fits` are those on all of each trait's variants, and are
    reused if the pair shares them all.
    """
    rows1, rows2 = _shared_rows(first, second, fitter.settings.chisq_max)
    require_same_effect_alleles(first.study.stats, second.study.stats, rows1, rows2)
    design = first.trait.scored.design.take(rows1)
    shared1, shared2 = first.take(rows1), second.take(rows2)
    second_design = second.trait.scored.design
    design = replace(
        design,
        n_blocks=min(design.n_blocks, second_design.n_blocks),
        independent_blocks=min(design.independent_blocks, second_design.independent_blocks),
    )
    check_count(rows1.size, fitter.settings.blocks(design), design, f"{first.name} with {second.name}")
    all_shared = shared1 is first and shared2 is second
    if first.study.oriented and not all_shared:
        # From a panel, each trait has weight scores over its own variants.
        design = replace(design, weight_scores=np.minimum(design.weight_scores, second_design.weight_scores[rows2]))
    reusable = single_trait_fits if all_shared else {}
    fits = [reusable.get(study.name) or fitter.heritability(study, design) for study in (shared1, shared2)]
    product = RegressionResponse(
        shared1.z * shared2.z, np.sqrt(shared1.n * shared2.n), ((shared1.n, fits[0]), (shared2.n, fits[1]))
    )
    cross = fitter(design, product, [shared1, shared2], second.trait.cross_intercept)
    other_estimates: dict[str, Estimate] = {
        "gencov_intercept": intercept_of(cross),
        "intercept_1": intercept_of(fits[0]),
        "intercept_2": intercept_of(fits[1]),
    }
    for number, (study, fit) in enumerate(zip((shared1, shared2), fits, strict=True), 1):
        other_estimates |= {} if study.factor is None else {f"h2_liability_{number}": scaled(fit.total, study.factor)}
    if shared1.factor or shared2.factor:
        other_estimates["gencov_liability"] = scaled(
            cross.total, math.sqrt((shared1.factor or 1) * (shared2.factor or 1))
        )
    pair = correlate(
        (shared1.name, shared2.name), (fits[0].total, fits[1].total), cross.total, rows1.size, other_estimates
    )
    if (discordant := discordant_fraction(shared1.z, shared2.z)) is not None:
        failure = (
            f"the studies disagree on the signs of {discordant:.0%} of close proxies, so one has effects on the wrong "
            "allele, and rg is too near 0. Find which with `bayesgen sumstats --ld`, and check its effect allele"
        )
        pair = replace(pair, note=failure, failed=True)
    return pair, {"hsq1": fits[0], "hsq2": fits[1], "gencov": cross}


def _left_out_of_pair(studies: list[_SignedStudy], chisq_max: float | None) -> list[pl.DataFrame]:
    """List the variants of each of two studies that their pair did not use, with the reasons."""
    dropped = []
    for signed, other, rows in zip(
        studies, studies[::-1], _shared_rows(studies[0], studies[1], chisq_max), strict=True
    ):
        ids = signed.study.stats.table["variant"]
        unused = np.delete(np.arange(signed.z.size), rows)
        alleles, other_alleles = (member.alleles[signed.study.index[unused]] for member in (signed, other))
        reasons = {
            UNCLEAR_STRAND: alleles == 0,
            f"not usable in {other.name}": (alleles != 0) & (other_alleles == 0),
            f"alleles differ from those of {other.name}": (alleles != 0)
            & (other_alleles != 0)
            & (alleles != other_alleles),
            "the product of z is beyond --chisq-max": (alleles != 0) & (alleles == other_alleles),
        }
        unused_rows = [dropped_rows("variant", ids[unused[which]], reason) for reason, which in reasons.items()]
        dropped.append(
            pl.concat([signed.study.stats.dropped, *unused_rows]).with_columns(pl.col("reason") + f" ({signed.name})")
        )
    return dropped


def _left_out_of_many(studies: list[_SignedStudy]) -> list[pl.DataFrame]:
    """List the variants that each study lost by itself, and those whose strand is unclear."""
    unclear = pl.concat(signed.study.stats.table.filter(pl.col("alleles") == 0)["variant"] for signed in studies)
    return [
        *(signed.study.stats.dropped for signed in studies),
        dropped_rows("variant", unclear.unique().sort(), UNCLEAR_STRAND),
    ]


def correlations_with_fits(
    traits: Sequence[CorrelatedStudy], settings: LdscSettings = DEFAULTS, *, first_only: bool = False, threads: int = 1
) -> tuple[Result, dict[tuple[str, str], dict[str, LDScoreFit]]]:
    """Run `correlations`, and also return each pair's three regressions as `hsq1`, `hsq2` and `gencov`."""
    if len(traits) < 2:
        raise SettingError("a genetic correlation needs at least two traits. Repeat --sumstats.")
    n_reference = 1 + max(int(trait.scored.study.index[-1]) for trait in traits)
    studies = [_SignedStudy.of(trait, n_reference) for trait in traits]
    study_pairs = [(studies[0], signed) for signed in studies[1:]] if first_only else list(combinations(studies, 2))
    fitter = _Fitter(settings)
    single_trait_fits: dict[str, LDScoreFit] = {}
    errors = []

    def try_fit(
        members: Sequence[_SignedStudy],
    ) -> LDScoreFit | tuple[PairEstimates, dict[str, LDScoreFit]] | InputError:
        """Fit one study's h2, or a pair. An error in the data is returned, so that the other pairs can go on."""
        try:
            if len(members) == 1:
                return fitter.heritability(members[0], members[0].trait.scored.design)
            return _pair(members[0], members[1], single_trait_fits, fitter)
        except SettingError:
            raise
        except InputError as error:
            return error

    if len(studies) > 2:
        outcomes = zip(studies, map_in_order(try_fit, ([signed] for signed in studies), threads), strict=True)
        single_trait_fits = {signed.name: fit for signed, fit in outcomes if isinstance(fit, LDScoreFit)}
    pairs, fits = [], {}
    with progress("Pairs") as update:
        for (first, second), outcome in zip(study_pairs, map_in_order(try_fit, study_pairs, threads), strict=True):
            if isinstance(outcome, tuple):
                pairs.append(outcome[0])
                fits[first.name, second.name] = outcome[1]
            elif isinstance(outcome, InputError):
                pairs.append(PairEstimates(first.name, second.name, note=str(outcome).rstrip(".")))
                errors.append(outcome)
            update(len(pairs), len(study_pairs))
    if not fits:
        raise errors[0]

    estimates: dict[str, Estimate] = {}
    if len(studies) == 2:
        estimates = {"rg": pairs[0].rg, **pairs[0].other_estimates}
    for signed in studies:
        if (fit := single_trait_fits.get(signed.name)) is not None:
            estimates |= {f"h2[{signed.name}]": fit.total, f"intercept[{signed.name}]": intercept_of(fit)}
            estimates |= {f"h2_liability[{signed.name}]": scaled(fit.total, signed.factor)} if signed.factor else {}
    warnings = [warning for signed in studies for warning in signed.study.warnings]
    design = min((trait.scored.design for trait in traits), key=lambda design: design.independent_blocks)
    n_blocks = settings.blocks(design)
    warnings += too_many_blocks(n_blocks, design.independent_blocks)
    failures = list(map(str, errors))
    for number, signed in enumerate(studies, 1):
        warnings += dominated_by_major_loci(signed.study.stats) if settings.two_step and not settings.chisq_max else ()
        h2 = estimates.get(f"h2[{signed.name}]", estimates.get(f"h2_{number}", (None, None)))
        failures += h2_above_one(signed.name, h2, signed.factor)
    methods = Methods(
        "Genetic correlations were estimated by cross-trait LD score regression on the variants that each pair shares. "
        f"Standard errors are from a jackknife over {n_blocks} blocks.",
        ("buliksullivan2015a", "buliksullivan2015b"),
    )
    fitted = [pair for pair in pairs if (pair.trait1, pair.trait2) in fits]
    result = Result(
        {"pairs": pairs_table(pairs), "summary": summary_table(estimates, n_blocks)},
        dropped=pl.concat(
            _left_out_of_pair(studies, settings.chisq_max) if len(studies) == 2 else _left_out_of_many(studies)
        ),
        methods=methods,
        failures=(*failures, *pair_notes([pair for pair in fitted if pair.failed])),
        warnings=(*dict.fromkeys(warnings), *pair_notes([pair for pair in fitted if not pair.failed])),
        record={"model": "LDSC"},
    )
    return result, fits


def correlations(
    traits: Sequence[CorrelatedStudy], settings: LdscSettings = DEFAULTS, *, first_only: bool = False, threads: int = 1
) -> Result:
    """Estimate the genetic correlation of every pair of traits, whose names must differ.

    With `first_only`, the first trait is paired with each of the others. The tables are `pairs` and `summary`.
    """
    return correlations_with_fits(traits, settings, first_only=first_only, threads=threads)[0]
