"""Every subcommand and method of `ldsc`."""

from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.io.genotypes import read_genotypes
from benchmarks.survey import Job, Suite, bayesgen, survey

_PEOPLE, _PER_GENE, _NEAR_GENE = 600, 100, 150
_ONE, _TWO = "--sumstats gwas.trait1.tsv", "--sumstats gwas.trait1.tsv,gwas.trait2.tsv"
_FILES = "--ref-ld model --w-ld plain"
_PANEL = """
from bayesgen_cli.io.ld import read_ld
from bayesgen_cli.io.result import write_result
from bayesgen_cli.io.sumstats import read_sumstats
from bayesgen_cli.models.ldsc.scored import match_study, with_panel
panel, studies = read_ld('ld.h5'), (read_sumstats(f'gwas.trait{k}.tsv') for k in (1, 2))
def scored(*studies):
    return with_panel([match_study(stats, panel.variants, panel.name) for stats in studies], panel)
"""
_SCORES = """
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.result import write_result
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ldsc.scores import score_tables
write_result(score_tables(ld_from_genotypes(read_genotypes('g')))[0], 'o')
"""
_EQTLS = """
from bayesgen_cli.io.expression import read_eqtls
from bayesgen_cli.models.ldsc.expression_scores import from_eqtls
[study] = scored(next(studies))
genes = from_eqtls(study, read_eqtls(['eqtls.tsv'], study.study.stats.table['variant']))
"""


def _script(module: str, call: str, before: str = "") -> str:
    return f"{_PANEL}from bayesgen_cli.models.ldsc.{module} import *\n{before}write_result({call}, 'o')"


def _write_genes(folder: Path, rng: np.random.Generator) -> None:
    genotypes = read_genotypes([folder / "g"])
    variants, middles = genotypes.variants, np.arange(_PER_GENE, genotypes.n_variants - _PER_GENE, _PER_GENE)
    names = pl.Series("gene", [f"gene{k}" for k in range(middles.size)])
    values = genotypes.take_variants(middles).to_array() + rng.normal(size=(_PEOPLE, middles.size))
    expression = pl.DataFrame(values.round(3), genotypes.samples["iid"].to_list(), orient="col")
    variants[middles].select(names, "chrom", "pos").hstack(expression).write_csv(folder / "genes.tsv", separator="\t")
    near = (middles[:, None] + np.arange(_NEAR_GENE) - _NEAR_GENE // 2).ravel()
    pairs = pl.DataFrame([names.gather(np.arange(near.size) // _NEAR_GENE), variants["variant"].gather(near)])
    pairs.with_columns(z=rng.normal(0, 2, near.size).round(3), n=400).write_csv(folder / "eqtls.tsv", separator="\t")


def prepare(folder: Path, variants: int) -> None:
    rng = np.random.default_rng(1)
    bayesgen(folder, f"simulate genotypes --samples {_PEOPLE} --variants {variants} --chromosomes 3 --out g")
    bayesgen(folder, "ld --geno g --out ld.h5")
    bayesgen(folder, f"simulate sumstats --ld ld.h5 --n {variants} --h2 0.15 --traits 2 --out gwas")
    flags = pl.DataFrame(1 * (rng.random((variants, 24)) < 0.2))
    flags.select(read_genotypes([folder / "g"]).variants["variant"], pl.all()).write_csv(folder / "annot.csv")
    bayesgen(folder, "ldsc scores --geno g --annot annot.csv --out model")
    bayesgen(folder, "ldsc scores --geno g --out plain")
    _write_genes(folder, rng)


SUITES = [
    Suite(
        f"A panel of {_PEOPLE} people at 2,500, 9,000 and 90,000 variants, with 24 annotations, and a gene to every "
        f"{_PER_GENE} variants.",
        (2500, 9000, 90_000),
        prepare,
        [
            Job("`scores`", "ldsc scores --geno g --out o", _SCORES, report="o"),
            Job("`scores --annot`", "ldsc scores --geno g --annot annot.csv --out o"),
            Job(
                "`h2`",
                f"ldsc h2 {_ONE} --ld ld.h5 --out o",
                _script("heritability", "heritability(*scored(next(studies)))"),
            ),
            Job("`h2`, annotations in ldsc's files", f"ldsc h2 {_ONE} {_FILES} --out o", report="o"),
            Job(
                "`h2 --method hdl`",
                f"ldsc h2 {_ONE} --ld ld.h5 --method hdl --out o",
                _script("hdl", "hdl_h2(next(studies), panel)"),
            ),
            Job(
                "`h2 --method ldak`, alpha and weights",
                f"ldsc h2 {_ONE} --ld ld.h5 --method ldak --alpha estimate --ld-weights classic --out o",
                _script("ldak", "ldak_h2(next(studies), panel, LdakModel(None, 'classic'))"),
                first_run=True,
            ),
            Job(
                "`rg`",
                f"ldsc rg {_TWO} --ld ld.h5 --out o",
                _script("correlation", "correlations(list(map(CorrelatedStudy, scored(*studies))))"),
                report="o",
            ),
            Job(
                "`rg --method hdl`",
                f"ldsc rg {_TWO} --ld ld.h5 --method hdl --out o",
                _script("hdl", "hdl_rg(studies, panel)"),
            ),
            Job(
                "`local`",
                f"ldsc local {_TWO} --ld ld.h5 --out o",
                _script("local", "local(studies, panel)"),
                first_run=True,
                report="o",
            ),
            Job(
                "`mediated --eqtl`",
                f"ldsc mediated {_ONE} --ld ld.h5 --eqtl eqtls.tsv --bins 2 --out o",
                _script("mediated", "mediated(study, genes, 2)", _EQTLS),
            ),
            Job(
                "`mediated --expression`",
                f"ldsc mediated {_ONE} --ld ld.h5 --expression genes.tsv --geno g --bins 2 --out o",
            ),
            Job(
                "`effect-sizes`",
                f"ldsc effect-sizes {_ONE} --ld ld.h5 --out o",
                _script("effect_sizes", "effect_sizes(next(studies), panel)"),
                report="o",
            ),
        ],
    )
]


def run(folder: Path) -> str:
    return survey(folder, SUITES)
