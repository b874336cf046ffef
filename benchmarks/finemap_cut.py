"""How far SuSiE's probabilities move with a locus's boundaries, and between a panel's genotypes and its store."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.ld import read_ld, write_ld
from bayesgen_cli.io.sumstats.read import read_sumstats
from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.study import FinemapStudy, study_of_sumstats
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.simulate.genotypes import simulate_genotypes
from bayesgen_cli.models.verify.cases.finemap.loci import sumstats
from benchmarks.harness import markdown_table, need_data

_WIDTH, _SHIFT, _FAR = 3_000_000, 500_000, 500_000
_LOCI, _POPULATION, _PANEL, _STUDY, _VARIANTS = 40, 5000, 500, 450_000, 600
_Z_SD, _SMALL_EFFECTS, _SMALL_Z_SD = 15.0, 20, 2.0
LIMIT = 0.05
CUT, STORE, IN_SAMPLE = "A boundary moves", "`--ld` for `--geno`", "A boundary moves, with in-sample LD"


def _changes(first: Result, second: Result, start: float = 0, end: float = np.inf) -> list[float]:
    """Give the largest change of a PIP in each signal that has a set in either fit, and lies from `start` to `end`."""
    both = first.tables["variants"].join(second.tables["variants"], "variant", "left")
    changes, seen = [], set[str]()
    for listed in (*first.tables["sets"]["variants"], *second.tables["sets"]["variants"]):
        members = both.filter(pl.col("variant").is_in(listed.split(",")))
        if members["pos"].is_between(start, end).all() and seen.isdisjoint(members["variant"]):
            changes.append(float(np.abs(members["pip"] - members["pip_right"].fill_null(0)).max()))
        seen.update(members["variant"])
    return changes


def _fit(study: FinemapStudy, start: int, end: int) -> Result:
    return finemap(study, Susie(), [f"{study.table['chrom'][0]}:{start}-{end}"])


def _moved(study: FinemapStudy, whole: Result, start: int) -> list[float]:
    """Move each boundary inwards in turn."""
    end = start + _WIDTH
    return [
        *_changes(whole, _fit(study, start + _SHIFT, end), start=start + _SHIFT + _FAR),
        *_changes(whole, _fit(study, start, end - _SHIFT), end=end - _SHIFT - _FAR),
    ]


def compare(stats: SumStats, panel: Genotypes, starts: range, folder: Path) -> dict[str, list[float]]:
    write_ld(ld_from_genotypes(panel), store := folder / f"{len(list(folder.iterdir()))}.ld.h5")
    from_genotypes, from_store = (study_of_sumstats(stats, ld) for ld in (panel, read_ld(store)))
    changes: dict[str, list[float]] = {CUT: [], STORE: []}
    for start in starts:
        whole = _fit(from_genotypes, start, start + _WIDTH)
        changes[CUT] += _moved(from_genotypes, whole, start)
        changes[STORE] += _changes(whole, _fit(from_store, start, start + _WIDTH))
    return changes


def _simulated(seed: int) -> tuple[SumStats, Genotypes, Genotypes]:
    """Give a study of one locus, an external panel, and the study's own genotypes."""
    rng = np.random.default_rng(seed)
    genotypes = filter_genotypes(simulate_genotypes(_PANEL + _POPULATION, _VARIANTS, seed=seed), Filters(maf=0.02))
    panel, own = (genotypes.take_samples(rows) for rows in np.split(np.arange(genotypes.n_samples), [_PANEL]))
    x = own.to_array()
    sd = x.std(axis=0)
    x = (x - x.mean(axis=0)) / sd / np.sqrt(_POPULATION)
    effects = np.zeros(sd.size)
    effects[rng.choice(sd.size, _SMALL_EFFECTS)] = rng.normal(0, _SMALL_Z_SD, _SMALL_EFFECTS)
    effects[rng.choice(sd.size, 3)] = rng.normal(0, _Z_SD, 3)
    z = (x @ effects + rng.normal(size=_POPULATION)) @ x
    stats = sumstats(z / np.sqrt(1 - z**2 / _STUDY), 1 / sd / np.sqrt(_STUDY), _STUDY)
    return replace(stats, table=stats.table.with_columns(genotypes.variants.select(VARIANT_COLUMNS))), panel, own


def run(folder: Path) -> str:
    height = need_data("height-chr22")
    stats, panel = read_sumstats(height / "ukb_height_chr22.fastGWA.gz"), read_genotypes([f"{height}/1000G_eur_chr22"])
    found = {"Height": compare(stats, panel, range(17_000_000, 48_000_001, 1_000_000), folder)}
    found["Simulated"] = totals = defaultdict(list)
    for stats, panel, own in map(_simulated, range(_LOCI)):
        for name, changes in compare(stats, panel, range(1, 2), folder).items():
            totals[name] += changes
        study = study_of_sumstats(stats, own, in_sample=True)
        totals[IN_SAMPLE] += _moved(study, _fit(study, 1, 1 + _WIDTH), 1)
    rows = [
        [trait, name, len(each), f"{np.median(each):.3f}", f"{max(each):.3f}", sum(x >= LIMIT for x in each)]
        for trait, comparisons in found.items()
        for name, each in comparisons.items()
    ]
    return markdown_table(["Trait", "Change", "Signals", "Median shift", "Largest", f"{LIMIT} or more"], rows)
