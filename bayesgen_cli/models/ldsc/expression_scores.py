"""Expression scores: for each variant, its squared correlations with the expression of nearby genes, added up.

They are the regressors of mediated expression score regression (MESC), which asks how much of a trait's heritability
acts through gene expression. `scored` is the trait's study with its LD scores. The *regression's variants* are its
rows, and `scored.study.index` gives their positions among the `n_reference` variants of the LD reference.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.alleles import match_alleles
from bayesgen_cli.data.chromosomes import chromosome_key, chromosome_keys
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.expression import Eqtls, Expression
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, Genotypes
from bayesgen_cli.data.ld import unbiased_r2
from bayesgen_cli.data.ld_scores import BASE
from bayesgen_cli.data.result import Methods
from bayesgen_cli.execution.stages import Stages, over_items, run_whole
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_kernels.arrays import Floats, Ints, Singles

CIS_KB = 500.0
"""By default, a gene's cis variants lie within this distance of it."""
MIN_CIS_VARIANTS = 10
"""A gene with fewer cis variants is dropped."""
_TOO_FEW = f"under {MIN_CIS_VARIANTS} of the regression's variants are near it"
_H2_GRID = np.linspace(0, 0.995, 200)
"""Only the mean cis h2 of a bin of genes is used, so one evaluation on this grid is fine enough."""
_SELECTED_Z = 2.0
"""A file in which nearly every |z| is above this holds only significant eQTLs, which would bias the scores."""


@dataclass(frozen=True)
class GeneTerms:
    """One gene's cis heritability, and what it adds to the expression scores of its cis variants."""

    name: str
    cis_h2: float
    rows: Ints
    """These are the cis variants' rows of the regression."""
    terms: Singles
    """Each is a variant's unbiased r² with the gene's expression."""
    n: float
    """This is the number of samples behind those, less any covariates."""

    @property
    def noise(self) -> Singles:
        """Return the sampling variance of each term, which is (4 r² (1 - r²)² + 2 / n) / n."""
        return (4 * self.terms * np.square(1 - self.terms) + 2 / self.n) / self.n


@dataclass(frozen=True)
class GeneScores:
    """The genes that can be used, with those that were dropped and a sentence on where their terms came from."""

    genes: Sequence[GeneTerms]
    dropped: pl.DataFrame
    methods: Methods
    source: str


def from_eqtls(scored: Scored, eqtls: Eqtls) -> GeneScores:
    """Compute expression scores from eQTL statistics, which were read for the variants of `scored`.

    `eqtls.pairs` has a row for each gene and variant, with the variant's `index` in the regression, z and n. A pair's
    r² is z² / (z² + n - 2). A gene's cis h2 comes from LD score regression through the origin: it is M mean(r² / l),
    where l are the LD scores and M is the number of variants in the span of its cis variants.
    """
    if eqtls.pairs.select((pl.col("z").abs() > _SELECTED_Z).mean()).item() > 0.99:
        raise InputError(f"{eqtls.source}: nearly every pair is significant. Give all tested pairs, not only the hits.")
    design, index, names = scored.design, scored.study.index, scored.design.categories.names
    base = slice(names.index(BASE), names.index(BASE) + 1) if BASE in names else slice(None)
    scores = np.maximum(design.values[base].sum(axis=0), 1)
    # h2 refers to the M variants that the LD scores sum over, of which there are this many per reference variant.
    counted_per_row = design.categories.counts[base].sum() / scored.study.n_reference
    pairs = eqtls.pairs.sort(pl.col("gene").to_physical(), "index")
    gene_runs = pairs["gene"].rle().struct.unnest()
    cuts = gene_runs["len"].cum_sum().to_numpy()[:-1]
    chi2, n = pairs["z"].to_numpy() ** 2, pairs["n"].to_numpy()
    by_gene = np.split(pairs["index"].to_numpy(), cuts), np.split(unbiased_r2(chi2 / (chi2 + n - 2), n - 2), cuts)
    genes, too_few_variants = [], []
    for name, rows, terms, sizes in zip(gene_runs["value"].cast(pl.String), *by_gene, np.split(n, cuts), strict=True):
        if rows.size < MIN_CIS_VARIANTS:
            too_few_variants.append(name)
            continue
        n_cis_variants = counted_per_row * (index[rows[-1]] - index[rows[0]] + 1)
        genes.append(
            GeneTerms(name, float(n_cis_variants * np.mean(terms / scores[rows])), rows, terms, 1 / np.mean(1 / sizes))
        )
    methods = Methods("Expression scores and cis heritabilities came from eQTL summary statistics.")
    dropped = pl.concat([eqtls.dropped, dropped_rows("gene", sorted(too_few_variants), _TOO_FEW)])
    return GeneScores(genes, dropped, methods, eqtls.source)


