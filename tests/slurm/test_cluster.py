import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands.test_shards import FIT, RUNS, folder, inputs, results  # noqa: F401
from tests.slurm.conftest import call, wait_until
from tests.support import overridden, status_of
from tests.test_docs import ROOT

SUBMIT = ("submit", "--config", ROOT / "configs" / "slurm.toml", "--minutes", 10, "--memory-mb", 1000, "--shards")
LONG = [*FIT.split(), "--chains", 2, "--iterations", 150_000, "--checkpoint-seconds", 1000]


def wait_for_all():
    wait_until(lambda: not call("squeue", "--noheader"))


def logs():
    return "".join(path.read_text() for path in sorted(Path().glob("*.log")))


def same_results(first, second):
    whole, cut = (
        {end: data for end, data in results(own).items() if not end.endswith((".log", ".sbatch"))}
        for own in (first, second)
    )
    return whole and whole == cut


def start_long_run(bayesgen):
    """Gives the name of its first task, once that is sampling."""
    array = re.search(r"Job (\d+) runs", bayesgen(*SUBMIT, 2, "--", *LONG, "--out", "cut").stderr)[1]
    wait_until(lambda: "Shard 1 of 2 has" in logs())
    return f"{array}_1"


@pytest.mark.parametrize("name", RUNS)
def test_each_kind_of_job_gives_the_local_result(bayesgen, name):
    command = shlex.split(RUNS[name])
    bayesgen(*SUBMIT, 2, "--", *command, "--out", "cut")
    bayesgen(*command, "--out", "whole", status=status_of(command))
    wait_for_all()
    assert same_results("whole", "cut"), logs()


def test_requests_come_from_check_and_odd_names_stay_text(bayesgen):
    name, command = "a b 'c' \"d\" $(touch made) `touch made` %j\n#SBATCH --hold", shlex.split(RUNS["folds"])
    Path(f"{name}.in").write_text(Path("in/sim.pheno.tsv").read_text())
    bayesgen("submit", "--shards", 3, "--", *overridden(command, "--pheno", f"{name}.in"), "--out", name)
    bayesgen(*command, "--out", "whole", status=3)
    wait_for_all()
    assert Path(f"{name}.cv.tsv").read_text() == Path("whole.cv.tsv").read_text() and not Path("made").exists()


def test_a_failed_shard_cancels_the_merge_and_runs_again_from_within_an_array(bayesgen, monkeypatch):
    command = [*RUNS["score"].split(), "--out", "cut"]
    bayesgen(*SUBMIT, 2, "--setup", "[[ $SLURM_ARRAY_TASK_ID == 2 ]] && exit 1", "--", *command)
    wait_for_all()
    assert not Path("cut.json").exists()
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    assert "runs 1 of 2 shards" in bayesgen(*SUBMIT, 2, "--", *command).stderr
    wait_for_all()
    assert Path("cut.scores.tsv").read_text() == bayesgen(*command[:-2]).stdout


def test_a_warned_job_saves_itself_and_requeues(bayesgen):
    task = start_long_run(bayesgen)
    assert "still at work" in bayesgen(*SUBMIT, 2, "--", *LONG, "--out", "cut", status=1).stderr
    call("scancel", "--batch", "--signal=USR1", task)
    wait_until(lambda: call("squeue", "--noheader", "--format=%T", f"--jobs={task}") == "PENDING")
    # SLURM would wait two minutes. Cut that short, but not to the second in which it ended the first try.
    call("scontrol", "update", f"JobId={task}", "StartTime=now+5")
    bayesgen(*LONG, "--out", "whole")
    wait_for_all()
    assert "Stopped by a signal" in logs() and "Resuming" in logs() and same_results("whole", "cut")


def test_a_cancelled_job_stays_cancelled_and_only_it_runs_again(bayesgen):
    call("scancel", start_long_run(bayesgen))
    wait_for_all()
    assert Path("cut.shard-2-of-2").exists() and not Path("cut.shard-1-of-2").exists()
    assert "runs 1 of 2 shards" in bayesgen(*SUBMIT[:-1], "--", *LONG, "--out", "cut").stderr
    wait_for_all()
    assert "Resuming" in logs() and Path("cut.effects.tsv").exists()
    assert "nothing to submit" in bayesgen(*SUBMIT, 2, "--", *LONG, "--out", "cut").stderr


def test_the_workflow_gives_the_same_scores_on_slurm(bayesgen, monkeypatch):
    bayesgen("simulate", "polygenic", "--samples", 1000, "--variants", 10_000, "--causal", 30, "--out", "sim")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    workflow = ROOT / "configs" / "workflow"
    # This cluster has two CPUs, and keeps no accounts.
    cluster = f"--profile {workflow}/slurm --max-threads 2 --slurm-status-command squeue --slurm-no-account"
    cluster += " --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
    for out, options in (("here", "--cores 2"), ("there", cluster)):
        subprocess.run(
            ["snakemake", "-s", workflow / "Snakefile", *options.split(), "--config", f"out={out}"], check=True
        )
    assert len(list(Path("there").glob("*.html"))) == 5
    assert Path("here/score.scores.tsv").read_text() == Path("there/score.scores.tsv").read_text()
