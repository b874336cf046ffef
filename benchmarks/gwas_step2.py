"""The test step against a saved null model, beside LDAK-KVIK's second step and plink2's linear scan, one thread each.

Both programs' first steps fit few variants, which spares many minutes and does not change the work of the second.
"""

import json
from pathlib import Path

import numpy as np
import pgenlib
import polars as pl

from bayesgen_cli.io.genotypes import read_genotypes
from benchmarks.harness import BAYESGEN, Command, markdown_table, need_program, run_once

_SIMULATION = "--samples 50000 --variants 100000 --chromosomes 22 --causal 1000 --s -0.5 --unphenotyped 0.1"
_MODEL_VARIANTS, _DOSAGE_VARIANTS, _TRAITS = 4400, 50_000, 10
_UNCERTAIN_SHARE = 0.2
"""The share of imputed genotypes that are not whole numbers."""
_CASE_SHARE = 0.05


def _write_tables(folder: Path) -> None:
    """Write numeric covariates, a binary trait, ten traits, and the variants of the first step."""
    rng = np.random.default_rng(1)
    covariates = pl.read_csv(folder / "g.covar.tsv", separator="\t")
    covariates.to_dummies("batch", drop_first=True).write_csv(folder / "covar.txt", separator=" ")
    pheno = pl.read_csv(folder / "g.pheno.tsv", separator="\t", null_values="NA")
    y = pheno["trait"]
    many = {f"y{k}": y + rng.normal(size=y.len()) * y.std() for k in range(_TRAITS)}
    tables = {"one": {"y": y}, "binary": {"y": (y > y.quantile(1 - _CASE_SHARE)).cast(int) + 1}, "ten": many}
    for name, columns in tables.items():
        pheno.select("FID", "IID", **columns).write_csv(folder / f"{name}.txt", separator=" ", null_value="NA")
    ids = read_genotypes(folder / "g").variants["variant"]
    (folder / "model.txt").write_text("\n".join(ids[:: ids.len() // _MODEL_VARIANTS]) + "\n")


def _write_dosages(folder: Path, plink2: str) -> None:
    """Blur the calls of the first variants into dosages, as PGEN and as BGEN of 8 bits."""
    rng, genotypes = np.random.default_rng(2), read_genotypes(folder / "g").take_variants(np.arange(_DOSAGE_VARIANTS))
    with pgenlib.PgenWriter(
        bytes(folder / "d.pgen"), genotypes.n_samples, _DOSAGE_VARIANTS, False, dosage_present=True
    ) as file:
        for index in genotypes.block_indices():
            counts = genotypes.read_dosages(index) / np.float32(127)
            uniform = rng.random(counts.shape, np.float32) / _UNCERTAIN_SHARE
            file.append_dosages_batch(counts + (uniform < 1) * uniform**3 * (counts.mean(axis=1)[:, None] - counts))
    variants = genotypes.variants.select("chrom", POS="pos", ID="variant", REF="other_allele", ALT="effect_allele")
    variants.rename({"chrom": "#CHROM"}).write_csv(folder / "d.pvar", separator="\t")
    genotypes.samples.select(pl.col("fid").alias("#FID"), IID="iid").write_csv(folder / "d.psam", separator="\t")
    export = "--pfile d --export bgen-1.2 bits=8 ref-first id-paste=iid --out d --threads 1 --memory 3000"
    run_once([plink2, *export.split()], folder)


def _peers(ldak: str, plink2: str) -> list[tuple[str, str, str, Command]]:
    """List each case's genotypes, traits, peer and the peer's command."""
    kvik = "--kvik-step2 {1} --bfile {0} --pheno {1}.txt --covar covar.txt --max-threads 1"
    glm = "--covar covar.txt --glm hide-covar --no-psam-pheno --threads 1 --memory 3000 --out peer"
    bgen = "--bgen d.bgen ref-first --sample d.sample"
    return [
        ("g.bed", "one", "KVIK", [ldak, *kvik.format("g", "one").split()]),
        ("first.bed", "binary", "KVIK", [ldak, *kvik.format("first", "binary").split()]),
        ("d.pgen", "one", "plink2", [plink2, *f"--pfile d --pheno one.txt {glm}".split()]),
        ("d.bgen", "one", "plink2", [plink2, *f"{bgen} --pheno one.txt {glm}".split()]),
        ("d.bgen", "ten", "plink2", [plink2, *f"{bgen} --pheno ten.txt {glm}".split()]),
    ]


def _prepare(folder: Path, ldak: str, plink2: str) -> None:
    """Write the inputs, and run both programs' first steps."""
    run_once([BAYESGEN, "simulate", "polygenic", *_SIMULATION.split(), "--out", "g"], folder)
    _write_tables(folder)
    _write_dosages(folder, plink2)
    run_once(
        [plink2, *["--bfile", "g", "--extract", "model.txt", "--make-bed", "--out", "array", "--memory", "3000"]],
        folder,
    )
    for traits in ("one", "binary", "ten"):
        inputs = f"--pheno {traits}.txt --covar covar.txt"
        fit = f"gwas --model-geno array {inputs} --all-traits --save-null {traits}.h5"
        run_once([BAYESGEN, *fit.split()], folder)
        if traits != "ten":
            fit = f"--kvik-step1 {traits} --bfile array {inputs} --binary {'YES' if traits == 'binary' else 'NO'}"
            run_once([ldak, *fit.split(), "--max-threads", 1], folder)


def _measure(folder: Path, ldak: str, plink2: str) -> str:
    # KVIK takes minutes over a binary trait, so that case has one chromosome.
    first = "--bfile g --chr 1 --make-bed --out first --memory 3000"
    run_once([plink2, *first.split()], folder)
    rows = []
    for geno, traits, peer, command in _peers(ldak, plink2):
        product = [BAYESGEN, "gwas", "--null", f"{traits}.h5", "--geno", geno, "--threads", 1, "--out", "ours"]
        run_once(product, folder)  # This warms the caches of the kernels and of the file.
        n_variants = json.loads((folder / "ours.json").read_text())["n_variants"]
        ours, theirs = (run_once(each, folder) for each in (product, command))
        label = {"one": "1", "binary": f"1, {_CASE_SHARE:.0%} cases", "ten": str(_TRAITS)}[traits]
        speed_up = f"{theirs.cpu_seconds / ours.cpu_seconds:.1f}x"
        figures = [f"{theirs.cpu_seconds:.1f}", f"{ours.cpu_seconds:.1f}", speed_up, f"{ours.peak_mb:.0f}"]
        rows.append([Path(geno).suffix, f"{n_variants:,}", label, peer, *figures])
    header = ["Format", "Variants tested", "Traits", "Peer", "Peer (CPU s)", "bayesgen (CPU s)", "Speed-up", "MB"]
    return markdown_table(header, rows)


def run(folder: Path) -> str:
    programs = need_program("ldak"), need_program("plink2")
    _prepare(folder, *programs)
    return _measure(folder, *programs)
