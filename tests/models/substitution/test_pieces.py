from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.special import chdtrc, log_ndtr

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.alignment import Alignment
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.contexts import context_masks
from bayesgen_cli.models.substitution.independent import expectations
from bayesgen_cli.models.substitution.problem import prepare
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_cli.models.substitution.settings import SubstitutionSettings as Settings
from bayesgen_cli.models.substitution.site_patterns import number_patterns
from bayesgen_cli.models.substitution.sites import lay_out
from bayesgen_cli.models.substitution.study import join
from bayesgen_cli.models.substitution.tables import neg_log10_tail
from tests.substitution_support import simulated

EVEN = np.full(4, 0.25)


def changes(mask):
    return {
        "{}[{}>{}]{}".format(*("ACGT."[i] for i in (left, old, new, right)))
        for left, old, right, new in np.argwhere(mask)
    }


def test_a_context_covers_both_strands_unless_they_are_separate():
    given = {"cpg": "none", "contexts": ("x = t[c>t]w, A[A>C]C",)}
    forward, reverse = {"T[C>T]A", "T[C>T]T", "A[A>C]C"}, {"T[G>A]A", "A[G>A]A", "G[T>G]T"}
    assert changes(context_masks(Settings(**given))["x"]) == forward | reverse
    masks = context_masks(Settings(**given, strands="separate"))
    assert (changes(masks["x"]), changes(masks["x_reverse"])) == (forward, reverse)


def test_a_side_left_open_allows_a_missing_neighbour():
    assert changes(context_masks(Settings(strands="separate"))["cpg"]) == {f"{left}[C>T]G" for left in "ACGT."}
    assert len(changes(context_masks(Settings(cpg="all"))["cpg"])) == 30


@pytest.mark.parametrize(
    ("context", "cause"),
    [("CG", "names no change"), ("[C>C]G", "names no change"), ("cpg=T[C>T]", "taken"), ("C[G>A]", "adds nothing")],
)
def test_bad_contexts(context, cause):
    with pytest.raises(SettingError, match=cause):
        RateModel.of(Settings(contexts=(context,)), EVEN, True)


def test_a_symmetric_model_is_the_same_on_the_other_strand(rng):
    model = RateModel.of(Settings(model="gtr", strands="symmetric"), np.array([0.1, 0.2, 0.3, 0.4]), True)
    table = model.table(rng.normal(size=5)).reshape(5, 5, 5, 4)[:4, :4, :4]
    assert np.allclose(table, table[::-1, ::-1, ::-1, ::-1].transpose(2, 1, 0, 3))


@given(st.integers(1, 40), st.sampled_from([2, 16, 1 << 30]))
def test_columns_share_a_number_only_if_alike(height, values):
    rng = np.random.default_rng(height)
    rows = rng.integers(0, values, (height, 20))[:, rng.integers(0, 20, 50)]
    numbers, count = number_patterns(rows, 50, values)
    assert ((numbers == numbers[:, None]) == (rows[:, None] == rows[:, :, None]).all(axis=0)).all()
    assert set(numbers) == set(range(count))


def test_leaving_out_columns_makes_no_new_neighbours():
    alignment = Alignment.of({"a": "AC" + "T" * 9 + "GA", "b": "AC" + "-" * 9 + "GT"})
    layout = lay_out(join(alignment, None), 2)
    assert layout.columns.tolist() == [-1, -1, 0, 1, 2, 3, -1, -1, -1, -1, 9, 10, 11, 12, -1, -1]


def test_neighbour_joining_finds_the_tree_and_its_middle():
    newick = "(((a:0.01,d:0.06):0.02,(b:0.05,e:0.01):0.02):0.03,(c:0.04,f:0.08):0.03);"
    built = join(simulated(newick, length=5000).alignment, None).tree
    assert built.newick([np.nan] * 10) == "(((a,d)a-d,(b,e)b-e)a-b,(c,f)c-f)a-c;"


