"""Priors on the graph. Each draws its own parameters given the edges, and gives every pair's log odds.

The nodes are histone marks. `edges` is a mask over their pairs, in the order of `np.triu_indices`. In a block model the
marks fall into groups, or *blocks*, and the probability of an edge depends on the blocks at its two ends.
"""

from abc import ABC, abstractmethod

import numpy as np

from bayesgen_cli.inference.state import Stateful
from bayesgen_kernels.arrays import Floats, Ints

KNOWN_EDGE_PRIOR = (4.0, 1.0)
"""The Beta prior on the rate of edges among known pairs, with a mean of 0.8. The rest have Beta(1, 1)."""
_MEMBERSHIP_CONCENTRATION = 0.3
"""A Dirichlet concentration under 1 favours marks that belong mostly to one block."""


def _log_odds(rng: np.random.Generator, edges: np.ndarray, non_edges: np.ndarray) -> Floats:
    """Draw the log odds of Beta(edges, non_edges) variates."""
    return np.log(rng.standard_gamma(edges)) - np.log(rng.standard_gamma(non_edges))


class GraphPrior(Stateful, ABC):
    """A hierarchical prior on which pairs of marks are edges."""

    @abstractmethod
    def update(self, edges: np.ndarray, rng: np.random.Generator) -> Floats:
        """Draw the prior's own parameters given the mask of `edges`, and give each pair's prior log odds."""


class BetaBernoulli(GraphPrior):
    """The beta-Bernoulli prior, with one unknown rate of edges among the known pairs and another among the rest."""

    def __init__(self, known: np.ndarray) -> None:
        self.kind = known.astype(np.int64)

    def update(self, edges: np.ndarray, rng: np.random.Generator) -> Floats:
        """Draw each rate from its Beta posterior, and give each pair's log odds.

        The posterior's shapes are the prior's plus the counts of edges and of non-edges.
        """
        present, absent = (
            np.bincount(self.kind, weights, 2) + np.array([1, known_prior])
            for weights, known_prior in zip((edges, ~edges), KNOWN_EDGE_PRIOR, strict=True)
        )
        return _log_odds(rng, present, absent)[self.kind]


class BlockModel(GraphPrior):
    """The stochastic block model. `roles[i, j]` is the block that mark i takes towards mark j.

    Here a mark takes the same block towards all others, so each row of `roles` is constant.
    """

    STATE = ("roles",)

    def __init__(self, n_marks: int, n_blocks: int, rng: np.random.Generator) -> None:
        self.n_blocks, self.pairs = n_blocks, np.triu_indices(n_marks, 1)
        self.roles = np.repeat(rng.integers(n_blocks, size=(n_marks, 1)), n_marks, axis=1)
        self.off_diagonal = ~np.eye(n_marks, dtype=bool)

    def memberships(self) -> Floats:
        """Give marks by blocks: the fraction of each mark's roles that are in each block."""
        taken = (self.roles[:, :, None] == np.arange(self.n_blocks)) & self.off_diagonal[:, :, None]
        return taken.sum(axis=1) / (len(self.roles) - 1)

    def _block_log_odds(self, edges: np.ndarray, rng: np.random.Generator) -> Floats:
        """Draw the log odds of an edge between each two blocks, under uniform priors."""
        blocks = (self.roles[self.pairs], self.roles.T[self.pairs])
        k = self.n_blocks
        block_pairs = np.minimum(*blocks) * k + np.maximum(*blocks)
        drawn = _log_odds(rng, 1 + np.bincount(block_pairs, edges, k * k), 1 + np.bincount(block_pairs, ~edges, k * k))
        return np.triu(drawn.reshape(k, k)) + np.triu(drawn.reshape(k, k), 1).T

    def update(self, edges: np.ndarray, rng: np.random.Generator) -> Floats:
        """Draw the blocks' rates of edges and then the marks' blocks, and give each pair's prior log odds."""
        log_odds = self._block_log_odds(edges, rng)
        graph = np.zeros(self.roles.shape, np.int64)
        graph[self.pairs] = edges
        self._draw_roles(graph + graph.T, -np.logaddexp(0, np.array([log_odds, -log_odds])), rng)
        return log_odds[self.roles[self.pairs], self.roles.T[self.pairs]]

    def _draw_roles(self, graph: Ints, log_probabilities: Floats, rng: np.random.Generator) -> None:
        """Redraw each mark's block. `log_probabilities` is absence or presence of an edge, by blocks by blocks.

        A block's weight is the likelihood of the mark's edges, times 1 plus the other marks in the block, as under a
        uniform Dirichlet prior. The argmax of log weights plus Gumbel noise is a draw in proportion to the weights.
        """
        for mark, gumbel in enumerate(rng.gumbel(size=(len(graph), self.n_blocks))):
            blocks = self.roles[self.off_diagonal[mark], mark]
            log_likelihood = log_probabilities[graph[mark, self.off_diagonal[mark]], blocks].sum(axis=0)
            self.roles[mark] = np.argmax(
                log_likelihood + np.log1p(np.bincount(blocks, minlength=self.n_blocks)) + gumbel
            )


class MixedMembership(BlockModel):
    """The mixed-membership block model, in which a mark draws a block afresh for each other mark."""

    def _draw_roles(self, graph: Ints, log_probabilities: Floats, rng: np.random.Generator) -> None:
        """Draw each mark's Dirichlet weights over blocks, and then its role towards each other mark."""
        weights = rng.standard_gamma(_MEMBERSHIP_CONCENTRATION + self.memberships() * (len(graph) - 1))
        log_weights = np.log(np.maximum(weights, 1e-300))
        for mark, other in (self.pairs, self.pairs[::-1]):
            log_posterior = log_weights[mark] + log_probabilities[graph[mark, other], self.roles[other, mark]]
            self.roles[mark, other] = np.argmax(log_posterior + rng.gumbel(size=log_posterior.shape), axis=1)


def relabelled(memberships: Floats, reference: Floats) -> Floats:
    """Undo label switching, by putting the blocks in the order that agrees best with an earlier estimate."""
    from scipy.optimize import linear_sum_assignment

    return memberships[:, linear_sum_assignment(reference.T @ memberships, maximize=True)[1]]
