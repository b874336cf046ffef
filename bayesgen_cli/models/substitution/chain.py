"""The Bayesian sampler: histories given the parameters, then parameters given the histories.

A *history* is every ancestral base and substitution on the tree, and `sampler` holds the current one. `theta` holds the
logarithms of the branch lengths, the rate factors and the root sequence's transition odds.
"""

from collections.abc import Sequence

import numpy as np

from bayesgen_cli.data.tree import Tree
from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.models.substitution import quantities
from bayesgen_cli.models.substitution.averages import Averages
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_kernels.arrays import Floats, Ints

_STARTING_SPREAD = 0.3
"""The SD of the log parameters' starting values, which are dispersed so that R-hat is informative."""


class SubstitutionChain(Chain):
    """One Gibbs chain, whose iteration is a sweep of the histories and a draw of the parameters.

    `averages` and `theta_sum` add up the histories and parameters of the kept iterations. `start` is the centre of the
    starting `theta`, and `ancestors` are the nodes whose bases are recorded.
    """

    STATE = ("sampler", "averages", "theta", "theta_sum")

    def __init__(self, sampler: Sampler, tree: Tree, start: Floats, ancestors: Ints) -> None:
        model = sampler.model
        self.sampler, self.averages = sampler, Averages(sampler, ancestors)
        self.theta = sampler.rng.normal(start, _STARTING_SPREAD)
        self.theta_sum = np.zeros(start.size)
        self.parameters = tuple(quantities.names(model, tree))
        self.monitored = (*self.parameters[: len(model.rates.contexts)], "tree_length")

    def step(self, keep: bool) -> Sequence[float]:
        """Do one iteration, and give the values of `parameters`. It joins the running sums if `keep` is true."""
        sampler, model = self.sampler, self.sampler.model
        sampler.use(self.theta)
        sampler.sweep()
        # Either call gives the history's sufficient statistics: its substitution counts and times in each context.
        sums = self.averages.add(sampler) if keep else sampler.tally()
        self.theta = model.draw(self.theta, sums, sampler.rng)
        self.theta_sum += keep * self.theta
        return quantities.values(model, self.theta, quantities.eligible_fractions(model, sums.times)).tolist()

    def forget(self) -> None:
        """Discard the running sums of the iterations kept so far."""
        self.averages = Averages(self.sampler, self.averages.nodes)
        self.theta_sum.fill(0)
