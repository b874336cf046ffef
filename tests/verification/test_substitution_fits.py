"""Whole fits, against simulated truth and against phyloFit's answers on real alignments."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bayesgen_cli.data.alignment import Alignment, decode
from bayesgen_cli.io.alignment import read_alignment
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.api import subst_em
from bayesgen_cli.models.substitution.problem import prepare
from bayesgen_cli.models.substitution.settings import SubstitutionSettings as Settings
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment
from tests.substitution_support import PAIR, TRIO, estimates, simulated


def distance_from_truth(result, name, truth):
    return abs(estimates(result)[name] - truth) / estimates(result, "sd")[name]


@pytest.mark.parametrize(
    ("newick", "design"),
    [(PAIR, {}), (TRIO, {"root": "independent", "missing": 0.2}), (TRIO, {"cpg": "all", "cpg_ratio": 5})],
)
def test_the_truth_is_recovered(newick, design):
    data = simulated(newick, length=40_000, gc=0.6, **design)
    result = subst_em(data.alignment, read_tree(newick), Settings(cpg=design.get("cpg", "transitions")))
    truth = dict(data.result.tables["truth"].iter_rows())
    assert not result.failures
    assert estimates(result, "sd")["cpg_ratio"] < 0.12 * truth["cpg_ratio"]
    for name in ("cpg_ratio", "kappa", "freq_a", "freq_c"):
        assert distance_from_truth(result, name, truth[name]) < 4
    for row in result.tables["branches"].iter_rows(named=True):
        assert abs(row["length"] - truth[f"substitutions:{row['branch']}"] / 40_000) < 4 * row["sd"]
        assert abs(row["length"] - truth[f"length:{row['branch']}"]) < 4 * row["sd"] + 0.05 * row["length"]
        assert row["substitutions"] == pytest.approx(row["length"] * row["sites"], rel=0.02)
    assert result.tables["tests"]["p"].max() < 1e-10

    # The ancestors are as often wrong as their probabilities say.
    node, sequence = result.tables["sequences"].row(0)
    wrong = sum(a not in (b, "N") for a, b in zip(sequence, decode(data.ancestors.codes[0]), strict=True))
    expected = (1 - result.tables["ancestors"].filter(node=node)["probability"]).sum()
    assert 0.6 * expected < wrong < 1.4 * expected + 60


def test_an_ancestor_and_its_descendant_need_no_tree():
    result = subst_em(
        simulated("(a:0,b:0.25);", length=30_000, root="independent").alignment, None, Settings(tolerance=0.5)
    )
    assert distance_from_truth(result, "cpg_ratio", 10) < 4
    assert result.tables["branches"]["length"][0] < 0.03


def test_the_root_of_a_pair_at_equilibrium_seldom_leaves_the_middle():
    tree = read_tree("(a:0.02,b:0.02);")
    pairs = (simulate_alignment(tree, AlignmentDesign(), seed).alignment for seed in range(20))
    assert sum(prepare(pair, None, Settings()).model.fractions[0] == 0.5 for pair in pairs) >= 15


def test_without_an_effect_neither_test_finds_one():
    tests = subst_em(simulated(cpg_ratio=1, root="independent").alignment).tables["tests"]
    assert tests["df"].to_list() == [1, 13]
    assert tests["p"].min() > 1e-4
    assert tests["statistic"][1] > 1


def test_the_other_strand_gives_the_same_fit():
    alignment = simulated(length=8000).alignment
    flipped = [decode(row)[::-1].translate(str.maketrans("ACGT", "TGCA")) for row in alignment.codes]
    settings = Settings(strands="separate", ancestors="none")
    forward = estimates(subst_em(alignment, None, settings))
    reverse = subst_em(Alignment.of(list(zip(alignment.names, flipped, strict=True))), None, settings)
    assert distance_from_truth(reverse, "cpg_reverse_ratio", forward["cpg_ratio"]) < 1.2
    assert distance_from_truth(reverse, "freq_g", forward["freq_c"]) < 1.2


def test_a_pair_under_jc_has_the_textbook_distance_and_error():
    alignment = Alignment.of({"a": "ACGT" * 500, "b": "ACGT" * 350 + "CGTA" * 150})
    result = subst_em(alignment, None, Settings(model="jc", cpg="none"))
    assert estimates(result)["tree_length"] == pytest.approx(-0.75 * np.log(0.6), rel=1e-3)
    assert estimates(result, "sd")["tree_length"] == pytest.approx((0.3 * 0.7 / 2000) ** 0.5 / 0.6, rel=0.03)


def test_many_empty_branches_add_no_substitutions():
    alignment = simulated("(a:0.005,b:0.005);", length=2000).alignment
    copies = replace(alignment, names=tuple(f"s{i}" for i in range(40)), codes=alignment.codes.repeat(20, axis=0))
    few, many = (estimates(subst_em(data, None, Settings(model="jc", cpg="none"))) for data in (alignment, copies))
    assert many["tree_length"] == pytest.approx(few["tree_length"], rel=0.02)


def real(folder):
    return read_alignment(min(folder.glob("alignment.*"))), read_tree(folder / "tree.nwk")


@pytest.mark.parametrize("name", ["align-apes-4way", "align-human-chimp-bonobo-orang", "align-mammals-hmrc"])
@pytest.mark.parametrize(("ours", "theirs"), [("jc", "JC69"), ("hky", "HKY85"), ("gtr", "REV")])
def test_independent_sites_give_phylofits_answers(shared, name, ours, theirs):
    text = (shared / name / f"phylofit.{theirs}.mod").read_text()
    result = subst_em(*real(shared / name), Settings(model=ours, cpg="none", tolerance=1, ancestors="none"))
    assert estimates(result)["log_likelihood"] == pytest.approx(float(re.search(r"LNL: (\S+)", text)[1]), abs=0.01)
    matrix = np.array(re.search(r"RATE_MAT:(.*)TREE", text, re.DOTALL)[1].split(), float).reshape(4, 4)
    assert result.tables["rates"]["rate"].to_numpy() == pytest.approx(matrix[~np.eye(4, dtype=bool)], rel=0.005)
    tree = read_tree(text.partition("TREE:")[2])
    tree = tree.pruned_to(tree.tips)
    inner = tree.parents[:-1] != len(tree.names) - 1
    assert result.tables["branches"]["length"].to_numpy()[inner] == pytest.approx(tree.lengths[:-1][inner], rel=0.005)
    assert estimates(result)["tree_length"] == pytest.approx(tree.lengths[:-1].sum(), rel=0.002)


def test_real_apes_show_the_cpg_excess(shared):
    result = subst_em(*real(shared / "align-apes-4way"), Settings(tolerance=0.5, ancestors="none"))
    assert 8 < estimates(result, "lower")["cpg_ratio"] < estimates(result, "upper")["cpg_ratio"] < 13
    assert estimates(result)["log_likelihood"] > estimates(result)["log_likelihood_independent"] + 5000
