"""The exact solver's tests, for which each LOCO group's GRM is decomposed.

A quantitative trait gets a Wald test at each variant's own REML estimate. A binary trait is refitted by penalised
quasi-likelihood (PQL) without the group, and gets a score test whose x'Px comes from a Cholesky factor. Here P is the
inverse of I + ratio K with the covariates projected out, for the GRM K. A *LOCO group* is a set of variants, usually a
chromosome, that is left out of K when they are tested, and `NO_GROUP` leaves out nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.eigenbasis import Eigenbasis, decompose
from bayesgen_cli.lmm.glm import NullModel, projected_grm
from bayesgen_cli.lmm.grm import DenseGrm
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.pql import LogisticMixedModel
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_cli.lmm.sparse_grm import SparseGrm
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import GrmAxes, NullFit, permutation_nulls
from bayesgen_cli.models.gwas.scan import BlockTest, GroupModel, ScanModel
from bayesgen_cli.models.gwas.spooled_tests import SE, Z
from bayesgen_kernels.arrays import Floats, Ints

_MAX_CONCURRENT_CELLS = 2e8
"""The decompositions that run at once hold at most so many numbers, at four matrices each."""
_MANY_GROUPS = 8
"""Leaving out one of so many groups changes the correction for families by an eighth, so the whole GRM's serves."""


@dataclass(frozen=True)
class ExactGrms:
    """The GRMs of a cohort's samples, which are made or read when they are needed."""

    without: Callable[[int], Matrix]
    """Gives the GRM without a LOCO group."""
    whole: Callable[[], Eigenbasis] | None = None
    """Gives the whole GRM's decomposition, if the null fit left it at hand."""
    markers: GenotypeOperator | None = None
    """The GRM's variants, if every tested variant that varies is among them unscaled, as `lmm.downdate` needs."""

    def among(self, samples: Ints) -> "ExactGrms":
        """Keep some of the samples, in the order given."""
        return ExactGrms(lambda group: self.without(group)[np.ix_(samples, samples)])


def _with_df(tests: Floats, fit: NullModel) -> Floats:
    """Append a row of the t test's degrees of freedom to tests that are traits by (beta, se, t) by variants."""
    return np.concatenate([tests, np.full_like(tests[:, :1], fit.degrees_of_freedom - 1)], axis=1)


@dataclass(frozen=True)
class ExactTests:
    """Makes the exact tests of a cohort's traits."""

    cohort: Cohort
    grms: ExactGrms
    precision: type[np.floating]
    """The precision in which the tested variants are multiplied."""
    variant_ids: pl.Series
    """The tested variants' IDs."""
    n_groups: int
    corrects_for_families: bool
    """Whether a quantitative trait's LOCO tests allow for what small families share beyond the GRM."""

    def scan_models(self, fits: Mapping[int, NullFit], axes: GrmAxes | None) -> list[ScanModel]:
        """Give the models to scan with. Quantitative traits share one, and each binary trait has its own."""
        at_once = max(1, int(_MAX_CONCURRENT_CELLS // (4 * self.cohort.samples.size**2)))
        if self.cohort.binary:
            return [
                ScanModel([trait], partial(self._refit_logistic, trait, fit), max_concurrent=at_once)
                for trait, fit in fits.items()
            ]
        nulls = permutation_nulls(self._fits, self.cohort.saddlepoint, fits, axes)
        return [ScanModel(range(len(self._fits)), self._linear, nulls, at_once)]

    @cached_property
    def _fits(self) -> Sequence[NullModel]:
        return self.cohort.fits()

    @cached_property
    def _families(self) -> SparseGrm | None:
        return SparseGrm.of(self.grms.without(NO_GROUP), self._fits[0]) if self.corrects_for_families else None

    @cached_property
    def _whole_variance_ratios(self) -> Floats:
        assert self._families is not None
        return self._families.variance_ratios(self._eigenbasis(NO_GROUP))

    def _variance_ratios(self, group: int, basis: Callable[[], Eigenbasis]) -> Floats:
        """Give each trait's correction for small families, where `basis` decomposes the GRM without the group."""
        if group == NO_GROUP or self._families is None:
            return np.ones(len(self._fits))
        return self._whole_variance_ratios if self.n_groups >= _MANY_GROUPS else self._families.variance_ratios(basis())

    def _eigenbasis(self, group: int) -> Eigenbasis:
        """Decompose the GRM without a group."""
        if group == NO_GROUP and self.grms.whole is not None:
            return self.grms.whole()
        single = group != NO_GROUP and self.precision is np.float32
        return Eigenbasis(*decompose(self.grms.without(group), self._fits[0], single), self._fits, self.precision)

    def _linear(self, group: int) -> GroupModel:
        """Prepare the Wald tests of a group's variants."""
        basis = cache(partial(self._eigenbasis, group))

        if (downdated := self._downdated_test(group)) is None:
            basis()  # Before threads could each ask for it.
        # The ratio ignores distant relatives and populations, so it is not trusted to narrow an error.
        widening = np.sqrt(np.maximum(self._variance_ratios(group, basis), 1))[:, None]

        def test(block: GenotypeBlock) -> Floats:
            tests = downdated(block) if downdated else basis().test(block.centred(self.precision))
            tests[:, SE] *= widening
            tests[:, Z] /= widening
            return _with_df(tests, self._fits[0])

        return GroupModel(test, lambda trait: basis().score_model(trait))

    def _downdated_test(self, group: int) -> BlockTest | None:
        """Test a small group from the whole GRM's eigenvectors, or give None if it needs its own decomposition."""
        markers, ids, n = self.grms.markers, self.variant_ids, self.cohort.samples.size
        if group == NO_GROUP or markers is None:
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
            return tests[:, :, places.to_numpy()]

        return look_up

    def _refit_logistic(self, trait: int, whole: NullFit, group: int) -> GroupModel:
        """Refit by PQL without a group, and invert the Cholesky factor of the working covariance for x'Px."""
        from scipy.linalg import lapack

        cohort, variance, start = self.cohort, whole.estimates.ratio, whole.groups[NO_GROUP].log_odds
        assert start is not None and variance is not None
        model = LogisticMixedModel(cohort.names[trait], cohort.values[trait], cohort.design.matrix)
        grm = DenseGrm(self.grms.without(group))
        [fit], solved = model.refit(grm, model.linearise(start), variance, [NO_GROUP], 1e-5)
        covariance = variance * projected_grm(grm.matrix, fit)
        covariance[np.diag_indices_from(covariance)] += 1
        upper, failed = lapack.dpotrf(covariance.T, overwrite_a=1, clean=1)
        if failed:
            raise InputError("the GRM is not positive semi-definite. Leave out --kinship.")
        inverse = lapack.dtrtri(upper, overwrite_c=1)[0].astype(self.precision)
        scores = ScoreModel(fit, solved[:, 0], lambda rows: rows.astype(self.precision) @ inverse)
        return GroupModel(lambda block: _with_df(scores.test(block.centred())[None], fit), lambda _: scores)
