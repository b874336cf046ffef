"""How well `histone-net` recovers simulated networks."""

from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.marks import Marks
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.simulate import NetworkDesign, simulate_marks
from benchmarks.harness import markdown_table

_CASES = (
    ("counts", NetworkDesign(39, 50_000), 1),
    ("counts", NetworkDesign(20, 2000, strength=0.5), 5),
    ("binary", NetworkDesign(39, 50_000, strength=0.1), 4),
    ("binary", NetworkDesign(64, 20_000), 1),
)


def _edges(kind: str, design: NetworkDesign, seed: int) -> pl.DataFrame:
    tables = simulate_marks(design, seed).tables
    marks = Marks("simulated", tuple(tables[kind].columns), tables[kind].to_numpy().T, kind == "binary")
    result = histone_net(marks, sampling=Sampling(chains=1, iterations=400, burn_in=100))
    if not result.record["expansion_error"] <= 1:
        raise RuntimeError(f"{design}, seed {seed}: {result.failures}")
    return result.tables["edges"].join(tables["truth"].rename({"beta": "truth"}), on=["mark1", "mark2"])


def run(folder: Path) -> str:
    rows = []
    for kind, design, runs in _CASES:
        edges = pl.concat(_edges(kind, design, seed) for seed in range(1, runs + 1))
        real, chosen = edges.filter("edge"), edges.filter("selected")
        signs = np.sign(
            real["probability"].to_numpy()[:, None] - edges.filter(~pl.col("edge"))["probability"].to_numpy()
        )
        shares = (real["selected"], real.select(pl.col("truth").is_between("lower", "upper")).to_series())
        false = f"{(~chosen['edge']).sum()} of {chosen.height}"
        label = f"{kind}, {design.marks} x {design.sites:,}"
        rows.append(
            [label, design.strength, runs, f"{(signs.mean() + 1) / 2:.3f}", false, *(f"{s.mean():.2f}" for s in shares)]
        )
    header = ["Marks x sites", "Strength", "Runs", "AUC", "False among selected", "Power", "95% coverage of edges"]
    return markdown_table(header, rows)
