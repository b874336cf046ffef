"""Genetic correlation by cross-trait LD score regression (Bulik-Sullivan et al. 2015)."""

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
from bayesgen_cli.models.ldsc.signs import discord_of_signs, require_same_effect_alleles, with_common_signs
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
    """The same holds for its cross-trait intercept with each earlier trait."""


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
    """For each variant of the reference, this is the study's key for its alleles, or 0 if it cannot be used."""
    factor: float | None

    @classmethod
    def of(cls, trait: CorrelatedStudy, size: int) -> "_SignedStudy":
        """Prepare a trait whose reference has `size` variants."""
        study, alleles = with_common_signs(trait.scored.study), np.zeros(size, np.uint32)
        z, n, alleles[study.index] = (study.stats.table[column].to_numpy() for column in ("z", "n", "alleles"))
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
        self, design: LDScoreDesign, response: RegressionResponse, sides: list[_SignedStudy], fixed: float | None
    ) -> LDScoreFit:
        """Regress the response of these `sides` on the design.

        The intercept is `fixed`, or is estimated if that is None.
        """
        names, below, n_blocks = " with ".join(side.name for side in sides), None, self.settings.blocks(design)
        check_count(response.y.size, n_blocks, design, names)
        if (cut := self.settings.cut(design, fixed is not None)) < math.inf:
            below = np.logical_and.reduce([np.square(side.z) < cut for side in sides])
            first_step(below, n_blocks, design, names)
        if response.margins:
            major = np.union1d(*(fit.major_blocks for _, fit in response.margins))
        else:
            major = self.settings.major_blocks(response.y, n_blocks)
        return regress(design, response, fixed, n_blocks, major=major, first_step=below, compiled=True)

    def heritability(self, side: _SignedStudy, design: LDScoreDesign) -> LDScoreFit:
        """Regress one trait's z² on the design."""
        return self(design, RegressionResponse(np.square(side.z), side.n), [side], side.trait.intercept)


def _shared_rows(first: _SignedStudy, second: _SignedStudy, chisq_max: float | None) -> tuple[Ints, Ints]:
    """Return each study's rows for the variants whose alleles agree, and whose |z1 z2| is under `chisq_max`."""
    alike = (first.alleles == second.alleles) & (first.alleles != 0)
    ours, theirs = (np.flatnonzero(alike[side.study.index]) for side in (first, second))
    if chisq_max is None:
        return ours, theirs
    kept = np.abs(first.z[ours] * second.z[theirs]) < chisq_max
    return ours[kept], theirs[kept]


def _pair(
    first: _SignedStudy, second: _SignedStudy, own: Mapping[str, LDScoreFit], fitter: _Fitter
) -> tuple[PairEstimates, dict[str, LDScoreFit]]:
    """Fit both heritabilities and the genetic covariance on a pair's shared variants. Return the estimates and the
    three fits.

    `own` holds fits on each trait's own variants, which are reused if the pair shares them all.
    """
    ours, theirs = _shared_rows(first, second, fitter.settings.chisq_max)
    require_same_effect_alleles(first.study.stats, second.study.stats, ours, theirs)
    design, one, two = first.trait.scored.design.take(ours), first.take(ours), second.take(theirs)
    other = second.trait.scored.design
    design = replace(
        design,
        n_blocks=min(design.n_blocks, other.n_blocks),
        independent_blocks=min(design.independent_blocks, other.independent_blocks),
    )
    check_count(ours.size, fitter.settings.blocks(design), design, f"{first.name} with {second.name}")
    whole = one is first and two is second
    if first.study.oriented and not whole:
        # From a panel, each trait has weight scores over its own variants.
        design = replace(design, weight_scores=np.minimum(design.weight_scores, other.weight_scores[theirs]))
    fits = [own[side.name] if whole and side.name in own else fitter.heritability(side, design) for side in (one, two)]
    product = RegressionResponse(one.z * two.z, np.sqrt(one.n * two.n), ((one.n, fits[0]), (two.n, fits[1])))
    cross = fitter(design, product, [one, two], second.trait.cross_intercept)
    more: dict[str, Estimate] = {
        "gencov_intercept": intercept_of(cross),
        "intercept_1": intercept_of(fits[0]),
        "intercept_2": intercept_of(fits[1]),
    }
    for number, (side, fit) in enumerate(zip((one, two), fits, strict=True), 1):
        more |= {} if side.factor is None else {f"h2_liability_{number}": scaled(fit.total, side.factor)}
    if one.factor or two.factor:
        more["gencov_liability"] = scaled(cross.total, math.sqrt((one.factor or 1) * (two.factor or 1)))
    pair = correlate((one.name, two.name), (fits[0].total, fits[1].total), cross.total, ours.size, more)
    if (discord := discord_of_signs(one.z, two.z)) is not None:
        fault = (
            f"the studies disagree on the signs of {discord:.0%} of close proxies, so one has effects on the wrong "
            "allele, and rg is too near 0. Find which with `bayesgen sumstats --ld`, and check its effect allele"
        )
        pair = replace(pair, note=fault, failed=True)
    return pair, {"hsq1": fits[0], "hsq2": fits[1], "gencov": cross}


