"""The core of LD score regression: weighted least squares of products of z on LD scores, with a block jackknife.

The model is E[z²] = intercept + N sum_C tau_C l(j, C), for LD scores l and annotations C (Bulik-Sullivan et al. 2015;
Finucane et al. 2015). For two traits, z1 z2 and sqrt(N1 N2) take the places of z² and N.

The weights depend on the response's expected value, which a *mean model* gives as intercept + slope N l, for the total
LD score l. It is an array of (intercept, slope) rows: one for the response and, for a product, one for each trait's z².
A *major* block is a jackknife block with a locus so strong that it is left out of the intercept's estimate.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_scores import Categories
from bayesgen_cli.inference.jackknife import N_BLOCKS, Jackknifed, block_bounds, leave_one_out, solve_blocks
from bayesgen_cli.models.ld.major_loci import NO_BLOCKS, in_blocks, solve_with_major_loci
from bayesgen_cli.models.ld.sums import ld_scores
from bayesgen_kernels.arrays import Bools, Floats, Ints

_UPDATES = 2
"""As in ldsc, the weights are updated from the fit this many times."""
_ROWS_AT_ONCE = 8192
# Scores in files have three decimals, so a combination that ought to be 0 keeps a mean square near 1e-7.
_ROUNDING_VARIANCE = 1e-6
_NEARLY_SINGULAR = 1e-5
"""Regressors are collinear if their correlations have a smaller eigenvalue that rounding could explain."""
_SINGULAR = 1e-11
"""Under this eigenvalue they are collinear in any case."""
_MAX_NOISE = 0.5
"""At most this share of a regressor's variance is removed as noise. Near 1, its slope would have no bounds."""


@dataclass(frozen=True)
class LDScoreDesign:
    """The LD scores of the variants in a regression, in genome order."""

    values: np.ndarray
    """The shape is regressors by variants."""
    total: Floats
    """The sum of the annotations' scores, which sets the weights. Further regressors need be no part of it."""
    weight_scores: Floats
    """These sum r² over the regression variants only. Their inverse keeps variants in LD from counting many times."""
    categories: Categories
    source: str = "the LD scores"
    n_blocks: int = N_BLOCKS
    """At most this many jackknife blocks are used by default."""
    independent_blocks: int = N_BLOCKS
    """At most this many blocks are longer than the reach of LD."""
    noise: Floats | None = None
    """For the last few regressors, the sampling variance of each value. Ignored, it would flatten their slopes."""

    def take(self, index: Ints) -> "LDScoreDesign":
        """Keep the variants in `index`, which is ascending."""
        if index.size == self.total.size:
            return self
        values = np.empty((len(self.values), index.size), self.values.dtype)
        for row, full_row in zip(values, self.values, strict=True):
            row[:] = full_row[index]
        noise = None if self.noise is None else self.noise[:, index]
        taken = replace(self, values=values, total=self.total[index], weight_scores=self.weight_scores[index])
        return replace(taken, noise=noise)


@dataclass(frozen=True)
class LDScoreFit:
    """The jackknifed estimates of one LD score regression."""

    tau: Jackknifed
    """For each regressor, this is the h2 or genetic covariance of one variant."""
    total: Jackknifed
    """This is the h2 or genetic covariance of all the variants that are counted."""
    intercept: Jackknifed
    fixed_intercept: bool
    major_blocks: Ints = field(default_factory=NO_BLOCKS.copy)
    """The jackknife blocks that a free intercept was estimated without."""
    too_noisy: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """It marks the noisy regressors whose slopes are still attenuated."""


