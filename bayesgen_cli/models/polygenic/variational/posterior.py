"""The markers' approximate posteriors, which are worked out span by span so that no array is components by markers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.mixture import Mixture
from bayesgen_kernels.regression.variational import Factors, fill_components

Outcome = TypeVar("Outcome")
_SPAN = 1 << 14


def finite_mixture(prior: EffectPrior, residual_variance: float) -> Mixture:
    """Give the prior as a plain mixture of normals, with variances in units of the residual variance.

    Heavy tails turn each component, other than a spike at zero, into one for each node of their quadrature.
    """
    mixture, (nodes, weights) = prior.mixture(), prior.tails.quadrature()
    variances, log_weights = mixture.variances, mixture.log_weights
    if nodes.size > 1:
        spike = int(variances[0] == 0)
        variances = np.append(variances[:spike], np.outer(variances[spike:], nodes))
        slabs = log_weights[spike:, None] + np.log(weights, dtype=np.float32)[:, None]
        log_weights = np.vstack([log_weights[:spike], *slabs])
    return mixture._replace(variances=(variances / residual_variance).astype(np.float32), log_weights=log_weights)


def over_spans(work: Callable[[slice, Singles, Singles], Outcome], factors: Factors, threads: int) -> Iterator[Outcome]:
    """Call `work` with each span of markers, its components' posterior probabilities and their shrinkage h."""

    def of_span(span: slice) -> Outcome:
        size = span.stop - span.start
        probabilities, shrinks = np.empty((2, factors.prior.variances.size, size), np.float32)
        fill_components(factors, span.start, probabilities, shrinks, np.empty((2, size), np.float32))
        return work(span, probabilities, shrinks)

    return map_in_order(of_span, spans(factors.cavity_rhs.size, _SPAN), threads)


def leverages(factors: Factors, threads: int) -> Singles:
    """Give each marker's effective degrees of freedom, which is d times the mean of h."""

    def mean_shrinkage(_: slice, probabilities: Singles, shrinks: Singles) -> Singles:
        return np.einsum("kj,kj->j", probabilities, shrinks)

    return np.concatenate(list(over_spans(mean_shrinkage, factors, threads))) * factors.cavity_squares


def _variance_parts(factors: Factors, span: slice, probabilities: Singles, shrinks: Singles) -> tuple[Singles, Singles]:
    """Split each factor's variance over s2e into its parts within and between components. `shrinks` is overwritten."""
    within = np.einsum("kj,kj->j", probabilities, shrinks)
    shrinks -= within
    spread = np.einsum("kj,kj,kj->j", probabilities, shrinks, shrinks)
    return within, spread * np.square(factors.cavity_rhs[span]) * factors.precision


def leverage_parts(factors: Factors, threads: int) -> Singles:
    """Give d times each factor's variance over s2e: within components, which is the leverage, and between them."""
    return np.hstack(list(over_spans(partial(_variance_parts, factors), factors, threads))) * factors.cavity_squares


def uncertainty(factors: Factors, threads: int) -> float:
    """Sum d times the variance of each marker's factor, which is what the effects add to the expected e'e."""

    def of_span(span: slice, probabilities: Singles, shrinks: Singles) -> float:
        within, between = _variance_parts(factors, span, probabilities, shrinks)
        return float((within + between) @ factors.cavity_squares[span] / factors.precision)

    return sum(over_spans(of_span, factors, threads))
