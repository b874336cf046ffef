import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bayesgen_cli.models.profile.problem import ProfileProblem
from tests.support import interrupt_after

FIT = ["profile", "--data", "s.data.tsv", "--outcome", "outcome", "--ignore", "age", "--chains", "1"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_the_work_first(bayesgen, tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "profiles", "--subjects", 50, "--out", "s")
    command = [sys.executable, "-m", "bayesgen_cli", *FIT, "--iterations", "5000000", "--out", "cut", "--resume"]
    with subprocess.Popen([*command, "--checkpoint-seconds", "0"], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not Path("cut.checkpoint.h5").exists():
            time.sleep(0.02)
        first.kill()
    before = Path("cut.checkpoint.h5").stat().st_size
    with subprocess.Popen([*command, "--checkpoint-seconds", "9999"], stderr=subprocess.PIPE, text=True) as second:
        next(line for line in second.stderr if "Resuming" in line)
        second.send_signal(number)
        last = second.stderr.read().splitlines()[-1]
    assert second.returncode == 143 and Path("cut.checkpoint.h5").stat().st_size > before
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d Warning: Stopped by a signal", last)


def test_a_signal_in_work_that_cannot_be_saved_is_logged(tmp_path):
    os.mkfifo(pipe := tmp_path / "visits")
    command = [sys.executable, "-m", "bayesgen_cli", "growth", "shift", "--data", pipe, "--out", tmp_path / "cut"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        with pipe.open("w"):
            run.terminate()
        assert "Stopped by a signal" in run.stderr.read()
    assert run.returncode == 143 and list(tmp_path.iterdir()) == [pipe]


def test_a_resume_allows_for_another_cpus_rounding_and_not_for_other_files(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "profiles", "--subjects", 50, "--out", "s")
    command = [*FIT, "--iterations", 30, "--checkpoint-seconds", 0, "--out", "cut", "--resume"]
    with interrupt_after(5):
        bayesgen(*command, status=130)
    data, make = Path("s.data.tsv").read_text(), ProfileProblem.__init__

    def rounded_otherwise(self, *arguments):
        make(self, *arguments)
        self.base = np.nextafter(self.base, np.float32(9))

    monkeypatch.setattr(ProfileProblem, "__init__", rounded_otherwise)
    Path("s.data.tsv").write_text(data.rstrip().rpartition("\n")[0])
    assert "in its data" in bayesgen(*command, status=1).stderr
    Path("s.data.tsv").write_text(data)
    assert "from iteration 5" in bayesgen(*command, status=3).stderr
