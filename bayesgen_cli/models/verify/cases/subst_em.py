"""`subst-em`: EM's intervals and tests on the simulator's sequences, and the posterior under its own prior.

A *ratio* multiplies the rate of substitutions in a context of neighbouring bases, such as CpG. The tree is ((a, b), c),
with nodes numbered children first.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. `trusted` sets aside a fit that reports a failure. `Sampling` takes a seed and the
numbers of chains, iterations and burn-in iterations. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.alignment import BASES, UNKNOWN, Alignment
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.substitution.api import subst_em
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment
from bayesgen_cli.models.verify.case import (
    Case,
    Observation,
    estimate,
    interval,
    null_p,
    posterior,
    probability,
    seed_from,
    trusted,
)
from bayesgen_kernels.arrays import Floats, Ints

_TREE = Tree(("a", "b", "ab", "c", "root"), np.array([2, 2, 4, 4, -1]), np.array([0.03, 0.02, 0.02, 0.05, np.nan]))
_A, _C, _G, _T = range(4)
_SITES = 300
# An alignment from the prior is kept only if its number of varying sites is in this range.
_MIN_VARYING = 15
_MAX_VARYING = 75


def _fit_by_em(design: AlignmentDesign, cpg: str, rng: Generator) -> tuple[Result, dict[str, float]]:
    """Simulate an alignment on the test tree and fit it by EM. Return the result and the true parameters."""
    simulated = simulate_alignment(_TREE, design, seed_from(rng))
    settings = SubstitutionSettings(cpg=cpg, tolerance=0.5, ancestors="none")
    result = trusted(subst_em(simulated.alignment, _TREE, settings, Sampling(seed_from(rng))))
    return result, dict(simulated.result.tables["truth"].iter_rows())


def _intervals(result: Result, truth: dict[str, float], *names: str) -> Iterator[Observation]:
    """Observe the intervals of the named parameters, of kappa, of the tree's length and of each branch length."""
    yield from (estimate(result, name, truth[name]) for name in (*names, "kappa", "tree_length"))
    for name, lower, upper in result.tables["branches"].select("branch", "lower", "upper").iter_rows():
        yield interval("length", truth[f"length:{name}"], lower, upper)


def _em(rng: Generator) -> Iterator[Observation]:
    """Check the intervals of EM under a CpG effect."""
    result, truth = _fit_by_em(AlignmentDesign(6000, missing=0.02), "transitions", rng)
    return _intervals(result, truth, "cpg_ratio", "freq_a", "freq_c")


def _null(rng: Generator) -> Iterator[Observation]:
    """Check the tests when there is no CpG effect."""
    result, _ = _fit_by_em(AlignmentDesign(6000, cpg_ratio=1, root="independent"), "transitions", rng)
    return (null_p(name, p) for name, p in result.tables["tests"].select("null", "p").iter_rows())


def _independent(rng: Generator) -> Iterator[Observation]:
    """Check the intervals of the independent-sites model."""
    design = AlignmentDesign(6000, cpg_ratio=1, gc=0.5, root="independent")
    result, truth = _fit_by_em(design, "none", rng)
    yield from _intervals(result, truth)
    for old, new, lower, upper in result.tables["rates"].select("from", "to", "lower", "upper").iter_rows():
        rate = design.kappa if {old, new} in ({"A", "G"}, {"C", "T"}) else 1
        yield interval("rate", rate / (design.kappa + 2), lower, upper)


def _rates(bases: Ints, cpg: float, between: float) -> Floats:
    """Give rates as sites by new base: JC, with a ratio for CpG transitions, and one for C or G between T and A."""
    left, right = np.append(-1, bases[:-1]), np.append(bases[1:], -1)
    rates = (bases[:, None] != np.arange(4)) / 4
    rates[(bases == _C) & (right == _G), _T] *= cpg
    rates[(bases == _G) & (left == _C), _A] *= cpg
    rates[(left == _T) & (right == _A) & ((bases == _C) | (bases == _G))] *= between
    return rates


def _evolved(bases: Ints, time: float, ratios: Floats, rng: Generator) -> tuple[Ints, float]:
    """Evolve bases by Gillespie's method. Also give the branch's length, as expected substitutions per site."""
    bases, length = bases.copy(), 0.0
    while True:
        cumulative_rates = _rates(bases, *ratios).cumsum()
        wait = rng.exponential(1 / cumulative_rates[-1])
        length += min(wait, time) * cumulative_rates[-1] / bases.size
        time = time - wait
        if time < 0:
            return bases, length
        site, bases[site] = divmod(int(cumulative_rates.searchsorted(rng.random() * cumulative_rates[-1])), 4)


def _from_prior(rng: Generator) -> tuple[Ints, Floats, float]:
    """Draw every node's bases, the ratios and the tree length, until the data are neither too alike nor saturated.

    The ratios are Gamma(0.1, rate 0.01), and the total time Gamma(0.1, rate 0.1), divided uniformly among the branches.
    The root's two branches divide their part as `_TREE` does. The root sequence is a Markov chain whose rows are
    Dirichlet(1/2).
    """
    while True:
        ratios = rng.gamma(0.1, 100, 2)
        a, b, root_branches = rng.gamma(0.1, 10) * rng.dirichlet(np.ones(3))
        # Outside these bounds, the data would never be kept.
        if not 1e-4 < a + b + root_branches < 1.5:
            continue
        chain = rng.dirichlet(np.full(4, 0.5), 4).cumsum(axis=1)
        nodes = np.empty((5, _SITES), np.int64)
        length = 0.0
        nodes[-1, 0] = rng.integers(4)
        for site, u in enumerate(rng.random(_SITES - 1), 1):
            nodes[-1, site] = chain[nodes[-1, site - 1], :3].searchsorted(u)
        for node, time in ((3, root_branches * 5 / 7), (2, root_branches * 2 / 7), (1, b), (0, a)):
            nodes[node], branch_length = _evolved(nodes[_TREE.parents[node]], time, ratios, rng)
            length += branch_length
        tips = nodes[_TREE.is_tip]
        # A rate above JC's 1/4, with one ratio doubled, shows that the sequence has a base in that context.
        in_contexts = all(_rates(tips[-1], *doubled).max() > 0.25 for doubled in ((2, 1), (1, 2)))
        if in_contexts and _MIN_VARYING <= (tips != tips[0]).any(axis=0).sum() <= _MAX_VARYING:
            return nodes, ratios, length


def _bayes(rng: Generator) -> Iterator[Observation]:
    """Check the posterior of the ratios, the tree length and some ancestral bases."""
    nodes, ratios, length = _from_prior(rng)
    codes = (1 << nodes[_TREE.is_tip]).astype(np.uint8)
    codes[0, ::25] = UNKNOWN
    settings = SubstitutionSettings("jc", contexts=("tca=T[C>N]A",), method="bayes", tolerance=1)
    result = trusted(
        subst_em(Alignment(tuple(_TREE.tips), codes), _TREE, settings, Sampling(seed_from(rng), 1, 650, 50))
    )
    for name, truth in (("cpg_ratio", ratios[0]), ("tca_ratio", ratios[1]), ("tree_length", length)):
        yield posterior(result, name, truth, rng)
    for row in result.tables["ancestors"].filter(pl.col("node") == "root").head(5).iter_rows(named=True):
        yield probability("ancestor", BASES[nodes[-1, row["column"] - 1]] == row["base"], row["probability"], rng)


CASES = {
    "em": Case(_em, 80),
    "null": Case(_null, 50),
    "independent": Case(_independent, 100),
    "bayes": Case(_bayes, 100),
}
