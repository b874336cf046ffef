"""Least squares for every probe at once, each on the samples in which it is not missing.

A probe's methylation values y are regressed on one design X, of samples by fixed effects. With X = QR, the hat matrix
is H = QQ', the coefficients are R⁻¹Q'y, and the residual sum of squares is |y|² - |Q'y|².
"""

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
_MAX_VARIANCE_RATIO = 1e4
"""An effect is not estimable if missing values multiply its variance by more than this."""
_SYSTEM_ENTRIES = 1 << 22
"""The linear systems for missing values are solved in batches of about this many entries, to bound the memory."""
_COLLINEAR = 1e-6
"""A column is collinear with others if its residual on them has under this fraction of its norm."""
_MIN_SUM_OF_SQUARES = 1e-22
"""A floor on the residual sum of squares, which keeps the standard error of an exact fit above 0."""
_CANCELLATION = 1e-7
"""A residual sum of squares below this fraction of the total is recomputed, since subtraction loses it."""


class Subspace:
    """The span of orthonormal columns."""

    def __init__(self, basis: Floats) -> None:
        self.basis = basis
        self._hat: Floats | None = None

    def fill(self, values: Floats, missing: Bools, contrast: Floats | None = None) -> tuple[Floats, Floats, Ints]:
        """Impute each missing value by its row's fit, so that a fit to the whole row equals that to the observed.

        This returns the filled values, what the missing values add to the variance of `contrast` (in residual
        variances), and the degrees of freedom that they cost. A row with k missing values takes one k by k system, (I -
        H) x = Hy on those k entries, where H is the hat matrix and y has 0 for them.

        A `contrast` c gives an estimate c'y. With c_m its entries at the missing values, they add c_m' (I - H)⁻¹ c_m to
        its variance, again on those k entries. The ridge times the trace of that inverse counts its singular
        directions.
        """
        counts, added_variance = count_missing(missing), np.zeros(len(values))
        if not counts.any():
            return values, added_variance, counts
        if self._hat is None:
            self._hat = self.basis @ self.basis.T
        filled, df_lost = values.copy(), counts.copy()
        for count in np.unique(counts[counts > 0]):
            same_count = np.flatnonzero(counts == count)
            batch_size = max(1, _SYSTEM_ENTRIES // count**2)
            for rows in np.split(same_count, range(batch_size, same_count.size, batch_size)):
                columns = np.nonzero(missing[rows])[1].reshape(-1, count)
                filled[rows[:, None], columns] = 0
                predicted = np.take_along_axis(filled[rows] @ self.basis @ self.basis.T, columns, axis=1)
                weights = np.zeros_like(predicted) if contrast is None else contrast[columns]
                system = np.eye(count) * (1 + _RIDGE) - self._hat[columns[:, :, None], columns[:, None, :]]
                identity = np.broadcast_to(np.eye(count), system.shape)
                solved = np.linalg.solve(system, np.dstack([predicted, weights, identity]))
                # A missing value that nothing predicts takes a parameter with it.
                df_lost[rows] -= np.rint(_RIDGE * solved[:, :, 2:].trace(axis1=1, axis2=2)).astype(np.int64)
                filled[rows[:, None], columns] = solved[:, :, 0]
                added_variance[rows] = (weights * solved[:, :, 1]).sum(axis=1)
        return filled, added_variance, df_lost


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
    """A design matrix of samples by fixed effects, factorised once for all probes.

    `basis` is Q. `contrast` holds the weights on the samples that give the trait's coefficient, and `factor`, their sum
    of squares, is that coefficient's variance over the residual variance when nothing is missing.
    """

    def __init__(self, design: Floats) -> None:
        self.design = design
        self.basis, r_factor = np.linalg.qr(design)
        self._from_basis = np.linalg.inv(r_factor).T
        self.solver = self.basis @ self._from_basis
        """X(X'X)⁻¹, which turns rows of values into rows of coefficients."""
        self.contrast = self.solver[:, TRAIT]
        self.factor = float(self.contrast @ self.contrast)
        self.df = design.shape[0] - design.shape[1]
        self._span = Subspace(self.basis)

    def fit(self, values: Floats) -> BlockFit:
        """Fit a block of values that is probes by samples, with NaN for missing."""
        missing = np.isnan(values)
        filled, added_variance, df_lost = self._span.fill(values, missing, self.contrast)
        scores, df = filled @ self.basis, self.df - df_lost
        total_ss, varies = np.vecdot(filled, filled), np.ones(len(values), bool)
        residual_ss = total_ss - np.vecdot(scores, scores)
        cancelled = np.flatnonzero(residual_ss <= _CANCELLATION * total_ss)
        if cancelled.size:
            residual_ss[cancelled] = ((filled[cancelled] - scores[cancelled] @ self.basis.T) ** 2).sum(axis=1)
            varies[cancelled] = np.fmax.reduce(values[cancelled], axis=1) > np.fmin.reduce(values[cancelled], axis=1)
        estimable = added_variance < _MAX_VARIANCE_RATIO * self.factor
        testable = varies & (df > 0) & estimable
        variance = np.where(testable, np.maximum(residual_ss, _MIN_SUM_OF_SQUARES) / np.maximum(df, 1), np.nan)
        return BlockFit(
            self.design,
            filled,
            scores @ self._from_basis,
            missing,
            df,
            variance,
            self.factor + added_variance,
            estimable,
        )

    def estimates(self, data: Methylation, threads: int) -> ProbeEffects:
        """Estimate the trait's effect at every probe, in one pass over the data."""
        return ProbeEffects.joined(data.each_block(lambda values, _: self.fit(values).estimates, threads, "Regression"))


def independent_columns(design: Floats, candidates: Floats) -> Bools:
    """Say which candidate columns are not collinear with the design and the earlier candidates."""
    basis = np.linalg.qr(design)[0]
    kept = np.zeros(candidates.shape[1], bool)
    for j, column in enumerate(candidates.T):
        residual = centred = column - column.mean()
        for _ in range(2):  # Gram-Schmidt is repeated to remove its own rounding error.
            residual = residual - basis @ (basis.T @ residual)
        if np.linalg.norm(residual) > _COLLINEAR * max(np.linalg.norm(centred), _COLLINEAR * np.linalg.norm(column)):
            basis, kept[j] = np.column_stack([basis, residual / np.linalg.norm(residual)]), True
    return kept


def top_eigenvectors(gram: Floats, count: int) -> Floats:
    """Give the leading `count` eigenvectors of a symmetric matrix, as columns."""
    return np.ascontiguousarray(np.linalg.eigh(gram)[1][:, ::-1][:, :count])