def test_pruning_sums_over_ancestors_and_ambiguous_letters(rng):
    texts = {"a": "ACGTAAAAGGCCTTRN-", "b": "ACGTAAAAGGCCTCGAT", "c": "ACGTAAGAGGCCTTYAC"}
    problem = prepare(Alignment.of(texts), read_tree("((a,b),c);"), Settings(model="gtr", cpg="none"))
    model, theta = problem.model, rng.normal(size=problem.model.size)
    exchange = np.zeros((4, 4))
    exchange[np.triu_indices(4, 1)] = [*np.exp(theta[3:]), 1]
    frequencies = np.array(["".join(texts.values()).count(base) for base in "ACGT"]) / 47
    q = (exchange + exchange.T) * frequencies
    a, b, c = (expm(np.exp(log) * (q - np.diag(q.sum(axis=1)))) for log in theta[:3])
    meanings = {"R": "AG", "Y": "CT", "N": "ACGT", "-": "ACGT"}
    leaves = [np.array([[base in meanings.get(x, x) for base in "ACGT"] for x in text]) for text in texts.values()]
    exact = np.log((leaves[0] @ a.T * (leaves[1] @ b.T) * (leaves[2] @ c.T)) @ frequencies).sum()
    value, sums = expectations(problem.study, model, theta)
    assert value == pytest.approx(exact, abs=1e-9)
    slopes = [(expectations(problem.study, model, theta + 1e-6 * unit)[0] - value) / 1e-6 for unit in np.eye(8)]
    assert model.score(theta, sums) == pytest.approx(slopes, abs=1e-4)


def test_scores_and_information_are_derivatives_of_the_likelihood_of_a_history(rng):
    problem = prepare(simulated(length=2000).alignment, None, Settings(model="gtr", contexts=("T[C>N]",)))
    model, sampler = problem.model, Sampler(problem.layout, problem.model, rng)
    theta, units = problem.start + rng.normal(0, 0.3, model.size), 1e-5 * np.eye(model.size)
    sampler.use(theta)
    drawn = []
    for _ in range(2):
        sampler.sweep()
        parts = sampler.new_segment_statistics()
        sums = sampler.tally(parts)
        drawn.append(model.score(theta, sums) - parts.rows.sum(axis=0) @ model.score_map(theta))
    assert drawn[0] == pytest.approx(drawn[1], abs=1e-6)

    def height(x):
        lengths, exits = model.lengths(x), model.rates.table(x[model.factors]).sum(axis=1)
        jumps = (sums.jumps * np.log(np.outer(lengths, model.rates.rates(x[model.factors])))).sum()
        return jumps - lengths @ sums.times @ exits + (sums.pairs.reshape(5, 5)[:, :4] * np.log(model.root(x))).sum()

    def slope(x):
        return model.score(x, sums) + model.prior_score(x)

    assert model.score(theta, sums) == pytest.approx(
        [(height(theta + u) - height(theta - u)) / 2e-5 for u in units], abs=1e-4
    )
    bend = np.array([(slope(theta - u) - slope(theta + u)) / 2e-5 for u in units])
    assert model.information(theta, sums) == pytest.approx(bend, abs=1e-4)
    assert np.abs(slope(model.maximise(theta, sums))).max() < 1e-6


@pytest.mark.parametrize("contexts", [(), ("T[C>N]A",)])
def test_passing_over_quiet_sites_changes_no_draw(contexts):
    problem = prepare(simulated(length=3000, missing=0.4).alignment, None, Settings(contexts=contexts))
    layout, theta, drawn = problem.layout, problem.start, []
    theta[problem.model.ratios] = 2.5
    laborious = replace(layout, sites=layout.sites._replace(kinds=np.full_like(layout.sites.kinds, -1)))
    for each in (layout, laborious):
        sampler = Sampler(each, problem.model, np.random.default_rng(3))
        sampler.use(theta)
        sampler.sweep(30)
        drawn.append(np.concatenate([part.ravel() for part in sampler.tally()]))
    assert (layout.sites.kinds >= 0).mean() > 0.3
    assert drawn[0] == pytest.approx(drawn[1], abs=1e-6)


def test_the_bayesian_draws_keep_their_prior_when_there_are_no_data(rng):
    problem = prepare(simulated(length=500).alignment, None, Settings(model="jc"))
    model, theta, drawn = problem.model, problem.start, []
    sampler = Sampler(problem.layout, model, rng)
    nothing = type(sums := sampler.tally())(*(0 * part for part in sums))
    for _ in range(1500):
        theta = model.draw(theta, nothing, rng)
        drawn.append(np.exp(theta[:3]) / np.exp(theta[:3]).sum())
    assert np.var(drawn, axis=0) == pytest.approx([1 / 18] * 3, rel=0.2)


@pytest.mark.parametrize("df", [1, 2, 5, 12, 13])
@pytest.mark.parametrize("statistic", [0.3, 9, 200, 1100])
def test_chi_square_tails(statistic, df):
    assert neg_log10_tail(statistic, df) == pytest.approx(-np.log10(chdtrc(df, statistic)), rel=1e-6, abs=1e-12)
    assert neg_log10_tail(1e4, 1) == pytest.approx(-(log_ndtr(-100) + np.log(2)) / np.log(10))
