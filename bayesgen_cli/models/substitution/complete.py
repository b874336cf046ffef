"""The complete-data likelihood of a substitution history, which is all that EM and Gibbs sampling need of the model.

With N the count of each type of change on each branch, and E its expectation given the time spent in each triplet, the
log-likelihood is Σ N log(rate x length) - Σ E, plus that of a first-order Markov chain along the root sequence. The
parameters `theta` are logarithms: of the branch lengths, of the rate factors, and of the root chain's odds. A *triplet*
is a base with its two neighbours.

Changes that share a rate are of one *type*. The `RateModel` gives type t the rate r_t = frequency of the new base x
exp(design[t] . log factors), where `design` is a 0/1 matrix of types by factors. The factors are exchangeabilities
(`exchanges`), adjustments of the base frequencies (`weights`) and context ratios, in that order.

In `SufficientStatistics`, `jumps` is N, as branches by types. `times` is the fraction of each branch spent in each
triplet, summed over sites. `pairs` counts adjacent states at the root, as a flat 5 x 5 table whose fifth state is an
absent site. With `eligible` the 0/1 matrix of triplets by the types of change that they can make,

    E[b, t] = length[b] x (times @ eligible)[b, t] x r_t.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.substitution.tally import SufficientStatistics

TREE_PRIOR = (0.1, 0.1)
"""The shape and rate of the tree length's weak Gamma prior, which keeps a branch with no changes above 0."""
FACTOR_PRIOR = (0.1, 0.01)
"""The weak Gamma prior of a rate factor, which keeps it finite when no change of its kind is seen."""
WEIGHT_PRIOR = (1.0, 1.0)
"""The Gamma prior of the factor that moves a base's frequency from its observed value. Its mean is 1."""
ROOT_PSEUDOCOUNT = 0.5
"""Jeffreys's prior for each row of the root's transition matrix."""
_NEWTON_STEPS = 100
"""The limit on Newton steps in one M step."""


