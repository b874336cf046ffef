"""What a user waits for: start-up, a first run that compiles, and default runs of every model on the mice."""

import json
from pathlib import Path

from bayesgen_cli.models.polygenic.catalogue import MODELS
from benchmarks.fits import fit, simulate
from benchmarks.harness import BAYESGEN, markdown_table, need_data, run_once, side_by_side


def _start_up(folder: Path) -> str:
    wheat = [BAYESGEN, "polygenic", "--geno", need_data("wheat") / "wheat", "--threads", 1, "--out", "fit"]
    small = [BAYESGEN, "polygenic", "--geno", simulate(folder, 500, 1000), "--threads", 1, "--out", "fit"]
    jobs = {
        "`bayesgen --help`": [BAYESGEN, "--help"],
        "`bayesgen polygenic --help`": [BAYESGEN, "polygenic", "--help"],
        "The default model on a simulated 500 x 1,000, until converged": small,
        "The default model on the wheat, 599 x 1,279, until converged": wheat,
    }
    timings = side_by_side(list(jobs.values()), folder, repeats=5)
    rows = [[job, f"{timing.seconds:.2f}"] for job, timing in zip(jobs, timings, strict=True)]
    cold = run_once(["env", f"BAYESGEN_CACHE={folder / 'cold'}", *wheat], folder)
    return markdown_table(["Job", "Seconds"], [*rows, ["The same on first use, compiling", f"{cold.seconds:.1f}"]])


def _every_model(folder: Path) -> str:
    mice, rows = need_data("mice"), []
    ids = [line.split()[1] for line in (mice / "mice.bim").read_text().splitlines()]
    (folder / "classes.tsv").write_text("variant\tclass\n" + "".join(f"{v}\tc{k % 3}\n" for k, v in enumerate(ids)))
    for name, model in MODELS.items():
        # The general variational fit has a benchmark of its own.
        for inference in [name for name in model.inference if name != "variational" or name in model.exact_inference]:
            options = ["--geno", mice / "mice", "--covar", mice / "covar.tsv", "--model", name]
            options += ["--inference", inference, *(["--annot", "classes.tsv"] if model.needs_annotations else [])]
            fit(folder, *options, "--iterations", 20)
            timing, record = fit(folder, *options), json.loads((folder / "fit.json").read_text())
            iterations = f"{record['iterations']:,}" if "iterations" in record else ""
            rows.append([f"`{name}`", inference, iterations, f"{timing.seconds:.1f}", f"{timing.peak_mb:.0f}"])
    return markdown_table(["Model, on the mice", "Inference", "Iterations to converge", "Seconds", "Peak, MB"], rows)


def run(folder: Path) -> str:
    return f"{_start_up(folder)}\n\n{_every_model(folder)}"
