"""Forward simulations of each prior, written from the manual's description and with none of the samplers' code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from bayesgen_kernels.arrays import Floats, Ints

_RATIOS = (0, 0.01, 0.1, 1)
"""The relative variances of BayesR's four components."""


@dataclass(frozen=True)
class KnownMarkers:
    """All that a prior knows of the markers."""

    counts: Floats
    """The allele counts, as samples by markers."""
    classes: Ints
    """Each marker's class, 0 or 1, which are named `a` and `b`."""
    values: Floats
    """Markers by two annotations: `a` is 0 or 1, and `b` is continuous."""
    standardise: bool = False

    @property
    def size(self) -> int:
        return self.counts.shape[1]

    @cached_property
    def centred(self) -> Floats:
        return self.counts - self.counts.mean(axis=0)

    @cached_property
    def frequency(self) -> Floats:
        return self.counts.mean(axis=0) / 2

    @cached_property
    def scale(self) -> Floats:
        """The factor on each marker's effect variance. With `standardise`, it gives all markers one expected h2."""
        return 1 / self.counts.var(axis=0) if self.standardise else np.ones(self.size)

    @cached_property
    def total_variance(self) -> float:
        """The genetic variance that independent effects of variance `scale` would give."""
        return float(self.counts.var(axis=0) @ self.scale)


class Drawn(NamedTuple):
    """One draw from a prior: the effects, their mixture components and its parameters."""

    effects: Floats
    components: Ints
    named: dict[str, float]
    """The prior's parameters, under their names in the fit's summary."""


PriorSimulator = Callable[[Generator, KnownMarkers, float], Drawn]
"""A function that draws from a prior, given a generator, the markers and the prior median of the genetic variance."""


def _mean_variance(rng: Generator, markers: KnownMarkers, median: float) -> float:
    """Draw the genetic variance V from its prior, and return the variance of an average marker's effect.

    V has density (1 + V / spread)^-3, so 1 - (1 + V / spread)^-2 is uniform.
    """
    spread = median / (np.sqrt(2) - 1)
    return spread * (rng.random() ** -0.5 - 1) / markers.total_variance


def _unit_variance_effects(rng: Generator, kind: str, m: int) -> Floats:
    """Draw `m` effects of variance 1 from a t, Laplace, normal-exponential-gamma or normal distribution."""
    if kind.startswith("t"):
        df = float(kind[1:] or 5)
        return rng.standard_t(df, m) * np.sqrt((df - 2) / df)
    if kind == "laplace":
        return rng.laplace(0, np.sqrt(0.5), m)
    if kind == "neg":
        return rng.normal(size=m) * np.sqrt(rng.exponential(size=m) / rng.gamma(2, size=m))
    return rng.normal(size=m)


def _mixture(
    rng: Generator,
    markers: KnownMarkers,
    median: float,
    ratios: Sequence[float],
    proportions: Floats,
    tails: str = "normal",
) -> Drawn:
    """Draw marker effects from a mixture with relative variances `ratios` and mixing proportions `proportions`.

    The variances are scaled so that the expected genetic variance is a draw from its prior, whose median is `median`.
    `proportions` may have a row for each marker. The parameter pi is the mean probability of any component but the
    first.
    """
    relative_variances = np.array(ratios, float)
    proportions = np.broadcast_to(proportions, (markers.size, len(ratios)))
    components = (rng.random((markers.size, 1)) > np.cumsum(proportions, axis=1)[:, :-1]).sum(axis=1)
    scale = _mean_variance(rng, markers, median) / (proportions.mean(axis=0) @ relative_variances)
    effects = np.sqrt(scale * relative_variances[components] * markers.scale) * _unit_variance_effects(
        rng, tails, markers.size
    )
    return Drawn(effects, components, {"pi": 1 - proportions[:, 0].mean()})


def _with_parameters(drawn: Drawn, parameters: dict[str, float]) -> Drawn:
    """Add more true parameter values to a draw from the prior."""
    return drawn._replace(named=drawn.named | parameters)


def dense(tails: str) -> PriorSimulator:
    """Draw every effect from one distribution with these `tails`."""
    return lambda rng, markers, median: _mixture(rng, markers, median, [1], np.ones(1), tails)