@dataclass(frozen=True)
class TreeModel:
    """The rate model on a tree. The slices `branches`, `factors`, `ratios` and `odds` pick those parts of `theta`."""

    rates: RateModel
    groups: Ints
    """Each branch's parameter. The two branches at the root share one, as only their sum is identified."""
    fractions: Floats
    """Each branch's fraction of the length that its parameter stands for."""

    @cached_property
    def branches(self) -> slice:
        return slice(0, int(self.groups.max()) + 1)

    @cached_property
    def factors(self) -> slice:
        return slice(self.branches.stop, self.branches.stop + len(self.rates.factors))

    @property
    def ratios(self) -> slice:
        return slice(self.factors.stop - len(self.rates.contexts), self.factors.stop)

    @cached_property
    def odds(self) -> slice:
        """The root chain's 12 log odds. There are none without contexts, when the root's sites are independent."""
        return slice(self.factors.stop, self.factors.stop + 12 * bool(self.rates.contexts))

    @property
    def size(self) -> int:
        return self.odds.stop

    @cached_property
    def _members(self) -> Floats:
        """The 0/1 matrix of branches by length parameters that says which parameter each branch uses."""
        return np.eye(self.branches.stop)[self.groups]

    @cached_property
    def _prior(self) -> Floats:
        """Give the shape and rate of the Gamma prior on each branch length and rate parameter, as 2 by parameters."""
        rates = self.rates
        counts = self.branches.stop, len(rates.exchanges), len(rates.weights), len(rates.contexts)
        # The branches split one prior, or a large tree's would add up to many substitutions that were never seen.
        branch = TREE_PRIOR[0] / self.branches.stop, TREE_PRIOR[1]
        return np.repeat([branch, FACTOR_PRIOR, WEIGHT_PRIOR, FACTOR_PRIOR], counts, axis=0).T

    def lengths(self, theta: Floats) -> Floats:
        """Give each branch's length, in the time unit of the rates."""
        return self.fractions * np.exp(theta[self.groups])

    def root(self, theta: Floats) -> Floats:
        """Give the probability of each root base after each base, and in a fifth row at the start of a block.

        Each of the first four rows has three log odds in `theta`, which are those of C, G and T against A.
        """
        table = np.tile(self.rates.frequencies, (5, 1))
        if self.rates.contexts:
            table[:4, 0], table[:4, 1:] = 1, np.exp(theta[self.odds]).reshape(4, 3)
        return table / table.sum(axis=1, keepdims=True)

    def with_root_chain(self, theta: Floats, weights: Floats) -> Floats:
        """Give `theta` with the root's transition probabilities in proportion to the 4 x 4 `weights`."""
        odds = np.log(weights[:, 1:] / weights[:, :1]).ravel()
        return np.concatenate([theta[: self.odds.start], odds[: self.size - self.odds.start]])

    def _expected(self, theta: Floats, sums: SufficientStatistics) -> Floats:
        """Give the expected substitutions, as branches by types, from the time spent in each triplet."""
        return self.lengths(theta)[:, None] * (sums.times @ self.rates.eligible) * self.rates.rates(theta[self.factors])

    def _by_parameter(self, jumps: Floats) -> Floats:
        """Sum counts that are branches by types over each length parameter, and over each factor."""
        return np.concatenate([jumps.sum(axis=1) @ self._members, jumps.sum(axis=0) @ self.rates.design])

    def _root_score(self, theta: Floats, pairs: Floats) -> Floats:
        """Give the gradient of the root sequence's log-likelihood in its log odds, from counts of adjacent bases.

        For base b after base a it is n_ab - n_a p_ab. `pairs` may hold several flat tables, and each gives a row.
        """
        pairs = pairs.reshape(-1, 5, 5)[:, :4, :4]
        score = pairs - pairs.sum(axis=2, keepdims=True) * self.root(theta)[:4]
        return score[:, :, 1:].reshape(-1, 12)[:, : self.size - self.odds.start]

    def score(self, theta: Floats, sums: SufficientStatistics) -> Floats:
        """Give the gradient of the complete-data log-likelihood.

        For a log length or a log factor, it is the sum of N - E over the branches and types that the parameter acts on.
        """
        rates = self._by_parameter(sums.jumps - self._expected(theta, sums))
        return np.concatenate([rates, self._root_score(theta, sums.pairs)[0]])

    def score_map(self, theta: Floats) -> Floats:
        """Give the matrix that turns the rows of `SegmentStatistics` into each segment's score.

        A segment is a short run of sites. Its row holds N - E for each branch, then the time in each triplet multiplied
        by branch length, then N for each type, and then the 25 root pairs. The score is linear in these.
        """
        design, branches = self.rates.design, len(self.groups)
        factors = np.vstack([-(self.rates.eligible * self.rates.rates(theta[self.factors])) @ design, design])
        matrix = np.zeros((branches + len(factors) + 25, self.size))
        matrix[:branches, self.branches], matrix[branches:-25, self.factors] = self._members, factors
        matrix[-25:, self.odds] = self._root_score(theta, np.eye(25))
        return matrix

    def log_prior(self, theta: Floats) -> float:
        """Give the log prior density of the log lengths and log factors."""
        logs = theta[: self.factors.stop]
        return float(self._prior[0] @ logs - self._prior[1] @ np.exp(logs))

    def prior_score(self, theta: Floats) -> Floats:
        """Give the gradient of the log prior, including the root's pseudocounts."""
        rates = self._prior[0] - self._prior[1] * np.exp(theta[: self.factors.stop])
        return np.concatenate([rates, self._root_score(theta, np.full(25, ROOT_PSEUDOCOUNT))[0]])

    def information(self, theta: Floats, sums: SufficientStatistics) -> Floats:
        """Give minus the Hessian of the complete-data log-likelihood plus log prior.

        The lengths and factors form a Poisson regression, whose information is X' diag(E) X for its 0/1 design X. Each
        row of the root's transition matrix adds a multinomial block, n (diag(p) - p p').
        """
        expected = self._expected(theta, sums)
        design = self.rates.design
        free = np.arange(self.factors.stop)
        matrix = np.zeros((self.size, self.size))
        matrix[self.branches, self.branches] = np.diag(expected.sum(axis=1) @ self._members)
        matrix[self.branches, self.factors] = self._members.T @ expected @ design
        matrix[self.factors, self.branches] = matrix[self.branches, self.factors].T
        matrix[self.factors, self.factors] = (design.T * expected.sum(axis=0)) @ design
        matrix[free, free] += self._prior[1] * np.exp(theta[free])
        rows = zip(range(self.odds.start, self.size, 3), self.root(theta), self._root_counts(sums), strict=False)
        for first, probabilities, counts in rows:
            multinomial = np.diag(probabilities) - np.outer(probabilities, probabilities)
            matrix[first : first + 3, first : first + 3] = counts.sum() * multinomial[1:, 1:]
        return matrix

    def _root_counts(self, sums: SufficientStatistics) -> Floats:
        """Give the counts of neighbouring pairs of bases at the root, with the prior's pseudocount added."""
        return sums.pairs.reshape(5, 5)[:4, :4] + ROOT_PSEUDOCOUNT

    def maximise(self, theta: Floats, sums: SufficientStatistics) -> Floats:
        """Do the M step. The objective is concave, so Newton steps of at most 1 need no line search."""
        theta = self.with_root_chain(theta, self._root_counts(sums))
        for _ in range(_NEWTON_STEPS):
            step = np.linalg.solve(self.information(theta, sums), self.score(theta, sums) + self.prior_score(theta))
            theta = theta + step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-6:
                break
        return theta

    def draw(self, theta: Floats, sums: SufficientStatistics, rng: np.random.Generator, cycles: int = 3) -> Floats:
        """Draw the parameters given a history, by Gibbs steps. Factors are Gamma, and the root's rows Dirichlet.

        The branches' fractions of the tree length have a uniform prior. An auxiliary Gamma variable makes the lengths
        conditionally independent.

        Given the rest, a length or factor is Gamma(prior shape + its N, prior rate + its E per unit of itself). The
        shapes stay fixed, so the standard Gamma variates for all `cycles` of updates are drawn at once.
        """
        theta = self.with_root_chain(theta, rng.gamma(self._root_counts(sums)))
        shapes, rates = self._by_parameter(sums.jumps), self._prior[1]
        shapes[self.branches] += 1
        shapes[self.factors] += self._prior[0, self.factors]
        # This is E for a length and a rate of 1, as length parameters by types.
        exposure = self._members.T @ (self.fractions[:, None] * (sums.times @ self.rates.eligible))
        for log_gammas in np.log(rng.gamma(shapes, size=(cycles, shapes.size)).clip(1e-30)):
            by_type = self.rates.rates(theta[self.factors])
            # For B lengths with sum T, the prior has the factor T^(shape - B). That is proportional to the integral of
            # u^(B - shape - 1) exp(-u T) over u, so u given T is Gamma(B - shape, T).
            auxiliary = rng.gamma(self.branches.stop - TREE_PRIOR[0]) / np.exp(theta[self.branches]).sum()
            theta[self.branches] = log_gammas[self.branches] - np.log(TREE_PRIOR[1] + auxiliary + exposure @ by_type)
            expected = np.exp(theta[self.branches]) @ exposure * by_type
            for i, column in enumerate(self.rates.design.T, self.factors.start):
                new = log_gammas[i] - np.log(rates[i] + expected @ column * np.exp(-theta[i]))
                expected *= np.exp(column * (new - theta[i]))
                theta[i] = new
        return theta
