"""Per-effect variances of mean 1, which give a normal component heavier tails.

Effect j is N(0, v_j local[j]), where v_j is the variance that `mixture` gives its marker and its entry of `components`.
The factors' distribution decides that of the effects. The kernels draw them in place, through `mixture.local`, which is
the same array as `local` here.
"""

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.state import Stateful
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.mixture import Components, Mixture
from bayesgen_kernels.regression.tails import update_exponential, update_student
from bayesgen_kernels.variates import gamma_in_place, new_key


class Tails(Stateful):
    """Normal tails, for which every effect's own factor `local` is 1."""

    STATE = ("local",)

    def __init__(self, n_markers: int) -> None:
        self.local = np.ones(n_markers, np.float32)
        self.scratch = np.zeros(n_markers, np.float32)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        """Draw each effect's factor, given the effect."""


class StudentTails(Tails):
    """Inverse gamma factors, which give each effect a t distribution with `df` degrees of freedom."""

    def __init__(self, n_markers: int, df: float) -> None:
        super().__init__(n_markers)
        self.df = float(df)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        update_student(new_key(rng), effects, components, mixture, self.df, self.scratch)


class LaplaceTails(Tails):
    """Exponential factors, which give each effect a Laplace distribution."""

    def __init__(self, n_markers: int) -> None:
        super().__init__(n_markers)
        self.rates = np.ones(n_markers, np.float32)

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        update_exponential(new_key(rng), effects, components, mixture, self.rates, self.scratch)


class NegTails(LaplaceTails):
    """Laplace tails in which each effect's rate is drawn from a gamma of shape 2."""

    def update(self, effects: Singles, components: Components, mixture: Mixture, rng: Generator) -> None:
        # Given its factor, a rate is gamma with shape 2 + 1 and rate 1 + local.
        self.rates.fill(3)
        gamma_in_place(new_key(rng), self.rates)
        self.rates /= 1 + self.local
        super().update(effects, components, mixture, rng)
