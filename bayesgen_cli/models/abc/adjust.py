"""The choice of an adjustment, by how well each predicts the parameters of held-out simulations.

An accepted simulation is a data set whose parameters are known. So each in turn is treated as the data, the others are
adjusted to its summaries, and the result is scored by the log probability that it gives to the bin in which each true
parameter lies. An adjustment that puts mass where the parameters never are loses that score.

*Latent* values are the parameters, transformed to be independent standard normals under the prior.

In approximate Bayesian computation (ABC), parameters are drawn and data are simulated, and a draw is accepted if its
summary statistics are near the observed ones. A `Sample` has a row of `latent` values, `outputs` (the summaries, then
any derived quantities) and `weights` for each. A `Criterion` gives their scaled `deviations` from the observed
summaries. *Regression* moves each draw along its fitted trend in the summaries. *Reweighting* keeps the draws, and
multiplies their weights by exp(s'B f), for the summaries s and polynomials f of the parameters' ranks.
`ess` is an effective sample size.
"""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.regression import (
    DRAWS_PER_TERM,
    Regressed,
    SummaryBasis,
    regress,
    whitened,
    with_quadratic,
)
from bayesgen_cli.models.abc.reweighting import fit_tilt, rank_features, tilt_factors
from bayesgen_cli.models.abc.sample import Sample, cumulative, quantiles
from bayesgen_kernels.arrays import Bools, Floats

OUTSIDE = "the observed summaries lie outside the cloud of accepted ones"
TOO_FEW = "there are too few draws for so many summaries"
_BIN_EDGES = (0.01, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.99)
"""The quantiles that bound the bins of the score. The tails have finer bins, since intervals end there."""
_PROBABILITY_FLOOR = 1e-3
"""This is added to each probability before its logarithm, so that one miss cannot decide the score."""
_FOLDS = 5
"""The folds of the cross-validation of reweighting. Regression has exact leave-one-out residuals instead."""
_MAX_HELD_OUT = 1500
"""Reweighting takes time in proportion to the square of the number of held-out simulations."""


class Adjustment(Enum):
    """A way to correct accepted draws for the distance between their summaries and the observed ones."""

    NONE = "none"
    REGRESSION = "regression"
    REWEIGHTING = "reweighting"


@dataclass(frozen=True)
class Adjusted:
    """One model's draws after adjustment, and the method that was used."""

    sample: Sample
    method: Adjustment = Adjustment.NONE
    obstacle: str | None = None
    """Why an adjustment that was needed could not be made."""


