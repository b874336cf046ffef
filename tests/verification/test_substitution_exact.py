"""The sampler, EM and the log-likelihood against the exponential of the full 4^n-state matrix."""

from collections import Counter

import numpy as np
import pytest
from scipy.linalg import expm

from bayesgen_cli.data.alignment import decode
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.api import subst_em
from bayesgen_cli.models.substitution.averages import Averages, ancestor_tables
from bayesgen_cli.models.substitution.complete import TreeModel
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.sites import lay_out
from bayesgen_cli.models.substitution.study import join
from bayesgen_kernels.substitution.tally import SufficientStatistics
from tests.substitution_support import WholeSequences, estimates, in_blocks, is_cpg_transition, simulated

FREQUENCIES = np.array([0.3, 0.2, 0.15, 0.35])
MIDWAY = read_tree("(a:1,b:1);")
COPIES, BATCHES, SWEEPS = 400, 20, 8


def is_transition(old, new):
    return {old, new} in ({"A", "G"}, {"C", "T"})


def between_t_and_a(left, old, right, new):
    return left + old + right in ("TCA", "TGA")


@pytest.mark.parametrize(
    ("newick", "texts", "both_sides", "length"),
    [
        ("(a,b);", {"a": "ACGTCG", "b": "ATGTCA"}, False, 0.3),
        ("(a,b);", {"a": "TCGA", "b": "TCGA"}, False, 0.5),
        ("((a,b),c);", {"a": "TCAGA", "b": "TNGGR", "c": "TCA-A"}, True, 0.4),
        ("(a,b,c);", {"a": "TTCAA", "b": "TTCAA", "c": "TTCAA"}, True, 0.4),
        ("((a,b),(c,d));", {"a": "TCGA", "b": "TGAA", "c": "CCAT", "d": "TTGA"}, True, 1.0),
    ],
)
def test_expected_counts_and_ancestors_are_exact(rng, newick, texts, both_sides, length):
    def rate(left, old, right, new):
        context = 6 ** is_cpg_transition(left, old, right, new) * 9 ** (
            both_sides * between_t_and_a(left, old, right, new)
        )
        return FREQUENCIES["ACGT".index(new)] * 2 ** is_transition(old, new) * context

    study = join(in_blocks({name: [text] * COPIES for name, text in texts.items()}), read_tree(newick))
    rates = RateModel.of(SubstitutionSettings(contexts=("T[C>N]A",) * both_sides), FREQUENCIES, False)
    tree, branches = study.tree, len(study.tree.names) - 1
    model, lengths = TreeModel(rates, np.arange(branches), np.ones(branches)), length * rng.uniform(0.5, 1, branches)
    theta = np.r_[np.log([*lengths, 2, 6, *[9] * both_sides]), rng.normal(0, 0.7, 12)]
    sampler = Sampler(lay_out(study, rates.reach), model, rng)
    sampler.use(theta)
    sampler.sweep(30)
    parts = [Averages(sampler, np.array([branches])) for _ in range(BATCHES)]
    for part in np.repeat(parts, SWEEPS):
        sampler.sweep()
        part.add(sampler)

    whole = WholeSequences(len(texts["a"]))
    given = tree, lengths, whole.generator(rate), whole.root(model.root(theta)), texts
    joint = whole.joint(*given)
    jumps = np.array([part.jumps for part in parts]) / (COPIES * SWEEPS)
    counted = [
        (rates.design[:, 0] > -1, lambda *change: rate(*change)),
        (rates.design[:, 1] == 1, lambda *change: rate(*change) * is_cpg_transition(*change)),
        (rates.new == 1, lambda *change: rate(*change) * (change[3] == "C")),
    ]
    for branch in (0, branches - 1):
        for types, marked in counted:
            exact = whole.joint(*given, (branch, whole.moves(marked))).sum() / joint.sum()
            drawn = jumps[:, branch, types].sum(axis=1)
            assert abs(drawn.mean() - exact) < 5 * drawn.std() / BATCHES**0.5 < 0.06 * max(exact, 0.5)
    table = ancestor_tables(study, sampler.layout, parts, all_sites=True)["ancestors"]
    drawn = (
        table.drop("node", "block", "base")
        .group_by("column")
        .mean()
        .sort("column")
        .select("p_a", "p_c", "p_g", "p_t")
        .to_numpy()
    )
    letters = np.array([list(word) for word in whole.words])
    exact = np.stack([joint @ (letters == base) for base in "ACGT"], axis=1) / joint.sum()
    assert np.abs(drawn - exact).max() < 0.02


