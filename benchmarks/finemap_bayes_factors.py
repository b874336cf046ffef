"""Ten million Bayes factors, beside the time that it takes to read their statistics."""

import time
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.models.finemap.laplace import Laplace
from bayesgen_cli.models.finemap.method import FinemapJob
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.single import Wakefield
from benchmarks.harness import BAYESGEN, markdown_table, run_once

_VARIANTS = 10_000_000
_READ = "from bayesgen_cli.io.sumstats import read_sumstats; read_sumstats('gwas.tsv')"


def run(folder: Path) -> str:
    rng = np.random.default_rng(1)
    freq, z = rng.uniform(0.01, 0.99, _VARIANTS), rng.normal(size=_VARIANTS)
    z[::50_000] += rng.laplace(0, 5, z[::50_000].size)
    se, row = 1 / np.sqrt(2e5 * freq * (1 - freq)), pl.int_range(_VARIANTS)
    places = {"variant": pl.format("rs{}", row), "chrom": 1 + row // 500_000, "pos": 1 + row % 500_000 * 300}
    table = pl.select(**places, effect_allele=pl.lit("A"), other_allele=pl.lit("G"), n=100_000)
    table.with_columns(freq=freq, beta=z * se, se=se).write_csv(folder / "gwas.tsv", separator="\t", float_precision=6)
    one_thread = ["env", "POLARS_MAX_THREADS=1", BAYESGEN.with_name("python")]
    read, rows = run_once([*one_thread, "-c", _READ], folder).seconds, []
    for method in (Wakefield(), Laplace()):
        began = time.perf_counter()
        log10_bf = method.log10_bfs(z, se, FinemapJob(FinemapSettings(), 0.05))
        seconds = time.perf_counter() - began
        options = ["--method", method.name, "--prior-sd", 0.05, "--all-variants", "--threads", 1, "--out", "fit"]
        whole = run_once([BAYESGEN, "finemap", "--sumstats", "gwas.tsv", *options], folder)
        written = pl.read_csv(folder / "fit.bayes_factors.tsv", separator="\t", columns=["log10_bf"])["log10_bf"]
        assert np.allclose(written, log10_bf, 0.01, 0.01)
        times = (f"{read:.1f} s", f"{seconds:.2f} s", f"{whole.seconds:.1f} s, {whole.peak_mb:,.0f} MB")
        rows.append([f"`{method.name}`", *times, f"{whole.seconds / read:.1f}"])
    return markdown_table(["Method", "Reading", "Bayes factors", "Whole process", "Whole over reading"], rows)
