"""Tables of cis-eQTL statistics, and of genes' expression."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.chromosomes import chromosomes_in
from bayesgen_cli.data.design import build_design
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.expression import Eqtls, Expression
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.samples import match_samples
from bayesgen_cli.io.id_tables import VARIANT_NAMES, variant_column
from bayesgen_cli.io.patterns import matching_files
from bayesgen_cli.io.table import Table, open_table
from bayesgen_cli.io.traits import read_covariates

_GENE = ("gene", "gene_id", "phenotype_id", "molecular_trait_id", "pid", "geneid", "probe")
_CHROM = ("chr", "chrom", "chromosome", "gene_chr")
_POS = ("gene_coord", "gene_loc", "tss", "pos", "position", "gene_pos", "start")
_NOT_SAMPLES = ("end", "stop", "gid", "strand")
_Z, _BETA, _SE = ("z", "zscore", "t", "t_stat"), ("beta", "slope", "b"), ("se", "slope_se")
_N = ("n", "nrsamples", "sample_size")
_MIN_SAMPLES = 23
"""This many samples are needed beyond the number of covariates."""
_ROWS_PER_JOIN = 2_000_000


def _require_column(table: Table, names: Sequence[str], what: str) -> str:
    """Find the column that has any of `names`, or stop and say that it should hold `what`."""
    if (column := table.find(*names)) is None:
        raise InputError(
            f"{table.source}: no column holds {what}. Call it {names[0]!r}; there are {examples(table.columns, 12)}."
        )
    return column


def _sample_size(table: Table, given: float | None) -> pl.Series | float:
    """Return the given N, or else each row's own."""
    if given is not None:
        return given
    if (column := table.find(*_N, "an")) is None:
        raise InputError(f"{table.source}: there is no column of sample sizes. Give --eqtl-n.")
    # The eQTL Catalogue's column `an` counts alleles, of which a sample has two.
    n = table.numbers(column) / (2 if column == table.find("an") else 1)
    table.refuse(column, n < 3, "is too small for a sample size. Correct it, or give --eqtl-n.")
    return n


def _eqtl_blocks(path: str, variants: pl.Series, n: float | None) -> Iterator[pl.DataFrame]:
    """Yield blocks of `gene variant z n`, with IDs from the column that best matches `variants`."""
    with open_table(path, _GENE) as file:
        header, id_column = file.header, ""
        gene = _require_column(header, _GENE, "the gene")
        z = header.find(*_Z)
        effects = (
            [z]
            if z
            else [_require_column(header, _BETA, "z or the effect"), _require_column(header, _SE, "the standard error")]
        )
        _require_column(header, VARIANT_NAMES, "the variant's ID")
        others = [column for name in (*VARIANT_NAMES, *_N, "an") if (column := header.find(name))]
        for block in file.blocks([gene, *effects, *others]):
            id_column = id_column or variant_column(block, variants)
            block.refuse(gene, block.cells[gene].is_null(), "names no gene. Fill it in, or remove the row.")
            scores = block.numbers(z) if z else block.numbers(effects[0]) / block.numbers(effects[1])
            table = block.cells.select(gene=gene, variant=id_column).with_columns(z=scores, n=_sample_size(block, n))
            yield table.cast({"z": pl.Float32, "n": pl.Float32})


