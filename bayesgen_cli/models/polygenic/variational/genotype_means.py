"""The state of a variational fit to genotypes: the effects' posterior means, and what they leave of the trait.

The model is y = Q'c + X b + e, as in `gibbs/training.py`. A state holds a few vectors and no genotypes, so that many
can be swept at once. Its vectors over samples are by slot. They and the means are in *inner units*: those of a
quantitative trait over `scale`, which is its SD after the covariates, or of a liability whose residual variance is 1.
"""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_kernels.arrays import Floats, Singles, aligned_zeros
from bayesgen_kernels.regression.variational import Factors

_DIVERGED = 1e4
"""A genetic value of this size, in inner units, shows that a fit has diverged."""
_RANK_TOLERANCE = 1e-6
"""A combination of covariates is not fitted if a trait's records hold less than this share of its variance."""


def _aligned(values: Floats | Singles) -> Singles:
    """Copy values into an array that the kernels can take."""
    out = aligned_zeros(values.shape)
    out[:] = values
    return out


class GenotypeMeans(ABC):
    """One trait's posterior means, which start at zero. A sweep lies between `begin_sweep` and `end_sweep`."""

    scale = 1.0
    overshot = False
    """Much of the last sweep's step was not taken, so its factors do not describe the means."""
    residual_variance: float
    estimates_residual_variance = True

    def __init__(self, training: Training, y: Floats) -> None:
        self.training = training
        self.present = float(np.mean(~np.isnan(y)))
        """The share of the training samples whose trait `y` is not missing."""
        self.means = aligned_zeros(training.design.squares.shape)
        self.genetic = aligned_zeros(training.design.weights.shape)
        """This is X times the means."""
        self._is_sample = training.design.weights > 0
        self._df = training.slots.size - len(training.design.basis)

    @property
    @abstractmethod
    def residual(self) -> Singles:
        """By slot, the vector whose product with a marker, with the covariates projected out, is its x'e."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """The fixed effects on the covariates' basis, as `Training.fixed_map` takes them."""

    @abstractmethod
    def fitted_values(self) -> Floats:
        """Give each training sample's fixed effects plus genetic value, in the trait's units or as a liability."""

    @abstractmethod
    def update_residual_variance(self, uncertainty: float) -> None:
        """Estimate the residual variance. The effects' variances add `uncertainty` to the expected e'e."""

    def _coefficients_of(self, vector: Singles) -> Singles:
        """Project a vector on the covariates' basis."""
        return self.training.design.basis @ (self.training.design.weights * vector)

    def _squares_of(self, vector: Singles) -> float:
        """Give a vector's weighted sum of squares, with the covariates projected out."""
        explained = np.square(self._coefficients_of(vector)).sum(dtype=float)
        return max(float((self.training.design.weights * np.square(vector)).sum(dtype=float) - explained), 0.0)

    def residual_squares(self) -> float:
        """Give e'e, with the covariates projected out."""
        return self._squares_of(self.residual)

    def with_means(self, means: Singles, genetic_values: Singles) -> Self:
        """Give a new state of the same trait, with these means. `genetic_values` are X times them, by slot."""
        state = copy.copy(self)
        state.means, state.genetic = _aligned(means), _aligned(genetic_values)
        return state

    def begin_sweep(self, factors: Factors) -> Singles:
        """Give a residual for the sweep to keep current."""
        return _aligned(self.residual)

    def _step_to(self, residual: Singles) -> Singles:
        """Give the change in the genetic values that would leave this residual."""
        return (self.residual - residual) * self._is_sample

    def end_sweep(self, residual: Singles) -> tuple[float, float]:
        """Take in the residual that the sweep left. Give the sums of squares of the genetic values and their change."""
        step = self._step_to(residual)
        self.genetic += step
        return self._squares_of(self.genetic), self._squares_of(step)

    def has_diverged(self) -> bool:
        return not np.abs(self.genetic).max() < _DIVERGED


class QuantitativeMeans(GenotypeMeans):
    """The fit of a quantitative trait `y`, of which a minority of the values may be missing.

    The records that are present then stand for all the training samples. Their residuals are divided by their share of
    those, so that each marker's x'x is about right for them.
    """

    def __init__(self, training: Training, y: Floats) -> None:
        super().__init__(training, y)
        present, basis = ~np.isnan(y), training.design.basis[:, training.slots].astype(float)
        weights = training.design.weights[training.slots] * present
        self._inverse = np.linalg.pinv((basis * weights) @ basis.T, _RANK_TOLERANCE, hermitian=True)
        # The basis is in single precision, so the mean is taken out first.
        response = np.where(present, y - np.nanmean(y), 0)
        for _ in range(2):
            response = response - self._inverse @ (basis @ (weights * response)) @ basis
        self.y, self.scale = y, float(np.sqrt(weights @ response**2 / (present.sum() - len(basis))))
        self.response = training.genotypes.in_slots(response / self.scale)
        self._has_record = training.genotypes.in_slots(present.astype(float))
        self.residual_variance = 1 / self.present

    @property
    def coefficients(self) -> Floats:
        return self._inverse @ self._coefficients_of(self._has_record * (self.response - self.genetic))

    def _errors(self) -> Singles:
        return self.response - self.genetic - self.coefficients.astype(np.float32) @ self.training.design.basis

    @property
    def residual(self) -> Singles:
        return self._has_record * self._errors() / self.present

    def fitted_values(self) -> Floats:
        return self.y - self.scale * self._errors()[self.training.slots]

    def update_residual_variance(self, uncertainty: float) -> None:
        self.residual_variance = (self.residual_squares() + uncertainty / self.present) / self._df