class ManyShortPairs:
    """The exact likelihood of independent blocks of four sites, under JC with a CpG effect and a midway root."""

    def __init__(self):
        self.whole, alignment = (
            WholeSequences(4),
            simulated("(a:0.1,b:0.1);", length=6000, gc=0.5, kappa=1, root="independent", cpg_ratio=5).alignment,
        )
        blocks = [[text[j : j + 4] for j in range(0, len(text), 4)] for text in map(decode, alignment.codes)]
        self.alignment = in_blocks(dict(zip("ab", blocks, strict=True)))
        pairs = Counter(zip(*blocks, strict=True))
        self.first, self.second = np.array([[self.whole.words.index(word) for word in pair] for pair in pairs]).T
        self.counts = np.array(list(pairs.values()))
        self.letters = np.array([list(map("ACGT".index, word)) for word in self.whole.words])
        self.moves = {}

    def log_likelihood(self, x):
        """Of the log ratio, the log time and the root's twelve log odds."""
        if (key := tuple(x[:2])) not in self.moves:
            generator = self.whole.generator(lambda *change: np.exp(x[0] * is_cpg_transition(*change) + x[1]) / 4)
            moves = expm(generator.toarray() / 2)
            self.moves[key] = moves[:, self.first] * moves[:, self.second]
        root = self.chain(x)[self.letters[:, :-1], self.letters[:, 1:]].prod(axis=1) / 4
        return self.counts @ np.log(root @ self.moves[key])

    def chain(self, x):
        table = np.exp(np.c_[np.zeros(4), x[2:].reshape(4, 3)])
        return table / table.sum(axis=1, keepdims=True)

    def penalised(self, x):
        priors = 0.1 * (x[0] + x[1]) - 0.01 * np.exp(x[0]) - 0.1 * np.exp(x[1]) + 0.5 * np.log(self.chain(x)).sum()
        return self.log_likelihood(x) + priors

    def maximum(self):
        x, nudges, f = np.r_[1.4, -2, np.zeros(12)], 1e-3 * np.eye(14), self.penalised
        for _ in range(4):
            here, up, down = f(x), np.array([f(x + a) for a in nudges]), np.array([f(x - a) for a in nudges])
            bend = (np.array([[f(x + a + b) for b in nudges] for a in nudges]) - up - up[:, None] + here) / 1e-6
            x = x - np.linalg.solve(bend, (up - down) / 2e-3)
        return x, np.linalg.inv(-bend)


@pytest.fixture(scope="module")
def pairs():
    pairs = ManyShortPairs()
    return pairs, *pairs.maximum()


def test_em_finds_the_exact_maximum_its_curvature_and_its_height(pairs):
    pairs, top, covariance = pairs
    result = subst_em(pairs.alignment, MIDWAY, SubstitutionSettings(model="jc", tolerance=0.1, ancestors="none"))
    found, sds, se = estimates(result), estimates(result, "sd"), covariance[0, 0] ** 0.5
    assert abs(np.log(found["cpg_ratio"]) - top[0]) < 0.25 * se
    assert sds["cpg_ratio"] / found["cpg_ratio"] == pytest.approx(se, rel=0.05)
    assert abs(found["log_likelihood"] - pairs.log_likelihood(top)) < 5 * sds["log_likelihood"] + 0.1 < 4


def test_the_posterior_is_that_of_the_exact_likelihood(pairs):
    """With hundreds of changes, that is close to normal in the logarithms."""
    pairs, top, covariance = pairs
    sampling = Sampling(chains=2, iterations=1500, burn_in=100)
    result = subst_em(pairs.alignment, MIDWAY, SubstitutionSettings(model="jc", method="bayes"), sampling)
    logs, se = np.log(result.draws["cpg_ratio"]), covariance[0, 0] ** 0.5
    assert abs(logs.mean() - top[0]) < 0.25 * se
    assert logs.std() == pytest.approx(se, rel=0.15)


def test_draws_given_a_short_history_have_their_exact_law(rng):
    """Equal branches with three changes in all: their sum is Gamma, and their shares are Dirichlet."""
    rates = RateModel.of(SubstitutionSettings("jc", "none"), FREQUENCIES, False)
    model, jumps, times = TreeModel(rates, np.arange(3), np.ones(3)), np.zeros((3, 12)), np.zeros((3, 125))
    jumps[0, :3], times[:, 0] = 1, 4
    theta, drawn = np.zeros(3), []
    for _ in range(3000):
        drawn.append(np.exp(theta := model.draw(theta, SufficientStatistics(jumps, times, np.zeros(25)), rng)))
    totals = np.sum(drawn, axis=1)
    assert totals.mean() == pytest.approx((0.1 + 3) / (0.1 + 3), abs=0.06)
    assert (drawn / totals[:, None]).mean(axis=0) == pytest.approx(np.array([4, 1, 1]) / 6, abs=0.02)
