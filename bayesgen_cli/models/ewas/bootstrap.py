"""The residual bootstrap of all probes, computed without building any replicate's matrix of values.

A replicate is mu + S * (E / S)[:, drawn], where mu holds the fitted means, E the residuals and S = sqrt(mu (1 - mu)),
all as probes by samples. Every row of S is close to a combination of a few vectors over samples, the *patterns*. So
each column of each replicate is a short sum of columns of one wide matrix, W. One pass gives W'W, from which a
replicate's Gram matrix, and so its fit, follows at a cost that does not depend on the number of probes. Its effects are
W times a vector of weights, and one more pass applies the weights of all replicates.

The few probes whose S the patterns approximate poorly are left out of W, and resampled directly.

Each probe's methylation is regressed on the design X, which is n samples by `n_fixed` effects. `regression.fit` gives a
block of probes' `coefficients`, `residuals`, mask of `missing` values and residual `variance` (NaN if the probe is
untestable). Its `factor` is the variance of the trait's coefficient over the residual variance. `regression.solver` is
X(X'X)⁻¹, and `contrast` is the trait's column of that. `data.each_block` calls a function with the values and row
numbers of each block of probes.

W has `n_fixed` columns of coefficients, and then n columns for each pattern. A *departure* is a replicate's value less
mu.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.methylation import Methylation, count_missing
from bayesgen_cli.execution.stages import Stages, over_items
from bayesgen_cli.models.ewas.regression import TRAIT, BlockFit, ProbeEffects, ProbeRegression
from bayesgen_kernels.arrays import Floats, Ints, Singles

BATCH = 25
"""Replicates come in batches of this many, each with its own stream of random numbers."""
_CLIP = 1e-5
"""Fitted means are kept this far from 0 and 1, where S would be 0."""
_PATTERN_ERROR = 0.003
"""Patterns are added until the RMS error that they leave in S is below this."""
_MAX_PATTERNS = 6
"""At most this many patterns are kept, since each adds a column for every sample."""
_MAX_COLUMNS = 6000
"""The number of those columns is limited too, to bound the memory."""
_DIRECT_ERROR = 0.1
"""A probe whose S the patterns miss by more than this relative error is resampled directly."""
_MAX_DIRECT = 256
"""At most this many probes are resampled directly, since each adds to the cost of every replicate."""


class Resample(NamedTuple):
    """One replicate: the sample whose residual each sample takes, and the sign that it is given."""

    columns: Ints
    signs: Floats


def draw(rng: np.random.Generator, n: int, clusters: Ints | None) -> Resample:
    """Resample the samples. Clusters of one size are drawn whole; those of several sizes each get a random sign."""
    if clusters is None:
        return Resample(rng.integers(n, size=n), np.ones(n))
    sizes = np.bincount(clusters)
    if np.ptp(sizes):
        return Resample(np.arange(n), rng.choice([-1.0, 1.0], sizes.size)[clusters])
    members = np.argsort(clusters, kind="stable").reshape(sizes.size, -1)
    columns = np.empty(n, np.int64)
    columns[members] = rng.permuted(members[rng.integers(sizes.size, size=sizes.size)], axis=1)
    return Resample(columns, np.ones(n))


def batch_draws(seed: int, batch: int, replicates: int, n: int, clusters: Ints | None) -> list[Resample]:
    """Draw the replicates of one batch, from that batch's own random stream."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(batch,)))
    return [draw(rng, n, clusters) for _ in range(min(BATCH, replicates - batch * BATCH))]


class _DirectProbes(NamedTuple):
    """The probes that are resampled directly."""

    probes: Ints
    coefficients: Floats
    relative_sd: Singles
    """S, divided by its mean over samples."""
    scaled: Floats
    """The residuals E divided by S."""

    def rows(self, drawn: Resample) -> Floats:
        """Give these probes' coefficients and departures from the mean, in one replicate."""
        return np.hstack([self.coefficients, self.relative_sd * self.scaled[:, drawn.columns] * drawn.signs])


