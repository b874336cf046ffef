"""No run destroys a file of the user's, or another command's results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bayesgen_cli.io.result import read_result
from tests.support import random_counts, write_plink

FIT = "polygenic", "--geno", "sim", "--pheno", "sim.pheno.tsv", "--model", "blup", "--out", "height"
SCAN = "gwas", "--geno", "sim", "--pheno", "sim.pheno.tsv", "--method", "linear", "--out", "height"
SCORE = "score", "--geno", "sim", "--weights", "height.effects.tsv", "--out", "height"
SMALL = "--samples", 60, "--variants", 40


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "polygenic", "--samples", 150, "--variants", 200, "--out", "sim")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def same_tables(first, second):
    return first.tables.keys() == second.tables.keys() and all(
        table.equals(second.tables[name]) for name, table in first.tables.items()
    )


@pytest.mark.parametrize("simulator", ["genotypes", "polygenic", "structured"])
def test_simulate_leaves_real_genotypes_alone(bayesgen, rng, simulator):
    write_plink(Path("wheat"), random_counts(rng, 20, 10))
    before = contents()
    assert "wheat.bed" in bayesgen("simulate", simulator, *SMALL, "--out", "wheat", status=1).stderr
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        (("simulate", "trait", "--geno", "sim"), "x.pheno.tsv", "FID\tIID\ttrait\n1\t1\t2.5\n"),
        (("simulate", "growth", "--children", 20), "x.data.tsv", "id\tage\n1\t2\n"),
        (("simulate", "coalescent"), "x.fa", ">a\nACGT\n"),
        (("simulate", "alignment", "--tree", "(a:0.1,b:0.1,c:0.1);", "--length", 50), "x.nwk", "(a,b);\n"),
        (SCAN[:-2], "x.summary.tsv", "Trial,Mean\nA,3\n"),
        (SCAN[:-2], "x.summary.tsv", "trial\tmean\nA\t3\n"),
        (("ldsc", "scores", "--geno", "sim"), "x.l2.M", "12\n"),
    ],
)
def test_a_file_that_no_run_wrote_stops_the_run(bayesgen, command, name, text):
    Path(name).write_text(text)
    before = contents()
    assert f"{name}: this run would overwrite" in bayesgen(*command, "--out", "x", status=1).stderr
    assert contents() == before


def test_a_simulation_replaces_its_own_files_unless_they_have_changed(bayesgen):
    bayesgen("simulate", "polygenic", *SMALL, "--out", "sim")
    assert len(Path("sim.fam").read_text().splitlines()) == 60
    Path("sim.pheno.tsv").write_text(Path("sim.pheno.tsv").read_text().replace("trait", "yield"))
    assert "sim.pheno.tsv: this file has changed" in bayesgen("simulate", "polygenic", "--out", "sim", status=1).stderr


def test_every_command_on_one_prefix_stays_whole(bayesgen):
    runs = {}
    for command in (FIT, SCORE, SCAN):
        bayesgen(*command)
        runs[command[0]] = read_result("height")
    assert not runs["polygenic"].tables["summary"].equals(runs["gwas"].tables["summary"])
    assert all(same_tables(read_result(f"height.{job}"), runs[job]) for job in ("polygenic", "score"))
    assert Path("height.effects.tsv").exists() and Path("height.polygenic.summary.tsv").exists()
    bayesgen("report", "height.polygenic")

    bayesgen(*FIT)
    assert same_tables(read_result("height.gwas"), runs["gwas"])
    assert same_tables(read_result("height"), runs["polygenic"])
    assert [path.name for path in Path().glob("height.polygenic.*")] == ["height.polygenic.html"]


def test_a_run_of_the_first_release_is_set_aside_with_its_draws(bayesgen):
    for path in (Path(__file__).parents[1] / "stored" / "v1").glob("fit.*"):
        shutil.copy(path, path.name.replace("fit", "height"))
    before = read_result("height")
    bayesgen(*SCAN)
    after = read_result("height.polygenic")
    assert same_tables(before, after) and before.dropped.equals(after.dropped)
    np.testing.assert_array_equal(before.draws["h2"], after.draws["h2"])


def test_a_run_is_not_set_aside_onto_another(bayesgen):
    bayesgen(*FIT[:-1], "height.polygenic")
    bayesgen(*FIT)
    before = contents()
    assert "height.polygenic.json" in bayesgen(*SCAN, status=1).stderr
    assert contents() == before


def test_a_step_runs_again_after_its_record_is_deleted(bayesgen):
    bayesgen(*SCAN)
    Path("height.json").unlink()
    bayesgen(*SCAN)
    assert ".assoc.tsv" in json.loads(Path("height.json").read_text())["files"]


def test_an_export_outlives_a_run_in_another_format_and_is_then_replaced(bayesgen):
    bayesgen(*SCAN)
    for form in ("ldsc", "table", "ldsc"):
        bayesgen("sumstats", "height.assoc.tsv", "--format", form, "--out", "clean")
        assert Path("clean.sumstats.gz").exists()
    assert not Path("clean.sumstats.tsv").exists()


def test_a_page_or_a_script_of_the_users_is_not_replaced(bayesgen):
    bayesgen(*FIT)
    bayesgen("report", "height")
    bayesgen("report", "height")
    Path("height.html").write_text("<title>Notes</title>")
    assert "height.html: this run would overwrite" in bayesgen("report", "height", status=1).stderr
