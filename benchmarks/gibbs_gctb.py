"""The Gibbs sampler on genotypes against GCTB's, in CPU time."""

from pathlib import Path

import numpy as np

from bayesgen_cli.inference.diagnostics import effective_size
from bayesgen_cli.inference.sampling import Sampling
from benchmarks.fits import fit, simulate, summary_row
from benchmarks.harness import markdown_table, need_program, run_once

_MODELS = {"C": "bayescpi", "R": "bayesr"}
_SHORT, _LONG, _BURN_IN = 20, 500, 100


def run(folder: Path) -> str:
    gctb, prefix = need_program("gctb"), simulate(folder, 5000, 40_000)
    (folder / "gctb.phen").write_text(Path(f"{prefix}.pheno.tsv").read_text().partition("\n")[2])
    rows = []
    for theirs, ours in _MODELS.items():
        peer = gctb, "--bfile", prefix, "--pheno", "gctb.phen", "--bayes", theirs, "--burn-in", 10, "--out", "gctb"
        options = "--geno", prefix, "--model", ours
        fit(folder, *options, "--iterations", _SHORT)  # This may compile.
        seconds = []
        for length in (_SHORT, _LONG):
            burn_in = "--burn-in", min(_BURN_IN, length // 2)
            pair = (
                run_once([*peer, "--chain-length", length], folder),
                fit(folder, *options, "--iterations", length, *burn_in),
            )
            seconds.append(np.array([timing.cpu_seconds for timing in pair]))
        steps = (seconds[1] - seconds[0]) / (_LONG - _SHORT) / [1, Sampling.chains]
        draws = np.genfromtxt(folder / "gctb.mcmcsamples" / "CoreParameters.mcmcsamples.txt", names=True)["hsq"]
        h2 = summary_row(folder, "h2")
        rates = np.array([effective_size(draws[None, _BURN_IN:]), h2["ess"]]) / seconds[1]
        times = *(f"{1e3 * step:.1f}" for step in steps), f"**{steps[0] / steps[1]:.0f}x**"
        mixing = *(f"{rate:.2g}" for rate in rates), f"**{rates[1] / rates[0]:.0f}x**"
        rows.append([f"{theirs}, `{ours}`", *times, *mixing, f"{draws[_BURN_IN:].mean():.3f}, {h2['estimate']:.3f}"])
    header = ["Model", "GCTB, ms", "bayesgen, ms", "Ratio", "GCTB, ESS/s", "bayesgen, ESS/s", "Ratio", "h²"]
    return markdown_table(header, rows)
