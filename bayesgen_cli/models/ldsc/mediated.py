"""Mediated expression score regression (MESC): the heritability that acts through genes' cis-regulated expression.

The model is E[z²] = intercept + N (sum(tau_C l_C) + sum(pi_D L_D)). l_C is a variant's LD score with annotation C. L_D
is its *expression score* with bin D of the genes: the sum of its r² with their expression. pi_D is the mean squared
effect of those genes' expression on the trait.

Each of `scores.genes` has its cis variants' `rows` in the regression, their r² with its expression (`terms`), and those
terms' sampling variances (`noise`). `scored` holds the trait's study and its LD scores. A `Jackknifed` has the estimate
in row 0 of its `values`, and a replicate without each block in the other rows.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.ld_scores import Categories
from bayesgen_cli.data.liability import QUANTITATIVE, Prevalence
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.inference.jackknife import Jackknifed
from bayesgen_cli.models.ldsc.checks import h2_above_one, too_many_blocks
from bayesgen_cli.models.ldsc.expression_scores import GeneScores
from bayesgen_cli.models.ldsc.heritability import DEFAULTS, LdscSettings, fit_scored, intercept_of, without_outliers
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_cli.models.ldsc.tables import Estimate, scaled, summary_table
from bayesgen_kernels.arrays import Floats

TABLES = ("summary", "gene_bins", "genes")
N_BINS = 5
"""By default, genes go into this many bins, each with its own mean squared effect."""
_MIN_GENES_PER_BIN = 10
"""With fewer genes for each bin, the run stops."""
_MAX_UNCORRECTED = 0.25
"""At most this share of the cis h2 may lie in bins whose noise is too large to be corrected in full."""


def _binned(scores: GeneScores, n_variants: int, n_bins: int) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Bin the genes. Return their table, and each bin's expression scores and sampling variances, as bins by variants.

    Genes are ranked by the r² of their lead eQTL. The estimate of cis h2 also errs with the eQTLs' LD, so a ranking by
    it would put that error into each bin's total.
    """
    if len(scores.genes) < _MIN_GENES_PER_BIN * n_bins:
        raise InputError(
            f"{scores.source}: only {len(scores.genes):,} of its genes can be used, and each of {n_bins} bins needs "
            f"{_MIN_GENES_PER_BIN}. Give more genes, on the variants' genome build, or lower --bins."
        )
    genes = sorted(scores.genes, key=lambda gene: (round(float(gene.terms.max()), 6), gene.name))
    bins = np.arange(len(genes)) * n_bins // len(genes)
    values, noise = np.zeros((2, n_bins, n_variants))
    for gene, number in zip(genes, bins, strict=True):
        values[number, gene.rows] += gene.terms
        noise[number, gene.rows] += gene.noise
    rows = [(gene.name, gene.cis_h2, gene.rows.size) for gene in genes]
    return pl.DataFrame(rows, ["gene", "cis_h2", "n_variants"], orient="row").with_columns(bin=bins + 1), values, noise


def _shrunk_cis_h2(scores: GeneScores, weight_scores: Floats) -> dict[str, float]:
    """Give each gene's best linear prediction of its cis h2, which lies nearer the mean than its estimate does.

    Genes are binned by the same data, so the estimates of the top bin are too high on average, and those of the bottom
    bin too low. From n samples and m independent variants, an estimate's variance is (4 h2 (1 - h2)^2 + 2 m / n) / n.
    """
    # A variant counts as 1 over its LD score among the regression's variants, and these add up to m.
    independent = 1 / np.maximum(weight_scores, 1)
    h2, n, m = np.transpose([(gene.cis_h2, gene.n, independent[gene.rows].sum()) for gene in scores.genes])
    noise = np.mean((4 * h2.clip(0, 1) * np.square(1 - h2.clip(0, 1)) + 2 * m / n) / n)
    reliability = 1 - noise / max(h2.var(), noise)
    return dict(zip((gene.name for gene in scores.genes), h2.mean() + reliability * (h2 - h2.mean()), strict=True))


