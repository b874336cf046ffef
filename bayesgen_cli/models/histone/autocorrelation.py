"""Allowing for autocorrelation between neighbouring sites, such as the bins of a tiled genome.

The likelihood takes sites as independent. With correlated sites its estimates are still consistent, but their variance
is larger than it claims, by a factor that differs from edge to edge. Each edge's likelihood is therefore raised to the
inverse of that factor, as for a composite likelihood (Ribatet, Cooley and Davison 2012), and the graph is drawn again.

The model is a Markov random field for the presence of histone marks at each site. A *term* is a mark, pair or triple
with a coefficient, and an *edge* is a pair whose coefficient is not 0. `Terms` lists the marks' intercepts, then the
pairs, then the triples. It gives each term's marks (`sets`, and `members` padded to three), its prior SD (`sd`) and,
for a triple, its three pairs (`parents`). `Marks.values` holds calls or read counts, as marks by sites.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.inference.chains import Posterior
from bayesgen_cli.inference.diagnostics import summarise
from bayesgen_cli.models.histone.chain import NetworkChain, term_name
from bayesgen_cli.models.histone.graph_priors import BlockModel, GraphPrior
from bayesgen_cli.models.histone.latent import single_mark_presence
from bayesgen_cli.models.histone.terms import TRIPLE_RATE, Terms
from bayesgen_kernels.arrays import Floats, Ints

_MIN_BATCHES = 30
"""Batch means need at least so many runs of sites."""
_MIN_BATCH_LENGTH = 5
"""With shorter runs than this, no autocorrelation is estimated."""
_SIGNIFICANT_Z = 4
"""A lag-1 autocorrelation of this many standard errors is significant, even among 64 marks."""
_MIN_DRAWS = 10
"""With an edge in fewer draws than this, they do not give its coefficient's mean and variance."""
_GRAPH_BURN_IN = 100
"""The draws of the graph that are discarded when it is drawn again under the tempered likelihood."""


def _batches(values: NDArray[Any]) -> Iterator[Floats]:
    """Cut marks by sites into runs of sites. Each mark is centred, and a missing value takes its mean."""
    means = np.array([[row[row != MISSING].mean(dtype=float)] for row in values])
    for batch in np.array_split(values, max(_MIN_BATCHES, round(values.shape[1] ** (1 / 3))), axis=1):
        yield np.where(batch == MISSING, 0, batch - means)


def _are_autocorrelated(marks: Marks) -> bool:
    """Say whether two or more marks are clearly autocorrelated, as both marks of an affected pair must be.

    A mark's z-score is the sum of the products of adjacent centred values, over the root of the sum of their squares.
    """
    lagged, variance = np.zeros((2, len(marks.names)))
    for x in _batches(marks.values):
        products = x[:, 1:] * x[:, :-1]
        lagged += products.sum(axis=1)
        variance += (products**2).sum(axis=1)
    return int((lagged > _SIGNIFICANT_Z * np.sqrt(variance)).sum()) > 1


def variance_inflation(marks: Marks) -> Floats | None:
    """Estimate, by batch means, how many times the correlation of neighbouring sites multiplies each variance.

    Off the diagonal it is that of a pair's partial correlation in presence, and on it that of a mark's frequency.
    Gives None if the sites are independent.

    Let P be the precision matrix of the centred presence x, and r = P x. A site contributes r_i r_j - P_ij to the error
    of pair (i, j). The factor is the sum over batches of the squared batch total of that, over the sum of its squares
    at single sites. The two have the same expectation if sites are independent.
    """
    if marks.n_sites < _MIN_BATCHES * _MIN_BATCH_LENGTH or not _are_autocorrelated(marks):
        return None
    presence = (
        marks.values if marks.binary else np.array([row.astype(np.float32) for row in single_mark_presence(marks)])
    )
    gram = np.sum([x @ x.T for x in _batches(presence)], axis=0)
    # A row of `residuals` is a mark less its regression on the others, up to a factor.
    precision = np.linalg.pinv(gram / marks.n_sites)
    sums = []
    totals = []
    sizes = []
    squares = 0 * gram
    for x in _batches(presence):
        residuals = precision @ x
        sums.append(residuals @ residuals.T)
        squares += residuals**2 @ (residuals**2).T
        totals.append(x.sum(axis=1))
        sizes.append(x.shape[1])
    between_batches = ((np.array(sums) - np.multiply.outer(sizes, precision)) ** 2).sum(axis=0)
    inflation = between_batches / (squares - marks.n_sites * precision**2).clip(np.finfo(float).tiny)
    np.fill_diagonal(inflation, np.square(totals).sum(axis=0) / gram.diagonal())
    # This is the posterior mean of a variance from so many batches, which allows for its own error.
    return np.maximum(1, inflation * len(sizes) / (len(sizes) - 3))


