"""One study's association results, and their approximate Bayes factors (Wakefield 2009)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.alleles import variant_labels
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.models.coloc.groups import Groups
from bayesgen_cli.models.coloc.settings import TraitScale
from bayesgen_cli.models.finemap.settings import MAX_SD_OF_LINEAR_FIT, SD_OF_LOG_ODDS, SD_PER_TRAIT_SD
from bayesgen_cli.models.finemap.single import normal_log_bf
from bayesgen_kernels.arrays import Bools, Floats, Ints

_MAX_SD_RATIO = 3.0
"""The regression's estimate of a trait's SD is not trusted if the typical variant implies this many times as much."""
_MAX_MAGNITUDE = 1e50
"""Beyond this, the squares of z and of 1 / se could overflow."""


@dataclass(frozen=True)
class Associations:
    """The results of one study, which may be of many genes. Every array has an entry for each row."""

    z: Floats
    se: Floats
    n: Floats
    genotype_ss: Floats
    """This is the sum of squares of the allele counts, 2f(1 - f) n, or 0 where it is not known."""
    given_sd: Floats
    """This is the trait's SD, or NaN where it is to be estimated."""
    log_odds: Bools
    """This marks the effects that are log odds ratios."""
    overall_sd: float
    """This is the trait SD that all the rows imply. It stands in for a gene that has no estimate of its own."""

    def trait_sd(self, rows: Ints, genes: Groups, used: Bools | None = None) -> Floats:
        """Return each gene's trait SD, or NaN for log odds ratios. An estimate is from those `rows` that are `used`."""
        first_rows = rows[genes.starts]
        sd, log_odds = self.given_sd[first_rows], self.log_odds[first_rows]
        if (np.isnan(sd) & ~log_odds).any():
            genotype_ss = self.genotype_ss[rows] if used is None else self.genotype_ss[rows] * used
            estimate = _estimate_sd(self.se[rows], genotype_ss, genes)
            sd = np.where(np.isnan(sd), np.nan_to_num(estimate, nan=self.overall_sd), sd)
        return np.where(log_odds, np.nan, sd)

    def log_bfs(self, rows: Ints, genes: Groups, trait_sd: Floats) -> Floats:
        """Return the natural log Bayes factors of `rows`, given each gene's `trait_sd`."""
        prior_sd = np.where(np.isnan(trait_sd), SD_OF_LOG_ODDS, SD_PER_TRAIT_SD * trait_sd)
        return normal_log_bf(self.z[rows], np.square(genes.repeat(prior_sd) / self.se[rows]))


def _estimate_sd(se: Floats, genotype_ss: Floats, genes: Groups) -> Floats:
    """Estimate each gene's trait SD, or give NaN if no variant has both a standard error and a `genotype_ss`.

    Since se² is about var(y) / `genotype_ss`, var(y) is the slope of `genotype_ss` on 1 / se², through the origin.
    This is the estimate that the coloc package documents. One wrong standard error can take it to nearly 0, so the
    geometric mean of the variants' own estimates replaces it where the two are far apart.
    """
    usable = (genotype_ss > 0) & (se > 0)
    with np.errstate(all="ignore"):
        precision = np.where(usable, 1 / np.square(se), 0)
        by_regression = np.sqrt(genes.sum(precision * genotype_ss) / genes.sum(np.square(precision)))
        log_variances = np.log(genotype_ss / precision, out=np.zeros(se.size), where=usable)
        geometric_mean = np.exp(genes.sum(log_variances) / genes.sum(usable) / 2)
    return np.where(by_regression * _MAX_SD_RATIO > geometric_mean, by_regression, geometric_mean)


def heterozygosity(table: pl.DataFrame) -> pl.Series:
    """Return each variant's 2f(1 - f), from the first frequency that it has, or else null."""
    freq = pl.coalesce(name for name in ("freq", "maf", "panel_freq") if name in table.columns)
    return table.select(pl.when((freq > 0) & (freq < 1)).then(2 * freq * (1 - freq))).to_series()


