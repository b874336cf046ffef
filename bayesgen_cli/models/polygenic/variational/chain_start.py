"""Starting Gibbs chains around a variational fit, which spares them most of their burn-in.

From the prior, a chain takes hundreds of sweeps to find the share of markers with an effect and their variance. Here
each chain starts with its own draw of those parameters, from a normal distribution about their posterior mode that is
wider than the posterior. So R-hat can still tell whether the chains have met.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from bayesgen_cli.models.polygenic.gibbs.effect_chain import EffectChain
from bayesgen_cli.models.polygenic.variational.fit import Approximation
from bayesgen_cli.models.polygenic.variational.hyperparameters import Hyperparameters
from bayesgen_kernels.arrays import Floats, Singles

ChainType = TypeVar("ChainType", bound=EffectChain[Any])

_OVERDISPERSION = 2.0
"""The starting values have this many times the SD that the curvature of the log posterior implies."""


class Start(NamedTuple):
    """A variational fit in the units of the chains."""

    approximation: Approximation
    means: Singles
    residual_variance: float
    coefficients: Floats | None = None
    """These are a binary trait's fixed effects, on the covariates' basis."""


def started_near(
    make_chain: Callable[[Generator], ChainType], fit: Callable[[], Start | None], threads: int
) -> Callable[[Generator], ChainType]:
    """Give a maker of chains that start around `fit`, which runs once. If it fails, they start as they would have."""

    @cache
    def fitted() -> tuple[Start, Floats] | None:
        start = fit()
        if start is None or not start.approximation.converged:
            return None
        prior, factors = start.approximation.prior, start.approximation.factors
        return start, Hyperparameters(prior, threads).derivatives(factors).curvature

    def make_started_chain(rng: Generator) -> ChainType:
        found, chain = fitted(), make_chain(rng)
        if found is not None:
            _start(chain, *found, rng)
        return chain

    return make_started_chain


def _start(chain: EffectChain[Any], start: Start, curvature: Floats, rng: Generator) -> None:
    """Give a chain the variational means, and a draw of the prior's parameters from around their mode."""
    prior, data = chain.prior, chain.data
    prior.restore({name: np.array(value) for name, value in start.approximation.prior.state().items()})
    root = np.linalg.cholesky(curvature, upper=True)
    Hyperparameters(prior, 1).step(_OVERDISPERSION * np.linalg.solve(root, rng.standard_normal(len(root))))
    # The first sweep draws every effect afresh. Until then each is taken to be in the widest component, so that heavy
    # tails leave room for the large ones.
    data.start_at(start.means, start.residual_variance, start.coefficients, rng)
    prior.tails.update(data.effects, np.full_like(data.components, prior.ratios.size - 1), prior.mixture(), rng)
    chain.tune_shifts(dict(zip(prior.free_directions, np.diag(curvature)[1:] ** -0.5, strict=True)))
    chain.starts_near_posterior = True
