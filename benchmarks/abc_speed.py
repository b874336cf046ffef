"""The coalescent against msprime, and a cheap Python simulator against pyABC and ELFI.

pyABC and ELFI are run by the interpreters `pyabc-python` and `elfi-python` on the PATH.
"""

import sys
from pathlib import Path

import polars as pl

from benchmarks.harness import BAYESGEN, markdown_table, need_program, run_once, side_by_side

_MSPRIME = """
import msprime, numpy as np
model = msprime.F84(kappa=3, equilibrium_frequencies=[0.25] * 4) if {finite} else None
rows = []
trees = msprime.sim_ancestry(63, ploidy=1, sequence_length=360, num_replicates={count}, random_seed=1)
for k, tree in enumerate(trees):
    tree = msprime.sim_mutations(tree, rate=7 / 720, model=model, discrete_genome={finite}, random_seed=k + 1)
    haplotypes = len({{row.tobytes() for row in tree.genotype_matrix().T}})
    rows.append((tree.segregating_sites(span_normalise=False), haplotypes, tree.diversity(span_normalise=False)))
print(np.mean(rows, axis=0)[1])
"""
_PYABC = """
import numpy as np, pyabc
rng = np.random.default_rng(1)
abc = pyabc.ABCSMC(
    lambda p: {{"mean": rng.normal(p["mu"], 1, 50).mean()}}, pyabc.Distribution(mu=pyabc.RV("norm", 0, 3)),
    lambda x, y: abs(x["mean"] - y["mean"]), {draws}, sampler=pyabc.sampler.SingleCoreSampler())
abc.new("sqlite://", {{"mean": 1.0}})
history = abc.run(minimum_epsilon=0.05)
draws, weights = history.get_distribution()
print(1 / (weights**2).sum(), weights @ draws["mu"], history.get_all_populations()["epsilon"].iloc[-1])
"""
_ELFI = """
import elfi, numpy as np
def simulate(mu, batch_size=1, random_state=None):
    return random_state.normal(mu[:, None], 1, (batch_size, 50)).mean(axis=1)
mean = elfi.Simulator(simulate, elfi.Prior("norm", 0, 3, name="mu"), observed=np.ones(1), name="mean")
distance = elfi.Distance("euclidean", mean, name="distance")
fit = elfi.{call}
weights = np.ones({draws}) if fit.weights is None else fit.weights
print(weights.sum() ** 2 / (weights**2).sum(), np.average(fit.samples["mu"], weights=weights), 0.05)
"""
_ELFI_CALLS = (
    "Rejection(distance, batch_size=10000, seed=1).sample({draws}, threshold=0.05, bar=False)",
    "SMC(distance, batch_size=10000, seed=1).sample({draws}, thresholds=[0.5, 0.05], bar=False)",
)
_OURS = """
def one(mu, rng):
    return rng.normal(mu, 1, 50).mean()
def many(mu, rng):
    return rng.normal(mu[:, None], 1, (len(mu), 50)).mean(axis=1)
"""
_QUIET = ("--threads", 1, "--quiet")


def _coalescent(folder: Path, finite: bool) -> list[object]:
    ours, theirs = 1_000_000, 10_000
    mutation = ("f84", "--kappa", 2) if finite else ("infinite",)
    command = [
        BAYESGEN,
        "simulate",
        "coalescent",
        "--samples",
        63,
        "--length",
        360,
        "--theta",
        7,
        "--mutation",
        *mutation,
    ]
    timing = side_by_side([[*command, "--loci", ours, "--summaries-only", "--out", "sim", *_QUIET]], folder, 1)[0]
    peer = run_once([sys.executable, "-c", _MSPRIME.format(finite=finite, count=theirs)], folder)
    assert (
        abs(pl.read_csv(folder / "sim.observed.tsv", separator="\t")["haplotypes"].mean() - float(peer.stdout)) < 0.15
    )
    return _row(f"Simulations, 63 samples, {mutation[0]}", "msprime", ours / timing.seconds, theirs / peer.seconds)


def _row(task: str, peer: str, ours: float, theirs: float) -> list[object]:
    return [task, peer, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"]


def _fit(folder: Path, peer: str, draws: int) -> list[object]:
    scripts = [_PYABC] if peer == "pyABC" else [_ELFI.replace("{call}", call) for call in _ELFI_CALLS]
    rates = []
    for script in scripts:
        timing = run_once([need_program(f"{peer.lower()}-python"), "-c", script.format(draws=draws)], folder)
        ess, mean, tolerance = map(float, timing.stdout.split()[-3:])
        rates.append(ess / timing.seconds)
    simulator = 'python = "mean.py:one"' if peer == "pyABC" else 'python = "mean.py:many"\nvectorised = true'
    (folder / "mean.toml").write_text(f'[priors]\nmu = "normal(0, 3)"\n[simulator]\n{simulator}\n')
    command = [BAYESGEN, "abc", "--model", "mean.toml", "--observed", "mean.tsv", "--tolerance", tolerance]
    ours = side_by_side([[*command, "--draws", draws, *_QUIET]], folder)[0]
    cells = ours.stdout.splitlines()[1].split("\t")
    assert abs(float(cells[1]) - mean) < 0.04
    return _row(f"Effective draws, {draws:,} particles", peer, float(cells[-1]) / ours.seconds, max(rates))


def _memory(folder: Path) -> str:
    (folder / "sites.tsv").write_text("samples\tsegregating_sites\tdiversity\n63\t26\t5.2852\n")
    command = [BAYESGEN, "abc", "--observed", "sites.tsv", "--method", "rejection", *_QUIET, "--simulations"]
    few, many = (run_once([*command, count], folder).peak_mb for count in (100_000, 10_000_000))
    return f"Rejection peaks at {few:.0f} MB with 100,000 simulations, and at {many:.0f} MB with 10 million."


def run(folder: Path) -> str:
    (folder / "mean.py").write_text(_OURS)
    (folder / "mean.tsv").write_text("summary\tvalue\nmean\t1\n")
    rows = [_fit(folder, *case) for case in (("pyABC", 1000), ("pyABC", 4000), ("ELFI", 1000), ("ELFI", 10_000))]
    rows += [_coalescent(folder, finite) for finite in (False, True)]
    table = markdown_table(["A second, whole process", "Peer", "bayesgen", "The peer", "Ratio"], rows)
    return f"{table}\n\n{_memory(folder)}"
