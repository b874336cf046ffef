"""The mixed model against GEMMA, kinship included, one thread each."""

from pathlib import Path

import polars as pl

from benchmarks.gwas_plink import largest_gap
from benchmarks.harness import BAYESGEN, markdown_table, need_data, need_program, run_once


def _simulated(folder: Path) -> Path:
    size = ["--samples", 2500, "--variants", 25_000, "--chromosomes", 20]
    run_once([BAYESGEN, "simulate", "structured", *size, "--out", "sim"], folder)
    pheno = pl.read_csv(folder / "sim.pheno.tsv", separator="\t")
    fam = pheno.select("FID", "IID", father=0, mother=0, sex=0, y="trait")
    fam.write_csv(folder / "sim.fam", separator=" ", include_header=False)
    return folder / "sim"


def run(folder: Path) -> str:
    gemma, rows = need_program("gemma"), []
    for name, prefix in (("Mice, 1,814 x 10,346", need_data("mice") / "mice"), ("2,500 x 25,000", _simulated(folder))):
        product = [BAYESGEN, "gwas", "--geno", prefix, "--maf", 0.01, "--saddlepoint", "never", "--threads", 1]
        default = run_once([*product, "--out", "default"], folder)
        ours = run_once([*product, "--no-loco", "--out", "ours"], folder)
        steps = (["-gk", 1], ["-k", "output/peer.cXX.txt", "-lmm", 1])
        theirs = sum(run_once([gemma, "-bfile", prefix, *step, "-o", "peer"], folder).seconds for step in steps)
        own, peer = (
            pl.read_csv(folder / file, separator="\t", infer_schema_length=None)
            for file in ("ours.assoc.tsv", "output/peer.assoc.txt")
        )
        gap = largest_gap(own, peer.select(variant="rs", allele="allele1", b="beta", s="se", peer_p="p_wald"))
        assert gap < 2e-4, gap
        timings = [f"{theirs:.1f}", f"{ours.seconds:.1f}", f"{theirs / ours.seconds:.1f}x"]
        rows.append([name, *timings, f"{gap:.0e}", f"{default.seconds:.1f}", f"{theirs / default.seconds:.1f}x"])
    header = [
        "Samples x variants",
        "GEMMA (s)",
        "`--no-loco` (s)",
        "Speed-up",
        "Largest gap",
        "Default (s)",
        "Speed-up",
    ]
    return markdown_table(header, rows)
