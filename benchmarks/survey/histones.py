"""`histone-net` and its simulator."""

from pathlib import Path

import numpy as np
import polars as pl
import pysam

from benchmarks.survey import Job, Suite, bayesgen, survey

_SAMPLER, _MARKS = "--chains 1 --iterations 300 --out net", "abcd"
_SIMULATOR = """
from bayesgen_cli.models.histone.simulate import NetworkDesign, simulate_marks
simulate_marks(NetworkDesign(7, {size}))
"""
_SCRIPT = """
from pathlib import Path
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.chip.bins import count_reads
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.chip.tables import read_marks
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.settings import NetworkSettings
histone_net(%s, NetworkSettings(%s), Sampling(chains=1, iterations=300))
"""


def _write_reads(folder: Path, mark: str, counts: np.ndarray, rng: np.random.Generator) -> None:
    centres = 200 * np.arange(1, counts.size + 1).repeat(counts) + rng.integers(200, size=counts.sum())
    minus = rng.random(centres.size) < 0.5
    reads = pl.DataFrame({"start": np.where(minus, centres + 51, centres - 100), "flag": 16 * minus})
    start, strand = pl.col("start"), pl.when(pl.col("flag") > 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    bed = reads.select(pl.format("chr1\t{}\t{}\t.\t0\t{}", start, start + 50, strand))
    bed.write_csv(folder / f"{mark}.bed", include_header=False)
    sam = reads.select(pl.format("r\t{}\tchr1\t{}\t30\t50M\t*\t0\t0\t*\t*", "flag", start + 1))
    (folder / "reads.sam").write_text(f"@SQ\tSN:chr1\tLN:{10**9}\n{sam.write_csv(include_header=False)}")
    pysam.view("-1", "-o", str(folder / f"{mark}.bam"), str(folder / "reads.sam"), catch_stdout=False)


def _prepare(folder: Path, size: int) -> None:
    for marks in (7, 24):
        bayesgen(folder, f"simulate histones --marks {marks} --sites {size} --out sim{marks}")
    counts, rng = pl.read_csv(folder / "sim7.counts.tsv", separator="\t"), np.random.default_rng(1)
    for mark, column in zip(_MARKS, counts, strict=False):
        _write_reads(folder, mark, column.to_numpy(), rng)


def _table(name: str, kind: str, marks: int, options: str = "", settings: str = "", **more: object) -> Job:
    path = f"sim{marks}.{kind}.tsv"
    script = _SCRIPT % (f"read_marks([{path!r}], {kind == 'binary'})", settings)
    return Job(name, f"histone-net --{kind} {path} {options} {_SAMPLER}", script, **more)


def _reads(suffix: str) -> Job:
    files = f"dict((mark, [Path(mark + '.{suffix}')]) for mark in {_MARKS!r})"
    arguments = f"histone-net --reads {' '.join(f'{mark}.{suffix}' for mark in _MARKS)} --binarise {_SAMPLER}"
    script = _SCRIPT % (f"count_reads({files}, CountingSettings())[0]", "binarise=True")
    return Job(f"4 marks as {suffix.upper()}, `--binarise`", arguments, script)


_JOBS = (
    Job("`simulate histones`", "simulate histones --marks 7 --sites {size} --out again", _SIMULATOR),
    _table("`histone-net`, counts of 7 marks", "counts", 7, first_run=True),
    _table(
        "Calls of 7, triples and blocks",
        *("binary", 7, "--triples --graph-prior blocks", "triples=True, graph_prior='blocks'"),
    ),
    _table("Calls of 24, Monte Carlo", "binary", 24, report="net"),
    _reads("bam"),
    _reads("bed"),
)
_INPUTS = "1,000, 20,000 and 200,000 sites, with about 6 reads of a mark at each, in one chain of 300 iterations."
SUITES = [Suite(_INPUTS, (1000, 20_000, 200_000), _prepare, _JOBS)]


def run(folder: Path) -> str:
    return survey(folder, SUITES)
