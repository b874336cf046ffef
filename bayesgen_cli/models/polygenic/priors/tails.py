"""Per-effect variances of mean 1, which give a normal component heavier tails.

Effect j is N(0, v_j local[j]), where v_j is the variance that `mixture` gives its marker and its entry of `components`.
The factors' distribution decides that of the effects. The kernels draw them in place, through `mixture.local`, which is
the same array as `local` here.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.state import Stateful
from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.regression.mixture import Components, Mixture
from bayesgen_kernels.regression.tails import update_exponential, update_student
from bayesgen_kernels.variates import gamma_in_place, new_key

_LOG_GRID = np.arange(-5.0, 9.0)
"""A quadrature's nodes are among the exponentials of these."""
_MIN_NODE_WEIGHT = 1e-6


def _quadrature(log_density: Callable[[Floats], Floats], min_weight: float = _MIN_NODE_WEIGHT) -> tuple[Floats, Floats]:
    """Give nodes and weights for factors of mean 1 with this log density, by the trapezoid rule in their logarithm."""
    nodes = np.exp(_LOG_GRID)
    log_weights = log_density(nodes) + _LOG_GRID
    weights = np.exp(log_weights - log_weights.max())
    nodes, weights = nodes[weights > min_weight], weights[weights > min_weight]
    return nodes, weights / weights.sum()


class Tails(Stateful):
    """Normal tails, for which every effect's own factor `local` is 1."""

    STATE = ("local",)

    def __init__(self, n_markers: int) -> None:
        self.local = np.ones(n_markers, np.float32)
        self.scratch = np.zeros(n_markers, np.float32)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        """Draw each effect's factor, given the effect."""

    def quadrature(self) -> tuple[Floats, Floats]:
        """Approximate the factors' distribution by a few values, from the smallest up, and their weights."""
        return np.ones(1), np.ones(1)


class StudentTails(Tails):
    """Inverse gamma factors, which give each effect a t distribution with `df` degrees of freedom."""

    def __init__(self, n_markers: int, df: float) -> None:
        super().__init__(n_markers)
        self.df = float(df)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        update_student(new_key(rng), effects, components, mixture, self.df, self.scratch)

    def quadrature(self) -> tuple[Floats, Floats]:
        return _quadrature(lambda local: -(self.df / 2 + 1) * np.log(local) - (self.df - 2) / (2 * local))


class LaplaceTails(Tails):
    """Exponential factors, which give each effect a Laplace distribution."""

    def __init__(self, n_markers: int) -> None:
        super().__init__(n_markers)
        self.rates = np.ones(n_markers, np.float32)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        update_exponential(new_key(rng), effects, components, mixture, self.rates, self.scratch)

    def quadrature(self) -> tuple[Floats, Floats]:
        # These weights fall so fast that the usual limit would leave no node for a large effect.
        return _quadrature(lambda local: -local, _MIN_NODE_WEIGHT**2)


class NegTails(LaplaceTails):
    """Laplace tails in which each effect's rate is drawn from a gamma of shape 2."""

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        # Given its factor, a rate is gamma with shape 2 + 1 and rate 1 + local.
        self.rates.fill(3)
        gamma_in_place(new_key(rng), self.rates)
        self.rates /= 1 + self.local
        super().update(effects, components, mixture, rng)

    def quadrature(self) -> tuple[Floats, Floats]:
        return _quadrature(lambda local: -3 * np.log1p(local))
