"""The mixed model's fits without the tested variant, and without each chromosome."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.p_values import normal_scores
from bayesgen_cli.models.association import NullModel, permutation_null
from bayesgen_cli.models.draws import Draws
from bayesgen_cli.models.gwas.binary import BinaryTrait, on_liability
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.exact import Eigenbasis, projected
from bayesgen_cli.models.gwas.iterative import Sketch
from bayesgen_cli.models.gwas.kinship import WHOLE, Dense, Implicit
from bayesgen_cli.models.gwas.krylov import Operator, estimate_spectrum
from bayesgen_cli.models.gwas.nulls import Null
from bayesgen_cli.models.gwas.plain import SE, Test, Z
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_cli.models.gwas.stages import Fit, Stage
from bayesgen_cli.models.gwas.variance import Spectrum
from bayesgen_cli.models.polygenic.mixed.reml import Interval
from bayesgen_kernels.arrays import Floats

MOST_CALIBRATION_ERROR = 0.06
"""The relative SD of x'Px. An error of this size about doubles a p-value near 5e-8."""

_EXACT_BINARY_SPECTRUM_UP_TO = 600
_MOST_AT_ONCE_CELLS = 2e8
_ITERATIVE_UNIT = 1 << 15


def _with_df(tests: Floats, fit: NullModel) -> Floats:
    return np.concatenate([tests, np.full_like(tests[:, :1], fit.degrees_of_freedom - 1)], axis=1)


def _scored(null: Null, variance_error: float = 0.0) -> Stage:
    """A score whose variance has a relative SD of `variance_error` has Student's distribution, on 2 / that² df."""

    def test(rows: Rows) -> Floats:
        tests = null.test(rows.centred())
        if variance_error > MOST_CALIBRATION_ERROR:
            sizes = normal_scores(tests[Z], np.full(len(rows), 2 / variance_error**2))
            factors = np.divide(sizes, np.abs(tests[Z]), out=np.ones(sizes.size), where=sizes > 0)
            tests[Z], tests[SE] = tests[Z] * factors, tests[SE] / factors
        return _with_df(tests[None], null.fixed)

    return Stage(test, lambda _: null)