def _in_batches(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small blocks, since each join with the variants has a fixed cost."""
    batch, rows = [], 0
    for block in blocks:
        batch.append(block)
        if (rows := rows + block.height) >= _ROWS_PER_JOIN:
            yield pl.concat(batch)
            batch, rows = [], 0
    if batch:
        yield pl.concat(batch)


def read_eqtls(patterns: Sequence[str | Path], variants: pl.Series, n: float | None = None) -> Eqtls:
    """Read every tested pair of a gene and one of `variants`. Only z² is used, so alleles are not read."""
    paths = [name for pattern in patterns for name in matching_files(str(pattern))]
    known = variants.to_frame("variant").with_row_index("index")
    source = ", ".join(map(str, patterns))
    kept, absent, genes = [], [], []
    n_rows = 0
    for batch in _in_batches(block for path in paths for block in _eqtl_blocks(path, variants, n)):
        batch = batch.join(known, "variant", "left")
        kept.append(
            batch.filter(pl.col("index").is_not_null()).select(pl.col("gene").cast(pl.Categorical), "index", "z", "n")
        )
        absent.append(batch.filter(pl.col("index").is_null())["variant"].fill_null("NA").unique())
        genes.append(batch["gene"].unique())
        n_rows += batch.height
    pairs, unknown = pl.concat(kept), pl.concat(absent).unique().sort()
    if pairs.is_empty():
        raise InputError(
            f"{source}: no variant ID is shared with the study and the LD scores. This has {examples(unknown)}; "
            f"they have {examples(variants)}. Add a column `rsid` with their IDs."
        )
    usable = (pl.col("z").is_finite() & pl.col("n").is_not_null()).fill_null(False)
    # Some tables repeat a pair for each allele of a site. Exact copies are kept once, and rows that differ are dropped.
    distinct = pairs.filter(usable).with_columns(pl.col("z").abs()).unique()
    if distinct.is_empty():
        raise InputError(f"{source}: no pair has both z and N. Check those columns.")
    conflict = distinct.select("gene", "index").is_duplicated()

    def dropped_pairs(rows: pl.DataFrame, reason: str) -> pl.DataFrame:
        labels = rows["gene"].cast(pl.String) + " " + variants.gather(rows["index"])
        return dropped_rows("eQTL pair", labels.unique().sort(), reason)

    every_gene = pl.concat(genes).unique().sort()
    differing = distinct.filter(conflict)
    distinct = distinct.filter(~conflict)
    unused_genes = every_gene.filter(~every_gene.is_in(distinct["gene"].unique().cast(pl.String).implode()))
    dropped = [
        dropped_rows("eQTL variant", unknown, "not among the regression's variants"),
        dropped_pairs(pairs.filter(~usable), "no z or N"),
        dropped_pairs(differing, "listed more than once, with different values"),
        dropped_rows("gene", unused_genes, "none of its variants is in the regression"),
    ]
    log.info(f"{source}: {distinct.height:,} of {n_rows:,} pairs of a gene and a variant are used.")
    return Eqtls(distinct, source, pl.concat(dropped))


def read_expression(path: str | Path, genotypes: Genotypes, covar: str | Path | None = None) -> Expression:
    """Read expression levels and their covariates, for the samples that are genotyped.

    The table has a row per gene, with its chromosome and position and then a column per sample, as a phenotype BED
    does.
    """
    if covar is not None and str(covar) == str(path):
        raise SettingError("--covar must be a table of its own, with a row per sample.")
    with open_table(path, (*_GENE, *_CHROM)) as file:
        header = file.header
        gene = _require_column(header, (*_GENE, "id"), "the gene")
        chrom = _require_column(header, _CHROM, "the gene's chromosome")
        pos = _require_column(header, _POS, "the gene's position")
        labels = {
            header.find(name) for name in (*_GENE, *_CHROM, *_POS, *_NOT_SAMPLES, "id")
        } | header.placeholder_columns
        names = [column for column in header.columns if column not in labels]
        ids = pl.DataFrame({"iid": names}, {"iid": pl.String}).with_columns(fid=pl.lit(None, pl.String))
        match = match_samples(genotypes.samples, ids, header.source)
        covariates = [] if covar is None else read_covariates(covar, genotypes)
        analysed = np.logical_and.reduce([match.found, *(column.is_not_null().to_numpy() for column in covariates)])
        columns = [names[row] for row in match.rows[analysed]]
        table = file.read([gene, chrom, pos, *columns])
    numbers = [table.numbers(column).cast(pl.Float32) for column in columns]
    empty = np.zeros_like(analysed)
    empty[analysed] = [not column.count() for column in numbers]
    analysed &= ~empty
    if analysed.sum() < (needed := _MIN_SAMPLES + len(covariates)):
        raise InputError(
            f"{header.source}: too few samples: {analysed.sum()} have expression, genotypes and every covariate, and "
            f"{needed} are needed. Check the IDs and the missing values."
        )
    for column in (gene, chrom, pos):
        table.refuse(column, table.text(column).is_null(), "is missing. Fill it in, or remove the row.")
    table.refuse(gene, ~table.cells[gene].is_first_distinct(), "is listed before. Give each gene one row.")
    genes = table.cells.select(gene=gene, chrom=chrom).with_columns(pos=table.whole_numbers(pos))
    if not chromosomes_in(genes["chrom"]) & chromosomes_in(genotypes.variants["chrom"]):
        raise InputError(
            f"{header.source}: no gene is on a chromosome that {genotypes.name} has. Check column {chrom!r}."
        )
    values = np.column_stack([column.to_numpy() for column in numbers if column.count()])
    design = build_design(covariates, analysed, str(covar)).matrix[analysed]
    iids = genotypes.samples["iid"]
    dropped = [
        dropped_rows("sample", iids.filter(~match.found | empty), "no expression"),
        dropped_rows("sample", iids.filter(match.found & ~empty & ~analysed), "a covariate is missing"),
        match.dropped("in the expression table, with no genotypes", genotypes.dropped),
    ]
    return Expression(genes, np.flatnonzero(analysed), values, design, header.source, pl.concat(dropped))
