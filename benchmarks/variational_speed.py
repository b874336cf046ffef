"""The variational fit against Gibbs sampling and LDAK's elastic net, and iterative against exact REML."""

from pathlib import Path

import polars as pl

from benchmarks.fits import fit, summary_row
from benchmarks.harness import BAYESGEN, Timing, markdown_table, need_program, run_once

_VARIATIONAL = {"Variational": ("--inference", "variational")}
_GIBBS = {"Gibbs": ("--inference", "gibbs")}
_ITERATIVE = {"Iterative REML": ("--model", "blup", "--solver", "iterative")}
_EXACT = {"Exact REML": ("--model", "blup", "--solver", "exact")}
_CASES = (
    (5_000, 40_000, 300, True, _GIBBS | _VARIATIONAL),
    (5_000, 40_000, 20_000, True, _GIBBS | _VARIATIONAL | _EXACT | _ITERATIVE),
    (45_000, 100_000, 1_000, False, _VARIATIONAL | _ITERATIVE),
)
"""Each has the numbers of phenotyped samples, variants and causal variants, whether LDAK is run, and our own fits."""
_HELD_OUT = 2000


def _accuracy(folder: Path, predictions: pl.DataFrame) -> float:
    """Correlate the column `found` with the true genetic values of the samples that have no phenotype."""
    traits = pl.read_csv(folder / "sim.pheno.tsv", separator="\t", null_values="NA")
    truth = pl.read_csv(folder / "sim.true_values.tsv", separator="\t").filter(traits["trait"].is_null())
    return truth.join(predictions, on="iid").select(pl.corr("genetic_value", "found")).item()


def _ldak(folder: Path) -> tuple[Timing, pl.DataFrame]:
    """Fit LDAK's elastic net, and score every sample, which is not timed."""
    common = "--bfile", "sim", "--max-threads", 1
    timing = run_once(["ldak", "--elastic", "peer", *common, "--pheno", "sim.pheno.tsv", "--LOCO", "NO"], folder)
    run_once(["ldak", "--calc-scores", "peer", *common, "--scorefile", "peer.effects", "--power", 0], folder)
    return timing, pl.read_csv(folder / "peer.profile", separator="\t").select(iid="ID2", found="Profile_1")


def run(folder: Path) -> str:
    need_program("ldak")
    rows = []
    for n, m, causal, with_ldak, fits in _CASES:
        size = "--samples", n + _HELD_OUT, "--unphenotyped", _HELD_OUT / (n + _HELD_OUT), "--variants", m
        trait = "--causal", causal, "--covariate-variance", 0, "--chromosomes", 10
        run_once([BAYESGEN, "simulate", "polygenic", *size, *trait, "--out", "sim"], folder)
        outcomes = {"`ldak --elastic`": (*_ldak(folder), "")} if with_ldak else {}
        for name, options in fits.items():
            timing = fit(folder, "--geno", "sim", "--pheno", "sim.pheno.tsv", *options)
            table, h2 = pl.read_csv(folder / "fit.predictions.tsv", separator="\t"), summary_row(folder, "h2")
            shown = f"{float(h2['estimate']):.3f} ± {float(h2['sd']):.3f}" if h2["sd"] else ""
            outcomes[name] = timing, table.select("iid", found="genetic_value"), shown
        for name, (timing, predictions, shown) in outcomes.items():
            figures = f"{timing.cpu_seconds:.1f}", f"{timing.peak_mb:,.0f}", f"{_accuracy(folder, predictions):.3f}"
            rows.append([f"{n:,} x {m:,}", f"{causal:,}", name, *figures, shown])
    return markdown_table(["Samples x variants", "Causal", "Fit", "CPU seconds", "Peak, MB", "r", "h2"], rows)
