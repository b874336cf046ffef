"""A whole scan of a large sample beside LDAK-KVIK and BOLT-LMM, one thread each: CPU time, memory, power and level."""

from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.atomic import staging
from bayesgen_cli.io.genotypes.plink import write_plink
from benchmarks.biobank_cohort import TraitDesign, simulate_biobank
from benchmarks.harness import BAYESGEN, Timing, markdown_table, need_program, run_once

_SPARSE, _POLYGENIC = TraitDesign(300), TraitDesign(10_000)
_ENVIRONMENTS = {"family_variance": 0.1, "ancestry_variance": 0.1}
_FIRST_NULL_CHROMOSOME = 19
# Samples, variants, whether they are admixed and half of them in sib pairs, the trait, and whether BOLT-LMM is run.
_CASES = (
    (10_000, 40_000, False, _SPARSE, True),
    (10_000, 40_000, False, _POLYGENIC, False),
    (10_000, 40_000, True, TraitDesign(300, **_ENVIRONMENTS), False),
    (10_000, 40_000, True, TraitDesign(10_000, **_ENVIRONMENTS), True),
    (20_000, 60_000, False, _POLYGENIC, False),
    (20_000, 60_000, True, TraitDesign(300, **_ENVIRONMENTS, prevalence=0.1), False),
    (45_000, 100_000, False, TraitDesign(1000), False),
    (45_000, 100_000, False, TraitDesign(1000, prevalence=0.1), False),
)
_TRAITS, _MISSING_SHARE = 10, 0.1


def _ours(folder: Path, traits: str = "y") -> tuple[list[Timing], pl.DataFrame]:
    line = f"gwas --geno g --pheno {traits}.txt --all-traits --threads 1 --out {traits}"
    timing = run_once([BAYESGEN, *line.split()], folder)
    assoc = pl.read_csv(folder / f"{traits}.assoc.tsv", separator="\t")
    return [timing], assoc.select("variant", "chrom", "p")


def _kvik(folder: Path, binary: bool) -> tuple[list[Timing], pl.DataFrame]:
    ldak, shared = need_program("ldak"), ["--bfile", "g", "--pheno", "y.txt", "--max-threads", 1]
    steps = [["--kvik-step1", "kvik", *["--binary", "YES"] * binary], ["--kvik-step2", "kvik"]]
    timings = [run_once([ldak, *step, *shared], folder) for step in steps]
    assoc = pl.read_csv(folder / "kvik.step2.assoc", separator="\t", null_values="NA", infer_schema_length=None)
    return timings, assoc.select(variant="Predictor", chrom="Chromosome", p="Wald_P")


def _bolt(folder: Path) -> tuple[list[Timing], pl.DataFrame]:
    line = "--bfile g --phenoFile y.txt --phenoCol y --lmm --LDscoresUseChip --numThreads 1 --statsFile bolt.tsv"
    timing = run_once([need_program("bolt"), *line.split()], folder)
    assoc = pl.read_csv(folder / "bolt.tsv", separator="\t", infer_schema_length=None)
    # The mixture model's column is absent if BOLT-LMM expected it to gain nothing.
    return [timing], assoc.select(variant="SNP", chrom="CHR", p=assoc.columns[-1])


def _cells(timings: list[Timing], assoc: pl.DataFrame, causal: pl.Series) -> list[str]:
    """Give the CPU seconds, the peak, and the mean chi-square of the causal and of the null variants."""
    from scipy.special import ndtri

    assoc = assoc.drop_nulls()
    chi_squares = ndtri(np.maximum(assoc["p"].to_numpy(), 1e-300) / 2) ** 2
    chosen = assoc["variant"].is_in(causal.implode()), assoc["chrom"] >= _FIRST_NULL_CHROMOSOME
    seconds, peak = sum(timing.cpu_seconds for timing in timings), max(timing.peak_mb for timing in timings)
    return [f"{seconds:.0f}", f"{peak:.0f}", *(f"{chi_squares[rows.to_numpy()].mean():.2f}" for rows in chosen)]


def run(folder: Path) -> str:
    need_program("ldak"), need_program("bolt")
    rows: list[list[str]] = []
    for number, (n, m, related, design, with_bolt) in enumerate(_CASES):
        biobank = simulate_biobank(n, m, related=0.5 * related, fst=0.05 * related, seed=101)
        with staging() as stage:
            write_plink(biobank.genotypes, folder / "g", stage)
        eligible = np.flatnonzero(biobank.genotypes.variants["chrom"].cast(int) < _FIRST_NULL_CHROMOSOME)
        ids, (y, causal) = (
            biobank.genotypes.samples.select(FID="fid", IID="iid"),
            design.simulate(biobank, eligible, 101),
        )
        ids.with_columns(y=y.astype(int) if design.prevalence else y).write_csv(folder / "y.txt", separator=" ")
        if not number:
            _ours(folder)  # This compiles the kernels.
        runs = {"bayesgen": _ours(folder), "KVIK": _kvik(folder, bool(design.prevalence))}
        runs |= {"BOLT-LMM": _bolt(folder)} if with_bolt else {}
        trait = f"{design.causal:,} causal" + (f", {design.prevalence:.0%} cases" if design.prevalence else "")
        label = [f"{n:,} x {m:,}" + ", related" * related, trait]
        for program, outcome in runs.items():
            rows.append([*label, program, *_cells(*outcome, causal)])
            label = ["", ""]
        if number == len(_CASES) - 2:
            gaps = np.random.default_rng(1).random((_TRAITS, n)) < _MISSING_SHARE
            many = {
                f"y{k}": np.where(gaps[k], np.nan, design.simulate(biobank, eligible, k)[0]) for k in range(_TRAITS)
            }
            ids.with_columns(**many).fill_nan(None).write_csv(folder / "many.txt", separator=" ", null_value="NA")
            cells = _cells(*_ours(folder, "many"), causal)
            rows.append(["", f"{_TRAITS} such, each with its own 10% missing", "bayesgen", *cells[:2], "", cells[3]])
        print(*rows[-4:], sep="\n", flush=True)
    return markdown_table(
        ["Samples x variants", "Trait", "Program", "CPU s", "Peak MB", "χ², causal", "χ², null"], rows
    )
