"""The residual bootstrap, without building a replicate.

A replicate is mu + S * (E / S)[:, drawn], where S = sqrt(mu (1 - mu)). A few patterns over samples make up every row
of S, so each column of each replicate is a short sum of columns of one wide matrix, W. One pass gives W'W, from which
a replicate's Gram matrix, and so its fit, follows at a cost that does not depend on the number of probes. Its effects
are W times a vector of weights, and one more pass applies the weights of all replicates.
The few probes whose S the patterns cannot follow are left out of W, and resampled directly.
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
_MOST_PATTERNS = 6
"""At most this many patterns are kept, since each adds a column for every sample."""
_MOST_COLUMNS = 6000
"""The number of those columns is limited too, to bound the memory."""
_DIRECT_ERROR = 0.1
"""A probe whose S the patterns miss by more than this relative error is resampled directly."""
_MOST_DIRECT = 256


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
    members, columns = np.argsort(clusters, kind="stable").reshape(sizes.size, -1), np.empty(n, np.int64)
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
    spread: Singles
    scaled: Floats
    """The residuals E divided by S."""

    def rows(self, drawn: Resample) -> Floats:
        """Give these probes' coefficients and departures from the mean, in one replicate."""
        return np.hstack([self.coefficients, self.spread * self.scaled[:, drawn.columns] * drawn.signs])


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
        probes = self._worst_followed() if as_published and len(self.patterns) > 1 else np.zeros(0, np.int64)
        fit = regression.fit(data.read(probes))
        spread = self._spread(fit)
        self.direct_probes = _DirectProbes(probes, fit.coefficients, spread, fit.residuals * self._gains(fit) / spread)

    def _spread(self, fit: BlockFit) -> Singles:
        """Give S for a block of probes, divided by each row's mean."""
        mean = (fit.coefficients @ self.regression.design.T).astype(np.float32).clip(_CLIP, 1 - _CLIP)
        spread = np.sqrt(mean * (1 - mean))
        return spread / spread.mean(axis=1, keepdims=True)

    def _further_patterns(self) -> Floats:
        """Find the patterns of S over samples, as the leading eigenvectors of its Gram matrix."""

        def gram_of(values: Floats, _index: Ints) -> Singles:
            departures = self._spread(self.regression.fit(values)) - 1
            return departures.T @ departures

        gram = np.zeros((self.n, self.n))
        for part in self.data.each_block(gram_of, self.threads, "Bootstrap, pass 1"):
            gram += part
        sizes, vectors = np.linalg.eigh(gram / (self.data.n_probes * self.n))
        count = min(int((sizes.cumsum() > _PATTERN_ERROR**2).sum()), _MOST_PATTERNS - 1, _MOST_COLUMNS // self.n - 1)
        return vectors[:, ::-1][:, : max(count, 0)].T * np.sqrt(self.n)

    def _worst_followed(self) -> Ints:
        """Of the probes that the patterns miss, find those that vary most in a replicate."""
        patterns = self.patterns.astype(np.float32)

        def variances(values: Floats, _index: Ints) -> Floats:
            fit = self.regression.fit(values)
            spread, found = self._spread(fit), np.zeros(len(values))
            errors = np.abs(spread @ patterns.T / self.n @ patterns / spread - 1).max(axis=1)
            missed = (errors > _DIRECT_ERROR) & ~np.isnan(fit.variance)
            found[missed] = ((fit.residuals[missed] / spread[missed]) ** 2).sum(axis=1)
            return found

        sizes = np.concatenate(list(self.data.each_block(variances, self.threads, "Bootstrap, pass 2")))
        return np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_DIRECT, np.count_nonzero(sizes))])

    def _gains(self, fit: BlockFit) -> Floats:
        """Give the factor on each probe's residuals that makes up for the zeros at its missing values."""
        lost = fit.factor / self.regression.factor * self.n / np.maximum(self.n - count_missing(fit.missing), 1)
        return np.where(np.isnan(fit.variance), 0, np.sqrt(lost))[:, None]

    def _wide(self, values: Floats, index: Ints) -> Singles:
        """Give a block's rows of W: the coefficients, and then E / S times each pattern's part of S."""
        fit, patterns = self.regression.fit(values), self.patterns.astype(np.float32)
        residuals, shares = fit.residuals.astype(np.float32), np.ones((len(values), 1), np.float32)
        if len(patterns) > 1:
            spread = self._spread(fit)
            shares = spread @ patterns.T / self.n
            # The patterns cannot follow a mean that runs into 0 or 1. Such a probe's residuals are drawn unscaled.
            shares[(shares @ patterns < spread / 2).any(axis=1), 1:] = 0
            residuals /= shares @ patterns
        shares *= self._gains(fit)
        wide = np.empty((len(values), self.width), np.float32)
        wide[:, : self.n_fixed] = fit.coefficients * (~np.isnan(fit.variance) | ~fit.missing.any(axis=1))[:, None]
        for part, share in zip(np.split(wide[:, self.n_fixed :], len(patterns), axis=1), shares.T, strict=True):
            np.multiply(residuals, share[:, None], out=part)
        wide[np.isin(index, self.direct_probes.probes)] = 0
        return wide

    def _drawn_rows(self, rows: Singles, drawn: Resample) -> Singles:
        """Turn a row for each column of W into one for each coefficient and each sample of a replicate."""
        mixed = np.zeros((self.n_fixed + self.n, rows.shape[1]), np.float32)
        mixed[: self.n_fixed] = rows[: self.n_fixed]
        for number, pattern in enumerate((self.patterns * drawn.signs).astype(np.float32)):
            picked = rows.take(self.n_fixed + number * self.n + drawn.columns, axis=0)
            picked *= pattern[:, None]
            mixed[self.n_fixed :] += picked
        return mixed

    def _on_wide(self, on_coefficients: Floats, on_samples: Floats, drawn: Resample) -> Floats:
        """Express weights on the coefficients and on a replicate's departures from mu as weights on W.

        The estimates of the directly resampled probes follow them.
        """
        parts = (np.bincount(drawn.columns, pattern * drawn.signs * on_samples, self.n) for pattern in self.patterns)
        direct = self.direct_probes.rows(drawn) @ np.append(on_coefficients, on_samples)
        return np.concatenate([on_coefficients, *parts, direct])

    def fixed_weights(self, drawn: Resample) -> Floats:
        """Give the weights on W of a replicate's least-squares effects, less a constant."""
        return self._on_wide(np.zeros(self.n_fixed), self.regression.contrast, drawn)

    def published_weights(self, dim: int) -> Callable[[Resample], Floats]:
        """Compute W'W, and give the function for the weights of a replicate's published estimator."""
        from scipy.linalg import eigh

        if dim == 0:
            return self.fixed_weights

        def gram_of(values: Floats, index: Ints) -> Singles:
            wide = self._wide(values, index)
            return wide.T @ wide

        p, size = self.n_fixed, self.n_fixed + self.n
        whole = np.zeros((self.width, self.width), np.float32)
        for part in self.data.each_block(gram_of, self.threads, "Bootstrap, pass 3"):
            whole += part
        # [coefficients, departures] times (I + before @ after) is [the replicate's coefficients, its residuals].
        before = np.vstack([np.zeros((p, p)), self.regression.solver])
        after = np.hstack([np.eye(p), -self.regression.design.T])

        def weights(drawn: Resample) -> Floats:
            gram = self._drawn_rows(self._drawn_rows(whole, drawn).T.copy(), drawn).astype(np.float64)
            if len(direct := self.direct_probes.rows(drawn)):
                gram += direct.T @ direct
            half = gram @ before
            half += after.T @ (before.T @ half) / 2
            gram += np.hstack([half, after.T]) @ np.vstack([after, half.T])
            wanted = size - dim, size - 1
            top = eigh(gram.T.astype(np.float32), subset_by_index=wanted, overwrite_a=True, check_finite=False)[1]
            kept = -top @ top[TRAIT].astype(np.float64)
            kept[TRAIT] += 1
            kept += before @ (after @ kept)
            return self._on_wide(kept[:p], kept[p:], drawn)

        return weights

    def plan_standard_errors(
        self, estimators: list[Callable[[Resample], Floats]], replicates: int, seed: int, clusters: Ints | None = None
    ) -> Stages[Floats]:
        """Plan the SDs over replicates, as estimators by probes. Each batch of replicates is a unit."""

        def of_batch(batch: int) -> list[list[Floats]]:
            draws = batch_draws(seed, batch, replicates, self.n, clusters)
            return [[estimator(drawn) for estimator in estimators] for drawn in draws]

        batches = range(-(-replicates // BATCH))
        return over_items("bootstraps", of_batch, batches, self.threads, partial(self._standard_errors, replicates))

    def _standard_errors(self, replicates: int, batches: Iterator[list[list[Floats]]]) -> Floats:
        """Apply the weights of all replicates to W in one pass over the probes."""
        found: list[list[Floats]] = []
        with progress("Replicates") as update:
            for part in batches:
                found += part
                update(len(found), replicates)
        weights = np.array(found).swapaxes(0, 1)
        weights = (weights - weights.mean(axis=1, keepdims=True)) / np.sqrt(replicates - 1)
        weights, direct = np.split(weights, [self.width], axis=2)
        if replicates > self.width:
            weights = np.asarray(np.linalg.qr(weights, mode="r"))

        def deviations(weights: Singles, values: Floats, index: Ints) -> Singles:
            return np.linalg.norm(weights @ self._wide(values, index).T, axis=1)

        work = partial(deviations, np.ascontiguousarray(weights, np.float32))
        errors = np.hstack(list(self.data.each_block(work, self.threads, "Bootstrap, last pass"))).astype(np.float64)
        errors[:, self.direct_probes.probes] = np.linalg.norm(direct, axis=1)
        return errors


def with_errors(estimates: ProbeEffects, errors: Floats, replicates: int, clusters: Ints | None = None) -> ProbeEffects:
    """Give the estimates with bootstrap errors, whose own noise costs degrees of freedom (Satterthwaite's rule)."""
    df = np.maximum(estimates.df if clusters is None else np.minimum(estimates.df, clusters.max()), 1)
    se = np.where(np.isnan(estimates.se) | (errors == 0), np.nan, errors)
    return ProbeEffects(estimates.beta, se, 1 / (1 / df + 1 / (replicates - 1)))
