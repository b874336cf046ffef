import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.chip.tables import read_marks
from bayesgen_cli.models.histone import pilot
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.latent import MissingCalls, binarised
from bayesgen_cli.models.histone.observed import observe
from bayesgen_cli.models.histone.settings import NetworkSettings
from bayesgen_cli.models.histone.tables import select
from bayesgen_cli.models.histone.terms import Terms
from tests.support import interrupt_after, read_tsv
from tests.test_docs import ROOT, run_all

SHORT = Sampling(chains=1, iterations=400, burn_in=100)
BRIEF = ("--chains", 2, "--iterations", 30)


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "histones", "--marks", 4, "--sites", 600, "--degree", 1.5, "--out", "s")


def calls(rows):
    return Marks("calls", tuple(f"m{k:02}" for k in range(len(rows))), np.array(rows, np.int8), binary=True)


def chosen(table):
    return set(table.filter("selected").select(pl.selectors.starts_with("mark")).rows())


def test_the_config_recovers_the_network_and_reports(bayesgen):
    run_all(bayesgen, (ROOT / "configs" / "histone-net.toml").read_text(), prefix="# ")
    edges, truth = read_tsv(Path("net.edges.tsv")), read_tsv(Path("chip.truth.tsv"))
    assert edges.columns[:5] == ["mark1", "mark2", "probability", "beta", "sd"]
    both = edges.join(truth, on=["mark1", "mark2"]).filter("edge")
    assert both["selected"].all() and ((both["beta"] - both["beta_right"]).abs() < 3.5 * both["sd"]).all()
    assert Path("net.graphml").read_text().count("<edge ") == edges["selected"].sum() <= both.height + 1
    assert json.loads(Path("net.json").read_text())["constant"] == "exact"
    bayesgen("report", "net")
    assert "edges selected at a false discovery rate" in Path("net.html").read_text()


@pytest.mark.parametrize("kind", ["counts", "binary"])
def test_threads_and_the_order_of_rows_and_columns_change_nothing(bayesgen, kind):
    table = read_tsv(Path(f"s.{kind}.tsv"))
    table.reverse().select(table.columns[::-1]).write_csv("turned.csv")
    first, second = (
        bayesgen("histone-net", f"--{kind}", path, "--threads", threads, *BRIEF, status=3).stdout
        for path, threads in ((f"s.{kind}.tsv", 1), ("turned.csv", 2))
    )
    assert first == second and read_tsv(first).height == 6


def test_calls_with_gaps_are_held_by_pattern(rng):
    values = rng.choice([0, 1, MISSING], (4, 50_000))
    hidden, terms = MissingCalls(observed := observe(calls(values)), rng), Terms(np.zeros(4), 1.0)
    for mark in range(4):
        hidden.draw(mark, np.zeros(1, np.int64), np.zeros(1))
    assert hidden.rows.shape[1] <= 4**4 and hidden.sites().size + observed.fixed.size == 50_000
    np.testing.assert_array_equal(hidden.count(terms.members), terms.count(hidden.sites()))


@pytest.mark.parametrize(
    "options",
    [
        "--counts s.counts.tsv --triples --graph-prior mixed-blocks",
        "--counts s.counts.tsv --constant monte-carlo",
        "--binary gaps.tsv",
    ],
)
def test_a_resumed_run_is_the_same(bayesgen, options):
    Path("gaps.tsv").write_text(Path("s.binary.tsv").read_text().replace("1\t1", "NA\tNA", 30))
    command = ("histone-net", *options.split(), *BRIEF, "--checkpoint-seconds", 0, "--out")
    bayesgen(*command, "whole", status=3)
    with interrupt_after(20):
        bayesgen(*command, "cut", "--threads", 1, status=(1, 130))
    assert "from iteration 20" in bayesgen(*command, "cut", "--resume", status=3).stderr
    for path in Path().glob("whole.*.tsv"):
        assert path.read_text() == Path(path.name.replace("whole", "cut")).read_text()


