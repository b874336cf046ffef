"""The tables of a fitted network.

A *term* is a pair or triple of histone marks, whose coefficient is 0 in the draws where it is not in the graph.
`terms.sets` lists each term's marks, and `which` slices out the pairs or the triples. A *block* is a group of marks
under the block-model prior. The chains hold sums over their `kept` iterations.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import ndtr

from bayesgen_cli.inference.chains import Posterior
from bayesgen_cli.models.histone.autocorrelation import inflation_of
from bayesgen_cli.models.histone.chain import NetworkChain, term_name
from bayesgen_cli.models.histone.graph_priors import relabelled
from bayesgen_kernels.arrays import Floats, Ints


def select(probabilities: Floats, fdr: float) -> np.ndarray:
    """Select the most edges whose Bayesian false discovery rate is within `fdr`.

    Tied probabilities are selected together, and none under a half is selected.

    The rate of a set is its mean of 1 - probability. The result is a mask.
    """
    ranked = np.sort(probabilities)[::-1]
    within = np.cumsum(1 - ranked) / np.arange(1, ranked.size + 1) <= fdr
    thresholds = ranked[within & (ranked > 0.5) & (ranked > np.append(ranked[1:], -1))]
    return probabilities >= thresholds.min(initial=np.inf)


def _labels(names: Sequence[str], members: Ints) -> dict[str, pl.Series]:
    """Name the marks of each term, in columns `mark1`, `mark2` and so on."""
    return {f"mark{k + 1}": pl.Series(names).gather(column) for k, column in enumerate(members.T)}


def term_draws(names: Sequence[str], posterior: Posterior[NetworkChain], which: slice) -> Floats:
    """Give the draws of some terms' coefficients, as terms by draws, with 0 where a term is absent."""
    return np.array(
        [posterior.draws[term_name(names, marks)].ravel() for marks in posterior.chains[0].terms.sets[which]]
    )


def term_table(names: Sequence[str], posterior: Posterior[NetworkChain], which: slice, fdr: float) -> pl.DataFrame:
    """Tabulate each pair's or triple's posterior inclusion probability and coefficient, the most probable first."""
    sets = posterior.chains[0].terms.sets[which]
    probability = (term_draws(names, posterior, which) != 0).mean(axis=1)
    summary = posterior.summary.filter(pl.col("parameter").is_in([term_name(names, marks) for marks in sets]))
    table = pl.DataFrame({**_labels(names, np.array(sets)), "probability": probability}).with_columns(
        *summary.select(pl.col("estimate").alias("beta"), "sd", "lower", "upper"),
        sign=summary["estimate"].sign().cast(pl.Int64),
        selected=select(probability, fdr),
        rhat=summary["rhat"],
        ess=summary["ess"],
    )
    return table.sort("probability", pl.col("beta").abs(), descending=True, maintain_order=True)


def predictive_table(names: Sequence[str], chains: Sequence[NetworkChain], inflation: Floats | None) -> pl.DataFrame:
    """Compare how often each three marks occur together with data sets drawn from the posterior.

    The *excess* is a triple's number of sites less that in a replicate data set, and `chain.checked` sums that number,
    the excess and its square. z is the mean excess over its SD, and p is Bonferroni-adjusted. `inflation` holds the
    factors on the variances that allow for correlated sites.
    """
    replicates = sum(chain.replicates for chain in chains)
    observed, excess, mean_square = np.sum([chain.checked for chain in chains], axis=0) / replicates
    # A few replicates can agree by chance, so the spread is at least that of a count.
    expected = observed - excess
    z = excess / np.sqrt(
        np.maximum(mean_square - excess**2, 1 + expected * (1 - expected / chains[0].start.observed.n_sites))
    )
    if inflation is not None:
        z /= np.sqrt(inflation_of(chains[0].all_triples, inflation))
    columns = {
        "observed": observed,
        "expected": expected,
        "z": z,
        "p_adjusted": np.minimum(1, 2 * ndtr(-abs(z)) * z.size),
    }
    table = pl.DataFrame({**_labels(names, chains[0].all_triples), **columns})
    return table.sort(pl.col("z").abs(), descending=True, maintain_order=True)


def block_tables(names: Sequence[str], chains: Sequence[NetworkChain]) -> dict[str, pl.DataFrame]:
    """Tabulate each mark's block memberships, and each pair's probability of sharing a block."""
    kept = sum(chain.kept for chain in chains)
    memberships = np.sum([relabelled(chain.memberships, chains[0].memberships) for chain in chains], axis=0) / kept
    memberships = memberships[:, np.argsort(-memberships.sum(axis=0), kind="stable")]
    columns = {f"membership{k + 1}": column for k, column in enumerate(memberships.T)}
    pairs = np.triu_indices(len(names), 1)
    together = np.sum([chain.together for chain in chains], axis=0) / kept
    return {
        "blocks": pl.DataFrame({"mark": names, "block": memberships.argmax(axis=1) + 1, **columns}),
        "comembership": pl.DataFrame({**_labels(names, np.column_stack(pairs)), "probability": together[pairs]}),
    }


def difference_table(names: Sequence[str], first: Floats, second: Floats, fdr: float) -> pl.DataFrame:
    """Compare each pair's coefficient in two conditions, from independent draws that are pairs by draws.

    `p_sign` is the probability of the likelier sign of the difference, and `p_one_only` that the edge is in just one
    condition. A pair is selected by a Bonferroni test, at the level `fdr`, of the mean difference over its SD.
    """
    paired = np.arange(max(first.shape[1], second.shape[1]))
    change = second[:, paired % second.shape[1]] - first[:, paired % first.shape[1]]
    first_probability = (first != 0).mean(axis=1)
    second_probability = (second != 0).mean(axis=1)
    p_sign = np.maximum((change > 0).mean(axis=1), (change < 0).mean(axis=1))
    lower, upper = np.quantile(change, [0.025, 0.975], axis=1)
    # Two continuous coefficients are never equal, so p_sign alone would select edges that are the same in both.
    z = np.abs(change.mean(axis=1)) / np.maximum(change.std(axis=1), 1e-300)
    selected = 2 * ndtr(-z) * z.size <= fdr
    columns = {
        "beta": first.mean(axis=1),
        "beta_versus": second.mean(axis=1),
        "difference": second.mean(axis=1) - first.mean(axis=1),
        "sd": np.sqrt(first.var(axis=1) + second.var(axis=1)),
        "lower": lower,
        "upper": upper,
        "p_sign": p_sign,
        "p_one_only": first_probability * (1 - second_probability) + second_probability * (1 - first_probability),
        "selected": selected,
    }
    table = pl.DataFrame({**_labels(names, np.column_stack(np.triu_indices(len(names), 1))), **columns})
    return table.sort("selected", pl.col("difference").abs(), descending=True, maintain_order=True)
