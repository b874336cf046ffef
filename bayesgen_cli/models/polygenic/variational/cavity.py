"""How much of each marker's x'x is left once its neighbours in LD are integrated out.

Mean-field inference holds the other effects fixed, so it takes a marker to be known as precisely as if it had no
proxies. One of them then wins all the signal, and too few markers seem to have an effect. In truth the others adjust.
To second order in the correlations r, marker j keeps the share g = 1 - s of its x'x, where

    s = sum over other markers k of r_jk² leverage_k,

as in the equations of Thouless, Anderson and Palmer (Opper and Winther 2001). A marker's *leverage* is its effective
degrees of freedom: the share of its least-squares estimate that its posterior mean keeps, from 0 to 1.

The higher orders depend on how the neighbours are correlated with one another, and two cases have closed forms.

- Under a prior with a spike at zero, the leverage lies in clusters of close proxies of an effect. For a large cluster
  of perfect proxies, g = 1 - s is exact.
- Under any other prior it is spread over all markers. If r decays geometrically and slowly along them, g² + 2 s g = 1.
"""

import numpy as np
from numpy.random import Generator

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.models.polygenic.variational.posterior import leverages
from bayesgen_cli.models.polygenic.variational.regression import Regression
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.variational import Factors

_PROBES = 8
_MIN_SHARE = 0.1
"""Neighbours that overlap are counted twice in s, so g = 1 - s could leave a marker nothing. It keeps this much."""
_TINY = np.finfo(np.float32).tiny


def share_kept(s_over_g: Singles, has_spike: bool) -> Singles:
    """Solve for g, where s is this multiple of it."""
    share = np.maximum(1 / (1 + s_over_g), _MIN_SHARE) if has_spike else 1 / np.sqrt(1 + 2 * s_over_g)
    return share.astype(np.float32, copy=False)


class Cavity:
    """Estimates each marker's d, which is the share g of its x'x."""

    def __init__(self, data: Regression, has_spike: bool, threads: int) -> None:
        self.data, self.has_spike, self.threads = data, has_spike, threads
        self.squares = data.squares.copy()
        """This is d."""
        self._rng: Generator = np.random.default_rng(0)
        # With signs that follow those of X'y, the estimates do not depend on which allele is counted.
        self._orientation = data.scores() < 0
        self._explained: Singles | None = None

    def sum_over_neighbours(self, values: Singles) -> Singles:
        """Estimate each marker's sum of r² times `values` over the other markers, from products with X'X.

        A probe has sqrt(value / x'x), with a pseudo-random sign, at every `_PROBES`th marker. The square of its product
        with X'X has the wanted terms, and cross terms of mean zero, which are small as those markers are far apart.
        Together the probes read X'X once.
        """
        squares = np.maximum(self.data.squares, _TINY)
        entries = np.sqrt(values / squares)
        entries *= 1 - 2 * (self._rng.integers(2, size=entries.size, dtype=bool) ^ self._orientation).view(np.int8)

        def squared_product(first: int) -> Singles:
            probe = np.zeros_like(entries)
            probe[first::_PROBES] = entries[first::_PROBES]
            product = self.data.multiply(probe)
            product[first::_PROBES] -= squares[first::_PROBES] * entries[first::_PROBES]
            return np.square(product, out=product)

        total = np.zeros_like(entries)
        for product in map_in_order(squared_product, range(_PROBES), self.threads):
            total += product
        return np.divide(total, squares, out=total)

    def observe(self, factors: Factors) -> None:
        """Keep the markers' leverages for `update`."""
        self._leverages = leverages(factors, self.threads)

    def update(self, factors: Factors, average: bool) -> None:
        """Move each g towards the solution of its equation. With `average`, s is averaged with its last estimate.

        The neighbours' leverages rise with g, so solving at a fixed s would oscillate. s is taken as proportional to g.
        """
        explained = self.sum_over_neighbours(self._leverages)
        del self._leverages
        if average and self._explained is not None:
            explained = (explained + self._explained) / 2
        self._explained = explained
        s_over_g = explained * self.data.squares / np.maximum(self.squares, _TINY)
        np.multiply(share_kept(s_over_g, self.has_spike), self.data.squares, out=self.squares)
