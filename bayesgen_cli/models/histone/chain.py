"""One Markov chain over the graph, its coefficients, the latent states and the parameters of the read counts.

A *term* is a single mark, a pair or a triple, and has one coefficient in the Markov random field.

The probability of a site's marks is proportional to exp(sum of theta over the terms whose marks are all present). The
data therefore enter through each term's count of such sites. `field` holds theta, and the mask `active` of terms in the
graph. `latent` holds the states that were not observed and, for read counts, each mark's negative binomial (*emission*)
parameters. `start` is the pilot fit, with the counts at fully observed sites and a normal approximation to the
posterior. A block prior puts the marks into groups, or *blocks*, whose pairs share a rate of edges.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.inference.diagnostics import rhat_from_moments
from bayesgen_cli.models.histone.field import Field
from bayesgen_cli.models.histone.graph_priors import BlockModel, GraphPrior, relabelled
from bayesgen_cli.models.histone.latent import EMISSION, CountStates
from bayesgen_cli.models.histone.pilot import PilotFit
from bayesgen_cli.models.histone.terms import count, padded

_ITERATIONS_PER_REPLICATE = 20
"""A data set for the posterior predictive check is simulated once in so many iterations."""
_COLLAPSED_FRACTION = 0.4
"""The fraction of iterations that add the costly move with all states summed out, where it is needed."""


def term_name(names: Sequence[str], marks: Sequence[int]) -> str:
    """Name a term's coefficient. Marks are numbered too, since names alone could be the same for two terms."""
    return f"beta[{','.join(str(mark + 1) for mark in marks)}]:{' ~ '.join(names[mark] for mark in marks)}"


class NetworkChain(Chain):
    """A chain whose iteration updates the graph's prior, the graph and its coefficients, and the latent states."""

    STATE = ("rng", "field", "latent", "prior", "kept", "sums", "replicates", "checked", "memberships", "together")

    def __init__(self, names: Sequence[str], start: PilotFit, prior: GraphPrior, rng: np.random.Generator) -> None:
        self.start, self.prior, self.rng, self.terms = start, prior, rng, start.constant.terms
        self.field = Field(start.constant, start.expansion, rng)
        normal = self.field.normal
        # Each chain starts at its own draw from the normal approximation, so that R-hat is informative.
        self.field.theta = self.field.moved(normal.cholesky @ rng.standard_normal(normal.terms.size))
        self.latent = start.latent.copy_for_chain(rng)
        m = len(names)
        self.monitored = ("total_strength", *(f"intercept:{name}" for name in names))
        self.parameters = (
            "n_edges",
            *self.monitored,
            *(f"{kind}:{name}" for kind in EMISSION for name in names if not start.observed.binary),
            *(["same_block"] if isinstance(prior, BlockModel) else []),
            *(term_name(names, marks) for marks in self.terms.sets[m:]),
        )
        self.all_triples = padded(list(combinations(range(m), 3)))
        self._fixed_triples = count(start.observed.fixed, m, self.all_triples)
        self.kept = self.replicates = 0
        self.sums = np.zeros((2, self.terms.size))
        """The sums over kept iterations of each coefficient, and of its square."""
        self.checked = np.zeros((3, len(self.all_triples)))
        """Sums of each triple's count, of its excess over a replicate's, and of the square of that."""
        self.memberships = np.zeros((m, prior.n_blocks if isinstance(prior, BlockModel) else 0))
        self.together = np.zeros((m, m))
        """The sum over kept iterations of each pair's probability of sharing a block."""

    def forget(self) -> None:
        self.kept = self.replicates = 0
        for sums in (self.sums, self.checked, self.memberships, self.together):
            sums[:] = 0

    def step(self, keep: bool) -> Sequence[float]:
        """Update the prior, the network and the latent states once each, and return the values of `parameters`."""
        terms, field, m = self.terms, self.field, self.terms.n_marks
        counts = self.start.fixed_counts + self.latent.count(terms.members)
        field.update(counts, self.prior.update(field.active[terms.pairs], self.rng))
        self.latent.update(field, counts)
        if isinstance(self.latent, CountStates) and self.start.collapsed and self.rng.random() < _COLLAPSED_FRACTION:
            self.start.collapsed.update(field, self.latent, self.rng)
        # The coefficients are reported in the form that the user chose, where states may be centred on their
        # frequencies.
        beta = terms.centred(field.theta)
        values = [[field.active[terms.pairs].sum(), np.abs(beta[m:]).sum()], beta[:m]]
        if isinstance(self.latent, CountStates):
            values.append(np.exp(self.latent.emission).T.ravel())
        if isinstance(self.prior, BlockModel):
            values.append([self.record_blocks(self.prior, keep)])
        if keep:
            self._keep()
        return np.concatenate([*values, beta[m:]]).tolist()

    def record_blocks(self, prior: BlockModel, keep: bool = True) -> float:
        """Give the fraction of pairs that share a block, and if `keep`, add the blocks to the sums."""
        memberships = prior.memberships()
        if keep:
            self.memberships += relabelled(memberships, self.memberships)
            self.together += memberships @ memberships.T
        return float((memberships @ memberships.T)[prior.pairs].mean())

    def _keep(self) -> None:
        """Add this iteration to the running moments, and now and then to the posterior predictive check.

        The check compares the number of sites that have each three marks with that in a data set simulated from theta.
        """
        if self.kept % _ITERATIONS_PER_REPLICATE == 0:
            observed = self._fixed_triples + self.latent.count(self.all_triples)
            excess = observed - self.start.constant.replicate(self.field.theta, self.all_triples, self.rng)
            self.checked += observed, excess, excess**2
            self.replicates += 1
        self.sums += self.field.theta, self.field.theta**2
        self.kept += 1

    @classmethod
    def other_rhats(cls, chains: Sequence["NetworkChain"]) -> Mapping[str, float]:
        """Give the largest R-hat of any coefficient, from the chains' running moments."""
        if len(chains) == 1:
            return {}
        means, squares = np.array([chain.sums / chain.kept for chain in chains]).transpose(1, 0, 2)
        # The floor keeps a term that one chain visited briefly from deciding.
        within = (squares - means**2).mean(axis=0) + 0.1 / chains[0].start.expansion.precision.diagonal()
        between = means.var(axis=0, ddof=1)
        worst = np.argmax(between / within)
        return {"the worst coefficient": rhat_from_moments(within[worst], between[worst], chains[0].kept)}
