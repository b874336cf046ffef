"""`abc` and `subst-em` under shards, signals and estimates."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from bayesgen_cli.base import stopping
from bayesgen_cli.models.abc.engine import Engine
from bayesgen_cli.models.substitution.sampler import Sampler
from tests.support import read_tsv, status_of

COALESCENT = "abc --observed s.tsv"
OWN = "abc --observed x.tsv --model m.toml --allow-failures"
SUBST = "subst-em --alignment sim.fa --tolerance 1"
RUNS = {
    "nearest": f"{COALESCENT} --method rejection --simulations 30000 --draws 200 --coverage 5",
    "all exact": f"{COALESCENT} --method rejection --summaries segregating_sites --simulations 90000 --draws 100",
    "models": f"{COALESCENT} --method rejection --demography constant,growth --simulations 9000",
    "within": f"{COALESCENT} --method rejection --tolerance 3 --simulations 90000 --draws 200",
    "budget spent": f"{OWN} --method rejection --tolerance 0.05 --simulations 6000",
    "ml": f"{OWN} --method ml --ml-from rejection --simulations 9000 --draws 500",
    "local chains": f"{COALESCENT} --method mcmc --tolerance 2 --chains 3 --iterations 100",
    "fresh chains": f"{OWN} --method mcmc --tolerance 0.5 --chains 3 --iterations 100 --thin 4",
    "bayes": f"{SUBST} --method bayes --chains 3 --iterations 40",
}
WHOLE = {
    "smc": f"{COALESCENT} --draws 200 --min-acceptance 0.1",
    "no budget": f"{OWN} --method rejection --tolerance 0.5 --draws 200",
    "em": SUBST,
}


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.tsv").write_text("samples segregating_sites haplotypes diversity\n12 9 6 2.8\n")
    Path("x.tsv").write_text("x\n1\n")
    Path("m.py").write_text("def simulate(mu, rng):\n    return rng.normal(mu) + 0 / (mu < 1.8)\n")
    Path("m.toml").write_text('[priors]\nmu = "normal(0, 1)"\n[simulator]\npython = "m.py"\n')
    bayesgen("simulate", "alignment", "--length", 20_000, "--out", "sim")


def results(prefix):
    paths = (path for path in Path().glob(f"{prefix}.*") if path.suffix != ".json" and ".shard-" not in path.name)
    return {path.name.removeprefix(prefix): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", [*RUNS, *WHOLE])
def test_merged_shards_are_the_whole_run(bayesgen, name):
    command = (RUNS | WHOLE)[name].split()
    bayesgen(*command, "--out", "whole", status=(status := status_of(command)))
    for number in (2, 3, 1):
        messages = bayesgen(*command, "--shard", f"{number}/3", "--out", "cut").stderr
        assert ("of the 1 whole fits" in messages) == (name in WHOLE) and "of 3 has" in messages
    assert not results("cut")
    bayesgen("merge", "cut", status=status)
    whole, cut = results("whole"), results("cut")
    assert whole.keys() == cut.keys() and [name for name in whole if whole[name] != cut[name]] == []


def test_shards_refuse_a_changed_program(bayesgen):
    Path("m.toml").write_text('[priors]\nmu = "normal(0, 1)"\n[simulator]\nprogram = "sh m.sh"\n')
    Path("m.sh").write_text("cat\n")
    bayesgen(*RUNS["budget spent"].split(), "--shard", "1/1", "--out", "cut")
    Path("m.sh").write_text("cat # edited\n")
    assert "m.sh" in bayesgen("merge", "cut", status=1).stderr


@pytest.mark.parametrize("share", [0, 0.3, 0.97])
def test_a_signal_at_any_sweep_saves_em(bayesgen, monkeypatch, share):
    sweep, calls, signal_at = Sampler.sweep, [], -1

    def counted(self, times=1):
        if len(calls) == signal_at:
            stopping.handle(0, None)
        calls.append(sweep(self, times))

    monkeypatch.setattr(Sampler, "sweep", counted)
    bayesgen(*SUBST.split(), "--out", "whole")
    signal_at, calls[:] = int(share * len(calls)), []
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "requested", False)
        assert "saved" in bayesgen(*SUBST.split(), "--out", "cut", status=stopping.STOPPED).stderr
    signal_at = -1
    assert "Resuming EM" in bayesgen(*SUBST.split(), "--out", "cut", "--resume").stderr
    assert results("cut") == results("whole")


def test_a_signal_to_a_worker_fails_no_simulation(bayesgen):
    Path("m.py").write_text(
        "import os\ndef simulate(mu, rng):\n    os.kill(os.getpid(), 15)\n    return rng.normal(mu)\n"
    )
    assert "failed" not in bayesgen(*WHOLE["no budget"].split()).stderr


def test_a_program_that_shares_the_signal_is_not_blamed(bayesgen, monkeypatch):
    Path("m.toml").write_text('[priors]\nmu = "normal(0, 1)"\n[simulator]\nprogram = ["sh", "-c", "kill $$"]\n')
    monkeypatch.setattr(stopping, "requested", True)
    bayesgen(*OWN.split(), status=stopping.STOPPED)


def estimate(bayesgen, command):
    before = set(Path().glob("*.*"))
    found = read_tsv(bayesgen("check", "--estimate", *command.split(), "--threads", 1, "--out", "fit").stdout)
    assert set(Path().glob("*.*")) == before
    return {item: float(value) for item, value in found.select("item", "value").rows()}


@pytest.mark.parametrize("name", [*RUNS, *WHOLE])
def test_an_estimate_writes_nothing_and_counts_the_units(bayesgen, monkeypatch, name):
    monkeypatch.setattr("bayesgen_cli.execution.executors.Estimator.BUDGET_SECONDS", 0)
    units = estimate(bayesgen, (RUNS | WHOLE)[name])["units"]
    assert units == 1 if name in WHOLE else units == 3 if "--chains" in RUNS[name] else units > 50


def test_an_estimate_prices_the_simulations_that_it_skips(bayesgen, monkeypatch):
    simulate, rows = Engine.simulate, []
    monkeypatch.setattr(Engine, "simulate", lambda self, *given: rows.append(len(given[0])) or simulate(self, *given))
    clock = SimpleNamespace(perf_counter=lambda: sum(rows) / 100 + len(rows) / 10)
    for module in ("bayesgen_cli.models.abc.trial", "bayesgen.analysis"):
        monkeypatch.setattr(f"{module}.time", clock)
    found = estimate(bayesgen, f"{OWN} --method rejection --simulations 10000000")
    assert found["estimated_seconds"] == pytest.approx(100_000, rel=0.02) and sum(rows) < 1000


def test_an_estimate_prices_the_sweeps_that_it_skips(bayesgen, monkeypatch):
    sweep, sweeps = Sampler.sweep, []
    monkeypatch.setattr(Sampler, "sweep", lambda self, times=1: sweeps.append(times) or sweep(self, times))
    for module in ("bayesgen_cli.models.substitution.trial", "bayesgen.analysis"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(perf_counter=lambda: sum(sweeps)))
    found = estimate(bayesgen, "subst-em --alignment sim.fa")
    assert sum(sweeps) < 10
    bayesgen("subst-em", "--alignment", "sim.fa")
    assert 0.5 < found["estimated_seconds"] / sum(sweeps) < 2