def test_check_takes_several_files_and_fits_nothing(bayesgen):
    Path("more.tsv").write_text(Path("s.binary.tsv").read_text())
    found = read_tsv(bayesgen("check", "--binary", "s.binary.tsv", "more.tsv", "--exclude", "MARK2").stdout)
    assert {("sites", "1200"), ("marks", "3"), ("distinct patterns", "8")} <= set(found.select("item", "value").rows())


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("", 2, "exactly one of"),
        ("--counts s.counts.tsv --shift 50", 2, "only for --reads"),
        ("--counts s.counts.tsv --blocks 2", 2, "--graph-prior"),
        ("--counts s.counts.tsv --fdr nan", 2, "--fdr"),
        ("--counts s.counts.tsv --marks mark1", 1, "2 to 64 marks"),
        ("--counts s.counts.tsv --control input", 1, "no mark 'input'"),
        ("--counts s.counts.tsv --thin 100", 1, "too few"),
        ("--counts s.binary.tsv", 1, "--binary"),
        ("--binary s.counts.tsv", 1, "--counts"),
        ("--counts empty.csv", 1, "'none' has no reads"),
        ("--counts s.counts.tsv --versus empty.csv", 1, "only one of the two conditions has 'none'"),
        ("--reads absent.bam other.bam", 1, "absent.bam"),
    ],
)
def test_bad_input(bayesgen, options, status, message):
    read_tsv(Path("s.counts.tsv")).with_columns(none=0).write_csv("empty.csv")
    assert message in bayesgen("histone-net", *options.split(), "--out", "bad", status=status).stderr
    assert not list(Path().glob("*bad*"))


def test_selection_keeps_the_rate_and_ties_together():
    assert select(np.array([0.9, 1, 0.2, 0.96]), 0.05).tolist() == [True, True, False, True]
    assert select(np.array([1, 0.91, 0.91]), 0.05).tolist() == [True, False, False]
    assert not select(np.array([0.8, 0.1]), 0.05).any()


def test_a_three_way_term_is_noticed_and_then_found(rng):
    a, b, d = rng.random((3, 5000)) < 0.4
    marks = calls([a, b, rng.random(5000) < expit(-1.5 + a + b + 2 * a * b), d])
    pairs, triples = (histone_net(marks, NetworkSettings(triples=on), SHORT) for on in (False, True))
    assert pairs.tables["predictive"].row(0)[:3] == ("m00", "m01", "m02") and "--triples" in " ".join(pairs.warnings)
    assert chosen(triples.tables["triples"]) == {("m00", "m01", "m02")}
    assert triples.tables["triples"]["beta"][0] == pytest.approx(2, abs=0.4)
    assert triples.tables["predictive"]["z"].abs().max() < 3


@pytest.mark.parametrize("prior", ["blocks", "mixed-blocks"])
def test_blocks_are_found(rng, prior):
    causes = np.repeat(rng.standard_normal((2, 6000)), 6, axis=0)
    marks = calls(causes + 1.2 * rng.standard_normal(causes.shape) > 0.5)
    blocks = histone_net(marks, NetworkSettings(graph_prior=prior, blocks=2), SHORT).tables["blocks"]["block"].to_list()
    assert blocks in ([1] * 6 + [2] * 6, [2] * 6 + [1] * 6)


def test_only_the_edge_that_changed_differs(rng):
    def condition(strength):
        a = rng.random(4000) < 0.4
        return calls([a, rng.random(4000) < expit(2 * a - 1), rng.random(4000) < expit(strength * a - 1)])

    table = histone_net(condition(0), sampling=SHORT, versus=condition(1.5)).tables["differences"]
    assert chosen(table) == {("m00", "m02")}
    assert table["difference"][0] == pytest.approx(1.5, abs=0.25) and table["p_one_only"][0] > 0.7


def test_a_control_removes_the_edges_that_depth_makes(rng):
    depth, on = rng.gamma(3, 1 / 3, 3000), rng.random((2, 3000)) < 0.3
    counts = rng.poisson(np.vstack([np.where(on, 16, 4), np.full(3000, 60)]) * depth)
    marks = Marks("counts", ("a", "b", "input"), counts)
    raw, adjusted = (histone_net(m, sampling=SHORT) for m in (marks.keep([0, 1]), marks.with_control("input")))
    assert raw.tables["edges"]["selected"][0] and adjusted.tables["edges"]["probability"][0] < 0.5


def test_a_pile_up_does_not_become_the_enriched_state():
    marks = read_marks(["s.counts.tsv"], False)
    marks.values[0, 7] = 3_000_000
    result = histone_net(marks, sampling=Sampling(chains=1, iterations=100))
    assert result.draws["enriched:mark1"].mean() < 30
    assert result.dropped["id"].to_list() == ["mark1 at site 8 (3000000 reads)"]


