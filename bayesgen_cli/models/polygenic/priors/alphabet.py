"""The "Bayesian alphabet": priors that differ only in their mixture components, mixture weights and tails.

Each prior is an `EffectPrior`, a mixture of normals whose common scale is estimated. It is made from the components'
relative variances (0 is a spike at zero), their `Weights`, and the `Tails` that turn each normal into a t, Laplace or
other distribution. pi is the share of markers outside the first component.
"""

import numpy as np
from numpy.random import Generator

from bayesgen_cli.models.polygenic.priors.base import EffectPrior, Markers
from bayesgen_cli.models.polygenic.priors.tails import LaplaceTails, NegTails, StudentTails, Tails
from bayesgen_cli.models.polygenic.priors.weights import DirichletWeights, TwoSlabWeights, Weights
from bayesgen_cli.models.polygenic.settings import DEFAULT_DF, DEFAULT_PI, DEFAULT_PI_PRIOR, DEFAULT_SCALES, Settings

# These are the relative variances of the components.
_ONE = (1,)
_SPIKE_AND_SLAB = (0, 1)


def _fixed_pi(settings: Settings) -> Weights:
    """Give mixture weights that stay fixed, with a fraction pi of markers having an effect."""
    pi = settings.pi or DEFAULT_PI
    return Weights((1 - pi, pi))


def learnt_pi(settings: Settings, rng: Generator, kind: type[DirichletWeights] = DirichletWeights) -> Weights:
    """Make the weights of two components, whose share pi has a Beta prior."""
    pi, counts = settings.pi or DEFAULT_PI, settings.pi_prior or DEFAULT_PI_PRIOR
    # `pi_prior` counts the markers with an effect first, which is the reverse of the components' order.
    return kind((1 - pi, pi), counts[::-1], (), rng)


def _normal(markers: Markers) -> Tails:
    """Give normally distributed effects."""
    return Tails(markers.variance.size)


def _student(markers: Markers, settings: Settings) -> Tails:
    """Give effects that have Student's t distribution."""
    return StudentTails(markers.variance.size, settings.df or DEFAULT_DF)


def ridge(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make ridge regression's prior: every effect is normal, with one variance."""
    return EffectPrior(markers, _ONE, Weights(_ONE), _normal(markers), rng)


def bayes_a(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesA's prior: every effect has Student's t distribution (Meuwissen et al. 2001)."""
    return EffectPrior(markers, _ONE, Weights(_ONE), _student(markers, settings), rng)


def bayes_b(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesB's prior: a fixed share pi of effects are t, and the rest are zero (Meuwissen et al. 2001)."""
    return EffectPrior(markers, _SPIKE_AND_SLAB, _fixed_pi(settings), _student(markers, settings), rng)


def bayes_c(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesC's prior: a fixed share pi of effects are normal, and the rest are zero (Habier et al. 2011)."""
    return EffectPrior(markers, _SPIKE_AND_SLAB, _fixed_pi(settings), _normal(markers), rng)


def bayes_c_pi(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make the prior of BayesCπ, which is BayesC's with pi estimated (Habier et al. 2011)."""
    return EffectPrior(markers, _SPIKE_AND_SLAB, learnt_pi(settings, rng), _normal(markers), rng)


def bayes_d_pi(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make the prior of BayesDπ, which is BayesB's with pi estimated (Habier et al. 2011)."""
    return EffectPrior(markers, _SPIKE_AND_SLAB, learnt_pi(settings, rng), _student(markers, settings), rng)


def two_t(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make a mixture of two t distributions whose variances differ a hundredfold (Verbyla et al. 2009)."""
    return EffectPrior(markers, (0.01, 1), learnt_pi(settings, rng, TwoSlabWeights), _student(markers, settings), rng)


def lasso(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make the Bayesian Lasso's prior: every effect has a Laplace distribution (Park and Casella 2008)."""
    return EffectPrior(markers, _ONE, Weights(_ONE), LaplaceTails(markers.variance.size), rng)


def neg(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make the normal-exponential-gamma prior of shape 2 (Hoggart et al. 2008)."""
    return EffectPrior(markers, _ONE, Weights(_ONE), NegTails(markers.variance.size), rng)


def graded_components(settings: Settings) -> tuple[list[float], list[float], list[str]]:
    """Give BayesR's relative variances from the smallest up, their starting weights, and their labels."""
    ratios = sorted(settings.scales or DEFAULT_SCALES)
    # Each larger slab starts with a third of the weight of the one before.
    slabs = 3.0 ** -np.arange(len(ratios) - 1)
    return ratios, [1 - DEFAULT_PI, *(DEFAULT_PI * slabs / slabs.sum())], [f"{ratio:g}" for ratio in ratios]


def graded_weights(settings: Settings, rng: Generator, first_count: float = 1) -> tuple[list[float], Weights]:
    """Give BayesR's relative variances and Dirichlet weights. `first_count` is the smallest one's prior count."""
    ratios, start, labels = graded_components(settings)
    return ratios, DirichletWeights(start, [first_count] + [1] * (len(ratios) - 1), labels, rng)


def bayes_r(markers: Markers, settings: Settings, rng: Generator) -> EffectPrior:
    """Make BayesR's prior: a mixture of normals with fixed relative variances (Erbe et al. 2012)."""
    return EffectPrior(markers, *graded_weights(settings, rng), _normal(markers), rng)
