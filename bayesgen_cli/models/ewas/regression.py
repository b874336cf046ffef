"""Least squares for every probe at once, each on the samples in which it is not missing."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesgen_cli.data.methylation import Methylation, count_missing
from bayesgen_kernels.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class ResidualSpectrum:
    """The eigenvalues of the residuals, and the latent dimension that they imply."""

    eigenvalues: Floats
    """The eigenvalues with each sample standardised, the largest first."""
    threshold: float
    """The largest eigenvalue that noise would give."""

    @property
    def dim(self) -> int:
        return int((self.eigenvalues > self.threshold).sum())


TRAIT = 1
"""The trait's column of a design, after the intercept."""
# Keeps a missing value that nothing predicts, as when both of a pair are missing, from making its system singular.
_RIDGE = 1e-11
_MOST_VARIANCE_RATIO = 1e4
"""An effect is not estimable if missing values multiply its variance by more than this."""
_SYSTEM_ENTRIES = 1 << 22
_COLLINEAR = 1e-6
_ROUNDING = 1e-22
_CANCELLED = 1e-7
"""A residual sum of squares below this fraction of the total is recomputed, since subtraction loses it."""


class Subspace:
    """The span of orthonormal columns."""

    def __init__(self, basis: Floats) -> None:
        self.basis = basis
        self._hat: Floats | None = None

    def fill(self, values: Floats, missing: Bools, contrast: Floats | None = None) -> tuple[Floats, Floats, Ints]:
        """Impute each missing value by its row's fit, so that a fit to the whole row equals that to the observed.

        This also gives what the missing values add to the variance of `contrast`, in residual variances, and the
        degrees of freedom that they cost. A row with k missing takes one k by k system, however many columns the basis
        has.
        """
        counts, added = count_missing(missing), np.zeros(len(values))
        if not counts.any():
            return values, added, counts
        if self._hat is None:
            self._hat = self.basis @ self.basis.T
        filled, lost = values.copy(), counts.copy()
        for count in np.unique(counts[counts > 0]):
            alike, step = np.flatnonzero(counts == count), max(1, _SYSTEM_ENTRIES // count**2)
            for rows in np.split(alike, range(step, alike.size, step)):
                at = np.nonzero(missing[rows])[1].reshape(-1, count)
                filled[rows[:, None], at] = 0
                predicted = np.take_along_axis(filled[rows] @ self.basis @ self.basis.T, at, axis=1)
                weights = np.zeros_like(predicted) if contrast is None else contrast[at]
                system = np.eye(count) * (1 + _RIDGE) - self._hat[at[:, :, None], at[:, None, :]]
                identity = np.broadcast_to(np.eye(count), system.shape)
                solved = np.linalg.solve(system, np.dstack([predicted, weights, identity]))
                # A missing value that nothing predicts takes a parameter with it.
                lost[rows] -= np.rint(_RIDGE * solved[:, :, 2:].trace(axis1=1, axis2=2)).astype(np.int64)
                filled[rows[:, None], at] = solved[:, :, 0]
                added[rows] = (weights * solved[:, :, 1]).sum(axis=1)
        return filled, added, lost


class ProbeEffects(NamedTuple):
    """The trait's effect at each probe, its standard error (NaN if untestable) and its degrees of freedom."""

    beta: Floats
    se: Floats
    df: Floats

    @staticmethod
    def joined(parts: Iterable["ProbeEffects"]) -> "ProbeEffects":
        """Concatenate the estimates of consecutive blocks of probes."""
        return ProbeEffects(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class BlockFit:
    """The least-squares fits of a block of probes. Every array but `design` has a row for each probe."""

    design: Floats
    filled: Floats
    """The values, with the fitted value in place of each missing one."""
    coefficients: Floats
    missing: Bools
    df: Ints
    variance: Floats
    """The residual variance, or NaN if the probe is constant or too much of it is missing."""
    factor: Floats
    """The variance of the trait's coefficient, as a multiple of the residual variance."""
    estimable: Bools

    @cached_property
    def residuals(self) -> Floats:
        return self.filled - self.coefficients @ self.design.T

    @property
    def effects(self) -> Floats:
        return np.where(self.estimable, self.coefficients[:, TRAIT], np.nan)

    @property
    def estimates(self) -> ProbeEffects:
        return ProbeEffects(self.effects, np.sqrt(self.variance * self.factor), self.df.astype(np.float64))


class ProbeRegression:
    """A design matrix of samples by fixed effects, factorised once for all probes."""

    def __init__(self, design: Floats) -> None:
        self.design = design
        self.basis, triangle = np.linalg.qr(design)
        self._from_basis = np.linalg.inv(triangle).T
        self.solver = self.basis @ self._from_basis
        """Values times this are coefficients."""
        self.contrast = self.solver[:, TRAIT]
        self.factor = float(self.contrast @ self.contrast)
        self.df = design.shape[0] - design.shape[1]
        self._span = Subspace(self.basis)

    def fit(self, values: Floats) -> BlockFit:
        """Fit a block of values that is probes by samples, with NaN for missing."""
        missing = np.isnan(values)
        filled, added, lost = self._span.fill(values, missing, self.contrast)
        scores, df = filled @ self.basis, self.df - lost
        totals, varies = np.vecdot(filled, filled), np.ones(len(values), bool)
        squares = totals - np.vecdot(scores, scores)
        if (close := np.flatnonzero(squares <= _CANCELLED * totals)).size:
            squares[close] = ((filled[close] - scores[close] @ self.basis.T) ** 2).sum(axis=1)
            varies[close] = np.fmax.reduce(values[close], axis=1) > np.fmin.reduce(values[close], axis=1)
        estimable = added < _MOST_VARIANCE_RATIO * self.factor
        testable = varies & (df > 0) & estimable
        variance = np.where(testable, np.maximum(squares, _ROUNDING) / np.maximum(df, 1), np.nan)
        return BlockFit(
            self.design, filled, scores @ self._from_basis, missing, df, variance, self.factor + added, estimable
        )

    def estimates(self, data: Methylation, threads: int) -> ProbeEffects:
        """Estimate the trait's effect at every probe, in one pass over the data."""
        return ProbeEffects.joined(data.each_block(lambda values, _: self.fit(values).estimates, threads, "Regression"))


def independent_columns(design: Floats, candidates: Floats) -> Bools:
    """Say which candidate columns are not collinear with the design and the earlier candidates."""
    basis, kept = np.linalg.qr(design)[0], np.zeros(candidates.shape[1], bool)
    for j, column in enumerate(candidates.T):
        rest = centred = column - column.mean()
        for _ in range(2):
            rest = rest - basis @ (basis.T @ rest)
        if np.linalg.norm(rest) > _COLLINEAR * max(np.linalg.norm(centred), _COLLINEAR * np.linalg.norm(column)):
            basis, kept[j] = np.column_stack([basis, rest / np.linalg.norm(rest)]), True
    return kept


def top_eigenvectors(gram: Floats, count: int) -> Floats:
    """Give the leading `count` eigenvectors of a symmetric matrix, as columns."""
    return np.ascontiguousarray(np.linalg.eigh(gram)[1][:, ::-1][:, :count])
