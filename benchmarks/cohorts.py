"""`polygenic --cohort` against PRS-CSx: accuracy in the smaller ancestry, and time on one thread."""

from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from bayesgen_cli.base.threads import allocated_cpus, map_in_order
from bayesgen_cli.io.ld import write_ld
from bayesgen_cli.models.ld.build import ld_from_genotypes
from benchmarks.ancestries import NAMES, Ancestries
from benchmarks.harness import BAYESGEN, markdown_table, need_program, run_once

_H2_PER_VARIANT, _SIZES = 5e-7, (400_000, 40_000)
# The share of causal variants, and the correlation of their effects.
_CASES = ((0.02, 0.8), (0.003, 0.4))


def _write_panels(people: Ancestries, folder: Path) -> None:
    """Write each panel as a store, and with the same blocks in the layout that PRS-CSx's README describes."""
    for population, name in enumerate(NAMES):
        # PRS-CSx's own panels have about 700 variants in a block, and its time grows with their square.
        panel = ld_from_genotypes(people.panel(population), blocks="auto", largest_block=1200)
        write_ld(panel, folder / f"{name}.h5")
        (folder / f"ldblk_1kg_{name}").mkdir()
        with h5py.File(folder / f"ldblk_1kg_{name}" / "ldblk_1kg_chr1.hdf5", "w") as file:
            for number, (start, stop) in enumerate(pairwise(panel.block_bounds), 1):
                file[f"blk_{number}/ldblk"] = panel.matrix(np.arange(start, stop))
                file[f"blk_{number}/snplist"] = panel.variants["variant"][start:stop].to_numpy().astype("S")
    freq = dict(zip(map(str.upper, NAMES), people.freq * people.common, strict=True))
    groups = ("AFR", "AMR", "EAS", "EUR", "SAS")
    table = pl.DataFrame({"CHR": 1, "SNP": people.ids, "BP": people.positions, "A1": "A", "A2": "G"})
    table.with_columns(
        **{f"FRQ_{group}": freq.get(group, 0) for group in groups}, **{f"FLP_{group}": 1 for group in groups}
    ).write_csv(folder / "snpinfo_mult_1kg_hm3", separator="\t")
    table.select("CHR", "SNP", pl.lit(0), "BP", "A1", "A2").write_csv(
        folder / "target.bim", separator="\t", include_header=False
    )


def _one_trait(people: Ancestries, effects: np.ndarray, rng: np.random.Generator, folder: Path) -> list[float]:
    """Give the R² of each method's score in the smaller ancestry, and then the times of the two joint fits."""
    for population, (name, n) in enumerate(zip(NAMES, _SIZES, strict=True)):
        study = people.study(population, effects[population], n, rng)
        study.write_csv(folder / f"{name}.tsv", separator="\t")
        columns = study.select(SNP="variant", A1="effect_allele", A2="other_allele", BETA="beta", SE="se")
        columns.write_csv(folder / f"{name}.txt", separator="\t")
    peer = [need_program("PRScsx.py"), "--ref_dir=.", "--bim_prefix=target", "--chrom=1", "--seed=1"]
    peer += ["--sst_file=eur.txt,afr.txt", f"--n_gwas={_SIZES[0]},{_SIZES[1]}", "--pop=EUR,AFR", "--meta=True"]
    peer_seconds = run_once([*peer, "--out_dir=.", "--out_name=peer"], folder).seconds
    r2 = []
    for name in ("AFR", "META"):
        [path] = folder.glob(f"peer_{name}_*.txt")
        weights = pl.read_csv(path, separator="\t", has_header=False)
        r2.append(people.r2(1, weights[:, 1], weights[:, 5], effects[1]))
    ours = [BAYESGEN, "polygenic", "--threads", 1]
    for name in NAMES:
        alone = run_once([*ours, "--sumstats", f"{name}.tsv", "--ld", f"{name}.h5"], folder, (0, 3)).stdout
        weights = pl.read_csv(alone.encode(), separator="\t")
        r2.append(people.r2(1, weights["variant"], weights["beta"], effects[1]))
    joint = run_once([*ours, "--cohort", "eur.tsv", "eur.h5", "--cohort", "afr.tsv", "afr.h5"], folder)
    weights = pl.read_csv(joint.stdout.encode(), separator="\t")
    r2 += [people.r2(1, weights["variant"], weights[column], effects[1]) for column in ("beta", "beta:afr")]
    return [*r2, peer_seconds, joint.seconds]


def run(folder: Path) -> str:
    need_program("PRScsx.py")
    people = Ancestries(seed=7)

    def row(number: int) -> list[object]:
        (share, rg), rng, case_folder = _CASES[number], np.random.default_rng([7, number]), folder / str(number)
        case_folder.mkdir()
        _write_panels(people, case_folder)
        effects = people.effects(share, rg, _H2_PER_VARIANT * people.ids.size, rng)
        *r2, peer_seconds, seconds = _one_trait(people, effects, rng, case_folder)
        return [f"{share:.1%}", rg, *(f"{value:.3f}" for value in r2), f"{peer_seconds:.0f} s", f"{seconds:.1f} s"]

    rows = list(map_in_order(row, range(len(_CASES)), allocated_cpus()))
    methods = [
        "PRS-CSx, own weights",
        "PRS-CSx, `--meta`",
        "Larger study alone",
        "Smaller alone",
        "`beta`",
        "`beta:afr`",
    ]
    return markdown_table(["Causal", "rg", *methods, "PRS-CSx's time", "Ours"], rows)
