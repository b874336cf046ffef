"""`coloc` beside the R package, from one pair of traits to thousands of genes."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen.analysis import find_analysis
from bayesgen.run import Caller, Run
from benchmarks.coloc_studies import write_studies
from benchmarks.harness import BAYESGEN, markdown_table, need_data, need_program, side_by_side

_PEER = Path(__file__).with_name("coloc_peer.R")
_REPEATS = 3


def _fit_seconds(keywords: dict[str, object]) -> float:
    """From matched studies in memory to the tables, as the peer's calls of `coloc.abf` or `coloc.susie`."""
    analysis = find_analysis("coloc")
    options = analysis.options.checked(keywords)
    stages, times = analysis.body(options, Run("coloc", options, Caller(""))), []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        stages.run()
        times.append(time.perf_counter() - began)
    return min(times)


def _largest_difference(folder: Path) -> float:
    """The largest difference between the two programs in any posterior probability."""
    theirs = pl.read_csv(folder / "peer.tsv", separator="\t").sort("gene", "PP.H4.abf")
    ours = pl.read_csv(folder / "fit.coloc.tsv", separator="\t", null_values="NA", infer_schema_length=None)
    ours = ours.sort(pl.selectors.by_name("gene", require_all=False), "pp_h4")
    return float(np.abs(theirs.select(r"^PP\.H\d\.abf$").to_numpy() - ours.select(r"^pp_h\d$").to_numpy()).max())


def _row(folder: Path, name: str, files: Sequence[Path], *switches: str) -> list[str]:
    """`files` are the two studies, and perhaps an LD matrix."""
    ours = [BAYESGEN, "coloc", "--sumstats", files[0], "--sumstats", files[1], "--threads", 1, "--out", "fit"]
    ours += [*(word for path in files[2:] for word in ("--ld", path)), *switches]
    theirs, mine = side_by_side([[need_program("Rscript"), _PEER, *files], ours], folder, _REPEATS)
    keywords = {"sumstats": files[:2], "ld": files[2:], "threads": 1}
    fit = _fit_seconds(keywords | {switch.removeprefix("--").replace("-", "_"): True for switch in switches})
    apart = _largest_difference(folder)
    assert apart < 5e-4, apart
    peer_fit = float(theirs.stdout)
    return [
        name,
        *(f"{peer_fit:.2f} s", f"{fit:.3f} s", f"{peer_fit / fit:.0f}x"),
        *(f"{each.seconds:.2f} s, {each.peak_mb:,.0f} MB" for each in (theirs, mine)),
        f"{theirs.seconds / mine.seconds:.1f}x",
        f"{theirs.cpu_seconds / mine.cpu_seconds:.1f}x",
        f"{apart:.0e}",
    ]


def run(folder: Path) -> str:
    data = need_data("coloc")
    real = [data / "ldl-hmgcr.gwas.vcf.gz", data / "muscle-hmgcr.eqtl.tsv.gz"]
    with_ld = [data / name for name in ("D3.tsv", "D4.tsv", "LD-D3-D4.tsv.gz")]
    simulated = [folder / "gwas.vcf", folder / "eqtl.tsv"]
    rows = [
        _row(folder, "One pair, 500 variants", [data / "D1.tsv", data / "D2.tsv"]),
        _row(folder, "LDL and 12 genes", real),
    ]
    for n_loci in (10, 100):
        write_studies(folder, n_loci, 30, 1000)
        rows.append(_row(folder, f"{30 * n_loci:,} genes of 1,000 variants", simulated))
    rows.append(_row(folder, "SuSiE, one pair, 500 variants", with_ld, "--in-sample", "--ld-study-alleles"))
    write_studies(folder, 1, 30, 1000)
    rows.append(_row(folder, "SuSiE, 30 genes of 1,000 variants", [*simulated, folder / "ld.tsv"], "--in-sample"))
    header = ["Job", "coloc's fit", "Our fit", "Ratio", "coloc's process", "Our process", "Ratio", "In CPU time"]
    return markdown_table([*header, "Largest difference"], rows)
