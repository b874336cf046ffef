"""With stand-ins for SLURM's commands. tests/slurm has the real ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bayesgen_cli.io.slurm.queue import as_ranges
from bayesgen_cli.io.slurm.script import Request, batch_script
from tests.support import overridden
from tests.test_docs import ROOT

SIZED = ("submit", "--minutes", 5, "--memory-mb", 900)
SCORE = ("--", "score", "--geno", "sim", "--weights", "sim.true_effects.tsv", "--out", "fit")
BRIEF = ("--", "polygenic", "--geno", "sim", "--pheno", "sim.pheno.tsv", "--iterations", 20, "--out", "fit")


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "polygenic", "--samples", 100, "--variants", 200, "--out", "sim")
    for name, body in (("sbatch", 'echo "$@" >> calls; wc -l < calls'), ("squeue", "")):
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def test_ranges():
    assert as_ranges([1, 2, 3, 5, 7, 8]) == "1-3,5,7-8"


def test_the_script_keeps_odd_names_as_text(bayesgen):
    name = "a b 'c' \"d\" $(touch made) `touch made` {0}\n#SBATCH --hold"
    Path(name).write_text(Path("sim.true_effects.tsv").read_text())
    profile = "--config", ROOT / "configs" / "slurm.toml", "--account", "lab", "--setup", "touch ready"
    text = bayesgen(*SIZED, *profile, "--dry-run", *overridden(SCORE, "--weights", name, "--out", f"{name}2")).stdout
    directives = text.partition("\n\n")[0]
    assert all(
        f"#SBATCH --{own}\n" in f"{directives}\n" for own in ("time=5", "mem=900M", "partition=batch", "account=lab")
    )
    assert "hold" not in directives and not Path("calls").exists()
    for task in ("1", ""):
        subprocess.run(["bash", "-c", text], env=os.environ | {"SLURM_ARRAY_TASK_ID": task}, cwd="/", check=True)
    assert Path(f"{name}2.scores.tsv").read_text() == bayesgen(*SCORE[1:-2]).stdout
    assert Path("ready").exists() and not Path("made").exists()


def test_only_what_is_unfinished_is_submitted(bayesgen):
    def submitted(*options):
        Path("calls").write_text("")
        bayesgen(*SIZED, *options, *SCORE)
        return Path("calls").read_text()

    first = submitted("--shards", 3)
    assert "--array=1-3" in first and "--dependency=afterok:1" in first
    bayesgen(*SCORE[1:], "--shard", "2/3")
    bayesgen(*SCORE[1:], "--shard", "3/3", "--min-matched", 0.1)
    assert "--array=1,3 " in submitted()
    assert "had 3 shards" in bayesgen(*SIZED, "--shards", 2, *SCORE, status=1).stderr
    for number in (1, 3):
        bayesgen(*SCORE[1:], "--shard", f"{number}/3")
    assert len(submitted().splitlines()) == 1
    bayesgen("merge", "fit")
    assert submitted() == ""
    Path("sim.true_effects.tsv").write_text(Path("sim.true_effects.tsv").read_text() + "\n")
    assert "--array=1-3" in submitted()


def test_results_that_are_gone_or_of_another_run_are_merged_again(bayesgen):
    bayesgen(*SCORE[1:], "--shard", "1/1")
    bayesgen(*SCORE[1:], "--min-matched", 0.1)
    assert "writes the results" in bayesgen(*SIZED, *SCORE).stderr
    bayesgen("merge", "fit")
    assert "nothing to submit" in bayesgen(*SIZED, *SCORE).stderr
    Path("fit.scores.tsv").unlink()
    assert "writes the results" in bayesgen(*SIZED, *SCORE).stderr


def test_a_file_that_newly_matches_a_wildcard_is_a_changed_input(bayesgen):
    for end in ("bed", "bim", "fam"):
        Path(f"part1.{end}").symlink_to(f"sim.{end}")
    command = (*SCORE[:3], "part*.bed", *SCORE[4:])
    bayesgen(*command[1:], "--shard", "1/1")
    bayesgen("merge", "fit")
    assert "nothing to submit" in bayesgen(*SIZED, *command).stderr
    Path("part2.bed").touch()
    assert "runs 1 of 1" in bayesgen(*SIZED, *command).stderr


def test_a_scan_is_prepared_by_one_job_that_its_shards_wait_for(bayesgen):
    scan = ("--", "gwas", "--geno", "sim", "--pheno", "sim.pheno.tsv", "--out", "scan")
    bayesgen(*SIZED, "--shards", 2, *scan)
    first, array, merge = Path("calls").read_text().splitlines()
    assert first.endswith(".sbatch prepare") and "--array=1-2" in array
    assert "afterok:1 " in array and "afterok:2 " in merge
    subprocess.run(["bash", "scan.sbatch", "prepare"], check=True)
    assert list(Path("scan.shard-prepared").iterdir())


def test_a_finished_run_that_failed_says_so(bayesgen):
    bayesgen(*BRIEF[1:], "--shard", "1/1")
    bayesgen("merge", "fit", status=3)
    assert "Raise --iterations" in bayesgen(*SIZED, *BRIEF, status=3).stderr and not Path("calls").exists()


def test_another_run_s_unfinished_work_is_refused_before_it_is_queued(bayesgen):
    bayesgen(*SCORE[1:], "--shard", "1/1")
    Path("fit.shard-1-of-1.unfinished").mkdir()
    for name in ("header.h5", "units-000000000.h5"):
        shutil.copy("fit.shard-1-of-1", f"fit.shard-1-of-1.unfinished/{name}")
    Path("fit.shard-1-of-1").unlink()
    assert "delete fit.shard-*" in bayesgen(*SIZED, *SCORE, "--min-matched", 0.1, status=1).stderr
    assert not Path("calls").exists() and "runs 1 of 1" in bayesgen(*SIZED, *SCORE).stderr


def test_the_submitter_s_own_array_and_queue_defaults_are_not_passed_on(bayesgen, monkeypatch):
    for name in ("SLURM_ARRAY_TASK_ID", "SQUEUE_STATES"):
        monkeypatch.setenv(name, "7")
    Path("squeue").write_text("#!/bin/sh\necho $SQUEUE_STATES\n")
    Path("sbatch").write_text('#!/bin/sh\necho "1$SLURM_ARRAY_TASK_ID"\n')
    assert bayesgen(*SIZED, *SCORE).stdout == "1\n"


def test_a_refused_merge_names_the_array_that_is_running(bayesgen):
    Path("sbatch").write_text('#!/bin/sh\ncase "$*" in *afterok*) echo Too many jobs >&2; exit 1;; esac\necho 41\n')
    assert "job 41 runs the shards" in bayesgen(*SIZED, *SCORE, status=1).stderr


def test_a_warned_job_requeues_however_quickly_it_stops():
    Path("squeue").write_text("#!/bin/sh\necho RUNNING\n")
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> calls; exit 1\n')
    Path("scontrol").chmod(0o755)
    program = ["sh", "-c", "kill -USR1 $PPID; exit 143"]
    text = batch_script("job", Request(minutes=5), ".", program, [], "fit", None)
    for _ in range(20):
        assert subprocess.run(["bash", "-c", text], env=os.environ | {"SLURM_JOB_ID": "9"}).returncode == 143
    assert Path("calls").read_text() == "requeue 9\n" * 20


def test_a_command_with_no_estimate_asks_for_requests(bayesgen):
    assert "Give --minutes" in bayesgen("submit", "--", "import", "sim", "--out", "x.h5", status=2).stderr


def test_requests_follow_the_estimate(bayesgen):
    fit = "--", "polygenic", "--geno", "sim", "--pheno", "sim.pheno.tsv", "--out", "fit"
    text = bayesgen("submit", "--dry-run", "--shards", 2, *fit).stdout
    assert 700 < int(text.partition("--mem=")[2].partition("M")[0]) < 2000 and '"$SLURM_ARRAY_TASK_ID/2"' in text


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (SCORE[:-2], 2, "--out"),
        (overridden(SCORE, "--weights", "-"), 2, "pipes"),
        ((*SCORE, "--shard", "1/2"), 2, "--shards"),
        ((*SCORE, "--no-such"), 2, "--no-such"),
        (("--", "ldsc"), 2, "none of the commands"),
        (("--partition", "a\n#SBATCH --hold", *SCORE), 2, "batch script"),
        (("--shards", 2, "--", "import", "sim", "--out", "x.h5"), 2, "one job"),
    ],
)
def test_bad_usage(bayesgen, options, status, message):
    assert message in bayesgen(*SIZED, *options, status=status).stderr and not Path("calls").exists()


def test_a_job_does_not_inherit_the_memory_of_the_job_that_submits_it(bayesgen, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    Path("sbatch").write_text("#!/bin/sh\nenv >> variables; echo 1\n")
    bayesgen(*SIZED, *SCORE)
    assert "PATH=" in Path("variables").read_text() and "SLURM_MEM" not in Path("variables").read_text()


def test_too_many_shards_for_the_cluster_names_its_limit(bayesgen):
    refusal = "sbatch: error: Batch job submission failed: Invalid job array specification"
    Path("sbatch").write_text(f"#!/bin/sh\necho {refusal} >&2; exit 1\n")
    assert "fewer --shards than the MaxArraySize" in bayesgen(*SIZED, "--shards", 2000, *SCORE, status=1).stderr


def test_the_users_own_script_is_not_replaced(bayesgen):
    Path("fit.sbatch").write_text("#!/bin/bash\n#SBATCH --job-name=mine\n")
    assert "fit.sbatch: this run would overwrite" in bayesgen(*SIZED, *SCORE, status=1).stderr
