"""How often the check of z against LD drops a right z, and how often it finds a wrong one."""

from collections import Counter
from pathlib import Path

import numpy as np

from bayesgen_cli.models.ld.z_check import check_z
from bayesgen_cli.models.simulate.genotypes import simulate_genotypes
from benchmarks.harness import markdown_table

_POPULATION, _VARIANTS, _TRAITS_PER_LOCUS = 10_000, 400, 10
_WRONG_SHARE = 0.01
# The number of causal variants, and the SD of their z.
ARCHITECTURES = {"Null": (0, 0.0), "Polygenic": (40, 1.5), "Three large effects": (3, 20.0)}


def tally(panel_size: int, architecture: str, loci: int) -> Counter[str]:
    """The study's LD is the population's, and the panel is other people."""
    causal, size = ARCHITECTURES[architecture]
    counts: Counter[str] = Counter()
    for seed in range(loci):
        rng = np.random.default_rng(seed)
        genotypes = simulate_genotypes(_POPULATION + panel_size, _VARIANTS, seed=seed).to_array()
        freq = genotypes[:panel_size].mean(axis=0) / 2
        common = np.minimum(freq, 1 - freq) > 0.01
        panel, study = genotypes[:panel_size, common], genotypes[panel_size:, common]
        study = (study - study.mean(axis=0)) / study.std(axis=0) / np.sqrt(_POPULATION)
        r, freq = np.corrcoef(panel.T), freq[common]
        for _ in range(_TRAITS_PER_LOCUS):
            effects = np.zeros(freq.size)
            effects[rng.choice(freq.size, causal, replace=False)] = rng.normal(0, size, causal)
            z = study.T @ (study @ effects + rng.normal(size=_POPULATION))
            wrong = rng.random(z.size) < _WRONG_SHARE
            clean, spoilt = (check_z(scores, r, panel_size, freq).outlier for scores in (z, np.where(wrong, -z, z)))
            for name, among, found in (
                ("right", np.ones(z.size, bool), clean),
                ("causal", effects != 0, clean),
                ("beside", ~wrong, spoilt),
                ("wrong", wrong, spoilt),
                ("wrong and large", wrong & (np.abs(z) > 2), spoilt),
            ):
                counts[name] += int(among.sum())
                counts[f"{name}, dropped"] += int((among & found).sum())
    return counts


def run(folder: Path) -> str:
    columns = {
        "right": "Right z dropped",
        "causal": "Causal dropped",
        "wrong": "Wrong signs found",
        "wrong and large": "Those with abs(z) > 2",
        "beside": "Right z dropped beside them",
    }
    rows = []
    for panel_size in (100, 400, 2000):
        for architecture in ARCHITECTURES:
            counts = tally(panel_size, architecture, loci=20)
            cells = (f"{counts[f'{name}, dropped']:,} of {counts[name]:,}" for name in columns)
            rows.append([f"{panel_size:,}", architecture, *cells])
    return markdown_table(["Panel", "Trait", *columns.values()], rows)
