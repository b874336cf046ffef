"""The single-effect regression of several cohorts, which share the causal variant and have correlated effects.

A variant's effects in the cohorts are multivariate normal, with one variance and one correlation. So each is the sum
of a common term and a cohort's own, which gives the posterior in closed form, with no matrix to invert.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.models.finemap.sets import softmax
from bayesgen_cli.models.finemap.susie_fit import SingleEffect
from bayesgen_kernels.arrays import Floats, Ints

EFFECT_CORRELATIONS = (0.0, 0.5, 0.9, 1.0)
"""The correlation of a signal's effects between cohorts is one of these, with equal prior probability."""
_MIN_PRIOR_VARIANCE = 0.01
"""The search for the prior variance stops here. On the scale of z, a smaller effect cannot be told from none."""
_GRID_RATIO = 5.0
"""The search starts on a grid of variances with this ratio, since the Bayes factor can have several maxima."""


@dataclass(frozen=True)
class SharedEffect(SingleEffect):
    """A single effect with an entry for each row, which is one variant in one cohort."""

    pooled: SingleEffect
    """This has an entry for each variant, whose effect is the inverse-variance weighted mean of the cohorts'."""


@dataclass(frozen=True)
class _Posterior:
    """The posterior given the causal variant and the correlation. Arrays are correlations by cohorts by variants."""

    log_bf: Floats
    common_mean: Floats
    common_variance: Floats
    """These three have one entry on the axis of cohorts."""
    own_variance: Floats
    """This is the prior variance of a cohort's own term."""
    shrink: Floats
    """This is the weight that a cohort's posterior mean gives to the common term."""


def _posterior(products: Floats, information: Floats, variance: Floats | float, correlations: Floats) -> _Posterior:
    """Integrate out each cohort's own term, and then the common one. The data are cohorts by variants."""
    own, common = variance * (1 - correlations), variance * correlations
    shrink = 1 / (1 + own * information)
    total_products = (shrink * products).sum(axis=1, keepdims=True)
    common_shrink = 1 / (1 + common * (shrink * information).sum(axis=1, keepdims=True))
    common_variance = common * common_shrink
    common_mean = common_variance * total_products
    own_part = (own * shrink * products**2 + np.log(shrink)).sum(axis=1, keepdims=True)
    log_bf = (own_part + common_mean * total_products + np.log(common_shrink)) / 2
    return _Posterior(log_bf, common_mean, common_variance, own, shrink)


def _mixture_moments(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance of a mixture whose components lie along the first axis."""
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)


@dataclass(frozen=True)
class SharedEffectRegression:
    """The prior of one effect, and the layout of the rows, which are the cohorts' variants one cohort after another."""

    cohort: Ints
    variant: Ints
    """These give each row's cohort and variant."""
    loading: Floats
    """A row's effect on the scale of its own z is this multiple of its effect on the scale of the meta-analysis z.

    The squares of a variant's loadings sum to 1. One is negative where the cohort counts the other allele.
    """
    log_prior: Floats
    prior_variance: Floats | None = None
    """It has an entry for each variant, or is None to estimate one for each effect."""
    correlations: Sequence[float] = EFFECT_CORRELATIONS

    def _by_cohort(self, values: Floats) -> Floats:
        """Arrange the rows' values as cohorts by variants, with 0 where a cohort lacks a variant."""
        table = np.zeros((self.cohort.max() + 1, self.log_prior.size))
        table[self.cohort, self.variant] = values
        return table

    def _estimate_prior_variance(self, products: Floats, information: Floats, correlations: Floats) -> float:
        """Return the prior variance that maximises the Bayes factor of the whole effect."""
        from scipy.optimize import minimize_scalar

        def loss(log_variance: float) -> float:
            log_bf = _posterior(products, information, np.exp(log_variance), correlations).log_bf
            return -float(softmax((log_bf + self.log_prior).ravel())[1])

        estimates = np.divide(products, information, out=np.zeros_like(products), where=information > 0)
        step, largest = np.log(_GRID_RATIO), max(float(np.square(estimates).max()), 1.0)
        grid = np.arange(np.log(_MIN_PRIOR_VARIANCE), np.log(largest) + step, step)
        best = min(grid, key=loss)
        if best > grid[0]:
            best = minimize_scalar(loss, bounds=(best - step, best + step), options={"xatol": 1e-3}).x
        return float(np.exp(best))

    def __call__(
        self, row_products: Floats, diagonal: Floats | float, _residual_variance: float
    ) -> SharedEffect | None:
        """Fit one effect to the residual `row_products`. Return None if the effect is better left out."""
        products, information = (
            self._by_cohort(self.loading * row_products),
            self._by_cohort(self.loading**2 * diagonal),
        )
        correlations = np.array(self.correlations)[:, None, None]
        prior_variance: Floats | float | None = self.prior_variance
        if prior_variance is None:
            prior_variance = self._estimate_prior_variance(products, information, correlations)
        posterior = _posterior(products, information, prior_variance, correlations)
        weights, log_total = softmax(posterior.log_bf[:, 0].T)
        log_bf, weights = log_total - np.log(correlations.size), weights.T[:, None]
        alpha, evidence = softmax(log_bf + self.log_prior)
        if self.prior_variance is None and evidence <= 0:
            return None

        shrink, common_variance = posterior.shrink, posterior.common_variance
        means = shrink * (posterior.common_mean + posterior.own_variance * products)
        own_variances = shrink * posterior.own_variance
        mean, variance = _mixture_moments(weights, means, own_variances + shrink**2 * common_variance)
        shares = self._by_cohort(self.loading**2)
        pooled_variances = (shares**2 * own_variances).sum(axis=1)
        pooled_variances += (shares * shrink).sum(axis=1) ** 2 * common_variance[:, 0]
        pooled_moments = _mixture_moments(weights[:, 0], (shares * means).sum(axis=1), pooled_variances)
        return SharedEffect(
            alpha[self.variant],
            self.loading * mean[self.cohort, self.variant],
            self.loading**2 * variance[self.cohort, self.variant],
            log_bf[self.variant],
            float(evidence),
            SingleEffect(alpha, *pooled_moments, log_bf, float(evidence)),
        )
