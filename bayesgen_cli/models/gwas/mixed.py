"""The mixed model's null fits, by the exact solver and by the iterative one.

    solver      trait          null fit                        test of a variant
    exact       quantitative   REML on the GRM's eigenvalues   Wald, at the variant's own REML estimate
    exact       binary         PQL                             score, with x'Px from a Cholesky factor
    iterative   either         Lanczos; conjugate gradients    score, with x'Px from a Nyström approximation

The fits are the plain data of `null_fit`, which makes the iterative solver's tests. `exact` makes the others.

A *null fit* is the model of a trait on its covariates and a random effect whose covariance is `ratio` times the GRM K,
with no tested variant. A binary trait's is logistic, and is fitted by penalised quasi-likelihood (PQL). With P the
inverse of I + ratio K with the covariates projected out, a variant x has the score x'Py, whose variance is proportional
to x'Px. A *LOCO group* is a set of variants, usually a chromosome, that is left out of K when they are tested, and
`NO_GROUP` leaves out nothing.

A `Spectrum` is the REML likelihood of the ratio. `relatedness` supplies K, and its `once` computes a value once for all
shards.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.eigenbasis import Eigenbasis, decompose
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_cli.lmm.iterative import ProjectedGrms, estimate_spectrum
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.nonnormal.permutation_null import MAX_VARIANCE_PCS
from bayesgen_cli.lmm.nystrom import NystromSketch, calibrate
from bayesgen_cli.lmm.pql import LogisticMixedModel, to_liability_scale
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import GrmAxes, GroupFit, NullEstimates, NullFit
from bayesgen_cli.models.gwas.relatedness import Relatedness
from bayesgen_kernels.arrays import Floats

_EXACT_BINARY_SPECTRUM_UP_TO = 600
"""PQL needs a new spectrum at every step, so with more samples than this even the exact solver uses Lanczos."""


@dataclass(frozen=True)
class MixedModelFitter:
    """Fits the null mixed models of a cohort's traits."""

    cohort: Cohort
    relatedness: Relatedness
    randomness: SampleRandomness
    precision: type[np.floating]
    """The precision in which the exact solver multiplies genotypes."""

    @cached_property
    def _fits(self) -> list[NullModel]:
        return self.cohort.fits()

    def whole_eigenbasis(self) -> Eigenbasis:
        """Decompose the whole GRM, once for all the groups and shards."""
        relatedness, markers = self.relatedness, self.relatedness.markers
        loco = markers is not None and bool(np.any(markers.groups != NO_GROUP))

        def compute() -> tuple[Floats, Floats]:
            return decompose(relatedness.dense_grm.matrix, self._fits[0], loco and self.precision is np.float32)

        return relatedness.cached(
            "eigenbasis", 2, lambda: Eigenbasis(*relatedness.once("eigenvectors", compute), self._fits, self.precision)
        )

    def fit_linear_exactly(self) -> list[NullFit]:
        """Fit every quantitative trait by REML, through the whole GRM's eigendecomposition."""

        def fit(trait: int) -> NullFit:
            whole = self.whole_eigenbasis()
            spectrum = whole.spectrum(trait)
            estimates = NullEstimates(spectrum.heritability(self.relatedness.mean_diagonal), spectrum.best_ratio)
            return NullFit(estimates, {}, whole.score_model(trait, spectrum.best_ratio).whitened_residuals)

        return self.relatedness.once("fits", lambda: [fit(trait) for trait in range(len(self._fits))])

    def exact_axes(self) -> GrmAxes:
        """Give the whole GRM's leading eigenvectors."""
        return self.relatedness.once(
            "axes", lambda: GrmAxes(self.whole_eigenbasis().eigenvectors[:, ::-1][:, :MAX_VARIANCE_PCS].copy(), {})
        )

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

    def fit_logistic_exactly(self, trait: int) -> NullFit:
        """Fit a binary trait with the whole GRM. Each LOCO group's fit will start from its log odds."""

        def fit() -> NullFit:
            estimates, whole = self._estimate(trait)
            return NullFit(estimates, {NO_GROUP: GroupFit(whole.residuals, 1.0, whole.log_odds)})

        return self.relatedness.once(f"fit{trait}", fit)

    @cached_property
    def axes(self) -> GrmAxes:
        """The leading axes of the GRM without each LOCO group, by Nyström's approximation."""

        def compute() -> GrmAxes:
            grm = self.relatedness.implicit_grm
            assert grm.markers.groups is not None
            sketch, groups = NystromSketch.of(grm, self.randomness), np.union1d(grm.markers.groups, self._groups)
            return GrmAxes(
                sketch.vectors, {group: sketch.root(grm, self._left_out(group)) for group in groups.tolist()}
            )

        return self.relatedness.once("axes", compute)

    @cached_property
    def _groups(self) -> list[int]:
        return np.unique(self.relatedness.groups).tolist()

    def _left_out(self, group: int) -> int:
        """Give the group to leave out when `group` is tested.

        The factor is calibrated for GRMs that lack a group, so a chromosome outside the GRM leaves out the smallest.
        """
        groups, sizes = np.unique(np.asarray(self.relatedness.implicit_grm.markers.groups), return_counts=True)
        return int(groups[sizes.argmin()]) if group == NO_GROUP and NO_GROUP not in groups else group

    def _solve_iteratively(self, trait: int, axes: GrmAxes) -> NullFit:
        """Estimate a trait's variances, and solve its equations for all LOCO groups together."""
        grm, groups = self.relatedness.implicit_grm, [self._left_out(group) for group in self._groups]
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
        by_group = {
            group: GroupFit(solved[:, k].copy(), factor, fits[k].log_odds) for k, group in enumerate(self._groups)
        }
        return NullFit(replace(estimates, calibration_error=error), by_group, blup_residuals)

    def fit_iteratively(self, trait: int) -> NullFit:
        """Fit one trait's null model by conjugate gradients, without forming the GRM. Its tests also need `axes`."""
        return self.relatedness.once(f"null{trait}", partial(self._solve_iteratively, trait, self.axes))
