"""`meta` against METAL and plink in time, and against metafor in its answers."""

import subprocess
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import BAYESGEN, UnavailableError, markdown_table, need_program, run_once, side_by_side
from tests.support import read_tsv

_SIZES = ((4, 10_000), (5, 200_000), (5, 2_000_000), (30, 200_000))
_METAL = "SCHEME STDERR\nMARKER variant\nALLELE effect_allele other_allele\nEFFECT beta\nSTDERR se\n"
_FIELDS = {"snp": "variant", "a1": "effect_allele", "a2": "other_allele", "chr": "chrom", "bp": "pos", "se": "se"}
_COMPARED = ["beta", "se", "p", "i2", "p_het", "beta:age", "se:age", "p_moderators", "p_residual"]


def _simulate(folder: Path, studies: int, variants: int) -> list[str]:
    run_once([BAYESGEN, "simulate", "studies", "--studies", studies, "--variants", variants, "--out", "s"], folder)
    return [f"s.study{number + 1}.tsv" for number in range(studies)]


def _row(folder: Path, studies: int, variants: int) -> list[str]:
    files = _simulate(folder, studies, variants)
    for name in files:
        read_tsv(folder / name).rename({"beta": "BETA"}).write_csv(folder / name, separator="\t")
    processing = "".join(f"PROCESS {name}\n" for name in files)
    (folder / "metal.txt").write_text(f"{_METAL.replace('beta', 'BETA')}{processing}ANALYZE HETEROGENEITY\n")
    fields = [word for role, name in _FIELDS.items() for word in (f"--meta-analysis-{role}-field", name)]
    commands = [
        [need_program("metal"), "metal.txt"],
        [need_program("plink1.9"), "--meta-analysis", *files, "+", "qt", *fields, "--threads", 1],
        [BAYESGEN, "meta", *files, "--threads", 1, "--out", "m"],
    ]
    metal, plink, ours = side_by_side(commands, folder, repeats=1)
    both = read_tsv(folder / "m.meta.tsv").join(
        read_tsv(folder / "METAANALYSIS1.TBL"), left_on="variant", right_on="MarkerName"
    )
    np.testing.assert_allclose(both["p"], both["P-value"].cast(float).clip(1e-300), rtol=6e-3)
    times = [f"{run.seconds:.2f} ({run.peak_mb:.0f})" for run in (metal, plink, ours)]
    return [f"{studies} x {variants:,}", *times, *(f"{run.seconds / ours.seconds:.1f}x" for run in (metal, plink))]


def _against_metafor(folder: Path) -> str:
    files, ages = _simulate(folder, 8, 100), np.linspace(30, 70, 8)
    first = read_tsv(folder / files[0]).select("variant", first="effect_allele")
    long = pl.concat(read_tsv(folder / name).with_columns(age=age) for name, age in zip(files, ages, strict=True))
    long = long.join(first, "variant").with_columns(
        pl.col("beta") * (2 * (pl.col("first") == pl.col("effect_allele")) - 1)
    )
    long.write_csv(folder / "long.tsv", separator="\t")
    lines = run_once([need_program("Rscript"), Path(__file__).with_name("meta_peer.R")], folder).stdout.splitlines()
    theirs, gaps = {(method, variant): rest for method, variant, *rest in map(str.split, lines)}, []
    for ours, name in (("fixed", "FE"), ("dl", "DL"), ("random --wald", "REML")):
        command = [BAYESGEN, "meta", *files, "--method", *ours.split(), "--moderators", "s.moderators.tsv"]
        table = read_tsv(run_once(command, folder).stdout).join(first, "variant")
        expected = np.array([theirs[name, variant] for variant in table["variant"]], float)
        sizes = np.abs(expected) + 1e-6 + (np.array(_COMPARED) == "i2")  # metafor's I2 stops just short of 0.
        gaps.append(f"`{ours}` {np.max(np.abs(table[_COMPARED].to_numpy() - expected) / sizes):.0e}")
    return f"Largest relative gap from metafor over {first.height} variants, with a moderator: {', '.join(gaps)}."


def run(folder: Path) -> str:
    if subprocess.run([need_program("Rscript"), "-e", "library(metafor)"], capture_output=True).returncode:
        raise UnavailableError("R lacks metafor")
    agreement = _against_metafor(folder)
    header = ["Studies x variants", "METAL, s (MB)", "plink 1.9", "bayesgen", "Over METAL", "Over plink"]
    return f"{markdown_table(header, [_row(folder, *size) for size in _SIZES])}\n\n{agreement}"
