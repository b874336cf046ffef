"""Credible sets from two ancestries, beside those of sushie and SuSiEx.

`SuSiEx` and `sushie` must be on the PATH, the second in a virtual environment of its own.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

import bayesgen as bg
from benchmarks.ancestries import NAMES, Ancestries
from benchmarks.harness import markdown_table, need_program, run_once

_LOCI, _SHARED_VARIANTS, _PANEL = 70, 200, 500
_SIZES, _CORRELATION, _EFFECT_SD = (50_000, 20_000), 0.8, 0.05
SCENARIOS = {
    "Shared variants": (True, True),
    "All variants": (False, True),
    "Shared variants, panels of 500": (True, False),
}
"""Each says whether only the variants of both populations are kept, and whether the LD is in-sample."""

Fit = tuple[list[list[str]], float]
"""These are a locus's credible sets, and the CPU seconds that they took."""


@dataclass(frozen=True)
class Locus:
    folder: Path
    causal: set[str]
    in_sample: bool


def _write_cohort(prefix: Path, stats: pl.DataFrame, r: np.ndarray) -> None:
    """Write a study, and its LD as the plink files that SuSiEx would make."""
    stats.write_csv(f"{prefix}.tsv", separator="\t")
    r.astype("<f4").tofile(f"{prefix}.ld.bin")
    bim = stats.select("chrom", "variant", pl.lit(0), "pos", "effect_allele", "other_allele")
    for name in (f"{prefix}_ref.bim", f"{prefix}.bim"):
        bim.write_csv(name, separator="\t", include_header=False)
    frequencies = stats.select("chrom", "variant", "effect_allele", "other_allele", "freq", "n")
    frequencies.write_csv(f"{prefix}_frq.frq", separator="\t")


def simulate(people: Ancestries, folder: Path, seed: int, only_shared: bool, in_sample: bool) -> Locus:
    """Write one locus with one to three causal variants, in the formats of all three programs."""
    rng, shared = np.random.default_rng(seed), np.flatnonzero(people.common.all(axis=0))
    start = rng.integers(shared.size - _SHARED_VARIANTS)
    shared = shared[start : start + _SHARED_VARIANTS]
    span = np.arange(shared[0], shared[-1] + 1)
    window = shared if only_shared else span[people.common[:, span].any(axis=0)]
    causal = rng.choice(window, rng.integers(1, 4), replace=False)
    effects = _EFFECT_SD * rng.multivariate_normal([0, 0], [[1, _CORRELATION], [_CORRELATION, 1]], causal.size).T
    folder.mkdir()
    shared_z, shared_r = [], []
    for population, (name, n) in enumerate(zip(NAMES, _SIZES, strict=True)):
        rows = window[people.common[population, window]]
        genotypes = people.centred[population, rows].astype(float)
        sd, n_simulated = genotypes.std(axis=1), genotypes.shape[1]
        trait = effects[population] @ people.centred[population, causal]
        trait += rng.normal(0, np.sqrt(n_simulated / n), n_simulated)
        beta, se = genotypes @ trait / n_simulated / sd**2, 1 / sd / np.sqrt(n)
        r = np.corrcoef(genotypes if in_sample else people.counts[population, rows, :_PANEL])
        stats = pl.DataFrame(
            {"chrom": "1", "variant": people.ids[rows], "pos": people.positions[rows], "effect_allele": "A"}
            | {"other_allele": "G", "beta": beta, "se": se, "p": np.maximum(2 * ndtr(-np.abs(beta / se)), 1e-300)}
            | {"freq": people.freq[population, rows], "n": n}
        )
        _write_cohort(folder / name, stats, r)
        in_both = np.isin(rows, shared)
        shared_z.append((beta / se)[in_both])
        shared_r.append(r[np.ix_(in_both, in_both)])
    np.savez(folder / "sushie.npz", z=shared_z, r=shared_r, n=_SIZES, ids=people.ids[shared])
    return Locus(folder, set(people.ids[causal]), in_sample)


