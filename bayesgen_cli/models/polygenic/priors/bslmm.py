"""The prior of BSLMM, written as a mixture of two normals so that the Gibbs sweep needs no kinship matrix.

Every marker has a small effect of variance `scale` (the *dense* term). A share pi also has a large one, of variance
`large` (the *sparse* term). Their sum has variance `scale` in component 0, and `scale` + `large` in component 1. All
these variances are multiplied by the marker's fixed `marker_scale`.

The total variance, scale + pi large, has the parent class's prior, `log_variance_prior`. Its sparse share is uniform,
and so is log(pi). `pge` is the sparse term's share of the genetic variance in the latest draw.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesgen_cli.inference.slice import slice_step
from bayesgen_cli.models.polygenic.priors.base import EffectPrior, Likelihood, Markers
from bayesgen_cli.models.polygenic.priors.tails import Tails
from bayesgen_cli.models.polygenic.priors.weights import Weights
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_kernels.regression.mixture import Mixture, tally_components

MAX_LARGE_EFFECTS = 300
"""The prior expects at most this many large effects. With more, large effects could not be told from small ones."""


class Bslmm(EffectPrior):
    """The prior of the Bayesian sparse linear mixed model (Zhou et al. 2013)."""

    STATE = (*EffectPrior.STATE, "large", "pi")

    def __init__(self, markers: Markers, settings: Settings, rng: Generator) -> None:
        n_markers = markers.variance.size
        super().__init__(markers, (1, 1), Weights((0.5, 0.5)), Tails(n_markers), rng)
        max_pi = min(0.5, MAX_LARGE_EFFECTS / n_markers)
        self.log_pi_range = math.log(min(1 / n_markers, max_pi / 2)), math.log(max_pi)
        self.pi = math.exp(rng.uniform(sum(self.log_pi_range) / 2, self.log_pi_range[1]))
        sparse_share = rng.uniform(0.2, 0.8)
        self.scale, self.large = self.scale * (1 - sparse_share), self.scale * sparse_share / self.pi
        self.pge = 0.0
        self.weights.set(np.array([[1 - self.pi], [self.pi]]))

    def mixture(self) -> Mixture:
        """Give the current prior in the form that the sweep takes, after updating component 1's relative variance."""
        self.ratios[1] = 1 + self.large / self.scale
        return super().mixture()

    def _log_prior(self, small: float, large: float, pi: float) -> float:
        """Give the log prior density of the logarithms of the two variances and pi."""
        if not self.log_pi_range[0] < math.log(pi) < self.log_pi_range[1]:
            return -math.inf
        total = small + pi * large
        # The last two terms are the Jacobian from the uniform sparse share to its log odds.
        return self.log_variance_prior(total) + math.log(small / total) + math.log(pi * large / total)

    @property
    def n_directions(self) -> int:
        return 2

    def shift(self, direction: int, distance: float) -> float:
        """Trade pi against the large variance (direction 0), or the sparse term against the dense one (direction 1).

        Either move keeps the total variance. It multiplies pi, or the sparse share's odds, by exp(`distance`). The
        result is the change in the log prior.
        """
        before, factor = self._log_prior(self.scale, self.large, self.pi), math.exp(distance)
        if direction == 0:
            self.pi, self.large = self.pi * factor, self.large / factor
        else:
            shrink = (self.scale + self.pi * self.large) / (self.scale + self.pi * self.large * factor)
            self.scale, self.large = self.scale * shrink, self.large * factor * shrink
        self.weights.set(np.array([[1 - self.pi], [self.pi]]))
        return self._log_prior(self.scale, self.large, self.pi) - before

    def _draw_parameters(self, rng: Generator) -> None:
        """Slice-sample the logarithms of pi and the two variances in turn, given the effects.

        `tally` has each component's number of effects, and their sum of effect² / marker_scale.
        """
        (n_small, n_large), (squares_small, squares_large) = self.tally.tolist()

        def log_density(small: float, large: float, pi: float) -> float:
            deviance = n_small * math.log(small) + squares_small / small
            deviance += n_large * math.log(small + large) + squares_large / (small + large)
            return self._log_prior(small, large, pi) - deviance / 2 + n_large * math.log(pi) + n_small * math.log1p(-pi)

        def of_pi(x: float) -> float:
            return log_density(self.scale, self.large, math.exp(x)) if x < 0 else -math.inf

        def of_large(x: float) -> float:
            return log_density(self.scale, math.exp(x), self.pi)

        def of_small(x: float) -> float:
            return log_density(math.exp(x), self.large, self.pi)

        self.pi = math.exp(slice_step(of_pi, math.log(self.pi), 5 / math.sqrt(1 + n_large), rng))
        self.large = math.exp(slice_step(of_large, math.log(self.large), 8 / math.sqrt(1 + n_large), rng))
        self.scale = math.exp(slice_step(of_small, math.log(self.scale), 8 / math.sqrt(1 + n_small), rng))
        self.weights.set(np.array([[1 - self.pi], [self.pi]]))

    def update(self, data: Likelihood, rng: Generator) -> None:
        """Draw the parameters, split the effects into their dense and sparse terms, and move the sparse one."""
        tally_components(data.effects, data.components, self.mixture(), self.tally)
        self._draw_parameters(rng)

        included = np.flatnonzero(data.components != 0)
        # Given the sum of its two normal terms, a marker's sparse term is normal about this fraction of the sum.
        shrinkage = self.large / (self.large + self.scale)
        noise = np.sqrt(shrinkage * self.scale * self.marker_scale[included]) * rng.standard_normal(included.size)
        sparse = np.zeros_like(data.effects)
        sparse[included] = shrinkage * data.effects[included] + noise

        data.relocate(sparse, self.mixture()._replace(variances=np.array([0, self.large])), rng)
        # With the chain's rescaling of all effects, this lets each of the two terms grow at the other's expense.
        factor, self.pge = data.rescale(
            sparse, lambda x: self._log_prior(self.scale, self.large * math.exp(2 * x), self.pi), rng
        )
        self.large *= factor * factor

    def mean_variance(self) -> float:
        return self.scale + self.pi * self.large

    def rescale(self, factor: float) -> None:
        super().rescale(factor)
        self.large *= factor * factor

    def parameters(self, h2: float) -> dict[str, float]:
        return {"pve": h2, "pge": self.pge, "pi": self.pi}
