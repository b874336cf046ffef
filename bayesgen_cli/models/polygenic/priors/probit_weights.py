"""Mixture weights for annotations that overlap or are continuous, by probit stick-breaking.

Each marker's effect comes from one of several normal components, numbered from the narrowest up. *Step* k is the probit
regression, among the markers in component k or above, of whether a marker is above k. With
p_k = Phi(annotations @ coefficients[k]), component k has the weight p_0 ... p_(k-1) (1 - p_k), and the last has what
remains.

In a step's regression, `signs` is 1 for a marker that is above k and -1 for one that is not. The sampler reads `log`,
the log weights as components by markers, and `overall`, each component's mean weight.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.polygenic.priors.weights import DirichletWeights
from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.regression import probit
from bayesgen_kernels.regression.mixture import Components
from bayesgen_kernels.variates import new_key, signed_normal

COEFFICIENT_DF, COEFFICIENT_SQUARES = 4, 1
"""A step's annotation coefficients are normal, with a variance of COEFFICIENT_SQUARES / chi2(COEFFICIENT_DF)."""
_ROWS_AT_ONCE = 1 << 14


def _gram(rows: Singles) -> Floats:
    """Give X'X in double precision, from single-precision products of a few thousand rows at a time."""
    parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return sum(((part.T @ part).astype(float) for part in parts), np.zeros((rows.shape[1],) * 2))


@dataclass(frozen=True)
class Predictors:
    """The intercept and the centred annotations: a 0/1 one in its own unit, and any other in SDs."""

    design: Singles
    gram: Floats

    @classmethod
    def of(cls, values: Floats) -> "Predictors":
        """Make the design from annotations, which are markers by annotations."""
        design = np.ones((len(values), 1 + values.shape[1]), np.float32)
        for number, column in enumerate(map(np.ascontiguousarray, values.T), 1):
            unit = 1 if ((column == 0) | (column == 1)).all() else column.std() or 1
            design[:, number] = (column - column.mean()) / unit
        return cls(design, _gram(design))