def inflation_of(members: Ints, inflation: Floats) -> Floats:
    """Give the variance inflation of each pair or triple of marks. A triple takes the largest of its pairs'."""
    off_diagonal = inflation * ~np.eye(len(inflation), dtype=bool)
    return off_diagonal[members[:, :, None], members[:, None]].max(axis=(1, 2))


def _tempered(draws: Floats, min_variance: Floats, prior_sd: Floats, inflation: Floats) -> tuple[Floats, Floats]:
    """Give each coefficient's posterior mean and precision if its term is present, under the tempered likelihood.

    `draws` is terms by draws, with 0 where a term is absent. The likelihood is taken to be normal.

    The nonzero draws have mean m and variance v, so the likelihood's precision is 1 / v - 1 / prior_sd². Tempering
    divides that by `inflation`. The new precision adds the prior's back, and the new mean is m / (v x inflation x
    precision).
    """
    count = np.count_nonzero(draws, axis=1)
    estimable = count >= _MIN_DRAWS
    mean = np.where(estimable, draws.sum(axis=1) / count.clip(1), 0)
    variance = np.where(estimable, (draws**2).sum(axis=1) / count.clip(1) - mean**2, 0).clip(min_variance)
    precision = (1 / variance - prior_sd**-2).clip(0) / inflation + prior_sd**-2
    return mean / variance / inflation / precision, precision


def _graphs(terms: Terms, log_bayes_factors: Floats, prior: GraphPrior, rng: np.random.Generator) -> Iterator[Floats]:
    """Draw which pairs and triples are present, in turn with the prior's own parameters."""
    n_pairs = terms.pairs.stop - terms.n_marks
    present = log_bayes_factors > 0
    parents = terms.parents[terms.triples] - terms.n_marks
    while True:
        log_odds = np.append(prior.update(present[:n_pairs], rng), np.full(len(parents), logit(TRIPLE_RATE)))
        # A standard logistic variate falls below some log odds with the probability that those odds give.
        present = log_odds + log_bayes_factors > rng.logistic(size=present.size)
        # A triple needs all three of its edges.
        present[n_pairs:] &= present[parents].all(axis=1)
        yield present.astype(float)


def tempered_posterior(
    names: tuple[str, ...],
    posterior: Posterior[NetworkChain],
    inflation: Floats,
    prior: GraphPrior,
    rng: np.random.Generator,
) -> Posterior[NetworkChain]:
    """Widen a posterior that took the sites as independent. R-hat and the effective sizes stay those of its chains.

    The graph and its coefficients are drawn again from the tempered normal approximation, as many times as the chains
    had draws. Each intercept's draws are stretched about their mean. The chains' sums of block memberships are
    overwritten.
    """
    first_chain, draws = posterior.chains[0], dict(posterior.draws)
    terms, shape = first_chain.terms, draws["n_edges"].shape
    interactions = slice(terms.n_marks, None)
    labels = [term_name(names, marks) for marks in terms.sets[interactions]]
    prior_sd = terms.sd[interactions]
    # A coefficient's variance is at least that given all other coefficients and the states, which the pilot fit
    # supplies.
    mean, precision = _tempered(
        np.array([draws[label].ravel() for label in labels]),
        1 / first_chain.start.expansion.precision.diagonal()[interactions],
        prior_sd,
        inflation_of(terms.members[interactions], inflation),
    )
    # By the Savage-Dickey ratio, a term's Bayes factor is the prior density at 0 over the posterior density at 0.
    graphs = _graphs(terms, (mean**2 * precision - np.log(precision * prior_sd**2)) / 2, prior, rng)
    kept, same_block = islice(graphs, _GRAPH_BURN_IN, None), np.zeros(shape)
    present = np.empty((same_block.size, len(labels)))
    for number, chain in enumerate(posterior.chains):
        chain.memberships[:] = chain.together[:] = 0
        for iteration in range(shape[1]):
            present[number * shape[1] + iteration] = next(kept)
            if isinstance(prior, BlockModel):
                same_block[number, iteration] = chain.record_blocks(prior)
    if isinstance(prior, BlockModel):
        draws["same_block"] = same_block
    beta = np.where(present, rng.normal(mean, precision**-0.5, present.shape), 0)
    draws |= {label: column.reshape(shape) for label, column in zip(labels, beta.T, strict=True)}
    draws["n_edges"] = present[:, : terms.pairs.stop - terms.n_marks].sum(axis=1).reshape(shape)
    draws["total_strength"] = np.abs(beta).sum(axis=1).reshape(shape)

    for name, factor in zip(names, inflation.diagonal(), strict=True):
        label = f"intercept:{name}"
        values = draws[label]
        draws[label] = values.mean() + np.sqrt(factor) * (values - values.mean())
    summary = summarise(draws).with_columns(posterior.summary["rhat"], posterior.summary["ess"])
    return replace(posterior, draws=draws, summary=summary)