def two_components(small: float, tails: str, pi: float | None = None) -> PriorSimulator:
    """Draw from two components, with the first's variance `small` times the second's. By default pi is uniform."""

    def draw(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
        proportion = rng.random() if pi is None else pi
        return _mixture(rng, markers, median, [small, 1], np.array([1 - proportion, proportion]), tails)

    return draw


def graded(null_count: float = 1) -> PriorSimulator:
    """Draw from BayesR's four components, with Dirichlet weights."""

    def draw(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
        proportions = rng.dirichlet([null_count, 1, 1, 1])
        return _with_parameters(
            _mixture(rng, markers, median, _RATIOS, proportions),
            {"share:1": proportions[3], "share:0.01": proportions[1]},
        )

    return draw


def by_class(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
    """Draw from BayesRC's prior, with weights of its own for each of two classes."""
    proportions = rng.dirichlet(np.ones(4), 2)
    drawn = _mixture(rng, markers, median, _RATIOS, proportions[markers.classes])
    return _with_parameters(drawn, {"pi:a": 1 - proportions[0, 0], "pi:b": 1 - proportions[1, 0]})


def by_probit(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
    """Draw from BayesRC's prior, with weights that follow two annotations through a probit.

    A marker starts in the null component, and moves on to each next one with the probability Φ(centre + noise +
    annotations . slopes), until it stops. At the centres, 5% of markers are not null.
    """
    centres = ndtri([0.05, 4 / 13, 1 / 4])
    slopes = rng.normal(size=(3, 2)) / np.sqrt(rng.chisquare(4, (3, 1)))
    values = (markers.values - markers.values.mean(axis=0)) / [1, markers.values[:, 1].std()]
    p_next_component = ndtr(centres + rng.normal(size=3) + values @ slopes.T)
    ones = np.ones((markers.size, 1))
    proportions = np.hstack([ones, np.cumprod(p_next_component, axis=1)]) * np.hstack([1 - p_next_component, ones])
    drawn = _mixture(rng, markers, median, _RATIOS, proportions)
    return _with_parameters(drawn, {"annotation:a": slopes[0, 0], "annotation:b": slopes[0, 1]})


def with_power(base_prior: PriorSimulator) -> PriorSimulator:
    """Multiply a prior's variances by heterozygosity to a drawn power S, as BayesS does."""

    def draw(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
        effects, components, named = base_prior(rng, markers, median)
        s = np.clip(rng.normal(), -4, 4)
        heterozygosity = 2 * markers.frequency * (1 - markers.frequency)
        relative = heterozygosity / np.exp(np.log(heterozygosity).mean())
        return Drawn(effects * relative ** (s / 2), components, named | {"s": s})

    return draw


def bslmm(rng: Generator, markers: KnownMarkers, median: float) -> Drawn:
    """Draw from BSLMM's prior: a small effect at every marker, and a large one at a share pi.

    The large effects have the expected share rho of the genetic variance, and pge is the share that they turn out to
    have.
    """
    m = markers.size
    total = _mean_variance(rng, markers, median)
    rho = rng.random()
    pi = np.exp(rng.uniform(np.log(1 / m), np.log(min(0.5, 300 / m))))
    components = (rng.random(m) < pi).astype(int)
    sparse = components * rng.normal(size=m) * np.sqrt(total * rho / pi * markers.scale)
    effects = sparse + rng.normal(size=m) * np.sqrt(total * (1 - rho) * markers.scale)
    pge = (markers.centred @ sparse).var() / (markers.centred @ effects).var()
    return Drawn(effects, components, {"pi": pi, "pge": pge})


PRIOR_SIMULATORS: dict[str, PriorSimulator] = {
    "bayesa": dense("t"),
    "bayesb": two_components(0, "t", 0.05),
    "bayesc": two_components(0, "normal", 0.05),
    "bayesc-t": two_components(0.01, "t"),
    "bayescpi": two_components(0, "normal"),
    "bayesdpi": two_components(0, "t"),
    "lasso": dense("laplace"),
    "neg": dense("neg"),
    "bayesr": graded(),
    "bayesrc": by_class,
    "bayesrc-probit": by_probit,
    "bayess": with_power(two_components(0, "normal")),
    "bayesrs": with_power(graded(100)),
    "bslmm": bslmm,
    "blup": dense("normal"),
}
"""The simulator of each model's prior, at the default settings."""
