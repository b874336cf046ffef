"""False positives and power at the 5% level, on simulated mixtures whose proportions go with the trait."""

from pathlib import Path

import polars as pl

from bayesgen_cli.models.ewas.api import refree_ewas
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_cli.models.simulate.methylation import Mixtures, as_inputs, simulate_methylation
from benchmarks.harness import markdown_table

_SEEDS = 5
_STUDIES = {
    "4 cell types": Mixtures(),
    "Three times the confounding": Mixtures(confounding=3, effect=0.25),
    "7 cell types, most probes differ": Mixtures(cell_types=7, cell_probes=0.7),
    "50 samples": Mixtures(samples=50, effect=0.25),
    "15% of probes have an effect": Mixtures(causal=0.15),
    "2% of values missing": Mixtures(missing_rate=0.02, samples=100, effect=0.17),
    "Only 150 probes differ by cell type": Mixtures(cell_probes=0.03),
    "Only 50 do": Mixtures(cell_probes=0.01),
}


def _one(mixtures: Mixtures, seed: int) -> pl.DataFrame:
    tables = simulate_methylation(mixtures, seed).tables
    data, trait, panel = as_inputs(tables)
    found = refree_ewas(data, trait, panel=panel).tables["assoc"]
    published = refree_ewas(data, trait, EwasSettings("published", bootstraps=100)).tables["assoc"]["p"]
    return tables["true_effects"].hstack([published.alias("p_published"), *found["p", "p_reference", "p_unadjusted"]])


def run(folder: Path) -> str:
    rows = []
    for label, mixtures in _STUDIES.items():
        found = pl.concat(_one(mixtures, seed) for seed in range(_SEEDS))
        groups = found.filter(~pl.col("causal")), found.filter(~pl.col("causal"), "cell_probe"), found.filter("causal")
        columns = ("p", "p_published", "p_reference", "p_unadjusted")
        rows.append(
            [label, *(" / ".join(f"{100 * (group[p] < 0.05).mean():.1f}" for group in groups) for p in columns)]
        )
    return markdown_table(["Study", "`robust`", "`published`", "`reference`", "Unadjusted"], rows)