class ProbitWeights(DirichletWeights):
    """A marker that has reached component k goes on to k + 1 with probability Phi(predictors . coefficients[k])."""

    STATE = ("coefficients",)

    def __init__(
        self,
        start: Sequence[float],
        labels: Sequence[str],
        predictors: Predictors,
        names: Sequence[str],
        rng: Generator,
    ) -> None:
        super().__init__(start, [], labels, rng)
        self.predictors, self.names = predictors, [f"annotation:{name}" for name in names]
        # Centre the intercepts where a marker with average annotations has the weights `start`.
        reached = np.cumsum(start[::-1])[::-1]
        size, width = predictors.design.shape
        self.prior_intercepts = ndtri(reached[1:] / reached[:-1])
        """Each step's intercept has a normal prior with this mean and variance 1."""
        self.coefficients = np.zeros((self.prior_intercepts.size, width))
        self.coefficients[:, 0] = self.prior_intercepts + rng.uniform(-0.25, 0.25, self.prior_intercepts.size)
        self.linear = np.zeros((self.prior_intercepts.size, size), np.float32)
        """This is each step's linear predictor without its intercept, as computed from `_slopes`."""
        self._slopes = np.zeros_like(self.coefficients)
        # Each marker is a class of its own.
        self.classes = np.arange(size, dtype=np.int32)
        self.log = np.zeros((len(start), size), np.float32)
        self.refresh()
        # `shift` can move each step's intercept, and then each of the first step's slopes.
        self.n_directions = self.prior_intercepts.size + len(names)

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        Stateful.restore(self, saved, prefix)
        self.refresh()

    def _linear(self, step: int) -> Singles:
        """Give one step's sum over the annotations. That costs a pass, so it is redone only if the slopes changed."""
        if (self._slopes[step, 1:] != self.coefficients[step, 1:]).any():
            self._slopes[step, 1:] = self.coefficients[step, 1:]
            np.matmul(self.predictors.design, self._slopes[step].astype(np.float32), out=self.linear[step])
        return self.linear[step]

    def refresh(self) -> None:
        """Recompute every marker's log weights from the coefficients."""
        for step in range(self.prior_intercepts.size):
            self._linear(step)
        overall = np.empty(len(self.log))
        probit.fill_stick_weights(self.linear, self.coefficients[:, 0].copy(), self.log, overall)
        self.overall = overall.tolist()

    def _log_prior(self) -> float:
        """Give the log prior of the probit coefficients, with the variance of the slopes integrated out."""
        slopes = self.coefficients[:, 1:]
        offsets = self.coefficients[:, 0] - self.prior_intercepts
        log_squares = np.log(COEFFICIENT_SQUARES + (slopes**2).sum(axis=1)).sum()
        return float(-offsets @ offsets / 2 - (COEFFICIENT_DF + slopes.shape[1]) / 2 * log_squares)

    def shift(self, direction: int, distance: float) -> float:
        """Move an intercept, or a slope of the first step, by half of `distance`. Give the log prior's change."""
        before, steps = self._log_prior(), self.prior_intercepts.size
        self.coefficients[(direction, 0) if direction < steps else (0, 1 + direction - steps)] += distance / 2
        self.refresh()
        return self._log_prior() - before

    def update(self, counts: Floats, components: Components, rng: Generator) -> None:
        """Draw each step's coefficients, given which markers reached that step and which went on."""
        self.previous_coefficients = self.coefficients.copy()
        for step, coefficients in enumerate(self.coefficients):
            reached = np.flatnonzero(components >= step) if step else slice(None)
            signs = (components[reached] > step) * np.float32(2) - np.float32(1)
            rows = self.predictors.design[reached]
            # The two moves go in either order with equal chance, which makes the pair reversible.
            for by_latents in (True, False) if rng.random() < 0.5 else (False, True):
                linear = rows[:, 1:] @ coefficients[1:].astype(np.float32) if step else self._linear(step)
                if by_latents:
                    self._draw_with_latents(step, rows, linear, signs, rng)
                else:
                    self._shift_intercept(step, linear, signs, rng)
        self.refresh()

    def undo(self) -> None:
        self.coefficients = self.previous_coefficients
        self.refresh()

    def _draw_with_latents(self, step: int, rows: Singles, linear: Singles, signs: Singles, rng: Generator) -> None:
        """Draw one step's coefficients by Albert and Chib's (1993) latent normals.

        Each latent is N(its linear predictor, 1), truncated to have its marker's sign. Given them, the coefficients are
        those of a normal regression on X = `rows`: their precision is P = X'X + the prior's, and their mean is P⁻¹
        (X'latents + the intercept's prior mean). `linear` is the linear predictor without the intercept.
        """
        coefficients, latents = self.coefficients[step], np.empty_like(signs)
        means = linear + np.float32(coefficients[0])
        signed_normal(new_key(rng), means, signs, latents)
        slopes = coefficients[1:]
        gram = _gram(rows) if step else self.predictors.gram
        # Draw the slopes' prior precision, given the slopes.
        ridge = rng.chisquare(COEFFICIENT_DF + slopes.size) / (COEFFICIENT_SQUARES + slopes @ slopes)
        precision = gram + np.diag([1, *[ridge] * slopes.size])
        # The latents' departures from their means are small enough to add up in single precision.
        target = (latents - means) @ rows + gram @ coefficients
        target[0] += self.prior_intercepts[step]
        # This noise has covariance P, so after the solve it has covariance P⁻¹.
        noise = np.linalg.cholesky(precision) @ rng.standard_normal(target.size)
        coefficients[:] = np.linalg.solve(precision, target + noise)

    def _shift_intercept(self, step: int, linear: Singles, signs: Singles, rng: Generator) -> None:
        """Slice-sample one step's intercept with the latent normals integrated out.

        They would pin it down when few markers go on.
        """
        ones, n_above = np.ones_like(signs), np.count_nonzero(signs > 0)

        def log_density(intercept: float) -> float:
            fit = probit.log_likelihood(signs, linear, ones, intercept, ones, 0.0)
            return fit - (intercept - self.prior_intercepts[step]) ** 2 / 2

        width = 4 / math.sqrt(1 + min(n_above, signs.size - n_above))
        self.coefficients[step, 0] = slice_step(log_density, float(self.coefficients[step, 0]), width, rng)

    def parameters(self) -> dict[str, float]:
        effects = zip(self.names, self.coefficients[0, 1:].tolist(), strict=True)
        return super().parameters() | dict(effects)
