"""Estimating a prior's own parameters, by Newton steps towards their posterior mode.

Given its cavity likelihood, each marker is a normal observation of its effect, so the parameters have a log-likelihood
that is a sum over markers. Its gradient is that of the variational objective. EM would take hundreds of sweeps to move
a share such as pi, since most markers say little about their component. So the curvature is instead the sum of the
outer products of the markers' gradients (Berndt, Hall, Hall and Hausman 1974).

The *coordinates* are the logarithm of the prior's variance, and the `free_directions` of its `shift`. They act through
the mixture's *terms*: its log weights, its log variances and the power S. So a new prior needs no code here.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesgen_cli.models.polygenic.priors.annotated import ClassWeights
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_cli.models.polygenic.priors.frequency import BayesS
from bayesgen_cli.models.polygenic.priors.probit_weights import ProbitWeights
from bayesgen_cli.models.polygenic.variational.annotation_weights import AnnotationWeights
from bayesgen_cli.models.polygenic.variational.posterior import finite_mixture, over_spans
from bayesgen_cli.models.polygenic.variational.step_size import MAX_STEP, StepSize
from bayesgen_kernels.arrays import Bools, Floats, Singles
from bayesgen_kernels.regression.variational import Factors, fill_variance_gradients

_DIFFERENCE = 0.02
"""The step of finite differences in a coordinate, which is wide since the weights are in single precision."""


class Derivatives(NamedTuple):
    """The log posterior's gradient and negated Hessian in the coordinates, of which the variance's is the first."""

    gradient: Floats
    curvature: Floats
    free: Bools
    """A coordinate is not free if its gradient points out of the prior's range."""


class Hyperparameters:
    """Updates the parameters of `prior` in place."""

    def __init__(self, prior: EffectPrior, threads: int) -> None:
        self.prior, self.threads = prior, threads
        self._directions: list[int | None] = [None, *prior.free_directions]
        """None stands for the prior's variance."""
        self._step_size = StepSize()
        weights = prior.weights
        self._annotation_weights = (
            AnnotationWeights(weights, threads) if isinstance(weights, ClassWeights | ProbitWeights) else None
        )

    def _move(self, direction: int | None, distance: float) -> float:
        """Move one coordinate, and give the change in the log prior."""
        if direction is not None:
            return self.prior.shift(direction, distance)
        log_prior = self.prior.rescaling_prior()
        change = log_prior(distance / 2) - log_prior(0)
        self.prior.rescale(math.exp(distance / 2))
        return change

    def _terms(self) -> Floats:
        """Give the mixture's log weights, its log variances and S. A spike at zero has a constant in its place."""
        mixture = finite_mixture(self.prior, 1.0)
        log_variances = np.log(np.where(mixture.variances > 0, mixture.variances, 1), dtype=float)
        return np.r_[mixture.log_weights[:, 0], log_variances, self.prior.s if isinstance(self.prior, BayesS) else 0]

    def _differences(self, direction: int | None) -> tuple[Floats, float, float]:
        """Give the terms' derivatives in a coordinate, and the log prior's change over a step up and a step down."""
        terms, changes = [], []
        for distance in (_DIFFERENCE, -_DIFFERENCE):
            changes.append(self._move(direction, distance))
            terms.append(self._terms())
            self._move(direction, -distance)
        return (terms[0] - terms[1]) / (2 * _DIFFERENCE), changes[0], changes[1]

    def _likelihood(self, factors: Factors, jacobian: Floats) -> tuple[Floats, Floats]:
        """Give the log-likelihood's gradient and curvature, where `jacobian` is coordinates by terms."""
        of_weights, of_variances, of_s = np.split(jacobian.astype(np.float32), [jacobian.shape[1] // 2, -1], axis=1)

        def sums(span: slice, probabilities: Singles, shrinks: Singles) -> Floats:
            fill_variance_gradients(factors, span.start, probabilities, shrinks)
            gradients = of_weights @ probabilities
            gradients += of_variances @ shrinks
            if isinstance(self.prior, BayesS):
                gradients += of_s * (shrinks.sum(axis=0) * self.prior.log_h[span])
            # A large effect's curvature in a log variance is about its gradient, and not the square of that.
            tempered = gradients / np.maximum(np.abs(gradients[0]), 1)
            return np.vstack([gradients.sum(axis=1), tempered @ gradients.T], dtype=float)

        total = sum(over_spans(sums, factors, self.threads), np.zeros(1))
        return total[0], total[1:]

    def derivatives(self, factors: Factors) -> Derivatives:
        """Differentiate the log posterior, given the markers' cavity likelihoods."""
        jacobian, up, down = map(np.array, zip(*map(self._differences, self._directions), strict=True))
        gradient, curvature = self._likelihood(factors, jacobian)
        at_top, at_bottom = np.isinf(up), np.isinf(down)
        up, down = np.where(at_top, -down, up), np.where(at_bottom, -up, down)
        gradient += (up - down) / (2 * _DIFFERENCE)
        # A prior that is flat counts as one with an SD of `MAX_STEP`, which keeps the curvature invertible.
        curvature += np.diag(np.maximum(-(up + down) / _DIFFERENCE**2, MAX_STEP**-2))
        return Derivatives(gradient, curvature, ~np.where(gradient > 0, at_top, at_bottom))

    def step(self, distances: Floats) -> None:
        """Move each coordinate. A move that would leave the prior's range is halved until it does not."""
        for direction, distance in zip(self._directions, distances.tolist(), strict=True):
            while self._move(direction, distance) == -math.inf:
                self._move(direction, -distance)
                distance /= 2

    def update(self, factors: Factors) -> None:
        """Take one Newton step."""
        gradient, curvature, free = self.derivatives(factors)
        step = np.zeros(gradient.size)
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
        self.step(self._step_size.limit(step, gradient))
        if self._annotation_weights:
            mixture = finite_mixture(self.prior, 1 / float(factors.precision))
            self._annotation_weights.update(
                factors._replace(prior=mixture._replace(marker_scale=factors.prior.marker_scale))
            )