def fit_bayesgen(locus: Locus) -> Fit:
    cohorts = [(locus.folder / f"{name}.tsv", locus.folder / f"{name}.ld.bin") for name in NAMES]
    ld = {"in_sample": True} if locus.in_sample else {"ld_samples": _PANEL}
    began = time.process_time()
    with threadpool_limits(1):
        sets = bg.finemap(cohort=cohorts, threads=1, **ld).tables["sets"]
    return [listed.split(",") for listed in sets["variants"]], time.process_time() - began


def fit_susiex(locus: Locus) -> Fit:
    """Run SuSiEx with the multi-step fit of its own example. A fit that fails has no sets."""
    columns = {"chr": 1, "snp": 2, "bp": 3, "a1": 4, "a2": 5, "eff": 6, "se": 7, "pval": 8}
    options = {f"{name}_col": f"{number},{number}" for name, number in columns.items()}
    options |= {"sst_file": ",".join(f"{name}.tsv" for name in NAMES), "n_gwas": ",".join(map(str, _SIZES))}
    options |= {"ld_file": ",".join(NAMES), "out_dir": ".", "out_name": "susiex", "chr": "1", "bp": "1,100000000"}
    options |= {"mult-step": "True", "plink": "plink"}  # It requires the option, but has the LD and does not run plink.
    timing = run_once([need_program("SuSiEx"), *(f"--{key}={value}" for key, value in options.items())], locus.folder)
    sets: dict[str, list[str]] = {}
    for line in (locus.folder / "susiex.cs").read_text().splitlines()[1:]:
        number, variant, *_ = line.split("\t")
        sets.setdefault(number, []).append(variant)
    return list(sets.values()), timing.cpu_seconds


def fit_sushie(loci: list[Locus]) -> list[Fit]:
    python, script = Path(need_program("sushie")).with_name("python"), Path(__file__).with_name("sushie_peer.py")
    printed = run_once([python, script, *(locus.folder / "sushie.npz" for locus in loci)], loci[0].folder).stdout
    return [json.loads(line.removeprefix("sets")) for line in printed.splitlines() if line.startswith("sets")][1:]


def compare(loci: list[Locus], fits: dict[str, list[Fit]]) -> list[list[object]]:
    """Give each program's row. Sizes are also compared on the causal variants that every program has in a set."""
    sizes = {
        program: {
            (number, variant): len(members)
            for number, (locus, (sets, _)) in enumerate(zip(loci, by_locus, strict=True))
            for members in sorted(sets, key=len, reverse=True)
            for variant in locus.causal.intersection(members)
        }
        for program, by_locus in fits.items()
    }
    found_by_all = set.intersection(*map(set, sizes.values()))
    rows: list[list[object]] = []
    for program, by_locus in fits.items():
        sets = [(locus, members) for locus, (each, _) in zip(loci, by_locus, strict=True) for members in each]
        coverage = np.mean([bool(locus.causal.intersection(members)) for locus, members in sets])
        power = len(sizes[program]) / sum(len(locus.causal) for locus in loci)
        mean_size = np.mean([len(members) for _, members in sets])
        paired_size = np.mean([sizes[program][signal] for signal in found_by_all])
        figures = f"{coverage:.1%}", f"{power:.0%}", f"{mean_size:.2f}", f"{paired_size:.2f}"
        rows.append([program, len(sets), *figures, f"{np.mean([seconds for _, seconds in by_locus]):.2f}"])
    return rows


def run(folder: Path) -> str:
    need_program("sushie")
    need_program("SuSiEx")
    people, rows = Ancestries(1), []
    for number, (scenario, design) in enumerate(SCENARIOS.items()):
        loci = [simulate(people, folder / f"{number}.{seed}", seed, *design) for seed in range(_LOCI)]
        fits = {"bayesgen": list(map(fit_bayesgen, loci)), "sushie": fit_sushie(loci)}
        rows += [[scenario, *row] for row in compare(loci, fits | {"SuSiEx": list(map(fit_susiex, loci))})]
    header = ["Loci", "Program", "Sets", "Coverage", "Causal variants in a set", "Mean size", "Size on common signals"]
    return markdown_table([*header, "CPU seconds a locus"], rows)
