"""Fits to genotypes that are five times the memory allowed, and a projection to UK Biobank's size."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from bayesgen_cli.base.progress import duration
from benchmarks.harness import BAYESGEN, markdown_table, run_once

_SAMPLES, _VARIANTS, _GIGABYTES = 100_000, 400_000, 2
_TARGET_SAMPLES, _TARGET_VARIANTS = 368_000, 690_000
_ITERATIONS, _PLANNED = 20, 1000


def _time_iterations(arguments: list[str]) -> None:
    """Run a command in this process, and print the mean and the total CPU time of its chains' shared iterations."""
    from bayesgen_cli.commands.main import cli
    from bayesgen_cli.models.polygenic.gibbs.chain import PolygenicChain

    seconds, step_together = [], PolygenicChain.step_together

    def timed(*given: Any) -> Any:
        began = time.process_time()
        values = step_together(*given)
        seconds.append(time.process_time() - began)
        return values

    with patch.object(PolygenicChain, "step_together", staticmethod(timed)):
        try:
            cli(arguments)
        finally:
            # The first iteration draws every effect, since none of the variational means is 0.
            print(statistics.mean(seconds[2:]), sum(seconds))


def run(folder: Path) -> str:
    size = "--samples", _SAMPLES, "--variants", _VARIANTS, "--chromosomes", 22, "--causal", 4000
    run_once([BAYESGEN, "simulate", "polygenic", *size, "--threads", 1, "--out", "sim"], folder)
    fit = "polygenic", "--geno", "sim", "--max-memory", _GIGABYTES, "--threads", 1
    variational = run_once([BAYESGEN, *fit, "--inference", "variational", "--out", "variational"], folder)
    timer = "env", f"PYTHONPATH={':'.join([str(Path(__file__).parents[1]), *sys.path])}", sys.executable
    gibbs = run_once([*timer, "-m", __name__, *fit, "--iterations", _ITERATIONS, "--out", "gibbs"], folder, (0, 3))
    iteration, iterations = map(float, gibbs.stdout.split()[-2:])
    rows = [
        ("`--inference variational`", variational.cpu_seconds, variational.peak_mb),
        ("Gibbs: reading, set-up and the variational start", gibbs.cpu_seconds - iterations, gibbs.peak_mb),
        ("Gibbs: one iteration of four chains", iteration, gibbs.peak_mb),
    ]
    factor = _TARGET_SAMPLES * _TARGET_VARIANTS / (_SAMPLES * _VARIANTS)
    # Memory follows the samples and the variants, and not their product, so the faster of the two bounds its growth.
    growth = max(_TARGET_SAMPLES / _SAMPLES, _TARGET_VARIANTS / _VARIANTS)
    table = [
        [name, f"{seconds:,.1f}", f"{peak / 1e3:.2f}", duration(seconds * factor), f"{peak * growth / 1e3:.1f}"]
        for name, seconds, peak in rows
    ]
    whole = duration((rows[1][1] + _PLANNED * iteration) * factor)
    table.append([f"Gibbs: a run of {_PLANNED:,} iterations", "", "", whole, table[-1][-1]])
    return markdown_table(["Run", "CPU seconds", "Peak, GB", "Projected CPU time", "Projected GB, at most"], table)


if __name__ == "__main__":
    _time_iterations(sys.argv[1:])
