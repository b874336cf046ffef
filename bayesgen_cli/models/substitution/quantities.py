"""The reported quantities as functions of the parameters, and their standard errors by the delta method.

`theta` holds the logarithms of the branch lengths and the rate factors. The factors are exchangeabilities
(`rates.exchanges`), adjustments of the base frequencies (`rates.weights`) and context ratios, in that order. Changes
that share a rate are of one *type*, whose bases are `rates.old` and `rates.new`. A *triplet* is a base with its two
neighbours, and `rates.eligible` is the 0/1 matrix of triplets by the types of change that they can make.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.data.alignment import BASES
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.models.substitution.complete import TreeModel
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.substitution.tally import SufficientStatistics

_DIFFERENCE_STEP = 1e-6
"""The step, in a log parameter, of the finite differences."""
_FREQUENCY_STEP = 0.01
"""A relative change in a frequency, large beside the tolerance of the fit that follows it."""


def main_names(model: TreeModel) -> list[str]:
    """Name the quantities of the summary table: context ratios, exchangeabilities, frequencies and tree length."""
    rates = model.rates
    frequencies = [f"freq_{base.lower()}" for base in BASES] if rates.weights else []
    return [*(f"{name}_ratio" for name in rates.contexts), *rates.exchanges, *frequencies, "tree_length"]


def names(model: TreeModel, tree: Tree) -> list[str]:
    """Name all quantities: the summary's, then each branch's length, then the rate of each type of change."""
    rates = model.rates
    changes = zip(rates.old, rates.new, rates.context_labels, strict=True)
    return [
        *main_names(model),
        *(f"length:{name}" for name in tree.names[:-1]),
        *(f"rate:{BASES[old]}>{BASES[new]}:{context}" for old, new, context in changes),
    ]


def eligible_fractions(model: TreeModel, times: Floats) -> Floats:
    """Give the fraction of sites that can make each change, as branches by types of change.

    `times` is the time spent in each triplet. Without contexts, the fractions are the base frequencies.
    """
    if not model.rates.contexts:
        return np.tile(model.rates.frequencies[model.rates.old], (len(times), 1))
    return times @ model.rates.eligible / times.sum(axis=1, keepdims=True)


def values(model: TreeModel, theta: Floats, fractions: Floats) -> Floats:
    """Compute the quantities in the order of `names`. Lengths are in substitutions per site; rates have a mean of 1.

    `fractions` is from `eligible_fractions`. A branch's length is its time multiplied by the sum, over types, of rate x
    fraction. A base's fitted frequency is in proportion to its observed frequency times its weight.
    """
    rates, logs = model.rates, theta[model.factors]
    by_type, times = rates.rates(logs), model.lengths(theta)
    lengths = times * (fractions @ by_type)
    weights = slice(len(rates.exchanges), len(rates.exchanges) + len(rates.weights))
    targets = np.empty(4)
    targets[rates.new] = rates.frequencies[rates.new] * np.exp(rates.design[:, weights] @ logs[weights])
    frequencies = targets / targets.sum() if rates.weights else np.empty(0)
    factors = np.exp(logs[weights.stop :]), np.exp(logs[: weights.start])
    return np.concatenate([*factors, frequencies, [lengths.sum()], lengths, by_type * times.sum() / lengths.sum()])


def variance_from_frequencies(
    model: TreeModel, theta: Floats, sums: SufficientStatistics, covariance: Floats
) -> Floats:
    """Give what observed frequencies with this `covariance` add to each quantity's variance, by the delta method.

    It is the diagonal of J' covariance J. The Jacobian J comes from central differences, in which one frequency is
    moved and the M step is redone with the same sufficient statistics `sums`.
    """

    def refitted(change: Floats) -> Floats:
        """Give the quantities after this `change` of the frequencies, and a new M step."""
        frequencies = model.rates.frequencies + change
        perturbed = replace(model, rates=replace(model.rates, frequencies=frequencies / frequencies.sum()))
        return values(perturbed, perturbed.maximise(theta, sums), eligible_fractions(perturbed, sums.times))

    jacobian = np.array(
        [refitted(step) - refitted(-step) for step in np.diag(_FREQUENCY_STEP * model.rates.frequencies)]
    )
    jacobian /= 2 * _FREQUENCY_STEP * model.rates.frequencies[:, None]
    return (covariance @ jacobian * jacobian).sum(axis=0)


def by_delta_method(
    model: TreeModel, tree: Tree, theta: Floats, covariance: Floats, times: Floats, extra_variance: Floats | float = 0.0
) -> pl.DataFrame:
    """Summarise every quantity, with 95% intervals that are symmetric in its logarithm.

    They are the score intervals of a Poisson count with the same relative error, and so stay sensible near 0.

    The variances are the diagonal of J' covariance J plus `extra_variance`, where J is the Jacobian of `values` in
    `theta`. The limits are the estimate divided and multiplied by exp(2 asinh(1.96 sd / (2 estimate))).
    """
    fractions = eligible_fractions(model, times)
    estimate = values(model, theta, fractions)
    jacobian = np.array(
        [values(model, theta + step, fractions) - estimate for step in _DIFFERENCE_STEP * np.eye(theta.size)]
    )
    sd = np.sqrt((covariance @ jacobian * jacobian).sum(axis=0) / _DIFFERENCE_STEP**2 + extra_variance)
    interval_factor = np.exp(2 * np.arcsinh(Z_95 * sd / estimate.clip(1e-300) / 2))
    columns = [
        names(model, tree),
        estimate,
        sd,
        estimate / interval_factor,
        estimate * interval_factor,
        *[[None] * sd.size] * 2,
    ]
    return pl.DataFrame(columns, SUMMARY_SCHEMA, orient="col")
