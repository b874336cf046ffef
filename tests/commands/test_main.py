import subprocess
import sys
from pathlib import Path

import pytest

from bayesgen_cli.base.threads import allocated_cpus
from bayesgen_cli.commands.compile import EXAMPLES
from bayesgen_cli.commands.main import COMMANDS, parse

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", [(), *((name,) for name in COMMANDS)])
def test_help_loads_no_numerical_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "bayesgen_cli", *command, "--help"]
    outcome = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "Usage:" in outcome.stdout and "click" in loaded
    assert not loaded & {"numpy", "polars", "numba", "rich"}


def test_compile_runs_its_examples(bayesgen):
    assert "Compiled meta" in bayesgen("compile", "meta").stderr
    for line in (line for lines in EXAMPLES.values() for line in lines):
        assert parse(line.split()).params


def test_threads_follow_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allocated_cpus() == 1


def test_the_demo_runs_to_a_report_and_can_run_again(bayesgen, tmp_path):
    for _ in range(2):
        outcome = bayesgen("demo", tmp_path / "demo")
    assert float(outcome.stdout.splitlines()[1].split()[-1]) > 0.8
    assert "h2" in (tmp_path / "demo" / "fit.html").read_text()


def test_the_demo_leaves_other_files_alone(bayesgen, tmp_path):
    (tmp_path / "fit.json").write_text("mine")
    bayesgen("demo", tmp_path, status=1)
    assert (tmp_path / "fit.json").read_text() == "mine"


def test_a_fit_is_refused_if_the_job_lacks_the_memory(bayesgen, monkeypatch, tmp_path):
    bayesgen("simulate", "polygenic", "--samples", 50, "--variants", 60, "--out", tmp_path / "s")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "200")
    fit = "polygenic", "--geno", tmp_path / "s", "--model", "blup", "--solver", "exact"
    assert "this job has 0.2" in bayesgen(*fit, status=1).stderr
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # All of the node.
    bayesgen(*fit)