def _left_out_of_pair(sides: list[_SignedStudy], chisq_max: float | None) -> list[pl.DataFrame]:
    """List the variants of each of two studies that their pair did not use, with the reasons."""
    lost = []
    for side, other, rows in zip(sides, sides[::-1], _shared_rows(sides[0], sides[1], chisq_max), strict=True):
        ids, unused = side.study.stats.table["variant"], np.delete(np.arange(side.z.size), rows)
        mine, theirs = (one.alleles[side.study.index[unused]] for one in (side, other))
        reasons = {
            UNCLEAR_STRAND: mine == 0,
            f"not usable in {other.name}": (mine != 0) & (theirs == 0),
            f"alleles differ from those of {other.name}": (mine != 0) & (theirs != 0) & (mine != theirs),
            "the product of z is beyond --chisq-max": (mine != 0) & (mine == theirs),
        }
        own = [dropped_rows("variant", ids[unused[which]], reason) for reason, which in reasons.items()]
        lost.append(pl.concat([side.study.stats.dropped, *own]).with_columns(pl.col("reason") + f" ({side.name})"))
    return lost


def _left_out_of_many(sides: list[_SignedStudy]) -> list[pl.DataFrame]:
    """List the variants that each study lost by itself, and those whose strand is unclear."""
    unclear = pl.concat(side.study.stats.table.filter(pl.col("alleles") == 0)["variant"] for side in sides)
    return [
        *(side.study.stats.dropped for side in sides),
        dropped_rows("variant", unclear.unique().sort(), UNCLEAR_STRAND),
    ]


def correlations_with_fits(
    traits: Sequence[CorrelatedStudy], settings: LdscSettings = DEFAULTS, *, first_only: bool = False, threads: int = 1
) -> tuple[Result, dict[tuple[str, str], dict[str, LDScoreFit]]]:
    """Run `correlations`, and also return each pair's three regressions as `hsq1`, `hsq2` and `gencov`."""
    if len(traits) < 2:
        raise SettingError("a genetic correlation needs at least two traits. Repeat --sumstats.")
    size = 1 + max(int(trait.scored.study.index[-1]) for trait in traits)
    sides = [_SignedStudy.of(trait, size) for trait in traits]
    wanted = [(sides[0], side) for side in sides[1:]] if first_only else list(combinations(sides, 2))
    fitter = _Fitter(settings)
    own: dict[str, LDScoreFit] = {}
    errors = []

    def attempt(
        members: Sequence[_SignedStudy],
    ) -> LDScoreFit | tuple[PairEstimates, dict[str, LDScoreFit]] | InputError:
        try:
            if len(members) == 1:
                return fitter.heritability(members[0], members[0].trait.scored.design)
            return _pair(members[0], members[1], own, fitter)
        except SettingError:
            raise
        except InputError as error:
            return error

    if len(sides) > 2:
        outcomes = zip(sides, map_in_order(attempt, ([side] for side in sides), threads), strict=True)
        own = {side.name: fit for side, fit in outcomes if isinstance(fit, LDScoreFit)}
    pairs, fits = [], {}
    with progress("Pairs") as update:
        for (first, second), outcome in zip(wanted, map_in_order(attempt, wanted, threads), strict=True):
            if isinstance(outcome, tuple):
                pairs.append(outcome[0])
                fits[first.name, second.name] = outcome[1]
            elif isinstance(outcome, InputError):
                pairs.append(PairEstimates(first.name, second.name, note=str(outcome).rstrip(".")))
                errors.append(outcome)
            update(len(pairs), len(wanted))
    if not fits:
        raise errors[0]

    estimates: dict[str, Estimate] = {}
    if len(sides) == 2:
        estimates = {"rg": pairs[0].rg, **pairs[0].more}
    for side in sides:
        if (fit := own.get(side.name)) is not None:
            estimates |= {f"h2[{side.name}]": fit.total, f"intercept[{side.name}]": intercept_of(fit)}
            estimates |= {f"h2_liability[{side.name}]": scaled(fit.total, side.factor)} if side.factor else {}
    warnings = [warning for side in sides for warning in side.study.warnings]
    design = min((trait.scored.design for trait in traits), key=lambda design: design.independent_blocks)
    n_blocks = settings.blocks(design)
    warnings += too_many_blocks(n_blocks, design.independent_blocks)
    failures = list(map(str, errors))
    for number, side in enumerate(sides, 1):
        warnings += dominated_by_major_loci(side.study.stats) if settings.two_step and not settings.chisq_max else ()
        h2 = estimates.get(f"h2[{side.name}]", estimates.get(f"h2_{number}", (None, None)))
        failures += h2_above_one(side.name, h2, side.factor)
    methods = Methods(
        "Genetic correlations were estimated by cross-trait LD score regression on the variants that each pair shares. "
        f"Standard errors are from a jackknife over {n_blocks} blocks.",
        ("buliksullivan2015a", "buliksullivan2015b"),
    )
    fitted = [pair for pair in pairs if (pair.trait1, pair.trait2) in fits]
    result = Result(
        {"pairs": pairs_table(pairs), "summary": summary_table(estimates, n_blocks)},
        dropped=pl.concat(
            _left_out_of_pair(sides, settings.chisq_max) if len(sides) == 2 else _left_out_of_many(sides)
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
