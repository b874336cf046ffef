"""The mixed model's null fits, and the tests that they give with each LOCO group left out.

    solver      trait          null fit                        test of a variant
    exact       quantitative   REML on the GRM's eigenvalues   Wald, at the variant's own REML estimate
    exact       binary         PQL                             score, with x'Px from a Cholesky factor
    iterative   either         Lanczos; conjugate gradients    score, with x'Px from a Nyström approximation

The iterative solver's fits are the plain data of `null_fit`, which makes their tests.

A *null fit* is the model of a trait on its covariates and a random effect whose covariance is `ratio` times the GRM K,
with no tested variant. A binary trait's is logistic, and is fitted by penalised quasi-likelihood (PQL). With P the
inverse of I + ratio K with the covariates projected out, a variant x has the score x'Py, whose variance is proportional
to x'Px. A *LOCO group* is a set of variants, usually a chromosome, that is left out of K when they are tested, and
`NO_GROUP` leaves out nothing.

A `ScanModel` makes a `GroupModel` for each group, whose `test` takes a block of variants. A `ScoreModel` holds Py and a
function that whitens genotypes, so that their squared length is x'Px. A `Spectrum` is the REML likelihood of the ratio.
`relatedness` supplies K, and its `once` computes a value once for all shards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.eigenbasis import Eigenbasis, decompose
from bayesgen_cli.lmm.glm import NullModel, projected_grm
from bayesgen_cli.lmm.iterative import ProjectedGrms, estimate_spectrum
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.nonnormal.permutation_null import MAX_VARIANCE_PCS, choose_permutation_null
from bayesgen_cli.lmm.nystrom import NystromSketch, calibrate
from bayesgen_cli.lmm.pql import LogisticMixedModel, to_liability_scale
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import GrmAxes, GroupFit, NullEstimates, NullFit, score_tests
from bayesgen_cli.models.gwas.relatedness import Relatedness
from bayesgen_cli.models.gwas.scan import BlockTest, GroupModel, ScanModel
from bayesgen_kernels.arrays import Floats

_EXACT_BINARY_SPECTRUM_UP_TO = 600
"""PQL needs a new spectrum at every step, so with more samples than this even the exact solver uses Lanczos."""
_MAX_CONCURRENT_CELLS = 2e8
"""The decompositions that run at once hold at most so many numbers, at four matrices each."""


def _with_df(tests: Floats, fit: NullModel) -> Floats:
    """Append a row of the t test's degrees of freedom to tests that are traits by (beta, se, t) by variants."""
    return np.concatenate([tests, np.full_like(tests[:, :1], fit.degrees_of_freedom - 1)], axis=1)