def _case_shares(stats: SumStats) -> pl.Series:
    """Return the share of cases that goes with each row's `n`. The traits of a long table may each have their own."""
    share = pl.lit(stats.case_share, pl.Float64)
    if {"trait", "n_cases"} <= set(stats.table.columns):
        own_share = pl.col("n_cases") / (pl.col("n_cases") + pl.col("n_controls"))
        share = pl.when(own_share.is_between(0, 1, "none")).then(share if stats.n_is_effective else own_share)
    return stats.table.with_columns(share=share)["share"]


def _unknown_scale_error(stats: SumStats) -> InputError:
    """Describe a study whose trait SD cannot be estimated."""
    missing, option = (
        ("sample size", "--n") if stats.table["n"].count() == 0 else ("allele frequency", "--column freq=NAME")
    )
    return InputError(
        f"{stats.source}: there is no {missing}, so the trait's SD cannot be estimated. Give --sd-y or {option}, or "
        "--trait-type binary if the effects are log odds ratios. --sd-y NA,1 is for the second file alone."
    )


def _completed_errors(stats: SumStats, genotype_ss: pl.Series, sd: Floats) -> Floats:
    """Return the standard errors, with those that the file lacks implied by the trait's `sd` and `genotype_ss`."""
    typical_ss = genotype_ss.fill_null(genotype_ss.median()) if genotype_ss.count() else genotype_ss
    given = stats.table["se"].to_numpy()
    se = np.where(np.isnan(given), sd / np.sqrt(typical_ss.to_numpy()), given)
    if np.isnan(se).any():
        raise InputError(
            f"{stats.source}: variants without a standard error need a sample size and, in either study, an allele "
            "frequency. Give --column se=NAME; or --column freq=NAME and --n, or --n-cases and --n-controls if the "
            "trait is binary."
        )
    return se


def _require_moderate_values(stats: SumStats) -> None:
    """Stop at a z or a standard error so extreme that it must be a mistake."""
    extreme = (stats.table["z"].abs() > _MAX_MAGNITUDE) | (stats.table["se"] < 1 / _MAX_MAGNITUDE).fill_null(False)
    if extreme.any():
        raise InputError(
            f"{stats.source}: the standard error of {examples(variant_labels(stats.table, extreme))} is next to 0, or "
            "its z is impossibly large. Correct it, or write NA."
        )


def associations_of(stats: SumStats, scale: TraitScale, variant_heterozygosity: pl.Series) -> Associations:
    """Settle the scale of a study's effects, and stop if nothing shows it. The heterozygosity is for each row."""
    _require_moderate_values(stats)
    table = stats.table
    genotype_ss = variant_heterozygosity * table["n"]
    known_ss, se = genotype_ss.fill_null(0).to_numpy(), table["se"].to_numpy()
    overall_sd = float(_estimate_sd(se, known_ss, Groups.of_sizes(np.array([se.size])))[0])
    if scale.sd_y is None and "sd_y" in table.columns:
        given_sd = table["sd_y"].to_numpy()
    else:
        given_sd = np.broadcast_to(scale.sd_y or np.nan, se.shape)

    case_share = _case_shares(stats).to_numpy()
    log_odds = np.broadcast_to(scale.trait_type == "binary", se.shape)
    if scale.trait_type == "auto" and stats.is_binary and not overall_sd < MAX_SD_OF_LINEAR_FIT:
        log_odds = np.isnan(given_sd) & (stats.case_share is None or np.isfinite(case_share))

    if table["se"].count() == 0:
        # With z alone, effects are in trait SDs or in log odds.
        overall_sd = 1.0
        sd = np.where(log_odds, (case_share * (1 - case_share)) ** -0.5, np.nan_to_num(given_sd, nan=1.0))
        se = _completed_errors(stats, genotype_ss, sd)
    elif np.isnan(overall_sd) and (np.isnan(given_sd) & ~log_odds).any():
        raise _unknown_scale_error(stats)
    elif table["se"].has_nulls():
        se = _completed_errors(stats, genotype_ss, np.where(np.isnan(given_sd), overall_sd, given_sd))
    return Associations(table["z"].to_numpy(), se, table["n"].to_numpy(), known_ss, given_sd, log_odds, overall_sd)
