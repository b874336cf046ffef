"""Bias and coverage of `ldsc mediated`."""

from pathlib import Path

import numpy as np

from bayesgen_cli.models.ldsc.mediated import mediated
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.mediation import SimulatedGenes
from bayesgen_kernels.arrays import Floats
from benchmarks.accuracy import ACCURACY_HEADER, accuracy_cells
from benchmarks.harness import markdown_table

_TRAITS_PER_STUDY = 50
_CASES = (
    ("eQTL statistics", 30_000, 0.1),
    ("eQTL statistics", 500, 0.0),
    ("eQTL statistics", 500, 0.1),
    ("eQTL statistics", 150, 0.1),
    ("Expression", 500, 0.1),
)


def simulate(
    genome: TiledGenome, source: str, n: int, through: float, runs: int, traits_per_study: int = _TRAITS_PER_STUDY
) -> Floats:
    """Each run's mediated h2 with its bounds. Several traits share each expression study."""
    found = []
    for run_number, rng in enumerate(np.random.default_rng(2).spawn(runs)):
        if run_number % traits_per_study == 0:
            scores = (genes := SimulatedGenes(genome, rng)).scores(source, n, rng)
        summary = mediated(genome.scored(genes.trait(through, rng)), scores).tables["summary"]
        found.append(summary.select("estimate", "lower", "upper").row(0))
    return np.array(found)


def run(folder: Path) -> str:
    genome = TiledGenome(20_000, 10, n=15_000)
    rows = [
        [
            f"{source}, {n:,} samples",
            *accuracy_cells(np.array(through), simulate(genome, source, n, through, 500), 4, _TRAITS_PER_STUDY),
        ]
        for source, n, through in _CASES
    ]
    return markdown_table(["Scores from", *ACCURACY_HEADER], rows)