def _bin_limits(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Give the ends of the bin that holds each value. Ends lie between distinct values, which suits integers."""
    distinct = np.append(np.unique(y), np.inf)
    indices = np.unique(np.searchsorted(distinct, quantiles(y, weights, _BIN_EDGES)))
    edges = np.concatenate([[-np.inf], (distinct[indices] + distinct[indices + 1]) / 2, [np.inf]])
    bins = np.searchsorted(edges, y)
    return edges[bins - 1], edges[bins]


class _HeldOut:
    """Cross-validation on the accepted simulations.

    `unadjusted`, `regression` and `reweighting` each give an array of parameters by held-out simulations: the
    probability that the method's posterior puts on the bin of the true value.

    `values` is draws by parameters, and `weights` add up to 1. `rows` are the simulations that are held out, and
    `limits` has each parameter's lower and upper bin ends at those. `basis.rows` holds the whitened summaries.
    """

    def __init__(self, values: Floats, basis: SummaryBasis, weights: Floats, ess: float) -> None:
        self.values, self.weights = values, weights
        self.rows = np.linspace(0, len(values), min(len(values), _MAX_HELD_OUT), endpoint=False).astype(np.int64)
        self.held_out_weights = weights[self.rows] / weights[self.rows].sum()
        self.ess = min(ess, 1 / (self.held_out_weights @ self.held_out_weights))
        self.limits = [np.array(_bin_limits(y, weights))[:, self.rows] for y in values.T]
        self.features = rank_features(values, weights)
        self.summaries = np.column_stack([np.ones(self.held_out_weights.size), basis.rows[self.rows]])

    def _leave_one_out_probability(self, draws: Floats, limits: Floats) -> Floats:
        """For each held-out simulation, give the weight of the other draws that is within its limits."""
        held_out, weights = draws[self.rows], self.weights[self.rows]
        below_lower, below_upper = cumulative(draws, self.weights, limits)
        within = below_upper - below_lower - weights * ((limits[0] < held_out) & (held_out < limits[1]))
        return np.maximum(within, 0) / (1 - weights)

    def unadjusted(self) -> Floats:
        """Score the accepted draws as they are."""
        return np.array(list(map(self._leave_one_out_probability, self.values.T, self.limits)))

    def regression(self, fits: list[Regressed]) -> Floats:
        """Score the regression adjustment, by moving each held-out bin to the scale of the adjusted residuals.

        At a held-out simulation's summaries, a draw would be centre + scale x its residual, for the leave-one-out
        predictions `fit.centres` and `fit.scales`. So it is in the bin if its residual is within (limits - centre) /
        scale.
        """
        probabilities = []
        for fit, limits in zip(fits, self.limits, strict=True):
            standardised = (limits - fit.centres[self.rows]) / fit.scales[self.rows]
            probabilities.append(
                self._leave_one_out_probability(fit.adjusted - self.weights @ fit.adjusted, standardised)
            )
        return np.array(probabilities)

    def _tilt(self, used: Bools) -> Floats:
        """Fit the reweighting's coefficients to the simulations marked in `used`."""
        features = self.features[self.rows][used]
        weights = self.held_out_weights[used]
        return fit_tilt(features, self.summaries[used], weights, self.ess * weights.sum())

    def reweighting(self) -> Floats:
        """Score the reweighting adjustment by fitting it to all folds but one, and predicting the fold left out."""
        # A chain's neighbouring draws are alike, so they share a fold.
        folds = np.arange(self.held_out_weights.size) // round(self.held_out_weights.size / self.ess) % _FOLDS
        probabilities = np.empty((len(self.limits), folds.size))
        for fold in range(_FOLDS):
            held_out, others = folds == fold, folds != fold
            factors = tilt_factors(self._tilt(others), self.summaries[held_out], self.features[self.rows][others])[0]
            factors *= self.held_out_weights[others]
            for row, y, limits in zip(probabilities, self.values[self.rows][others].T, self.limits, strict=True):
                lower, upper = limits[:, held_out, None]
                row[held_out] = np.sum(factors * ((lower < y) & (y <= upper)), axis=1) / factors.sum(axis=1)
        return probabilities

    def weights_at(self, observed: Floats) -> Floats:
        """Give the draws' weights after exponential tilting to these summaries. They add up to 1."""
        coefficients = self._tilt(self.held_out_weights > 0)
        weights = self.weights * tilt_factors(coefficients, np.append(1, observed)[None], self.features)[0][0]
        return weights / weights.sum()

    def log_score(self, probabilities: Floats) -> float:
        """Give the mean log predictive probability, summed over parameters. Higher is better."""
        return float(np.log(probabilities + _PROBABILITY_FLOOR).sum(axis=0) @ self.held_out_weights)


def _best_on_held_out(held_out: _HeldOut, fits: list[Regressed]) -> Adjustment:
    """Choose the adjustment, if any, whose posterior best predicts the parameters of held-out simulations."""
    predictions = {
        Adjustment.NONE: held_out.unadjusted(),
        Adjustment.REGRESSION: held_out.regression(fits),
        Adjustment.REWEIGHTING: held_out.reweighting(),
    }
    return max(predictions, key=lambda method: held_out.log_score(predictions[method]))


def adjust(
    sample: Sample, criterion: Criterion, n_parameters: int, ess: float | None = None, checked: bool = True
) -> Adjusted:
    """Adjust one model's accepted draws for the distance between their summaries and the observed ones.

    `ess` is their effective sample size. If `checked`, the method is the one that does best on held-out simulations,
    and otherwise it is regression. Derived quantities are adjusted on the log scale.
    """
    deviations = criterion.deviations(sample.outputs)
    weights = sample.weights / sample.weights.sum()
    # A deviation that is within rounding error is an exact match.
    deviations[np.abs(deviations) <= criterion.within(0).limit] = 0
    ess = ess or sample.ess
    linear = whitened(deviations, weights)
    n_summaries = len(criterion.names)
    n_predictors = linear.observed.size
    if n_predictors and ess < DRAWS_PER_TERM * (n_predictors + 1):
        return Adjusted(sample, obstacle=TOO_FEW)
    if not linear.inside:
        return Adjusted(sample, obstacle=OUTSIDE)
    values = np.hstack([sample.latent[:, :n_parameters], np.log(sample.outputs[:, n_summaries:])])
    if not n_predictors or not values.size:
        return Adjusted(sample)
    bases = with_quadratic(linear, weights, ess)
    fits = [regress(y, bases, weights, ess) for y in values.T]
    if checked:
        with threadpool_limits(1):
            held_out = _HeldOut(values, linear, weights, ess)
            best = _best_on_held_out(held_out, fits)
            if best is Adjustment.REWEIGHTING:
                weights = held_out.weights_at(linear.observed) * sample.weights.sum()
                return Adjusted(replace(sample, weights=weights), best)
        if best is Adjustment.NONE:
            return Adjusted(sample)
    adjusted = np.column_stack([fit.adjusted for fit in fits])
    latent = np.hstack([adjusted[:, :n_parameters], sample.latent[:, n_parameters:]])
    outputs = np.hstack([sample.outputs[:, :n_summaries], np.exp(adjusted[:, n_parameters:])])
    return Adjusted(replace(sample, latent=latent, outputs=outputs), Adjustment.REGRESSION)
