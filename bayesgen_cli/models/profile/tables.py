"""Risks, profiles and predictions, each averaged over the draws so that it carries the partition's uncertainty.

A *cluster* belongs to one posterior draw, and a *group* to the representative partition that the tables describe.

A draw holds each subject's cluster (`labels`), each cluster's effect on the outcome (`theta`), the confounders' effects
(`beta`), and each covariate's `relevance`, the probability that a cluster has level probabilities of its own. `groups`
gives each subject's group. A *risk* is an expected outcome, which `problem.expected` gives from effects.

Levels are numbered through all covariates. Each covariate's begin at `problem.answers.starts`, and the last of them
stands for a missing value. `log_overall` is each level's log frequency among all subjects.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import softmax

from bayesgen_cli.data.profiles import Profiles, Response, levels_of
from bayesgen_cli.models.profile.chain import PartitionDraw
from bayesgen_cli.models.profile.partition import contingency_table, evenly_spaced, pair_similarity
from bayesgen_cli.models.profile.problem import ProfileProblem, number_levels
from bayesgen_cli.models.profile.selection import draw_cluster_specific
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.profile.clusters import count_levels, log_bayes_factors

_MAX_CELLS = 50_000_000
"""A large table uses fewer draws, so that its arrays have about this many entries, but at least `_MIN_DRAWS`."""
_MIN_DRAWS = 200
_SUBJECTS_AT_ONCE = 10_000


def _interval(name: str, values: np.ndarray) -> dict[str, Floats]:
    """Give the median and 95% interval over the first axis. One draw could dominate the mean of a count's rate."""
    return dict(zip((name, "lower", "upper"), np.quantile(values, [0.5, 0.025, 0.975], axis=0), strict=True))


def draw_probabilities(problem: ProfileProblem, draw: PartitionDraw, rng: np.random.Generator) -> Floats:
    """Draw each cluster's level probabilities given a partition, as clusters by levels, with 1 for missing.

    A cluster's own probabilities are Dirichlet(counts + 1), drawn as normalised Gamma variates. For each covariate, a
    second draw decides whether the cluster uses those or the overall frequencies.
    """
    answers, n_codes = problem.answers, np.diff(problem.answers.starts)
    counts = count_levels(answers, draw.labels, draw.theta.size)
    weights = rng.standard_gamma(counts + 1.0)
    weights[:, answers.starts[1:] - 1] = 0
    weights /= np.add.reduceat(weights, answers.starts[:-1], axis=1).repeat(n_codes, axis=1)
    weights[:, answers.starts[1:] - 1] = 1
    cluster_specific = draw_cluster_specific(log_bayes_factors(answers, counts), draw.relevance, rng).repeat(
        n_codes, axis=1
    )
    return np.where(cluster_specific, weights, np.exp(answers.log_overall))