class Bootstrap:
    """The residual bootstrap of one regression, over all probes."""

    def __init__(
        self, data: Methylation, regression: ProbeRegression, threads: int, as_published: bool = False
    ) -> None:
        """Prepare the bootstrap of a regression of the probes.

        Where a fitted mean reaches 0 or 1, E / S is huge. Only `as_published` follows the paper there.
        """
        self.data, self.regression, self.threads = data, regression, threads
        self.n, self.n_fixed = regression.design.shape
        self.patterns = np.ones((1, self.n))
        """Orthogonal rows with a mean square of 1, the first of them constant."""
        if data.scale == "beta":
            self.patterns = np.vstack([self.patterns, self._further_patterns()])
        self.width = self.n_fixed + self.patterns.size
        probes = self._poorly_approximated() if as_published and len(self.patterns) > 1 else np.zeros(0, np.int64)
        fit = regression.fit(data.read(probes))
        relative_sd = self._relative_sd(fit)
        self.direct_probes = _DirectProbes(
            probes, fit.coefficients, relative_sd, fit.residuals * self._missing_value_inflation(fit) / relative_sd
        )

    def _relative_sd(self, fit: BlockFit) -> Singles:
        """Give S for a block of probes, divided by each row's mean."""
        mean = (fit.coefficients @ self.regression.design.T).astype(np.float32).clip(_CLIP, 1 - _CLIP)
        relative_sd = np.sqrt(mean * (1 - mean))
        return relative_sd / relative_sd.mean(axis=1, keepdims=True)

    def _further_patterns(self) -> Floats:
        """Find the patterns of S over samples, as the leading eigenvectors of its Gram matrix.

        The eigenvalues are in rising order, so their cumulative sums are the mean squared errors left by dropping them.
        """

        def gram_of(values: Floats, _index: Ints) -> Singles:
            departures = self._relative_sd(self.regression.fit(values)) - 1
            return departures.T @ departures

        gram = np.zeros((self.n, self.n))
        for part in self.data.each_block(gram_of, self.threads, "Bootstrap, pass 1"):
            gram += part
        eigenvalues, eigenvectors = np.linalg.eigh(gram / (self.data.n_probes * self.n))
        count = min(
            int((eigenvalues.cumsum() > _PATTERN_ERROR**2).sum()), _MAX_PATTERNS - 1, _MAX_COLUMNS // self.n - 1
        )
        return eigenvectors[:, ::-1][:, : max(count, 0)].T * np.sqrt(self.n)

    def _poorly_approximated(self) -> Ints:
        """Of the probes whose S the patterns approximate poorly, find those that vary most in a replicate."""
        patterns = self.patterns.astype(np.float32)

        def variances(values: Floats, _index: Ints) -> Floats:
            """Give the sum of squares of E / S for each probe that the patterns fit poorly, and 0 for the others."""
            fit = self.regression.fit(values)
            relative_sd = self._relative_sd(fit)
            sums_of_squares = np.zeros(len(values))
            errors = np.abs(relative_sd @ patterns.T / self.n @ patterns / relative_sd - 1).max(axis=1)
            poor = (errors > _DIRECT_ERROR) & ~np.isnan(fit.variance)
            sums_of_squares[poor] = ((fit.residuals[poor] / relative_sd[poor]) ** 2).sum(axis=1)
            return sums_of_squares

        scores = np.concatenate(list(self.data.each_block(variances, self.threads, "Bootstrap, pass 2")))
        return np.sort(np.argsort(-scores, kind="stable")[: min(_MAX_DIRECT, np.count_nonzero(scores))])

    def _missing_value_inflation(self, fit: BlockFit) -> Floats:
        """Give the factor on each probe's residuals that makes up for the zeros at its missing values.

        Its square is the factor by which missing values raise the effect's variance, times n / (samples observed).
        """
        variance_ratio = (
            fit.factor / self.regression.factor * self.n / np.maximum(self.n - count_missing(fit.missing), 1)
        )
        return np.where(np.isnan(fit.variance), 0, np.sqrt(variance_ratio))[:, None]

    def _wide(self, values: Floats, index: Ints) -> Singles:
        """Give a block's rows of W: the coefficients, and then E / S times each pattern's part of S."""
        fit = self.regression.fit(values)
        patterns = self.patterns.astype(np.float32)
        residuals = fit.residuals.astype(np.float32)
        loadings = np.ones((len(values), 1), np.float32)
        if len(patterns) > 1:
            relative_sd = self._relative_sd(fit)
            loadings = relative_sd @ patterns.T / self.n
            # The patterns cannot follow a mean that runs into 0 or 1. Such a probe's residuals are drawn unscaled.
            loadings[(loadings @ patterns < relative_sd / 2).any(axis=1), 1:] = 0
            residuals /= loadings @ patterns
        loadings *= self._missing_value_inflation(fit)
        wide = np.empty((len(values), self.width), np.float32)
        # An untestable probe with missing values may have arbitrary coefficients, so they are set to 0.
        wide[:, : self.n_fixed] = fit.coefficients * (~np.isnan(fit.variance) | ~fit.missing.any(axis=1))[:, None]
        for part, loading in zip(np.split(wide[:, self.n_fixed :], len(patterns), axis=1), loadings.T, strict=True):
            np.multiply(residuals, loading[:, None], out=part)
        wide[np.isin(index, self.direct_probes.probes)] = 0
        return wide

    def _drawn_rows(self, rows: Singles, drawn: Resample) -> Singles:
        """Turn a row for each column of W into one for each coefficient and each sample of a replicate.

        Sample i's row is the sum over patterns k of pattern_k[i] x sign[i] x the row of pattern k and the sample drawn
        for i. Applied to both sides of W'W, this gives the Gram matrix of the replicate's coefficients and departures.
        """
        mixed = np.zeros((self.n_fixed + self.n, rows.shape[1]), np.float32)
        mixed[: self.n_fixed] = rows[: self.n_fixed]
        for number, pattern in enumerate((self.patterns * drawn.signs).astype(np.float32)):
            picked = rows.take(self.n_fixed + number * self.n + drawn.columns, axis=0)
            picked *= pattern[:, None]
            mixed[self.n_fixed :] += picked
        return mixed

    def _weights_on_wide(self, on_coefficients: Floats, on_samples: Floats, drawn: Resample) -> Floats:
        """Express weights on the coefficients and on a replicate's departures from mu as weights on W.

        The estimates of the directly resampled probes follow them.
        """
        parts = (np.bincount(drawn.columns, pattern * drawn.signs * on_samples, self.n) for pattern in self.patterns)
        direct = self.direct_probes.rows(drawn) @ np.append(on_coefficients, on_samples)
        return np.concatenate([on_coefficients, *parts, direct])

    def fixed_weights(self, drawn: Resample) -> Floats:
        """Give the weights on W of a replicate's least-squares effects, less a constant."""
        return self._weights_on_wide(np.zeros(self.n_fixed), self.regression.contrast, drawn)

    def published_weights(self, dim: int) -> Callable[[Resample], Floats]:
        """Compute W'W, and give the function for the weights of a replicate's published estimator."""
        from scipy.linalg import eigh

        if dim == 0:
            return self.fixed_weights

        def gram_of(values: Floats, index: Ints) -> Singles:
            wide = self._wide(values, index)
            return wide.T @ wide

        p, size = self.n_fixed, self.n_fixed + self.n
        wide_gram = np.zeros((self.width, self.width), np.float32)
        for part in self.data.each_block(gram_of, self.threads, "Bootstrap, pass 3"):
            wide_gram += part
        # [coefficients, departures] times (I + before @ after) is [the replicate's coefficients, its residuals].
        before = np.vstack([np.zeros((p, p)), self.regression.solver])
        after = np.hstack([np.eye(p), -self.regression.design.T])

        def weights(drawn: Resample) -> Floats:
            """Find one replicate's top `dim` eigenvectors from W'W, and give its estimator's weights on W."""
            gram = self._drawn_rows(self._drawn_rows(wide_gram, drawn).T.copy(), drawn).astype(np.float64)
            if len(direct := self.direct_probes.rows(drawn)):
                gram += direct.T @ direct
            # With T = I + before @ after, this turns the Gram matrix G into T'GT by one update of low rank.
            half = gram @ before
            half += after.T @ (before.T @ half) / 2
            gram += np.hstack([half, after.T]) @ np.vstack([after, half.T])
            top_indices = size - dim, size - 1
            top = eigh(gram.T.astype(np.float32), subset_by_index=top_indices, overwrite_a=True, check_finite=False)[1]
            # The estimator is the trait's column less its projection on the top eigenvectors.
            kept = -top @ top[TRAIT].astype(np.float64)
            kept[TRAIT] += 1
            # These weights apply to coefficients and residuals. Turn them into weights on coefficients and departures.
            kept += before @ (after @ kept)
            return self._weights_on_wide(kept[:p], kept[p:], drawn)

        return weights

    def plan_standard_errors(
        self, estimators: list[Callable[[Resample], Floats]], replicates: int, seed: int, clusters: Ints | None = None
    ) -> Stages[Floats]:
        """Plan the SDs over replicates, as estimators by probes. Shards may divide the batches."""

        def of_batch(batch: int) -> list[list[Floats]]:
            draws = batch_draws(seed, batch, replicates, self.n, clusters)
            return [[estimator(drawn) for estimator in estimators] for drawn in draws]

        batches = range(-(-replicates // BATCH))
        return over_items("bootstraps", of_batch, batches, self.threads, partial(self._standard_errors, replicates))

    def _standard_errors(self, replicates: int, batches: Iterator[list[list[Floats]]]) -> Floats:
        """Apply the weights of all replicates to W in one pass over the probes.

        With the weights centred over replicates and divided by sqrt(replicates - 1), the SD of a probe's effect is the
        norm of weights @ its row of W. The R of a QR factorisation gives the same norms with fewer rows.
        """
        replicate_weights: list[list[Floats]] = []
        with progress("Replicates") as update:
            for part in batches:
                replicate_weights += part
                update(len(replicate_weights), replicates)
        weights = np.array(replicate_weights).swapaxes(0, 1)
        weights = (weights - weights.mean(axis=1, keepdims=True)) / np.sqrt(replicates - 1)
        weights, direct = np.split(weights, [self.width], axis=2)
        if replicates > self.width:
            weights = np.asarray(np.linalg.qr(weights, mode="r"))

        def standard_deviations(weights: Singles, values: Floats, index: Ints) -> Singles:
            return np.linalg.norm(weights @ self._wide(values, index).T, axis=1)

        work = partial(standard_deviations, np.ascontiguousarray(weights, np.float32))
        errors = np.hstack(list(self.data.each_block(work, self.threads, "Bootstrap, last pass"))).astype(np.float64)
        errors[:, self.direct_probes.probes] = np.linalg.norm(direct, axis=1)
        return errors


def with_errors(estimates: ProbeEffects, errors: Floats, replicates: int, clusters: Ints | None = None) -> ProbeEffects:
    """Give the estimates with bootstrap errors, whose own noise costs degrees of freedom (Satterthwaite's rule).

    The new degrees of freedom are 1 / (1 / df + 1 / (replicates - 1)), with df at most the number of clusters less 1.
    """
    df = np.maximum(estimates.df if clusters is None else np.minimum(estimates.df, clusters.max()), 1)
    se = np.where(np.isnan(estimates.se) | (errors == 0), np.nan, errors)
    return ProbeEffects(estimates.beta, se, 1 / (1 / df + 1 / (replicates - 1)))
