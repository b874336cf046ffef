import json
from pathlib import Path

import pytest

from bayesgen_cli.inference.checkpoint import Checkpoint
from tests.support import read_tsv, status_of
from tests.test_docs import ROOT, run_all

QUICK = ("--tolerance", 1)


@pytest.fixture
def sim(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "alignment", "--length", 20_000, "--missing", 0.02, "--out", "sim")
    return "subst-em", "--alignment", "sim.fa"


def outputs(prefix):
    return {
        path.name.partition(".")[2]: path.read_bytes()
        for path in Path().glob(f"{prefix}.*")
        if path.suffix not in (".json", ".h5")
    }


def test_the_config_runs_and_its_report_has_figures(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_all(bayesgen, (ROOT / "configs" / "subst-em.toml").read_text(), prefix="# ")
    summary = read_tsv(tmp_path / "rates.summary.tsv")
    assert summary["parameter"][:2].to_list() == ["cpg_ratio", "cpg_transversion_ratio"]
    assert 6 < summary["estimate"][0] < 16
    counts, branches = (read_tsv(tmp_path / f"rates.{name}.tsv") for name in ("counts", "branches"))
    assert counts["substitutions"].sum() == pytest.approx(branches["substitutions"].sum())
    assert (tmp_path / "rates.ancestors.fa").read_text().count(">") == 3
    assert "chimp:0.0" in (tmp_path / "rates.tree.nwk").read_text()
    bayesgen("report", "rates")
    assert (tmp_path / "rates.html").read_text().count("data:image/png") == 3


def test_threads_the_order_of_rows_and_the_spelling_of_the_tree_change_nothing(bayesgen, sim):
    records = Path("sim.fa").read_text().split(">")[1:]
    text = "".join(f">{name}\n{rest.lower()}" for name, rest in (record.split("\n", 1) for record in records[::-1]))
    bayesgen(*sim, *QUICK, "--tree", "(((human,chimp),orangutan),macaque);", "--threads", 1, "--out", "one")
    other = "(macaque,(orangutan,((gorilla,chimp),human)));"
    bayesgen("subst-em", "--alignment", "-", *QUICK, "--tree", other, "--threads", 3, "--out", "two", stdin=text)
    second = outputs("two")
    assert second.pop("dropped.tsv").endswith(b"tip\tgorilla\tit has no sequence\n")
    assert outputs("one") == second
    assert bayesgen(*sim, *QUICK).stdout.encode() == second["summary.tsv"]


@pytest.mark.parametrize("method", [(), ("--method", "bayes", "--iterations", 30, "--chains", 2)])
def test_a_resumed_run_ends_as_an_unbroken_one(bayesgen, sim, monkeypatch, method):
    command, offer = (*sim, *QUICK, *method, "--checkpoint-seconds", 0), Checkpoint.offer
    status = status_of(command)
    bayesgen(*command, "--out", "whole", status=status)

    def killed(*arguments):
        offer(*arguments)
        raise SystemExit(9)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", killed)
        patch.setattr("bayesgen_cli.inference.chains._SECONDS_PER_TURN", 0.02)
        bayesgen(*command, "--out", "cut", status=9)
    assert "differs" in bayesgen(*command, "--out", "cut", "--resume", "--seed", 2, status=1).stderr
    bayesgen(*command, "--out", "cut", "--resume", status=status)
    assert outputs("cut") == outputs("whole")
    assert not Path("cut.checkpoint.h5").exists()


def test_an_unfinished_fit_is_written_and_fails(bayesgen, sim):
    assert "--max-sweeps" in bayesgen(*sim, "--max-sweeps", 10, "--out", "short", status=3).stderr
    assert not json.loads(Path("short.json").read_text())["converged"]


def test_no_earlier_ancestors_are_left_to_pass_for_current(bayesgen, sim):
    for choice in ("uncertain", "none"):
        bayesgen(*sim, *QUICK, "--cpg", "none", "--ancestors", choice, "--out", "fit")
        assert Path("fit.ancestors.fa").exists() == Path("fit.ancestors.tsv").exists() == (choice != "none")


def test_check_fits_nothing(bayesgen, sim):
    findings = dict(read_tsv(bayesgen("check", *sim).stdout).select("item", "value").iter_rows())
    assert (findings["columns"], findings["source"]) == ("20000", "neighbour joining")
    assert int(findings["bases_in_cpg"]) > 1000


def test_a_cpg_across_blocks_is_none_and_ancestors_are_placed_by_block(bayesgen, tmp_path):
    def maf(*blocks):
        rows = (
            "a\n"
            + "".join(
                f"s {name}.1 {100 * i} {len(text.replace('-', ''))} + 999 {text}\n"
                for name, text in zip("abc", block, strict=False)
            )
            for i, block in enumerate(blocks)
        )
        (tmp_path / "x.maf").write_text("\n".join(rows))
        return "subst-em", "--alignment", tmp_path / "x.maf", "--tree", "((a,b),c);", *QUICK

    command = maf(("AATTAC", "AATTAC", "AATTAC"), ("GTT--ATA", "GTT--ACA", "GTTAAACA"), ("TTTTTTAAA",))
    assert "no aligned base is in the context 'cpg'" in bayesgen(*command, status=1).stderr
    bayesgen(*command, "--cpg", "none", "--ancestors", "all", "--out", tmp_path / "x")
    assert (tmp_path / "x.ancestors.fa").read_text().splitlines()[:2] == [">a-b", "AATTACGTT--ACA" + "N" * 9]
    assert read_tsv(tmp_path / "x.ancestors.tsv").filter(node="a-b", block="a.1:100", column=7)["base"].item() == "C"


@pytest.mark.parametrize(
    ("text", "more", "status", "cause"),
    [
        (">a\nACGT\n>b\nACG\n", (), 1, "unequal length"),
        (">a\nACGT\n", (), 1, "at least two"),
        (">a\nACGT\n>b\nNN--\n", (), 1, "at least two"),
        (">a\nACGTA\n>b\nACGNR\n", (), 1, "identical"),
        (">a\n" + "ACGT" * 40 + "\n>b\n" + "AAAACCCCGGGGTTTT" * 10, (), 1, "saturated"),
        (">a\nACGT\n>b\nACGA\n", ("--tree", "(a,B);"), 1, "lacks 'b'"),
        (">a\nAC--\n>b\nACGA\n>c\n--GT\n", (), 1, "share no column"),
        ("".join(f">s{i}\nA\n" for i in range(501)), (), 1, "limits are 500"),
        (">a\nACGT\n>b\nACGA\n", ("--model", "gtr", "--frequencies", "estimated"), 2, "two sequences cannot"),
        ("", ("--chains", 2), 2, "only for --method bayes"),
        ("", ("--method", "bayes", "--max-sweeps", 5), 2, "only for --method em"),
        ("", ("--ancestors", "all"), 2, "needs --out"),
        ("", ("--tolerance", "nan"), 2, "--tolerance is nan"),
    ],
    ids=range(13),
)
def test_each_refusal_names_its_cause(bayesgen, text, more, status, cause):
    stderr = bayesgen("subst-em", "--alignment", "-", *more, status=status, stdin=text).stderr
    assert cause in stderr
    assert stderr.count("\n") == 1


def test_no_output_replaces_an_input(bayesgen, sim):
    Path("sim.nwk").rename("fit.tree.nwk")
    assert "overwrite an input" in bayesgen(*sim, "--tree", "fit.tree.nwk", "--out", "fit", status=1).stderr


@pytest.mark.parametrize(("more", "status"), [(("--tree", "(a,b);"), 1), (("--gc", 2), 2), (("--length", 10**9), 2)])
def test_the_simulator_refuses_what_it_cannot_make(bayesgen, tmp_path, more, status):
    bayesgen("simulate", "alignment", *more, "--out", tmp_path / "x", status=status)
    assert not list(tmp_path.iterdir())