def _check_rank(xtx: Floats, design: LDScoreDesign, intercept: bool) -> None:
    """Stop if a regressor is all zero, if some are collinear, or if one is confined to one jackknife block.

    `xtx` is each block's X'X, with the intercept last. `intercept` says whether that is to be estimated.
    """
    names, total_xtx = [*design.categories.names, "the intercept"], xtx.sum(axis=0)
    scale = np.sqrt(total_xtx.diagonal())
    if (empty := np.flatnonzero(scale == 0)).size:
        raise InputError(
            f"{design.source}: the LD scores of {examples(names[i] for i in empty)} are 0 at all of the study's "
            "variants. Remove that annotation."
        )
    eigenvalues, eigenvectors = np.linalg.eigh(total_xtx / scale / scale[:, None])
    # This is the mean square over variants of each eigenvector's combination of regressors, in their own units.
    mean_squares = eigenvalues / np.square(eigenvectors / scale[:, None]).sum(axis=0) / total_xtx[-1, -1]
    n_estimated = len(total_xtx) - (not intercept)
    singular = (eigenvalues < _SINGULAR) | ((eigenvalues < _NEARLY_SINGULAR) & (mean_squares < _ROUNDING_VARIANCE))
    involved = np.flatnonzero(np.abs(eigenvectors[:, singular]).max(axis=1, initial=0) > 1e-2)
    if involved.size and involved[-1] < n_estimated:
        advice = (
            "Fix the intercept with --intercept-h2" if involved[-1] == len(total_xtx) - 1 else "Remove one annotation"
        )
        raise InputError(
            f"{design.source}: the LD scores are collinear, in {examples((names[i] for i in involved), 8)}. {advice}."
        )
    min_squares = leave_one_out(xtx.diagonal(axis1=1, axis2=2)).min(axis=0)
    in_one_block = np.flatnonzero(min_squares < 1e-9 * total_xtx.diagonal())
    if in_one_block.size:
        raise InputError(
            f"{design.source}: the LD scores of {examples(names[i] for i in in_one_block)} lie in one jackknife "
            "block, so there is no standard error. Remove that annotation, or raise --n-blocks."
        )


@dataclass(frozen=True)
class RegressionResponse:
    """The regression's response for each variant, which is z² or the product of two traits' z."""

    y: Floats
    n: Floats
    """This is the sample size or, for a product, the geometric mean of the two."""
    margins: tuple[tuple[Floats, LDScoreFit], ...] = ()
    """For a product, these are each trait's N and the fit of its z²."""

    def take(self, index: Ints) -> "RegressionResponse":
        """Keep the variants in `index`."""
        return RegressionResponse(self.y[index], self.n[index], tuple((n[index], fit) for n, fit in self.margins))


