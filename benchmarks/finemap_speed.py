"""SuSiE beside susieR, on susieR's own example and on real sequence."""

import time
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.method import FinemapJob
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.verify.cases.finemap.loci import labels, regress
from benchmarks.finemap_coverage import simulate
from benchmarks.finemap_loci import common_counts
from benchmarks.harness import BAYESGEN, markdown_table, need_data, need_program, run_once, side_by_side

_PEER = Path(__file__).with_name("finemap_peer.R")
_REPEATS = 3


def _fit_seconds(table: pl.DataFrame, r: np.ndarray) -> float:
    """From z and r to probabilities and sets, as `susie_rss`."""
    locus, times = Locus("", table, *(table[name].to_numpy() for name in ("z", "se", "n")), r), []
    with threadpool_limits(1):
        for _ in range(_REPEATS):
            began = time.perf_counter()
            Susie().fit(locus, FinemapJob(FinemapSettings(), 1.0))
            times.append(time.perf_counter() - began)
    return min(times)


def _row(folder: Path, name: str, counts: np.ndarray, y: np.ndarray) -> list[str]:
    table, r, m = regress(counts, y).table.drop("freq", "info"), np.corrcoef(counts.T), counts.shape[1]
    table.write_csv(folder / "locus.tsv", separator="\t")
    labels(m).write_csv(folder / "locus.variants.tsv", separator="\t")
    r.tofile(folder / "locus.ld.bin")
    peer = [need_program("Rscript"), _PEER]
    ours = [BAYESGEN, "finemap", "--sumstats", "locus.tsv", "--ld", "locus.ld.bin", "--threads", 1, "--out", "fit"]
    theirs, mine = side_by_side([[*peer, 1], ours], folder, repeats=1)
    peer_fit, fit = float(run_once([*peer, _REPEATS], folder).stdout), _fit_seconds(table, r)
    pip = pl.read_csv(folder / "fit.variants.tsv", separator="\t", null_values="NA")["pip"].to_numpy()
    assert (apart := np.abs(pip - np.loadtxt(folder / "peer.pip")).max()) < 0.01, apart
    return [
        f"{name}, {m:,} variants",
        *(f"{peer_fit:.2f} s", f"{fit:.3f} s", f"{peer_fit / fit:.0f}x"),
        *(f"{each.seconds:.2f} s, {each.peak_mb:,.0f} MB" for each in (theirs, mine)),
        f"{theirs.seconds / mine.seconds:.1f}x",
    ]


def run(folder: Path) -> str:
    example = need_data("finemap-susie")
    y = pl.read_csv(example / "pheno.tsv", separator="\t")["y1"].to_numpy()
    rows = [_row(folder, "susieR's example", common_counts(example / "n3.vcf.gz", 0), y)]
    sequence = common_counts(need_data("1000g-dense") / "eas_chr7.vcf.gz")
    for size in (1000, 5000):
        counts = sequence[:, :size]
        rows.append(_row(folder, "Sequence", counts, simulate(np.random.default_rng(1), counts, 3)[1]))
    header = ["Locus", "susieR's fit", "Our fit", "Ratio", "susieR's process", "Our process", "Ratio"]
    return markdown_table(header, rows)