@dataclass
class MixedModel:
    cohort: Cohort
    kinship: Dense | Implicit
    mean_diagonal: float
    draws: Draws
    precision: type[np.floating]
    marker_ids: pl.Series | None
    """Of the tested variants, if all of them that vary are in the kinship."""
    h2: dict[int, Interval] = field(default_factory=dict)
    """By trait. This and the next two are filled as the fits are made."""
    variances: dict[int, float] = field(default_factory=dict)
    """What multiplies the kinship in a logistic model."""
    calibration_error: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.fits = self.cohort.fits()

    @cached_property
    def _sketch(self) -> Sketch:
        assert isinstance(self.kinship, Implicit)
        return Sketch(self.kinship, self.draws)

    @property
    def _most_at_once(self) -> int:
        """Decompositions share the threads, as far as their matrices are small."""
        return max(1, int(_MOST_AT_ONCE_CELLS // (4 * self.cohort.samples.size**2)))

    @property
    def groups(self) -> list[Sequence[int]]:
        """Of traits that are fitted together."""
        traits = range(len(self.cohort.names))
        return [traits] if isinstance(self.kinship, Dense) and not self.cohort.binary else [[one] for one in traits]

    def fit(self, traits: Sequence[int], parts: Sequence[int]) -> Fit:
        """One of `groups`, for those parts."""
        if isinstance(self.kinship, Implicit):
            return self._iterative(self.kinship, traits[0], parts)
        if self.cohort.binary:
            factor = partial(self._factor, self.kinship, traits[0], *self._estimate(traits[0]))
            return Fit(traits, factor, self._most_at_once)
        return self._rotated(self.kinship)

    def _downdated(self, kinship: Dense, whole: Eigenbasis, part: int) -> Test | None:
        """None where a decomposition is quicker, or some tested variant is not among those left out."""
        n, own = self.cohort.samples.size, kinship.markers_of(part)
        if own is None or kinship.parts is None or self.marker_ids is None:
            return None
        from bayesgen_cli.models.gwas import downdate

        if n < downdate.QUICKER_FROM_SAMPLES or own.mean.size > downdate.QUICKER_UP_TO_SHARE * n:
            return None
        try:
            tests = downdate.Downdate(whole, own, kinship.parts.size).tests()
        except np.linalg.LinAlgError:
            return None
        tests, ids = np.pad(tests, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan), self.marker_ids
        names = own.genotypes.variants["variant"]

        def look_up(rows: Rows) -> Floats:
            places = ids.gather(rows.index).replace_strict(names, np.arange(names.len()), default=names.len())
            return _with_df(tests[:, :, places.to_numpy()], self.fits[0])

        return look_up

    def _rotated(self, kinship: Dense) -> Fit:
        leaves_out = kinship.parts is not None and bool((kinship.parts != WHOLE).any())
        decompose = partial(Eigenbasis, fits=self.fits, precision=self.precision, rough=leaves_out)
        whole, traits = decompose(kinship.matrix), range(len(self.fits))
        self.h2 |= {trait: whole.spectrum(trait).heritability(self.mean_diagonal) for trait in traits}

        def make(part: int) -> Stage:
            @cache
            def basis() -> Eigenbasis:
                return whole if part == WHOLE else decompose(kinship.without(part).matrix)

            def test(rows: Rows) -> Floats:
                return _with_df(basis().test(rows.centred(self.precision)), self.fits[0])

            if (quick := self._downdated(kinship, whole, part)) is None:
                basis()  # Before threads could each ask for it.
            return Stage(quick or test, lambda trait: basis().null(trait))

        when, ancestry = self.cohort.saddlepoint, whole.axes[:, ::-1]
        tails = {
            trait: permutation_null(fit, when, whole.null(trait).whitened, ancestry)
            for trait, fit in enumerate(self.fits)
        }
        return Fit(traits, make, self._most_at_once, tails=tails)

    def _binary(self, trait: int, kinship: Dense | Implicit) -> BinaryTrait:
        return BinaryTrait(
            self.cohort.names[trait], self.cohort.values[trait], self.cohort.design.matrix, kinship.times
        )

    def _spectrum(self, fit: NullModel) -> Spectrum:
        if isinstance(self.kinship, Dense) and len(fit.basis) <= _EXACT_BINARY_SPECTRUM_UP_TO:
            return Eigenbasis(self.kinship.matrix, [fit]).spectrum(0)
        return estimate_spectrum(self.kinship.times, fit, self.mean_diagonal, self.draws)

    def _estimate(self, trait: int) -> tuple[NullModel, float]:
        """The fit with the whole kinship, and the ratio of variances."""
        fit, unit = self.fits[trait], self.mean_diagonal
        if fit.log_odds is None:
            self.h2[trait] = (spectrum := self._spectrum(fit)).heritability(unit)
            return fit, spectrum.best_ratio()
        [linear] = replace(self.cohort.only([trait]), binary=False).fits()
        self.h2[trait] = on_liability(self._spectrum(linear).heritability(unit), fit.log_odds)
        fit, self.variances[trait] = self._binary(trait, self.kinship).estimate(fit.log_odds, self._spectrum, unit)
        return fit, self.variances[trait]

    def _factor(self, kinship: Dense, trait: int, start: NullModel, ratio: float, part: int) -> Stage:
        from scipy.linalg import lapack

        own = kinship.without(part)
        [(fit, solved)] = self._binary(trait, own).refit(start, ratio, [WHOLE], 1e-5)
        covariance = ratio * projected(own.matrix, fit)
        covariance[np.diag_indices_from(covariance)] += 1
        upper, failed = lapack.dpotrf(covariance.T, overwrite_a=1, clean=1)
        if failed:
            raise InputError("the kinship is not positive semi-definite. Leave out --kinship.")
        inverse = lapack.dtrtri(upper, overwrite_c=1)[0].astype(self.precision)
        return _scored(Null(fit, solved, lambda rows: rows.astype(self.precision) @ inverse))

    def _iterative(self, kinship: Implicit, trait: int, parts: Sequence[int]) -> Fit:
        sketch, (fit, ratio), tails = self._sketch, self._estimate(trait), None
        if self.cohort.binary:
            solutions = self._binary(trait, kinship).refit(fit, ratio, parts, 3e-3)
        else:
            columns = np.array([WHOLE, *parts])
            operator = Operator(kinship.times, [fit] * columns.size, columns)
            whole, *solved = operator.solve(ratio, np.tile(fit.residuals[:, None], columns.size), 1e-4).T
            solutions = [(fit, column) for column in solved]
            # Whitening needs a matrix. The residuals of the whole GRM's BLUP are nearly as independent.
            tails = permutation_null(fit, self.cohort.saddlepoint, whole, sketch.vectors)
        rest, self.calibration_error[trait] = sketch.calibrate(fit, ratio)

        def make(part: int) -> Stage:
            return _scored(sketch.null(*solutions[parts.index(part)], ratio, part, rest), self.calibration_error[trait])

        return Fit([trait], make, repaid_by=_ITERATIVE_UNIT, tails={trait: tails})
