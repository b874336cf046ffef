"""The CpG ratio's error, against that of phyloFit's quick dinucleotide fit, on the same simulations."""

import re
from pathlib import Path

import numpy as np

from bayesgen_cli.data.alignment import decode
from bayesgen_cli.io.alignment.write import write_fasta
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment
from benchmarks.harness import markdown_table, run_once
from benchmarks.subst_accuracy import APES, log_ratio
from benchmarks.subst_speed import phylofit, u2s_ratio

MAMMALS = "((human:0.1,(mouse:0.08,rat:0.08):0.25):0.02,cow:0.18);"
CASES = {"Four primates, 10 kb": (APES, 100), "Four mammals, 10 kb": (MAMMALS, 30)}
DESIGN = AlignmentDesign(length=10_000)
COLUMNS = ["Data", "Runs", "Mean: ours, U2S's", "RMSE: ours, U2S's", "Its squared error less ours", "U2S's time"]


def row(name: str, folder: Path) -> list[object]:
    (newick, runs), fasta, tree, found = CASES[name], folder / "sim.fa", folder / "topology.nwk", []
    tree.write_text(re.sub(r":[\d.]+", "", newick))
    for seed in range(2, runs + 2):
        alignment = simulate_alignment(read_tree(newick), DESIGN, seed).alignment
        write_fasta(fasta, zip(alignment.names, map(decode, alignment.codes), strict=True))
        seconds = run_once(phylofit(fasta, tree, "U2S"), folder).seconds
        found.append([np.exp(log_ratio(newick, DESIGN, seed)[0]), u2s_ratio(folder), seconds])
    ratios, times = np.array(found)[:, :2], np.array(found)[:, 2]
    squares = (ratios - DESIGN.cpg_ratio) ** 2
    gaps = squares[:, 1] - squares[:, 0]
    pairs = ("{:.2f}, {:.2f}".format(*values) for values in (ratios.mean(axis=0), np.sqrt(squares.mean(axis=0))))
    return [name, runs, *pairs, f"{gaps.mean():.2f} ± {gaps.std(ddof=1) / runs**0.5:.2f}", f"{np.median(times):.1f} s"]


def run(folder: Path) -> str:
    return markdown_table(COLUMNS, [row(name, folder) for name in CASES])
