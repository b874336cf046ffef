"""One chain over the graph, its coefficients, the latent states and the counts' parameters."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.inference.diagnostics import rhat_from_moments
from bayesgen_cli.models.histone.field import Field
from bayesgen_cli.models.histone.graph_priors import Blocks, GraphPrior, relabelled
from bayesgen_cli.models.histone.latent import EMISSION, Latent
from bayesgen_cli.models.histone.pilot import Start
from bayesgen_cli.models.histone.terms import count, padded

_ITERATIONS_PER_REPLICATE = 20
_SHARE_COLLAPSED = 0.4


def term_name(names: Sequence[str], marks: Sequence[int]) -> str:
    """Numbered, since names joined by any separator could be the same for two terms."""
    return f"beta[{','.join(str(mark + 1) for mark in marks)}]:{' ~ '.join(names[mark] for mark in marks)}"


class NetworkChain(Chain):
    STATE = ("rng", "field", "latent", "prior", "kept", "sums", "replicates", "checked", "memberships", "together")

    def __init__(self, names: Sequence[str], start: Start, prior: GraphPrior, rng: np.random.Generator) -> None:
        self.start, self.prior, self.rng, self.terms = start, prior, rng, start.constant.terms
        self.field = Field(start.constant, start.expansion, rng)
        self.field.theta = self.field.moved(self.field.shape.root @ rng.standard_normal(self.field.shape.terms.size))
        self.latent = start.latent.branched(rng)
        m = len(names)
        self.monitored = ("total_strength", *(f"intercept:{name}" for name in names))
        self.parameters = (
            "n_edges",
            *self.monitored,
            *(f"{kind}:{name}" for kind in EMISSION for name in names if not start.observed.binary),
            *(["same_block"] if isinstance(prior, Blocks) else []),
            *(term_name(names, marks) for marks in self.terms.sets[m:]),
        )
        self.all_triples = padded(list(combinations(range(m), 3)))
        self._fixed_triples = count(start.observed.fixed, m, self.all_triples)
        self.kept = self.replicates = 0
        self.sums = np.zeros((2, self.terms.size))
        self.checked = np.zeros((3, len(self.all_triples)))
        """Sums of each triple's count, of its excess over a replicate's, and of the square of that."""
        self.memberships = np.zeros((m, prior.n_blocks if isinstance(prior, Blocks) else 0))
        self.together = np.zeros((m, m))

    def forget(self) -> None:
        self.kept = self.replicates = 0
        for sums in (self.sums, self.checked, self.memberships, self.together):
            sums[:] = 0

    def step(self, keep: bool) -> Sequence[float]:
        terms, field, m = self.terms, self.field, self.terms.n_marks
        counts = self.start.fixed_counts + self.latent.count(terms.members)
        field.update(counts, self.prior.update(field.active[terms.pairs], self.rng))
        self.latent.update(field, counts)
        if isinstance(self.latent, Latent) and self.start.collapsed and self.rng.random() < _SHARE_COLLAPSED:
            self.start.collapsed.update(field, self.latent, self.rng)
        beta = terms.centred(field.theta)
        values = [[field.active[terms.pairs].sum(), np.abs(beta[m:]).sum()], beta[:m]]
        if isinstance(self.latent, Latent):
            values.append(np.exp(self.latent.emission).T.ravel())
        if isinstance(self.prior, Blocks):
            values.append([self.follow_blocks(self.prior, keep)])
        if keep:
            self._keep()
        return np.concatenate([*values, beta[m:]]).tolist()

    def follow_blocks(self, prior: Blocks, keep: bool = True) -> float:
        """Give the share of pairs that are in one block, and if `keep`, add the blocks to the running sums."""
        shares = prior.memberships()
        if keep:
            self.memberships += relabelled(shares, self.memberships)
            self.together += shares @ shares.T
        return float((shares @ shares.T)[prior.pairs].mean())

    def _keep(self) -> None:
        if self.kept % _ITERATIONS_PER_REPLICATE == 0:
            seen = self._fixed_triples + self.latent.count(self.all_triples)
            gap = seen - self.start.constant.replicate(self.field.theta, self.all_triples, self.rng)
            self.checked += seen, gap, gap**2
            self.replicates += 1
        self.sums += self.field.theta, self.field.theta**2
        self.kept += 1

    @classmethod
    def other_rhats(cls, chains: Sequence["NetworkChain"]) -> Mapping[str, float]:
        if len(chains) == 1:
            return {}
        means, squares = np.array([chain.sums / chain.kept for chain in chains]).transpose(1, 0, 2)
        # The floor keeps a term that one chain visited briefly from deciding.
        within = (squares - means**2).mean(axis=0) + 0.1 / chains[0].start.expansion.precision.diagonal()
        between = means.var(axis=0, ddof=1)
        worst = np.argmax(between / within)
        return {"the worst coefficient": rhat_from_moments(within[worst], between[worst], chains[0].kept)}