def cluster_tables(
    problem: ProfileProblem, response: Response, groups: Bytes, draws: Sequence[PartitionDraw]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Make the tables `clusters` and `similarity`. In each draw, a group's risk is its members' mean.

    Two groups' similarity is the posterior probability that a member of one shares a cluster with a different member of
    the other. A group's *cohesion* is its similarity with itself.
    """
    sizes = np.bincount(groups)
    tables = [contingency_table(groups, draw.labels) for draw in draws]
    risks = np.array([table @ problem.expected(draw.theta) for table, draw in zip(tables, draws, strict=True)]) / sizes
    with np.errstate(invalid="ignore"):
        outcomes = np.bincount(groups, problem.known)
        observed = np.bincount(groups, np.nan_to_num(response.values)) / np.bincount(groups, problem.exposure)
        # A table is groups by clusters, so T T' counts the pairs that share a cluster, including each subject with
        # itself.
        pairs = np.mean([table @ table.T for table in tables], axis=0) - np.diag(sizes)
        co_clustering = pairs / (np.outer(sizes, sizes) - np.diag(sizes))
    numbers = np.arange(1, sizes.size + 1)
    p_above_mean = (risks > (risks @ sizes / sizes.sum())[:, None]).mean(axis=0) if sizes.size > 1 else np.nan
    clusters = {"cluster": numbers, "n": sizes, **_interval("risk", risks), "p_above_mean": p_above_mean}
    clusters |= {"observed": observed, "n_outcomes": outcomes.astype(int), "cohesion": co_clustering.diagonal()}
    first, second = np.triu_indices(sizes.size)
    similarity = {"cluster1": first + 1, "cluster2": second + 1, "similarity": co_clustering[first, second]}
    return pl.DataFrame(clusters).fill_nan(None), pl.DataFrame(similarity).fill_nan(None)


def profile_table(
    problem: ProfileProblem, profiles: Profiles, groups: Bytes, draws: Sequence[PartitionDraw], rng: np.random.Generator
) -> pl.DataFrame:
    """Tabulate each group's probability of each level of each covariate.

    In each draw, a group's probability is the mean of its members' clusters' probabilities.
    """
    starts, sizes = problem.answers.starts, np.bincount(groups)
    non_missing = np.setdiff1d(np.arange(starts[-1]), starts[1:] - 1)
    draws = evenly_spaced(
        draws, max(_MIN_DRAWS, _MAX_CELLS // max(sizes.size * non_missing.size, problem.answers.levels.size))
    )
    probabilities = np.empty((len(draws), sizes.size, non_missing.size), np.float32)
    for of_draw, draw in zip(probabilities, draws, strict=True):
        of_draw[:] = (
            contingency_table(groups, draw.labels)
            @ draw_probabilities(problem, draw, rng)[:, non_missing]
            / sizes[:, None]
        )
    overall = np.exp(problem.answers.log_overall[non_missing])
    names = [(column.name, level) for column in profiles.answers for level in levels_of(column)]
    table = pl.DataFrame(names * sizes.size, ["covariate", "level"], orient="row").with_columns(
        **{name: values.ravel() for name, values in _interval("probability", probabilities).items()},
        overall=np.tile(overall, sizes.size),
    )
    return table.insert_column(0, pl.Series("cluster", np.arange(1, sizes.size + 1).repeat(non_missing.size)))


def selection_table(profiles: Profiles, draws: Sequence[PartitionDraw]) -> pl.DataFrame:
    """Tabulate each covariate's posterior inclusion probability and relevance."""
    relevance = np.array([draw.relevance for draw in draws])
    columns = {"covariate": profiles.answers.columns, "pip": (relevance > 0).mean(axis=0)}
    return pl.DataFrame(columns | _interval("relevance", relevance))


def pair_table(ids: pl.Series, draws: Sequence[PartitionDraw]) -> pl.DataFrame:
    """Tabulate the posterior probability that each pair of subjects share a cluster."""
    first, second = np.triu_indices(ids.len(), 1)
    return pl.DataFrame({"id1": ids[first], "id2": ids[second], "similarity": pair_similarity(draws)})


def prediction_table(
    problem: ProfileProblem, new: Profiles, groups: Bytes, draws: Sequence[PartitionDraw], rng: np.random.Generator
) -> pl.DataFrame:
    """Predict new subjects' outcomes and groups from their covariates and confounders alone.

    In each draw, a subject is in a cluster with a probability in proportion to the cluster's size times the product of
    its probabilities for the subject's levels. The prediction is the risk averaged over clusters, and each cluster's
    probability is shared among the groups as its members are.
    """
    levels = number_levels(new.answers)[0]
    columns = problem.standardised(new)
    parts = []
    draws = evenly_spaced(draws, max(_MIN_DRAWS, _MAX_CELLS // levels.size // 10))
    fits = [
        (np.log(draw_probabilities(problem, draw, rng).T).copy(), contingency_table(draw.labels, groups))
        for draw in draws
    ]
    for start in range(0, len(levels), _SUBJECTS_AT_ONCE):
        part = slice(start, start + _SUBJECTS_AT_ONCE)
        means = []
        group_probabilities = 0
        for draw, (log_probabilities, table) in zip(draws, fits, strict=True):
            sizes = table.sum(axis=1)
            probabilities = softmax(
                sum(
                    (log_probabilities.take(subject_levels, axis=0) for subject_levels in levels[part].T), np.log(sizes)
                ),
                axis=1,
            )
            means.append(
                (probabilities * problem.expected((draw.beta @ columns[:, part])[:, None] + draw.theta)).sum(axis=1)
            )
            group_probabilities = group_probabilities + probabilities @ (table / sizes[:, None])
        parts.append(
            pl.DataFrame(
                _interval("predicted", np.array(means)) | {"cluster": np.argmax(group_probabilities, axis=1) + 1}
            )
        )
    return pl.concat(parts).insert_column(0, new.ids.alias("id"))
