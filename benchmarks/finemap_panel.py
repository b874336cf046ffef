"""SuSiE's false sets when a large study is fine-mapped with a small external panel."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.study import study_of_sumstats
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.verify.cases.finemap.loci import matrix, sumstats
from benchmarks.finemap_loci import SOURCES, common_counts, tally, window
from benchmarks.harness import markdown_table, need_data

_LOCI, _VARIANTS, _STUDY, _PANEL, _Z_SD = 240, 500, 450_000, 378, 15.0
DEFAULT, AS_EXACT, OWN = "The panel's (default)", "The panel's, with `--in-sample`", "In-sample"


def measure(sources: list[np.ndarray], loci: int, variants: int) -> dict[str, Counter[str]]:
    """The real people stand for the population, and the panel is drawn from them with replacement."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(loci):
        rng = np.random.default_rng(seed)
        people = window(rng, sources[seed % len(sources)], variants)
        panel = people[rng.integers(len(people), size=_PANEL)]
        people, panel = people[:, panel.std(axis=0) > 0], panel[:, panel.std(axis=0) > 0]
        sd = people.std(axis=0)
        x = (people - people.mean(axis=0)) / sd / np.sqrt(len(people))
        causal = rng.choice(sd.size, rng.integers(1, 4), replace=False)
        z = (x[:, causal] @ rng.normal(0, _Z_SD, causal.size) + rng.normal(size=len(x))) @ x
        stats = sumstats(z / np.sqrt(1 - z**2 / _STUDY), 1 / sd / np.sqrt(_STUDY), _STUDY)
        for name, counts, in_sample in ((DEFAULT, panel, False), (AS_EXACT, panel, True), (OWN, people, True)):
            study = study_of_sumstats(stats, matrix(counts), in_sample)
            totals[name].update(tally(finemap(study, Susie(), settings=FinemapSettings(max_outliers=1)), causal))
    return totals


def run(folder: Path) -> str:
    paths = [need_data(Path(name).parent.name) / Path(name).name for name in SOURCES.values()]
    rows = [
        [
            name,
            counts["sets"],
            f"{counts['true'] / counts['sets']:.1%}",
            counts["false_single"],
            f"{counts['found'] / counts['causal']:.0%}",
            f"{counts['causal_dropped']} of {counts['causal']}",
            counts["failed"],
        ]
        for name, counts in measure(list(map(common_counts, paths)), _LOCI, _VARIANTS).items()
    ]
    header = ["LD", "Sets", "Coverage", "False one-variant sets", "Causal variants in a set", "Causal variants dropped"]
    return markdown_table([*header, "Failed loci"], rows)
