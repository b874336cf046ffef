import math
import socket
import subprocess

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.execution.stages import run_whole
from bayesgen_cli.inference import chains
from bayesgen_cli.inference.chains import Chain, plan_chains
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling

run_chains = run_whole(plan_chains)


class Walk(Chain):
    """An autoregression whose stationary law is N(0, 1)."""

    STATE = ("rng", "x", "total", "kept")
    parameters = monitored = ("x",)

    def __init__(self, rng, memory=0.8, start=0.0, steps=None):
        self.rng, self.memory, self.x, self.steps = rng, memory, start, steps
        self.forget()

    def step(self, keep):
        if self.steps is not None and next(self.steps, None) is None:
            raise KeyboardInterrupt
        self.x = self.memory * self.x + math.sqrt(1 - self.memory**2) * self.rng.normal()
        self.total, self.kept = self.total + keep * self.x, self.kept + keep
        return [self.x]

    def forget(self):
        self.total, self.kept = 0.0, 0


def test_a_run_goes_on_until_its_diagnostics_pass():
    quick, slow = (run_chains(lambda rng, memory=memory: Walk(rng, memory), Sampling()) for memory in (0, 0.95))
    assert quick.iterations < slow.iterations < 20_000
    _, _, sd, lower, _, rhat, ess = slow.summary.row(0)
    assert rhat <= 1.01 and ess >= 400 and not slow.failures and not slow.warnings
    assert (sd, lower) == pytest.approx((1, -1.96), abs=0.25)


def test_a_slow_start_joins_the_burn_in_and_leaves_the_averages():
    posterior = run_chains(lambda rng: Walk(rng, 0.97, start=1e12), Sampling())
    assert posterior.burn_in > 900 and not posterior.failures
    mean = sum(chain.total for chain in posterior.chains) / sum(chain.kept for chain in posterior.chains)
    assert mean == pytest.approx(posterior.draws["x"].mean()) == pytest.approx(0, abs=0.2)


def test_a_set_length_is_kept_even_if_it_fails():
    posterior = run_chains(lambda rng: Walk(rng, 0.99), Sampling(chains=3, iterations=120, burn_in=20))
    assert posterior.draws["x"].shape == (3, 100)
    assert "--iterations" in posterior.failures[0]


def test_the_cap_and_divergence_are_failures():
    capped = run_chains(lambda rng: Walk(rng, 0.9999), Sampling(max_iterations=2000))
    assert capped.iterations == 2000 and "--max-iterations" in capped.failures[0]
    assert "diverged" in run_chains(lambda rng: Walk(rng, start=math.inf), Sampling()).failures[0]


@pytest.mark.parametrize("wrong", [{"chains": 0}, {"iterations": 100, "burn_in": 100}, {"iterations": 10**9}])
def test_impossible_lengths_are_refused(wrong):
    with pytest.raises(SettingError):
        Sampling(**wrong)


def resumable(path, resume, identity="a"):
    checkpoint = Checkpoint(path, resume, seconds=0)
    checkpoint.begin(lambda: {"data": identity})
    return checkpoint


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(chains, "_SECONDS_PER_TURN", 1e-4)
    path, steps = tmp_path / "run.checkpoint.h5", iter(range(4500))
    with pytest.raises(KeyboardInterrupt):
        run_chains(lambda rng: Walk(rng, 0.95, steps=steps), Sampling(), checkpoint=resumable(path, False))
    monkeypatch.undo()
    return path


def test_a_resumed_run_is_the_uninterrupted_one(interrupted):
    whole = run_chains(lambda rng: Walk(rng, 0.95), Sampling())
    steps = iter(range(4 * whole.iterations - 3000))  # Too few to start again
    resumed = run_chains(lambda rng: Walk(rng, 0.95, steps=steps), Sampling(), 3, resumable(interrupted, True))
    np.testing.assert_array_equal(resumed.draws["x"], whole.draws["x"])
    assert [chain.total for chain in resumed.chains] == [chain.total for chain in whole.chains]


def test_a_checkpoint_is_neither_overwritten_nor_misapplied(interrupted):
    with pytest.raises(InputError, match="--resume"):
        resumable(interrupted, False)
    with pytest.raises(InputError, match="in its data"):
        resumable(interrupted, True, identity="b")


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-9] + b"damaged!!", lambda _: b""])
def test_a_damaged_checkpoint_is_named(interrupted, damage):
    interrupted.write_bytes(damage(interrupted.read_bytes()))
    with pytest.raises(InputError, match=r"run\.checkpoint\.h5.*damaged"):
        resumable(interrupted, True)


def test_a_finished_run_removes_what_a_killed_one_left_half_written(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    (tmp_path / f".fit.checkpoint.h5.{socket.gethostname()}.{ended.pid}.partial").touch()
    Checkpoint(tmp_path / "fit.checkpoint.h5").discard()
    assert not list(tmp_path.iterdir())