def cis_heritability(x: Floats, y: Floats, dof: int) -> float:
    """Estimate a gene's cis h2 by REML, to the nearest 0.005.

    `x` is variants by samples. Its rows and the expression `y` must be free of the covariates, which leave `dof`
    degrees of freedom.
    """
    log_likelihood = Spectrum.of_markers(x, y, dof).at(_H2_GRID / (1 - _H2_GRID)).log_likelihood
    return float(_H2_GRID[log_likelihood.argmax()])


def _unit_rows(rows: np.ndarray, basis: Floats) -> Floats:
    """Impute each row's missing values by its mean, project out the covariates' `basis`, and scale it to length 1.

    A row that the covariates explain becomes 0.
    """
    observed = ~np.isnan(rows)
    means = np.where(observed, rows, 0).sum(axis=1, dtype=float) / observed.sum(axis=1).clip(1)
    centred = np.where(observed, rows - means[:, None], 0)
    residuals = centred - centred @ basis @ basis.T
    lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
    varies = lengths > 1e-6 * np.linalg.norm(centred, axis=1, keepdims=True)
    return np.ascontiguousarray(residuals / np.where(varies, lengths, np.inf))


def _windows(variants: pl.DataFrame, genes: pl.DataFrame, cis_bases: float) -> Iterator[tuple[int, Ints]]:
    """Yield each gene's number, and the rows of the variants within `cis_bases` of it."""
    placed = variants.select("pos", key=chromosome_keys(variants["chrom"])).with_row_index().sort("pos", "index")
    chromosomes = {key: (part["pos"].to_numpy(), part["index"].to_numpy()) for (key,), part in placed.group_by("key")}
    for number, (key, pos) in enumerate(genes.select(chromosome_key("chrom"), "pos").iter_rows()):
        positions, index = chromosomes.get(key, (np.zeros(0), np.zeros(0)))
        near = slice(np.searchsorted(positions, pos - cis_bases), np.searchsorted(positions, pos + cis_bases, "right"))
        yield number, index[near]


def plan_from_individuals(
    scored: Scored, genotypes: Genotypes, expression: Expression, cis_kb: float = CIS_KB, threads: int = 1
) -> Stages[GeneScores]:
    """Compute expression scores at the regression's variants from the donors' genotypes and expression.

    A gene's cis variants lie within `cis_kb` of it, and its cis h2 is estimated by REML.

    Each gene is a unit of work that can run alone.
    """
    pairs = match_alleles(
        scored.study.stats.table.select(VARIANT_COLUMNS), genotypes.variants, ignore_alleles=True
    ).pairs
    if pairs.is_empty():
        raise InputError(f"{genotypes.name}: none of its variants is in the study and the LD scores. Check the IDs.")
    pairs = pairs.sort("row")
    rows = pairs["row"].to_numpy().astype(np.int64)
    shared = genotypes.take_variants(pairs["index"].to_numpy().astype(np.int64)).take_samples(expression.samples)
    basis = np.linalg.qr(expression.design)[0]
    dof = len(basis) - basis.shape[1]

    def fit(window: tuple[int, Ints]) -> GeneTerms | str:
        """Fit one gene, or return the reason why it is dropped."""
        number, cis_rows = window
        if cis_rows.size < MIN_CIS_VARIANTS:
            return _TOO_FEW
        x = _unit_rows(shared.take_variants(cis_rows.astype(np.int64)).to_array().T, basis)
        y = _unit_rows(expression.values[[number]], basis)[0]
        if not (x.any() and y.any()):
            return "its expression, or every variant near it, is constant"
        if (h2 := cis_heritability(x, y, dof)) == 0:
            return "its cis h2 is 0"
        # The rows of x, and y, have length 1, so their products are correlations.
        terms = unbiased_r2((x @ y) ** 2, dof - 1) * x.any(axis=1)
        return GeneTerms(expression.genes["gene"][number], h2, rows[cis_rows], terms.astype(np.float32), dof)

    methods = Methods(
        f"Expression scores came from each gene's correlations with the variants within {cis_kb:g} kb, in "
        f"{len(basis):,} samples, and cis heritabilities from REML."
    )

    def gather(fitted: Iterator[GeneTerms | str]) -> GeneScores:
        outcomes = []
        with progress("Genes") as update:
            for outcome in fitted:
                outcomes.append(outcome)
                update(len(outcomes), expression.genes.height)
        reasons = pl.Series([outcome if isinstance(outcome, str) else None for outcome in outcomes], dtype=pl.String)
        dropped_genes = expression.genes.select(kind=pl.lit("gene"), id="gene", reason=reasons).drop_nulls().sort("id")
        genes = [outcome for outcome in outcomes if isinstance(outcome, GeneTerms)]
        return GeneScores(
            genes, pl.concat([genotypes.dropped, expression.dropped, dropped_genes]), methods, expression.source
        )

    return over_items("genes", fit, _windows(shared.variants, expression.genes, 1000 * cis_kb), threads, gather)


from_individuals = run_whole(plan_from_individuals)
