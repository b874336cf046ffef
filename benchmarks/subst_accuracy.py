"""Bias and coverage of the CpG ratio, over seeded simulations."""

from pathlib import Path

import numpy as np

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.em import monte_carlo_em
from bayesgen_cli.models.substitution.problem import prepare
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment
from benchmarks.harness import markdown_table

APES = "(((human:0.01,chimp:0.01):0.02,orangutan:0.03):0.02,macaque:0.05);"
CASES = {
    "Four primates, 10 kb": (APES, AlignmentDesign(length=10_000), 500),
    "A pair 4% apart, 20 kb": ("(a:0.02,b:0.02);", AlignmentDesign(), 500),
    "Four primates, a root rich in CpG, 10% `N`": (APES, AlignmentDesign(5000, root="independent", missing=0.1), 100),
    "Four primates, no effect": (APES, AlignmentDesign(5000, cpg_ratio=1), 100),
}


def log_ratio(newick: str, design: AlignmentDesign, seed: int) -> tuple[float, float]:
    """The estimate and its standard error, as a default run gives them from the tree without its lengths."""
    tree, settings = read_tree(newick), SubstitutionSettings()
    alignment = simulate_alignment(tree, design, seed).alignment
    tree.lengths[:] = np.nan
    problem = prepare(alignment, tree, settings)
    sampler = Sampler(problem.layout, problem.model, np.random.default_rng(1))
    found, ratio = monte_carlo_em(sampler, problem.start, settings, Checkpoint()), problem.model.ratios.start
    assert found.converged
    return found.theta[ratio], found.covariance[ratio, ratio] ** 0.5


def row(name: str, design: AlignmentDesign, logs: np.ndarray, errors: np.ndarray) -> list[object]:
    ratios, covered = np.exp(logs), np.abs(logs - np.log(design.cpg_ratio)) < Z_95 * errors
    mean = f"{ratios.mean():.2f} ± {ratios.std() / logs.size**0.5:.2f}"
    spreads = f"{logs.std():.3f}", f"{errors.mean():.3f}"
    return [name, logs.size, f"{design.cpg_ratio:g}", mean, *spreads, f"{covered.mean():.1%}"]


def run(folder: Path) -> str:
    rows = [
        row(name, design, *np.array([log_ratio(newick, design, seed) for seed in range(2, runs + 2)]).T)
        for name, (newick, design, runs) in CASES.items()
    ]
    return markdown_table(["Data", "Runs", "Truth", "Mean estimate", "SD of its log", "Mean SE", "Coverage"], rows)
