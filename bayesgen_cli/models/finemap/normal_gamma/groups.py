"""Groups of variants by functional score, each of which has its own shape in the normal-gamma prior.

A variant's *category* is its group if it has a score. One more category holds the variants that have none.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_kernels.arrays import Bools, Floats, Ints

_MIN_WEIGHT = 0.05
"""A group's default weight is at least this share of the top group's, so that a score of 0 rules no variant out."""


@dataclass(frozen=True)
class ScoreGroups:
    """The groups of functional score that hold any variant of a locus."""

    numbers: Ints
    """These number the groups that occur. Group 1 has the scores below the first of `cuts`."""
    categories: Ints
    """This is the index in `numbers` of each variant's group, or `numbers.size` if it has no score."""
    weights: Floats
    """These are the groups' relative prior rates of causal variants."""
    cuts: tuple[float, ...] = ()

    @property
    def unscored(self) -> Bools:
        """Mark the variants that have no score."""
        return self.categories == self.numbers.size

    @property
    def sizes(self) -> Ints:
        """Count the variants of each category."""
        return np.bincount(self.categories, minlength=self.numbers.size + 1)

    @property
    def group_priors(self) -> Floats:
        """Return each category's prior probability of each group. An unscored variant is like a random scored one."""
        scored = self.sizes[:-1]
        return np.vstack([np.eye(scored.size), scored / scored.sum()])

    def mean_shapes(self, signals: float) -> Floats:
        """Return the prior means of the groups' shapes, under which the variants' shapes add up to `signals`."""
        return signals * self.weights / (self.sizes @ self.group_priors @ self.weights)

    def table(self, signals: float) -> pl.DataFrame:
        """Tabulate each group's range of scores, size, weight and prior shape."""
        edges = np.array([0, *self.cuts, np.nan])
        bounds = {"score_from": edges[self.numbers - 1], "score_below": edges[self.numbers]}
        prior = {"weight": self.weights, "prior_shape": self.mean_shapes(signals)}
        return pl.DataFrame({"group": self.numbers, **bounds, "n_scored": self.sizes[:-1], **prior})


def one_group(n_variants: int) -> ScoreGroups:
    """Put all the variants in one group, which gives the plain normal-gamma prior."""
    return ScoreGroups(np.ones(1, np.int64), np.zeros(n_variants, np.int64), np.ones(1))


def group_by_score(scores: Floats, cuts: tuple[float, ...], weights: tuple[float, ...] = ()) -> ScoreGroups:
    """Group the variants by cutting their scores, with a score on a cut going above it.

    `weights` has one more entry than `cuts`. By default a group's weight is its mean score.
    """
    scored = ~np.isnan(scores)
    if not scored.any():
        return one_group(scores.size)
    occupied, group_of_scored = np.unique(np.searchsorted(cuts, scores[scored], "right"), return_inverse=True)
    categories = np.full(scores.size, occupied.size)
    categories[scored] = group_of_scored
    if weights:
        return ScoreGroups(occupied + 1, categories, np.array(weights, float)[occupied], cuts)
    means = np.bincount(group_of_scored, scores[scored]) / np.bincount(group_of_scored)
    relative = np.maximum(means / means[-1], _MIN_WEIGHT) if means[-1] > 0 else np.ones(1)
    return ScoreGroups(occupied + 1, categories, relative, cuts)
