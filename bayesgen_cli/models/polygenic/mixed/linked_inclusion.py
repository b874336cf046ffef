"""Inclusion probabilities that allow for LD, from a mean-field fit, which gives each signal wholly to one marker.

The model is BSLMM: y = x'(beta + u) + e, in which every marker has a small normal effect u, and a few have a large one,
beta. `data` holds the genotypes x (markers by observations) and the trait y, rotated so that with u integrated out the
observations are independent, with relative precisions W = `data.weights(fit.ratio)`.

`fit.factors` gives each marker's probability alpha of a large effect, and that effect's mean if so. `fit.residual` is y
- E[x'beta], and `fit.slab_ratio` is a large effect's prior variance over the residual variance s2.
"""

import numpy as np

from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.models.polygenic.mixed.lower_bound import Approximation
from bayesgen_cli.models.polygenic.mixed.rotated import Rotated
from bayesgen_kernels.arrays import Floats

_MIN_PROBABILITY = 0.1
"""Only markers likelier than this to have a large effect are shared out, since each costs a pass over the genotypes."""
_MAX_SIGNALS = 512
"""The prior expects at most 316 large effects, so this limit on that cost is seldom reached."""
_SIGNALS_AT_ONCE = 32
_MIN_R2 = 0.25
"""An effect is shared only among markers with |r| above 0.5, which is SuSiE's least purity (Wang et al. 2020)."""


def inclusion_probabilities(data: Rotated, fit: Approximation) -> Floats:
    """Share each likely effect among the markers in LD with its own, by their Bayes factors given all other effects.

    A *signal* is the large effect of a marker s whose alpha is above `_MIN_PROBABILITY`. With that effect added back to
    the residual r, a linked marker j has the score x_j'W r and the precision p = x_j'W x_j + 1 / slab_ratio. Its log
    Bayes factor is (score² / (s2 p) - log p) / 2, up to a constant. The signal's alpha is divided among the linked
    markers in proportion to those factors, each times the probability that the marker has no other effect. Signals
    count as independent, so a marker's inclusion probability is 1 less the product of its probabilities of having none
    of them.
    """
    alpha, mean, _ = fit.factors
    signals = np.argsort(-alpha, kind="stable")[: min(_MAX_SIGNALS, np.count_nonzero(alpha > _MIN_PROBABILITY))]
    weights = data.weights(fit.ratio)
    squares = data.weighted_squares(weights)
    products = data.marker_products(weights * fit.residual)
    p_excluded = 1 - alpha
    precisions = squares + 1 / fit.slab_ratio
    p_excluded[signals] = 1
    for batch in spans(signals.size, _SIGNALS_AT_ONCE):
        cross_products = (data.x[signals[batch]] * weights.astype(np.float32)) @ data.x.T
        for signal, with_signal in zip(signals[batch], cross_products, strict=True):
            # `with_signal` is each marker's x_j'W x_s, so this compares their weighted r² with the limit.
            linked = np.union1d(np.flatnonzero(with_signal**2 > _MIN_R2 * squares * squares[signal]), [signal])
            scores = products[linked] + with_signal[linked] * alpha[signal] * mean[signal]
            log_bf = (scores**2 / (fit.residual_variance * precisions[linked]) - np.log(precisions[linked])) / 2
            # A marker that has an effect of its own cannot take this one too.
            odds = np.exp(log_bf - log_bf.max()) * np.where(linked == signal, 1, 1 - alpha[linked]) + 1e-300
            p_excluded[linked] *= 1 - alpha[signal] * odds / odds.sum()
    return np.clip(1 - p_excluded, 0, 1)