@dataclass(frozen=True)
class _WeightedRegression:
    """One response on one design, with its jackknife blocks."""

    design: LDScoreDesign
    response: RegressionResponse
    mean_n: float
    bounds: Ints
    """Jackknife block b has the variants from `bounds[b]` up to `bounds[b + 1]`."""
    compiled: bool
    """Whether a single regressor's cross-products are left to the compiled kernel."""
    major_blocks: Ints

    def mean_model(self, total: Floats | float, intercept: Floats | float) -> Floats:
        """Give the mean model for this intercept and this `total` h2 or genetic covariance.

        The slope is the total, clipped to its possible range, over the number of variants.
        """
        margins, count = self.response.margins, self.design.categories.counts.sum()
        rows = [(intercept, np.clip(total, -1 if margins else 0, 1) / count)]
        return np.array(rows + [(fit.intercept.estimate, fit.total.estimate.clip(0, 1) / count) for _, fit in margins])

    def weights(self, rows: slice, scores: Floats, mean_model: Floats) -> Floats:
        """Return the regression weights of `rows`: 1 / (the response's variance times its weight score).

        The variance is proportional to E[z1 z2]² + E[z1²] E[z2²], with the expectations that `mean_model` gives.
        """
        scores = np.maximum(scores[rows], 1)
        sizes = (self.response.n, *(n for n, _ in self.response.margins))
        mean, *margins = (a + b * n[rows] * scores for (a, b), n in zip(mean_model, sizes, strict=True))
        variance = np.square(mean) + np.abs(margins[0] * margins[1]) if margins else np.square(mean)
        return 1 / (variance * np.maximum(self.design.weight_scores[rows], 1))

    def cross_products(self, scores: Floats, mean_model: Floats) -> Floats:
        """Return A'WA for each jackknife block, where W has the regression weights.

        The columns of A are the c regressors times N, a constant and the response, so each matrix is c + 2 square.
        """
        design, y, n, c = self.design, self.response.y, self.response.n, len(self.design.values)
        if self.compiled and c == 1:
            from bayesgen_kernels.ldsc.sums import block_sums

            sizes = (n for n, _ in self.response.margins)
            return block_sums(design.total, y, n, scores, design.weight_scores, self.bounds, mean_model, *sizes)
        products, buffer = np.zeros((self.bounds.size - 1, c + 2, c + 2)), np.empty((c + 2, _ROWS_AT_ONCE))
        # A run of variants at a time, which stays in the cache.
        sqrt_weights = np.empty(y.size)
        for start in range(0, y.size, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            np.sqrt(self.weights(rows, scores, mean_model), out=sqrt_weights[rows])
        for block, (first, end) in zip(products, pairwise(self.bounds.tolist()), strict=True):
            for start in range(first, end, _ROWS_AT_ONCE):
                stop = min(end, start + _ROWS_AT_ONCE)
                rows = slice(start, stop)
                part = buffer[:, : stop - start]
                part[c] = sqrt_weight = sqrt_weights[rows]
                np.multiply(design.values[:, rows], sqrt_weight * n[rows], out=part[:c])
                np.multiply(y[rows], sqrt_weight, out=part[c + 1])
                block += part @ part.T
        return products

    def correct_attenuation(self, cross_products: Floats, scores: Floats, mean_model: Floats) -> Bools:
        """Subtract the noisy regressors' sampling variance from their sums of squares in `cross_products`, in place.

        Error in a regressor biases its slope towards 0. At most `_MAX_NOISE` of the variance that the other regressors
        leave unexplained is removed. The returned mask marks the regressors that have more noise than that.
        """
        if (noise := self.design.noise) is None:
            return np.zeros(0, bool)
        weights = self.weights(slice(None), scores, mean_model) * np.square(self.response.n / self.mean_n)
        noise_by_block = np.add.reduceat(noise * weights, self.bounds[:-1], axis=1).T
        noisy = len(self.design.values) + np.arange(-len(noise), 0)
        noise_shares = (
            noise_by_block.sum(axis=0) * np.linalg.inv(cross_products[:, :-1, :-1].sum(axis=0)).diagonal()[noisy]
        )
        cross_products[:, noisy, noisy] -= noise_by_block * _MAX_NOISE / np.maximum(noise_shares, _MAX_NOISE)
        return noise_shares > _MAX_NOISE

    def fit(self, scores: Floats, mean_model: Floats, intercept: float | None, check_rank: bool = False) -> LDScoreFit:
        """Fit once, with the weights that `mean_model` gives. `intercept` is None if it is to be estimated."""
        c = len(self.design.values)
        # The regressors are divided by the mean N, which puts them on a scale like the constant's.
        units = np.append(np.full(c, 1 / self.mean_n), [1, 1])
        cross_products = self.cross_products(scores, mean_model) * units * units[:, None]
        if check_rank:
            _check_rank(cross_products[:, :-1, :-1], self.design, intercept is None)
        try:
            too_noisy = self.correct_attenuation(cross_products, scores, mean_model)
            xtx, xty = cross_products[:, :-1, :-1], cross_products[:, :-1, -1]
            if intercept is None and self.major_blocks.size:
                coefficients = solve_with_major_loci(xtx, xty, self.major_blocks)
            elif intercept is None:
                coefficients = solve_blocks(xtx, xty).values
            else:
                coefficients = solve_blocks(xtx[:, :c, :c], xty[:, :c] - intercept * xtx[:, :c, c]).values
                coefficients = np.column_stack([coefficients, np.full(len(coefficients), intercept)])
        except np.linalg.LinAlgError as error:
            raise InputError(
                f"{self.design.source}: the LD scores are collinear once a jackknife block is left out. "
                "Remove the smallest annotations, or raise --n-blocks."
            ) from error
        tau = coefficients[:, :c] / self.mean_n
        total = Jackknifed(tau @ self.design.categories.counts)
        return LDScoreFit(
            Jackknifed(tau), total, Jackknifed(coefficients[:, c]), intercept is not None, self.major_blocks, too_noisy
        )

    def reweighted(
        self, start: Floats, intercept: float | None, updates: int, scores: Floats | None = None
    ) -> LDScoreFit:
        """Fit with the weights from the mean model `start`, and then `updates` times with those from the last fit.

        `scores` stand for the LD scores in the updated weights.
        """
        fit = self.fit(self.design.total, start, intercept, check_rank=True)
        for _ in range(updates):
            mean_model = self.mean_model(fit.total.estimate, fit.intercept.estimate)
            fit = self.fit(self.design.total if scores is None else scores, mean_model, intercept)
        return fit


def regress(
    design: LDScoreDesign,
    response: RegressionResponse,
    intercept: float | None = None,
    n_blocks: int = N_BLOCKS,
    *,
    updates: int = _UPDATES,
    major: Ints = NO_BLOCKS,
    first_step: Bools | None = None,
    compiled: bool = False,
) -> LDScoreFit:
    """Fit LD score regression by iteratively reweighted least squares, from moment estimates.

    `intercept` is None if it is to be estimated. The `major` jackknife blocks count for the slopes, but not for the
    intercept. With `first_step`, only those variants estimate the intercept, and all then estimate the slope, which is
    ldsc's two-step estimator for one annotation. `compiled` uses the kernel for one annotation, which repays its
    loading over many fits.
    """
    y, n = response.y, response.n
    regression = _WeightedRegression(design, response, float(n.mean()), block_bounds(y.size, n_blocks), compiled, major)
    null_intercept = 0.0 if response.margins else 1.0
    start_intercept = null_intercept if intercept is None else intercept
    # A major locus in strong LD would raise this moment, and so lower its own weight.
    rows = ~in_blocks(major, y.size, n_blocks) if major.size else slice(None)
    moment_estimate = (
        design.categories.counts.sum() * np.sum(y[rows] - start_intercept) / (n[rows] @ design.total[rows])
    )
    start = regression.mean_model(moment_estimate, start_intercept)
    if first_step is None:
        return regression.reweighted(start, intercept, updates)

    index, x = np.flatnonzero(first_step), design.total * n / regression.mean_n
    bounds = block_bounds(index.size, n_blocks)
    first_regression = replace(regression, design=design.take(index), response=response.take(index), bounds=bounds)
    # ldsc's updates in this step take the regressor for the LD score, which differs where N varies.
    intercept_fit = first_regression.reweighted(start, None, updates, x[index]).intercept
    regression = replace(regression, bounds=np.concatenate([[0], index[bounds[1:-1]], [y.size]]))
    slope_fit = regression.reweighted(start, float(intercept_fit.estimate), updates)
    # The slope falls as the intercept rises, which carries the intercept's jackknife error into the slope's.
    weighted = x * regression.weights(slice(None), design.total, start)
    slope_per_intercept = weighted.sum() / (weighted @ x) / regression.mean_n
    tau = slope_fit.tau.values - slope_per_intercept * (intercept_fit.values - intercept_fit.estimate)[:, None]
    return LDScoreFit(Jackknifed(tau), Jackknifed(tau @ design.categories.counts), intercept_fit, False)


def plain_design(study: Harmonised, panel: LDPanel, threads: int = 1) -> LDScoreDesign:
    """Give the design of an unpartitioned regression on a study's variants.

    Their LD scores sum r² over all the panel's variants, and their weight scores over the study's alone.
    """
    weights = np.zeros((panel.n_variants, 2), np.float32)
    weights[:, 0] = weights[study.index, 1] = 1
    scores, weight_scores = np.ascontiguousarray(ld_scores(panel, weights, threads)[study.index].T)
    categories = Categories(("all",), np.array([float(panel.n_variants)]))
    return LDScoreDesign(scores[None], scores, weight_scores, categories, panel.name)