def test_a_poor_expansion_fails_the_run(monkeypatch):
    monkeypatch.setattr(pilot, "_next_anchor", lambda constant, *_: (np.zeros(constant.terms.size), 0))
    result = histone_net(read_marks(["s.binary.tsv"], True), NetworkSettings(constant="monte-carlo"), SHORT)
    assert "estimate of the constant is off" in " ".join(result.failures)


def test_an_unsettled_expansion_is_not_used(monkeypatch):
    monkeypatch.setattr(pilot, "_MAX_ROUNDS", 1)
    monkeypatch.setattr("bayesgen_cli.models.histone.settings.MAX_DEFAULT_EXACT_MARKS", 2)
    marks = read_marks(["s.counts.tsv"], False)
    assert histone_net(marks, sampling=Sampling(chains=1, iterations=10)).record["constant"] == "exact"
    with pytest.raises(InputError, match="--binarise"):
        histone_net(marks, NetworkSettings(constant="monte-carlo"))


def test_binarising_calls_most_states_rightly():
    called, truth = binarised(read_marks(["s.counts.tsv"], False)), read_marks(["s.binary.tsv"], True)
    assert (called.values == truth.values).mean() > 0.92


def test_a_mark_at_most_sites_is_not_taken_for_background(rng):
    on = rng.random((2, 300)) < [[0.9], [0.3]]
    counts = np.where(on, rng.negative_binomial(2, 0.005, on.shape), rng.poisson(0.05, on.shape))
    assert (binarised(Marks("promoters", ("a", "b"), counts)).values == on).mean() > 0.99


def test_sixty_four_marks(rng):
    on = rng.random((64, 1500)) < 0.4
    on[63] = rng.random(1500) < expit(2 * on[0] - 1)
    edges = histone_net(calls(on), sampling=Sampling(chains=1, iterations=60, burn_in=20)).tables["edges"]
    assert edges.row(0)[:3] == ("m00", "m63", 1) and edges["selected"].sum() <= 2


def test_real_calls_in_no_order_give_the_exact_fit(shared, rng):
    folder = shared / "histone-binarized-gm12878"
    marks = read_marks([folder / "GM12878_chr11_binary.txt.gz"], True)
    marks = marks.sites(rng.permutation(marks.n_sites))
    edges = histone_net(marks, NetworkSettings(prior_sd=5), SHORT).tables["edges"].filter(pl.col("probability") == 1)
    expected = {frozenset(row[:2]): row[2] for row in read_tsv(folder / "expected_autologistic_mle.tsv").rows()}
    gaps = [(beta - expected[frozenset(pair)]) / sd for *pair, beta, sd in edges["mark1", "mark2", "beta", "sd"].rows()]
    assert len(gaps) > 35 and np.median(np.abs(gaps)) < 0.2 and np.abs(gaps).max() < 2


@pytest.mark.parametrize("prior", ["uniform", "blocks"])
def test_sites_that_are_listed_ten_times_count_once(rng, prior):
    on = rng.random((5, 3000)) < 0.3
    on[1] = rng.random(3000) < expit(on[0] - 1.5)
    once, tiled = (
        histone_net(calls(on.repeat(times, axis=1)), NetworkSettings(graph_prior=prior), SHORT) for times in (1, 10)
    )
    assert once.record["largest_variance_inflation"] == 1 and "tempered" in tiled.methods.text
    both = once.tables["edges"].join(tiled.tables["edges"], ["mark1", "mark2"], suffix="_tiled")
    assert chosen(both.filter("selected_tiled")) == {("m00", "m01")}
    np.testing.assert_allclose(both["probability_tiled"], both["probability"], atol=0.15)
    edge = both.filter("selected_tiled").row(0, named=True)
    # Thirty batches give an SD to about 13%.
    assert edge["sd_tiled"] == pytest.approx(edge["sd"], rel=0.3)
    assert edge["beta_tiled"] == pytest.approx(edge["beta"], abs=edge["sd"] / 2)


def test_real_counts_join_the_promoter_marks(shared):
    marks = read_marks([shared / "histone-counts-h1" / "counts.tsv.gz"], False).sites(slice(None, None, 7))
    edges = histone_net(marks, sampling=SHORT).tables["edges"].filter("selected", pl.col("beta") > 0)
    assert {("H3K4me1", "H3K4me3"), ("H3K27me3", "H3K4me1")} <= chosen(edges)