def mediated(
    scored: Scored,
    scores: GeneScores,
    n_bins: int = N_BINS,
    settings: LdscSettings = DEFAULTS,
    prevalence: Prevalence = QUANTITATIVE,
) -> Result:
    """Estimate the heritability that is mediated by gene expression (Yao et al. 2020). The result has `TABLES`.

    This is stratified LD score regression with the expression scores of `n_bins` bins of genes as further regressors. A
    bin mediates its slope times the sum of its genes' cis h2.
    """
    design, factor = scored.design, prevalence.factor(scored.study.stats)
    genes, values, noise = _binned(scores, design.total.size, n_bins)
    shrunk = pl.col("gene").replace_strict(_shrunk_cis_h2(scores, design.weight_scores), return_dtype=pl.Float64)
    bins = genes.group_by("bin", maintain_order=True).agg(n_genes=pl.len(), mean_cis_h2=shrunk.mean())
    # The bins have a variant count M of 0, so they take no part in the regression weights.
    names = (*design.categories.names, *(f"expression bin {number}" for number in bins["bin"]))
    categories = Categories(names, np.pad(design.categories.counts, (0, n_bins)))
    values = np.vstack([design.values, values.astype(design.values.dtype)])
    design = replace(design, values=values, noise=noise, categories=categories)
    scored = without_outliers(replace(scored, design=design), settings, partitioned=True)
    fit = fit_scored(scored, settings)

    # Scale up to every chromosome in the LD scores, as the h2 that is not mediated is.
    bin_cis_h2 = (bins["n_genes"] * bins["mean_cis_h2"]).to_numpy() / scored.study.covered
    squared_effects = Jackknifed(fit.tau.values[:, -n_bins:])
    by_bin = Jackknifed(squared_effects.values * bin_cis_h2)
    h2_mediated = Jackknifed(by_bin.values.sum(axis=1))
    total = Jackknifed(h2_mediated.values + fit.total.values)
    has_share = bool((total.values > 0).all())
    estimates: dict[str, Estimate] = {"h2_mediated": h2_mediated, "h2_not_mediated": fit.total, "h2": total}
    estimates |= {f"{name}_liability": scaled(value, factor) for name, value in estimates.items() if factor}
    estimates["share_mediated"] = Jackknifed(h2_mediated.values / total.values) if has_share else (None, None)
    estimates["intercept"] = intercept_of(fit)
    by_name = {"squared_effect": squared_effects, "h2_mediated": by_bin}
    for name, estimate in by_name.items():
        bins = bins.with_columns(pl.Series(name, estimate.estimate), pl.Series(f"{name}_se", estimate.se))
    for name, estimate in by_name.items():
        bins = bins.with_columns(map(pl.Series, (f"{name}_lower", f"{name}_upper"), estimate.satterthwaite_interval()))
    n_blocks = settings.blocks(design)
    warnings = [*scored.study.warnings, *too_many_blocks(n_blocks, design.independent_blocks)]
    warnings += [] if has_share else ["h2 is not clearly positive, so the mediated share is undefined."]
    methods = scores.methods + Methods(
        f"The heritability mediated by the expression of {genes.height:,} genes, in {n_bins} bins by their lead eQTL, "
        f"was estimated by mediated expression score regression on {scored.study.index.size:,} variants, "
        f"allowing for the scores' sampling error. Standard errors are from a jackknife over {n_blocks} blocks.",
        ("yao2020",),
    )
    tables = dict(zip(TABLES, (summary_table(estimates, n_blocks), bins, genes), strict=True))
    record = {"model": "MESC", "n_variants": scored.study.index.size, "n_genes": genes.height}
    dropped = pl.concat([scored.study.stats.dropped, scores.dropped])
    failures = h2_above_one(scored.study.stats.name, total, factor)
    uncorrected = bin_cis_h2[fit.too_noisy].sum() / bin_cis_h2.sum()
    if uncorrected > _MAX_UNCORRECTED:
        failures += (
            f"{scores.source}: in bins with {uncorrected:.0%} of the cis h2, the expression scores are mostly sampling "
            "noise, so h2_mediated is only a lower bound. Use an eQTL study with more samples.",
        )
    return Result(tables, {}, dropped, methods, failures, tuple(warnings), record)
