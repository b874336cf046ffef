"""What a variational fit needs of its data."""

from typing import Protocol

from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.variational import Factors


class Means(Protocol):
    """The linear model y = X b + e, with the current posterior means of b. They start at zero."""

    means: Singles
    residual_variance: float
    estimates_residual_variance: bool

    def update_residual_variance(self, uncertainty: float) -> None:
        """Estimate the residual variance. The effects' variances add `uncertainty` to the expected e'e."""

    def has_diverged(self) -> bool:
        """Tell whether the means explain more than the trait has, so that more sweeps are of no use."""


class Correction(Protocol):
    """The correction for LD, which `cavity.py` explains."""

    squares: Singles
    """This is each marker's d."""

    def observe(self, factors: Factors) -> None:
        """Read the factors of the last sweep, before their prior changes."""

    def update(self, factors: Factors, average: bool) -> None:
        """Move each d in place, for the `factors` of the next sweep. With `average`, earlier estimates still count."""


class Regression(Means, Protocol):
    """Such a model whose products with X'X are cheap, as they are on summary statistics."""

    squares: Singles
    """This is each marker's x'x."""

    def scores(self) -> Singles:
        """Give each marker's x'e at the current means, in a new array."""

    def multiply(self, vector: Singles) -> Singles:
        """Multiply X'X by a vector, most of whose entries are zero. Several threads may call this at once."""

    def sweep(self, factors: Factors) -> None:
        """Pass each marker in turn to the kernel `update_mean`, and keep the means and the residual current."""