@dataclass(frozen=True)
class MixedModelFitter:
    """Fits the null mixed models of a cohort's traits."""

    cohort: Cohort
    relatedness: Relatedness
    randomness: SampleRandomness
    precision: type[np.floating]
    """The precision in which the exact solver multiplies the tested variants."""
    variant_ids: pl.Series | None
    """The tested variants' IDs, if each one that varies is in the GRM unscaled, as `lmm.downdate` needs."""

    @cached_property
    def _fits(self) -> list[NullModel]:
        return self.cohort.fits()

    @property
    def exact_batches(self) -> list[Sequence[int]]:
        """The sets of traits that the exact solver fits and scans together."""
        traits = range(len(self.cohort.names))
        return [[trait] for trait in traits] if self.cohort.binary else [traits]

    def fit_exactly(self, traits: Sequence[int]) -> tuple[ScanModel, list[NullEstimates]]:
        """Fit one of the `exact_batches`, and give the model to scan with and each trait's estimates."""
        return self._exact_logistic(traits[0]) if self.cohort.binary else self._exact_linear()

    @property
    def _max_concurrent(self) -> int:
        """How many LOCO groups' GRMs may be decomposed at once, within the limit of memory."""
        return max(1, int(_MAX_CONCURRENT_CELLS // (4 * self.cohort.samples.size**2)))

    def _eigenbasis(self, group: int) -> Eigenbasis:
        """Decompose the GRM without a group. The whole GRM's decomposition is shared by all groups and shards."""
        relatedness, markers = self.relatedness, self.relatedness.markers
        loco = markers is not None and bool(np.any(markers.groups != NO_GROUP))

        def compute() -> tuple[Floats, Floats]:
            matrix = relatedness.dense_grm.without(group).matrix
            return decompose(matrix, self._fits[0], single_precision=loco and self.precision is np.float32)

        if group != NO_GROUP:
            return Eigenbasis(*compute(), self._fits, self.precision)
        return relatedness.cached(
            "eigenbasis", 2, lambda: Eigenbasis(*relatedness.once("eigenvectors", compute), self._fits, self.precision)
        )

    def _exact_linear(self) -> tuple[ScanModel, list[NullEstimates]]:
        """Fit each trait's null model by REML, through the GRM's eigendecomposition, and prepare the LOCO tests."""

        def fit_whole() -> tuple[list[NullEstimates], list[Floats], Floats]:
            """With the whole GRM, give each trait's estimates and whitened residuals, and the leading eigenvectors."""
            whole = self._eigenbasis(NO_GROUP)
            estimates, whitened = [], []
            for trait in range(len(self._fits)):
                spectrum = whole.spectrum(trait)
                ratio = spectrum.best_ratio
                estimates.append(NullEstimates(spectrum.heritability(self.relatedness.mean_diagonal), ratio))
                whitened.append(whole.score_model(trait, ratio).whitened_residuals)
            return estimates, whitened, whole.eigenvectors[:, ::-1][:, :MAX_VARIANCE_PCS].copy()

        def for_group(group: int) -> GroupModel:
            basis = cache(partial(self._eigenbasis, group))

            def test(block: GenotypeBlock) -> Floats:
                return _with_df(basis().test(block.centred(self.precision)), self._fits[0])

            if (downdated := self._downdated_test(group)) is None:
                basis()  # Before threads could each ask for it.
            return GroupModel(downdated or test, lambda trait: basis().score_model(trait))

        estimates, whitened, pcs = self.relatedness.once("null", fit_whole)
        nulls = {
            trait: choose_permutation_null(fit, self.cohort.saddlepoint, whitened[trait], pcs)
            for trait, fit in enumerate(self._fits)
        }
        return ScanModel(range(len(self._fits)), for_group, nulls, self._max_concurrent), estimates

    def _downdated_test(self, group: int) -> BlockTest | None:
        """Test a small group from the whole GRM's eigenvectors, or give None if it needs its own decomposition."""
        markers, ids, n = self.relatedness.markers, self.variant_ids, self.cohort.samples.size
        if group == NO_GROUP or markers is None or ids is None:
            return None
        from bayesgen_cli.lmm import downdate

        members = np.flatnonzero(markers.groups == group)
        if n < downdate.QUICKER_FROM_SAMPLES or members.size > n:
            return None
        left_out = markers.take_variants(members)
        try:
            tests = downdate.Downdate(self._eigenbasis(NO_GROUP), left_out, markers.n_variants).tests()
        except np.linalg.LinAlgError:
            return None
        # A monomorphic variant is not in the GRM, and finds this last column.
        tests = np.pad(tests, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        names = left_out.genotypes.variants["variant"]

        def look_up(block: GenotypeBlock) -> Floats:
            places = ids.gather(block.index).replace_strict(names, np.arange(names.len()), default=names.len())
            return _with_df(tests[:, :, places.to_numpy()], self._fits[0])

        return look_up

    def _logistic(self, trait: int) -> LogisticMixedModel:
        """Set up the logistic mixed model of one binary trait."""
        return LogisticMixedModel(self.cohort.names[trait], self.cohort.values[trait], self.cohort.design.matrix)

    def _spectrum(self, fit: NullModel) -> Spectrum:
        """Give the GRM's spectrum for REML: exactly if the matrix is formed and small, and otherwise as an estimate."""
        relatedness = self.relatedness
        if relatedness.dense and len(fit.basis) <= _EXACT_BINARY_SPECTRUM_UP_TO:
            return Eigenbasis(*decompose(relatedness.dense_grm.matrix, fit), [fit]).spectrum(0)
        return estimate_spectrum(relatedness.grm, fit, relatedness.mean_diagonal, self.randomness)

    def _estimate(self, trait: int) -> tuple[NullEstimates, NullModel]:
        """Estimate one trait's variances with the whole GRM, and give the fit of its fixed effects at those."""
        fit, mean_diagonal = self._fits[trait], self.relatedness.mean_diagonal
        if fit.log_odds is None:
            spectrum = self._spectrum(fit)
            return NullEstimates(spectrum.heritability(mean_diagonal), spectrum.best_ratio), fit
        # A binary trait's h2 comes from a linear model of its 0/1 values. PQL gives the variance that the tests use.
        [linear] = replace(self.cohort.only([trait]), binary=False).fits()
        h2 = to_liability_scale(self._spectrum(linear).heritability(mean_diagonal), fit.log_odds)
        fit, variance = self._logistic(trait).estimate(
            self.relatedness.grm, fit.log_odds, self._spectrum, mean_diagonal
        )
        return NullEstimates(h2, variance), fit

    def _exact_logistic(self, trait: int) -> tuple[ScanModel, list[NullEstimates]]:
        """Fit a binary trait's null model with the whole GRM, and prepare to refit it for each LOCO group."""

        def fit_whole() -> tuple[NullEstimates, Floats]:
            estimates, fit = self._estimate(trait)
            return estimates, np.asarray(fit.log_odds)

        estimates, log_odds = self.relatedness.once(f"null{trait}", fit_whole)
        for_group = partial(self._refit_logistic, trait, log_odds, estimates.ratio)
        return ScanModel([trait], for_group, max_concurrent=self._max_concurrent), [estimates]

    def _refit_logistic(self, trait: int, log_odds: Floats, variance: float, group: int) -> GroupModel:
        """Refit by PQL without a group, and invert the Cholesky factor of the working covariance for x'Px."""
        from scipy.linalg import lapack

        model, grm = self._logistic(trait), self.relatedness.dense_grm.without(group)
        [fit], solved = model.refit(grm, model.linearise(log_odds), variance, [NO_GROUP], 1e-5)
        covariance = variance * projected_grm(grm.matrix, fit)
        covariance[np.diag_indices_from(covariance)] += 1
        upper, failed = lapack.dpotrf(covariance.T, overwrite_a=1, clean=1)
        if failed:
            raise InputError("the GRM is not positive semi-definite. Leave out --kinship.")
        inverse = lapack.dtrtri(upper, overwrite_c=1)[0].astype(self.precision)
        return score_tests(
            {trait: ScoreModel(fit, solved[:, 0], lambda rows: rows.astype(self.precision) @ inverse)}, {}
        )

    @cached_property
    def axes(self) -> GrmAxes:
        """The leading axes of the GRM without each LOCO group, by Nyström's approximation."""

        def compute() -> GrmAxes:
            grm = self.relatedness.implicit_grm
            assert grm.markers.groups is not None
            sketch, groups = NystromSketch.of(grm, self.randomness), np.union1d(grm.markers.groups, self._groups)
            return GrmAxes(sketch.vectors, {group: sketch.root(grm, group) for group in groups.tolist()})

        return self.relatedness.once("axes", compute)

    @cached_property
    def _groups(self) -> list[int]:
        return np.unique(self.relatedness.groups).tolist()

    def _solve_iteratively(self, trait: int, axes: GrmAxes) -> NullFit:
        """Estimate a trait's variances, and solve its equations for all LOCO groups together."""
        grm, groups = self.relatedness.implicit_grm, self._groups
        estimates, fit = self._estimate(trait)
        blup_residuals = None
        if self.cohort.binary:
            fits, solved = self._logistic(trait).refit(grm, fit, estimates.ratio, groups, 3e-3)
        else:
            left_out = np.array([NO_GROUP, *groups])
            targets = np.tile(fit.residuals[:, None], left_out.size)
            solved = ProjectedGrms(grm, [fit] * left_out.size, left_out).solve(estimates.ratio, targets, 1e-4)
            # Whitening needs a matrix, but the residuals of the whole GRM's BLUP are nearly as independent.
            blup_residuals, solved, fits = solved[:, 0].copy(), solved[:, 1:], [fit] * len(groups)
        factor, error = calibrate(grm, axes.roots, fit, estimates.ratio)
        by_group = {group: GroupFit(solved[:, k].copy(), factor, fits[k].log_odds) for k, group in enumerate(groups)}
        return NullFit(replace(estimates, calibration_error=error), by_group, blup_residuals)

    def fit_iteratively(self, trait: int) -> NullFit:
        """Fit one trait's null model by conjugate gradients, without forming the GRM. Its tests also need `axes`."""
        return self.relatedness.once(f"null{trait}", partial(self._solve_iteratively, trait, self.axes))
