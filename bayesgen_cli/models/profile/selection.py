"""Variable selection. A covariate's *relevance* is the probability that a cluster has its own probabilities for it.

Otherwise the cluster keeps the overall frequencies of that categorical covariate's levels. `log_bayes_factors` is
clusters by covariates, and compares the cluster's own probabilities, under a flat Dirichlet prior, with the overall
ones.
"""

import numpy as np
from scipy.special import expit, logit

from bayesgen_kernels.arrays import Bools, Floats, Singles
from bayesgen_kernels.profile.clusters import Covariates

_STEPS = 24
"""The number of values above 0 on the grid of relevance."""
GRID = np.append(0, np.sin(np.pi / 2 * (np.arange(_STEPS) + 0.5) / _STEPS) ** 2)
"""The values that a relevance can take: 0, and evenly spaced quantiles of Beta(1/2, 1/2)."""
PRIOR = np.append(0.5, np.full(_STEPS, 0.5 / _STEPS))
"""Their prior, which puts half of its mass on 0."""


def draw_relevance(log_bayes_factors: Floats, rng: np.random.Generator) -> Floats:
    """Draw each covariate's relevance with the clusters' indicators summed out, from their log Bayes factors.

    The posterior at a relevance r on the grid is its prior times the product over clusters of r B + 1 - r, for the
    Bayes factors B. Each factor is divided by 1 + B, so that it cannot overflow.
    """
    weights = np.tile(PRIOR, (log_bayes_factors.shape[1], 1))
    for specific, overall in zip(
        expit(log_bayes_factors)[..., None], expit(-log_bayes_factors)[..., None], strict=True
    ):
        weights *= specific * GRID + overall * (1 - GRID)
    cumulative = weights.cumsum(axis=1)
    return GRID[(cumulative[:, :-1] <= cumulative[:, -1:] * rng.random((len(cumulative), 1))).sum(axis=1)]


def draw_cluster_specific(log_bayes_factors: Floats, relevance: Floats, rng: np.random.Generator) -> Bools:
    """Draw whether each cluster has its own probabilities for each covariate."""
    return rng.random(log_bayes_factors.shape) < expit(log_bayes_factors + logit(relevance))


def log_prior_predictive(answers: Covariates, relevance: Floats) -> Singles:
    """Give each level's log prior predictive probability, which is its probability in a new cluster.

    For a covariate with K levels it is relevance / K + (1 - relevance) x the level's overall frequency. Levels are
    numbered through all covariates. Each covariate's begin at `answers.starts`, and end with one for a missing value,
    whose probability is taken as 1.
    """
    n_codes = np.diff(answers.starts)
    probabilities = (relevance / (n_codes - 1)).repeat(n_codes) + (1 - relevance).repeat(n_codes) * np.exp(
        answers.log_overall
    )
    probabilities[answers.starts[1:] - 1] = 1
    return np.log(probabilities).astype(np.float32)
